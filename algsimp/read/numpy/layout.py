"""NumPy's functions that make arrays, or move their elements without computing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from algsimp.ir import build, shapes
from algsimp.ir.build import Axis, Weak
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, checked_dtype, constant
from algsimp.read.numpy import operands
from algsimp.read.numpy.operands import UnknownExtentError, rank

__all__ = [
    "array", "ascontiguousarray", "atleast_1d", "atleast_2d", "broadcast_arrays", "broadcast_to",
    "column_stack", "concatenate", "copy", "expand_dims", "flip", "fliplr", "flipud", "full", "full_like",
    "hstack", "matrix_transpose", "moveaxis", "ndim", "ones", "ones_like", "ravel", "reshape", "shape",
    "size", "squeeze", "stack", "swapaxes", "transpose", "vstack", "zeros", "zeros_like",
]  # fmt: skip


def array(object: object, dtype: DTypeLike | None = None) -> Node:
    if dtype is None:
        return operands.array(object)
    dtype = checked_dtype(dtype)
    if isinstance(object, list | tuple):
        cells = np.array(object, dtype=np.object_).ravel()
        if all(isinstance(cell, int | float | complex) for cell in cells):
            with np.errstate(over="ignore"):
                return constant(object, dtype)  # directly, since float64 would round large integers
    return build.cast(operands.operand(object), dtype)


def ascontiguousarray(a: object, dtype: DTypeLike | None = None) -> Node:
    return with_rank(array(a, dtype), 1)


def copy(a: object) -> Node:
    return array(a)


def full(shape: object, fill_value: object, dtype: DTypeLike | None = None) -> Node:
    value = array(array(fill_value) if type(fill_value) in (float, complex) else fill_value, dtype)
    return operands.broadcast_to(value, shape)


def zeros(shape: object, dtype: DTypeLike | None = None) -> Node:
    return full(shape, 0.0, dtype)


def ones(shape: object, dtype: DTypeLike | None = None) -> Node:
    return full(shape, 1.0, dtype)


def full_like(a: object, fill_value: object, dtype: DTypeLike | None = None) -> Node:
    like = array(a)
    value = array(
        array(fill_value) if type(fill_value) in (float, complex) else fill_value, dtype or like.dtype
    )
    shapes.broadcast_to(value.shape, shape=like.shape)
    return build.broadcast_like(value, like)


def zeros_like(a: object, dtype: DTypeLike | None = None) -> Node:
    return full_like(a, 0, dtype)


def ones_like(a: object, dtype: DTypeLike | None = None) -> Node:
    return full_like(a, 1, dtype)


def shape(a: object) -> shapes.Shape | operands.ShapeOf:
    return operands.shape_of(array(a))


def ndim(a: object) -> int:
    return rank(array(a))


def size(a: object, axis: int | None = None) -> int | Weak:
    return operands.extent(array(a), axis)


def broadcast_to(array: object, shape: object) -> Node:
    return operands.broadcast_to(operands.array(array), shape)


def broadcast_arrays(*args: object) -> tuple[Node, ...]:
    nodes = [array(arg) for arg in args]
    likes = {node.shape: node for node in nodes}.values()
    return tuple(functools.reduce(build.broadcast_like, likes, node) for node in nodes)


def reshape(a: object, shape: object) -> Node:
    return operands.reshape(array(a), shape)


def ravel(a: object) -> Node:
    return reshape(a, -1)


def transpose(a: object, axes: Axis = None) -> Node:
    return build.transpose(array(a), axes)


def swapaxes(a: object, axis1: int, axis2: int) -> Node:
    order = list(range(ndim(a)))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(a, order)


def matrix_transpose(x: object) -> Node:
    if ndim(x) < 2:
        raise AlgsimpError("a matrix transpose needs two axes")
    return swapaxes(x, -1, -2)


def moveaxis(a: object, source: int | Sequence[int], destination: int | Sequence[int]) -> Node:
    sources, destinations = (normalize_axis_tuple(axes, ndim(a)) for axes in (source, destination))
    order = [axis for axis in range(ndim(a)) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return transpose(a, order)


def along(x: Node, axis: int, entry: object) -> Node:
    """`x` indexed by `entry` at one axis."""
    whole = (slice(None),) * min(abs(axis + (axis < 0)), shapes.MAX_RANK)
    return build.getitem(x, (..., entry, *whole) if axis < 0 else (*whole, entry))


def _at_axes(x: Node, axes: int | Sequence[int], entry: object, count: int) -> Node:
    """`x` indexed by `entry` at each of these axes, out of `count`."""
    chosen = normalize_axis_tuple(axes, count)
    return build.getitem(x, tuple(entry if axis in chosen else slice(None) for axis in range(count)))


def expand_dims(a: object, axis: int | Sequence[int]) -> Node:
    if isinstance(axis, int):
        return along(array(a), axis, None)
    return _at_axes(array(a), axis, None, ndim(a) + len(axis))


def squeeze(a: object, axis: Axis = None) -> Node:
    x = array(a)
    axes = range(rank(x)) if axis is None else normalize_axis_tuple(axis, rank(x))
    if any(isinstance(x.shape[k], str) for k in axes):
        raise UnknownExtentError("squeeze needs to know which extents are 1")
    if axis is not None and any(x.shape[k] != 1 for k in axes):
        raise AlgsimpError(f"cannot squeeze axis {axis} of shape {shapes.describe(x.shape)}")
    return _at_axes(x, [k for k in axes if x.shape[k] == 1], 0, rank(x))


def flip(m: object, axis: Axis = None) -> Node:
    return _at_axes(array(m), range(ndim(m)) if axis is None else axis, slice(None, None, -1), ndim(m))


def flipud(m: object) -> Node:
    return along(array(m), 0, slice(None, None, -1))


def fliplr(m: object) -> Node:
    return along(array(m), 1, slice(None, None, -1))


def _parts(arrays: object) -> list[Node]:
    if not isinstance(arrays, tuple | list):
        raise AlgsimpError("the arrays to join must come as one tuple or list")
    return [array(part) for part in arrays]


def concatenate(arrays: object, axis: int | None = 0) -> Node:
    parts = _parts(arrays)
    return build.concatenate([ravel(part) for part in parts] if axis is None else parts, axis or 0)


def stack(arrays: object, axis: int = 0) -> Node:
    return concatenate([expand_dims(part, axis) for part in _parts(arrays)], axis)


def with_rank(x: Node, count: int) -> Node:
    """`x` with leading axes of extent 1, so that it has at least `count` axes."""
    return x if rank(x) >= count else build.getitem(x, (None,) * (count - rank(x)))


def atleast_1d(a: object) -> Node:
    return with_rank(array(a), 1)


def atleast_2d(a: object) -> Node:
    return with_rank(array(a), 2)


def hstack(tup: object) -> Node:
    parts = [with_rank(part, 1) for part in _parts(tup)]
    return concatenate(parts, int(rank(parts[0]) > 1))


def vstack(tup: object) -> Node:
    return concatenate([with_rank(part, 2) for part in _parts(tup)])


def column_stack(tup: object) -> Node:
    return concatenate([x if rank(x) > 1 else along(with_rank(x, 1), 1, None) for x in _parts(tup)], 1)


IN_C_ORDER = ", order='C'"
"""The option of a deferred copy that does not keep its operand's order of axes."""
COPIES: dict[str, Callable[..., Node]] = {
    "numpy.asarray": lambda a: a,
    "numpy.copy": lambda a, order="K": a,
    **{f"numpy.{function.__name__}": function for function in (full_like, ones_like, ravel, zeros_like)},
}
"""The lowerings of the deferred calls whose results NumPy lays out in its own way."""
