"""Finds out how one kind of call is best made: as a formula, on lazy arrays or as a plain call."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from algsimp.lazy.deferred.execution import Execution
from algsimp.lazy.deferred.segments import SMALLEST_SHARE
from algsimp.lazy.formula.attempt import Attempt
from algsimp.read.trace.operations import Function

_SECONDS_PER_ADDITION = 0.3e-9
"""NumPy's time to add one element that is in cache."""
_SECONDS_PER_OPERATION = 1.5e-6
"""The time to record one operation."""
_SECONDS_PER_SEGMENT = 15e-6
"""What finding and starting a program costs."""
_FIRST_IDLE_PASSES, _IDLE_SHARE = 200, 0.2
"""How many passes of a loop with nothing to fuse the first call follows, before it leaves the tape.

There may be more to fuse after the loop, so later calls follow it for this share of the first one's time.
"""
_ROUNDS = 3
"""Each way is timed this often, unless one is clearly ahead after two rounds."""
_CLEAR_LEAD = 1.6
"""One way is clearly ahead if the other takes this many times as long."""
_RACE_ROUNDS, _RACE_SECONDS = 6, 0.01
"""The most rounds and seconds for timing a formula against the plain call: less than compiling took."""
_RACE_MARGIN = 1.1
"""A formula keeps the call unless it is this much slower, since a short race is noisy."""
_MOST_UNSTEADY = 12
"""After this many more calls that compile than calls that do not, the programs are not going to repeat."""
_MOST_ERROR_PATHS = 3
"""A function that seems about to raise this often probably only formats some text."""
_SPECULATIONS_KEPT = 16
"""How many earlier scripts that assume a branch's outcome are remembered, so that they can be withdrawn."""
_FIRST_RETRY, _RETRY_GROWTH = 2000, 16
"""Plain calls before the first new trial, and the factor for each later one, since the work may change."""


class Trial:
    """What is known of how to run one kind of call.

    Timing decides only between two ways that both keep the contract.
    """

    def __init__(self) -> None:
        self.plain_reason = ""
        """Why plain calls have taken over. Empty while they have not."""
        self.retry_is_due: Iterator[bool] = itertools.repeat(True)
        """Gives False for each plain call that is still to be made before a new trial, and then True."""
        self.script: Function | None = None
        """The script that sends this kind of call to the plain function."""
        self.formula_failure = ""
        """Why the call is not a formula. Empty while it may be one."""
        self.attempts = 0
        """How many calls have tried for a formula."""
        self.most_idle_passes: float = _FIRST_IDLE_PASSES
        """How many passes of loops with nothing to fuse a lazy call follows."""
        self.speculative: list[Function] = []
        """The scripts that assume which way the data sends the function."""
        self._outcomes: list[bool] | None = None
        self._error_paths = 0
        self._needs_tape = False
        """A plain call would be less accurate, or would not run in the arguments' library."""
        self._calls_before_retry = _FIRST_RETRY
        self.restart()

    def accepts(self, attempt: Attempt, script: Function | None) -> bool:
        """Whether to use the script that an attempt made. If not, this may also end further attempts."""
        if script is None:
            if attempt.is_on_error_path:
                self.note_error_path(attempt.failure)
            else:
                self.formula_failure = attempt.failure
            if attempt.is_element_loop:
                self.choose_plain(attempt.failure, for_good=True)
            return False
        outcomes = [outcome for _, outcome in attempt.assumptions]
        if self._outcomes and outcomes and outcomes != self._outcomes:
            self.formula_failure = "its data sends it different ways"
            return False
        if outcomes:
            self._outcomes, self.speculative = outcomes, [script, *self.speculative[:_SPECULATIONS_KEPT]]
        return True

    def note_error_path(self, reason: str) -> None:
        """An attempt failed in a way that the next may not. A few such failures end the attempts."""
        self._error_paths += 1
        if self._error_paths >= _MOST_ERROR_PATHS and not self.speculative:
            self.formula_failure = reason

    def restart(self) -> None:
        """Starts the timing afresh."""
        self.plain_reason, self._is_timing, self._unsteady = "", True, 0
        self._lazy: list[float] = []
        self._plain: list[float] = []

    def choose_plain(self, plain_reason: str, for_good: bool = False) -> None:
        """Hands this kind of call to the plain function, until the next trial or for good."""
        waiting = itertools.repeat(False) if for_good else itertools.repeat(False, self._calls_before_retry)
        self.plain_reason, self.retry_is_due = plain_reason, itertools.chain(waiting, itertools.repeat(True))
        self._calls_before_retry *= _RETRY_GROWTH

    def race(self, script: Callable[[], object], plain: Callable[[], object]) -> None:
        """Times a formula against the plain call. It has no effects, so both can be made at will."""
        best, deadline = [math.inf, math.inf], time.perf_counter() + _RACE_SECONDS
        for _ in range(_RACE_ROUNDS):
            for k, call in enumerate((script, plain)):
                start = time.perf_counter()
                with np.errstate(all="ignore"):
                    call()
                best[k] = min(best[k], time.perf_counter() - start)
            if time.perf_counter() > deadline:
                break
        if best[1] * _RACE_MARGIN < best[0]:
            self.choose_plain("plain calls were quicker")

    def wants_plain_call(self) -> bool:
        """Whether the next call should be a plain one, to be timed."""
        return self._is_timing and len(self._plain) < len(self._lazy)

    def note_lazy(self, execution: Execution, seconds: float) -> None:
        """Learns from a call on lazy arrays, and may hand later ones to the plain function."""
        self._unsteady = max(self._unsteady + (-1 if execution.pending.is_steady else 1), 0)
        self._needs_tape = (
            self._needs_tape or not execution.is_timed or (self._is_timing and execution.is_stabilized())
        )
        followed = execution.seconds_followed
        if self._needs_tape:
            self._is_timing, self.most_idle_passes = False, math.inf
        elif self.most_idle_passes == _FIRST_IDLE_PASSES and 0 < followed < _IDLE_SHARE * seconds:
            self.most_idle_passes *= _IDLE_SHARE * seconds / followed
        elif execution.has_leaked and execution.pending.is_steady:
            self.choose_plain("it keeps its arrays where they are slow to find")
        elif execution.has_given_up:
            self.choose_plain("it works on many small pieces")
        elif self._unsteady > _MOST_UNSTEADY:
            self.choose_plain("it computes something different at each call")
        elif self._is_timing:
            self._note_time(execution, seconds)

    def _note_time(self, execution: Execution, seconds: float) -> None:
        """Keeps the time of a lazy call, unless an estimate shows that plain calls must be as quick."""
        segments = execution.pending.segments
        work = execution.stored_work + sum(segment.work for segment in segments)
        spent = execution.recorded * _SECONDS_PER_OPERATION + len(segments) * _SECONDS_PER_SEGMENT
        is_minor = work < SMALLEST_SHARE * sum(segment.fixed_work for segment in segments)
        if is_minor or work * _SECONDS_PER_ADDITION <= spent / 2:
            self.choose_plain("it has too little to fuse to repay recording")
        elif execution.pending.is_steady:
            self._lazy.append(seconds)

    def note_plain(self, seconds: float) -> None:
        """Keeps the time of a plain call, and decides once there are enough."""
        self._plain.append(seconds)
        lazy, plain = min(self._lazy, default=0), min(self._plain, default=0)
        is_clear = len(self._plain) > 1 and max(lazy, plain) > _CLEAR_LEAD * min(lazy, plain)
        if is_clear or len(self._plain) >= _ROUNDS:
            self._is_timing = False
            if plain < lazy:
                self.choose_plain("plain calls were quicker")
