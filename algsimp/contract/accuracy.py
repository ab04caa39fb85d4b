"""The accuracy check: a candidate may be no worse than rounding can make the program as written."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Mapping, Sequence

import numpy as np

from algsimp.analysis.facts import Facts, limits
from algsimp.contract.corners import Corners
from algsimp.contract.miniature import Miniature, kept_places
from algsimp.contract.probes import POINTS, Probes
from algsimp.contract.summation import SAFE_RUN, is_summation, longest_run
from algsimp.ir import shapes
from algsimp.ir.extents import AtExtents
from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Array, DType, Node, bits_of, has_any, walk
from algsimp.ir.operators import OPERATORS

SLACK = 24
"""How many times the effect of rounding an error may be: under the contract's 32, for a sample."""
_STRICT_SLACK = 10
"""The same for parts of a program, whose errors add up."""
_RUNS = 8
"""One as NumPy computes it, and seven with values moved. The largest drift is then seldom small by luck."""
_MIRRORED_RUNS = 3
"""So many of those are repeated with each move reversed, since only one side of an edge has a value."""
_NOISE_TABLES = 61
"""Nodes take turns with these. It is prime, so that a program's repeating pattern does not meet one table."""
_TABLES_PER_NODE = 7
"""In a miniature, a node's tables start this far after the last node's, so that neighbours' noise differs."""
_LARGE_PROGRAM, _LARGE_STRIDE = 5000, 9
"""A program of so many nodes is checked at every ninth point."""
_NAMED_LENGTH, _NAMED_STEP = 1009, 100
"""In a miniature, named extents get these lengths, which stay apart when sliced and are seldom literals."""
_CURVES = bits_of(
    name for name, record in OPERATORS.items() if record.rounds and record.kind == "elementwise"
)
"""The functions that can underflow or saturate, and those that can hide it."""


@functools.cache
def _noise(dtype: DType) -> Array:
    """Factors that move a value by up to two ulps. The first run is left alone."""
    shape = (1 + (dtype.kind == "c"), _NOISE_TABLES, _RUNS, POINTS)
    draws = np.frombuffer(random.Random(0).randbytes(math.prod(shape)), np.uint8).reshape(shape)
    steps = np.array([-2, -1, 1, 2], dtype)[draws % 4] * limits(dtype).eps
    steps[:, :, 0] = 0
    steps = np.concatenate([steps, -steps[:, :, -_MIRRORED_RUNS:]], axis=2)
    return np.asarray(1 + (steps[0] + 1j * steps[1] if dtype.kind == "c" else steps[0]))


class _Reference:
    """The program as written at some probes: its value, and how far rounding can move it."""

    def __init__(
        self,
        order: Sequence[Node],
        leaves: Mapping[Node, Facts],
        probes: Probes | Miniature,
        *,
        non_finite: bool = False,
        exact_inputs: bool = False,
    ) -> None:
        self._leaves, self._probes, self._non_finite = leaves, probes, non_finite
        self._slack = _STRICT_SLACK if exact_inputs else SLACK
        self._plain: dict[Node, Array] = {}
        self._precise: dict[Node, Array] = {}
        self.nudged: dict[Node, Array] = {}
        short: dict[Node, Array] = {}
        for count, node in enumerate(order):
            is_leaf = not node.args or node in leaves
            if is_leaf:
                value = self._plain[node] = probes.leaf(node)
            else:
                value = probes.evaluate(node, [*map(self.nudged.__getitem__, node.args)])
            rounds = (
                node.dtype.kind in "fc"
                and node.op != "constant"
                and (is_leaf or node.operator.kind != "layout")
            )
            if exact_inputs:  # short numbers that come from short numbers were not rounded
                exact = (value == np.float16(value.real)) & (
                    True if is_leaf else short[node.args[0]] & short[node.args[-1]]
                )
                short[node], rounds = exact, rounds and not is_leaf
            if rounds:
                moved = value * self._factors(node.dtype, count, value.shape[:-2])
                value = np.where(short[node], value, moved) if exact_inputs else moved
            self.nudged[node] = value

    def _factors(self, dtype: DType, count: int, shape: tuple[int, ...]) -> Array:
        """The noise for the `count`-th node, with a table for each element of a miniature."""
        table = np.arange(math.prod(shape)).reshape(shape) + _TABLES_PER_NODE * count if shape else count
        return _noise(dtype)[table % _NOISE_TABLES, :, self._probes.chosen]

    def failures(self, written: Node, candidate: Node) -> Array:
        """The points at which the candidate is further from the truth than rounding can explain."""
        runs, have = np.atleast_2d(self.nudged[written]), self.value(candidate)
        first = runs[..., :1, :]
        if written.dtype.kind not in "fc":
            wrong = (have != first) & (runs == first).all(-2, keepdims=True)
        elif (wrong := self._beyond_rounding(have, runs, first)).any():  # perhaps the original is off
            wrong = wrong & self._beyond_rounding(have, runs, self.value(written, precise=True))
            wrong &= ~(np.isinf(have) & _is_anything(runs))
        return np.asarray(wrong.reshape(-1, wrong.shape[-1]).any(0))

    def _beyond_rounding(self, have: Array, runs: Array, truth: Array) -> Array:
        """Where `have` is further from `truth` than the slack times the drift of the runs."""
        eps, tiny, _, _ = limits(runs.dtype)
        drift, first = np.fmax.reduce(abs(runs - truth), -2, keepdims=True), runs[..., :1, :]
        allowed = self._slack * (drift + eps * abs(truth) + eps * tiny)
        right = (have == first) | ((abs(have - truth) <= allowed) & np.isfinite(have))
        if self._non_finite:
            return np.asarray(~(right | (np.isnan(have) & np.isnan(first))))
        return np.asarray(~right & np.isfinite(first))

    def value(self, root: Node, *, precise: bool = False) -> Array:
        """The node's value with nothing moved; in long double if `precise`."""
        values = self._precise if precise else self._plain
        if precise and not values:
            values.update({leaf: _widened(self._plain[leaf]) for leaf in self._leaves if leaf in self._plain})

        def visit(node: Node, operands: list[Array]) -> Array:
            value = self._probes.evaluate(node, operands) if operands else self._probes.leaf(node)
            return _widened(value) if precise else value

        return evaluate_nodes([root], visit, values, keep=True)[root]


def _is_anything(runs: Array) -> Array:
    """Where rounding alone takes a value both to zero and to infinity, as in `exp(1e-20)**1e30`."""
    return np.asarray((runs == 0).any(-2, keepdims=True) & np.isinf(runs).any(-2, keepdims=True))


def _widened(value: Array) -> Array:
    wide = {"f": np.longdouble, "c": np.clongdouble}.get(value.dtype.kind)
    return np.asarray(value, wide)


class AccuracyCheck:
    """Compares nodes of a candidate with the nodes under `outputs` that they replace.

    `leaves` holds the nodes that count as inputs. With `non_finite`, the two must also agree on NaN and
    infinities. With `exact_inputs`, only what really rounds is moved, so that a difference which is exact
    as written must stay as good. With `corners`, pairs of extreme inputs are tried too. Call it with
    floating-point warnings off.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        leaves: Mapping[Node, Facts],
        *,
        non_finite: bool = False,
        exact_inputs: bool = False,
        corners: bool = False,
    ) -> None:
        order = walk(outputs, stop=leaves)
        probes = Probes(leaves, order, 1 if len(order) < _LARGE_PROGRAM else _LARGE_STRIDE, non_finite)
        self._reference = _Reference(order, leaves, probes, non_finite=non_finite, exact_inputs=exact_inputs)
        self._leaves = leaves
        self._has_sums = any(is_summation(node) and node not in leaves for node in order)
        self._corners = Corners(leaves, order) if corners and has_any(outputs, _CURVES) else None

    def failures(self, written: Node, candidate: Node, conditions: Sequence[Node] = ()) -> Array:
        """The points at which `candidate`, which rests on `conditions`, cannot stand for `written`."""
        if candidate is written:
            return np.zeros(1, bool)
        wrong = self._reference.failures(written, candidate)
        if conditions and wrong.any():
            wrong = wrong & ~self._accidents(written, conditions)
        if wrong.any():
            return wrong
        if self._has_sums and not self._sums_agree(written, candidate):
            return np.ones(1, bool)
        return np.full(1, self._corners is not None and self._corners.is_spoiled(written, candidate))

    def _accidents(self, written: Node, conditions: Sequence[Node]) -> Array:
        """The points outside `conditions` at which `written` is a number only by an accident of rounding."""
        if written.dtype.kind not in "fc":
            return np.zeros(1, bool)
        outside = functools.reduce(
            np.logical_or, [~self._reference.value(x) for x in conditions], np.zeros(1, bool)
        )
        return np.asarray(outside & np.isnan(np.atleast_2d(self._reference.nudged[written])[1:]).all(0))

    def loses_digits(self, written: Node, candidate: Node) -> bool:
        """Whether the candidate is finite, but not accurate enough, at some point."""
        if candidate is written:
            return False
        return bool(
            (
                self._reference.failures(written, candidate) & np.isfinite(self._reference.value(candidate))
            ).any()
        )

    def turns_non_finite(self, written: Node, candidate: Node) -> bool:
        """Whether the candidate is NaN or infinite where `written` is finite, and no function overflowed."""
        nudged = self._reference.nudged
        finite = np.isfinite(np.atleast_2d(nudged[written])[0])
        for node in walk([written], stop=self._leaves):
            if node.operator.rounds and node.operator.overflows and node.operator.kind == "elementwise":
                finite = finite & ~np.isinf(np.atleast_2d(nudged[node])[0])
        return bool((finite & ~np.isfinite(self._reference.value(candidate))).any())

    def _sums_agree(self, written: Node, candidate: Node) -> bool:
        """Checks what filled arrays cannot show: the length of a sum, and which axes meet in a product."""
        old, new = (set(walk([root], stop=self._leaves)) for root in (written, candidate))
        if max(map(longest_run, new - old), default=0) > max(SAFE_RUN, *map(longest_run, old - new), 0):
            return False
        if (
            not any(node.operator.kind == "contraction" for node in new - old)
            or candidate.shape != written.shape
        ):
            return True
        return any(
            agree_in_miniature([written], [candidate], self._leaves, weighted=own) for own in (False, True)
        )


def agree_in_miniature(
    written: Sequence[Node],
    candidates: Sequence[Node],
    leaves: Mapping[Node, Facts],
    *,
    weighted: bool = False,
    moderate: bool = False,
) -> bool:
    """Whether each candidate is accurate on small arrays. True if the programs have no miniature."""
    order = walk([*written, *candidates], stop=leaves)
    names = sorted({dim for node in order if node in leaves for dim in node.shape if shapes.is_declared(dim)})
    concrete = AtExtents({str(name): _NAMED_LENGTH + _NAMED_STEP * k for k, name in enumerate(names)})
    leaves = {concrete[node]: leaves[node] for node in order if node in leaves}
    pairs = [
        (concrete[old], concrete[new]) for old, new in zip(written, candidates, strict=True) if old is not new
    ]
    order = walk([node for pair in pairs for node in pair], stop=leaves)
    if not pairs or (places := kept_places(order, leaves)) is None:
        return True
    probes = Miniature(leaves, order, places, weighted=weighted, moderate=moderate)
    reference = _Reference(walk([old for old, _ in pairs], stop=leaves), leaves, probes)
    return not any(reference.failures(old, new).any() for old, new in pairs)
