"""Functions that have a name but no operator: they are built from operators, as SciPy computes them.

Rules and kernels see their parts, and `recognise` finds the name again for printing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from algsimp.ir import build
from algsimp.ir.node import Node
from algsimp.ir.shapes import Axes


def softmax(x: Node, axis: build.Axis = None) -> Node:
    powers = build.apply("exp", build.apply("subtract", x, build.reduce("max", x, axis, keepdims=True)))
    return build.apply("divide", powers, build.reduce("sum", powers, axis, keepdims=True))


def log_softmax(x: Node, axis: build.Axis = None) -> Node:
    peak = build.reduce("max", x, axis, keepdims=True)
    shifted = build.apply("subtract", x, build.apply("where", build.apply("isfinite", peak), peak, 0))
    total = build.reduce("sum", build.apply("exp", shifted), axis, keepdims=True)
    return build.apply("subtract", shifted, build.apply("log", total))


class Composite(NamedTuple):
    name: str
    """In `scipy.special`."""
    operand: Node
    axis: Axes


_BY_ROOT: dict[str, Callable[[Node, Axes], Node]] = {"divide": softmax, "subtract": log_softmax}


def recognise(node: Node) -> Composite | None:
    """The call that builds exactly `node`, if there is one."""
    if node.op not in _BY_ROOT:
        return None
    total = node.args[1].args[0] if node.args[1].op == "log" else node.args[1]
    if total.op != "sum" or total.args[0].op != "exp" or total.args[0].args[0].op != "subtract":
        return None
    function, x, axis = _BY_ROOT[node.op], total.args[0].args[0].args[0], total.attr("axis")
    if x.shape != total.args[0].shape or 0 in x.shape or function(x, axis) is not node:
        return None
    return Composite(function.__name__, x, axis)
