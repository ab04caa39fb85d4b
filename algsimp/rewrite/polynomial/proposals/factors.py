"""Factors and common divisors of polynomials.

SymPy is slow to import, so it is asked only if a quick test shows that some exist, and neither a square root
nor a division finds them.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from algsimp.rewrite.polynomial.proposals.polynomials import Polynomial, Rational, TooLargeError, ratio

if TYPE_CHECKING:
    from sympy.polys.rings import PolyElement, PolyRing

Factors = Counter[Polynomial]
"""Monic polynomials, each with its power."""
Residues = list[int]
"""A polynomial in one variable modulo `_PRIME`, from its constant term up."""

_MOST_FACTORED_TERMS = 21
"""The square of a sum of six terms. Factoring is slow, and longer polynomials seldom have factors."""
_MOST_FACTORED_HEIGHT = 10**6
"""A polynomial with longer coefficients holds measured numbers, and has no factors."""
_GROUPED_TERMS, _MOST_GROUPED_SIZES = (4, 6, 8), 4
"""A product of a few binomials has so many terms, and coefficients of at most so many sizes."""
_PRIME, _SEED = 2**31 - 1, 48271
"""Any large prime and any seed will do."""


def exact_quotient(polynomial: Polynomial, factor: Polynomial) -> Polynomial | None:
    """`polynomial/factor`, or None if the division leaves a remainder."""
    # The first and the last term of a product are the products of the first and of the last terms.
    if len(polynomial) < min(len(factor), 2) or any(
        any(map(operator.lt, end(polynomial), end(factor))) for end in (max, min)
    ):
        return None
    try:
        quotient, remainder = polynomial.divided(factor)
    except TooLargeError:  # only a remainder grows so
        return None
    return None if remainder else quotient


def split(polynomial: Polynomial, known: Iterable[Polynomial] = ()) -> tuple[Polynomial, Factors]:
    """Divides out the variables, and then the `known` factors. Returns what is left, and those that went."""
    factors = Factors()
    if any(content := tuple(map(min, zip(*polynomial, strict=True)))):
        factors.update({Polynomial.variable(place, len(content)): k for place, k in enumerate(content) if k})
        polynomial = Polynomial({tuple(map(operator.sub, key, content)): c for key, c in polynomial.items()})
    for factor in known:
        while len(polynomial) > 1 and (quotient := exact_quotient(polynomial, factor)) is not None:
            polynomial = quotient
            factors[factor] += 1
    return polynomial, factors


def factorise(polynomial: Polynomial, *, fully: bool) -> tuple[Rational, Factors]:
    """A number and monic factors. Unless `fully`, it finds only repeated factors and binomial ones."""
    if len(polynomial) < 2:
        return polynomial.leading, split(polynomial)[1]
    monic = polynomial.monic()
    height = max(max(abs(c.numerator), c.denominator) for c in monic.values())
    can_factor = len(monic) <= _MOST_FACTORED_TERMS and height <= _MOST_FACTORED_HEIGHT
    factors = Factors({monic: 1})
    is_reducible = can_factor and ((fully and max(map(sum, monic)) > 1) or may_repeat_a_factor(monic))
    if is_reducible and (root := _square_root(monic)):
        factors = Factors({factor: 2 * k for factor, k in factorise(root, fully=fully)[1].items()})
    elif is_reducible:
        _, found = _to_sympy(monic).factor_list() if fully else _to_sympy(monic).sqf_list()
        factors = Factors({_from_sympy(factor).monic(): k for factor, k in found})
    elif may_group(monic):
        factors = _by_grouping(monic)
    return polynomial.leading, factors


def cancelled(top: Polynomial, bottom: Polynomial) -> tuple[Polynomial, Polynomial]:
    """The same quotient without common factors. `bottom` is monic, and stays so."""
    shared = (place for place, pair in enumerate(zip(top.degrees, bottom.degrees, strict=True)) if all(pair))
    if not any(_have_a_common_root(_residues(top, place), _residues(bottom, place)) for place in shared):
        return top, bottom
    if (rest := exact_quotient(bottom, top.monic())) is not None:
        return Polynomial.number(top.leading, top.variables), rest
    _, top, bottom = map(_from_sympy, _to_sympy(top).cofactors(_to_sympy(bottom)))
    return top.scaled(ratio(1, bottom.leading)), bottom.monic()


def _square_root(monic: Polynomial) -> Polynomial | None:
    """The polynomial whose square it is, if there is one. Each term follows from what the others leave."""
    head = tuple([exponent // 2 for exponent in max(monic)])
    root = Polynomial({head: 1})
    with contextlib.suppress(TooLargeError):
        for _ in monic:
            if not (rest := monic - root * root):
                return root
            if min(exponents := tuple(map(operator.sub, max(rest), head))) < 0 or exponents >= head:
                break
            root += Polynomial({exponents: ratio(rest.leading, 2)})
    return None


def may_group(polynomial: Polynomial) -> bool:
    """Whether its terms could pair off, as those of `a*x + a*y + b*x + b*y` do."""
    if len(polynomial) not in _GROUPED_TERMS:
        return False
    return len({max(c, -c) for c in polynomial.values()}) <= _MOST_GROUPED_SIZES


def _by_grouping(monic: Polynomial) -> Factors:
    """Divides out each binomial that the leading term makes with another term."""
    (leading, _), *others = sorted(monic.items(), reverse=True)
    binomials = (split(Polynomial({leading: 1, exponents: c}))[0] for exponents, c in others)
    rest, factors = split(monic, binomials)
    if len(rest) > 1:
        factors[rest] += 1
    return factors


def may_repeat_a_factor(polynomial: Polynomial) -> bool:
    """Whether, in its variable of the highest degree, it seems to share a root with its derivative."""
    if not 2 < len(polynomial) <= _MOST_FACTORED_TERMS or max(degrees := polynomial.degrees) < 2:
        return False
    image = _residues(split(polynomial)[0], degrees.index(max(degrees)))
    return _have_a_common_root(image, [k * c % _PRIME for k, c in enumerate(image)][1:])


def _residues(polynomial: Polynomial, place: int) -> Residues:
    """The polynomial in one of its variables, with arbitrary numbers for the others."""
    image = [0] * (polynomial.degrees[place] + 1)
    for exponents, c in polynomial.items():
        others = math.prod(
            [pow(_SEED + k * k, e, _PRIME) for k, e in enumerate(exponents) if e and k != place]
        )
        inverse = pow(c.denominator, _PRIME - 2, _PRIME) if c.denominator > 1 else 1
        image[exponents[place]] += others * c.numerator * inverse
    return [c % _PRIME for c in image]


def _have_a_common_root(first: Residues, second: Residues) -> bool:
    """Whether their greatest common divisor, which Euclid's algorithm finds, is no constant."""
    while any(second):
        if not second[-1]:
            second = second[:-1]
        elif len(first) < len(second):
            first, second = second, first
        else:  # takes the highest term off `first`
            shifted = [0] * (len(first) - len(second)) + second
            pairs = zip(first[:-1], shifted, strict=False)
            first = [(a * second[-1] - b * first[-1]) % _PRIME for a, b in pairs]
    return any(first[1:])


@functools.cache
def _ring(variables: int) -> PolyRing:
    from sympy import QQ
    from sympy.polys.rings import PolyRing

    return PolyRing([f"v{k}" for k in range(variables)], QQ)


def _to_sympy(polynomial: Polynomial) -> PolyElement:
    ring = _ring(polynomial.variables)
    return ring.from_dict({key: ring.domain(c.numerator, c.denominator) for key, c in polynomial.items()})


def _from_sympy(element: PolyElement) -> Polynomial:
    return Polynomial({key: ratio(int(c.numerator), int(c.denominator)) for key, c in element.items()})
