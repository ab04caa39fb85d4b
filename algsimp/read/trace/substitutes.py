"""Functions written again in terms that the tape can record. They are traced in place of the originals."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from algsimp.ir.shapes import Shape
from algsimp.read.trace.arrays import LazyArray, current


def _reduce(function: Callable[[Any, Any], Any], iterable: Iterable[Any]) -> Any:
    total, is_empty = None, True
    for item in iterable:
        total, is_empty = item if is_empty else function(total, item), False
    if is_empty:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def _iterable(y: Any) -> bool:
    return isinstance(y, np.ndarray) and y.ndim > 0


def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [np.asarray(x) for x in args]
    shape = np.broadcast_shapes(*[x.shape for x in arrays])
    return tuple([x if x.shape == shape else stretched(x, shape) for x in arrays])


def _atleast_1d(*arrays: Any) -> tuple[Any, ...]:
    return tuple([np.atleast_1d(array) for array in arrays])


def stretched(array: Any, shape: tuple[int, ...]) -> Any:
    """The view that `np.broadcast_arrays` makes, which unlike `np.broadcast_to`'s can be written to."""
    return np.broadcast_arrays(array, np.broadcast_to(False, shape))[0]


def _piecewise(x: Any, condlist: Sequence[Any], funclist: Sequence[Any], *args: Any, **kw: Any) -> Any:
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


def selects_any(mask: Any) -> bool:
    """Whether a piece is in use. A tape with no values takes it to be, since its pieces have no effects."""
    return bool(mask.any())


def _has_plain_pieces(x: Any = None, condlist: Any = None, funclist: Any = None, *_: Any) -> bool:
    """Whether each condition is a boolean array of the shape of `x`, and has its function."""
    if not ({type(condlist), type(funclist)} <= {list, tuple} and condlist and (shape := _shape(x))):
        return False
    are_masks = all(_shape(mask) == shape and mask.dtype == bool for mask in condlist)
    return are_masks and len(funclist) - len(condlist) in (0, 1)


def _shape(value: Any) -> Shape:
    """The shape of a NumPy array, if it is known without computing anything. Otherwise empty."""
    if type(value := current(value)) is LazyArray:
        return value.term.node.shape if value.mask is None and value.wrapper is None else ()
    return value.shape if type(value) is np.ndarray else ()


def _in_python(function: Any) -> types.FunctionType:
    """The body of a function that NumPy itself writes in terms of others."""
    body: types.FunctionType = function.__wrapped__
    return body


FOR_ARRAYS: dict[int, Any] = {
    id(np.broadcast_arrays): _broadcast_arrays,
    id(np.iterable): _iterable,
    **{
        id(function): _in_python(function)
        for function in (np.allclose, np.fliplr, np.flipud, np.isclose, np.iscomplex, np.isreal, np.trapezoid)
    },
}
"""Substitutes for calls on plain data, some of which is lazy or large, by the `id` of the original."""
CONDITIONAL: dict[int, tuple[Any, Callable[..., bool]]] = {
    id(np.atleast_1d): (_atleast_1d, lambda *args: len(args) > 1),
    id(functools.reduce): (_reduce, lambda *args: len(args) == 2),
    id(np.piecewise): (_piecewise, _has_plain_pieces),
}
"""Substitutes by the `id` of the original, each with a test of the arguments that it can serve."""
