"""Layout operators that cost a kernel nothing: those on unit axes, and on short axes that it unrolls."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

from algsimp.ir import build, shapes
from algsimp.ir.node import Node

WHOLE = (None, None, None)
"""The index `:`."""
CHANNELS = 4
"""The longest axis whose elements are picked out or joined in registers. It covers RGBA and quaternions."""
MOST_COPIES = 16
"""The most copies of one operation that unrolling may make."""
MOST_UNROLLED = 4000
"""The most operations that unrolling may lead to. Beyond this, compiling takes seconds."""


def adds_unit_axes(node: Node) -> bool:
    """Whether a layout operator does nothing but add or drop axes of extent 1."""
    if node.op == "getitem":
        return all(entry in (None, WHOLE, "...") for entry in node.attr("index"))
    if node.op != "reshape" or not shapes.is_concrete(node.shape + node.args[0].shape):
        return False
    return [n for n in node.shape if n != 1] == [n for n in node.args[0].shape if n != 1]


def is_short(extent: object) -> bool:
    return isinstance(extent, int) and 0 < extent <= CHANNELS


def picked_extents(node: Node) -> set[int]:
    """The extents to unroll, if the node only picks from short axes or joins along one. Otherwise none."""
    if node.op not in ("getitem", "concatenate") or not shapes.has_rank(node.shape) or node.is_complex:
        return set()
    if node.op == "concatenate":
        extents = [x.shape[node.attr("axis")] for x in (node, *node.args)]
    else:
        entries = [entry for entry in node.attr("index") if entry is not None]
        cuts = [(n, entry) for n, entry in zip(node.args[0].shape, entries, strict=True) if entry != WHOLE]
        extents = [n for n, _ in cuts]
        extents += [len(picked(int(n), entry)) for n, entry in cuts if is_short(n)]
    return set(map(int, extents)) if all(map(is_short, extents)) else set()


def picked(extent: int, entry: object) -> Sequence[int]:
    """The positions that one entry of an index takes."""
    if isinstance(entry, int):
        return [range(extent)[entry]]
    assert isinstance(entry, tuple)
    return range(extent)[slice(*entry)]


def can_unroll(extents: set[int], all_shapes: Iterable[Sequence[object]]) -> bool:
    """Whether the code stays small enough with a copy for each index along the axes of these extents."""
    copies = [math.prod(n for n in shape if isinstance(n, int) and n in extents) for shape in all_shapes]
    return max(copies) <= MOST_COPIES and sum(copies) <= MOST_UNROLLED


def is_channel_product(node: Node) -> bool:
    """Whether it applies one tiny matrix or vector to each of many points, which BLAS does slowly."""
    if node.op != "matmul" or node.dtype.char not in "fd":
        return False
    points, matrix = (arg.shape for arg in node.args)
    is_tiny = shapes.has_rank(matrix) and len(matrix) <= 2 and all(map(is_short, matrix))
    return is_tiny and shapes.has_rank(points) and is_short(points[-1]) and not all(map(is_short, points))


def as_sums(product: Node) -> Node:
    """A product that `is_channel_product`, as a sum of elementwise products."""
    points, matrix = product.args
    columns = (None,) * (len(matrix.shape) - 1)
    terms = [
        build.apply("multiply", build.getitem(points, (..., k, *columns)), build.getitem(matrix, k))
        for k in range(int(matrix.shape[0]))
    ]
    return functools.reduce(functools.partial(build.apply, "add"), terms)
