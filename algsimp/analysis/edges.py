"""Values that another rounding could move across a pole or the edge of a domain."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from algsimp.analysis.facts import FactTable, limits
from algsimp.analysis.steps import is_step
from algsimp.analysis.sums import SUMS, can_cancel, is_float_sum
from algsimp.ir.node import Node, constant, make, walk

_LOGARITHMS = ("log", "log2", "log10")
_VANISH_WITH_OPERANDS = frozenset((
    "add", "subtract", "multiply", "divide", "negative", "absolute", "square", "sqrt", "cbrt", "hypot",
    "expm1", "log1p", "sin", "tan", "arcsin", "arctan", "sinh", "tanh", "arcsinh", "arctanh", "erf",
    "deg2rad", "rad2deg", "astype", "maximum", "minimum", "clip", "max", "min", "sum", "mean", "prod",
    "broadcast_to", "reshape", "transpose", "getitem", "concatenate",
))  # fmt: skip
_NEVER_NEGATIVE = ("square", "absolute", "sqrt", "hypot", "exp")
_CLAMPS = ("clip", "maximum", "minimum")


def near_edges(order: Sequence[Node], facts: FactTable) -> Iterator[tuple[Node, float]]:
    """Each such value with its edge, which is NaN for an exponent that must stay whole."""
    is_pole: dict[Node, bool] = {}  # the values whose zero is critical; False where only their sign is
    for node in reversed(order):
        if node.dtype.kind != "f" or not node.args:
            continue
        if node.op == "power" and facts[node.args[0]].low < 0:
            yield node.args[1], math.nan
        for operand, edge, pole in (*_own_edges(node, facts), *_passed_on(node, is_pole)):
            low, high = facts[operand][:2]
            held_inside = edge in (low, high) and (
                operand.op in _CLAMPS or (not edge and operand.op in _NEVER_NEGATIVE)
            )
            if not low <= edge <= high or (held_inside and not pole):
                continue
            if edge:
                yield operand, edge
            else:
                is_pole[operand] = pole or is_pole.get(operand, False)
        if node in is_pole and _is_zero_by_rounding(node, facts):
            yield node, 0.0


def _own_edges(node: Node, facts: FactTable) -> Iterator[tuple[Node, float, bool]]:
    """(operand, critical value, whether meeting it matters as well as passing it)"""
    op, args = node.op, node.args
    if op in ("divide", "reciprocal"):
        yield args[-1], 0.0, True
    elif op == "arctan2" and facts[args[1]].low <= 0:
        yield args[0], 0.0, True
    elif op == "power":
        exponent = facts[args[1]]
        if exponent.low <= 0 or not (exponent.low == exponent.high and exponent.low.is_integer()):
            yield args[0], 0.0, exponent.low <= 0
    for edge in filter(math.isfinite, node.operator.domain):
        yield args[0], edge, op in (*_LOGARITHMS, "log1p", "arctanh")


def _passed_on(node: Node, is_pole: dict[Node, bool]) -> Iterator[tuple[Node, float, bool]]:
    """The operands' values that make a critical node zero."""
    if node not in is_pole:
        return
    if node.op in (*_LOGARITHMS, "arccos", "arccosh"):
        yield node.args[0], 1.0, True
    elif node.op in ("power", "where"):
        yield from (
            (arg, 0.0, is_pole[node]) for arg in (node.args[1:] if node.op == "where" else node.args[:1])
        )
    elif node.op in _VANISH_WITH_OPERANDS:
        yield from ((arg, 0.0, is_pole[node]) for arg in node.args)


def _is_zero_by_rounding(node: Node, facts: FactTable) -> bool:
    if node.op in (*SUMS, "multiply") and any(arg.number == 0 for arg in node.args):
        return True  # dropping the zero would change the sign of a zero result
    if node.op in ("sin", "cos", "tan"):
        return node.op == "cos" or facts[node.args[0]].greatest > 3
    return node.op in SUMS and can_cancel(node, facts)


def margins(outputs: Sequence[Node], facts: FactTable) -> list[Node]:
    """Conditions for a kernel, whose last bits are its own: it stays clear of every pole and edge."""
    order = walk(outputs)
    differs: set[Node] = set()
    for node in order:
        fusable = (
            is_float_sum(node) and not node.attrs and any(a.op in ("multiply", "square") for a in node.args)
        )
        if not is_step(node) and (fusable or node.operator.rounds or not differs.isdisjoint(node.args)):
            differs.add(node)
    near = dict.fromkeys(near_edges(order, facts)) if differs else {}
    # A kernel's sine has the right sign whenever its angle has NumPy's bits.
    return [
        _margin(node, edge)
        for node, edge in near
        if node in differs and (edge or node.op in SUMS or not differs.isdisjoint(node.args))
    ]


def _margin(node: Node, edge: float) -> Node:
    slack = constant(limits(node.dtype).eps ** 0.75, node.dtype)
    if edge:
        nearest = constant(edge, node.dtype) if edge == edge else make("rint", (node,))
        return make("greater", (make("absolute", (make("subtract", (node, nearest)),)), slack))
    scale = make("absolute", (min(node.args, key=lambda arg: len(arg.args)),))
    return make("greater_equal", (make("absolute", (node,)), make("multiply", (scale, slack))))
