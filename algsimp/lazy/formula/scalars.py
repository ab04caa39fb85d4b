"""The scalars of a formula: those that the script can compute, branch on or take as given."""

from __future__ import annotations

from typing import TypeGuard

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Array
from algsimp.lazy.formula.outside import Known, Numeric, Outside
from algsimp.read.trace import operations, trees
from algsimp.read.trace.arrays import LazyArray, lazy_among, read_only
from algsimp.read.trace.fidelity import cannot_fail
from algsimp.read.trace.handler import Record
from algsimp.read.trace.operations import Args, Keywords, Operation
from algsimp.read.trace.terms import integer_class

_INTEGER_BITS = (7, 8, 15, 16, 31, 32, 63)
"""Where one of NumPy's integer dtypes ends."""
_SAFE_TO_SQUARE = 1e150
"""A float below this has a square that cannot overflow."""


class Scalars:
    """Traces operations on scalars whose values the script knows.

    Each becomes a line of the script, so Python's numbers keep Python's meaning. If it is also in the
    program, the line runs only where a branch or another line needs it.
    """

    def __init__(self, outside: Outside, specializes: bool) -> None:
        """With `specializes`, exponents and the operands of slow calls are fixed at their present values."""
        self._outside, self._script, self._specializes = outside, outside.script, specializes
        self._by_source: dict[str, object] = {}

    def is_known(self, array: LazyArray | Array) -> bool:
        """Whether a lazy or real array has rank 0 and a value."""
        if type(array) is LazyArray:
            return id(array) in self._outside.known and not array.term.node.shape
        return not array.ndim

    def truth(self, scalar: LazyArray) -> bool:
        """The scalar's truth value, which the script then checks at each call."""
        known = self._outside.known[id(scalar)]
        self._script.require(f"{'' if known.value else 'not '}{known.register}", [known.register])
        return bool(known.value)

    def fixed(self, value: object) -> object:
        """A scalar's real value, which the script then checks."""
        if type(value) is not LazyArray:
            return value
        known, script = self._outside.known[id(value)], self._script
        number = known.value[()] if type(known.value) is np.ndarray else known.value
        test = f"{known.register} == {script.constant(number)}"
        if number == 0 or number != number or np.iscomplexobj(number):  # `==` misses NaN and the sign of zero
            test = f"{script.constant(str)}({known.register}) == {str(number)!r}"
        script.require(test, [known.register])
        return _read_only(known.value)

    def with_fixed_integers(
        self, operation: Operation, args: Args, keywords: Keywords
    ) -> tuple[Args, Keywords]:
        """The operands, with real values for axes, extents and indices, and perhaps for an exponent."""
        arrays = _arrays(args, keywords)
        scalars = {id(x): x for x in lazy_among(arrays) if self.is_known(x)}
        if not scalars:
            return args, keywords
        wanted = {key for key, x in scalars.items() if isinstance(x, int | np.integer)}
        if operation.is_elementwise or operation in operations.UPDATES:
            meets_integers = any(_has_integer_dtype(x) for x in arrays if id(x) not in scalars)
            for key in wanted if meets_integers else ():
                self._require_size(self._outside.known[key])
            is_fixed = operation.name in ("power", "**=") and (self._specializes or meets_integers)
            wanted = scalars.keys() & {id(args[-1])} if is_fixed else set()
        return trees.map_arguments(lambda x: self.fixed(x) if id(x) in wanted else x, args, keywords)

    def _require_size(self, known: Known) -> None:
        """Checks that an integer fits the same dtypes as it does now."""
        size = integer_class(np.asarray(known.value).item())
        bits = next((bits for bits in _INTEGER_BITS if bits >= max(size, ~size)), 0)
        low, high = (0, 2**bits) if size >= 0 else (-(2**bits), 0)
        self._script.require(f"{low} <= {known.register} < {high}", [known.register])

    def compute(self, record: Record, operation: Operation, args: Args, keywords: Keywords) -> object:
        """The result of an operation on known scalars that gives one. NotImplemented for any other."""
        arrays = _arrays(args, keywords)
        if (
            not (arrays and operation.is_pure and all(map(self.is_known, arrays)))
            or operation in operations.UPDATES
        ):
            return NotImplemented
        value = self.on_values(operation, args, keywords)
        if operation.is_free and not (operation.is_view or operation.is_conversion):
            return value  # it asks only what the script has checked
        if not _is_scalar(value) and not operation.is_python:
            return NotImplemented
        is_quick = operation.is_python or operation.is_elementwise or operation.is_free
        if not _is_scalar(value) or (self._specializes and not is_quick):
            raise AlgsimpError("its operands are taken as given")
        text, reads = self.source(operation, args, keywords)
        if text not in self._by_source or type(value) is np.ndarray:
            array = self._recorded(record, operation, args, keywords, value)
            register = self._script.bind(text, reads, is_optional=array is not None)
            is_typed = operation.is_elementwise and (operation.name != "power" or type(args[-1]) is int)
            self._by_source[text] = self._stand_in(
                register, value, array, is_typed and type(value) is not int
            )
        return self._by_source[text]

    def _recorded(
        self, record: Record, operation: Operation, args: Args, keywords: Keywords, value: Numeric
    ) -> LazyArray | None:
        """The result as part of the program, if it is a float whose computation cannot raise."""
        is_float = isinstance(value, float | np.floating) or (
            type(value) is np.ndarray and value.dtype.kind == "f"
        )
        if operation.is_free or not is_float:
            return None
        if type(value) is float and not cannot_fail(operation, args):
            return self._outside.derived(operation, args) if self._rules_out_error(operation, args) else None
        try:
            array = record(operation, args, keywords)
        except AlgsimpError:
            return None
        if type(array) is not LazyArray or id(array) in self._outside.known:
            return None
        return array if array.term.kind is type(value) else None

    def _rules_out_error(self, operation: Operation, args: Args) -> bool:
        """Has the script check that a square cannot overflow, which is quicker than Python's `**`."""
        if operation.name != "power" or type(args[1]) is not int or args[1] != 2:
            return False
        known = self._outside.known[id(args[0])]
        if is_safe := known.array.term.node.op == "input" and np.abs(known.value) < _SAFE_TO_SQUARE:
            self._script.require(
                f"{known.register} * {known.register} < {_SAFE_TO_SQUARE**2}", [known.register]
            )
        return bool(is_safe)

    def _stand_in(self, register: str, value: Numeric, array: LazyArray | None, is_typed: bool) -> object:
        """What the traced function gets for a scalar that the script computes into `register`.

        With `is_typed`, its type follows from those of the operands, and so needs no check.
        """
        if array is not None:
            return self._outside.know(array.term, register, value)
        if type(value) is bool:
            self._script.require(f"{register} is {value}", [register])
            return value
        return self._outside.input(register, value, is_checked=is_typed)

    def source(self, operation: Operation, args: Args, keywords: Keywords) -> tuple[str, list[str]]:
        """Python that makes a call on known arrays, and the registers that it reads."""
        reads: list[str] = []

        def register(array: LazyArray) -> str:
            reads.append(self._outside.known[id(array)].register)
            return reads[-1]

        args, keywords = trees.map_arguments(_read_only, args, keywords)
        return self._script.call(operation, args, keywords, register), reads

    def on_values(self, operation: Operation, args: Args, keywords: Keywords) -> object:
        """The real result of a call on known arrays, which it cannot change."""

        def value(x: object) -> object:
            return _read_only(self._outside.known[id(x)].value if type(x) is LazyArray else x)

        args, keywords = trees.map_arguments(value, args, keywords)
        try:
            return operation.function(*args, **keywords)
        except Exception:
            self._outside.stop(f"it raises an exception in {operation.name}, or writes to a number")


def _arrays(args: Args, keywords: Keywords) -> list[LazyArray | Array]:
    return [x for x in trees.arguments(args, keywords) if type(x) is LazyArray or type(x) is np.ndarray]


def _has_integer_dtype(array: LazyArray | Array) -> bool:
    """Whether it is a NumPy value of integers or booleans. A Python integer is not."""
    if type(array) is LazyArray:
        return not array.term.is_weak and array.term.node.dtype.kind in "biu"
    return array.dtype.kind in "biu"


def _is_scalar(value: object) -> TypeGuard[Numeric]:
    if isinstance(value, np.generic | np.ndarray):
        return not value.ndim and value.dtype.kind in "biufc"
    return type(value) in (bool, int, float, complex)


def _read_only(value: object) -> object:
    """A real array as one through which nothing can be changed. One of rank 0 is also copied."""
    if type(value) is not np.ndarray:
        return value
    return read_only(value.view() if value.ndim else value.copy())
