"""The hooks for operators, attributes and loops. `instrument.Hooks` says what each takes and gives."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeGuard, cast

import numpy as np

from algsimp.read.trace import kinds, operations, trees
from algsimp.read.trace.arrays import LazyArray, current, sample
from algsimp.read.trace.bytecode.instrument import Hook
from algsimp.read.trace.bytecode.statements import Statement
from algsimp.read.trace.handler import Transparent
from algsimp.read.trace.kinds import ARRAYS, ATOMS, CONTAINERS
from algsimp.read.trace.operations import GETITEM, NO_KEYWORDS, SETITEM, Args, Operation
from algsimp.read.trace.tape import Index, Tape, active_tape

_SEQUENCES = frozenset((tuple, list, dict, str, range))
_BUILT_IN = ATOMS | CONTAINERS
_OPERANDS = ARRAYS | {LazyArray}
_STORED = ATOMS | _OPERANDS
_BASIC = frozenset((int, types.NoneType, types.EllipsisType))
_TYPES = frozenset((type, types.UnionType, types.NoneType))
_getitem, _setitem = GETITEM.function, SETITEM.function


def _binary(operation: Operation) -> Hook:
    function, is_elementwise = operation.function, operation.is_elementwise

    def hook(left: object, right: object) -> object:
        if (type(left) in ATOMS and type(right) in ATOMS) or (tape := active_tape()) is None:
            return function(left, right)
        if type(left) in _OPERANDS or type(right) in _OPERANDS:
            if is_elementwise:
                return tape.apply_elementwise(operation, (left, right))
            return tape.apply(operation, (left, right), NO_KEYWORDS)
        return _between_objects(tape, operation, left, right)

    return hook


def _between_objects(tape: Tape, operation: Operation, left: object, right: object) -> object:
    """An operator with no array for an operand."""
    moves_items = (
        operation.name in ("add", "multiply", "bitwise_or") and {type(left), type(right)} <= _BUILT_IN
    )
    joins_types = operation.name == "bitwise_or" and {type(left), type(right)} <= _TYPES
    if not (moves_items or joins_types):
        if not (kinds.holds_only_data(left) and kinds.holds_only_data(right)):
            return tape.apply_to_objects(operation, (left, right), {})
        if kinds.holds_computed((left, right)):
            left, right = tape.handler.expose((left, right), operation.name)
    return operation.function(left, right)


def _unary(operation: Operation) -> Hook:
    def hook(operand: object) -> object:
        if type(operand) in ATOMS or (tape := active_tape()) is None:
            return operation.function(operand)
        return tape.apply_elementwise(operation, (operand,))

    return hook


def _in_place(operation: Operation, out_of_place: Hook) -> Hook:
    def hook(target: object, other: object) -> object:
        if type(target) in ATOMS or type(target) is tuple:
            return out_of_place(target, other)
        if (tape := active_tape()) is None:
            return operation.function(target, other)
        if type(target) in CONTAINERS and can_merge(target, other):
            tape.handler.stores_item(target)
            if type(target) is not list or operation.name != "+=":
                tape.handler.drops(target)
            return operation.function(target, other)
        if type(target := current(target)) in ATOMS:
            return out_of_place(target, other)
        if type(target) in _OPERANDS:
            return tape.apply(operation, (target, other), NO_KEYWORDS)
        return operation.function(*tape.handler.expose((target, other), operation.name))

    return hook


def can_merge(container: object, items: object) -> bool:
    """Whether adding these items to a built-in container runs no code that the tape does not see."""
    if type(container) is list or type(items) in (dict, set, frozenset):  # nothing is hashed
        return kinds.is_passive(items)
    return kinds.holds_only_data(items)


def _is_basic(key: object) -> TypeGuard[Index]:
    """Whether an index has only integers, None, `...` and slices. A lazy bound is computed when read."""
    for entry in key if type(key) is tuple else (key,):
        if type(entry) is slice:
            if not _STORED.issuperset((type(entry.start), type(entry.stop), type(entry.step))):
                return False
        elif type(entry) not in _BASIC:
            return False
    return True


def _subscript(owner: object, key: object) -> object:
    if type(owner) is LazyArray and not owner.is_pending:
        owner = owner.value
    if type(owner) is np.ndarray and (type(key) is int or _is_basic(key)):
        return owner[key]
    if (tape := active_tape()) is None:
        return _getitem(owner, key)
    kind = type(owner)
    if kind in _SEQUENCES or (kind not in _OPERANDS and trees.children(owner) is not None):
        if type(key) in ATOMS or kinds.holds_only_data(key):
            return _getitem(owner, key)
    elif kind in _OPERANDS or kinds.is_data(owner):
        return tape.apply(GETITEM, (owner, key), NO_KEYWORDS)
    return _getitem(*tape.handler.expose((owner, key), "indexing"))


def store_item(value: object, owner: object, key: object) -> None:
    if type(owner) is LazyArray and not owner.is_pending:
        owner = owner.value
    if (tape := active_tape()) is None:
        _setitem(owner, key, value)
    elif (
        type(owner) is np.ndarray and type(value) in _STORED and _is_basic(key) and not owner.dtype.hasobject
    ):
        tape.store_slice(owner, key, value)
    elif type(owner) in _OPERANDS:
        tape.apply(SETITEM, (owner, key, value), NO_KEYWORDS)
    elif (
        type(owner) in (dict, list)
        and kinds.holds_only_data(key)
        and (type(key) is not slice or kinds.is_passive(value))
    ):
        if type(key) is not int and type(key) is not str:
            tape.handler.stores_item(owner)
        elif type(value) not in ATOMS:
            tape.handler.stores_item(owner, key)
        if type(old := held_item(owner, key)) not in ATOMS:
            tape.handler.drops(old)
        _setitem(owner, key, value)
    else:
        _setitem(*tape.handler.expose((owner, key, value), SETITEM.name))


def held_item(container: object, key: object) -> object:
    """What a list or a dict holds at a key that is data. None if the key is missing or of the wrong type."""
    try:
        return _getitem(container, key)
    except (LookupError, TypeError, ValueError):
        return None


def statement(values: Args, statement: Statement) -> bool:
    return (tape := active_tape()) is not None and tape.handler.executes(statement, values)


def _contains(item: object, container: object) -> bool:
    is_hashed = type(container) in (dict, set, frozenset, str) and kinds.is_data(item)
    return bool((operations.CONTAINS.function if is_hashed else _search)(item, container))


def _is(left: object, right: object) -> bool:
    if (tape := active_tape()) is None:
        return left is right
    if LazyArray in (type(left), type(right)) and left.__class__ is right.__class__ is np.bool_:
        return bool(left) is bool(right)  # NumPy has one object for each truth value
    return tape.handler.is_same(current(left), current(right))


_search = _binary(operations.CONTAINS)
OPERATORS: dict[str, Hook] = {symbol: _binary(operation) for symbol, operation in operations.BINARY.items()}
OPERATORS |= {f"{symbol}=": _in_place(x, OPERATORS[symbol]) for symbol, x in operations.IN_PLACE.items()}
OPERATORS |= {f"{symbol}x": _unary(operation) for symbol, operation in operations.UNARY.items()}
OPERATORS |= {"[]": _subscript, "in": _contains, "not in": lambda *pair: not _contains(*pair)}
OPERATORS |= {"is": _is, "is not": lambda left, right: not _is(left, right)}


def load_attribute(owner: object, name: str) -> object:
    kind = type(owner)
    if kind in _BUILT_IN or kind is np.ndarray or (tape := active_tape()) is None:
        return getattr(owner, name)
    if kind is types.ModuleType:
        return tape.handler.attribute(owner, name)
    if type(owner) is LazyArray:
        return owner.tape.attribute(owner, name) if owner.is_pending else load_attribute(owner.value, name)
    member = kinds.class_attribute(cast(type, owner) if issubclass(kind, type) else kind, name)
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


def _is_python_descriptor(member: object, method: str) -> bool:
    kind = type(member)
    is_common = member is None or kind is types.FunctionType or issubclass(kind, Transparent)
    return not is_common and kinds.is_written_in_python(kind, method)


def before_store_attribute(value: object, owner: object, name: str) -> tuple[object, object]:
    if (tape := active_tape()) is not None:
        kind = owner.__class__ if type(owner) is LazyArray else type(owner)
        member = kinds.class_attribute(kind, name)
        if member is None and (kind is np.ndarray or kind in ATOMS):  # it raises AttributeError
            owner = sample(owner)
        elif _stores_plainly(kind, member) and type(owner) is kind:
            tape.handler.stores_attribute(owner, name)
        else:
            owner, value = tape.handler.expose((owner, value), f"setting {name}")
            if type(owner) is LazyArray:
                owner = tape.convert(owner, setattr)
    return owner, value


def _stores_plainly(kind: type, member: object) -> bool:
    """Whether setting the attribute only puts the value in the object's dict or slot."""
    setter = kinds.class_attribute(kind, "__setattr__")
    is_slot = type(member) is types.MemberDescriptorType and kind.__module__ != "builtins"
    is_ordinary = setter in (object.__setattr__, types.SimpleNamespace.__setattr__)
    return is_ordinary and (is_slot or not hasattr(type(member), "__set__"))


def load_special(manager: object, name: str) -> object:
    kind = type(manager := current(manager))
    if (member := kinds.class_attribute(kind, name)) is None:
        raise TypeError(f"{kind.__name__!r} object does not support the context manager protocol")
    before_use(manager)
    return bind(member, manager, kind) if (bind := getattr(type(member), "__get__", None)) else member


def before_store_global(value: object, name: str) -> object:
    if (tape := active_tape()) is not None:
        tape.handler.stores_attribute(sys._getframe(1).f_globals, name)
    return value


def before_iteration(iterable: object) -> object:
    if (tape := active_tape()) is None or kinds.is_passive(iterable := current(iterable)):
        return iterable
    (iterable,) = tape.handler.expose((iterable,), "iteration")
    return _exposing(iter(cast("Iterable[object]", iterable)))


def _exposing(iterator: Iterator[object]) -> Iterator[object]:
    """The items of an iterator that may do anything, such as refill a buffer, at each step."""
    for item in iterator:
        after_call(item)
        try:
            yield item
        except GeneratorExit:  # the loop was left early, as if the function had only called `next`
            if (tape := active_tape()) is not None:
                tape.handler.expose((iterator,), next)
            raise
        before_effect(None)


kinds.SAFE_GENERATORS[id(_exposing.__code__)] = _exposing


def after_call(result: object) -> None:
    if type(result) not in _STORED and (tape := active_tape()) is not None:
        tape.handler.receives(result)


def before_use(value: object) -> object:
    if (tape := active_tape()) is None or type(value) is np.errstate or kinds.is_passive(value):
        return value
    return tape.handler.expose((value,), type(value))[0]


def before_truth(value: object) -> None:
    if type(value) not in _STORED:
        _before_special([value], ("__bool__", "__len__"))


def before_hash(value: object) -> None:
    if type(value) not in ATOMS:
        _before_special(trees.leaves(value, kinds.MOST_OPERANDS), ("__hash__", "__eq__"))


def _before_special(values: Args, methods: Sequence[str]) -> None:
    """Python is about to call one of these special methods of each value."""
    if (tape := active_tape()) is None:
        return
    for kind in {*map(type, values)} - _BUILT_IN - _OPERANDS:
        if kind.__module__ != "builtins" and any(tape.handler.overrides(kind, name) for name in methods):
            tape.handler.expose((), f"{kind.__name__}.{methods[0]}")


def before_effect(_: None) -> None:
    if (tape := active_tape()) is not None:
        tape.handler.expose((), "this statement")


def before_report(value: object) -> None:
    if (tape := active_tape()) is not None:
        tape.handler.reports()
        if not kinds.holds_only_data(value):
            tape.handler.expose((), type(value))


def before_last_store(_: None) -> None:
    if (tape := active_tape()) is not None:
        tape.handler.nears_return(sys._getframe(1))


def before_loop(loop: object) -> None:
    if (tape := active_tape()) is not None:
        tape.handler.enters(loop)


def before_repeat(loop: object) -> bool:
    return (tape := active_tape()) is not None and tape.handler.repeats(loop)
