"""NumPy's products of vectors and matrices. Most are read as deferred calls, and lowered later."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container, Sequence
from typing import SupportsIndex

from numpy.lib.array_utils import normalize_axis_tuple

from algsimp.ir import build, linalg, scalars, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import FLOAT64, Node, make, transform
from algsimp.read.numpy import common_forms, deferred, einsum, layout, operands
from algsimp.read.numpy.operands import Lowering, UnknownExtentError, array, rank

MOST_MATRICES = 200
"""In one `multi_dot`, whose order takes time in the cube of their number."""
_THROUGH_DOT = ("numpy.dot", "numpy.inner", "numpy.linalg.multi_dot", "numpy.tensordot")

Axes = int | Sequence[int]


def lower_calls(outputs: Sequence[Node], kept: Container[Node] = ()) -> tuple[Node, ...]:
    """The graph with each deferred call replaced by its lowering, and each operator on scalars by its ufunc.

    The nodes in `kept` stay as they are.
    """

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        if scalars.is_infix(node) and node not in kept:
            return make(node.operator, args)
        if node in kept or not _is_deferred(node):
            return node.with_args(args)
        return deferred.lower(_DEFERRED[node.attr("function")], node.attr("arguments"), args)

    return transform(outputs, visit)


def _is_deferred(node: Node) -> bool:
    if node.op != deferred.OPERATOR or (path := node.attr("function")) not in _DEFERRED:
        return False
    return path not in common_forms.LOWERINGS or common_forms.takes(node)


def is_copy(node: Node) -> bool:
    """Whether it is a deferred call that only copies or fills, such as `ravel` or `ones_like`."""
    return node.op == deferred.OPERATOR and node.attr("function") in layout.COPIES


def _is_dot(node: Node) -> bool:
    return node.op == deferred.OPERATOR and node.attr("function") in _THROUGH_DOT


def skips_zero(node: Node) -> bool:
    """Whether it is a `dot` that NumPy runs as a scaling by one element, so that 0 times NaN gives 0."""
    return _is_dot(node) and any(all(dim == 1 for dim in x.shape) for x in node.args)


def may_skip_zero(node: Node) -> bool:
    """Whether it is a `dot` with an operand whose named extents may all turn out to be 1."""
    return _is_dot(node) and any(
        shapes.may_have_one_element(x.shape) and not shapes.is_concrete(x.shape) for x in node.args
    )


def _call(path: str, *values: object, template: str = "{}") -> Node:
    return deferred.product(path, LOWERINGS[path], list(map(array, values)), template)


def promoted(*nodes: Node) -> list[Node]:
    dtype = build.common_dtype(nodes)
    return [build.cast(node, dtype) for node in nodes]


def conjugated(x: Node) -> Node:
    return build.apply("conjugate", x) if x.dtype.kind == "c" else x


def inexact(x: Node) -> Node:
    return x if x.dtype.kind in "fc" else build.cast(x, FLOAT64)


def flattened(x: Node) -> Node:
    return x if shapes.has_rank(x.shape) and len(x.shape) == 1 else layout.ravel(x)


def _permuted(x: Node, axes: Sequence[int]) -> Node:
    return x if list(axes) == sorted(axes) else build.transpose(x, axes)


# The functions that a program calls


def matmul(x1: object, x2: object) -> Node:
    return operands.matmul(operands.operand(x1), operands.operand(x2))


def dot(a: object, b: object) -> Node:
    left, right = array(a), array(b)
    return _call("numpy.dot", left, right) if left.shape and right.shape else _dot(left, right)


def inner(a: object, b: object, /) -> Node:
    left, right = array(a), array(b)
    return _call("numpy.inner", left, right) if left.shape and right.shape else _dot(left, right)


def vdot(a: object, b: object, /) -> Node:
    return _call("numpy.vdot", a, b)


def vecdot(x1: object, x2: object, /, *, axis: int = -1) -> Node:
    left, right = (
        x if shapes.checked_axis(axis, x.shape) == rank(x) - 1 else layout.moveaxis(x, axis, -1)
        for x in (array(x1), array(x2))
    )
    is_operator = left.dtype == right.dtype and left.dtype.kind != "c"
    return _vecdot(left, right) if is_operator else _call("numpy.vecdot", left, right)


def matvec(x1: object, x2: object, /) -> Node:
    return _call("numpy.matvec", x1, x2)


def vecmat(x1: object, x2: object, /) -> Node:
    return _call("numpy.vecmat", x1, x2)


def tensordot(a: object, b: object, axes: SupportsIndex | Sequence[Axes] = 2) -> Node:
    if isinstance(axes, SupportsIndex):
        axes = (range(-operator.index(axes), 0), range(axes))
    summed = tuple(normalize_axis_tuple(own, rank(array(x))) for own, x in zip(axes, (a, b), strict=True))
    if len(summed[0]) != len(summed[1]):
        raise AlgsimpError("tensordot needs as many axes of one operand as of the other")
    return _call("numpy.tensordot", a, b, template=f"{{}}, {summed}")


def multi_dot(arrays: Sequence[object]) -> Node:
    return _call("numpy.linalg.multi_dot", *arrays, template="[{}]")


def frobenius_norm(x: Node) -> Node:
    """`norm(x)`, with no other argument."""
    return _call("numpy.linalg.norm", x)


def outer(a: object, b: object) -> Node:
    left, right = flattened(array(a)), flattened(array(b))
    return build.apply("multiply", build.getitem(left, (..., None)), build.getitem(right, None))


def kron(a: object, b: object) -> Node:
    left, right = array(a), array(b)
    if not left.shape or not right.shape:
        return build.apply("multiply", left, right)
    if not shapes.is_concrete(left.shape + right.shape):
        raise UnknownExtentError("kron needs known extents: declare the inputs' shapes as numbers")
    count, whole = max(rank(left), rank(right)), slice(None)
    left, right = (layout.with_rank(x, count) for x in (left, right))
    product = build.apply(
        "multiply", build.getitem(left, (whole, None) * count), build.getitem(right, (None, whole) * count)
    )
    return build.reshape(
        product, tuple(int(m) * int(n) for m, n in zip(left.shape, right.shape, strict=True))
    )


# The lowerings of deferred calls


def _matmul(left: Node, right: Node) -> Node:
    return build.apply("matmul", left, right)


def _dot(left: Node, right: Node) -> Node:
    if not left.shape or not right.shape:
        return build.apply("multiply", left, right)
    if rank(right) > 2 and rank(left) > 1:
        return _tensordot(left, right, ((rank(left) - 1,), (rank(right) - 2,)))
    return _matmul(left, right)


def _inner(left: Node, right: Node) -> Node:
    return _dot(left, layout.matrix_transpose(right) if rank(right) > 1 else right)


def _vdot(a: Node, b: Node) -> Node:
    left, right = promoted(a, b)
    return _matmul(flattened(conjugated(left)), flattened(right))


def _vecdot(a: Node, b: Node) -> Node:
    left, right = promoted(a, b)
    if left.dtype.kind != "c":
        return make("vecdot", (left, right))
    product = _matmul(layout.expand_dims(conjugated(left), -2), layout.expand_dims(right, -1))
    return build.getitem(product, (..., 0, 0))


def _matvec(matrix: Node, vector: Node) -> Node:
    if rank(matrix) < 2 or rank(vector) < 1:
        raise AlgsimpError("matvec takes a matrix and a vector")
    if rank(vector) == 1:
        return _matmul(matrix, vector)
    return build.getitem(_matmul(matrix, layout.expand_dims(vector, -1)), (..., 0))


def _vecmat(vector: Node, matrix: Node) -> Node:
    return _matvec(layout.matrix_transpose(matrix), conjugated(vector))


def _tensordot(a: Node, b: Node, summed: Sequence[Sequence[int]]) -> Node:
    left, right = promoted(a, b)
    rows, columns = (
        [k for k in range(rank(x)) if k not in own] for x, own in zip((left, right), summed, strict=True)
    )
    left, right = _permuted(left, [*rows, *summed[0]]), _permuted(right, [*summed[1], *columns])
    count = len(summed[0])
    if count == 1 and len(rows) <= 1 and len(columns) <= 1:
        return _matmul(left, right)
    labels = range(rank(left) + len(columns))
    sources = [labels[: rank(left)], labels[len(rows) :]]
    product = linalg.einsum([left, right], sources, [*labels[: len(rows)], *labels[rank(left) :]], True)
    if not shapes.is_concrete(left.shape + right.shape):
        return product
    height, depth, width = map(
        shapes.nominal_size, (left.shape[: len(rows)], right.shape[:count], right.shape[count:])
    )
    flat = _matmul(build.reshape(left, (height, depth)), build.reshape(right, (depth, width)))
    return build.reshape(flat, product.shape)


def _multi_dot(chain: Sequence[Node]) -> Node:
    """The product in the order with the fewest multiplications, as NumPy chooses it."""
    if len(chain) == 2:
        return _dot(*chain)
    if len(chain) < 2 or any(rank(x) != 2 for x in chain[1:-1]) or any(rank(x) > 2 for x in chain):
        raise AlgsimpError("multi_dot takes two or more matrices, of which the first and last may be vectors")
    if len(chain) > MOST_MATRICES:
        raise AlgsimpError(f"multi_dot takes {MOST_MATRICES} matrices at most: join longer chains with @")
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
            best[start, stop] = work, _matmul(best[start, cut][1], best[cut, stop][1])
    return best[0, len(chain)][1]


def _frobenius_norm(x: Node) -> Node:
    flat = flattened(inexact(x))
    parts = [build.apply(op, flat) for op in ("real", "imag")] if flat.dtype.kind == "c" else [flat]
    squares = functools.reduce(functools.partial(build.apply, "add"), [_matmul(p, p) for p in parts])
    return build.apply("sqrt", squares)


LOWERINGS: dict[str, Callable[..., Node]] = {
    "numpy.dot": _dot,
    "numpy.einsum": einsum.lowered,
    "numpy.inner": _inner,
    "numpy.linalg.multi_dot": _multi_dot,
    "numpy.linalg.norm": _frobenius_norm,
    "numpy.matmul": _matmul,
    "numpy.matvec": _matvec,
    "numpy.multiply": functools.partial(build.apply, "multiply"),
    "numpy.tensordot": _tensordot,
    "numpy.vdot": _vdot,
    "numpy.vecdot": _vecdot,
    "numpy.vecmat": _vecmat,
}
_DEFERRED = LOWERINGS | layout.COPIES | common_forms.LOWERINGS

FUNCTIONS: dict[str, Lowering] = {
    function.__name__: function
    for function in (
        dot, einsum.einsum, inner, kron, matmul, matvec, multi_dot, outer, tensordot, vdot, vecdot, vecmat,
    )
}  # fmt: skip
