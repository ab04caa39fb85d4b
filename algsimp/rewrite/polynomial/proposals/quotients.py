"""Rational functions, with their denominators kept as products."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from algsimp.rewrite.polynomial.proposals.factors import Factors, cancelled, exact_quotient, split
from algsimp.rewrite.polynomial.proposals.polynomials import MOST_DEGREE, Polynomial, TooLargeError, ratio

_NO_FACTORS = Factors()


class Quotient(NamedTuple):
    """A polynomial over a product of monic ones."""

    top: Polynomial
    below: Factors = _NO_FACTORS
    """Never changed, since quotients share it."""

    @property
    def terms(self) -> int:
        """How many terms its numerator and the distinct factors of its denominator have."""
        return len(self.top) + sum(map(len, self.below))

    def negated(self) -> Quotient:
        return Quotient(-self.top, self.below)

    def times(self, other: Quotient) -> Quotient:
        below = self.below + other.below if self.below and other.below else self.below or other.below
        return Quotient(self.top * other.top, below)

    def raised(self, exponent: int) -> Quotient:
        """The quotient to a positive power."""
        if self.below.total() * exponent > MOST_DEGREE:
            raise TooLargeError
        below = Factors({factor: k * exponent for factor, k in self.below.items()})
        return Quotient(self.top.times([self.top] * (exponent - 1)), below)

    def inverse(self, known: Iterable[Polynomial] = ()) -> Quotient:
        """The reciprocal. Its denominator is split into the `known` factors, for sums to share."""
        if not self.top:
            raise ZeroDivisionError
        rest, factors = split(self.top, known)
        if len(rest) > 1:
            factors[rest.monic()] += 1
        scale = Polynomial.number(ratio(1, rest.leading), rest.variables)
        return Quotient(scale.times(self.below.elements()), factors)

    def plus(self, other: Quotient) -> tuple[Quotient, bool]:
        """The sum, and whether some term cancelled outright."""
        first, second, common = self.top, other.top, self.below
        if self.below or other.below:
            common = self.below | other.below
            first, second = (side.top.times((common - side.below).elements()) for side in (self, other))
        total = first + second
        return Quotient(total, common), len(total) < len(first.keys() | second.keys())

    def in_lowest_terms(self) -> Quotient:
        top, below = self.top, Factors()
        for factor in sorted(self.below.elements(), key=len, reverse=True) if top else ():
            if (quotient := exact_quotient(top, factor)) is not None:
                top = quotient
                continue
            if len(top) > 1 and max(map(sum, factor)) > 1:  # a linear factor has no proper divisor
                top, factor = cancelled(top, factor)
            below[factor] += 1
        return Quotient(top, below)
