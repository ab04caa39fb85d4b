"""`jit`: a drop-in for a NumPy function."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import time
import types
from collections.abc import Callable, Hashable
from typing import TypedDict, Unpack, cast, overload

import numpy as np

from algsimp.budget import Budget, as_budget
from algsimp.calls.dynamo import hidden_from_dynamo
from algsimp.calls.redirecting import Redirecting, with_vectorcall
from algsimp.ir.errors import AlgsimpTypeError
from algsimp.kernel.runtime.errstate import errors_are_trapped
from algsimp.lazy import libraries
from algsimp.lazy.deferred.execution import Execution
from algsimp.lazy.deferred.pending import History
from algsimp.lazy.formula.attempt import Attempt
from algsimp.lazy.formula.link import trace_formula
from algsimp.lazy.formula.script import Parameters, Script, code_of, set_miss
from algsimp.lazy.trial import Trial
from algsimp.options import Cost, Options, Rules
from algsimp.pickling import Reduced, reduced
from algsimp.read.trace import kinds, trees
from algsimp.read.trace.handler import Transparent
from algsimp.read.trace.operations import Args, Function, Keywords
from algsimp.rewrite.rulebook.ruleset import RuleSet

_NO_RESULT = object()
SCRIPTS_KEPT = 16
"""The most scripts that a jitted function keeps. The oldest is dropped first."""
_TRIALS_KEPT = 256
"""Once there are trials for this many kinds of call, all are forgotten."""
_KINDS_WITH_TEXT = 32
"""A string argument's value tells kinds of call apart until there are this many kinds.

After that it is more likely a label than an option.
"""
_FREE_ATTEMPTS, _CALLS_PER_ATTEMPT = 2 * SCRIPTS_KEPT, 64
"""Once one kind of call has needed more scripts than are kept, only a few of its calls try for another."""
_FUNCTION_PARTS = frozenset(("__closure__", "__code__", "__defaults__", "__globals__", "__kwdefaults__"))
"""The attributes that a jitted function shares with the function that it wraps."""


class _Settings(TypedDict, total=False):
    mode: str
    rules: Rules | None
    cost: Cost
    budget: Budget | str | None


@overload
def jit(function: Function, /, **options: Unpack[_Settings]) -> Jitted: ...
@overload
def jit(**options: Unpack[_Settings]) -> Callable[[Function], Jitted]: ...
def jit(
    function: Function | None = None,
    /,
    *,
    mode: str = "safe",
    rules: Rules | None = None,
    cost: Cost = "kernel",
    budget: Budget | str | None = None,
) -> Jitted | Callable[[Function], Jitted]:
    """A function that does what `function` does, simplified and fused. The options are `simplify`'s."""
    options = Options(mode, None if rules is None else RuleSet.of(rules), cost, as_budget(budget))
    return functools.partial(Jitted, options=options) if function is None else Jitted(function, options)


@with_vectorcall
class Jitted(Redirecting, Transparent):
    """The function that `jit` returns.

    A call runs the newest script. Each script passes a call that it does not fit to the next, and the last to
    `_dispatch`.
    """

    __qualname__: str

    def __init__(self, function: Function, options: Options) -> None:
        if not callable(function):
            raise AlgsimpTypeError(
                f"jit takes a function, not {type(function).__name__}; for text, use evaluate"
            )
        function = function.__wrapped__ if isinstance(function, Jitted) else function
        functools.update_wrapper(self, function, updated=())
        self._options, self._history = options, History(options)
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Forgets all that was learned of the function's code."""
        self._parameters = Parameters(self.__wrapped__)
        self._numbers: dict[str, object] = {}
        self._trials: dict[Hashable, Trial] = {}
        self._scripts: list[Function] = []
        self._enter_at(self._dispatch)

    def _use_scripts(self, scripts: list[Function]) -> None:
        """Chains the scripts, newest first, and sends calls to the first."""
        self._scripts = scripts = scripts[:SCRIPTS_KEPT]
        for script, miss in reversed(list(zip(scripts, [*scripts[1:], self._miss], strict=False))):
            set_miss(script, self._parameters, miss)
        self._enter_at(scripts[0] if scripts else self._dispatch)

    def _miss(self, /, *args: object, **keywords: object) -> object:
        """Takes a call that no script fits. A script cannot tell which arguments were given by name."""
        old = self._parameters
        given, named = old.given(args, keywords)
        if old.code is not code_of(self.__wrapped__):
            self._start_afresh()
            if moved := old.moved_in(self._parameters, given):
                raise AlgsimpTypeError(
                    f"{old.title} has new code in which its parameter {moved[0]} has moved: call it again"
                )
        return self._dispatch(*given, **named)

    @hidden_from_dynamo
    def _dispatch(self, /, *args: object, **keywords: object) -> object:
        """Makes a call in the way that its kind's trial says: as a formula, on lazy arrays or plainly."""
        function = self.__wrapped__
        if self._parameters.code is not code_of(function):
            self._start_afresh()
        kind, largest = self._kind(args, keywords)
        if (trial := self._trials.get(kind)) is None:
            if len(self._trials) >= _TRIALS_KEPT:
                self._trials = {}
            trial = self._trials[kind] = Trial()
        if trial.plain_reason and next(trial.retry_is_due):
            trial.restart()
        if not (trial.formula_failure or trial.plain_reason or errors_are_trapped()):
            result = self._as_formula(trial, args, keywords, largest)
            if result is not _NO_RESULT:
                return result
        if trial.plain_reason:
            self._route_to_plain(trial, args, keywords)
            return function(*args, **keywords)
        start = time.perf_counter()
        if trial.wants_plain_call():
            result = function(*args, **keywords)
            trial.note_plain(time.perf_counter() - start)
            return result
        execution = Execution(function, self._history, largest, trial.most_idle_passes)
        result = execution.call(function, args, keywords)
        trial.note_lazy(execution, time.perf_counter() - start)
        return result

    def _kind(self, args: Args, keywords: Keywords) -> tuple[Hashable, int]:
        return _kind_of_call(args, keywords, (bool, str) if len(self._trials) < _KINDS_WITH_TEXT else (bool,))

    def _as_formula(self, trial: Trial, args: Args, keywords: Keywords, largest: int) -> object:
        """Traces the call as a formula and makes it through the new script. `_NO_RESULT` if it is not one."""
        trial.attempts += 1
        if trial.attempts > _FREE_ATTEMPTS and trial.attempts % _CALLS_PER_ATTEMPT:
            return _NO_RESULT
        script = Script(self._parameters)
        attempt = Attempt(
            self.__wrapped__, script, self._options, self._numbers, largest, trial.attempts == 1
        )
        formula = trace_formula(attempt, self.__wrapped__, args, keywords)
        if not trial.accepts(attempt, formula.script) or formula.script is None:
            if trial.formula_failure:  # a script whose assumptions fail wastes its whole program
                self._use_scripts([script for script in self._scripts if script not in trial.speculative])
            return _NO_RESULT
        set_miss(formula.script, self._parameters, lambda *args, **keywords: _NO_RESULT)
        call = functools.partial(formula.script, *args, **keywords)
        if (result := call()) is _NO_RESULT:
            trial.note_error_path("its program does not take these arguments")
            return result
        if formula.is_only_products():
            trial.choose_plain("its products are best as written")
        elif formula.may_be_slower():
            trial.race(call, functools.partial(self.__wrapped__, *args, **keywords))
        if not trial.plain_reason:
            self._use_scripts([formula.script, *self._scripts])
        return result

    def _route_to_plain(self, trial: Trial, args: Args, keywords: Keywords) -> None:
        """Adds a script that sends this kind of call to the function, if a few tests can tell the kind."""
        values = [*args, *keywords.values()]
        if trial.script in self._scripts or any(trees.children(x) or libraries.is_array(x) for x in values):
            return
        script = Script(self._parameters)
        try:
            positional, named = script.arguments(args, keywords)
        except TypeError:
            return
        for register, value in zip([*positional, *named.values()], values, strict=True):
            script.require(_has_kind(script, register, value))
        script.require(f"not {script.constant(next)}({script.constant(trial)}.retry_is_due)")
        trial.script = script.function(
            script.forwarded(self.__wrapped__, positional, named), is_repeatable=False
        )
        self._use_scripts([trial.script, *self._scripts])

    def explain(self, /, *args: object, **keywords: object) -> str:
        """How a call with these arguments runs, line by line. It makes the call, on copies of the arrays."""
        from algsimp.lazy.explanation import explain

        kind, largest = self._kind(args, keywords)
        return explain(self.__wrapped__, args, keywords, self._history, largest, self._trials.get(kind))

    def __get__(self, instance: object, owner: object = None) -> object:
        kind = type(self.__wrapped__)
        binds = hasattr(kind, "__get__") and kind not in (staticmethod, types.MethodType)
        return types.MethodType(self, instance) if binds and instance is not None else self

    @property
    def __signature__(self) -> inspect.Signature | None:
        """The function's. From Python 3.14, `inspect` would otherwise describe the `partial`."""
        return inspect.signature(self.__wrapped__) if inspect.isfunction(self.__wrapped__) else None

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") and name not in _FUNCTION_PARTS:
            raise AttributeError(f"a jitted function has no attribute {name!r}")
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FUNCTION_PARTS:
            setattr(self.__wrapped__, name, value)
            self._start_afresh()
        else:
            super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"algsimp.jit({self.__wrapped__!r})"

    def __reduce__(self) -> Reduced:
        function = self.__wrapped__
        try:
            has_taken_its_name = operator.attrgetter(self.__qualname__)(sys.modules[self.__module__]) is self
        except (AttributeError, KeyError):
            has_taken_its_name = False
        return reduced(
            "Jitted", function=self._namesake if has_taken_its_name else function, options=self._options
        )

    @functools.cached_property
    def _namesake(self) -> types.FunctionType:
        """The function, under a name by which pickle can find it once the decorator has taken its own."""
        function = cast(types.FunctionType, self.__wrapped__)
        copy = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
        )
        copy.__kwdefaults__, copy.__doc__ = function.__kwdefaults__, function.__doc__
        copy.__module__, copy.__qualname__ = function.__module__, f"{function.__qualname__}._namesake"
        return copy


def _kind_of_call(args: Args, keywords: Keywords, flags: tuple[type, ...]) -> tuple[Hashable, int]:
    """A key that calls of about the same duration share, and the size of the largest NumPy array."""
    kind: list[object] = [*keywords]
    largest = 0
    for value in trees.leaves((args, keywords), kinds.ARGUMENTS_SEEN + len(args) + len(keywords)):
        if type(value) is np.ndarray:
            kind.append((value.dtype, value.ndim, value.size.bit_length()))
            largest = max(largest, value.size)
        elif type(value) in flags:
            kind.append(value)
        elif type(value) not in (int, float) and libraries.is_array(value):
            kind.append(
                (type(value), size.bit_length() if type(size := getattr(value, "size", 0)) is int else 0)
            )
        else:
            kind.append(type(value))
    return tuple(kind), largest


def _has_kind(script: Script, register: str, value: object) -> str:
    """The test that an argument is like this one, as `_kind_of_call` sees it."""
    test = script.has_type(register, type(value))
    if type(value) is np.ndarray:
        limit = 1 << value.size.bit_length()
        has_dtype = f"{register}.dtype == {script.constant(value.dtype)}"
        return f"{test} and {limit >> 1} <= {register}.size < {limit} and {has_dtype}"
    return f"{test} and {register} == {script.constant(value)}" if type(value) in (bool, str) else test
