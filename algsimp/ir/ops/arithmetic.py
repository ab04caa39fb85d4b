"""Leaves, casts, arithmetic and powers."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from algsimp.ir.ops.record import (
    EVEN,
    EXACT,
    IN_RANGE,
    NOT_NEGATIVE,
    ODD,
    REGULAR,
    THROUGH_ZERO,
    Operator,
    Traits,
    named,
    record,
    ufunc,
)  # fmt: skip

_SMOOTH: Traits = {**REGULAR, "smooth": True, "continuous": True}
_SUM: Traits = {**_SMOOTH, "arity": 2, "attributes": ("protected",), "keeps_zero": True, "underflows": False}
_SCALING: Traits = {**_SMOOTH, **THROUGH_ZERO, "parity": ODD, "linear_in": (0,)}


def _unbound(**attrs: object) -> None:
    raise AssertionError("a leaf takes its value from the interpreter")


def _astype(x: ArrayLike, dtype: DTypeLike) -> ArrayLike:
    return (x if isinstance(x, np.generic) else np.asarray(x)).astype(dtype)


def _power(base: ArrayLike, exponent: ArrayLike, scalar: bool = False) -> ArrayLike:
    # `**` between NumPy scalars calls libm, whose last bit can differ from the ufunc's.
    return np.asarray(base)[()] ** np.asarray(exponent)[()] if scalar else np.power(base, exponent)


RECORDS = (
    Operator("input", _unbound, "leaf", arity=0, cost=0),
    Operator("constant", _unbound, "leaf", arity=0, cost=0),
    record("keep", lambda x: x, _SMOOTH, EXACT, THROUGH_ZERO, cost=0, step=True, slope=1, selects=(0,),
           view=True, definition="x", expansion="x"),
    record("astype", _astype, REGULAR, attributes=("dtype",),
           returns="attribute", keeps_zero=True, continuous=True, array_api="astype",
           jax="convert_element_type"),
    # A sum marked `protected` keeps its cancellation: it is not regrouped or fused.
    record("add", lambda a, b, protected=False: np.add(a, b), _SUM, named("add"), symbol="+",
           commutative=True, onnx="Add"),
    record("subtract", lambda a, b, protected=False: np.subtract(a, b), _SUM, named("sub"), symbol="-",
           array_api="subtract", onnx="Sub"),
    ufunc("multiply", _SMOOTH, named("mul"), symbol="*", commutative=True, linear_in=(0, 1), keeps_zero=True,
          array_api="multiply", onnx="Mul"),
    ufunc("divide", _SMOOTH, named("div"), cost=4, kernel_cost=5, symbol="/", divisor=1, linear_in=(0,),
          aliases=("true_divide",), array_api="divide", onnx="Div"),
    ufunc("negative", _SCALING, EXACT, named("neg"), kernel_cost=0.5, symbol="-", slope=-1,
          array_api="negative", onnx="Neg"),
    ufunc("absolute", REGULAR, EXACT, THROUGH_ZERO, named("abs"), returns="real", parity=EVEN,
          continuous=True, image=NOT_NEGATIVE, aliases=("abs",), sympy="Abs", onnx="Abs"),
    ufunc("square", _SMOOTH, THROUGH_ZERO, named("square"), parity=EVEN, image=NOT_NEGATIVE,
          definition="x*x", expansion="x*x"),
    ufunc("reciprocal", _SMOOTH, cost=4, kernel_cost=5, divisor=0, poles=(0.0,), zeros=(), parity=ODD,
          definition="1/x", expansion="1/x", array_api="reciprocal", aten=("reciprocal",), onnx="Reciprocal"),
    ufunc("sqrt", _SMOOTH, IN_RANGE, THROUGH_ZERO, named("sqrt"), cost=4, kernel_cost=10, slope=1,
          domain=NOT_NEGATIVE, image=NOT_NEGATIVE, continuous=False, sympy="sqrt", onnx="Sqrt"),
    ufunc("cbrt", REGULAR, IN_RANGE, THROUGH_ZERO, cost=16, kernel_cost=23, rounds=True, slope=1, parity=ODD,
          definition="sign(x)*abs(x)**(1/3)", jax="cbrt"),
    record("power", _power, named("pow"), arity=2, attributes=("scalar",), cost=36, kernel_cost=42,
           symbol="**", rounds=True, smooth=True, aliases=("pow",), onnx="Pow"),
    ufunc("hypot", cost=12, kernel_cost=11, rounds=True, commutative=True, singular=False, underflows=False,
          image=NOT_NEGATIVE, keeps_zero=True, definition="sqrt(x**2 + y**2)", array_api="hypot",
          aten=("hypot",)),
    ufunc("deg2rad", _SCALING, slope=1, overflows=False, definition="x*pi/180", expansion="x*(pi/180)",
          aliases=("radians",), aten=("deg2rad",)),
    ufunc("rad2deg", _SCALING, slope=1, underflows=False, definition="x*180/pi", expansion="x*(180/pi)",
          aliases=("degrees",), aten=("rad2deg",)),
)  # fmt: skip
