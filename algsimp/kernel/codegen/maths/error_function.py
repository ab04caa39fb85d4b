"""erf and erfc."""

from __future__ import annotations

import functools

from algsimp.kernel.codegen.lanes import Vec, fma, where
from algsimp.kernel.codegen.maths import coefficients
from algsimp.kernel.codegen.maths.exponential import exp
from algsimp.kernel.codegen.maths.floats import (
    at_least,
    at_most,
    copysign,
    exact_product,
    has_permute,
    horner,
    lookup,
    nearest,
    padded_square,
    pick,
)


def _erf_without_table(a: Vec) -> Vec:
    (end,) = pick(coefficients.ERF_END, a)
    small = at_most(a, 1)
    series = fma(small, horner(padded_square(small), pick(coefficients.ERF, a)), small)
    root = horner(at_most(a, end) - 1, pick(coefficients.ERF_TAIL, a))
    fourth = (root * root) * (root * root)
    return where(a < 1, series, fma(-fourth, fourth, 1))


def erf(x: Vec) -> Vec:
    a = abs(x)
    if not has_permute(x):
        return copysign(_erf_without_table(a), x)
    (width,) = pick(coefficients.ERF_WIDTH, x)
    a = at_most(a, 15.49 * width)
    n, slot = nearest(a, 1 / width)
    offset = fma(n, -width, a)
    # One coefficient at a time, or they would fill the registers.
    pieces = (lookup(column, slot) for column in reversed(pick(coefficients.ERF_TABLE, x)))
    return copysign(functools.reduce(lambda total, piece: fma(offset, total, piece), pieces), x)


def erfc(x: Vec) -> Vec:
    (centre, end), (saturation,) = pick(coefficients.ERFC_SPAN, x), pick(coefficients.ERF_END, x)
    # Below this size the answer is 1, and a square would underflow.
    a = at_least(abs(at_least(at_most(x, end), -saturation)), pick({32: 2.0**-28, 64: 2.0**-57}, x))
    w = a / (a + centre)
    series = fma(w, horner(w - 0.5, pick(coefficients.ERFC, a)), 1)
    tail = series / fma(a, 2, 1) * exp(*exact_product(a, -a))
    return where(x < 0, 2 - tail, tail)
