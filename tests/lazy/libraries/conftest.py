import pytest

from algsimp.lazy import libraries


@pytest.fixture
def recorded(monkeypatch):
    """The functions that `jit` recorded for another library's arrays, and did not leave to it."""
    functions, unwrap = [], libraries.unwrap

    def spy(function, args, keywords):
        if (unwrapped := unwrap(function, args, keywords)) is not None:
            functions.append(function)
        return unwrapped

    monkeypatch.setattr(libraries, "unwrap", spy)
    return functions
