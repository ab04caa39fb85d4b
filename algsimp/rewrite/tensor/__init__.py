"""Tensor algebra: rewrites that depend on where each axis goes, which rules cannot state."""
