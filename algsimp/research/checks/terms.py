"""Small terms, grouped by their values."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.interpret import compute, evaluate_nodes
from algsimp.ir.node import FLOAT64, Array, Node, constant, make, substitute, variable, walk
from algsimp.ir.operators import OPERATORS
from algsimp.ir.shapes import UNKNOWN
from algsimp.rewrite.rulebook.fold import canonical

VARIABLES = tuple(variable(name, FLOAT64, UNKNOWN) for name in "xyzw")
_POINTS = 32
"""Terms are compared at this many points of mixed signs, and as many positive ones."""
_MOST_TERMS = 2_000_000
"""Enumeration stops with an error beyond this, before it fills the memory."""
_MOST_CUTS = 40
"""Parts taken at each node of a corpus, whose number would otherwise grow exponentially."""


def weight(term: Node) -> float:
    """The cost of a term for one element."""
    return sum(node.operator.cost for node in walk([term]))


def variables_of(term: Node) -> set[Node]:
    return {node for node in walk([term]) if node.op == "input"}


class Terms:
    """Every term of up to `size` operations whose operands are the cheapest known for their values."""

    def __init__(
        self, operators: Sequence[str], variables: int, constants: Iterable[float], size: int
    ) -> None:
        self.operators, self.variables = operators, VARIABLES[:variables]
        self.constants = [constant(number, FLOAT64) for number in constants]
        self.terms: list[Node] = []
        self._values: dict[Node, Array] = {node: np.full(2 * _POINTS, node.number) for node in self.constants}
        generator = np.random.default_rng(0)
        for k, node in enumerate(self.variables):
            signs = np.r_[1 - 2 * (np.arange(_POINTS) >> k & 1), np.ones(_POINTS)]
            self._values[node] = signs * np.exp(generator.uniform(-2, 1.4, 2 * _POINTS))
        self._cheapest: dict[bytes, Node] = {}
        """By the values at all points, and by those at the positive ones."""
        levels = [[node for node in self._values if self._enter(node)]]
        for count in range(1, size + 1):
            made = [
                term for term in dict.fromkeys(self._applications(levels, count)) if self._is_useful(term)
            ]
            self.terms += made
            levels.append([term for term in sorted(made, key=weight) if self._enter(term)])

    def _applications(self, levels: list[list[Node]], count: int) -> Iterator[Node]:
        total = len(self.terms)
        for op in self.operators:
            splits = itertools.product(range(count), repeat=OPERATORS[op].arity)
            for sizes in (sizes for sizes in splits if sum(sizes) == count - 1):
                total += np.prod([len(levels[k]) for k in sizes], dtype=float)
                if total > _MOST_TERMS:
                    raise AlgsimpError(
                        f"over {_MOST_TERMS:,} terms: use fewer operators, variables or operations"
                    )
                for args in itertools.product(*(levels[k] for k in sizes)):
                    if any(arg.op != "constant" for arg in args):
                        yield canonical(make(op, args))

    def _is_useful(self, term: Node) -> bool:
        """Whether the term is new, and finite at enough points to be compared."""
        return term not in self._values and np.isfinite(self._value(term)).sum() >= _POINTS // 2

    def _value(self, term: Node) -> Array:
        def visit(node: Node, operands: list[Array]) -> Array:
            return np.asarray(compute(node, operands)) if operands else np.full(2 * _POINTS, node.number)

        return evaluate_nodes([term], visit, self._values, keep=True)[term]

    def _keys(self, term: Node) -> tuple[bytes, bytes]:
        """The term's rounded values at all points, and at the positive ones."""
        value = self._value(term)
        rounded = np.where(np.isfinite(value), np.round(np.arcsinh(1e3 * value), 6) + 0.0, np.inf).tobytes()
        return rounded, rounded[len(rounded) // 2 :]

    def _enter(self, term: Node) -> bool:
        """Records the term, and says whether it is the cheapest so far with its values."""
        keys, cost = self._keys(term), weight(term)
        for key in keys:
            if cost < weight(self._cheapest.setdefault(key, term)):
                self._cheapest[key] = term
        return self._cheapest[keys[0]] is term

    def cheaper(self, term: Node) -> list[Node]:
        """The cheapest term that agrees with it at every point, and the cheapest at the positive ones."""
        found = dict.fromkeys(self._cheapest.get(key, term) for key in self._keys(term))
        return [
            other
            for other in found
            if weight(other) < weight(term) and variables_of(other) <= variables_of(term)
        ]

    def cuts(self, program: Iterable[Node], size: int) -> Iterator[Node]:
        """The parts of a program, of up to `size` operations, with variables for what lies below them."""
        for root in walk(program):
            regions: list[tuple[Node, ...]] = [(root,)] if self._is_inner(root) else []
            for region in regions:  # grows as it goes
                below = dict.fromkeys(arg for node in region for arg in node.args if arg not in region)
                if len(region) < size and len(regions) < _MOST_CUTS:
                    regions += [
                        (*region, arg)
                        for arg in below
                        if self._is_inner(arg) and {*region, arg} not in map(set, regions)
                    ]
                free = [
                    arg
                    for arg in below
                    if arg.number is None or constant(arg.number, FLOAT64) not in self.constants
                ]
                if 0 < len(free) <= len(self.variables):
                    new = dict(zip(free, self.variables, strict=False))
                    for node in walk([root], stop=below):
                        if node not in new:
                            args = tuple(new[arg] for arg in node.args)
                            new[node] = (
                                canonical(make(node.op, args)) if args else constant(node.number, FLOAT64)
                            )
                    yield new[root]

    def _is_inner(self, node: Node) -> bool:
        return node.dtype.kind == "f" and node.op in self.operators

    def renamings(self, term: Node) -> list[Node]:
        """The term under each permutation of the variables."""
        orders = itertools.permutations(self.variables)
        return [substitute([term], dict(zip(self.variables, order, strict=True)))[0] for order in orders]
