"""One call of a jitted function, traced: from its arguments to a script that repeats it."""

from __future__ import annotations

import inspect
import logging
import warnings
from collections import ChainMap
from collections.abc import Callable
from typing import Any

import numpy as np

from algsimp.calls.compiled import is_plain
from algsimp.ir.errors import AlgsimpError
from algsimp.lazy.captures import Captures, slots
from algsimp.lazy.real_tape import actual
from algsimp.lazy.recorder import Recorder
from algsimp.lazy.script import Line, Script, Segment
from algsimp.options import Options
from algsimp.read.trace import trees
from algsimp.read.trace.reader import located
from algsimp.read.trace.rebind import is_users, names_in, rebind
from algsimp.read.trace.tracers import Traced

_NEEDS_REAL_ARRAYS = "this call takes only real arrays, which jit cannot hand it: move it out of the function"
_SMALLEST_RETRACED = 200_000
"""NumPy takes about as long to compute this many elements as we take to trace one operation."""
_LARGEST_WATCHED = 256
"""A captured array of more elements is passed to the kernel as it is, rather than compared with a copy."""


class TracedCall:
    """`memory` is what the function's earlier recordings saw. With `pure`, it reads only its arguments."""

    def __init__(
        self,
        function: Any,
        bound: inspect.BoundArguments,
        options: Options,
        memory: dict[Any, Any],
        pure: bool,
    ) -> None:
        self._function, self._bound, self._memory = function, bound, memory
        self.script = Script(bound.signature, options)
        self.tape, self._captures = Recorder(self.script, memory), Captures(self.script)
        self.segments: list[Segment] = []
        self._containers: list[tuple[Any, Any, list[Any]]] = []
        self._traced = inspect.BoundArguments(
            bound.signature,
            {name: self._argument(name, value) for name, value in bound.arguments.items()},
        )
        self._reporters: set[str] = set()
        """Globals such as `print`, which count only if the call comes to use them."""
        self._argument_checks = len(self.script.steps)
        self._replacements = {} if pure else self._search_captures()
        self.tape.traces_new_arrays = not self.doubt

    @property
    def doubt(self) -> str:
        """Why the function must be traced again at its next call."""
        return self._captures.doubt

    def _argument(self, register: str, value: Any) -> Any:
        if type(value) is complex or (is_plain(value) and type(value) is not bool):
            return self.tape.argument(register, value)
        if (items := trees.children(value)) is None:
            test = "==" if type(value) is str else "is"
            self.script.require_type(register, type(value))
            self.script.require(f"{register} {test} {self.script.constant(value)}")
            self._captures.add(f"an argument of type {type(value).__name__}", value)
            return value
        pairs = zip(self.script.unpack(register, value), items, strict=True)
        traced = [self._argument(name, item) for name, item in pairs]
        self._containers.append((value, copy := trees.rebuild(value, *traced), traced))
        return copy

    def _search_captures(self) -> dict[str, Any]:
        """Watches what the function captures, but for the values that are better read at each call."""
        function, read_live = self._function, {}
        if is_users(function):
            for name, source, value in slots(function, self.script.constant):
                if self._moves(name, value):
                    read_live[name] = source, value
            scope, used = (
                ChainMap(function.__globals__, {"print": print}),
                names_in(function.__code__).globals,
            )
            self._reporters = {name for name in used if _reports(scope.get(name))}
            self._captures.add_function(function, {*read_live, *self._reporters})
        else:
            self._captures.add(getattr(function, "__name__", "the function"), function)
        self._captures.search()
        if self.doubt:
            return {}
        for check in self._captures.checks:
            self.script.require(check)
        replacements = {}
        for name, (source, value) in read_live.items():
            self.script.steps.append(Line(f"{(register := self.script.register())} = {source}"))
            replacements[name] = self.tape.argument(register, value, from_array=False)
        return replacements

    def _moves(self, name: str, value: Any) -> bool:
        """Whether a captured array or number is large, or has changed since an earlier recording."""
        if not is_plain(value) or type(value) is bool:
            return False
        state = np.size(value) > _LARGEST_WATCHED or (np.asarray(value).tobytes(), np.shape(value))
        if self._memory.setdefault(name, state) != state:
            self._memory[name] = True
        return self._memory[name] is True

    def _on_use(self, name: str) -> None:
        if name in self._reporters:
            self._captures.doubt = f"it uses {name}"

    def run(self) -> tuple[Any, Callable[..., Any] | None]:
        """The call's result, and the function that serves later calls like it, if any can."""
        result, replay = self._run()
        del self._traced, self._containers, self._replacements
        if replay is None and self.tape.has_leaked():
            self.tape.give_up("it keeps an array for later")
            return result, self._plain_function()
        if replay is None and self.tape.largest < _SMALLEST_RETRACED:
            self.tape.give_up(f"{self.doubt}, and these arrays are too small to repay tracing each call")
            return result, self._plain_function(any_size=False)
        return result, replay

    def _run(self) -> tuple[Any, Callable[..., Any] | None]:
        function = rebind(self._function, self.tape, self._replacements, self._on_use)
        try:
            result = self.tape.run(function, self._traced.args, self._traced.kwargs)
        except AlgsimpError as error:
            raise located(error) from None
        except Exception as error:
            if not self._is_repeatable():
                if Traced.__name__ in str(error):
                    raise located(error, _NEEDS_REAL_ARRAYS) from error
                raise
            self.tape.gave_up = "it does not accept tracers"
            return self._function(*self._bound.args, **self._bound.kwargs), self._plain_function()
        finally:
            self._write_back_containers()
        if not self.doubt and not self._captures.hold():
            self._captures.doubt = "it changes a value that it captures"
        outputs = trees.leaves(result)
        if not all(is_plain(x) or isinstance(x, Traced | str | complex | None) for x in outputs):
            self.tape.give_up("it returns an object that is not a plain array")
        if self.tape.gave_up:
            for fields in (vars(x) for x in outputs if type(getattr(x, "__dict__", None)) is dict):
                fields.update({name: x.actual for name, x in fields.items() if isinstance(x, Traced)})
            return trees.map_leaves(actual, result), self._plain_function()
        return self._finish(result, outputs)

    def _is_repeatable(self) -> bool:
        """Whether the call so far has left no mark."""
        has_run_blind = self.tape.gave_up or self.script.point_of_no_return is not None
        return not (self.doubt or has_run_blind or self._changed_containers()) and self._captures.hold()

    def _finish(self, result: Any, outputs: list[Any]) -> tuple[Any, Callable[..., Any] | None]:
        script, is_repeatable = self.script, self._is_repeatable()
        lazy = list({id(x): x for x in outputs if isinstance(x, Traced) and not x.register}.values())
        for traced in lazy:
            traced.register = script.register()
        script.steps.append(last := Segment({x.register: self.tape.value_of(x) for x in lazy}))
        fresh = trees.map_leaves(self._fresh, result)
        reads = [x.register for x in outputs if isinstance(x, Traced)]
        script.steps.append(Line(f"return {script.expression(fresh)}", reads))
        self.segments = script.link()
        replay = None if self.doubt else script.function()
        if replay and is_repeatable:
            script.set_miss(self._function, caught=())
            return replay(*self._bound.args, **self._bound.kwargs), replay
        if last.compiled:
            values = last.compiled(*[self.tape.inputs[name] for name in last.reads])
            for traced, value in zip(lazy, values if len(lazy) > 1 else [values], strict=True):
                traced.actual, traced.origin = value, None
        return trees.map_leaves(actual, result), replay

    def _fresh(self, output: Any) -> Any:
        """An array that no argument went into is copied for each caller."""
        if type(output) is not np.ndarray or self.doubt:
            return output
        stand_in = Traced(self.tape, None)
        stand_in.register = f"{self.script.expression(output)}.copy('K')"
        return stand_in

    def _changed_containers(self) -> list[tuple[Any, Any]]:
        return [
            (original, copy)
            for original, copy, items in self._containers
            if list(map(id, trees.children(copy) or ())) != list(map(id, items))
            or (type(copy) is dict and list(copy) != list(original))
        ]

    def _write_back_containers(self) -> None:
        originals = {id(copy): original for original, copy, _ in self._containers}
        for original, copy in self._changed_containers():
            self.tape.give_up("it changes a list or dict that it was given")
            items = [originals.get(id(x)) or trees.map_leaves(actual, x) for x in trees.children(copy) or ()]
            original.clear()
            (original.update if type(original) is dict else original.extend)(trees.rebuild(copy, *items))

    def _plain_function(self, any_size: bool = True) -> Callable[..., Any]:
        self.script.call_through(self._function, after=self._argument_checks, any_size=any_size)
        return self.script.function()


def _reports(value: Any) -> bool:
    return isinstance(value, logging.Logger) or any(
        value is x for x in (print, logging, warnings, warnings.warn)
    )
