"""The ways to write a quotient of polynomials as nodes."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction

from algsimp.analysis.sums import PROTECTED
from algsimp.ir.node import DType, Node, constant, make
from algsimp.rewrite.polynomial.proposals.angles import halved
from algsimp.rewrite.polynomial.proposals.factors import Factors, factorise, split
from algsimp.rewrite.polynomial.proposals.generators import Generators
from algsimp.rewrite.polynomial.proposals.polynomials import Polynomial, Rational, TooLargeError, ratio
from algsimp.rewrite.polynomial.proposals.quotients import Quotient
from algsimp.rewrite.polynomial.proposals.trigonometric import harmonics

_MOST_HARMONICS = 2
"""A longer Fourier series costs more than the sine and the cosine that it replaces."""
_TANGENTS = {("sin", "cos"): "tan", ("sinh", "cosh"): "tanh"}
_LARGEST_COEFFICIENT = 10**300
"""It must convert to a float, as must its reciprocal."""
_LARGEST_MULTIPLE = 12
"""Beyond this, the denominators of a sum's coefficients are not those of a textbook."""


class _Product:
    """A number times whole powers of nodes."""

    def __init__(self, scale: Rational) -> None:
        self.scale = scale
        self.powers: Counter[Node] = Counter()

    def include(self, scale: Rational, node: Node, count: int) -> None:
        self.scale *= _raised(scale, count)
        self.powers[node] += count

    def merge_tangents(self) -> bool:
        """Writes sin/cos as tan, and sinh/cosh as tanh. Says whether there was such a pair."""
        before = dict(self.powers)
        for node in list(self.powers):
            for (odd, even), tangent in _TANGENTS.items():
                if node.op == odd and self.powers[node] == -self.powers[make(even, node.args)] != 0:
                    self.powers[make(tangent, node.args)] += self.powers.pop(node)
                    del self.powers[make(even, node.args)]
        return before != self.powers


class Speller:
    """Writes quotients in the generators of one part as nodes."""

    def __init__(
        self,
        generators: Generators,
        written: Mapping[Polynomial, tuple[Node, Polynomial]],
        dtype: DType,
        *,
        factors_fully: bool,
    ) -> None:
        """`written` holds the polynomials that the program already computes, as `Expansion` lists them."""
        self._generators, self._written, self._dtype = generators, written, dtype
        self._factors_fully = factors_fully

    def factored(self, quotient: Quotient) -> tuple[Rational, Factors]:
        """A constant, and factors whose powers are negative for the denominator."""
        known = () if self._factors_fully else sorted(self._written, key=len, reverse=True)
        rest, factors = split(quotient.top, [*known, *self._generators.steps])
        scale, more = factorise(rest, fully=self._factors_fully)
        factors.update(more)
        for factor, count in quotient.below.items():
            _, pieces = factorise(factor, fully=self._factors_fully)
            factors.subtract({piece: k * count for piece, k in pieces.items()})
        return scale, factors

    def forms(self, quotient: Quotient, scale: Rational, factors: Factors) -> Iterator[Node]:
        """The ways to write the quotient. `scale` and `factors` are what `factored` makes of it."""
        yield from self._as_products(scale, factors)
        generators, is_polynomial = self._generators, not quotient.below
        if is_polynomial and len(quotient.top) == 2 and quotient.top.monic() not in factors:
            yield self._sum(quotient.top, generators.nodes)  # its factors are longer than it is
        if generators.radicands and sum(k < 0 and len(f) > 1 for f, k in factors.items()) > 1:
            bottom = generators.one.times(quotient.below.elements())
            if len(bottom) == 2:  # conjugates, whose product has no root
                above = {factor: k for factor, k in factors.items() if k > 0}
                yield self._node(self._plain(scale, above | {bottom: -1}))
        if mixed := self._with_remainder(quotient):
            yield mixed
        if generators.angles and (series := self._in_harmonics(quotient)):
            yield series
        if generators.exponents:
            yield self._in_hyperbolics(scale, factors)
            if shifted := self._in_expm1(quotient):
                yield shifted

    def _as_products(self, scale: Rational, factors: Factors) -> Iterator[Node]:
        """The factors as they stand, then with tangents, then with each binomial monic."""
        nodes = self._generators.nodes
        new_sums = [(f, k) for f, k in factors.items() if len(f) > 1 and f not in self._written]
        if len(new_sums) == 1 and new_sums[0][1] == 1 and len(long := new_sums[0][0]) > 2:
            # One long sum keeps its own coefficients. The normal forms take a scale out where that pays.
            product = self._plain(1, {f: k for f, k in factors.items() if f != long})
            product.include(1, self._sum(long.scaled(scale * product.scale), nodes), 1)
            product.scale = 1
        else:
            product = self._plain(scale, factors)
        yield self._node(product)
        if product.merge_tangents():
            yield self._node(product)
        rescaled = [f for f, k in factors.items() if k and len(f) == 2 and self._factor(f)[0] not in (1, -1)]
        if rescaled:  # x/c + 1 as (x + c)/c
            product = self._plain(scale, {f: k for f, k in factors.items() if f not in rescaled})
            for factor in rescaled:
                product.include(1, self._sum(factor, nodes), factors[factor])
            yield self._node(product)

    def _plain(self, scale: Rational, factors: Mapping[Polynomial, int]) -> _Product:
        product = _Product(scale)
        for factor, count in factors.items():
            product.include(*self._factor(factor), count)
        return product

    def _factor(self, monic: Polynomial) -> tuple[Rational, Node]:
        """A multiple of a node. A new sum has whole coefficients where monic ones would be rounded."""
        if monic in self._written:
            node, value = self._written[monic]
            return ratio(1, value.leading), node
        multiple = math.lcm(*(coefficient.denominator for coefficient in monic.values()))
        if multiple.bit_count() == 1 or multiple > _LARGEST_MULTIPLE:
            multiple = 1
        return ratio(1, multiple), self._sum(monic.scaled(multiple), self._generators.nodes)

    def _with_remainder(self, quotient: Quotient) -> Node | None:
        """A polynomial plus a fraction whose numerator is one term."""
        if len(quotient.top) < 2 or list(quotient.below.values()) != [1]:
            return None
        [divisor] = quotient.below
        whole, remainder = quotient.top.divided(divisor)
        if not whole or len(remainder) != 1 or len(divisor) < 2:
            return None
        fraction = self._node(self._plain(*self.factored(Quotient(remainder, quotient.below))))
        return make("add", (fraction, self._sum(whole, self._generators.nodes)))

    def _in_harmonics(self, quotient: Quotient) -> Node | None:
        """The numerator and the denominator each as a short Fourier series."""
        angles, product = self._generators.angles, _Product(1)
        bottom = self._generators.one.times(quotient.below.elements())
        for polynomial, count in ((quotient.top, 1), (bottom, -1)):
            series = harmonics(polynomial, angles)
            if not series or sum(any(multiples) for _, multiples in series) > _MOST_HARMONICS:
                return None
            terms = []
            for (op, multiples), coefficient in series.items():
                terms.append(term := self._plain(*self.factored(Quotient(coefficient))))
                if any(multiples):
                    angle = self._combination([angle.node for angle in angles], multiples)
                    term.include(1, make(op, (angle,)), 1)
            if len(terms) == 2 and (merged := self._as_one_harmonic(*terms)):
                terms = [merged]
            if len(terms) > 1:
                product.include(1, self._total(terms), count)
            else:
                product.scale *= _raised(terms[0].scale, count)
                product.powers.update({node: k * count for node, k in terms[0].powers.items()})
        product.merge_tangents()
        return self._node(product)

    def _as_one_harmonic(self, first: _Product, second: _Product) -> _Product | None:
        """`a*sin(x) + b*cos(x)` as one shifted sine, and `1 - cos(x)` or `1 + cos(x)` as a square."""
        for term, other in ((first, second), (second, first)):
            own, rest = term.powers - other.powers, other.powers - term.powers
            if own.total() != 1 or (cosine := next(iter(own))).op != "cos":
                continue
            [angle], slope = cosine.args, ratio(term.scale, other.scale)
            if rest == {make("sin", cosine.args): 1}:
                phase = constant(math.atan(slope), self._dtype)
                merged = _Product(other.scale * Fraction(math.hypot(1, slope)))
                merged.powers[make("sin", (make("add", (angle, phase)),))] = 1
            elif not rest and abs(slope) == 1:
                merged = _Product(2 * other.scale)
                merged.powers[make("cos" if slope > 0 else "sin", (halved(angle),))] = 2
            else:
                continue
            merged.powers.update(term.powers & other.powers)
            return merged
        return None

    def _in_hyperbolics(self, scale: Rational, factors: Factors) -> Node:
        """Writes each `exp(a) + exp(b)` as `2*cosh((a - b)/2)*exp((a + b)/2)`, and likewise with `sinh`."""
        places, bases = zip(*self._generators.exponents.items(), strict=True)
        product, exponent = _Product(scale), list[Rational]([0] * len(places))
        for factor, count in factors.items():
            monomials = [[exponents[k] for k in places] for exponents in sorted(factor, reverse=True)]
            is_pure = sum(map(sum, monomials)) == sum(map(sum, factor))
            if not is_pure or len(factor) > 2 or any(abs(c) != 1 for c in factor.values()):
                product.include(*self._factor(factor), count)
                continue
            first, last = monomials[0], monomials[-1]
            exponent = [e + ratio(a + b, 2) * count for e, a, b in zip(exponent, first, last, strict=True)]
            if len(factor) == 2:
                half = self._combination(bases, [ratio(a - b, 2) for a, b in zip(first, last, strict=True)])
                product.include(2, make("cosh" if sum(factor.values()) else "sinh", (half,)), count)
        if any(exponent):
            product.include(1, make("exp", (self._combination(bases, exponent),)), 1)
        product.merge_tangents()
        return self._node(product)

    def _in_expm1(self, quotient: Quotient) -> Node | None:
        """Writes the quotient with `expm1` in place of `exp`, where the program has that `expm1`."""
        nodes, one = list(self._generators.nodes), self._generators.one
        shifts = []
        for place, operand in self._generators.exponents.items():
            if (shifted := make("expm1", (operand,))) in self._generators.values:
                nodes[place] = shifted
                shifts.append(place)
        if not shifts:
            return None
        if not quotient.below and len(top := quotient.top) == 2 and top.get(max(one)) == -top.leading:
            places, bases = zip(*self._generators.exponents.items(), strict=True)
            if sum(multiples := [max(top)[k] for k in places]) == sum(max(top)):  # c*exp(2*x) - c
                whole = _Product(top.leading)
                whole.powers[make("expm1", (self._combination(bases, multiples),))] = 1
                return self._node(whole)
        product = _Product(1)
        for factor, count in (quotient.top, 1), *((factor, -k) for factor, k in quotient.below.items()):
            for place in shifts:
                factor = factor.substituted(place, 1, Polynomial.variable(place, len(nodes)) + one)
            rest, variables = split(factor)
            for piece, k in (rest, 1), *variables.items():
                product.include(1, self._sum(piece, nodes), k * count)
        return self._node(product)

    def _combination(self, nodes: Sequence[Node], multiples: Sequence[Rational]) -> Node:
        terms = []
        for node, multiple in zip(nodes, multiples, strict=True):
            if multiple:
                terms.append(term := _Product(multiple))
                term.powers[node] = 1
        return self._total(terms)

    def _sum(self, polynomial: Polynomial, nodes: Sequence[Node]) -> Node:
        terms = []
        for exponents, coefficient in sorted(polynomial.items(), reverse=True):
            terms.append(term := _Product(coefficient))
            term.powers.update(dict(zip(nodes, exponents, strict=True)))
        return self._total(terms) if terms else self._number(0)

    def _total(self, terms: list[_Product]) -> Node:
        """A difference of two terms is protected, as if the author had written it."""
        first, *others = sorted(terms, key=lambda term: term.scale < 0)
        total = self._node(first)
        for term in others:
            op = "subtract" if term.scale < 0 else "add"
            term.scale *= -1 if term.scale < 0 else 1
            is_difference = len(terms) == 2 and op == "subtract" and first.scale > 0
            total = make(op, (total, self._node(term)), PROTECTED if is_difference else ())
        return total

    def _node(self, product: _Product) -> Node:
        above, below = (self._multiplied(powers.items()) for powers in (+product.powers, -product.powers))
        if above is None or not product.scale:
            above = self._number(product.scale)
        elif product.scale == -1:
            above = make("negative", (above,))
        elif product.scale != 1:
            above = make("multiply", (self._number(product.scale), above))
        return make("divide", (above, below)) if below and product.scale else above

    def _multiplied(self, powers: Iterable[tuple[Node, int]]) -> Node | None:
        factors = []
        for node, count in powers:
            if node in self._generators.radicands:
                pairs, odd = divmod(count, 2)
                factors += [self._power(self._generators.radicands[node], pairs)] if pairs else []
                factors += [node] * odd
            else:
                factors.append(self._power(node, count))
        return functools.reduce(lambda a, b: make("multiply", (a, b)), factors) if factors else None

    def _power(self, node: Node, count: int) -> Node:
        if count <= 2:
            return node if count == 1 else make("square", (node,))
        return make("power", (node, self._number(count)))

    def _number(self, value: Rational) -> Node:
        if value and not 1 < max(value, -value) * _LARGEST_COEFFICIENT < _LARGEST_COEFFICIENT**2:
            raise TooLargeError
        return constant(float(value), self._dtype)


def _raised(number: Rational, exponent: int) -> Rational:
    power: Rational = number ** abs(exponent)
    return power if exponent > 0 else ratio(1, power)
