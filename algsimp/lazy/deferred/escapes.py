"""Puts real arrays in place of lazy ones, wherever other code could come across them."""

from __future__ import annotations

import collections
import functools
import gc
import operator
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from algsimp.read.trace import trees
from algsimp.read.trace.arrays import LazyArray, current
from algsimp.read.trace.kinds import ARRAYS, ATOMS, CONTAINERS

Compute = Callable[[list[LazyArray]], None]
"""Computes the lazy arrays that belong to its own call. Those of another thread are left to that thread."""

_LEAVES = ATOMS | ARRAYS
_LINKS = (types.CellType, types.MethodType, functools.partial, *(CONTAINERS - {tuple, list, dict, slice}))
_NESTED_TUPLES = 4
"""How far out from a lazy array the collector's search follows tuples. Each level scans the whole heap."""


Key = int | str | None
"""An index, a key or an attribute's name. None stands for the whole container."""


class Places:
    """The containers, attributes and globals that a call has written to, and so may hold lazy arrays."""

    def __init__(self) -> None:
        self._places: dict[tuple[int, Key], Any] = {}

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, owner: Any, key: Key) -> None:
        self._places[id(owner), key] = owner

    def drop_unused(self) -> None:
        """Forgets the containers and objects that nothing else holds, whose arrays need not be computed."""
        places, probe = self._places, (0, None)
        places[probe] = []
        extra = sys.getrefcount(places[probe]) - 1
        del places[probe]
        while places:
            counts = collections.Counter(owner for owner, _ in places)
            if not (unused := [x for x in places if sys.getrefcount(places[x]) - extra <= counts[x[0]]]):
                break
            for place in unused:
                del places[place]

    def realize(self, values: Sequence[Any], compute: Compute) -> list[Any]:
        """`values` with real arrays in them. Lazy arrays in the places are replaced too."""
        if self._places:
            self.drop_unused()
        places = [(owner, key, _read(owner, key)) for (_, key), owner in self._places.items()]
        made_real, cells = realize([*values, *[old for _, _, old in places]], compute)
        for (owner, key, old), new in zip(places, made_real[len(values) :], strict=True):
            if new is not old and _read(owner, key) is old:
                write: Any = operator.setitem if type(owner) in (list, dict) else object.__setattr__
                write(owner, key, new)
        # A cell is written with no hook, so one that other code can reach stays on the list.
        self._places = {(id(cell), None): cell for cell in cells}
        return made_real[: len(values)]


def _read(owner: Any, key: Any) -> Any:
    """What a place holds now, or None."""
    if key is None:
        return owner
    try:
        return owner[key] if type(owner) in (list, dict) else object.__getattribute__(owner, key)
    except (AttributeError, LookupError, TypeError):
        return None


def _parts(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind is dict:
        return [*value, *value.values()]
    if kind is types.FunctionType:
        return [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
    return gc.get_referents(value) if kind in _LINKS else tuple(trees.children(value) or ())


def realize(roots: Sequence[Any], compute: Compute) -> tuple[list[Any], list[types.CellType]]:
    """Replaces the lazy arrays under `roots` with real ones, changing lists and dicts in place.

    Returns the new roots, and the closure cells that it met.
    """
    arrays, order, seen = [], [], set[int]()
    stack = [(root, False) for root in roots]
    while stack:
        value, is_done = stack.pop()
        if is_done:
            order.append(value)
        elif id(value) not in seen:
            seen.add(id(value))
            if type(value) is LazyArray:
                arrays.append(value)
            elif not _LEAVES.issuperset(map(type, parts := _parts(value))) or type(value) is types.CellType:
                stack += [(value, True), *[(part, False) for part in parts if type(part) not in _LEAVES]]
    cells = [value for value in order if type(value) is types.CellType]
    if not arrays:
        return list(roots), cells
    compute(list(arrays))
    new = {id(array): current(array) for array in arrays if current(array) is not array}
    for value in sorted(order, key=lambda x: type(x) in (list, dict, set, types.CellType)):
        if not new.keys().isdisjoint(map(id, _parts(value))):
            _replace_parts(value, new)
    return [new.get(id(root), root) for root in roots], cells


def _replace_parts(value: Any, new: dict[int, Any]) -> None:
    """Changes `value`, or adds a copy of it to `new` if it cannot be changed."""
    kind, old = type(value), list(_parts(value))
    parts = [new.get(id(part), part) for part in old]
    # Only the items that change are written, since other threads may be adding more.
    if kind is list:
        for k, (before, after) in enumerate(zip(old, parts, strict=True)):
            if before is not after and k < len(value) and value[k] is before:
                value[k] = after
    elif kind is dict:
        if not new.keys().isdisjoint(map(id, items := value.copy())):
            value.clear()
            value.update({new.get(id(key), key): item for key, item in items.items()})
        value.update({key: new[id(item)] for key, item in value.copy().items() if id(item) in new})
    elif kind is set:
        value.difference_update([part for part in old if id(part) in new])
        value.update(parts)
    elif kind is types.CellType:
        [value.cell_contents] = parts
    elif kind is types.FunctionType:
        value.__defaults__ = parts[-2]
    elif kind is types.MethodType:
        new[id(value)] = types.MethodType(*[new.get(id(x), x) for x in (value.__func__, value.__self__)])
    elif kind is frozenset:
        new[id(value)] = frozenset(parts)
    elif trees.children(value) is not None:
        new[id(value)] = trees.rebuild(value, *parts)


def replace_everywhere(arrays: list[LazyArray], compute: Compute, values: Sequence[Any]) -> list[Any]:
    """Computes the arrays, and replaces them in every object that the garbage collector finds holding them.

    This scans the whole heap, so it is the last resort.
    """
    compute(arrays)
    places, sought = Places(), tuple[Any, ...](arrays)
    for _ in range(_NESTED_TUPLES):
        holders = [holder for holder in gc.get_referrers(*sought) if holder is not sought]
        ids = set(map(id, sought))
        for holder in holders:
            if type(holder) in (list, dict, set, types.CellType, types.FunctionType):
                places.add(holder, None)
            elif type(members := getattr(holder, "__dict__", None)) is dict:
                for name in [name for name, value in members.items() if id(value) in ids]:
                    places.add(members, name)
        if not (sought := tuple([holder for holder in holders if isinstance(holder, tuple)])):
            break
    return places.realize(values, compute)
