"""Work: element operations, weighted by one fixed table for every tool and counted as NumPy runs them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special

from bench.cases import Function

_WEIGHTED = {
    0: "positive",
    2: "clip",
    4: "divide reciprocal sqrt floor_divide remainder fmod",
    12: "exp exp2 log log2 log10 hypot",
    16: "expm1 log1p sin cos tanh cbrt expit erf erfc xlogy logit ndtr",
    24: "tan arcsin arccos arctan arctan2 sinh cosh arcsinh arccosh arctanh",
    28: "logaddexp log_expit",
    36: "power float_power",
}
_WEIGHTS = dict.fromkeys(set(scipy.special.__all__) - set(np.__all__), 24)
_WEIGHTS |= {name: weight for weight, names in _WEIGHTED.items() for name in names.split()}
_POWER_SHORTCUTS = {2: "square", 0.5: "sqrt", -1: "reciprocal", 1: "positive"}
_COPYING = {np.where, np.select, np.concatenate, np.stack}


def elementwise_work(name: str, operands: Sequence[Any], result: Any) -> int:
    if name == "power" and np.ndim(operands[1]) == 0:
        name = _POWER_SHORTCUTS.get(float(operands[1]), name)
    return _WEIGHTS.get(name, 1) * np.size(result)


def work(function: Function, arrays: Sequence[Any]) -> int:
    total = 0

    def counted(result: Any, amount: int) -> Any:
        nonlocal total
        total += amount
        return np.asarray(result).view(Counted)

    class Counted(np.ndarray):
        def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
            if "out" in options:
                options["out"] = tuple(map(np.asarray, options["out"]))
            operands = tuple(np.asarray(x) if isinstance(x, Counted) else x for x in operands)
            result = getattr(ufunc, method)(*operands, **options)
            if method != "__call__":
                return counted(result, np.size(operands[0]))
            if ufunc.signature:
                return counted(result, np.size(result) * operands[0].shape[-1])
            return counted(result, elementwise_work(ufunc.__name__, operands, result))

        def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
            result = super().__array_function__(function, types, args, options)
            if not isinstance(result, np.ndarray):
                return result
            return counted(result, result.size if function in _COPYING else 0)

        def astype(self, *args: Any, **options: Any) -> Any:
            return counted(np.asarray(self).astype(*args, **options), self.size)

    function(*(np.asarray(array).view(Counted) for array in arrays))
    return max(total, 1)
