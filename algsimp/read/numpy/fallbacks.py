"""Calls, methods and indexing for a reader that cannot run NumPy in place of a lowering.

What a lowering does not take, such as `sum(x, where=mask)` or `x[[0, 2]]`, becomes an opaque call.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from algsimp.ir import build
from algsimp.ir.errors import AlgsimpIndexError
from algsimp.ir.node import Node
from algsimp.ir.operators import OPERATORS
from algsimp.read.numpy import functions, library, opaque, operands

_OPAQUE_METHODS = ("argmax", "argmin", "argsort", "cumprod", "cumsum", "repeat", "searchsorted", "take")
"""Each does what NumPy's function of its name does. The methods `sort` and `partition` do not."""
METHODS = functions.METHODS | {name: f"numpy.{name}" for name in _OPAQUE_METHODS}


def call(name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """As `functions.call`."""
    if name in functions.FUNCTIONS and keywords and not _binds(name, args, keywords):
        for module in ("numpy", "numpy.linalg", "scipy.special"):
            if hasattr(np, name) if module == "numpy" else name in library.names_in(module):
                return opaque.call(f"{module}.{name}", args, keywords)
    return functions.call(name, args, keywords)


def _binds(name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(functions.FUNCTIONS[name]).bind(*args, **keywords)
    except TypeError:
        return False
    return True


def call_method(name: str, x: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if name in _OPAQUE_METHODS or (keywords and name in OPERATORS and OPERATORS[name].kind == "reduction"):
        return call(METHODS[name], (x, *args), keywords)
    return functions.call_method(name, x, args, keywords)


def index(value: Any, key: Any) -> Any:
    """As `operands.index`, and one array of integers among slices as `numpy.take`."""
    entries = key if isinstance(key, tuple) else (key,)
    places = [k for k, entry in enumerate(entries) if isinstance(entry, Node | build.Weak | list)]
    if not places or not isinstance(value, Node):
        return operands.index(value, key)
    place, indices = places[0], operands.array(entries[places[0]])
    if indices.dtype.kind == "b":
        raise AlgsimpIndexError("the length of x[mask] depends on the values: write where(mask, x, 0)")
    before, after = entries[:place], entries[place + 1 :]
    if indices.dtype.kind not in "iu":
        raise AlgsimpIndexError(f"an index must hold integers, not {indices.dtype}: declare its dtype")
    if not all(isinstance(entry, slice) or entry is ... for entry in (*before, *after)):
        raise AlgsimpIndexError("an array index can only stand among slices: index one axis at a time")
    sliced = (*before, slice(None), *after)
    is_whole = all(entry is ... or entry == slice(None) for entry in sliced)
    axis = -1 - len(after) if ... in before else place
    return opaque.call(
        "numpy.take", (value if is_whole else build.getitem(value, sliced), indices), {"axis": axis}
    )
