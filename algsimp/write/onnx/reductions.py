"""Reductions that give NumPy's results in ONNX Runtime.

The runtime adds floats in sequence, takes integers through float64, and skips NaN in extrema.
"""

from __future__ import annotations

import numpy as np

from algsimp.contract.summation import SAFE_RUN
from algsimp.ir import shapes
from algsimp.ir.node import BOOL, FLOAT64, INT64, Node
from algsimp.write.onnx.terms import FAR, UINT64, Term, emit, f, integers

_EXACT_PIECE = 22
"""Bits. float64 adds two billion such pieces exactly."""
_MOST_HALVINGS = 36
"""For an axis of unknown length. So many int64 take 512 GiB."""
_LARGEST_GRID = 1e300
"""A sum of magnitudes above this leaves no room to add it to a term."""


def reduce(op_type: str, x: Term, like: Node, *, keepdims: bool = False) -> Term:
    """One ONNX reduction over the axes of `like`, which stay if it keeps them or `keepdims` is set."""
    axes, kept = like.attr("axis"), int(keepdims or like.attr("keepdims"))
    if axes is None:
        return emit(op_type, x, keepdims=kept)
    return x.writer.with_axes(op_type, x, axes, keepdims=kept)


def reduction(node: Node, x: Term) -> Term:
    """The value of a reduction, from that of its operand."""
    if node.op in ("max", "min"):
        return _extremum(x, node)
    if x.dtype.kind != "f":
        return (_integer_sum if node.op == "sum" else _integer_product)(x.astype(INT64), node).astype(x.dtype)
    if node.op == "prod" or not may_be_long(_extents(node)):
        return reduce(node.operator.onnx, x, node)
    if x.dtype == FLOAT64:
        return _split_sum(x, node)
    return reduce(node.operator.onnx, x.astype(FLOAT64), node).astype(x.dtype)


def may_be_long(extents: shapes.Shape) -> bool:
    """Whether a sum over these extents can have too many terms to add in sequence."""
    return not shapes.is_concrete(extents) or shapes.nominal_size(extents) > SAFE_RUN


def _extents(node: Node) -> shapes.Shape:
    shape, axes = node.args[0].shape, node.attr("axis")
    return shape if axes is None else tuple(shape[axis] for axis in axes)


def _extremum(x: Term, node: Node) -> Term:
    op_type = node.operator.onnx
    if x.dtype.kind == "f":
        has_nan = reduce("ReduceMax", f.isnan(x).astype(np.dtype(np.uint8)), node)
        return f.where(has_nan.astype(BOOL), np.nan, reduce(op_type, x, node))
    if x.dtype == UINT64:  # flipping the top bit keeps the order
        return reduce(op_type, (x + 2**63).astype(INT64), node).astype(UINT64) + 2**63
    return reduce(op_type, x.astype(INT64), node).astype(x.dtype)


def _split_sum(x: Term, node: Node) -> Term:
    """A sum or a mean whose error does not grow with its length.

    Each term is rounded to a grid so coarse that the sum is exact in any order. What that leaves is tiny.
    """
    grid = 2 * reduce("ReduceSum", abs(x), node, keepdims=True)
    grid = f.where(grid < _LARGEST_GRID, grid, 0)
    coarse = (x + grid) - grid
    rest = reduce(node.operator.onnx, x - coarse, node)  # NaN if a term is infinite
    return reduce(node.operator.onnx, coarse, node) + f.where(f.isnan(rest), 0, rest)


def _integer_sum(x: Term, node: Node) -> Term:
    """Adds the terms in pieces of a few bits each."""
    mask = 2**_EXACT_PIECE - 1
    total = reduce("ReduceSum", x & mask, node)
    for shift in range(_EXACT_PIECE, 64, _EXACT_PIECE):
        piece = emit("Div", x & -(2**shift), integers(x, 2**shift)) & mask
        total = total + reduce("ReduceSum", piece, node) * 2**shift
    return total


def _integer_product(x: Term, node: Node) -> Term:
    """Multiplies neighbours until one factor is left, or none if there was none."""
    axes, factors = node.attr("axis"), x
    if axes is None:
        factors = emit("Reshape", x, integers(x, [-1]))
    for axis, extent in zip(axes or (0,), _extents(node) if axes else ("unknown",), strict=True):
        for _ in range(max(extent - 1, 0).bit_length() if isinstance(extent, int) else _MOST_HALVINGS):
            padded = emit("Pad", factors, integers(x, [0, 1]), integers(x, 1), integers(x, [axis]))
            even, odd = (
                emit("Slice", padded, *[integers(x, [k]) for k in (start, stop, axis, 2)])
                for start, stop in ((0, -1), (1, FAR))
            )
            factors = even * odd
    product = _integer_sum(factors - 1, node) + 1
    return product if axes else product + 0 * reduce("ReduceSum", x, node)  # which has the result's rank
