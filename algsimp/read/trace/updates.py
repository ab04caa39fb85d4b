"""In-place updates and boolean masks, recorded as selects and joins."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Literal, Protocol, TypeGuard

import numpy as np

from algsimp.ir import build, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import BOOL, Node
from algsimp.read.numpy import operands
from algsimp.read.numpy.channels import with_channels
from algsimp.read.trace import kinds, trees
from algsimp.read.trace.arrays import LazyArray, Memory, ViewStep, current, lazy_among, sample
from algsimp.read.trace.handler import Handler
from algsimp.read.trace.layouts import Strides
from algsimp.read.trace.operations import (
    BINARY,
    GETITEM,
    IN_PLACE,
    SETITEM,
    Args,
    Keywords,
    Operation,
    operation_for,
)
from algsimp.read.trace.terms import Positions, Term, symbolic_term

_UNKNOWN_LENGTH = "it needs the number of elements that a mask selects: use np.where"


class Recorder(Protocol):
    """What this module needs of the tape."""

    handler: Handler

    def new(self, term: Term) -> LazyArray: ...
    def apply(self, operation: Operation, args: Args, keywords: Keywords) -> object: ...
    def term(self, operation: Operation, args: Args, keywords: Keywords) -> Term: ...


def _stored(old: Node, new: object, where: object = None) -> Node:
    """The contents of `old` after `new` is written to it, at the places that `where` selects."""
    value = operands.operand(new)
    # NumPy may refuse to narrow an integer.
    casting: Literal["same_kind", "safe"] = "same_kind" if old.dtype.kind in "fc" else "safe"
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


def _is_literal(value: object, old: Node) -> bool:
    """Whether it is a number that assignment converts, such as the 1 in `flags[mask] = 1`."""
    return type(value) is int and value in (0, 1) and old.dtype == BOOL


def _internal(name: str, lower: Callable[..., Node]) -> Operation:
    """An operation that only the tape applies. Its result is of the type of its first operand."""
    return Operation(name, lambda first, *_: first, lambda args, _: lower(*args), is_elementwise=True)


_SAME_ELEMENTS = ("array", "asanyarray", "asarray", "astype", "copy", "full_like", "ones_like", "zeros_like")
_STORE = _internal("assignment", _stored)
_TRUTH = _internal("mask", lambda x: build.cast(operands.array(x), BOOL))
_ITSELF = _internal("mask", operands.array)
_SPLICE = dataclasses.replace(_internal("assignment", with_channels), is_elementwise=False)
_ALL, _COUNT, _WHERE = operation_for(np.all), operation_for(np.count_nonzero), operation_for(np.where)
_ARITHMETIC = {in_place: BINARY[symbol] for symbol, in_place in IN_PLACE.items()}


def record(tape: Recorder, operation: Operation, args: Args, keywords: Keywords) -> object:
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
        return _select(tape, *_without_integers(tape, args[0], key))
    elif operation is SETITEM:
        _assign(tape, args[0], _as_mask(tape, args[1]), args[2])
        return None
    elif operation.name in ("all", "any") and len(args) == 1 and not keywords and _is_selection(args[0]):
        return _test_selection(tape, operation, args[0])
    elif operation.name in ("len", "size") and len(args) == 1 and not (keywords or tape.handler.has_values):
        return _count(tape, args[0])
    elif operation.name == "fill" and len(args) == 2 and _shape(args[1]) == ():
        _assign(tape, args[0], ..., args[1])
        return None
    elif operation.function is np.extract and len(args) == 2:
        return _select(tape, args[1], args[0])
    elif operation.function in (np.place, np.putmask) and len(args) == 3 and _shape(args[0]):
        _place(tape, args[0], args[1], args[2], is_packed=operation.function is np.place)
        return None
    elif operation.function is np.copyto and len(args) == 2 and keywords.keys() <= {"where"}:
        _update(tape, args[0], _ITSELF, args[1:], keywords)
        return None
    return NotImplemented


def is_large_mask(tape: Recorder, key: object) -> bool:
    """Whether an index is a real mask with enough elements that reading through it is worth recording."""
    return kinds.is_array(mask := _mask_in(key)) and mask.size >= tape.handler.smallest


def common_mask(operation: Operation, args: Args, keywords: Keywords) -> Term | None:
    """The mask through which an operation's operands were all read, if any was."""
    masks = [x.mask for x in lazy_among(trees.arguments(args, keywords)) if x.mask is not None]
    if not masks:
        return None
    given = [*args, *keywords.values()]
    keeps_elements = operation.is_elementwise or (
        operation.name in _SAME_ELEMENTS and _shape(given[0]) is None
    )
    if not keeps_elements or not all(_fits_mask(x, masks[0]) for x in given):
        raise AlgsimpError(_UNKNOWN_LENGTH)
    return masks[0]


def _fits_mask(value: object, mask: Term) -> bool:
    """Whether it is one number, or was read through `mask`."""
    if type(value) is LazyArray and value.mask is not None:
        return value.mask.node is mask.node and type(value.term) is not Positions
    return type(value) not in (list, tuple, range) and _shape(value) in ((), (1,))


def _shape(value: object) -> shapes.Shape | None:
    """The value's shape. None for an array that was read through a mask, whose length is unknown."""
    if type(value) is LazyArray:
        return None if value.mask else value.term.node.shape
    return (len(value),) if type(value) is list or type(value) is tuple else np.asarray(value).shape


def _is_selection(value: object) -> TypeGuard[LazyArray]:
    """Whether it was read through a mask."""
    return type(value) is LazyArray and value.mask is not None and type(value.term) is not Positions


def _test_selection(tape: Recorder, test: Operation, selection: LazyArray) -> LazyArray:
    """`any` or `all` of what a mask selects. The other elements count as the value that changes nothing."""
    truths = tape.term(_TRUTH, (selection,), {})
    return tape.new(
        tape.term(test, (tape.term(_WHERE, (selection.mask, truths, test.name == "all"), {}),), {})
    )


def _count(tape: Recorder, array: object) -> object:
    """The length of what a mask selects, as a Python integer. NotImplemented for any other array."""
    if type(array) is not LazyArray or array.mask is None:
        return NotImplemented
    count = tape.term(_COUNT, (array.mask,), {})
    return tape.new(symbolic_term(build.Weak(count.node), count.inputs))


def _mask_in(key: object) -> object | None:
    """The boolean array that leads an index, if there is one."""
    first = key[0] if type(key) is tuple and key else key
    if type(first) is LazyArray:
        return first if first.term.node.dtype == BOOL and first.term.node.shape else None
    return first if type(first) is np.ndarray and first.dtype == BOOL and first.ndim else None


def _positions(tape: Recorder, mask: object) -> tuple[LazyArray, ...]:
    """The result of `np.nonzero(mask)`."""
    term = _mask_term(tape, mask, mask)
    arrays = tuple([tape.new(Positions(term, axis)) for axis in range(operands.rank(term.node))])
    for array in arrays:
        array.mask = term
    return arrays


def _as_mask(tape: Recorder, key: object) -> object:
    """The index, or the mask itself if the index is all of that mask's `np.nonzero`."""
    parts = key if type(key) is tuple else (key,)
    if not parts or type(parts[0]) is not LazyArray or (mask := parts[0].mask) is None:
        return key
    axes = [x.term.axis for x in lazy_among(parts) if type(x.term) is Positions and x.mask is mask]
    return tape.new(mask) if len(axes) == len(parts) and axes == [*range(len(mask.node.shape))] else key


def _without_integers(tape: Recorder, array: object, key: object) -> tuple[object, object]:
    """`array[mask, 2]` as the view `array[..., 2]` and the mask."""
    mask, *rest = key if type(key) is tuple else (key,)
    if not all(type(entry) is int for entry in rest) or (shape := _shape(mask)) is None:
        raise AlgsimpError("only a mask and integers can make up an index: use np.where")
    return tape.apply(GETITEM, (array, (*[slice(None)] * len(shape), *rest)), {}) if rest else array, mask


def _mask_term(tape: Recorder, mask: object, array: object) -> Term:
    if not isinstance(array, np.ndarray) or not _shape(mask) or _shape(mask) != _shape(array):
        raise AlgsimpError("a mask must have the shape of its array: use np.where")
    return tape.term(_TRUTH, (mask,), {})


def _select(tape: Recorder, array: object, mask: object) -> LazyArray:
    """The result of `array[mask]`."""
    term = _mask_term(tape, mask, array)
    if type(array) is not LazyArray and (type(array) is not np.ndarray or not array.dtype.isnative):
        raise AlgsimpError("the array is not a plain one")
    selected = tape.new(tape.term(_ITSELF, (array,), {}))
    selected.mask = term
    return selected


def _assign(tape: Recorder, target: object, key: object, value: object) -> None:
    """Records `target[key] = value`."""
    if _mask_in(key) is not None:
        if type(key) is tuple and type(target) is LazyArray and tape.handler.stands_in:
            target = tape.handler.convert(target, np.asarray)
        return _assign_where(tape, *_without_integers(tape, target, key), value, is_packed=True)
    if _shape(value) is None:
        raise AlgsimpError(_UNKNOWN_LENGTH)
    array = _updatable(target)
    if key is ... or (type(key) is slice and _shape(array) and _is_whole(key)):
        return _replace(tape, array, tape.term(_STORE, (array, value), {}))
    if array.mask is not None or not all(map(_is_basic, trees.leaves(key))):
        raise AlgsimpError("only a mask, channels or the whole array can be assigned to: use np.where")
    old = tape.term(GETITEM, (array, key), {})
    if (new := tape.term(_STORE, (old, value), {})).node is not old.node:  # else it ends `x[key] += y`
        _replace(tape, array, _spliced(tape, array.term, key, new))
    return None


def _is_basic(entry: object) -> bool:
    return entry is None or entry is ... or type(entry) is int


def _spliced(tape: Recorder, whole: Term, key: object, part: Term) -> Term:
    """`whole`, with `part` in place of `whole[key]`."""
    if not whole.in_c_order or whole.has_gaps:
        raise AlgsimpError("only the channels of an array in C order can be assigned to")
    return tape.term(_SPLICE, (whole, key, part), {})


def _is_whole(key: slice) -> bool:
    return key.start is None and key.stop is None and key.step is None


def _place(tape: Recorder, target: object, mask: object, values: object, is_packed: bool) -> None:
    """Records `np.place`, or without `is_packed` `np.putmask`."""
    old, new = np.asarray(sample(target)), sample(values)
    common = np.result_type(old, new if type(new) is int or type(new) is float else np.asarray(new))
    if not np.can_cast(common, old.dtype):
        raise AlgsimpError("the values cannot be cast safely")
    if is_packed and _shape(values) == _shape(target) and tape.apply(_ALL, (mask,), {}):
        is_packed = False  # there is a value for each element, and each is selected
    _assign_where(tape, current(target), current(mask), current(values), is_packed)


def _assign_where(tape: Recorder, target: object, mask: object, value: object, is_packed: bool) -> None:
    """Records a write of `value` to the elements of `target` that `mask` selects.

    With `is_packed`, `value` has one element for each that the mask selects.
    """
    term = _mask_term(tape, mask, target)
    is_in_place = _shape(value) == _shape(target) and not is_packed
    if not (is_in_place or (_fits_mask(value, term) and (is_packed or _shape(value) is not None))):
        raise AlgsimpError("the values must be one number, or be read through the same mask: use np.where")
    if type(value) is LazyArray and value.mask and tape.handler.stands_in and _has_distinct_elements(target):
        updated = tape.handler.convert(tape.new(tape.term(_STORE, (target, value, term), {})), np.asarray)
        tape.handler.run(SETITEM, (target, ..., updated), {}, None)
    else:
        _replace(tape, _updatable(target), tape.term(_STORE, (target, value, term), {}))


def _has_distinct_elements(array: object) -> bool:
    """Whether it is a real array whose elements each have their own memory, and can be written back."""
    return type(array) is np.ndarray and array.flags.writeable and 0 not in array.strides


def _update(
    tape: Recorder, target: object, operation: Operation, args: Args, keywords: Keywords
) -> LazyArray:
    """Records `operation(*args, out=target)`, perhaps with `where=`."""
    array, where = _updatable(target), keywords.get("where", True)
    rest = {name: value for name, value in keywords.items() if name != "where"}
    if common_mask(operation, [array, where, *args], rest) is not None and array.mask is None:
        raise AlgsimpError(_UNKNOWN_LENGTH)
    result = tape.handler.record(tape.term, operation, args, rest)
    stored = (array, result) if where is True else (array, result, where)
    _replace(tape, array, tape.term(_STORE, stored, {}))
    return array


def _updatable(target: object) -> LazyArray:
    """The target of an update. Raises `AlgsimpError` if the tape cannot change all that shares its memory."""
    if type(target) is not LazyArray or (target.memory and target.memory.is_input):
        raise AlgsimpError("an argument or a captured array cannot be updated in place")
    if target.term.kind is not np.ndarray:
        raise AlgsimpError("a scalar cannot be updated in place")
    if not target.detach() and (len(target.path) > 1 or not _is_only_indexed(target.memory)):
        raise AlgsimpError("an array cannot be updated in place while it shares its memory with a view")
    return target


def _is_only_indexed(memory: Memory | None) -> bool:
    """Whether all its views are sure to be views. A reshape may copy, and so may `x[0]` at unknown rank."""
    if memory is None or not shapes.has_rank(memory.term.node.shape):
        return False
    return all(step.operation is GETITEM for array in memory.arrays() for step in array.path)


def _replace(tape: Recorder, target: LazyArray, term: Term) -> None:
    """Gives an array new contents, which all that shares its memory then shows. It keeps its layout."""
    if (memory := target.memory) is None:
        target.term = _laid_out_as(term, target.term)
        return
    if target.path:
        term = _spliced(tape, memory.term, target.path[0].args[0], term)
    whole = _laid_out_as(term, memory.term)
    changed = [(array, _viewed(tape, whole, array.path)) for array in memory.arrays()]
    memory.term = whole
    for array, own in changed:
        array.term = own


def _viewed(tape: Recorder, term: Term, path: Sequence[ViewStep]) -> Term:
    for step in path:
        term = tape.term(step.operation, (term, *step.args), step.keywords)
    return term


def _laid_out_as(term: Term, old: Term) -> Term:
    is_alike = term.kind is np.ndarray and term.strides == old.strides
    return term if is_alike else _as_array(term, old.strides)


@functools.lru_cache(maxsize=256)
def _as_array(term: Term, strides: Strides | None) -> Term:
    return Term(term.node, np.ndarray, term.inputs, strides)
