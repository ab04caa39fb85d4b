"""A per-channel Mul then Add on images, as one depthwise convolution."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from algsimp.ir.node import Array
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.facts import operands
from algsimp.onnx.passes.factors import fits

_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
_RANKS = {-3: (3, 4), -1: (1, 3, 4)}
"""The constants' ranks for each channel axis, counted from the back."""


def make_depthwise(editor: Editor, excluded: set[ir.Node]) -> None:
    """Replaces each such pair whose nodes are not in `excluded`."""
    for add in editor.nodes():
        if editor.op(add) != "Add" or add in excluded or (outer := _split(editor, add)) is None:
            continue
        mul = editor.source(outer[0], add)
        if mul is None or mul.op_type != "Mul" or mul in excluded or not editor.has_one_reader(outer[0]):
            continue
        if (inner := _split(editor, mul)) is None or editor.dtype(inner[0]) not in (np.float16, np.float32):
            continue
        x, constants = inner[0], (inner[1], outer[1])
        for axis, ranks in _RANKS.items():
            count = editor.shapes[x][axis]
            if isinstance(count, int) and all(_is_per_channel(c, axis, ranks) for c in constants):
                scale, shift = (np.broadcast_to(c.reshape(-1), count).copy() for c in constants)
                editor.replace(add.outputs[0], _convolve(editor, x, scale, shift, axis == -1, add))
                break


def _split(editor: Editor, node: ir.Node) -> tuple[ir.Value, Array] | None:
    """The rank-4 operand of a binary node, and the constant that broadcasts against it."""
    for x, other in (operands(node), operands(node)[::-1]):
        if (
            editor.rank(x) == 4
            and (array := editor.array(other)) is not None
            and fits(array, editor.shapes[x])
        ):
            return x, array
    return None


def _is_per_channel(constant: Array, axis: int, ranks: tuple[int, ...]) -> bool:
    return constant.ndim in ranks and constant.size == constant.shape[axis] > 0


def _convolve(
    editor: Editor, x: ir.Value, scale: Array, shift: Array, is_nhwc: bool, before: ir.Node
) -> ir.Value:
    if is_nhwc:
        x = editor.add("Transpose", [x], before, perm=_TO_NCHW)
    constants = [editor.constant(scale.reshape(-1, 1, 1, 1), before), editor.constant(shift, before)]
    x = editor.add("Conv", [x, *constants], before, group=len(scale), kernel_shape=[1, 1])
    return editor.add("Transpose", [x], before, perm=_TO_NHWC) if is_nhwc else x
