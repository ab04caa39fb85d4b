"""Steps, tests, bit operations and selection."""

from __future__ import annotations

import numpy as np

from algsimp.ir.ops.record import EXACT, ODD, REGULAR, THROUGH_ZERO, UNIT, Traits, named, record, ufunc

_STEP: Traits = {**REGULAR, "step": True}
_TO_WHOLE: Traits = {**_STEP, **EXACT, "slope": 1, "keeps_zero": True}
_QUOTIENT: Traits = {**_STEP, "cost": 4, "divisor": 1}
_TEST: Traits = {**_STEP, **EXACT, "keeps_nan": False, "returns": "bool"}
_BITS: Traits = {**EXACT, "singular": False}
_SELECTION: Traits = {**EXACT, "singular": False, "keeps_zero": True, "selects": (0, 1)}


def _comparison(symbol: str, name: str, short: str) -> Traits:
    return {**_TEST, **named(short), "symbol": symbol, "array_api": name}


RECORDS = (
    ufunc("floor", _TO_WHOLE, named("floor"), sympy="floor", onnx="Floor"),
    ufunc("ceil", _TO_WHOLE, named("ceil"), sympy="ceiling", onnx="Ceil"),
    ufunc("trunc", _TO_WHOLE, parity=ODD, definition="sign(x)*floor(abs(x))",
          expansion="copysign(floor(abs(x)), x)", aliases=("fix",), array_api="trunc", aten=("trunc",)),
    ufunc("rint", _TO_WHOLE, parity=ODD, definition="where(x % 2 == 1/2, floor(x), floor(x + 1/2))",
          array_api="round", onnx="Round", aten=("round",), jax="round"),
    ufunc("sign", _TO_WHOLE, THROUGH_ZERO, image=UNIT, parity=ODD, array_api="sign", sympy="sign",
          onnx="Sign", aten=("sign",), jax="sign"),
    ufunc("floor_divide", _QUOTIENT, symbol="//", underflows=False, definition="floor(x/y)",
          array_api="floor_divide", aten=("floor_divide",)),
    ufunc("remainder", _QUOTIENT, symbol="%", overflows=False, aliases=("mod",), array_api="remainder",
          sympy="Mod", aten=("remainder",)),
    ufunc("fmod", _QUOTIENT, EXACT, definition="x - y*trunc(x/y)", expansion="copysign(abs(x) % abs(y), x)",
          aten=("fmod",), jax="rem"),
    ufunc("copysign", _STEP, EXACT, keeps_nan=False, keeps_zero=True,
          definition="where(y < 0, -abs(x), abs(x))", array_api="copysign", aten=("copysign",)),
    ufunc("heaviside", _STEP, EXACT, keeps_nan=False, keeps_zero=True,
          expansion="where(x == 0, y, where(x > 0, 1, where(x < 0, 0, x)))", sympy="Heaviside",
          aten=("heaviside",)),
    ufunc("nextafter", _STEP, named("nextafter"), cost=4),
    ufunc("spacing", _STEP, cost=4, expansion="nextafter(x, where(x < 0, x - inf, x + inf)) - x"),
    ufunc("ldexp", _STEP, cost=4, definition="x*2**y"),
    ufunc("less", _comparison("<", "less", "lt"), sympy="StrictLessThan", onnx="Less"),
    ufunc("less_equal", _comparison("<=", "less_equal", "le"), sympy="LessThan", onnx="LessOrEqual"),
    ufunc("greater", _comparison(">", "greater", "gt"), sympy="StrictGreaterThan", onnx="Greater"),
    ufunc("greater_equal", _comparison(">=", "greater_equal", "ge"), sympy="GreaterThan",
          onnx="GreaterOrEqual"),
    ufunc("equal", _comparison("==", "equal", "eq"), commutative=True, sympy="Equality", onnx="Equal"),
    ufunc("not_equal", _comparison("!=", "not_equal", "ne"), commutative=True, sympy="Unequality"),
    ufunc("isnan", _TEST, array_api="isnan", onnx="IsNaN", aten=("isnan",)),
    ufunc("isinf", _TEST, array_api="isinf", onnx="IsInf", aten=("isinf",)),
    ufunc("isfinite", _TEST, expansion="abs(x) < inf", array_api="isfinite", aten=("isfinite",),
          jax="is_finite"),
    ufunc("signbit", _TEST, array_api="signbit", aten=("signbit",)),
    # Logic is the bit operations on booleans.
    ufunc("bitwise_and", _BITS, named("bitwise_and"), symbol="&", commutative=True, jax="and"),
    ufunc("bitwise_or", _BITS, named("bitwise_or"), symbol="|", commutative=True, jax="or"),
    ufunc("bitwise_xor", _BITS, named("bitwise_xor"), symbol="^", commutative=True, jax="xor"),
    ufunc("invert", _BITS, symbol="~", aliases=("bitwise_invert", "bitwise_not"), array_api="bitwise_invert",
          aten=("bitwise_not",), jax="not"),
    ufunc("left_shift", _BITS, named("bitwise_left_shift"), symbol="<<", aliases=("bitwise_left_shift",),
          jax="shift_left"),
    ufunc("right_shift", _BITS, named("bitwise_right_shift"), symbol=">>", aliases=("bitwise_right_shift",),
          jax=""),
    ufunc("bitwise_count", _BITS, returns="uint8"),
    ufunc("gcd", _BITS, cost=16, commutative=True, aten=("gcd",)),
    ufunc("lcm", _BITS, cost=20, aten=("lcm",)),
    # Operand order decides between 0.0 and -0.0, so no selection is commutative.
    record("where", np.where, _SELECTION, arity=3, selects=(1, 2), continuous=True, array_api="where",
           onnx="Where", aten=("where",)),
    ufunc("maximum", _SELECTION, named("maximum"), keeps_nan=True, sympy="Max", onnx="Max", jax="max"),
    ufunc("minimum", _SELECTION, named("minimum"), keeps_nan=True, sympy="Min", onnx="Min", jax="min"),
    ufunc("fmax", _SELECTION, definition="maximum(x, y)", expansion="where(isnan(y) | (x > y), x, y)",
          aten=("fmax",)),
    ufunc("fmin", _SELECTION, definition="minimum(x, y)", expansion="where(isnan(y) | (x < y), x, y)",
          aten=("fmin",)),
    record("clip", np.clip, _SELECTION, arity=3, cost=2, keeps_nan=True, selects=(0, 1, 2),
           definition="minimum(maximum(x, y), z)", expansion="minimum(maximum(x, y), z)", aten=("clamp",)),
)  # fmt: skip
