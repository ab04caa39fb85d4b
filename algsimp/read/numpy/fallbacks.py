"""Calls, methods and indexing for a reader that cannot run NumPy in place of a lowering.

What a lowering does not take, such as `sum(x, where=mask)` or `x[[0, 2]]`, becomes an opaque call.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from algsimp.ir import build
from algsimp.ir.errors import AlgsimpIndexError
from algsimp.ir.node import Node
from algsimp.ir.operators import OPERATORS
from algsimp.read.numpy import copies, functions, library, opaque, operands

_OPAQUE_METHODS = ("argmax", "argmin", "argsort", "cumprod", "cumsum", "repeat", "searchsorted", "take")
"""Each does what NumPy's function of its name does. The methods `sort` and `partition` do not."""
_WHOLE = slice(None)
METHODS = functions.METHODS | {name: f"numpy.{name}" for name in _OPAQUE_METHODS}


def call(name: str, args: Sequence[object], keywords: Mapping[str, object]) -> object:
    """As `functions.call`, but a keyword that the lowering lacks makes the call opaque."""
    if name in functions.FUNCTIONS and keywords and not _binds(name, args, keywords):
        for module in ("numpy", "numpy.linalg", "scipy.special"):
            if hasattr(np, name) if module == "numpy" else name in library.names_in(module):
                return opaque.call(f"{module}.{name}", args, keywords)
    return copies.with_form(
        name, copies.with_layout(name, functions.call(name, args, keywords), args, keywords)
    )


def _binds(name: str, args: Sequence[object], keywords: Mapping[str, object]) -> bool:
    """Whether the lowering's signature takes these arguments."""
    try:
        inspect.signature(functions.FUNCTIONS[name]).bind(*args, **keywords)
    except TypeError:
        return False
    return True


def call_method(name: str, x: object, args: Sequence[object], keywords: Mapping[str, object]) -> object:
    """As `functions.call_method`, with opaque calls for the methods and keywords that no lowering has."""
    if name in _OPAQUE_METHODS or (keywords and name in OPERATORS and OPERATORS[name].kind == "reduction"):
        return call(METHODS[name], (x, *args), keywords)
    result = functions.call_method(name, x, args, keywords)
    return copies.with_layout(name, result, [x], keywords, is_method=True)


def index(value: object, key: object) -> object:
    """As `operands.index`, with arrays of integers too."""
    entries = key if isinstance(key, tuple) else (key,)
    places = [k for k, entry in enumerate(entries) if isinstance(entry, Node | build.Weak | list)]
    if not places or not isinstance(value, Node):
        picked = operands.index(value, key)
        return copies.with_form("asarray", picked) if any(entry is ... for entry in entries) else picked
    indices = [operands.array(entries[place]) for place in places]
    for dtype in (array.dtype for array in indices):
        if dtype.kind == "b":
            raise AlgsimpIndexError("the length of x[mask] depends on the values: write where(mask, x, 0)")
        if dtype.kind not in "iu":
            raise AlgsimpIndexError(f"an index must hold integers, not {dtype}: declare its dtype")
    before, after = entries[: places[0]], entries[places[0] + 1 :]
    if all(isinstance(entry, slice) or entry is ... for entry in (*before, *after)):
        axis = -1 - len(after) if ... in before else len(before)
        return opaque.call(
            "numpy.take", (_sliced(value, (*before, _WHOLE, *after)), indices[0]), {"axis": axis}
        )
    leading = list(
        itertools.takewhile(lambda entry: isinstance(entry, Node | build.Weak | list | int), entries)
    )
    rest = entries[len(leading) :]
    if not all(isinstance(entry, slice) or entry is ... for entry in rest):
        raise AlgsimpIndexError("several array indices must come before any slice: transpose the array first")
    picks = tuple(entry if isinstance(entry, int) else operands.array(entry) for entry in leading)
    return opaque.call("operator.getitem", (_sliced(value, (_WHOLE,) * len(picks) + rest), picks), {})


def _sliced(x: Node, key: tuple[object, ...]) -> Node:
    return x if all(entry is ... or entry == _WHOLE for entry in key) else build.getitem(x, key)
