"""Builds the node for a pure function that has no lowering."""

from __future__ import annotations

import cmath
import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeGuard

import numpy as np

from algsimp.ir import build, shapes
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError
from algsimp.ir.node import FLOAT64, Node, constant, make
from algsimp.ir.ops.opaque import resolve
from algsimp.read.numpy import common_forms, library, operands, trials

LARGEST_COUNT = 10**7
"""The most elements in a constant result, and the largest integer argument, which is usually a length."""
_WRITING_PARAMETERS = ("out", "overwrite", "copy")
_NAMED_RESULTS = tuple(f"numpy.linalg.{name}" for name in ("eig", "eigh", "qr", "slogdet", "svd"))
_NORMAL_TAILS = ("scipy.stats.norm.cdf", "scipy.stats.norm.sf")
"""With no location or scale, SciPy computes these with `ndtr`."""


def call(path: str, args: Sequence[object], keywords: Mapping[str, object]) -> Node | tuple[Node, ...]:
    """A call of the function with this dotted name, for which `library.is_pure` holds."""
    function = resolve(path)
    _refuse_writes(path, function, args, keywords)
    if path in _NORMAL_TAILS and len(args) == 1 and not keywords and _is_float64(x := args[0]):
        return build.apply("ndtr", x if path.endswith("cdf") else build.apply("negative", x))
    if (common := common_forms.read(path, args, keywords)) is not None:
        return common
    symbolic = path.startswith("sympy.")
    elementwise = library.is_elementwise(path, function)
    if isinstance(function, np.ufunc):
        args = _with_weak_cast(list(map(operands.operand, args)))
    nodes: list[Node] = []
    spell = functools.partial(_spelled, nodes=nodes, largest=math.inf if elementwise else LARGEST_COUNT)
    arguments = ", ".join([*map(spell, args), *[f"{key}={spell(x)}" for key, x in keywords.items()]])
    if all(node.op == "constant" for node in nodes):
        values = trials.results_of(path, arguments, [node.value for node in nodes])
        if any(value.size > LARGEST_COUNT for value in values.values()):
            raise AlgsimpError(f"a constant may have {LARGEST_COUNT:,} elements at most: make it an input")
        results = [constant(value) for value in values.values()]
        return results[0] if None in values else _as_returned(path, results)
    if symbolic:  # too slow for trials, and for probes, which leave an array call alone
        if any(node.dtype.kind == "c" for node in nodes):
            raise AlgsimpTypeError(f"{path} is supported for real arguments only")
        found = [
            trials.ResultType(
                None, FLOAT64, functools.reduce(shapes.broadcast, [node.shape for node in nodes])
            )
        ]
    else:
        try:
            found = trials.result_types(path, arguments, nodes, elementwise)
        except AlgsimpError as error:
            if any(node.op == "size" for node in nodes):
                raise operands.UnknownExtentError(
                    f"{path} needs the length as a number: declare the input's shape"
                ) from error
            raise
    op, results = "continuous_call" if library.is_continuous(path) else "array_call", []
    for item, dtype, shape in found:
        attrs = (("arguments", arguments), ("dtype", dtype), ("function", path), ("item", item))
        if elementwise:
            results.append(make("elementwise_call", tuple(nodes), attrs))
        else:
            results.append(make(op, tuple(nodes), (*attrs, ("result_shape", shape))))
    return results[0] if found[0].item is None else _as_returned(path, results)


def _is_float64(value: object) -> TypeGuard[Node]:
    return isinstance(value, Node) and value.dtype == FLOAT64


def _as_returned(path: str, results: list[Node]) -> tuple[Node, ...]:
    """Several results, in NumPy's named tuple if the function returns one."""
    if path not in _NAMED_RESULTS:
        return tuple(results)
    named: tuple[Node, ...] = resolve(path)(np.eye(1))._make(results)
    return named


def _refuse_writes(
    path: str, function: Callable[..., object], args: Sequence[object], keywords: Mapping[str, object]
) -> None:
    """Raises if an argument, such as `out`, would make the function write to an array or skip elements."""
    given = list(keywords)
    if isinstance(function, np.ufunc):
        if len(args) != function.nin:
            raise AlgsimpTypeError(f"{path} takes {function.nin} operands, not {len(args)}")
    else:
        with contextlib.suppress(ValueError):  # some functions written in C have no signature
            parameters = list(inspect.signature(function).parameters.values())[: len(args)]
            given += [x.name for x in parameters if x.kind != x.KEYWORD_ONLY]
    for name in given:
        skips_elements = name == "where" and (
            isinstance(function, np.ufunc) or path.endswith((".outer", ".clip"))
        )
        if (
            name.startswith(_WRITING_PARAMETERS)
            or skips_elements
            or not (name.isascii() and name.isidentifier())
        ):
            raise AlgsimpTypeError(f"{path} cannot take {name}= here: a program only computes new values")


def _with_weak_cast(values: list[build.Operand]) -> list[build.Operand]:
    """A ufunc's operands, in which a Python number that no literal spells gets the dtype of the others."""
    dtype = build.common_dtype(values)
    return [x if isinstance(x, Node) or is_literal(x) else build.cast(x, dtype) for x in values]


def is_literal(value: object) -> bool:
    """Whether its `repr` is a Python literal."""
    if type(value) is float or type(value) is complex:
        return cmath.isfinite(value)
    return value is None or type(value) in (str, bool, int)


def _spelled(value: object, nodes: list[Node], largest: float, depth: int = 0) -> str:
    """An argument as text. Arrays are appended to `nodes`, and spelled by their place there."""
    if isinstance(value, np.dtype):
        return repr(value.name)
    if type(value) is int and abs(value) > largest:
        raise AlgsimpError(f"an integer argument of an array function may be {largest:,} at most")
    if is_literal(value):
        return repr(value)
    if isinstance(value, list | tuple) and depth < 2 and (depth or math.isfinite(largest)):
        items = [_spelled(item, nodes, largest, depth + 1) for item in value]
        return (
            f"[{', '.join(items)}]"
            if isinstance(value, list)
            else f"({', '.join(items)}{',' * (len(items) == 1)})"
        )
    nodes.append(operands.array(value))
    return f"_{len(nodes) - 1}"
