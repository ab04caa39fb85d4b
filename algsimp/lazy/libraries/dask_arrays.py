"""The operations on Dask's arrays that mean what NumPy's mean."""

from __future__ import annotations

import operator
import sys
from typing import TYPE_CHECKING

import numpy as np

from algsimp.ir.operators import OPERATORS
from algsimp.lazy.libraries import operands
from algsimp.read.trace.foreign import Foreign, Unwrapped
from algsimp.read.trace.operations import Args, Function, Keywords

if TYPE_CHECKING:
    import dask.array as da

_REDUCTIONS = [record.name for record in OPERATORS.values() if record.kind == "reduction"]
_REDUCTION_KEYWORDS = {"axis", "keepdims"}
_PRODUCTS = (operator.matmul, np.matmul)
_OF_ARRAYS = (*_PRODUCTS, np.where, np.clip, np.outer, np.trace)
"""Functions that are recorded when they are given arrays and numbers alone."""


class Chunked:
    """Marks a pending value as a Dask array."""

    is_timed = False  # a call only builds a graph

    @property
    def kind(self) -> type:
        kind: type = sys.modules["dask.array"].Array
        return kind

    def wrap(self, array: object) -> object:
        return array


_CHUNKED = Chunked()


def owns(value: object) -> bool:
    """Whether it is a Dask array, pending or not."""
    dask = sys.modules.get("dask.array")
    return (dask is not None and type(value) is dask.Array) or operands.wrapper_of(value) is _CHUNKED


def is_plain(array: da.Array) -> bool:
    """Whether it is a Dask array of known shape, whose chunks are plain NumPy arrays of real numbers."""
    return owns(array) and operands.is_numpy(array._meta) and all(type(n) is int for n in array.shape)


def operand(array: da.Array) -> Foreign:
    return Foreign(array, array.shape, array.dtype, id(array))


def methods() -> dict[Function, Function]:
    """NumPy's function for each method that is recorded."""
    return {getattr(_CHUNKED.kind, name): getattr(np, name) for name in _REDUCTIONS}


def unwrap(function: Function, args: Args, keywords: Keywords) -> Unwrapped | None:
    """The call on the arrays as operands, if Dask gives it NumPy's meaning."""
    function = methods().get(function, function)
    if function in methods().values():
        arrays, is_known = args[:1], len(args) <= 2 and keywords.keys() <= _REDUCTION_KEYWORDS
    else:
        arrays = args
        is_known = not keywords and (operands.is_elementwise(function) or function in _OF_ARRAYS)
    if not is_known or not all(map(_is_operand, arrays)) or (function is np.where and len(args) != 3):
        return None
    if function in _PRODUCTS and any(operands.is_number(x) or operands.dtype_of(x).kind != "f" for x in args):
        return None  # Dask widens a product of integers
    data = [operand(x) if owns(x) and not operands.is_pending(x) else x for x in arrays]
    return Unwrapped(function, [*data, *args[len(arrays) :]], keywords, _CHUNKED)


def _is_operand(value: object) -> bool:
    if owns(value):
        return operands.is_pending(value) or is_plain(value)
    return operands.is_number(value) or operands.is_numpy(value)
