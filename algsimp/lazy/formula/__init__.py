"""Calls that are proved to be plain arithmetic, and are then repeated without running their Python."""
