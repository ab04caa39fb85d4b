"""Saturates candidates together and extracts the best mix, a region at a time."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, substitute, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.egraph.assemble import assemble
from algsimp.rewrite.egraph.choices import Choices
from algsimp.rewrite.egraph.extract import Selection, checked
from algsimp.rewrite.egraph.graph import ContradictionError, Graph
from algsimp.rewrite.egraph.proof import Proof
from algsimp.rewrite.egraph.repricing import extract_beside_fixed, extract_with_discount
from algsimp.rewrite.egraph.saturate import empty_saturation, saturate
from algsimp.rewrite.polynomial.chains.normal_forms import normal_forms
from algsimp.rewrite.rulebook.ruleset import shipped_rules

_REGION = 1500
"""Nodes in one e-graph. Regions follow depth-first order, which keeps related nodes together."""


def rewritten(candidates: Sequence[Candidate], context: Context) -> Candidate | None:
    """Something cheaper than the first candidate, if the rules find it. All have the same conditions."""
    best = candidates[0]
    order = walk(best.outputs, context.fixed)
    if (
        len(order) > _REGION
        and sum(bool(node.args) and node not in context.fixed for node in order) > _REGION
    ):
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
    beside = None if is_settled else extract_beside_fixed(graph, choices, selection)
    if beside and (found := assemble(graph, choices, beside, outputs, written)):
        yield found
    if context.extractor or not context.does("collect_terms") or context.budget.rounds < 2:
        return
    discounted = extract_with_discount(choices, selection)
    if discounted and (found := assemble(graph, choices, discounted, outputs, written)):
        for form in itertools.islice(normal_forms(found.outputs, context), 1):
            if not (form.conditions and context.unconditional):
                yield found.then(form)


def _report_contradiction(error: ContradictionError, graph: Graph, context: Context) -> None:
    """Handles a contradiction: raises if a user's rule took part, and otherwise sets the stop reason.

    Shipped rules contradict each other only through rounding, and their e-graph is dropped.
    """
    proof = Proof(graph)
    proof.show(*error.terms)
    names, own = dict.fromkeys(proof.names), shipped_rules()
    if suspects := {r.name: r.place for r in context.rules.rules if r.name in names and r not in own}:
        blame = "; ".join(f"{place}: the rule {name} is unsound" for name, place in suspects.items())
        raise AlgsimpError(f"{blame}: {error}") from None
    context.stop_reason = f"{error} through {', '.join(names)}, so that e-graph was dropped"


def _by_regions(best: Candidate, order: Sequence[Node], context: Context) -> Candidate:
    """Rewrites a large program one region at a time, each in an e-graph of its own."""
    region_of = {node: place // _REGION for place, node in enumerate(order)}
    inner = [node for node in order if node.args and node not in context.fixed]
    exported = {arg for node in inner for arg in node.args if region_of[arg] != region_of[node]}
    exported.update(best.outputs)
    regions: list[list[Node]] = [[] for _ in range(0, len(order), _REGION)]
    for node in inner:
        regions[region_of[node]].append(node)
    new: dict[Node, Node] = {}
    conditions, used = list[Node](), list[str]()
    for members in context.progress(regions, "regions"):
        own = set(members)
        outside = {arg for node in members for arg in node.args if arg not in own}
        within = dataclasses.replace(context, fixed=set(outside), paid=outside)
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
