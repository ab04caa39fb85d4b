"""`rules stats`: where a search spends its matches and its time."""

from __future__ import annotations

import statistics
import textwrap
import time
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, Unpack

from algsimp.ir.node import Node
from algsimp.options import Rules
from algsimp.research.corpus import CorpusSource, Settings, checked_settings, read_corpus
from algsimp.research.tables import progress_bar, table
from algsimp.rewrite.passes.search import search
from algsimp.rewrite.rulebook.ruleset import STEPS, RuleSet


class MatchCounter:
    """An observer that counts each rule's matches and time in one search, and the e-graphs' sizes."""

    def __init__(self) -> None:
        self.matches: Counter[str] = Counter()
        self.seconds: dict[str, float] = defaultdict(float)
        self.sizes: list[list[int]] = []
        self._direct: set[tuple[str, Node]] = set()

    def __call__(self, event: str, data: Any) -> None:
        if event == "rewrite" and data[:2] not in self._direct:  # the guard's fallback repeats them
            self._direct.add(data[:2])
            self.matches[data[0]] += 1
        elif event == "saturation":
            self.sizes.append(data.sizes)
            self.matches.update(data.matches)
            for name, seconds in data.seconds.items():
                self.seconds[name] += seconds


@dataclass
class RuleStats:
    """One rule's totals over a corpus."""

    name: str
    family: str
    matches: int = 0
    cases: int = 0
    """How many cases it matched in."""
    credited: int = 0
    """How many answers it led to."""
    seconds: float = 0.0
    """egglog's time to search for it."""
    is_idle: bool = False
    """It can never add anything, so the search skips it."""


@dataclass(frozen=True)
class Growth:
    """The sizes of the e-graphs after one iteration."""

    iteration: int
    graphs: int
    """The e-graphs that ran this far."""
    median_nodes: float
    most_nodes: int
    mean_factor: float
    """The geometric mean of their size over their size at the start."""


@dataclass
class Stats:
    """What `stats` returns."""

    cases: int
    skipped: dict[str, str]
    rules: list[RuleStats]
    steps: dict[str, int] = field(default_factory=dict)
    """How many answers name each normal-form step."""
    growth: list[Growth] = field(default_factory=list)
    stop_reasons: dict[str, int] = field(default_factory=dict)
    seconds: float = 0.0

    @property
    def never_fired(self) -> list[str]:
        return [rule.name for rule in self.rules if not (rule.matches or rule.is_idle)]

    def to_json(self) -> dict[str, object]:
        return asdict(self) | {"never_fired": self.never_fired}

    def __str__(self) -> str:
        rules = [
            (r.name, r.family, r.matches, r.cases, r.credited, f"{1e3 * r.seconds:.2f}")
            for r in self.rules
            if r.matches
        ]
        growth = [
            (g.iteration, g.graphs, f"{g.median_nodes:g}", g.most_nodes, f"{g.mean_factor:.2f}x")
            for g in self.growth
        ]
        unused = f"never fired ({len(self.never_fired)}): {', '.join(self.never_fired) or 'none'}"
        parts = [
            f"{self.cases} cases in {self.seconds:.1f} s",
            table(("rule", "family", "matches", "cases", "credited", "ms"), rules, "<<>>>>"),
            table(("step", "credited"), self.steps.items(), "<>"),
            table(("iteration", "e-graphs", "median e-nodes", "most", "growth"), growth, ">>>>>"),
            table(("stop reason", "cases"), self.stop_reasons.items(), "<>"),
            textwrap.fill(unused, 100, subsequent_indent="  "),
        ]
        if idle_rules := [rule.name for rule in self.rules if rule.is_idle]:
            parts.append(f"can never add anything: {', '.join(idle_rules)}")
        return "\n\n".join(parts + [table(("skipped", ""), self.skipped.items(), "<<")] * bool(self.skipped))


def stats(
    corpus: CorpusSource,
    rules: Rules | None = None,
    *,
    progress: bool | None = None,
    **settings: Unpack[Settings],
) -> Stats:
    """Simplifies each case of a corpus. `settings` are `simplify`'s mode, cost, budget and extractor."""
    cases, chosen, settings = read_corpus(corpus, rules), RuleSet.of(rules), checked_settings(settings)
    by_name = {rule.name: RuleStats(rule.name, rule.family, is_idle=rule.is_idle) for rule in chosen.rules}
    credited, reasons, sizes, started = Counter[str](), Counter[str](), [], time.perf_counter()
    for case in progress_bar("stats", progress, cases, unit="case"):
        answer = search(case.program, case.options(chosen, settings, observer=(counter := MatchCounter())))
        credited.update(set(answer.rules_used))
        reasons[answer.stop_reason] += 1
        sizes += counter.sizes
        for name, entry in by_name.items():
            entry.matches += counter.matches[name]
            entry.cases += counter.matches[name] > 0
            entry.seconds += counter.seconds[name]
            entry.credited = credited[name]
    return Stats(
        len(cases),
        cases.skipped,
        sorted(by_name.values(), key=lambda entry: -entry.matches),
        {name: credited[name] for name in STEPS if name in chosen.steps},
        [_growth(iteration, sizes) for iteration in range(max(map(len, sizes), default=0))],
        dict(reasons.most_common()),
        time.perf_counter() - started,
    )


def _growth(iteration: int, sizes: list[list[int]]) -> Growth:
    reached = [run for run in sizes if len(run) > iteration]
    nodes = [run[iteration] for run in reached]
    factor = statistics.geometric_mean(max(run[iteration], 1) / max(run[0], 1) for run in reached)
    return Growth(iteration, len(reached), statistics.median(nodes), max(nodes), factor)
