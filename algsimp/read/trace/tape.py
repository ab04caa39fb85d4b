"""The tape: records operations on arrays as terms, and gives its handler those that it cannot record."""

from __future__ import annotations

import contextlib
import math
import operator
import types
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar, cast

import numpy as np

from algsimp.ir import scalars, shapes
from algsimp.ir.build import Weak
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Array
from algsimp.read.numpy.operands import ShapeOf, describe
from algsimp.read.trace import fidelity, kinds, operations, terms, trees, updates
from algsimp.read.trace.arrays import LazyArray, Memory, ViewStep, lazy_among
from algsimp.read.trace.foreign import Aligned, Foreign, Unwrapped
from algsimp.read.trace.handler import Handler
from algsimp.read.trace.kinds import ARRAYS, ATOMS
from algsimp.read.trace.operations import ACTIVE, GETITEM, LEN, Args, Function, Keywords, Operation
from algsimp.read.trace.terms import Term

T = TypeVar("T")
Index = int | slice | types.EllipsisType | None | tuple[int | slice | types.EllipsisType | None, ...]
"""An index that gives a view or one element."""

_FLAT = ATOMS | ARRAYS | {LazyArray}
_TRANSPOSE = operations.method("transpose")
_AS_ARRAY = (operations.operation_of(np.asarray), operations.operation_of(np.asanyarray))
_EINSUM_VIEW = Operation("einsum", lambda array, text, **named: np.einsum(text, array, **named), is_view=True)

active_tape = cast("Callable[[], Tape | None]", ACTIVE.get)
"""Gives the tape of the call that this thread is tracing, or None."""


class Tape:
    """Records the array operations of one traced call."""

    def __init__(self, handler: Handler, call: Function) -> None:
        self.handler = handler
        self.call = call
        """Calls a function as instrumented code would."""
        self.made: list[weakref.ref[LazyArray]] = []
        """The lazy arrays that it has made, oldest first."""

    def run(self, function: object, args: Args, keywords: Keywords) -> object:
        """Calls `function` with this tape active."""
        token = ACTIVE.set(self)
        try:
            return self.call(function, *args, **keywords)
        finally:
            ACTIVE.reset(token)

    def new(self, term: Term) -> LazyArray:
        """A pending array for a term."""
        array = LazyArray(self, term)
        self.made.append(weakref.ref(array))
        return array

    def input(self, term: Term) -> LazyArray:
        """A lazy array for memory that is the caller's."""
        array = self.new(term)
        array.memory = Memory(array, is_input=True)
        return array

    def apply(self, operation: Operation, args: Args, keywords: Keywords) -> object:
        """The result of an operation, recorded if it can be."""
        if _FLAT.issuperset(map(type, args)) and (
            not keywords or ATOMS.issuperset(map(type, keywords.values()))
        ):
            args = leaves = [*map(self.own, args)]
        else:
            leaves = trees.arguments(args, keywords, kinds.MOST_OPERANDS)
            if not all(map(kinds.is_data, leaves)):
                return self.apply_to_objects(operation, args, keywords)
            if any(not x.is_pending or x.tape is not self for x in lazy_among(leaves)):
                args, keywords = trees.map_arguments(self.own, args, keywords)
                leaves = [*map(self.own, leaves)]
        is_due = operation.is_creator and _created_size(operation, args) >= self.handler.smallest_created
        smallest = math.inf if operation.is_free else self.handler.smallest
        for leaf in leaves:
            if type(leaf) is LazyArray:
                if leaf.wrapper is not None:
                    return self.apply_to_objects(operation, args, keywords)
                is_due = True
            elif kinds.is_array(leaf):
                if leaf.dtype.hasobject:
                    return self.apply_to_objects(operation, args, keywords)
                is_due = is_due or leaf.size >= smallest
            elif type(leaf) is ShapeOf:
                is_due = True
        if not (is_due or (operation is GETITEM and updates.is_large_mask(self, args[1]))):
            return self.handler.run(operation, args, keywords, None)
        try:
            return self.handler.record(self._record, operation, args, keywords)
        except AlgsimpError as error:
            refusal = type(error)(*error.args)  # a traceback would keep this frame's arrays alive
        return self.handler.run(operation, args, keywords, refusal)

    def apply_elementwise(self, operation: Operation, args: Args) -> object:
        """`apply`, for an operator or a ufunc with no output given. A handler may put a quicker one here."""
        return self.apply(operation, args, {})

    def store_slice(self, array: Array, key: Index, value: object) -> None:
        """`apply`, for `array[key] = value` with a real array, a basic index and a value that is data."""
        self.apply(operations.SETITEM, (array, key, value), {})

    def own(self, value: object) -> object:
        """`value`, but the real value of a lazy array that is computed or belongs to another tape."""
        if type(value) is not LazyArray:
            return value
        if not value.is_pending:
            return value.value
        return value if value.tape is self else _real(value)

    def apply_to_objects(self, operation: Operation, args: Args, keywords: Keywords) -> object:
        """An operation with an operand that is neither NumPy's nor Python's own."""
        handler = self.handler
        if (unwrapped := handler.translate(operation.function, args, keywords)) is not None:
            with contextlib.suppress(AlgsimpError):
                return self._record_unwrapped(unwrapped)
        if not handler.stands_in and not (operation.is_python and not kinds.is_data(args[0])):
            unsupported = next(x for x in trees.arguments(args, keywords) if not kinds.is_data(x))
            refusal = AlgsimpError(f"expected a number or a plain NumPy array, not {describe(unsupported)}")
            if lazy_among(args):
                return handler.run(operation, args, keywords, refusal)
        args, keywords = handler.expose_arguments(args, keywords, operation.name)
        return operation.function(*args, **keywords)

    def _record_unwrapped(self, call: Unwrapped) -> LazyArray:
        operation = operations.operation_of(call.function)
        if operation is None or operation.is_opaque:
            raise AlgsimpError("the library runs it")
        results = []
        for given in call.parts or [call.args]:
            args = [self._aligned(x) if type(x) is Aligned else x for x in given]
            results.append(_as_term(self.handler.record(self.lower, operation, args, call.keywords)))
        array = self.new(results[0])
        array.wrapper, array.parts = call.wrapper, results if call.parts else ()
        return array

    def _aligned(self, operand: Aligned) -> object:
        array, order = operand.array, tuple(axis for axis in operand.axes if axis is not None)
        if order != tuple(sorted(order)):
            array = self.lower(_TRANSPOSE, (array, order), {})
        index = tuple(None if axis is None else slice(None) for axis in operand.axes)
        return self.lower(GETITEM, (array, index), {}) if None in index else array

    def term(self, operation: Operation, args: Args, keywords: Keywords) -> Term:
        """`lower`, for an operation that gives one array."""
        return _as_term(self.lower(operation, args, keywords))

    def lower(self, operation: Operation, args: Args, keywords: Keywords) -> object:
        """An operation's result, with a term for each array. Masks and wrappers are ignored."""
        operand, memo = self.handler.operand, self.handler.memo

        def as_term(x: object) -> object:
            if type(x) is LazyArray:
                return x.term
            if (kind := type(x)) in ARRAYS or kind is Foreign:
                return operand(x, operation)
            return x if kind in ATOMS or trees.children(x) is None else trees.map_leaves(as_term, x)

        given = [
            operand(x, operation) if fidelity.is_parameter(operation, k, x) else as_term(x)
            for k, x in enumerate(args)
        ]
        named = {name: as_term(x) for name, x in keywords.items()}
        if not self.handler.stands_in:
            return terms.lower(operations.with_fallbacks(operation), given, named)
        if memo is None:
            return fidelity.lower(operation, given, named)
        key = operation, *map(terms.frozen, given), terms.frozen(named) if named else None
        if (result := memo.get(key)) is None:
            try:
                result = fidelity.lower(operation, given, named)
            except AlgsimpError as error:
                result = AlgsimpError(str(error))
            memo[key] = result
        if type(result) is AlgsimpError:
            raise AlgsimpError(*result.args)
        return result

    def _record(self, operation: Operation, args: Args, keywords: Keywords) -> object:
        """An operation's result, with a lazy array for each array. `AlgsimpError` says why there is none."""
        if operation in _AS_ARRAY and len(args) == 1 and not keywords and self._is_array(args[0]):
            return args[0]
        if (special := updates.record(self, operation, args, keywords)) is not NotImplemented:
            return special
        mask = updates.common_mask(operation, args, keywords)
        if self.handler.stands_in:
            fidelity.check_call(operation, args)
        result = self.lower(operation, args, keywords)
        if self.handler.stands_in:
            fidelity.check_result(operation, args, result)
        if type(result) is not Term:
            if isinstance(result, ShapeOf) and shapes.has_rank(result.like.shape):
                result = tuple(result)
            return trees.map_leaves(self._result, result)
        if (
            not operation.is_elementwise
            and (same := self._alias(operation, args, keywords, result)) is not None
        ):
            return same
        array = self.new(result)
        array.mask = mask
        return array

    def _is_array(self, value: object) -> bool:
        """Whether it is sure to be a plain array. Under `simplify`, an input may be passed as a scalar."""
        if type(value) is LazyArray and not self.handler.stands_in:
            return scalars.form_of(value.term.node) is scalars.Form.ARRAY
        return value.__class__ is np.ndarray

    def _result(self, item: object) -> object:
        term = terms.symbolic_term(item) if type(item) is Weak else item
        return self.new(term) if type(term) is Term else item

    def _alias(self, operation: Operation, args: Args, keywords: Keywords, result: Term) -> object | None:
        """The result, if NumPy's is an operand or a view of one. Else None."""
        if operation.copies(keywords) or result.kind is not np.ndarray:
            return None
        arrays = [x for x in args if type(x) is LazyArray or type(x) in ARRAYS]
        operands = [x.term if type(x) is LazyArray else self.handler.operand(x, operation) for x in arrays]
        sources = [term for term in operands if type(term) is Term and term.kind is np.ndarray]
        base = terms.view_base(result.node, sources)
        first = args[0] if arrays and arrays[0] is args[0] and sources else None
        if first is not None and operation.is_conversion and result.node is sources[0].node:
            return first
        is_shared = any(base is term.node for term in sources)
        if is_shared and operation.name == "einsum" and len(args) == 2 and arrays[0] is args[1]:
            operation, args, first = _EINSUM_VIEW, args[::-1], args[1]
        if operation.is_view and type(first) is LazyArray and not arrays[1:]:
            first.memory = first.memory or Memory(first)
            return self._view(first.memory, result, (*first.path, ViewStep(operation, args[1:], keywords)))
        has_memory = operation.is_read_only or any(isinstance(x, np.ndarray) for x in arrays)
        if self.handler.stands_in and (is_shared or (operation.is_view and arrays and has_memory)):
            raise AlgsimpError("its result may be a view")
        return None

    def _view(self, memory: Memory, term: Term, path: tuple[ViewStep, ...]) -> LazyArray:
        view = self.new(term)
        view.memory, view.path = memory, path
        memory.members.append(weakref.ref(view))
        return view

    # What code that the tape does not see can do to a lazy array

    def use(self, operation: Operation, args: Args, keywords: Keywords) -> object:
        """Applies an operation: through the tape during its call, and else to real values."""
        if ACTIVE.get() is self:
            return operation(*args, **keywords)
        args, keywords = trees.map_arguments(_real, args, keywords)
        return operation.function(*args, **keywords)

    def convert(self, array: LazyArray, function: Callable[..., T]) -> T:
        """`function` of the array's real value."""
        return self.handler.convert(array, function) if array.is_pending else function(array.value)

    def attribute(self, array: LazyArray, name: str) -> object:
        """An attribute of a lazy array, which is computed only if the attribute needs its values."""
        if not array.is_pending or array.wrapper is not None:
            member = kinds.class_attribute(array.__class__, name)
            if array.is_pending and callable(member) and self.handler.fuses(member):
                return types.MethodType(member, array)
            return getattr(_real(array), name)
        member = getattr(array.term.kind, name, None)
        if member is None or name == "__class__":
            return getattr(array.term.sample, name)
        if callable(member):
            return types.MethodType(operations.method(name), array)
        if name in ("dtype", "itemsize") and not array.term.is_weak:
            return getattr(array.term.sample, name)
        if name in ("shape", "size", "ndim") and self.handler.has_values and array.mask is None:
            return getattr(array.term.sample, name)
        if name in ("base", "strides") and array.memory and self.handler.has_values:
            _real(self._view(array.memory, array.memory.term, ()))  # these tell of the whole buffer
        return 1 if name == "ndim" and array.mask else self.use(operations.attribute(name), (array,), {})

    def length(self, array: LazyArray) -> int:
        length = self.use(LEN, (array,), {})
        return length if type(length) is int else self.convert(cast(LazyArray, length), operator.index)

    def rows(self, array: LazyArray) -> Iterator[object]:
        """Iterates over a lazy array. Its rows stay lazy if the handler unrolls so many."""
        if array.is_pending and array.wrapper is None:
            _iterate(array.term.sample)  # a scalar raises NumPy's own error
            length = self.length(array)
            if array.is_pending and self.handler.unrolls(length):
                return _rows(array, length)
        return _iterate(_real(array))


_iterate: Callable[..., Iterator[object]] = iter


def _rows(array: LazyArray, length: int) -> Iterator[object]:
    for k in range(length):
        yield array.tape.use(GETITEM, (array, k), {})


kinds.SAFE_GENERATORS[id(_rows.__code__)] = _rows


def _itself(value: object) -> object:
    return value


_itself.__name__ = "this use"  # as the error for a missing value calls it


def _real(value: object) -> object:
    return value.tape.convert(value, _itself) if type(value) is LazyArray else value


def _as_term(result: object) -> Term:
    if not isinstance(result, Term):
        raise AlgsimpError("its result is not one array")
    return result


def _created_size(creator: Operation, args: Args) -> float:
    """The number of elements in the array that a call such as `np.zeros(shape)` makes."""
    shape = args[0] if args and (type(args[0]) is tuple or type(args[0]) is list) else args[:1]
    extents = [int(n) for n in shape if type(n) is not LazyArray and isinstance(n, int | np.integer)]
    size = math.prod(extents) if len(extents) == len(shape) else 0
    return size * size if creator.name in ("eye", "identity") else size
