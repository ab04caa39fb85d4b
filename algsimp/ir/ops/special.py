"""Functions of `scipy.special`."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from algsimp.ir import shapes
from algsimp.ir.ops import arithmetic, transcendental
from algsimp.ir.ops.record import (
    EVEN,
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
_ENTROPY_BOUND = 0.37
"""Just above 1/e, the greatest value of -x*log(x)."""
# log(x/y) as +-log1p(|x - y|/min(x, y)), which loses nothing near 1, unless that quotient overflows. A pair
# outside the domain is replaced by ones, so that no step raises a flag.
_X, _Y = (f"where((x > 0) & (y > 0), {name}, 1)" for name in "xy")
_EXCESS = f"abs({_X} - {_Y})/minimum({_X}, {_Y})"
_LOG_RATIO = f"where(isinf({_EXCESS}), log({_X}) - log({_Y}), copysign(log1p({_EXCESS}), {_X} - {_Y}))"
_OUTSIDE = "(x < 0) | ((x == 0) & (y < 0)) | ((x > 0) & (y <= 0))"
_RELATIVE_ENTROPY = f"where(isnan(y), y, where({_OUTSIDE}, inf, x*{_LOG_RATIO}))"
_ALSO_IN_SCIPY = ("cbrt", "expm1", "log1p")
_TAIL: Traits = {**REGULAR, "zeros": (), "overflows": False}
"""A bounded function that falls towards zero on one side."""


def _computed(name: str, *operands: ArrayLike) -> ArrayLike:
    """SciPy's value. It has no float16 loops, so where a rule has made such a call the result is rounded."""
    value: np.generic = scipy_special(name)(*operands)
    is_half = all(getattr(x, "dtype", None) == np.float16 for x in operands)
    return value.astype(np.float16) if is_half else value


def _special(name: str, *groups: Traits, **traits: Any) -> Operator:
    """The record of a function of `scipy.special`, which is imported when it is first computed."""
    special = traits.setdefault("special", name)
    common = {"cost": 16, "rounds": True, "smooth": True}
    evaluate = traits.pop("evaluate", functools.partial(_computed, special))
    return record(name, evaluate, common, *groups, **traits)


def _scipy_own(twin: Operator) -> Operator:
    """SciPy's own version of one of NumPy's functions. Its last bits can differ."""
    own = _special(f"scipy_{twin.name}", special=twin.name)
    formula = f"{twin.name}(x)"
    return dataclasses.replace(
        twin, name=own.name, evaluate=own.evaluate, special=own.special, definition=formula,
        expansion=formula, array_api="", sympy="", onnx="", aten=(), jax="",
    )  # fmt: skip


def _logsumexp(x: ArrayLike, axis: shapes.Axes, keepdims: bool) -> ArrayLike:
    total: ArrayLike = scipy_special("logsumexp")(x, axis, keepdims=keepdims)
    return total if np.ndim(x) else np.reshape(total, ())  # SciPy takes a scalar for a vector


RECORDS = (
    _special("erf", REGULAR, IN_RANGE, THROUGH_ZERO, kernel_cost=21, slope=1, image=UNIT, parity=ODD,
             sympy="erf", onnx="Erf", aten=("erf",), jax="erf"),
    _special("erfc", _TAIL, kernel_cost=30, slope=-1, image=(0.0, 2.0), sympy="erfc", aten=("erfc",),
             jax="erfc"),
    _special("sigmoid", _TAIL, special="expit", cost=20, kernel_cost=12, slope=1, image=_PROBABILITY,
             definition="1/(1 + exp(-x))", expansion="exp(-logaddexp(0, -x))", aliases=("expit",),
             onnx="Sigmoid", aten=("sigmoid",), jax="logistic"),
    _special("logit", REGULAR, IN_RANGE, cost=18, kernel_cost=18, slope=1, domain=_PROBABILITY,
             poles=_PROBABILITY, zeros=(0.5,), definition="log(x/(1 - x))",
             expansion="where(x < 0.25, log(x/(1 - x)), log1p((2*x - 1)/(1 - x)))", aten=("logit",)),
    _special("ndtr", _TAIL, cost=20, kernel_cost=32, slope=1, image=_PROBABILITY,
             definition="(1 + erf(x/sqrt(2)))/2", expansion="0.5*erfc(x*-sqrt(0.5))"),
    _special("log_ndtr", REGULAR, cost=40, kernel_cost=48, slope=1, image=(-math.inf, 0.0), zeros=(),
             definition="log(ndtr(x))", aten=("special_log_ndtr",)),
    _special("cosm1", REGULAR, overflows=False, kernel_cost=15, image=(-2.0, 0.0), parity=EVEN,
             keeps_zero=True, definition="cos(x) - 1", expansion="0 - 2*square(sin(0.5*x))"),
    *[_scipy_own(op) for op in (*arithmetic.RECORDS, *transcendental.RECORDS) if op.name in _ALSO_IN_SCIPY],
    # These two have a pole at zero and at every negative integer.
    _special("gamma", cost=60, kernel_cost=28, keeps_nan=True, zeros=(), breaks=(0.0,), sympy="gamma"),
    _special("gammaln", cost=50, kernel_cost=37, keeps_nan=True, underflows=False, breaks=(0.0,),
             definition="log(abs(gamma(x)))", aten=("lgamma",), jax="lgamma"),
    _special("xlogy", arity=2, cost=16, kernel_cost=14, keeps_nan=True, keeps_zero=True, smooth=False,
             definition="where(x == 0, 0, x*log(y))", expansion="x*log(where((x == 0) & (y == y), 1, y))",
             breaks=(0.0, 0.0), aten=("xlogy",)),
    _special("xlog1py", arity=2, cost=20, kernel_cost=18, keeps_nan=True, keeps_zero=True, smooth=False,
             breaks=(0.0, -1.0), definition="where(x == 0, 0, x*log(1 + y))",
             expansion="x*log1p(where((x == 0) & (y == y), 0, y))", aten=("special_xlog1py",)),
    _special("entr", keeps_nan=True, keeps_zero=True, smooth=False, image=(-math.inf, _ENTROPY_BOUND),
             definition="where(x < 0, -inf, -xlogy(x, x))",
             expansion="where(x < 0, -inf, where(x == 0, 0, -x*log(where(x > 0, x, 1))))",
             breaks=(0.0,), aten=("special_entr",)),
    _special("rel_entr", arity=2, cost=24, kernel_cost=50, keeps_nan=True, keeps_zero=True, smooth=False,
             definition="where(minimum(x, y) < 0, inf, xlogy(x, x/y))",
             breaks=(0.0, 0.0), expansion=_RELATIVE_ENTROPY),
    # It has no elementwise combiner of the same accuracy, so the search leaves it whole.
    _special("logsumexp", kind="opaque", evaluate=_logsumexp, shape=shapes.reduced, keeps_nan=True,
             attributes=("axis", "keepdims"), cost=40, definition="log(sum(exp(x)))",
             expansion="log1p(sum(exp(where(x < max(x), x - max(x), -inf))) + (sum(x == max(x)) - 1))"
                       " + max(x)"),
)  # fmt: skip
