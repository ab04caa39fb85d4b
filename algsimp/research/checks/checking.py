"""`rules list` and `rules check`."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.options import Rules
from algsimp.research.checks.derivable import derived_by, follows_from_steps
from algsimp.research.derivations.closure import condition_text
from algsimp.research.tables import progress_bar, table
from algsimp.rewrite.rulebook.rule import Rule
from algsimp.rewrite.rulebook.ruleset import STEPS, RuleSet, shipped
from algsimp.rewrite.rulebook.soundness import points_tested, refute, vetted

VERDICTS = ("refuted", "untested", "tested", "proved")
"""Worst first."""


@dataclass(frozen=True)
class Listing:
    """The rules and steps of a set, as a table or as JSON."""

    rules: RuleSet

    def _contents(self) -> tuple[list[dict[str, str]], dict[str, str]]:
        """The fields of each rule, and the job of each step."""
        rules = [
            {key: getattr(rule, key) for key in ("name", "tier", "family", "text", "place")}
            for rule in {rule.name: rule for rule in self.rules.rules}.values()
        ]
        return rules, {name: job for name, job in STEPS.items() if name in self.rules.steps}

    def to_json(self) -> dict[str, object]:
        rules, steps = self._contents()
        return {"rules": rules, "steps": steps}

    def __str__(self) -> str:
        rules, steps = self._contents()
        rows = [(r["family"], r["name"], r["tier"], r["text"].partition(":")[2]) for r in rules]
        parts = [table(("family", "rule", "tier", ""), rows, "<<<<")] if rules else []
        parts += [table(("normal-form step", ""), steps.items(), "<<")] if steps else []
        return "\n\n".join([*parts, f"{len(rules)} rules and {len(steps)} steps"])


def list_rules(rules: Rules | None = None) -> Listing:
    """What a rule set holds; by default, what ships."""
    return Listing(RuleSet.of(rules))


@dataclass(frozen=True)
class Verdict:
    """What `check` found of one rule."""

    name: str
    tier: str
    place: str
    verdict: str
    """One of `VERDICTS`. A rule is untested if no sample meets its conditions."""
    counterexample: str | None = None
    derived_by: tuple[str, ...] = ()
    """Other rules that already do its work, or "normal forms"."""
    added_conditions: tuple[str, ...] = ()
    """The conditions that a search adds, so that the rule cannot turn a NaN into a number."""
    is_idle: bool = False
    """Its sides are one term to the search, as `x + y` and `y + x` are, so it can never add anything."""

    @property
    def note(self) -> str:
        if self.verdict in ("refuted", "untested"):
            return f"{self.place}: {self.counterexample or 'no sample meets its conditions'}"
        if self.is_idle:
            return "can never add anything: the search reads both sides as one term"
        notes = {"derived by": ", ".join(self.derived_by), "applied if": " and ".join(self.added_conditions)}
        return "; ".join(f"{label} {text}" for label, text in notes.items() if text)


@dataclass(frozen=True)
class Check:
    """The verdicts on a rule set, which can be looked up by a rule's name."""

    verdicts: tuple[Verdict, ...]

    @property
    def passed(self) -> bool:
        return all(verdict.verdict in ("proved", "tested") for verdict in self.verdicts)

    def __getitem__(self, name: str) -> Verdict:
        return {verdict.name: verdict for verdict in self.verdicts}[name]

    def __iter__(self) -> Iterator[Verdict]:
        return iter(self.verdicts)

    def to_json(self) -> dict[str, object]:
        return {"passed": self.passed, "rules": [asdict(verdict) for verdict in self.verdicts]}

    def __str__(self) -> str:
        rows = [(v.name, v.tier, v.verdict, v.note) for v in self.verdicts]
        counts = Counter(verdict.verdict for verdict in self.verdicts)
        totals = ", ".join(
            f"{counts[word]} {word}" for word in VERDICTS[::-1] if counts[word] or word != "untested"
        )
        derived = sum(bool(verdict.derived_by) for verdict in self.verdicts)
        return (
            f"{table(('rule', 'tier', 'verdict', ''), rows, '<<<<')}\n\n{totals}; {derived} derived by others"
        )


@np.errstate(all="ignore")
def check(
    rules: Rules | None = None,
    *,
    alongside: Rules | None = None,
    seconds: float = 2.0,
    progress: bool | None = None,
) -> Check:
    """Gives each rule a verdict at its tier.

    Args:
        rules: Whatever `rules=` takes; by default the shipped set.
        alongside: The other rules from which a checked one may follow; by default the shipped set.
        seconds: SymPy's time for each rule. With 0, rules are only tested.
    """
    checked = RuleSet.of(rules).rules
    if not checked:
        raise AlgsimpError("there is no rule to check")
    context = shipped() if alongside is None else RuleSet.of(alongside)
    true = [rule for rule in dict.fromkeys((*checked, *context.rules)) if not refute(rule)]
    by_name = [list(both) for _, both in itertools.groupby(checked, lambda rule: rule.name)]
    verdicts = []
    for directions in progress_bar("check", progress, by_name, unit="rule"):
        found = [_verdict(rule, true, context, seconds) for rule in directions]
        verdicts.append(
            min(found, key=lambda verdict: (VERDICTS.index(verdict.verdict), bool(verdict.derived_by)))
        )
    return Check(tuple(verdicts))


def _verdict(rule: Rule, others: list[Rule], context: RuleSet, seconds: float) -> Verdict:
    from algsimp.research.checks.proofs import prove

    head = rule.name, rule.tier, rule.place
    if counterexample := refute(rule):
        return Verdict(*head, "refuted", str(counterexample))
    if not points_tested(rule):
        return Verdict(*head, "untested")
    try:
        applied = vetted(rule)
    except AlgsimpError as error:
        return Verdict(*head, "refuted", str(error).removeprefix(f"{rule.place}: "))
    sources = derived_by(applied, others)
    if not sources and "collect_terms" in context.steps and follows_from_steps(applied):
        sources = ("normal forms",)
    added = tuple(itertools.starmap(condition_text, applied.conditions[len(rule.conditions) :]))
    verdict = "proved" if seconds > 0 and prove(rule, seconds) else "tested"
    return Verdict(*head, verdict, None, sources, added, rule.is_idle)
