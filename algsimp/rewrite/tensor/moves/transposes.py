"""Computes a matrix product once for itself and its transpose."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from algsimp.ir.node import Node, transform
from algsimp.rewrite.labelled import matrix_transposed


def _oriented(x: Node) -> tuple[Node, bool]:
    """The array under a swap of its last two axes, and whether there was one."""
    swap = (*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2)
    return (x.args[0], True) if x.op == "transpose" and x.attr("axes") == swap else (x, False)


def product_key(node: Node) -> Hashable:
    """A key that is equal for a matrix product and its transpose. Any other node is its own key."""
    if node.op != "matmul" or any(len(x.shape) < 2 for x in node.args):
        return node
    (left, left_swapped), (right, right_swapped) = map(_oriented, node.args)
    return frozenset(
        [(left, left_swapped, right, right_swapped), (right, not right_swapped, left, not left_swapped)]
    )


def share_transposes(outputs: Sequence[Node], frozen: set[Node]) -> tuple[Node, ...]:
    """Writes each product whose transpose came earlier as a view of that."""
    first: dict[Hashable, Node] = {}

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        new = node.with_args(args)
        if new.op != "matmul" or (known := first.setdefault(product_key(new), new)) is new or node in frozen:
            return new
        return matrix_transposed(known)

    return transform(outputs, visit)
