"""How an answer came about, as a chain of single rewrites.

The search runs again with an observer, which logs its passes. For each pass that led to the answer, the
logged equalities go into a `Closure`, where the rules that fired in the e-graph fire again and leave a proof.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from algsimp.analysis.domain import Domain
from algsimp.analysis.facts import FactTable
from algsimp.budget import as_budget
from algsimp.ir.node import Node, walk
from algsimp.ir.printer import expression_text, program_text
from algsimp.ir.program import Program
from algsimp.options import Options
from algsimp.research.derivations.closure import Closure, Edge, Reason, condition_text, plain
from algsimp.research.derivations.proof_order import rewrites
from algsimp.rewrite.context import Candidate
from algsimp.rewrite.passes.search import search
from algsimp.rewrite.rulebook.fold import canonical, fit, rebuilt, unbroadcast
from algsimp.rewrite.rulebook.match import Bindings, matches, subject_of
from algsimp.rewrite.rulebook.predicates import PROFIT_PROPERTIES, RANGE_PROPERTIES
from algsimp.rewrite.rulebook.rule import Rule
from algsimp.rewrite.rulebook.ruleset import STEPS, RuleSet

if TYPE_CHECKING:
    from algsimp.result import Result

Outputs = tuple[Node, ...]
Stage = tuple[Closure, Outputs, Outputs]
"""A closure, and the two programs that it is to show equal."""
_MOST_NEW_TERMS = 10_000
"""Bounds the time of replaying one pass. What is unproved by then becomes one step, named after the pass."""


@dataclass(frozen=True)
class Step:
    name: str
    """A rule, or the normal-form steps that acted together."""
    old: Node
    new: Node
    program: Program
    """The whole program afterwards."""
    backwards: bool = False
    """The equality is used from right to left."""
    rule: Rule | None = None
    proved: tuple[str, ...] = ()
    assumed: tuple[str, ...] = ()

    def __str__(self) -> str:
        notes = [
            f"{word} {' and '.join(texts)}"
            for word, texts in (("since", self.proved), ("assuming", self.assumed))
            if texts
        ]
        name = f"{self.name}, backwards" if self.backwards else self.name
        change = f"{name}: {expression_text(self.old)} -> {expression_text(self.new)}"
        return f"{change}  ({'; '.join(notes)})" if notes else change


@dataclass(frozen=True)
class Derivation:
    original: Program
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        lines = [f"{number}. {step}" for number, step in enumerate(self.steps, 1)]
        return "\n".join(lines) or "nothing was rewritten"

    def to_json(self) -> dict[str, object]:
        steps = [
            {
                "name": step.name, "backwards": step.backwards, "old": expression_text(step.old),
                "new": expression_text(step.new), "proved": list(step.proved), "assumed": list(step.assumed),
                "program": program_text(step.program),
            }
            for step in self.steps
        ]  # fmt: skip
        return {"program": program_text(self.original), "steps": steps}


@np.errstate(all="ignore")
def derive(result: Result) -> Derivation:
    """The chain from the input of a `Result` to its answer."""
    answer, options = result.answer, result.options
    log = _Log()
    search(answer.original, dataclasses.replace(options, observer=log.observe))
    prover, original = _Prover(answer.original, options), answer.original
    stages = [
        prover.direct(original.outputs, log.passes[0].outputs if log.passes else log.chosen, log.rewrites)
    ]
    stages += map(prover.of_pass, log.lineage())
    stages.append(prover.direct(log.chosen, answer.program.outputs, log.rewrites))
    steps = _without_detours(
        original, (_step(*made, original) for stage in stages for made in rewrites(*stage))
    )
    if steps:
        steps[-1] = dataclasses.replace(steps[-1], program=answer.program)
    return Derivation(original, tuple(steps))


@dataclass(eq=False)
class _Pass:
    candidate: Candidate
    source: _Pass | None
    """The pass whose outputs it took."""
    fired: list[Rule]
    alternatives: list[_Pass]
    """The other forms that were in the e-graph."""

    @property
    def outputs(self) -> Outputs:
        return self.candidate.outputs

    @property
    def is_normal_form(self) -> bool:
        return bool(self.candidate.used) and all(name in STEPS for name in self.candidate.used)


class _Log:
    """An observer that records a search's passes."""

    def __init__(self) -> None:
        self.rewrites: list[tuple[str, Node, Node]] = []
        self.passes: list[_Pass] = []
        self.chosen: Outputs = ()
        self._fired: dict[Rule, None] = {}

    def observe(self, event: str, data: Any) -> None:
        if event == "rewrite":
            self.rewrites.append(data)
        elif event == "saturation":
            self._fired |= dict.fromkeys(data.rules)
        elif event == "chosen":
            self.chosen = data.outputs
        elif event == "candidate":
            sources = [earlier for earlier in self.passes if _leads_to(earlier.outputs, data)]
            source = min(sources, key=lambda earlier: earlier.candidate.cost, default=None)
            self.passes.append(_Pass(data, source, list(self._fired), sources))

    def lineage(self) -> list[_Pass]:
        """The passes that led to the chosen program, in order."""
        line = [next((made for made in self.passes if made.outputs == self.chosen), None)]
        while line[-1] and line[-1] is not self.passes[0]:
            line[-1].source = line[-1].source or self.passes[0]
            line.append(line[-1].source)
        return [made for made in line[-2::-1] if made]


def _leads_to(outputs: Outputs, candidate: Candidate) -> bool:
    return len(outputs) == len(candidate.outputs) and all(
        old in candidate.replaces and unbroadcast(candidate.replaces[old]) is unbroadcast(new)
        for old, new in zip(outputs, candidate.outputs, strict=True)
    )


class _Prover:
    """Proves one stage at a time, each from its own equalities, so that the chain runs forwards."""

    def __init__(self, original: Program, options: Options) -> None:
        self._options, self._rules = options, RuleSet.of(options.rules)
        self._facts = FactTable(original.inputs)
        self._domain = Domain(original.outputs, self._facts)

    def _stage(self, before: Outputs, after: Outputs) -> Stage:
        closure = Closure(self._check_conditions, folds="fold_constants" in self._rules.steps)
        before, after = plain(before), plain(after)
        closure.add(*before, *after)
        return closure, before, after

    def _check_conditions(self, closure: Closure, rule: Rule, bound: Bindings) -> Reason | None:
        """The reason for applying a rule at a match, or None if its conditions do not hold there."""
        proved, assumed = [], []
        for condition in rule.conditions:
            predicate = condition.predicate
            if predicate.name in PROFIT_PROPERTIES:
                continue
            if (subject := subject_of(condition, bound, canonical)) is None:
                return None
            text = condition_text(predicate, subject)
            if any(predicate.holds(member, self._facts) for member in closure.members(subject)):
                proved.append(text)
            elif predicate.assumable and (
                rule.tier == "partial" or predicate.is_implied(subject, self._domain)
            ):
                assumed.append(text)
            elif not (self._options.mode == "fast" and predicate.name in RANGE_PROPERTIES):
                return None
        return Reason(rule.name, rule, tuple(proved), tuple(assumed))

    def direct(self, before: Outputs, after: Outputs, logged: list[tuple[str, Node, Node]]) -> Stage:
        """The stage for the passes before or after the search. A change that is not logged is layout."""
        closure, before, after = stage = self._stage(before, after)
        ends = plain(node for _, *pair in logged for node in pair) if before != after else ()
        for (name, _, _), old, new in zip(logged, ends[::2], ends[1::2], strict=False):
            closure.add(old, new)
            for rule in self._rules.rules:
                for bound in matches(rule.left, old) if rule.name == name else ():
                    closure.fire(rule, bound)
            if not closure.equal(old, new):
                closure.join(old, new, Reason(name))
        _saturate(stage, [], len(closure), {*walk(after), *walk(ends)})
        for old, new in zip(before, after, strict=True):
            if not closure.equal(old, new):
                closure.join(old, new, Reason("simplify_layout"))
        return stage

    def of_pass(self, made: _Pass) -> Stage:
        """The stage for one pass of the search, proved by the rules that fired in it where they suffice."""
        assert made.source
        closure, _, after = stage = self._stage(made.source.outputs, made.outputs)
        if not made.is_normal_form:
            iterations, wanted = as_budget(self._options.budget).iterations + 2, set(walk(after))
            if not _saturate(stage, made.fired, iterations, wanted):
                for alternative in made.alternatives:
                    if alternative.is_normal_form:
                        _add_changes(closure, alternative)
                _saturate(stage, made.fired, iterations, wanted)
        _add_changes(closure, made)
        return stage


def _saturate(stage: Stage, rules: list[Rule], iterations: int, wanted: set[Node]) -> bool:
    """Applies the rules until the stage's two ends are equal, within limits. Returns whether they are."""
    closure, before, after = stage
    limit = len(closure) + _MOST_NEW_TERMS
    for _ in range(iterations):
        if (
            all(map(closure.equal, before, after))
            or len(closure) > limit
            or not closure.step(rules, before, wanted)
        ):
            break
    return all(map(closure.equal, before, after))


def _add_changes(closure: Closure, made: _Pass) -> None:
    """Joins each value that the pass kept to its new form, operands first, unless they are already equal."""
    assert made.source
    candidate, live = made.candidate, set(walk(made.outputs))
    becomes = {old: new for old, new in candidate.replaces.items() if new in live}
    becomes.update(zip(made.source.outputs, made.outputs, strict=True))
    order = walk(made.source.outputs)
    spelled: dict[Node, Node] = {}
    for node in order:
        spelled[node] = (
            rebuilt(node, [becomes.get(arg, spelled[arg]) for arg in node.args]) if node.args else node
        )
    kept = [node for node in order if node in becomes]
    name = ", ".join(candidate.used or dict.fromkeys(rule.name for rule in made.fired))
    conditions = candidate.conditions
    closure.add(*plain(made.source.outputs))
    for old, new in zip(
        plain(map(spelled.__getitem__, kept)), plain(map(becomes.__getitem__, kept)), strict=True
    ):
        closure.add(old, new)
        if not closure.equal(old, new):
            closure.join(old, new, Reason(name, assumed=_conditions_on(old, conditions)))
    for old, new in zip(plain(made.source.outputs), plain(made.outputs), strict=True):
        if not closure.equal(old, new):
            closure.join(old, new, Reason(name, assumed=_conditions_on(old, conditions)))


def _conditions_on(node: Node, conditions: Sequence[Node]) -> tuple[str, ...]:
    """The conditions whose inputs are all under `node`."""
    under = set(walk([node])) if conditions else set()
    return tuple(
        expression_text(condition)
        for condition in conditions
        if all(leaf in under for leaf in walk([condition]) if leaf.op == "input")
    )


def _step(edge: Edge, outputs: list[Node], original: Program) -> Step:
    assert edge.reason
    name, rule, proved, assumed = edge.reason
    return Step(name, edge.start, edge.end, _shaped(outputs, original), edge.backwards, rule, proved, assumed)


def _shaped(outputs: Iterable[Node], original: Program) -> Program:
    return original.with_outputs(map(fit, outputs, original.outputs))


def _without_detours(original: Program, steps: Iterable[Step]) -> list[Step]:
    """The steps, less any run of them that returns to an earlier program."""
    chain: dict[Outputs, Step | None] = {_shaped(plain(original.outputs), original).outputs: None}
    for step in steps:
        chain.setdefault(step.program.outputs, step)
        while next(reversed(chain)) != step.program.outputs:
            chain.popitem()
    return [step for step in chain.values() if step]
