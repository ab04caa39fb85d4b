"""Detects conditions that no input can meet, so that an answer which rests on them is dropped."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from algsimp.analysis.facts import FactTable
from algsimp.analysis.sums import SUMS
from algsimp.ir.interpret import compute, evaluate_nodes
from algsimp.ir.node import Array, Node

_POINTS = np.sqrt([2.0, 3.0, 5.0, 7.0])
"""Multiplied by a node's digest, their fractional parts are as good as random."""
_PRIME = 1_000_003
"""Shortens a digest, so that its products keep fractional digits."""
_CANCELLED = 1e-14
"""A sum this small beside its operands, at every point, is zero on paper."""
_ZERO = np.zeros_like(_POINTS)
"""The samples of a value that cancels, as against one that only underflows."""
_SMALLEST = math.ulp(0.0)
# For `x OP bound`: the ends of the interval that it leaves to x, as offsets from the bound.
_INTERVALS = {
    "greater": (_SMALLEST, math.inf),
    "greater_equal": (0.0, math.inf),
    "less": (-math.inf, -_SMALLEST),
    "less_equal": (-math.inf, 0.0),
}


def are_impossible(conditions: Sequence[Node], facts: FactTable) -> bool:
    """Whether no input meets them all, as with `y - y != 0`, `-abs(x) > 0`, or both `x > 0` and `x < 0`."""
    nonzero, intervals = [], dict[Node, tuple[float, float]]()
    for condition in conditions:
        if condition.op == "not_equal" and any(arg.number == 0 for arg in condition.args):
            nonzero += [arg for arg in condition.args if arg.number != 0]
        elif condition.op in _INTERVALS and isinstance(bound := condition.args[1].number, float):
            subject, (low, high) = condition.args[0], (_moved(bound, x) for x in _INTERVALS[condition.op])
            if subject.op == "negative":
                subject, low, high = subject.args[0], -high, -low
            known = intervals.get(subject, (facts[subject].low, facts[subject].high))
            intervals[subject] = low, high = max(low, known[0]), min(high, known[1])
            if low > high or (low == high and known[0] < known[1]):  # a single point is as useless
                return True
            nonzero += [subject] * (low > 0 or high < 0)
    if not (compound := [node for node in nonzero if node.args]):
        return False
    with np.errstate(all="ignore"):
        samples = evaluate_nodes(compound, _sample)
    return any(samples[node] is _ZERO for node in compound)


def _moved(bound: float, offset: float) -> float:
    """The bound plus the offset, where the smallest offset stands for one ulp."""
    return (
        math.nextafter(bound, math.copysign(math.inf, offset)) if abs(offset) == _SMALLEST else bound + offset
    )


def _sample(node: Node, args: list[Array]) -> Array:
    """The node's value at a few points. Anything but a smooth real function counts as an input."""
    operator = node.operator
    if isinstance(node.number, float):
        return np.full_like(_POINTS, node.number)
    is_smooth = operator.kind == "elementwise" and operator.smooth and not operator.step
    if not is_smooth or any(x.dtype.kind != "f" for x in (node, *node.args)):
        return np.asarray(0.5 + node.digest % _PRIME * _POINTS % 1)
    value: Array = compute(node, args)
    if node.op in SUMS:
        cancels = np.all((abs(value) <= _CANCELLED * abs(args[0])) & np.isfinite(value) & (args[0] != 0))
        return _ZERO if cancels else value
    return _ZERO if not value.any() and any(arg is _ZERO for arg in args) else value
