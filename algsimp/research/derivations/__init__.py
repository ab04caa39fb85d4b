"""Explains an answer as a chain of single rewrites."""
