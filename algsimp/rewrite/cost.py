"""Cost models. One is a function from a node to the price of computing it from its operands."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, walk

CostModel = Callable[[Node], float]

_SIZE_PER_DIGIT = 1 / 16
"""Breaks ties toward short numbers: `x/3` before `0.3333333333333333*x`."""


def multiply_adds(node: Node) -> int:
    """Of a contraction or a linear solve; 0 for other nodes."""
    size, operands = shapes.nominal_size, [arg.shape for arg in node.args]
    if node.op == "einsum":
        letters = node.attr("subscripts").split("->")[0].replace(",", "")
        extents = dict(zip(letters, (dim for shape in operands for dim in shape), strict=True))
        return size(tuple(extents.values())) * max(1, len(operands) - 1)
    if node.op in ("solve", "inv"):
        return (size(operands[0]) // 3 + size(node.shape)) * size(operands[0][-1:])
    return size(node.shape) * size(operands[0][-1:]) if node.operator.kind == "contraction" else 0


def elements(node: Node) -> int:
    """How many elements the operation touches."""
    kind = node.operator.kind
    return multiply_adds(node) or shapes.nominal_size(
        node.args[0].shape if kind == "reduction" else node.shape
    )


def numpy_cost(node: Node) -> float:
    return node.operator.cost * elements(node)


def kernel_cost(node: Node) -> float:
    weight = node.operator.kernel_cost
    return (node.operator.cost if weight is None else weight) * elements(node)


def size_cost(node: Node) -> float:
    """The length of the node's text, counted in operands, whatever their shapes."""
    numbers = [arg.number for arg in node.args if arg.number is not None]
    return len(node.args) + _SIZE_PER_DIGIT * sum(len(repr(number).removesuffix(".0")) for number in numbers)


MODELS: dict[str, CostModel] = {"numpy": numpy_cost, "kernel": kernel_cost, "size": size_cost}


def as_cost_model(cost: Any) -> CostModel:
    if isinstance(cost, str | None) and (cost or "numpy") in MODELS:
        return MODELS[cost or "numpy"]
    if not callable(cost):
        raise AlgsimpError(f"cost must be one of {', '.join(MODELS)}, or a function of a node, not {cost!r}")

    def checked(node: Node) -> float:
        price = cost(node) if node.args else 0
        if not (isinstance(price, Real) and 0 <= float(price) < 1e300):
            raise AlgsimpError(
                f"the cost function gave {price!r} for {node}; a price is finite and not negative"
            )
        return float(price)

    return checked


def total_cost(outputs: Iterable[Node], model: CostModel) -> float:
    """Each shared node is paid for once."""
    return sum(map(model, walk(outputs)))
