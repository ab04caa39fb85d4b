"""NumPy's functions and operators, lowered to the IR. Text and tracing share this vocabulary."""
