"""Keeps a column or a row as a matrix through a chain of products, as its author wrote it."""

from __future__ import annotations

from collections.abc import Container

from algsimp.analysis.indices import signature
from algsimp.ir.node import Node, make
from algsimp.rewrite.labelled import matrix_transposed


def with_unit_axis(node: Node, intact: Container[Node]) -> Node:
    """Writes `(A @ (B @ x[:, 0]))[:, None]`, which the index form gives, as `A @ (B @ x)`."""
    if not _converts(node, 1, 2):
        return node
    matrices, vector = list[Node](), node.args[0]  # each as it stands to the left of a column
    while vector.op == "matmul" and vector not in intact and len(vector.shape) == 1:
        left, right = vector.args
        matrices.append(left if len(left.shape) == 2 else matrix_transposed(right))
        vector = right if len(left.shape) == 2 else left
    if not _converts(vector, 2, 1):
        return node
    is_column, value = node.shape[1] == 1, vector.args[0]
    value = value if (value.shape[1] == 1) == is_column else matrix_transposed(value)
    for matrix in reversed(matrices):
        value = make("matmul", (matrix, value) if is_column else (value, matrix_transposed(matrix)))
    return value


def _converts(node: Node, before: int, after: int) -> bool:
    """Whether it only adds or drops an axis of extent 1, between arrays of these ranks."""
    return (
        node.op == "getitem"
        and (len(node.args[0].shape), len(node.shape)) == (before, after)
        and signature(node) is not None
    )
