"""Decides what becomes of each call in a traced function: recorded, followed, left alone or exposed."""

from __future__ import annotations

import dataclasses
import dis
import functools
import math
import operator
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from algsimp.read.numpy.operands import ShapeOf
from algsimp.read.trace import hooks, kinds, operations, substitutes, trees
from algsimp.read.trace.arrays import LazyArray, current
from algsimp.read.trace.bytecode.instrument import Hooks, instrument
from algsimp.read.trace.handler import Args, Handler, Transparent, package_of
from algsimp.read.trace.kinds import ARRAYS, ATOMS, CONTAINERS
from algsimp.read.trace.operations import ACTIVE, Operation
from algsimp.read.trace.tape import Tape

Function = Callable[..., Any]

_MOVING = {id(f) for f in (dict, enumerate, iter, len, list, next, range, reversed, slice, tuple, zip)}
"""Built-in functions that look at containers, but not into their items."""
_COMPARING = {
    id(f) for f in (all, any, bool, complex, frozenset, max, min, repr, set, sorted, str, sum)
} | {id(math.prod), id(math.fsum)}  # fmt: skip
"""Built-in functions that also apply operators to the items."""
_MOVING_METHODS = frozenset(
    ("append", "clear", "copy", "insert", "items", "keys", "popitem", "reverse", "values")
)
_READING_METHODS = frozenset(("copy", "count", "get", "index", "items", "keys", "values"))
_SEARCHING_METHODS = frozenset(("count", "index", "remove"))
_TYPE_TESTS = {
    id(f) for f in (
        callable, isinstance, issubclass, type, np.can_cast, np.iscomplexobj, np.isrealobj, np.isscalar,
        np.result_type,
    )
}  # fmt: skip
"""Functions that read no more of an array than its type and dtype."""
_NOT_OPERATIONS: weakref.WeakSet[Function] = weakref.WeakSet()
_COMPREHENSIONS = ("<genexpr>", "<listcomp>")
_ERROR_STATE = {id(np.errstate), id(np.errstate.__enter__), id(np.errstate.__exit__)}
_STRETCHED = dataclasses.replace(operations.operation_of(np.broadcast_to), function=substitutes.stretched)  # type: ignore[type-var]


def new_tape(handler: Handler) -> Tape:
    return Tape(handler, call)


def call(function: Function, /, *args: Any, **keywords: Any) -> Any:
    """Calls `function` as instrumented code would."""
    keywords, args, function = _before_star_call((None, function, args, keywords))
    return function(*args, **keywords)


def _before_call(items: tuple[Any, ...]) -> tuple[Any, ...]:
    if (tape := ACTIVE.get()) is None:
        return items[::-1]
    at = items[0] is operator.call
    callee, args = items[at], items[at + 1 :]
    if (target := route(tape, callee, args)) is None:
        return tape.handler.expose(items, callee)[::-1]  # type: ignore[no-any-return]
    return (*args[::-1], target, operator.call) if at else (*args[::-1], target)


def _before_star_call(items: tuple[Any, ...]) -> tuple[Any, ...]:
    _, callee, args, keywords = items if len(items) == 4 else (*items, {})
    if (tape := ACTIVE.get()) is None:
        return keywords, args, callee
    args = args if type(args) is tuple else tuple(hooks.before_use(args))
    if (target := route(tape, callee, (*args, *keywords.values()))) is None:
        return tape.handler.expose((keywords, args, callee), callee)  # type: ignore[no-any-return]
    return keywords, args, target


def route(tape: Tape, callee: Any, args: Args) -> Function | None:
    """What to call in place of `callee`. None if the tape cannot see what it does.

    `args` ends with the values of the keyword arguments.
    """
    kind, key = type(callee), id(callee)
    if (special := _SPECIAL.get(key)) is not None and (target := special(tape, callee, args)) is not None:
        return target
    if (operation := operations.known(key)) is not None:
        return _for_operation(tape, operation, args)
    if kind is types.FunctionType:
        return _for_function(tape, callee, args)
    if kind is types.MethodType:
        if not tape.handler.stands_in and (operation := operations.distribution_method(callee)):
            return operation
        target = route(tape, callee.__func__, (callee.__self__, *args))
        return target and types.MethodType(target, callee.__self__)
    if kind is Operation:
        return callee  # type: ignore[no-any-return]
    if kind is types.BuiltinFunctionType and not isinstance(callee.__self__, types.ModuleType | None):
        return _for_built_in_method(tape, callee, args)
    if kind in (np.ufunc, operations.DISPATCHER, types.BuiltinFunctionType, type, type(np.dtype)) and (
        operation := operations.operation_of(callee)
    ):
        return _for_operation(tape, operation, args)
    return _for_object(tape, callee, args)


def _for_operation(tape: Tape, operation: Operation, args: Args) -> Function | None:
    if operation.is_pure and not operation.is_creator and ATOMS.issuperset(map(type, args)):
        return operation.function
    if operation.is_free and operation is not operations.GETITEM and _are_real(args):
        return operation.function
    if operation.is_opaque and tape.handler.stands_in and type(operation.function) is types.FunctionType:
        return _follow(tape, operation.function, args) or operation
    return operation


def _are_real(args: Args) -> bool:
    return (
        LazyArray not in (given := {*map(type, args)})
        and ShapeOf not in given
        and all(map(kinds.is_data, args))
    )


def _for_function(tape: Tape, function: types.FunctionType, args: Args) -> Function | None:
    package = package_of(function)
    if package in ("numpy", "scipy") and function not in _NOT_OPERATIONS:
        if operation := operations.operation_of(function):
            return _for_operation(tape, operation, args)
        _NOT_OPERATIONS.add(function)
    if function.__globals__ is vars(substitutes) or (
        package == "numpy" and function.__name__ in _COMPREHENSIONS
    ):
        return _instrumented(tape, function)
    return _follow(tape, function, args) or _for_library(tape, function)


def _follow(tape: Tape, function: types.FunctionType, args: Args) -> Function | None:
    return _instrumented(tape, function) if tape.handler.follows(function, args) else None


def _for_library(tape: Tape, function: Any) -> Function | None:
    """What to call for another library's function, so that it can be recorded on that library's arrays."""
    if not tape.handler.fuses(function):
        return None
    operation = Operation(getattr(function, "__name__", "it"), function, is_pure=False)
    return lambda *args, **keywords: tape.apply_to_objects(operation, args, keywords)


def _for_built_in_method(tape: Tape, method: Any, args: Args) -> Function | None:
    owner, name = method.__self__, method.__name__
    kind = type(owner)
    if kind in ARRAYS or kind in kinds.NUMPY_SCALARS:
        return types.MethodType(operations.method(name), owner)
    if kind is np.ufunc:
        return operations.ufunc_method(owner, name)
    if kind not in ATOMS and kind not in CONTAINERS:
        target = _for_library(tape, kinds.class_attribute(kind, name))
        return target and types.MethodType(target, owner)
    if name in ("get", "pop", "setdefault"):
        is_safe = kinds.holds_only_data(args[:1])
    elif name in ("extend", "update"):
        is_safe = all(map(kinds.is_passive, args))
    else:
        is_safe = name in _MOVING_METHODS or kinds.holds_only_data((owner, *args))
    if not is_safe:
        return None
    if name in _SEARCHING_METHODS and kinds.holds_computed((owner, args)):
        owner, *items = tape.handler.expose((owner, *args), method)
        return lambda *_: getattr(owner, name)(*items)
    if name == "append" and kind is list:
        if not ATOMS.issuperset(map(type, args)):
            tape.handler.stores_item(owner, len(owner))
    elif kind in (list, dict, set) and name not in _READING_METHODS:
        tape.handler.stores_item(owner)
    return method  # type: ignore[no-any-return]


def _for_object(tape: Tape, callee: Any, args: Args) -> Function | None:
    kind, handler = type(callee), tape.handler
    if kind is functools.partial:
        target = route(tape, callee.func, (*callee.args, *args, *callee.keywords.values()))
        return target and functools.partial(target, *callee.args, **callee.keywords)
    if kind is operations.CACHED:
        return handler.cached_call(callee)
    if issubclass(kind, Transparent):
        return (
            route(tape, handler.attribute(callee, "__wrapped__"), args) if handler.inlines(callee) else None
        )
    if kind is type:
        return callee if trees.is_named_tuple(callee) else _for_class(tape, callee, args)
    if (target := _for_library(tape, callee)) is not None:
        return target
    if type(method := kinds.class_attribute(kind, "__call__")) is types.FunctionType:
        return route(tape, types.MethodType(handler.class_member(kind, "__call__", method), callee), args)
    return None


def _for_class(tape: Tape, kind: type, args: Args) -> Function | None:
    """What to call for a class, so that its `__init__` is traced.

    None unless its instances are made by an `__init__` in Python alone.
    """
    initialize = kinds.class_attribute(kind, "__init__")
    is_empty = initialize is object.__init__ and not args
    if kinds.class_attribute(kind, "__new__") is not object.__new__ or not (
        is_empty or type(initialize) is types.FunctionType
    ):
        return None
    if (instance := tape.handler.create(kind, args)) is None:
        return None

    def create(*args: Any, **keywords: Any) -> Any:
        if not is_empty:
            call(tape.handler.class_member(kind, "__init__", initialize), instance, *args, **keywords)
        return instance

    return create


# Functions with a rule of their own. Each rule gives None to leave the call to the general ones.


def _moving(tape: Tape, callee: Function, args: Args) -> Function | None:
    if callee is len and args and type(args[0]) is LazyArray:
        return operations.LEN
    given = args[:1] if callee in (next, dict) else args
    return callee if all(map(kinds.is_passive, given)) else None


def _mapping(tape: Tape, callee: Function, args: Args) -> Function | None:
    def traced(function: Function, /, *iterables: Any, **keywords: Any) -> Any:
        return callee(kinds.TracedCall(call, function), *map(hooks.before_iteration, iterables), **keywords)

    return traced if len(args) > 1 else None


def _comparing(tape: Tape, callee: Function, args: Args) -> Function | None:
    if kinds.holds_only_data(args):
        return callee
    if callee in (bool, repr, str) or not (kinds.is_passive(args[0]) and kinds.holds_only_data(args[1:])):
        return None
    if not hasattr(args[0], "__next__"):
        return None

    def checked(item: Any) -> Any:
        return item if kinds.holds_only_data(item) else tape.handler.expose((item,), callee)[0]

    return lambda items, *rest, **keywords: callee(map(checked, items), *rest, **keywords)


def _type_test(tape: Tape, callee: Function, args: Args) -> Function | None:
    if callee is type and len(args) != 1:
        return None
    if LazyArray not in map(type, args):
        return callee if type(callee) is not operations.DISPATCHER else None
    if any(type(x) is LazyArray and x.wrapper for x in map(current, args)):
        subject = args[0].__class__
        answers: dict[object, Function] = {
            type: lambda _: subject,
            isinstance: lambda _, kinds: issubclass(subject, kinds),
        }
        return answers.get(callee)

    def sample(value: Any) -> Any:
        return value.term.sample if type(value := current(value)) is LazyArray else value

    return lambda *args, **keywords: call(callee, *map(sample, args), **keywords)


def _attribute_test(tape: Tape, callee: Function, args: Args) -> Function | None:
    def get(owner: Any, name: str, *default: Any) -> Any:
        try:
            return hooks.load_attribute(owner, name)
        except AttributeError:
            if not default:
                raise
            return default[0]

    def has(owner: Any, name: str) -> bool:
        if type(owner := current(owner)) is LazyArray and owner.wrapper is None:
            return hasattr(owner.term.sample, name) if name == "mT" else hasattr(owner.term.kind, name)
        return get(owner, name, has) is not has

    if not (2 <= len(args) <= 2 + (callee is getattr) and type(args[1]) is str):
        return None
    return get if callee is getattr else has


def _substitute(tape: Tape, callee: Function, args: Args) -> Function | None:
    smallest = tape.handler.smallest
    if any(type(x) is LazyArray or (type(x) is np.ndarray and x.size >= smallest) for x in args):
        is_plain = kinds.holds_only_data(args) and not any(type(x) is LazyArray and x.wrapper for x in args)
        if is_plain:
            return _instrumented(tape, substitutes.FOR_ARRAYS[id(callee)])
    return None


def _conditional(tape: Tape, callee: Function, args: Args) -> Function | None:
    function, can_serve = substitutes.CONDITIONAL[id(callee)]
    return _instrumented(tape, function) if can_serve(*args) else None


_SPECIAL: dict[int, Callable[[Tape, Function, Args], Function | None]] = {
    **dict.fromkeys(_MOVING, _moving),
    **dict.fromkeys(_COMPARING, _comparing),
    **dict.fromkeys(_TYPE_TESTS, _type_test),
    **dict.fromkeys(map(id, (getattr, hasattr)), _attribute_test),
    **dict.fromkeys(substitutes.FOR_ARRAYS, _substitute),
    **dict.fromkeys(substitutes.CONDITIONAL, _conditional),
    **dict.fromkeys(_ERROR_STATE, lambda tape, callee, args: callee),
    id(map): _mapping,
    id(functools.partial): lambda tape, callee, args: None if LazyArray in map(type, args) else callee,
    id(substitutes.stretched): lambda *_: _STRETCHED,
    id(substitutes.selects_any): lambda tape, *_: None if tape.handler.has_values else lambda _: True,
}


# Instrumented copies of functions

_HOOKS = Hooks(
    hooks.OPERATORS, hooks.store_item, hooks.statement, hooks.load_attribute,
    hooks.before_store_attribute, hooks.load_special,
    _before_call, _before_star_call, hooks.before_store_global, hooks.before_iteration, hooks.before_use,
    hooks.before_effect, hooks.before_report, hooks.before_last_store, hooks.before_loop,
    hooks.before_repeat,
)  # fmt: skip


class _Copy(NamedTuple):
    original: weakref.ref[types.CodeType]
    code: types.CodeType | None
    writes_cells: bool


_COPIES: dict[int, _Copy] = {}
"""By the `id` of the original code, which unlike its hash is quick and tells files apart."""


def _copy_of(code: types.CodeType) -> _Copy:
    key, copy = id(code), instrument(code, _HOOKS)

    def forget(_: object, copies: Any = _COPIES, safe: Any = kinds.SAFE_GENERATORS) -> None:
        safe.pop(id(copies.pop(key).code), None)

    stores = (
        [x.argval for x in dis.get_instructions(code) if x.opname == "STORE_DEREF"]
        if code.co_freevars
        else []
    )
    found = _COPIES.setdefault(
        key, _Copy(weakref.ref(code, forget), copy, any(x in code.co_freevars for x in stores))
    )
    if found.code is not None:
        kinds.SAFE_GENERATORS[id(found.code)] = None
    return found


def _instrumented(tape: Tape, function: types.FunctionType) -> Function | None:
    _, code, writes_cells = _COPIES.get(id(function.__code__)) or _copy_of(function.__code__)
    if code is None:
        return None
    scope, closure, defaults, keyword_defaults = tape.handler.scope(function, writes_cells)
    copy = types.FunctionType(code, scope, None, defaults, closure)
    copy.__kwdefaults__ = keyword_defaults
    return copy
