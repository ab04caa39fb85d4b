"""Decides which operations run in kernels and which in NumPy."""
