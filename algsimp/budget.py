"""Limits on the search."""

from __future__ import annotations

from dataclasses import dataclass, replace

from algsimp.ir.errors import AlgsimpError
from algsimp.pickling import reduced_record

_LARGE_PROGRAM = 4000
"""Beyond this many nodes one round takes about a second, and later rounds gain little."""


@dataclass(frozen=True)
class Budget:
    """Counts bound the search, so an answer is the same everywhere. `seconds` gives that up."""

    rounds: int = 3
    """How often the normal forms and the e-graph take turns."""
    iterations: int = 3
    """Rule iterations in each round."""
    nodes: int = 3500
    """The size at which an e-graph stops growing."""
    matches: int = 2000
    """A rule sits out an iteration if it could match more often than this, and than four times a node."""
    proposals: int = 300
    """The most nodes in a part that SymPy is asked about."""
    thorough: bool = False
    """Saturate every normal form, not just the cheapest, and show progress on a terminal."""
    seconds: float | None = None

    __reduce__ = reduced_record

    def for_size(self, nodes: int) -> Budget:
        """A large program gets one short round, unless the search is thorough."""
        if nodes <= _LARGE_PROGRAM or self.thorough:
            return self
        return replace(self, rounds=min(self.rounds, 1), iterations=min(self.iterations, 2), proposals=0)

    def __post_init__(self) -> None:
        for name in ("rounds", "iterations", "nodes", "matches", "proposals"):
            count = getattr(self, name)
            if not isinstance(count, int) or count < 0:
                raise AlgsimpError(f"the budget's {name} must be a whole number, not {count!r}")
        if self.seconds is not None and not (isinstance(self.seconds, int | float) and self.seconds >= 0):
            raise AlgsimpError(f"the budget's seconds must be zero or more, not {self.seconds!r}")


LEVELS = {
    "low": Budget(rounds=1, iterations=2, proposals=0),
    "default": Budget(),
    "high": Budget(rounds=6, iterations=7, nodes=100_000, matches=10_000, proposals=2000, thorough=True),
}


def as_budget(budget: Budget | str | None) -> Budget:
    """The budget itself, or the one with that name."""
    if isinstance(budget, Budget):
        return budget
    if not isinstance(budget, str | None) or (budget or "default") not in LEVELS:
        raise AlgsimpError(f"budget must be a Budget or one of {', '.join(LEVELS)}, not {budget!r}")
    return LEVELS[budget or "default"]
