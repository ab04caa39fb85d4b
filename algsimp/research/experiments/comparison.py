"""What an ablation measured, and each variant against the baseline."""

from __future__ import annotations

import dataclasses
import functools
import statistics
from dataclasses import dataclass

from algsimp.research.tables import table

BASELINE = "baseline"
NOTICEABLE = 1e-3
"""A smaller relative change in cost is only work on scalars, and counts as no change."""


@dataclass(frozen=True)
class Measurement:
    """One case simplified under one variant of the rule set."""

    variant: str
    case: str
    cost_before: float | None = None
    cost: float | None = None
    seconds: float | None = None
    """The search's processor time."""
    error_bits: float | None = None
    stop_reason: str = ""
    answer: str = ""
    failure: str = ""


@dataclass(frozen=True)
class Change:
    """One case in one variant, against the baseline."""

    before: Measurement
    after: Measurement
    cost_ratio: float
    error_bits: float


@dataclass(frozen=True)
class Effect:
    """One variant against the baseline, over the cases that both finished. None if there are none."""

    variant: str
    cost_ratio: float | None
    """The geometric mean."""
    dearer: int
    cheaper: int
    time_ratio: float | None
    """Of the total search time."""
    error_bits: float | None
    """The mean change."""
    less_accurate: int
    """Cases that lose more than one bit."""
    failed: int

    def cells(self) -> list[str]:
        def shown(value: float | None, form: str, offset: int = 0) -> str:
            return "-" if value is None else format(value - offset, form)

        return [
            self.variant, shown(self.cost_ratio, "+z.2%", 1), str(self.dearer), str(self.cheaper),
            shown(self.time_ratio, "+z.0%", 1), shown(self.error_bits, "+z.3f"), str(self.less_accurate),
            str(self.failed),
        ]  # fmt: skip


COLUMNS = ("variant", "cost", "dearer", "cheaper", "search time", "error bits", "less accurate", "failed")


def cost_ratio(after: float | None, before: float | None) -> float:
    """`after / before`. If either is zero, 1 is added to both."""
    return after / before if after and before else ((after or 0) + 1) / ((before or 0) + 1)


@dataclass(frozen=True)
class Comparison:
    """All the measurements of an ablation. Indexed by a variant's name, it gives that variant's `Effect`."""

    measurements: dict[str, list[Measurement]]
    """By variant, in the corpus's order. The first is the baseline."""
    settings: dict[str, str]
    skipped: dict[str, str]

    def changes(self, variant: str) -> list[Change]:
        pairs = zip(self.measurements[BASELINE], self.measurements[variant], strict=True)
        return [
            Change(old, new, cost_ratio(new.cost, old.cost), (new.error_bits or 0) - (old.error_bits or 0))
            for old, new in pairs
            if not (old.failure or new.failure)
        ]

    @functools.cached_property
    def effects(self) -> list[Effect]:
        """The dearest variant first."""
        effects = [self[variant] for variant in self.measurements if variant != BASELINE]
        return sorted(effects, key=lambda effect: -(effect.cost_ratio or 0))

    def __getitem__(self, variant: str) -> Effect:
        changes = self.changes(variant)
        failed = len(self.measurements[variant]) - len(changes)
        if not changes:
            return Effect(variant, None, 0, 0, None, None, 0, failed)
        ratios, bits = [c.cost_ratio for c in changes], [c.error_bits for c in changes]
        return Effect(
            variant,
            statistics.geometric_mean(ratios),
            sum(ratio > 1 + NOTICEABLE for ratio in ratios),
            sum(ratio < 1 - NOTICEABLE for ratio in ratios),
            cost_ratio(
                sum(c.after.seconds or 0 for c in changes), sum(c.before.seconds or 0 for c in changes)
            ),
            statistics.fmean(bits),
            sum(change > 1 for change in bits),
            failed,
        )

    @property
    def failures(self) -> list[Measurement]:
        return [found for column in self.measurements.values() for found in column if found.failure]

    @property
    def headline(self) -> str:
        done = [found for found in self.measurements[BASELINE] if not found.failure]
        if not done:
            return "Baseline: every case failed."
        ratio = statistics.geometric_mean(cost_ratio(m.cost, m.cost_before) for m in done)
        return (
            f"Baseline: {len(done)} case{'s' * (len(done) > 1)} at {ratio:.1%} of the cost as written, "
            f"{1e3 * statistics.median(m.seconds or 0 for m in done):.1f} ms a search (median), "
            f"{statistics.fmean(m.error_bits or 0 for m in done):.2f} bits of error."
        )

    def __str__(self) -> str:
        parts = [self.headline, table(COLUMNS, [effect.cells() for effect in self.effects], "<>>>>>>>")]
        if failures := self.failures:
            rows = [(found.variant, found.case, found.failure) for found in failures[:10]]
            parts.append(table((f"failed ({len(failures)})", "case", ""), rows, "<<<"))
        return "\n\n".join(parts + [table(("skipped", ""), self.skipped.items(), "<<")] * bool(self.skipped))

    def to_json(self) -> dict[str, object]:
        return {
            "settings": self.settings,
            "variants": [dataclasses.asdict(effect) for effect in self.effects],
            "cases": [dataclasses.asdict(found) for column in self.measurements.values() for found in column],
            "skipped": self.skipped,
        }
