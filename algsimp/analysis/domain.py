"""Facts that a program's own domain gives.

The contract speaks only of finite inputs, at places where the result is finite. So if the NaN of `sqrt(y)`
must reach every output element that an element of `y` can reach, then `y >= 0` wherever `y` matters.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from algsimp.analysis.facts import Facts, FactTable, limits
from algsimp.analysis.sums import SUMS
from algsimp.ir.node import Node, bits_of, has_any, walk
from algsimp.ir.operators import OPERATORS
from algsimp.ir.ops.record import REALS, Bounds, Operator

_MOST_ROUTES = 4096
"""Stacked reductions and views can multiply the routes without limit. Beyond this, nothing is inferred."""
_POSITIVE: Bounds = (math.ulp(0.0), math.inf)


class _Routes(NamedTuple):
    """The routes from each node to the outputs, as one bit a route.

    A route is an output, and the reductions and views that move a node's elements on their way there.
    """

    read: dict[Node, int]
    """Those by which it can have any effect."""
    nan: dict[Node, int]
    """Those by which its NaN must make the output NaN."""
    infinity: dict[Node, int]
    """Those by which its infinity must leave the output infinite or NaN."""


class _Known(NamedTuple):
    """What the domain shows: narrowed facts, and the values that are not zero."""

    facts: FactTable
    nonzero: set[Node]


class Domain:
    """What holds wherever the inputs and `outputs` are finite, in every part of the program.

    A rewrite that relies on one of these facts must list it among its conditions. Nothing is worked out
    until it is asked for. With no outputs, it adds nothing to `facts`.
    """

    def __init__(self, outputs: Sequence[Node], facts: FactTable) -> None:
        self._outputs, self._plain = outputs, facts

    @property
    def facts(self) -> FactTable:
        """The plain facts, narrowed."""
        return self._known.facts

    @functools.cached_property
    def has_edges(self) -> bool:
        """Whether some operator is not defined on all the reals. If none is, only zeros and infinities
        are ruled out, which this tells without working out any fact."""
        return any(node.op == "power" or node.operator.domain != REALS for node in self._order)

    def is_nonzero(self, node: Node) -> bool:
        """Whether the node is not zero wherever the result is finite."""
        return node in self._known.nonzero or self.facts[node].least > 0

    def is_strict(self, node: Node) -> bool:
        """Whether a NaN or an infinity here must spoil every output element that it reaches."""
        routes = self._routes
        return node in routes.read and routes.read[node] == routes.infinity[node]

    def forgets_infinity(self, node: Node) -> bool:
        """Whether a NaN here must spoil some output element that an infinity need not."""
        routes = self._routes
        return node in routes.read and routes.nan[node] != routes.infinity[node]

    def may_assume(self, node: Node) -> bool:
        """Whether a rewrite may assume that the node is not NaN: no `fmax` or its like reads that NaN."""
        return node not in self._absorbed

    def add_form(self, outputs: Sequence[Node], replaces: Mapping[Node, Node], stop: Container[Node]) -> None:
        """Tells `may_assume` of a new form of the program, or of the part above `stop`."""
        if absorbed := self._absorbed:
            roots = [new for old, new in replaces.items() if old in absorbed]
            absorbed.update(walk([*roots, *_absorbed_operands(walk(outputs, stop))], absorbed))

    @functools.cached_property
    def _order(self) -> list[Node]:
        return walk(self._outputs)

    @functools.cached_property
    def _absorbed(self) -> set[Node]:
        return set(walk(_absorbed_operands(self._order))) if has_any(self._outputs, _ABSORBERS) else set()

    @functools.cached_property
    def _routes(self) -> _Routes:
        routes = _Routes(defaultdict(int), defaultdict(int), defaultdict(int))
        bits: dict[Hashable, int] = {}

        def moved(mask: int, move: Hashable) -> int:
            members = (k for k in range(mask.bit_length()) if mask >> k & 1)
            return sum(bits.setdefault((k, move), 1 << len(bits)) for k in members)

        for place, output in enumerate(self._outputs):
            bit = bits.setdefault(place, 1 << len(bits))
            for masks in routes:
                masks[output] |= bit
        for node in reversed(self._order):
            own = [masks[node] for masks in routes]
            for k, arg in enumerate(node.args):
                move = _move(node, k)
                read, nan, infinity = own if move is None else [moved(mask, move) for mask in own]
                routes.read[arg] |= read
                if _passes_nan(node, k, self._plain):
                    routes.nan[arg] |= nan
                    routes.infinity[arg] |= infinity if _passes_infinity(node, k, self._plain) else 0
            if len(bits) > _MOST_ROUTES:
                return _Routes({}, {}, {})
        return routes

    @functools.cached_property
    def _known(self) -> _Known:
        if not self._outputs or not self._routes.read:
            return _Known(self._plain, set())
        routes, found = self._routes, _Findings(self._order, self._routes.read, self._plain)
        for node in self._order:
            if node.dtype.kind == "f" and not node.is_complex:
                top = limits(node.dtype).max
                found.bound(node, (-top, top), -1 if node.op == "input" else routes.infinity[node])
                for operand, bounds, at_pole in _operand_bounds(node, self._plain):
                    found.bound(operand, bounds, (routes.infinity if at_pole else routes.nan)[node])
                if node.operator.divisor is not None:
                    found.exclude_zero(node.args[node.operator.divisor], routes.infinity[node])
        found.pass_to_operands()
        return _Known(_NarrowedFacts(self._plain, found.bounds), found.nonzero)


class _Findings:
    """Collects facts, keeping those that hold along every route by which their subject could be read."""

    def __init__(self, order: list[Node], read: dict[Node, int], plain: FactTable) -> None:
        self._order, self._plain = order, plain
        self.bounds: dict[Node, Bounds] = {}
        self.nonzero: set[Node] = set()
        # A rewrite can make a value anew wherever its inputs are read, so it is their routes that count.
        self._needs: dict[Node, set[int]] = {}
        for node in order:
            inner = [self._needs[arg] for arg in node.args if _move(node, 0) is None]
            self._needs[node] = {read[node]} if node.op == "input" else set().union(*inner)

    def _holds_everywhere(self, node: Node, routes: int) -> bool:
        """Whether these routes cover all by which one of the node's inputs is read."""
        return any(not needed & ~routes for needed in self._needs[node])

    def bound(self, node: Node, bounds: Bounds, routes: int) -> None:
        """Notes that the node lies within the bounds, along these routes."""
        if self._holds_everywhere(node, routes):
            low, high = self.bounds.get(node, REALS)
            self.bounds[node] = max(low, bounds[0]), min(high, bounds[1])

    def exclude_zero(self, node: Node, routes: int) -> None:
        """Notes that the node is not zero, along these routes."""
        if self._holds_everywhere(node, routes):
            self.nonzero.add(node)

    def _low(self, node: Node) -> float:
        return max(self.bounds.get(node, REALS)[0], self._plain[node].low)

    def pass_to_operands(self) -> None:
        """`x*y != 0` gives `x != 0`, and with `y > 0`, `x*y > 0` gives `x > 0`."""
        for node in reversed(self._order):
            low = self._low(node)
            if node in self.nonzero and low == 0:
                self.bound(node, _POSITIVE, -1)
            if node not in self.nonzero and low <= 0:
                continue
            routes = functools.reduce(int.__and__, self._needs[node], -1) if self._needs[node] else 0
            if node.op == "multiply" or node.op == "divide":
                for factor, other in (node.args, node.args[::-1])[: 1 + (node.op == "multiply")]:
                    self.exclude_zero(factor, routes)
                    if low > 0 and self._low(other) > 0:
                        self.bound(factor, _POSITIVE, routes)
            elif node.operator.keeps_zero and len(node.args) == 1 and node.dtype == node.args[0].dtype:
                self.exclude_zero(node.args[0], routes)


class _NarrowedFacts(FactTable):
    """A fact table in which some nodes have closer bounds."""

    def __init__(self, plain: FactTable, bounds: dict[Node, Bounds]) -> None:
        vars(self).update(vars(plain))
        self._bounds = bounds

    def _derive(self, node: Node) -> Facts:
        facts = super()._derive(node)
        if node not in self._bounds:
            return facts
        low, high = max(facts.low, self._bounds[node][0]), min(facts.high, self._bounds[node][1])
        return facts._replace(low=low, high=high, nan=False) if low <= high else facts


def _absorbed_operands(order: Sequence[Node]) -> list[Node]:
    """The operands whose NaN may take on a meaning: `fmax` reads it as missing, and `sort` moves it last."""
    absorbers = [node for node in order if _may_absorb_nan(node.operator)]
    # `where` reads its condition, but only chooses between its branches.
    return [arg for node in absorbers for arg in node.args[: 1 if node.op == "where" else None]]


def _may_absorb_nan(operator: Operator) -> bool:
    """Whether the operator may give a meaningful number for a NaN."""
    is_choice = operator.kind == "elementwise" and bool(operator.selects)
    is_unknown = operator.is_call or operator.name not in OPERATORS
    return not operator.keeps_nan and (is_choice or is_unknown)


_ABSORBERS = ~bits_of(name for name, operator in OPERATORS.items() if not _may_absorb_nan(operator))


def _move(node: Node, k: int) -> Hashable:
    """None if operand `k` stays in place. Equal moves take an element to the same places."""
    if node.operator.kind == "elementwise" or (node.operator.broadcasts and k == 0):
        return None
    if node.operator.kind == "reduction" or node.operator.rearranges:
        return node.operator.kind == "reduction" or node.op, node.attrs, node.args[0].shape
    return node, k


def _passes_nan(node: Node, k: int, facts: FactTable) -> bool:
    """Whether a NaN in operand `k` must give a NaN."""
    if node.dtype.kind != "f" or node.args[k].dtype.kind != "f":
        return False
    if node.op == "power":  # nan**0 and 1**nan are 1
        base, exponent = facts[node.args[0]], facts[node.args[1]]
        return not base.low <= 1 <= base.high if k else exponent.least > 0
    if node.operator.kind == "elementwise":
        return node.operator.keeps_nan
    reduces = node.operator.kind == "reduction" or node.op == "logsumexp"
    return k == 0 and (reduces or node.operator.rearranges or _move(node, k) is None)


def _passes_infinity(node: Node, k: int, facts: FactTable) -> bool:
    """Whether an infinity in operand `k`, whose NaN passes, must give an infinity or a NaN."""
    operator = node.operator
    if node.op == "power":
        return k == 0 and facts[node.args[1]].low > 0
    if node.op in (*SUMS, "astype") or k in operator.linear_in or operator.kind == "layout":
        return True
    return operator.kind == "elementwise" and len(node.args) == 1 and _is_never_finite_at_infinity(operator)


@functools.lru_cache(maxsize=256)
def _is_never_finite_at_infinity(operator: Operator) -> bool:
    if operator.attributes or operator.special:
        return False
    with np.errstate(all="ignore"):
        return not np.isfinite(operator.evaluate(np.array(REALS))).any()


def _operand_bounds(node: Node, facts: FactTable) -> Iterator[tuple[Node, Bounds, bool]]:
    """An operand, bounds outside which the node is not finite, and whether it may be infinite there."""
    operator = node.operator
    if node.op == "power":
        exponent = facts[node.args[1]]
        if exponent.finite and math.floor(exponent.high) < exponent.low:  # never whole
            yield node.args[0], (0.0, math.inf), False
    elif operator.domain != REALS:
        start, end = operator.domain
        yield node.args[0], operator.domain, False
        low = math.nextafter(start, end) if start in operator.poles else start
        yield node.args[0], (low, math.nextafter(end, start) if end in operator.poles else end), True
