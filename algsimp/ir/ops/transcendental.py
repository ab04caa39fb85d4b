"""Exponentials, logarithms, and trigonometric and hyperbolic functions."""

from __future__ import annotations

import math

from algsimp.ir.ops.record import (
    EVEN,
    IN_RANGE,
    NOT_NEGATIVE,
    ODD,
    REGULAR,
    THROUGH_ZERO,
    UNIT,
    Traits,
    named,
    ufunc,
)  # fmt: skip

_CURVE: Traits = {**REGULAR, "rounds": True, "smooth": True}
_TAME: Traits = {**_CURVE, **IN_RANGE}
_EXPONENTIAL: Traits = {
    **_CURVE,
    "cost": 12,
    "kernel_cost": 9,
    "slope": 1,
    "image": NOT_NEGATIVE,
    "zeros": (),
    "continuous": True,
}
_LOGARITHM: Traits = {
    **_TAME, "cost": 12, "kernel_cost": 11, "slope": 1, "domain": NOT_NEGATIVE, "poles": (0.0,),
    "zeros": (1.0,),
}  # fmt: skip
_ODD_RISING: Traits = {**_TAME, **THROUGH_ZERO, "parity": ODD, "slope": 1}
_ANGLE_BOUND = 3.1425
"""Above pi as float16 and float32 round it."""


def _short(name: str) -> Traits:
    """The names of a function that every library but NumPy spells as C does, such as `asin`."""
    return {**named(name), "sympy": name, "onnx": name.capitalize()}


def _periodic(name: str) -> Traits:
    return {**_short(name), "continuous": True}


def _inverse(name: str) -> Traits:
    return {**_short(name), "aliases": (name,), "cost": 24}


RECORDS = (
    ufunc("exp", _EXPONENTIAL, _short("exp")),
    ufunc("exp2", _EXPONENTIAL, definition="2**x", expansion="2**x", aten=("exp2",), jax="exp2"),
    ufunc("expm1", _CURVE, THROUGH_ZERO, named("expm1"), cost=16, kernel_cost=11, slope=1,
          image=(-1.0, math.inf), underflows=False, continuous=True, definition="exp(x) - 1"),
    ufunc("log", _LOGARITHM, _short("log")),
    ufunc("log2", _LOGARITHM, definition="log(x)/log(2)", array_api="log2", aten=("log2",)),
    ufunc("log10", _LOGARITHM, definition="log(x)/log(10)", array_api="log10", aten=("log10",)),
    ufunc("log1p", _TAME, THROUGH_ZERO, named("log1p"), cost=16, kernel_cost=15, slope=1,
          domain=(-1.0, math.inf), poles=(-1.0,), definition="log(1 + x)"),
    ufunc("logaddexp", _CURVE, cost=33, kernel_cost=42, commutative=True, overflows=False,
          definition="log(exp(x) + exp(y))", array_api="logaddexp", aten=("logaddexp",)),
    ufunc("logaddexp2", _CURVE, cost=28, commutative=True, overflows=False,
          definition="log(2**x + 2**y)/log(2)", aten=("logaddexp2",),
          expansion="maximum(x, y) + where(x == y, 1, log1p(exp2(-abs(x - y)))/log(2))"),
    ufunc("sin", _TAME, _periodic("sin"), cost=16, kernel_cost=12, image=UNIT, parity=ODD, keeps_zero=True),
    ufunc("cos", _TAME, _periodic("cos"), cost=16, kernel_cost=12, image=UNIT, parity=EVEN),
    ufunc("tan", _CURVE, _periodic("tan"), cost=24, kernel_cost=14, singular=True, parity=ODD,
          keeps_zero=True, underflows=False, expansion="sin(x)/cos(x)"),
    ufunc("arcsin", _ODD_RISING, _inverse("asin"), kernel_cost=18, domain=UNIT,
          expansion="arctan(x/sqrt((1 - x)*(1 + x)))"),
    ufunc("arccos", _TAME, _inverse("acos"), kernel_cost=18, slope=-1, domain=UNIT, image=NOT_NEGATIVE,
          zeros=(1.0,), expansion="2*arctan(sqrt((1 - x)/(1 + x)))"),
    ufunc("arctan", _ODD_RISING, _inverse("atan"), kernel_cost=16),
    ufunc("arctan2", _inverse("atan2"), cost=40, kernel_cost=27, rounds=True, keeps_nan=True, overflows=False,
          image=(-_ANGLE_BOUND, _ANGLE_BOUND), onnx=""),
    ufunc("sinh", _ODD_RISING, _periodic("sinh"), cost=24, kernel_cost=22, overflows=True),
    ufunc("cosh", _CURVE, _periodic("cosh"), cost=24, kernel_cost=18, image=(1.0, math.inf), zeros=(),
          parity=EVEN, underflows=False),
    ufunc("tanh", _ODD_RISING, _periodic("tanh"), cost=16, kernel_cost=10, image=UNIT),
    ufunc("arcsinh", _ODD_RISING, _inverse("asinh"), kernel_cost=52),
    ufunc("arccosh", _TAME, _inverse("acosh"), kernel_cost=52, slope=1, domain=(1.0, math.inf),
          image=NOT_NEGATIVE, zeros=(1.0,)),
    ufunc("arctanh", _ODD_RISING, _inverse("atanh"), domain=UNIT, poles=(-1.0, 1.0),
          expansion="copysign(0.5*log1p(2*abs(x)/(1 - abs(x))), x)"),
)  # fmt: skip
