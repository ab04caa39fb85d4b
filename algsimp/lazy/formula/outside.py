"""The values that reach a formula from outside: its arguments, globals, enclosing variables and attributes.

This is half of the whitelist. Each value is checked by the script at every call, and the function gets a
stand-in through which it can change nothing. A value of any other kind ends the attempt.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn, TypeVar, cast

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Array, Node, checked_dtype, variable
from algsimp.lazy.formula.script import Script
from algsimp.read.trace import kinds, operations, trees
from algsimp.read.trace.arrays import LazyArray
from algsimp.read.trace.handler import Environment, Transparent
from algsimp.read.trace.operations import Args, Operation
from algsimp.read.trace.tape import Tape
from algsimp.read.trace.terms import Term, input_term

T = TypeVar("T")
Numeric = Array | np.generic | int | float | complex

MOST_VALUES = 1024
"""The most values that a script checks. More would take longer than running the Python."""
_MOST_KEYS = 64
"""A formula may read a dict of up to this many keys."""
_NUMBERS = frozenset(
    (int, float, complex, *[kind for kind in kinds.NUMPY_SCALARS if issubclass(kind, np.number)])
)
_READ_DIRECTLY = ("__builtins__", "__name__", "__package__")
"""The globals that CPython reads from the dict itself."""
_BY_IDENTITY = (
    types.FunctionType,
    types.ModuleType,
    type,
    np.ufunc,
    operations.DISPATCHER,
    Transparent,
    operations.CACHED,
)


@dataclass
class Known:
    """A lazy array whose real value the script has in a register."""

    array: LazyArray
    register: str
    value: Numeric


class Scope(dict[str, object]):
    """Globals that are looked up at each use."""

    def __init__(self, real: dict[str, object], find: Callable[[str], object]) -> None:
        super().__init__({name: real[name] for name in _READ_DIRECTLY if name in real})
        self._find = find

    def __missing__(self, name: str) -> object:
        return self._find(name)


class Outside:
    """Gives the traced function stand-ins for outside values, and adds their checks to the script."""

    def __init__(
        self, script: Script, tape: Tape, numbers: dict[str, object], stop: Callable[[str], NoReturn]
    ) -> None:
        """`numbers` holds the captured numbers that earlier attempts met. One that changed is an input."""
        self.script, self._tape, self._numbers, self.stop = script, tape, numbers, stop
        self.known: dict[int, Known] = {}
        """By the `id` of the lazy array."""
        self.inputs: dict[Node, Known] = {}
        self._objects: dict[int, tuple[object, str]] = {}
        """Each stand-in that is not a lazy array, with its register, by its `id`."""
        self._by_expression: dict[str, object] = {}
        self._copies: list[tuple[object, list[object]]] = []
        """Each container or cell that stands for one from outside, with what it held at first."""
        self._environments: dict[int, Environment] = {}

    def release(self) -> None:
        """Lets go of the call's arguments at once. The attempt's objects wait for the garbage collector."""
        for table in (self.known, self.inputs, self._objects, self._by_expression, self._environments):
            table.clear()
        self._copies.clear()

    def register_of(self, value: object) -> str | None:
        """Where the script holds the object from outside that `value` is or stands for."""
        return self._objects.get(id(value), (None, None))[1]

    def admit(self, expression: str, value: T, varies: bool = False) -> T:
        """The stand-in for the value of an expression. With `varies`, numbers are inputs from the start."""
        if expression not in self._by_expression:
            if len(self._by_expression) > MOST_VALUES:
                self.stop(f"it reads more than {MOST_VALUES} values")
            self._by_expression[expression] = None  # a container that holds itself ends here
            self._by_expression[expression] = self._admit(expression, value, varies)
        return cast(T, self._by_expression[expression])

    def _admit(self, expression: str, value: object, varies: bool) -> object:
        script, kind = self.script, type(value)
        is_constant = _is_constant(value)
        if is_constant and not varies and self._numbers.setdefault(expression, value) is not value:
            self._numbers[expression], varies = self, True
        if type(value) is types.MethodType and script.holds(expression, value):  # it never changes
            function = self.admit(script.constant(value.__func__), value.__func__)
            return types.MethodType(function, self.admit(script.constant(value.__self__), value.__self__))
        if kind is np.ndarray or (kind in _NUMBERS and varies):
            return self.input(script.bind(expression), cast(Numeric, value))
        if kind is str:
            text = script.constant(value)
            script.require(f"{script.has_type(expression, str)} and {expression} == {text}")
            return value
        if is_constant and not (varies and kind is tuple):
            script.require(f"{expression} is {script.constant(value)}")
            return value
        if (register := self.register_of(value)) is not None:
            script.require(f"{expression} is {register}")
            return value
        if isinstance(value, _BY_IDENTITY) or _is_built_in_function(value):
            if expression != (register := script.constant(value)):
                script.require(f"{expression} is {register}")
            stand_in = value
        else:
            if not script.holds(register := script.bind(expression), value):
                script.require(script.has_type(register, kind))
            stand_in = self._stand_in(register, value, varies)
        self._objects[id(stand_in)] = stand_in, register
        return stand_in

    def _stand_in(self, register: str, value: object, varies: bool) -> object:
        """What the function gets for an object whose type the script has checked."""
        kind: type = type(value)
        if kind is types.MethodType:
            return kind(*[self.admit(f"{register}.{x}", getattr(value, x)) for x in ("__func__", "__self__")])
        if kind is functools.partial:
            func, args, named = (
                self.admit(f"{register}.{x}", getattr(value, x)) for x in ("func", "args", "keywords")
            )
            return kind(func, *args, **named)
        if kind is slice:
            return slice(
                *[self.admit(f"{register}.{x}", getattr(value, x), varies) for x in ("start", "stop", "step")]
            )
        if (items := trees.children(value)) is not None:
            if type(value) is dict and not (len(value) <= _MOST_KEYS and _is_constant(tuple(value))):
                self.stop("it reads a large dict, or one with objects for keys")
            if len(items) > MOST_VALUES or len(self._copies) > MOST_VALUES or any(x is value for x in items):
                self.stop(f"it reads more than {MOST_VALUES} values")
            pairs = zip(
                self.script.unpack(register, value if type(value) is dict else items), items, strict=True
            )
            return self._watched(trees.rebuild(value, *[self.admit(*pair, varies) for pair in pairs]))
        if hasattr(kind, "__len__") or hasattr(kind, "__bool__") or not _has_fields(kind):
            self.stop(f"it uses a {kind.__name__}")  # the script cannot check what it holds
        return value

    def _watched(self, copy: T) -> T:
        self._copies.append((copy, _contents(copy)))
        return copy

    def has_changed(self) -> bool:
        """Whether the function changed a container or a variable that stands for one from outside."""
        return any(list(map(id, _contents(copy))) != list(map(id, items)) for copy, items in self._copies)

    def input(self, register: str, value: Numeric, is_checked: bool = False) -> LazyArray:
        """A lazy array for a register.

        The script checks a scalar now, unless it `is_checked` already, and an array when it is linked.
        """
        dtype = value.dtype if isinstance(value, np.ndarray | np.generic) else np.dtype(type(value))
        try:
            node = variable(register, checked_dtype(dtype), np.shape(value))
        except AlgsimpError:
            self.stop(f"it uses a value of {dtype}")
        if not dtype.isnative:
            self.stop("it uses a byte-swapped array")
        if not (node.shape or is_checked):
            test = self.script.has_type(register, type(value))
            if type(value) is np.ndarray:
                test += f" and {register}.dtype == {self.script.constant(dtype)} and not {register}.ndim"
            self.script.require(test, [register])
        array = self.know(input_term(node, value, 1 << len(self.inputs)), register, value)
        self.inputs[node] = self.known[id(array)]
        return array

    def derived(self, operation: Operation, args: Args) -> LazyArray:
        """The result of an operator on Python numbers, which the script has shown cannot raise."""
        return self._tape.new(self._tape.term(operation, args, {}))

    def know(self, term: Term, register: str, value: Numeric) -> LazyArray:
        """A lazy array that cannot be updated, for a value that the script can compute."""
        array = self._tape.input(term)
        self.known[id(array)] = Known(array, register, value)
        return array

    def environment(self, function: types.FunctionType) -> Environment:
        """Stand-ins for the globals, closure and defaults of a function from outside."""
        if id(function) not in self._environments:
            script, name = self.script, self.script.constant(function)
            script.require(f"{name}.__code__ is {script.constant(function.__code__)}")
            closure = function.__closure__ and tuple(map(self._cell, function.__closure__))
            defaults = function.__defaults__ and self.admit(f"{name}.__defaults__", function.__defaults__)
            named = function.__kwdefaults__ and self.admit(f"{name}.__kwdefaults__", function.__kwdefaults__)
            scope = Scope(function.__globals__, functools.partial(self._global, function))
            self._environments[id(function)] = Environment(scope, closure, defaults, named)
        return self._environments[id(function)]

    def _cell(self, cell: types.CellType) -> types.CellType:
        if not _contents(cell):
            self.stop("it has an enclosing variable with no value")
        value = self.admit(f"{self.script.constant(cell)}.cell_contents", cell.cell_contents)
        return self._watched(types.CellType(value))

    def _global(self, function: types.FunctionType, name: str) -> object:
        scope = function.__globals__
        if name not in scope:
            built_in = function.__builtins__  # type: ignore[attr-defined, unused-ignore]
            if name not in built_in:
                self.stop(f"{name} is not defined")
            self.admit(f"({name!r} in {self.script.constant(scope)})", False)
            scope = built_in
        return self.admit(f"{self.script.constant(scope)}[{name!r}]", scope[name])


def _is_constant(value: object) -> bool:
    """Whether it can never change."""
    if type(value) in (tuple, frozenset):
        return all(map(_is_atom, _through_tuples(value)))
    return _is_atom(value)


def _is_atom(value: object) -> bool:
    return type(value) in kinds.ATOMS or (type(value) is type and kinds.is_data(value))


def _through_tuples(value: object) -> list[object]:
    found, pending = [], [value]
    while pending:
        item = pending.pop()
        if type(item) is tuple or type(item) is frozenset:
            pending += item
        else:
            found.append(item)
    return found


def _is_built_in_function(value: object) -> bool:
    return type(value) is types.BuiltinFunctionType and isinstance(value.__self__, types.ModuleType | None)


def _has_fields(kind: type) -> bool:
    """Whether its instances are ordinary objects, as opposed to iterators, files and the like."""
    return kind in (object, types.SimpleNamespace) or kind.__module__ != "builtins"


def _contents(holder: object) -> list[object]:
    if type(holder) is types.CellType:
        return [] if holder == types.CellType() else [holder.cell_contents]
    return [*holder, *holder.values()] if type(holder) is dict else list(trees.children(holder) or ())
