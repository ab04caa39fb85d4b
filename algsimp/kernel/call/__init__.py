"""Runs kernels, and falls back where the guard fails."""
