"""Decides what becomes of each call in a traced function: recorded, followed, left alone or exposed."""

from __future__ import annotations

import dataclasses
import functools
import operator
import types
import weakref
from collections.abc import Iterable
from typing import cast

import numpy as np

from algsimp.read.numpy.operands import ShapeOf
from algsimp.read.trace import kinds, operations, trees
from algsimp.read.trace.arrays import LazyArray, lazy_among
from algsimp.read.trace.bytecode.instrument import Hooks
from algsimp.read.trace.handler import Handler, Transparent, package_of
from algsimp.read.trace.hooks import built_ins, imports, instructions, substitutes
from algsimp.read.trace.hooks.copies import Copies
from algsimp.read.trace.kinds import ARRAYS, ATOMS, CONTAINERS
from algsimp.read.trace.operations import Args, Function, Keywords, Operation
from algsimp.read.trace.tape import Tape, active_tape

_NOT_OPERATIONS: weakref.WeakSet[Function] = weakref.WeakSet()
_COMPREHENSIONS = ("<genexpr>", "<listcomp>")
_ERROR_STATE = {id(np.errstate), id(np.errstate.__enter__), id(np.errstate.__exit__)}
_STRETCHED = dataclasses.replace(operations.operation_for(np.broadcast_to), function=substitutes.stretched)


def new_tape(handler: Handler) -> Tape:
    """A tape whose calls run instrumented code."""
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
    args = args if type(args) is tuple else tuple(cast("Iterable[object]", instructions.before_use(args)))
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
    """The operation, which goes through the tape, or its own function where nothing could be recorded."""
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
    return built_ins.for_method(tape, method, args)


def _for_object(tape: Tape, callee: Function, args: Args) -> Function | None:
    """What to call for a partial, a cached or jitted function, a class, or an object with `__call__`."""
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


def _substitute(tape: Tape, callee: Function, args: Args) -> Function | None:
    """The substitute for a NumPy function, if an argument is lazy or large enough to record."""
    smallest = tape.handler.smallest
    is_due = any(type(x) is LazyArray or (type(x) is np.ndarray and x.size >= smallest) for x in args)
    if is_due and kinds.holds_only_data(args) and not any(x.wrapper for x in lazy_among(args)):
        return _instrumented(tape, substitutes.FOR_ARRAYS[id(callee)])
    return None


def _conditional(tape: Tape, callee: Function, args: Args) -> Function | None:
    """The substitute for a function, if it can serve these arguments."""
    function, can_serve = substitutes.CONDITIONAL[id(callee)]
    return _instrumented(tape, function) if can_serve(*args) else None


_SPECIAL: dict[int, built_ins.Rule] = {
    **built_ins.RULES,
    **dict.fromkeys(substitutes.FOR_ARRAYS, _substitute),
    **dict.fromkeys(substitutes.CONDITIONAL, _conditional),
    **dict.fromkeys(_ERROR_STATE, lambda tape, callee, args: callee),
    id(substitutes.stretched): lambda *_: _STRETCHED,
    id(substitutes.selects_any): lambda tape, *_: None if tape.handler.has_values else lambda _: True,
}
"""The functions with a rule of their own, by their `id`."""


_HOOKS = Hooks(
    operators=instructions.OPERATORS,
    before_call=_before_call,
    before_star_call=_before_star_call,
    store_item=instructions.store_item,
    statement=instructions.statement,
    load_attribute=instructions.load_attribute,
    before_store_attribute=instructions.before_store_attribute,
    load_special=instructions.load_special,
    after_call=instructions.after_call,
    before_store_global=instructions.before_store_global,
    before_import=imports.before_import,
    import_source=imports.import_source,
    before_iteration=instructions.before_iteration,
    before_use=instructions.before_use,
    before_truth=instructions.before_truth,
    before_hash=instructions.before_hash,
    before_effect=instructions.before_effect,
    before_report=instructions.before_report,
    before_last_store=instructions.before_last_store,
    before_loop=instructions.before_loop,
    before_repeat=instructions.before_repeat,
)
_instrumented = Copies(_HOOKS).instrumented
