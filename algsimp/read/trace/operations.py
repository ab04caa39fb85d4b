"""What can be done to an array: each operator, NumPy function and method, with its lowering to the IR."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import MethodType
from typing import Protocol, TypeVar, cast

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.operators import OPERATORS
from algsimp.read.numpy import common_forms, fallbacks, functions, library, operands
from algsimp.read.trace import trees

Args = Sequence[object]
Keywords = Mapping[str, object]
Function = Callable[..., object]
Lowering = Callable[[Args, Keywords], object]
_T = TypeVar("_T")
NO_KEYWORDS: Keywords = {}


class Applier(Protocol):
    """What an operation needs of the tape."""

    def apply(self, operation: Operation, args: Args, keywords: Keywords) -> object: ...
    def apply_elementwise(self, operation: Operation, args: Args) -> object: ...


ACTIVE: ContextVar[Applier | None] = ContextVar("tape", default=None)
"""The tape of the call that this thread is tracing, or None."""
DISPATCHER: type = type(np.sum)
"""The type of the NumPy functions that other libraries can override."""
CACHED: type = type(functools.cache(abs))
"""The type of a function behind `functools.cache` or `lru_cache`."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_VIEWS = _names("""
    T ascontiguousarray atleast_1d atleast_2d broadcast_to diag diagonal expand_dims flip fliplr flipud
    getitem imag keep linalg.diagonal mT matrix_transpose moveaxis permute_dims ravel real reshape squeeze
    swapaxes transpose
""")
_READ_ONLY_VIEWS = _names("broadcast_to diag diagonal imag linalg.diagonal")
_CONVERSIONS = _names("array asanyarray asarray astype atleast_1d atleast_2d float32 float64 real")
"""The functions that give their operand back where it needs no change and no copy is asked for."""
_COPIES = _names("array astype copy flatten full full_like positive")
"""The functions that by default give a new array even where it has the operand's elements."""
_QUERIES = _names("can_cast dtype iscomplexobj isrealobj isscalar len ndim result_type shape size")
_FAILING = _names("average cholesky inv matrix_power solve take take_along_axis")
_CREATORS = _names("empty eye full identity ones zeros")
_BROADCASTING = _names("clip where")
_UNINITIALIZED = {"empty": "zeros", "empty_like": "zeros_like"}
_PURE = _names("broadcast_shapes dtype finfo iinfo isdtype isscalar issubdtype iterable promote_types")
"""NumPy's pure functions, besides ufuncs, overridable functions and those with a lowering."""
_REDUCTIONS = {op.combiner: op.name for op in OPERATORS.values() if op.combiner and op.name != "mean"}
_DEFAULTS: dict[str, tuple[object, ...]] = {
    "out": (None,), "where": (True,), "subok": (True, False), "device": (None, "cpu"), "like": (None,),
    "dtype": (None,), "ndmin": (0,), "keepdims": (np._NoValue,),
}  # fmt: skip
"""Keywords, with the values for which they change nothing on a plain array."""


@dataclass(frozen=True, eq=False, slots=True)
class Operation:
    """An operator, function or method that can act on arrays. Calling it goes through the active tape."""

    name: str
    function: Function
    """Applies it to real values."""
    lowering: Lowering | None = None
    """Applies it to nodes."""
    spelling: str = ""
    """For a Python operator, a format for source that applies it."""
    arity: int = 0
    """For an operator or a ufunc, the number of operands."""
    is_elementwise: bool = False
    is_python: bool = False
    """Between Python numbers, it has Python's meaning."""
    is_pure: bool = True
    """It reads and writes nothing but its arguments."""
    is_opaque: bool = False
    """The IR can only call it, so `jit` gains nothing by recording it."""
    is_view: bool = False
    is_free: bool = False
    """On a real array it touches no element."""
    is_creator: bool = False
    is_method: bool = False

    @property
    def takes_forms(self) -> bool:
        """Whether its lowering takes the keyword `forms`, since it treats scalars and arrays differently."""
        return self.is_python and self.is_elementwise and (self.arity == 2 or self.name == "absolute")

    def __call__(self, /, *args: object, **keywords: object) -> object:
        tape = ACTIVE.get()
        if tape is None:
            return self.function(*args, **keywords)
        if self.is_elementwise and len(args) == self.arity and not keywords:
            return tape.apply_elementwise(self, args)
        return tape.apply(self, args, keywords)

    @property
    def is_read_only(self) -> bool:
        return self.name in _READ_ONLY_VIEWS

    @property
    def is_conversion(self) -> bool:
        return self.name in _CONVERSIONS

    @property
    def may_fail(self) -> bool:
        """Whether NumPy raises an exception for some values."""
        return self.name in _FAILING

    def copies(self, keywords: Keywords) -> bool:
        """Whether the result is a new array even if it has the operand's elements."""
        return keywords.get("copy", self.name in _COPIES) in (True, np._CopyMode.ALWAYS)

    def may_write(self, args: Args, keywords: Keywords) -> bool:
        """Whether the call may change an array that it is given."""
        if self.arity:
            return len(args) > self.arity or "out" in keywords
        return not self.is_free


def _operation(name: str, function: Function, lowering: Lowering | None, is_pure: bool = True) -> Operation:
    """An operation with the traits that the tables above give for its name."""
    return Operation(
        name,
        function,
        lowering,
        is_elementwise=name in _BROADCASTING,
        is_pure=is_pure,
        is_view=name in _VIEWS,
        is_free=name in _VIEWS or name in _QUERIES or name in ("asanyarray", "asarray"),
        is_creator=name in _CREATORS,
    )


def _without_defaults(name: str, keywords: Keywords) -> dict[str, object]:
    kept = {k: x for k, x in keywords.items() if not any(x is other for other in _DEFAULTS.get(k, ()))}
    if name in _CONVERSIONS or name.endswith("_like"):
        if kept.get("order") in (None, "K"):
            kept.pop("order", None)
        if name != "astype" and kept.pop("copy", None) in (False, np._CopyMode.NEVER):
            raise AlgsimpError(f"{name}(copy=False) is not supported")
    return kept


def _lowering(name: str) -> Lowering:
    def lowering(args: Args, keywords: Keywords) -> object:
        kept = _without_defaults(name, keywords)
        if name == "array" and kept.get("ndmin") == 1 and args and operands.array(args[0]).shape:
            del kept["ndmin"]
        return functions.call(name, args, kept)

    return lowering


def _operator(
    name: str, function: Function, lower: Function | None, spelling: str, arity: int = 0
) -> Operation:
    """One of Python's operators, or a built-in function that acts as one."""
    return dataclasses.replace(
        _operation(name, function, (lambda args, named: lower(*args, **named)) if lower else None),
        spelling=spelling,
        arity=arity or spelling.count("{}"),
        is_elementwise=name not in ("divmod", "getitem", "in", "matmul"),
        is_python=True,
    )


def keep(x: _T) -> _T:
    """`x`, computed exactly as written: nothing is rewritten inside it or across it."""
    return cast(_T, KEEP(x))


KEEP = dataclasses.replace(_operation("keep", lambda x: x, _lowering("keep")), arity=1)
BINARY = {
    symbol: _operator(
        operands.BINARY[symbol], function, functools.partial(operands.binary, symbol), f"{{}} {symbol} {{}}"
    )
    for symbol, function in operands.IN_PYTHON.items()
}
UNARY = {
    symbol: _operator(name, function, functools.partial(operands.unary, symbol), f"{symbol}{{}}")
    for symbol, name, function in (
        ("-", "negative", operator.neg), ("+", "positive", operator.pos), ("~", "invert", operator.invert),
    )
}  # fmt: skip
IN_PLACE = {
    symbol: Operation(f"{symbol}=", getattr(operator, name))
    for symbol, function in operands.IN_PYTHON.items()
    if hasattr(operator, name := f"i{function.__name__.rstrip('_')}")
}
UPDATES = frozenset(IN_PLACE.values())
ABS = _operator("absolute", abs, operands.absolute, "", arity=1)
DIVMOD = _operator("divmod", divmod, functions.FUNCTIONS["divmod"], "", arity=2)
GETITEM = _operator("getitem", operator.getitem, operands.index, "{}[{}]")
SETITEM = Operation("item assignment", operator.setitem)
CONTAINS = _operator("in", lambda item, container: item in container, None, "{} in {}")
LEN = _operation("len", len, lambda args, _: operands.extent(operands.array(args[0]), 0))
ROUND = Operation("round", round, is_python=True)

_KNOWN: dict[int, Operation] = {
    id(operation.function): operation for operation in (*BINARY.values(), *UNARY.values(), ABS, DIVMOD, ROUND)
}
_KNOWN |= {id(pow): dataclasses.replace(BINARY["**"], function=pow), id(operator.abs): ABS, id(keep): KEEP}
_KNOWN |= {
    id(kind): Operation(kind.__name__, kind, _lowering(kind.__name__), is_python=True)
    for kind in (float, int)
}
_KNOWN |= {id(f): Operation(name, f, is_python=True) for name, f in vars(math).items() if callable(f)}
del _KNOWN[id(math.prod)], _KNOWN[id(math.fsum)]  # they take iterables
known = _KNOWN.get
"""The operation for the `id` of a function that `operation_of` has met."""


def operation_of(function: Function) -> Operation | None:
    """The operation for an operator, or a public function of NumPy, `math` or `scipy.special`. Else None."""
    if (found := known(id(function))) is None and (found := _describe(function)) is not None:
        _KNOWN[id(function)] = found
    return found


def operation_for(function: Function) -> Operation:
    """The same, but an unknown function gives an operation that may do anything."""
    return operation_of(function) or Operation(getattr(function, "__name__", "it"), function, is_pure=False)


def _describe(function: Function) -> Operation | None:
    if (path := library.path_of(function)) is None:
        return None
    name = functions.name_of(function) or _UNINITIALIZED.get(path.removeprefix("numpy."))
    is_opaque = name is not None and name not in functions.FUNCTIONS
    lowering, short = name and _lowering(name), function.__name__
    if type(function) is np.ufunc:
        is_elementwise = function.signature is None and function.nout == 1
        return Operation(short, function, lowering or None, arity=function.nin, is_elementwise=is_elementwise)
    if name is None and not path.startswith("numpy."):
        return None
    is_pure = bool(name) or short in _PURE or (type(function) is DISPATCHER and not short.startswith("save"))
    short = short if is_opaque or name is None or "." not in name else name
    is_opaque = is_opaque and not (library.is_continuous(path) or path in common_forms.LOWERINGS)
    return dataclasses.replace(_operation(short, function, lowering or None, is_pure), is_opaque=is_opaque)


ARRAY = operation_for(np.array)


@functools.lru_cache(maxsize=256)
def ufunc_method(ufunc: np.ufunc, name: str) -> Operation:
    """The operation for a ufunc's method, such as `np.add.reduce`."""
    reduction = _REDUCTIONS.get(ufunc.__name__) if name == "reduce" and operation_of(ufunc) else None
    if reduction is None:
        path, is_pure = f"{ufunc.__name__}.{name}", bool(operation_of(ufunc))
        is_lowered = is_pure and f"numpy.{path}" in common_forms.READERS
        lowering = _lowering(f"numpy.{path}") if is_lowered else None
        return Operation(path, getattr(ufunc, name), lowering, is_pure=is_pure)
    lower = _lowering(reduction)
    return Operation(
        reduction, ufunc.reduce, lambda args, given: lower(args, given if args[1:] else {"axis": 0, **given})
    )


@functools.cache
def method(name: str) -> Operation:
    """The operation for a method of arrays. Its first operand is the array."""

    def call(owner: object, /, *args: object, **keywords: object) -> object:
        return getattr(owner, name)(*args, **keywords)

    def lowering(args: Args, keywords: Keywords) -> object:
        return functions.call_method(name, args[0], args[1:], _without_defaults(name, keywords))

    is_pure = name not in ("dump", "tofile")
    operation = _operation(name, call, lowering if name in functions.METHODS else None, is_pure=is_pure)
    return dataclasses.replace(operation, is_method=True)


@functools.lru_cache(maxsize=256)
def with_fallbacks(operation: Operation) -> Operation:
    """The operation, changed so that a call which its lowering refuses becomes an opaque node.

    This is for a tape that cannot run NumPy.
    """
    name = functions.name_of(operation.function)

    def lowering(args: Args, keywords: Keywords) -> object:
        if operation is GETITEM:
            array, key = (trees.map_leaves(_as_node, x) for x in args)
            return fallbacks.index(array, key)
        options = _without_defaults(name or operation.name, keywords)
        if name is not None:
            is_conversion = name == "array" and not operation.copies(keywords)
            return fallbacks.call("asarray" if is_conversion else name, args, options)
        return fallbacks.call_method(operation.name, args[0], args[1:], options)

    is_method = operation.name in fallbacks.METHODS and operation.is_method
    has_fallback = operation is GETITEM or is_method or (name is not None and not operation.arity)
    return dataclasses.replace(operation, lowering=lowering) if has_fallback else operation


def _as_node(value: object) -> object:
    return operands.array(value) if type(value) is np.ndarray else value


def distribution_method(bound: MethodType) -> Operation | None:
    """The operation for a method of a SciPy distribution, such as `scipy.stats.norm.logpdf`. Else None."""
    owner, stats = bound.__self__, sys.modules.get("scipy.stats")
    if stats is None or not isinstance(owner, stats.rv_continuous | stats.rv_discrete):
        return None
    path = f"scipy.stats.{owner.name}.{bound.__name__}"
    is_known = vars(stats).get(owner.name) is owner and library.is_pure(path)
    return Operation(path, bound, _lowering(path)) if is_known else None


@functools.cache
def attribute(name: str) -> Operation:
    """The operation that reads an attribute of arrays that is not a method."""
    lower = functions.ATTRIBUTES.get(name)
    lowering = (lambda args, _: lower(*args)) if lower else None
    return dataclasses.replace(_operation(name, operator.attrgetter(name), lowering), is_free=True)
