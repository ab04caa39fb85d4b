"""Warns where `evaluate` gives the right number and numexpr would give another."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from algsimp.calls.labelled import is_labelled
from algsimp.compat.numexpr_reader import INT32
from algsimp.ir.node import INT64
from algsimp.read.text.values import Value

if TYPE_CHECKING:
    import pandas as pd


def warn_if_paired_differently(values: Sequence[Value]) -> None:
    """Warns if aligning the operands' labels pairs other elements than their positions do."""
    labels = [_axis_labels(value)[::-1] for value in values if is_labelled(value)]
    pairs = (pair for a, b in itertools.combinations(labels, 2) for pair in zip(a, b, strict=False))
    if all(dim == other_dim and index.equals(other) for (dim, index), (other_dim, other) in pairs):
        return
    try:
        np.broadcast_shapes(*map(np.shape, values))
    except (TypeError, ValueError):  # numexpr refuses these
        return
    _warn("the operands are aligned by their labels; to pair them by position as numexpr does, pass arrays")


def _axis_labels(value: Value) -> list[tuple[object, pd.Index]]:
    """The name and the index of each axis of a pandas or an xarray object. Only xarray's have names."""
    if hasattr(type(value), "get_index"):
        return [(dim, value.get_index(dim)) for dim in value.dims]
    return [(None, index) for index in value.axes]


def warn_if_wrapped(total: Value, values: Sequence[Value]) -> None:
    """Warns of a sum or a product that needs 64 bits, from operands that numexpr holds in 32."""
    if not isinstance(total, np.ndarray | np.generic) or total.dtype != INT64:
        return
    if np.any(total != total.astype(INT32)) and not any(map(_is_long_integer, values)):
        _warn("this result does not fit 32 bits; it is right here, but numexpr's would wrap around")


def _is_long_integer(value: Value) -> bool:
    dtype = np.asarray(value).dtype
    return dtype.kind in "iu" and not np.can_cast(dtype, INT32)


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)  # at the call of `evaluate`
