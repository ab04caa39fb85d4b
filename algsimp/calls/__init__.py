"""Runs a program on any arrays."""
