"""Functions of `scipy.special`."""

from __future__ import annotations

from typing import Any

from algsimp.ir.ops.record import (
    IN_RANGE,
    ODD,
    REGULAR,
    THROUGH_ZERO,
    UNIT,
    Operator,
    Traits,
    record,
    scipy_special,
)  # fmt: skip

_PROBABILITY = (0.0, 1.0)
_TAIL: Traits = {**REGULAR, "zeros": (), "overflows": False}
"""A bounded function that falls towards zero on one side."""


def _special(name: str, *groups: Traits, **traits: Any) -> Operator:
    special = traits.setdefault("special", name)
    common = {"cost": 16, "rounds": True, "smooth": True}
    return record(name, lambda *operands: scipy_special(special)(*operands), common, *groups, **traits)


RECORDS = (
    _special("erf", REGULAR, IN_RANGE, THROUGH_ZERO, kernel_cost=37, slope=1, image=UNIT, parity=ODD,
             sympy="erf", onnx="Erf", aten=("erf",), jax="erf"),
    _special("erfc", _TAIL, kernel_cost=53, slope=-1, image=(0.0, 2.0), sympy="erfc", aten=("erfc",),
             jax="erfc"),
    _special("sigmoid", _TAIL, special="expit", kernel_cost=12, slope=1, image=_PROBABILITY,
             definition="1/(1 + exp(-x))", expansion="exp(-logaddexp(0, -x))", aliases=("expit",),
             onnx="Sigmoid", aten=("sigmoid",), jax="logistic"),
    _special("logit", REGULAR, IN_RANGE, cost=18, kernel_cost=28, slope=1, domain=_PROBABILITY,
             poles=_PROBABILITY, zeros=(0.5,), definition="log(x/(1 - x))",
             expansion="where(x < 0.25, log(x/(1 - x)), log1p((2*x - 1)/(1 - x)))", aten=("logit",)),
    # These two have a pole at zero and at every negative integer.
    _special("gamma", cost=60, keeps_nan=True, zeros=(), sympy="gamma"),
    _special("gammaln", cost=50, keeps_nan=True, underflows=False, definition="log(abs(gamma(x)))",
             aten=("lgamma",), jax="lgamma"),
    _special("xlogy", arity=2, cost=16, keeps_nan=True, keeps_zero=True, smooth=False,
             definition="where(x == 0, 0, x*log(y))", expansion="x*log(where((x == 0) & (y == y), 1, y))",
             aten=("xlogy",)),
)  # fmt: skip
