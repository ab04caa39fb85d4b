"""The rules for calls of Python's built-in functions, and of the methods of its containers.

A rule gives what to call in place of the callee, or None if the call may run code that the tape cannot see.
"""

from __future__ import annotations

import functools
import math
import types
import typing
from collections.abc import Callable, Iterable

import numpy as np

from algsimp.read.trace import kinds, operations
from algsimp.read.trace.arrays import LazyArray, current, lazy_among, sample
from algsimp.read.trace.handler import is_library, package_of
from algsimp.read.trace.hooks import instructions, substitutes
from algsimp.read.trace.kinds import ATOMS
from algsimp.read.trace.operations import Args, Function
from algsimp.read.trace.tape import Tape

Rule = Callable[[Tape, Function, Args], Function | None]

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
_KEEPING_METHODS = frozenset(("add", "extend", "insert", "reverse", "setdefault", "sort"))
"""The methods that change a container, but take nothing out of it."""
_SEARCHING_METHODS = frozenset(("count", "index", "remove"))
_TYPE_TESTS = {
    id(f) for f in (
        callable, isinstance, issubclass, type, np.can_cast, np.iscomplexobj, np.isrealobj, np.isscalar,
        np.result_type,
    )
}  # fmt: skip
"""Functions that read no more of an array than its type and dtype."""


def for_method(tape: Tape, method: types.BuiltinMethodType, args: Args) -> Function | None:
    """The rule for a method of a container or an atom. It tells the handler of a container that changes."""
    owner, name = method.__self__, method.__name__
    kind = type(owner)
    if name in ("get", "pop", "setdefault"):
        is_safe = kinds.holds_only_data(args[:1])
    elif name in ("extend", "update"):
        is_safe = all(instructions.can_merge(owner, x) for x in args)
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
        if name == "pop" and kind is not set:
            tape.handler.drops(instructions.held_item(owner, args[0] if args else -1))
        elif name not in _KEEPING_METHODS:
            tape.handler.drops(owner)
    return method


def _moving(tape: Tape, callee: Function, args: Args) -> Function | None:
    """A function of `_MOVING` runs as it is on containers and iterators that run no other code."""
    if callee is len and args and type(args[0]) is LazyArray:
        return operations.LEN
    return callee if all(map(kinds.is_passive, args[:1] if callee is next else args)) else None


def _dictionary(tape: Tape, callee: Function, args: Args) -> Function | None:
    """`dict`, with the hashing of each key shown to the tape."""

    def checked(pair: object) -> object:
        instructions.before_hash(pair[0] if type(pair) is tuple and pair else pair)
        return instructions.before_use(pair)

    def traced(*given: Iterable[object], **keywords: object) -> object:
        return callee(*[x if type(x) is dict else map(checked, x) for x in given], **keywords)

    return traced if all(map(kinds.is_passive, args[:1])) else None


def _mapping(tape: Tape, callee: Function, args: Args) -> Function | None:
    """`map`, with each of its calls traced."""

    def traced(function: Function, /, *iterables: object, **keywords: object) -> object:
        return callee(
            kinds.TracedCall(tape.call, function), *map(instructions.before_iteration, iterables), **keywords
        )

    return traced if len(args) > 1 else None


def _comparing(tape: Tape, callee: Function, args: Args) -> Function | None:
    """A function of `_COMPARING` runs as it is on data. Each item of an iterator is checked as it comes."""
    if kinds.holds_only_data(args):
        is_traced = callee is sum and _is_sum_of_arrays(args)
        return functools.partial(tape.call, substitutes.add_up) if is_traced else callee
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
    """A function of `_TYPE_TESTS` is asked about a sample, so that a pending array is not computed."""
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
    return lambda *args, **keywords: tape.call(callee, *map(sample, args), **keywords)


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
    """`getattr` or `hasattr`, by way of the hook that loads an attribute."""

    def get(owner: object, name: str, *default: object) -> object:
        try:
            return instructions.load_attribute(owner, name)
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


RULES: dict[int, Rule] = {
    **dict.fromkeys(_MOVING, _moving),
    **dict.fromkeys(_COMPARING, _comparing),
    **dict.fromkeys(_TYPE_TESTS, _type_test),
    **dict.fromkeys(map(id, (getattr, hasattr)), _attribute_test),
    id(dict): _dictionary,
    id(map): _mapping,
    id(functools.partial): lambda tape, callee, args: None if LazyArray in map(type, args) else callee,
}
"""By the `id` of the function."""
