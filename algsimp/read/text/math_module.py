"""Python's `math` in program text: Python floats from numbers, and NumPy's namesake on arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError
from algsimp.read.numpy import functions, operands
from algsimp.read.text.values import Value

_NAMESAKES = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees erf erfc exp exp2 expm1 fabs fmod
    gamma hypot isfinite isinf isnan log log10 log1p log2 radians sin sinh sqrt tan tanh
"""
_ON_ARRAYS = {name: name for name in _NAMESAKES.split()} | {"lgamma": "gammaln", "pow": "float_power"}
"""The NumPy or SciPy function that stands for each on arrays.

The rest of `math` is left out because NumPy differs: `math.floor`, for one, gives an integer.
"""
_COUNTING = ("comb", "factorial", "perm")
_LARGEST_COUNT = 500
"""The largest argument of `comb`, `factorial` and `perm`.

Its factorial is near the largest literal that text may hold.
"""
FUNCTIONS = frozenset((*_ON_ARRAYS, *_COUNTING, "ceil", "floor", "gcd", "isqrt", "remainder", "trunc"))


def call(name: str, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    if all(type(arg) in (bool, int, float) for arg in args):
        if name in _COUNTING and any(arg > _LARGEST_COUNT for arg in args):
            raise AlgsimpError(f"math.{name} takes numbers up to {_LARGEST_COUNT} here: use gammaln")
        return getattr(math, name)(*args, **keywords)
    if name == "log" and len(args) == 2:
        return operands.binary("/", *[call(name, [arg], keywords) for arg in args])
    if name not in _ON_ARRAYS:
        raise AlgsimpTypeError(f"math.{name} takes only numbers; on arrays, use NumPy's or SciPy's function")
    return functions.call(_ON_ARRAYS[name], args, keywords)
