"""Replaces each rational part of a program by its cheapest form that keeps the contract."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Node, bits_of, constant, count_uses, has_any, make, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.polynomial.chains.normal_forms import normal_forms
from algsimp.rewrite.polynomial.complex_parts import in_real_arithmetic
from algsimp.rewrite.polynomial.log_sum_exp import without_log_sum_exp
from algsimp.rewrite.polynomial.near_poles import rewritten_near_poles, with_split_tangents
from algsimp.rewrite.polynomial.proposals.collapse import Collapser, may_collapse
from algsimp.rewrite.polynomial.proposals.forms import forms_of, opens_a_bystander
from algsimp.rewrite.polynomial.proposals.magnitudes import stays_in_range
from algsimp.rewrite.polynomial.proposals.pairs import Joiner
from algsimp.rewrite.polynomial.proposals.parts import find_parts
from algsimp.rewrite.polynomial.proposals.pricing import Pricer
from algsimp.rewrite.polynomial.proposals.recurrences import recurrences
from algsimp.rewrite.polynomial.proposals.safety import Safety
from algsimp.rewrite.rulebook.fold import fit, rebuilt

_MOST_FAILURES = 4
"""The parts of a generated program are alike, so once this many have gained nothing, the rest are skipped."""
_TRIES_PER_GAIN = 2
"""Each part that gains pays for itself and for one more try."""
_LEAST_SHARE = 0.005
"""A part that costs less than this share of the program has no gain worth the time."""
_POWER = bits_of(["power"])


def proposals(outputs: Sequence[Node], context: Context) -> Iterator[Candidate]:
    """At most one candidate, from the steps that look at more than one chain. They run once in a search.

    New divisors are added to `context.fixed`.
    """
    best = None
    for step in (
        rewritten_near_poles,
        with_split_tangents,
        without_log_sum_exp,
        _by_complex_parts,
        _by_collapsing,
        _by_recurrence,
        _by_square_roots,
        _by_expanding,
    ):
        if found := step(best.outputs if best else outputs, context):
            best = best.then(found) if best else found
    if best:
        yield best


def _by_complex_parts(outputs: Sequence[Node], context: Context) -> Candidate | None:
    """The program with the parts of complex values in real arithmetic, if it then simplifies to a gain."""
    fixed = set(context.fixed)
    if found := in_real_arithmetic(outputs, context):
        found = found.then(form) if (form := _by_expanding(found.outputs, context)) else found
        found = found.then(form) if (form := next(normal_forms(found.outputs, context), None)) else found
        if found.cost < context.own_cost(outputs):
            return found
        context.fixed &= fixed
    return None


def _by_collapsing(outputs: Sequence[Node], context: Context) -> Candidate | None:
    """The program with short forms of the long sums that Pythagoras' identity collapses, if that gains."""
    if not _may_propose(context) or not may_collapse(order := walk(outputs)):
        return None
    fixed = set(context.fixed)
    collapser = Collapser(outputs, order, _opaque(order, context), context)
    if chosen := collapser.short_forms():
        found = _substituted(outputs, chosen, collapser.conditions, context)
        if found.cost < context.own_cost(outputs):
            return found
    context.fixed &= fixed
    return None


def _by_recurrence(outputs: Sequence[Node], context: Context) -> Candidate | None:
    """The program with each polynomial of a family computed from the two before it."""
    if not _may_propose(context) or context.unconditional or not (chosen := recurrences(outputs, context)):
        return None
    return _substituted(outputs, chosen, [], context)


def _by_square_roots(outputs: Sequence[Node], context: Context) -> Candidate | None:
    """The program with each `x**(k/2)` as a power of `sqrt(x)`, if some rational part then gains."""
    if not _may_propose(context) or not has_any(outputs, _POWER):
        return None
    roots = {}
    for node in walk(outputs, stop=context.fixed):
        if node.op == "power" and node.dtype.kind == "f" and (node.args[1].number or 0) % 1 == 0.5:
            is_open = node not in context.fixed and node not in context.as_written
            if is_open and context.domain.is_strict(node):  # or the sign of a zero root could matter
                halves = constant(2 * node.args[1].number, node.dtype)
                roots[node] = context.settle(make("power", (make("sqrt", node.args[:1]), halves)))
    spelled = _substituted(outputs, roots, [], context) if roots else None
    found = _by_expanding(spelled.outputs, context) if spelled else None
    return spelled.then(found) if spelled and found else None


def _by_expanding(outputs: Sequence[Node], context: Context) -> Candidate | None:
    """The program with cheaper forms of its rational parts, if some part has one."""
    if not _may_propose(context):
        return None
    order = walk(outputs)
    opaque = _opaque(order, context)
    uses = count_uses(order, outputs)
    safety = Safety(outputs, context)
    joiner = Joiner(safety, opaque, context)
    chosen, conditions = joiner.shorter_chains(order), joiner.conditions
    parts = find_parts(outputs, order, opaque, context)
    negligible = 0 if context.budget.thorough or not parts else _LEAST_SHARE * context.own_cost(outputs)
    tried = 0
    for part in parts:
        has_given_up = tried >= _MOST_FAILURES + _TRIES_PER_GAIN * len(chosen) and not context.budget.thorough
        if has_given_up or context.out_of_time():
            break
        pricer = Pricer(part, uses, context)
        if part.root in chosen or pricer.written < negligible or not safety.may_change(part.root):
            continue
        tried += 1
        forms = [form for form in forms_of(part, opaque, context) if stays_in_range(form, context)]
        for form in pricer.cheaper(forms) if forms else ():
            if context.mode == "safe" and opens_a_bystander(form, part, opaque):
                continue
            if (assumed := safety.conditions(form)) is not None:
                chosen[part.root] = form.node
                conditions += assumed
                break
    return _substituted(outputs, chosen, conditions, context) if chosen else None


def _may_propose(context: Context) -> bool:
    return context.does("sympy_proposals") and context.mode != "exact" and context.budget.proposals > 0


def _opaque(order: Sequence[Node], context: Context) -> set[Node]:
    """The nodes that no proposal may look into."""
    return context.as_written.union(walk(node for node in order if node.op == "keep"))


def _substituted(
    outputs: Sequence[Node], chosen: dict[Node, Node], conditions: list[Node], context: Context
) -> Candidate:
    """The program with the `chosen` form in place of each of those nodes."""
    new = {node: node for node in context.fixed}
    order = walk(outputs, stop=context.fixed)
    for node in order:
        form = chosen.get(node, node)
        evaluate_nodes([form], lambda old, args: rebuilt(old, args) if args else old, new, keep=True)
        new[node] = new[form]
    results = [fit(new[node], node) for node in outputs]
    return context.candidate(results, {node: new[node] for node in order}, conditions, ["sympy_proposals"])
