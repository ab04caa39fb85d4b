"""In-place updates and boolean masks, recorded as selects."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from algsimp.ir import build, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import BOOL, Node
from algsimp.read.numpy import operands
from algsimp.read.trace import trees
from algsimp.read.trace.arrays import LazyArray, current
from algsimp.read.trace.handler import Args, Handler, Keywords
from algsimp.read.trace.kinds import ARRAYS, NUMPY_SCALARS
from algsimp.read.trace.operations import BINARY, GETITEM, IN_PLACE, SETITEM, Operation, operation_of
from algsimp.read.trace.terms import Layout, Positions, Term, has_c_strides


class Recorder(Protocol):
    """What this module needs of the tape."""

    handler: Handler

    def new(self, term: Term) -> LazyArray: ...
    def apply(self, operation: Operation, args: Args, keywords: Keywords) -> Any: ...
    def lower(self, operation: Operation, args: Args, keywords: Keywords) -> Any: ...


def _stored(old: Node, new: Any, where: Any = None) -> Node:
    """The contents of `old` after `new` is written to it, at the places that `where` selects."""
    value = operands.operand(new)
    casting: Any = "same_kind" if old.dtype.kind in "fc" else "safe"  # NumPy may refuse to narrow an integer
    if not (np.can_cast(build.common_dtype([old, value]), old.dtype, casting) or _is_literal(value, old)):
        raise AlgsimpError(f"the new values cannot update an array of {old.dtype}")
    node = build.cast(value, old.dtype)
    if where is not None:
        if (condition := operands.array(where)).dtype != BOOL:
            raise AlgsimpError("a mask must be boolean")
        node = build.apply("where", condition, node, old)
    if shapes.broadcast(old.shape, node.shape) != old.shape:
        raise AlgsimpError("the result does not have the shape of the array that it updates")
    return build.broadcast_like(node, old)


def _is_literal(value: Any, old: Node) -> bool:
    """Whether it is a number that assignment converts, such as the 1 in `flags[mask] = 1`."""
    return type(value) is int and value in (0, 1) and old.dtype == BOOL


def _internal(name: str, lower: Callable[..., Node]) -> Operation:
    """An operation that only the tape applies. Its result is of the type of its first operand."""
    return Operation(name, lambda first, *_: first, lambda args, _: lower(*args), is_elementwise=True)


_SAME_ELEMENTS = ("array", "asanyarray", "asarray", "astype", "copy", "full_like", "ones_like", "zeros_like")
_STORE = _internal("assignment", _stored)
_TRUTH = _internal("mask", lambda x: build.cast(operands.array(x), BOOL))
_ITSELF = _internal("mask", operands.array)
_ALL: Any = operation_of(np.all)
_ARITHMETIC = {in_place: BINARY[symbol] for symbol, in_place in IN_PLACE.items()}


def record(tape: Recorder, operation: Operation, args: Args, keywords: Keywords) -> Any:
    """The result of an update or of a masked read. NotImplemented for any other operation."""
    if operation in _ARITHMETIC:
        if not isinstance(args[0], np.ndarray):
            return tape.apply(_ARITHMETIC[operation], args, {})
        return _update(tape, args[0], _ARITHMETIC[operation], args, {})
    if operation.name in ("nonzero", "where") and len(args) == 1 and not keywords:
        return _positions(tape, args[0])
    if operation.is_elementwise:
        if operation.arity and len(args) == operation.arity + 1 and not operation.is_python:
            args, keywords = args[:-1], {**keywords, "out": args[-1]}
        if keywords and (out := keywords.get("out")) is not None:
            rest = {name: value for name, value in keywords.items() if name != "out"}
            return _update(tape, out[0] if type(out) is tuple else out, operation, args, rest)
    elif operation is GETITEM and _mask_in(key := _as_mask(tape, args[1])) is not None:
        return _select(tape, *_narrowed(tape, args[0], key))
    elif operation is SETITEM:
        return _assign(tape, args[0], _as_mask(tape, args[1]), args[2])
    elif operation.function is np.extract and len(args) == 2:
        return _select(tape, args[1], args[0])
    elif operation.function in (np.place, np.putmask) and len(args) == 3 and _shape(args[0]):
        if not np.can_cast(np.result_type(*map(_sample, args[::2])), _sample(args[0]).dtype):
            raise AlgsimpError("the values cannot be cast safely")
        target, mask, values = args
        is_packed = operation.function is np.place
        if is_packed and _shape(values) == _shape(target) and tape.apply(_ALL, (mask,), {}):
            is_packed = False  # there is a value for each element, and each is selected
        return _assign_where(tape, current(target), current(mask), current(values), is_packed)
    elif operation.function is np.copyto and len(args) == 2 and keywords.keys() <= {"where"}:
        _update(tape, args[0], _ITSELF, args[1:], keywords)
        return None
    return NotImplemented


def is_masking(tape: Recorder, array: Any, key: Any) -> bool:
    """Whether `array[key]` reads enough of a real array through a mask to be worth recording."""
    return (mask := _mask_in(key)) is not None and mask.size >= tape.handler.smallest


def common_mask(operation: Operation, args: Args, keywords: Keywords) -> Term | None:
    """The mask through which an operation's operands were all read, if any was."""
    given = [*args, *keywords.values()]
    masks = [x.mask for x in trees.leaves(given) if type(x) is LazyArray and x.mask is not None]
    if not masks:
        return None
    keeps_elements = operation.is_elementwise or (
        operation.name in _SAME_ELEMENTS and _shape(given[0]) is None
    )
    if not keeps_elements or not all(_fits_mask(x, masks[0]) for x in given):
        raise AlgsimpError("it needs the number of elements that a mask selects: use np.where")
    return masks[0]


def _fits_mask(value: Any, mask: Term) -> bool:
    """Whether it is one number, or was read through `mask`."""
    if type(value) is LazyArray and value.mask is not None:
        return value.mask.node is mask.node and type(value.term) is not Positions
    return type(value) not in (list, tuple, range) and _shape(value) in ((), (1,))


def _shape(value: Any) -> shapes.Shape | None:
    """The value's shape. None for an array that was read through a mask, whose length is unknown."""
    if type(value) is LazyArray:
        shape: shapes.Shape = value.term.node.shape
        return None if value.mask else shape
    return (len(value),) if type(value) in (list, tuple) else np.shape(value)


def _sample(value: Any) -> Any:
    """A real value of the same type and dtype."""
    if type(value) is LazyArray:
        return value.term.sample
    return value if type(value) in (int, float) else np.asarray(value)


def _mask_in(key: Any) -> Any:
    """The boolean array that leads an index, if there is one."""
    first = key[0] if type(key) is tuple and key else key
    if type(first) is LazyArray:
        return first if first.term.node.dtype == BOOL and first.term.node.shape else None
    return first if type(first) is np.ndarray and first.dtype == BOOL and first.ndim else None


def _positions(tape: Recorder, mask: Any) -> tuple[LazyArray, ...]:
    term = _mask_term(tape, mask, mask)
    arrays = tuple([tape.new(Positions(term, axis)) for axis in range(operands.rank(term.node))])
    for array in arrays:
        array.mask = term
    return arrays


def _as_mask(tape: Recorder, key: Any) -> Any:
    """The index, or the mask itself if the index is all of that mask's `np.nonzero`."""
    parts = key if type(key) is tuple else (key,)
    if not parts or not all(type(x) is LazyArray and type(x.term) is Positions for x in parts):
        return key
    mask = parts[0].mask
    are_all = [x.term.axis for x in parts if x.mask is mask] == [*range(len(mask.node.shape))]
    return tape.new(mask) if are_all and len(parts) == len(mask.node.shape) else key


def _narrowed(tape: Recorder, array: Any, key: Any) -> tuple[Any, Any]:
    """`array[mask, 2]` as the view `array[..., 2]` and the mask."""
    mask, *rest = key if type(key) is tuple else (key,)
    if not all(type(entry) is int for entry in rest) or (shape := _shape(mask)) is None:
        raise AlgsimpError("only a mask and integers can make up an index: use np.where")
    return tape.apply(GETITEM, (array, (*[slice(None)] * len(shape), *rest)), {}) if rest else array, mask


def _mask_term(tape: Recorder, mask: Any, array: Any) -> Term:
    if not isinstance(array, np.ndarray) or not _shape(mask) or _shape(mask) != _shape(array):
        raise AlgsimpError("a mask must have the shape of its array: use np.where")
    term: Term = tape.lower(_TRUTH, (mask,), {})
    return term


def _select(tape: Recorder, array: Any, mask: Any) -> LazyArray:
    term = _mask_term(tape, mask, array)
    if type(array) is not LazyArray and (type(array) is not np.ndarray or not array.dtype.isnative):
        raise AlgsimpError("the array is not a plain one")
    selected = tape.new(tape.lower(_ITSELF, (array,), {}))
    selected.mask = term
    return selected


def _assign(tape: Recorder, target: Any, key: Any, value: Any) -> None:
    if _mask_in(key) is not None:
        if type(key) is tuple and type(target) is LazyArray and tape.handler.stands_in:
            target = tape.handler.convert(target, np.asarray)
        return _assign_where(tape, *_narrowed(tape, target, key), value, is_packed=True)
    is_whole = key is ... or (type(key) is slice and bool(_shape(target)) and _is_whole(key))
    if not is_whole or _shape(value) is None:
        raise AlgsimpError("only a mask or the whole array can be assigned to: use np.where")
    _check_private(tape, target)
    return _replace(target, tape.lower(_STORE, (target, value), {}))


def _is_whole(key: slice) -> bool:
    return key.start is None and key.stop is None and key.step is None


def _assign_where(tape: Recorder, target: Any, mask: Any, value: Any, is_packed: bool) -> None:
    """Records a write of `value` to the elements of `target` that `mask` selects.

    With `is_packed`, `value` has one element for each that the mask selects.
    """
    term = _mask_term(tape, mask, target)
    is_in_place = _shape(value) == _shape(target) and not is_packed
    if not (is_in_place or (_fits_mask(value, term) and (is_packed or _shape(value) is not None))):
        raise AlgsimpError("the values must be one number, or be read through the same mask: use np.where")
    if type(target) is LazyArray:
        _check_private(tape, target)
        _replace(target, tape.lower(_STORE, (target, value, term), {}))
    elif (
        type(value) is LazyArray and value.mask and tape.handler.stands_in and _has_distinct_elements(target)
    ):
        updated = tape.handler.convert(tape.new(tape.lower(_STORE, (target, value, term), {})), np.asarray)
        tape.handler.run(SETITEM, (target, ..., updated), {}, None)
    else:
        _check_private(tape, target)


def _has_distinct_elements(array: Any) -> bool:
    """Whether each element has memory of its own, so that writing back the unchanged ones is harmless."""
    return type(array) is np.ndarray and array.flags.writeable and 0 not in array.strides


def _update(tape: Recorder, target: Any, operation: Operation, args: Args, keywords: Keywords) -> Any:
    """`operation(*args, out=target)`, perhaps with `where=`."""
    _check_private(tape, target)
    where = keywords.get("where", True)
    rest = {name: value for name, value in keywords.items() if name != "where"}
    result = tape.handler.record(lambda *call: _checked(tape, target, where, *call), operation, args, rest)
    _replace(target, tape.lower(_STORE, (target, result) if where is True else (target, result, where), {}))
    return target


def _checked(
    tape: Recorder, target: Any, where: Any, operation: Operation, args: Args, keywords: Keywords
) -> Any:
    mask = common_mask(operation, [target, where, *args], keywords)
    if mask is not target.mask and target.mask is None:
        raise AlgsimpError("it needs the number of elements that a mask selects: use np.where")
    if tape.handler.stands_in:
        check_exponent(operation, args)
    return tape.lower(operation, args, keywords)


def check_exponent(operation: Operation, args: Args) -> None:
    """An integer to a negative power is an error, which a kernel would not raise."""
    is_unknown = operation.name == "power" and type(args[-1]) in ARRAYS | NUMPY_SCALARS | {LazyArray}
    if is_unknown and np.result_type(*map(_sample, args)).kind in "biu":
        raise AlgsimpError("a negative integer exponent raises an error")


def in_c_order(value: Any) -> bool:
    """Whether an array that NumPy makes like this one is sure to be in C order."""
    if type(value) is LazyArray:
        return value.term.in_c_order or value.mask is not None or len(value.term.node.shape) < 2
    return type(value) not in ARRAYS or has_c_strides(value)


def _check_private(tape: Recorder, target: Any) -> None:
    if type(target) is not LazyArray or (target.memory and target.memory.is_input):
        raise AlgsimpError("an argument or a captured array cannot be updated in place")
    if target.term.kind is not np.ndarray:
        raise AlgsimpError("a scalar cannot be updated in place")
    if tape.handler.stands_in and not in_c_order(target):
        raise AlgsimpError("an update must keep the array's memory order")
    if not target.stands_alone():
        raise AlgsimpError("an array cannot be updated in place while it shares its memory with a view")


def _replace(target: LazyArray, term: Term) -> None:
    is_alike = term.kind is np.ndarray and term.layout == target.term.layout
    target.term = term if is_alike else _as_array(term, target.term.layout)


@functools.lru_cache(maxsize=256)
def _as_array(term: Term, layout: Layout) -> Term:
    return Term(term.node, np.ndarray, term.inputs, layout)
