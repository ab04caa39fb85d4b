"""What it means for two results to be the same in `exact` mode."""

from __future__ import annotations

import numpy as np

from algsimp.ir.node import Array


def same_values(want: Array, have: Array) -> Array:
    """Where two arrays are equal, or both NaN."""
    return np.asarray((want == have) | ((want != want) & (have != have)))


def same_bits(want: Array, have: Array) -> Array:
    """Where two arrays agree down to the sign of zero. Any NaN equals any other."""
    if want.dtype.kind == "c":
        return np.asarray(same_bits(want.real, have.real) & same_bits(want.imag, have.imag))
    return np.asarray(same_values(want, have) & ((want != 0) | (np.signbit(want) == np.signbit(have))))
