"""What pays in NumPy source only on large arrays: vectorised forms, and working a block at a time."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.build import apply
from algsimp.ir.node import Node
from algsimp.write.source.temporaries import nbytes

_FEWEST_TO_VECTORISE = 4096
"""Below this many elements, the calls of the longer formula cost more than they save."""
_BLOCK_BYTES = 1 << 18
"""The size of one block of each array.

A few such fit a level-2 cache, and at half this size NumPy's call overhead shows.
"""
_CACHED_BYTES = 1 << 24
"""Inputs and temporaries that take less than this stay in the last cache without blocks."""
_FEWEST_SCRATCH_ARRAYS = 2
"""With this many temporaries beside the outputs, the allocator may give their pages back after each call.

Faulting them in again can triple the time.
"""
_FEWEST_STEPS = 6
"""With fewer passes over the data, there is too little to keep in the cache."""
_MOST_REPEATED = 0.01
"""The share of the work that may be redone for each block, because it does not vary by row."""


def vectorised(order: Sequence[Node], fixed: Container[Node]) -> dict[Node, Node]:
    """`logaddexp`, whose loop takes one element at a time, as the same formula over whole arrays."""
    return {
        node: _logaddexp(*sorted(node.args, key=lambda arg: arg.number == 0))
        for node in order
        if node.op == "logaddexp" and node not in fixed and node.dtype.itemsize > 2
        if shapes.nominal_size(node.shape) >= _FEWEST_TO_VECTORISE
    }


def _logaddexp(x: Node, y: Node) -> Node:
    high = apply("maximum", x, y)
    if y.number == 0:  # x and -x share the costly part
        gap = apply("negative", apply("absolute", x.args[0] if x.op == "negative" else x))
    else:  # the clip avoids inf - inf
        largest = float(np.finfo(x.dtype).max)
        gap = apply("subtract", apply("minimum", x, y), apply("clip", high, -largest, largest))
    return apply("add", high, apply("log1p", apply("exp", gap)))


def rows_per_block(nodes: Sequence[Node], outputs: Sequence[Node], peak_bytes: int) -> int | None:
    """How many leading rows to take at a time so that temporaries stay in the cache, if that gains.

    `peak_bytes` is what the temporaries and the outputs take without blocks.
    """
    shape = outputs[0].shape
    if not shape or not shapes.is_concrete(shape):
        return None
    if any(node.shape != shape for node in outputs):
        return None
    scratch = peak_bytes - sum(map(nbytes, outputs))
    held = peak_bytes + sum(nbytes(node) for node in nodes if node.op == "input")
    if scratch < _FEWEST_SCRATCH_ARRAYS * nbytes(outputs[0]) and held < _CACHED_BYTES:
        return None
    if len({node for node in outputs if node.args}) < len(outputs):  # some output is only a copy
        return None
    steps = [node for node in nodes if node.op != "input" and node.number is None]
    full = [node for node in steps if node.shape == shape]
    if len(full) < _FEWEST_STEPS or any(node.operator.kind != "elementwise" for node in steps):
        return None
    row_bytes = shapes.nominal_size(shape[1:]) * max(node.dtype.itemsize for node in full)
    rows = max(1, _BLOCK_BYTES // max(row_bytes, 1))
    blocks = int(shape[0]) // rows
    repeated = sum(shapes.nominal_size(node.shape) for node in steps if not spans_rows(node.shape, shape))
    is_cheap = blocks * repeated <= _MOST_REPEATED * len(full) * shapes.nominal_size(shape)
    return rows if blocks > 1 and is_cheap else None


def spans_rows(shape: shapes.Shape, whole: shapes.Shape) -> bool:
    """Whether an operand varies along the first axis of `whole`."""
    return len(shape) == len(whole) and shape[0] == whole[0]
