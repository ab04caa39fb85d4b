"""Recognises a float as a short exact expression, such as 1/3, pi/180 or sqrt(2)/2.

Program text, NumPy source and `to_sympy()` all show constants through `closed_form`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np


class Factor(NamedTuple):
    """An irrational number: `function(multiple*base)`, where the function and the base may be absent."""

    function: str = ""
    """One of "sqrt", "log", "square" or nothing."""
    multiple: int = 1
    base: str = ""
    """One of "pi", "e" or nothing."""

    @property
    def value(self) -> float:
        argument = self.multiple * (getattr(math, self.base) if self.base else 1.0)
        if self.function == "square":
            return argument**2
        return float(getattr(math, self.function)(argument)) if self.function else argument


class ClosedForm(NamedTuple):
    """`ratio*factor`, or `ratio/factor` if it `divides`. With no factor it is a fraction."""

    ratio: Fraction
    factor: Factor | None = None
    divides: bool = False

    @property
    def value(self) -> float:
        """As Python computes `p*factor/q` or `p/(q*factor)`, which is how it is printed."""
        p, q = self.ratio.as_integer_ratio()
        if self.factor is None:
            return p / q
        return p / (q * self.factor.value) if self.divides else p * self.factor.value / q


_FACTORS = {
    factor: factor.value
    for factor in (
        Factor(base="pi"), Factor("square", base="pi"), Factor("log", 2), Factor("log", 10),
        Factor("log", 1, "pi"), Factor("log", 2, "pi"), Factor(base="e"),
    )
}  # fmt: skip
"""Square roots, of whole numbers and of multiples of pi, are found through their squares."""
_LARGEST_RADICAND = 10_000
"""Square roots are recognised of whole numbers up to this. Among larger ones, a chance match grows likely."""
_MOST_COMPLEX = {8: (10**11, 10**7), 4: (20_000, 200), 2: (12, 1)}
"""By itemsize, the largest numerator times denominator: alone, and beside an irrational factor.

They keep the chance that an arbitrary float is taken for a closed form to about 1 in 300 in float32.
"""
_SHORT_DIGITS = {8: 9, 4: 5, 2: 3}
"""By itemsize, the most significant digits in a decimal that someone is likely to have typed."""


def short_decimal(value: np.floating[Any], ulps: int = 0) -> float | None:
    """The decimal with few digits that lies within `ulps` of `value`, if there is one."""
    rounded = float(f"{float(value):.{_SHORT_DIGITS[value.itemsize]}g}")
    return rounded if is_within(rounded, value, ulps) else None


@functools.lru_cache(maxsize=4096, typed=True)
def closed_form(value: np.floating[Any], ulps: int = 0) -> ClosedForm | None:
    """A short form whose value, rounded to the dtype of `value`, lies within `ulps` of it.

    None for zero, infinities, NaN and floats that have no such form. A short decimal, such as 0.3, counts
    as a fraction; ask `short_decimal` first to keep it a decimal.
    """
    number = float(value)
    alone, with_factor = _MOST_COMPLEX[value.itemsize]
    if not 1 / alone <= abs(number) <= alone:
        return None
    tolerance = (ulps + 2) * float(np.finfo(value.dtype).eps)  # dividing by the factor rounds too
    for form in _candidates(abs(number), tolerance, alone, with_factor):
        signed = form if number > 0 else form._replace(ratio=-form.ratio)
        if is_within(signed.value, value, ulps):
            return signed
    return None


def _candidates(number: float, tolerance: float, alone: int, with_factor: int) -> Iterator[ClosedForm]:
    """The forms that are close to a positive number, the likeliest first."""
    if ratio := _simple_ratio(number, tolerance, alone):
        yield ClosedForm(ratio)
    for factor, size in _FACTORS.items():
        for divides, rest in ((False, number / size), (True, number * size)):
            if ratio := _simple_ratio(rest, tolerance, with_factor):
                yield ClosedForm(ratio, factor, divides)
    for base, size, directions in (
        ("", 1.0, (False, True)),
        ("pi", math.pi, (True,)),
        ("pi", 1 / math.pi, (False,)),
    ):
        if square := _simple_ratio(number**2 * size, 2 * tolerance, 2 * with_factor):
            root, radicand = _split_square(square.numerator * square.denominator)
            for divides in directions if radicand <= _LARGEST_RADICAND and (base or radicand > 1) else ():
                ratio = Fraction(root * radicand**divides, square.denominator)
                yield ClosedForm(ratio, Factor("sqrt", radicand, base), divides)


def _split_square(number: int) -> tuple[int, int]:
    """The greatest whole root, and the rest, with `root**2*rest == number`."""
    root = max(k for k in range(1, math.isqrt(number) + 1) if number % k**2 == 0)
    return root, number // root**2


def _simple_ratio(number: float, tolerance: float, most_complex: int) -> Fraction | None:
    """The first convergent of the continued fraction of `number` that is within the relative tolerance."""
    p, q, earlier_p, earlier_q, rest = int(number), 1, 1, 0, number % 1
    while max(p, 1) * q <= most_complex:
        if abs(p - number * q) <= tolerance * p:
            return Fraction(p, q)
        if not rest:
            break
        whole, rest = divmod(1 / rest, 1)
        p, q, earlier_p, earlier_q = int(whole) * p + earlier_p, int(whole) * q + earlier_q, p, q
    return None


@np.errstate(all="ignore")
def is_within(number: float, value: np.floating[Any], ulps: int) -> bool:
    """Whether `number`, rounded to the dtype of `value`, lies within `ulps` of it."""
    return bool(abs(type(value)(number) - value) <= ulps * np.spacing(abs(value)))
