"""The e-graph's turn: saturates candidates together and extracts the best mix, a region at a time."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, substitute, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.egraph.choices import Choices, UnsoundRulesError, explore
from algsimp.rewrite.egraph.extract import Selection, assemble, checked, greedy, improved, reachable
from algsimp.rewrite.polynomial.chains.normal_forms import normal_forms
from algsimp.rewrite.rulebook.ruleset import shipped

_ARITHMETIC = {"add", "subtract", "multiply", "divide", "negative", "square", "constant", "input", "assume"}
REGION = 1500
"""Nodes in one e-graph. Regions follow depth-first order, which keeps related nodes together."""


def saturated(candidates: Sequence[Candidate], context: Context) -> Candidate | None:
    """Something cheaper than the first candidate, if the rules find it. All have the same conditions."""
    best = candidates[0]
    order = walk(best.outputs, stop=context.fixed)
    large = sum(bool(node.args) and node not in context.fixed for node in order) > REGION
    found = _by_regions(best, order, context) if large else _in_one_graph(candidates, context)
    if found is None or found.cost >= best.cost:
        return None
    replaces = {
        old: found.replaces[new]
        for candidate in reversed(candidates)
        for old, new in candidate.replaces.items()
        if new in found.replaces
    }
    return dataclasses.replace(best.then(found), replaces=replaces)


def _in_one_graph(candidates: Sequence[Candidate], context: Context) -> Candidate | None:
    try:
        choices = explore(candidates, context)
    except UnsoundRulesError as error:
        _name_the_rule(error, candidates, context)
        return None
    is_merged = len(set(choices.class_of.values())) < len(choices.class_of)
    if not is_merged and all(len(members) == 1 for members in choices.classes):
        return None
    selection = checked(choices, context.extractor(choices)) if context.extractor else greedy(choices)
    found = assemble(choices, selection, candidates[0], context)
    if context.extractor is None and context.does("collect_terms") and context.budget.rounds > 1:
        found = min([found, *_hopeful(choices, selection, candidates[0], context)], key=lambda c: c.cost)
    if found.conditions and context.unconditional:
        return None
    return dataclasses.replace(found, used=_used(choices, candidates, found, context))


def _hopeful(choices: Choices, selection: Selection, source: Candidate, context: Context) -> list[Candidate]:
    """A rule often leaves scales and signs that the normal forms absorb. This extracts as if they would."""
    prices = {choice: choice.cost for members in choices.classes for choice in members}
    for choice in prices:
        if choice.op == "negative" or (
            choice.op == "multiply" and not all(arg.shape for arg in choice.example.args)
        ):
            choice.cost = 0
        elif choice.op in ("multiply", "divide", "square"):
            choice.cost *= 0.6
    hope = improved(choices, selection)
    for choice, price in prices.items():
        choice.cost = price
    old, new = (
        {s[k] for k in reachable(s, choices.roots) if s[k].op not in _ARITHMETIC} for s in (selection, hope)
    )
    if old <= new:
        return []
    found = assemble(choices, hope, source, context)
    return [found.then(form) for form in itertools.islice(normal_forms(found.outputs, context), 1)]


def _used(
    choices: Choices, candidates: Sequence[Candidate], found: Candidate, context: Context
) -> tuple[str, ...]:
    """Of the rules that fired, those whose left side went and whose right side came."""
    before, after = (set(walk(c.outputs, stop=context.fixed)) for c in (candidates[0], found))
    gone, came = ({node.op for node in nodes} for nodes in (before - after, after - before))
    fired = [rule for rule in context.rules.rules if rule.name in choices.fired] if before != after else []
    return tuple(
        rule.name
        for rule in fired
        if not gone.isdisjoint(node.op for node in walk([rule.left]))
        and (not rule.right.args or not came.isdisjoint(node.op for node in walk([rule.right]) if node.args))
    )


def _name_the_rule(error: UnsoundRulesError, candidates: Sequence[Candidate], context: Context) -> None:
    """Raises for a user's rule. Shipped rules only get here by rounding, and their e-graph is dropped."""
    own = set(shipped().rules)
    suspects = [rule for rule in context.rules.rules if rule.name in error.suspects and rule not in own]
    for rule in suspects:
        try:
            explore(candidates, dataclasses.replace(context, rules=context.rules - rule.name))
        except UnsoundRulesError:
            continue
        suspects = [rule]
        break
    if suspects:
        raise AlgsimpError(
            "; ".join(f"{rule.place}: the rule {rule.name} is unsound" for rule in suspects) + f": {error}"
        )
    context.stop_reason = f"{error} through {', '.join(error.suspects)}, so that e-graph was dropped"


def _by_regions(best: Candidate, order: list[Node], context: Context) -> Candidate:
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
            found = saturated([found], within) or found
            context.stop_reason = within.stop_reason
        values = found.replaces | dict(zip(roots, found.outputs, strict=True))
        restored = substitute(
            [*values.values(), *found.conditions], {node: new.get(node, node) for node in outside}
        )
        new.update(zip(values, restored, strict=False))
        conditions += restored[len(values) :]
        used += found.used
    return context.candidate([new.get(node, node) for node in best.outputs], new, conditions, used)
