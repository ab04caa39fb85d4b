"""Calls whose Python runs every time, while the arithmetic on arrays waits until a value is needed."""
