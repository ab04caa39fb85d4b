"""Powers and roots."""

from __future__ import annotations

import math

from algsimp.kernel.codegen.lanes import Vec, fma, where
from algsimp.kernel.codegen.maths import coefficients
from algsimp.kernel.codegen.maths.exponential import exp
from algsimp.kernel.codegen.maths.floats import (
    bias,
    copysign,
    exact_product,
    fraction_bits,
    horner,
    isinf,
    isnan,
    lookup,
    nearest,
    pick,
    power_of_two,
    split,
    sqrt,
)


def ordered_sum(large: Vec, small: Vec) -> tuple[Vec, Vec]:
    """The sum and its rounding error."""
    total = large + small
    return total, large - total + small


def _exact_fma(a: Vec, b: Vec, c: Vec) -> Vec:
    """`a*b + c`, where the two nearly cancel."""
    if a.emitter.target.fma:
        return fma(a, b, c)
    product, error = exact_product(a, b)
    return product + c + error


def long_log(x: Vec) -> tuple[Vec, Vec]:
    """The logarithm as a sum of two floats, since a power magnifies its error several hundred times."""
    m, e = split(x, 1)
    _, slot = nearest(m, 15)
    inverse, log_high, log_low = (lookup(column, slot) for column in pick(coefficients.LOG_TABLE, x))
    r = _exact_fma(m, inverse, x.like(-1))
    ln2_high, ln2_low = pick(coefficients.LN2, x)
    half = r * -0.5
    quadratic = fma(half, r, r)
    total, error = ordered_sum(fma(e, ln2_high, log_high), quadratic)
    error += fma(e, ln2_low, log_low) + _exact_fma(half, r, r - quadratic)
    return ordered_sum(total, fma(r * r * r, horner(r, pick(coefficients.LOG_NARROW, r)), error))


def _is_whole(x: Vec) -> Vec:
    return x.intrinsic("trunc").eq(x)


def power(x: Vec, y: Vec) -> Vec:
    size = abs(x)
    high, low = long_log(size)
    exponent, error = exact_product(y, high)
    usual = exp(exponent, fma(y, low, error))

    def special() -> Vec:
        limit = where((size > 1) ^ (y > 0), 0, x.like(math.inf))
        result = where((size.eq(0) | isinf(x)) & ~isnan(y), limit, usual)
        whole = _is_whole(y)
        result = where(y.eq(0) | (size.eq(1) & ~isnan(y)) | x.eq(1), 1, result)
        result = where(whole & ~_is_whole(y * 0.5), copysign(result, x), result)
        return where((x < 0) & (x > -math.inf) & ~whole, math.nan, result)

    return x.emitter.rarely((x < 0) | isnan(exponent), usual, special)


def whole_power(x: Vec, n: int) -> Vec:
    """By repeated squaring, for `n >= 0`."""
    result = x if n else x.like(1)
    for digit in bin(n)[3:]:
        result *= result
        if digit == "1":
            result *= x
    return result


def unsigned_power(x: Vec, n: Vec) -> Vec:
    result = x.like(1)
    for place in range(8 * n.dtype.itemsize):
        result = where((n & (1 << place)).ne(0), result * x, result)
        x *= x
    return result


def cbrt(x: Vec) -> Vec:
    m, e = split(abs(x), 1)
    third, _ = nearest(e, 1 / 3)
    left = fma(third, -3, e)
    cube = m * power_of_two(left)
    up, down = 2 ** (1 / 3), 2 ** (-1 / 3)
    root = horner(m, pick(coefficients.CBRT, m)) * horner(left, (1, (up - down) / 2, (up + down) / 2 - 1))
    excess = fma(root * root, root, -cube)
    root = fma(root, excess / fma(excess, -2, cube * -3), root)  # Halley's step
    return where(abs(e) < math.inf, copysign(root * power_of_two(third), x), x)


def hypot(x: Vec, y: Vec) -> Vec:
    a, b, one = abs(x).signed, abs(y).signed, 1 << fraction_bits(x)
    large, small = a.intrinsic("smax", b), a.intrinsic("smin", b)
    # Scaled by a NaN's exponent, the other side would underflow.
    size = where(isnan(large.view(x.dtype)), small, large)
    unit = (size & -one).intrinsic("smax", one).intrinsic("smin", (2 * bias(x) - 1) * one)
    inverse = (2 * bias(x) * one - unit).view(x.dtype)
    large, small = large.view(x.dtype) * inverse, small.view(x.dtype) * inverse
    return where(isinf(x) | isinf(y), math.inf, sqrt(fma(small, small, large * large)) * unit.view(x.dtype))
