"""What is known about each node's values, rounding included."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from algsimp.analysis.bounds import INF, UNKNOWN, Facts, limits, may_cancel, tightened
from algsimp.analysis.transfer import FIELD_RULES, RING_RULES, is_max_shifted, reduced_count, rule_of
from algsimp.ir.node import Array, DType, Node, real_dtype, walk
from algsimp.ir.program import Spec

__all__ = [
    "INF", "USUAL_MAGNITUDE", "FactTable", "Facts", "derived", "is_max_shifted", "limits", "may_cancel",
    "reduced_count",
]  # fmt: skip

USUAL_MAGNITUDE = {4: 1e6, 8: 1e30}
"""By item size: a regrouped product must stay in range for inputs between this and its reciprocal."""
_PRODUCTS = ("multiply", "divide")
_FUNCTION_ULPS = 4
"""How far NumPy's or a kernel's transcendental function may be from the true value."""
_WHOLE_FLOATS = 2.0**53
"""Up to here, a float holds every integer."""


class FactTable(dict[Node, Facts]):
    """Facts by node, worked out on demand. They hold everywhere: no branch or output adds any."""

    def __init__(self, inputs: Mapping[str, Spec], *, usual_inputs: bool = True) -> None:
        self._inputs, self._usual_inputs = inputs, usual_inputs

    def __missing__(self, root: Node) -> Facts:
        for arg in root.args:
            if arg not in self:
                for node in walk([arg], stop=self):
                    if node not in self:
                        self[node] = self._derive(node)
        facts = self[root] = self._derive(root)
        return facts

    def _derive(self, node: Node) -> Facts:
        if node.op == "constant":
            return _of_constant(node)
        if node.op == "input":
            return self._of_input(node)
        facts = derived(node, [*map(self.__getitem__, node.args)])
        if node.op in _PRODUCTS and facts.low < 0 < facts.high and node.dtype.kind == "f":
            return self._with_paired_sign(node, facts)
        return facts

    def _with_paired_sign(self, node: Node, facts: Facts) -> Facts:
        """`a*x*x` and `a/x/x` have the sign of `a`."""
        for inner, repeated in (node.args, node.args[::-1]):
            for rest, factor in (inner.args, inner.args[::-1]) if inner.op in _PRODUCTS else ():
                divides = any(x.op == "divide" and x.args[1] is y for x, y in ((node, inner), (inner, rest)))
                if divides and not self[rest].least:  # its zero may have either sign
                    continue
                if factor is repeated and self[rest].low >= 0:
                    return facts._replace(low=0.0)
                if factor is repeated and self[rest].high <= 0:
                    return facts._replace(high=0.0)
        return facts

    def _of_input(self, node: Node) -> Facts:
        """The facts of an input, from its declared range and the usual magnitudes of its dtype."""
        declared = self._inputs[node.name].range if node.name in self._inputs else None
        low, high = declared or (-INF, INF)
        if node.dtype.kind in "biu":
            least, most = _integer_bounds(node.dtype)
            return tightened(max(low, least), min(high, most), False, 0.0, INF)
        if node.dtype.kind == "f" and node.dtype.itemsize < 8:
            with np.errstate(all="ignore"):
                low, high = min(low, float(node.dtype.type(low))), max(high, float(node.dtype.type(high)))
        usual = (
            math.log2(USUAL_MAGNITUDE.get(real_dtype(node.dtype).itemsize, INF))
            if self._usual_inputs
            else INF
        )
        below = max(usual, -math.log2(max(-low, high) or 1))
        return tightened(low, high, declared is None, below, max(usual, math.log2(max(low, -high, 1))))


def derived(node: Node, args: Sequence[Facts]) -> Facts:
    """The facts of any node but a leaf, from those of its operands."""
    if node.dtype.kind in "biu":
        return _of_integers(node, args)
    if node.is_complex:
        return _of_complex(node, args)
    operator = node.operator
    low, high, nan, below, above = rule_of(operator)(node, *args)
    if not operator.exact:
        eps, tiny, top, _ = limits(node.dtype)
        slack = _FUNCTION_ULPS * eps if operator.rounds else eps
        low = top if low > top else low
        high = -top if high < -top else high
        low, high = low - abs(low) * slack, high + abs(high) * slack
        low = 0.0 if 0 < low < tiny else low if low >= -top else -INF  # a NaN bound goes to infinity too
        high = 0.0 if -tiny < high < 0 else high if high <= top else INF
    start, end = operator.image
    return tightened(start if low < start else low, end if high > end else high, nan, below, above)


def _of_complex(node: Node, args: Sequence[Facts]) -> Facts:
    """Complex numbers have no order, so only magnitudes are followed."""
    operator = node.operator
    if node.dtype.kind == "f" and node.args[0].op == "constant" and operator.complex_only:
        return _of_values(np.asarray(operator.evaluate(node.args[0].value)))
    if node.op in FIELD_RULES or operator.selects:
        below, above = rule_of(operator)(node, *args)[3:]
    else:
        below, above = args[0][3:] if operator.exact else UNKNOWN[3:]
    return Facts(0.0 if node.op == "absolute" else -INF, INF, True, below, above)


def _integer_bounds(dtype: DType) -> tuple[float, float]:
    return (0.0, 1.0) if dtype.kind == "b" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))


def _of_constant(node: Node) -> Facts:
    if node.dtype.kind == "c":
        return Facts(-INF, INF, True, *_of_values(np.abs(node.value))[3:])
    return _of_values(node.value)


def _of_values(values: Array) -> Facts:
    if not values.shape:
        value = float(values)
        return UNKNOWN if value != value else tightened(value, value, False, INF if value else 0.0, INF)
    known = values[~np.isnan(values)].astype(float)
    if not known.size:
        return UNKNOWN
    below = -math.log2(np.abs(known).min(where=known != 0, initial=1))
    return tightened(float(known.min()), float(known.max()), known.size < values.size, below, INF)


def _of_integers(node: Node, args: Sequence[Facts]) -> Facts:
    """The facts of an integer result: the range of its dtype, unless it is known not to wrap."""
    low, high = _integer_bounds(node.dtype)
    if node.op == "size":
        low = 0.0
    elif (node.op in RING_RULES or node.operator.selects) and node.dtype.kind != "b":
        exact = rule_of(node.operator)(node, *args)
        if max(low, -_WHOLE_FLOATS) <= exact.low and exact.high <= min(high, _WHOLE_FLOATS):  # nothing wraps
            low, high = exact.low, exact.high
    return tightened(low, high, False, 0.0, INF)
