"""Chooses by hill-climbing which values of a region to inline into their readers' index forms."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from algsimp.analysis.indices import signature
from algsimp.analysis.sums import SUMS
from algsimp.ir.node import Node, walk
from algsimp.rewrite.labelled import UnsupportedError
from algsimp.rewrite.tensor.index.lower import Form, Lowering, is_view
from algsimp.rewrite.tensor.index.regions import Region, can_respell, shared_values
from algsimp.rewrite.tensor.index.sums import Emitter
from algsimp.rewrite.tensor.moves.transposes import product_key
from algsimp.rewrite.tensor.timing import TimeModel

_LEAST_GAIN = 0.03
"""Plans whose times are this close count as equal, since prices are no more exact. The one that inlines
the fewest nodes wins."""
_RESPELLING_GAIN = 1.25
"""Another spelling of one operation must be this much quicker."""
_MOST_VISITS = 2000
"""The most plans tried, times the nodes of the region. It bounds the search in a large region."""


class Definition(NamedTuple):
    """How one value is computed from others of the program."""

    node: Node
    leaves: frozenset[Node]
    steps: dict[Hashable, Node]
    """The operations between `leaves` and `node`, by `product_key`."""
    form: Form | None = None
    """None if it is as written."""


@dataclass(frozen=True, eq=False)
class Plan:
    """One choice of the nodes to inline (`opened`), with the definitions that follow and their time."""

    time: float
    opened: frozenset[Node]
    definitions: dict[Node, Definition]

    @property
    def steps(self) -> list[Node]:
        return list(
            {key: node for own in self.definitions.values() for key, node in own.steps.items()}.values()
        )


class RegionSearch:
    """Finds the quickest plan for one region. `written` is the plan that changes nothing."""

    def __init__(self, region: Region, lowering: Lowering, emitter: Emitter, timing: TimeModel) -> None:
        self._region, self._lowering, self._emitter, self._timing = region, lowering, emitter, timing
        read = {arg for node in region.nodes for arg in node.args}
        self._choices = [x for x in region.nodes if x in region.openable and x in read and not is_view(x)]
        self._outside = read.difference(region.nodes)
        self._shared = shared_values(region.nodes, region.roots)
        self._always_inlined = _always_inlined(self._choices, region.nodes, self._shared)
        self._continued = _summed_later(region.nodes)
        self._definitions: dict[tuple[Node, Form | None], Definition] = {}
        self._plans: dict[frozenset[Node], Plan] = {}
        self.written = self._priced(frozenset(), dict.fromkeys(region.nodes))

    def best(self, is_allowed: Callable[[Plan], bool]) -> Plan:
        """The quickest plan found among those allowed, which may be the written one."""
        everything, best = frozenset(self._choices), self.written
        starts = [everything - self._shared]
        if everything & self._shared:  # recomputing them may pay, with or without multiplying sums out
            starts += [frozenset(x for x in everything if x.op not in SUMS), everything]
        for opened in (*starts, frozenset[Node]()):
            best = self._better(opened, best, is_allowed)
        before = None
        while best is not before:
            before = best
            for node in reversed(self._choices):
                if node in best.opened and node in self._always_inlined:
                    continue
                best = self._better(best.opened ^ {node}, best, is_allowed)
                cone = self._cone(node)
                best = self._better(
                    best.opened - cone if node in best.opened else best.opened | cone, best, is_allowed
                )
        close = [x for x in (self.written, *self._plans.values()) if x.time <= best.time * (1 + _LEAST_GAIN)]
        return next(
            x
            for x in sorted(close, key=lambda plan: len(plan.opened))
            if x in (self.written, best) or is_allowed(x)
        )

    def _better(self, opened: frozenset[Node], best: Plan, is_allowed: Callable[[Plan], bool]) -> Plan:
        """The plan that inlines these nodes if it is allowed and beats `best`, and else `best`."""
        if len(self._plans) * len(self._region.nodes) > _MOST_VISITS or self._emitter.allowance <= 0:
            return best
        if opened not in self._plans:
            limit = best.time * (1 + _LEAST_GAIN)
            stored = [*self._region.roots, *(node for node in self._choices if node not in opened)]
            if self._least_time(dict.fromkeys(stored)) > limit:
                return best
            forms = self._forms(opened)
            if (
                self._least_time({node: self._definitions.get((node, forms[node])) for node in stored})
                > limit
            ):
                return best
            self._plans[opened] = self._priced(opened, forms)
        plan = self._plans[opened]
        return plan if (plan.time, len(opened)) < (best.time, len(best.opened)) and is_allowed(plan) else best

    def _least_time(self, stored: Mapping[Node, Definition | None]) -> float:
        """A lower bound for a plan that computes these nodes, some of them by known definitions."""
        steps = {key: x for own in stored.values() if own for key, x in own.steps.items()}
        unknown = (node for node, own in stored.items() if not own)
        return sum(map(self._timing, steps.values())) + sum(map(self._timing.least_time, unknown))

    def _cone(self, root: Node) -> set[Node]:
        """The node, and the candidates for inlining that only it reads."""
        stop = (self._outside | self._shared) - {root}
        return set(walk([root], stop=stop)).difference(stop).intersection(self._choices)

    def _forms(self, opened: frozenset[Node]) -> dict[Node, Form | None]:
        """The index form of each node when these are inlined."""
        lowering, forms = self._lowering, dict[Node, Form | None]()
        for node in self._region.nodes:
            operands = [
                (forms.get(arg) if arg in opened or is_view(arg) else None) or lowering.closed(arg)
                for arg in node.args
            ]
            forms[node] = lowering.opened(node, tuple(operands))
        return forms

    def _priced(self, opened: frozenset[Node], forms: dict[Node, Form | None]) -> Plan:
        """The plan that defines the roots, and all that they need, by these forms."""
        definitions: dict[Node, Definition] = {}
        steps: dict[Hashable, Node] = {}
        needed, timing = set(self._region.roots), self._timing
        for node in reversed(self._region.nodes):
            if node in needed:
                own = definitions[node] = self._definition(node, forms[node])
                needed |= own.leaves
                steps |= own.steps
        stores = sum(timing.storing(definitions[root].node) for root in self._region.roots)
        return Plan(math.fsum(map(timing, steps.values())) + stores, opened, definitions)

    def _definition(self, node: Node, form: Form | None) -> Definition:
        if (node, form) not in self._definitions:
            written = Definition(node, frozenset(node.args), {product_key(node): node})
            self._definitions[node, form] = (form and self._emitted(node, form)) or written
        return self._definitions[node, form]

    def _emitted(self, node: Node, form: Form) -> Definition | None:
        """The node's definition from its index form; None if the form has no nodes or would gain nothing."""
        is_respelling = form.depth < 2
        if not form.depth or (is_respelling and not can_respell(node)):
            return None
        try:
            new = self._emitter.emit(form, node, self._continued[node])
        except UnsupportedError:
            return None
        total = self._timing.total
        if new is node or (
            is_respelling and total([new], form.leaves) * _RESPELLING_GAIN >= total([node], form.leaves)
        ):
            return None
        order = walk([new], stop=form.leaves)
        steps = {product_key(x): x for x in order if x not in form.leaves}
        return Definition(new, form.leaves.intersection(order), steps, form)


def _always_inlined(choices: Sequence[Node], nodes: Sequence[Node], shared: set[Node]) -> set[Node]:
    """The choices that never gain from staying whole, since ordering their reader's term weighs that too.

    A shared value may gain, and so may a sum. So may a product of a sum if there are several, since only one
    in a term is multiplied out.
    """
    sums = {node for node in choices if node.op in SUMS}
    outermost = sums.difference(arg for node in sums for arg in node.args)
    if len(outermost) > 1 or not shared.isdisjoint(sums):
        for node in nodes:
            if not sums.isdisjoint(node.args):
                sums.add(node)
    return set(choices) - sums - shared


def _summed_later(nodes: Sequence[Node]) -> defaultdict[Node, set[int]]:
    """For each value, the axes that a later sum or product among these nodes sums over."""
    found = defaultdict[Node, set[int]](set)
    for node in reversed(nodes):
        if (axes := signature(node)) is None:
            found[node.args[0]].update(
                range(len(node.args[0].shape)) if found[node] and is_view(node) else ()
            )
            continue
        labels = {*axes.reduced, *(axes.result[k] for k in found[node])}
        for arg, own in list(zip(node.args, axes.sources, strict=False))[node.op == "solve" :]:
            found[arg].update(k for k, label in enumerate(own) if label in labels)
    return found
