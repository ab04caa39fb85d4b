"""Runs a loop's statement that stores arithmetic into an array as a formula, with nothing recorded."""

from __future__ import annotations

from algsimp.lazy.formula.attempt import Attempt
from algsimp.lazy.formula.link import trace_store
from algsimp.lazy.formula.script import Parameters, Script, set_miss
from algsimp.options import Options
from algsimp.read.trace.bytecode.statements import Statement
from algsimp.read.trace.operations import Args, Function

_RUNS_BEFORE_TRACING = 8
"""A statement runs as written this many times before it is traced."""
_MOST_SCRIPTS = 4
"""How many times one statement may be traced, each time for values that the earlier scripts declined."""


def _declines(*values: object) -> bool:
    return False


class Store:
    """The compiled scripts for one statement of a loop."""

    def __init__(self, statement: Statement, options: Options) -> None:
        self.run: Function = _declines
        """Executes the statement, given its variables. False means that it did nothing."""
        self.work = 0.0
        """What NumPy would do for one run, in additions."""
        self._statement, self._options = statement, options
        self._misses = -_RUNS_BEFORE_TRACING
        self._numbers: dict[str, object] = {}

    def learn(self, values: Args) -> bool:
        """Notes that `run` declined these values. True if it has been traced for them now."""
        self._misses += 1
        if not 0 < self._misses <= _MOST_SCRIPTS:
            return False
        function = eval(self._statement.source, dict(self._statement.constants))
        parameters = Parameters(function)
        attempt = Attempt(function, Script(parameters), self._options, self._numbers, 0, self._misses == 1)
        if (formula := trace_store(attempt, function, tuple(values))).script is None:
            self._misses = _MOST_SCRIPTS
            return False
        set_miss(formula.script, parameters, self.run)
        self.run, self.work = formula.script, formula.work
        return True
