"""The gamma function and its logarithm. Negative arguments go to the C library."""

from __future__ import annotations

import math

from algsimp.ir.ops.record import scipy_special
from algsimp.kernel.codegen.lanes import Vec, fma, where
from algsimp.kernel.codegen.maths import coefficients
from algsimp.kernel.codegen.maths.exponential import exp
from algsimp.kernel.codegen.maths.floats import at_least, at_most, exact_product, horner, libm_where, pick
from algsimp.kernel.codegen.maths.logarithm import log
from algsimp.kernel.codegen.maths.powers import long_log, ordered_sum

_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
_LONGEST_PRODUCT = 12
"""Below this, gamma is a product, which gives factorials exactly. A longer one would gather more error."""
_OVERFLOWS_FROM = {32: 36.0, 64: 172.0}
"""Gamma is infinite from here on."""
_NO_CORRECTION_FROM = 2.0**40
"""From here on, the correction to Stirling's formula is lost, and must not underflow."""


def _stirling_correction(inverse: Vec) -> Vec:
    return inverse * horner(inverse * inverse, pick(coefficients.STIRLING, inverse))


def _on_negatives(x: Vec, name: str, in_libm: str, usual: Vec) -> Vec:
    """`usual`, with the C library's values below zero, and the installed SciPy's at the poles and at -inf."""
    if x.bounds[0] > 0:
        return usual

    def others() -> Vec:
        result = libm_where(x <= 0, in_libm, usual, x)
        result = where((x < 0) & x.intrinsic("floor").eq(x), float(scipy_special(name)(-1.0)), result)
        result = where(x.eq(0) & (x.signed < 0), float(scipy_special(name)(-0.0)), result)
        return where(x.eq(-math.inf), float(scipy_special(name)(-math.inf)), result)

    return x.emitter.rarely(x <= 0, usual, others)


def gammaln(x: Vec) -> Vec:
    """Below 8, a ratio of polynomials times the two zeros; below 1/2, by way of `x + 1`."""
    (start,), (upper, lower) = pick(coefficients.STIRLING_FROM, x), pick(coefficients.GAMMALN, x)
    is_small, is_large, logarithm = x < 0.5, x > start, log(x)
    inside = at_least(at_most(x, start), 0)
    shifted = where(is_small, inside + 1, inside)
    above, below = horner(shifted, upper), horner(shifted, lower)
    ratio = where(is_large, 1, above) / where(is_large, at_most(x, _NO_CORRECTION_FROM), below)
    zeros = (inside - 1) * where(is_small, inside, inside - 2)
    near = fma(zeros, ratio, where(is_small, -logarithm, 0))
    far = fma(x - 0.5, logarithm - 1, _stirling_correction(ratio) + (_HALF_LOG_TWO_PI - 0.5))
    return _on_negatives(x, "gammaln", "lgamma", where(is_large, far, near))


def _by_product(x: Vec) -> Vec:
    fraction = x - x.intrinsic("floor")
    product = at_least(x - 1, 1)
    for k in range(2, _LONGEST_PRODUCT - 1):
        product *= at_least(x - k, 1)
    return product / (horner(fraction, (1, *pick(coefficients.INVERSE_GAMMA, x))) * at_most(x, 1))


def _by_stirling(x: Vec) -> Vec:
    """The exponent is a sum of two floats, since exp magnifies its error several hundred times."""
    high, low = long_log(x)
    product, error = exact_product(x - 0.5, high)
    exponent, lost = ordered_sum(product, -x)
    exponent, tail = ordered_sum(exponent, fma(x - 0.5, low, error + lost) + _stirling_correction(1 / x))
    return exp(exponent, tail) * math.sqrt(2 * math.pi)


def gamma(x: Vec) -> Vec:
    is_large = None if x.bounds[1] < _LONGEST_PRODUCT else x >= _LONGEST_PRODUCT
    small = _by_product(at_most(x if x.bounds[0] > 0 else where(x <= 0, 1, x), _LONGEST_PRODUCT))

    def mixed() -> Vec:
        large = _by_stirling(at_most(at_least(x, _LONGEST_PRODUCT), pick(_OVERFLOWS_FROM, x)))
        return where(x >= _LONGEST_PRODUCT, large, small)

    return _on_negatives(x, "gamma", "tgamma", x.emitter.rarely(is_large, small, mixed))
