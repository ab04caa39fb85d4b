"""What pays in NumPy source only on large arrays: vectorised forms, and working a block at a time."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.build import apply
from algsimp.ir.node import Node

_FEWEST_TO_VECTORISE = 4096
_BLOCK_BYTES = 1 << 18
_FEWEST_BLOCKS = 8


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


def rows_per_block(nodes: Sequence[Node], outputs: Sequence[Node]) -> int | None:
    """How many leading rows to take at a time so that temporaries stay in the cache, if that gains."""
    shape = outputs[0].shape
    if not shape or not shapes.is_concrete(shape) or any(node.shape != shape for node in outputs):
        return None
    if shapes.nominal_size(shape) * 8 < _FEWEST_BLOCKS * _BLOCK_BYTES:
        return None
    steps = [node for node in nodes if node.op != "input" and node.number is None]
    full = [node for node in steps if node.shape == shape]
    if len(full) < 4 or any(node.operator.kind != "elementwise" for node in steps):
        return None
    row_bytes = shapes.nominal_size(shape[1:]) * max(node.dtype.itemsize for node in full)
    rows = max(1, _BLOCK_BYTES // max(row_bytes, 1))
    blocks = int(shape[0]) // rows
    repeated = sum(shapes.nominal_size(node.shape) for node in steps if not spans_rows(node.shape, shape))
    is_cheap = 100 * blocks * repeated <= len(full) * shapes.nominal_size(shape)
    return rows if blocks >= _FEWEST_BLOCKS and is_cheap else None


def spans_rows(shape: shapes.Shape, whole: shapes.Shape) -> bool:
    return len(shape) == len(whole) and shape[0] == whole[0]
