"""Estimates what an IR node costs once it is written as ONNX nodes and run in ONNX Runtime."""

from __future__ import annotations

import functools
from collections.abc import Callable

import onnx_ir as ir

from algsimp.ir import shapes
from algsimp.ir.node import DType, Node, constant, make, variable, walk
from algsimp.onnx.graph import kinds
from algsimp.rewrite.products import multiply_adds
from algsimp.write.onnx.nodes import InexpressibleError, NodeWriter

WEIGHT_PREFIX = "w"
"""Starts the name of a region's input that is a constant too large to look into."""
_NODE_PRICE = 2000
"""What ONNX Runtime spends on a node whatever its size, in additions."""
_MULTIPLY_ADD_PRICE = 0.1
"""Within a matrix product, which runs from registers and cache."""
_VECDOT_NODES = 5
"""Two Unsqueeze, a MatMul and two Gather."""
_IMPOSSIBLE = 1e6
"""A price for each element that keeps the search from choosing an operator."""


@functools.cache
def _unit_price(op: str, signature: tuple[tuple[DType, float | None], ...], opset: int) -> tuple[int, float]:
    """How many nodes an elementwise operator takes, and their work for each element."""
    args = [variable("x", dtype, ()) if n is None else constant(n, dtype) for dtype, n in signature]
    writer = NodeWriter(opset, {arg: ir.Value() for arg in args if arg.op == "input"})
    try:
        writer.write([make(op, tuple(args))])
    except InexpressibleError:
        return 1, _IMPOSSIBLE
    if op == "power" and signature[1][1] in (2, 3):
        return 1, 1
    return len(writer.nodes), sum(kinds.ARITHMETIC_COST.get(node.op_type, 1) for node in writer.nodes)


@functools.cache
def cost_model(opset: int) -> Callable[[Node], float]:
    """The price of a node at an opset, in additions."""

    def price(node: Node) -> float:
        size = shapes.nominal_size(node.shape)
        if node.op == "keep" or all(arg.op == "constant" for arg in node.args):
            return 0
        if node.op == "matmul" and not _reads_only_weights(node):
            return _NODE_PRICE + _MULTIPLY_ADD_PRICE * multiply_adds(node)
        if node.op == "vecdot":
            return _VECDOT_NODES * _NODE_PRICE + 2 * multiply_adds(node)
        if node.operator.kind in ("contraction", "opaque"):
            # An Einsum would undo the fusion of a Transpose with its MatMul, and a product of weights
            # is too large to fold, so a runtime might compute it at every run.
            return _IMPOSSIBLE * (_NODE_PRICE + max(size, multiply_adds(node)))
        if node.operator.kind == "reduction":
            return _NODE_PRICE + shapes.nominal_size(node.args[0].shape)
        if node.operator.kind != "elementwise" or node.op == "astype":
            return _NODE_PRICE + size
        numbers = [(arg.dtype, arg.number if arg.number in (0, 2, 3) else None) for arg in node.args]
        count, work = (1, 1) if node.op == "clip" else _unit_price(node.op, tuple(numbers), opset)
        return count * _NODE_PRICE + work * size

    return price


def _reads_only_weights(root: Node) -> bool:
    return all(node.name.startswith(WEIGHT_PREFIX) for node in walk([root]) if node.op == "input")
