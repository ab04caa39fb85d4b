"""What the libraries' rules share: the kinds of operand, and the functions that work element by element."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Protocol, TypeGuard, cast

import numpy as np

from algsimp.ir.node import DType
from algsimp.read.trace.arrays import LazyArray
from algsimp.read.trace.foreign import Wrapper
from algsimp.read.trace.operations import Function

ARITHMETIC = frozenset[Function](
    (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.abs, abs)
)
COMPARISONS = frozenset[Function](
    (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
)
LOGIC = frozenset((operator.and_, operator.or_, operator.xor, operator.invert))
ROUNDED_DIVISIONS = frozenset((operator.floordiv, operator.mod))
OPERATORS = ARITHMETIC | COMPARISONS | LOGIC | ROUNDED_DIVISIONS | {operator.pow}
"""Python's elementwise operators."""

_PYTHON_NUMBERS = (bool, int, float)


class Shaped(Protocol):
    """An array or a scalar of any library."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...


def is_pending(value: object) -> TypeGuard[LazyArray]:
    """Whether it is the result of a recorded operation, and has not been computed yet."""
    return type(value) is LazyArray


def wrapper_of(value: object) -> Wrapper | None:
    """What makes a pending value another library's. None for every other value."""
    return value.wrapper if is_pending(value) else None


def is_number(value: object) -> TypeGuard[int | float]:
    """Whether it is a Python number, which takes the dtype of the array that it meets."""
    return type(value) in _PYTHON_NUMBERS


def is_numpy(value: object) -> bool:
    """Whether it is a plain NumPy array or scalar of real numbers, pending or not."""
    if is_pending(value):
        return value.wrapper is None and is_real(dtype_of(value))
    return (type(value) is np.ndarray or isinstance(value, np.generic)) and is_real(dtype_of(value))


def is_real(dtype: object) -> bool:
    """Whether it is one of NumPy's boolean, integer or float dtypes that programs can have."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8 and dtype.isnative


def dtype_of(value: object) -> DType:
    """The dtype of an array, or of the term of a pending one."""
    return value.term.node.dtype if is_pending(value) else cast(Shaped, value).dtype


def shape_of(value: object) -> tuple[int, ...]:
    if is_number(value):
        return ()
    return tuple(map(int, value.term.node.shape if is_pending(value) else cast(Shaped, value).shape))


def is_elementwise(function: Function) -> bool:
    """Whether it is an elementwise operator, or a ufunc with one result."""
    if isinstance(function, np.ufunc):
        return function.nout == 1 and function.signature is None
    return function in OPERATORS


def stretches_to(value: object, shape: tuple[int, ...]) -> bool:
    """Whether broadcasting it against `shape` gives `shape`."""
    own = shape_of(value)
    return len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))


def scalars_keep_dtype(operands: Sequence[object]) -> bool:
    """Whether the result's dtype is the same if each NumPy scalar is taken for a Python number."""
    typed = [x for x in operands if not is_number(x)]
    weakened = [dtype_of(x) if shape_of(x) else dtype_of(x).type().item() for x in typed]
    return bool(np.result_type(*map(dtype_of, typed)) == np.result_type(*weakened))
