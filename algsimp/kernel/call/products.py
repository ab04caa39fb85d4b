"""Carries out the guard's check on a contraction that NumPy computes."""

from __future__ import annotations

import functools
from collections.abc import Callable

from algsimp.contract.checks import ProductCheck, magnitude_checks
from algsimp.ir import shapes
from algsimp.ir.node import Array, DType, variable
from algsimp.ir.ops.record import Bounds
from algsimp.kernel.call.kernel import Kernel
from algsimp.kernel.call.native import GivenUp, Handlers, Native
from algsimp.kernel.runtime.target import Target


def checked_product(
    multiply: Callable[..., Array], check: ProductCheck, dtype: DType
) -> Callable[..., Array]:
    """`multiply`, but it raises GivenUp unless its result or its operands pass."""
    result_passes, operand_passes = _test(dtype, check.result, False), _test(dtype, check.operands, True)

    def product(*operands: Array) -> Array:
        for operand in operands:
            if not operand.flags.forc:
                operands = tuple(map(_readable_by_blas, operands))
                break
        result = multiply(*operands)
        if result.size <= operands[0].size + operands[-1].size:
            passes = result_passes(result) or all(map(operand_passes, operands))
        else:
            passes = all(map(operand_passes, operands)) or result_passes(result)
        if not passes:
            raise GivenUp
        return result

    return product


def _readable_by_blas(array: Array) -> Array:
    """On an array that runs backward or repeats itself, NumPy adds in sequence, which is less accurate."""
    is_awkward = any(
        step <= 0 and extent > 1 for step, extent in zip(array.strides, array.shape, strict=True)
    )
    return array.copy() if is_awkward else array


@functools.cache
def _test(dtype: DType, bounds: Bounds, allows_zero: bool) -> Callable[[Array], bool]:
    """One kernel serves every program, so it compiles only once for each rank and layout."""
    x = variable("x", dtype, shapes.UNKNOWN)
    kernel = Kernel([x], checks=magnitude_checks(x, bounds, allows_zero))
    handlers = Handlers(redo_call=lambda _: None, on_range_miss=lambda: None)
    native = Native(kernel, Target.host(), handlers, returns_tuple=True, heeds_errstate=False)
    fast = native.fast
    return lambda array: (verdict := fast(array)) == () or (verdict is NotImplemented and native(array) == ())
