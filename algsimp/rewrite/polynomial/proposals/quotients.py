"""Rational functions over SymPy's sparse polynomial rings, with denominators kept as products."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from algsimp.rewrite.polynomial.proposals.parts import MOST_DEGREE, MOST_TERMS

if TYPE_CHECKING:
    from sympy.polys.rings import PolyElement, PolyRing

Polynomial: TypeAlias = "PolyElement"
Factors: TypeAlias = "Counter[Polynomial]"
"""Monic polynomials, each with its power."""

_MOST_FACTORED_TERMS, _MOST_FACTORED_HEIGHT = 21, 10**6
"""Factoring is slow, and a polynomial with many terms or with measured coefficients has no factors."""
_GROUPED_TERMS, _MOST_GROUPED_SIZES = (4, 6, 8), 4
"""A product of a few binomials has so many terms, and coefficients of so many sizes."""
_PRIME, _SEED = 2**31 - 1, 48271
"""Any large prime and any seed will do."""


class TooLargeError(Exception):
    """A polynomial passed the bounds on terms and degree."""


@functools.cache
def polynomial_ring(count: int) -> PolyRing:
    from sympy import QQ  # slow to import, and many programs have no part to ask about
    from sympy.polys.rings import PolyRing

    return PolyRing([f"v{k}" for k in range(count)], QQ)


def number(ring: PolyRing, value: Fraction) -> Polynomial:
    return ring.ground_new(ring.domain(value.numerator, value.denominator))


def _bounded(polynomial: Polynomial) -> Polynomial:
    if len(polynomial) > MOST_TERMS or max(map(max, polynomial), default=0) > MOST_DEGREE:
        raise TooLargeError
    return polynomial


def times(polynomial: Polynomial, factors: Iterable[Polynomial]) -> Polynomial:
    for factor in factors:
        polynomial = _bounded(polynomial * factor)
    return polynomial


def exact_quotient(polynomial: Polynomial, factor: Polynomial) -> Polynomial | None:
    """`polynomial/factor`, or None if the division leaves a remainder."""
    divide = polynomial.ring.monomial_div
    # The first and the last term of a product are the products of the first and of the last terms.
    if len(polynomial) < min(len(factor), 2) or any(
        divide(end(polynomial), end(factor)) is None for end in (max, min)
    ):
        return None
    quotient, remainder = polynomial.div(factor)
    return None if remainder else quotient


def split(polynomial: Polynomial, known: Iterable[Polynomial] = ()) -> tuple[Polynomial, Factors]:
    """Divides out the variables, and then the `known` factors. Returns what is left, and those that went."""
    ring = polynomial.ring
    factors: Factors = Counter()
    if not polynomial:
        return polynomial, factors
    if any(content := tuple(map(min, zip(*polynomial, strict=True)))):
        factors.update({variable: k for variable, k in zip(ring.gens, content, strict=True) if k})
        polynomial = polynomial.quo_term((content, ring.domain.one))
    for factor in known:
        while len(polynomial) > 1 and (quotient := exact_quotient(polynomial, factor)) is not None:
            polynomial = quotient
            factors[factor] += 1
    return polynomial, factors


def factorise(polynomial: Polynomial, *, fully: bool) -> tuple[Polynomial, Factors]:
    """A constant and monic factors. Unless `fully`, it finds only repeated factors and binomial ones."""
    if len(polynomial) < 2:
        return split(polynomial)
    monic = polynomial.monic()
    height = max(max(abs(c.numerator), c.denominator) for c in monic.values())
    can_factor = len(monic) <= _MOST_FACTORED_TERMS and height <= _MOST_FACTORED_HEIGHT
    factors = Counter({monic: 1})
    if can_factor and (fully or may_repeat_a_factor(monic)):
        _, found = monic.factor_list() if fully else monic.sqf_list()
        factors = Counter({factor.monic(): k for factor, k in found})
    elif may_group(monic):
        factors = _by_grouping(monic)
    return polynomial.ring.ground_new(polynomial.LC), factors


def may_group(polynomial: Polynomial) -> bool:
    """Whether its terms could pair off, as those of `a*x + a*y + b*x + b*y` do."""
    return (
        len(polynomial) in _GROUPED_TERMS
        and len({abs(c) for c in polynomial.values()}) <= _MOST_GROUPED_SIZES
    )


def _by_grouping(monic: Polynomial) -> Factors:
    """Divides out each binomial that the leading term makes with another term."""
    (leading, _), *others = monic.terms()
    binomials = (split(monic.ring.from_dict({leading: 1, exponents: c}))[0] for exponents, c in others)
    rest, factors = split(monic, binomials)
    factors.update([rest] * (len(rest) > 1))
    return factors


def may_repeat_a_factor(polynomial: Polynomial) -> bool:
    """A quick test on its image in one variable modulo a prime, with numbers for the other variables."""
    from sympy import ZZ
    from sympy.polys.galoistools import gf_sqf_p, gf_strip

    if not 2 < len(polynomial) <= _MOST_FACTORED_TERMS or any(
        c.denominator % _PRIME == 0 for c in polynomial.values()
    ):
        return False
    degrees = polynomial.degrees()
    place = degrees.index(max(degrees))
    image = [0] * (degrees[place] + 1)
    for exponents, coefficient in polynomial.items():
        others = math.prod(pow(_SEED + k * k, e, _PRIME) for k, e in enumerate(exponents) if k != place)
        image[-1 - exponents[place]] += (
            others * coefficient.numerator * pow(coefficient.denominator, -1, _PRIME)
        )
    return len(image) > 2 and not gf_sqf_p(gf_strip([int(c % _PRIME) for c in image]), _PRIME, ZZ)


class Quotient(NamedTuple):
    top: Polynomial
    below: Factors

    @staticmethod
    def of(polynomial: Polynomial) -> Quotient:
        return Quotient(polynomial, Counter())

    def negated(self) -> Quotient:
        return Quotient(-self.top, self.below)

    def times(self, other: Quotient) -> Quotient:
        return Quotient(_bounded(self.top * other.top), self.below + other.below)

    def raised(self, exponent: int) -> Quotient:
        below = Counter({factor: k * exponent for factor, k in self.below.items()})
        if below.total() > MOST_DEGREE:
            raise TooLargeError
        return Quotient(times(self.top.ring.one, [self.top] * exponent), +below)

    def inverse(self, known: Iterable[Polynomial] = ()) -> Quotient:
        """The new denominator is split into the `known` factors, so that sums find what they share."""
        if not self.top:
            raise ZeroDivisionError
        rest, factors = split(self.top, known)
        if len(rest) > 1:
            factors[rest.monic()] += 1
        return Quotient(times(self.top.ring.ground_new(1 / rest.LC), self.below.elements()), factors)

    def plus(self, other: Quotient) -> tuple[Quotient, bool]:
        """The sum, and whether some term cancelled outright."""
        common = self.below | other.below
        first, second = (times(side.top, (common - side.below).elements()) for side in (self, other))
        total = _bounded(first + second)
        return Quotient(total, common), len(total) < len(first.keys() | second.keys())

    def in_lowest_terms(self) -> Quotient:
        top = self.top
        below: Factors = Counter()
        for factor in sorted(self.below.elements(), key=len, reverse=True) if top else ():
            if (quotient := exact_quotient(top, factor)) is not None:
                top = quotient
                continue
            if len(top) > 1 and max(map(sum, factor)) > 1:  # a linear factor has no proper divisor
                common, reduced, rest = top.cofactors(factor)
                if not common.is_ground:
                    top, factor = reduced.quo_ground(rest.LC), rest.monic()
            below[factor] += 1
        return Quotient(top, below)
