"""NumPy's linear algebra, lowered to table operators. `FUNCTIONS` joins the vocabulary, and wins there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from algsimp.ir import build
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import FLOAT64, Node
from algsimp.read.numpy import layout, operands
from algsimp.read.numpy.operands import array, operand


def matmul(x1: Any, x2: Any) -> Node:
    return build.apply("matmul", operand(x1), operand(x2))


def dot(a: Any, b: Any) -> Node:
    left, right = array(a), array(b)
    if not left.shape or not right.shape:
        return build.apply("multiply", left, right)
    if operands.rank(right) > 2 and operands.rank(left) > 1:
        raise AlgsimpError("dot over more than two axes is not supported: write @")
    return matmul(left, right)


def outer(a: Any, b: Any) -> Node:
    return build.apply("multiply", layout.reshape(a, (-1, 1)), layout.reshape(b, (1, -1)))


def norm(x: Any, *, axis: Any = None, keepdims: bool = False) -> Node:
    """`np.linalg.norm` along one axis. With none, NumPy takes a dot product in memory order."""
    vector = array(x)
    vector = vector if vector.dtype.kind == "f" else build.cast(vector, FLOAT64)
    if axis is None and not keepdims and operands.rank(vector) == 1:
        return build.apply("sqrt", dot(vector, vector))
    if not isinstance(axis, int):
        raise AlgsimpError("norm takes a vector, or one axis")
    return build.apply("sqrt", build.reduce("sum", build.apply("square", vector), axis, keepdims))


FUNCTIONS: dict[str, Callable[..., Any]] = {"matmul": matmul, "dot": dot, "outer": outer, "norm": norm}
