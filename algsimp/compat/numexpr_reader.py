"""Reads program text into the IR with numexpr's arithmetic.

numexpr has six types: bool, int32, int64, float32, float64 and complex128. Smaller inputs are widened,
a Python float is a float64, and an integer that meets a float32 becomes one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from algsimp.ir import build
from algsimp.ir.node import FLOAT64, INT64, DType
from algsimp.read.numpy import operands
from algsimp.read.text.reader import Function, Reader
from algsimp.read.text.values import LiteralValue, Value

FLOAT32, INT32 = np.dtype("float32"), np.dtype("int32")
_WIDE_INTEGERS: dict[str, DType] = {
    "i1": INT32,
    "i2": INT32,
    "u1": INT32,
    "u2": INT32,
    "u4": INT64,
    "u8": INT64,
}
_WIDE_FLOATS: dict[str, DType] = {"f2": FLOAT32, "c8": np.dtype("complex128")}
_FLOAT_FUNCTIONS = frozenset(
    ("abs", "ceil", "conj", "floor", "fmod", "imag", "maximum", "minimum", "real", "trunc")
)
"""The functions that take integers in NumPy, but only floats in numexpr."""
UNARY: dict[str, Callable[[Value], Value]] = {"-": operator.neg, "+": operator.pos, "~": operator.invert}
_LONGEST_PRODUCT = 50
"""numexpr writes out powers with exponents up to this as products and a root."""
_FOLDED = ("+", "-", "*", "/")
"""Between written numbers these give a written number, so that `x**(-1/2.0)` counts as a root."""
_LITERALS = (bool, int, float, tuple, list)


def dtype_of(value: Value) -> DType | None:
    """The value's dtype. None for a Python number, which takes the other operand's."""
    dtype = getattr(value, "dtype", None)
    return dtype if isinstance(dtype, np.dtype) else None


def kind_of(value: Value) -> str:
    """The `kind` of the value's dtype, or of a Python int or float. "?" for anything else."""
    if (dtype := dtype_of(value)) is not None:
        return dtype.kind
    return "i" if type(value) is int else "f" if type(value) is float else "?"


class NumexprReader(Reader):
    """Builds nodes. Without `doubles`, floats keep NumPy's promotion and only integers are widened."""

    refuses_ambiguous = False

    def __init__(self, values: dict[str, Value], *, doubles: bool) -> None:
        self.doubles = doubles
        self._variables = {name: self._widened(value) for name, value in values.items()}
        super().__init__({}, dict(self._variables))

    def cast(self, value: Value, dtype: DType) -> Value:
        return build.cast(operands.operand(value), dtype)

    def arithmetic(self, symbol: str, left: Value, right: Value) -> Value:
        return operands.binary(symbol, left, right)

    def apply(self, function: Function, args: list[Value], keywords: dict[str, Value]) -> Value:
        return super().call(function, args, keywords)

    def _widened(self, value: Value) -> Value:
        """The value, cast to the nearest of numexpr's types."""
        if isinstance(value, build.Weak) and (self.doubles or value.node.dtype.kind == "i"):
            return value.node
        if (dtype := dtype_of(value)) is None:
            return self._typed(value)
        wide = (_WIDE_INTEGERS | _WIDE_FLOATS if self.doubles else _WIDE_INTEGERS).get(dtype.str[1:])
        return value if wide is None else self.cast(value, wide)

    def _typed(self, value: Value) -> Value:
        """With `doubles`, makes a Python float or complex a NumPy scalar, so that it widens float32."""
        return np.asarray(value)[()] if self.doubles and type(value) in (float, complex) else value

    def _promoted(self, values: list[Value]) -> list[Value]:
        """Casts the operands for which NumPy would pick another type than numexpr does."""
        values = [np.int64(x) if type(x) is int and 2**31 <= abs(x) < 2**63 else x for x in values]
        if all(kind_of(x) == "b" or (type(x) is int and abs(x) < 2**31) for x in values):
            return [np.int32(x) if type(x) is int else x for x in values]
        if {dtype_of(x) for x in values if kind_of(x) in "fc"} - {None} != {FLOAT32}:
            return values
        return [self.cast(x, FLOAT32) if dtype_of(x) is not None and kind_of(x) == "i" else x for x in values]

    def on_literal(self, value: LiteralValue) -> Value:
        return self._typed(super().on_literal(value))

    def on_qualified(self, path: tuple[str, str, bool]) -> Value:
        return self._typed(super().on_qualified(path))

    def on_name(self, name: str) -> Value:
        return self._typed(super().on_name(name))

    def on_unary(self, symbol: str) -> Value:
        if symbol != "~" and self._is_written_number(self.stack[-1]):
            return UNARY[symbol](self.stack.pop())
        return super().on_unary(symbol)

    def on_binary(self, symbol: str) -> Value:
        right, left = self.stack.pop(), self.stack.pop()
        if type(left) in _LITERALS and type(right) in _LITERALS:
            return self._typed(operands.binary(symbol, left, right))  # which refuses a huge result
        if symbol in _FOLDED and all(type(x) is int or self._is_written_number(x) for x in (left, right)):
            return operands.IN_PYTHON[symbol](left, right)
        if symbol == "**" and self._is_written_number(right) and not self._is_written_number(left):
            is_short = abs(right) <= _LONGEST_PRODUCT and float(2 * right).is_integer()
            if is_short and kind_of(left) in "ifc":
                return self._by_products(left, float(right))
        left, right = self._promoted([left, right])
        if symbol in ("//", "%") and "f" in (kind_of(left), kind_of(right)):
            # numexpr floors the rounded quotient, so 1 // 0.1 is 10 and not 9.
            whole = self.apply(Function("floor"), [self.arithmetic("/", left, right)], {})
            if symbol == "//":
                return whole
            return self.apply(
                Function("keep"), [self.arithmetic("-", left, self.arithmetic("*", whole, right))], {}
            )
        return self.arithmetic(symbol, left, right)

    def _is_written_number(self, value: Value) -> bool:
        """Whether it is a float that stands in the text, and so is known when numexpr compiles."""
        return type(value) is np.float64 and not any(value is x for x in self._variables.values())

    def _by_products(self, base: Value, exponent: float) -> Value:
        """A whole or half-whole power as numexpr takes it, which differs from `pow` at -inf and -0.0."""
        whole, fraction = divmod(abs(exponent), 1)
        power = self.arithmetic("**", base, int(whole))
        if fraction:
            root = self.call(Function("sqrt"), [base], {})
            power = self.arithmetic("*", power, root) if whole else root
        return self.arithmetic("/", 1, power) if exponent < 0 else power

    def call(self, function: Function, args: list[Value], keywords: dict[str, Value]) -> Value:
        name = function.name if function.owner is None else ""
        ufunc = vars(np).get(name)
        if name == "where":
            args = args[:1] + self._promoted(args[1:])
        elif name in _FLOAT_FUNCTIONS or (isinstance(ufunc, np.ufunc) and ufunc.types[0][0] in "ef"):
            keeps_integers = name == "ldexp" or all(type(x) is int for x in args)  # NumPy folds literals
            args = args if keeps_integers else self._as_floats(self._promoted(args))
        return self._typed(self.apply(function, args, keywords))

    def _as_floats(self, values: list[Value]) -> list[Value]:
        kinds = set(map(kind_of, values))
        if not kinds <= {"b", "i"}:
            return values
        return [self.cast(x, FLOAT64 if "i" in kinds else FLOAT32) for x in values]
