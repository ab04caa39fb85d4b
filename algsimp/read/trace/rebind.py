"""Lets a tracer through the functions that NumPy does not dispatch, such as `np.asarray` and `math.exp`.

The traced function runs as a copy whose global names resolve to stand-ins. No real module is patched.
"""

from __future__ import annotations

import builtins
import dis
import functools
import itertools
import math
import sys
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from algsimp.read.trace import trees
from algsimp.read.trace.tape import Tape
from algsimp.read.trace.tracers import Operation, Traced, TracedArray, operation

_CREATORS = (np.zeros, np.ones, np.full, np.empty)
_CONVERTERS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.arange, float, int)
_INTERCEPTED = {id(f) for f in (*_CREATORS, *_CONVERTERS, *filter(callable, vars(math).values()))}
_LIBRARIES = frozenset((*sys.stdlib_module_names, "algsimp", "numpy", "scipy"))


@dataclass
class Names:
    """The names in a function's bytecode, nested functions included."""

    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    passed: set[str] = field(default_factory=set)
    """Outer names that are used other than to call them or read an attribute."""
    owners: set[str] = field(default_factory=set)
    """Outer names whose attributes are read."""
    rebinds: bool = False
    """It assigns to a global or an enclosing variable."""
    has_effects: bool = False
    """It assigns to an attribute, or imports."""


@functools.lru_cache(maxsize=512)
def names_in(code: types.CodeType) -> Names:
    names, pending = Names(), [code]
    while pending:
        current = pending.pop()
        pending += [inner for inner in current.co_consts if isinstance(inner, types.CodeType)]
        steps = [step for step in dis.get_instructions(current) if step.opname != "EXTENDED_ARG"]
        for step, following in itertools.pairwise(steps):
            verb, _, place = step.opname.partition("_")
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
                if following.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                    names.owners.add(step.argval)
                elif place != "GLOBAL" or not (step.arg or 0) & 1:  # the low bit marks a callee
                    names.passed.add(step.argval)
                if place != "DEREF":
                    names.globals.add(step.argval)
            elif verb == "LOAD" and place in ("ATTR", "METHOD", "SUPER_ATTR"):
                names.attributes.add(step.argval)
            elif verb in ("STORE", "DELETE"):
                names.rebinds |= place == "GLOBAL" or (place == "DEREF" and step.argval in code.co_freevars)
                names.has_effects |= place == "ATTR"
            names.has_effects |= verb == "IMPORT"
    names.rebinds |= not names.globals.isdisjoint(("eval", "exec", "globals"))
    return names


def is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def is_users(function: Any) -> bool:
    return type(function) is types.FunctionType and not is_library(function.__globals__.get("__name__"))


def _is_compiled_elsewhere(value: Any) -> bool:
    """An extension's or Numba's function, which would refuse a tracer."""
    home = value.__module__ if isinstance(value, types.BuiltinFunctionType) else type(value).__module__
    return callable(value) and not is_library(home or "builtins") and not is_users(type(value).__call__)


def rebind(
    function: Any,
    tape: Tape,
    replacements: Mapping[str, Any] | None = None,
    on_use: Callable[[str], None] | None = None,
) -> Any:
    """`function`, seeing stand-ins.

    `replacements` overrides its own global and enclosing names. `on_use` hears of each global that it reads.
    """
    return _Rebinder(tape).function(function, replacements, on_use)


class _Lazy(dict[str, Any]):
    """Globals that are looked up afresh at each use."""

    def __init__(self, find: Callable[[str], Any], real: dict[str, Any]) -> None:
        super().__init__({name: value for name in ("__builtins__", "__name__") if (value := real.get(name))})
        self.find = find

    def __missing__(self, name: str) -> Any:
        return self.find(name)


class _Module:
    def __init__(self, find: Callable[[str], Any]) -> None:
        self.__find = find

    def __getattr__(self, name: str) -> Any:
        return self.__find(name)


class _Rebinder:
    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.copies: dict[Any, Any] = {}

    def function(self, function: Any, replacements: Any = None, on_use: Any = None) -> Any:
        if type(function) is types.MethodType:
            return types.MethodType(self.function(function.__func__), function.__self__)
        if not is_users(function) or (names := names_in(function.__code__)).rebinds:
            return function
        code, real = function.__code__, function.__globals__

        def stand_in(name: str, value: Any) -> Any:
            if name in (replacements or ()):
                return replacements[name]
            if name in names.passed:
                return value
            if name not in names.owners and _is_compiled_elsewhere(value):
                return lambda *args, **keywords: self.tape.apply(Operation(name, value), args, keywords)
            return self._stand_in(value)

        def find(name: str) -> Any:
            if on_use:
                on_use(name)
            return stand_in(name, real[name] if name in real else vars(builtins)[name])

        cells = []
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            value = contents(cell)
            new = value if is_users(value) else stand_in(name, value)
            cells.append(cell if new is value else types.CellType(new))
        copy = types.FunctionType(code, _Lazy(find, real), None, function.__defaults__, tuple(cells))
        copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
        return copy

    def _stand_in(self, value: Any) -> Any:
        if value is np or value is math:
            return _Module(lambda name: self._intercepted(getattr(value, name)))
        if value is type or value is isinstance or value is hasattr:
            return functools.partial(self._asked, value)
        if is_users(value):
            if value not in self.copies:
                self.copies[value] = self.function(value)
            return self.copies[value]
        return self._intercepted(value)

    def _asked(self, question: Any, subject: Any, /, *args: Any, **keywords: Any) -> Any:
        self.tape.asks_types |= isinstance(subject, TracedArray)
        if question is type and not args and isinstance(subject, Traced):
            return subject.__class__
        return question(subject, *args, **keywords)

    def _intercepted(self, function: Any) -> Any:
        if id(function) not in _INTERCEPTED:
            return function

        def call(*args: Any, **keywords: Any) -> Any:
            is_traced = any(isinstance(leaf, Traced) for leaf in trees.leaves((args, keywords)))
            if is_traced or (function in _CREATORS and self.tape.creates(args)):
                return self.tape.apply(operation(function), args, keywords)
            return function(*args, **keywords)

        return call


def contents(cell: types.CellType) -> Any:
    """A cell's value, or the cell itself while it is empty."""
    try:
        return cell.cell_contents
    except ValueError:
        return cell
