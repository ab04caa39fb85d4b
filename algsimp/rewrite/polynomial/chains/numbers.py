"""Arithmetic on the coefficients and exponents of terms."""

from __future__ import annotations

import math

from algsimp.ir.node import DType

_ONE_ULP = 2.3e-16
"""Relative, for a Python float, with a little to spare."""


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "biu"


def tidied(number: float) -> float:
    """The short decimal that a product of coefficients misses by rounding, as 49 * (1/49) misses 1."""
    short = float(f"{number:.13g}")
    return short if abs(short - number) <= _ONE_ULP * abs(number) else number


def is_exact_scale(number: float) -> bool:
    """Whether multiplying by it never rounds: it is a power of two."""
    return abs(math.frexp(number)[0]) == 0.5


def wrapped(number: int, dtype: DType) -> int:
    """The number modulo the integer dtype's range, as the value nearest to zero."""
    half = 1 << (8 * dtype.itemsize - 1)
    return (number + half) % (2 * half) - half


def rounded(exponent: float, dtype: DType) -> float:
    """The exponent as the dtype holds it, and as an int if it is whole."""
    if exponent % 1 == 0:
        return int(exponent)
    exponent = tidied(exponent) if dtype.itemsize == 8 else float(dtype.type(exponent).real)
    return exponent if exponent % 1 else int(exponent)
