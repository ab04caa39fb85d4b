"""How an operator lines up its operands' axes with its result's, in the notation of `einsum`."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import NamedTuple

from algsimp.ir import shapes
from algsimp.ir.node import Node

Labels = tuple[int | None, ...]
"""A label for each axis. Axes with one label run together, and an axis of extent 1 has None."""

FULL = (None, None, None)
"""The slice that takes a whole axis."""
_NEVER_BROADCAST = ("einsum", "diagonal")


class Signature(NamedTuple):
    sources: tuple[Labels, ...]
    """For each operand whose values are read."""
    result: Labels

    @property
    def reduced(self) -> list[int]:
        """The labels that the result lacks."""
        labels = dict.fromkeys(label for source in self.sources for label in source)
        return [label for label in labels if label is not None and label not in self.result]

    def extents(self, node: Node) -> dict[int | None, shapes.Dim]:
        """The extent of each label that an operand of the node has."""
        operands = zip(self.sources, node.args, strict=False)
        return {label: dim for own, x in operands for label, dim in zip(own, x.shape, strict=True)}


_known: weakref.WeakKeyDictionary[Node, Signature | None] = weakref.WeakKeyDictionary()


def signature(node: Node) -> Signature | None:
    """None where axes are cut, joined or mixed, where an array is empty, and where it is unknown until
    the call whether an axis is broadcast.

    For `solve` it is that of the product of the inverse and the right side.
    """
    try:
        return _known[node]
    except KeyError:
        found = _known[node] = _signature(node)
        return found


def _signature(node: Node) -> Signature | None:
    if not node.args or not all(shapes.has_rank(x.shape) and 0 not in x.shape for x in (node, *node.args)):
        return None
    if (found := _labels(node)) is None:
        return None
    sources, result = found
    extents: dict[int | None, shapes.Dim] = {}
    labelled = []
    for labels, x in zip((result, *sources), (node, *node.args), strict=False):
        axes = list(zip(labels, x.shape, strict=True))
        for label, dim in axes:
            broadcasts = dim == 1 and (label is None or (label in result and node.op not in _NEVER_BROADCAST))
            if not broadcasts and extents.setdefault(label, dim) != dim:
                return None
        labelled.append(tuple([None if dim == 1 else label for label, dim in axes]))
    return Signature(tuple(labelled[1:]), labelled[0])


def _labels(node: Node) -> tuple[Sequence[Sequence[int | None]], Sequence[int | None]] | None:
    op, ranks, result = node.op, [len(arg.shape) for arg in node.args], range(len(node.shape))
    if node.operator.kind == "elementwise" or node.operator.broadcasts:
        read = ranks if node.operator.kind == "elementwise" else ranks[:1]
        return [result[len(result) - rank :] for rank in read], result
    own = range(ranks[0])
    if node.operator.shape is shapes.reduced:
        return [own], [k for k in own if node.attr("keepdims") or k not in node.attr("axis")]
    if op in ("matmul", "solve"):
        row, inner, column = -1, -2, -3
        batch = range(max(*ranks, 2) - 2)
        left, right = (batch[len(batch) - max(rank - 2, 0) :] for rank in ranks)
        rows, columns = [row][: ranks[0] - 1], [column][: ranks[1] - 1]
        return [[*left, *rows, inner], [*right, inner, *columns]], [*batch, *rows, *columns]
    if op == "vecdot":
        return [[*result[len(result) + 1 - rank :], -1] for rank in ranks], result
    if op == "einsum":
        sources, letters = node.attr("subscripts").split("->")
        return [list(map(ord, source)) for source in sources.split(",")], list(map(ord, letters))
    if op == "transpose":
        return [own], node.attr("axes")
    if op == "diagonal":
        return [[*result, result[-1]]], result
    if op == "diag":
        return [[0]], [0, 0]
    if op in ("getitem", "reshape") and _keeps_long_axes(node):
        numbers = iter(k for k, dim in enumerate(node.args[0].shape) if dim != 1)
        return [own], [None if dim == 1 else next(numbers) for dim in node.shape]
    return None


def _keeps_long_axes(node: Node) -> bool:
    """Whether it only adds or drops axes of extent 1."""
    before = node.args[0].shape
    if node.op == "reshape":
        return [dim for dim in before if dim != 1] == [dim for dim in node.shape if dim != 1]
    entries = [entry for entry in node.attr("index") if entry is not None]
    return all(entry == FULL or dim == 1 for entry, dim in zip(entries, before, strict=True))
