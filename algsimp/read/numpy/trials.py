"""Finds the dtype and shape of an opaque call's results, by calling the function on made-up values."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import warnings
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError, reworded
from algsimp.ir.node import Array, DType, Node, checked_dtype, variable
from algsimp.ir.ops.opaque import run
from algsimp.ir.shapes import Dim, Shape
from algsimp.read.numpy import operands

_QUICK_TRIAL = 2**18
"""Operands with more elements are first tried at stand-in extents, so that reading stays quick."""
_LARGEST_TRIAL = 2**25
"""The most elements in a trial's operands, so that it never takes gigabytes."""
_STAND_IN_EXTENTS = ((11, 13, 17, 19, 23, 29), (32, 24, 18, 12, 8, 6), (2, 3, 2, 3, 2, 3))
"""One row a trial: rising, falling and tiny, so that a minimum of extents matches none of them."""
_SHORT_AXIS = 32
"""An axis up to this long may have a meaning, as the 3 of `cross` has, so it gets no stand-in."""
_STAND_IN_SHAPES = ((12,), (12, 12), (3,), ())
"""The shapes that are tried for operands of unknown rank."""
_INTEGER_LITERAL = re.compile(r"(?<![\w.])\d+(?![\w.])")


class ResultType(NamedTuple):
    item: int | None
    """The place in the returned tuple; None if the function returns one array."""
    dtype: DType
    shape: Shape


def result_types(path: str, arguments: str, nodes: Sequence[Node], elementwise: bool) -> list[ResultType]:
    """The dtype and shape of each result. An extent that the trials do not determine is left open."""
    return _result_types(path, arguments, tuple(_trial_operand(node, elementwise) for node in nodes))


def _trial_operand(node: Node, elementwise: bool) -> Node:
    """A leaf with only what a trial needs of the operand, so that like calls share their trials."""
    if elementwise:
        return variable("_", node.dtype, (1,) if node.shape else ())
    return node if node.op == "constant" else variable("_", node.dtype, node.shape)


@functools.lru_cache(maxsize=1024)
def _result_types(path: str, arguments: str, nodes: tuple[Node, ...]) -> list[ResultType]:
    own = [node.shape for node in nodes]
    if not all(map(shapes.has_rank, own)):
        return _at_unknown_rank(path, arguments, nodes)
    if not all(map(shapes.is_concrete, own)) or _size(own) > _LARGEST_TRIAL:
        return _at_stand_in_extents(path, arguments, nodes)
    if _size(own) > _QUICK_TRIAL:
        with contextlib.suppress(AlgsimpError):
            found = _at_stand_in_extents(path, arguments, nodes)
            if all(shapes.is_concrete(result.shape) for result in found):
                return found
    return _trials(path, arguments, nodes, [own])[0]


def _size(assignment: Sequence[Shape]) -> int:
    return sum(map(shapes.nominal_size, assignment))


def _origin(path: str, arguments: str, nodes: Sequence[Node]) -> str:
    """A name for the call's open extents, which is the same for calls that must give equal ones."""
    call = (path, arguments, [(node.digest, node.shape) for node in nodes])
    return f"{zlib.crc32(repr(call).encode()):x}"


def _threshold(arguments: str, nodes: Sequence[Node]) -> int:
    """The largest index or length in the call. Its result's shape may change form at that extent."""
    constants = [node.value for node in nodes if node.op == "constant"]
    indices = [int(abs(x).max(initial=0)) for x in constants if x.dtype.kind in "iu"]
    lengths = [extent for x in constants for extent in x.shape]
    return max([*map(int, _INTEGER_LITERAL.findall(arguments)), *indices, *lengths], default=0)


def _at_unknown_rank(path: str, arguments: str, nodes: Sequence[Node]) -> list[ResultType]:
    """The result types where some operand's rank is unknown. Each result is a scalar or of unknown rank."""
    beyond = min(_threshold(arguments, nodes) + 1, _LARGEST_TRIAL // len(nodes))
    stand_ins = [*_STAND_IN_SHAPES, (beyond,), *[node.shape for node in nodes if node.op == "constant"]]
    assignments = [[x.shape if shapes.has_rank(x.shape) else shape for x in nodes] for shape in stand_ins]
    named = {dim for node in nodes for dim in node.shape if isinstance(dim, str)}
    assignments = [
        [tuple(_STAND_IN_SHAPES[0][0] if dim in named else dim for dim in x) for x in row]
        for row in assignments
    ]
    first, *others = _trials(path, arguments, nodes, assignments).values()
    origin = _origin(path, arguments, nodes)
    return [
        ResultType(item, dtype, (f"...{origin}{k}",) if shape or any(x[k].shape for x in others) else ())
        for k, (item, dtype, shape) in enumerate(first)
    ]


def _at_stand_in_extents(path: str, arguments: str, nodes: Sequence[Node]) -> list[ResultType]:
    """The result types from trials at small extents. A result's extent is one that it follows in each."""
    fixed = {dim for node in nodes if node.op == "constant" for dim in node.shape}
    dims = dict.fromkeys(dim for node in nodes for dim in node.shape)
    varied = [dim for dim in dims if isinstance(dim, str) or (dim > _SHORT_AXIS and dim not in fixed)]
    rows = [{dim: row[k % len(row)] for k, dim in enumerate(varied)} for row in _STAND_IN_EXTENTS]
    beyond = max([_threshold(arguments, nodes), *[int(dim) for dim in dims if dim not in varied]])
    rows[:2] = [{dim: beyond + extent for dim, extent in row.items()} for row in rows[:2]]
    assignments = [[tuple(row.get(dim, dim) for dim in node.shape) for node in nodes] for row in rows]
    trials, origin = _trials(path, arguments, nodes, assignments), _origin(path, arguments, nodes)

    def extent(k: int, axis: int) -> Dim:
        seen = {trial: results[k].shape[axis] for trial, results in trials.items()}
        followed = [dim for dim in varied if all(rows[trial][dim] == size for trial, size in seen.items())]
        if len(seen) == len(rows) and len(set(seen.values())) == 1:
            return seen[0]
        return followed[0] if len(seen) == len(rows) and len(followed) == 1 else f"?{origin}{k}.{axis}"

    first = next(iter(trials.values()))
    return [
        x._replace(shape=tuple(extent(k, axis) for axis in range(len(x.shape)))) for k, x in enumerate(first)
    ]


def _trials(
    path: str, arguments: str, nodes: Sequence[Node], assignments: Sequence[Sequence[Shape]]
) -> dict[int, list[ResultType]]:
    """The results under each assignment of shapes that the function accepts. There is at least one."""
    trials: dict[int, list[ResultType]] = {}
    errors: list[AlgsimpError] = []
    for k, assignment in enumerate(assignments):
        if _size(assignment) > _LARGEST_TRIAL:
            errors.append(AlgsimpError(f"{path} cannot be tried on operands this large"))
            continue
        for benign in (True, False):
            try:
                values = results_of(
                    path, arguments, [_sample(*pair, benign) for pair in zip(nodes, assignment, strict=True)]
                )
            except AlgsimpError as error:
                errors.append(error)
                continue
            results = [ResultType(item, checked_dtype(x.dtype), x.shape) for item, x in values.items()]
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
        counts = np.arange(1, math.prod(extents) + 1).reshape(extents) % 3
        return np.asarray(0 * counts if benign else counts, node.dtype)
    values = np.random.default_rng(0).uniform(0.1 if benign else -2, 0.9 if benign else 2, extents)
    if len(extents) > 1 and extents[-1] == extents[-2]:
        flipped = values.swapaxes(-1, -2)
        values = (
            (values + flipped) / (8 * extents[-1] or 1) + np.eye(extents[-1]) / 2
            if benign
            else values - flipped / 2
        )
    return np.asarray(values, node.dtype)


def results_of(path: str, arguments: str, values: Sequence[Array]) -> dict[int | None, Array]:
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
