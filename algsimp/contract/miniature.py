"""Evaluates tensor programs on small arrays whose elements differ, so that `A @ B` is not `B @ A`.

Each axis keeps a few of its places, the same ones for all axes of one length. So every element is computed
as at full size, but sums run over the kept places alone. A value has the node's axes, then one for the
runs of the accuracy check, and one for the probes.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

import numpy as np

from algsimp.analysis.facts import Facts
from algsimp.analysis.indices import signature
from algsimp.contract.probes import POINTS, Probes, evaluate_elementwise, seed_of, stand_in
from algsimp.ir import linalg, shapes
from algsimp.ir.node import Array, Node, label_digest

STRIDE = 5
"""Only every fifth probe is used. Five is coprime to the four kinds of spread, so all of them occur."""
_COUNT = len(range(0, POINTS, STRIDE))
_KINDS = np.arange(_COUNT) % 4
"""How an array's elements spread around the probe's value: not at all, barely, widely, and in sign too."""
_MOST_ELEMENTS = 300
"""The most elements in a miniature of a node, or products in one of an `einsum`. More would be slow."""
_MODERATE = 4.0
"""The largest magnitude, and the inverse of the smallest, where products are assumed to stay in range."""
_NEARLY_SINGULAR = 1e-5
"""Below this relative determinant, a probe says more about the matrix than about the program."""

Places = dict[int, list[int]]


def kept_places(order: Sequence[Node], leaves: Container[Node]) -> Places | None:
    """For each axis length, the indices that the miniature keeps. None if no small miniature exists."""
    if not all(shapes.is_concrete(node.shape) and 0 not in node.shape for node in order):
        return None
    kept = {int(n): set(range(min(int(n), 2))) for node in order for n in node.shape}
    inner = [node for node in order if node not in leaves]
    moves = [
        node for node in inner if node.op in ("getitem", "reshape", "concatenate") and not signature(node)
    ]
    joins = _joins(moves)
    size = 0
    while size != (size := sum(map(len, kept.values()))):
        if any(math.prod(len(kept[int(n)]) for n in node.shape) > _MOST_ELEMENTS for node in order):
            return None
        for node in moves:
            if node.op == "getitem":
                _follow_index(node, kept)
            elif node.op == "reshape":
                _follow_reshape(node.shape, node.args[0].shape, kept)
                _follow_reshape(node.args[0].shape, node.shape, kept)
        for lengths in joins:
            _follow_join(lengths, kept)
    for node in (x for x in inner if x.op == "einsum"):
        if math.prod(len(kept[int(n)]) for n in linalg.einsum_extents(node)) > _MOST_ELEMENTS:
            return None
    return {length: sorted(places) for length, places in kept.items()}


def _joins(moves: Sequence[Node]) -> set[tuple[int, ...]]:
    """The lengths of the pieces of each axis that is joined, or cut in two."""
    joins = {
        tuple(int(x.shape[node.attr("axis")]) for x in node.args)
        for node in moves
        if node.op == "concatenate"
    }
    slices = defaultdict(set)
    for node in (x for x in moves if x.op == "getitem"):
        for entry, length in zip(
            (k for k in node.attr("index") if k is not None), node.args[0].shape, strict=True
        ):
            if not isinstance(entry, int):
                slices[int(length)].add(slice(*entry).indices(int(length)))
    for length, own in slices.items():
        joins |= {
            (stop, length - stop)
            for start, stop, step in own
            if (start, step) == (0, 1)
            and stop < length
            and (stop, length, 1) in own
            and stop > length - stop > 1
        }
    return joins


def _follow_index(node: Node, kept: dict[int, set[int]]) -> None:
    """Keeps the places of the operand that the result's kept places come from."""
    entries = (entry for entry in node.attr("index") if entry is not None)
    for entry, length in zip(entries, map(int, node.args[0].shape), strict=True):
        if isinstance(entry, int):
            kept[length].add(entry % length)
        else:
            places = range(length)[slice(*entry)]
            kept[length].update([places[k] for k in kept[len(places)]])


def _follow_reshape(source: shapes.Shape, target: shapes.Shape, kept: dict[int, set[int]]) -> None:
    """Keeps the places of `target` that hold the kept elements of `source`."""
    flat = [0]
    for length in map(int, source):
        flat = [place * length + k for place in flat[: _MOST_ELEMENTS + 1] for k in kept[length]]
    for length in map(int, reversed(target)):
        kept[length].update([place % length for place in flat])
        flat = [place // length for place in flat]


def _follow_join(lengths: Sequence[int], kept: dict[int, set[int]]) -> None:
    """Makes a joined axis and its pieces keep the same places."""
    whole = kept[sum(lengths)]
    for start, length in zip(itertools.accumulate(lengths, initial=0), lengths, strict=False):
        kept[length].update([place - start for place in whole if 0 <= place - start < length])
        whole.update([start + place for place in kept[length]])


@functools.lru_cache(maxsize=256)
def _spread(seed: int, shape: tuple[int, ...]) -> Array:
    """A value between -1 and 1 for each element and each probe."""
    return np.random.default_rng(seed).uniform(-1, 1, (*shape, 1, _COUNT))


class Miniature:
    """Evaluates a program on small arrays that keep only a few indices of each axis.

    With `weighted`, a kept index counts in a sum for all those that it stands for, which suits a program that
    has lengths among its constants. With `moderate`, no input is huge or tiny.
    """

    def __init__(
        self,
        leaves: Mapping[Node, Facts],
        order: Sequence[Node],
        places: Places,
        *,
        weighted: bool,
        moderate: bool,
    ) -> None:
        self._probes = Probes(leaves, order, STRIDE, False)
        self._leaves, self._places, self._weighted, self._moderate = leaves, places, weighted, moderate
        self.chosen = self._probes.chosen

    def _shape(self, node: Node) -> tuple[int, ...]:
        return tuple([len(self._places[int(length)]) for length in node.shape])

    def leaf(self, node: Node) -> Array:
        """The miniature of an input or a constant."""
        if node not in self._leaves:
            kept = node.value[np.ix_(*(self._places[length] for length in node.value.shape))]
            return np.asarray(kept)[..., None, None]
        centre, spread = self._probes.leaf(node), _spread(seed_of(node), self._shape(node))
        low, high = self._leaves[node][:2]
        if node.dtype.kind == "b":
            return np.asarray(spread > 0)
        if node.dtype.kind in "iu":
            return np.asarray(np.clip(centre + np.rint(spread * 2 * _KINDS), low, high).astype(node.dtype))
        if self._moderate:
            centre = np.sign(centre) * np.clip(abs(centre), 1 / _MODERATE, _MODERATE)
        width = np.array([0, np.finfo(node.dtype).eps ** 0.5, 0.5, 1])[_KINDS]
        values = centre * np.where(_KINDS == 3, np.copysign(1 - abs(spread) / 2, spread), 1 + width * spread)
        if node.dtype.kind == "c":
            return np.asarray(values * np.exp(1j * width * spread[..., ::-1]), node.dtype)
        if math.isfinite(high - low):
            values = np.where(_KINDS == 3, low + (high - low) * (spread + 1) / 2, values)
        return np.asarray(np.clip(values, low, high), node.dtype)

    def evaluate(self, node: Node, operands: list[Array]) -> Array:
        """Computes one node on miniature operands, in their precision."""
        op, kind, x, rank = node.op, node.operator.kind, operands[0], len(node.shape)
        if kind == "elementwise":
            return evaluate_elementwise(node, operands)
        if op == "size":
            extents = node.args[0].shape if self._weighted else self._shape(node.args[0])
            axis = node.attr("axis")
            return np.full(
                (1, 1), math.prod(map(int, extents)) if axis is None else extents[axis], node.dtype
            )
        if op == "getitem":
            return self._indexed(node, x)
        if op == "reshape":
            return x.reshape(self._shape(node) + x.shape[-2:])
        if node.operator.broadcasts:
            return np.broadcast_to(x, self._shape(node) + x.shape[-2:])
        if op == "concatenate":
            probes = np.broadcast_shapes(*(part.shape[-2:] for part in operands))
            return np.concatenate(
                [np.broadcast_to(part, part.shape[:-2] + probes) for part in operands], node.attr("axis")
            )
        if op == "transpose":
            return x.transpose((*node.attr("axes"), rank, rank + 1))
        if op == "diagonal":
            return np.moveaxis(np.diagonal(x, 0, rank - 1, rank), -1, rank - 1)
        if op == "diag":
            return np.where(np.eye(len(x), dtype=bool)[..., None, None], x, x.dtype.type(0))
        if op == "inv":
            return _inverse(x)
        if op == "solve":
            return self._contracted(node, [_inverse(x), operands[1]])
        if kind == "contraction" and signature(node):
            return self._contracted(node, operands)
        if node.operator.shape is shapes.reduced:
            narrow = x.astype(float) if op == "logsumexp" and x.dtype.char == "g" else x
            total = node.operator.evaluate(narrow, **dict(node.attrs))
            return (
                self._scaled(total, [node.args[0].shape[k] for k in node.attr("axis")])
                if op == "sum"
                else total
            )
        means = [own.mean(tuple(range(own.ndim - 2))) for own in operands]
        pattern = 1 + _spread(label_digest((op, node.attrs)), self._shape(node)) / 2
        return stand_in(node, [mean * pattern for mean in means])

    def _indexed(self, node: Node, x: Array) -> Array:
        axis, lengths = 0, map(int, node.args[0].shape)
        for entry in node.attr("index"):
            if entry is None:
                x, axis = np.expand_dims(x, axis), axis + 1
                continue
            places = self._places[length := next(lengths)]
            if isinstance(entry, int):
                x = x.take(places.index(entry % length), axis)
            else:
                taken = range(length)[slice(*entry)]
                x, axis = x.take([places.index(taken[k]) for k in self._places[len(taken)]], axis), axis + 1
        return x

    def _contracted(self, node: Node, operands: list[Array]) -> Array:
        """A contraction of miniatures, as one `einsum` that carries the probes' axes along."""
        axes = signature(node)
        assert axes is not None
        numbers: dict[int | None, int] = {}
        arguments: list[object] = []
        lengths: dict[int | None, shapes.Dim] = {}
        for labels, x, arg in zip(axes.sources, operands, node.args, strict=True):
            lengths.update(zip(labels, arg.shape, strict=True))
            long = [k for k, label in enumerate(labels) if label is not None]
            arguments.append(x.reshape(*(x.shape[k] for k in long), *x.shape[-2:]))
            arguments.append([*(numbers.setdefault(labels[k], len(numbers)) for k in long), ...])
        total = np.einsum(*arguments, [*(numbers[label] for label in axes.result if label is not None), ...])  # type: ignore[call-overload]
        total = total.reshape(self._shape(node) + total.shape[-2:])
        return (
            total if node.op == "solve" else self._scaled(total, [lengths[label] for label in axes.reduced])
        )

    def _scaled(self, total: Array, lengths: Sequence[shapes.Dim]) -> Array:
        """With `weighted`, scales a sum over the kept places up to one over axes of these lengths."""
        if not self._weighted or total.dtype.kind not in "fc":
            return total
        return total * math.prod(int(length) / len(self._places[int(length)]) for length in lengths)


def _inverse(x: Array) -> Array:
    """NaN where the matrix is nearly singular."""
    matrices = np.moveaxis(x, (-4, -3), (-2, -1)).astype(complex if x.dtype.kind == "c" else float)
    scale = abs(matrices).max((-2, -1), keepdims=True)
    is_regular = abs(np.linalg.det(matrices / scale))[..., None, None] > _NEARLY_SINGULAR
    inverse = np.linalg.inv(np.where(is_regular, matrices, np.eye(matrices.shape[-1])))
    return np.moveaxis(np.where(is_regular, inverse, np.nan), (-2, -1), (-4, -3)).astype(x.dtype)
