"""Translates ONNX nodes into the IR, wherever NumPy's operator means the same."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from algsimp.ir import build
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, constant, make
from algsimp.ir.operators import OPERATORS
from algsimp.onnx.graph import tensors
from algsimp.onnx.graph.facts import Facts, attribute, operand, operands

_BY_NAME = {operator.onnx: name for name, operator in OPERATORS.items() if operator.onnx} | {
    **dict.fromkeys(("And", "BitwiseAnd"), "bitwise_and"),
    **dict.fromkeys(("Or", "BitwiseOr"), "bitwise_or"),
    **dict.fromkeys(("Xor", "BitwiseXor"), "bitwise_xor"),
    **dict.fromkeys(("Not", "BitwiseNot"), "invert"),
    "Sum": "add",
    "Relu": "maximum",
    "Softplus": "logaddexp",
    "Clip": "clip",
    "Cast": "astype",
    "Transpose": "transpose",
}
LIFTED = frozenset(_BY_NAME)

_FLOAT_ONLY = ("divide", "power", "sum", "mean", "prod", "erf")
"""On integers, ONNX truncates where NumPy promotes."""
_LARGEST_EXPONENT = 64
"""An exponent of another dtype than its base is cast only if it is a whole number this small."""
_LARGEST_LITERAL = 1 << 14
"""Elements. A larger constant is an input of its region, since the search would hash and bound all of it."""


def literal(facts: Facts, value: ir.Value) -> Node | None:
    """The value as an IR constant, if it is one that is small enough for the search to look into."""
    array = facts.array(value, _LARGEST_LITERAL)
    if array is None or not array.size:
        return None
    small = tensors.trimmed(array)
    if small.size == 1 and array.size > 1:
        return build.broadcast_to(constant(small), array.shape)
    return constant(array) if array.size <= _LARGEST_LITERAL else None


def lift(facts: Facts, node: ir.Node, leaf: Callable[[ir.Value], Node]) -> Node | None:
    """The node in the IR, or None if the IR cannot express it. `leaf` gives the IR of an operand."""
    op = _BY_NAME.get(facts.op(node))
    if op is None or any(facts.dtype(value) is None for value in (*operands(node), *node.outputs)):
        return None
    if op in _FLOAT_ONLY and not facts.is_float(node.outputs[0]):
        return None
    try:
        lifted = _lift(facts, node, op, leaf)
    except AlgsimpError:
        return None
    return lifted if lifted is not None and lifted.dtype == facts.dtype(node.outputs[0]) else None


def _lift(facts: Facts, node: ir.Node, op: str, leaf: Callable[[ir.Value], Node]) -> Node | None:
    x = leaf(operands(node)[0])
    if OPERATORS[op].kind == "reduction":
        axes = facts.integers(node, "axes", 1, [])
        if axes is None or (not axes and attribute(node, "noop_with_empty_axes")) or x.dtype == np.bool_:
            return None
        return build.reduce(op, x, axes or None, attribute(node, "keepdims", 1))
    match node.op_type:
        case "Relu" | "Softplus":
            return build.apply(op, x, 0)
        case "Cast":
            dtype = facts.dtype(node.outputs[0])
            return None if dtype is None else build.cast(x, dtype)
        case "Transpose":
            return build.transpose(x, attribute(node, "perm"))
        case "Clip":
            bounds = [
                attribute(node, name, facts.number(operand(node, k))) for k, name in ((1, "min"), (2, "max"))
            ]
            return None if None in bounds or not bounds[0] <= bounds[1] else build.apply(op, x, *bounds)
        case "IsInf" if not (attribute(node, "detect_negative", 1) and attribute(node, "detect_positive", 1)):
            return None
    args = [leaf(value) for value in operands(node)]
    if node.op_type in ("Sum", "Max", "Min"):
        return functools.reduce(functools.partial(build.apply, op), args)
    if op == "power" and args[1].dtype != x.dtype:
        is_exact = args[1].number in range(-_LARGEST_EXPONENT, _LARGEST_EXPONENT + 1)
        return make(op, (x, build.cast(args[1], x.dtype))) if is_exact else None
    return build.apply(op, *args)
