"""The first iteration of a saturation, which also decides whether there is anything to saturate.

Until classes merge, e-matching is plain matching. So this needs no egglog, and most programs end here.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from algsimp.ir.node import Node, walk
from algsimp.rewrite.context import Candidate
from algsimp.rewrite.egraph.apply import Applier, Match
from algsimp.rewrite.egraph.chains import matches_in_chains
from algsimp.rewrite.egraph.encoding import ARITHMETIC
from algsimp.rewrite.rulebook.fold import BROADCASTS

_LARGE_PROGRAM = 150
"""With more operations it is generated code, where rules on sums and products were not seen to gain."""


def first_matches(
    candidates: Sequence[Candidate], orders: Sequence[list[Node]], applier: Applier
) -> tuple[list[Match], list[Candidate]]:
    """The accepted matches among each candidate's operations, and the candidates worth saturating.

    The first candidate is the best. None is worth it if no match can lead to a gain.
    """
    encoding, context = applier.graph.encoding, applier.graph.context
    is_choosy = context.leaves_arithmetic_to_steps and context.extractor is None
    is_worth_it = any(map(_computes_on_a_broadcast, orders[0])) or (not is_choosy and len(orders) > 1)
    has_functions = any(node.op not in ARITHMETIC for node in applier.given)
    matches: list[Match] = []
    chosen: list[Candidate] = []
    seen: set[Node] = set()
    for candidate, order in zip(candidates, orders, strict=True):
        # The normal forms have done what arithmetic can do for the dearer forms, and for large programs.
        is_large = is_choosy and len(order) > _LARGE_PROGRAM
        matcher = encoding.function_matcher if is_large or (is_choosy and chosen) else encoding.matcher
        readers = Counter([*candidate.outputs, *[arg for node in order for arg in node.args]])
        found = [Match(*pair, node) for node in order if node not in seen for pair in matcher.matching(node)]
        if has_functions and not is_large and context.does("match_in_chains") and context.mode != "exact":
            found += matches_in_chains(order, readers, encoding.chain_matcher, context)
        found = list(filter(applier.accepts, found))
        may_gain = any(not is_choosy or _may_gain(match, readers, applier) for match in found)
        is_worth_it |= may_gain
        if may_gain or not chosen or not is_choosy:
            matches += found
            chosen.append(candidate)
            seen.update(order)
    return (matches, chosen) if is_worth_it else ([], [])


def _computes_on_a_broadcast(node: Node) -> bool:
    return node.operator.kind == "elementwise" and any(arg.op in BROADCASTS for arg in node.args)


def _may_gain(match: Match, readers: Mapping[Node, int], applier: Applier) -> bool:
    """False for a shipped rule that exists to gain at once, where what it would remove is needed anyway."""
    rule, encoding, price = match.rule, applier.graph.encoding, applier.graph.context.price
    is_polynomial = rule in encoding.polynomial
    if rule not in encoding.shipped or match.within or (rule.gain <= 0 and not is_polynomial):
        return True
    assert match.result is not None
    made = walk([match.result], stop=applier.given)
    lost, saved = Counter({match.target: readers[match.target]}), 0.0
    for node in dict.fromkeys(match.bound[part] for part in reversed(rule.left_parts) if part.args):
        if lost[node] >= readers[node] and node not in made:
            saved += price(node)
            lost.update(node.args)
    spent = sum(price(node) for node in made if node.args and node not in applier.given)
    return spent < saved or (spent == saved and not is_polynomial)
