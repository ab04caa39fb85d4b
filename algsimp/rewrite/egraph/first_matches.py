"""The first iteration of a saturation, which also decides whether there is anything to saturate.

Until classes merge, e-matching is plain matching. So this needs no egglog, and most programs end here.
"""

from __future__ import annotations

from collections.abc import Sequence

from algsimp.ir.node import Node, bits_of, count_uses, has_any, walk
from algsimp.rewrite.context import Candidate
from algsimp.rewrite.egraph.apply import Applier, Match
from algsimp.rewrite.egraph.chains import matches_in_chains
from algsimp.rewrite.egraph.encoding import ARITHMETIC, FUNCTIONS
from algsimp.rewrite.egraph.prospects import may_lead_to_a_gain
from algsimp.rewrite.rulebook.fold import BROADCASTS
from algsimp.rewrite.rulebook.match import Matcher

_LARGE_PROGRAM = 150
"""With more operations it is generated code, where rules on sums and products were not seen to gain."""
_BROADCAST_BITS = bits_of(BROADCASTS)


def first_matches(
    candidates: Sequence[Candidate], orders: Sequence[list[Node]], applier: Applier
) -> tuple[list[Match], list[Candidate]]:
    """The accepted matches among each candidate's operations, and the candidates worth saturating.

    The first candidate is the best. None is worth it if no match can lead to a gain.
    """
    prunes = applier.graph.prunes
    has_broadcasts = has_any(candidates[0].outputs, _BROADCAST_BITS)
    is_worth_it = has_broadcasts and any(map(_computes_on_a_broadcast, orders[0]))
    is_worth_it |= not prunes and len(orders) > 1
    matches: list[Match] = []
    chosen: list[Candidate] = []
    seen: set[Node] = set()
    for candidate, order in zip(candidates, orders, strict=True):
        is_large = prunes and len(order) > _LARGE_PROGRAM
        if is_optional := prunes and bool(chosen):
            found = _matches_in_costlier_form(
                candidate, [node for node in order if node not in seen], applier
            )
        else:
            found = _all_matches(candidate, order, seen, applier, is_large=is_large)
        found = list(filter(applier.builds, found))
        if prunes and found:
            may_gain = may_lead_to_a_gain(found, candidate, applier, is_large=is_large)
        else:
            may_gain = any(map(applier.justifies, found))
        is_worth_it |= may_gain
        if may_gain or not is_optional:
            matches += found
            chosen.append(candidate)
            seen.update(order)
    return (list(filter(applier.justifies, matches)), chosen) if is_worth_it else ([], [])


def _all_matches(
    candidate: Candidate, order: list[Node], seen: set[Node], applier: Applier, *, is_large: bool
) -> list[Match]:
    """The matches at the nodes not yet `seen`, and across chains. In a large program, those of functions."""
    encoding, context = applier.graph.encoding, applier.graph.context
    unseen = [node for node in order if node not in seen]
    if is_large:
        found = _matches(encoding.function_matcher, unseen)  # a rule for any power also matches constant ones
        return [match for match in found if match.rule not in encoding.shipped or not _is_algebraic(match)]
    found = _matches(encoding.matcher, unseen)
    if has_any(candidate.outputs, FUNCTIONS) and context.does("match_in_chains") and context.mode != "exact":
        readers = count_uses(walk(candidate.outputs, context.paid), candidate.outputs)
        found += matches_in_chains(order, readers, encoding.gaining_matcher, context)
    return found


def _matches_in_costlier_form(candidate: Candidate, nodes: list[Node], applier: Applier) -> list[Match]:
    """The matches that the normal forms may have broken up: a user's, and those that remove a function."""
    encoding = applier.graph.encoding
    if encoding.has_users_rules:
        return _matches(encoding.function_matcher, nodes)
    return _matches(encoding.gaining_matcher, nodes) if has_any(candidate.outputs, FUNCTIONS) else []


def _matches(matcher: Matcher, nodes: list[Node]) -> list[Match]:
    return [Match(rule, bound, node) for node in nodes for rule, bound in matcher.matching(node)]


def _is_algebraic(match: Match) -> bool:
    """Whether it matched only arithmetic and constant powers, which the normal forms have worked on."""
    operations = (node for part, node in match.bound.items() if part.args)
    return all(x.op in ARITHMETIC or (x.op == "power" and x.args[1].op == "constant") for x in operations)


def _computes_on_a_broadcast(node: Node) -> bool:
    return node.operator.kind == "elementwise" and any(arg.op in BROADCASTS for arg in node.args)
