"""A part as one quotient of polynomials, with a record of how the author wrote it."""

from __future__ import annotations

import math
from fractions import Fraction

from algsimp.analysis.sums import SUMS
from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Node
from algsimp.rewrite.polynomial.proposals.generators import Generators
from algsimp.rewrite.polynomial.proposals.polynomials import Polynomial, Rational
from algsimp.rewrite.polynomial.proposals.quotients import Quotient

_LARGEST_DENOMINATOR = 1000
"""A constant that is such a fraction, rounded, is taken for that fraction."""
_PHASE_ROUNDING = 1e-15
"""Relative. It allows for a few products of rounded numbers."""


class Expansion:
    """Expands `root` in the generators.

    Raises `TooLargeError`, or `ZeroDivisionError` for a divisor that is zero on paper.
    """

    def __init__(self, root: Node, generators: Generators) -> None:
        self.root, self.generators = root, generators
        self._written: dict[Polynomial, tuple[Node, Polynomial]] = {}
        self._unlisted: list[tuple[Node, Polynomial]] = []
        self.divisors: dict[Node, Quotient] = {}
        """Each divisor that the part has, with its value."""
        self.terms_cancel = self.adds_fractions = False
        self.is_reshaped = False
        """Expanding did what the normal forms cannot: merged terms, added fractions or opened a sum."""
        for node, value in generators.values.items():
            self._record(node, value)
        self.values = evaluate_nodes([root], self._value, dict(generators.values), keep=True)
        self.quotient = self.values[root]
        if generators.has_phases:
            terms = [(exponents, _simplest(c)) for exponents, c in self.quotient.top.items()]
            self.quotient = Quotient(Polynomial.of(terms), self.quotient.below)
        self.operations = [node for node in self.values if node.args and node not in generators.values]
        """The part's nodes above its variables."""

    @property
    def written(self) -> dict[Polynomial, tuple[Node, Polynomial]]:
        """Monic polynomials that the program already computes, each with that node and its exact value."""
        for node, value in self._unlisted:  # most parts are dropped before they need this slow step
            self._written.setdefault(value.monic(), (node, value))
        self._unlisted.clear()
        return self._written

    def without_squared_roots(self, quotient: Quotient) -> Quotient:
        """The quotient, with the square of each dependent root in its numerator replaced by the radicand."""
        top, generators = quotient.top, self.generators
        for place, radicand in generators.dependent.items():
            top = top.substituted(place, 2, Expansion(radicand, generators).quotient.top)
        return Quotient(top, quotient.below)

    def _record(self, node: Node, value: Quotient) -> None:
        """Notes a polynomial that the program computes, so that a new form can reuse its node."""
        if not value.below and len(value.top) > 1 and node is not self.root:
            self._unlisted.append((node, value.top))

    def _value(self, node: Node, operands: list[Quotient]) -> Quotient:
        if node.op == "constant":
            return Quotient(self.generators.number(_as_rational(node)))
        if node.op == "negative":
            return operands[0].negated()
        if node.op in SUMS:
            total, cancels = operands[0].plus(operands[1] if node.op == "add" else operands[1].negated())
            self.terms_cancel |= cancels
            self.adds_fractions |= all(operand.below for operand in operands)
            apart = sum(len(operand.top) for operand in operands)
            self.is_reshaped |= (
                len(total.top) < apart or bool(node.attrs and apart > 2) or self.adds_fractions
            )
            self._record(node, total)
            return total
        if node.op == "multiply":
            product = operands[0].times(operands[1])
            self.is_reshaped |= len(product.top) < len(operands[0].top) * len(operands[1].top)
            return product
        if node.op == "divide":
            return operands[0].times(self._inverse(node.args[1], operands[1]))
        exponent = 2 if node.op == "square" else int(node.args[1].number.real)
        base = self._inverse(node.args[0], operands[0]) if exponent < 0 else operands[0]
        return base.raised(abs(exponent)) if exponent else Quotient(self.generators.one)

    def _inverse(self, node: Node, value: Quotient) -> Quotient:
        """The reciprocal of `value`, which is that of the divisor `node`."""
        self.divisors[node] = value
        self.is_reshaped |= bool(value.below) or (len(value.top) == 2 and abs(value.top.leading) != 1)
        if node.op in SUMS and not value.below and len(value.top) > 1:
            self._written[value.top.monic()] = node, value.top  # a divisor keeps its own rounding
            return value.inverse()
        return value.inverse(sorted(self.written, key=len, reverse=True) if len(value.top) > 1 else ())


def _as_rational(node: Node) -> Rational:
    """The constant as its author wrote it: a whole number, a short fraction or a decimal."""
    if abs(node.number) <= _LARGEST_DENOMINATOR and node.number.real.is_integer():
        return int(node.number.real)
    written = Fraction(str(node.value.real))
    if written.denominator <= _LARGEST_DENOMINATOR:
        return written
    simple = written.limit_denominator(_LARGEST_DENOMINATOR)
    return simple if node.dtype.itemsize > 2 and node.dtype.type(simple) == node.value else written


def _simplest(coefficient: Rational) -> Rational:
    """The short fraction that a product of rounded sines misses, as the square of `sqrt(3)/2` misses 3/4."""
    simple = Fraction(coefficient).limit_denominator(_LARGEST_DENOMINATOR)
    return simple if math.isclose(simple, coefficient, rel_tol=_PHASE_ROUNDING) else coefficient
