"""Tells the objects whose behaviour is fixed by Python and NumPy from those that may run any code."""

from __future__ import annotations

import functools
import gc
import types
from collections.abc import Iterable, Reversible
from typing import TypeGuard

import numpy as np

from algsimp.ir.node import Array
from algsimp.read.numpy.operands import ShapeOf
from algsimp.read.trace import trees
from algsimp.read.trace.arrays import LazyArray

NUMPY_SCALARS = frozenset(np.sctypeDict.values()) - {np.object_, np.void}
ATOMS = frozenset((
    bool, int, float, complex, str, bytes, range, types.NoneType, types.EllipsisType, np.finfo, np.iinfo,
    types.UnionType, np._CopyMode, *NUMPY_SCALARS,
    *[getattr(np.dtypes, name) for name in np.dtypes.__all__], type(np._NoValue),
))  # fmt: skip
"""The types of values that never change and hold no other object."""
ARRAYS = frozenset((np.ndarray, np.memmap))
CONTAINERS = frozenset(
    (tuple, list, dict, set, frozenset, slice, type({}.keys()), type({}.values()), type({}.items()))
)
_REVERSIBLE: tuple[Reversible[object], ...] = ([], (), "", range(0), {}, {}.values(), {}.items())
_ITERATORS = {type(make(items)) for make in (iter, reversed) for items in _REVERSIBLE} | {type(iter({0}))}
_ADAPTERS = (enumerate, map, zip, reversed, type(iter(np.ones(1))))
"""Iterators that are passive if what they hold is. The last serves any object that has `__getitem__`."""
MOST_OPERANDS = 4096
"""A call with more items in its lists is not looked into, since that would take longer than it does."""

ARGUMENTS_SEEN = 64
"""How many items of a call's containers are looked at, where a sample of them is enough."""
SAFE_GENERATORS: dict[int, object] = {}
"""The `id`s of the code of generators that show all that they do to the tape."""


class TracedCall(functools.partial[object]):
    """The function of a `map` that shows each of its calls to the tape."""


def is_array(value: object) -> TypeGuard[Array]:
    """Whether it is a real NumPy array, and not of a subclass with arithmetic of its own."""
    return type(value) in ARRAYS


def is_data(value: object) -> bool:
    """Whether NumPy and Python's operators can work on it without running other code."""
    kind = type(value)
    if kind in ATOMS or kind is LazyArray or kind is ShapeOf:
        return True
    if is_array(value):
        return not value.dtype.hasobject
    return kind is type and (value in ATOMS or value.__module__ in ("builtins", "numpy"))


def holds_only_data(value: object) -> bool:
    """Whether it is data, or nested containers of data."""
    if type(value) in ATOMS or (type(value) is tuple and ATOMS.issuperset(map(type, value))):
        return True
    leaves = trees.leaves(value, MOST_OPERANDS)
    return all(is_data(x) or _holds_only_atoms(x) for x in leaves)


def holds_computed(value: object) -> bool:
    """Whether it holds a computed lazy array, which a container would not find to be its own value."""
    return any(type(x) is LazyArray and not x.is_pending for x in trees.leaves(value, MOST_OPERANDS))


def _holds_only_atoms(value: object) -> bool:
    is_flat = type(value) in CONTAINERS and type(value) is not dict
    return is_flat and isinstance(value, Iterable) and ATOMS.issuperset(map(type, value))


def is_passive(value: object) -> bool:
    """Whether indexing it, measuring it or iterating over it runs no code that the tape does not see."""
    pending = [value]
    while pending:
        kind = type(value := pending.pop())
        if kind in _ADAPTERS:
            if kind is map and TracedCall not in map(type, gc.get_referents(value)):
                return False
            for part in gc.get_referents(value):  # its iterators, and the items that it gave last
                pending += part if type(part) is tuple else [part]
        elif kind is TracedCall:
            continue
        elif type(value) is types.GeneratorType:
            if id(value.gi_code) not in SAFE_GENERATORS:
                return False
        elif not (kind in CONTAINERS or kind in _ITERATORS or is_data(value) or trees.children(value)):
            return False
    return True


def class_attribute(kind: type, name: str) -> object:
    """What a class or its bases hold under a name, with no descriptor run. None if they hold nothing."""
    for base in kind.__mro__:
        if name in (members := base.__dict__):
            return members[name]
    return None


def is_written_in_python(kind: type, name: str) -> bool:
    """Whether the class has this special method, and it is not one of the interpreter's own."""
    found = class_attribute(kind, name)
    return found is not None and type(found) not in (types.WrapperDescriptorType, types.MethodDescriptorType)
