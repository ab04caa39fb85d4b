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
from algsimp.rewrite.egraph.encoding import MOST_TERMS, encode
from algsimp.rewrite.egraph.extract import Selection, cost_of, greedy
from algsimp.rewrite.egraph.first_matches import first_matches
from algsimp.rewrite.egraph.graph import Equality, Graph, rewritable
from algsimp.rewrite.rulebook.rule import Rule

_MATCHES_PER_NODE = 4
"""In a large program a rule may match this often for each node, whatever the budget."""
_SMALL_GRAPH = 50
"""An identity of three steps stays within this many terms.

A larger e-graph is matched only near its merges, and seldom gains by a third iteration.
"""
_CLEAR_GAIN = 0.99
"""A program that costs less than this share of the old one is sure to get another round."""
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

    @functools.cached_property
    def selection(self) -> Selection:
        """What the default extractor picks from `choices`."""
        return greedy(self.choices) if self.choices else {}

    def forget_choices(self) -> None:
        """For an e-graph that is about to grow."""
        vars(self).pop("choices", None)
        vars(self).pop("selection", None)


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
    graph.context.fixed.update([node for match in matches for node in applier.exposed_values(match)])
    for candidate in candidates:
        for node in candidate.outputs:
            graph.add(node)
    for other in candidates[1:]:
        _equate_forms(graph, candidates[0], other)
    result.sizes.append(len(graph.enodes))
    _apply_all(result, applier, matches)
    result.stop_reason = _limit_met(result, 1) or _iterate(result, applier)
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


def _is_matched_sparingly(graph: Graph) -> bool:
    """Whether the e-graph is large and runs only shipped rules, whose later matches seldom gain."""
    return len(graph.nodes) > _SMALL_GRAPH and graph.prunes and not graph.encoding.has_users_rules


def _may_stop_early(result: Saturation, iteration: int) -> bool:
    """Whether a large e-graph has done enough: it has had two iterations, or one that gains.

    After a gain, the next round goes on from the cheaper program, whose first matches need no egglog.
    """
    graph = result.graph
    if not _is_matched_sparingly(graph) or graph.context.budget != Budget():
        return False
    if iteration > 1:
        return True
    choices = result.choices
    if choices and cost_of(choices, result.selection) < _CLEAR_GAIN * cost_of(choices, choices.start):
        return True
    result.forget_choices()
    return False


def _worth_matching(graph: Graph) -> Collection[int]:
    """The terms to match rules against: in a large e-graph, only those near a merge.

    The first iteration has already matched all that is unchanged.
    """
    if not _is_matched_sparingly(graph):
        return range(len(graph.nodes))
    return dict.fromkeys(graph.near_merges(_PATTERN_LEVELS))


def _apply_all(result: Saturation, applier: Applier, matches: list[Match]) -> bool:
    """Applies the matches and restores congruence. Returns whether any equality is new."""
    graph = result.graph
    before = len(graph.merges), len(graph.replacements)
    for match in matches:
        if len(graph.nodes) < MOST_TERMS // 2:
            applier.apply(match)
    graph.rebuild()
    result.sizes.append(len(graph.enodes))
    return before != (len(graph.merges), len(graph.replacements))


def _limit_met(result: Saturation, iteration: int) -> str:
    """The limit that ends the saturation after this iteration. Empty if there is none."""
    context = result.graph.context
    if iteration >= context.budget.iterations or _may_stop_early(result, iteration):
        return "iteration limit"
    if result.sizes[-1] > context.budget.nodes:
        return "node limit"
    return "time limit" if context.out_of_time() else ""


def _iterate(result: Saturation, applier: Applier) -> str:
    """Runs the iterations after the first, in which egglog finds the matches. Returns why it stopped."""
    from algsimp.rewrite.egraph.engine import empty_engine  # egglog is slow to import

    graph, context = result.graph, result.graph.context
    most_matches = max(context.budget.matches, _MATCHES_PER_NODE * result.sizes[0])
    seconds = result.seconds if context.observer else None
    iteration, held_back, reason = 1, False, ""
    with empty_engine(graph.encoding) as engine:
        while not reason:
            iteration += 1
            graph.read_rules()
            census = Census(graph, _worth_matching(graph))
            ready = census.ready()
            allowed = census.within(ready, most_matches)
            held_back |= len(allowed) < len(ready)
            rows = engine.match(graph, census.terms, allowed, seconds) if allowed else []
            matches = list(filter(applier.accepts, applier.matches_in_classes(rows, census)))
            if _apply_all(result, applier, matches):
                reason = _limit_met(result, iteration)
            else:
                reason = "match limit" if held_back else "saturated"
                result.sizes.pop()
    return reason
