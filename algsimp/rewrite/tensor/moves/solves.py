"""Writes a product with an inverse as a solve, which is the stable form, and factorises a matrix once."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Sequence

from algsimp.analysis.indices import FULL
from algsimp.ir import build, shapes
from algsimp.ir.node import Node, make, substitute, transform, walk
from algsimp.rewrite.labelled import indexed, transposed


def _swapped(x: Node) -> Node:
    rank = len(x.shape)
    return transposed(x, [*range(rank - 2), rank - 1, rank - 2]) if rank > 1 else x


def _inverted(x: Node) -> Node | None:
    """The matrix that `x` is the inverse of."""
    if x.op == "inv":
        return x.args[0]
    if x.op == "transpose" and x.args[0].op == "inv" and _swapped(x) is x.args[0]:
        return _swapped(x.args[0].args[0])
    return None


def with_solves(outputs: Sequence[Node], frozen: Container[Node]) -> tuple[Node, ...]:
    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        new = node.with_args(args)
        if node.op != "matmul" or node in frozen or not all(shapes.has_rank(x.shape) for x in args):
            return new
        left, right = args
        if matrix := _inverted(left):
            solved = make("solve", (matrix, right))
        elif matrix := _inverted(right):
            solved = make("solve", (_swapped(matrix), _swapped(left)))
            solved = _swapped(solved) if len(left.shape) > 1 else solved
        else:
            return new
        return solved if solved.shape == node.shape else new

    return transform(outputs, visit)


def share_factorisations(outputs: Sequence[Node], frozen: Container[Node]) -> tuple[Node, ...]:
    """Solves with one matrix become one solve with their right sides joined, where none feeds another."""
    order = walk(outputs)
    depths: dict[Node, int] = {}  # how many solves lie on the way to each node
    groups = defaultdict[tuple[Node, int], list[Node]](list)
    for node in order:
        depths[node] = max((depths[arg] for arg in node.args), default=0) + (node.op == "solve")
        is_plain = node.op == "solve" and all(len(x.shape) < 3 for x in node.args) and 0 not in node.shape
        if is_plain and node not in frozen and shapes.is_concrete(node.shape[1:]):
            groups[node.args[0], depths[node]].append(node)
    outputs = tuple(outputs)
    for (matrix, _), solves in sorted(groups.items(), key=lambda item: -item[0][1]):
        if len(solves) > 1:
            sides = [x.args[1] if len(x.shape) == 2 else indexed(x.args[1], (FULL, None)) for x in solves]
            joined = make("solve", (matrix, build.concatenate(sides, 1)))
            starts = list(itertools.accumulate((int(x.shape[1]) for x in sides), initial=0))
            columns = {
                x: indexed(joined, (FULL, (start, stop, None) if len(x.shape) == 2 else start))
                for x, (start, stop) in zip(solves, itertools.pairwise(starts), strict=True)
            }
            if all(old.shape == new.shape for old, new in columns.items()):
                outputs = substitute(outputs, columns)
    return outputs
