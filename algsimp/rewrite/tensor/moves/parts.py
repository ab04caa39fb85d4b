"""Parts of an array, and how a part of a view, a join or a solve comes from parts of its operands."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from algsimp.analysis.indices import FULL, Labels
from algsimp.ir import build, linalg, shapes
from algsimp.ir.node import Node, make
from algsimp.rewrite.labelled import (
    Labelled,
    Selector,
    UnsupportedError,
    aligned,
    as_places,
    as_range,
    as_slice,
    composed,
    indexed,
    reshaped,
)

Part = tuple[tuple[Selector, int | None], ...]
"""For each axis, what is taken of it and the label that this gets. A shared label is a diagonal."""
DROPPED = (0, None)
"""What a part has for an axis of extent 1."""


class Recipe(NamedTuple):
    """How a part of a node is computed from parts of its operands."""

    reads: list[tuple[Node, Part]]
    build: Callable[[list[Labelled]], Labelled]


def whole(node: Node) -> Part:
    """The part that is all of the node, with its axes of extent 1 dropped."""
    return tuple(DROPPED if dim == 1 else (FULL, k) for k, dim in enumerate(node.shape))


def canonical(part: Part) -> tuple[Part, dict[int | None, int | None]]:
    """The part with each label renamed to its first axis, and the map back to the old labels."""
    first: dict[int | None, int | None] = {None: None}
    renamed = tuple((selector, first.setdefault(label, k)) for k, (selector, label) in enumerate(part))
    return renamed, {new: old for old, new in first.items()}


def labels_of(part: Part) -> Labels:
    """The labels of the part's axes, each once."""
    return tuple(dict.fromkeys(label for _, label in part if label is not None))


def taken(x: Node, part: Part) -> Labelled:
    """The part, as a view of the whole."""
    kept = [
        (FULL, None) if own == DROPPED and dim == 1 else own for own, dim in zip(part, x.shape, strict=True)
    ]
    labels = tuple(label for selector, label in kept if not isinstance(selector, int))
    return Labelled(indexed(x, [selector for selector, _ in kept]), labels)


def through_index(node: Node, part: Part) -> Recipe:
    """The recipe for a part of a `getitem`, which is a part of its operand."""
    later, extents = iter(part), iter(node.args[0].shape)
    inner: list[tuple[Selector, int | None]] = []
    for entry in node.attr("index"):
        if entry is None:
            next(later)
            continue
        extent = next(extents)
        selector, label = (entry, None) if isinstance(entry, int) else next(later)
        if extent == 1:
            inner.append(DROPPED)
        else:
            own = entry if isinstance(entry, int) else composed(entry, selector, extent)
            places = as_range(own, extent) if isinstance(own, tuple) and isinstance(extent, int) else range(0)
            inner.append((places[0], None) if len(places) == 1 else (own, label))
    return Recipe([(node.args[0], tuple(inner))], lambda operands: operands[0])


def through_reshape(node: Node, part: Part) -> Recipe:
    """The recipe for a part of a reshape.

    Axes that the reshape leaves alone may be cut in any way, and those that it splits wherever that leaves
    evenly spaced places. A merged axis is taken whole, or at one place.
    """
    [x] = node.args
    if not shapes.is_concrete(x.shape + node.shape):
        raise UnsupportedError
    inner, result = list(whole(x)), taken(node, part)
    made: dict[Labels, tuple[list[int], list[int | None]]] = {}  # the operand's extents and labels for each
    for old, new in _groups(x.shape, node.shape):
        extents = [int(x.shape[k]) for k in old]
        selectors = _regrouped([part[k][0] for k in new], [int(node.shape[k]) for k in new], extents)
        labels = tuple(part[k][1] for k in new if part[k][1] is not None)
        fresh: list[int | None] = [len(part) + k for k in old]
        known, names = made.setdefault(labels, (extents, fresh)) if labels else (extents, fresh)
        if len(known) != len(old) or (len(old) > 1 and known != extents):  # a diagonal of unlike axes
            raise UnsupportedError
        for k, selector, name in zip(old, selectors, names, strict=True):
            inner[k] = (selector, None if isinstance(selector, int) else name)
    if [label for labels in made for label in labels] != result.axes:  # a diagonal across a split
        raise UnsupportedError
    order, shape = labels_of(tuple(inner)), tuple(map(result.extent, result.axes))
    return Recipe(
        [(x, tuple(inner))], lambda xs: Labelled(reshaped(aligned(xs[0], order), shape), tuple(result.axes))
    )


def _regrouped(selectors: list[Selector], after: list[int], before: list[int]) -> list[Selector]:
    """What to take of axes with the extents `before`, for these selectors on their reshape to `after`."""
    if before == after:
        return selectors
    places = range(1)
    for selector, extent in zip(selectors, after, strict=True):
        own = as_places(selector, extent)
        if len(places) > 1 < len(own) and places.step * extent != own.step * len(own):
            raise UnsupportedError
        start, step = places.start * extent + own.start, own.step if len(own) > 1 else places.step * extent
        places = range(start, start + step * len(places) * len(own), step)
    if len(places) == 1:
        return [int(place) for place in np.unravel_index(places[0], before)]
    if len(before) > 1 and places != range(math.prod(before)):
        raise UnsupportedError
    return [FULL] * len(before) if len(before) > 1 else [as_slice(places, before[0])]


def _groups(before: shapes.Shape, after: shapes.Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes, those of extent 1 aside, that hold as many elements in both shapes."""
    pending = [[k for k, dim in enumerate(shape) if dim != 1][::-1] for shape in (before, after)]
    while pending[0]:
        runs, sizes = (list[int](), list[int]()), [1, 1]
        while sizes[0] != sizes[1] or sizes[0] == 1:
            side = int(sizes[1] < sizes[0])
            runs[side].append(pending[side].pop())
            sizes[side] *= int((before, after)[side][runs[side][-1]])
        yield runs


def through_join(node: Node, part: Part) -> Recipe:
    """The recipe for a part of a concatenation, which reads only the pieces that it meets."""
    axis, labels = node.attr("axis"), labels_of(part)
    (selector, label), extent = part[axis], node.shape[axis]
    if not isinstance(extent, int) or (label is not None and sum(own == label for _, own in part) > 1):
        raise UnsupportedError
    places = as_places(selector, extent)
    reads, start, direction = [], 0, 1 if places.step > 0 else -1
    rising = places[::direction]
    for piece in node.args:
        length = int(piece.shape[axis])
        if inside := rising[bisect.bisect_left(rising, start) : bisect.bisect_left(rising, start + length)]:
            own = range(inside.start - start, inside.stop - start, inside.step)[::direction]
            entry = (own[0], None) if len(own) == 1 else (as_slice(own, length), label)
            reads.append((piece, (*part[:axis], entry, *part[axis + 1 :])))
        start += length
    if len(reads) == 1:
        return Recipe(reads, lambda operands: operands[0])

    def joined(operands: list[Labelled]) -> Labelled:
        return Labelled(
            build.concatenate([aligned(x, labels) for x in operands], labels.index(label)), labels
        )

    return Recipe(reads[::direction], joined)


def of_diagonal_matrix(node: Node, part: Part) -> Recipe:
    """The recipe for a part of a diagonal matrix that takes the same rows as columns."""
    (rows, first), (columns, second) = part
    if rows != columns:
        raise UnsupportedError
    if first == second:
        return Recipe([(node.args[0], part[:1])], lambda operands: operands[0])
    return Recipe(
        [(node.args[0], part[:1])],
        lambda xs: Labelled(make("diag", (aligned(xs[0], [first]),)), (first, second)),
    )


def through_solve(node: Node, part: Part) -> Recipe:
    """The recipe for a part of a solve, in which only columns of the right side can be left out."""
    matrix, values = node.args
    if len(values.shape) < 2 or part[:-1] != whole(node)[:-1] or part[-1][1] not in (None, len(part) - 1):
        raise UnsupportedError
    reads = [
        (matrix, whole(matrix)),
        (values, (*whole(values)[:-1], (part[-1][0], part[-1][1] and len(values.shape) - 1))),
    ]

    def solved(operands: list[Labelled]) -> Labelled:
        system, right = (
            aligned(x, [label for _, label in own]) for x, (_, own) in zip(operands, reads, strict=True)
        )
        return Labelled(make("solve", (system, right)), tuple(label for _, label in part))

    return Recipe(reads, solved)


def through_inverse(node: Node, part: Part) -> Recipe:
    """The recipe for a part of an inverse, of which some columns or rows come from a solve."""
    [matrix], (rows, columns) = node.args, part[-2:]
    order = node.shape[-1]
    is_diagonal = rows[1] == columns[1] is not None
    if len(part) > 2 or is_diagonal or not shapes.is_stated((order,)):
        raise UnsupportedError
    by_rows = columns[0] == FULL or (isinstance(rows[0], int) and not isinstance(columns[0], int))
    solved, picked = (rows, columns) if by_rows else (columns, rows)
    units = taken(linalg.eye(order, node.dtype), ((FULL, 0), solved)).node

    def built(operands: list[Labelled]) -> Labelled:
        values = make("solve", (aligned(operands[0], (1, 0) if by_rows else (0, 1)), units))
        return taken(values, (picked, (FULL, solved[1]))[: len(values.shape)])

    return Recipe([(matrix, whole(matrix))], built)
