"""Lazy arrays: the results of recorded operations, as the traced function holds them."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from algsimp.read.trace import operations
from algsimp.read.trace.foreign import Wrapper
from algsimp.read.trace.operations import Operation
from algsimp.read.trace.terms import Term


class Owner(Protocol):
    """What a lazy array needs of its tape."""

    def convert(self, array: LazyArray, function: Callable[[Any], Any]) -> Any: ...
    def use(self, operation: Operation, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any: ...
    def attribute(self, array: LazyArray, name: str) -> Any: ...
    def rows(self, array: LazyArray) -> Iterator[Any]: ...


class ViewStep(NamedTuple):
    """One call on the way from an array to a view of it."""

    operation: Operation
    args: Sequence[Any]
    keywords: Mapping[str, Any]


class Memory:
    """The buffer that an array and its views would share."""

    __slots__ = ("is_input", "members", "term")

    def __init__(self, array: LazyArray, is_input: bool = False) -> None:
        self.term: Term = array.term
        self.members = [weakref.ref(array)]
        self.is_input = is_input

    def arrays(self) -> list[LazyArray]:
        """The lazy arrays on this buffer that are still in use."""
        return [array for member in self.members if (array := member()) is not None]


class LazyArray:
    """Stands for an array or a scalar. Once it is computed, `term` is None and it stands for `value`."""

    __slots__ = ("__weakref__", "mask", "memory", "path", "tape", "term", "value", "wrapper")

    def __init__(self, tape: Owner, term: Term) -> None:
        self.tape = tape
        self.term: Any = term
        self.value: Any = None
        self.memory: Memory | None = None
        """None while it has had no views."""
        self.path: tuple[ViewStep, ...] = ()
        """How it is made from the array that owns its memory."""
        self.mask: Term | None = None
        """If set, it is `term[mask]`, whose length is unknown."""
        self.wrapper: Wrapper | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        term, wrapper = self.term, self.wrapper
        return type(self.value) if term is None else term.kind if wrapper is None else wrapper.kind

    def stands_alone(self) -> bool:
        """Whether nothing else could see it change. If so, it stops being a view."""
        if (memory := self.memory) is not None:
            is_read_only = any(step.operation.is_read_only for step in self.path)
            if memory.is_input or is_read_only or len(memory.arrays()) > 1:
                return False
            self.memory, self.path = None, ()
        return True

    def is_lone_diagonal(self) -> bool:
        """Whether it is a diagonal of a matrix that nothing else needs, and so may be computed alone."""
        names = {step.operation.name for step in self.path if step.operation.is_read_only}
        is_alone = self.memory is not None and not self.memory.is_input and len(self.memory.arrays()) == 1
        return (
            is_alone and names <= {"diag", "diagonal", "linalg.diagonal"} and self.term.node.op == "diagonal"
        )

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **keywords: Any) -> Any:
        operation = operations.ufunc_method(ufunc, method) if method != "__call__" else _operation(ufunc)
        return self.tape.use(operation, args, keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return self.tape.use(_operation(function), args, keywords)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        def array(value: Any) -> Any:
            return np.array(value, dtype, copy=copy)

        return self.tape.convert(self, array)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return self.tape.attribute(self, name)

    def __iter__(self) -> Iterator[Any]:
        return self.tape.rows(self)

    def __len__(self) -> int:
        return operator.index(self.tape.use(operations.LEN, (self,), {}))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.tape.use(operations.SETITEM, (self, key, value), {})

    def __delitem__(self, key: Any) -> None:
        del self.tape.convert(self, np.asanyarray)[key]

    def __format__(self, style: str) -> str:
        def format(value: Any) -> str:
            return f"{value:{style}}"

        return str(self.tape.convert(self, format))

    def __reduce_ex__(self, protocol: Any) -> Any:
        def copy(value: Any) -> Any:
            return value.__reduce_ex__(protocol)

        return self.tape.convert(self, copy)

    def __copy__(self, memo: Any = None) -> Any:
        return self.tape.use(_operation(np.copy), (self,), {}) if self.__class__ is np.ndarray else self

    __deepcopy__ = __copy__


def follow(path: Sequence[ViewStep], array: Any, taken: dict[int, Any]) -> Any:
    """The view of a real array that `path` describes.

    `taken` holds the results of steps by their `id`. None is taken twice, since a reshape may be a copy.
    """
    for step in path:
        if id(step) not in taken:
            taken[id(step)] = step.operation.function(array, *step.args, **step.keywords)
        array = taken[id(step)]
    return array


def read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


def current(value: Any) -> Any:
    """The real value, if `value` is a lazy array that has been computed."""
    return value.value if type(value) is LazyArray and value.term is None else value


def _operation(function: Any) -> Operation:
    return operations.operation_of(function) or Operation(function.__name__, function, is_pure=False)


def _define(name: str, operation: Operation, order: int = 1) -> None:
    setattr(LazyArray, f"__{name}__", lambda *args: args[0].tape.use(operation, args[::order], {}))


def _define_conversion(function: Callable[[Any], Any]) -> None:
    setattr(LazyArray, f"__{function.__name__}__", lambda self: self.tape.convert(self, function))


for _symbol, _binary in operations.BINARY.items():
    _define(_name := _binary.function.__name__.rstrip("_"), _binary)
    if _symbol in operations.IN_PLACE:
        _define(f"r{_name}", _binary, order=-1)
        _define(f"i{_name}", operations.IN_PLACE[_symbol])
for _other in (
    *operations.UNARY.values(),
    operations.ABS,
    operations.DIVMOD,
    operations.ROUND,
    operations.GETITEM,
):
    _define(_other.function.__name__, _other)
_define("rdivmod", operations.DIVMOD, order=-1)
for _function in (
    bool,
    int,
    float,
    complex,
    hash,
    repr,
    str,
    operator.index,
    math.floor,
    math.ceil,
    math.trunc,
):
    _define_conversion(_function)
