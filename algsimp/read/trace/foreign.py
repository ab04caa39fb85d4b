"""How an operation on another library's arrays is put in NumPy's terms, so that the tape can record it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from algsimp.ir.node import DType
from algsimp.read.trace.operations import Args, Function, Keywords


class Wrapper(Protocol):
    """Turns a computed array into the object that the library would have returned."""

    @property
    def kind(self) -> type:
        """The type of that object."""

    @property
    def is_timed(self) -> bool:
        """Whether the clock may decide between recorded and plain calls."""

    def wrap(self, array: object) -> object: ...


@dataclass(frozen=True)
class Foreign:
    """An operand whose data only its own library can compute with."""

    data: object
    shape: tuple[int, ...]
    dtype: DType
    identity: Hashable
    """Equal for operands that stand for the same data."""


@dataclass(frozen=True)
class Aligned:
    """A pending operand with its axes rearranged."""

    array: object
    axes: tuple[int | None, ...]
    """For each new axis, the old axis that it is, or None for a new one of length 1."""


class Unwrapped(NamedTuple):
    """A call of a NumPy function or Python operator that means the same as the library's operation."""

    function: Function
    args: Args
    keywords: Keywords
    wrapper: Wrapper | None
    """None where the result is a NumPy array."""
    parts: Sequence[Args] = ()
    """If the wrapper takes a list of arrays, the operands of each. They stand in place of `args`."""
