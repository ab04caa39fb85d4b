"""Chooses which values of a region to keep whole and which to look into, by hill-climbing."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from algsimp.ir.node import Node, count_uses, walk
from algsimp.rewrite.labelled import UnsupportedError
from algsimp.rewrite.tensor.index.lower import Form, Lowering, is_view
from algsimp.rewrite.tensor.index.regions import Region
from algsimp.rewrite.tensor.index.sums import Emitter
from algsimp.rewrite.tensor.timing import Clock
from algsimp.rewrite.tensor.transposes import product_key

_LEAST_GAIN = 0.05
"""Opening or respelling a node must save this share of its own time, since prices are no more exact."""
_MOST_VISITS = 6000
"""Plans tried, times the nodes of the region. It bounds the search in a large one."""


class Definition(NamedTuple):
    """How one value is computed from others of the program."""

    node: Node
    leaves: frozenset[Node]
    steps: dict[Hashable, Node]
    form: Form | None = None
    """None if it is as written."""


class Plan(NamedTuple):
    time: float
    opened: frozenset[Node]
    definitions: dict[Node, Definition]

    @property
    def steps(self) -> list[Node]:
        return list(
            {key: node for own in self.definitions.values() for key, node in own.steps.items()}.values()
        )


class RegionSearch:
    def __init__(self, region: Region, lowering: Lowering, emitter: Emitter, clock: Clock) -> None:
        self._region, self._lowering, self._emitter, self._clock = region, lowering, emitter, clock
        self._members = set(region.nodes)
        self._choices = [node for node in region.nodes if node in region.openable and not is_view(node)]
        read = {arg for node in region.nodes for arg in node.args}
        self._choices = [node for node in self._choices if node in read]
        self._definitions: dict[tuple[Node, Form | None], Definition] = {}
        self._plans: dict[frozenset[Node], Plan] = {}
        self.written = self._priced(frozenset(), dict.fromkeys(region.nodes))

    def best(self, is_allowed: Callable[[Plan], bool]) -> Plan:
        """The quickest plan found among those allowed, which may be the written one."""
        uses = count_uses(self._region.nodes, self._region.roots)
        shared = {node for node in self._region.nodes if uses[node] > 1}
        for node in reversed(self._region.nodes):
            if node in shared and is_view(node):
                shared.add(node.args[0])
        everything = frozenset(self._choices)
        starts = [self._plan(opened) for opened in (frozenset[Node](), everything - shared, everything)]
        best = self.written
        for start in sorted(starts, key=lambda plan: plan.time):
            if start.time < best.time and is_allowed(start):
                best = start
        improved = True
        while improved:
            improved = False
            for node in reversed(self._choices):
                for opened in self._neighbours(best.opened, node, shared):
                    if len(self._plans) * len(self._region.nodes) > _MOST_VISITS:
                        return best
                    if (plan := self._plan(opened)).time < best.time and is_allowed(plan):
                        best, improved = plan, True
                        break
        return best

    def _neighbours(
        self, opened: frozenset[Node], node: Node, shared: set[Node]
    ) -> Iterator[frozenset[Node]]:
        """With the node flipped: alone, and along with what only it reads."""
        yield opened ^ {node}
        stop = {x for own in self._region.nodes for x in own.args if x not in self._members} | shared - {node}
        cone = {x for x in walk([node], stop=stop) if x not in stop}.intersection(self._choices)
        if len(cone) > 1:
            yield opened - cone if node in opened else opened | cone

    def _plan(self, opened: frozenset[Node]) -> Plan:
        if opened not in self._plans:
            lowering, forms = self._lowering, dict[Node, Form | None]()
            for node in self._region.nodes:
                operands = [
                    (forms.get(arg) if arg in opened or is_view(arg) else None) or lowering.closed(arg)
                    for arg in node.args
                ]
                forms[node] = lowering.opened(node, tuple(operands))
            self._plans[opened] = self._priced(opened, forms)
        return self._plans[opened]

    def _priced(self, opened: frozenset[Node], forms: dict[Node, Form | None]) -> Plan:
        definitions: dict[Node, Definition] = {}
        steps: dict[Hashable, Node] = {}
        needed, clock = set(self._region.roots), self._clock
        for node in reversed(self._region.nodes):
            if node in needed:
                own = definitions[node] = self._definition(node, forms[node])
                needed |= own.leaves
                steps |= own.steps
        time = sum(map(clock, steps.values())) + _LEAST_GAIN * sum(map(clock, opened)) + len(opened) * 1e-6
        return Plan(
            time + sum(clock.storing(definitions[root].node) for root in self._region.roots),
            opened,
            definitions,
        )

    def _definition(self, node: Node, form: Form | None) -> Definition:
        if (node, form) not in self._definitions:
            own = Definition(node, frozenset(node.args), {product_key(node): node})
            if form and form.is_open:
                try:
                    new = self._emitter.emit(form, node)
                except UnsupportedError:
                    new = node
                if new is not node:
                    order = walk([new], stop=form.leaves)
                    steps = {product_key(x): x for x in order if x not in form.leaves}
                    other = Definition(new, form.leaves.intersection(order), steps, form)
                    is_respelling = form.leaves == self._closed_leaves(node)
                    gains = not is_respelling or self._clock.total([new], form.leaves) < (
                        1 - _LEAST_GAIN
                    ) * self._clock.total([node], form.leaves)
                    own = other if gains else own
            self._definitions[node, form] = own
        return self._definitions[node, form]

    def _closed_leaves(self, node: Node) -> frozenset[Node]:
        return frozenset().union(*(self._lowering.closed(arg).leaves for arg in node.args))
