"""exp and the functions that are made of it."""

from __future__ import annotations

import math

import numpy as np

from algsimp.kernel.codegen.lanes import Vec, fma, where
from algsimp.kernel.codegen.maths import coefficients
from algsimp.kernel.codegen.maths.floats import (
    at_least,
    at_most,
    avx512,
    beyond,
    bias,
    fraction_bits,
    has_avx512,
    horner,
    lookup,
    nearest,
    padded_square,
    pick,
    power_of_two,
    scale,
    with_sign_of,
)

LN2 = math.log(2)
_SPAN = {32: 110.0, 64: 750.0}
"""Beyond it, exp is 0 or inf."""
_NORMAL_SPAN = {32: 87.0, 64: 708.0}
"""Within it, the nearest power of two to exp is a normal number."""
_SATURATION = 40.0
"""Beyond it, exp(-x) is lost beside 1."""
_LOST_OCTAVES = 64
"""The same, as a power of two."""


def _reduce(x: Vec, step: float = 1) -> tuple[Vec, Vec, Vec]:
    """`n`, its count of steps, and `r`, with `x = n*ln(2) + r`. Whole steps are counted with the bias."""
    n, steps = nearest(x, 1 / LN2, step, offset=bias(x) if step == 1 else 0)
    high, low = pick(coefficients.LN2, x)
    return n, steps, fma(n, -low, fma(n, -high, x))


def _from_table(n: Vec, steps: Vec, r: Vec) -> Vec:
    # Only a huge argument leaves a large `r`, and then `n` decides. This clamp is one instruction.
    r = avx512("range", r, r.like(0.5), "i32 2")
    sixteenth = lookup(pick(coefficients.EXP_TABLE, r), steps)
    return scale(fma(sixteenth * r, horner(r, (1, *pick(coefficients.EXP_NARROW, r))), sixteenth), n)


def _from_series(n: Vec, steps: Vec, r: Vec, far: Vec | None) -> Vec:
    series = horner(r, (1, 1, *pick(coefficients.EXP, r)))
    return r.emitter.rarely(far, series * _power(steps), lambda: scale(series, n))


def _power(steps: Vec) -> Vec:
    """`2**n`, from the biased count that `_reduce` gives."""
    return (steps << fraction_bits(steps)).view(np.dtype(f"f{steps.dtype.itemsize}"))


def _clamped(x: Vec, far: Vec | None, span: float) -> Vec:
    def clamp() -> Vec:
        return x.emitter.rarely(far, x, lambda: at_least(at_most(x, span), -span))

    return x.emitter.once(f"clamp to {span}", x, clamp) if far else x


def _reduce_any(x: Vec) -> tuple[Vec | None, Vec, Vec, Vec]:
    """The lanes whose power of two is not a normal number, and what `_reduce` gives for any `x`."""
    far = beyond(x, pick(_NORMAL_SPAN, x))
    return far, *_reduce(_clamped(x, far, pick(_SPAN, x)))


def exp(x: Vec, tail: Vec | None = None) -> Vec:
    """`tail` is the rounding error of `x`."""
    if has_avx512(x):
        n, steps, r = _reduce(x, 1 / 16)
        return _from_table(n, steps, r if tail is None else r + tail)
    far, n, steps, r = _reduce_any(x)
    if tail is not None:
        error = tail
        r += x.emitter.rarely(far, error, lambda: where(abs(x) > pick(_SPAN, x), 0, error))
    return _from_series(n, steps, r, far)


def exp2(x: Vec) -> Vec:
    if has_avx512(x):
        n, steps = nearest(x, 1, 1 / 16)
        return _from_table(n, steps, (x - n) * LN2)
    far, span = beyond(x, pick(_NORMAL_SPAN, x) / LN2), pick(_SPAN, x) / LN2
    x = _clamped(x, far, span)
    n, steps = nearest(x, 1, offset=bias(x))
    return _from_series(n, steps, (x - n) * LN2, far)


def expm1(x: Vec) -> Vec:
    """It reduces `x` as `exp` does, so that a loop with both computes one series."""
    far, n, steps, r = _reduce_any(x)
    small, power = fma(r, r * horner(r, pick(coefficients.EXP, r)), r), _power(steps)

    def scaled() -> Vec:
        held = at_least(n, -_LOST_OCTAVES)
        return scale(small + (1 - power_of_two(-at_most(held, _LOST_OCTAVES))), held)

    return with_sign_of(x, x.emitter.rarely(far, fma(power, small, power - 1), scaled))


def sigmoid(x: Vec) -> Vec:
    odds = exp(at_most(x, _SATURATION))
    return odds / (odds + 1)


def _hyperbolic(x: Vec, sign: int) -> Vec:
    """`(exp(x) + sign*exp(-x)) / 2` for positive `x`, from the even and odd parts of `exp(r)`."""
    n, _, r = _reduce(at_most(x, pick(_SPAN, x)))
    z = padded_square(r)
    even = z * horner(z, pick(coefficients.COSH, z))
    odd = fma(r, z * horner(z, pick(coefficients.SINH, z)), r)
    ratio = power_of_two(at_most(n, _LOST_OCTAVES // 2) * -2)
    of_even, of_odd = (1 + ratio, 1 - ratio)[::sign]
    return scale(fma(of_even, even, fma(of_odd, odd, of_even)), n - 1)


def sinh(x: Vec) -> Vec:
    return with_sign_of(x, _hyperbolic(abs(x), -1))


def cosh(x: Vec) -> Vec:
    return _hyperbolic(abs(x), 1)


def tanh(x: Vec) -> Vec:
    # The addition formula, with tanh(n*ln(2)/2) = (2**n - 1) / (2**n + 1).
    size = at_most(abs(x), _SATURATION / 2)
    n, steps = nearest(size, 2 / LN2, offset=bias(x))
    r = fma(n, -LN2 / 2, size)
    z = padded_square(r)
    small = fma(r, z * horner(z, pick(coefficients.TANH, z)), r)
    power = _power(steps)
    below, above = power - 1, power + 1
    return with_sign_of(x, fma(above, small, below) / fma(below, small, above))
