"""Arrays whose axes carry labels, and the views that line them up."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from algsimp.analysis.indices import FULL, Labels, signature
from algsimp.ir import build, linalg, shapes
from algsimp.ir.node import Node, make

Slice = tuple[int | None, int | None, int | None]
Selector = int | Slice


class UnsupportedError(Exception):
    """A form cannot be expressed or computed accurately, so the caller keeps what it had."""


class Labelled(NamedTuple):
    """An array with a label for each axis, as in `einsum`. An axis of extent 1 may have None."""

    node: Node
    labels: Labels

    @property
    def axes(self) -> list[int]:
        """Its distinct labels, in order."""
        return [label for label in dict.fromkeys(self.labels) if label is not None]

    def extent(self, label: int) -> shapes.Dim:
        return self.node.shape[self.labels.index(label)]


def as_range(selector: Slice, extent: int) -> range:
    """The places that a slice takes."""
    return range(*slice(*selector).indices(extent))


def as_places(selector: Selector, extent: int) -> range:
    """The places that a slice or an integer takes."""
    return range(extent)[selector:][:1] if isinstance(selector, int) else as_range(selector, extent)


def as_slice(places: range, extent: int) -> Slice:
    """The shortest slice that takes these places, of which there is at least one."""
    step = places.step if len(places) > 1 else 1
    first, last = (0, extent - 1)[:: 1 if step > 0 else -1]
    stop = places[-1] + (1 if step > 0 else -1)
    return (
        None if places[0] == first else places[0],
        stop if 0 <= places[-1] + step < extent and places[-1] != last else None,
        None if step == 1 else step,
    )


def composed(first: Slice, second: Selector, extent: shapes.Dim) -> Selector:
    """`x[first][second]` as one selector on an axis of `x`."""
    if FULL in (first, second):
        return second if first == FULL else first
    if not isinstance(extent, int):
        raise UnsupportedError
    places = as_range(first, extent)
    if isinstance(second, int):
        return places[second]
    if not (places := places[slice(*second)]):
        raise UnsupportedError
    return as_slice(places, extent)


def indexed(x: Node, index: Sequence[Selector | None]) -> Node:
    """`x[index]`, with an entry for each axis. It merges with an earlier index where it can."""
    if x.op == "getitem":
        with contextlib.suppress(UnsupportedError):
            x, index = x.args[0], _merged(x, index)
    if all(entry == FULL for entry in index):
        return x
    node = make("getitem", (x,), (("index", tuple(index)),))
    return x if node.shape == x.shape and _only_unit_axes(x, index) else node


def _only_unit_axes(x: Node, index: Sequence[Selector | None]) -> bool:
    """Whether the index takes all of every axis that is longer than 1."""
    entries = [entry for entry in index if entry is not None]
    return all(entry == FULL or dim == 1 for entry, dim in zip(entries, x.shape, strict=True))


def _merged(x: Node, index: Sequence[Selector | None]) -> list[Selector | None]:
    """The one index that does what the `getitem` node `x` and then `index` do."""
    later, extents = list(index)[::-1], iter(x.args[0].shape)
    merged: list[Selector | None] = []
    for entry in x.attr("index"):
        extent = 1 if entry is None else next(extents)
        if isinstance(entry, int):
            merged.append(entry)
            continue
        while (second := later.pop()) is None:
            merged.append(None)
        if entry is not None:
            merged.append(composed(entry, second, extent))
        elif not isinstance(second, int):
            composed((0, 1, None), second, 1)  # raises if it leaves nothing
            merged.append(None)
    return merged + later


def transposed(x: Node, axes: Sequence[int]) -> Node:
    """`transpose(x, axes)`. It merges with an earlier transpose, and leaves a symmetric product alone."""
    if x.op == "transpose":
        x, axes = x.args[0], [x.attr("axes")[k] for k in axes]
    is_symmetric = linalg.is_gram(x) and x.dtype.kind != "c"
    return (
        x if is_symmetric or list(axes) == sorted(axes) else make("transpose", (x,), (("axes", tuple(axes)),))
    )


def matrix_transposed(x: Node) -> Node:
    """`x` with its last two axes swapped. A vector stays as it is."""
    rank = len(x.shape)
    return transposed(x, [*range(rank - 2), rank - 1, rank - 2]) if rank > 1 else x


def reshaped(x: Node, shape: shapes.Shape) -> Node:
    """`x` in this shape, of which one extent may be -1. Raises for an unknown extent that has no name."""
    if not shapes.is_stated(shape):
        raise UnsupportedError
    x = x.args[0] if x.op == "reshape" else x
    return x if shapes.reshaped(x.shape, shape=shape) == x.shape else build.reshape(x, shape)


def broadcast(x: Node, shape: shapes.Shape) -> Node:
    """`x` repeated to fill the shape. Raises for an unknown extent that has no name."""
    if shapes.padded(x.shape, len(shape)) == shape:
        return indexed(x, [*[None] * (len(shape) - len(x.shape)), *[FULL] * len(x.shape)])
    if not shapes.is_stated(shape):
        raise UnsupportedError
    return build.broadcast_to(x, shape)


def bare(x: Labelled) -> Labelled:
    """`x` without the transposes and the axes of extent 1 that were put around it."""
    node, labels = x
    while node.operator.rearranges and node.op != "diagonal" and (axes := signature(node)):
        names = dict(zip(axes.result, labels, strict=True)) | {None: None}
        node, labels = node.args[0], tuple([names[label] for label in axes.sources[0]])
    return Labelled(node, labels)


def plain(x: Labelled) -> Labelled:
    """`x` with each label on one axis, by taking the diagonal of axes that share one."""
    node, labels = x
    for label in x.axes if len(set(labels)) < len(labels) else ():
        while labels.count(label) > 1:
            first, second, *_ = (k for k, own in enumerate(labels) if own == label)
            order = [k for k in range(len(labels)) if k not in (first, second)]
            matrix = node.args[0] if node.op == "transpose" and not order else node
            node = linalg.diagonal(transposed(matrix, [*order, first, second]))
            labels = (*(labels[k] for k in order), label)
    return Labelled(node, labels)


def aligned(x: Labelled, labels: Sequence[int | None]) -> Node:
    """`x` with exactly these axes, which include all of its own. Those that it lacks have extent 1."""
    node, own = plain(x)
    present = [label for label in labels if label is not None and label in own]
    wanted = tuple(label if label in present else None for label in labels)
    if own == wanted:
        return node
    if [label for label in own if label is not None] != present:
        if own.count(None) == wanted.count(None):
            units = (k for k, label in enumerate(own) if label is None)
            return transposed(node, [next(units) if label is None else own.index(label) for label in wanted])
        node = indexed(node, [0 if label is None else FULL for label in own])
        kept = [label for label in own if label is not None]
        node, own = transposed(node, list(map(kept.index, present))), tuple(present)
    index: list[Selector | None] = []
    places = list(wanted)[::-1]
    for label in own:
        while label is not None and places[-1] is None:
            index.append(places.pop())
        if label is None and not (places and places[-1] is None):
            index.append(0)
        else:
            places.pop()
            index.append(FULL)
    return indexed(node, [*index, *places])


def right_aligned(node: Node, labels: Sequence[int | None]) -> Labelled:
    """The result of elementwise work on operands that were made `broadcastable` against these axes."""
    padded = (*[None] * len(node.shape), *labels)
    return Labelled(node, padded[len(labels) :])


def broadcastable(x: Labelled, labels: Sequence[int | None]) -> Node:
    """`x` lined up with the last of these axes, so that it broadcasts against all of them."""
    first = next(
        (k for k, label in enumerate(labels) if label is not None and label in x.labels), len(labels)
    )
    padding = next((k for k, label in enumerate(x.labels) if label is not None), len(x.labels))
    needless = x.node.op == "getitem" or padding > first
    return aligned(x, labels[first - (0 if needless else padding) :])
