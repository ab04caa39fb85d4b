"""Chooses the ring's generators for a part's variables, so that identities between them become algebra.

Sines, cosines and tangents are written in the sine and cosine of their base angles. Exponentials and
hyperbolic functions are written in the exponentials of theirs, and a value whose square root is also
a variable is that root's square.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Sequence
from typing import NamedTuple

from algsimp.ir.node import Node, constant, make, walk
from algsimp.rewrite.polynomial.proposals.angles import EXPONENTIAL, TRIGONOMETRIC, find_basis
from algsimp.rewrite.polynomial.proposals.polynomials import Polynomial, Rational
from algsimp.rewrite.polynomial.proposals.quotients import Quotient

_RING_OPERATIONS = ("add", "subtract", "multiply", "negative", "square")


class Angle(NamedTuple):
    """A base angle, and the places of its sine and cosine among the generators."""

    node: Node
    sine: int
    cosine: int


class Generators:
    def __init__(self, variables: Sequence[Node], opaque: Container[Node], *, halves: bool = False) -> None:
        """No identity is used for the variables in `opaque`. With `halves`, base angles are half as large."""
        known = [node for node in variables if node not in opaque]
        # The rules have better identities for a function of an inverse function.
        waves = [node for node in known if node.op in TRIGONOMETRIC and not node.args[0].op.startswith("arc")]
        waves = waves if len(waves) == len(variables) else _related(waves)
        growths = _related([node for node in known if node.op in EXPONENTIAL])
        circle, line = (find_basis(node.args[0] for node in family) for family in (waves, growths))
        if halves:
            halved = (make("multiply", (constant(0.5, base.dtype), base)) for base in circle.bases)
            circle = find_basis([*circle.multiples, *halved])
        self.radicands = {
            node: node.args[0] for node in known if node.op == "sqrt" and node.args[0].op != "sqrt"
        }
        """The square roots among the generators, each with its square."""
        squares = {
            x: root for root, x in self.radicands.items() if x in variables and x not in (*waves, *growths)
        }
        plain = [node for node in variables if node not in (*waves, *growths, *squares)]
        circular = [make(op, (base,)) for base in circle.bases for op in ("sin", "cos")]
        self.nodes = list(dict.fromkeys([*circular, *(make("exp", (base,)) for base in line.bases), *plain]))
        """The value of each generator."""
        self.one = self.number(1)
        self.angles = [Angle(base, 2 * k, 2 * k + 1) for k, base in enumerate(circle.bases)]
        self.exponents = dict(enumerate(line.bases, len(circular)))
        """The places of the generators that are exponentials, each with its operand."""
        self.dependent = {
            self.nodes.index(root): radicand
            for root, radicand in self.radicands.items()
            if root in plain and radicand not in variables and _is_polynomial(radicand, variables, opaque)
        }
        """The places of the roots whose radicands are polynomials in the other variables, with those."""
        independent = (self.radicands.get(n, n) for n in plain if self.nodes.index(n) not in self.dependent)
        self.leaves = list(dict.fromkeys([*independent, *circle.atoms, *line.atoms]))
        """Values that may be chosen freely, and from which every variable is computed."""

        self._own = {node: Polynomial.variable(k, len(self.nodes)) for k, node in enumerate(self.nodes)}
        self.values = {node: Quotient(self._own[node]) for node in plain}
        self.values |= {node: Quotient(self._own[root]).raised(2) for node, root in squares.items()}
        self.values |= {node: self._wave(node.op, circle.multiples[node.args[0]]) for node in waves}
        self.values |= {node: self._growth(node.op, line.multiples[node.args[0]]) for node in growths}

    def number(self, value: Rational) -> Polynomial:
        return Polynomial.number(value, len(self.nodes))

    def _wave(self, op: str, multiples: dict[Node, int]) -> Quotient:
        cosine, sine = self.one, Polynomial()
        for base, count in multiples.items():
            c, s = (self._own[make(name, (base,))] for name in ("cos", "sin"))
            s = s if count > 0 else -s
            for _ in range(abs(count)):
                cosine, sine = cosine * c - sine * s, sine * c + cosine * s
        if op == "tan":
            return Quotient(sine).times(Quotient(cosine).inverse())
        return Quotient(sine if op == "sin" else cosine)

    def _growth(self, op: str, multiples: dict[Node, int]) -> Quotient:
        sides = [self.one, self.one]
        for base, count in multiples.items():
            sides[count < 0] = sides[count < 0].times([self._own[make("exp", (base,))]] * abs(count))
        p, q = sides  # the exponential is p/q
        if op in ("sinh", "cosh", "tanh"):
            top = p * p + q * q if op == "cosh" else p * p - q * q
            below = p * p + q * q if op == "tanh" else (p * q).scaled(2)
        else:
            top, below = p - q if op == "expm1" else p, p + q if op == "sigmoid" else q
        return Quotient(top).times(Quotient(below).inverse())


def _is_polynomial(root: Node, variables: Sequence[Node], opaque: Container[Node]) -> bool:
    inner = (node for node in walk([root], stop=variables) if node not in variables)
    return all(
        (node.op in _RING_OPERATIONS and node not in opaque)
        or (node.number is not None and math.isfinite(node.number))
        for node in inner
    )


def _related(functions: list[Node]) -> list[Node]:
    """The functions that share a base angle with another. An `exp` counts by itself."""
    multiples = find_basis(node.args[0] for node in functions).multiples
    users = Counter(base for node in functions for base in multiples[node.args[0]])
    return [n for n in functions if n.op == "exp" or any(users[base] > 1 for base in multiples[n.args[0]])]
