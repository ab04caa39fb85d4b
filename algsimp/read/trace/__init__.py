"""Python functions over NumPy into the IR, by calling them on tracers."""
