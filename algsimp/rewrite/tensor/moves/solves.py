"""Rewrites linear systems: solves in place of inverses, small systems for large, and one factorisation."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Sequence

from algsimp.analysis.indices import FULL, signature
from algsimp.ir import build, shapes
from algsimp.ir.node import Node, make, substitute, transform, walk
from algsimp.rewrite.labelled import Labelled, aligned, bare, indexed, matrix_transposed, reshaped, transposed

_KRONECKER_AXES = ((0, 2), (1, 3))
"""The axes that each factor has in a Kronecker product, before the reshape that merges them."""


def _inverted(x: Node) -> Node | None:
    """The matrix that `x` is the inverse of; None if it is no inverse."""
    if x.op == "inv":
        return x.args[0]
    if x.op == "transpose" and x.args[0].op == "inv" and matrix_transposed(x) is x.args[0]:
        return matrix_transposed(x.args[0].args[0])
    return None


def with_solves(outputs: Sequence[Node], frozen: Container[Node]) -> tuple[Node, ...]:
    """Writes each product with an inverse as a solve, which is the stable form."""

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        new = node.with_args(args)
        if node.op != "matmul" or node in frozen or not all(shapes.has_rank(x.shape) for x in args):
            return new
        left, right = args
        if matrix := _inverted(left):
            solved = make("solve", (matrix, right))
        elif matrix := _inverted(right):
            solved = make("solve", (matrix_transposed(matrix), matrix_transposed(left)))
            solved = matrix_transposed(solved) if len(left.shape) > 1 else solved
        else:
            return new
        return solved if solved.shape == node.shape else new

    return transform(outputs, visit)


def by_kronecker_factors(node: Node, intact: Container[Node]) -> Node:
    """Inverts `kron(A, B)`, or solves with it, through `A` and `B` alone."""
    if node.op not in ("inv", "solve") or len(node.shape) > 2 or not shapes.is_concrete(node.shape):
        return node
    if 0 in node.shape or not (factors := _kronecker_factors(node.args[0])):
        return node
    if node.op == "inv":
        first, second = (
            aligned(Labelled(make("inv", (x,)), own), range(4))
            for x, own in zip(factors, _KRONECKER_AXES, strict=True)
        )
        return reshaped(make("multiply", (first, second)), node.shape)
    values = node.args[1]
    for x in factors:  # each solves along the slowest axis, which then moves behind the other's
        values = make("solve", (x, reshaped(values, (x.shape[0], -1))))
        values = transposed(
            reshaped(values, (x.shape[0], -1, *node.shape[1:])), (1, 0, 2)[: len(node.shape) + 1]
        )
    return reshaped(values, node.shape)


def _kronecker_factors(matrix: Node) -> list[Node]:
    """The two square matrices whose Kronecker product it is; empty if there are none."""
    if matrix.op == "transpose":
        return list(map(matrix_transposed, _kronecker_factors(matrix.args[0])))
    product = matrix.args[0] if matrix.op == "reshape" and len(matrix.shape) == 2 else matrix
    if product.op != "multiply" or product.shape[:2] != product.shape[2:] or not (axes := signature(product)):
        return []
    operands = [bare(Labelled(x, own)) for x, own in zip(product.args, axes.sources, strict=True)]
    by_axes = {frozenset(x.axes): x for x in operands}
    if by_axes.keys() != set(map(frozenset, _KRONECKER_AXES)) or matrix.shape[0] != matrix.shape[1]:
        return []
    return [aligned(by_axes[frozenset(own)], own) for own in _KRONECKER_AXES]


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
