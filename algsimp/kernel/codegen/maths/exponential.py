"""exp and the functions that are made of it."""

from __future__ import annotations

import math

from algsimp.kernel.codegen.lanes import Vec, fma, where
from algsimp.kernel.codegen.maths import coefficients
from algsimp.kernel.codegen.maths.floats import (
    at_least,
    at_most,
    avx512,
    copysign,
    has_avx512,
    horner,
    lookup,
    nearest,
    padded_square,
    pick,
    power_of_two,
    scale,
)

LN2 = math.log(2)
_SPAN = {32: 110.0, 64: 750.0}
"""Beyond it, exp is 0 or inf."""
_SATURATION = 40.0
"""Beyond it, exp(-x) is lost beside 1."""


def _reduce(x: Vec, step: float = 1) -> tuple[Vec, Vec, Vec]:
    """`n`, its count of steps, and `r`, with `x = n*ln(2) + r`."""
    n, steps = nearest(x, 1 / LN2, step)
    high, low = pick(coefficients.LN2, x)
    return n, steps, fma(n, -low, fma(n, -high, x))


def _from_table(n: Vec, steps: Vec, r: Vec) -> Vec:
    # Only a huge argument leaves a large `r`, and then `n` decides. This clamp is one instruction.
    r = avx512("range", r, r.like(0.5), "i32 2")
    sixteenth = lookup(pick(coefficients.EXP_TABLE, r), steps)
    return scale(fma(sixteenth * r, horner(r, (1, *pick(coefficients.EXP_NARROW, r))), sixteenth), n)


def _from_series(n: Vec, r: Vec) -> Vec:
    return scale(horner(r, (1, 1, *pick(coefficients.EXP, r))), n)


def _clamped(x: Vec, span: float) -> Vec:
    return at_least(at_most(x, span), -span)


def exp(x: Vec, tail: Vec | None = None) -> Vec:
    """`tail` is the rounding error of `x`."""
    if has_avx512(x):
        n, steps, r = _reduce(x, 1 / 16)
        return _from_table(n, steps, r if tail is None else r + tail)
    inside = _clamped(x, pick(_SPAN, x))
    n, _, r = _reduce(inside)
    return _from_series(n, r if tail is None else r + where(inside.eq(x), tail, 0))


def exp2(x: Vec) -> Vec:
    if has_avx512(x):
        n, steps = nearest(x, 1, 1 / 16)
        return _from_table(n, steps, (x - n) * LN2)
    x = _clamped(x, pick(_SPAN, x) / LN2)
    n, _ = nearest(x, 1)
    return _from_series(n, (x - n) * LN2)


def expm1(x: Vec) -> Vec:
    n, _, r = _reduce(at_least(at_most(x, pick(_SPAN, x)), -_SATURATION))
    small = fma(r, r * horner(r, pick(coefficients.EXP, r)), r)
    return copysign(scale(small + (1 - power_of_two(-at_most(n, 64))), n), x)


def sigmoid(x: Vec) -> Vec:
    odds = exp(at_most(x, _SATURATION))
    return odds / (odds + 1)


def _hyperbolic(x: Vec, sign: int) -> Vec:
    """`(exp(x) + sign*exp(-x)) / 2` for positive `x`, from the even and odd parts of `exp(r)`."""
    n, _, r = _reduce(at_most(x, pick(_SPAN, x)))
    z = padded_square(r)
    even = z * horner(z, pick(coefficients.COSH, z))
    odd = fma(r, z * horner(z, pick(coefficients.SINH, z)), r)
    ratio = power_of_two(at_most(n, 32) * -2)
    of_even, of_odd = (1 + ratio, 1 - ratio)[::sign]
    return scale(fma(of_even, even, fma(of_odd, odd, of_even)), n - 1)


def sinh(x: Vec) -> Vec:
    return copysign(_hyperbolic(abs(x), -1), x)


def cosh(x: Vec) -> Vec:
    return _hyperbolic(abs(x), 1)


def tanh(x: Vec) -> Vec:
    # The addition formula, with tanh(n*ln(2)/2) = (2**n - 1) / (2**n + 1).
    size = at_most(abs(x), _SATURATION / 2)
    n, _ = nearest(size, 2 / LN2)
    r = fma(n, -LN2 / 2, size)
    z = padded_square(r)
    small = fma(r, z * horner(z, pick(coefficients.TANH, z)), r)
    power = power_of_two(n)
    below, above = power - 1, power + 1
    return copysign(fma(above, small, below) / fma(below, small, above), x)
