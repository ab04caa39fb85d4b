"""Pushes slices and diagonals toward the inputs, so that only what is read gets computed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Sequence

from algsimp.analysis.indices import FULL, Labels, signature
from algsimp.contract.summation import is_summation
from algsimp.ir import build, linalg, shapes
from algsimp.ir.node import Node, walk
from algsimp.rewrite.labelled import (
    Labelled,
    UnsupportedError,
    aligned,
    as_range,
    bare,
    broadcast,
    broadcastable,
    right_aligned,
)
from algsimp.rewrite.tensor.moves.parts import (
    DROPPED,
    Part,
    Recipe,
    canonical,
    labels_of,
    of_diagonal_matrix,
    taken,
    through_index,
    through_inverse,
    through_join,
    through_reshape,
    through_solve,
    whole,
)
from algsimp.rewrite.tensor.spelling import Speller

_NEARLY_ALL = 0.9
"""Where the parts that are read come to this share of an array, it is computed whole."""
_MOST_PARTS = 16
"""It is also computed whole past this many parts, since each takes calls of its own."""
_RECIPES = {
    "concatenate": through_join,
    "diag": of_diagonal_matrix,
    "getitem": through_index,
    "inv": through_inverse,
    "reshape": through_reshape,
    "solve": through_solve,
}
"""For the operators whose axes do not simply line up with their operands'."""


def selects(node: Node) -> bool:
    """Whether it is a diagonal, or an index that does more than add and drop axes of extent 1."""
    return node.op == "diagonal" or (node.op == "getitem" and signature(node) is None)


def _only_summed(order: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    """The nodes that reach the outputs only through sums, by way of slices, additions and scalings."""
    others = set(outputs)
    for node in reversed(order):
        is_scaling = node.op in ("multiply", "divide") and not all(x.shape for x in node.args)
        passes_on = is_scaling or node.op in ("add", "getitem")
        if not is_summation(node) and (node in others or not passes_on):
            others.update(node.args)
    return set(order) - others


class SelectionPusher:
    """Moves slices and diagonals toward the inputs. The nodes in `frozen` are computed whole."""

    def __init__(self, speller: Speller, frozen: Container[Node]) -> None:
        self._speller, self._frozen = speller, frozen

    def run(self, outputs: Sequence[Node]) -> tuple[Node, ...]:
        """Finds the parts of each node that are read, from the outputs down, and then builds those."""
        order = walk(outputs)
        needed, parts = set(outputs), dict[Node, dict[Part, None]]()
        recipes: dict[Node, dict[Part, Recipe]] = {}
        summed = _only_summed(order, outputs)
        for node in reversed(order):
            wanted = list(parts.get(node, ()))
            if selects(node) and node in needed and shapes.has_rank(node.shape):
                wanted = [whole(node)]
            elif node in needed or not self._is_worthwhile(node, wanted, summed):
                wanted = []
            try:
                recipes[node] = {part: self._recipe(node, part) for part in wanted}
            except UnsupportedError:
                recipes[node] = {}
            if not recipes[node] and (node in needed or node in parts):
                needed.add(node)
                needed.update(node.args)
            for arg, part in itertools.chain.from_iterable(own.reads for own in recipes[node].values()):
                if (part := canonical(part)[0]) == whole(arg):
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
        recipes: dict[Node, dict[Part, Recipe]],
    ) -> tuple[Node, ...]:
        """The outputs, with the `needed` nodes computed whole and the others by their recipes."""
        new: dict[Node, Node] = {}
        made: dict[tuple[Node, Part], Labelled] = {}

        def read(node: Node, part: Part) -> Labelled:
            if node in needed:
                return taken(new[node], part)
            own, back = canonical(part)
            value = made[node, own]
            return Labelled(value.node, tuple(back[label] for label in value.labels))

        for node in order:
            if node in needed and all(arg in needed for arg in node.args):
                new[node] = node.with_args(tuple(new[arg] for arg in node.args))
                continue
            for part, recipe in recipes[node].items():
                made[node, part] = recipe.build([read(*own) for own in recipe.reads])
            if node in needed:
                new[node] = aligned(made[node, whole(node)], [label for _, label in whole(node)])
                if new[node].shape != node.shape:  # an extent that only the call knows got another name
                    raise UnsupportedError
        return tuple(new[node] for node in outputs)

    def _is_worthwhile(self, node: Node, parts: Sequence[Part], summed: Container[Node]) -> bool:
        """Whether computing these parts is clearly less work than computing the node."""
        if not parts or len(parts) > _MOST_PARTS or not node.args or node in self._frozen:
            return False
        if node.operator.view and len(parts) == 1:
            return True
        if node.op == "concatenate" and all(isinstance(part[node.attr("axis")][0], int) for part in parts):
            return True  # each part lies within one piece
        if node.op == "multiply" and node in summed and all(x.shape != node.shape for x in node.args):
            return True  # a sum over part of an outer product factors
        timing, read = self._speller.timing, 0
        for part in parts:
            axes = zip(part, map(timing.concrete.length, node.shape), strict=True)
            read += math.prod(
                {label: len(as_range(own, n)) for (own, label), n in axes if isinstance(own, tuple)}.values()
            )
        return read < _NEARLY_ALL * timing.size(node.shape)

    def _recipe(self, node: Node, part: Part) -> Recipe:
        if 0 in node.shape or not all(shapes.has_rank(arg.shape) for arg in node.args):
            raise UnsupportedError
        if node.op in _RECIPES and (node.op != "reshape" or signature(node) is None):
            return _RECIPES[node.op](node, part)
        if (axes := signature(node)) is None or node.op in ("keep", "broadcast_like"):
            raise UnsupportedError
        chosen = dict(zip(axes.result, part, strict=True)) | {None: DROPPED}
        chosen |= {label: (FULL, len(part) + k) for k, label in enumerate(axes.reduced)}
        reads = [
            (arg, tuple(chosen[k] for k in own)) for arg, own in zip(node.args, axes.sources, strict=True)
        ]
        labels, summed = labels_of(part), [chosen[label][1] for label in axes.reduced]
        return Recipe(reads, lambda operands: self._applied(node, part, operands, labels, summed))

    def _applied(
        self, node: Node, part: Part, operands: list[Labelled], labels: Labels, summed: list[int | None]
    ) -> Labelled:
        """The node's operation on parts of its operands. It keeps `labels`, and reduces `summed`."""
        x, kind = operands[0], node.operator.kind
        if kind == "elementwise":
            new = node.with_args(tuple(broadcastable(own, labels) for own in operands))
            return right_aligned(new, labels)
        if node.op == "broadcast_to":
            result = taken(node, part)
            shape = tuple(result.extent(label) for label in labels if label is not None)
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
            if len(arrays) == 1 and not summed:
                return arrays[0]
            nodes, sources = [own.node for own in arrays], [own.axes for own in arrays]
            return Labelled(linalg.einsum(nodes, sources, kept, node.attr("optimize", False)), labels)
        return self._speller.product(arrays[0], arrays[1], kept, self._speller.limit(node))
