"""Evaluates programs on awkward sample points, at a cost that does not depend on the arrays' size.

Each point stands for arrays that are filled with one value, so that a reduction or a matrix product is a
formula in that value. A constant array gives each point one element of its diagonal. `miniature` has the
probes that tell an array's elements apart.
"""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from algsimp.analysis.facts import USUAL_MAGNITUDE, Facts, limits, reduced_count
from algsimp.ir import shapes
from algsimp.ir.interpret import compute
from algsimp.ir.node import Array, DType, Node, label_digest, real_dtype
from algsimp.ir.ops.record import REALS

POINTS = 128
"""How many points there are. Enough for each kind below, and few enough that NumPy's calls dominate."""
_SHARED_POINTS = 32
"""The first points, at which all inputs are equal or nearly so."""
_LITERAL_POINTS = 24
"""The next ones, at or near the program's literals."""
_WHOLE_POINTS = 12
"""The next ones, at small whole numbers."""
_NON_FINITE_POINTS = 24
"""The last ones, at which half the inputs are NaN or infinite if that is asked for."""
_LITERALS = slice(_SHARED_POINTS, _SHARED_POINTS + _LITERAL_POINTS)
_WHOLES = slice(_LITERALS.stop, _LITERALS.stop + _WHOLE_POINTS)
_PLACES = np.arange(POINTS)
# The periods of these masks are coprime, so that every combination of them occurs.
_MAY_BE_NEGATIVE, _SCALES, _IGNORES_ENDS = _PLACES % 2 == 0, _PLACES % 5, _PLACES % 7 < 5
_JUST_MISSES = (_PLACES % 4 >= 2) & (_LITERALS.stop > _PLACES)
"""The points that lie near another input or a literal, and not on it."""
_GAP_EXPONENTS = np.resize([0.3, 0.5, 0.7], POINTS)
"""How near, as a power of the dtype's epsilon."""
_AT_EACH_END = 0.15
"""The share of points that lie at each end of a declared range, where poles and edges tend to be."""
_ROW_COUNTS = (16, 64, 256)
"""The sizes of the tables of points. Each input takes a row, and beyond the most, some inputs share one."""
_SEEDS = 251
"""How many seeds nodes have between them. It is prime, so that digests spread over them."""
_LEAST_LITERAL, _GREATEST_LITERAL = 1e-9, 1e30
"""Literals beyond these are guard terms and limits, which inputs do not come near."""
_NARROW_MAGNITUDE = 100.0
"""The usual magnitude of integers and float16."""
_UNKNOWN_COUNT = 4
"""The length of an axis whose extent is named."""


def _uniform(seed: int, shape: tuple[int, ...]) -> Array:
    """Seeded draws from [0, 1). Importing `numpy.random` for them would take longer than most searches."""
    words = np.frombuffer(random.Random(seed).randbytes(4 * math.prod(shape)), "<u4")
    return np.asarray(words.reshape(shape) / 2**32)


@functools.cache
def _random(seed: int) -> Array:
    """One draw for each point."""
    return _uniform(seed, (POINTS,))


def seed_of(node: Node) -> int:
    """A seed for random values that belong to the node."""
    return node.digest % _SEEDS


def _usual(dtype: DType) -> float:
    """The largest magnitude that inputs of the dtype usually have."""
    return USUAL_MAGNITUDE.get(dtype.itemsize * (dtype.kind == "f"), _NARROW_MAGNITUDE)


class _Table(NamedTuple):
    """What the points of any program are made from, with a row for each input."""

    unbounded: Array
    """The points of an input with no range."""
    non_finite: Array
    """The same, with some NaN and infinities."""
    low_weight: Array
    high_weight: Array
    """A point within a range is the sum of its ends with these weights."""
    almost_one: Array
    """The factors by which some of the literals' points just miss."""
    literal: Array
    """Which literal each of the literals' points takes, from 0 to 1."""


@functools.cache
def _table(rows: int, dtype: DType) -> _Table:
    draws, usual = _uniform(_SEEDS, (rows, 4, POINTS)).swapaxes(0, 1), _usual(dtype)
    draws[:3, :, :_SHARED_POINTS] = draws[:3, :1, :_SHARED_POINTS]
    pick, spread, side, miss = draws
    gap = np.finfo(dtype).eps ** _GAP_EXPONENTS if dtype.kind == "f" else 0
    almost_one = 1 + (miss - 0.5) * gap * _JUST_MISSES
    sign = np.where((side < 0.5) & _MAY_BE_NEGATIVE, -1.0, 1.0)
    corners = np.array([0, 1, usual, 1 / usual, usual, 1 / usual, 0.5, 2])[(pick * 8).astype(int)]
    reach = np.array([usual, 2, 2, 100, usual])[_SCALES]
    values = sign * np.where(_SCALES == 4, corners, reach ** (2 * spread - 1))
    values[:, _WHOLES] = (sign * np.maximum(np.floor(pick * 5) - 1, 0))[:, _WHOLES]
    values[:, :3], values[:, 4:6] = (0, 1, -0.0), (usual, 1 / usual)
    values *= almost_one
    is_special = (pick < 0.5) & (_PLACES >= POINTS - _NON_FINITE_POINTS) & (dtype.kind == "f")
    non_finite = np.where(is_special, np.where(spread < 0.2, np.nan, sign * np.inf), values)
    share = np.where(pick < _AT_EACH_END, 0, np.where(pick > 1 - _AT_EACH_END, 1, spread))
    return _Table(
        values,
        non_finite,
        (1 - share) * almost_one,
        share * almost_one,
        almost_one[:, _LITERALS],
        pick[:, _LITERALS],
    )


def usual_part(low: float, high: float, dtype: DType) -> tuple[float, float]:
    """The part of a range that has usual magnitude. A subnormal end only says that zero is left out."""
    usual, tiny = _usual(dtype), limits(dtype).tiny if dtype.kind == "f" and dtype.itemsize > 2 else 0
    first, last = max(low, -usual * max(1, -high)), min(high, usual * max(1, low))
    if 0 < first < tiny and last >= 1 / usual:
        return 1 / usual, last
    if 0 < -last < tiny and first <= -1 / usual:
        return first, -1 / usual
    return first, last


def _points(
    bounds: dict[int, tuple[float, float]], dtype: DType, literals: Array, *, non_finite: bool
) -> Array:
    """The points of several real inputs at once. `bounds` has the range of each, by its row in the table."""
    count = next((size for size in _ROW_COUNTS if size > max(bounds)), _ROW_COUNTS[-1])
    table = _table(count, dtype)
    rows = np.array([row % count for row in bounds])
    ends = [(low, high, *usual_part(low, high, dtype)) for low, high in bounds.values()]
    low, high, first, last = np.array(ends).T[..., None]  # the range, and its part of usual magnitude
    values = (table.non_finite if non_finite else table.unbounded)[rows]
    if any(is_bounded := [pair != REALS for pair in bounds.values()]):
        inside = first * table.low_weight[rows] + last * table.high_weight[rows]
        moves = ~((first <= values) & (values <= last) & _IGNORES_ENDS) & np.array(is_bounded)[:, None]
        np.copyto(values, np.minimum(np.maximum(inside, first), last), where=moves)
    near = literals[(table.literal[rows] * len(literals)).astype(int)] * table.almost_one[rows]
    np.copyto(values[:, _LITERALS], near, where=(low <= near) & (near <= high))
    return np.asarray(values, dtype)


class Probes:
    """Sample points for one program: both signs, tiny and huge magnitudes, zeros, the ends of ranges,
    and inputs equal or close to each other and to the program's literals.

    `leaves` holds the nodes that count as inputs. Every `stride`-th point is used.
    """

    def __init__(
        self, leaves: Mapping[Node, Facts], order: Sequence[Node], stride: int, non_finite: bool
    ) -> None:
        self.chosen: slice | Array = slice(None, None, stride)
        numbers = {float(abs(node.number)) for node in order if node.number is not None}
        sizes = sorted(number for number in numbers if _LEAST_LITERAL < number < _GREATEST_LITERAL) or [1.0]
        literals = np.array([*sizes, *sizes, *(-size for size in sizes), 1.0])
        parts = [*leaves, *(leaf for leaf in leaves if leaf.dtype.kind == "c")]  # then the imaginary parts
        bounds: dict[DType, dict[int, tuple[float, float]]] = {}
        for row, leaf in enumerate(parts):
            bounds.setdefault(real_dtype(leaf.dtype), {})[row] = (
                REALS if leaf.dtype.kind == "c" else leaves[leaf][:2]
            )
        self._inputs: dict[Node, Array] = {}
        for dtype, group in bounds.items():
            points = _points(group, dtype, literals, non_finite=non_finite)[:, self.chosen]
            for row, values in zip(group, points, strict=True):
                if row < len(leaves):
                    self._inputs[parts[row]] = values.astype(parts[row].dtype)
                else:  # a quarter of the points lie on the real axis, where the cuts are
                    self._inputs[parts[row]].imag = np.where(_PLACES[self.chosen] % 4 == 1, 0, values)

    def leaf(self, node: Node) -> Array:
        """The value of an input or a constant at each point."""
        if node in self._inputs:
            return self._inputs[node]
        if not node.shape or not node.value.size:
            return node.value if not node.shape else np.zeros((), node.dtype)
        diagonal = _random(0)[self.chosen]
        return np.asarray(node.value[tuple((diagonal * extent).astype(int) for extent in node.value.shape)])

    def evaluate(self, node: Node, operands: list[Array]) -> Array:
        """The node's value at each point, in the precision of its operands."""
        if node.operator.kind == "elementwise":
            return evaluate_elementwise(node, operands)
        return _evaluate_on_filled(node, operands, self.chosen)


def stand_in(node: Node, operands: Sequence[Array]) -> Array:
    """Takes the place of a function that may be slow, or need real shapes: a mean of the operands, with
    weights that are the function's own."""
    weights = np.resize(0.5 + _random(label_digest((node.op, node.attrs)) % _SEEDS), len(operands))
    total = np.asarray(sum(float(weight) * x for weight, x in zip(weights, operands, strict=True)))
    total = total if node.dtype.kind == "c" else total.real
    is_wide = total.dtype.char in "gG" and node.dtype.kind in "fc"
    return total if is_wide else total.astype(node.dtype)


def evaluate_elementwise(node: Node, operands: list[Array]) -> Array:
    """The value of an elementwise operation, in the precision of its operands."""
    if not (node.attrs or node.operator.special or node.op == "power"):
        return np.asarray(node.operator.evaluate(*operands))
    if node.operator.is_call:
        return stand_in(node, operands)
    if node.op == "power":
        return np.asarray(np.power(operands[0], operands[1] if node.dtype.kind in "fc" else abs(operands[1])))
    if node.op == "astype" and node.dtype.kind in "fc" and operands[0].dtype.char in "gG":
        return np.asarray(operands[0], np.clongdouble if node.dtype.kind == "c" else np.longdouble)
    if node.operator.special:  # SciPy has no long double loops
        operands = [x.astype({"g": "d", "G": "D"}.get(x.dtype.char, x.dtype), copy=False) for x in operands]
    return np.asarray(compute(node, operands))


def _evaluate_on_filled(node: Node, operands: list[Array], chosen: slice | Array) -> Array:
    """The value of an operation that combines or moves elements, on arrays filled with one value."""
    kind, x = node.operator.kind, operands[0]
    if node.op == "concatenate":
        part = (_random(1)[chosen] * len(operands)).astype(int)
        return np.select([part == k for k in range(len(operands))], operands, x.dtype.type(0))
    if node.op == "size":
        return np.asarray(_UNKNOWN_COUNT, node.dtype)
    if kind == "contraction":
        return _times(functools.reduce(np.multiply, operands), _count(_summed_extents(node)))
    if node.op in ("solve", "inv"):  # as with the pseudo-inverse
        order = _count(node.args[0].shape[-1:])
        return np.asarray((operands[1] if node.op == "solve" else 1 / max(order, 1)) / _times(x, order))
    if node.op in ("sum", "prod", "logsumexp"):
        count = reduced_count(node)
        count = _UNKNOWN_COUNT if count is None else count
        if node.op == "logsumexp":
            return np.asarray(x + (math.log(count) if count else -math.inf))
        return _times(x, count) if node.op == "sum" else np.asarray(x ** np.int64(count)).astype(x.dtype)
    return x if kind != "opaque" else stand_in(node, operands)


def _summed_extents(node: Node) -> shapes.Shape:
    """The extents that a contraction sums over."""
    if node.op != "einsum":
        return node.args[0].shape[-1:]
    sources, result = node.attr("subscripts").split("->")
    extents = dict(zip(sources.replace(",", ""), (dim for x in node.args for dim in x.shape), strict=True))
    return tuple(dim for letter, dim in extents.items() if letter not in result)


def _count(extents: shapes.Shape) -> int:
    return math.prod(dim if isinstance(dim, int) else _UNKNOWN_COUNT for dim in extents)


def _times(x: Array, count: int) -> Array:
    """The sum of `count` copies, in the dtype of `x`."""
    return np.asarray(x * np.asarray(count).astype(float if x.dtype.kind in "fc" else x.dtype), x.dtype)
