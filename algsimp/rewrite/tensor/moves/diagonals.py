"""Diagonal matrices that the index form cannot take apart: inverted ones, and shifted ones."""

from __future__ import annotations

from collections.abc import Container

from algsimp.analysis.facts import FactTable
from algsimp.analysis.indices import FULL, signature
from algsimp.analysis.sums import SUMS
from algsimp.ir import build, shapes
from algsimp.ir.node import Node, constant, make, substitute, walk
from algsimp.rewrite.labelled import as_range, as_slice, indexed

_MOST_PARTS = 32
"""The most nodes that a banded matrix may be built from. Each band takes a pass over the other operand."""

_Window = tuple[Node, range, range]
"""The vector of a diagonal matrix, and the rows and columns that are taken of that matrix."""


class Diagonals:
    """Rewrites inverted and banded diagonal matrices. Without `may_assume`, it adds no condition."""

    def __init__(self, facts: FactTable, *, may_assume: bool) -> None:
        self._facts, self._may_assume = facts, may_assume
        self.conditions: list[Node] = []

    def inverted(self, node: Node, intact: Container[Node]) -> Node:
        """Writes `inv(diag(d))` as `diag(1/d)`, and a solve with a diagonal matrix as a quotient."""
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

    def shifted(self, node: Node, intact: Container[Node]) -> Node:
        """Writes a product with a banded matrix, such as `eye(n, k=1) - eye(n)`, as shifted copies."""
        if (
            node.op != "matmul"
            or signature(node) is None
            or not all(shapes.is_concrete(x.shape) for x in node.args)
        ):
            return node
        for side in (0, 1):
            matrix, other = node.args[side], node.args[1 - side]
            if not (bands := _bands(matrix)):
                continue
            if node.dtype.kind in "fc" and not self._facts[other].finite:  # some of it only met zeros
                if not self._may_assume:
                    return node
                self.conditions.append(build.apply("isfinite", other))
            axis = -min(2, len(other.shape)) if side == 0 else -1
            copies = {
                band: _moved(vector, *((rows, columns) if side == 0 else (columns, rows)), other, axis)
                for band, (vector, rows, columns) in bands.items()
            }
            scalars = {x: x for x in walk([matrix], stop=copies) if not x.shape}
            return substitute([matrix], copies | scalars)[0]
        return node


def _bands(matrix: Node) -> dict[Node, _Window]:
    """The bands of which the matrix is a linear combination; empty if it is not one."""
    bands, parts = dict[Node, _Window](), [matrix]
    for node in parts:  # grows as it goes
        arrays = [arg for arg in node.args if arg.shape]
        scales = (
            len(arrays) == 1
            and node.operator.kind == "elementwise"
            and node.op not in SUMS
            and node.args.index(arrays[0]) in node.operator.linear_in
            and node.args[0].dtype == node.dtype
        )
        if node.shape != matrix.shape or len(parts) > _MOST_PARTS:
            return {}
        if window := _window(node):
            bands[node] = window
        elif scales or (node.op in SUMS and len(arrays) == 2):
            parts += [arg for arg in arrays if arg not in parts]
        else:
            return {}
    return bands if any(band.op != "diag" for band in bands) else {}


def _window(node: Node) -> _Window | None:
    """The node as a block of a diagonal matrix that meets the diagonal, if it is one."""
    is_transposed = node.op == "transpose"
    block = node.args[0] if is_transposed else node
    matrix, index = (block.args[0], block.attr("index")) if block.op == "getitem" else (block, (FULL, FULL))
    if matrix.op != "diag" or len(index) != 2 or not all(isinstance(entry, tuple) for entry in index):
        return None
    if not isinstance(length := matrix.shape[0], int):
        return None
    rows, columns = (as_range(entry, length) for entry in index[:: -1 if is_transposed else 1])
    meets = max(rows.start, columns.start) < min(rows.stop, columns.stop)
    return (matrix.args[0], rows, columns) if rows.step == columns.step == 1 and meets else None


def _segment(vector: Node, places: range) -> Node:
    """These places of a vector: the piece itself, where they are one piece of a concatenation."""
    start = 0
    for piece in vector.args if vector.op == "concatenate" else ():
        if places == range(start, start := start + int(piece.shape[0])):
            return piece
    return indexed(vector, [as_slice(places, int(vector.shape[0]))])


def _moved(vector: Node, kept: range, summed: range, x: Node, axis: int) -> Node:
    """The product of one band with `x`: a scaled part of `x`, padded with zeros along `axis`."""
    start, stop = max(kept.start, summed.start), min(kept.stop, summed.stop)
    part = as_slice(range(start - summed.start, stop - summed.start), len(summed))
    taken = indexed(x, [part if k == axis else FULL for k in range(-len(x.shape), 0)])
    scale = indexed(_segment(vector, range(start, stop)), [FULL, *[None] * (-1 - axis)])

    def zeros(length: int) -> list[Node]:
        shape = tuple(length if k == axis else x.shape[k] for k in range(-len(x.shape), 0))
        return [build.broadcast_to(constant(0, x.dtype), shape)] if length else []

    pieces = [*zeros(start - kept.start), build.apply("multiply", taken, scale), *zeros(kept.stop - stop)]
    return build.concatenate(pieces, axis) if len(pieces) > 1 else pieces[0]
