"""Tensor rewrites that need no search: each moves one kind of operation to where it costs least."""
