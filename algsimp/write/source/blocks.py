"""Decides when NumPy source works through large arrays a block of rows at a time."""

from __future__ import annotations

from collections.abc import Sequence

from algsimp.ir import shapes
from algsimp.ir.node import Node
from algsimp.write.source.schedule import Step
from algsimp.write.source.temporaries import nbytes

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


def rows_per_block(steps: Sequence[Step], outputs: Sequence[Node]) -> int | None:
    """How many leading rows to take at a time so that temporaries stay in the cache, if that gains."""
    shape = outputs[0].shape
    if not shape or not shapes.is_concrete(shape) or any(node.shape != shape for node in outputs):
        return None
    if len({node for node in outputs if node.args}) < len(outputs):  # some output is only a copy
        return None
    work = [step.node for step in steps if step.node.op != "input" and step.node.number is None]
    full = [node for node in work if node.shape == shape]
    if len(full) < _FEWEST_STEPS or any(node.operator.kind != "elementwise" for node in work):
        return None
    row_bytes = shapes.nominal_size(shape[1:]) * max(node.dtype.itemsize for node in full)
    rows = max(1, _BLOCK_BYTES // max(row_bytes, 1))
    blocks = int(shape[0]) // rows
    repeated = sum(shapes.nominal_size(node.shape) for node in work if not spans_rows(node.shape, shape))
    is_cheap = blocks * repeated <= _MOST_REPEATED * len(full) * shapes.nominal_size(shape)
    return rows if blocks > 1 and is_cheap and _needs_much_memory(steps, outputs) else None


def _needs_much_memory(steps: Sequence[Step], outputs: Sequence[Node]) -> bool:
    """Whether the program, computed whole, would leave the cache or keep the allocator busy."""
    reads_left: dict[Node, int] = {}
    arrays = 0
    for step in steps:
        for need in step.needs:
            if need.node in reads_left:
                reads_left[need.node] -= 1
                if not reads_left[need.node]:
                    del reads_left[need.node]
        if step.node.args and step.node.shape == outputs[0].shape:
            reads_left[step.node] = step.uses
            arrays = max(arrays, len(reads_left))
    held = arrays * nbytes(outputs[0]) + sum(nbytes(step.node) for step in steps if step.node.op == "input")
    return arrays - len(outputs) >= _FEWEST_SCRATCH_ARRAYS or held >= _CACHED_BYTES


def spans_rows(shape: shapes.Shape, whole: shapes.Shape) -> bool:
    """Whether an operand varies along the first axis of `whole`."""
    return len(shape) == len(whole) and shape[0] == whole[0]
