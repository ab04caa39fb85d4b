"""Python's operators between NumPy scalars, which have code of their own and not the ufuncs' bits.

There `**` is libm's power, a complex product or magnitude has no fused multiply-add, and complex numbers are
ordered whether or not they hold a NaN. An array with no axes gets the ufunc, as any other array does.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from algsimp.ir import shapes
from algsimp.ir.node import Array, Node, constant, make, transform

INFIX = "infix"
"""The attribute of a node that was written as a Python operator, on operands that may all be scalars.

It has a flag for each operand: true if the caller decides its form, and false if NumPy makes it a scalar.
"""
OPERATORS: dict[str, Callable[..., object]] = {
    "multiply": operator.mul, "power": operator.pow, "absolute": operator.abs, "less": operator.lt,
    "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
}  # fmt: skip
"""The operators whose bits can differ from their ufuncs'. All but `power` do so only on complex numbers."""
EXPONENTS = {"square": 2, "reciprocal": -1, "sqrt": 0.5}
"""The ufuncs that an array's `**` calls in place of `power`, with the literal exponent that leads to each."""

_KEEPS_FORM = ("astype", "imag", "keep", "real", "reshape", "transpose")
_GIVES_ARRAY = ("broadcast_like", "broadcast_to", "reshape", "where")
AS_ARRAY = "numpy.asarray"
"""The function whose deferred call shows a reader that a value is an array."""
_FUNCTIONS_THAT_GIVE_ARRAYS = (AS_ARRAY, "numpy.tensordot")


class Form(enum.Enum):
    """How NumPy holds a value, should it have no axes."""

    SCALAR = enum.auto()
    ARRAY = enum.auto()
    AS_PASSED = enum.auto()
    """An input, which its caller may pass in either form."""


def may_lack_axes(node: Node) -> bool:
    """Whether its rank is 0 or unknown. The shape that undeclared inputs share counts as having axes."""
    if shapes.has_rank(node.shape):
        return not node.shape
    return shapes.UNKNOWN[0] not in str(node.shape[0]).split("|")


def form_source(node: Node) -> list[Node]:
    """The node and, through casts and views, the one whose form it has, which comes last."""
    chain = [node]
    while chain[-1].op in _KEEPS_FORM and may_lack_axes(chain[-1].args[0]):
        chain.append(chain[-1].args[0])
    return chain


def form_of(node: Node) -> Form:
    if not may_lack_axes(node):
        return Form.ARRAY
    source = form_source(node)[-1]
    if source.op in _GIVES_ARRAY or source.attr("function") in _FUNCTIONS_THAT_GIVE_ARRAYS:
        return Form.ARRAY
    if not all(isinstance(entry, int) for entry in source.attr("index", ())):
        return Form.ARRAY
    return Form.AS_PASSED if source.op == "input" else Form.SCALAR


def differs_between_scalars(node: Node) -> bool:
    """Whether Python's operator for the node would give other bits than the ufunc, between scalars."""
    if node.op == "power" or node.op in EXPONENTS:
        return node.dtype.kind in "fc"
    return node.is_complex and node.op in OPERATORS


def as_operator(node: Node, forms: Sequence[Form]) -> Node:
    """The node as Python's operator computes it, on operands of these forms."""
    if Form.ARRAY in forms or not differs_between_scalars(node):
        return node
    flags = tuple(form is Form.AS_PASSED for form in forms[: len(node.args)])
    return make(node.operator, node.args, ((INFIX, flags),))


def libm_power(base: Node, exponent: Node) -> Node:
    """`**` between values that are known to be scalars."""
    return make("power", (base, exponent), (("scalar", True),))


def passed_as_scalars(outputs: Sequence[Node]) -> tuple[Node, ...]:
    """The outputs of a program of known ranks, for calls that pass no array without axes."""

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        if not is_infix(node) or node.is_complex:
            return node.with_args(args)
        return libm_power(args[0], args[1] if args[1:] else constant(EXPONENTS[node.op], node.dtype))

    return transform(outputs, visit)


def is_infix(node: Node) -> bool:
    return bool(node.attrs) and node.attrs[0][0] == INFIX


def may_differ_at_infinity(node: Node) -> bool:
    """Whether `**` between scalars would give another special value: `(-inf)**0.5` is inf, and no NaN."""
    return may_lack_axes(node) and (node.op == "sqrt" or (node.op == "reciprocal" and node.is_complex))


def differs_at_infinity(node: Node) -> bool:
    return is_infix(node) and may_differ_at_infinity(node)


def passed_operands(node: Node) -> list[Node]:
    """The operands whose form, as the caller passed it, decides the node's bits."""
    return [arg for arg, is_passed in zip(node.args, node.attr(INFIX, ()), strict=False) if is_passed]


def as_passed(value: object, dtype: DTypeLike) -> Array | np.generic:
    """An argument in its input's dtype. A number or a NumPy scalar becomes a scalar, and no array does."""
    array = np.asarray(value, dtype)
    return array if array.ndim or isinstance(value, np.ndarray) else array[()]


def evaluate(node: Node, *operands: Any) -> object:
    """The value of a node that has the attribute `INFIX`."""
    values = [
        x if passed else np.asarray(x)[()] for x, passed in zip(operands, node.attr(INFIX), strict=True)
    ]
    if any(isinstance(x, np.ndarray) for x in values):
        return node.operator.evaluate(*values)
    return values[0] ** EXPONENTS[node.op] if node.op in EXPONENTS else OPERATORS[node.op](*values)
