"""Computes program text with numexpr's arithmetic directly on its operands, with no program."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from algsimp.calls.labelled import is_labelled
from algsimp.compat.numexpr_reader import UNARY, NumexprReader, dtype_of, kind_of
from algsimp.ir.errors import AlgsimpError, reworded
from algsimp.ir.node import Array, DType
from algsimp.ir.operators import OPERATORS
from algsimp.ir.ops import opaque
from algsimp.ir.ops.record import scipy_special
from algsimp.read.numpy import operands
from algsimp.read.text.reader import Function
from algsimp.read.text.values import Value

SKIPPING_NAN = {"max": np.fmax, "min": np.fmin}
"""The ufunc that does each of these reductions as numexpr does."""


class EagerReader(NumexprReader):
    """Computes each step at once, for what programs cannot hold: strings, dates, masks and units."""

    def cast(self, value: Value, dtype: DType) -> Value:
        return dtype.type(value) if dtype_of(value) is None else value.astype(dtype)

    def arithmetic(self, symbol: str, left: Value, right: Value) -> Value:
        left, right = _with_same_string_type(left, right)
        if symbol == "**" and kind_of(left) == kind_of(right) == "i" and type(right) is not int:
            # NumPy refuses a negative exponent, where numexpr truncates the fraction.
            fraction = np.where(abs(left) == 1, left ** (right & 1), 0)
            return np.where(right < 0, fraction, left ** np.maximum(right, 0))
        try:
            return operands.IN_PYTHON[symbol](left, right)
        except TypeError as error:
            raise reworded(error, f"{error}{'; for a power, write x**y' * (symbol == '^')}") from None

    def apply(self, function: Function, args: list[Value], keywords: dict[str, Value]) -> Value:
        name, owner = function.name, function.owner
        if owner is not None:
            return self.attribute(owner, name)(*args, **keywords)
        implementation = _implementation(name)
        count = implementation.nin if isinstance(implementation, np.ufunc) else len(args)
        if "out" in keywords or len(args) != count:
            raise AlgsimpError(f"{name} takes {count} operands; pass out= to evaluate")
        return implementation(*args, **keywords)

    def on_unary(self, symbol: str) -> Value:
        return UNARY[symbol](self.stack.pop())

    def on_index(self, _: None) -> Value:
        key = self.stack.pop()
        return self.stack.pop()[key]

    def on_attribute(self, name: str) -> Value:
        return (
            self.attribute(self.stack.pop(), name) if name in ("real", "imag") else super().on_attribute(name)
        )

    def on_result(self, _: str) -> Value:
        return self.stack.pop()

    def function(self, name: str) -> Function:
        return Function(name) if name in _EXTRA_FUNCTIONS else super().function(name)

    def attribute(self, owner: Value, name: str) -> Value:
        return getattr(owner if hasattr(owner, name) else np.asarray(owner), name)


class ExtremumReader(EagerReader):
    """Evaluates text that is one call of `max` or `min`, skipping NaN as numexpr does."""

    def apply(self, function: Function, args: list[Value], keywords: dict[str, Value]) -> Value:
        if self.stack or not args:  # only the outermost call finds the stack empty
            return super().apply(function, args, keywords)
        keywords = keywords if len(args) > 1 else {"axis": None, **keywords}
        operand = np.asarray(args[0]) if is_labelled(args[0]) else args[0]
        return SKIPPING_NAN[function.name].reduce(operand, *args[1:], **keywords)


def _with_same_string_type(left: Value, right: Value) -> tuple[Value, Value]:
    """Converts string literals to bytes, as numexpr does, unless an operand is a Unicode array."""
    if "U" in (kind_of(left), kind_of(right)):
        return left, right
    left, right = (
        np.bytes_(x.encode() if type(x) is str else x) if type(x) in (str, bytes) else x
        for x in (left, right)
    )
    return left, right


def _contains(haystack: Value, needle: Value) -> Value:
    return np.strings.find(*_with_same_string_type(haystack, needle)) >= 0


def _complex(real: ArrayLike, imaginary: ArrayLike) -> Array:
    """Joins two parts, where `real + 1j*imaginary` would make a NaN of an infinite imaginary part."""
    result = np.empty(np.broadcast_shapes(np.shape(real), np.shape(imaginary)), complex)
    result.real, result.imag = real, imaginary
    return result


_EXTRA_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "complex": _complex,
    "contains": _contains,
    "float": float,
    "imag": np.imag,
    "int": int,
    "keep": lambda x: x,
    "len": len,
    "real": np.real,
}


def _implementation(name: str) -> Callable[..., Value]:
    found: Callable[..., Value] | None
    if "." in name:
        path = f"numpy.{name}" if name.startswith("linalg.") else re.sub(r"^np\.", "numpy.", name)
        found = opaque.resolve(path)
    else:
        found = _EXTRA_FUNCTIONS.get(name) or vars(np).get(name) or vars(np.linalg).get(name)
    return found or scipy_special(OPERATORS[name].special if name in OPERATORS else name)
