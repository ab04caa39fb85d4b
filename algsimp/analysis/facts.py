"""What is known about each node's values: an interval, whether NaN can occur, and their magnitude."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.node import FLOAT64, DType, Node, walk
from algsimp.ir.program import Spec

INF = math.inf
USUAL_MAGNITUDE = {4: 1e6, 8: 1e30}
"""By item size: a regrouped product must stay in range for inputs between this and its reciprocal."""


class Limits(NamedTuple):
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
        return max(self.low, -self.high, 0.0)

    @property
    def greatest(self) -> float:
        return max(-self.low, self.high)

    @property
    def octaves(self) -> float:
        return max(self.below, self.above)

    def negated(self) -> Facts:
        return Facts(-self.high, -self.low, self.nan, self.below, self.above)


class FactTable(dict[Node, Facts]):
    """Facts by node, worked out on demand. They hold everywhere: no branch or output adds any."""

    def __init__(self, inputs: Mapping[str, Spec], *, usual_inputs: bool = True) -> None:
        self._inputs, self._usual_inputs = inputs, usual_inputs

    def __missing__(self, root: Node) -> Facts:
        if all(map(self.__contains__, root.args)):
            self[root] = self._derive(root)
        else:
            for node in walk([root], stop=self):
                if node not in self:
                    self[node] = self._derive(node)
        return self[root]

    def _derive(self, node: Node) -> Facts:
        if node.op == "constant":
            return _of_constant(node)
        if node.op == "input":
            return self._of_input(node)
        args = [self[arg] for arg in node.args]
        if node.dtype.kind != "f":
            return _of_integers(node, args)
        if node.op in _SELECTING:
            return _capped(*_SELECTING[node.op](node, *args))
        low, high, nan, below, above = _COMPUTING.get(node.op, _tabled)(node, *args)
        eps, tiny, top, _ = limits(node.dtype)
        slack = 4 * eps if node.operator.rounds else eps
        low = -INF if low != low else min(low, top) - abs(min(low, top)) * slack
        high = INF if high != high else max(high, -top) + abs(max(high, -top)) * slack
        low = -INF if low < -top else 0.0 if 0 < low < tiny else low
        high = INF if high > top else 0.0 if -tiny < high < 0 else high
        return _capped(max(low, node.operator.image[0]), min(high, node.operator.image[1]), nan, below, above)

    def _of_input(self, node: Node) -> Facts:
        declared = self._inputs[node.name].range if node.name in self._inputs else None
        low, high = declared or (-INF, INF)
        if node.dtype.kind != "f":
            least, most = _integer_bounds(node.dtype)
            return _capped(max(low, least), min(high, most), False, 0.0, INF)
        if node.dtype.itemsize < 8:
            with np.errstate(all="ignore"):
                low, high = min(low, float(node.dtype.type(low))), max(high, float(node.dtype.type(high)))
        usual = math.log2(USUAL_MAGNITUDE.get(node.dtype.itemsize, INF)) if self._usual_inputs else INF
        below = max(usual, -math.log2(max(-low, high) or 1))
        return _capped(low, high, declared is None, below, max(usual, math.log2(max(low, -high, 1))))


def may_cancel(first: Facts, second: Facts) -> bool:
    """Whether adding them can lose more than three bits."""
    if (first.low >= 0 and second.low >= 0) or (first.high <= 0 and second.high <= 0):
        return False
    return not (first.least >= 1.125 * second.greatest or second.least >= 1.125 * first.greatest)


def _capped(low: float, high: float, nan: bool, below: float, above: float) -> Facts:
    least, greatest = max(low, -high), max(-low, high)
    if least > 0:
        below = min(below, -math.log2(min(least, 1)))
    return Facts(low, high, nan, below, min(above, math.log2(max(greatest, 1))))


def _integer_bounds(dtype: DType) -> tuple[float, float]:
    return (0.0, 1.0) if dtype.kind == "b" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))


def _of_constant(node: Node) -> Facts:
    if not node.shape:
        value = float(node.value)
        if value != value:
            return Facts(-INF, INF)
        return _capped(value, value, False, INF if value else 0.0, INF)
    known = node.value[~np.isnan(node.value)].astype(float)
    if not known.size:
        return Facts(-INF, INF)
    below = -math.log2(np.abs(known).min(where=known != 0, initial=1))
    return _capped(float(known.min()), float(known.max()), known.size < node.value.size, below, INF)


def _of_integers(node: Node, args: list[Facts]) -> Facts:
    low, high = _integer_bounds(node.dtype)
    derive = _SELECTING.get(node.op) or (_COMPUTING[node.op] if node.op in _ON_INTEGERS else None)
    if node.op == "size":
        low = 0.0
    elif derive and node.dtype.kind != "b":
        exact = derive(node, *args)
        if max(low, -(2.0**53)) <= exact.low and exact.high <= min(high, 2.0**53):  # nothing wraps
            low, high = exact.low, exact.high
    return _capped(low, high, False, 0.0, INF)


def _add(node: Node, a: Facts, b: Facts) -> Facts:
    nan = a.nan or b.nan or (a.high == INF and b.low == -INF) or (a.low == -INF and b.high == INF)
    below = min(a.below or b.below, b.below or a.below)
    if node.dtype.kind == "f" and may_cancel(a, b):
        below = max(below, -math.log2(limits(node.dtype).eps))
    return Facts(a.low + b.low, a.high + b.high, nan, below, max(a.above, b.above) + 1)


def _subtract(node: Node, a: Facts, b: Facts) -> Facts:
    difference = _add(node, a, b.negated())
    return difference._replace(high=0.0) if is_max_shifted(node) else difference


def is_max_shifted(node: Node) -> bool:
    """Whether it is `x - max(x)`, with the maximum lined up against `x`."""
    if node.op != "subtract":
        return False
    x, peak = node.args
    if peak.op == "clip" and peak.args[2].number == limits(FLOAT64 if x.dtype.kind != "f" else x.dtype).max:
        peak = peak.args[0]
    if peak.op == "maximum":
        return x in peak.args
    return peak.op == "max" and peak.args[0] is x and (peak.attr("keepdims") or not peak.shape)


def _multiply(node: Node, a: Facts, b: Facts) -> Facts:
    if node.op == "multiply" and node.args[0] is node.args[1]:
        return _square(node, a)
    corners = [x * y if x and y else 0.0 for x in a[:2] for y in b[:2]]
    nan = a.nan or b.nan or (a.greatest == INF and not b.least) or (b.greatest == INF and not a.least)
    return Facts(min(corners), max(corners), nan, a.below + b.below, a.above + b.above)


def _square(node: Node, a: Facts) -> Facts:
    return Facts(a.least * a.least, a.greatest * a.greatest, a.nan, 2 * a.below, 2 * a.above)


def _reciprocal(node: Node, a: Facts) -> Facts:
    if a.least:
        return Facts(1 / a.high, 1 / a.low, a.nan, a.above, a.below)
    # A zero may have either sign, unless it comes from an operator that only gives +0.
    if node.args[-1].op in ("square", "absolute", "exp", "hypot") and a.high > 0:
        return Facts(1 / a.high, INF, a.nan, a.above, a.below)
    return Facts(-INF, INF, a.nan, a.above, a.below)


def _absolute(node: Node, a: Facts) -> Facts:
    return Facts(a.least, a.greatest, a.nan, a.below, a.above)


def _raised(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        return INF


def _power(node: Node, a: Facts, b: Facts) -> Facts:
    whole = b.low == b.high and b.low.is_integer()
    fraction = b.low == b.high and not whole
    corners = [_raised(x, y) for x in (a.least, a.greatest) for y in b[:2]]
    low, high = min(corners), max(corners)
    signed = a.low < 0 or (a.low == 0 and b.low < 0)
    if signed and not fraction and not (whole and b.low % 2 == 0):
        low = -high
    reach = max(a.octaves, 1e-9) * b.greatest if b.greatest else 0.0
    return Facts(low, high, a.nan or b.nan or (a.low < 0 and not whole), reach, reach)


def _tabled(node: Node, *args: Facts) -> Facts:
    """From the operator's slope, domain and image."""
    operator, a = node.operator, args[0]
    (low, high), (start, end) = operator.image, operator.domain
    nan = any(arg.nan for arg in args) or a.low < start or a.high > end
    if operator.slope:
        with np.errstate(all="ignore"):
            ends = operator.evaluate(np.array([min(max(x, start), end) for x in a[:2]])).tolist()
        low, high = ends[:: operator.slope]
    else:
        nan = nan or operator.name not in ("arctan2", "hypot")
    if operator.name in ("sqrt", "cbrt"):
        return Facts(low, high, nan, a.below / 2, a.above / 2)
    reach = max(-math.log2(limits(node.dtype).eps), *[arg.octaves for arg in args])
    if operator.name in ("log", "log2", "log10"):
        reach = -math.log2(limits(node.dtype).eps)
    below = INF if operator.name in _DECAYING else reach
    return Facts(low, high, nan, below, INF if operator.name in _GROWING else reach)


_DECAYING = ("exp", "exp2", "erfc", "sigmoid", "logaddexp", "logaddexp2", "ldexp", "spacing", "nextafter")
_GROWING = ("exp", "exp2", "expm1", "sinh", "ldexp")


def _wave(node: Node, a: Facts) -> Facts:
    function, phase = (math.sin, 0.5) if node.op == "sin" else (math.cos, 0.0)
    low, high = -1.0, 1.0
    if a.greatest < 1e6:
        peaks = range(
            math.ceil(a.low / math.pi - phase - 1e-9), math.floor(a.high / math.pi - phase + 1e-9) + 1
        )
        values = [function(a.low), function(a.high), *[1.0 - 2 * (k % 2) for k in peaks[:2]]]
        low, high = min(values), max(values)
    below = max(-math.log2(limits(node.dtype).eps), a.below if node.op == "sin" else 0)
    return Facts(low, high, not a.finite, below, 0.0)


def _tan(node: Node, a: Facts) -> Facts:
    ends = (math.tan(a.low), math.tan(a.high)) if a.greatest < 1.57 else (-1e19, 1e19)
    return Facts(*ends, not a.finite, max(a.below, 64), INF)


def _cosh(node: Node, a: Facts) -> Facts:
    return Facts(math.cosh(min(a.least, 700)), math.cosh(a.greatest) if a.greatest < 700 else INF, a.nan)


def _hypot(node: Node, a: Facts, b: Facts) -> Facts:
    ends = math.hypot(a.least, b.least), math.hypot(a.greatest, b.greatest)
    return Facts(*ends, a.nan or b.nan, max(a.below, b.below), max(a.above, b.above) + 1)


def _logaddexp(node: Node, a: Facts, b: Facts) -> Facts:
    return Facts(max(a.low, b.low), max(a.high, b.high) + 1, a.nan or b.nan)


def _summed(node: Node, a: Facts, count: float | None) -> Facts:
    """A sum of `count` such values; of any number if None."""
    most = 2.0**48 if count is None else count
    drift = 1 + min(most * limits(node.dtype).eps, 1)
    low = a.low * most * drift if a.low < 0 else a.low * (count is not None and min(most, 1))
    high = a.high * most * drift if a.high > 0 else a.high * (count is not None and min(most, 1))
    return Facts(low, high, not a.finite, a.below, a.above + math.log2(min(max(most, 1), 2**24)))


def reduced_count(node: Node) -> int | None:
    """How many values each result of a reduction combines, if that is known."""
    shape, axes = node.args[0].shape, node.attr("axis")
    if not shapes.has_rank(shape):
        return None
    if 0 in (extents := tuple(shape[k] for k in axes)):
        return 0
    return math.prod(map(int, extents)) if shapes.is_concrete(extents) else None


def _mean(node: Node, a: Facts) -> Facts:
    count = reduced_count(node)
    total = _summed(node, a, count)
    low, high = (-INF, INF) if total.greatest > limits(node.dtype).max else (2 * a.low, 2 * a.high)
    low, high = (a.low / 2 if a.low >= 0 else low), (a.high / 2 if a.high <= 0 else high)
    return Facts(low, high, total.nan or not count, a.below, a.above)


def _matmul(node: Node, a: Facts, b: Facts) -> Facts:
    inner = node.args[0].shape[-1]
    return _summed(node, _multiply(node, a, b), inner if isinstance(inner, int) else None)


def _either(node: Node, *args: Facts) -> Facts:
    low, high, nan, below, above = zip(*args, strict=True)
    return Facts(min(low), max(high), any(nan), max(below), max(above))


def _extreme(pick: Callable[[float, float], float]) -> Callable[..., Facts]:
    return lambda node, a, b: _either(node, a, b)._replace(low=pick(a.low, b.low), high=pick(a.high, b.high))


def _first(node: Node, a: Facts, *others: Facts) -> Facts:
    return a


_COMPUTING: dict[str, Callable[..., Facts]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": lambda node, a, b: _multiply(node, a, _reciprocal(node, b)),
    "square": _square,
    "reciprocal": _reciprocal,
    "power": _power,
    "astype": _first,
    "sin": _wave,
    "cos": _wave,
    "tan": _tan,
    "cosh": _cosh,
    "hypot": _hypot,
    "logaddexp": _logaddexp,
    "sum": lambda node, a: _summed(node, a, reduced_count(node)),
    "mean": _mean,
    "prod": lambda node, a: Facts(0.0 if a.low >= 0 else -INF, INF),
    "matmul": _matmul,
}
_ON_INTEGERS = ("add", "subtract", "multiply", "square")

# These return an operand's value, perhaps with another sign, so nothing is rounded.
_SELECTING: dict[str, Callable[..., Facts]] = {
    "negative": lambda node, a: a.negated(),
    "absolute": _absolute,
    "maximum": _extreme(max),
    "minimum": _extreme(min),
    "clip": lambda node, a, low, high: _extreme(min)(node, _extreme(max)(node, a, low), high),
    "where": lambda node, test, a, b: _either(node, a, b),
    **dict.fromkeys(("fmax", "fmin", "concatenate"), _either),
    **dict.fromkeys(("keep", "max", "min", "broadcast_to", "broadcast_like"), _first),
    **dict.fromkeys(("reshape", "transpose", "getitem"), _first),
}
