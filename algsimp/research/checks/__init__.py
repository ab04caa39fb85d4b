"""Checks rules, and discovers new ones."""
