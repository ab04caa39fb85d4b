"""Equality saturation and extraction."""
