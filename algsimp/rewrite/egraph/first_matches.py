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

_LARGE_PROGRAM = 150
"""With more operations it is generated code, where rules on sums and products were not seen to gain."""
_BROADCAST_BITS = bits_of(BROADCASTS)


def first_matches(
    candidates: Sequence[Candidate], orders: Sequence[list[Node]], applier: Applier
) -> tuple[list[Match], list[Candidate]]:
    """The accepted matches among each candidate's operations, and the candidates worth saturating.

    The first candidate is the best. None is worth it if no match can lead to a gain.
    """
    encoding, context = applier.graph.encoding, applier.graph.context
    prunes = context.leaves_arithmetic_to_steps and context.extractor is None
    has_broadcasts = has_any(candidates[0].outputs, _BROADCAST_BITS)
    is_worth_it = has_broadcasts and any(map(_computes_on_a_broadcast, orders[0]))
    is_worth_it |= not prunes and len(orders) > 1
    matches: list[Match] = []
    chosen: list[Candidate] = []
    seen: set[Node] = set()
    for candidate, order in zip(candidates, orders, strict=True):
        has_functions = has_any(candidate.outputs, FUNCTIONS)
        if prunes and chosen and not (has_functions or encoding.has_users_rules):
            continue
        is_large = prunes and len(order) > _LARGE_PROGRAM
        if prunes and chosen and not encoding.has_users_rules:
            matcher = encoding.gaining_matcher  # only a pattern that the normal forms broke up matters here
        else:  # the normal forms have done what arithmetic can do for costlier forms and large programs
            matcher = encoding.function_matcher if is_large or (prunes and chosen) else encoding.matcher
        found = [Match(*pair, node) for node in order if node not in seen for pair in matcher.matching(node)]
        if is_large:  # a rule for any power may have matched constant ones
            found = [x for x in found if x.rule not in encoding.shipped or not _is_algebraic(x)]
        order_in_full = walk(candidate.outputs, context.paid)
        readers = count_uses(order_in_full, candidate.outputs) if found or has_functions else {}
        if (
            has_functions
            and not (is_large or (prunes and chosen))
            and context.does("match_in_chains")
            and context.mode != "exact"
        ):
            found += matches_in_chains(order, readers, encoding.gaining_matcher, context)
        found = list(filter(applier.builds, found))
        if prunes and found:
            may_gain = may_lead_to_a_gain(found, candidate, readers, applier, is_large=is_large)
        else:
            may_gain = any(map(applier.justifies, found))
        is_worth_it |= may_gain
        if may_gain or not chosen or not prunes:
            matches += found
            chosen.append(candidate)
            seen.update(order)
    return (list(filter(applier.justifies, matches)), chosen) if is_worth_it else ([], [])


def _is_algebraic(match: Match) -> bool:
    """Whether it matched only arithmetic and constant powers, which the normal forms have worked on."""
    operations = (node for part, node in match.bound.items() if part.args)
    return all(x.op in ARITHMETIC or (x.op == "power" and x.args[1].op == "constant") for x in operations)


def _computes_on_a_broadcast(node: Node) -> bool:
    return node.operator.kind == "elementwise" and any(arg.op in BROADCASTS for arg in node.args)
