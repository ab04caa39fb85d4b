"""NumPy's linear algebra, lowered to table operators. `FUNCTIONS` joins the vocabulary, and wins there."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from algsimp.ir import build, linalg, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import FLOAT64, Node, checked_dtype, constant, make
from algsimp.read.numpy import layout, operands
from algsimp.read.numpy.einsum import einsum
from algsimp.read.numpy.operands import UnknownExtentError, array, operand, rank


def _promoted(*values: object) -> list[Node]:
    nodes = [array(value) for value in values]
    dtype = build.common_dtype(nodes)
    return [build.cast(node, dtype) for node in nodes]


def _conjugated(x: Node) -> Node:
    return build.apply("conjugate", x) if x.dtype.kind == "c" else x


def _inexact(x: Node) -> Node:
    return x if x.dtype.kind in "fc" else build.cast(x, FLOAT64)


def _flat(x: object) -> Node:
    node = array(x)
    return node if shapes.has_rank(node.shape) and len(node.shape) == 1 else layout.ravel(node)


def _permuted(x: Node, axes: Sequence[int]) -> Node:
    return x if list(axes) == sorted(axes) else build.transpose(x, axes)


def matmul(x1: object, x2: object) -> Node:
    return build.apply("matmul", operand(x1), operand(x2))


def dot(a: object, b: object) -> Node:
    left, right = array(a), array(b)
    if not left.shape or not right.shape:
        return build.apply("multiply", left, right)
    return tensordot(left, right, (-1, -2)) if rank(right) > 2 and rank(left) > 1 else matmul(left, right)


def inner(a: object, b: object, /) -> Node:
    left, right = array(a), array(b)
    return dot(left, layout.matrix_transpose(right) if left.shape and rank(right) > 1 else right)


def vdot(a: object, b: object, /) -> Node:
    left, right = _promoted(a, b)
    return matmul(_flat(_conjugated(left)), _flat(right))


def vecdot(x1: object, x2: object, /, *, axis: int = -1) -> Node:
    left, right = (
        x if shapes.checked_axis(axis, x.shape) == rank(x) - 1 else layout.moveaxis(x, axis, -1)
        for x in _promoted(x1, x2)
    )
    if left.dtype.kind != "c":
        return make("vecdot", (left, right))
    product = matmul(layout.expand_dims(_conjugated(left), -2), layout.expand_dims(right, -1))
    return build.getitem(product, (..., 0, 0))


def matvec(x1: object, x2: object, /) -> Node:
    if rank(array(x1)) < 2 or rank(array(x2)) < 1:
        raise AlgsimpError("matvec takes a matrix and a vector")
    if rank(array(x2)) == 1:
        return matmul(x1, x2)
    return build.getitem(matmul(x1, layout.expand_dims(x2, -1)), (..., 0))


def vecmat(x1: object, x2: object, /) -> Node:
    return matvec(layout.matrix_transpose(x2), _conjugated(array(x1)))


def outer(a: object, b: object) -> Node:
    return build.apply("multiply", build.getitem(_flat(a), (..., None)), build.getitem(_flat(b), None))


def tensordot(a: object, b: object, axes: Any = 2) -> Node:
    left, right = _promoted(a, b)
    if not isinstance(axes, tuple | list):
        axes = (range(-operator.index(axes), 0), range(axes))
    first, second = axes
    summed = [normalize_axis_tuple(first, rank(left)), normalize_axis_tuple(second, rank(right))]
    if len(summed[0]) != len(summed[1]):
        raise AlgsimpError("tensordot needs as many axes of one operand as of the other")
    rows, columns = (
        [k for k in range(rank(x)) if k not in own] for x, own in zip((left, right), summed, strict=True)
    )
    left, right = _permuted(left, [*rows, *summed[0]]), _permuted(right, [*summed[1], *columns])
    count = len(summed[0])
    if count == 1 and len(rows) <= 1 and len(columns) <= 1:
        return matmul(left, right)
    labels = range(rank(left) + len(columns))
    sources = [labels[: rank(left)], labels[len(rows) :]]
    product = linalg.einsum([left, right], sources, [*labels[: len(rows)], *labels[rank(left) :]], True)
    if not shapes.is_concrete(left.shape + right.shape):
        return product
    height, depth, width = map(
        shapes.nominal_size, (left.shape[: len(rows)], right.shape[:count], right.shape[count:])
    )
    flat = matmul(build.reshape(left, (height, depth)), build.reshape(right, (depth, width)))
    return build.reshape(flat, product.shape)


def kron(a: object, b: object) -> Node:
    left, right = array(a), array(b)
    if not left.shape or not right.shape:
        return build.apply("multiply", left, right)
    if not shapes.is_concrete(left.shape + right.shape):
        raise UnknownExtentError("kron needs known extents: declare the inputs' shapes as numbers")
    count, whole = max(rank(left), rank(right)), slice(None)
    left, right = (
        build.getitem(x, (None,) * (count - rank(x))) if rank(x) < count else x for x in (left, right)
    )
    product = build.apply(
        "multiply", build.getitem(left, (whole, None) * count), build.getitem(right, (None, whole) * count)
    )
    return build.reshape(
        product, tuple(int(m) * int(n) for m, n in zip(left.shape, right.shape, strict=True))
    )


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
    nodes = [_inexact(array(value)) for value in values]
    if any(rank(node) and node.dtype == np.float16 for node in nodes):
        raise AlgsimpError("NumPy has no linear algebra in float16: cast to float32")
    return tuple(_promoted(*nodes))


def solve(a: object, b: object) -> Node:
    return make("solve", _for_lapack(a, b))


def inv(a: object) -> Node:
    return make("inv", _for_lapack(a))


def matrix_power(a: object, n: int) -> Node:
    """By repeated squaring, in NumPy's order."""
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


def multi_dot(arrays: Sequence[object]) -> Node:
    """In the order with the fewest multiplications, as NumPy chooses it."""
    chain = [array(x) for x in arrays]
    if len(chain) == 2:
        return dot(*chain)
    if len(chain) < 2 or any(rank(x) != 2 for x in chain[1:-1]) or any(rank(x) > 2 for x in chain):
        raise AlgsimpError("multi_dot takes two or more matrices, of which the first and last may be vectors")
    edges = [chain[0].shape[:-1], *(x.shape[:1] for x in chain[1:]), chain[-1].shape[1:]]
    extents = list(map(shapes.nominal_size, edges))
    best = {(k, k + 1): (0, x) for k, x in enumerate(chain)}
    for length in range(2, len(chain) + 1):
        for start in range(len(chain) - length + 1):
            stop = start + length
            work, cut = min(
                (best[start, k][0] + best[k, stop][0] + extents[start] * extents[k] * extents[stop], k)
                for k in range(start + 1, stop)
            )
            best[start, stop] = work, matmul(best[start, cut][1], best[cut, stop][1])
    return best[0, len(chain)][1]


def norm(x: object, ord: float | str | None = None, axis: Any = None, keepdims: bool = False) -> Node:
    values = _inexact(array(x))
    if axis is None and (ord is None or (ord, rank(values)) in (("fro", 2), (2, 1))):
        flat = _flat(values)
        parts = [build.apply(op, flat) for op in ("real", "imag")] if flat.dtype.kind == "c" else [flat]
        squares = functools.reduce(functools.partial(build.apply, "add"), [matmul(p, p) for p in parts])
        length = build.apply("sqrt", squares)
        return build.reshape(length, (1,) * rank(values)) if keepdims else length
    axes = normalize_axis_tuple(range(rank(values)) if axis is None else axis, rank(values))
    if (len(axes), ord) in ((1, None), (1, 2), (2, None), (2, "fro")):
        squares = build.apply("square", values)
        if values.dtype.kind == "c":
            squares = build.apply("real", build.apply("multiply", _conjugated(values), values))
        return build.apply("sqrt", build.reduce("sum", squares, axes, keepdims))
    sizes = build.apply("absolute", values)
    if len(axes) == 1 and isinstance(ord, int | float):
        return _vector_norm(sizes, ord, axes, keepdims)
    if len(axes) == 2 and isinstance(ord, int | float) and abs(ord) in (1, math.inf):
        totals = build.reduce("sum", sizes, axes[abs(ord) != 1], keepdims=True)
        return _extreme(totals, ord, axes, keepdims)
    raise AlgsimpError(f"norm does not support ord={ord!r} over {len(axes)} axes")


def _extreme(sizes: Node, ord: float, axes: tuple[int, ...], keepdims: bool) -> Node:
    return build.reduce("max" if ord > 0 else "min", sizes, axes, keepdims)


def _vector_norm(sizes: Node, ord: float, axes: tuple[int, ...], keepdims: bool) -> Node:
    if abs(ord) == math.inf:
        return _extreme(sizes, ord, axes, keepdims)
    if ord == 1:
        return build.reduce("sum", sizes, axes, keepdims)
    if ord == 0:
        return build.reduce(
            "sum", build.cast(build.apply("not_equal", sizes, 0), sizes.dtype), axes, keepdims
        )
    total = build.reduce("sum", operands.binary("**", sizes, ord), axes, keepdims)
    root: Node = operands.binary("**", total, constant(np.reciprocal(ord, dtype=total.dtype)))
    return root


FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        diag, diagonal, dot, einsum, eye, identity, inner, inv, kron, matmul, matrix_power, matvec, multi_dot,
        norm, outer, solve, tensordot, trace, vdot, vecdot, vecmat,
    )
}  # fmt: skip
FUNCTIONS |= {
    "diagflat": lambda v, k=0: diag(_flat(v), k),
    # Unlike their namesakes in `numpy`, these two work on the last axes.
    "linalg.diagonal": lambda x, /, *, offset=0: diagonal(x, offset, -2, -1),
    "linalg.trace": lambda x, /, *, offset=0: trace(x, offset, -2, -1),
}
