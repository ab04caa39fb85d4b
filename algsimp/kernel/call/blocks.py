"""Redoes only the rows in which a check failed, where a program's rows are independent of each other."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from algsimp.ir.node import Array, Node, walk
from algsimp.ir.shapes import is_concrete
from algsimp.kernel.partition.short_axes import WHOLE, adds_unit_axes, picked_extents
from algsimp.kernel.runtime.records import BLOCKS
from algsimp.kernel.runtime.values import Operand
from algsimp.kernel.schedule.geometry import Geometry, ShapeMismatch, infer_shapes, reduced_axes
from algsimp.kernel.schedule.graph import Kind
from algsimp.kernel.schedule.phases import Phase
from algsimp.kernel.schedule.sizes import Size, Sizes

Outputs = Array | tuple[Array, ...]


@dataclass
class RowLayout:
    """What a plan's last phase computes. Its outer loop runs along the first axis of all of that."""

    inputs: Mapping[Node, Sizes]
    nodes: list[Node]
    extent: Size
    is_cut: list[bool] | None = None
    """Which inputs are cut into rows, once that has been worked out."""


def row_layout(inputs: Sequence[Node], geometry: Geometry, phases: Sequence[Phase]) -> RowLayout | None:
    """None unless the last phase walks the first axis of all that it computes."""
    if not phases or geometry.ranks or any(nest.tiles for nest in phases[-1].nests):
        return None
    values = [value for nest in phases[-1].nests for value in nest.body]
    nodes = [value.node for value in values if value.kind not in (Kind.COPY, Kind.STORE)]
    firsts = {geometry.shapes[node][:1] for node in nodes}
    if len(firsts) != 1 or (first := firsts.pop()) in ((), (1,)) or first[0] in geometry.unrolled:
        return None
    return RowLayout({node: geometry.shapes[node] for node in inputs}, nodes, first[0])


def find_cut(layout: RowLayout, outputs: Sequence[Node]) -> list[bool] | None:
    """Which inputs to cut, so that each row of `outputs` and of the phase's nodes needs only its own.

    `outputs` are those of both the kernel and the fallback. None if there is no such cut.
    """
    rows, whole = {*outputs, *layout.nodes}, set[Node]()
    order = walk([*outputs, *layout.nodes])
    if not all(map(_has_inferred_shape, order)):
        return None
    try:
        shapes = infer_shapes(order, layout.inputs)
    except ShapeMismatch:
        return None
    for node in reversed(order):
        if node in whole:
            whole.update(node.args)
        if node not in rows:
            continue
        if node in whole or shapes[node][:1] != (layout.extent,) or not _keeps_rows(node, shapes):
            return None
        broadcasts = node.op != "getitem" and node.operator.kind != "reduction"
        for arg in node.args:
            lines_up = not broadcasts or len(shapes[arg]) == len(shapes[node])
            (rows if lines_up and shapes[arg][:1] == (layout.extent,) else whole).add(arg)
    return [node in rows for node in layout.inputs]


def _has_inferred_shape(node: Node) -> bool:
    if node.op in ("broadcast_to", "reshape") and not is_concrete(node.shape):
        return False
    is_layout = (
        node.operator.broadcasts or node.op == "size" or adds_unit_axes(node) or bool(picked_extents(node))
    )
    return is_layout or node.operator.kind in ("leaf", "elementwise", "reduction")


def _keeps_rows(node: Node, shapes: Mapping[Node, Sizes]) -> bool:
    """Whether it gives the same rows when its operands have fewer."""
    if node.operator.kind == "reduction":
        return 0 not in reduced_axes(node, len(shapes[node.args[0]]))
    if node.op == "getitem":
        return node.attr("index")[0] in (WHOLE, "...")
    return node.op != "constant" and node.attr("shape") is None


def redo(
    result: Outputs,
    failed: int,
    values: Sequence[Operand],
    is_cut: Sequence[bool],
    fallback: Callable[..., Outputs],
) -> None:
    """Overwrites the rows of `result` that lie in the blocks whose bits are set in `failed`."""
    outputs = result if isinstance(result, tuple) else (result,)
    for rows in _failed_rows(failed, len(outputs[0])):
        again = fallback(*[np.asarray(x)[rows] if cut else x for x, cut in zip(values, is_cut, strict=True)])
        for output, part in zip(outputs, again if isinstance(again, tuple) else (again,), strict=True):
            output[rows] = part


def _failed_rows(failed: int, count: int) -> Iterator[slice]:
    """The rows, out of `count`, of each run of failed blocks."""
    for run in re.finditer("1+", f"{failed:b}"[::-1]):
        yield slice(run.start() * count // BLOCKS, -(-run.end() * count // BLOCKS))
