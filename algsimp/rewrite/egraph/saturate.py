"""Equality saturation: grows an e-graph from equal forms of one program, within a budget."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from algsimp.budget import Budget
from algsimp.ir.node import Node
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.egraph.apply import Applier, Match
from algsimp.rewrite.egraph.census import Census
from algsimp.rewrite.egraph.choices import Choices, choices_of
from algsimp.rewrite.egraph.encoding import encode
from algsimp.rewrite.egraph.first_matches import first_matches
from algsimp.rewrite.egraph.graph import Equality, Graph, rewritable
from algsimp.rewrite.rulebook.rule import Rule

_MATCHES_PER_NODE = 4
"""In a large program a rule may match this often for each node, whatever the budget."""
_SMALL_GRAPH = 50
"""An identity of three steps stays within this many terms.

A larger e-graph is matched only near its merges, and seldom gains by a third iteration.
"""
_PATTERN_LEVELS = 3
"""How many levels around a merge are matched: the depth of `sin(x)**2 + cos(x)**2`.

Deeper shipped rules are for identities that generated code lacks.
"""


@dataclass
class Saturation:
    """One e-graph and how it grew. An observer gets it with the "saturation" event."""

    outputs: tuple[Node, ...]
    graph: Graph
    rules: list[Rule] = field(default_factory=list)
    """The rules that were applied."""
    matches: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, float] = field(default_factory=dict)
    """By a rule's name: how often it was applied and, under an observer, egglog's time to match it."""
    sizes: list[int] = field(default_factory=list)
    """E-nodes at the start and after each iteration."""
    stop_reason: str = "saturated"

    @functools.cached_property
    def choices(self) -> Choices | None:
        for node in self.outputs:
            self.graph.add(node)
        return choices_of(self.graph, self.outputs)


def empty_saturation(outputs: tuple[Node, ...], context: Context) -> Saturation:
    reorders = not context.leaves_arithmetic_to_steps
    return Saturation(outputs, Graph(encode(context.rules, context.mode, reorders=reorders), context))


def saturate(result: Saturation, candidates: Sequence[Candidate]) -> bool:
    """Fills the e-graph from forms of its outputs, the best first. False if there was nothing to do."""
    graph = result.graph
    orders = [rewritable(candidate.outputs, graph.context) for candidate in candidates]
    applier = Applier(graph, graph.context.fixed.union(*orders))
    matches, candidates = first_matches(candidates, orders, applier)
    if not candidates or not graph.context.budget.iterations:
        result.sizes.append(len(orders[0]))
        return False
    for candidate in candidates:
        for node in candidate.outputs:
            graph.add(node)
    for other in candidates[1:]:
        _equate_forms(graph, candidates[0], other)
    result.sizes.append(len(graph.enodes))
    _iterate(result, applier, matches)
    result.rules = list(applier.matches)
    for rule, count in applier.matches.items():
        result.matches[rule.name] += count
    return True


def _equate_forms(graph: Graph, one: Candidate, other: Candidate) -> None:
    """Merges the nodes of two forms that stand for the same node of the program."""
    pairs = [(new, other.replaces[old]) for old, new in one.replaces.items() if old in other.replaces]
    for a, b in (*pairs, *zip(one.outputs, other.outputs, strict=True)):
        if a in graph.terms and b in graph.terms and graph.terms[a] != graph.terms[b]:
            graph.equate(Equality(graph.terms[b], graph.terms[a], (*one.used, *other.used)))


def _prunes(graph: Graph) -> bool:
    """Whether to leave out work that the shipped rules seldom gain by."""
    context = graph.context
    return context.leaves_arithmetic_to_steps and not (graph.encoding.has_users_rules or context.extractor)


def _is_past_gains(graph: Graph) -> bool:
    """Whether two iterations are enough. If they gain, the next round goes on from there."""
    return len(graph.nodes) > _SMALL_GRAPH and _prunes(graph) and graph.context.budget == Budget()


def _worth_matching(graph: Graph) -> Collection[int]:
    """The terms to match rules against: in a large e-graph, only those near a merge.

    The first iteration has already matched all that is unchanged.
    """
    if len(graph.nodes) <= _SMALL_GRAPH or not _prunes(graph):
        return range(len(graph.nodes))
    return dict.fromkeys(graph.near_merges(_PATTERN_LEVELS))


def _iterate(result: Saturation, applier: Applier, matches: list[Match]) -> None:
    """Applies the first `matches`, then matches and applies until nothing changes or a limit is met."""
    from algsimp.rewrite.egraph.engine import MOST_TERMS, empty_engine  # egglog is slow to import

    graph = result.graph
    context, budget = graph.context, graph.context.budget
    most_matches = max(budget.matches, _MATCHES_PER_NODE * result.sizes[0])
    seconds: dict[int, float] = {}
    held_back = False
    with empty_engine(graph.encoding) as engine:
        for iteration in range(1, budget.iterations + 2):
            before = len(graph.merges), len(graph.replacements)
            for match in matches:
                if len(graph.nodes) < MOST_TERMS // 2:
                    applier.apply(match)
            graph.rebuild()
            result.sizes.append(len(graph.enodes))
            if iteration > 1 and before == (len(graph.merges), len(graph.replacements)):
                result.stop_reason = "match limit" if held_back else "saturated"
                result.sizes.pop()
            elif iteration >= budget.iterations or (iteration > 1 and _is_past_gains(graph)):
                result.stop_reason = "iteration limit"
            elif result.sizes[-1] > budget.nodes:
                result.stop_reason = "node limit"
            elif context.out_of_time():
                result.stop_reason = "time limit"
            else:
                graph.read_rules()
                census = Census(graph, _worth_matching(graph))
                ready = census.ready()
                allowed = census.within(ready, most_matches)
                held_back |= len(allowed) < len(ready)
                rows = (
                    engine.match(graph, census.terms, allowed, seconds if context.observer else None)
                    if allowed
                    else []
                )
                matches = list(filter(applier.accepts, applier.matches_in_classes(rows, census)))
                continue
            break
    for index, spent in seconds.items():
        name = graph.encoding.rules[index].name
        result.seconds[name] = result.seconds.get(name, 0) + spent
