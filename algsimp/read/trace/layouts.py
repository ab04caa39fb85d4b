"""The memory layout that NumPy would give each result, and how to give a computed array that layout.

A caller can tell layouts apart: `ravel` and `reshape` copy some arrays and give views of others.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from algsimp.ir.node import Array, DType
from algsimp.ir.shapes import Shape

Strides = tuple[int, ...]

_SMALL_EXTENT = 3
"""The extent of a miniature's axes. A difference along one still leaves two elements, and so has an order."""


def axis_order(shape: Shape, strides: Strides) -> list[int]:
    """The axes along which the memory advances, from the longest stride to the shortest."""
    axes = [axis for axis, stride in enumerate(strides) if stride and shape[axis] != 1]
    return sorted(axes, key=lambda axis: -abs(strides[axis]))


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int], gaps: Sequence[int] = ()) -> Strides:
    """The strides of a new array whose axes lie in this order. Each axis in `gaps` skips one element."""
    strides, step = [0] * len(shape), itemsize
    for axis in reversed(order):
        strides[axis] = step = step + itemsize * (axis in gaps)
        step *= int(shape[axis]) or 1
    return tuple(strides)


def zeros(shape: Shape, dtype: DType, strides: Strides) -> Array:
    """Zeros with these strides. A large array takes no physical memory until it is written to."""
    extents = tuple(map(int, shape))
    spans = [stride * max(n - 1, 0) for stride, n in zip(strides, extents, strict=True)]
    buffer = np.zeros(sum(map(abs, spans)) + dtype.itemsize, np.uint8)
    return np.ndarray(extents, dtype, buffer, -sum(span for span in spans if span < 0), strides)


def miniature(shape: Shape, dtype: DType, strides: Strides) -> Array:
    """A small array whose axes lie in the same order. It holds identity matrices, for the solvers."""
    small = tuple(min(int(n), _SMALL_EXTENT) for n in shape)
    array = zeros(small, dtype, dense_strides(small, dtype.itemsize, axis_order(shape, strides)))
    array[...] = np.eye(small[-2], small[-1]) if len(small) > 1 else 1
    return array


def gaps_of(shape: Shape, itemsize: int, strides: Strides) -> list[int]:
    """The axes that do not continue where the next inner one ends."""
    gaps, end = [], itemsize
    for axis in reversed(axis_order(shape, strides)):
        if strides[axis] != end:
            gaps.append(axis)
        end = strides[axis] * int(shape[axis])
    return gaps


def arranger(shape: Shape, itemsize: int, strides: Strides) -> Callable[[Array], Array]:
    """A function that gives an array the axis order and the gaps of these strides. It copies only if need be.

    NumPy's choice between a view and a copy depends on where the gaps are, and not on how wide they are.
    """
    order = axis_order(shape, strides)
    if not (gaps := gaps_of(shape, itemsize, strides)):
        if order == sorted(order):
            return np.ascontiguousarray
        if order == sorted(order, reverse=True):
            return np.asfortranarray
    outer = [axis for axis in range(len(shape)) if axis not in order]
    return functools.partial(_arranged, [*outer, *order], gaps)


def _arranged(order: Sequence[int], gaps: Sequence[int], array: Array) -> Array:
    if not gaps and array.transpose(order).flags.c_contiguous:
        return array
    copy = zeros(array.shape, array.dtype, dense_strides(array.shape, array.itemsize, order, gaps))
    copy[...] = array
    return copy
