"""The error functions, and the normal distribution."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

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
    with_sign_of,
)
from algsimp.kernel.codegen.maths.logarithm import log

_NEGLIGIBLE = {32: 2.0**-28, 64: 2.0**-57}
"""Below this size a tail does not change, and a square would underflow."""
_FARTHEST = 2.0**40
"""Beyond it, the logarithm of a normal tail's factor is lost beside the square."""
_LAST_SLOT = 15.49
"""In slot widths: the largest argument that still rounds to the last of the table's 16 slots."""
_IN_ONE_CHAIN = 2
"""The leading terms of a series decide its rounding error, which Horner's order keeps lowest."""
_WORTH_TWO_CHAINS = 8
"""Terms. A second chain halves the wait, at the price of one product and some registers."""


def _long_series(x: Vec, coefficients: Sequence[float]) -> Vec:
    """Evaluates a polynomial by Horner's rule, with the even and odd terms of a long tail side by side."""
    head, tail = coefficients[:_IN_ONE_CHAIN], coefficients[_IN_ONE_CHAIN:]
    if len(tail) < _WORTH_TWO_CHAINS:
        return horner(x, coefficients)
    square = padded_square(x)
    chains = [x.like(c) for c in tail[:-3:-1]]
    for k, coefficient in enumerate(tail[-3::-1]):
        chains[k % 2] = fma(square, chains[k % 2], coefficient)
    even, odd = chains if len(tail) % 2 else chains[::-1]
    return horner(x, [*head, fma(x, odd, even)])


def _erf_without_table(a: Vec) -> Vec:
    (end,) = pick(coefficients.ERF_END, a)
    small = at_most(a, 1)
    series = fma(small, _long_series(padded_square(small), pick(coefficients.ERF, a)), small)
    root = _long_series(at_most(a, end) - 1, pick(coefficients.ERF_TAIL, a))
    fourth = (root * root) * (root * root)
    return where(a < 1, series, fma(-fourth, fourth, 1))


def erf(x: Vec) -> Vec:
    a = abs(x)
    if not has_permute(x):
        return copysign(_erf_without_table(a), x)
    (width,) = pick(coefficients.ERF_WIDTH, x)
    a = at_most(a, _LAST_SLOT * width)
    n, slot = nearest(a, 1 / width)
    offset = fma(n, -width, a)
    # One coefficient at a time, or they would fill the registers.
    pieces = (lookup(column, slot) for column in reversed(pick(coefficients.ERF_TABLE, x)))
    return copysign(functools.reduce(lambda total, piece: fma(offset, total, piece), pieces), x)


def _scaled_erfc(a: Vec) -> Vec:
    """`erfc(a) * exp(a*a)`, from 0 to the end of `ERFC_SPAN`."""
    w = a / (a + pick(coefficients.ERFC_SPAN, a)[0])
    return fma(w, _long_series(w - 0.5, pick(coefficients.ERFC, a)), 1) / fma(a, 2, 1)


def _tail_size(x: Vec, unit: float, saturates: bool = True) -> Vec:
    """`abs(x)`, held to where `erfc(x/unit)` varies."""
    (_, end), (saturation,) = pick(coefficients.ERFC_SPAN, x), pick(coefficients.ERF_END, x)
    held = at_least(at_most(x, end * unit), -(saturation if saturates else end) * unit)
    return at_least(abs(held), pick(_NEGLIGIBLE, x))


def erfc(x: Vec) -> Vec:
    a = _tail_size(x, 1)
    tail = _scaled_erfc(a) * exp(*exact_product(a, -a))
    return where(x < 0, 2 - tail, tail)


def ndtr(x: Vec) -> Vec:
    a = _tail_size(-x, math.sqrt(2))
    tail = _scaled_erfc(a * math.sqrt(0.5)) * 0.5 * exp(*exact_product(a, a * -0.5))
    return where(x > 0, 1 - tail, tail)


def log_ndtr(x: Vec) -> Vec:
    """`log(scaled) - x*x/2` on the left, and `log(1 - tail)`, corrected for its rounding, on the right."""
    end = pick(coefficients.ERFC_SPAN, x)[1] * math.sqrt(2)
    a, is_left = _tail_size(x, math.sqrt(2), saturates=False), x < 0
    scaled = _scaled_erfc(a * math.sqrt(0.5)) * 0.5

    def with_asymptote() -> Vec:
        inverse = 1 / at_most(at_least(-x, end), _FARTHEST)
        series = horner(inverse * inverse, (1, -1, 3, -15, 105, -945))
        return where(x < -end, series * inverse * (1 / math.sqrt(2 * math.pi)), scaled)

    right = where(is_left, 0, a)
    tail = scaled * exp(*exact_product(right, right * -0.5))
    rest = where(is_left, x.emitter.rarely(x < -end, scaled, with_asymptote), 1 - tail)
    left = at_most(x, -pick(_NEGLIGIBLE, x))
    lost = where(is_left, left * (left * -0.5), ((1 - rest) - tail) * (2 - rest))
    return with_sign_of(x.like(-1), log(rest.bounded(1 / _FARTHEST**2, 1)) + lost)
