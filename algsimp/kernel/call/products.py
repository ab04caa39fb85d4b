"""Carries out the guard's check on a contraction that NumPy computes."""

from __future__ import annotations

import functools
from collections.abc import Callable

from algsimp.contract.checks.check import ProductCheck, magnitude_checks
from algsimp.ir import shapes
from algsimp.ir.node import Array, DType, variable
from algsimp.ir.ops.record import Bounds
from algsimp.kernel.call.kernel import Kernel
from algsimp.kernel.call.native import PASSED, GivenUp, Handlers, Native
from algsimp.kernel.runtime.target import Target


def checked_product(
    multiply: Callable[..., Array], check: ProductCheck, dtype: DType
) -> Callable[..., Array]:
    """`multiply`, but it raises GivenUp unless its result or its operands pass."""
    result_test, operand_test = _test(dtype, check.result, False), _test(dtype, check.operands, True)
    test_result, test_operand = result_test.fast, operand_test.fast

    def product(*operands: Array) -> Array:
        result = multiply(*operands)
        if result.size <= operands[0].size + operands[-1].size:
            if (verdict := test_result(result)) == PASSED:
                return result
            if verdict is NotImplemented and result_test(result) == PASSED:
                return result
        for operand in operands:
            if test_operand(operand) != PASSED and operand_test(operand) != PASSED:
                if result_test(result) != PASSED:
                    raise GivenUp
                break
        return result

    return product


def readable_by_blas(array: Array) -> Array:
    """Copies an array that runs backward or repeats itself. NumPy would add its terms in sequence."""
    is_awkward = not array.flags.forc and any(
        step <= 0 and extent > 1 for step, extent in zip(array.strides, array.shape, strict=True)
    )
    return array.copy() if is_awkward else array


@functools.cache
def _test(dtype: DType, bounds: Bounds, allows_zero: bool) -> Native:
    """A kernel that checks an array's magnitudes. All programs share it, so it seldom compiles."""
    x = variable("x", dtype, shapes.UNKNOWN)
    kernel = Kernel([x], checks=magnitude_checks(x, bounds, allows_zero))
    handlers = Handlers(redo_call=lambda _: None, on_range_miss=lambda: None)
    return Native(kernel, Target.host(), handlers, returns_tuple=True, heeds_errstate=False)
