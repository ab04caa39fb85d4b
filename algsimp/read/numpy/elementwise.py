"""NumPy's elementwise functions: the operators themselves, and those that it builds from them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import numpy as np

from algsimp.ir import build
from algsimp.ir.build import Operand, Weak
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError
from algsimp.ir.node import BOOL, COMPLEX128, FLOAT64, DType, Node, checked_dtype, constant
from algsimp.ir.operators import OPERATORS
from algsimp.read.numpy import layout, opaque, operands
from algsimp.read.numpy.operands import Lowering, apply, array, operand, truth

_MOST_DECIMALS = 309
"""Past this many decimals, the scale of `round` is infinite."""
_MOST_COEFFICIENTS = 10_000
"""The longest polynomial of `polyval`. Each coefficient makes three nodes."""


def _floating(x: object) -> Node:
    """`x` in the dtype that NumPy's float-only ufuncs compute in."""
    return apply("sqrt", x).args[0]


def _real_only(x: object) -> object:
    if array(x).dtype.kind == "c":
        raise AlgsimpTypeError("this function is not defined on complex numbers")
    return x


def _widest(*values: object) -> DType:
    """The dtype that `float_power` computes in."""
    return COMPLEX128 if build.common_dtype(map(operand, values)).kind == "c" else FLOAT64


def _clip(
    a: object, a_min: object = None, a_max: object = None, *, min: object = None, max: object = None
) -> Node:
    x, low, high = array(a), min if a_min is None else a_min, max if a_max is None else a_max
    if x.dtype.kind in "iu":
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    if low is None:
        return operands.positive(x) if high is None else apply("minimum", x, high)
    return apply("maximum", x, low) if high is None else apply("clip", x, low, high)


def _round(a: object, decimals: int = 0) -> Node | tuple[Node, ...]:
    x = array(a)
    if x.dtype.kind in "iu" and decimals >= 0:
        return x
    if x.dtype.kind == "c":
        return opaque.call("numpy.round", (x, decimals), {})
    if decimals == 0:
        return apply("rint", x)
    if x.dtype == BOOL:
        raise AlgsimpError("booleans cannot be rounded to decimals")
    scale = math.prod([10.0] * min(abs(decimals), _MOST_DECIMALS))  # as NumPy, not 10.0**decimals
    there, back = ("multiply", "divide") if decimals > 0 else ("divide", "multiply")
    rounded = apply(back, apply("rint", apply(there, x, scale)), scale)
    return build.cast(apply("keep", rounded), x.dtype)  # 57/100 is 0.57, and 0.01*57 is not


def _select(condlist: Iterable[object], choicelist: Iterable[object], default: object = 0) -> Node:
    conditions, choices = [array(c) for c in condlist], [operand(c) for c in (*choicelist, default)]
    if not conditions or len(conditions) != len(choices) - 1 or any(c.dtype != BOOL for c in conditions):
        raise AlgsimpError("select needs one boolean condition for each choice")
    dtype = build.common_dtype(choices)
    *branches, result = [build.cast(array(choice), dtype) for choice in choices]
    for condition, branch in reversed(list(zip(conditions, branches, strict=True))):
        result = apply("where", condition, branch, result)
    return result


def _nan_to_num(
    x: object, *, nan: object = 0.0, posinf: object = None, neginf: object = None
) -> Node | tuple[Node, ...]:
    result = x = array(x)
    if x.dtype.kind == "c":
        return opaque.call("numpy.nan_to_num", (x,), {"nan": nan, "posinf": posinf, "neginf": neginf})
    if x.dtype.kind != "f":
        return result
    largest = float(np.finfo(x.dtype).max)
    for test, value in (
        (apply("isnan", x), nan),
        (apply("equal", x, math.inf), largest if posinf is None else posinf),
        (apply("equal", x, -math.inf), -largest if neginf is None else neginf),
    ):
        result = apply("where", test, build.cast(operand(value), x.dtype), result)
    return result


def _polyval(p: object, x: object) -> Node:
    coefficients, points = array(p), array(x)
    count = operands.extent(coefficients, 0)
    if not isinstance(count, int) or count > _MOST_COEFFICIENTS:
        raise operands.UnknownExtentError(
            f"polyval needs a known number of coefficients, {_MOST_COEFFICIENTS:,} at most"
        )
    total = constant(0, points.dtype) if count else layout.zeros_like(points)  # so it is laid out as `x` is
    for k in range(count):
        total = apply("add", apply("multiply", total, points), build.getitem(coefficients, k))
    return total


def _sinc(x: object) -> Node:
    angle = apply("multiply", math.pi, array(x))
    angle = apply("where", angle, angle, np.finfo(angle.dtype).eps)
    return apply("divide", apply("sin", angle), angle)


def _part(name: str, val: object) -> Operand:
    """`np.real` or `np.imag`. Of a Python number, each is a Python number too."""
    if type(val) in (int, float, complex):
        part: float = getattr(val, name)
        return part
    return Weak(apply(name, val)) if isinstance(val, Weak) else apply(name, val)


FUNCTIONS: dict[str, Lowering] = {
    op.name: functools.partial(apply, op.name)
    for op in OPERATORS.values()
    if op.kind == "elementwise" and not op.variadic
}
FUNCTIONS |= {
    "astype": lambda x, dtype, *, copy=True: build.cast(array(x), checked_dtype(dtype)),
    "power": lambda x1, x2: operands.power(operand(x1), operand(x2)),
    "multiply": operands.multiply,
    "positive": operands.positive,
    "fabs": lambda x: apply("absolute", _floating(_real_only(x))),
    "float_power": lambda x1, x2: apply(
        "power", *[build.cast(operand(x), _widest(x1, x2)) for x in (x1, x2)]
    ),
    "divmod": lambda x1, x2: (apply("floor_divide", x1, x2), apply("remainder", x1, x2)),
    "logical_and": lambda x1, x2: apply("bitwise_and", truth(x1), truth(x2)),
    "logical_or": lambda x1, x2: apply("bitwise_or", truth(x1), truth(x2)),
    "logical_xor": lambda x1, x2: apply("bitwise_xor", truth(x1), truth(x2)),
    "logical_not": lambda x: apply("invert", truth(x)),
    "isposinf": lambda x: apply("equal", _real_only(x), math.inf),
    "isneginf": lambda x: apply("equal", _real_only(x), -math.inf),
    "real": functools.partial(_part, "real"),
    "imag": functools.partial(_part, "imag"),
    "clip": _clip,
    "round": _round,
    "around": _round,
    "select": _select,
    "nan_to_num": _nan_to_num,
    "polyval": _polyval,
    "sinc": _sinc,
}
