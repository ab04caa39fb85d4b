"""The points at which a rule is tested.

An array's last axis runs over the points, and the one before it over repeated runs. In a rule with a
reduction, the tensor's own two axes come before these.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from algsimp.analysis.facts import Facts
from algsimp.ir.node import BOOL, Array, DType, Node, constant, real_dtype, walk
from algsimp.rewrite.rulebook.match import dtype_of
from algsimp.rewrite.rulebook.predicates import Predicate
from algsimp.rewrite.rulebook.rule import Rule

_GRID_POINTS, _RANDOM_POINTS, _TENSOR_POINTS = 1800, 400, 96
"""A scalar rule gets a grid of the simplest values and some random points; one with a reduction gets random
tensors. They are few because a user's rules are tested each time that they are loaded."""
_SIMPLE = (1, 2, 0, -1, -2, math.nan, math.inf, -math.inf, -0.0, 3, -3, 0.5, -0.5, 4, 0.25, 0.1, -0.1, 1.5)
_MAGNITUDES = (10, 0.75, 2.5, 5, 7, 0.3, 0.9, 8, 16, 20, 0.01, 100, 700, 1e-5, 1e5, 1e-17, 1e17, 1e30)
_ROOTS = (math.pi / 2, math.pi, 1.5 * math.pi, 2 * math.pi, math.sqrt(2), math.sqrt(3), math.e, math.log(2))
"""Where common terms have a zero or a pole."""


class Layout(NamedTuple):
    """Square tensors, reduced along their rows. With an extent of 0, plain numbers."""

    extent: int = 0
    keepdims: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.extent, self.extent) if self.extent else ()

    def reduce(self, function: Callable[..., object], value: Array, keepdims: bool) -> Array:
        """Reduces along the rows, after broadcasting the operand to the shape that the matched one had."""
        whole = np.broadcast_to(value, self.shape + value.shape[-2:])
        return np.asarray(function(whole, axis=1, keepdims=keepdims or self.keepdims))

    @staticmethod
    def anywhere(mask: Array) -> Array:
        """For each point, whether any element is set."""
        return np.asarray(mask.reshape(-1, mask.shape[-1]).any(0))

    def __str__(self) -> str:
        return f"reducing with axis=1, keepdims={self.keepdims}" if self.extent else ""


class Sample(NamedTuple):
    """The values of a rule's variables at `size` points."""

    values: dict[Node, Array]
    dtype: DType
    layout: Layout
    size: int
    complexity: Array
    """How hard each point is to read."""
    unguarded: Array
    """The points at which no variable of the right side is infinite, which a call's guard would notice."""


class Trial(NamedTuple):
    """Both sides of a rule on one sample. The masks have one entry for each point."""

    sample: Sample
    left: Array
    right: Array
    tested: Array
    wrong: Array
    hidden: Array
    """The rule turns what is not a number into one. No tier but `exact` speaks of these points."""


def layouts(rule: Rule) -> list[Layout]:
    """The layouts in which to test a rule."""
    reduces = any(node.operator.kind == "reduction" for node in walk([rule.left]))
    return [Layout(2, True), Layout(2, False), Layout(3, True)] if reduces else [Layout()]


def admits(predicate: Predicate, values: Array) -> Array:
    """Which values a node may take once the predicate is proved of it. Bounds say nothing of NaN."""
    if predicate.name in ("shifted", "exponential"):
        return ~(values > 0 if predicate.name == "shifted" else values <= 0)
    if values.dtype.kind == "c":
        if predicate.name == "!=":
            return np.asarray(values != predicate.bound)
        return admits(predicate, abs(values))
    test, node = predicate.test(), constant(1, values.dtype)
    of_nan = predicate.name not in ("finite", "power_of_two", "whole", "even")
    verdicts = [test(node, Facts(x, x, False, 0, 0)) if x == x else of_nan for x in values.ravel().tolist()]
    return np.array(verdicts, bool).reshape(values.shape)


@functools.lru_cache(maxsize=512)
def _pool(
    dtype: DType, literals: tuple[float, ...], predicates: tuple[Predicate, ...], *, zeros: bool
) -> Array:
    """A variable's values, simplest first. `literals` are the numbers in the rule."""
    if dtype == BOOL:
        return np.array([True, False])
    if dtype.kind == "c":
        values = _complex_pool(_pool(real_dtype(dtype), literals, (), zeros=zeros))
        return _admitted(values, predicates)
    near = [
        x * scale + shift
        for x in literals
        for scale, shift in ((1, 0), (1, 1), (1, -1), (2, 0), (0.5, 0), (0.999, 0), (1.001, 0))
    ]
    between = [(x + y) / 2 for x, y in itertools.pairwise(literals)]
    inner = [y * scale for x in literals for y in (x**0.5, math.log(x), 1 / x) for scale in (0.9, 1.1)]
    generator = np.random.default_rng(0)
    numbers = [
        *near,
        *between,
        *_MAGNITUDES,
        *generator.uniform(0, 4, 12),
        *10 ** generator.uniform(-4, 4, 8),
        *_ROOTS,
        *inner,  # which take a square, an exponential or a reciprocal to either side of a landmark
    ]
    if dtype.kind == "f":
        info = np.finfo(dtype)
        numbers += map(float, (1 + info.eps, 1 - info.epsneg, info.max, info.tiny, info.smallest_subnormal))
        numbers += [float(info.max) ** 0.75, float(info.tiny) ** 0.75, 2.0 ** (info.maxexp - 2)]
        simple = [x for x in _SIMPLE if zeros or str(x) != "-0.0"]
        values = np.array([*simple, *(sign * x for x in numbers if x for sign in (1, -1))], dtype)
    else:
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        edges = [
            high,
            low,
            high - 1,
            low + 1,
            high // 2 + 1,
            high // 3,
            math.isqrt(high) + 1,
            8 * dtype.itemsize,
        ]
        whole = [int(sign * x) for x in (*_SIMPLE, *numbers) if math.isfinite(x) for sign in (1, -1)]
        ordered = dict.fromkeys([*whole[:12], *edges, *whole])
        values = np.array([x for x in ordered if low <= x <= high], dtype)
    return _admitted(values, predicates)


def _complex_pool(reals: Array) -> Array:
    """Points in every quadrant, on both sides of each axis where cuts lie, and more than one turn from it."""
    near_origin = [(x, y) for y in (1, -1, 2, -0.5, 4, -7) for x in (1, -1, -2, 0.5)]
    on_cuts = [(x, side) for x in (-1, 2, -2, 0.5, 1, 0) for side in (0.0, -0.0, 1e-9, -1e-9)]
    pairs = [pair for both in zip(near_origin, on_cuts, strict=True) for pair in both]
    pairs += [(y, x) for x, y in on_cuts]
    pairs += zip(reals, np.random.default_rng(2).permutation(reals), strict=True)
    return np.array(pairs, reals.dtype).view(np.result_type(reals, np.complex64))[:, 0]


def _admitted(values: Array, predicates: tuple[Predicate, ...]) -> Array:
    for predicate in predicates:
        values = values[admits(predicate, values)]
    return values


@functools.lru_cache(maxsize=64)
def _draws(variables: int, shape: tuple[int, ...]) -> Array:
    """Fractions of each variable's pool. Some favour simple values, and some repeat the first variable's."""
    count = _TENSOR_POINTS if shape else _RANDOM_POINTS
    draws = np.random.default_rng(1).random((variables, *shape, 1, count))
    draws[..., ::2] *= 0.25
    draws[..., ::6] *= 0.2
    draws[1:, ..., ::7] = draws[:1, ..., ::7]
    return draws


def sample(rule: Rule, dtype: DType, layout: Layout) -> Sample:
    """The points for a rule, at which each variable meets the conditions that are about it alone."""
    parts = walk([rule.left, rule.right])
    variables = [node for node in parts if node.op == "input"]
    numbers = [float(abs(node.number)) for node in parts if node.op == "constant"]
    bounds = [predicate.bound for predicate, _ in rule.conditions]
    literals = tuple(sorted({abs(x) for x in (*numbers, *bounds) if math.isfinite(x)} - {0, 1, 2}))
    side = 0 if layout.extent else int(_GRID_POINTS ** (1 / max(len(variables), 1)))
    grid = np.arange(side ** len(variables) if side else 0)
    draws = _draws(len(variables), layout.shape)
    count, read = len(grid) + draws.shape[-1], set(walk([rule.right]))
    values, complexity, unguarded = {}, np.zeros(count), np.ones(count, bool)
    for k, variable in enumerate(variables):
        predicates = tuple(predicate for predicate, subject in rule.conditions if subject is variable)
        pool = _pool(dtype_of(variable, dtype), literals, predicates, zeros=rule.tier == "exact")
        if not len(pool):
            return Sample({}, dtype, layout, 0, complexity[:0], unguarded[:0])
        index = (draws[k] * len(pool)).astype(int)
        if side:
            index = np.concatenate([[grid // side**k % side % len(pool)], index], -1)
        elif Predicate("scalar") in predicates:
            index = index[0, 0]
        values[variable] = pool[index]
        complexity += index.reshape(-1, count).sum(0)
        if variable in read:
            unguarded &= ~layout.anywhere(np.isinf(values[variable]))
    return Sample(values, dtype, layout, count, complexity, unguarded)
