"""The handler that tries to prove a call a formula, by tracing it with no data and allowing no effect.

This is the other half of the whitelist: the function may do arithmetic on its stand-ins, and call functions
that do the same or are NumPy's pure ones. Anything else ends the attempt before it happens, so an attempt
leaves no mark.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from algsimp.calls.compiled import errors_are_trapped
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node
from algsimp.ir.operators import OPERATORS
from algsimp.lazy.formula.outside import Known, Outside, Scope
from algsimp.lazy.formula.script import Script
from algsimp.options import Options
from algsimp.read.trace import kinds, operations, trees
from algsimp.read.trace.arrays import LazyArray
from algsimp.read.trace.callees import new_tape
from algsimp.read.trace.handler import Args, Handler, Keywords, Transparent
from algsimp.read.trace.operations import GETITEM, Operation
from algsimp.read.trace.tape import cannot_fail
from algsimp.read.trace.terms import integer_class

_LONGEST_LOOP = 256
"""In operations. A longer loop is better served by one compiled body than by unrolling."""
_MOST_REPEATS = 10_000
_MOST_ROWS = 256
_SMALL_ARRAYS = 1 << 14
"""Below this many elements, a view is quicker taken by the script than by the program."""
_LARGEST_CONSTANT = 16
"""A larger array that the function builds, such as a grid, is an input of the program."""
_INTEGER_BITS = (7, 8, 15, 16, 31, 32, 63)
_ANY_EXTENTS = frozenset((
    *[op.name for op in OPERATORS.values() if op.kind in ("elementwise", "reduction")], "T", "all", "amax",
    "amin", "any", "asanyarray", "asarray", "atleast_1d", "dot", "float", "matmul", "ndim", "round", "sinc", "std",
    "var",
))  # fmt: skip
"""Besides the elementwise ones, the operations that lower to the same nodes whatever the extents are."""


class NotAFormula(BaseException):
    """Ends an attempt. It passes through the function's own `except Exception`."""


class Attempt(Handler):
    stands_in = True

    def __init__(
        self,
        function: Any,
        script: Script,
        options: Options,
        numbers: dict[str, Any],
        largest: int,
        specializes: bool,
    ) -> None:
        """With `specializes`, exponents and the operands of slow scalar calls are taken as given."""
        super().__init__(function)
        self.script, self.options = script, options
        self.smallest_created = min(max(largest, 2), 256)
        self.tape = new_tape(self)
        self.outside = Outside(script, self.tape, numbers, self.stop)
        self.failure = ""
        self.is_element_loop = False
        self.exact_shapes = 0
        """The inputs whose very extents the trace relied on."""
        self.fallible: list[Node] = []
        """Results whose computation may raise, and so must not be dropped."""
        self._is_small, self._specializes = largest < _SMALL_ARRAYS, specializes
        self._recorded = self._scalars = self._repeats = 0
        self._loops: dict[object, int] = {}
        self._lines: dict[str, Any] = {}

    def stop(self, reason: str) -> NoReturn:
        self.failure = self.failure or reason
        raise NotAFormula

    # What is never part of a formula

    def expose(self, values: tuple[Any, ...], reason: object) -> tuple[Any, ...]:
        self.stop(f"it uses {describe(reason)}")

    def stores(self, owner: Any, name: str | None = None) -> None:
        if name is not None:
            self.stop(f"it assigns to {name}")

    def reports(self) -> None:
        self.stop("it formats a value or raises an exception")

    def translate(self, function: Callable[..., Any], args: Args, keywords: Keywords) -> None:
        return None

    def repeats(self, loop: object) -> None:
        self._repeats += 1
        if (
            self._recorded - self._loops.setdefault(loop, self._recorded) > _LONGEST_LOOP
            or self._repeats > _MOST_REPEATS
        ):
            self.is_element_loop = self._scalars * 10 >= self._recorded * 9 > 0
            self.stop("it loops over elements" if self.is_element_loop else "it has a long loop")

    def unrolls(self, length: int) -> bool:
        return length <= _MOST_ROWS

    # Functions and objects

    def follows(self, function: types.FunctionType, args: Args) -> bool:
        if type(function.__globals__) is Scope:
            return True
        return self.outside.register_of(function) is not None and super().follows(function, args)

    def inlines(self, wrapper: Transparent) -> bool:
        return getattr(wrapper, "_options", None) == self.options

    def scope(self, function: types.FunctionType, writes_cells: bool) -> tuple[Any, Any, Any, Any]:
        if self.outside.register_of(function) is None:  # made during the call, or one of the tape's own
            return super().scope(function, writes_cells)
        return self.outside.scope(function)

    def attribute(self, owner: Any, name: str) -> Any:
        register = self.outside.register_of(owner)
        is_fixed = kinds.is_data(owner) or type(owner) is np.ufunc or trees.is_named_tuple(type(owner))
        if (is_fixed or (register is None and owner is np)) and (
            not name.startswith("_") or name == "__name__"
        ):
            return getattr(owner, name)
        if register is None or not name.isidentifier():
            self.stop(f"it reads the attribute {name}")
        if type(owner) is types.ModuleType and name in vars(owner):
            return self.outside.admit(f"{self.script.constant(vars(owner))}[{name!r}]", vars(owner)[name])
        if not hasattr(owner, name):
            self.script.require(f"not {self.script.constant(hasattr)}({register}, {name!r})")
        return self.outside.admit(f"{register}.{name}", getattr(owner, name))

    def class_member(self, kind: type, name: str, member: Any) -> Any:
        return self.outside.admit(f"{self.script.constant(kind)}.{name}", member)

    def is_same(self, left: Any, right: Any) -> bool:
        if left is right:
            return True
        are_numbers = [id(x) in self.outside.known or type(x) in (int, float) for x in (left, right)]
        if all(are_numbers) and LazyArray in (type(left), type(right)):
            self.stop("it asks whether two arguments are one object")
        one, other = map(self.outside.register_of, (left, right))
        if one and other:
            self.script.require(f"{one} is not {other}")
        return False

    # Arithmetic

    def operand(self, value: Any, operation: Operation) -> Any:
        if type(value) is not np.ndarray or value.size <= _LARGEST_CONSTANT:
            return value
        key = repr((value.shape, value.dtype, hash(value.tobytes())))
        if key not in self._lines or self._lines[key][1].tobytes() != value.tobytes():
            copy = value.copy("K")
            self._lines[key] = self.outside.input(self.script.constant(copy), copy), copy
        return self._lines[key][0].term

    def run(self, operation: Operation, args: Args, keywords: Keywords, refusal: AlgsimpError | None) -> Any:
        if not operation.is_pure or errors_are_trapped():
            self.stop(f"it uses {operation.name}")
        if refusal is not None:
            arrays = [x for x in trees.leaves((tuple(args), keywords)) if type(x) is LazyArray]
            if not all(map(self._is_scalar, arrays)):
                self.stop(f"it leaves {operation.name} to NumPy: {refusal}")
            args, keywords = trees.map_leaves(self._fixed, (tuple(args), keywords))
        result = operation.function(*args, **keywords)
        if type(result) is str and not operation.is_python:
            self.stop(f"it uses {operation.name}")
        return result

    def convert(self, array: LazyArray, function: Callable[[Any], Any]) -> Any:
        if not self._is_scalar(array):
            self.stop("it needs an array's values")
        known = self.outside.known[id(array)]
        if function is bool:
            self.script.require(f"{'' if known.value else 'not '}{known.register}", [known.register])
            return bool(known.value)
        return function(self._fixed(array))

    def record(self, record: Callable[..., Any], operation: Operation, args: Args, keywords: Keywords) -> Any:
        if errors_are_trapped():
            self.stop("it traps floating-point errors")
        self._recorded += 1
        leaves = trees.leaves((tuple(args), keywords))
        arrays = [x for x in leaves if type(x) in (LazyArray, np.ndarray)]
        if (
            operation.is_pure
            and arrays
            and all(map(self._is_scalar, arrays))
            and operation not in operations.UPDATES
        ):
            result = self._between_scalars(record, operation, args, keywords)
        else:
            args, keywords = self._with_fixed_integers(operation, args, keywords, arrays)
            result = self._view_in_script(operation, args, keywords)
        if result is NotImplemented:
            result = self._in_program(record, operation, args, keywords)
        self._scalars += not isinstance(result, np.ndarray) or not np.ndim(_sample(result))
        return result

    def _in_program(
        self, record: Callable[..., Any], operation: Operation, args: Args, keywords: Keywords
    ) -> Any:
        result = record(operation, args, keywords)
        if not (
            operation.is_elementwise
            or operation.name in _ANY_EXTENTS
            or operation in operations.UPDATES
            or _adds_axes(operation, args)
        ):
            for array in trees.leaves((tuple(args), keywords)):
                self.exact_shapes |= array.term.inputs if type(array) is LazyArray else 0
        if operation.may_fail:
            self.fallible.append(result.term.node)
        return result

    def _is_scalar(self, value: Any) -> bool:
        """Whether it has rank 0 and a value that is known."""
        if type(value) is LazyArray:
            return id(value) in self.outside.known and not value.term.node.shape
        return not value.ndim

    def _fixed(self, value: Any) -> Any:
        """A scalar's real value, which the script then checks."""
        if type(value) is not LazyArray:
            return value
        known, constant = self.outside.known[id(value)], self.script.constant
        register, number = (
            known.register,
            np.asarray(known.value)[()] if _is_array(known.value) else known.value,
        )
        if number == 0 or number != number:  # `==` takes -0.0 for 0.0, and never finds NaN
            self.script.require(f"{constant(str)}({register}) == {str(number)!r}", [register])
        else:
            self.script.require(f"{register} == {constant(number)}", [register])
        return _read_only(known.value)

    def _with_fixed_integers(self, operation: Operation, args: Args, keywords: Keywords, arrays: Args) -> Any:
        """An integer that is an axis, an extent or an index must be known, and so had better an exponent."""
        scalars = [x for x in arrays if type(x) is LazyArray and self._is_scalar(x)]
        integers = [x for x in scalars if isinstance(x, int | np.integer)]
        if operation.is_elementwise or operation in operations.UPDATES:
            are_whole = any(
                _sample(x).dtype.kind in "biu" for x in arrays if not any(x is y for y in scalars)
            )
            for integer in integers if are_whole else ():
                self._require_size(self.outside.known[id(integer)])
            is_fixed = operation.name in ("power", "**=") and (self._specializes or are_whole)
            integers = [x for x in scalars if is_fixed and x is args[-1]]
        return trees.map_leaves(
            lambda x: self._fixed(x) if any(x is y for y in integers) else x, (tuple(args), keywords)
        )

    def _require_size(self, known: Known) -> None:
        """Checks that an integer fits the same dtypes as it does now."""
        size = integer_class(int(known.value))
        bits = next((bits for bits in _INTEGER_BITS if bits >= (size if size >= 0 else ~size)), 0)
        low, high = (0, 2**bits) if size >= 0 else (-(2**bits), 0)
        self.script.require(f"{low} <= {known.register} < {high}", [known.register])

    def _source(self, operation: Operation, args: Args, keywords: Keywords) -> tuple[str, list[str]]:
        """Python that makes the call on registers, and the registers that it reads."""
        reads: list[str] = []

        def spell(value: Any) -> str:
            if type(value) is LazyArray:
                reads.append(self.outside.known[id(value)].register)
                return reads[-1]
            if LazyArray not in map(type, trees.leaves(value)):
                return (
                    repr(value)
                    if type(value) is int and value >= 0
                    else self.script.constant(trees.map_leaves(_read_only, value))
                )
            items = "".join(f"{spell(item)}, " for item in trees.children(value) or ())
            return f"{self.script.constant(trees.rebuild)}({self.script.constant(trees.map_leaves(lambda _: None, value))}, {items})"

        listed = [*map(spell, args), *[f"{name}={spell(value)}" for name, value in keywords.items()]]
        if operation.spelling and len(listed) == operation.arity:
            return operation.spelling.format(*listed), reads
        return f"{self.script.constant(operation.function)}({', '.join(listed)})", reads

    def _on_values(self, operation: Operation, args: Args, keywords: Keywords) -> Any:
        def value(x: Any) -> Any:
            return _read_only(self.outside.known[id(x)].value if type(x) is LazyArray else x)

        args, keywords = trees.map_leaves(value, (tuple(args), keywords))
        try:
            return operation.function(*args, **keywords)
        except Exception:
            self.stop(f"{operation.name} raises an exception, or writes to a number")

    def _between_scalars(
        self, record: Callable[..., Any], operation: Operation, args: Args, keywords: Keywords
    ) -> Any:
        """The script can compute it. Where the program can too, the script does so only if it must."""
        if operation.is_free and not (operation.is_view or operation.is_conversion):
            return self._on_values(operation, args, keywords)  # it asks only what the script has checked
        is_quick = operation.is_python or operation.is_elementwise or operation.is_free
        value = self._on_values(operation, args, keywords)
        is_number = type(value) in (bool, int, float) or (
            isinstance(value, np.generic | np.ndarray) and not value.ndim and value.dtype.kind in "biuf"
        )
        if not is_number and operation.lowering and not operation.is_python and not operation.is_opaque:
            return self._in_program(
                record,
                operation,
                *self._with_fixed_integers(
                    operation,
                    args,
                    keywords,
                    [x for x in trees.leaves((tuple(args), keywords)) if type(x) is LazyArray],
                ),
            )
        if not is_number or (self._specializes and not is_quick):
            raise AlgsimpError("its operands are taken as given")
        text, reads = self._source(operation, args, keywords)
        if text not in self._lines:
            self._lines[text] = self._scalar(record, operation, (args, keywords), text, reads, value)
        return self._lines[text]

    def _scalar(
        self,
        record: Callable[..., Any],
        operation: Operation,
        call: Any,
        text: str,
        reads: list[str],
        value: Any,
    ) -> Any:
        is_float = np.result_type(value).kind == "f"
        can_wait = is_float and (type(value) is not float or cannot_fail(operation, call[0]))
        try:
            array = record(operation, *call) if can_wait else None
        except AlgsimpError:
            array = None
        is_recorded = (
            type(array) is LazyArray
            and array.term.kind is type(value)
            and id(array) not in self.outside.known
        )
        register = self.script.bind(text, reads, is_optional=is_recorded)
        if is_recorded:
            array = self.tape.input(array.term)  # type: ignore[union-attr]
            self.outside.known[id(array)] = Known(array, register, value)
            return array
        if type(value) is bool:
            self.script.require(f"{register} is {value}", [register])
            return value
        return self.outside.input(register, value)

    def _view_in_script(self, operation: Operation, args: Args, keywords: Keywords) -> Any:
        """A view of a small input becomes one more input. NotImplemented for any other operation."""
        if not (
            self._is_small
            and operation.is_view
            and id(args[0]) in self.outside.known
            and args[0].term.node.shape
        ):
            return NotImplemented
        rest = trees.leaves((tuple(args[1:]), keywords))
        if (
            operation.is_conversion
            or operation is operations.KEEP
            or not all(type(x) in (int, type(...)) or x is None for x in rest)
        ):
            return NotImplemented
        if _adds_axes(operation, args) or operation.name in ("reshape", "ravel", "diag"):
            return NotImplemented
        text, reads = self._source(operation, args, keywords)
        key = repr((operation.name, reads, args[1:], keywords))
        if key not in self._lines:
            value = self._on_values(operation, args, keywords)
            self._lines[key] = self.outside.input(self.script.bind(text, reads), value)
        return self._lines[key]


def describe(reason: object) -> str:
    """Words for a callee, or the words that were given."""
    return (
        reason
        if isinstance(reason, str)
        else getattr(reason, "__qualname__", None) or f"a {type(reason).__name__}"
    )


def _adds_axes(operation: Operation, args: Args) -> bool:
    """Whether it is indexing that keeps every element."""
    if operation is not GETITEM:
        return False
    entries = args[1] if type(args[1]) is tuple else (args[1],)
    return all(
        x is None or x is ... or (type(x) is slice and all(y is None for y in trees.leaves(x)))
        for x in entries
    )


def _sample(value: Any) -> Any:
    return np.asarray(value.term.sample if type(value) is LazyArray else value)


def _is_array(value: Any) -> bool:
    return type(value) is np.ndarray


def _read_only(value: Any) -> Any:
    """A real array as one through which nothing can be changed, and which no later change reaches if it is small."""
    if not _is_array(value):
        return value
    view = value.view() if value.ndim else value.copy()
    view.flags.writeable = False
    return view
