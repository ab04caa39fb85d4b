"""Python's `math` in program text: Python floats from numbers, and NumPy's namesake on arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from algsimp.read.numpy import functions

_NAMESAKES = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees erf erfc exp exp2 expm1 fabs fmod
    gamma hypot isfinite isinf isnan log log10 log1p log2 radians sin sinh sqrt tan tanh
"""
FUNCTIONS = {name: name for name in _NAMESAKES.split()} | {"lgamma": "gammaln", "pow": "float_power"}
"""NumPy's name for each. Those that differ from NumPy's, such as `remainder` and `floor`, are left out."""


def call(name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if all(type(arg) in (bool, int, float) for arg in args):
        return getattr(math, name)(*args, **keywords)
    return functions.call(FUNCTIONS[name], args, keywords)
