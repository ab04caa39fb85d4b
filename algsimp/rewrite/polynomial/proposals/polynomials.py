"""Sparse polynomials with rational coefficients, under bounds on their size.

SymPy has these too, but takes a quarter of a second to import, and most programs have nothing for it to
factor. `factors` calls it for those that do.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from fractions import Fraction

MOST_DEGREE = 16
"""A higher power is not read as a polynomial. Its expansion would cost more than the power does."""
MOST_TERMS = 60
"""No longer polynomial is formed, which keeps a proposal to a few milliseconds."""

Rational = int | Fraction
"""Whole numbers stay ints, which are many times quicker."""
Exponents = tuple[int, ...]


class TooLargeError(Exception):
    """A polynomial passed the bounds on terms and degree."""


def ratio(top: Rational, bottom: Rational) -> Rational:
    if bottom == 1:
        return top
    value = Fraction(top, bottom)
    return value.numerator if value.denominator == 1 else value


class Polynomial(dict[Exponents, Rational]):
    """The coefficient of each monomial, none of them zero. It is never changed once it is made.

    Monomials are ordered as their tuples are. The operands of an operation have the same variables.
    """

    __slots__ = ("_hash",)

    @staticmethod
    def of(terms: Iterable[tuple[Exponents, Rational]]) -> Polynomial:
        """The sum of the terms."""
        total = Polynomial()
        for exponents, coefficient in terms:
            if merged := total.get(exponents, 0) + coefficient:
                total[exponents] = merged
            else:
                total.pop(exponents, None)
        return total

    @staticmethod
    def number(value: Rational, variables: int) -> Polynomial:
        return Polynomial({(0,) * variables: value} if value else {})

    @staticmethod
    def variable(place: int, variables: int) -> Polynomial:
        return Polynomial({tuple([int(k == place) for k in range(variables)]): 1})

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash: int = hash(frozenset(self))
            return self._hash

    def __neg__(self) -> Polynomial:
        return self.scaled(-1)

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial.of([*self.items(), *other.items()])._bounded()

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        pairs = [(a, c, b, d) for a, c in self.items() for b, d in other.items()]
        return Polynomial.of([(tuple(map(operator.add, a, b)), c * d) for a, c, b, d in pairs])._bounded()

    def _bounded(self) -> Polynomial:
        if len(self) > MOST_TERMS or self.highest_exponent > MOST_DEGREE:
            raise TooLargeError
        return self

    def times(self, factors: Iterable[Polynomial]) -> Polynomial:
        product = self
        for factor in factors:
            product *= factor
        return product

    def scaled(self, factor: Rational) -> Polynomial:
        return Polynomial({exponents: c * factor for exponents, c in self.items()} if factor else {})

    def monic(self) -> Polynomial:
        """Divided by its leading coefficient."""
        lead = self.leading
        return self if lead == 1 else Polynomial({key: ratio(c, lead) for key, c in self.items()})

    def substituted(self, place: int, power: int, value: Polynomial) -> Polynomial:
        """With `value` in place of that power of a variable. Lower powers are left over."""
        terms: list[tuple[Exponents, Rational]] = []
        for exponents, coefficient in self.items():
            count, rest = divmod(exponents[place], power)
            term = Polynomial({(*exponents[:place], rest, *exponents[place + 1 :]): coefficient})
            terms += term.times([value] * count).items()
        return Polynomial.of(terms)._bounded()

    def divided(self, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """The quotient and the remainder."""
        head, lead = max(divisor), divisor.leading
        rest, quotient, remainder = self, Polynomial(), Polynomial()
        while rest:
            shift = tuple(map(operator.sub, first := max(rest), head))
            if min(shift) < 0:
                remainder[first] = rest[first]
                rest = Polynomial.of([*rest.items(), (first, -rest[first])])
            else:
                quotient[shift] = ratio(rest[first], lead)
                rest -= divisor * Polynomial({shift: quotient[shift]})
        return quotient, remainder

    @property
    def leading(self) -> Rational:
        """The coefficient of its first monomial. Zero for the zero polynomial."""
        return self[max(self)] if self else 0

    @property
    def variables(self) -> int:
        """The number of variables, used or not. The zero polynomial has no answer."""
        return len(next(iter(self)))

    @property
    def degrees(self) -> Exponents:
        """The highest exponent of each variable."""
        return tuple(map(max, zip(*self, strict=True)))

    @property
    def highest_exponent(self) -> int:
        return max(map(max, self), default=0)
