"""Shape rules that know more than those of ONNX, mostly which unknown extents are equal.

A rule takes the facts, the node and the shape that ONNX found, and gives a better shape or None.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import onnx_ir as ir

from algsimp.ir import shapes
from algsimp.ir.shapes import Dim, Shape
from algsimp.onnx.graph import kinds
from algsimp.onnx.graph.facts import Facts, attribute, operands

PartialShape = tuple[Dim | None, ...]
"""A shape with None for each extent of which nothing is known."""

_END = 2**31 - 1
"""Exporters write "to the end" of a slice as this or a larger number."""


def _broadcast(facts: Facts, node: ir.Node, found: PartialShape | None) -> PartialShape | None:
    if facts.opset < kinds.BROADCASTS_FROM:
        return None
    result: Shape = ()
    for value in operands(node)[: 1 if node.op_type in ("Clip", "PRelu") else None]:
        result = shapes.broadcast(result, facts.shapes[value])
    return result


def _matmul(facts: Facts, node: ir.Node, found: PartialShape | None) -> PartialShape | None:
    return shapes.matmul(*[facts.shapes[value] for value in operands(node)])


def _target(facts: Facts, node: ir.Node) -> list[Any] | None:
    """The entries of the node's last operand, which holds a shape, if they are known."""
    known = facts.known(operands(node)[-1])
    return known.tolist() if known is not None and known.ndim == 1 else None


def _filled(facts: Facts, node: ir.Node, found: PartialShape | None) -> PartialShape | None:
    source = operands(node)[-1].producer()
    if source is not None and facts.op(source) == "Shape" and not source.attributes:
        shape = facts.shapes[operands(source)[0]]  # even where its rank is unknown
    elif (target := _target(facts, node)) is not None:
        shape = tuple(
            facts.extent(node.inputs[-1], "entry", k) if dim is None else dim for k, dim in enumerate(target)
        )
    else:
        return None
    return shapes.broadcast(facts.shapes[operands(node)[0]], shape) if node.op_type == "Expand" else shape


def _reshape(facts: Facts, node: ir.Node, found: PartialShape | None) -> PartialShape | None:
    if facts.opset < kinds.RESHAPE_OPERAND_FROM or (target := _target(facts, node)) is None:
        return None
    before, has_rank = facts.shapes[operands(node)[0]], facts.rank(operands(node)[0]) is not None
    own = _factors(facts, before)
    for axis, dim in enumerate(() if attribute(node, "allowzero") else target):
        # A zero copies the operand's extent, and another tensor's unknown extent may be zero.
        if dim == 0:
            target[axis] = before[axis] if has_rank and axis < len(before) else None
        elif isinstance(dim, str) and dim not in (*before, *own) and not (has_rank and axis >= len(before)):
            target[axis] = None
    if None in target or not has_rank:
        return tuple(None if dim == -1 else dim for dim in target)
    return tuple(_remaining(facts, own, _factors(facts, target)) if dim == -1 else dim for dim in target)


def _factors(facts: Facts, shape: Iterable[Dim]) -> Shape:
    return tuple(factor for dim in shape for factor in facts.factors.get(dim, (dim,)))


def _remaining(facts: Facts, before: Shape, target: Shape) -> Dim | None:
    """What the -1 of a reshape stands for."""
    names = [dim for dim in before if isinstance(dim, str)]
    for dim in target:
        if isinstance(dim, str):
            if dim not in names:
                return None
            names.remove(dim)
    have, want = (math.prod(d for d in dims if isinstance(d, int) and d != -1) for dims in (before, target))
    if not want or have % want:
        return None
    if not names or (len(names) == 1 and have == want):
        return names[0] if names else have // want
    factors: Shape = (*sorted(names), have // want)
    facts.factors[extent := facts.extent(*factors)] = factors
    return extent


def _slice(facts: Facts, node: ir.Node, found: PartialShape | None) -> PartialShape | None:
    before = facts.shapes[operands(node)[0]]
    if (slices := facts.slices(node)) is None:
        return None if facts.rank(operands(node)[0]) is None else (None,) * len(before)
    result: list[Dim | None] = list(before)
    for axis, part in slices.items():
        if part is None or isinstance(before[axis], int):
            result[axis] = found[axis] if part and found else None
        elif not ((part.start, part.step) in ((0, 1), (-1, -1)) and part.stop * part.step >= _END):
            result[axis] = facts.extent(before[axis], "Slice", part.start, part.stop, part.step)
    return tuple(result)


def _conv(facts: Facts, node: ir.Node, found: PartialShape | None) -> PartialShape | None:
    before, weights = (facts.shapes[value] for value in operands(node)[:2])
    if not shapes.is_concrete(weights):
        return None
    count = len(weights) - 2
    if found is None or not shapes.has_rank(before):
        return (None, weights[0], *[None] * count)
    ones, pads = [1] * count, attribute(node, "pads", [0] * 2 * count)
    result = list(found)
    for axis, stride in enumerate(attribute(node, "strides", ones)):
        reach = attribute(node, "dilations", ones)[axis] * (int(weights[axis + 2]) - 1)
        is_same = attribute(node, "auto_pad", "").startswith("SAME")
        lost = 0 if is_same else reach - pads[axis] - pads[axis + count]
        if isinstance(dim := before[axis + 2], str):
            result[axis + 2] = dim if (lost, stride) == (0, 1) else facts.extent(dim, "Conv", lost, stride)
    return tuple(result)


def _range(facts: Facts, node: ir.Node, found: PartialShape | None) -> PartialShape | None:
    start, limit, step = operands(node)
    known = facts.contents.get(limit)
    counts_up = (facts.number(start), facts.number(step)) == (0, 1)
    return (known.item(),) if counts_up and known is not None and isinstance(known.item(), str) else None


def _same_rank(facts: Facts, node: ir.Node, found: PartialShape | None) -> PartialShape | None:
    rank = facts.rank(operands(node)[0])
    return (None,) * rank if found is None and rank is not None else None


SHAPE_RULES: dict[str, Callable[[Facts, ir.Node, PartialShape | None], PartialShape | None]] = {
    **dict.fromkeys([*kinds.ELEMENTWISE, "Identity"], _broadcast),
    **dict.fromkeys(["Pad", "Resize", "Tile"], _same_rank),
    "ConstantOfShape": _filled,
    "Conv": _conv,
    "Expand": _filled,
    "MatMul": _matmul,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
}
