"""Rewrites the operators that kernels lack in terms of those that they have."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container
from typing import NamedTuple

from algsimp.contract.checks import Check, split_complex_checks
from algsimp.contract.guard import Guard
from algsimp.ir import build
from algsimp.ir.formulas import can_expand, expanded
from algsimp.ir.node import Node, transform, walk
from algsimp.ir.program import Program
from algsimp.kernel.partition.complex_pairs import JOIN, Splitter
from algsimp.kernel.partition.short_axes import adds_unit_axes, as_sums, is_channel_product


class Expanded(NamedTuple):
    program: Program
    guard: Guard | None
    checks: list[Check]
    """What the new forms need, beside the guard."""


def expand(program: Program, guard: Guard | None, pinned: Container[Node]) -> Expanded:
    """Splits complex arithmetic, and writes out `logsumexp`, `vecdot` and tiny matrix products.

    `pinned` nodes stay as they are.
    """
    roots = (*program.outputs, *(guard.conditions if guard else ()))
    order = walk(roots)
    wanted = {x for x in order if x.args and x not in pinned and (x.is_complex or _real_expansion(x))}
    if not wanted:
        return Expanded(program, guard, [])
    splitter = Splitter(order, _is_movable)

    def visit(old: Node, args: tuple[Node, ...]) -> Node:
        node = old.with_args(args)
        if old not in wanted:
            return node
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


def _sum_of_products(vecdot: Node) -> Node:
    """A kernel is as quick as BLAS at this, and can do the work around it in the same pass."""
    return build.reduce("sum", build.apply("multiply", *vecdot.args), axis=-1)


def _is_movable(node: Node) -> bool:
    return node.operator.combiner == "add" or node.operator.broadcasts or adds_unit_axes(node)
