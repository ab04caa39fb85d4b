"""The patterns that ONNX Runtime fuses, and a matcher that finds them in a graph."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

import onnx_ir as ir

from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.facts import operands

Pattern: TypeAlias = "tuple[Pattern, ...] | list[Pattern] | float | str"
"""A tuple of an operator and its leading operands' patterns, a list of alternatives, a number, or a name
that stands for the same value wherever it appears. Casts in between are part of a match."""
_LITERAL_TOLERANCE = 1e-3
"""Models round constants such as 0.79788 to a few digits, or to float16."""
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
_DEQUANTISED: Pattern = ("Mul", ("MatMulInteger",), [("Mul",), _ANY])
_LOG1P = ("Mul", ("Log", ("Add", "x", 1)), ("Div", "x", ("Sub", ("Add", "x", 1), 1)))
_EXPM1 = ("Where", _ANY, ("Div", _ANY, ("Sub", 1, ("Tanh",))), ("Sub", ("Exp",), 1))
LAYOUT_BOUND: Pattern = [
    [_LOG1P, _EXPM1],  # not fused, but their rounding is the point
    ("Add", ("Mul", _CENTRED, _ANY), _ANY),  # LayerNormalization
    ("Mul", [_CENTRED, _normalised("x")], _ANY),  # without a bias, and RMS normalisation
    _CENTRED,
    _normalised("x"),
    ("Add", ("Add", ("Gather",), ("Gather",)), ("Gather",)),  # embeddings
    [("Add", _DEQUANTISED, _ANY), _DEQUANTISED],
]
_CUBIC: Pattern = [("Pow", "x", 3), ("Mul", ("Mul", "x", "x"), "x")]
_TANH_ARGUMENT: Pattern = [
    ("Mul", ("Add", "x", ("Mul", _CUBIC, 0.044715)), 0.79788),
    ("Mul", ("Mul", "x", 0.79788), ("Add", ("Mul", ("Mul", "x", 0.044715), "x"), 1)),
    ("Mul", ("Mul", "x", ("Add", ("Mul", ("Mul", "x", 0.044715), "x"), 1)), 0.79788),
]
ACTIVATIONS: Pattern = [
    _gelu(("Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))])),
    _gelu(("Tanh", _TANH_ARGUMENT)),
    ("Mul", "x", [("Sigmoid", [("Mul", "x", _SCALAR), "x"]), ("HardSigmoid", "x")]),
]
_SCORES: Pattern = [("Div", ("MatMul",), _SCALAR), ("Mul", ("MatMul",), _SCALAR)]
_MASK: Pattern = [("Mul", ("Sub", 1, _ANY), _SCALAR), _ANY]
ATTENTION: Pattern = ("Softmax", [("Add", _SCORES, _MASK), ("Where", _ANY, _ANY, _SCORES), _SCORES])

_Match = tuple[dict[str, ir.Value], list[ir.Node]]


def matching(editor: Editor, nodes: list[ir.Node], pattern: Pattern) -> set[ir.Node]:
    """The nodes that are part of some match of the pattern."""
    found: set[ir.Node] = set()
    by_root: dict[str, list[Pattern]] = defaultdict(list)
    stack = [pattern]
    while stack:
        if isinstance(choice := stack.pop(), list):
            stack += reversed(choice)
        elif isinstance(choice, tuple):
            by_root[str(choice[0])].append(choice)
    for node in reversed(nodes):
        if node.op_type in by_root and node not in found and editor.is_float(node.outputs[0]):
            found.update(next(_match(editor, by_root[node.op_type], node.outputs[0], ({}, [])), ({}, []))[1])
    return found


def _match(editor: Editor, pattern: Pattern, value: ir.Value, match: _Match) -> Iterator[_Match]:
    """Each way to extend `match` so that `value` fits. It recurses on the pattern, which is shallow."""
    if isinstance(pattern, list):
        for choice in pattern:
            yield from _match(editor, choice, value, match)
        return
    (names, nodes), casts = match, []
    while (node := value.producer()) is not None and editor.op(node) == "Cast":
        value = operands(node)[0]
        casts.append(node)
    if isinstance(pattern, tuple):
        if node is not None and editor.op(node) == pattern[0]:
            inputs = operands(node)
            for order in (inputs, inputs[::-1]) if node.op_type in ("Add", "Mul") else (inputs,):
                matches = [(names, [*nodes, *casts, node])]
                for part, operand in zip(pattern[1:], order, strict=False):
                    matches = [more for so_far in matches for more in _match(editor, part, operand, so_far)]
                yield from matches
    elif pattern == _ANY:
        yield match
    elif isinstance(pattern, str) and pattern != _SCALAR:
        if names.get(pattern, value) is value:
            yield {**names, pattern: value}, nodes
    elif (number := editor.number(value)) is not None and (
        isinstance(pattern, str) or math.isclose(number, pattern, rel_tol=_LITERAL_TOLERANCE)
    ):
        yield match
