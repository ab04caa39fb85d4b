"""Loads, matches and tests rules."""
