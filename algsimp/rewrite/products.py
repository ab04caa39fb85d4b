"""How long NumPy takes for contractions and linear solves, in nanoseconds on one core.

The rates are for float64 and OpenBLAS. `python -m bench.tensors` holds them against measured times.
"""

from __future__ import annotations

import math

from algsimp.analysis.indices import Signature, signature
from algsimp.analysis.strides import has_blas_dtype, loop_order, strides, suits_blas
from algsimp.ir import linalg, shapes
from algsimp.ir.node import Node

READ = 0.2
"""Reading an element that is streamed from memory."""
STRIDED_READ = 0.9
"""Reading an element that is not next to the last one."""
WRITE = 0.3
"""Writing an element of a new array."""
INNER_LOOP = 8.0
"""Starting an innermost loop, which dominates where that loop is short."""
BLAS_MULTIPLY_ADD = 0.042
"""A multiply-add in a large matrix product."""

_PACK = 0.55
"""Copying an element of an operand into panels, as a matrix product does first."""
_SMALL_PRODUCT = 10**6
"""Up to so many multiply-adds the operands stay in cache, and packing them costs no more than a read."""
_BLAS_CALL = 45.0
"""Calling BLAS, once for each matrix of a stack."""
_LOOP_MULTIPLY_ADD = 0.7
"""A multiply-add in `matmul` on dtypes that BLAS lacks, or in `einsum` of three or more operands."""
_EINSUM_MULTIPLY_ADD = 0.25
"""A multiply-add in `einsum` of two operands."""
_STRIDED_DOT = (0.0, 0.675, 2.7)
"""The extra time for each term of a dot product, with none, one or both of its operands strided."""
_LAPACK_MULTIPLY_ADD = 0.07
"""A multiply-add in a factorisation or its substitutions."""
_LAPACK_COPY = 7.0
"""An element of the right side, which NumPy copies to Fortran order and back and LAPACK permutes."""
_LAPACK_CALL = 300.0
"""Calling LAPACK, once for each system of a stack."""


def multiply_adds(node: Node) -> int:
    """The multiply-adds of a contraction or a linear solve; 0 for other nodes."""
    size, operands = shapes.nominal_size, [arg.shape for arg in node.args]
    if node.op == "einsum":
        return size(linalg.einsum_extents(node)) * max(1, len(operands) - 1)
    if node.op in ("solve", "inv"):
        return (_systems(node) * size(operands[0][-2:]) // 3 + size(node.shape)) * size(operands[0][-1:])
    return size(node.shape) * size(operands[0][-1:]) if node.operator.kind == "contraction" else 0


def _systems(node: Node) -> int:
    """How many matrices are factorised. One that is broadcast is factorised again each time."""
    return shapes.nominal_size(node.shape[: -min(2, len(node.args[-1].shape))])


def product_time(batch: float, rows: float, inner: float, columns: float) -> float:
    """The time of a stack of matrix products in BLAS."""
    if rows == columns == 1:
        return batch * (INNER_LOOP + 2 * READ * inner)
    if rows == 1 or columns == 1:
        return batch * (_BLAS_CALL + READ * inner * rows * columns + WRITE * rows * columns)
    read = _PACK if rows * inner * columns > _SMALL_PRODUCT else READ
    traffic = read * inner * (rows + columns) + WRITE * rows * columns
    return batch * (_BLAS_CALL + traffic + BLAS_MULTIPLY_ADD * rows * inner * columns)


def solve_time(batch: float, order: float, columns: float) -> float:
    """The time to solve a stack of systems of this order, each with this many right sides."""
    work = _LAPACK_MULTIPLY_ADD * order * order * (order / 3 + columns)
    return batch * (_LAPACK_CALL + work + STRIDED_READ * order * order + _LAPACK_COPY * order * columns)


def contraction_time(node: Node) -> float:
    """The time of a contraction, `solve` or `inv`. As in other prices, every dtype counts as float64."""
    size = shapes.nominal_size
    if node.op in ("solve", "inv"):
        order, count = size(node.args[0].shape[-1:]), _systems(node)
        return solve_time(count, order, size(node.shape) / max(count * order, 1))
    if (axes := signature(node)) is None:
        return _EINSUM_MULTIPLY_ADD * multiply_adds(node)
    if node.op == "einsum":
        return _einsum_time(node, axes)
    if not has_blas_dtype(node):
        return _LOOP_MULTIPLY_ADD * multiply_adds(node) + WRITE * size(node.shape)
    left, right = node.args
    inner = size(left.shape[-1:])
    rows, columns = 1, 1
    if node.op == "matmul":
        rows, columns = size(left.shape[-2:-1]), size(right.shape[1:][-1:])
    batch = size(node.shape) / (rows * columns)
    if inner == 1:  # NumPy does not call BLAS for it
        return (_LOOP_MULTIPLY_ADD + STRIDED_READ) * size(node.shape)
    if rows == columns == 1:
        strided = sum(
            strides(x)[own.index(axes.reduced[0])] > 1 for x, own in zip(node.args, axes.sources, strict=True)
        )
        reads = READ * len({left, right}) + _STRIDED_DOT[strided]
        return batch * (INNER_LOOP + inner * reads)
    time = product_time(batch, rows, inner, columns)
    if linalg.is_gram(node):  # one triangle is computed, and then mirrored
        time = time / 2 + WRITE * size(node.shape)
    return time + sum(
        STRIDED_READ * size(x.shape) for x in node.args if 1 not in strides(x)[-2:] or not suits_blas(x)
    )


def _einsum_time(node: Node, axes: Signature) -> float:
    operands = list(zip(axes.sources, node.args, strict=True))
    extents = {label: shapes.nominal_size((dim,)) for label, dim in axes.extents(node).items()}
    points, written = math.prod(extents.values()), WRITE * shapes.nominal_size(node.shape)
    if node.attr("optimize"):
        return (
            BLAS_MULTIPLY_ADD * points
            + written
            + (_PACK + WRITE) * sum(shapes.nominal_size(x.shape) for x in node.args)
        )
    innermost = next(iter(loop_order(node, axes)), None)
    time = INNER_LOOP * points / extents.get(innermost, 1) + written
    for own, x in operands:
        step = sum(step for k, step in zip(own, strides(x), strict=True) if k == innermost)
        time += (STRIDED_READ * points if step > 1 else 0) + READ / 2 * shapes.nominal_size(x.shape)
    return time + points * (
        _EINSUM_MULTIPLY_ADD if len(operands) < 3 else _LOOP_MULTIPLY_ADD / 2 * len(operands)
    )
