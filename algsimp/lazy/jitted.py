"""`jit`: a drop-in for a NumPy function."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable
from textwrap import indent
from typing import Any, overload

import numpy as np

from algsimp.budget import Budget, as_budget
from algsimp.ir.errors import AlgsimpError
from algsimp.lazy.abroad import Abroad, is_unusual_array
from algsimp.lazy.script import Script
from algsimp.lazy.traced_call import TracedCall
from algsimp.options import Options
from algsimp.pickling import Reduced, reduced
from algsimp.read.trace import trees
from algsimp.read.trace.rebind import is_users, rebind
from algsimp.read.trace.tape import ACTIVE
from algsimp.rewrite.passes.search import search
from algsimp.write import report

SCRIPTS_KEPT = 16
MAX_ARGUMENTS = 1024
_ANY_ARGUMENTS = inspect.signature(lambda *args, **keywords: None)


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(  # type: ignore[misc]
    function: Callable[..., Any] | None = None,
    /,
    *,
    mode: str = "safe",
    rules: Any = None,
    cost: Any = "kernel",
    budget: Budget | str | None = None,
) -> Any:
    """A function that computes what `function` does, simplified and fused. The options are `simplify`'s."""
    options = Options(mode, rules, cost, as_budget(budget))
    return functools.partial(Jitted, options=options) if function is None else Jitted(function, options)


class Jitted(functools.partial[Any]):
    """A call runs the newest script. Each passes what it does not fit to the next, the last to the tracer.

    Only a `partial` reaches that script with no Python frame between. With `pure`, the function is known
    to read nothing but its arguments.
    """

    __wrapped__: Callable[..., Any]

    def __new__(cls, function: Callable[..., Any], options: Options, pure: bool = False) -> Jitted:
        if not callable(function):
            raise AlgsimpError(f"jit takes a function, not {type(function).__name__}; for text, use evaluate")
        return super().__new__(cls, print)

    def __init__(self, function: Callable[..., Any], options: Options, pure: bool = False) -> None:
        function = function.__wrapped__ if isinstance(function, Jitted) else function
        functools.update_wrapper(self, function, updated=())
        is_python = is_users(getattr(function, "__func__", function))
        self._signature = inspect.signature(function, follow_wrapped=False) if is_python else _ANY_ARGUMENTS
        self._options, self._pure = options, pure
        self._memory: dict[Any, Any] = {}
        self._scripts: list[tuple[Script, Callable[..., Any]]] = []
        self._abroad = Abroad(self, function, options, pure)
        self._enter_at(self._trace)

    def _enter_at(self, function: Callable[..., Any]) -> None:
        self.__setstate__((function, (), {}, self.__dict__))  # type: ignore[attr-defined]

    def _bind(self, args: Any, keywords: Any) -> inspect.BoundArguments:
        try:
            bound = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise _CallError(f"{getattr(self, '__name__', 'the function')}(): {error}") from None
        bound.apply_defaults()
        return bound

    def _trace(self, /, *args: Any, **keywords: Any) -> Any:
        bound = self._bind(args, keywords)
        values = trees.leaves(dict(bound.arguments))
        if (tape := ACTIVE.get()) is not None:
            return rebind(self.__wrapped__, tape)(*args, **keywords)
        if any(map(is_unusual_array, values)):
            return self._abroad.call(bound)
        if len(values) > MAX_ARGUMENTS:
            return self.__wrapped__(*args, **keywords)
        call = TracedCall(self.__wrapped__, bound, self._options, self._memory, self._pure)
        result, replay = call.run()
        if replay is not None:
            self._scripts = scripts = [(call.script, replay), *self._scripts[: SCRIPTS_KEPT - 1]]
            scripts[-1][0].set_miss(self._trace)
            call.script.set_miss(scripts[1][1] if len(scripts) > 1 else self._trace)
            self._enter_at(replay)
        return result

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        """How a call with these arguments runs. It makes the call, on copies of the arrays."""
        copied = trees.map_leaves(lambda x: x.copy("K") if type(x) is np.ndarray else x, (args, keywords))
        bound = self._bind(*copied)
        values = trees.leaves(dict(bound.arguments))
        if any(map(is_unusual_array, values)):
            return self._abroad.explain(bound)
        if len(values) > MAX_ARGUMENTS:
            return f"Runs as written: its arguments hold more than {MAX_ARGUMENTS} values."
        call = TracedCall(self.__wrapped__, bound, self._options, self._memory, self._pure)
        call.run()
        return _explanation(call, self._options.mode)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"algsimp.jit({self.__wrapped__!r})"

    def __reduce__(self) -> Reduced:
        function = self.__wrapped__
        try:
            has_taken_its_name = operator.attrgetter(self.__qualname__)(sys.modules[self.__module__]) is self  # type: ignore[attr-defined]
        except (AttributeError, KeyError):
            has_taken_its_name = False
        return reduced(
            "Jitted", function=self._namesake if has_taken_its_name else function, options=self._options
        )

    @functools.cached_property
    def _namesake(self) -> Any:
        """The function, under a name by which pickle can find it once the decorator has taken its own."""
        function: Any = self.__wrapped__
        copy = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
        )
        copy.__kwdefaults__, copy.__doc__ = function.__kwdefaults__, function.__doc__
        copy.__module__, copy.__qualname__ = function.__module__, f"{function.__qualname__}._namesake"
        return copy


class _CallError(AlgsimpError, TypeError):
    """The arguments do not fit the function's parameters."""


def _explanation(call: TracedCall, mode: str) -> str:
    if call.tape.gave_up:
        return f"Runs as written, in NumPy: {call.tape.gave_up}."
    notes = []
    if call.doubt:
        notes.append(f"Traced again at every call: {call.doubt}.")
    if call.tape.left_to_numpy:
        notes.append(f"Left to NumPy: {', '.join(dict.fromkeys(call.tape.left_to_numpy))}.")
    programs = dict.fromkeys(segment.compiled for segment in call.segments)
    ran = [x for x in programs if x and (x.answer or not call.doubt)]
    reports = [report.explanation(x.answer or search(x.program, x.options), mode) for x in ran]
    if len(reports) > 1:
        reports = [f"Part {k}\n{indent(text, '  ')}" for k, text in enumerate(reports, 1)]
    return "\n\n".join([*notes, *reports]) or "Nothing is computed on arrays."
