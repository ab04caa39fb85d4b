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


def first_matches(
    candidates: Sequence[Candidate], orders: Sequence[list[Node]], applier: Applier
) -> list[Match] | None:
    """The accepted matches among each candidate's operations. None if none can lead to a gain."""
    encoding, context = applier.graph.encoding, applier.graph.context
    if not context.budget.iterations:
        return None
    is_choosy = context.leaves_arithmetic_to_steps and context.extractor is None
    is_worth_it = any(map(_computes_on_a_broadcast, orders[0])) or (not is_choosy and len(orders) > 1)
    has_functions = any(node.op not in ARITHMETIC for node in applier.given)
    matches: list[Match] = []
    seen: set[Node] = set()
    for candidate, order in zip(candidates, orders, strict=True):
        # The normal forms have already done what arithmetic can do for the dearer forms.
        matcher = encoding.function_matcher if is_choosy and seen else encoding.matcher
        readers = Counter([*candidate.outputs, *[arg for node in order for arg in node.args]])
        found = [Match(*pair, node) for node in order if node not in seen for pair in matcher.matching(node)]
        if context.does("match_in_chains") and context.mode != "exact" and has_functions:
            found += matches_in_chains(order, readers, encoding.chain_matcher, context)
        found = list(filter(applier.accepts, found))
        is_worth_it = is_worth_it or any(not is_choosy or _may_gain(m, readers, applier) for m in found)
        matches += found
        seen.update(order)
    return matches if is_worth_it else None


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
