"""Python functions over NumPy into the IR, by calling them on lazy arrays."""

from __future__ import annotations

import functools
import inspect
import linecache
import traceback
from collections.abc import Mapping

from algsimp.ir.build import Weak
from algsimp.ir.errors import AlgsimpError, reworded
from algsimp.ir.node import Node, variable
from algsimp.ir.program import Program, Spec
from algsimp.read.inputs import declare
from algsimp.read.numpy import results
from algsimp.read.trace import trees
from algsimp.read.trace.arrays import LazyArray
from algsimp.read.trace.handler import Handler, is_library, package_of_frame
from algsimp.read.trace.hooks.callees import new_tape
from algsimp.read.trace.operations import Args, Function, Keywords
from algsimp.read.trace.operations import keep as keep
from algsimp.read.trace.tape import Tape
from algsimp.read.trace.terms import symbolic_term


def trace(
    function: Function,
    inputs: Mapping[str, object] | None = None,
    constants: Mapping[str, object] | None = None,
    handler: Handler | None = None,
) -> Program:
    """Reads a function into a program by calling it on lazy arrays.

    The inputs are the function's parameters, but for constants and undeclared ones with a default.
    """
    specs, values = declare(inputs, constants)
    tape, ordered = new_tape(handler or Handler(function)), {}

    def argument(name: str) -> object:
        if name not in values:
            specs[name] = spec = Spec()
            values[name] = variable(name, spec.dtype, spec.shape)
        if name in specs:
            ordered[name] = specs[name]
        if not isinstance(value := values.pop(name), Node | Weak):
            return value
        return tape.input(symbolic_term(value))

    args, keywords, skipped = list[object](), dict[str, object](), list[object]()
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
    return Program(ordered, *results.outputs(_run(tape, function, args, keywords)))


def _run(tape: Tape, function: Function, args: Args, keywords: Keywords) -> object:
    """What the function returns, with nodes in place of tracers."""
    try:
        result = tape.run(function, args, keywords)
    except Exception as error:
        raise _located(error) from error
    return trees.map_leaves(functools.partial(_lowered, tape), result)


def _lowered(tape: Tape, value: object) -> object:
    if type(value) is not LazyArray:
        return value
    if value.tape is not tape:
        raise AlgsimpError("this array belongs to another traced call: pass it as an argument")
    if value.mask is not None:
        raise AlgsimpError("the length of a result must not depend on a mask: use np.where")
    return value.term.value


def _parameters(function: Function, declared: list[str]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {name: inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in declared}


def _located(error: Exception) -> AlgsimpError:
    """`error`, with the line of the user's code that led to it."""
    message = str(error) if isinstance(error, AlgsimpError) else f"{type(error).__name__}: {error}"
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        package = package_of_frame(frame)
        if not is_library(package) and package != "scipy":
            filename = frame.f_code.co_filename
            source = linecache.getline(filename, line).strip()
            return reworded(error, f"{filename}, line {line}: {message}" + (source and f"\n    {source}"))
    return reworded(error, message)
