"""The IR into NumPy source."""
