"""Builds the node for a pure function that has no lowering. Trial calls tell its dtype and shape."""

from __future__ import annotations

import cmath
import contextlib
import functools
import inspect
import math
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from algsimp.ir import build, shapes
from algsimp.ir.build import Weak
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError, reworded
from algsimp.ir.node import FLOAT64, Array, DType, Node, checked_dtype, constant, make, variable
from algsimp.ir.ops.opaque import resolve, run
from algsimp.ir.shapes import Dim, Shape
from algsimp.read.numpy import library, operands

LARGEST_COUNT = 10**7
"""The largest constant result, and integer argument of an array function, which is usually a length."""
_LARGEST_TRIAL = 2**18
"""Operands with more elements are tried at small extents, so that reading stays quick."""
_STAND_IN_EXTENTS = ((11, 13, 17, 19, 23, 29), (31, 21, 15, 9, 7, 5), (2, 3, 2, 3, 2, 3))
"""One row a trial: rising, falling and tiny, so that a minimum of extents matches none of them."""
_STAND_IN_SHAPES = ((12,), (12, 12), (3,), ())
"""Tried in turn for operands of unknown rank."""
_WRITING_PARAMETERS = ("out", "overwrite", "copy")


class _Result(NamedTuple):
    item: int | None
    dtype: DType
    shape: Shape


def call(path: str, args: Sequence[object], keywords: Mapping[str, object]) -> Node | tuple[Node, ...]:
    """A call of the function with this dotted name, for which `library.is_pure` holds."""
    function = resolve(path)
    _refuse_writes(path, function, args, keywords)
    symbolic = path.startswith("sympy.")
    elementwise = library.is_elementwise(path, function)
    if isinstance(function, np.ufunc):
        args = _with_weak_cast(list(map(operands.operand, args)))
    nodes: list[Node] = []
    spell = functools.partial(_spelled, nodes=nodes, largest=math.inf if elementwise else LARGEST_COUNT)
    arguments = ", ".join([*map(spell, args), *[f"{key}={spell(x)}" for key, x in keywords.items()]])
    if all(node.op == "constant" for node in nodes):
        values = _run(path, arguments, [node.value for node in nodes])
        if any(value.size > LARGEST_COUNT for value in values.values()):
            raise AlgsimpError(f"a constant may have {LARGEST_COUNT:,} elements at most: make it an input")
        results = [constant(value) for value in values.values()]
        return results[0] if None in values else tuple(results)
    kinds = tuple(_trial_operand(node, elementwise) for node in nodes)
    if symbolic:  # too slow for trials, and for probes, which leave an array call alone
        if any(node.dtype.kind == "c" for node in nodes):
            raise AlgsimpTypeError(f"{path} is supported for real arguments only")
        found = [_Result(None, FLOAT64, functools.reduce(shapes.broadcast, [node.shape for node in nodes]))]
    else:
        found = _results(path, arguments, kinds)
    op, results = "continuous_call" if library.is_continuous(path) else "array_call", []
    for item, dtype, shape in found:
        attrs = (("arguments", arguments), ("dtype", dtype), ("function", path), ("item", item))
        if elementwise:
            results.append(make("elementwise_call", tuple(nodes), attrs))
        else:
            results.append(make(op, tuple(nodes), (*attrs, ("result_shape", shape))))
    return results[0] if found[0].item is None else tuple(results)


def _refuse_writes(
    path: str, function: Callable[..., Any], args: Sequence[object], keywords: Mapping[str, object]
) -> None:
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
    """A ufunc's operands. One that stands for a Python number takes the dtype of the others."""
    return [build.cast(x, build.common_dtype(values)) if _is_unwritable(x) else x for x in values]


def _is_unwritable(value: object) -> bool:
    """Whether it is a Python number that no literal spells."""
    return isinstance(value, Weak) or (type(value) in (float, complex) and not cmath.isfinite(value))  # type: ignore[arg-type]


def _spelled(value: object, nodes: list[Node], largest: float, depth: int = 0) -> str:
    """An argument as text. Arrays are appended to `nodes`, and spelled by their place there."""
    if isinstance(value, np.dtype):
        return repr(value.name)
    if type(value) is int and abs(value) > largest:
        raise AlgsimpError(f"an integer argument of an array function may be {largest:,} at most")
    if (value is None or type(value) in (str, bool, int, float, complex)) and not _is_unwritable(value):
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


def _trial_operand(node: Node, elementwise: bool) -> Node:
    """What a trial needs of an operand. It is the same for many, so that trials are shared."""
    if elementwise:
        return variable("_", node.dtype, (1,) if node.shape else ())
    return node if node.op == "constant" else variable("_", node.dtype, node.shape)


@functools.lru_cache(maxsize=1024)
def _results(path: str, arguments: str, nodes: tuple[Node, ...]) -> list[_Result]:
    origin = f"{zlib.crc32(repr((path, arguments, [node.shape for node in nodes])).encode()):x}"
    if not all(shapes.has_rank(node.shape) for node in nodes):
        assignments = [
            [node.shape if shapes.has_rank(node.shape) else shape for node in nodes]
            for shape in (*_STAND_IN_SHAPES, *[node.shape for node in nodes if node.op == "constant"])
        ]
        first, *others = _trials(path, arguments, nodes, assignments).values()
        return [
            _Result(item, dtype, (f"...{origin}{item}",) if shape or any(x[k].shape for x in others) else ())
            for k, (item, dtype, shape) in enumerate(first)
        ]
    large = sum(shapes.nominal_size(node.shape) for node in nodes if node.op != "constant") > _LARGEST_TRIAL
    fixed = {dim for node in nodes if node.op == "constant" for dim in node.shape}
    dims = dict.fromkeys(dim for node in nodes for dim in node.shape if dim not in fixed)
    varied = [dim for dim in dims if isinstance(dim, str) or (large and dim > _STAND_IN_EXTENTS[1][0])]
    rows = [{dim: row[k % len(row)] for k, dim in enumerate(varied)} for row in _STAND_IN_EXTENTS]
    assignments = [[tuple(row.get(dim, dim) for dim in node.shape) for node in nodes] for row in rows]
    trials = _trials(path, arguments, nodes, assignments if varied else assignments[:1])

    def extent(k: int, axis: int) -> Dim:
        seen = {trial: results[k].shape[axis] for trial, results in trials.items()}
        followed = [dim for dim in varied if all(rows[trial][dim] == size for trial, size in seen.items())]
        if len(set(seen.values())) == 1 and (not varied or len(seen) == len(rows)):
            return seen[0]
        return followed[0] if len(followed) == 1 and len(seen) > 1 else f"?{origin}{k}.{axis}"

    first = next(iter(trials.values()))
    return [
        x._replace(shape=tuple(extent(k, axis) for axis in range(len(x.shape)))) for k, x in enumerate(first)
    ]


def _trials(
    path: str, arguments: str, nodes: Sequence[Node], assignments: Sequence[Sequence[Shape]]
) -> dict[int, list[_Result]]:
    """The results under each assignment of shapes that the function accepts. There is at least one."""
    trials: dict[int, list[_Result]] = {}
    errors: list[AlgsimpError] = []
    for k, assignment in enumerate(assignments):
        for benign in (True, False):
            try:
                values = _run(
                    path, arguments, [_sample(*pair, benign) for pair in zip(nodes, assignment, strict=True)]
                )
            except AlgsimpError as error:
                errors.append(error)
                continue
            results = [_Result(item, checked_dtype(x.dtype), x.shape) for item, x in values.items()]
            if trials.setdefault(k, results) != results:
                raise AlgsimpError(
                    f"{path} is not supported: the shape or dtype of its result depends on the values"
                )
    if not trials:
        raise errors[0]
    count = len(next(iter(trials.values())))
    if any(len(results) != count for results in trials.values()):
        raise operands.UnknownExtentError(f"{path} needs the number of axes: declare the input's shape")
    return trials


def _sample(node: Node, shape: Shape, benign: bool) -> Array:
    """Values for an operand. Benign ones are valid indices, probabilities or positive definite matrices."""
    if node.op == "constant":
        return node.value
    extents = tuple(map(int, shape))
    if node.dtype.kind in "biu":
        return np.full(extents, not benign, node.dtype)
    values = np.random.default_rng(0).uniform(0.1 if benign else -2, 0.9 if benign else 2, extents)
    if len(extents) > 1 and extents[-1] == extents[-2]:
        flipped = values.swapaxes(-1, -2)
        values = (
            (values + flipped) / (8 * extents[-1] or 1) + np.eye(extents[-1]) / 2
            if benign
            else values - flipped / 2
        )
    return np.asarray(values, node.dtype)


def _run(path: str, arguments: str, values: Sequence[Array]) -> dict[int | None, Array]:
    """The function's results, by their place in the tuple; under None if it returns one array."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            returned = run(path, arguments, values)
    except Exception as error:  # whatever the library raises for these arguments
        raise reworded(error, f"{path} cannot take these arguments: {error}") from None
    items = dict(enumerate(returned)) if isinstance(returned, tuple | list) else {None: returned}
    if not items or not all(
        isinstance(x, np.ndarray | np.generic | int | float | complex) for x in items.values()
    ):
        raise AlgsimpError(f"{path} is not supported: it does not return arrays")
    return {item: np.asarray(x) for item, x in items.items()}
