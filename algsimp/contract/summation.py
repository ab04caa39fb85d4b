"""How many terms NumPy adds in sequence, which is what the error of a long sum grows with."""

from __future__ import annotations

import math
from collections.abc import Sequence

from algsimp.analysis.indices import Signature, signature
from algsimp.analysis.steps import pinned
from algsimp.analysis.strides import has_blas_dtype, loop_order, strides, suits_blas
from algsimp.analysis.sums import SUMS
from algsimp.ir import shapes
from algsimp.ir.node import Node, walk

SAFE_RUN = 750
"""So many additions in sequence stay within clause 1, whatever order the program as written adds in.

Equal terms are the worst case: they lose up to an ulp for every eight, and the clause allows about 96.
"""

_ARITHMETIC = (*SUMS, "multiply", "square", "astype")
"""These are finite for inputs of usual magnitudes."""
_PAIRWISE_RUN = 16
"""NumPy's pairwise sum adds blocks of 128 terms into 8 totals."""
_VECTOR_LANES, _UNROLLED_TERMS = 16, 4
"""BLAS keeps at least 16 totals along adjacent elements. Along strided ones, it adds 4 terms at a time."""
_GEMM_BLOCK = 256
"""A matrix product adds this many terms in registers, and then adds that to the result."""
_UNKNOWN_BLAS_RUN, _UNKNOWN_RUN = 2**20, 2**30
"""At unknown lengths, only the kinds of sum can be ranked: pairwise, then any in BLAS, then in sequence."""


def is_summation(node: Node) -> bool:
    return node.operator.kind == "contraction" or node.operator.combiner == "add"


def layout_sensitive(order: Sequence[Node], *, exact: bool) -> set[Node]:
    """The arrays whose layout in memory decides the order of a sum that must have NumPy's bits.

    A rewrite that keeps their values may still change that layout, as `x*1` to `x` does for a strided `x`.
    """
    if not (sums := [node for node in order if _rounds_by_layout(node)]):
        return set()
    if not exact:
        sums = list(pinned(order).intersection(sums))
    return {x for x in walk(arg for node in sums for arg in node.args) if x.args and x.shape}


def follows_layout(node: Node) -> bool:
    """Whether it combines floats in an order that NumPy may choose by how they lie in memory."""
    return node.operator.kind in ("reduction", "contraction", "opaque") and node.dtype.kind in "fc"


def _rounds_by_layout(node: Node) -> bool:
    """Whether that order can change its rounding, as it cannot for an extremum or a vector's sum."""
    if not follows_layout(node) or node.operator.kind != "reduction":
        return follows_layout(node)
    shape = node.args[0].shape
    return not node.operator.exact and (len(shape) > 1 or not shapes.has_rank(shape))


def may_fail(node: Node) -> bool:
    """Whether it is an elementwise operation that can give NaN or an infinity at usual magnitudes."""
    return node.operator.kind == "elementwise" and not (node.operator.exact or node.op in _ARITHMETIC)


def assumes_terms(before: Sequence[Node], after: Sequence[Node]) -> bool:
    """Whether rewriting may have taken a factor that can be NaN or infinite out of a sum that can be empty.

    `sum(x*w/sum(w))` is 0 for empty arrays, but `sum(x*w)/sum(w)` is NaN.
    """
    kept = set(walk(after))
    sums = [x for x in walk(before) if is_summation(x) and x.op != "mean" and x not in kept]
    sums = [x for x in sums if x.dtype.kind in "fc" and not all(shapes.is_concrete(a.shape) for a in x.args)]
    names = {dim for node in sums for x in node.args for dim in x.shape if isinstance(dim, str)}
    for node in walk(x for own in sums for x in own.args):
        operator = node.operator
        if node.op == "mean" and not shapes.is_concrete(node.args[0].shape):
            return True
        factor = node if operator.divisor is None else node.args[operator.divisor]
        if may_fail(node) and factor.op != "constant" and not names.issubset(factor.shape):
            return True
    return False


def longest_run(node: Node) -> int:
    """The most additions in sequence behind an element of a sum or a contraction. 0 if nothing rounds."""
    if node.dtype.kind not in "fc" or not is_summation(node) or (axes := signature(node)) is None:
        return 0
    dims, summed = axes.extents(node), axes.reduced
    if node.operator.kind == "reduction":  # pairwise along the innermost loop, which spans adjacent axes
        order = loop_order(node, axes)
        pairwise = order[:1] if node.args[0].operator.view and not _is_dense(node.args[0]) else order
        summed = order[next((at for at, k in enumerate(pairwise) if k not in summed), len(pairwise)) :]
        summed = [k for k in summed if k not in axes.result]
    extents = tuple(dims[k] for k in summed)
    in_blas = has_blas_dtype(node) and (node.op in ("matmul", "vecdot") or node.attr("optimize"))
    in_blas = in_blas and all(map(suits_blas, node.args))
    if not shapes.is_concrete(extents):
        return _UNKNOWN_BLAS_RUN if in_blas else _UNKNOWN_RUN
    count = shapes.nominal_size(extents)
    if not in_blas or not summed:
        return max(count, _PAIRWISE_RUN)
    return _blas_run(node, axes, count)


def _is_dense(node: Node) -> bool:
    """Whether its elements leave no gaps."""
    extents = [shapes.nominal_size((dim,)) for dim in node.shape]
    return 1 + sum(step * (n - 1) for step, n in zip(strides(node), extents, strict=True)) == math.prod(
        extents
    )


def _blas_run(node: Node, axes: Signature, count: int) -> int:
    """The most additions in sequence when BLAS sums `count` terms for each element."""
    matrices = [node.op == "matmul" and len(own) > 1 and None not in own[-2:] for own in axes.sources]
    if all(matrices) or node.op == "einsum":
        return min(count, _GEMM_BLOCK + count // _GEMM_BLOCK)
    [label] = axes.reduced
    adjacent = all(
        strides(x)[own.index(label)] == 1
        for x, own, is_matrix in zip(node.args, axes.sources, matrices, strict=True)
        if is_matrix or not any(matrices)
    )
    return count // (_VECTOR_LANES if adjacent else _UNROLLED_TERMS if any(matrices) else 2)
