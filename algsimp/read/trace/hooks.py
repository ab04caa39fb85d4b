"""What instrumented code calls for operators, attributes and loops. Each shows them to the active tape."""

from __future__ import annotations

import operator
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from algsimp.read.trace import kinds, operations, trees
from algsimp.read.trace.arrays import LazyArray, current
from algsimp.read.trace.bytecode.instrument import Hook
from algsimp.read.trace.bytecode.statements import Statement
from algsimp.read.trace.handler import Transparent
from algsimp.read.trace.kinds import ARRAYS, ATOMS, CONTAINERS
from algsimp.read.trace.operations import ACTIVE, GETITEM, SETITEM, Operation
from algsimp.read.trace.tape import Tape

_SEQUENCES = frozenset((tuple, list, dict, str, range))
_BUILT_IN = ATOMS | CONTAINERS
_OPERANDS = ARRAYS | {LazyArray}
_STORED = ATOMS | _OPERANDS
_BASIC = frozenset((int, slice, types.NoneType, types.EllipsisType))
_TYPES = frozenset((type, types.UnionType, types.NoneType))
_NO_KEYWORDS: dict[str, Any] = {}


def _binary(operation: Operation) -> Hook:
    function, is_elementwise = operation.function, operation.is_elementwise

    def hook(left: Any, right: Any) -> Any:
        if (type(left) in ATOMS and type(right) in ATOMS) or (tape := ACTIVE.get()) is None:
            return function(left, right)
        if type(left) in _OPERANDS or type(right) in _OPERANDS:
            if is_elementwise:
                return tape.apply_elementwise(operation, (left, right))
            return tape.apply(operation, (left, right), _NO_KEYWORDS)
        return _between_objects(tape, operation, left, right)

    return hook


def _between_objects(tape: Tape, operation: Operation, left: Any, right: Any) -> Any:
    """An operator with no array for an operand."""
    moves_items = (
        operation.name in ("add", "multiply", "bitwise_or") and {type(left), type(right)} <= _BUILT_IN
    )
    joins_types = operation.name == "bitwise_or" and {type(left), type(right)} <= _TYPES
    if not (moves_items or joins_types):
        if not (kinds.holds_only_data(left) and kinds.holds_only_data(right)):
            return tape.apply_to_objects(operation, (left, right), {})
        if tape.made and kinds.holds_computed((left, right)):
            left, right = tape.handler.expose((left, right), operation.name)
    return operation.function(left, right)


def _unary(operation: Operation) -> Hook:
    def hook(operand: Any) -> Any:
        if type(operand) in ATOMS or (tape := ACTIVE.get()) is None:
            return operation.function(operand)
        return tape.apply_elementwise(operation, (operand,))

    return hook


def _in_place(operation: Operation, out_of_place: Hook) -> Hook:
    def hook(target: Any, other: Any) -> Any:
        if type(target) in ATOMS or type(target) is tuple:
            return out_of_place(target, other)
        if (tape := ACTIVE.get()) is None:
            return operation.function(target, other)
        if type(target) in CONTAINERS and kinds.is_passive(other):
            tape.handler.stores_item(target)
            return operation.function(target, other)
        if type(target := current(target)) in ATOMS:
            return out_of_place(target, other)
        if type(target) in _OPERANDS:
            return tape.apply(operation, (target, other), _NO_KEYWORDS)
        return operation.function(*tape.handler.expose((target, other), operation.name))

    return hook


def _subscript(owner: Any, key: Any) -> Any:
    if (kind := type(owner)) is LazyArray and owner.term is None:
        kind = type(owner := owner.value)
    # A lazy bound of a slice is computed when NumPy reads it.
    if kind is np.ndarray and (
        _BASIC.issuperset(map(type, key)) if type(key) is tuple else type(key) in _BASIC
    ):
        return owner[key]
    if (tape := ACTIVE.get()) is None:
        return owner[key]
    if kind in _SEQUENCES or (kind not in _OPERANDS and trees.children(owner) is not None):
        if type(key) in ATOMS or kinds.holds_only_data(key):
            return owner[key]
    elif kind in _OPERANDS or kinds.is_data(owner):
        return tape.apply(GETITEM, (owner, key), _NO_KEYWORDS)
    return operator.getitem(*tape.handler.expose((owner, key), "indexing"))


def store_item(value: Any, owner: Any, key: Any) -> None:
    if (kind := type(owner)) is LazyArray and owner.term is None:
        kind = type(owner := owner.value)
    if (tape := ACTIVE.get()) is None:
        owner[key] = value
    elif kind in _OPERANDS:
        is_basic = _BASIC.issuperset(map(type, key)) if type(key) is tuple else type(key) in _BASIC
        if is_basic and kind is np.ndarray and type(value) in _STORED and not owner.dtype.hasobject:
            tape.store_slice(owner, key, value)
        else:
            tape.apply(SETITEM, (owner, key, value), _NO_KEYWORDS)
    elif (
        kind in (dict, list)
        and kinds.holds_only_data(key)
        and (type(key) is not slice or kinds.is_passive(value))
    ):
        if type(key) not in (int, str):
            tape.handler.stores_item(owner)
        elif type(value) not in ATOMS:
            tape.handler.stores_item(owner, key)
        owner[key] = value
    else:
        operator.setitem(*tape.handler.expose((owner, key, value), SETITEM.name))


def statement(values: tuple[Any, ...], statement: Statement) -> bool:
    return (tape := ACTIVE.get()) is not None and tape.handler.does(statement, values)


def _contains(item: Any, container: Any) -> bool:
    is_hashed = type(container) in (dict, set, frozenset, str) and kinds.is_data(item)
    return item in container if is_hashed else bool(_search(item, container))


def _is(left: Any, right: Any) -> bool:
    if (tape := ACTIVE.get()) is None:
        return left is right
    if LazyArray in (type(left), type(right)) and left.__class__ is right.__class__ is np.bool_:
        return bool(left) is bool(right)  # NumPy has one object for each truth value
    is_same: bool = tape.handler.is_same(current(left), current(right))
    return is_same


_search = _binary(operations.CONTAINS)
OPERATORS: dict[str, Hook] = {symbol: _binary(operation) for symbol, operation in operations.BINARY.items()}
OPERATORS |= {f"{symbol}=": _in_place(x, OPERATORS[symbol]) for symbol, x in operations.IN_PLACE.items()}
OPERATORS |= {f"{symbol}x": _unary(operation) for symbol, operation in operations.UNARY.items()}
OPERATORS |= {"[]": _subscript, "in": _contains, "not in": lambda *pair: not _contains(*pair)}
OPERATORS |= {"is": _is, "is not": lambda left, right: not _is(left, right)}


def load_attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind in _BUILT_IN or kind is np.ndarray or (tape := ACTIVE.get()) is None:
        return getattr(owner, name)
    if kind is types.ModuleType:
        return tape.handler.attribute(owner, name)
    if kind is LazyArray:
        return load_attribute(owner.value, name) if owner.term is None else owner.tape.attribute(owner, name)
    member = kinds.class_attribute(owner if issubclass(kind, type) else kind, name)
    is_custom = kinds.is_written_in_python(kind, "__getattribute__") or (
        (member is None or type(member) is property)
        and kinds.is_written_in_python(kind, "__getattr__")
        and name not in getattr(owner, "__dict__", ())
    )
    if not is_custom and type(member) is property and member.fget and not issubclass(kind, type):
        return tape.call(tape.handler.class_member(kind, f"{name}.fget", member.fget), owner)
    if is_custom or _is_python_descriptor(member, "__get__"):
        tape.handler.expose((), f"the attribute {name}")
    return tape.handler.attribute(owner, name)


def _is_python_descriptor(member: Any, method: str) -> bool:
    kind = type(member)
    is_common = member is None or kind is types.FunctionType or issubclass(kind, Transparent)
    return not is_common and kinds.is_written_in_python(kind, method)


def before_store_attribute(value: Any, owner: Any, name: str) -> tuple[Any, Any]:
    if (tape := ACTIVE.get()) is not None:
        kind = owner.__class__ if type(owner) is LazyArray else type(owner)
        member = kinds.class_attribute(kind, name)
        if member is None and (kind is np.ndarray or kind in ATOMS):  # it raises AttributeError
            owner = owner.term.sample if type(current(owner)) is LazyArray else current(owner)
        elif _stores_plainly(kind, member) and type(owner) is kind:
            tape.handler.stores_attribute(owner, name)
        else:
            owner, value = tape.handler.expose((owner, value), f"setting {name}")
            if type(owner) is LazyArray:
                owner = tape.convert(owner, setattr)
    return owner, value


def _stores_plainly(kind: type, member: Any) -> bool:
    """Whether setting the attribute only puts the value in the object's dict or slot."""
    setter = kinds.class_attribute(kind, "__setattr__")
    is_slot = type(member) is types.MemberDescriptorType and kind.__module__ != "builtins"
    is_ordinary = setter in (object.__setattr__, types.SimpleNamespace.__setattr__)
    return is_ordinary and (is_slot or not hasattr(type(member), "__set__"))


def load_special(manager: Any, name: str) -> Any:
    kind = type(manager := current(manager))
    if (member := kinds.class_attribute(kind, name)) is None:
        raise TypeError(f"{kind.__name__!r} object does not support the context manager protocol")
    before_use(manager)
    return member.__get__(manager, kind) if hasattr(type(member), "__get__") else member


def before_store_global(value: Any, name: str) -> Any:
    if (tape := ACTIVE.get()) is not None:
        tape.handler.stores_attribute(sys._getframe(1).f_globals, name)
    return value


def before_iteration(iterable: Any) -> Any:
    if (tape := ACTIVE.get()) is None or kinds.is_passive(iterable := current(iterable)):
        return iterable
    (iterable,) = tape.handler.expose((iterable,), "iteration")
    return _exposing(iter(iterable))


def _exposing(iterator: Iterator[Any]) -> Iterator[Any]:
    """The items of an iterator that may do anything at each step, such as refill a buffer."""
    for item in iterator:
        yield item
        before_effect(None)


kinds.SAFE_GENERATORS[id(_exposing.__code__)] = _exposing


def before_use(value: Any) -> Any:
    if (tape := ACTIVE.get()) is None or type(value) is np.errstate or kinds.is_passive(value):
        return value
    return tape.handler.expose((value,), type(value))[0]


def before_effect(_: None) -> None:
    if (tape := ACTIVE.get()) is not None:
        tape.handler.expose((), "this statement")


def before_report(_: None) -> None:
    if (tape := ACTIVE.get()) is not None:
        tape.handler.reports()


def before_last_store(_: None) -> None:
    if (tape := ACTIVE.get()) is not None:
        tape.handler.nears_return(sys._getframe(1))


def before_loop(loop: object) -> None:
    if (tape := ACTIVE.get()) is not None:
        tape.handler.loops.pop(loop, None)


def before_repeat(loop: object) -> None:
    if (tape := ACTIVE.get()) is not None:
        tape.handler.repeats(loop)
