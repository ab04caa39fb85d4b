"""Python functions over NumPy into the IR, by calling them on tracers."""

from __future__ import annotations

import inspect
import linecache
import traceback
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from algsimp.ir.build import Weak
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, variable
from algsimp.ir.program import Program, Spec
from algsimp.read.inputs import declare
from algsimp.read.numpy import functions, operands
from algsimp.read.trace import trees
from algsimp.read.trace.rebind import is_library, rebind
from algsimp.read.trace.tape import Tape
from algsimp.read.trace.tracers import Operation, Traced

_T = TypeVar("_T")


def keep(x: _T) -> _T:
    """`x`, computed exactly as written: nothing is rewritten inside it or across it."""
    return cast(_T, x.tape.apply(_KEEP, (x,), {})) if isinstance(x, Traced) else x


_KEEP = Operation("keep", keep, lambda args, _: functions.call("keep", args, {}), is_operator=True)


def trace(
    function: Callable[..., Any],
    inputs: Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> Program:
    """The inputs are the function's parameters, but for constants and undeclared ones with a default."""
    specs, values = declare(inputs, constants)
    tape, ordered = Tape(), {}

    def argument(name: str) -> Any:
        if name not in values:
            specs[name] = spec = Spec()
            values[name] = variable(name, spec.dtype, spec.shape)
        if name in specs:
            ordered[name] = specs[name]
        if not isinstance(value := values.pop(name), Node | Weak):
            return value
        return tape.input(name, value)

    args, keywords, skipped = list[Any](), dict[str, Any](), list[Any]()
    parameters = _parameters(function, list(values))
    for parameter in parameters.values():
        name, is_positional = parameter.name, parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        if parameter.kind == parameter.VAR_POSITIONAL:
            args += skipped + [argument(extra) for extra in list(values) if extra not in parameters]
        elif parameter.kind == parameter.VAR_KEYWORD:
            keywords |= {extra: argument(extra) for extra in list(values)}
        elif name in values or parameter.default is parameter.empty:
            if is_positional:
                args, skipped = [*args, *skipped, argument(name)], []
            else:
                keywords[name] = argument(name)
        elif is_positional:
            skipped.append(parameter.default)
    if values:
        raise AlgsimpError(
            f"the function has no parameter {next(iter(values))}: it takes {', '.join(parameters)}"
        )
    return Program(ordered, *operands.outputs(run_on(tape, function, args, keywords)))


def run_on(tape: Tape, function: Any, args: Any, keywords: Any) -> Any:
    """What the function returns, with nodes in place of tracers."""
    try:
        result = tape.run(rebind(function, tape), args, keywords)
    except Exception as error:
        raise located(error) from error
    return trees.map_leaves(tape.value_of, result)


def _parameters(function: Any, declared: list[str]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {name: inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in declared}


def located(error: Exception, cause: str = "") -> AlgsimpError:
    """`error`, with the line of the user's code that led to it."""
    kind = type(error) if isinstance(error, AlgsimpError) else AlgsimpError
    message = cause or (str(error) if isinstance(error, AlgsimpError) else f"{type(error).__name__}: {error}")
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not is_library(frame.f_globals.get("__name__")):
            filename = frame.f_code.co_filename
            source = linecache.getline(filename, line).strip()
            return kind(f"{filename}, line {line}: {message}" + (source and f"\n    {source}"))
    return kind(message)
