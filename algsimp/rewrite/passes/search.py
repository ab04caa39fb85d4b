"""From a program to the cheapest one that keeps the contract."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Sequence

import numpy as np

from algsimp.analysis.facts import FactTable
from algsimp.answer import Answer
from algsimp.budget import as_budget
from algsimp.contract import protect
from algsimp.contract.accuracy import AccuracyCheck
from algsimp.contract.conditions import describe
from algsimp.contract.feasibility import are_impossible
from algsimp.contract.guard import Guard, build_guard
from algsimp.ir.defined import inlined
from algsimp.ir.node import Array, Node, walk
from algsimp.ir.program import Program
from algsimp.options import Options
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.cost import as_cost_model
from algsimp.rewrite.passes.improve import improve
from algsimp.rewrite.passes.poles import lands_on_a_pole, with_plain_operands
from algsimp.rewrite.passes.stable import Stabiliser
from algsimp.rewrite.passes.tidy import Tidier, share_reductions
from algsimp.rewrite.rulebook.ruleset import RuleSet, shipped
from algsimp.rewrite.tensor.algebra import TensorAlgebra

_MOST_RETRIES = 4
"""Searches after a failed accuracy check. Each takes back one layer of faults, and few answers have more."""


@np.errstate(all="ignore")
def search(program: Program, options: Options) -> Answer:
    context = Context(
        mode=options.mode,
        rules=_trusted(RuleSet.of(options.rules), options.mode),
        price=functools.cache(as_cost_model(options.cost)),
        budget=as_budget(options.budget).for_size(len(program.nodes())),
        facts=FactTable(program.inputs, usual_inputs=not options.unconditional),
        unconditional=options.unconditional,
        guarded=options.guarded,
        extents=dict(options.extents),
        observer=options.observer,
        extractor=options.extractor,
    )
    tidy, stabilise = Tidier(context, context.facts), Stabiliser(context, context.facts, may_assume=True)
    safe, exact = context.mode == "safe", context.mode == "exact"

    algebra = TensorAlgebra(program, context, options)

    given = protect.keep_intended_rounding(program.outputs) if safe else program.outputs
    written = algebra.select(given)  # the guard's fallback then reads no more than the answer does
    tidied = tidy.run(written)
    stable = tidied if exact else stabilise.run(tidied)
    if safe and lands_on_a_pole(tidied, stable, context.facts):
        written = with_plain_operands(written, context)
        stabilise.used.clear()
        stabilise.conditions.clear()
        stable = stabilise.run(tidy.run(written))
    start = _protected(stable, context)

    def elementwise(outputs: tuple[Node, ...]) -> Candidate:
        outputs = outputs if outputs == start else _protected(outputs, context)
        found = _checked(program.with_outputs(outputs), context) if safe else improve(outputs, context)
        unchanged = Candidate(outputs, context.own_cost(outputs), {})
        return found if context.gains(found, unchanged) else unchanged

    best = algebra.alternate(start, elementwise)
    if context.observer:
        context.observer("chosen", best)

    outputs = best.outputs
    if outputs != start:  # rewriting may have exposed more
        outputs = protect.share_protected(tidy.run(outputs if exact else stabilise.run(outputs)))
    if context.does("simplify_layout"):
        outputs = share_reductions(outputs)
    conditions = tuple(dict.fromkeys((*stabilise.conditions, *best.conditions)))
    used = tuple(dict.fromkeys((*tidy.used, *stabilise.used, *best.used)))
    before, after = (Candidate(form, context.own_cost(form), {}) for form in (given, outputs))
    is_idle = not (stabilise.used or algebra.stabilised) and not context.gains(after, before)
    if is_idle or are_impossible(conditions, context.facts):
        after, written = before, given
        outputs = start = protect.mark_differences(written, context.facts) if safe else written
        conditions = used = ()
    plain = inlined(outputs) if context.rules.definitions else outputs
    if context.rules.definitions:
        written, conditions = inlined(written), inlined(conditions)
        plain = protect.mark_differences(plain, context.facts) if safe and plain != outputs else plain
    return Answer(
        original=program,
        program=program.with_outputs(plain),
        with_definitions=None if plain == outputs else program.with_outputs(outputs),
        cost_before=before.cost if given == program.outputs else context.own_cost(program.outputs),
        cost_after=after.cost,
        conditions=() if exact else describe(conditions, program.outputs, start, outputs, context.facts),
        guard=_guard(program.with_outputs(written), plain, conditions, context),
        rules_used=used,
        stop_reason=context.stop_reason,
    )


@functools.lru_cache(maxsize=64)
def _trusted(rules: RuleSet, mode: str) -> RuleSet:
    """A user's rules are tested before they are used, except in `fast` mode."""
    own = set(shipped().rules)
    for message in {f"{rule.place}: the rule {rule.name}" for rule in rules.rules if rule.is_idle}:
        warnings.warn(f"{message} can never add anything, since its two sides are one term", stacklevel=2)
    if mode == "fast" or own.issuperset(rules.rules):
        return rules
    from algsimp.rewrite.rulebook.soundness import vetted

    return dataclasses.replace(rules, rules=tuple(r if r in own else vetted(r) for r in rules.rules))


def _protected(outputs: tuple[Node, ...], context: Context) -> tuple[Node, ...]:
    """Marks what the mode protects, in the program and in the context."""
    if context.mode == "safe":
        outputs = protect.mark_differences(outputs, context.facts)
    context.domain = context.domain_of(outputs)
    if context.mode == "safe":
        context.fixed = protect.fixed_nodes(outputs, context.facts, context.domain)
    else:
        context.fixed = {node for node in walk(outputs) if node.op == "keep"}
    return outputs


def _checked(start: Program, context: Context) -> Candidate:
    """The best candidate that passes the accuracy check. A failure takes back only the step at fault."""
    check = None
    leaves = {node: context.facts[node] for node in map(start.input_node, start.inputs)}
    for retries_left in reversed(range(min(2 * context.budget.rounds, _MOST_RETRIES) + 1)):
        best = improve(start.outputs, context)
        if best.outputs == start.outputs:
            return best
        check = check or AccuracyCheck(start.outputs, leaves, non_finite=context.unconditional)
        failures = {
            old: check.failures(old, new) for old, new in zip(start.outputs, best.outputs, strict=True)
        }
        failed = [old for old, points in failures.items() if points.any()]
        if not failed:
            return best
        if retries_left:
            context.as_written |= _at_fault(
                failed, functools.reduce(np.logical_or, failures.values()), best, check, context
            )
    outputs = [old if old in failed else new for old, new in zip(start.outputs, best.outputs, strict=True)]
    mixed = context.candidate(outputs, {}, best.conditions, best.used)
    return min(context.candidate(start.outputs, {}, (), ()), mixed, key=lambda candidate: candidate.cost)


def _at_fault(
    failed: list[Node], points: Array, best: Candidate, check: AccuracyCheck, context: Context
) -> set[Node]:
    """Each first node that is wrong at those points, and what leads to it from nodes that are right."""
    right: set[Node] = set()
    after_fault: set[Node] = set()
    faults = []
    for node in walk(failed, stop=context.fixed):
        if not after_fault.isdisjoint(node.args):
            after_fault.add(node)
        elif node in best.replaces or node in failed:
            new = best.replaces.get(node)
            if new is None or (check.failures(node, new) & points).any():
                after_fault.add(node)
                faults.append(node)
            else:
                right.add(node)
    blamed = set(walk(faults, stop=right)) - right
    return blamed if blamed - context.as_written else set(walk(faults))


def _guard(
    written: Program, outputs: Sequence[Node], conditions: Sequence[Node], context: Context
) -> Guard | None:
    if context.mode == "fast" or context.unconditional:
        return None
    undeclared = written.without_ranges()
    has_ranges = undeclared.inputs != written.inputs
    facts = FactTable(undeclared.inputs) if has_ranges else context.facts
    tidied = undeclared.with_outputs(Tidier(context, facts).run(written.outputs))
    if context.mode == "exact":
        assumes_nothing = not has_ranges or tidied.outputs == tuple(outputs)
        return None if assumes_nothing else Guard(tidied)
    stable = Stabiliser(context, facts).run(tidied.outputs)
    return build_guard(tidied, stable, outputs, conditions, context.facts)
