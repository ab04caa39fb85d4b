"""A jitted function's calls on arrays that are not plain NumPy ones."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from algsimp.calls import labelled
from algsimp.calls.compiled import is_plain
from algsimp.ir.build import Weak
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import variable
from algsimp.ir.printer import program_text
from algsimp.ir.program import Program, Spec
from algsimp.lazy.captures import Captures
from algsimp.lazy.script import Script
from algsimp.options import Options
from algsimp.read.numpy import operands
from algsimp.read.trace import trees
from algsimp.read.trace.reader import run_on
from algsimp.read.trace.tape import Tape

_TRACES_KEPT = 32
_PROTOCOLS = ("__array__", "__array_ufunc__", "__array_function__", "__array_namespace__")


def is_unusual_array(value: Any) -> bool:
    """A masked array, a quantity, a labelled array, or another library's."""
    return not (is_plain(value) or isinstance(value, str)) and any(
        hasattr(type(value), x) for x in _PROTOCOLS
    )


def _is_data(value: Any) -> bool:
    return is_unusual_array(value) or (is_plain(value) and type(value) is not bool)


@dataclass
class _Trace:
    program: Program
    outline: Any
    """The result's tuples, lists and dicts."""
    captures: Captures
    tape: Tape

    def holds_for(self, values: list[Any]) -> bool:
        """Whether the function means the same on these as on NumPy's arrays, aligned."""
        return not self.tape.asks_types and labelled.aligns_harmlessly(values, self.tape.goes_by_position)


class Abroad:
    def __init__(self, jitted: Callable[..., Any], function: Any, options: Options, pure: bool) -> None:
        self._jitted, self._function, self._options, self._pure = jitted, function, options, pure
        self._traces: Callable[[Any], list[_Trace]] = functools.lru_cache(_TRACES_KEPT)(lambda key: [])

    def call(self, bound: inspect.BoundArguments) -> Any:
        outputs, trace = self._outputs(bound)
        if outputs is NotImplemented or trace is None:
            return self._function(*bound.args, **bound.kwargs)
        remaining = iter(outputs)
        return trees.map_leaves(lambda _: next(remaining), trace.outline)

    def explain(self, bound: inspect.BoundArguments) -> str:
        outputs, trace = self._outputs(bound)
        if outputs is NotImplemented or trace is None:
            return (
                "Runs as written, on the arguments as they are: only their own library knows what it means."
            )
        return f"Simplified for the arguments' own library, from:\n{program_text(trace.program, typed=True)}"

    def _outputs(self, bound: inspect.BoundArguments) -> tuple[Any, _Trace | None]:
        from algsimp.calls.foreign import call_foreign

        traces: list[_Trace] = []

        def run(*values: Any) -> list[Any]:
            args, keywords = _filled(bound, values)
            return trees.leaves(self._jitted(*args, **keywords))

        def read(specs: list[Any]) -> Program:
            try:
                traces.append(self._trace(bound, [type(x) if type(x) in (int, float) else x for x in specs]))
            except AlgsimpError:  # it needs the value of a number
                traces.append(self._trace(bound, specs))
            if not traces[-1].holds_for(values):
                raise AlgsimpError("the function depends on its arguments' types or labels")
            return traces[-1].program

        values = list(filter(_is_data, trees.leaves((bound.args, bound.kwargs))))
        return call_foreign(run, read, values, self._options), traces[-1] if traces else None

    def _trace(self, bound: inspect.BoundArguments, kinds: list[Any]) -> _Trace:
        """Each kind is a `Spec`, the type of a number that is an input, or a number to take as it is."""
        given = _filled(bound, kinds)
        known = self._traces(repr(trees.map_leaves(lambda x: x if _has_own_repr(x) else id(x), given)))
        if known and not known[0].captures.doubt and known[0].captures.hold():
            return known[0]
        captures = Captures(Script(bound.signature, self._options))
        if not self._pure:
            captures.add(
                "the function", (self._function, *[x for x in trees.leaves(given) if type(x) is not Spec])
            )
            captures.search()
        tape, inputs, values = Tape(), dict[str, Spec](), []
        for kind in kinds:
            if isinstance(kind, Spec | type):
                name = f"x{len(inputs)}"
                spec = inputs[name] = kind if isinstance(kind, Spec) else Spec((), kind)
                node = variable(name, spec.dtype, spec.shape)
                kind = tape.input(name, node if kind is spec else Weak(node))
            values.append(kind)
        result = run_on(tape, self._function, *_filled(bound, values))
        program = Program(inputs, tuple(map(operands.array, trees.leaves(result))), returns_tuple=True)
        known[:] = [trace := _Trace(program, result, captures, tape)]
        return trace


def _has_own_repr(value: Any) -> bool:
    return isinstance(value, Spec | str | int | float)


def _filled(bound: inspect.BoundArguments, values: Any) -> Any:
    """The call's positional and keyword arguments, with `values` in place of its data."""
    remaining = iter(values)
    return trees.map_leaves(lambda x: next(remaining) if _is_data(x) else x, (bound.args, bound.kwargs))
