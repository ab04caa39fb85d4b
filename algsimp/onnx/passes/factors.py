"""Factors, the small constants that broadcast against a tensor, and how they follow its layout."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from algsimp.ir import shapes
from algsimp.ir.node import Array
from algsimp.ir.shapes import Shape
from algsimp.onnx.graph import tensors
from algsimp.onnx.graph.editor import Editor

LARGEST_FACTOR = 1 << 20
"""Elements. A larger constant is not rearranged to follow a change of layout."""


def fits(factor: Array, shape: Shape) -> bool:
    """Whether broadcasting with the factor leaves a shape as it is."""
    if not factor.ndim:
        return True
    tail = shape[-factor.ndim :] if shapes.has_rank(shape) else ()
    return len(tail) == factor.ndim and all(a in (1, b) for a, b in zip(factor.shape, tail, strict=True))


def along(factor: Array, axis: int) -> Array | None:
    """The factor as a vector, if it varies along no other axis than this one, counted from the back."""
    is_vector = factor.size == 1 or (factor.ndim >= -axis and factor.shape[axis] == factor.size)
    return factor.reshape(-1) if is_vector else None


def channels(editor: Editor, value: ir.Value, factor: Array) -> Array | None:
    """The factor as a vector over the channels of `value`, if it varies along no other axis."""
    rank = editor.rank(value)
    return along(factor, 1 - rank) if rank and rank > 1 else None


def transposed_factor(factor: Array, order: tuple[int, ...]) -> Array:
    """What broadcasts against a transposed tensor as `factor` did against the tensor."""
    return factor.reshape((1,) * (len(order) - factor.ndim) + factor.shape).transpose(order)


def reshaped_factor(factor: Array, before: Shape, after: Shape) -> Array | None:
    """What broadcasts against a reshaped tensor as `factor` did against the tensor, if a small array does."""
    if not factor.ndim:
        return factor
    if not (shapes.has_rank(before) and shapes.has_rank(after)):
        return None
    old: list[Any] = list(before[-factor.ndim :])
    new, extents, kept = list(after), list(factor.shape), 0
    while old and new and extents[-1] == 1 and (old[-1] in (1, new[-1]) or new[-1] == 1):
        drops_old, drops_new = old[-1] in (1, new[-1]), new[-1] in (1, old[-1])
        del old[len(old) - drops_old :], extents[len(extents) - drops_old :], new[len(new) - drops_new :]
        kept += drops_new
    if not shapes.is_concrete(tuple(old)):
        return None
    # The pattern repeats after `period` elements, so it fills any trailing axes that hold whole periods.
    period = math.prod(old)
    for start in reversed(range(len(new))):
        tail: Any = tuple(new[start:])
        if not shapes.is_concrete(tail) or not 0 < math.prod(tail) <= LARGEST_FACTOR or not period:
            return None
        if math.prod(tail) % period == 0:
            pattern = np.broadcast_to(factor.reshape(extents), old)
            return tensors.trimmed(np.resize(pattern, tail + (1,) * kept))
    return None


def sliced_factor(factor: Array, axis: int, part: range) -> Array:
    """What broadcasts against a part of a tensor as `factor` did against the whole."""
    varies = factor.ndim >= -axis and factor.shape[axis] > 1
    return tensors.trimmed(factor.take(np.array(part, int), axis)) if varies else factor
