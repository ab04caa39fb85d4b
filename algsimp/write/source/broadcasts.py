"""Keeps NumPy's inner loops long where operands broadcast.

A loop covers one run: the trailing axes along which each operand either varies throughout or stays constant.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from algsimp.ir import shapes
from algsimp.ir.node import Node
from algsimp.write.source.schedule import Step

_FEWEST_ELEMENTS = 16_384
"""On smaller arrays, the extra calls cost as much as they save."""
_LONGEST_TILED_ROW = 16
"""NumPy's overhead for each row is more than the arithmetic on a row this short."""
_FEWEST_TILES = 8
"""A tile must be read this many times to repay its making."""
_SHORTEST_UNBUFFERED_RUN = 256
"""From this length on, a run is quicker where it lies than copied into a buffer with others."""
_DEFAULT_BUFFER, _BUFFER_STEP = 8192, 16
"""NumPy's buffer size in elements, and the number that any size must be a multiple of."""
_QUICK_ON_A_CONSTANT = ("add", "subtract", "multiply", "divide")
"""Their loops are vectorised for an operand that stays constant along a run."""


def tile_shape(operand: Node, node: Node) -> shapes.Shape | None:
    """The shape to repeat a short row in, such as a pixel's colours, to make two axes one run."""
    if len(node.shape) < 3 or not operand.shape or not _is_large_loop(node):
        return None
    *outer, rows, columns = (1, *operand.shape)[len(operand.shape) > 1 :]
    if rows != 1 or not 1 < int(columns) <= _LONGEST_TILED_ROW or node.shape[-2] == 1:
        return None
    tile = (*outer, *node.shape[-2:])
    return tile if _FEWEST_TILES * shapes.nominal_size(tile) <= shapes.nominal_size(node.shape) else None


def buffer_size(steps: Sequence[Step]) -> int | None:
    """The buffer size at which NumPy reads each broadcast operand in place, if that gains."""
    loops = [step.node for step in steps if _is_large_loop(step.node)]
    broadcasting = [node for node in loops if _run(node) < shapes.nominal_size(node.shape)]
    if not broadcasting or not all(map(_suits_any_buffer, steps)):
        return None
    if any(node.op not in _QUICK_ON_A_CONSTANT or node.is_complex for node in broadcasting):
        return None
    shortest = min(map(_run, broadcasting))
    gains = _SHORTEST_UNBUFFERED_RUN <= shortest < _DEFAULT_BUFFER
    return shortest - shortest % _BUFFER_STEP if gains else None


def _is_large_loop(node: Node) -> bool:
    if len(node.shape) < 2 or node.operator.kind != "elementwise" or not shapes.is_concrete(node.shape):
        return False
    return shapes.nominal_size(node.shape) >= _FEWEST_ELEMENTS


def _run(node: Node) -> int:
    """The number of elements in one inner loop of an elementwise node."""
    axes = [axis for axis in range(-1, -1 - len(node.shape), -1) if node.shape[axis] != 1]
    varying = [[-axis <= len(x.shape) and x.shape[axis] != 1 for x in node.args] for axis in axes]
    count = next((k for k, row in enumerate(varying) if row != varying[0]), len(axes))
    return math.prod(int(node.shape[axis]) for axis in axes[:count])


def _suits_any_buffer(step: Step) -> bool:
    """Whether its accuracy does not rest on the buffer. NumPy adds the buffers of a long sum in sequence."""
    node = step.node
    if node.operator.kind == "reduction":
        count = shapes.nominal_size(node.args[0].shape) // max(shapes.nominal_size(node.shape), 1)
        return shapes.is_concrete(node.args[0].shape) and count <= _DEFAULT_BUFFER and not step.keeps_bits
    return node.operator.kind in ("leaf", "elementwise", "layout") and not node.operator.is_call
