"""The tape: records operations on arrays as terms, and gives its handler those that it cannot record."""

from __future__ import annotations

import math
import operator
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.build import Weak
from algsimp.ir.errors import AlgsimpError
from algsimp.read.numpy.operands import ShapeOf, describe
from algsimp.read.trace import kinds, operations, terms, trees, updates
from algsimp.read.trace.arrays import LazyArray, Memory, ViewStep
from algsimp.read.trace.foreign import Aligned, Foreign, Unwrapped
from algsimp.read.trace.handler import Args, Handler, Keywords
from algsimp.read.trace.kinds import ARRAYS, ATOMS, NUMPY_SCALARS
from algsimp.read.trace.operations import ACTIVE, GETITEM, LEN, Operation
from algsimp.read.trace.terms import Term

_SPECIAL_EXPONENTS = (2, -1, 0.5)
"""For these, `**` is not `np.power`."""
_CANNOT_FAIL = ("add", "subtract", "multiply", "negative", "positive")
"""The operations that never raise between Python floats."""
_FLAT = ATOMS | ARRAYS | {LazyArray}
_TRANSPOSE, _COPY = operations.method("transpose"), operations.method("copy")
_AS_ARRAY = (operations.operation_of(np.asarray), operations.operation_of(np.asanyarray))
_EINSUM_VIEW = Operation("einsum", lambda array, text, **named: np.einsum(text, array, **named), is_view=True)


class Tape:
    """Records the array operations of one traced call."""

    def __init__(self, handler: Handler, call: Callable[..., Any]) -> None:
        self.handler = handler
        self.call = call
        """Calls a function as instrumented code would."""
        self.made: list[weakref.ref[LazyArray]] = []
        """The lazy arrays that it has made, oldest first."""

    def run(self, function: Callable[..., Any], args: Args, keywords: Keywords) -> Any:
        """Calls `function` with this tape active."""
        token = ACTIVE.set(self)
        try:
            return self.call(function, *args, **keywords)
        finally:
            ACTIVE.reset(token)

    def new(self, term: Term) -> LazyArray:
        array = LazyArray(self, term)
        self.made.append(weakref.ref(array))
        return array

    def input(self, term: Term) -> LazyArray:
        """A lazy array for memory that is the caller's."""
        array = self.new(term)
        array.memory = Memory(array, is_input=True)
        return array

    def apply(self, operation: Operation, args: Args, keywords: Keywords) -> Any:
        """The result of an operation, recorded if it can be."""
        if _FLAT.issuperset(map(type, args)) and (
            not keywords or ATOMS.issuperset(map(type, keywords.values()))
        ):
            args = leaves = [*map(self.own, args)]
        else:
            leaves = trees.leaves((tuple(args), keywords), kinds.MOST_OPERANDS)
            if not all(map(kinds.is_data, leaves)):
                return self.apply_to_objects(operation, args, keywords)
            if any(type(x) is LazyArray and (x.term is None or x.tape is not self) for x in leaves):
                args, keywords = trees.map_leaves(self.own, (tuple(args), keywords))
                leaves = [*map(self.own, leaves)]
        is_due = operation.is_creator and _size(args, operation) >= self.handler.smallest_created
        smallest = math.inf if operation.is_free else self.handler.smallest
        for leaf in leaves:
            if (kind := type(leaf)) in ARRAYS:
                if leaf.dtype.hasobject:
                    return self.apply_to_objects(operation, args, keywords)
                is_due = is_due or leaf.size >= smallest
            elif kind is LazyArray or kind is ShapeOf:
                if kind is LazyArray and leaf.wrapper is not None:
                    return self.apply_to_objects(operation, args, keywords)
                is_due = True
        if not (is_due or (operation is GETITEM and updates.is_masking(self, *args))):
            return self.handler.run(operation, args, keywords, None)
        try:
            return self.handler.record(self._record, operation, args, keywords)
        except AlgsimpError as error:
            refusal = type(error)(*error.args)  # a traceback would keep this frame's arrays alive
        return self.handler.run(operation, args, keywords, refusal)

    def apply_elementwise(self, operation: Operation, args: Args) -> Any:
        """`apply`, for an operator or a ufunc with no output given. A handler may put a quicker one here."""
        return self.apply(operation, args, {})

    def store_slice(self, array: Any, key: Any, value: Any) -> None:
        """`apply`, for `array[key] = value` with a real array, a basic index and a value that is data."""
        self.apply(operations.SETITEM, (array, key, value), {})

    def own(self, value: Any) -> Any:
        """`value`, but the real value of a lazy array that is computed or belongs to another tape."""
        if type(value) is not LazyArray:
            return value
        if value.term is None:
            return value.value
        return value if value.tape is self else value.tape.convert(value, _itself)

    def apply_to_objects(self, operation: Operation, args: Args, keywords: Keywords) -> Any:
        """An operation with an operand that is neither NumPy's nor Python's own."""
        handler = self.handler
        if (unwrapped := handler.translate(operation.function, args, keywords)) is not None:
            try:
                return self._record_unwrapped(unwrapped)
            except AlgsimpError:
                pass
        if not handler.stands_in and not (operation.is_python and not kinds.is_data(args[0])):
            unsupported = next(x for x in trees.leaves((tuple(args), keywords)) if not kinds.is_data(x))
            refusal = AlgsimpError(f"expected a number or a plain NumPy array, not {describe(unsupported)}")
            if any(type(x) is LazyArray for x in args):
                return handler.run(operation, args, keywords, refusal)
        *args, keywords = handler.expose((*args, dict(keywords)), operation.name)
        return operation.function(*args, **keywords)

    def _record_unwrapped(self, call: Unwrapped) -> Any:
        operation = operations.operation_of(call.function)
        if operation is None or operation.is_opaque:
            raise AlgsimpError("the library runs it")
        args = [self._aligned(x) if type(x) is Aligned else x for x in call.args]
        result = self.handler.record(self.lower, operation, args, call.keywords)
        if type(result) is not Term:
            raise AlgsimpError("the library runs it")
        array = self.new(result)
        array.wrapper = call.wrapper
        return array

    def _aligned(self, operand: Aligned) -> Any:
        array, order = operand.array, tuple(axis for axis in operand.axes if axis is not None)
        if order != tuple(sorted(order)):
            array = self.lower(_TRANSPOSE, (array, order), {})
        index = tuple(None if axis is None else slice(None) for axis in operand.axes)
        return self.lower(GETITEM, (array, index), {}) if None in index else array

    def lower(self, operation: Operation, args: Args, keywords: Keywords) -> Any:
        """The term of an operation's result. Masks and wrappers are ignored."""
        operand, memo = self.handler.operand, self.handler.memo

        def as_term(x: Any) -> Any:
            if (kind := type(x)) is LazyArray:
                return x.term
            if kind in ARRAYS or kind is Foreign:
                return operand(x, operation)
            return x if kind in ATOMS or trees.children(x) is None else trees.map_leaves(as_term, x)

        given = [
            operand(x, operation) if is_parameter(operation, k, x) else as_term(x) for k, x in enumerate(args)
        ]
        named = as_term(keywords) if keywords else {}
        if memo is None:
            lowered = operation if self.handler.stands_in else operations.with_fallbacks(operation)
            return terms.lower(lowered, given, named)
        key = operation, *map(terms.frozen, given), terms.frozen(named) if named else None
        if (result := memo.get(key)) is None:
            try:
                result = terms.lower(operation, given, named)
            except AlgsimpError as error:
                result = AlgsimpError(str(error))
            memo[key] = result
        if type(result) is AlgsimpError:
            raise AlgsimpError(*result.args)
        return result

    def _record(self, operation: Operation, args: Args, keywords: Keywords) -> Any:
        if operation in _AS_ARRAY and len(args) == 1 and not keywords and args[0].__class__ is np.ndarray:
            return args[0]
        if (special := updates.record(self, operation, args, keywords)) is not NotImplemented:
            return special
        mask = updates.common_mask(operation, args, keywords)
        if self.handler.stands_in:
            _check_meaning(operation, args)
        result = self.lower(operation, args, keywords)
        if self.handler.stands_in and type(result) is Term and not (operation.arity or operation.is_view):
            _check_result(operation, args, result)
        if type(result) is not Term:
            if self.handler.stands_in and any(
                type(x) is Term and x.node.operator.view for x in trees.leaves(result)
            ):
                raise AlgsimpError("its results may be views")
            items = tuple(result) if isinstance(result, ShapeOf) and _has_rank(result) else result
            return trees.map_leaves(self._result, items)
        if (
            not operation.is_elementwise
            and (same := self._alias(operation, args, keywords, result)) is not None
        ):
            return same
        array = self.new(result)
        array.mask = mask
        return array

    def _result(self, item: Any) -> Any:
        term = terms.symbolic_term(item) if type(item) is Weak else item
        return self.new(term) if type(term) is Term else item

    def _alias(self, operation: Operation, args: Args, keywords: Keywords, result: Term) -> Any:
        """The result, if NumPy's is an operand or a view of one. Else None."""
        if operation.copies(keywords) or result.kind is not np.ndarray:
            return None
        arrays = [x for x in args if type(x) is LazyArray or type(x) in ARRAYS]
        sources = [x.term if type(x) is LazyArray else self.handler.operand(x, operation) for x in arrays]
        sources = [term for term in sources if type(term) is Term and term.kind is np.ndarray]
        base = terms.views_down_from(result.node, sources)[-1]
        first = args[0] if arrays and arrays[0] is args[0] and sources else None
        if first is not None and operation.is_conversion and result.node is sources[0].node:
            return first
        is_shared = any(base is term.node for term in sources)
        if is_shared and operation.name == "einsum" and len(args) == 2 and arrays[0] is args[1]:
            operation, args, first = _EINSUM_VIEW, args[::-1], args[1]
        if operation.is_view and type(first) is LazyArray and not arrays[1:]:
            first.memory = first.memory or Memory(first)
            view = self.new(result)
            view.memory, view.path = first.memory, (*first.path, ViewStep(operation, args[1:], keywords))
            view.memory.members.append(weakref.ref(view))
            return view
        if self.handler.stands_in and (is_shared or (operation.is_view and arrays)):
            raise AlgsimpError("its result may be a view")
        return None

    # What code that the tape does not see can do to a lazy array

    def use(self, operation: Operation, args: Args, keywords: Keywords) -> Any:
        if ACTIVE.get() is self:
            return self.apply(operation, args, keywords)
        args, keywords = trees.map_leaves(_real, (tuple(args), keywords))
        return operation.function(*args, **keywords)

    def convert(self, array: LazyArray, function: Callable[[Any], Any]) -> Any:
        return function(array.value) if array.term is None else self.handler.convert(array, function)

    def attribute(self, array: LazyArray, name: str) -> Any:
        if array.term is None or array.wrapper is not None:
            member = kinds.class_attribute(array.__class__, name)
            if array.term is not None and callable(member) and self.handler.fuses(member):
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
        return 1 if name == "ndim" and array.mask else self.use(operations.attribute(name), (array,), {})

    def rows(self, array: LazyArray) -> Iterator[Any]:
        if array.term is not None and array.wrapper is None:
            iter(array.term.sample)  # a scalar raises NumPy's own error
            length = operator.index(self.use(LEN, (array,), {}))
            if array.term is not None and self.handler.unrolls(length):
                return _rows(array, length)
        return iter(_real(array))  # type: ignore[no-any-return]


def _rows(array: Any, length: int) -> Iterator[Any]:
    for k in range(length):
        yield array[k]


kinds.SAFE_GENERATORS[id(_rows.__code__)] = _rows


def _itself(value: Any) -> Any:
    return value


_itself.__name__ = "this use"


def _real(value: Any) -> Any:
    return value.tape.convert(value, _itself) if type(value) is LazyArray else value


def _has_rank(shape: ShapeOf) -> bool:
    return shapes.has_rank(shape.like.shape)


def _size(args: Args, creator: Operation) -> float:
    """The number of elements in the array that a call such as `np.zeros(shape)` makes."""
    shape = args[0] if args and type(args[0]) in (tuple, list) else args[:1]
    if not all(issubclass(type(extent), int | np.integer) for extent in shape):
        return 0
    size = math.prod(map(int, shape))
    return size * size if creator.name in ("eye", "identity") else size


def is_parameter(operation: Operation, position: int, value: Any) -> bool:
    """Whether an operand is a number that the operation treats alike whatever its value."""
    kind = type(value)
    if not operation.is_elementwise or kind is bool:
        return False
    if kind is not float and kind is not int:
        return kind in NUMPY_SCALARS
    if position and operation.name == "power" and value in _SPECIAL_EXPONENTS:
        return False
    return kind is float or bool(operation.arity)


def cannot_fail(operation: Operation, args: Args) -> bool:
    """Whether Python's arithmetic on these numbers is float arithmetic that raises for no value."""
    is_float = any(isinstance(x, float) for x in args) and all(isinstance(x, int | float) for x in args)
    is_scaling = operation.name == "divide" and type(args[1]) is not LazyArray and args[1] != 0
    return is_float and (operation.name in _CANNOT_FAIL or is_scaling)


def _check_meaning(operation: Operation, args: Args) -> None:
    """Refuses the calls whose lowering has NumPy's values, but not all of its behaviour."""
    if operation.is_opaque or operation.lowering is None:
        raise AlgsimpError("it has no fused form")
    if operation.is_python and not any(isinstance(x, np.ndarray) for x in args):
        is_numpys = operation.arity and any(isinstance(x, np.generic) for x in args)
        is_sequence = any(type(x) in (list, tuple) for x in args)
        if is_sequence or not (is_numpys or operation.name == "float" or cannot_fail(operation, args)):
            raise AlgsimpError("Python computes with its own numbers")
    updates.check_exponent(operation, args)
    if (operation is _COPY or operation.name.endswith("_like")) and args and not updates.in_c_order(args[0]):
        raise AlgsimpError("only NumPy knows the result's memory order")


def _check_result(operation: Operation, args: Args, result: Term) -> None:
    """Refuses the calls at which NumPy may warn of something other than a floating-point error."""
    if not args or (type(args[0]) is not LazyArray and type(args[0]) not in ARRAYS):
        return
    operand = args[0].term.node if type(args[0]) is LazyArray else args[0]
    if operation.is_conversion and operand.dtype.kind == "c" and result.node.dtype.kind != "c":
        raise AlgsimpError("it drops an imaginary part")
    if 0 in operand.shape and len(result.node.shape) < len(operand.shape):
        raise AlgsimpError("it reduces an empty array")
