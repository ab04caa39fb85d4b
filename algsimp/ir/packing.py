"""A matrix of expressions is simplified as a tuple of entries. A `Packing` says how they belong together."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

Entry = TypeVar("Entry")


class Packing(NamedTuple):
    shapes: tuple[tuple[int, ...] | None, ...]
    """For each result, the shape of its matrix; None for a single expression."""
    returns_tuple: bool
    names: tuple[str, ...]
    """The keys, if the results come as a dict."""

    @property
    def has_matrices(self) -> bool:
        return any(shape is not None for shape in self.shapes)

    def split(self, entries: Sequence[Entry]) -> list[tuple[Sequence[Entry], tuple[int, ...] | None]]:
        """The entries and the shape of each result."""
        ends = itertools.accumulate((math.prod(shape or ()) for shape in self.shapes), initial=0)
        spans = itertools.pairwise(ends)
        return [(entries[start:end], shape) for (start, end), shape in zip(spans, self.shapes, strict=True)]
