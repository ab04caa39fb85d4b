"""Whether other rules, or the normal forms, already lead from a rule's left side to its right side."""

from __future__ import annotations

import math
from collections.abc import Iterable

from algsimp.analysis.facts import FactTable
from algsimp.ir.node import BOOL, Node, make, walk
from algsimp.ir.program import Program, Spec
from algsimp.options import Options
from algsimp.research.derivations.closure import RESPELL, Closure, Reason, plain
from algsimp.rewrite.passes.search import search
from algsimp.rewrite.rulebook.fold import canonical
from algsimp.rewrite.rulebook.match import Bindings, subject_of
from algsimp.rewrite.rulebook.predicates import PROFIT_PROPERTIES
from algsimp.rewrite.rulebook.rule import TIERS, Rule
from algsimp.rewrite.rulebook.ruleset import STABLE, STEPS, RuleSet

_ITERATIONS, _MOST_TERMS = 3, 600
"""A longer derivation is beyond a search's usual budget, so the rule is still of use."""
_PROPERTY_RANGES = {"finite": 1e300, "bounded": 1e100, "moderate": 300.0}
"""For each property, a magnitude within which a float64 provably has it."""


def derived_by(rule: Rule, others: Iterable[Rule]) -> tuple[str, ...]:
    """The rules that derive it under its own conditions; none if they do not.

    Only rules that apply wherever it does count: those of its tier or a stricter one, for all its dtypes.
    The `stable` family is applied apart from the rest, so it neither derives them nor follows from them.
    """
    usable = [
        other
        for other in others
        if other.name != rule.name
        and TIERS.index(other.tier) <= TIERS.index(rule.tier)
        and set(other.kinds) >= set(rule.kinds)
        and (other.family == STABLE) == (rule.family == STABLE)
        and not other.exceptions
        and not any(predicate.name in PROFIT_PROPERTIES for predicate, _ in other.conditions)
    ]
    facts = FactTable(declared_inputs(rule))

    def judge(closure: Closure, other: Rule, bound: Bindings) -> Reason | None:
        for condition in other.conditions:
            predicate, subject = condition.predicate, subject_of(condition, bound, canonical)
            if predicate.assumable and rule.tier == "partial" != other.tier:  # one may assume, the other not
                return None
            members = closure.members(subject) if subject else []
            if not any(
                (predicate, node) in rule.conditions or predicate.holds(node, facts) for node in members
            ):
                return None
        return Reason(other.name, other)

    closure = Closure(judge)
    closure.add(rule.left, rule.right)
    for _ in range(_ITERATIONS):
        if closure.equal(rule.left, rule.right) or len(closure) > _MOST_TERMS:
            break
        if not closure.step(usable, [rule.left], set(walk([rule.right]))):
            break
    if not closure.equal(rule.left, rule.right):
        return ()
    names, pairs = dict[str, None](), [(rule.left, rule.right, math.inf)]
    for start, end, before in pairs:  # grows as it goes
        for edge in closure.path(start, end, before):
            pairs += [(*pair, edge.time) for pair in edge.pairs]
            if edge.reason:
                names[edge.reason.name] = None
    return tuple(name for name in names if name != RESPELL) or (RESPELL,)


def follows_from_steps(rule: Rule) -> bool:
    """Whether the normal forms alone cancel the difference of its sides."""
    if rule.tier == "exact" or rule.family == STABLE or rule.left.dtype == BOOL:
        return False
    difference = Program(declared_inputs(rule), (make("subtract", (rule.left, rule.right)),))
    answer = search(difference, Options("fast", RuleSet((), frozenset(STEPS) - {"sympy_proposals"})))
    assumes_a_domain = any(not condition.startswith("isfinite") for condition in answer.conditions)
    return plain(answer.program.outputs)[0].number == 0 and (rule.tier == "partial" or not assumes_a_domain)


def declared_inputs(rule: Rule) -> dict[str, Spec]:
    """The variables, with the ranges that their conditions give them."""
    return {
        node.name: Spec(None, node.dtype, _range(rule, node))
        for node in walk([rule.left])
        if node.op == "input"
    }


def _range(rule: Rule, variable: Node) -> tuple[float, float] | None:
    low, high = -math.inf, math.inf
    for (name, bound, of_magnitude), subject in rule.conditions:
        if subject is not variable or variable.dtype.kind in "bc":
            continue
        if name in _PROPERTY_RANGES or (of_magnitude and name.startswith("<")):
            top = _PROPERTY_RANGES.get(name, bound)
            low, high = max(low, -top), min(high, top)
        elif name in (">", ">=") and not of_magnitude:
            low = max(low, bound if name == ">=" else bound + max(math.ulp(bound), 1e-300))
        elif name in ("<", "<="):
            high = min(high, bound if name == "<=" else bound - max(math.ulp(bound), 1e-300))
    return (low, high) if low <= high and (low, high) != (-math.inf, math.inf) else None
