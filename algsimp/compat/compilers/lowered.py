"""Builds nodes from the low-level operations of both compilers, in the forms that rules match."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from algsimp.compat.compilers.graph import UnreadableError
from algsimp.ir import build, linalg, shapes
from algsimp.ir.node import BOOL, DType, Node, constant, make
from algsimp.ir.program import Spec
from algsimp.ir.shapes import Shape

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
"""The dtypes whose arithmetic is rewritten."""
_LONGEST_POSITIONS = 1 << 20
"""The longest `iota` that is read as a constant. A longer one is no matrix's side, and would waste memory."""


def unbroadcast(x: Node) -> Node:
    """`x` before it was broadcast."""
    return x.args[0] if x.op == "broadcast_to" else x


def broadcast(x: Node, shape: Shape) -> Node:
    """`x` broadcast to `shape`. A named extent must be one of its own, or nothing would give its value."""
    if x.shape == shape:
        return x
    if not {dim for dim in shape if isinstance(dim, str)} <= set(unbroadcast(x).shape):
        raise UnreadableError
    return build.broadcast_to(unbroadcast(x), shape)


def reshaped(x: Node, shape: Shape) -> Node:
    """`x` in another shape. Successive reshapes merge, and a change of unit axes becomes an index."""
    if x.shape == shape:
        return x
    if not unbroadcast(x).shape:
        return broadcast(unbroadcast(x), shape)
    if x.op == "constant":
        return constant(x.value.reshape(tuple(map(int, shape))))
    while x.op == "reshape" or (
        x.op == "getitem" and _without_unit_axes(x.shape) == _without_unit_axes(x.args[0].shape)
    ):
        x = x.args[0]
    if x.shape == shape:
        return x
    if _without_unit_axes(x.shape) == _without_unit_axes(shape):
        return build.getitem(x, _unit_axes_index(x.shape, shape))
    if not shapes.is_concrete(x.shape + shape):
        raise UnreadableError
    return build.reshape(x, shape)


def _without_unit_axes(shape: Shape) -> Shape:
    return tuple(dim for dim in shape if dim != 1)


def _unit_axes_index(old: Shape, new: Shape) -> tuple[int | slice | None, ...]:
    """The index that drops every axis of extent 1 from `old`, and adds those of `new`."""
    index: list[int | slice | None] = []
    remaining = list(old)
    for dim in new:
        if dim != 1:
            index += [0] * remaining.index(dim)
            del remaining[: remaining.index(dim) + 1]
        index.append(None if dim == 1 else slice(None))
    return (*index, *[0] * len(remaining))


def permuted(x: Node, axes: Sequence[int]) -> Node:
    """`x` transposed, or only reshaped if no axis longer than 1 moves past another."""
    order = [axis % len(x.shape) for axis in axes]
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return reshaped(x, tuple(x.shape[axis] for axis in order))
    return build.transpose(x, order)


def sliced(x: Node, axis: int, part: int | slice) -> Node:
    """`x` indexed along one axis of known extent, with a step that is positive."""
    if not isinstance(extent := x.shape[axis], int):
        raise UnreadableError
    if isinstance(part, slice) and len(range(extent)[part]) == extent:
        return x
    return build.getitem(x, (*[slice(None)] * (axis % len(x.shape)), part))


def elementwise(op: str, operands: Sequence[Node], result: Spec) -> Node:
    """An operator on floats. Operands are cast to the result's dtype, and broadcast as late as can be."""
    if result.dtype not in FLOATS:
        raise UnreadableError
    args = [converted(unbroadcast(x), result.dtype) for x in operands]
    return _broadcast_as(build.apply(op, *args), operands, result.shape)


def _broadcast_as(node: Node, operands: Sequence[Node], shape: Shape) -> Node:
    """`node` broadcast to the shape of a result, whose extents all come from `operands`."""
    if node.shape == shape or shapes.is_concrete(shape):
        return broadcast(node, shape)
    return functools.reduce(build.broadcast_like, operands, node)


def integer_power(x: Node, exponent: int) -> Node:
    """`x**exponent` by repeated multiplication, as both compilers compute it."""
    if not exponent or x.dtype not in FLOATS:
        raise UnreadableError
    squares = [x]
    while len(squares) < abs(exponent).bit_length():
        squares.append(build.apply("square", squares[-1]))
    factors = [square for k, square in enumerate(squares) if abs(exponent) >> k & 1]
    product = functools.reduce(functools.partial(build.apply, "multiply"), factors)
    return product if exponent > 0 else build.apply("reciprocal", product)


def converted(x: Node, dtype: DType) -> Node:
    """`x` cast to a float dtype, before any broadcast."""
    if x.dtype == dtype:
        return x
    if linalg.is_eye(x):
        return linalg.eye(x.shape[0], dtype)
    source = unbroadcast(x)
    if dtype not in FLOATS or (source.op == "constant" and source.shape):
        raise UnreadableError
    return broadcast(build.cast(source, dtype), x.shape)


def positions(shape: Shape, axis: int, dtype: DType) -> Node:
    """Reads `iota`: a constant that holds each element's index along `axis`.

    The compilers build identity matrices from these.
    """
    extent = shape[axis]
    if dtype.kind != "i" or not isinstance(extent, int) or extent > _LONGEST_POSITIONS:
        raise UnreadableError
    line = np.arange(extent, dtype=dtype).reshape(extent, *[1] * (len(shape) - axis - 1))
    return broadcast(constant(line), shape)


def same_position(one: Node, other: Node, shape: Shape) -> Node:
    """Reads `one == other` as an identity matrix, if they are a square matrix's row and column indices."""
    sides = [unbroadcast(one), unbroadcast(other)]
    if len(shape) != 2 or shape[0] != shape[1] or any(side.op != "constant" for side in sides):
        raise UnreadableError
    if {shapes.padded(side.shape, 2) for side in sides} != {(shape[0], 1), (1, shape[0])}:
        raise UnreadableError
    if not all(np.array_equal(side.value.ravel(), np.arange(side.value.size)) for side in sides):
        raise UnreadableError
    return linalg.eye(shape[0], BOOL)


def selected(condition: Node, chosen: Node, otherwise: Node, result: Spec) -> Node:
    """`where`. Keeping the diagonal and zeroing the rest is how both compilers write `diag` and `trace`."""
    if result.dtype not in FLOATS:
        raise UnreadableError
    branches = [converted(unbroadcast(x), result.dtype) for x in (chosen, otherwise)]
    if not (linalg.is_eye(condition) and condition.shape == result.shape and is_zero(branches[1])):
        node = build.apply("where", unbroadcast(condition), *branches)
        return _broadcast_as(node, [condition, chosen, otherwise], result.shape)
    if shapes.padded(branches[0].shape, 2) == result.shape:
        return make("diag", (linalg.diagonal(branches[0], 0, 1),))
    line = reshaped(branches[0], _without_unit_axes(branches[0].shape))
    return make("diag", (broadcast(line, result.shape[:1]),))


def is_zero(x: Node) -> bool:
    """Whether every element is the constant +0."""
    source = unbroadcast(x)
    return source is constant(0, source.dtype)
