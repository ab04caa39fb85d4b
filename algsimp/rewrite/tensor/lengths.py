"""Tells whether a plan wins whatever the lengths of the named extents."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from algsimp.ir import shapes
from algsimp.ir.node import Node
from algsimp.ir.program import Program
from algsimp.options import Options
from algsimp.rewrite.tensor.timing import CALL, TimeModel

_SHORT, _LONG = 2, 1 << 16
"""Time is a polynomial in the extents, so a plan that wins at these extremes wins between them."""
_TOLERATED_LOSS, _TOLERATED_CALLS = 1.25, 8
"""At an extreme, a plan may be this much slower than the program as written, plus this many calls."""
_MOST_NAMES_CROSSED = 3
"""With more names than this, only one of them at a time differs from the others."""


class EveryLength:
    """Compares plans at short and long values of each named extent whose length is not given."""

    def __init__(self, program: Program, options: Options) -> None:
        self._cost, self._given = options.cost, dict(options.extents)
        dims = {dim for spec in program.inputs.values() for dim in spec.shape}
        self._names = sorted(str(dim) for dim in dims if shapes.is_declared(dim) and dim not in self._given)
        self._timings: dict[tuple[tuple[str, int], ...], TimeModel] = {}

    def wins(self, new: Sequence[Node], old: Sequence[Node]) -> bool:
        """Whether computing the `new` nodes is never much slower than computing the `old`."""
        if not self._names:
            return True
        dims = " ".join({str(dim) for node in old for x in (node, *node.args) for dim in x.shape})
        mentioned = set(re.findall(r"\w+", dims))
        names = [name for name in self._names if name in mentioned or "?" in dims]
        for lengths in _corners(len(names)):
            key = tuple(zip(names, lengths, strict=True))
            if key not in self._timings:
                self._timings[key] = TimeModel(self._cost, self._given | dict(key))
            timing = self._timings[key]
            if sum(map(timing, new)) > _TOLERATED_LOSS * sum(map(timing, old)) + _TOLERATED_CALLS * CALL:
                return False
        return True


def _corners(count: int) -> list[tuple[int, ...]]:
    """The combinations of short and long lengths at which to compare plans, for this many names."""
    if count <= _MOST_NAMES_CROSSED:
        return list(itertools.product((_SHORT, _LONG), repeat=count))
    return [
        tuple(odd if k == place else usual for k in range(count))
        for place in range(-1, count)
        for usual, odd in ((_SHORT, _LONG), (_LONG, _SHORT))
    ]
