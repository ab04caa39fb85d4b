"""What a node's surroundings forbid: patterns that runtimes fuse, intended rounding, and infinite masks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from algsimp.ir.postorder import postorder
from algsimp.onnx.graph import kinds, tensors
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.facts import operands

# A pattern is a tuple of an operator and its leading operands' patterns, a list of alternatives, a number,
# or a name that stands for the same value wherever it appears. Casts in between are part of a match.
Pattern = Any
_ANY, _SCALAR = "_", "scalar"


def _normalised(d: Pattern) -> Pattern:
    root = ("Sqrt", ("Add", ("ReduceMean", ("Pow", d, 2)), _ANY))
    return [("Div", d, root), ("Mul", d, [("Div", 1, root), ("Reciprocal", root)])]


def _gelu(curve: Pattern) -> Pattern:
    gate = ("Add", curve, 1)
    return [
        ("Mul", ("Mul", "x", gate), 0.5),
        ("Mul", ("Mul", "x", 0.5), gate),
        ("Mul", ("Mul", gate, 0.5), "x"),
    ]


_CENTRED = _normalised(("Sub", "x", ("ReduceMean", "x")))
_DEQUANTISED = ("Mul", ("MatMulInteger",), [("Mul",), _ANY])
_LOG1P = ("Mul", ("Log", ("Add", "x", 1)), ("Div", "x", ("Sub", ("Add", "x", 1), 1)))
_EXPM1 = ("Where", _ANY, ("Div", _ANY, ("Sub", 1, ("Tanh",))), ("Sub", ("Exp",), 1))
_RIGID = [
    [_LOG1P, _EXPM1],  # not fused, but their rounding is the point
    ("Add", ("Mul", _CENTRED, _ANY), _ANY),  # LayerNormalization
    ("Mul", [_CENTRED, _normalised("x")], _ANY),  # without a bias, and RMS normalisation
    _CENTRED,
    _normalised("x"),
    ("Add", ("Add", ("Gather",), ("Gather",)), ("Gather",)),  # embeddings
    [("Add", _DEQUANTISED, _ANY), _DEQUANTISED],
]
_CUBIC = [("Pow", "x", 3), ("Mul", ("Mul", "x", "x"), "x")]
_TANH_ARGUMENT = [
    ("Mul", ("Add", "x", ("Mul", _CUBIC, 0.044715)), 0.79788),
    ("Mul", ("Mul", "x", 0.79788), ("Add", ("Mul", ("Mul", "x", 0.044715), "x"), 1)),
    ("Mul", ("Mul", "x", ("Add", ("Mul", ("Mul", "x", 0.044715), "x"), 1)), 0.79788),
]
_ACTIVATIONS = [
    _gelu(("Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))])),
    _gelu(("Tanh", _TANH_ARGUMENT)),
    ("Mul", "x", [("Sigmoid", [("Mul", "x", _SCALAR), "x"]), ("HardSigmoid", "x")]),
]
_SCORES = [("Div", ("MatMul",), _SCALAR), ("Mul", ("MatMul",), _SCALAR)]
_MASK = [("Mul", ("Sub", 1, _ANY), _SCALAR), _ANY]
_ATTENTION = ("Softmax", [("Add", _SCORES, _MASK), ("Where", _ANY, _ANY, _SCORES), _SCORES])

_Match = tuple[dict[str, ir.Value], list[ir.Node]]


class Context:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        nodes = list(editor.nodes())
        self.rigid = self._matching(nodes, _RIGID)
        """Fused only in the layout that they have."""
        self.fused = self.rigid | self._matching(nodes, _ACTIVATIONS)
        self.scores = self._matching(nodes, _ATTENTION)
        """Attention's scale and mask. They stay in place, unless a weight can take the scale."""
        self.pinned = self._feeding(nodes, {node for node in nodes if self._is_step(node)})
        """What feeds a step, back to the nearest layer, whose bits no runtime promises."""
        self.quantised = self._feeding(nodes, {node for node in nodes if node.op_type in kinds.QUANTISERS})
        self.masked = self._masked(nodes)
        """Where infinities are ordinary data."""
        hiders = [node for node in nodes if self._is_step(node) or node.op_type in kinds.DROPS_NAN]
        self.nan_is_hidden = set(postorder(hiders, self._float_sources))
        """The nodes whose NaN a later node may turn into a number, so that it must stay a NaN."""

    def _matching(self, nodes: list[ir.Node], pattern: Pattern) -> set[ir.Node]:
        found: set[ir.Node] = set()
        by_root: dict[str, list[Pattern]] = defaultdict(list)
        stack = [pattern]
        while stack:
            if isinstance(choice := stack.pop(), list):
                stack += reversed(choice)
            else:
                by_root[choice[0]].append(choice)
        for node in reversed(nodes):
            if node.op_type in by_root and node not in found and self._editor.is_float(node.outputs[0]):
                found.update(next(self._match(by_root[node.op_type], node.outputs[0], ({}, [])), ({}, []))[1])
        return found

    def _match(self, pattern: Pattern, value: ir.Value, match: _Match) -> Iterator[_Match]:
        """Recurses on the pattern, which is shallow."""
        if isinstance(pattern, list):
            for choice in pattern:
                yield from self._match(choice, value, match)
            return
        editor, (names, nodes), casts = self._editor, match, []
        while (node := value.producer()) is not None and editor.op(node) == "Cast":
            value = operands(node)[0]
            casts.append(node)
        if isinstance(pattern, tuple):
            if node is not None and editor.op(node) == pattern[0]:
                inputs = operands(node)
                for order in (inputs, inputs[::-1]) if node.op_type in ("Add", "Mul") else (inputs,):
                    matches = [(names, [*nodes, *casts, node])]
                    for part, operand in zip(pattern[1:], order, strict=False):
                        matches = [more for so_far in matches for more in self._match(part, operand, so_far)]
                    yield from matches
        elif pattern == _ANY:
            yield match
        elif isinstance(pattern, str) and pattern != _SCALAR:
            if names.get(pattern, value) is value:
                yield {**names, pattern: value}, nodes
        elif (number := editor.number(value)) is not None and (
            pattern == _SCALAR or math.isclose(number, pattern, rel_tol=1e-3)
        ):
            yield match

    def _is_step(self, node: ir.Node) -> bool:
        op = self._editor.op(node)
        return op in kinds.STEPS or (op == "Cast" and not self._editor.is_float(node.outputs[0]))

    def _feeding(self, nodes: list[ir.Node], ends: set[ir.Node]) -> set[ir.Node]:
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
                fills = [
                    x.value.numpy() for x in node.attributes.values() if node.op_type == "ConstantOfShape"
                ]
                arrays = [*fills, *[self._editor.array(value, 1 << 22) for value in floats]]
                if any(value.producer() in masked for value in floats) or any(map(_is_extreme, arrays)):
                    masked.add(node)
        return masked | self._feeding(nodes, softmaxes)


def _is_extreme(array: Any) -> bool:
    if array is None or array.dtype.kind != "f":
        return False
    return not np.abs(tensors.core(array)).max(initial=0) < np.finfo(array.dtype).max / 2
