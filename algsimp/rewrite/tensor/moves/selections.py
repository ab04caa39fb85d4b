"""Pushes slices and diagonals toward the inputs, so that only what is read gets computed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from algsimp.analysis.indices import FULL, Labels, signature
from algsimp.ir import build, linalg, shapes
from algsimp.ir.node import Node, make, walk
from algsimp.rewrite.labelled import (
    Labelled,
    Selector,
    UnsupportedError,
    aligned,
    as_range,
    as_slice,
    bare,
    broadcast,
    broadcastable,
    composed,
    indexed,
    reshaped,
)
from algsimp.rewrite.tensor.spelling import Speller

_NEARLY_ALL = 0.9
"""Where the parts that are read come to this share of an array, it is computed whole."""
_MOST_PARTS = 16
"""So it is past this many parts, each of which takes its own calls."""

Part = tuple[tuple[Selector, int | None], ...]
"""For each axis, what is taken of it and the label that this gets. A shared label is a diagonal."""
_DROPPED = (0, None)


class _Recipe(NamedTuple):
    """How a part of a node is computed from parts of its operands."""

    reads: list[tuple[Node, Part]]
    build: Callable[[list[Labelled]], Labelled]


def _whole(node: Node) -> Part:
    return tuple(_DROPPED if dim == 1 else (FULL, k) for k, dim in enumerate(node.shape))


def _canonical(part: Part) -> tuple[Part, dict[int | None, int | None]]:
    """With each label the first axis that has it; and the way back to the old labels."""
    first: dict[int | None, int | None] = {None: None}
    renamed = tuple((selector, first.setdefault(label, k)) for k, (selector, label) in enumerate(part))
    return renamed, {new: old for old, new in first.items()}


def _labels(part: Part) -> Labels:
    return tuple(dict.fromkeys(label for _, label in part if label is not None))


def _taken(x: Node, part: Part) -> Labelled:
    kept = [
        (FULL, None) if own == _DROPPED and dim == 1 else own for own, dim in zip(part, x.shape, strict=True)
    ]
    labels = tuple(label for selector, label in kept if not isinstance(selector, int))
    return Labelled(indexed(x, [selector for selector, _ in kept]), labels)


def selects(node: Node) -> bool:
    return node.op == "diagonal" or (node.op == "getitem" and signature(node) is None)


class Pusher:
    """`frozen` holds the nodes that must be computed whole."""

    def __init__(self, speller: Speller, frozen: Container[Node]) -> None:
        self._speller, self._frozen = speller, frozen

    def run(self, outputs: Sequence[Node]) -> tuple[Node, ...]:
        order = walk(outputs)
        needed, parts = set(outputs), dict[Node, dict[Part, None]]()
        recipes: dict[Node, dict[Part, _Recipe]] = {}
        for node in reversed(order):
            wanted = list(parts.get(node, ()))
            if selects(node) and node in needed and shapes.has_rank(node.shape):
                wanted = [_whole(node)]
            elif node in needed or not self._is_worthwhile(node, wanted):
                wanted = []
            try:
                recipes[node] = {part: self._recipe(node, part) for part in wanted}
            except UnsupportedError:
                recipes[node] = {}
            if not recipes[node] and (node in needed or node in parts):
                needed.add(node)
                needed.update(node.args)
            for arg, part in itertools.chain.from_iterable(own.reads for own in recipes[node].values()):
                if (part := _canonical(part)[0]) == _whole(arg):
                    needed.add(arg)
                else:
                    parts.setdefault(arg, {})[part] = None
        try:
            return self._built(order, outputs, needed, recipes)
        except UnsupportedError:
            return tuple(outputs)

    def _built(
        self,
        order: Sequence[Node],
        outputs: Sequence[Node],
        needed: set[Node],
        recipes: dict[Node, dict[Part, _Recipe]],
    ) -> tuple[Node, ...]:
        new: dict[Node, Node] = {}
        made: dict[tuple[Node, Part], Labelled] = {}

        def read(node: Node, part: Part) -> Labelled:
            if node in needed:
                return _taken(new[node], part)
            own, back = _canonical(part)
            value = made[node, own]
            return Labelled(value.node, tuple(back[label] for label in value.labels))

        for node in order:
            if node in needed and all(arg in needed for arg in node.args):
                new[node] = node.with_args(tuple(new[arg] for arg in node.args))
                continue
            for part, recipe in recipes[node].items():
                made[node, part] = recipe.build([read(*own) for own in recipe.reads])
            if node in needed:
                new[node] = aligned(made[node, _whole(node)], [label for _, label in _whole(node)])
                if new[node].shape != node.shape:  # an extent that only the call knows got another name
                    raise UnsupportedError
        return tuple(new[node] for node in outputs)

    def _is_worthwhile(self, node: Node, parts: Sequence[Part]) -> bool:
        if not parts or len(parts) > _MOST_PARTS or not node.args or node in self._frozen:
            return False
        length = self._speller.clock.concrete.length
        share = 0.0
        for part in parts:
            own, seen = 1.0, set[int | None]()
            for (selector, label), dim in zip(part, node.shape, strict=True):
                is_long = not isinstance(selector, int) and label not in seen
                own *= (
                    len(as_range(selector, length(dim))) if is_long and not isinstance(selector, int) else 1
                ) / max(length(dim), 1)
                seen.add(label)
            share += own
        return share < _NEARLY_ALL or (node.operator.view and len(parts) == 1)

    def _recipe(self, node: Node, part: Part) -> _Recipe:
        if 0 in node.shape or not all(shapes.has_rank(arg.shape) for arg in node.args):
            raise UnsupportedError
        if node.op == "getitem":
            return _through_index(node, part)
        if node.op == "concatenate":
            return _through_join(node, part)
        if node.op == "reshape" and signature(node) is None:
            return _through_reshape(node, part)
        if node.op == "diag":
            return _of_diagonal_matrix(node, part)
        if (axes := signature(node)) is None or node.op in ("keep", "broadcast_like"):
            raise UnsupportedError
        chosen = dict(zip(axes.result, part, strict=True)) | {None: _DROPPED}
        chosen |= {label: (FULL, len(part) + k) for k, label in enumerate(axes.reduced)}
        reads = [
            (arg, tuple(chosen[k] for k in own)) for arg, own in zip(node.args, axes.sources, strict=True)
        ]
        labels, summed = _labels(part), [chosen[label][1] for label in axes.reduced]
        if node.op == "solve":
            return _through_solve(node, part, reads)
        return _Recipe(reads, lambda operands: self._applied(node, part, operands, labels, summed))

    def _applied(
        self, node: Node, part: Part, operands: list[Labelled], labels: Labels, summed: list[int | None]
    ) -> Labelled:
        x, kind = operands[0], node.operator.kind
        if kind == "elementwise":
            new = node.with_args(tuple(broadcastable(own, labels) for own in operands))
            return Labelled(
                new, (None,) * (len(new.shape) - len(labels)) + labels[max(len(labels) - len(new.shape), 0) :]
            )
        if node.op == "broadcast_to":
            taken = _taken(node, part)
            shape = tuple(taken.extent(label) for label in labels if label is not None)
            return Labelled(broadcast(aligned(x, labels) if x.axes else aligned(x, []), shape), labels)
        if kind == "layout":
            return x
        if node.operator.shape is shapes.reduced:
            axes = [k for k, label in enumerate(x.axes) if label in summed]
            new = aligned(x, x.axes)
            return Labelled(
                build.reduce(node.op, new, axes) if axes else new, tuple(k for k in x.axes if k not in summed)
            )
        kept = [label for label in labels if label is not None]
        arrays = [Labelled(aligned(own, own.axes), tuple(own.axes)) for own in map(bare, operands)]
        if node.op == "einsum":
            product = linalg.einsum(
                [own.node for own in arrays],
                [own.axes for own in arrays],
                kept,
                node.attr("optimize", False),
            )
            if len(arrays) == 1 and not summed:
                return arrays[0]
            return Labelled(product, labels)
        return self._speller.product(arrays[0], arrays[1], kept, self._speller.limit(node))


def _through_index(node: Node, part: Part) -> _Recipe:
    later, extents = iter(part), iter(node.args[0].shape)
    inner: list[tuple[Selector, int | None]] = []
    for entry in node.attr("index"):
        if entry is None:
            next(later)
            continue
        extent = next(extents)
        selector, label = (entry, None) if isinstance(entry, int) else next(later)
        if extent == 1:
            inner.append(_DROPPED)
        else:
            own = entry if isinstance(entry, int) else composed(entry, selector, extent)
            is_single = (
                not isinstance(own, int) and isinstance(extent, int) and len(as_range(own, extent)) == 1
            )
            inner.append((own, label) if not is_single else (as_range(own, extent)[0], None))  # type: ignore[arg-type]
    return _Recipe([(node.args[0], tuple(inner))], lambda operands: operands[0])


def _through_reshape(node: Node, part: Part) -> _Recipe:
    """Axes that it leaves alone may be cut in any way. Of those that it merges or splits, only the slowest
    may have one place chosen."""
    [x] = node.args
    if not shapes.is_concrete(x.shape + node.shape):
        raise UnsupportedError
    inner, taken = list(_whole(x)), _taken(node, part)
    order: list[int | None] = []
    fresh = len(part)
    for old, new in _groups(x.shape, node.shape):
        (selector, label), rest = part[new[0]], [part[k] for k in new[1:]]
        if len(old) == len(new) == 1:
            inner[old[0]] = (selector, label)
            order += [] if label is None else [label]
            continue
        if any(own != FULL for own, _ in rest) or not (selector == FULL or isinstance(selector, int)):
            raise UnsupportedError
        for k in old:
            inner[k] = (FULL, fresh + k)
        if isinstance(selector, int) and len(new) == 1:
            for k, place in zip(
                old,
                np.unravel_index(selector % int(node.shape[new[0]]), [int(x.shape[k]) for k in old]),
                strict=True,
            ):
                inner[k] = (int(place), None)
        elif isinstance(selector, int) and len(old) == 1:
            extent, count = int(x.shape[old[0]]), int(node.shape[new[0]])
            start = selector % count * (extent // count)
            inner[old[0]] = (as_slice(range(start, start + extent // count), extent), fresh + old[0])
        elif selector != FULL:
            raise UnsupportedError
        order += [inner[k][1] for k in old if inner[k][1] is not None]
    if len(set(taken.axes)) < sum(label is not None for label in taken.labels):
        raise UnsupportedError  # a diagonal
    shape = tuple(map(taken.extent, taken.axes))
    return _Recipe(
        [(x, tuple(inner))], lambda xs: Labelled(reshaped(aligned(xs[0], order), shape), tuple(taken.axes))
    )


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


def _through_join(node: Node, part: Part) -> _Recipe:
    axis, labels = node.attr("axis"), _labels(part)
    (selector, label), extent = part[axis], node.shape[axis]
    if not isinstance(extent, int) or (label is not None and sum(own == label for _, own in part) > 1):
        raise UnsupportedError
    places = range(extent)[selector:][:1] if isinstance(selector, int) else as_range(selector, extent)
    reads, start = [], 0
    for piece in node.args:
        length = int(piece.shape[axis])
        rising = places[:: 1 if places.step > 0 else -1]
        inside = rising[
            len(range(rising.start, start, rising.step)) : len(
                range(rising.start, start + length, rising.step)
            )
        ]
        if inside:
            own = range(inside.start - start, inside.stop - start, inside.step)[
                :: 1 if places.step > 0 else -1
            ]
            entry = (own[0], None) if len(own) == 1 else (as_slice(own, length), label)
            reads.append((piece, (*part[:axis], entry, *part[axis + 1 :])))
        start += length
    if len(reads) == 1:
        return _Recipe(reads, lambda operands: operands[0])

    def joined(operands: list[Labelled]) -> Labelled:
        return Labelled(
            build.concatenate([aligned(x, labels) for x in operands], labels.index(label)), labels
        )

    return _Recipe(reads[:: 1 if places.step > 0 else -1], joined)


def _of_diagonal_matrix(node: Node, part: Part) -> _Recipe:
    (rows, first), (columns, second) = part
    if rows != columns:
        raise UnsupportedError
    if first == second:
        return _Recipe([(node.args[0], part[:1])], lambda operands: operands[0])
    return _Recipe(
        [(node.args[0], part[:1])],
        lambda xs: Labelled(make("diag", (aligned(xs[0], [first]),)), (first, second)),
    )


def _through_solve(node: Node, part: Part, reads: list[tuple[Node, Part]]) -> _Recipe:
    """Only columns of the right side can be left out."""
    matrix, values = node.args
    whole = _whole(node)
    if len(values.shape) < 2 or part[:-1] != whole[:-1] or part[-1][1] not in (None, len(part) - 1):
        raise UnsupportedError
    reads = [
        (matrix, _whole(matrix)),
        (values, (*_whole(values)[:-1], (part[-1][0], part[-1][1] and len(values.shape) - 1))),
    ]

    def solved(operands: list[Labelled]) -> Labelled:
        system, right = (
            aligned(x, [label for _, label in own]) for x, (_, own) in zip(operands, reads, strict=True)
        )
        return Labelled(make("solve", (system, right)), tuple(label for _, label in part))

    return _Recipe(reads, solved)
