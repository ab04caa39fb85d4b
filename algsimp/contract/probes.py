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

import numpy as np

from algsimp.analysis.facts import USUAL_MAGNITUDE, Facts, reduced_count
from algsimp.ir import shapes
from algsimp.ir.interpret import compute
from algsimp.ir.node import Array, DType, Node, label_digest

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
_MAY_BE_NEGATIVE, _SCALES, _IGNORES_ENDS = _PLACES % 2 == 0, _PLACES % 5, _PLACES % 7 < 5
_JUST_MISSES = (_PLACES % 4 >= 2) & (_LITERALS.stop > _PLACES)
_GAP_EXPONENTS = np.resize([0.3, 0.5, 0.7], POINTS)
_SEEDS = 251
"""There are this many sets of points, which are cached. It is prime, so that digests spread over them."""
_FIRST_SEED = 10
"""Lower seeds are for the draws that all inputs share."""
_AT_EACH_END = 0.15
"""The share of points that lie at each end of a declared range, where poles and edges tend to be."""
_NARROW_MAGNITUDE = 100.0
"""The usual magnitude of integers and float16."""
_UNKNOWN_COUNT = 4
"""The length of an axis whose extent is named."""


def uniform(seed: int, shape: tuple[int, ...]) -> Array:
    """Seeded draws from [0, 1). Importing `numpy.random` for them would take longer than most searches."""
    words = np.frombuffer(random.Random(seed).randbytes(4 * math.prod(shape)), "<u4")
    return words.reshape(shape) / 2**32


@functools.cache
def _random(seed: int) -> Array:
    return uniform(seed, (3, POINTS))


@functools.cache
def _almost_one(seed: int, dtype: DType) -> Array:
    """Factors near 1, which make half of the points at another input or a literal just miss it."""
    gap = np.finfo(dtype).eps ** _GAP_EXPONENTS if dtype.kind == "f" else 0
    return np.asarray(1 + (_random(seed)[2] - 0.5) * gap * _JUST_MISSES)


@functools.lru_cache(maxsize=1024)
def _draws(seed: int) -> Array:
    return np.where(_SHARED_POINTS > _PLACES, _random(0), _random(seed))


def _usual(dtype: DType) -> float:
    return USUAL_MAGNITUDE.get(dtype.itemsize * (dtype.kind == "f"), _NARROW_MAGNITUDE)


@functools.lru_cache(maxsize=1024)
def _unbounded_points(seed: int, dtype: DType) -> Array:
    (pick, spread, sign), usual = _draws(seed), _usual(dtype)
    sign = np.where((sign < 0.5) & _MAY_BE_NEGATIVE, -1.0, 1.0)
    corners = np.array([0, 1, usual, 1 / usual, usual, 1 / usual, 0.5, 2])[(pick * 8).astype(int)]
    reach = np.array([usual, 2, 2, 100, usual])[_SCALES]
    values = sign * np.where(_SCALES == 4, corners, reach ** (2 * spread - 1))
    values[_WHOLES] = (sign * np.maximum(np.floor(pick * 5) - 1, 0))[_WHOLES]
    values[:2], values[4:6] = (0, 1), (usual, 1 / usual)
    return np.asarray(values * _almost_one(seed, dtype))


@functools.lru_cache(maxsize=1024)
def _shares_of_range(seed: int) -> Array:
    """How far along an input's range each point lies, from 0 to 1."""
    pick, spread, _ = _draws(seed)
    return np.where(pick < _AT_EACH_END, 0, np.where(pick > 1 - _AT_EACH_END, 1, spread))


@functools.lru_cache(maxsize=1024)
def _points(seed: int, dtype: DType, low: float, high: float, non_finite: bool) -> Array:
    """All but the literals' points."""
    usual, values = _usual(dtype), _unbounded_points(seed, dtype)
    if low > -np.inf or high < np.inf:
        low, high = max(low, -usual * max(1, -high)), min(high, usual * max(1, low))
        share, nudge = _shares_of_range(seed), _almost_one(seed, dtype)
        inside = np.where(share == 1, high, low + share * (high - low)) * nudge
        inside = np.minimum(np.maximum(inside, low), high)
        values = np.where((low <= values) & (values <= high) & _IGNORES_ENDS, values, inside)
    elif non_finite and dtype.kind == "f":
        pick, spread, sign = _draws(seed)
        infinity = np.where((sign < 0.5) & _MAY_BE_NEGATIVE, -np.inf, np.inf)
        is_special = (pick < 0.5) & (_PLACES >= POINTS - _NON_FINITE_POINTS)
        values = np.where(is_special, np.where(spread < 0.2, np.nan, infinity), values)
    return np.asarray(values)


def seed_of(node: Node) -> int:
    """A seed for random values that belong to the node."""
    return _FIRST_SEED + node.digest % _SEEDS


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
        self._seeds: dict[Node, int] = {}
        numbers = {float(abs(node.number)) for node in order if node.number is not None}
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
        # Inputs take the sets of points in turn, so that no two are equal everywhere.
        seed = self._seeds.setdefault(node, _FIRST_SEED + len(self._seeds) % _SEEDS)
        if node.dtype.kind != "c":
            return self._reals(seed, node.dtype, *self._leaves[node][:2])
        part = np.finfo(node.dtype).dtype
        values = self._reals(seed, part, -math.inf, math.inf).astype(node.dtype)
        imaginary = self._reals(seed + _SEEDS, part, -math.inf, math.inf)
        values.imag = np.where(_PLACES[self.chosen] % 4 == 1, 0, imaginary)
        return values

    def evaluate(self, node: Node, operands: list[Array]) -> Array:
        """The node's value at each point, in the precision of its operands."""
        if node.operator.kind == "elementwise":
            return evaluate_elementwise(node, operands)
        return _evaluate_on_filled(node, operands, self.chosen)

    def _reals(self, seed: int, dtype: DType, low: float, high: float) -> Array:
        values = _points(seed, dtype, low, high, self._non_finite).copy()
        near = self._literals[(_random(seed)[0, _LITERALS] * len(self._literals)).astype(int)]
        near *= _almost_one(seed, dtype)[_LITERALS]
        np.copyto(values[_LITERALS], near, where=(low <= near) & (near <= high))
        return values[self.chosen].astype(dtype)


def is_call(node: Node) -> bool:
    """Whether it is a function that algsimp only calls."""
    return "function" in node.operator.attributes


def stand_in(node: Node, operands: Sequence[Array]) -> Array:
    """Takes the place of a function that may be slow, or need real shapes: a mean of the operands, with
    weights that are the function's own."""
    weights = np.resize(
        0.5 + _random(_FIRST_SEED + label_digest((node.op, node.attrs)) % _SEEDS)[0], len(operands)
    )
    total = np.asarray(sum(float(weight) * x for weight, x in zip(weights, operands, strict=True)))
    total = total if node.dtype.kind == "c" else total.real
    is_wide = total.dtype.char in "gG" and node.dtype.kind in "fc"
    return total if is_wide else total.astype(node.dtype)


def evaluate_elementwise(node: Node, operands: list[Array]) -> Array:
    if not (node.attrs or node.operator.special or node.op == "power"):
        return np.asarray(node.operator.evaluate(*operands))
    if is_call(node):
        return stand_in(node, operands)
    if node.op == "power":
        return np.asarray(np.power(operands[0], operands[1] if node.dtype.kind in "fc" else abs(operands[1])))
    if node.op == "astype" and node.dtype.kind in "fc" and operands[0].dtype.char in "gG":
        return np.asarray(operands[0], np.clongdouble if node.dtype.kind == "c" else np.longdouble)
    if node.operator.special:  # SciPy has no long double loops
        operands = [x.astype({"g": "d", "G": "D"}.get(x.dtype.char, x.dtype), copy=False) for x in operands]
    return np.asarray(compute(node, operands))


def _evaluate_on_filled(node: Node, operands: list[Array], chosen: slice) -> Array:
    """The value of an operation that combines or moves elements, on arrays filled with one value."""
    kind, x = node.operator.kind, operands[0]
    if node.op == "concatenate":
        part = (_random(1)[1, chosen] * len(operands)).astype(int)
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
    if node.op != "einsum":
        return node.args[0].shape[-1:]
    sources, result = node.attr("subscripts").split("->")
    extents = dict(zip(sources.replace(",", ""), (dim for x in node.args for dim in x.shape), strict=True))
    return tuple(dim for letter, dim in extents.items() if letter not in result)


def _count(extents: shapes.Shape) -> int:
    return math.prod(dim if isinstance(dim, int) else _UNKNOWN_COUNT for dim in extents)


def _times(x: Array, count: int) -> Array:
    return np.asarray(x * np.asarray(count).astype(float if x.dtype.kind in "fc" else x.dtype), x.dtype)
