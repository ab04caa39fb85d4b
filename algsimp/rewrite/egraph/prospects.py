"""Judges whether a program's first matches are worth an e-graph."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, walk
from algsimp.rewrite.context import Candidate
from algsimp.rewrite.cost import CostModel
from algsimp.rewrite.egraph.apply import Applier, Match
from algsimp.rewrite.egraph.discounts import share_left
from algsimp.rewrite.egraph.encoding import ARITHMETIC, Encoding
from algsimp.rewrite.rulebook.match import instantiate

_NEGLIGIBLE = 1e-4
"""Regrouping that saves this share of the cost, as among the scalars of an array program, is left undone."""
_LEAST_SHARE = 0.005
"""Rules that trade one form for another are left undone on less than this share of the cost."""


def may_lead_to_a_gain(
    matches: list[Match],
    candidate: Candidate,
    readers: Mapping[Node, int],
    applier: Applier,
    *,
    is_large: bool,
) -> bool:
    """Whether a promising match is a user's or removes several operations, or those touch enough cost.

    `readers` counts the uses of each node that the candidate computes.
    """
    touched, price = 0.0, applier.graph.context.price
    for match in filter(
        applier.justifies, _promising(matches, candidate, readers, applier, is_large=is_large)
    ):
        operations = [node for part, node in match.bound.items() if part.args]
        touched += sum(map(price, operations))
        if (
            touched >= _LEAST_SHARE * candidate.cost
            or match.rule not in applier.graph.encoding.shipped
            or match.rule.removes > 1
        ):
            return True
    return False


def _promising(
    matches: list[Match],
    candidate: Candidate,
    readers: Mapping[Node, int],
    applier: Applier,
    *,
    is_large: bool,
) -> Iterator[Match]:
    """The matches that could lead to a gain, alone or with others. Only shipped rules are judged."""
    encoding, context, given = applier.graph.encoding, applier.graph.context, applier.given
    computed = readers.keys()
    results = [walk([match.result], stop=computed) if match.result else [] for match in matches]
    targets: dict[Node, set[Node]] = defaultdict(set)
    for match, parts in zip(matches, results, strict=True):
        for node in parts:
            targets[node].add(match.target)
    for match, parts in zip(matches, results, strict=True):
        rule, functions = match.rule, _other_functions(match, parts)
        is_polynomial = rule in encoding.polynomial and not (functions and rule.gain < 0)
        is_untried = match.key not in context.applied
        if (
            rule not in encoding.shipped
            or match.within
            or (rule.gain == 0 and not (is_polynomial or rule.commutes))
        ):
            is_promising = is_untried
        else:
            new = [node for node in parts if node.args and node not in computed]
            saved = _saving(match, parts, readers, context.price)
            if is_polynomial or rule.commutes:
                is_promising = (
                    is_untried and saved - sum(map(context.price, new)) > _NEGLIGIBLE * candidate.cost
                )
            else:  # matches that need the same value share its price
                spent = sum(context.price(node) * share_left(node) / len(targets[node]) for node in new)
                is_promising = is_untried and spent <= saved
        if not (is_promising or is_polynomial or is_large) and (rule.gain < 0 or rule.commutes):
            # A costlier result may hold a function that the program has elsewhere, or that a rule removes.
            is_shared = is_untried and any(node in given for node in functions)
            is_promising = is_shared or any(_leads_on(node, match.target, encoding) for node in functions)
        if is_promising:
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
