"""Moves that depend on where an axis goes. Rules cannot state them, since classes ignore shapes."""
