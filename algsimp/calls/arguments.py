"""Which arguments are plain NumPy data, and whether they fit a program's inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeGuard

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Array
from algsimp.ir.program import Program
from algsimp.kernel.runtime.values import Operand

_PLAIN = (np.ndarray, np.memmap, bool, int, float, complex)


def fits(program: Program, values: Sequence[object]) -> bool:
    """Whether the values are plain NumPy data or numbers, of the program's dtypes and shapes."""
    extents: dict[shapes.Dim, object] = {}
    for spec, value in zip(program.inputs.values(), values, strict=True):
        if not is_plain(value):
            return False
        array = np.asarray(value)
        if (array.dtype.kind, array.itemsize) != (spec.dtype.kind, spec.dtype.itemsize):
            return False
        if not shapes.has_rank(spec.shape):
            pairs: Iterable[tuple[shapes.Dim, object]] = [(spec.shape[0], array.shape)]
        elif array.ndim == len(spec.shape):
            pairs = zip(spec.shape, array.shape, strict=True)
        else:
            return False
        if any(n != (dim if isinstance(dim, int) else extents.setdefault(dim, n)) for dim, n in pairs):
            return False
    return True


def is_plain(value: object) -> TypeGuard[Operand]:
    """Whether it is a number, or an array with no mask, unit or label."""
    return type(value) in _PLAIN or issubclass(type(value), np.number | np.bool_)


def as_array(name: str, value: object) -> Array:
    """`np.asarray`, with an error that names the argument."""
    try:
        return np.asarray(value)
    except ValueError:
        raise AlgsimpError(f"{name} must hold numbers, in rows of one length") from None
