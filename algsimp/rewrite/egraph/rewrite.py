"""Saturates candidates together and extracts the best mix, a region at a time."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, substitute, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.egraph.assemble import assemble
from algsimp.rewrite.egraph.choices import ASSUME, Choices
from algsimp.rewrite.egraph.discounts import share_left
from algsimp.rewrite.egraph.encoding import ARITHMETIC
from algsimp.rewrite.egraph.extract import Selection, checked, greedy, improved, reachable
from algsimp.rewrite.egraph.graph import ContradictionError, Graph
from algsimp.rewrite.egraph.proof import Proof
from algsimp.rewrite.egraph.saturate import empty_saturation, saturate
from algsimp.rewrite.polynomial.chains.normal_forms import normal_forms
from algsimp.rewrite.rulebook.ruleset import shipped

REGION = 1500
"""Nodes in one e-graph. Regions follow depth-first order, which keeps related nodes together."""


def rewritten(candidates: Sequence[Candidate], context: Context) -> Candidate | None:
    """Something cheaper than the first candidate, if the rules find it. All have the same conditions."""
    best = candidates[0]
    order = walk(best.outputs, context.fixed)
    if len(order) > REGION and sum(bool(node.args) and node not in context.fixed for node in order) > REGION:
        found: Candidate | None = best.then(_by_regions(best, order, context))
    else:
        found = _in_one_graph(candidates, context)
    return found if found is not None and context.gains(found, best) else None


def _in_one_graph(candidates: Sequence[Candidate], context: Context) -> Candidate | None:
    """The cheapest program in the saturated e-graph of the candidates. None if there is nothing new."""
    best = candidates[0]
    saturation = empty_saturation(best.outputs, context)
    graph = saturation.graph
    try:
        has_grown = saturate(saturation, candidates)
    except ContradictionError as error:
        _report_contradiction(error, graph, context)
        return None
    if saturation.stop_reason != "saturated" and context.stop_reason != "time limit":
        context.stop_reason = saturation.stop_reason
    if context.observer:
        context.observer("saturation", saturation)
    if not has_grown or (choices := saturation.choices) is None:
        return None
    # Credit starts from the form that no step made, so that a step which the answer did not need gets none.
    written = next((form for form in candidates if not form.used), best)
    if [choices.class_of.get(node) for node in written.outputs] != choices.roots:
        written = best
    selection = checked(choices, context.extractor(choices)) if context.extractor else saturation.selection
    forms = _extracted(graph, choices, selection, best.outputs, written.outputs)
    if (found := min(forms, key=lambda form: form.cost, default=None)) is None:
        return None
    replaces = {
        old: found.replaces[new]
        for candidate in reversed(candidates)
        for old, new in candidate.replaces.items()
        if new in found.replaces
    }
    return dataclasses.replace(written.then(found), replaces=replaces)


def _extracted(
    graph: Graph, choices: Choices, selection: Selection, outputs: Sequence[Node], written: Sequence[Node]
) -> Iterator[Candidate]:
    """Yields the selected program, and those that extraction with adjusted prices finds."""
    context = graph.context
    if found := assemble(graph, choices, selection, outputs, written):
        yield found
    is_settled = context.extractor or (found and found.cost < context.own_cost(outputs))
    beside = None if is_settled else _extract_beside_fixed(graph, choices, selection)
    if beside and (found := assemble(graph, choices, beside, outputs, written)):
        yield found
    if context.extractor or not context.does("collect_terms") or context.budget.rounds < 2:
        return
    discounted = _extract_with_discount(choices, selection)
    if discounted and (found := assemble(graph, choices, discounted, outputs, written)):
        for form in itertools.islice(normal_forms(found.outputs, context), 1):
            if not (form.conditions and context.unconditional):
                yield found.then(form)


def _extract_beside_fixed(graph: Graph, choices: Choices, selection: Selection) -> Selection | None:
    """Extracts again with what feeds the selected fixed nodes free, since it is computed in any case.

    None unless the selection computes one of those values in another way too.
    """
    picked = [selection[owner] for owner in reachable(selection, choices.roots)]
    fixed = [graph.nodes[choice.term] for choice in picked if graph.is_fixed(choice.term)]
    computed = set(walk(fixed, stop=graph.context.paid))
    owners = {choices.class_of[node] for node in computed if node in choices.class_of}
    if all(graph.nodes[selection[owner].term] in computed for owner in owners):
        return None
    prices = {
        x: x.cost for owner in owners for x in choices.classes[owner] if graph.nodes[x.term] in computed
    }
    for choice in prices:
        choice.cost = 0
    beside = greedy(choices)
    for choice, price in prices.items():
        choice.cost = price
    return beside


def _extract_with_discount(choices: Choices, selection: Selection) -> Selection | None:
    """Extracts again with signs and scalar factors free, and products cheaper.

    A rule often leaves such operations behind, and the normal forms absorb them. None unless this brings
    in some other operation.
    """
    prices = {choice: choice.cost for members in choices.classes for choice in members}
    for choice in prices:
        choice.cost *= share_left(choice.example)
    discounted = improved(choices, selection)
    for choice, price in prices.items():
        choice.cost = price
    old, new = (
        {
            picks[k]
            for k in reachable(picks, choices.roots)
            if picks[k].children and picks[k].op not in ARITHMETIC and picks[k].op != ASSUME
        }
        for picks in (selection, discounted)
    )
    return None if old <= new else discounted


def _report_contradiction(error: ContradictionError, graph: Graph, context: Context) -> None:
    """Handles a contradiction: raises if a user's rule took part, and otherwise sets the stop reason.

    Shipped rules contradict each other only through rounding, and their e-graph is dropped.
    """
    proof = Proof(graph)
    proof.show(*error.terms)
    names, own = dict.fromkeys(proof.names), set(shipped().rules)
    if suspects := {r.name: r.place for r in context.rules.rules if r.name in names and r not in own}:
        blame = "; ".join(f"{place}: the rule {name} is unsound" for name, place in suspects.items())
        raise AlgsimpError(f"{blame}: {error}") from None
    context.stop_reason = f"{error} through {', '.join(names)}, so that e-graph was dropped"


def _by_regions(best: Candidate, order: Sequence[Node], context: Context) -> Candidate:
    """Rewrites a large program one region at a time, each in an e-graph of its own."""
    region_of = {node: place // REGION for place, node in enumerate(order)}
    inner = [node for node in order if node.args and node not in context.fixed]
    exported = {arg for node in inner for arg in node.args if region_of[arg] != region_of[node]}
    exported.update(best.outputs)
    regions: list[list[Node]] = [[] for _ in range(0, len(order), REGION)]
    for node in inner:
        regions[region_of[node]].append(node)
    new: dict[Node, Node] = {}
    conditions, used = list[Node](), list[str]()
    for members in context.progress(regions, "regions"):
        own = set(members)
        outside = {arg for node in members for arg in node.args if arg not in own}
        within = dataclasses.replace(context, fixed=outside, paid=outside)
        roots = [node for node in members if node in exported]
        found = within.candidate(roots, {node: node for node in members}, (), ())
        if roots and not context.out_of_time():
            found = rewritten([found], within) or found
            context.stop_reason = within.stop_reason
        values = found.replaces | dict(zip(roots, found.outputs, strict=True))
        restored = substitute(
            [*values.values(), *found.conditions], {node: new.get(node, node) for node in outside}
        )
        new.update(zip(values, restored, strict=False))
        conditions += restored[len(values) :]
        used += found.used
    return context.candidate([new.get(node, node) for node in best.outputs], new, conditions, used)
