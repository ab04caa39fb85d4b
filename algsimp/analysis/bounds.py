"""The form that facts take: an interval, whether NaN can occur, and how far magnitudes can stray from 1.

This runs for every node, so it compares where `min` and `max` would take several times as long.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from algsimp.ir.node import DType

INF = math.inf
_SAFE_RATIO = 1.125
"""If one magnitude is this many times another, their difference keeps all but about three bits."""


class Limits(NamedTuple):
    """The limits of a float dtype, as Python floats."""

    eps: float
    tiny: float
    max: float
    octaves: float
    """How far from 1 a normal number can be, in powers of two."""


@functools.cache
def limits(dtype: DType) -> Limits:
    info = np.finfo(dtype)
    return Limits(float(info.eps), float(info.tiny), float(info.max), -info.minexp - 1)


class Facts(NamedTuple):
    """What is known of all the elements of a value."""

    low: float
    high: float
    """Bounds on every value that is not NaN, wide enough for another order of rounding."""
    nan: bool = True
    below: float = INF
    above: float = INF
    """How many powers of two a non-zero value can lie below and above 1, for inputs of usual magnitude."""

    @property
    def finite(self) -> bool:
        return not self.nan and self.greatest < INF

    @property
    def least(self) -> float:
        """The smallest magnitude."""
        return self.low if self.low >= 0 else -self.high if self.high <= 0 else 0.0

    @property
    def greatest(self) -> float:
        """The largest magnitude."""
        return self.high if self.high > -self.low else -self.low

    @property
    def octaves(self) -> float:
        """How many powers of two it can lie from 1, on either side."""
        return max(self.below, self.above)

    def negated(self) -> Facts:
        return Facts(-self.high, -self.low, self.nan, self.below, self.above)


UNKNOWN = Facts(-INF, INF)


def may_cancel(first: Facts, second: Facts) -> bool:
    """Whether adding them can lose more than three bits."""
    return _may_meet(first, second) or _may_meet(second, first)


def _may_meet(plus: Facts, minus: Facts) -> bool:
    """Whether a positive value of the first can be about as large as a negative value of the second."""
    if plus.high <= 0 or minus.low >= 0:
        return False
    return not (plus.low >= -_SAFE_RATIO * minus.low or -minus.high >= _SAFE_RATIO * plus.high)


def tightened(low: float, high: float, nan: bool, below: float, above: float) -> Facts:
    """Facts whose magnitudes are narrowed to what the interval allows."""
    least = low if low > -high else -high
    greatest = high if high > -low else -low
    if least > 0 and (octaves := -math.log2(least) if least < 1 else 0.0) < below:
        below = octaves
    if (octaves := math.log2(greatest) if greatest > 1 else 0.0) < above:
        above = octaves
    return Facts(low, high, nan, below, above)
