"""Rewrites of long sums and products."""
