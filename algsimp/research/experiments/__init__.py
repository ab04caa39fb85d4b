"""Measures rule sets on corpora."""
