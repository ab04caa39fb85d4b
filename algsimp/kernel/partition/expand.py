"""Rewrites the operators that kernels lack in terms of those that they have."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

from algsimp.contract.checks.check import Check, split_complex_checks
from algsimp.contract.guard import Guard
from algsimp.ir import build, shapes
from algsimp.ir.formulas import can_expand, expanded
from algsimp.ir.node import Node, count_uses, transform, walk
from algsimp.ir.program import Program
from algsimp.kernel.partition.complex_pairs import JOIN, Splitter
from algsimp.kernel.partition.short_axes import adds_unit_axes, as_sums, is_channel_product


class Expanded(NamedTuple):
    program: Program
    guard: Guard | None
    checks: list[Check]
    """What the new forms need, beside the guard."""


def expand(program: Program, guard: Guard | None, pinned: Container[Node], products: bool) -> Expanded:
    """Splits complex arithmetic, merges sums of sums, and writes out `logsumexp`, `vecdot` and tiny products.

    `pinned` nodes stay as they are. Without `products`, so do contractions, which BLAS rounds its own way.
    """
    roots = (*program.outputs, *(guard.conditions if guard else ()))
    order = walk(roots)
    uses = count_uses(order, roots)
    nested = {x for x in order if _is_float_sum(x) and _is_float_sum(x.args[0]) and uses[x.args[0]] == 1}
    weighted = {x for x in order if guard and _is_weighted_sum(x, uses)}
    if guard and weighted:  # a product that the author wrote is shared with the fallback
        weighted.difference_update(guard.fallback.nodes())
    wanted = {x for x in order if x.args and (x.is_complex or x in nested or _real_expansion(x))} | weighted
    wanted = {x for x in wanted if x not in pinned and (products or x.operator.kind != "contraction")}
    if not wanted:
        return Expanded(program, guard, [])
    splitter = Splitter(order, _is_movable)

    def visit(old: Node, args: tuple[Node, ...]) -> Node:
        node = old.with_args(args)
        if old not in wanted:
            return node
        if old in nested:
            return _as_one_sum(node)
        if old in weighted and not is_channel_product(node):
            return _sum_of_products(node)
        write_out = splitter.split if node.is_complex else _real_expansion(node)
        return write_out(node) if write_out else node

    roots, count = transform(roots, visit), len(program.outputs)
    joined = [part for node in walk(roots) if node.operator is JOIN for part in node.args]
    return Expanded(
        program.with_outputs(roots[:count]),
        guard and dataclasses.replace(guard, conditions=roots[count:]),
        split_complex_checks([*joined, *splitter.must_be_finite], splitter.squared_magnitudes),
    )


def _real_expansion(node: Node) -> Callable[[Node], Node] | None:
    if node.operator.kind not in ("opaque", "contraction") or 0 in node.args[0].shape:
        return None
    if node.op == "vecdot" and node.dtype.char in "fd":
        return _sum_of_products
    return as_sums if is_channel_product(node) else expanded if can_expand(node) else None


def _is_float_sum(node: Node) -> bool:
    return node.op == "sum" and node.dtype.char in "fd" and shapes.has_rank(node.args[0].shape)


def _as_one_sum(outer: Node) -> Node:
    """NumPy may need two sums to stay accurate. A kernel does not, and reads memory in order for one."""
    (inner,) = outer.args
    if inner.attr("keepdims") != outer.attr("keepdims"):
        return outer
    first = inner.attr("axis")
    kept = [k for k in range(len(inner.args[0].shape)) if inner.attr("keepdims") or k not in first]
    axes = tuple(sorted({*first, *[kept[k] for k in outer.attr("axis")]}))
    return build.reduce("sum", inner.args[0], axes, outer.attr("keepdims"))


def _is_weighted_sum(node: Node, uses: Mapping[Node, int]) -> bool:
    """Whether it is the product of a vector and a matrix that would be computed and stored only for it."""
    if node.op != "matmul" or node.dtype.char not in "fd":
        return False
    vector, matrix = sorted(node.args, key=lambda arg: len(arg.shape))
    is_computed = matrix.operator.kind == "elementwise" and uses[matrix] == 1 and 0 not in matrix.shape
    return is_computed and shapes.has_rank(vector.shape) and len(vector.shape) == 1 < len(matrix.shape)


def _sum_of_products(product: Node) -> Node:
    """A `vecdot`, or a product with a vector. A kernel can do the work around it in the same pass."""
    left, right = product.args
    if product.op == "matmul" and len(right.shape) > 1:
        return build.reduce("sum", build.apply("multiply", build.getitem(left, (..., None)), right), axis=-2)
    return build.reduce("sum", build.apply("multiply", left, right), axis=-1)


def _is_movable(node: Node) -> bool:
    return node.operator.combiner == "add" or node.operator.broadcasts or adds_unit_axes(node)
