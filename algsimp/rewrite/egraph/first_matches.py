"""The first iteration of a saturation, which also decides whether there is anything to saturate.

Until classes merge, e-matching is plain matching. So this needs no egglog, and most programs end here.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, bits_of, count_uses, has_any, walk
from algsimp.rewrite.context import Candidate
from algsimp.rewrite.cost import CostModel
from algsimp.rewrite.egraph.apply import Applier, Match
from algsimp.rewrite.egraph.chains import matches_in_chains
from algsimp.rewrite.egraph.encoding import ARITHMETIC, FUNCTIONS, Encoding, is_absorbed
from algsimp.rewrite.rulebook.fold import BROADCASTS
from algsimp.rewrite.rulebook.match import instantiate

_LARGE_PROGRAM = 150
"""With more operations it is generated code, where rules on sums and products were not seen to gain."""
_NEGLIGIBLE = 1e-4
"""Regrouping that saves this share of the cost, as among the scalars of an array program, is left undone."""
_LEAST_SHARE = 0.005
"""Rules that trade one form for another are left undone on less than this share of the cost."""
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
        readers = count_uses(walk(candidate.outputs, context.paid), candidate.outputs)
        if has_functions and not is_large and context.does("match_in_chains") and context.mode != "exact":
            found += matches_in_chains(order, readers, encoding.gaining_matcher, context)
        found = list(filter(applier.builds, found))
        if prunes and found:
            promising = _promising(found, candidate, readers, applier, is_large=is_large)
            may_gain = _are_worthwhile(filter(applier.justifies, promising), candidate, applier)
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


def _are_worthwhile(matches: Iterable[Match], candidate: Candidate, applier: Applier) -> bool:
    """Whether one of the matches is a user's or shortens the program, or they touch enough of its cost."""
    touched, price = 0.0, applier.graph.context.price
    for match in matches:
        operations = [node for part, node in match.bound.items() if part.args]
        touched += sum(map(price, operations))
        if (
            touched >= _LEAST_SHARE * candidate.cost
            or match.rule not in applier.graph.encoding.shipped
            or match.rule.shortens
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
    """The matches that could lead to a gain, alone or with others. Only shipped rules are judged.

    `readers` counts the uses of each node that the candidate computes.
    """
    encoding, context, given = applier.graph.encoding, applier.graph.context, applier.given
    computed = readers.keys()
    results = [walk([match.result], stop=computed) if match.result else [] for match in matches]
    targets: dict[Node, set[Node]] = defaultdict(set)
    for match, parts in zip(matches, results, strict=True):
        for node in parts:
            targets[node].add(match.target)
    for match, parts in zip(matches, results, strict=True):
        rule, is_polynomial = match.rule, match.rule in encoding.polynomial
        is_untried = match.key not in context.applied
        if rule not in encoding.shipped or match.within or (rule.gain == 0 and not is_polynomial):
            is_promising = is_untried
        else:
            new = [node for node in parts if node.args and node not in computed]
            saved = _saving(match, parts, readers, context.price)
            if is_polynomial:
                is_promising = (
                    is_untried and saved - sum(map(context.price, new)) > _NEGLIGIBLE * candidate.cost
                )
            else:  # matches that need the same value share its price
                spent = sum(context.price(node) / len(targets[node]) for node in new if not is_absorbed(node))
                is_promising = is_untried and spent <= saved
        if not (is_promising or is_polynomial or is_large) and rule.gain < 0:
            # A costlier result may hold a function that the program has elsewhere, or that a rule removes.
            functions = _other_functions(match, parts)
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
