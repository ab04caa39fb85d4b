"""From one call's arrays, works out the widest family of calls that one compilation can serve."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from algsimp.ir import shapes
from algsimp.ir.node import Array, Node
from algsimp.kernel.partition.short_axes import MOST_COPIES, WHOLE, can_unroll, picked, picked_extents
from algsimp.kernel.runtime.records import Operation
from algsimp.kernel.runtime.target import Target
from algsimp.kernel.schedule.sizes import (
    Formula,
    Size,
    Sizes,
    Symbol,
    dense_strides,
    is_medium,
    product,
    total,
)

SHORT = 8
"""The longest stride that is read with shuffles, and the longest axis that is unrolled for AVX-512."""
SHORT_WITHOUT_AVX512 = 15
"""A partly filled vector is costly there, so longer axes are worth unrolling."""
MEDIUM = 64
"""The longest inner axis whose loops are made to start quickly rather than to run long."""
WORTH_UNROLLING = 2048
"""Elements. On fewer, the call itself takes longer than unrolling could save."""


class ShapeMismatch(Exception):
    """The shapes do not fit the operations, or not for every value of their symbols."""


@dataclass(frozen=True)
class Geometry:
    """The sizes that a compilation assumes, with symbols for those that may vary from call to call."""

    shapes: Mapping[Node, Sizes]
    strides: Mapping[Node, Sizes]
    """Of the inputs, in bytes."""
    ranks: Mapping[int, int]
    """For axes counted from the back, their rank in memory where it is not their position."""
    unrolled: frozenset[Size]
    """Axes of these extents get one copy of the code for each index, instead of a loop."""
    requirements: tuple[Formula, ...]
    """What a later call's sizes must satisfy for this geometry to suit it."""

    def memory_order(self, shape: Sizes) -> list[int]:
        return _memory_order(shape, self.ranks)


def reduced_axes(node: Node, rank: int) -> tuple[int, ...]:
    """The axes that a reduction or `size` runs along."""
    written = node.attr("axis")
    if written is None:
        return tuple(range(rank))
    written = written if isinstance(written, tuple) else (written,)
    axes = {axis % rank for axis in written if -rank <= axis < rank}
    if len(axes) < len(written):
        raise ShapeMismatch
    return tuple(sorted(axes))


def describe(order: Sequence[Node], arrays: Mapping[Node, Array], target: Target) -> Geometry:
    """The geometry of calls on arrays like these, none of which is empty. `order` is a `walk`."""
    values: dict[Size, int] = {}
    try:
        given = _by_name(arrays, values)
        inferred = infer_shapes(order, given)
    except ShapeMismatch:
        given = _by_value(order, arrays, values)
        inferred = infer_shapes(order, given)
    ranks = _memory_ranks(arrays.values())
    unmergeable = [inferred[node] for node, array in arrays.items() if not array.flags.forc]
    for node in order:
        if node not in arrays and _splits_loops(node, inferred):
            unmergeable.append(inferred[node.args[0] if _reduces(node) else node])
    short = SHORT if target.bits == 512 else SHORT_WITHOUT_AVX512
    assumed, requirements = _short_axes(dict.fromkeys(unmergeable), ranks, values, short)
    if any(isinstance(extent, Symbol) for extent in assumed):
        given = {node: tuple(assumed.get(n, n) for n in shape) for node, shape in given.items()}
        inferred = infer_shapes(order, given)
    needed = {extent for node in order if node not in arrays for extent in picked_extents(node)} - {1}
    wanted = {n for n in assumed.values() if isinstance(n, int) and n > 1} - needed
    while wanted and not can_unroll(wanted | needed, inferred.values()):
        wanted.remove(max(wanted))
    strides = {node: _strides(node, given[node], array) for node, array in arrays.items()}
    return Geometry(inferred, strides, ranks, frozenset(wanted | needed), requirements)


def _by_name(arrays: Mapping[Node, Array], values: dict[Size, int]) -> dict[Node, Sizes]:
    """Each array's sizes, with a symbol for each named extent. `values` receives their lengths."""
    given: dict[Node, Sizes] = {}
    for node, array in arrays.items():
        dims = node.shape if shapes.has_rank(node.shape) else [f"{node.shape}{k}" for k in range(array.ndim)]
        given[node] = tuple(Symbol(f"extent {dim}") if isinstance(dim, str) else dim for dim in dims)
        if tuple(map(values.setdefault, given[node], array.shape)) != array.shape:
            raise ShapeMismatch
    return given


def _by_value(
    order: Sequence[Node], arrays: Mapping[Node, Array], values: dict[Size, int]
) -> dict[Node, Sizes]:
    """Each array's sizes, with one symbol for each distinct length that the program does not fix.

    This serves where the extents' names do not show that they are equal, or that they are 1.
    """
    sizes: dict[int, Size] = {n: n for node in order for n in (1, *node.shape) if isinstance(n, int)}
    for array in arrays.values():
        for n in array.shape:
            values[sizes.setdefault(n, Symbol(f"extent {len(sizes)}"))] = n
    return {node: tuple(sizes[n] for n in array.shape) for node, array in arrays.items()}


def _reduces(node: Node) -> bool:
    return node.operator.kind == "reduction"


def infer_shapes(order: Sequence[Node], given: Mapping[Node, Sizes]) -> dict[Node, Sizes]:
    """The sizes of each node, all of which a kernel must be able to compute. Raises `ShapeMismatch`."""
    inferred = dict(given)
    for node in order:
        if node in given:
            continue
        operands = [inferred[arg] for arg in node.args]
        if node.op in ("constant", "reshape"):
            inferred[node] = tuple(map(int, node.shape))
        elif node.op == "size":
            reduced_axes(node, len(operands[0]))
            inferred[node] = ()
        elif node.op == "broadcast_to":
            inferred[node] = tuple(map(int, node.shape))
            if _broadcast(operands[0], inferred[node]) != inferred[node]:
                raise ShapeMismatch
        elif node.op == "getitem":
            inferred[node] = _indexed(operands[0], node.attr("index"))
        elif node.op == "concatenate":
            inferred[node] = _joined(operands, node.attr("axis"))
        elif _reduces(node):
            axes, keep = reduced_axes(node, len(operands[0])), node.attr("keepdims")
            inferred[node] = tuple(
                1 if k in axes else n for k, n in enumerate(operands[0]) if keep or k not in axes
            )
        elif operands:
            inferred[node] = functools.reduce(_broadcast, operands)
    return inferred


def _broadcast(a: Sizes, b: Sizes) -> Sizes:
    if a == b or not b:
        return a
    pairs = list(zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True))
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise ShapeMismatch
    return tuple(n if m == 1 else m for m, n in pairs)


def full_index(index: shapes.Index, rank: int) -> shapes.Index:
    """The index with an entry for each axis, and no ellipsis."""
    spare = rank - sum(entry not in (None, "...") for entry in index)
    if spare < 0:
        raise ShapeMismatch
    at = index.index("...") if "..." in index else len(index)
    return (*index[:at], *[WHOLE] * spare, *index[at + 1 :])


def _indexed(shape: Sizes, index: shapes.Index) -> Sizes:
    extents, result = iter(shape), list[Size]()
    for entry in full_index(index, len(shape)):
        extent = 1 if entry is None else next(extents)
        if entry in (None, WHOLE):
            result.append(extent)
        elif not isinstance(extent, int):
            raise ShapeMismatch
        elif not isinstance(entry, int):
            result.append(len(picked(extent, entry)))
    return tuple(result)


def _joined(parts: Sequence[Sizes], axis: int) -> Sizes:
    others = {(part[:axis], part[axis + 1 :]) for part in parts}
    if len(others) > 1 or not all(isinstance(part[axis], int) for part in parts):
        raise ShapeMismatch
    before, after = others.pop()
    return (*before, total(*[part[axis] for part in parts]), *after)


def _memory_ranks(arrays: Iterable[Array]) -> dict[int, int]:
    """The `ranks` of the order that most of the data lies in. On a tie, it is C's."""
    votes = Counter[tuple[tuple[int, int], ...]]({(): 0})
    for array in arrays:
        axes = [k for k in range(-array.ndim, 0) if array.shape[k] > 1 and array.strides[k]]
        if len(axes) > 1:
            outermost_first = sorted(axes, key=lambda k: -abs(array.strides[k]))
            moved = tuple((k, rank) for k, rank in zip(outermost_first, axes, strict=True) if k != rank)
            votes[moved] += array.size
    return dict(votes.most_common(1)[0][0])


def _memory_order(shape: Sizes, ranks: Mapping[int, int]) -> list[int]:
    """The axes whose extent is not 1, outermost first."""
    axes = [k for k, extent in enumerate(shape) if extent != 1]
    return sorted(axes, key=lambda k: ranks.get(k - len(shape), k - len(shape))) if ranks else axes


def _splits_loops(node: Node, inferred: Mapping[Node, Sizes]) -> bool:
    """Whether a node treats some axes unlike others, so that they cannot run as one flat loop."""
    if _reduces(node):
        return any(n != 1 for n in inferred[node])
    return node.op not in ("getitem", "reshape", "size", "concatenate") and any(
        inferred[arg] != inferred[node] and any(n != 1 for n in inferred[arg]) for arg in node.args
    )


def _short_axes(
    unmergeable: Iterable[Sizes], ranks: Mapping[int, int], values: Mapping[Size, int], short: int
) -> tuple[dict[Size, Size], tuple[Formula, ...]]:
    """The short inner extents to fix or mark as medium, and what this requires of later calls."""

    def value(extent: Size) -> int:
        return extent if isinstance(extent, int) else values[extent]

    assumed: dict[Size, Size] = {}
    passed_over = []
    for shape in unmergeable:
        copies, large = 1, math.prod(map(value, shape)) >= WORTH_UNROLLING
        for axis in reversed(_memory_order(shape, ranks)[1:]):
            extent = shape[axis]
            if not large or value(extent) > short:
                if large and isinstance(extent, Symbol) and value(extent) <= MEDIUM:
                    assumed[extent] = Symbol(extent.name, is_medium=True)
                passed_over.append((extent, shape))
                break
            if (copies := copies * value(extent)) > MOST_COPIES:
                break
            assumed[extent] = value(extent)
    requirements = [_below(n, MEDIUM + 1) for n in assumed.values() if is_medium(n)]
    for given, shape in passed_over:
        extent = assumed.get(given, given)
        if isinstance(extent, Symbol) or (given not in assumed and value(given) <= short):
            limit = MEDIUM if isinstance(extent, Symbol) and not extent.is_medium else short
            is_shorter = Formula(Operation.BELOW, (extent, limit + 1))
            requirements.append(
                _below(product(is_shorter, *[assumed.get(n, n) for n in shape]), WORTH_UNROLLING)
            )
    return assumed, tuple(requirements)


def _below(size: Size, limit: int) -> Formula:
    return Formula(Operation.REQUIRE_BELOW, (size, limit))


def _strides(node: Node, shape: Sizes, array: Array) -> Sizes:
    if array.flags.c_contiguous:
        return dense_strides(shape, array.itemsize)
    if array.flags.f_contiguous:
        return dense_strides(shape[::-1], array.itemsize)[::-1]
    return tuple(
        stride
        if extent != 1 and not stride % array.itemsize and abs(stride) <= SHORT * array.itemsize
        else Symbol(f"stride {k} of {id(node)}")
        for k, (extent, stride) in enumerate(zip(shape, array.strides, strict=True))
    )
