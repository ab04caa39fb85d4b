"""Names the extents of a program over concrete shapes, so that one compilation serves other lengths."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, make, transform, variable
from algsimp.ir.program import Program, Spec
from algsimp.ir.shapes import Dim
from algsimp.kernel.partition.short_axes import adds_unit_axes, is_channel_product, picked_extents


def with_named_extents(program: Program) -> Program:
    """The program with names in place of its extents, or unchanged if it needs their numbers.

    Equal extents share a name. An extent of 1, and channels that kernels unroll, stay numbers.
    """
    order = program.nodes()
    if any("result_shape" in node.operator.attributes for node in order):  # an opaque call stores its shape
        return program
    fixed: set[Dim] = {1, *(extent for node in order for extent in picked_extents(node))}
    fixed.update(extent for node in filter(is_channel_product, order) for extent in node.args[1].shape)
    contracts = any(map(_is_tensor_algebra, order))
    fixed.update(extent for node in order if contracts for extent in _cut_extents(node))
    extents = dict.fromkeys(dim for spec in program.inputs.values() for dim in spec.shape if dim not in fixed)
    names: dict[Dim, Dim] = {dim: f"n{k}" for k, dim in enumerate(extents)}
    inputs = {
        name: Spec([names.get(dim, dim) for dim in spec.shape], spec.dtype, spec.range)
        for name, spec in program.inputs.items()
    }

    def rename(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "input":
            return variable(node.name, node.dtype, inputs[node.name].shape)
        if (shape := node.attr("shape")) is None:
            return node.with_args(args)
        shape = [names.get(dim, dim) for dim in shape]
        others = [k for k, dim in enumerate(shape) if isinstance(dim, int) and dim > 1]
        if node.op == "reshape" and others and 0 not in node.shape and not (contracts and _cut_extents(node)):
            shape[max(others, key=lambda k: int(shape[k]))] = -1
        return make(node.op, args, (("shape", tuple(shape)),))

    try:
        return Program(inputs, transform(program.outputs, rename), program.returns_tuple)
    except AlgsimpError:  # it relies on two extents that merely happen to agree
        return program


def _is_tensor_algebra(node: Node) -> bool:
    """Whether it contracts, solves, takes a diagonal, is a Kronecker product, or cuts or reduces a join."""
    if node.op == "getitem" or node.operator.kind == "reduction":
        return node.args[0].op == "concatenate"
    if node.op == "reshape" and (x := node.args[0]).op == "multiply":
        return all(factor.shape != x.shape for factor in x.args)
    return node.operator.kind == "contraction" or node.op in ("diagonal", "inv", "solve")


def _cut_extents(node: Node) -> Sequence[Dim]:
    """The extents that the node joins, merges or splits. Tensor algebra needs their numbers."""
    if node.op == "concatenate":
        return [x.shape[node.attr("axis")] for x in (node, *node.args)]
    if node.op == "diagonal" and node.args[0].op == "getitem":  # one with an offset
        return node.args[0].args[0].shape
    if node.op == "getitem" and node.args[0].op == "diag":
        return (*node.shape, *node.args[0].shape)
    if node.op != "reshape" or adds_unit_axes(node):
        return ()
    before, after = node.args[0].shape, node.shape
    batch = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, before, after)))
    return (*before[batch:], *after[batch:])
