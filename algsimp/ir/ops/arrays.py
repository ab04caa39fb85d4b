"""Reductions, and operators that only move elements."""

from __future__ import annotations

from types import EllipsisType

import numpy as np
from numpy.typing import ArrayLike

from algsimp.ir import shapes
from algsimp.ir.ops.record import EXACT, REGULAR, Traits, record

# `axis` is sorted and counted from the front; it is None only at unknown rank.
_REDUCTION: Traits = {
    **REGULAR, "kind": "reduction", "shape": shapes.reduced, "attributes": ("axis", "keepdims"),
    "keeps_zero": True,
}  # fmt: skip
_TOTAL: Traits = {**_REDUCTION, "rounds": True, "smooth": True, "combiner": "add", "linear_in": (0,)}
_EXTREME: Traits = {**_REDUCTION, **EXACT, "selects": (0,)}
_MOVE: Traits = {
    **REGULAR, **EXACT, "kind": "layout", "cost": 0, "smooth": True, "keeps_zero": True, "selects": (0,),
    "linear_in": (0,), "view": True,
}  # fmt: skip


def numpy_index(index: shapes.Index) -> tuple[int | slice | EllipsisType | None, ...]:
    """A node's `index` attribute as NumPy takes it."""
    return tuple(slice(*k) if isinstance(k, tuple) else ... if isinstance(k, str) else k for k in index)


def _getitem(x: ArrayLike, index: shapes.Index) -> ArrayLike:
    return np.asarray(x)[numpy_index(index)]


# A scalar stands for `ones` and its kin, whose layout decides the order of a later sum.
def _broadcast_to(x: ArrayLike, shape: tuple[int, ...]) -> ArrayLike:
    return np.broadcast_to(x, shape) if np.ndim(x) else np.full(shape, x)


def _broadcast_like(x: ArrayLike, like: ArrayLike) -> ArrayLike:
    return np.broadcast_arrays(x, like)[0] if np.ndim(x) else np.full_like(like, x, np.result_type(x))


RECORDS = (
    record("sum", np.sum, _TOTAL, underflows=False, array_api="sum", onnx="ReduceSum", aten=("sum",),
           jax="reduce_sum"),
    record("mean", np.mean, _TOTAL, array_api="mean", onnx="ReduceMean", aten=("mean",)),
    record("prod", np.prod, _REDUCTION, rounds=True, smooth=True, continuous=True, combiner="multiply",
           array_api="prod", onnx="ReduceProd", aten=("prod",), jax="reduce_prod"),
    record("max", np.max, _EXTREME, combiner="maximum", aliases=("amax",), array_api="max", onnx="ReduceMax",
           aten=("amax",), jax="reduce_max"),
    record("min", np.min, _EXTREME, combiner="minimum", aliases=("amin",), array_api="min", onnx="ReduceMin",
           aten=("amin",), jax="reduce_min"),
    # A `shape` attribute holds ints and declared names (and -1 in `reshape`).
    record("broadcast_to", _broadcast_to, _MOVE, shape=shapes.broadcast_to, attributes=("shape",),
           broadcasts=True, array_api="broadcast_to", aten=("expand",)),
    record("broadcast_like", _broadcast_like, _MOVE, shape=shapes.broadcast, arity=2, keeps_nan=False,
           broadcasts=True),
    record("reshape", lambda x, shape: np.reshape(x, shape), _MOVE, shape=shapes.reshaped,
           attributes=("shape",), array_api="reshape", aten=("reshape", "view"), jax="reshape"),
    record("transpose", np.transpose, _MOVE, shape=shapes.transposed, attributes=("axes",),
           aliases=("permute_dims",), array_api="permute_dims", aten=("permute",), jax="transpose"),
    record("getitem", _getitem, _MOVE, shape=shapes.indexed, attributes=("index",)),
    record("concatenate", lambda *parts, axis: np.concatenate(parts, axis), _MOVE, shape=shapes.concatenated,
           variadic=True, attributes=("axis",), cost=1, linear_in=(), view=False, aliases=("concat",),
           array_api="concat", aten=("cat",), jax="concatenate"),
    record("size", lambda x, axis: np.int64(np.size(x, axis)), EXACT, kind="layout", cost=0, singular=False,
           shape=lambda operand, axis: (), attributes=("axis",), returns="int64"),
)  # fmt: skip
