"""log and the functions that are made of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from algsimp.kernel.codegen.lanes import Vec, fma, where
from algsimp.kernel.codegen.maths import coefficients
from algsimp.kernel.codegen.maths.exponential import LN2, exp, exp2
from algsimp.kernel.codegen.maths.floats import (
    at_least,
    at_most,
    copysign,
    fraction_bits,
    has_avx512,
    horner,
    isinf,
    outside_normal,
    padded_square,
    pick,
    power_of_two,
    scale,
    smallest_normal,
    split,
    sqrt,
    with_sign_of,
)

_NEARLY_ZERO, _VANISHING = 2.0**-40, 70
"""`exp(-_VANISHING)` is a normal float32, and is lost beside any number above `_NEARLY_ZERO`."""
_ROUNDING_ROOM = 2.0**-20
"""More than the rounding error of a sum near 1, in float32 too."""


def _near_one(f: Vec, two_plus_f: Vec, series: Sequence[float]) -> Vec:
    """`log(1 + f) = 2*atanh(s)`, arranged so that the rounding of `s` only touches a correction."""
    s = f / two_plus_f
    z = padded_square(s)
    return fma(s, fma(z, horner(z, series), -f), f)


def _parts(x: Vec) -> tuple[Vec, Vec]:
    """The exponent, and the logarithm of the mantissa."""
    m, e = split(x, 0.75)
    return e, _near_one(m - 1, m + 1, pick(coefficients.LOG, x))


def log(x: Vec) -> Vec:
    e, rest = _parts(x)
    return fma(e, LN2, rest)


def log2(x: Vec) -> Vec:
    e, rest = _parts(x)
    return fma(rest, 1 / LN2, e)


def log10(x: Vec) -> Vec:
    e, rest = _parts(x)
    return fma(rest, math.log10(math.e), e * math.log10(2))


def _log1p(x: Vec) -> Vec:
    """log1p, but for the sign of zero."""
    total = (x + 1).bounded(x.bounds[0] + 1 - _ROUNDING_ROOM, 2 * x.bounds[1] + 3)
    m, e = split(total, 0.75)
    if has_avx512(x):
        unit = scale(x.like(1), -e)
        excess = fma(x, unit, unit - 1)
        return where(isinf(e), e, fma(e, LN2, _near_one(excess, m + 1, pick(coefficients.LOG, x))))
    unit, unusual = power_of_two(-e), outside_normal(total)
    usual = fma(x, unit, unit - 1)
    excess = (
        usual if unusual is None else x.emitter.rarely(unusual, usual, lambda: where(unusual, m - 1, usual))
    )
    return fma(e, LN2, _near_one(excess, m + 1, pick(coefficients.LOG, x)))


def log1p(x: Vec) -> Vec:
    return with_sign_of(x, _log1p(x))


def logit(x: Vec) -> Vec:
    """Works from the distance to the nearer of 0 and 1, which is exact."""
    distance, least = at_most(x, 1 - x), 32 * smallest_normal(x)
    held = at_least(distance, least)
    usual = _log1p((fma(held, -2, 1) / held).bounded(0, 1 / least))
    size = x.emitter.rarely(distance < least, usual, lambda: where(distance < least, -log(distance), usual))
    return copysign(size, x - 0.5)


def _log_of_sum(a: Vec, b: Vec, power: Callable[[Vec], Vec], log_of_base: float) -> Vec:
    larger = at_least(a, b)
    # Unless the larger term is nearly zero, a vanishing one need not underflow.
    negligible = where(abs(larger) > _NEARLY_ZERO, a.like(-_VANISHING / log_of_base), -math.inf)
    ratio = power(at_least(-abs(a - b), negligible))
    gain = _near_one(ratio, ratio + 2, pick(coefficients.LOG_WIDE, a)) * (1 / log_of_base)
    return larger + where(a.eq(b), LN2 / log_of_base, gain)


def logaddexp(a: Vec, b: Vec) -> Vec:
    return _log_of_sum(a, b, exp, 1)


def logaddexp2(a: Vec, b: Vec) -> Vec:
    return _log_of_sum(a, b, exp2, LN2)


def _huge(x: Vec) -> float:
    """From here on arcsinh and arccosh are log(2*x)."""
    return 2.0 ** fraction_bits(x)


def _log1p_or_doubled(x: Vec, excess: Vec) -> Vec:
    huge = x > _huge(x)
    result = _log1p(where(huge, x, excess))
    return where(huge, result + LN2, result)


def arcsinh(x: Vec) -> Vec:
    a = at_most(abs(x), _huge(x))
    return copysign(_log1p_or_doubled(abs(x), fma(a, a / (1 + sqrt(fma(a, a, 1))), a)), x)


def arccosh(x: Vec) -> Vec:
    t = at_most(where(x < 1, math.nan, x), _huge(x)) - 1
    return _log1p_or_doubled(x, t + sqrt(fma(t, t, t + t)))


def arctanh(x: Vec) -> Vec:
    a = abs(x)
    return copysign(_log1p((a + a) / (1 - a)) * 0.5, x)
