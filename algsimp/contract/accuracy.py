"""The accuracy check: a candidate may be no worse than rounding can make the program as written."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from algsimp.analysis.facts import Facts, limits
from algsimp.contract.probes import POINTS, Probes, evaluate
from algsimp.ir.node import FLOAT64, Array, DType, Node, walk

SLACK = 24
"""Below the contract's 32, since the points are a sample."""
_STRICT_SLACK = 10
_RUNS = 8
_NOISE_TABLES = 61
_LARGE_PROGRAM = 5000


@functools.cache
def _noise(dtype: DType) -> Array:
    """Factors that move a value by up to two ulps. The first run is left alone."""
    steps = np.random.default_rng(0).choice([-2, -1, 1, 2], (_NOISE_TABLES, _RUNS, POINTS))
    steps[:, 0] = 0
    return np.asarray(1 + steps * limits(dtype).eps, dtype)


class AccuracyCheck:
    """Compares nodes of a candidate with the nodes under `outputs` that they replace.

    `leaves` holds the nodes that count as inputs. With `non_finite`, the two must also agree on NaN and
    infinities. With `exact_inputs`, only what really rounds is moved, so that a difference which is exact
    as written must stay as good. Call it with floating-point warnings off.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        leaves: Mapping[Node, Facts],
        *,
        non_finite: bool = False,
        exact_inputs: bool = False,
    ) -> None:
        order = walk(outputs, stop=leaves)
        self._leaves, self._non_finite = leaves, non_finite
        self._probes = probes = Probes(leaves, order, 1 if len(order) < _LARGE_PROGRAM else 9, non_finite)
        self._slack = _STRICT_SLACK if exact_inputs else SLACK
        self._plain: dict[Node, Array] = {}
        self._precise: dict[Node, Array] = {}
        self._nudged: dict[Node, Array] = {}
        short: dict[Node, Array] = {}
        for count, node in enumerate(order):
            is_leaf = not node.args or node in leaves
            if is_leaf:
                value = self._plain[node] = probes.leaf(node)
            else:
                value = evaluate(node, [self._nudged[arg] for arg in node.args], probes.chosen)
            rounds = node.dtype.kind == "f" and node.op != "constant" and node.operator.kind != "layout"
            if exact_inputs:  # short numbers that come from short numbers were not rounded
                exact = (value == np.float16(value)) & (
                    True if is_leaf else short[node.args[0]] & short[node.args[-1]]
                )
                short[node], rounds = exact, rounds and not is_leaf
            if rounds:
                moved = value * _noise(node.dtype)[count % _NOISE_TABLES, :, probes.chosen]
                value = np.where(short[node], value, moved) if exact_inputs else moved
            self._nudged[node] = value

    def failures(self, written: Node, candidate: Node) -> Array:
        """The points at which `candidate` is not good enough to stand for `written`."""
        if candidate is written:
            return np.zeros(1, bool)
        runs, have = np.atleast_2d(self._nudged[written]), self._value(candidate)
        if written.dtype.kind != "f":
            return np.asarray((have != runs[0]) & (runs == runs[0]).all(0))
        wrong = self._beyond_rounding(have, runs, runs[0])
        if wrong.any():  # perhaps the original is the one that is off
            wrong &= self._beyond_rounding(have, runs, self._value(written, precise=True))
        return wrong

    def turns_non_finite(self, written: Node, candidate: Node) -> bool:
        """Whether it is NaN where `written` is finite, or infinite where every step of that is."""
        have, finite = self._value(candidate), np.ones(1, bool)
        for node in walk([written], stop=self._leaves):
            own = np.isfinite(np.atleast_2d(self._nudged[node])[0])
            finite = finite & own
        return bool(((np.isnan(have) & own) | (np.isinf(have) & finite)).any())

    def _beyond_rounding(self, have: Array, runs: Array, truth: Array) -> Array:
        eps, tiny, _, _ = limits(runs.dtype)
        drift = np.fmax.reduce(abs(runs - truth), 0)
        allowed = self._slack * (drift + eps * abs(truth) + eps * tiny)
        right = (have == runs[0]) | ((abs(have - truth) <= allowed) & np.isfinite(have))
        if self._non_finite:
            return np.asarray(~(right | (np.isnan(have) & np.isnan(runs[0]))))
        return np.asarray(~right & np.isfinite(runs[0]))

    def _value(self, root: Node, *, precise: bool = False) -> Array:
        values, chosen = self._precise if precise else self._plain, self._probes.chosen
        if precise and not values:
            values.update({leaf: _widened(self._plain[leaf]) for leaf in self._leaves if leaf in self._plain})
        for node in walk([root], stop=values):
            if node in values:
                continue
            if not node.args:
                value = self._probes.leaf(node)
                values[node] = _widened(value) if precise else value
            else:
                operands = [values[arg] for arg in node.args]
                values[node] = (
                    _precisely(node, operands, chosen) if precise else evaluate(node, operands, chosen)
                )
        return values[root]


def _widened(value: Array) -> Array:
    return np.asarray(value, np.longdouble) if value.dtype.kind == "f" else value


def _precisely(node: Node, operands: list[Array], chosen: slice) -> Array:
    if node.op == "astype" and node.dtype.kind == "f":
        return np.asarray(operands[0], np.longdouble)
    if node.operator.special:  # SciPy has no long double loops
        operands = [np.asarray(operands[0], FLOAT64)]
    return _widened(np.asarray(evaluate(node, operands, chosen)))
