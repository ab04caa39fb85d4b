"""The two sides of a comparison, each as a function from NumPy arrays to named NumPy outputs."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from algsimp.ir.defined import inlined
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.interpret import interpret
from algsimp.ir.node import Array
from algsimp.ir.program import Program, Spec
from algsimp.read.origin import Origin
from algsimp.result import Result
from algsimp.testing.samples import Arrays, Sampler

Function = Callable[..., object]
Conversion = Callable[[Array], object]
"""From a NumPy array to the kind of array that a function takes."""
Outputs = dict[str, Array]
"""Keyed by the place of each in what was returned: `0`, `1`, or `'loss'` for a dict's item."""


class ChangedArgumentError(Exception):
    """A function wrote to the argument that the message names."""


@dataclass(frozen=True)
class Side:
    run: Callable[[Arrays], Outputs]
    inputs: Mapping[str, Spec]
    program: Program | None
    """None for a function that cannot be traced."""
    is_numpy: bool = True
    """False for PyTorch and JAX, which set no floating-point flags and may flush subnormals to zero."""


def as_side(given: object, declared: Mapping[str, Spec], definitions: tuple[str, ...] = ()) -> Side:
    """From program text, SymPy expressions, a `Result`, or a function over NumPy, PyTorch or JAX."""
    if isinstance(given, Result):
        inputs = given.original.inputs
        return Side(_calling(given, [], list(inputs), np.asarray), inputs, given.original)
    if not callable(given) or hasattr(given, "free_symbols"):
        read = Origin(given, definitions=definitions).read(declared)
        read = read.with_outputs(inlined(read.outputs))
        keys = read.output_names or range(len(read.outputs))
        return Side(
            lambda x: named_outputs(dict(zip(keys, interpret(read, x), strict=True))), read.inputs, read
        )
    positional, named = _parameters(getattr(given, "forward", given), declared)
    inputs = {name: declared.get(name, Spec()) for name in positional + named}
    trial = Sampler(inputs).draw(0)
    for convert in _conversions(given):
        run = _calling(given, positional, named, convert)
        try:
            is_numpy = _runs_in_numpy(given, positional, named, convert, trial)
        except (AttributeError, TypeError):  # as from PyTorch's functions on a NumPy array
            continue
        except Exception:  # the comparison reports it, with the arguments
            is_numpy = convert is np.asarray
        program = None
        if is_numpy:
            # The function itself is what runs; its trace only refines the tolerance.
            with contextlib.suppress(AlgsimpError):
                program = Origin(given).read(inputs)
        return Side(run, inputs, program, is_numpy)
    return Side(_calling(given, positional, named, np.asarray), inputs, None)


def _conversions(function: Function) -> Iterator[Conversion]:
    """The ways to pass the function an array, likeliest first. Only libraries already imported are tried."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")

    def to_torch(x: Array) -> object:
        assert torch
        return torch.from_numpy(x if min(x.strides, default=0) >= 0 else x.copy())

    if torch and (isinstance(function, torch.nn.Module) or _mentions(function, torch)):
        yield to_torch
    yield np.asarray
    if torch:
        yield to_torch
    if jax:
        yield jax.numpy.asarray


def _mentions(function: Function, module: ModuleType) -> bool:
    """Whether a function's own code or annotations name a module."""
    if not inspect.isfunction(function):
        return False
    used = inspect.getclosurevars(function)
    values = [*used.globals.values(), *used.nonlocals.values(), *function.__annotations__.values()]
    names = [x.__name__ if inspect.ismodule(x) else getattr(x, "__module__", None) or "" for x in values]
    return any(name.partition(".")[0] == module.__name__ for name in names) and not any(
        x is np for x in values
    )


def _runs_in_numpy(
    function: Function, positional: list[str], named: list[str], convert: Conversion, arrays: Arrays
) -> bool:
    with np.errstate(all="ignore"), _keeping_float64(arrays):
        given = {name: convert(x.copy()) for name, x in arrays.items()}
        returned = function(*[given[x] for x in positional], **{x: given[x] for x in named})
    return all(isinstance(x, np.ndarray | np.generic | int | float | complex) for _, x in _leaves(returned))


def _keeping_float64(arrays: Arrays) -> contextlib.AbstractContextManager[object]:
    """A context in which JAX keeps 64-bit arguments, which by default it rounds to 32 bits."""
    jax = sys.modules.get("jax")
    if jax and any(x.dtype.str[1:] in ("f8", "c16", "i8", "u8") for x in arrays.values()):
        context: contextlib.AbstractContextManager[object] = jax.enable_x64(True)
        return context
    return contextlib.nullcontext()


def _parameters(function: Function, declared: Mapping[str, Spec]) -> tuple[list[str], list[str]]:
    """The inputs to pass by position and those to pass by name.

    A function whose parameters are not the declared names gets every input by position, in order.
    """
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return list(declared), []
    fixed = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    taken = [p for p in fixed if p.name in declared or p.default is p.empty]
    if not taken or (declared and any(p.name not in declared for p in taken)):
        return list(declared), []
    positional = [p.name for p in taken if p.kind == p.POSITIONAL_ONLY]
    return positional, [p.name for p in taken[len(positional) :]]


def _calling(
    function: Function, positional: list[str], named: list[str], convert: Conversion
) -> Callable[[Arrays], Outputs]:
    """The function as a side's `run`, which raises `ChangedArgumentError` if it writes to an argument."""

    def run(arrays: Arrays) -> Outputs:
        # Passing copies would lose their strides, so the originals are restored instead.
        saved = {name: arrays[name].copy() for name in (*positional, *named)}
        try:
            with _keeping_float64(saved):
                given = {name: convert(arrays[name]) for name in saved}
                returned = function(*[given[x] for x in positional], **{x: given[x] for x in named})
            for name, x in saved.items():
                if _to_numpy(given[name]).tobytes() != x.tobytes():
                    raise ChangedArgumentError(name)
            return {place: x.copy() for place, x in named_outputs(returned).items()}
        finally:
            for name, x in saved.items():
                arrays[name][...] = x

    return run


def named_outputs(returned: object) -> Outputs:
    """The arrays in what a function returned, however they nest in tuples, lists and dicts."""
    outputs = {place: _to_numpy(x) for place, x in _leaves(returned)}
    for place, x in outputs.items():
        if x.dtype.kind == "O":
            raise AlgsimpError(f"output {place} is a {type(x.flat[0]).__name__}, not an array or a number")
    return outputs


def as_outputs(returned: object) -> list[Array]:
    return list(named_outputs(returned).values())


def _leaves(returned: object) -> list[tuple[str, object]]:
    leaves, pending = [], [("", returned)]
    while pending:
        place, item = pending.pop()
        if isinstance(item, Mapping | tuple | list):
            pairs = item.items() if isinstance(item, Mapping) else enumerate(item)
            pending += reversed([(f"{place}[{key!r}]" if place else repr(key), x) for key, x in pairs])
        else:
            leaves.append((place or "0", item))
    return leaves


def _to_numpy(x: Any) -> Array:
    return np.asarray(x.numpy(force=True) if hasattr(x, "requires_grad") else x)
