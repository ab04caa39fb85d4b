"""Lazy arrays: the results of recorded operations, as the traced function holds them."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, SupportsIndex, TypeVar, final

import numpy as np
from numpy.typing import DTypeLike

from algsimp.ir import shapes
from algsimp.ir.node import Array
from algsimp.read.trace import operations
from algsimp.read.trace.foreign import Wrapper
from algsimp.read.trace.operations import Args, Function, Keywords, Operation, operation_for
from algsimp.read.trace.terms import Term

T = TypeVar("T")

_DIAGONALS = frozenset(("diag", "diagonal", "linalg.diagonal"))
_LARGEST_SHARE_ALONE = 0.5
"""A strided view of more of its buffer than this is quicker taken from the whole than copied into place."""


class Owner(Protocol):
    """What a lazy array needs of its tape."""

    def convert(self, array: LazyArray, function: Callable[..., T]) -> T: ...
    def use(self, operation: Operation, args: Args, keywords: Keywords) -> object: ...
    def attribute(self, array: LazyArray, name: str) -> object: ...
    def rows(self, array: LazyArray) -> Iterator[object]: ...
    def length(self, array: LazyArray) -> int: ...


class ViewStep(NamedTuple):
    """One call on the way from an array to a view of it."""

    operation: Operation
    args: Args
    keywords: Keywords


class Memory:
    """The buffer that an array and its views would share."""

    __slots__ = ("is_input", "members", "term")

    def __init__(self, array: LazyArray, is_input: bool = False) -> None:
        self.term = array.term
        self.members = [weakref.ref(array)]
        self.is_input = is_input

    def arrays(self) -> list[LazyArray]:
        """The lazy arrays on this buffer that are still in use."""
        return [array for member in self.members if (array := member()) is not None]


@final
class LazyArray:
    """Stands for an array or a scalar: for `term` while it is pending, and then for `value`."""

    __slots__ = (
        "__weakref__",
        "is_pending",
        "mask",
        "memory",
        "parts",
        "path",
        "tape",
        "term",
        "value",
        "wrapper",
    )

    def __init__(self, tape: Owner, term: Term) -> None:
        self.tape = tape
        self.term = term
        self.is_pending = True
        self.value: object = None
        self.memory: Memory | None = None
        """None while it has had no views."""
        self.path: tuple[ViewStep, ...] = ()
        """How it is made from the array that owns its memory."""
        self.mask: Term | None = None
        """If set, it is `term[mask]`, whose length is unknown."""
        self.wrapper: Wrapper | None = None
        """If set, it stands for another library's object, which this makes of the computed array."""
        self.parts: Sequence[Term] = ()
        """If that object holds several arrays, the term of each."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if not self.is_pending:
            return type(self.value)
        return self.term.kind if self.wrapper is None else self.wrapper.kind

    def detach(self) -> bool:
        """Makes a view an array in its own right, if nothing else uses its memory. False if it cannot."""
        if self.memory is not None:
            is_read_only = any(step.operation.is_read_only for step in self.path)
            if is_read_only or not self._can_stand_alone(self.memory):
                return False
            self.memory, self.path = None, ()
        return True

    def is_lone_diagonal(self) -> bool:
        """Whether it is a diagonal of a matrix that nothing else needs, and so may be computed alone."""
        names = {step.operation.name for step in self.path if step.operation.is_read_only}
        is_diagonal = names <= _DIAGONALS and self.term.node.op == "diagonal"
        return is_diagonal and self.memory is not None and self._can_stand_alone(self.memory)

    def _can_stand_alone(self, memory: Memory) -> bool:
        if memory.is_input or len(memory.arrays()) > 1:
            return False
        size, whole = (shapes.nominal_size(term.node.shape) for term in (self.term, memory.term))
        return not self.term.has_gaps or size <= _LARGEST_SHARE_ALONE * whole

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **keywords: object) -> object:
        operation = operations.ufunc_method(ufunc, method) if method != "__call__" else operation_for(ufunc)
        return self.tape.use(operation, args, keywords)

    def __array_function__(self, function: Function, types: object, args: Args, keywords: Keywords) -> object:
        return self.tape.use(operation_for(function), args, keywords)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        def array(value: object) -> Array:
            return np.array(value, dtype, copy=copy)

        return self.tape.convert(self, array)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return self.tape.attribute(self, name)

    def __iter__(self) -> Iterator[object]:
        return self.tape.rows(self)

    def __len__(self) -> int:
        return self.tape.length(self)

    def __setitem__(self, key: object, value: object) -> None:
        self.tape.use(operations.SETITEM, (self, key, value), {})

    def __delitem__(self, key: object) -> None:
        self.tape.use(operation_for(operator.delitem), (self, key), {})

    def __format__(self, style: str) -> str:
        def format(value: object) -> str:
            return f"{value:{style}}"

        return self.tape.convert(self, format)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        def copy(value: object) -> str | tuple[object, ...]:
            return value.__reduce_ex__(protocol)

        return self.tape.convert(self, copy)

    def __copy__(self, memo: object = None) -> object:
        return self.tape.use(operation_for(np.copy), (self,), {}) if self.__class__ is np.ndarray else self

    __deepcopy__ = __copy__


def follow(path: Sequence[ViewStep], array: object, taken: dict[int, object]) -> object:
    """The view of a real array that `path` describes.

    `taken` holds the results of steps by their `id`. None is taken twice, since a reshape may be a copy.
    """
    for step in path:
        if id(step) not in taken:
            taken[id(step)] = step.operation.function(array, *step.args, **step.keywords)
        array = taken[id(step)]
    return array


def read_only(array: T) -> T:
    """Forbids writes to a NumPy array. Every other value is returned as it is."""
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array


def current(value: object) -> object:
    """The real value, if `value` is a lazy array that has been computed."""
    return value.value if type(value) is LazyArray and not value.is_pending else value


def sample(value: object) -> object:
    """A real value of the same type, dtype and shape. A pending array is not computed for it."""
    return value.term.sample if type(value := current(value)) is LazyArray else value


def lazy_among(values: Iterable[object]) -> list[LazyArray]:
    return [value for value in values if type(value) is LazyArray]


def _define(name: str, operation: Operation, order: int = 1) -> None:
    """Gives `LazyArray` a special method that applies an operation. An `order` of -1 swaps the operands."""
    setattr(LazyArray, f"__{name}__", lambda *args: args[0].tape.use(operation, args[::order], {}))


def _define_conversion(function: Function) -> None:
    setattr(LazyArray, f"__{function.__name__}__", lambda self: self.tape.convert(self, function))


for _symbol, _binary in operations.BINARY.items():
    _define(_name := _binary.function.__name__.rstrip("_"), _binary)
    if _symbol in operations.IN_PLACE:
        _define(f"r{_name}", _binary, order=-1)
        _define(f"i{_name}", operations.IN_PLACE[_symbol])
for _other in (operations.ABS, operations.DIVMOD, operations.ROUND, operations.GETITEM):
    _define(_other.function.__name__, _other)
for _other in operations.UNARY.values():
    _define(_other.function.__name__, _other)
_define("rdivmod", operations.DIVMOD, order=-1)
_CONVERSIONS: tuple[Function, ...] = (
    bool, int, float, complex, hash, repr, str, operator.index, math.floor, math.ceil, math.trunc,
)  # fmt: skip
for _function in _CONVERSIONS:
    _define_conversion(_function)
