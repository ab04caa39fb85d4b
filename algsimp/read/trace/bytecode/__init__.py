"""Copies of Python functions in which each operator, attribute and call first passes through a hook."""
