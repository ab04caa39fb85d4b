"""Writes a product with an inverse as a linear solve, which is the stable form."""

from __future__ import annotations

from collections.abc import Container, Sequence

from algsimp.ir import shapes
from algsimp.ir.node import Node, make, transform
from algsimp.rewrite.labelled import transposed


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
