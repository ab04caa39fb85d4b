"""Finds the nodes that the passes must treat with care: fused patterns, inputs of steps, and masks."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from algsimp.ir.node import Array
from algsimp.ir.postorder import postorder
from algsimp.onnx.graph import kinds, tensors
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.facts import fill_of, operands
from algsimp.onnx.passes.patterns import ACTIVATIONS, ATTENTION, LAYOUT_BOUND, matching

_LARGEST_MASK = 1 << 22
"""Elements. A causal mask for 2048 tokens has as many; larger constants are taken for weights."""


class Context:
    """The sets of such nodes, for the model as it stands. An edit outdates them."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        nodes = list(editor.nodes())
        self.layout_bound = matching(editor, nodes, LAYOUT_BOUND)
        """Patterns that runtimes fuse only in the layout that they have, so no transpose may cross them."""
        self.fused = self.layout_bound | matching(editor, nodes, ACTIVATIONS)
        self.scores = matching(editor, nodes, ATTENTION)
        """Attention's scale and mask. They stay in place, unless a weight can take the scale."""
        self.pinned = self._feeding(nodes, {node for node in nodes if self._is_step(node)})
        """Steps, and what feeds them back to the nearest layer. They keep their bits."""
        self.quantised = self._feeding(nodes, {node for node in nodes if node.op_type in kinds.QUANTISERS})
        self.masked = self._masked(nodes)
        """Nodes that feed a softmax or read a huge constant, where infinities are ordinary data."""
        hiders = [node for node in nodes if self._is_step(node) or node.op_type in kinds.DROPS_NAN]
        self.nan_is_hidden = set(postorder(hiders, self._float_sources))
        """The nodes whose NaN a later node may turn into a number, so that it must stay a NaN."""

    def _is_step(self, node: ir.Node) -> bool:
        op = self._editor.op(node)
        return op in kinds.STEPS or (op == "Cast" and not self._editor.is_float(node.outputs[0]))

    def _feeding(self, nodes: list[ir.Node], ends: set[ir.Node]) -> set[ir.Node]:
        """Adds to `ends` the nodes that feed them floats, back to the nearest layer."""
        for node in reversed(nodes):
            if node in ends and node.op_type not in kinds.LAYERS:
                ends.update(self._float_sources(node))
        return ends

    def _float_sources(self, node: ir.Node) -> list[ir.Node]:
        """The nodes that compute the floats whose values `node` reads."""
        values = [] if node.op_type in kinds.READ_ONLY_SHAPE else operands(node)
        return [source for x in values if self._editor.is_float(x) and (source := x.producer()) is not None]

    def _masked(self, nodes: list[ir.Node]) -> set[ir.Node]:
        softmaxes = {node for node in nodes if node.op_type in ("Softmax", "LogSoftmax", "ReduceLogSumExp")}
        masked: set[ir.Node] = set()
        for node in nodes:
            if node not in softmaxes and node.op_type not in kinds.LAYERS | kinds.READ_ONLY_SHAPE:
                floats = [value for value in operands(node) if self._editor.is_float(value)]
                fills = [fill_of(node)] if self._editor.op(node) == "ConstantOfShape" else []
                arrays = [*fills, *[self._editor.array(value, _LARGEST_MASK) for value in floats]]
                if any(value.producer() in masked for value in floats) or any(map(_is_extreme, arrays)):
                    masked.add(node)
        return masked | self._feeding(nodes, softmaxes)


def _is_extreme(array: Array | None) -> bool:
    """Whether a constant holds an infinity, a NaN, or a number near its dtype's largest."""
    if array is None or array.dtype.kind != "f":
        return False
    return not np.abs(tensors.core(array)).max(initial=0) < np.finfo(array.dtype).max / 2
