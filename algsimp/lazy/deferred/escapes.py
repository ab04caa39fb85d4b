"""Puts real arrays in place of lazy ones, wherever other code could come across them."""

from __future__ import annotations

import collections
import ctypes
import functools
import gc
import sys
import types
from collections.abc import Callable, Sequence

from algsimp.read.trace import trees
from algsimp.read.trace.arrays import LazyArray
from algsimp.read.trace.kinds import ARRAYS, ATOMS, CONTAINERS
from algsimp.read.trace.operations import GETITEM, SETITEM

Compute = Callable[[Sequence[LazyArray]], None]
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
        self._places: dict[tuple[int, Key], object] = {}
        self.searched = 0
        """How many items of containers have been searched for lazy arrays."""

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, owner: object, key: Key) -> None:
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

    def realize(self, values: Sequence[object], compute: Compute) -> list[object]:
        """`values` with real arrays in them. Lazy arrays in the places are replaced too."""
        if self._places:
            self.drop_unused()
        places = [(owner, key, _read(owner, key)) for (_, key), owner in self._places.items()]
        roots = [*values, *[old for _, _, old in places]]
        arrays, holders = self._search(roots)
        new = _replace(arrays, holders, compute) if arrays else {}
        for owner, key, old in places:
            if key is not None and id(old) in new and _read(owner, key) is old:
                _write(owner, key, new[id(old)])
        # A cell is written with no hook, so one that other code can reach stays on the list.
        self._places = {(id(cell), None): cell for cell in holders if type(cell) is types.CellType}
        return [new.get(id(value), value) for value in values]

    def realize_variables(self, frame: types.FrameType, compute: Compute) -> None:
        """Puts real arrays in the variables of a running function."""
        if not {"locals", "vars"}.isdisjoint(frame.f_code.co_names):  # reading them would refresh its dict
            return
        variables = frame.f_locals
        old = dict(variables)
        new = dict(zip(old, self.realize(list(old.values()), compute), strict=True))
        if changed := {name: value for name, value in new.items() if value is not old[name]}:
            variables.update(changed)
            if sys.version_info < (3, 13):  # `f_locals` is a copy there
                ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))

    def _search(self, roots: Sequence[object]) -> tuple[list[LazyArray], list[object]]:
        """The lazy arrays under `roots`, and the objects that may hold them, each after its own parts."""
        arrays, holders, seen = [], [], set[int]()
        stack = [(root, False) for root in roots]
        while stack:
            value, is_done = stack.pop()
            if is_done:
                holders.append(value)
            elif id(value) not in seen:
                seen.add(id(value))
                if type(value) is LazyArray:
                    arrays.append(value)
                    continue
                self.searched += len(parts := _parts(value))
                if not _LEAVES.issuperset(map(type, parts)) or type(value) is types.CellType:
                    stack += [(value, True), *[(part, False) for part in parts if type(part) not in _LEAVES]]
        return arrays, holders


def _read(owner: object, key: Key) -> object:
    """What a place holds now, or None."""
    if key is None:
        return owner
    try:
        if type(owner) in (list, dict):
            return GETITEM.function(owner, key)
        return object.__getattribute__(owner, str(key))
    except (AttributeError, LookupError, TypeError):
        return None


def _write(owner: object, key: int | str, value: object) -> None:
    if type(owner) in (list, dict):
        SETITEM.function(owner, key, value)
    else:
        object.__setattr__(owner, str(key), value)


def _parts(value: object) -> Sequence[object]:
    """The objects that a container, a function, a method or a cell holds."""
    if type(value) is dict:
        return [*value, *value.values()]
    if type(value) is types.FunctionType:
        return [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
    return gc.get_referents(value) if type(value) in _LINKS else tuple(trees.children(value) or ())


def _replace(arrays: list[LazyArray], holders: list[object], compute: Compute) -> dict[int, object]:
    """Computes the arrays and puts their values in the holders.

    Returns, by `id`, what now stands for each array and for each holder that could not be changed in place.
    """
    compute(arrays)
    new = {id(array): array.value for array in arrays if not array.is_pending}
    for holder in sorted(holders, key=lambda x: type(x) in (list, dict, set, types.CellType)):
        if not new.keys().isdisjoint(map(id, _parts(holder))):
            _replace_parts(holder, new)
    return new


def _replace_parts(value: object, new: dict[int, object]) -> None:
    """Changes `value`, or adds a copy of it to `new` if it cannot be changed."""
    old = _parts(value)
    parts = [new.get(id(part), part) for part in old]
    # Only the items that change are written, since other threads may be adding more.
    if type(value) is list:
        for k, (before, after) in enumerate(zip(old, parts, strict=True)):
            if before is not after and k < len(value) and value[k] is before:
                value[k] = after
    elif type(value) is dict:
        if not new.keys().isdisjoint(map(id, items := value.copy())):
            value.clear()
            value.update({new.get(id(key), key): item for key, item in items.items()})
        value.update({key: new[id(item)] for key, item in value.copy().items() if id(item) in new})
    elif type(value) is set:
        value.difference_update([part for part in old if id(part) in new])
        value.update(parts)
    elif type(value) is types.CellType:
        [value.cell_contents] = parts
    elif type(value) is types.FunctionType:
        value.__defaults__ = defaults if type(defaults := parts[-2]) is tuple else None
    elif type(value) is types.MethodType:
        new[id(value)] = types.MethodType(value.__func__, new.get(id(value.__self__), value.__self__))
    elif type(value) is frozenset:
        new[id(value)] = frozenset(parts)
    elif trees.children(value) is not None:
        new[id(value)] = trees.rebuild(value, *parts)


def replace_everywhere(arrays: list[LazyArray], compute: Compute, values: Sequence[object]) -> list[object]:
    """Computes the arrays, and replaces them in every object that the garbage collector finds holding them.

    This scans the whole heap, so it is the last resort.
    """
    compute(arrays)
    places, sought = Places(), tuple[object, ...](arrays)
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
