"""Tests a proposed form against the part that it would replace.

Expanding opens written differences and makes new denominators, which the later check of the whole program
is too lenient to judge.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from algsimp.analysis.facts import Facts, limits
from algsimp.contract.accuracy import AccuracyCheck
from algsimp.ir.interpret import compute, evaluate_nodes
from algsimp.ir.node import Array, Node, walk

_STARTS = 24
"""The points from which zeros are sought. A few reach each of a textbook polynomial's roots."""
_FIRST_STEP = 0.25
"""From a start to the secant method's second point. Any moderate distance will do."""
_MOST_SECANT_STEPS = 60
"""Enough for the slow approach to a double root."""
_NEIGHBOURS = 3
"""The floats on each side of a root that are tried with it."""
_START_REACH = 8.0
"""The search for roots starts within this of zero, where the ranges allow."""


def is_accurate(
    root: Node, form: Node, leaves: Mapping[Node, Facts], *, strict: bool, non_finite: bool
) -> bool:
    """Whether `form` passes the accuracy check against `root`.

    A `strict` check takes the leaves as exact, so an exact difference must stay as good.
    """
    check = AccuracyCheck([root], leaves, exact_inputs=strict, non_finite=non_finite)
    return not check.failures(root, form).any()


def loses_value(old: Array, new: Array) -> Array:
    """Where `new` is not finite, though `old` is."""
    return np.asarray(np.isfinite(old) & ~np.isfinite(new))


def vanishes(old: Array, new: Array) -> Array:
    """Where `new` has lost its value, or has become zero."""
    return np.asarray(loses_value(old, new) | (np.isfinite(old) & (old != 0) & (new == 0)))


def changes_sign(old: Array, new: Array) -> Array:
    """Where `new` has lost its value, or has another sign. Zero is a sign of its own."""
    return np.asarray(loses_value(old, new) | (np.isfinite(old) & (np.sign(old) != np.sign(new))))


def harms_near_zeros(
    root: Node,
    form: Node,
    critical: Node,
    leaves: Mapping[Node, Facts],
    harm: Callable[[Array, Array], Array],
    *,
    subnormals: bool,
) -> bool:
    """Whether `harm` holds of the values of `root` and `form` at some float around a zero of `critical`.

    Without `subnormals`, the floats around 0 are small enough to vanish in a sum, but not in a product.
    """
    for moving in (node for node in walk([critical], stop=leaves) if node in leaves):
        points = _points(leaves)
        low, high = leaves[moving][:2]
        tried = _around(_zeros(critical, moving, points))
        if not subnormals:
            eps, tiny, _, _ = limits(moving.dtype)
            tried = np.where(abs(tried) < tiny, np.sign(tried) * eps**2, tried).astype(moving.dtype)
        points[moving] = tried
        if (harm(*_values([root, form], points)) & (low <= tried) & (tried <= high)).any():
            return True
    return False


def is_finite_at_zeros(root: Node, form: Node, zeros: Sequence[Node], leaves: Mapping[Node, Facts]) -> bool:
    """Whether `form` is finite wherever `root` is, with each pair of the leaves `zeros` made zero."""
    if not all(node in leaves for node in zeros):
        return False
    for pair in itertools.combinations(zeros, 2):
        points = _points(leaves) | {leaf: np.zeros((), leaf.dtype) for leaf in pair}
        if loses_value(*_values([root, form], points)).any():
            return False
    return True


def _points(leaves: Mapping[Node, Facts]) -> dict[Node, Array]:
    return {node: _starts(k, *facts[:2]).astype(node.dtype) for k, (node, facts) in enumerate(leaves.items())}


@functools.lru_cache(maxsize=256)
def _starts(seed: int, low: float, high: float) -> Array:
    low, high = max(low, min(high, 0) - _START_REACH), min(high, max(low, 0) + _START_REACH)
    return low + (high - low) * np.random.default_rng(seed).random(_STARTS)


def _zeros(node: Node, moving: Node, points: Mapping[Node, Array]) -> Array:
    """Values of `moving` at which the node is zero, by the secant method. Elsewhere, where it stopped."""
    previous = points[moving]
    current = previous + previous.dtype.type(_FIRST_STEP)
    [previous_value] = _values([node], points)
    for _ in range(_MOST_SECANT_STEPS):
        [value] = _values([node], {**points, moving: current})
        step = value * ((current - previous) / (value - previous_value))
        step = np.where(np.isfinite(step), step, 0)
        if not step.any():
            break
        previous, previous_value, current = current, value, current - step
    return np.asarray(current)


def _around(values: Array) -> Array:
    """The values and the floats next to them, as the rows of one array."""
    rows = [values]
    for _ in range(_NEIGHBOURS):
        rows = [np.nextafter(rows[0], -np.inf), *rows, np.nextafter(rows[-1], np.inf)]
    return np.array(rows)


def _values(roots: Sequence[Node], points: Mapping[Node, Array]) -> list[Array]:
    values = evaluate_nodes(roots, compute, dict(points), keep=True)
    return [values[root] for root in roots]
