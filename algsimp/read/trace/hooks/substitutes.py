"""Functions written again in terms that the tape can record. They are traced in place of the originals."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from algsimp.ir.node import Array
from algsimp.ir.shapes import Shape
from algsimp.read.trace.arrays import LazyArray, current
from algsimp.read.trace.operations import Function

T = TypeVar("T")


def _reduce(function: Callable[[T, T], T], iterable: Iterable[T]) -> T:
    totals: tuple[T, ...] = ()
    for item in iterable:
        totals = (function(totals[0], item) if totals else item,)
    if not totals:
        raise TypeError("reduce() of empty iterable with no initial value")
    return totals[0]


def add_up(arrays: Iterable[Array]) -> Array | int:
    """The built-in `sum`, as a loop that the tape can see, so that a long one reuses one kernel."""
    total: Array | int = 0
    for array in arrays:
        total = total + array
    return total


def _copy(x: Array) -> Array:
    return np.copy(x)


def _iterable(y: object) -> bool:
    return isinstance(y, np.ndarray) and y.ndim > 0


def _broadcast_arrays(*args: ArrayLike, subok: bool = False) -> tuple[Array, ...]:
    arrays = [np.asarray(x) for x in args]
    shape = np.broadcast_shapes(*[x.shape for x in arrays])
    return tuple([x if x.shape == shape else stretched(x, shape) for x in arrays])


def _atleast_1d(*arrays: ArrayLike) -> tuple[Array, ...]:
    return tuple([np.atleast_1d(array) for array in arrays])


def stretched(array: Array, shape: tuple[int, ...]) -> Array:
    """The view that `np.broadcast_arrays` makes, which unlike `np.broadcast_to`'s can be written to."""
    return np.broadcast_arrays(array, np.broadcast_to(False, shape))[0]


def _piecewise(
    x: Array, condlist: Sequence[Array], funclist: Sequence[object], *args: object, **kw: object
) -> Array:
    conditions = list(condlist)
    if len(funclist) > len(conditions):
        conditions.append(~_reduce(np.logical_or, conditions))
    y = np.zeros_like(x)
    for condition, function in zip(conditions, funclist, strict=True):
        if not callable(function):
            y[condition] = function
        elif selects_any(condition):
            y[condition] = function(x[condition], *args, **kw)
    return y


def selects_any(mask: Array) -> bool:
    """Whether a piece is in use. A tape with no values takes it to be, since its pieces have no effects."""
    return bool(mask.any())


def _has_plain_pieces(
    x: object = None, condlist: Sequence[Array] = (), funclist: Sequence[object] = (), *_: object
) -> bool:
    """Whether each condition is a boolean array of the shape of `x`, and has its function."""
    if not ({type(condlist), type(funclist)} <= {list, tuple} and condlist and (shape := _shape(x))):
        return False
    are_masks = all(_shape(mask) == shape and mask.dtype == bool for mask in condlist)
    return are_masks and len(funclist) - len(condlist) in (0, 1)


def _is_one_pending_array(*args: object) -> bool:
    return len(args) == 1 and type(current(args[0])) is LazyArray and bool(_shape(args[0]))


def _shape(value: object) -> Shape:
    """The shape of a NumPy array, if it is known without computing anything. Otherwise empty."""
    if type(value := current(value)) is LazyArray:
        return value.term.node.shape if value.mask is None and value.wrapper is None else ()
    return value.shape if type(value) is np.ndarray else ()


_WRITTEN_IN_PYTHON: tuple[Function, ...] = (
    np.allclose, np.append, np.asarray_chkfinite, np.fliplr, np.flipud, np.isclose, np.iscomplex, np.isreal,
    np.polynomial.polynomial.polyval, np.trapezoid,
)  # fmt: skip
"""NumPy itself writes these in terms of other functions, so their own bodies serve."""
FOR_ARRAYS: dict[int, Function] = {
    id(np.broadcast_arrays): _broadcast_arrays,
    id(np.iterable): _iterable,
    **{id(function): inspect.unwrap(function) for function in _WRITTEN_IN_PYTHON},
}
"""Substitutes for calls on plain data, some of which is lazy or large, by the `id` of the original."""
CONDITIONAL: dict[int, tuple[Function, Callable[..., bool]]] = {
    id(np.atleast_1d): (_atleast_1d, lambda *args: len(args) > 1),
    **dict.fromkeys(map(id, (copy.copy, copy.deepcopy)), (_copy, _is_one_pending_array)),
    id(functools.reduce): (_reduce, lambda *args: len(args) == 2),
    id(np.piecewise): (_piecewise, _has_plain_pieces),
}
"""Substitutes by the `id` of the original, each with a test of the arguments that it can serve."""
