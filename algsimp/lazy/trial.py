"""Finds out whether one kind of call is quicker on lazy arrays or as a plain call."""

from __future__ import annotations

from dataclasses import dataclass, field

from algsimp.lazy.deferred.execution import Execution

_SECONDS_PER_ADDITION = 0.3e-9
_SECONDS_PER_OPERATION = 1.5e-6
"""What recording one costs."""
_SECONDS_PER_CALL = 15e-6
"""What a call on lazy arrays costs before any operation, and again for each segment."""
_ROUNDS = 3
"""Each way is timed this often, unless one is clearly ahead."""
_CLEAR_LEAD = 1.6
_MOST_UNSTEADY = 12
"""After this many more calls that compile than calls that do not, the programs are not going to repeat."""


@dataclass
class Trial:
    """The clock decides only between two ways that both keep the contract."""

    verdict: str = ""
    """Why plain calls have taken over. Empty while they have not."""
    is_open: bool = True
    """Calls are still being timed."""
    formula_failure: str = ""
    scripts: int = 0
    """How many formulas have been traced for this kind of call."""
    has_script: bool = False
    """A script sends this kind of call to the plain function."""
    _lazy: list[float] = field(default_factory=list)
    _plain: list[float] = field(default_factory=list)
    _unsteady: int = 0

    def wants_plain_call(self) -> bool:
        return self.is_open and len(self._plain) < len(self._lazy)

    def note_lazy(self, execution: Execution, seconds: float) -> None:
        self._unsteady = max(self._unsteady + (-1 if execution.is_steady else 1), 0)
        if not execution.is_timed or (self.is_open and execution.is_stabilized()):
            self.is_open = False
        elif execution.has_leaked:
            self.verdict = "it keeps its arrays where they are slow to find"
        elif self._unsteady > _MOST_UNSTEADY:
            self.verdict = "it computes something different at each call"
        elif self.is_open:
            self._weigh(execution, seconds)

    def _weigh(self, execution: Execution, seconds: float) -> None:
        saved = sum(segment.work for segment in execution.segments) * _SECONDS_PER_ADDITION
        spent = execution.recorded * _SECONDS_PER_OPERATION + len(execution.segments) * _SECONDS_PER_CALL
        if saved < spent / 2 or not execution.segments:
            self.verdict = "it has too little to fuse to repay recording"
        elif execution.is_steady:
            self._lazy.append(seconds)

    def note_plain(self, seconds: float) -> None:
        self._plain.append(seconds)
        lazy, plain = min(self._lazy), min(self._plain)
        is_clear = len(self._plain) > 1 and max(lazy, plain) > _CLEAR_LEAD * min(lazy, plain)
        if is_clear or len(self._plain) >= _ROUNDS:
            self.is_open = False
            self.verdict = "plain calls were quicker" if plain < lazy else ""
