"""Cost models. One is a function from a node to the price of computing it from its operands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from numbers import Real

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.extents import AtExtents
from algsimp.ir.node import Node, walk
from algsimp.rewrite.products import WRITE, contraction_time
from algsimp.rewrite.products import multiply_adds as multiply_adds

CostModel = Callable[[Node], float]

ADDITION = 0.5
"""Nanoseconds for one element of `a + b` in NumPy, which is the unit of cost."""
_COMPLEX_WORK = {"add": 2, "subtract": 2, "negative": 2, "multiply": 4}
"""Real operations in a complex one."""
_COMPLEX_FUNCTION = 3
"""The same for other operators, roughly: `exp` takes an exponential, a sine and a cosine."""
_SIZE_PER_SUBSCRIPT = 0.6
"""For each character of an einsum's subscripts, which makes a short one as long as three operations."""
_SIZE_PER_COMPOUND = 0.5
"""An operand that is no name or number needs brackets, or a name if it is shared."""
_SIZE_PER_DIGIT = 1 / 16
"""Breaks ties toward short numbers: `x/3` before `0.3333333333333333*x`."""


def elements(node: Node) -> int:
    """How many elements the operation touches."""
    reduces = node.operator.shape is shapes.reduced
    return multiply_adds(node) or shapes.nominal_size(node.args[0].shape if reduces else node.shape)


def is_product(node: Node) -> bool:
    """Whether BLAS, LAPACK or `einsum` computes it, so that its price is its time."""
    return node.operator.kind == "contraction" or node.op in ("solve", "inv")


def _price(node: Node, weight: float) -> float:
    if node.operator.kind == "elementwise":
        factor = _COMPLEX_WORK.get(node.op, _COMPLEX_FUNCTION) if node.is_complex else 1
        return weight * factor * shapes.nominal_size(node.shape)
    if is_product(node):
        return contraction_time(node) / ADDITION * (_COMPLEX_WORK["multiply"] if node.is_complex else 1)
    return (WRITE / ADDITION if node.op == "diag" else weight) * elements(node)


def numpy_cost(node: Node) -> float:
    return _price(node, node.operator.cost)


def kernel_cost(node: Node) -> float:
    weight = node.operator.kernel_cost
    return _price(node, node.operator.cost if weight is None else weight)


def size_cost(node: Node) -> float:
    """The length of the node's text, counted in operands, whatever their shapes."""
    numbers = [arg.number for arg in node.args if arg.number is not None]
    subscripts = len(node.attr("subscripts", "")) * _SIZE_PER_SUBSCRIPT
    compounds = sum(bool(arg.args) for arg in node.args)
    numbers += [2] * (node.op == "square")
    digits = sum(len(repr(number).removesuffix(".0")) for number in numbers)
    digits += 2 * (node.op == "multiply" and node.args[0] is node.args[1])  # so that x**2 wins over x*x
    operands = len(node.args) + (node.op == "square")
    return operands + _SIZE_PER_DIGIT * digits + _SIZE_PER_COMPOUND * compounds + subscripts


MODELS: dict[str, CostModel] = {"numpy": numpy_cost, "kernel": kernel_cost, "size": size_cost}


def as_cost_model(cost: str | CostModel | None, extents: Mapping[str, int] | None = None) -> CostModel:
    """The model for a name or a user's function. Named extents are priced at the lengths in `extents`."""
    model = _checked(cost)
    if not extents:
        return model
    concrete = AtExtents(extents)
    return lambda node: model(concrete[node])


def _checked(cost: str | CostModel | None) -> CostModel:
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
