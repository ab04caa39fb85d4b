"""From one call's arrays, works out the widest family of calls that one compilation can serve."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from algsimp.ir import shapes
from algsimp.ir.node import Array, Node
from algsimp.kernel.partition.split import WHOLE
from algsimp.kernel.runtime.records import Operation
from algsimp.kernel.runtime.target import Target
from algsimp.kernel.schedule.sizes import Formula, Size, Sizes, Symbol, dense_strides, is_modest, product

SHORT = 8
"""The longest stride that is read with shuffles, and the longest axis that is unrolled for AVX-512."""
SHORT_WITHOUT_AVX512 = 15
"""A partly filled vector is dear there, so longer axes are worth unrolling."""
MODEST = 64
"""The longest inner axis whose loops are made to start quickly rather than to run long."""
MOST_COPIES = 16
"""Of one operation, when axes are unrolled."""
MOST_UNROLLED = 4000
"""Operations in all."""
WORTH_UNROLLING = 2048
"""Elements."""


class ShapeMismatch(Exception):
    """The shapes do not fit the operations, or not for every value of their symbols."""


@dataclass(frozen=True)
class Geometry:
    shapes: Mapping[Node, Sizes]
    strides: Mapping[Node, Sizes]
    """Of the inputs, in bytes."""
    ranks: Mapping[int, int]
    """For axes counted from the back, their rank in memory where it is not their position."""
    unrolled: frozenset[Size]
    """Axes of these extents get one copy of the code for each index, instead of a loop."""
    requirements: tuple[Formula, ...]

    def memory_order(self, shape: Sizes) -> list[int]:
        return _memory_order(shape, self.ranks)


def reduced_axes(node: Node, rank: int) -> tuple[int, ...]:
    """Those that a reduction or `size` runs along."""
    written = node.attr("axis")
    if written is None:
        return tuple(range(rank))
    written = written if isinstance(written, tuple) else (written,)
    axes = {axis % rank for axis in written if -rank <= axis < rank}
    if len(axes) < len(written):
        raise ShapeMismatch
    return tuple(sorted(axes))


def describe(order: Sequence[Node], arrays: Mapping[Node, Array], target: Target) -> Geometry:
    """`order` is a `walk`. No array is empty."""
    values: dict[Size, int] = {}
    try:
        given = _by_name(arrays, values)
        inferred = infer_shapes(order, given)
    except ShapeMismatch:
        given = _by_value(order, arrays, values)
        inferred = infer_shapes(order, given)
    ranks = _memory_ranks(arrays.values())
    awkward = [inferred[node] for node, array in arrays.items() if not array.flags.forc]
    for node in order:
        if node not in arrays and _splits_loops(node, inferred):
            awkward.append(inferred[node.args[0] if _reduces(node) else node])
    short = SHORT if target.bits == 512 else SHORT_WITHOUT_AVX512
    assumed, requirements = _short_axes(dict.fromkeys(awkward), ranks, values, short)
    if any(isinstance(extent, Symbol) for extent in assumed):
        given = {node: tuple(assumed.get(n, n) for n in shape) for node, shape in given.items()}
        inferred = infer_shapes(order, given)
    unrolled = _affordable({n for n in assumed.values() if isinstance(n, int) and n > 1}, inferred.values())
    strides = {node: _strides(node, given[node], array) for node, array in arrays.items()}
    return Geometry(inferred, strides, ranks, unrolled, requirements)


def _by_name(arrays: Mapping[Node, Array], values: dict[Size, int]) -> dict[Node, Sizes]:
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
    """For extents whose names do not show that they are equal, or that they are 1."""
    sizes: dict[int, Size] = {n: n for node in order for n in (1, *node.shape) if isinstance(n, int)}
    for array in arrays.values():
        for n in array.shape:
            values[sizes.setdefault(n, Symbol(f"extent {len(sizes)}"))] = n
    return {node: tuple(sizes[n] for n in array.shape) for node, array in arrays.items()}


def _reduces(node: Node) -> bool:
    return node.operator.kind == "reduction"


def infer_shapes(order: Sequence[Node], given: Mapping[Node, Sizes]) -> dict[Node, Sizes]:
    """For nodes that a kernel can compute. Raises ShapeMismatch."""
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
            inferred[node] = _with_new_axes(operands[0], node.attr("index"))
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


def _with_new_axes(shape: Sizes, index: shapes.Index) -> Sizes:
    spare = len(shape) - index.count(WHOLE)
    if spare < 0:
        raise ShapeMismatch
    at = index.index("...") if "..." in index else len(index)
    extents = iter(shape)
    return tuple(next(extents) if k else 1 for k in (*index[:at], *[WHOLE] * spare, *index[at + 1 :]))


def _memory_ranks(arrays: Iterable[Array]) -> dict[int, int]:
    """Loops follow the order that most of the data lies in; on a tie, C's."""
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
    return node.op not in ("getitem", "reshape", "size") and any(
        inferred[arg] != inferred[node] and any(n != 1 for n in inferred[arg]) for arg in node.args
    )


def _short_axes(
    awkward: Iterable[Sizes], ranks: Mapping[int, int], values: Mapping[Size, int], short: int
) -> tuple[dict[Size, Size], tuple[Formula, ...]]:
    """What to assume of short inner extents, and what refuses later calls that need other assumptions."""

    def value(extent: Size) -> int:
        return extent if isinstance(extent, int) else values[extent]

    assumed: dict[Size, Size] = {}
    passed_over = []
    for shape in awkward:
        copies, large = 1, math.prod(map(value, shape)) >= WORTH_UNROLLING
        for axis in reversed(_memory_order(shape, ranks)[1:]):
            extent = shape[axis]
            if not large or value(extent) > short:
                if large and isinstance(extent, Symbol) and value(extent) <= MODEST:
                    assumed[extent] = Symbol(extent.name, is_modest=True)
                passed_over.append((extent, shape))
                break
            if (copies := copies * value(extent)) > MOST_COPIES:
                break
            assumed[extent] = value(extent)
    requirements = [_below(n, MODEST + 1) for n in assumed.values() if is_modest(n)]
    for given, shape in passed_over:
        extent = assumed.get(given, given)
        if isinstance(extent, Symbol) or (given not in assumed and value(given) <= short):
            limit = MODEST if isinstance(extent, Symbol) and not extent.is_modest else short
            is_shorter = Formula(Operation.BELOW, (extent, limit + 1))
            requirements.append(
                _below(product(is_shorter, *[assumed.get(n, n) for n in shape]), WORTH_UNROLLING)
            )
    return assumed, tuple(requirements)


def _affordable(extents: set[int], all_shapes: Collection[Sizes]) -> frozenset[Size]:
    """The extents to unroll: the longest are given up until the code is small enough."""
    while extents:
        copies = [math.prod(n for n in shape if isinstance(n, int) and n in extents) for shape in all_shapes]
        if max(copies) <= MOST_COPIES and sum(copies) <= MOST_UNROLLED:
            break
        extents = extents - {max(extents)}
    return frozenset(extents)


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
