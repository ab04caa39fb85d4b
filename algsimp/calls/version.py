"""One simplification of a program, compiled for what has been guessed of its data."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping

from algsimp.answer import Answer, is_huge
from algsimp.calls import guesses
from algsimp.contract.guard import Guard, dividing_once, unguarded
from algsimp.ir.program import Program
from algsimp.kernel.call.estimate import kernel_time
from algsimp.kernel.call.runner import Runner, compile_program
from algsimp.kernel.runtime.values import Operand
from algsimp.options import Options
from algsimp.rewrite.cost import CostModel, as_cost_model, total_cost
from algsimp.rewrite.passes.search import search
from algsimp.rewrite.rulebook.ruleset import RuleSet

MISSES_ALLOWED = 8
"""Calls that may fall back before a guess or a guard is given up. So few cost less than a new search."""
_WORTH_CHECKS = 0.8
"""Ranges that are checked in passes of their own must bring the cost down to this share."""
_SURE_GAIN = 3
"""No guard costs as much as a rewrite gains that divides the work by this."""
_RECIPROCALS = "share_parts"
"""The step of the search that inverts a divisor once. Without it, calls do not do so either."""


def price(options: Options) -> CostModel:
    """What a node costs a call, at the real extents."""
    return as_cost_model("kernel", dict(options.extents))


class Version:
    """A program that is compiled for guessed ranges of its inputs.

    It loosens guesses that keep missing, and drops a guard that keeps failing.
    """

    def __init__(
        self,
        program: Program,
        options: Options,
        signs: guesses.Ranges,
        on_change: Callable[[], None],
        answer: Answer | None = None,
    ) -> None:
        """`on_change` is called when the next call should ask for its runner again.

        A given `answer` is compiled as it is, with no guesses and no search.
        """
        self._program, self._options, self._signs, self._on_change = program, options, signs, on_change
        self._ranges: guesses.Ranges = {}
        self._runner: Runner | None = None
        self._earlier_calls = 0
        self._saving: float | None = None
        self.answer = answer
        self.is_stabilized = bool(answer and answer.guard and answer.guard.is_stabilized)

    @property
    def native_calls(self) -> int:
        return self._earlier_calls + (self._runner.native_calls if self._runner else 0)

    def runner(self, values: Mapping[str, Operand]) -> Runner:
        """The runner for this call, made anew if the last one has failed too often."""
        runner, answer = self._runner, self.answer
        if runner and answer and not self._guesses_fail(runner):
            return self._compile(_as_written(answer, self._options)) if self._guard_fails(runner) else runner
        if answer and not runner:
            return self._compile(answer)
        if all(output.op == "keep" for output in self._program.outputs):  # no rewrite may touch it
            cost = total_cost(self._program.outputs, price(self._options))
            return self._compile(Answer(self._program, self._program, cost, cost))
        answer = self._search_with_guesses(values) if self._options.mode == "safe" else self._search({})
        self.is_stabilized = bool(answer.guard and answer.guard.is_stabilized)
        return self._compile(cheapest_to_run(answer, self._options))

    def _search_with_guesses(self, values: Mapping[str, Operand]) -> Answer:
        is_tensor_algebra = bool(self._options.extents)
        ranges = guesses.array_ranges(self._program, values, is_tensor_algebra)
        if self._runner and self._guesses_fail(self._runner):
            self._ranges, self._signs = guesses.loosened(self._ranges, ranges), {}
            return self._search(self._ranges)
        self._ranges, answer = ranges, self._search(ranges)
        if is_tensor_algebra:
            work = total_cost(answer.program.outputs, price(self._options))
            more = guesses.small_positive_ranges(self._program, values, work) | ranges
            if (
                more != ranges
                and (other := self._search(more)).cost_after < _WORTH_CHECKS * answer.cost_after
            ):
                self._ranges, answer = more, other
        return answer

    def _search(self, ranges: guesses.Ranges) -> Answer:
        return search(guesses.with_ranges(self._program, ranges | self._signs), self._options)

    def _compile(self, answer: Answer) -> Runner:
        exact = self._options.mode == "exact"
        runner = compile_program(answer.program, answer.guard, exact=exact, as_written=self._program)
        if self._ranges or self._signs:
            runner.range_misses.listener = self._on_change
        self._saving = _saving(answer, self._options)
        if self._saving is not None:
            runner.fallbacks.listener = self._on_change
        self._earlier_calls, self.answer, self._runner = self.native_calls, answer, runner
        return runner

    def _guesses_fail(self, runner: Runner) -> bool:
        return bool(self._ranges or self._signs) and runner.range_misses.count > MISSES_ALLOWED

    def _guard_fails(self, runner: Runner) -> bool:
        """Whether the failed attempts have cost more than the others saved, by several calls' worth."""
        if self._saving is None:
            return False
        failed = runner.fallbacks.count - (runner.range_misses.count if self._ranges or self._signs else 0)
        return failed * (1 - self._saving) - (runner.native_calls - failed) * self._saving > MISSES_ALLOWED


def _saving(answer: Answer, options: Options) -> float | None:
    """The share of the fallback's cost that the answer saves. None if the guard is not to be dropped."""
    if answer.guard is None or options.mode == "exact":
        return None
    ours, theirs = (total_cost(x.outputs, price(options)) for x in (answer.program, answer.guard.fallback))
    return max(0.0, 1 - ours / theirs) if theirs else 0.0


def cheapest_to_run(answer: Answer, options: Options) -> Answer:
    """The answer, or the program as written if the rewrites gain no more than their guard costs.

    Where they gain only by dividing less, the written program gets reciprocals, and its arrays no checks.
    """
    if answer.guard is None or options.cost != "kernel" or options.mode == "exact":
        return answer
    if is_huge(answer.program):  # the estimates would take seconds
        return answer
    cost, written = price(options), answer.guard.fallback
    if total_cost(written.outputs, cost) >= _SURE_GAIN * total_cost(answer.program.outputs, cost):
        return answer
    time = kernel_time(answer.program, answer.guard, cost)
    if kernel_time(written, None, cost) <= time:
        return _as_written(answer, options)
    if _RECIPROCALS in RuleSet.of(options.rules).steps and any(x.op == "divide" for x in written.nodes()):
        program, guard = dividing_once(answer.program, answer.guard)
        if kernel_time(program, guard, cost) <= time:
            return _replaced(answer, options, program, guard, _RECIPROCALS)
    return answer


def _as_written(answer: Answer, options: Options) -> Answer:
    assert answer.guard
    return _replaced(answer, options, unguarded(answer.guard.fallback), None)


def _replaced(answer: Answer, options: Options, program: Program, guard: Guard | None, *used: str) -> Answer:
    """`answer` with another program, which rests on no conditions."""
    cost = total_cost(program.outputs, as_cost_model(options.cost, dict(options.extents)))
    return dataclasses.replace(
        answer, program=program, cost_after=cost, conditions=(), guard=guard, rules_used=used
    )
