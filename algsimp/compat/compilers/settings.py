"""The options that both front ends take, and what they report."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from algsimp.answer import Answer
from algsimp.budget import Budget, as_budget
from algsimp.calls.devices import without_new_kinks
from algsimp.ir.errors import AlgsimpTypeError
from algsimp.options import Options, Rules
from algsimp.rewrite.rulebook.ruleset import RuleSet
from algsimp.write import report

DEFAULT_BUDGET = as_budget("low")
"""More rounds save only 2% more, and SymPy takes longer to import than XLA to compile a small function."""


@dataclasses.dataclass(frozen=True)
class Change:
    """One region that was rewritten. As text, it shows both programs and their costs."""

    answer: Answer
    mode: str

    @property
    def cost_before(self) -> float:
        return self.answer.cost_before

    @property
    def cost_after(self) -> float:
        return self.answer.cost_after

    def __str__(self) -> str:
        return report.explanation(self.answer, self.mode)


@dataclasses.dataclass(frozen=True)
class Settings:
    """The search's options, and the function to which changes are reported."""

    options: Options
    report: Callable[[Change], object] | None
    is_differentiated: bool = False
    """Whether the library may differentiate the new program, which must then be as smooth as the old."""

    @staticmethod
    def of(
        mode: str = "safe",
        rules: Rules | None = None,
        budget: Budget | str | None = None,
        report: Callable[[Change], object] | None = None,
    ) -> Settings:
        """The settings for a user's options, which it checks."""
        if not (report is None or callable(report)):
            raise AlgsimpTypeError(f"report must be a function, such as print, not {report!r}")
        limits = DEFAULT_BUDGET if budget is None else as_budget(budget)
        options = Options(
            mode, RuleSet.of(rules), "kernel", limits, unconditional=True, usual_magnitudes=True
        )
        return Settings(options, report)

    def differentiated(self) -> Settings:
        """These settings, for a program that the library may differentiate again."""
        options = dataclasses.replace(self.options, rules=without_new_kinks(RuleSet.of(self.options.rules)))
        return Settings(options, self.report, is_differentiated=True)

    def report_change(self, answer: Answer) -> None:
        if self.report is not None:
            self.report(Change(answer, self.options.mode))
