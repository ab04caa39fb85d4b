"""`jit`: a call is a formula, runs on lazy arrays, or is left to the plain function."""
