"""Makes a counterexample small: short axes, few distinct values, few digits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from algsimp.ir.node import Array
from algsimp.ir.program import Spec
from algsimp.testing.samples import EVERYDAY, Arrays

_MOST_TRIALS = 600
"""Each trial runs both sides, so this bounds the time that a failure takes to report."""
_MOST_VALUES_TRIED = 8
"""How many of an array's own values are tried as its only one."""


class Shrinker:
    """Greedily takes each simpler set of arrays on which `fails` still holds. Values stay within `bounds`."""

    def __init__(
        self,
        inputs: Mapping[str, Spec],
        bounds: Mapping[str, tuple[float, float]],
        fails: Callable[[Arrays], bool],
    ) -> None:
        self._inputs, self._bounds, self._fails = inputs, bounds, fails
        self._best: dict[str, Array] = {}
        self._trials = 0

    @np.errstate(all="ignore")
    def shrunk(self, arrays: Arrays) -> Arrays:
        self._best = dict(arrays)
        self._accepts({name: x.copy() for name, x in arrays.items()})
        self._shorten_axes()
        for _ in range(2):  # simplifying one array often frees another
            for name in arrays:
                if self._best[name].size and not self._fill(name, self._plain_values(name)):
                    self._clear_parts(name)
                    self._fill(name, np.unique(self._best[name])[:_MOST_VALUES_TRIED])
                    self._drop_digits(name)
            self._shorten_axes()
        return self._best

    def _accepts(self, changes: Arrays) -> bool:
        """Keeps the changed arrays if they still fail, and says whether they do."""
        self._trials += 1
        if self._trials > _MOST_TRIALS or not self._fails(changed := self._best | dict(changes)):
            return False
        self._best = changed
        return True

    def _shorten_axes(self) -> None:
        """Halves each named extent, keeping either half, for as long as that still fails."""
        specs = self._inputs.items()
        for dim in dict.fromkeys(dim for _, spec in specs for dim in spec.shape if isinstance(dim, str)):
            while any(self._accepts(half) for half in self._halves(dim)):
                pass

    def _halves(self, dim: str) -> Iterator[Arrays]:
        places = {name: spec.shape for name, spec in self._inputs.items() if dim in spec.shape}
        name, shape = next(iter(places.items()))
        if dim.startswith("...") and self._best[name].ndim > 1:
            yield from (
                {x: self._best[x][row].copy() for x in places} for row in range(len(self._best[name]))
            )
            return
        extent = self._best[name].shape[shape.index(dim)]
        for half in (slice(extent // 2), slice(extent // 2, None)) if extent > 1 else ():
            yield {
                x: self._best[x][tuple(half if k == dim else slice(None) for k in dims)].copy()
                for x, dims in places.items()
            }

    def _plain_values(self, name: str) -> list[float]:
        """The simplest values within the input's bounds."""
        low, high = self._bounds[name]
        return [x for x in EVERYDAY[:4] if low <= x <= high] or [low if low > 0 else high]

    def _fill(self, name: str, values: Iterable[float]) -> bool:
        """Makes the array uniform, with the first of the values that still fails."""
        return any(self._accepts({name: np.full_like(self._best[name], value)}) for value in values)

    def _clear_parts(self, name: str) -> None:
        """Sets ever smaller runs of elements to the plainest value."""
        plain, length = self._plain_values(name)[0], self._best[name].size
        while length > 1 and (self._best[name] != plain).sum() < _MOST_VALUES_TRIED * length:
            length = (length + 1) // 2
            for start in range(0, self._best[name].size, length):
                x = self._best[name].copy()
                if (x.flat[start : start + length] != plain).any():
                    x.flat[start : start + length] = plain
                    self._accepts({name: x})

    def _drop_digits(self, name: str) -> None:
        """Rounds the array to the fewest digits at which it still fails."""
        x = self._best[name]
        if x.dtype.kind == "f":
            for digits in range(4):
                short = np.char.mod(f"%.{digits}e", x).astype(x.dtype).clip(*self._bounds[name])
                if self._accepts({name: np.where(np.isfinite(x), short, x)}):
                    return
