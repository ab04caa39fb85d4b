"""Follows the NaNs of inputs through a program.

Missing values are common, and need no fallback if the answer spreads them as the original does.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence

from algsimp.analysis.facts import FactTable
from algsimp.ir import shapes
from algsimp.ir.node import Node

MOST_ROUTES = 512
"""Stacked reductions and views can multiply the routes without limit. Any beyond these count as lost."""


class Routes:
    """A route is an origin, and the reductions and views that have since moved its elements.

    Sets of routes are ints, one bit a route. An origin's own bit is the route with no moves.
    """

    def __init__(self, origins: Sequence[Node]) -> None:
        self.bits = {node: 1 << k for k, node in enumerate(origins)}
        self.lost = 0
        """Routes that went where they cannot be followed."""
        self._routes: list[tuple[int, tuple[Hashable, ...]]] = [(bit, ()) for bit in self.bits.values()]
        self._numbers: dict[tuple[int, tuple[Hashable, ...]], int] = {}
        self._limit = len(origins) + MOST_ROUTES

    def origins(self, routes: int) -> int:
        """The origins of these routes."""
        return union(self._routes[k][0] for k in _members(routes))

    def moved(self, routes: int, node: Node) -> int:
        """The routes after they pass through a node that moves elements."""
        if not _moves(node) or len(self._routes) > self._limit:
            self.lost |= routes
            return routes
        move, result = _move(node), 0
        for k in _members(routes):
            origin, moves = self._routes[k]
            if not (node.attr("keepdims") and moves[-1:] == (move,)):  # else it changes nothing
                k = self._numbers.setdefault(route := (origin, (*moves, move)), len(self._routes))
                if k == len(self._routes):
                    self._routes.append(route)
            result |= 1 << k
        return result


class Reach:
    """For each node, the routes by which it `may` read an origin, and by which a NaN `must` make it NaN."""

    def __init__(
        self, order: Sequence[Node], routes: Routes, leaves: Container[Node], facts: FactTable
    ) -> None:
        self.may: dict[Node, int] = {}
        self.must: dict[Node, int] = {}
        for node in order:
            may = must = 0
            if node.args and node not in leaves:
                may, must = union(self.may[arg] for arg in node.args), _carried_nans(node, self.must, facts)
                if node.operator.kind != "elementwise" and not node.operator.broadcasts:
                    may, must = routes.moved(may, node), routes.moved(must, node)
            own = routes.bits.get(node, 0)
            self.may[node], self.must[node] = may | own, must | own if node.dtype.kind == "f" else 0


def union(sets: Iterable[int]) -> int:
    return functools.reduce(int.__or__, sets, 0)


def _moves(node: Node) -> bool:
    """Whether its attributes alone say where each element of its one operand goes, NaN included."""
    operator = node.operator
    return operator.keeps_nan and (operator.kind == "reduction" or operator.rearranges)


def _members(routes: int) -> list[int]:
    """The places of the bits that are set."""
    return [k for k, digit in enumerate(reversed(f"{routes:b}")) if digit == "1"]


def _move(node: Node) -> Hashable:
    """Equal moves take an element to the same places. Broadcasting counts axes from the back."""
    shape, axes = node.args[0].shape, node.attr("axis")
    if axes is not None and shapes.has_rank(shape):
        return tuple(axis - len(shape) for axis in axes), node.attr("keepdims")
    return node.attrs, shape


def _carried_nans(node: Node, must: Mapping[Node, int], facts: FactTable) -> int:
    """Of the sources whose NaN must reach some operand, those whose NaN must reach the result."""
    reaching = [must[arg] for arg in node.args]
    if node.operator.broadcasts or _moves(node):
        return reaching[0]
    if node.op == "power":  # nan**0 and 1**nan are 1
        base, exponent = facts[node.args[0]], facts[node.args[1]]
        by_base, by_exponent = exponent.least > 0, not base.low <= 1 <= base.high
        return reaching[0] * by_base | reaching[1] * by_exponent | reaching[0] & reaching[1]
    if node.op == "hypot" and all(facts[arg].greatest < math.inf for arg in node.args):
        return union(reaching)
    if node.op == "hypot":
        return reaching[0] & reaching[1]
    if node.operator.selects and not node.operator.keeps_nan:
        return functools.reduce(int.__and__, [reaching[k] for k in node.operator.selects])
    return union(reaching) if node.operator.kind == "elementwise" and node.operator.keeps_nan else 0
