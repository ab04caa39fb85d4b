"""Evaluates programs on awkward sample points, at a cost that does not depend on the arrays' size.

Each point stands for tensors that are filled with one value, so that a reduction or a matrix product is
a formula in that value. A constant array gives each point one element of its diagonal.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from algsimp.analysis.facts import USUAL_MAGNITUDE, Facts, reduced_count
from algsimp.ir.interpret import compute
from algsimp.ir.node import Array, DType, Node

POINTS = 128
_SHARED, _LITERALS, _SPECIAL = slice(0, 32), slice(32, 56), slice(56, 68)
_UNKNOWN_COUNT = 4
_PLACES = np.arange(POINTS)


@functools.cache
def _random(seed: int) -> Array:
    return np.random.default_rng(seed).random((3, POINTS))


@functools.cache
def _almost_one(seed: int, dtype: DType) -> Array:
    """Half of the points that meet another input or a literal just miss it."""
    gap = np.finfo(dtype).eps ** np.resize([0.3, 0.5, 0.7], POINTS) if dtype.kind == "f" else 0
    return np.asarray(1 + (_random(seed)[2] - 0.5) * gap * ((_PLACES % 4 >= 2) & (_LITERALS.stop > _PLACES)))


@functools.lru_cache(maxsize=1024)
def _points(seed: int, dtype: DType, low: float, high: float, non_finite: bool) -> Array:
    """All but the literals' points. The `_SHARED` ones are the same for every input."""
    pick, spread, sign = np.where(_SHARED.stop > _PLACES, _random(0), _random(seed))
    usual = USUAL_MAGNITUDE.get(dtype.itemsize, 100.0) if dtype.kind == "f" else 100.0
    sign = np.where((sign < 0.5) & (_PLACES % 2 == 0), -1.0, 1.0)
    corners = np.array([0, 1, usual, 1 / usual, usual, 1 / usual, 0.5, 2])[(pick * 8).astype(int)]
    reach = np.array([usual, 2, 2, 100, usual])[_PLACES % 5]
    values = sign * np.where(_PLACES % 5 == 4, corners, reach ** (2 * spread - 1))
    values[_SPECIAL] = (sign * np.maximum(np.floor(pick * 5) - 1, 0))[_SPECIAL]
    values[:2], values[4:6] = (0, 1), (usual, 1 / usual)
    values *= _almost_one(seed, dtype)
    if low > -np.inf or high < np.inf:
        low, high = max(low, -usual * max(1, -high)), min(high, usual * max(1, low))
        inside = np.where(pick < 0.15, low, np.where(pick > 0.85, high, low + spread * (high - low)))
        inside = np.clip(inside * _almost_one(seed, dtype), low, high)
        values = np.where((low <= values) & (values <= high) & (_PLACES % 7 < 5), values, inside)
    elif non_finite and dtype.kind == "f":
        values[-24:] = np.where(pick < 0.5, np.where(spread < 0.2, np.nan, sign * np.inf), values)[-24:]
    return np.asarray(values)


class Probes:
    """Sample points for one program: both signs, tiny and huge magnitudes, zeros, the ends of ranges,
    and inputs equal or close to each other and to the program's literals.

    `leaves` holds the nodes that count as inputs. Every `stride`-th point is used.
    """

    def __init__(
        self, leaves: Mapping[Node, Facts], order: Sequence[Node], stride: int, non_finite: bool
    ) -> None:
        self._leaves, self._non_finite = leaves, non_finite
        self.chosen = slice(None, None, stride)
        numbers = {abs(float(node.value)) for node in order if node.op == "constant" and not node.shape}
        literals = sorted(number for number in numbers if 1e-9 < number < 1e30) or [1.0]
        self._literals = np.array([*literals, *literals, *(-number for number in literals), 1.0])

    def leaf(self, node: Node) -> Array:
        if node not in self._leaves:
            if not node.shape or not node.value.size:
                return node.value if not node.shape else np.zeros((), node.dtype)
            diagonal = _random(1)[0, self.chosen]
            return np.asarray(
                node.value[tuple((diagonal * extent).astype(int) for extent in node.value.shape)]
            )
        seed, (low, high) = 2 + node.digest % 251, self._leaves[node][:2]
        values = _points(seed, node.dtype, low, high, self._non_finite).copy()
        near = self._literals[(_random(seed)[0, _LITERALS] * len(self._literals)).astype(int)]
        near *= _almost_one(seed, node.dtype)[_LITERALS]
        np.copyto(values[_LITERALS], near, where=(low <= near) & (near <= high))
        return values[self.chosen].astype(node.dtype)


def evaluate(node: Node, operands: list[Array], chosen: slice) -> Array:
    """The node's value at each point, in the precision of its operands."""
    kind, x = node.operator.kind, operands[0]
    if kind == "elementwise":
        if node.op == "power":
            return np.asarray(np.power(x, operands[1] if node.dtype.kind == "f" else abs(operands[1])))
        return compute(node, operands)  # type: ignore[no-any-return]
    if node.op == "concatenate":
        part = (_random(1)[1, chosen] * len(operands)).astype(int)
        return np.select([part == k for k in range(len(operands))], operands, x.dtype.type(0))
    if node.op == "size":
        return np.asarray(_UNKNOWN_COUNT, node.dtype)
    if node.op == "matmul":
        inner = node.args[0].shape[-1]
        return _times(x * operands[1], inner if isinstance(inner, int) else _UNKNOWN_COUNT)
    if node.op in ("sum", "prod"):
        count = reduced_count(node)
        count = _UNKNOWN_COUNT if count is None else count
        return _times(x, count) if node.op == "sum" else np.asarray(x ** np.int64(count)).astype(x.dtype)
    return x


def _times(x: Array, count: int) -> Array:
    return np.asarray(x * np.asarray(count).astype(float if x.dtype.kind == "f" else x.dtype), x.dtype)
