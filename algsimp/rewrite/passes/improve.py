"""Rounds in which the normal forms, SymPy and the e-graph take turns."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from algsimp.contract.protect import fixed_nodes, max_shifts
from algsimp.ir.node import Node, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.egraph.rewrite import rewritten
from algsimp.rewrite.passes.logarithms import merged_logarithms
from algsimp.rewrite.polynomial.chains.normal_forms import normal_forms
from algsimp.rewrite.polynomial.proposals import proposals
from algsimp.rewrite.rulebook.match import Matcher
from algsimp.rewrite.rulebook.ruleset import RuleSet, shipped, shipped_rules

_LONG_PROGRAM, _MARGINAL_GAIN = 20, 0.01
"""With more nodes a round takes milliseconds, and after a smaller gain it finds next to nothing."""
_LARGE_GAIN = 0.75
"""Rules that leave less than this share of the cost have removed functions, so that more may now cancel."""


def improve(outputs: Sequence[Node], context: Context) -> Candidate:
    """The cheapest form that the budget's rounds find. Its accuracy has not been checked."""
    fixed = set(context.fixed)
    best = latest = _unchanged(outputs, context)
    context.current_domain, context.applied = context.domain, set()
    sympy_round = int(context.budget.rounds > 1 and _matches_a_users_rule(outputs, context))
    proposes_again = context.budget.thorough
    for count in context.progress(range(context.budget.rounds), "rounds"):
        if context.out_of_time():
            break
        if count:
            _update_fixed(best.outputs, context)
            latest = _unchanged(best.outputs, context)
            context.current_domain = context.domain_of(best.outputs)
        if context.mode == "fast":
            context.as_written |= max_shifts(best.outputs)
        candidates = _candidates(latest, context, propose=count == sympy_round or proposes_again)
        if not context.budget.thorough:  # more forms seldom gain. The written one stays, for users' rules
            candidates[1:] = [form for form in candidates[1:] if count == 0 and form.outputs == best.outputs]
        if context.mode == "fast":  # the normal forms may have made new exponentials
            context.as_written |= max_shifts([node for form in candidates for node in form.outputs])
        if candidates[0].outputs != tuple(outputs):
            context.current_domain = context.domain_of(candidates[0].outputs)
        found = rewritten(candidates, context)
        best = best.then(found or candidates[0])
        proposes_again |= found is not None and found.cost < _LARGE_GAIN * candidates[0].cost
        if found is None and count >= sympy_round:  # the normal forms have nothing new to work on
            break
        if (
            found
            and count >= sympy_round
            and not context.budget.thorough
            and _is_marginal(found, candidates[0])
        ):
            break
    context.fixed |= fixed
    return best


def _update_fixed(outputs: Sequence[Node], context: Context) -> None:
    """Fixes the nodes that rewrites have moved to an edge, and frees those whose edge has gone."""
    if context.mode == "safe" and context.fixed:
        needed = fixed_nodes(outputs, context.facts, context.domain_of(outputs))
        if context.fixed - needed - context.paid:
            context.applied.clear()  # matches that were tried may now gain
        context.fixed = needed | (context.fixed & context.paid)


def _is_marginal(found: Candidate, before: Candidate) -> bool:
    """Whether the e-graph changed so little of a long program that another round would not pay."""
    return found.cost > (1 - _MARGINAL_GAIN) * before.cost and len(walk(found.outputs)) > _LONG_PROGRAM


def _matches_a_users_rule(outputs: Sequence[Node], context: Context) -> bool:
    """Whether one of the user's rules matches the program.

    If so, SymPy waits for the second round, so that it does not do that rule's work.
    """
    if context.rules is shipped():
        return False
    return any(map(_users_rules(context.rules).matching, walk(outputs, stop=context.fixed)))


@functools.lru_cache(maxsize=16)
def _users_rules(rules: RuleSet) -> Matcher:
    return Matcher(rule for rule in rules.rules if rule not in shipped_rules())


def _unchanged(outputs: Sequence[Node], context: Context) -> Candidate:
    """The program as a candidate in which each node stands for itself."""
    return context.candidate(outputs, {node: node for node in walk(outputs, context.fixed)}, (), ())


def _candidates(same: Candidate, context: Context, *, propose: bool) -> list[Candidate]:
    """Distinct forms of the program, the cheapest first.

    Only forms with the same conditions as the cheapest are kept, since they will share an e-graph.
    """
    outputs = same.outputs
    most = 1 if context.budget.rounds == 1 else None

    found: list[Candidate] = []
    for proposal in proposals(outputs, context) if propose else ():
        found += [proposal, *map(proposal.then, normal_forms(proposal.outputs, context))]
    # A proposal has beaten the normal forms of its part, but not what those share with other outputs.
    if not found or len(outputs) > 1 or context.budget.thorough or context.unconditional:
        forms = itertools.islice(normal_forms(outputs, context), most)
        found += [form for form in forms if form.outputs != same.outputs]
    if merged := merged_logarithms(outputs, context):
        found += [*map(merged.then, normal_forms(merged.outputs, context)), merged]
    found.append(same)  # a tie goes to a normal form
    found = [candidate for candidate in found if not (candidate.conditions and context.unconditional)]
    found.sort(key=lambda candidate: (candidate.cost, len(candidate.conditions)))
    distinct: dict[tuple[Node, ...], Candidate] = {}
    for candidate in found:
        if set(candidate.conditions) == set(found[0].conditions):
            distinct.setdefault(candidate.outputs, candidate)
    return list(distinct.values())
