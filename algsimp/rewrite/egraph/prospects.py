"""Judges whether a program's first matches are worth an e-graph."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, count_uses, walk
from algsimp.rewrite.context import Candidate
from algsimp.rewrite.cost import CostModel
from algsimp.rewrite.egraph.apply import Applier, Match
from algsimp.rewrite.egraph.encoding import ARITHMETIC, Encoding
from algsimp.rewrite.egraph.repricing import share_left
from algsimp.rewrite.rulebook.match import instantiate

_NEGLIGIBLE = 1e-4
"""Regrouping that saves this share of the cost, as among the scalars of an array program, is left undone."""
_LEAST_SHARE = 0.005
"""Rules that trade one form for another are left undone on less than this share of the cost."""


def may_lead_to_a_gain(
    matches: list[Match], candidate: Candidate, applier: Applier, *, is_large: bool
) -> bool:
    """Whether a promising match is a user's or removes several operations, or those touch enough cost."""
    touched, price = 0.0, applier.graph.context.price
    for match in filter(applier.justifies, _promising(matches, candidate, applier, is_large=is_large)):
        touched += sum([price(node) for part, node in match.bound.items() if part.args])
        is_users = match.rule not in applier.graph.encoding.shipped
        if is_users or match.rule.removes > 1 or touched >= _LEAST_SHARE * candidate.cost:
            return True
    return False


def _promising(
    matches: list[Match], candidate: Candidate, applier: Applier, *, is_large: bool
) -> Iterator[Match]:
    """The matches that could lead to a gain, alone or with others. Only shipped rules are judged."""
    encoding, context = applier.graph.encoding, applier.graph.context
    price, readers = context.price, count_uses(walk(candidate.outputs, context.paid), candidate.outputs)
    results = [walk([match.result], stop=readers) if match.result else [] for match in matches]
    targets: dict[Node, set[Node]] = defaultdict(set)
    for match, parts in zip(matches, results, strict=True):
        for node in parts:
            targets[node].add(match.target)

    def may_pay(match: Match, parts: list[Node], *, only_regroups: bool) -> bool:
        if match.rule not in encoding.shipped or match.within or not (match.rule.gain or only_regroups):
            return True
        new = [node for node in parts if node.args and node not in readers]
        saved = _saving(match, parts, readers, price)
        if only_regroups:
            return saved - sum(map(price, new)) > _NEGLIGIBLE * candidate.cost
        # Matches that need the same value share its price.
        return sum([price(node) * share_left(node) / len(targets[node]) for node in new]) <= saved

    for match, parts in zip(matches, results, strict=True):
        rule, functions = match.rule, _other_functions(match, parts)
        may_lead_on = bool(functions) and (rule.gain < 0 or rule.commutes)
        only_regroups = rule.commutes or (rule in encoding.polynomial and not may_lead_on)
        is_untried = match.key not in context.applied
        if is_untried and may_pay(match, parts, only_regroups=only_regroups):
            yield match
        elif may_lead_on and not is_large:  # the program may have the new function, or a rule may remove it
            is_shared = is_untried and any(node in applier.given for node in functions)
            if is_shared or any(_leads_on(node, match.target, encoding) for node in functions):
                yield match


def _leads_on(node: Node, target: Node, encoding: Encoding) -> bool:
    """Whether a gaining rule matches the node, other than one that only goes back to `target`."""
    with contextlib.suppress(AlgsimpError):  # the shapes of a right side may not agree
        for rule, bound in encoding.gaining_matcher.matching(node):
            if target not in walk([instantiate(rule.right, bound)], stop=bound.values()):
                return True
    return False


def _saving(match: Match, kept: list[Node], readers: Mapping[Node, int], price: CostModel) -> float:
    """The price of the matched operations that nothing would read any more."""
    lost, saved = defaultdict(int, {match.target: readers[match.target]}), 0.0
    for node in dict.fromkeys(match.bound[part] for part in reversed(match.rule.left_parts) if part.args):
        if lost[node] >= readers.get(node, 0) and node not in kept:
            saved += price(node)
            for arg in node.args:
                lost[arg] += 1
    return saved


def _other_functions(match: Match, parts: list[Node]) -> list[Node]:
    """The non-arithmetic operations that the match's result brings in, out of its `parts`."""
    matched = set(match.bound.values())
    return [node for node in parts if node.args and node.op not in ARITHMETIC and node not in matched]
