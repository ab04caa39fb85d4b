import collections

import pytest

from algsimp.calls import compiled, version
from algsimp.lazy import jitted, trial


@pytest.fixture
def no_trial(monkeypatch):
    """No call goes back to the plain function, whatever the clock would say."""
    monkeypatch.setattr(trial.Trial, "race", lambda *args: None)
    monkeypatch.setattr(trial.Trial, "note_lazy", lambda *args: None)


@pytest.fixture
def counts(monkeypatch):
    """How often a formula was traced, a function ran on lazy arrays, and a program was compiled."""
    counter = collections.Counter()

    def count(owner, name, label):
        function = getattr(owner, name)

        def counted(*args, **keywords):
            counter[label] += 1
            return function(*args, **keywords)

        monkeypatch.setattr(owner, name, counted)

    compiled._serve.cache_clear()
    count(version, "compile_program", "compiled")
    count(jitted, "trace_formula", "traced")
    count(jitted.Execution, "call", "lazy")
    return counter
