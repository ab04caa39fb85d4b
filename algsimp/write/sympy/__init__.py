"""The IR into SymPy, as mathematics: rounding, dtypes and broadcasting are left behind."""
