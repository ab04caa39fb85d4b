"""Diagonal matrices that the index form cannot take apart: inverted ones, and shifted ones."""

from __future__ import annotations

from collections.abc import Container

from algsimp.analysis.facts import FactTable
from algsimp.analysis.indices import FULL, signature
from algsimp.ir import build, shapes
from algsimp.ir.node import Node, constant, make
from algsimp.rewrite.labelled import as_range, as_slice, indexed


class Diagonals:
    """Two local rewrites. Without `may_assume` they are made only where they need no condition."""

    def __init__(self, facts: FactTable, *, may_assume: bool) -> None:
        self._facts, self._may_assume = facts, may_assume
        self.conditions: list[Node] = []

    def inverted(self, node: Node, whole: Container[Node]) -> Node:
        """`inv(diag(d))` is `diag(1/d)`, and a solve with it is a product with that."""
        if node.op not in ("inv", "solve") or (matrix := node.args[0]).op != "diag":
            return node
        [vector] = matrix.args
        if not self._facts[vector].least:  # NumPy raises for a singular matrix
            if not self._may_assume:
                return node
            self.conditions.append(build.apply("not_equal", vector, 0))
        if node.op == "inv":
            return make("diag", (make("divide", (constant(1, node.dtype), vector)),))
        values = node.args[1]
        return make("divide", (values, vector if len(values.shape) == 1 else indexed(vector, (FULL, None))))

    def shifted(self, node: Node, whole: Container[Node]) -> Node:
        """A product with `eye(n, k=1)` or `diag(v, 1)` moves the other operand along an axis."""
        if node.op != "matmul" or signature(node) is None or not shapes.is_concrete(node.shape):
            return node
        for side in (0, 1):
            window, other = _window(node.args[side]), node.args[1 - side]
            if window is None or not shapes.is_concrete(other.shape):
                continue
            if node.dtype.kind in "fc" and not self._facts[other].finite:  # some of it only met zeros
                if not self._may_assume:
                    return node
                self.conditions.append(build.apply("isfinite", other))
            vector, rows, columns = window
            axis = -min(2, len(other.shape)) if side == 0 else -1
            return _moved(vector, *((rows, columns) if side == 0 else (columns, rows)), other, axis)
        return node


def _window(node: Node) -> tuple[Node, range, range] | None:
    """The vector, the rows and the columns, if the node is a block of a diagonal matrix that meets it."""
    is_transposed = node.op == "transpose"
    block = node.args[0] if is_transposed else node
    if block.op != "getitem" or block.args[0].op != "diag" or len(index := block.attr("index")) != 2:
        return None
    vector = block.args[0].args[0]
    if not isinstance(length := vector.shape[0], int) or not all(isinstance(k, tuple) for k in index):
        return None
    rows, columns = (as_range(entry, length) for entry in index[:: -1 if is_transposed else 1])
    meets = max(rows.start, columns.start) < min(rows.stop, columns.stop)
    return (vector, rows, columns) if rows.step == columns.step == 1 and meets else None


def _moved(vector: Node, kept: range, summed: range, x: Node, axis: int) -> Node:
    start, stop = max(kept.start, summed.start), min(kept.stop, summed.stop)
    part = as_slice(range(start - summed.start, stop - summed.start), len(summed))
    taken = indexed(x, [part if k == axis else FULL for k in range(-len(x.shape), 0)])
    scale = indexed(vector, [as_slice(range(start, stop), int(vector.shape[0])), *[None] * (-1 - axis)])

    def zeros(length: int) -> list[Node]:
        shape = tuple(length if k == axis else x.shape[k] for k in range(-len(x.shape), 0))
        return [build.broadcast_to(constant(0, x.dtype), shape)] if length else []

    pieces = [*zeros(start - kept.start), build.apply("multiply", taken, scale), *zeros(kept.stop - stop)]
    return build.concatenate(pieces, axis) if len(pieces) > 1 else pieces[0]
