"""NumPy's diagonals, linear systems and norms."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from algsimp.ir import build, linalg, shapes
from algsimp.ir.build import Axis
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, checked_dtype, constant, make
from algsimp.read.numpy import layout, operands, products
from algsimp.read.numpy.operands import Lowering, UnknownExtentError, array, rank
from algsimp.read.numpy.products import matmul


def diagonal(a: object, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    x = array(a)
    if rank(x) < 2:
        raise AlgsimpError(f"a diagonal needs two axes, and the shape is {shapes.describe(x.shape)}")
    first, second = normalize_axis_tuple((axis1, axis2), rank(x))
    if operator.index(offset):
        x = layout.along(x, second if offset > 0 else first, slice(abs(offset), None))
    rows, columns = x.shape[first], x.shape[second]
    if isinstance(rows, int) and isinstance(columns, int) and rows != columns:
        x = layout.along(x, first if rows > columns else second, slice(min(rows, columns)))
    return linalg.diagonal(x, first, second)


def trace(a: object, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    return build.reduce("sum", diagonal(a, offset, axis1, axis2), -1)


def diag(v: object, k: int = 0) -> Node:
    x = array(v)
    if rank(x) == 2:
        return diagonal(x, k)
    if rank(x) != 1:
        raise AlgsimpError(f"diag takes a vector or a matrix, not the shape {shapes.describe(x.shape)}")
    if not (shift := abs(operator.index(k))):
        return make("diag", (x,))
    padding = layout.zeros(shift, x.dtype)
    window = (slice(shift, None), slice(None, -shift))
    return build.getitem(
        make("diag", (build.concatenate([padding, x, padding]),)), window[:: 1 if k > 0 else -1]
    )


def eye(N: object, M: object = None, k: int = 0, dtype: DTypeLike = float) -> Node:
    rows, columns = operands.as_shape((N, N if M is None else M))
    own = checked_dtype(dtype)
    if rows == columns and not operator.index(k):
        return linalg.eye(rows, own)
    if not (isinstance(rows, int) and isinstance(columns, int)):
        raise UnknownExtentError("eye needs known extents, unless it is square and k is 0")
    top, left = max(k, 0), max(-k, 0)
    extent = max(top + rows, left + columns)
    if min(rows, columns) <= extent // 2:  # the square that holds it would be mostly waste
        return constant(np.eye(rows, columns, k, own))
    return build.getitem(linalg.eye(extent, own), (slice(top, top + rows), slice(left, left + columns)))


def identity(n: object, dtype: DTypeLike = float) -> Node:
    return eye(n, dtype=dtype)


def _for_lapack(*values: object) -> tuple[Node, ...]:
    """The operands in the dtype that LAPACK computes in."""
    nodes = [products.inexact(array(value)) for value in values]
    if any(rank(node) and node.dtype == np.float16 for node in nodes):
        raise AlgsimpError("NumPy has no linear algebra in float16: cast to float32")
    return tuple(products.promoted(*nodes))


def solve(a: object, b: object) -> Node:
    return make("solve", _for_lapack(a, b))


def inv(a: object) -> Node:
    return make("inv", _for_lapack(a))


def matrix_power(a: object, n: int) -> Node:
    """Multiplies by repeated squaring, in NumPy's order."""
    x, n = array(a), operator.index(n)
    if rank(x) < 2 or x.shape[-1] != x.shape[-2]:
        raise AlgsimpError(f"matrix_power needs square matrices, not the shape {shapes.describe(x.shape)}")
    if n == 0:
        return build.broadcast_like(eye(operands.extent(x, -1), dtype=x.dtype), x)
    x, n = (inv(x), -n) if n < 0 else (x, n)
    if n == 3:
        return matmul(matmul(x, x), x)
    squares = [x]
    while len(squares) < n.bit_length():
        squares.append(matmul(squares[-1], squares[-1]))
    return functools.reduce(matmul, [square for k, square in enumerate(squares) if n >> k & 1])


def norm(x: object, ord: float | str | None = None, axis: Axis = None, keepdims: bool = False) -> Node:
    values = products.inexact(array(x))
    if axis is None and (ord is None or (ord, rank(values)) in (("fro", 2), (2, 1))):
        length = products.frobenius_norm(array(x))
        return build.reshape(length, (1,) * rank(values)) if keepdims else length
    axes = normalize_axis_tuple(range(rank(values)) if axis is None else axis, rank(values))
    if (len(axes), ord) in ((1, None), (1, 2), (2, None), (2, "fro")):
        squares = build.apply("square", values)
        if values.dtype.kind == "c":
            squares = build.apply("real", build.apply("multiply", products.conjugated(values), values))
        return build.apply("sqrt", build.reduce("sum", squares, axes, keepdims))
    magnitudes = build.apply("absolute", values)
    if len(axes) == 1 and isinstance(ord, int | float):
        return _vector_norm(magnitudes, ord, axes, keepdims)
    if len(axes) == 2 and isinstance(ord, int | float) and abs(ord) in (1, math.inf):
        totals = build.reduce("sum", magnitudes, axes[abs(ord) != 1], keepdims=True)
        return _extreme(totals, ord, axes, keepdims)
    raise AlgsimpError(f"norm does not support ord={ord!r} over {len(axes)} axes")


def _extreme(magnitudes: Node, ord: float, axes: tuple[int, ...], keepdims: bool) -> Node:
    return build.reduce("max" if ord > 0 else "min", magnitudes, axes, keepdims)


def _vector_norm(magnitudes: Node, ord: float, axes: tuple[int, ...], keepdims: bool) -> Node:
    """The norm of order `ord` along one axis, from the absolute values."""
    if abs(ord) == math.inf:
        return _extreme(magnitudes, ord, axes, keepdims)
    if ord == 1:
        return build.reduce("sum", magnitudes, axes, keepdims)
    if ord == 0:
        return build.reduce(
            "sum", build.cast(build.apply("not_equal", magnitudes, 0), magnitudes.dtype), axes, keepdims
        )
    total = build.reduce("sum", operands.binary("**", magnitudes, ord), axes, keepdims)
    root: Node = operands.binary("**", total, constant(np.reciprocal(ord, dtype=total.dtype)))
    return root


FUNCTIONS: dict[str, Lowering] = {
    function.__name__: function
    for function in (diag, diagonal, eye, identity, inv, matrix_power, norm, solve, trace)
}
FUNCTIONS |= {
    "diagflat": lambda v, k=0: diag(products.flattened(array(v)), k),
    # Unlike their namesakes in `numpy`, these two work on the last axes.
    "linalg.diagonal": lambda x, /, *, offset=0: diagonal(x, offset, -2, -1),
    "linalg.trace": lambda x, /, *, offset=0: trace(x, offset, -2, -1),
}
