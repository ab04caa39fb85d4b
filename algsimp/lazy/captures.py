"""What a function reads besides its arguments, and the checks that notice when any of it changes.

The search errs on one side: it follows every attribute that the code names on every object that it finds,
and whatever it cannot vouch for makes the function one that is traced at every call.
"""

from __future__ import annotations

import builtins
import enum
import functools
import inspect
import re
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from algsimp.lazy.script import Script
from algsimp.read.trace import trees
from algsimp.read.trace.reader import keep
from algsimp.read.trace.rebind import contents, is_library, is_users, names_in

MAX_CHECKS = 256
_ABSENT = object()
_VALUES = (bool, int, float, complex, str, bytes, range, types.NoneType, types.EllipsisType)
_MORE_VALUES = (np.number, np.bool_, np.dtype, np.finfo, np.iinfo, enum.Enum)
_PURE_FUNCTIONS = frozenset(map(id, (
    abs, all, any, bool, callable, complex, dict, divmod, enumerate, filter, float, frozenset, int,
    isinstance, iter, len, list, map, max, min, next, object, pow, range, reversed, round, set, slice, sorted,
    str, sum, tuple, type, zip, issubclass, keep,
)))  # fmt: skip
_PURE_PACKAGES = (
    "_functools",
    "_operator",
    "cmath",
    "functools",
    "itertools",
    "math",
    "numpy",
    "scipy.special",
)
_REACHES_OUT = re.compile(
    "attrgetter|datetime|fromfile|fromregex|genfrom|get|load|memmap|methodcaller|save|set_"
)
_READS_CONTAINER = frozenset(("copy", "count", "get", "index", "items", "keys", "values"))
_NEVER_COMPUTES = frozenset((
    "__delattr__", "__eq__", "__getstate__", "__hash__", "__init__", "__post_init__", "__replace__",
    "__repr__", "__setattr__", "__setstate__",
))  # fmt: skip
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, type(np.sum), type)


def is_inert(value: Any) -> bool:
    """A value that cannot change, or a library function whose result depends on its arguments alone."""
    if type(value) in _VALUES or isinstance(value, _MORE_VALUES) or id(value) in _PURE_FUNCTIONS:
        return True
    if isinstance(value, np.ufunc):
        return "O" not in "".join(value.types) or len(value.types) > 1  # frompyfunc wraps any code
    if isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
        members = [x for kind in value.__mro__ for name, x in vars(kind).items() if name != "__new__"]
        return not any(is_users(x) or isinstance(x, property) for x in members)
    if isinstance(value, type) and issubclass(value, BaseException):
        return True
    if not isinstance(value, _FUNCTIONS) or is_users(value):
        return False
    home = f"{value.__module__}."
    is_pure = any(home.startswith(f"{package}.") for package in _PURE_PACKAGES) and "random" not in home
    return is_pure and not _REACHES_OUT.match(value.__name__)


def slots(function: types.FunctionType, constant: Callable[[Any], str]) -> Iterator[tuple[str, str, Any]]:
    """The name, the source that reads it and the value, for each global and enclosing name in the code."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield name, f"{constant(cell)}.cell_contents", contents(cell)
    scope = constant(function.__globals__)
    for name in sorted(names_in(function.__code__).globals & function.__globals__.keys()):
        yield name, f"{scope}[{name!r}]", function.__globals__[name]


class Captures:
    def __init__(self, script: Script) -> None:
        self._constant = script.constant
        self._namespace = script.namespace
        self.checks: list[str] = []
        self.doubt = ""
        """Why no checks can vouch for a recording."""
        self._pending: list[tuple[str, Any]] = []
        self._seen: dict[int, Any] = {}
        self._owners: list[tuple[str, Any]] = []
        self._attributes: set[str] = set()
        self._has_open_objects = False

    def hold(self) -> bool:
        try:
            return bool(eval(" and ".join(self.checks) or "True", self._namespace))
        except (AttributeError, LookupError, ValueError):
            return False

    def add_function(self, function: types.FunctionType, ignored: Any = ()) -> None:
        names = names_in(function.__code__)
        if names.rebinds or names.has_effects:
            self.doubt = f"{function.__name__} imports, or assigns to a name or attribute outside itself"
        for name, source, value in slots(function, self._constant):
            if name not in ignored:
                self._watch(name, source, value)
        for name in names.globals - function.__globals__.keys() - set(ignored):
            self.checks.append(f"{name!r} not in {self._constant(function.__globals__)}")
            self._pending.append((name, vars(builtins).get(name)))
        new = names.attributes - self._attributes
        self._attributes |= new
        for label, owner in list(self._owners):
            self._follow(label, owner, new)

    def add(self, label: str, value: Any) -> None:
        self._pending.append((label, value))

    def search(self) -> None:
        while self._pending and not self.doubt:
            label, value = self._pending.pop()
            if value is hasattr:
                self._seen[id(value)] = value
            elif id(value) not in self._seen and not is_inert(value):
                self._seen[id(value)] = value
                self._visit(label, value)
            if len(self.checks) > MAX_CHECKS:
                self.doubt = f"it can reach more than {MAX_CHECKS} values outside itself"
        if id(hasattr) in self._seen and self._has_open_objects:
            self.doubt = self.doubt or "it uses hasattr beside objects that may gain attributes"

    def _watch(self, label: str, source: str, value: Any) -> None:
        self.checks.append(f"{source} is {self._constant(value)}")
        self.add(label, value)

    def _visit(self, label: str, value: Any) -> None:
        if type(value) is np.ndarray and value.dtype.kind in "biufc":
            array, then = self._constant(value), self._constant(value.tobytes())
            same = (
                f"{then}.startswith({array})" if value.flags.c_contiguous else f"{array}.tobytes() == {then}"
            )
            self.checks.append(f"{array}.shape == {value.shape} and {same}")
        elif (items := trees.children(value)) is not None:
            self._visit_container(label, value, list(items))
        elif is_users(value):
            self.add(label, (value.__defaults__, tuple((value.__kwdefaults__ or {}).values())))
            self.add_function(value)
            self._own(label, value)
        elif isinstance(value, types.MethodType):
            self.add(label, (value.__func__, value.__self__))
        elif isinstance(value, functools.partial):
            self.add(label, getattr(value, "__wrapped__", None) or (value.func, value.args, value.keywords))
        elif isinstance(value, staticmethod | classmethod | property):
            self.add(label, value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, types.ModuleType):
            self._own(label, value)
        else:
            self._visit_object(label, value)

    def _visit_container(self, label: str, value: Any, items: list[Any]) -> None:
        self._own(label, value)
        if type(value) not in (list, dict):
            self._pending += [(label, item) for item in items]
            return
        container, keys = self._constant(value), list(value) if type(value) is dict else range(len(items))
        self.checks.append(f"{container}.__len__() == {len(items)}")
        for key, item in zip(keys, items[: MAX_CHECKS + 1], strict=False):
            self._watch(label, f"{container}[{self._constant(key)}]", item)

    def _visit_object(self, label: str, value: Any) -> None:
        classes = (value if isinstance(value, type) else type(value)).__mro__[:-1]
        for kind in classes:
            if kind is types.SimpleNamespace or kind.__module__ in ("abc", "typing"):
                continue
            if is_library(kind.__module__):
                self.doubt = f"it uses {label}, which may keep state"
            ignored = _NEVER_COMPUTES - {"__init__"} if isinstance(value, type) else _NEVER_COMPUTES
            for name, member in vars(kind).items():
                if name.startswith("__") and name not in ignored and inspect.isroutine(member):
                    self.add(label, member)
        self._own(label, value)

    def _own(self, label: str, owner: Any) -> None:
        self._owners.append((label, owner))
        self._follow(label, owner, self._attributes)

    def _follow(self, label: str, owner: Any, names: set[str]) -> None:
        if isinstance(owner, types.ModuleType) and is_library(owner.__name__):
            self._pending += [(f"{label}.{x}", getattr(owner, x, None)) for x in names & _exports(owner)]
            return
        self._has_open_objects |= not is_users(owner) and trees.children(owner) is None
        for name in sorted(names):
            found = inspect.getattr_static(owner, name, _ABSENT)
            is_field = isinstance(owner, tuple) and name in getattr(owner, "_fields", ())
            if is_field or (name in _READS_CONTAINER and trees.children(owner) is not None):
                continue
            if isinstance(found, types.MemberDescriptorType):
                found = getattr(owner, name, _ABSENT)
            if found is _ABSENT:
                if isinstance(owner, types.ModuleType) and hasattr(owner, name):
                    self.doubt = f"{label}.{name} is computed on demand"
            elif (
                hasattr(type(found), "__get__") and getattr(owner, "__dict__", {}).get(name) is not found
            ) or isinstance(found, staticmethod | classmethod):
                self.add(f"{label}.{name}", found)
            else:
                self._watch(f"{label}.{name}", f"{self._constant(owner)}.{name}", found)


@functools.lru_cache(maxsize=64)
def _exports(module: types.ModuleType) -> frozenset[str]:
    return frozenset(dir(module))
