"""What a tape does with all that the IR cannot express."""

from __future__ import annotations

import math
import sys
import types
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar, cast

from algsimp.ir.errors import AlgsimpError
from algsimp.read.numpy.operands import ShapeOf, UnknownExtentError
from algsimp.read.trace import kinds, trees
from algsimp.read.trace.arrays import LazyArray
from algsimp.read.trace.bytecode.statements import Statement
from algsimp.read.trace.foreign import Unwrapped
from algsimp.read.trace.operations import Args, Function, Keywords, Operation

T = TypeVar("T")
Record = Callable[[Operation, Args, Keywords], object]

_LIBRARIES = frozenset((
    *sys.stdlib_module_names, "algsimp", "numpy", "dask", "jax", "llvmlite", "matplotlib", "numba", "pandas",
    "sympy", "torch", "tqdm", "xarray",
)) - {"functools", "typing"}  # fmt: skip
_BRANCHING = (
    "Python cannot branch on an array's values here: in place of `if`, `and`, `or` and the built-in "
    "`max` and `min`, write np.where(condition, a, b), &, |, np.maximum and np.minimum"
)


def package_of(function: types.FunctionType) -> str:
    return _package(function.__globals__)


def package_of_frame(frame: types.FrameType) -> str:
    return _package(frame.f_globals)


def _package(namespace: Keywords) -> str:
    return f"{namespace.get('__name__')}".partition(".")[0]


def is_library(package: str) -> bool:
    """Whether the package holds no array arithmetic that is worth following."""
    return package in _LIBRARIES


class Transparent:
    """A wrapper, such as a jitted function, that a tape may replace with the function that it wraps."""

    __wrapped__: Function


class Environment(NamedTuple):
    """All that a function has besides its code."""

    globals: dict[str, object]
    closure: tuple[types.CellType, ...] | None
    defaults: tuple[object, ...] | None
    keyword_defaults: dict[str, object] | None


class Handler:
    """Decides what happens to all that the tape cannot record.

    This base class serves `simplify`. It has no array values, so whatever needs one is an error. `jit` has
    two subclasses.
    """

    stands_in = False
    """Whether results replace a plain call's, so that views, copies and exceptions must be NumPy's too."""
    has_values = False
    """Whether it can compute any lazy array, and lets the function have effects."""
    smallest: float = math.inf
    """An operation on real arrays alone is recorded if one of them has this many elements."""
    smallest_created: float = math.inf
    """The same for a new array, such as `np.zeros` makes."""
    memo: dict[Hashable, object] | None = None
    """Earlier results of `terms.lower`."""

    def __init__(self, function: Function) -> None:
        """`function` is the one to trace. Its own package is followed, whatever that is called."""
        function = getattr(function, "__func__", function)
        self.package = package_of(function) if type(function) is types.FunctionType else ""
        if self.package in ("numpy", "algsimp"):
            self.package = ""

    def operand(self, value: object, operation: Operation) -> object:
        """A term for a real array or number, or the value itself to take it as a constant."""
        return value

    def record(self, record: Record, operation: Operation, args: Args, keywords: Keywords) -> object:
        """Has the tape record an operation. An `AlgsimpError` sends it to `run`."""
        return record(operation, args, keywords)

    def run(
        self, operation: Operation, args: Args, keywords: Keywords, refusal: AlgsimpError | None
    ) -> object:
        """Does an operation on data that was not recorded. `refusal` is None if it was not worth it."""
        if refusal and any(type(x) in (LazyArray, ShapeOf) for x in trees.arguments(args, keywords)):
            raise refusal
        return operation.function(*args, **keywords)

    def convert(self, array: LazyArray, function: Callable[..., T]) -> T:
        """`function` of a pending array's real value."""
        if function.__name__ in ("repr", "str", "format"):
            return cast(T, f"traced {array.term.value!r}")
        if array.term.is_weak:
            raise UnknownExtentError("this extent is unknown until the call: declare the input's shape")
        if function is bool:
            raise AlgsimpError(_BRANCHING)
        raise AlgsimpError(
            f"{function.__name__}() needs an array's values, which simplify does not have: "
            "use NumPy's functions and operators, or algsimp.jit"
        )

    def expose(self, values: Args, reason: object) -> Args:
        """What to hand, in place of `values`, to code that the tape cannot see and that may do anything.

        `reason` is that code, or words for it.
        """
        return values

    def expose_arguments(self, args: Args, keywords: Keywords, reason: object) -> tuple[Args, Keywords]:
        """`expose`, for the arguments of a call."""
        values = self.expose((*args, *keywords.values()), reason)
        return values[: len(args)], dict(zip(keywords, values[len(args) :], strict=True))

    def follows(self, function: types.FunctionType, args: Args) -> bool:
        """Whether a call of a Python function is to be traced."""
        return (package := package_of(function)) == self.package or not is_library(package)

    def inlines(self, wrapper: Transparent) -> bool:
        """Whether to trace the function that a wrapper holds, in place of calling the wrapper."""
        return True

    def environment(self, function: types.FunctionType, writes_cells: bool) -> Environment:
        """What the instrumented copy of a followed function runs with."""
        return Environment(
            function.__globals__, function.__closure__, function.__defaults__, function.__kwdefaults__
        )

    def catches_exceptions(self) -> None:
        """A function with an `except` clause is about to run."""

    def attribute(self, owner: object, name: str) -> object:
        """Reads an attribute whose look-up runs no Python."""
        return getattr(owner, name)

    def module(self, name: str) -> types.ModuleType:
        """The loaded module that an import is about to find."""
        return sys.modules[name]

    def cached_call(self, function: Function) -> Function | None:
        """What to call in place of a function behind `functools.cache`. None to treat it as unknown."""
        return None

    def create(self, kind: type, args: Args) -> object | None:
        """A new instance whose `__init__` is to be followed. None to treat the call as unknown."""
        return object.__new__(kind) if LazyArray in map(type, args) else None

    def class_member(self, kind: type, name: str, member: Function) -> Function:
        """What stands for `member`, a property or a special method that is about to be called."""
        return member

    def overrides(self, kind: type, name: str) -> bool:
        """Whether a class has a special method of this name that is written in Python."""
        return kinds.is_written_in_python(kind, name)

    def type_test(self, test: Function) -> Function:
        """What to call for a function such as `isinstance` or `callable`, on real values."""
        return test

    def is_same(self, left: object, right: object) -> bool:
        """The value of `left is right`."""
        return left is right

    def stores_item(self, container: object, key: int | str | None = None) -> None:
        """A list, dict or set is about to change: at one index or key, or anywhere."""

    def stores_attribute(self, owner: object, name: str) -> None:
        """A value is about to go into an object's dict or slot, or into a module's globals."""

    def drops(self, value: object) -> None:
        """A container, an object or a variable outside the function may be about to let go of this value."""

    def receives(self, value: object) -> None:
        """A call or an iterator has given the function this value, which is neither an atom nor an array."""

    def nears_return(self, frame: types.FrameType) -> None:
        """The function in this frame is about to update an array and then return."""

    def reports(self) -> None:
        """The function is about to format a value or raise an exception."""

    def enters(self, loop: object) -> None:
        """A loop is about to make its first pass."""

    def repeats(self, loop: object) -> bool:
        """A loop is about to start again. True if its function is to go on unseen, in its original code."""
        return False

    def executes(self, statement: Statement, values: Args) -> bool:
        """Offers the handler a whole statement of a loop, with its variables. True if it executed it."""
        return False

    def unrolls(self, length: int) -> bool:
        """Whether a loop over a lazy array takes its rows one by one, and not from its real value."""
        return True

    def fuses(self, function: object) -> bool:
        """Whether it is another library's function that `translate` may know."""
        return False

    def translate(self, function: Function, args: Args, keywords: Keywords) -> Unwrapped | None:
        """A call on another library's arrays, in NumPy's terms."""
        return None
