"""Stand-ins for arrays and numbers. They report all that is done to them to their tape."""

from __future__ import annotations

import functools
import math
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from algsimp.ir.build import Weak
from algsimp.ir.node import Node
from algsimp.ir.notation import yields_scalar
from algsimp.ir.operators import OPERATORS
from algsimp.read.numpy import functions, operands
from algsimp.read.numpy.functions import ATTRIBUTES, FUNCTIONS, METHODS

if TYPE_CHECKING:
    from algsimp.read.trace.tape import Tape

Lowering = Callable[[Sequence[Any], Mapping[str, Any]], Any]

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_SPECIAL = {op.special: op.name for op in OPERATORS.values() if op.special} | {"ndtr": "ndtr"}
_RENAMED = {np.empty: "zeros", np.empty_like: "zeros_like", np.linalg.norm: "norm"}


@dataclass(frozen=True)
class Operation:
    """Something done to a tracer."""

    name: str
    function: Callable[..., Any]
    """Does it to real values."""
    lowering: Lowering | None = None
    """Does it to nodes."""
    is_operator: bool = False
    spelling: str = ""
    """A format for Python source that does it without a call."""


@functools.lru_cache(maxsize=1024)
def operation(function: Callable[..., Any]) -> Operation:
    """The operation that a function of NumPy's, or any other, stands for."""
    name = getattr(function, "__name__", "this function")
    if name in _SPECIAL and function is getattr(sys.modules.get("scipy.special"), name, None):
        name = _SPECIAL[name]
    elif function in _RENAMED:
        name = _RENAMED[function]
    elif name not in FUNCTIONS or function not in (vars(np).get(name), float, int):
        return Operation(name, function)
    return Operation(name, function, functools.partial(functions.call, name))


@functools.lru_cache(maxsize=256)
def _ufunc_method(ufunc: np.ufunc, method: str) -> Operation:
    name = _REDUCTIONS.get(operation(ufunc).name)
    if method != "reduce" or name is None:
        return Operation(f"{ufunc.__name__}.{method}", getattr(ufunc, method))
    return Operation(name, ufunc.reduce, lambda args, given: functions.call(name, args, {"axis": 0, **given}))


@functools.cache
def _method(name: str) -> Operation:
    def call(owner: Any, *args: Any, **keywords: Any) -> Any:
        return getattr(owner, name)(*args, **keywords)

    def lowering(args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        return functions.call_method(name, args[0], args[1:], keywords)

    return Operation(name, call, lowering if name in METHODS else None)


@functools.cache
def _attribute(name: str) -> Operation:
    lower = ATTRIBUTES.get(name)
    return Operation(name, operator.attrgetter(name), (lambda args, _: lower(*args)) if lower else None)


def _operator(name: str, function: Any, lower: Any = None, spelling: str = "") -> Operation:
    return Operation(name, function, (lambda args, _: lower(*args)) if lower else None, True, spelling)


_GETITEM = _operator("getitem", operator.getitem, operands.index, "{}[{}]")
_SETITEM = _operator("item assignment", operator.setitem)


class Traced:
    """A number or a NumPy scalar. To `isinstance`, it is one."""

    __slots__ = ("__weakref__", "actual", "from_array", "lowered", "origin", "register", "tape", "views")

    def __init__(self, tape: Tape, lowered: Node | Weak | None, from_array: bool = True) -> None:
        self.tape = tape
        self.lowered = lowered
        """None for a value that the IR cannot hold, such as a complex one."""
        self.from_array = from_array
        """Whether it depends on the elements of an array argument."""
        self.origin: tuple[Operation, Any, Any] | None = None
        """For a view, the call that made it."""
        self.views: list[weakref.ref[Traced]] = []
        self.register = ""
        """Its name, if it stands for memory that exists: an argument, or a value that a recording holds."""
        self.actual: Any = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if self.actual is not None:
            return type(self.actual)
        if isinstance(self.lowered, Weak):
            return type(self.lowered.node.dtype.type().item())
        assert self.lowered is not None
        return self.lowered.dtype.type if yields_scalar(self.lowered) else np.ndarray

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        if method != "__call__":
            return self.tape.apply(_ufunc_method(ufunc, method), args, keywords)
        if keywords.keys() == {"out"} and ufunc.nout == 1:
            return self.tape.update(keywords["out"][0], operation(ufunc), args, (ufunc, keywords))
        return self.tape.apply(operation(ufunc), args, keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return self.tape.apply(operation(function), args, keywords)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.tape.convert(self, np.array, dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if callable(getattr(self.__class__, name)):
            return lambda *args, **keywords: self.tape.apply(_method(name), (self, *args), keywords)
        return self.tape.apply(_attribute(name), (self,), {})

    def __format__(self, style: str) -> str:
        return str(self.tape.show(self, format, style))

    def __repr__(self) -> str:
        return str(self.tape.show(self, repr))

    def __str__(self) -> str:
        return str(self.tape.show(self, str))

    def __round__(self, *digits: int) -> Any:
        return self.tape.apply(_operator("round()", round), (self, *digits), {})

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy() if self.__class__ is np.ndarray else self

    __deepcopy__ = __copy__


class TracedArray(Traced):
    __slots__ = ()

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self.tape.apply(_GETITEM, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        self.tape.assign(self, key, value, _SETITEM)


def _define(name: str, action: Operation, reflected: bool = False) -> None:
    def method(*args: Any) -> Any:
        return args[0].tape.apply(action, args[::-1] if reflected else args, {})

    setattr(Traced, f"__{name}__", method)


def _define_in_place(name: str, action: Operation) -> None:
    in_place = getattr(operator, name)

    def method(self: TracedArray, other: Any) -> Any:
        if self.__class__ is not np.ndarray:
            return NotImplemented
        return self.tape.update(self, action, (self, other), (in_place, {}))

    setattr(TracedArray, f"__{name}__", method)


def _define_conversion(name: str, function: Callable[[Any], Any]) -> None:
    setattr(Traced, f"__{name}__", lambda self: self.tape.convert(self, function))


for _symbol, _function in operands.IN_PYTHON.items():
    _name, _op = _function.__name__.rstrip("_"), operands.BINARY[_symbol]
    _action = _operator(_op, _function, functools.partial(operands.binary, _symbol), f"{{}} {_symbol} {{}}")
    _define(_name, _action)
    if OPERATORS[_op].returns != "bool":
        _define(f"r{_name}", _action, reflected=True)
        _define_in_place(f"i{_name}", _action)
for _name, _symbol, _op in (("neg", "-", "negative"), ("pos", "+", "positive"), ("invert", "~", "invert")):
    _lower = functools.partial(operands.unary, _symbol)
    _define(_name, _operator(_op, getattr(operator, _name), _lower, f"{_symbol}{{}}"))
_define("abs", _operator("absolute", abs, FUNCTIONS["absolute"]))
_define("divmod", _action := _operator("divmod", divmod, FUNCTIONS["divmod"]))
_define("rdivmod", _action, reflected=True)
for _conversion in (bool, int, float, complex, hash, operator.index, math.floor, math.ceil, math.trunc):
    _define_conversion(_conversion.__name__, _conversion)
