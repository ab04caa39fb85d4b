"""Prepares an answer for people: short constants, and the author's names on rewritten values."""
