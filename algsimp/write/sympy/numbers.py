"""Floats into SymPy numbers, exact where the float stands for an exact number."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Container, Iterable
from fractions import Fraction

import numpy as np
import sympy

from algsimp.ir.closed_forms import ClosedForm, closed_form, short_decimal
from algsimp.read.sympy.reader import python_number

_ULPS = 4
"""How far folding a few constants may have moved a float from the number that it stands for."""
_LARGEST_RATIO = 10**6
"""The bound on a fraction's numerator times its denominator. In float64, a chance match is then rare."""
_MOST_CANCELLED = 16
"""How much larger than a sum its terms may be. Their rounding then looms larger by as much."""
_MOST_FACTORS = 12
"""How many of the source's irrational numbers are tried in pairs."""


class Numbers:
    """Writes constants. It knows the usual closed forms, and the numbers of the source that it is given.

    `bases` are those that the source raises to a power. With `exact`, a short decimal such as 0.25 becomes a
    fraction. With `as_spelled`, every float becomes the fraction that its digits spell, as proofs need.
    """

    def __init__(
        self,
        given: Iterable[sympy.Expr] = (),
        bases: Container[sympy.Expr] = (),
        *,
        exact: bool = False,
        as_spelled: bool = False,
    ) -> None:
        self._bases, self._exact, self._as_spelled = bases, exact, as_spelled
        self._given: dict[float, sympy.Expr] = {}
        self._rounded: dict[np.dtype, dict[np.floating, sympy.Expr]] = {}
        for number in given:
            value = complex(python_number(number))
            if not value.imag and 0 < abs(value.real) < math.inf:
                self._given.setdefault(abs(value.real), number if value.real > 0 else -number)

    def write(self, value: np.generic) -> sympy.Expr:
        if isinstance(value, np.complexfloating):
            return self.write(value.real) + sympy.I * self.write(value.imag)
        if not isinstance(value, np.floating) or not np.isfinite(value):
            return sympy.sympify(value.item())
        if value.is_integer() and abs(float(value)) < 2**53:
            return sympy.Integer(int(value))
        return self._positive(value) if value > 0 else -self._positive(-value)

    def _positive(self, value: np.floating) -> sympy.Expr:
        digits = np.format_float_scientific(value, trim="0")
        if value.dtype not in self._rounded:
            with np.errstate(over="ignore"):
                self._rounded[value.dtype] = {
                    type(value)(size): x for size, x in reversed(self._given.items())
                }
        if value in self._rounded[value.dtype]:
            return self._rounded[value.dtype][value]
        if self._as_spelled:
            named = {type(value)(math.pi): sympy.pi, type(value)(math.e): sympy.E}
            return named.get(value) or sympy.Rational(digits)
        if (decimal := short_decimal(value, _ULPS)) is not None:
            return sympy.Rational(repr(decimal)) if self._exact else sympy.Float(decimal)
        if (form := closed_form(value, _ULPS)) is not None:
            return _exact_form(form)
        return self._from_given(value) or sympy.Float(digits)

    def _from_given(self, value: np.floating) -> sympy.Expr:
        """A simple fraction times or plus irrational numbers of the source, or None."""
        number, tolerance = float(value), _ULPS * float(np.spacing(value))
        largest = _LARGEST_RATIO if value.itemsize == 8 else 1
        for scale, factors in self._products:
            ratio = (
                Fraction(number / scale).limit_denominator(largest) if 0 < number / scale <= largest else 0
            )
            if (
                ratio
                and math.prod(ratio.as_integer_ratio()) <= largest
                and abs(ratio * scale - number) <= tolerance
            ):
                return sympy.Rational(ratio) * sympy.Mul(*[x**power for x, power in factors])
        bound = math.isqrt(largest)
        for total, terms in self._sums:
            rest = Fraction(number - total).limit_denominator(bound)
            cancelled = min(max(1, abs(total / number)), _MOST_CANCELLED)
            slack = tolerance * cancelled
            if abs(rest.numerator) <= bound and abs(rest + total - number) <= slack:
                return sympy.Add(sympy.Rational(rest), *[sign * x for x, sign in terms])
        return None

    @functools.cached_property
    def _irrational(self) -> list[tuple[float, sympy.Expr]]:
        """Those of the source, then the logarithms that rewriting a power brings in."""
        exact = [(size, x) for size, x in self._given.items() if not x.has(sympy.Float)]
        own = [(size, x) for size, x in exact if not x.is_Rational][:_MOST_FACTORS]
        bases = [(math.log(size), sympy.log(x)) for size, x in exact if x in self._bases or -x in self._bases]
        return own + [(abs(size), x if size > 0 else -x) for size, x in bases[:_MOST_FACTORS] if size]

    @functools.cached_property
    def _sums(self) -> list[tuple[float, tuple[tuple[sympy.Expr, int], ...]]]:
        """Sums and differences of one or two irrational numbers, each with its value."""
        singles = [(sign * size, ((x, sign),)) for size, x in self._irrational for sign in (1, -1)]
        return singles + [(a + b, x + y) for (a, x), (b, y) in itertools.combinations(singles, 2) if a + b]

    @functools.cached_property
    def _products(self) -> list[tuple[float, tuple[tuple[sympy.Expr, int], ...]]]:
        """Products of one or two irrational numbers and their reciprocals, each with its value."""
        singles = [(size**power, ((x, power),)) for size, x in self._irrational for power in (1, -1)]
        pairs = [(a * b, x + y) for (a, x), (b, y) in itertools.combinations_with_replacement(singles, 2)]
        return [product for product in singles + pairs if 0 < product[0] < math.inf]


def _exact_form(form: ClosedForm) -> sympy.Expr:
    if form.factor is None:
        return sympy.Rational(form.ratio)
    function, multiple, base = form.factor
    factor = multiple * {"": sympy.S.One, "pi": sympy.pi, "e": sympy.E}[base]
    factor = factor**2 if function == "square" else getattr(sympy, function)(factor) if function else factor
    return sympy.Rational(form.ratio) * (1 / factor if form.divides else factor)
