"""Decides what becomes of each call in a traced function: recorded, followed, left alone or exposed."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import types
import typing
import weakref
from collections.abc import Callable, Iterable
from typing import NamedTuple, cast

import numpy as np

from algsimp.read.numpy.operands import ShapeOf
from algsimp.read.trace import hooks, kinds, operations, substitutes, trees
from algsimp.read.trace.arrays import LazyArray, current, lazy_among, sample
from algsimp.read.trace.bytecode.instrument import Hooks, instrument
from algsimp.read.trace.bytecode.traits import catches_exceptions, writes_cells
from algsimp.read.trace.handler import Handler, Transparent, is_library, package_of
from algsimp.read.trace.kinds import ARRAYS, ATOMS, CONTAINERS
from algsimp.read.trace.operations import Args, Function, Keywords, Operation
from algsimp.read.trace.tape import Tape, active_tape

_MOVING = {id(f) for f in (enumerate, iter, len, list, next, range, reversed, slice, tuple, zip)}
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
_STRETCHED = dataclasses.replace(operations.operation_for(np.broadcast_to), function=substitutes.stretched)


def new_tape(handler: Handler) -> Tape:
    return Tape(handler, call)


def call(function: Function, /, *args: object, **keywords: object) -> object:
    """Calls `function` as instrumented code would."""
    named, given, function = _before_star_call((None, function, args, keywords))
    return function(*given, **named)


def _before_call(items: tuple[Function, ...]) -> Args:
    """Takes a callee and its arguments, perhaps after `operator.call`. Gives the ones to use, reversed."""
    if (tape := active_tape()) is None:
        return items[::-1]
    at = items[0] is operator.call
    callee, args = items[at], items[at + 1 :]
    if (target := route(tape, callee, args)) is None:
        return tape.handler.expose(items, callee)[::-1]
    return (*args[::-1], target, operator.call) if at else (*args[::-1], target)


_StarCall = tuple[object, Function, Iterable[object]] | tuple[object, Function, Iterable[object], Keywords]


def _before_star_call(items: _StarCall) -> tuple[Keywords, Iterable[object], Function]:
    callee, args, keywords = items[1], items[2], items[3] if len(items) == 4 else {}
    if (tape := active_tape()) is None:
        return keywords, args, callee
    args = args if type(args) is tuple else tuple(cast("Iterable[object]", hooks.before_use(args)))
    if (target := route(tape, callee, (*args, *keywords.values()))) is None:
        (real, *args), keywords = tape.handler.expose_arguments((callee, *args), keywords, callee)
        target = cast(Function, real)
    return keywords, tuple(args), target


def route(tape: Tape, callee: Function, args: Args) -> Function | None:
    """What to call in place of `callee`. None if the tape cannot see what it does.

    `args` ends with the values of the keyword arguments.
    """
    kind, key = type(callee), id(callee)
    if (special := _SPECIAL.get(key)) is not None and (target := special(tape, callee, args)) is not None:
        return target
    if (operation := operations.known(key)) is not None:
        return _for_operation(tape, operation, args)
    if type(callee) is types.FunctionType:
        return _for_function(tape, callee, args)
    if type(callee) is types.MethodType:
        if not tape.handler.stands_in and (operation := operations.distribution_method(callee)):
            return operation
        target = route(tape, callee.__func__, (callee.__self__, *args))
        return target and types.MethodType(target, callee.__self__)
    if kind is Operation:
        return callee
    if type(callee) is types.BuiltinFunctionType and not isinstance(callee.__self__, types.ModuleType | None):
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


def _for_library(tape: Tape, function: object) -> Function | None:
    """What to call for another library's function, so that it can be recorded on that library's arrays."""
    if not (callable(function) and tape.handler.fuses(function)):
        return None
    operation = Operation(getattr(function, "__name__", "it"), function, is_pure=False)
    return lambda *args, **keywords: tape.apply_to_objects(operation, args, keywords)


def _for_built_in_method(tape: Tape, method: types.BuiltinMethodType, args: Args) -> Function | None:
    owner, name = method.__self__, method.__name__
    kind = type(owner)
    if kind in ARRAYS or kind in kinds.NUMPY_SCALARS:
        return types.MethodType(operations.method(name), owner)
    if type(owner) is np.ufunc:
        return operations.ufunc_method(owner, name)
    if kind not in ATOMS and kind not in CONTAINERS:
        target = _for_library(tape, kinds.class_attribute(kind, name))
        return target and types.MethodType(target, owner)
    if name in ("get", "pop", "setdefault"):
        is_safe = kinds.holds_only_data(args[:1])
    elif name in ("extend", "update"):
        is_safe = all(hooks.can_merge(owner, x) for x in args)
    else:
        is_safe = name in _MOVING_METHODS or kinds.holds_only_data((owner, *args))
    if not is_safe:
        return None
    if name in _SEARCHING_METHODS and kinds.holds_computed((owner, args)):
        owner, *items = tape.handler.expose((owner, *args), method)
        return lambda *_: getattr(owner, name)(*items)
    if name == "append" and type(owner) is list:
        if not ATOMS.issuperset(map(type, args)):
            tape.handler.stores_item(owner, len(owner))
    elif kind in (list, dict, set) and name not in _READING_METHODS:
        tape.handler.stores_item(owner)
    return method


def _for_object(tape: Tape, callee: Function, args: Args) -> Function | None:
    kind, handler = type(callee), tape.handler
    if type(callee) is functools.partial:
        target = route(tape, callee.func, (*callee.args, *args, *callee.keywords.values()))
        return target and functools.partial(target, *callee.args, **callee.keywords)
    if kind is operations.CACHED:
        return handler.cached_call(callee)
    if isinstance(callee, Transparent):
        wrapped = handler.attribute(callee, "__wrapped__") if handler.inlines(callee) else None
        return route(tape, wrapped, args) if callable(wrapped) else None
    if type(callee) is type:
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
    is_plain = kinds.class_attribute(kind, "__new__") is object.__new__ and not hasattr(kind, "__del__")
    if not (is_plain and (is_empty or type(initialize) is types.FunctionType)):
        return None
    if (instance := tape.handler.create(kind, args)) is None:
        return None

    def create(*args: object, **keywords: object) -> object:
        if type(initialize) is types.FunctionType:
            call(tape.handler.class_member(kind, "__init__", initialize), instance, *args, **keywords)
        return instance

    return create


# Functions with a rule of their own. Each rule gives None to leave the call to the general ones.


def _moving(tape: Tape, callee: Function, args: Args) -> Function | None:
    if callee is len and args and type(args[0]) is LazyArray:
        return operations.LEN
    return callee if all(map(kinds.is_passive, args[:1] if callee is next else args)) else None


def _dictionary(tape: Tape, callee: Function, args: Args) -> Function | None:
    def checked(pair: object) -> object:
        hooks.before_hash(pair[0] if type(pair) is tuple and pair else pair)
        return hooks.before_use(pair)

    def traced(*given: Iterable[object], **keywords: object) -> object:
        return callee(*[x if type(x) is dict else map(checked, x) for x in given], **keywords)

    return traced if all(map(kinds.is_passive, args[:1])) else None


def _mapping(tape: Tape, callee: Function, args: Args) -> Function | None:
    def traced(function: Function, /, *iterables: object, **keywords: object) -> object:
        return callee(kinds.TracedCall(call, function), *map(hooks.before_iteration, iterables), **keywords)

    return traced if len(args) > 1 else None


def _comparing(tape: Tape, callee: Function, args: Args) -> Function | None:
    if kinds.holds_only_data(args):
        return (
            _instrumented(tape, substitutes.add_up) if callee is sum and _is_sum_of_arrays(args) else callee
        )
    if callee in (bool, repr, str) or not (kinds.is_passive(args[0]) and kinds.holds_only_data(args[1:])):
        return None
    if not hasattr(args[0], "__next__"):
        return None

    def checked(item: object) -> object:
        return item if kinds.holds_only_data(item) else tape.handler.expose((item,), callee)[0]

    return lambda items, *rest, **keywords: callee(map(checked, items), *rest, **keywords)


def _is_sum_of_arrays(args: Args) -> bool:
    items = args[0] if len(args) == 1 and type(args[0]) is list else []
    return bool(items) and type(items[0]) is LazyArray and isinstance(items[0], np.ndarray)


def _type_test(tape: Tape, callee: Function, args: Args) -> Function | None:
    if callee is type and len(args) != 1:
        return None
    if callee in (isinstance, issubclass) and any(map(_has_own_type_test, args[1:])):
        return None
    if LazyArray not in map(type, args):
        return tape.handler.type_test(callee) if type(callee) is not operations.DISPATCHER else None
    if any(x.wrapper for x in lazy_among(map(current, args))):
        subject = args[0].__class__
        answers: dict[object, Function] = {
            type: lambda _: subject,
            isinstance: lambda _, kinds: issubclass(subject, kinds),
        }
        return answers.get(callee)
    return lambda *args, **keywords: call(callee, *map(sample, args), **keywords)


def _has_own_type_test(classes: object) -> bool:
    """Whether `isinstance` with this class, tuple or union runs code of the user's, which may do anything."""
    pending = [classes]
    while pending:
        item = pending.pop()
        if type(item) is tuple:
            pending += item
        elif type(item) is not type:
            pending += typing.get_args(item)
            for name in ("__instancecheck__", "__subclasscheck__"):
                test = kinds.class_attribute(type(item), name)
                package = package_of(test) if type(test) is types.FunctionType else "builtins"
                if package != "typing" and not is_library(package):
                    return True
    return False


def _attribute_test(tape: Tape, callee: Function, args: Args) -> Function | None:
    def get(owner: object, name: str, *default: object) -> object:
        try:
            return hooks.load_attribute(owner, name)
        except AttributeError:
            if not default:
                raise
            return default[0]

    def has(owner: object, name: str) -> bool:
        if type(owner := current(owner)) is LazyArray and owner.wrapper is None:
            return hasattr(owner.term.sample, name) if name == "mT" else hasattr(owner.term.kind, name)
        return get(owner, name, has) is not has

    if not (2 <= len(args) <= 2 + (callee is getattr) and type(args[1]) is str):
        return None
    return get if callee is getattr else has


def _substitute(tape: Tape, callee: Function, args: Args) -> Function | None:
    smallest = tape.handler.smallest
    is_due = any(type(x) is LazyArray or (type(x) is np.ndarray and x.size >= smallest) for x in args)
    if is_due and kinds.holds_only_data(args) and not any(x.wrapper for x in lazy_among(args)):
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
    id(dict): _dictionary,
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
    hooks.before_truth, hooks.before_hash, hooks.before_effect, hooks.before_report, hooks.before_last_store,
    hooks.before_loop, hooks.before_repeat,
)  # fmt: skip


class _Copy(NamedTuple):
    original: weakref.ref[types.CodeType]
    code: types.CodeType | None
    writes_cells: bool
    catches_exceptions: bool


_COPIES: dict[int, _Copy] = {}
"""By the `id` of the original code, which unlike its hash is quick and tells files apart."""


def _copy_of(code: types.CodeType) -> _Copy:
    key, copy = id(code), instrument(code, _HOOKS)

    copies, safe = _COPIES, kinds.SAFE_GENERATORS  # the globals may be gone when Python shuts down

    def forget(_: object) -> None:
        safe.pop(id(copies.pop(key).code), None)

    made = _Copy(weakref.ref(code, forget), copy, writes_cells(code), catches_exceptions(code))
    if (found := _COPIES.setdefault(key, made)).code is not None:
        kinds.SAFE_GENERATORS[id(found.code)] = None
    return found


def _instrumented(tape: Tape, function: Function) -> Function | None:
    """A copy of a Python function that shows all it does to the tape. None if there can be none."""
    assert type(function) is types.FunctionType
    _, code, writes, catches = _COPIES.get(id(function.__code__)) or _copy_of(function.__code__)
    if code is None:
        return None
    if catches:
        tape.handler.catches_exceptions()
    namespace, closure, defaults, keyword_defaults = tape.handler.environment(function, writes)
    copy = types.FunctionType(code, namespace, None, defaults, closure)
    copy.__kwdefaults__ = keyword_defaults
    return copy
