"""Polynomials in sines and cosines: reduced by Pythagoras' identity, or written as sums of harmonics."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

from algsimp.rewrite.polynomial.proposals.generators import Angle
from algsimp.rewrite.polynomial.proposals.polynomials import Exponents, Polynomial, Rational
from algsimp.rewrite.polynomial.proposals.quotients import Quotient

Harmonic = tuple[str, tuple[int, ...]]
"""The function, "sin" or "cos", and the multiple of each base angle in its operand."""


def reductions(quotient: Quotient, angles: Sequence[Angle]) -> Iterator[Quotient]:
    """The quotient with squares of sines eliminated, with those of cosines, and with other mixes."""
    shortest = quotient
    for angle in angles:
        options = (_reduced(shortest, *order) for order in (angle[1:], angle[:0:-1]))
        shortest = min([shortest, *options], key=lambda option: option.terms)
    yield shortest
    for uniform in ([angle[1:] for angle in angles], [angle[:0:-1] for angle in angles]):
        yield functools.reduce(lambda reduced, order: _reduced(reduced, *order), uniform, quotient)
    if quotient.top and any(len(factor) > 1 for factor in quotient.below) and len(angles) == 1:
        yield Quotient(_homogeneous(quotient.top, angles[0]), quotient.below)


def _homogeneous(polynomial: Polynomial, angle: Angle) -> Polynomial:
    """With `sin**2 + cos**2` for 1 in its lower terms, which shows factors such as `sin + cos`."""
    sine, cosine = (Polynomial.variable(place, polynomial.variables) for place in angle[1:])
    degrees = {exponents: exponents[angle.sine] + exponents[angle.cosine] for exponents in polynomial}
    total, one = Polynomial(), sine * sine + cosine * cosine
    for exponents, coefficient in polynomial.items():
        pairs = (max(degrees.values()) - degrees[exponents]) // 2
        total += Polynomial({exponents: coefficient}).times([one] * pairs)
    return total


def _reduced(quotient: Quotient, square: int, other: int) -> Quotient:
    """The quotient with the square of generator `square` replaced by one minus the square of `other`."""
    total = Quotient(without_square(quotient.top, square, other))
    for factor, count in quotient.below.items():
        reduced = without_square(factor, square, other)
        total = total.times(Quotient(reduced).inverse().raised(count))
    return total


def without_square(polynomial: Polynomial, square: int, other: int) -> Polynomial:
    """The polynomial with the square of generator `square` replaced by one minus the square of `other`."""
    if all(exponents[square] < 2 for exponents in polynomial):
        return polynomial
    one, variable = (
        Polynomial.number(1, polynomial.variables),
        Polynomial.variable(other, polynomial.variables),
    )
    return polynomial.substituted(square, 2, one - variable * variable)


def harmonics(polynomial: Polynomial, angles: Sequence[Angle]) -> dict[Harmonic, Polynomial]:
    """The polynomial's Fourier series in the angles. The coefficients are polynomials in the rest."""
    terms: dict[Harmonic, list[tuple[Exponents, Rational]]] = defaultdict(list)
    for exponents, coefficient in polynomial.items():
        powers = [(exponents[angle.sine], exponents[angle.cosine]) for angle in angles]
        rest = (0,) * 2 * len(angles) + exponents[2 * len(angles) :]
        sines = sum(sine for sine, _ in powers)
        scale = Fraction(coefficient * (-1) ** (sines // 2), 2 ** sum(map(sum, powers)))
        for choice in itertools.product(*(_laurent(*power).items() for power in powers)):
            multiples, counts = zip(*choice, strict=True)
            if multiples >= (0,) * len(angles):  # the term of the opposite multiples doubles it
                weight = scale * math.prod(counts) * (2 if any(multiples) else 1)
                terms["sin" if sines % 2 else "cos", multiples].append((rest, weight))
    series = {key: Polynomial.of(parts) for key, parts in terms.items()}
    return {key: part for key, part in series.items() if part and (key[0] == "cos" or any(key[1]))}


@functools.cache
def _laurent(sines: int, cosines: int) -> dict[int, int]:
    """The coefficient of each power of z in (z - 1/z)**sines * (z + 1/z)**cosines."""
    terms: Counter[int] = Counter()
    for j, k in itertools.product(range(sines + 1), range(cosines + 1)):
        terms[sines + cosines - 2 * (j + k)] += (-1) ** j * math.comb(sines, j) * math.comb(cosines, k)
    return {power: count for power, count in terms.items() if count}
