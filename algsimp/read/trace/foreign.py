"""How an operation on another library's arrays is put in NumPy's terms, so that the tape can record it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from algsimp.ir.node import DType


class Wrapper(Protocol):
    """Turns a computed array into the object that the library would have returned."""

    @property
    def kind(self) -> type:
        """The type of that object."""

    @property
    def is_timed(self) -> bool:
        """Whether the clock may decide between recorded and plain calls."""

    def wrap(self, array: Any) -> object: ...


@dataclass(frozen=True)
class Foreign:
    """An operand whose data only its own library can compute with."""

    data: object
    shape: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class Aligned:
    """A pending operand with its axes rearranged."""

    array: Any
    axes: tuple[int | None, ...]
    """For each new axis, the old axis that it is, or None for a new one of length 1."""


class Unwrapped(NamedTuple):
    """A call of a NumPy function or Python operator that means the same as the library's operation."""

    function: Callable[..., Any]
    args: Sequence[object]
    keywords: Mapping[str, object]
    wrapper: Wrapper | None
    """None where the result is a NumPy array."""
