"""The order in which to multiply the factors of a term, by dynamic programming over subsets of them.

Sets of factors and sets of indices are bit masks.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from algsimp.rewrite.labelled import UnsupportedError
from algsimp.rewrite.products import INNER_LOOP, READ, WRITE, product_time, solve_time
from algsimp.rewrite.tensor.timing import CALL

_FULL_SEARCH = 12
"""Up to this many factors, each size of subset keeps `_WIDE_BEAM` of them, and past it `_NARROW_BEAM`."""
_WIDE_BEAM, _NARROW_BEAM = 20, 4
"""The wide beam holds every subset of six factors, and every part of a chain."""


class Network(NamedTuple):
    """Factors that shared indices connect."""

    factors: tuple[int, ...]
    """The indices of each."""
    kept: int
    extents: tuple[int, ...]
    inverses: tuple[tuple[int, int], ...] = ()
    """Each inverse of a matrix, as a set of one factor, with the indices of its rows and columns."""
    constants: int = 0
    """The factors that are constants, whose products fold."""
    signed: int = 0
    """The factors whose elements have both signs, so that sums over them can cancel."""
    continued: int = 0
    """The kept indices that are summed later."""
    arrays: tuple[int, ...] = ()
    """For each factor, a number that is equal for factors that are one array."""
    squared: frozenset[int] = frozenset()
    """The subsets whose product the other factors only repeat, so that the term is a sum of squares."""


class _Subset(NamedTuple):
    """The quickest way found to multiply some of the factors."""

    time: float
    indices: int
    """Those that are still needed once it is multiplied out."""
    left: int = 0
    """One of the two subsets whose product it is; 0 for a single factor."""


def bits(mask: int) -> Iterator[int]:
    """The members of a set, from the lowest."""
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


@functools.lru_cache(maxsize=1024)
def best_order(network: Network) -> tuple[tuple[int, int, int], ...]:
    """The steps, operands first: two sets of factors, and the indices that their product keeps."""
    search, count = _Search(network), len(network.factors)
    best = {1 << k: _Subset(0.0, indices) for k, indices in enumerate(network.factors)}
    by_size = [[], list(best)]
    beam = _WIDE_BEAM if count <= _FULL_SEARCH else _NARROW_BEAM
    for size in range(2, count + 1):
        found: dict[int, _Subset] = {}
        for smaller in range(1, size // 2 + 1):
            for left in by_size[size - smaller]:
                a = best[left]
                for right in by_size[smaller]:
                    b = best[right]
                    if left & right or not a.indices & b.indices or (2 * smaller == size and left > right):
                        continue
                    known = found.get(left | right)
                    indices = known.indices if known else search.needed(left | right, a.indices | b.indices)
                    time = a.time + b.time + search.step_time(left, right, a.indices, b.indices, indices)
                    if a.time == b.time > 0 and search.arrays(left) == search.arrays(right):
                        time -= b.time  # one product serves both sides, as in `(X @ v) @ (X @ v)`
                    if time < (known.time if known else math.inf):
                        found[left | right] = _Subset(time, indices, left)
        by_size.append(sorted(found, key=lambda own: found[own].time)[:beam])
        best.update(found)
    if (everything := (1 << count) - 1) not in best:
        raise UnsupportedError
    subsets = [everything]
    for subset in subsets:  # grows as it goes
        if left := best[subset].left:
            subsets += [left, subset ^ left]
    return tuple(
        (best[own].left, own ^ best[own].left, best[own].indices)
        for own in reversed(subsets)
        if best[own].left
    )


class _Search:
    """Prices the steps of one network."""

    def __init__(self, network: Network) -> None:
        self._network, self._inverses = network, dict(network.inverses)
        self._sizes: dict[int, float] = {}

    def size(self, indices: int) -> float:
        if indices not in self._sizes:
            self._sizes[indices] = math.prod([float(self._network.extents[k]) for k in bits(indices)])
        return self._sizes[indices]

    def arrays(self, subset: int) -> list[int]:
        return sorted(self._network.arrays[k] for k in bits(subset))

    def needed(self, subset: int, indices: int) -> int:
        """Those of the indices that the result or a factor outside the subset has."""
        outside = self._network.kept
        for k, own in enumerate(self._network.factors):
            if not subset >> k & 1:
                outside |= own
        return indices & outside

    def step_time(self, left: int, right: int, a: int, b: int, kept: int) -> float:
        """The time to multiply two subsets with the indices `a` and `b`; infinite if it is not allowed."""
        size, summed = self.size, (a | b) & ~kept
        if left in self._inverses or right in self._inverses:
            matrix, system, values = (
                (self._inverses[left], a, b) if left in self._inverses else (self._inverses[right], b, a)
            )
            both = left in self._inverses and right in self._inverses
            if both or summed.bit_count() != 1 or values & matrix != summed:
                return math.inf
            return CALL + solve_time(size(system & ~matrix), size(summed), size(values & ~system))
        if self._network.signed and self._cancels_twice(left, right, a, b):
            return math.inf
        if not (left | right) & ~self._network.constants and size(kept) <= size(a) + size(b):
            return 0.0
        if not summed:
            loops = size(kept) / max(size(a & ~b), size(b & ~a)) if a & ~b and b & ~a else 0
            return CALL + READ * (size(a) + size(b)) + WRITE * size(kept) + 2 * INNER_LOOP * loops
        return CALL + product_time(size(a & b & kept), size(a & ~b), size(summed), size(b & ~a))

    def _cancels_twice(self, left: int, right: int, a: int, b: int) -> bool:
        """Whether later sums can cancel on both sides of the product, as around `B @ C` in `A @ (B @ C) @ D`.

        Its rounding error would then be far more than that of moving any one factor.

        Three factors in a ring are exempt, since every order of them has that error. So is a product that is
        then squared and summed, since every other order has at least its error.
        """
        network, reached = self._network, 0
        if left | right in network.squared:
            return False
        for own, indices in ((left, a & ~b), (right, b & ~a)):
            beyond = self._reached(left | right, indices)
            is_continued = indices & network.continued
            if not (is_continued or (beyond and (own | beyond) & network.signed)):
                return False
            reached |= -1 if is_continued else beyond
        return reached < 0 or reached.bit_count() > 1

    def _reached(self, subset: int, indices: int) -> int:
        """The factors outside the subset that these indices lead to, along summed ones."""
        reached, before = subset, 0
        while reached != before:
            before = reached
            for k, own in enumerate(self._network.factors):
                if not reached >> k & 1 and own & indices & ~self._network.kept:
                    reached, indices = reached | 1 << k, indices | own
        return reached & ~subset
