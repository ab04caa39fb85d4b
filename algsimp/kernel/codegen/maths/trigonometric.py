"""The circular functions and their inverses."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from algsimp.kernel.codegen.lanes import Vec, fma, where
from algsimp.kernel.codegen.maths import coefficients
from algsimp.kernel.codegen.maths.floats import (
    at_least,
    at_most,
    beyond,
    bias,
    copysign,
    has_avx512,
    horner,
    libm_where,
    nearest,
    padded_square,
    pick,
    sqrt,
    with_sign_of,
)

_LARGEST_REDUCED = {True: {32: 2.0**18, 64: 2.0**36}, False: {32: 2.0**12, 64: 2.0**20}}
"""How far the reduction is accurate, with FMA and without. Larger arguments go to the C library."""
_VERTICAL = 2.0**60
"""The angle of any steeper slope rounds to a right angle."""


def _reduce(x: Vec) -> tuple[Vec, Vec, Vec | None]:
    """The quadrant, the angle within it, and the lanes that are too large to reduce."""
    fused = x.emitter.target.fma
    far = beyond(x, pick(_LARGEST_REDUCED[fused], x))
    (n, quadrant), r = nearest(x, 2 / math.pi), x
    for piece in pick(coefficients.HALF_PI if fused else coefficients.HALF_PI_UNFUSED, x):
        r = fma(n, -piece, r)
    return quadrant, r, far


def _sine_and_cosine(r: Vec) -> tuple[Vec, Vec]:
    z = padded_square(r)
    return r * horner(z, (1, *pick(coefficients.SIN, z))), horner(z, (1, *pick(coefficients.COS, z)))


def _is_odd(quadrant: Vec) -> Vec:
    return (quadrant << (8 * quadrant.dtype.itemsize - 1)).signed < 0


def _sin_or_cos(name: str, x: Vec, paired: bool) -> Vec:
    quadrant, r, far = _reduce(x)
    odd, top = _is_odd(quadrant), 8 * x.dtype.itemsize - 1
    sign = (quadrant << (top - 1)) & (1 << top)
    if name == "cos":  # a quarter turn further
        odd, sign = ~odd, sign ^ (quadrant << top)
    if has_avx512(x) and not paired:
        # Choosing each coefficient is cheaper than both series, and gives the same bits.
        both = zip(pick(coefficients.COS, x), pick(coefficients.SIN, x), strict=True)
        series = horner(padded_square(r), (1, *[where(odd, x.like(c), s) for c, s in both]))
        size = where(odd, series, r * series)
    else:
        sine, cosine = _sine_and_cosine(r)
        size = where(odd, cosine, sine)
    return libm_where(far, name, (size.unsigned ^ sign).view(x.dtype), x)


def sin(x: Vec, paired: bool = False) -> Vec:
    """`paired` says that the cosine of `x` is wanted too, so that the two share nearly all their work."""
    return _sin_or_cos("sin", x, paired)


def cos(x: Vec, paired: bool = False) -> Vec:
    return _sin_or_cos("cos", x, paired)


def tan(x: Vec) -> Vec:
    quadrant, r, far = _reduce(x)
    sine, cosine = _sine_and_cosine(r)
    odd = _is_odd(quadrant)
    return libm_where(far, "tan", where(odd, -cosine, sine) / where(odd, sine, cosine), x)


def _odd_series(x: Vec, z: Vec, series: Mapping[int, Sequence[float]]) -> Vec:
    return fma(x, z * horner(z, pick(series, x)), x)


def _half_angle(x: Vec) -> tuple[Vec, Vec]:
    """The lanes where `|x| > 1/2`. The angle is `arccos(|x|) / 2` there, and `arcsin(|x|)` elsewhere."""
    outer = abs(x) > 0.5
    z = where(outer, fma(abs(x), -0.5, 0.5), padded_square(x))
    return outer, _odd_series(where(outer, sqrt(z), abs(x)), z, coefficients.ARCSIN)


def arcsin(x: Vec) -> Vec:
    outer, angle = _half_angle(x)
    return with_sign_of(x, where(outer, fma(angle, -2, math.pi / 2), angle))


def arccos(x: Vec) -> Vec:
    outer, angle = _half_angle(x)
    angle = copysign(angle, x)
    return where(outer, fma(angle, 2, where(x < 0, x.like(math.pi), 0)), math.pi / 2 - angle)


def _first_quadrant(rise: Vec, run: Vec) -> Vec:
    """The angle of a slope, measured from the nearest of 0, 45 and 90 degrees."""
    ratio = 1 + math.sqrt(2)  # tan(67.5 degrees)
    steep, raised = rise > run * ratio, rise * ratio > run
    above = where(steep, -run, where(raised, rise - run, rise))
    below = where(steep, rise, where(raised, rise + run, run))
    t = above / below
    start = where(steep, math.pi / 2, where(raised, t.like(math.pi / 4), 0))
    return start + _odd_series(t, padded_square(t), coefficients.ARCTAN)


def arctan(x: Vec) -> Vec:
    return with_sign_of(x, _first_quadrant(at_most(abs(x), _VERTICAL), x.like(1)))


def arctan2(y: Vec, x: Vec) -> Vec:
    larger, huge = at_least(abs(x), abs(y)), 2.0 ** (bias(x) - 2)
    far = (larger > huge) | ((larger < 1 / huge) & (larger > 0))
    angle = _first_quadrant(abs(y), where(larger.eq(0), 1, abs(x)))
    return libm_where(far, "atan2", copysign(where(x.signed < 0, math.pi - angle, angle), y), y, x)
