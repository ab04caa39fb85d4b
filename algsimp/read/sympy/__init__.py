"""SymPy expressions into the IR."""
