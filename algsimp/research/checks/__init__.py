"""Judges rules, and finds new ones."""
