"""Elementwise work done on parts: on a slice alone, or on each piece of a concatenation."""

from __future__ import annotations

from collections.abc import Iterator

from algsimp.ir import build, shapes
from algsimp.ir.node import Node, substitute
from algsimp.rewrite.rulebook.fold import fit
from algsimp.rewrite.tensor.mover import Move, Mover

_MOST_SLICED = 64


def into_slices(mover: Mover, node: Node) -> Iterator[Move]:
    """f(x, y)[k] is f(x[k], y[k])."""
    if node.op != "getitem" or not shapes.is_concrete((whole := node.args[0]).shape) or 0 in node.shape:
        return
    inside, sources = [whole], dict[Node, None]()
    for part in inside:  # grows as it goes
        if part.operator.kind == "elementwise" and mover.opens(part, part.op) and len(inside) < _MOST_SLICED:
            inside += part.args
        else:
            sources[part] = None
    if whole not in sources:
        sliced = {source: mover.context.settle(_sliced(source, node)) for source in sources}
        yield fit(substitute([whole], sliced)[0], node), list(sources)


def _sliced(operand: Node, slicing: Node) -> Node:
    """The part of an operand that broadcasts against the slice."""
    if not operand.shape:
        return operand
    shape = shapes.padded(operand.shape, len(slicing.args[0].shape))
    extents, index = iter(shape), list[object]()
    for entry in slicing.attr("index"):
        if entry is not None and next(extents) == 1:
            entry = (None,) if isinstance(entry, tuple) else 0
        index.append(slice(*entry) if isinstance(entry, tuple) else entry)
    return build.getitem(operand if operand.shape == shape else build.reshape(operand, shape), tuple(index))


def into_pieces(mover: Mover, node: Node) -> Iterator[Move]:
    """f(concatenate(pieces)) as f of each piece, where it may merge with what made that piece."""
    joined = [arg for arg in node.args if arg.shape]
    if node.operator.kind != "elementwise" or len(joined) != 1 or not mover.opens(joined[0], "concatenate"):
        return
    pieces = joined[0].args
    if len(set(pieces)) < len(pieces) or any(piece.operator.kind == "elementwise" for piece in pieces):
        new = [node.with_args(tuple(piece if arg.shape else arg for arg in node.args)) for piece in pieces]
        sources = [*pieces, *(arg for arg in node.args if not arg.shape)]
        yield joined[0].with_args(tuple(map(mover.context.settle, new))), sources
