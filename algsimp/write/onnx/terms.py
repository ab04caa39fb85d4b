"""Terms: ONNX values with Python's operators, so that a formula on them writes its own nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from algsimp.ir.node import INT64, DType

FLOAT32: DType = np.dtype(np.float32)
UINT64: DType = np.dtype(np.uint64)
FAR = np.iinfo(np.int64).max
"""The end of a slice that goes as far as there are elements."""

Form = Callable[..., "Term"]


class Writer(Protocol):
    """What terms need of a `NodeWriter`."""

    def apply(self, op: str, *operands: Term | float) -> Term: ...
    def cast(self, x: Term, dtype: DType) -> Term: ...
    def constant(self, value: ArrayLike, dtype: DType) -> Term: ...
    def emit(
        self, op_type: str, *operands: Term, returns: DType | None = None, **attributes: Any
    ) -> Term: ...
    def with_axes(self, op_type: str, x: Term, axes: Iterable[int], **attributes: Any) -> Term: ...


def _operator(op: str, reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    return lambda x, y: _apply(op, y, x) if reflected else _apply(op, x, y)


@dataclass(frozen=True, eq=False)
class Term:
    """An ONNX value. Computing with it adds nodes to its writer."""

    writer: Writer
    value: ir.Value
    dtype: DType
    number: float | None = None
    """The Python value of a scalar constant."""

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __and__, __or__, __xor__ = _operator("bitwise_and"), _operator("bitwise_or"), _operator("bitwise_xor")

    def __neg__(self) -> Term:
        return _apply("negative", self)

    def __invert__(self) -> Term:
        return _apply("invert", self)

    def __abs__(self) -> Term:
        return _apply("absolute", self)

    def astype(self, dtype: DType) -> Term:
        return self.writer.cast(self, dtype)


def _apply(op: str, *operands: Term | float) -> Term:
    return next(x for x in operands if isinstance(x, Term)).writer.apply(op, *operands)


def emit(op_type: str, x: Term, *others: Term, **attributes: Any) -> Term:
    """One ONNX node, whose output has the dtype of `x`."""
    return x.writer.emit(op_type, x, *others, **attributes)


def integers(beside: Term, values: ArrayLike) -> Term:
    """An int64 constant in the graph of another term."""
    return beside.writer.constant(values, INT64)


class _Functions:
    """NumPy's functions by name, on terms."""

    def __getattr__(self, op: str) -> Form:
        return functools.partial(_apply, op)


f = _Functions()
