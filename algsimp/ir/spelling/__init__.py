"""The pieces from which program text and NumPy source are spelled."""
