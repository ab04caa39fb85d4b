"""Chooses the generators for a part's variables, so that identities between the variables become algebra.

- Sines, cosines and tangents are written in the sine and cosine of their base angles.
- Exponentials and hyperbolic functions are written in the exponentials of their bases.
- `x**(2*n + 1)` is written in `x**n` and `x`, and `gamma(x + 2)` in `gamma(x)` and `x`.
- A value whose square root is also a variable is that root's square.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from algsimp.ir.node import Node, constant, make, walk
from algsimp.rewrite.polynomial.proposals.angles import (
    EXPONENTIAL,
    RECURRENT,
    TRIGONOMETRIC,
    Basis,
    as_vector,
    cosine_and_sine,
    find_basis,
)
from algsimp.rewrite.polynomial.proposals.polynomials import Polynomial, Rational, TooLargeError
from algsimp.rewrite.polynomial.proposals.quotients import Quotient

_RING_OPERATIONS = ("add", "subtract", "multiply", "negative", "square")
_MOST_STEPS = 6
"""The largest shift of a power or a gamma function that is multiplied out. Each step is one more factor."""
_LARGEST_SHIFT = 64
"""The exponential of a constant up to this is a normal float32."""


class Angle(NamedTuple):
    """A base angle, and the places of its sine and cosine among the generators."""

    node: Node
    sine: int
    cosine: int


class _Recurrence(NamedTuple):
    """A power or a gamma function, as `powers` of others times `steps` factors made of `operand`."""

    powers: dict[Node, int]
    operand: Node
    steps: int


class Generators:
    """The variables of a part's polynomials, and in `values` each of the part's own variables in those."""

    def __init__(self, variables: Sequence[Node], opaque: Container[Node], *, halves: bool = False) -> None:
        """No identity is used for the variables in `opaque`. With `halves`, base angles are half as large."""
        known = [node for node in variables if node not in opaque and node.dtype.kind == "f"]
        # The rules have better identities for a function of an inverse function.
        circular = [
            node for node in known if node.op in TRIGONOMETRIC and not node.args[0].op.startswith("arc")
        ]
        circular = circular if len(circular) == len(variables) else _related(circular)
        exponentials = _related([node for node in known if node.op in EXPONENTIAL])
        angles = find_basis([node.args[0] for node in circular], without_phases=True)
        exponents = find_basis([node.args[0] for node in exponentials])
        if halves:
            halved = (make("multiply", (constant(0.5, base.dtype), base)) for base in angles.bases)
            angles = find_basis([*angles.multiples, *halved])
        recurrences = _recurrences([node for node in known if node.op in RECURRENT])
        factors = [atom for step in recurrences.values() if step.steps for atom in _atoms(step.operand)]
        self.radicands = {
            node: node.args[0] for node in known if node.op == "sqrt" and node.args[0].op != "sqrt"
        }
        """The square roots among the generators, each with its square."""
        derived = {*circular, *exponentials, *recurrences}
        squares = {x: root for root, x in self.radicands.items() if x in variables and x not in derived}
        plain = [node for node in variables if node not in derived and node not in squares]
        plain += [atom for atom in dict.fromkeys(factors) if atom not in variables]
        pairs = [make(op, (base,)) for base in angles.bases for op in ("sin", "cos")]
        powers = [make("exp", (base,)) for base in exponents.bases]
        self.nodes = list(dict.fromkeys([*pairs, *powers, *plain]))
        """The value of each generator."""
        self.one = self.number(1)
        self.angles = [Angle(base, 2 * k, 2 * k + 1) for k, base in enumerate(angles.bases)]
        self.exponents = dict(enumerate(exponents.bases, len(pairs)))
        """The places of the generators that are exponentials, each with its operand."""
        self.dependent = {
            self.nodes.index(root): radicand
            for root, radicand in self.radicands.items()
            if root in plain and radicand not in variables and _is_polynomial(radicand, variables, opaque)
        }
        """The places of the roots whose radicands are polynomials in the other variables, with those."""
        self.has_phases = any(angles.offsets.values())
        """Whether some coefficients are rounded sines and cosines."""
        self.has_identities = bool(self.angles or self.exponents or recurrences)
        self.shifted = _shifted(exponents, recurrences.values())
        """The generators that stand in for a value of another size, as `exp(x)` does for `exp(x + 9)`."""
        free = [self.radicands.get(n, n) for n in plain if self.nodes.index(n) not in self.dependent]
        self.leaves = _leaves([*free, *angles.atoms, *exponents.atoms], recurrences.values())
        """Values that may be chosen freely, and from which every variable is computed."""

        self._own = {node: Polynomial.variable(k, len(self.nodes)) for k, node in enumerate(self.nodes)}
        self.values = {node: Quotient(self._own[node]) for node in plain}
        self.values |= {node: Quotient(self._own[root]).raised(2) for node, root in squares.items()}
        self.values |= {node: self._circular(node, angles) for node in circular}
        self.values |= {node: self._exponential(node, exponents) for node in exponentials}
        self.steps: list[Polynomial] = []
        """The monic factors by which the powers and gamma functions differ."""
        self.values |= {node: self._recurrent(node, step) for node, step in recurrences.items()}

    def number(self, value: Rational) -> Polynomial:
        return Polynomial.number(value, len(self.nodes))

    def _circular(self, node: Node, angles: Basis) -> Quotient:
        """A sine, a cosine or a tangent, in the sines and cosines of the base angles."""
        cosine, sine = map(self.number, cosine_and_sine(angles.offsets[node.args[0]]))
        for base, count in angles.multiples[node.args[0]].items():
            c, s = (self._own[make(name, (base,))] for name in ("cos", "sin"))
            s = s if count > 0 else -s
            for _ in range(abs(count)):
                cosine, sine = cosine * c - sine * s, sine * c + cosine * s
        if node.op == "tan":
            return Quotient(sine).times(Quotient(cosine).inverse())
        return Quotient(sine if node.op == "sin" else cosine)

    def _exponential(self, node: Node, exponents: Basis) -> Quotient:
        """An exponential or a hyperbolic function, in the exponentials of the bases."""
        if abs(offset := exponents.offsets[node.args[0]]) > _LARGEST_SHIFT:
            raise TooLargeError
        sides = [self.number(Fraction(math.exp(offset))) if offset else self.one, self.one]
        for base, count in exponents.multiples[node.args[0]].items():
            sides[count < 0] = sides[count < 0].times([self._own[make("exp", (base,))]] * abs(count))
        p, q = sides  # the exponential is p/q
        if node.op in ("sinh", "cosh", "tanh"):
            top = p * p + q * q if node.op == "cosh" else p * p - q * q
            below = p * p + q * q if node.op == "tanh" else (p * q).scaled(2)
        else:
            top, below = p - q if node.op == "expm1" else p, p + q if node.op == "sigmoid" else q
        return Quotient(top).times(Quotient(below).inverse())

    def _recurrent(self, node: Node, recurrence: _Recurrence) -> Quotient:
        """A power or a gamma function, in the lowest ones of its family."""
        value = Quotient(self.one.times(self._own[base] for base in Counter(recurrence.powers).elements()))
        factor = Quotient(Polynomial())
        for atoms, scale in as_vector(recurrence.operand).items() if recurrence.steps else ():
            term = Quotient(self.number(Fraction(scale)))
            for atom in atoms:
                term = term.times(self.values[atom])
            factor, _ = factor.plus(term)
        for _ in range(recurrence.steps):
            value = value.times(factor)
            self.steps += [factor.top.monic()] * (len(factor.top) > 1)
            if node.op == "gamma":
                factor, _ = factor.plus(Quotient(self.one))
        return value


def _recurrences(functions: Sequence[Node]) -> dict[Node, _Recurrence]:
    """The powers and gamma functions that are products of others among them, with no division."""
    families: dict[tuple[Node, ...], dict[Node, Node]] = defaultdict(dict)  # by base, then by last operand
    for node in functions:
        if node.args[-1].number is None:
            families[node.args[:-1]][node.args[-1]] = node
    found = {}
    for base, family in families.items():
        basis = find_basis(list(family))
        for operand, node in family.items():
            multiples, steps = basis.multiples[operand], basis.offsets[operand]
            if operand in basis.bases or steps not in range(_MOST_STEPS + 1) or multiples.keys() - family:
                continue
            if min(multiples.values()) > 0 and (base or list(multiples.values()) == [1]):
                powers = {family[lowest]: count for lowest, count in multiples.items()}
                found[node] = _Recurrence(powers, base[0] if base else next(iter(multiples)), int(steps))
    return {node: step for node, step in found.items() if found.keys().isdisjoint(_atoms(step.operand))}


def _shifted(basis: Basis, recurrences: Iterable[_Recurrence]) -> set[Node]:
    """The functions from which others are made by a shift of their operand."""
    exponents = [base for angle, offset in basis.offsets.items() if offset for base in basis.multiples[angle]]
    lowest = [base for recurrence in recurrences if recurrence.steps for base in recurrence.powers]
    return {*lowest, *(make("exp", (base,)) for base in exponents)}


def _leaves(values: Sequence[Node], recurrences: Iterable[_Recurrence]) -> list[Node]:
    """The values, with the atoms of its operands for each function that others are made from."""
    related = dict.fromkeys(base for recurrence in recurrences for base in recurrence.powers)
    operands = [atom for node in related for arg in node.args for atom in _atoms(arg)]
    return list(dict.fromkeys([*(node for node in values if node not in related), *operands]))


def _atoms(node: Node) -> list[Node]:
    return [atom for monomial in as_vector(node) for atom in monomial]


def _is_polynomial(root: Node, variables: Sequence[Node], opaque: Container[Node]) -> bool:
    """Whether the node is made of the variables by sums and products alone."""
    inner = (node for node in walk([root], stop=variables) if node not in variables)
    return all(
        (node.op in _RING_OPERATIONS and node not in opaque)
        or (node.number is not None and math.isfinite(node.number))
        for node in inner
    )


def _related(functions: list[Node]) -> list[Node]:
    """The functions that share a base angle with another. An `exp` counts by itself."""
    multiples = find_basis([node.args[0] for node in functions]).multiples
    users = Counter(base for node in functions for base in multiples[node.args[0]])
    return [n for n in functions if n.op == "exp" or any(users[base] > 1 for base in multiples[n.args[0]])]
