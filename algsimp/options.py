"""The options of a search."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from algsimp.budget import Budget
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError
from algsimp.ir.node import Node
from algsimp.pickling import reduced_record

MODES = ("exact", "safe", "fast")


class LoadedRules(Protocol):
    """A `RuleSet`, which is defined above this layer."""

    @property
    def steps(self) -> frozenset[str]: ...


Rules: TypeAlias = "str | os.PathLike[str] | LoadedRules | Iterable[Rules]"
"""A rule file, rule text, names such as "default,-trig", a `RuleSet`, or several of these."""
Cost: TypeAlias = str | Callable[[Node], float]
"""The name of a cost model ("numpy", "kernel" or "size"), or a function from a node to its price."""


@dataclass(frozen=True)
class Options:
    """How to search. `simplify` documents the options that users set."""

    mode: str = "safe"
    rules: Rules | None = None
    """None is the shipped set."""
    cost: Cost = "numpy"
    budget: Budget | str | None = None
    unconditional: bool = False
    """Use only rewrites that need no guard, for programs that run where none can."""
    extractor: Callable[[Any], Any] | None = None
    """Picks from a saturated e-graph, as `extract.greedy` does."""
    observer: Callable[[str, Any], None] | None = None
    """Is told of each "rewrite", "candidate" and "saturation", and of the "chosen" candidate."""
    extents: tuple[tuple[str, int], ...] = ()
    """The lengths at which named extents are priced. With none, a rewrite must win at every length."""
    guarded: bool = False
    """Only calls run the answer, so its guard may stand in for ranges that were not declared."""
    usual_magnitudes: bool = False
    """Though `unconditional`, take regrouped products to stay in range, as inside PyTorch and JAX."""

    __reduce__ = reduced_record

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise AlgsimpError(f"mode must be one of {', '.join(MODES)}, not {self.mode!r}")
        if not (self.extractor is None or callable(self.extractor)):
            raise AlgsimpTypeError(
                f"extractor must be a function, such as research.ilp, not {self.extractor!r}"
            )
