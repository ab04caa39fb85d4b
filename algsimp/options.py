"""What the search takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from algsimp.budget import Budget
from algsimp.ir.errors import AlgsimpError
from algsimp.pickling import reduced_record

MODES = ("exact", "safe", "fast")


@dataclass(frozen=True)
class Options:
    mode: str = "safe"
    rules: Any = None
    """Whatever `rules=` takes; None is the shipped set."""
    cost: Any = "numpy"
    """`"numpy"`, `"kernel"`, or a function from a node to its price."""
    budget: Budget | str | None = None
    unconditional: bool = False
    """Use only rewrites that need no guard, for programs that run where none can."""
    extractor: Callable[[Any], Any] | None = None
    """Picks from a saturated e-graph, as `extract.greedy` does."""
    observer: Callable[[str, Any], None] | None = None
    """Is told of each "rewrite", "candidate" and "saturation", and of the "chosen" candidate."""

    __reduce__ = reduced_record

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise AlgsimpError(f"mode must be one of {', '.join(MODES)}, not {self.mode!r}")
        if not (self.extractor is None or callable(self.extractor)):
            raise AlgsimpError(f"extractor must be a function, such as research.ilp, not {self.extractor!r}")
