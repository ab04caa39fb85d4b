"""Groups of nodes that people know as one call, such as `stack`, `outer` and `trace`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from algsimp.ir import composites, shapes
from algsimp.ir.node import Node
from algsimp.ir.shapes import Axes, Index, Shape

_WHOLE = (None, None, None)


class Idiom(NamedTuple):
    """A call that reads back to the same nodes."""

    function: str
    """Its dotted name."""
    operands: tuple[Node, ...]
    keywords: tuple[str, ...] = ()
    nesting: tuple[int, ...] = ()
    """The operands go in lists of this shape."""


def axis_keywords(axes: Axes, shape: Shape) -> tuple[str, ...]:
    """The `axis=` that selects `axes` of `shape`, or nothing where they are all of them."""
    if axes is None or (shapes.has_rank(shape) and len(axes) == len(shape)):
        return ()
    return (f"axis={axes[0] if len(axes) == 1 else axes}",)


def _new_axis(axis: int, shape: Shape) -> Index:
    """The index by which `expand_dims` gives `shape` a new axis."""
    if shapes.has_rank(shape):
        return (*[_WHOLE] * axis, None, *[_WHOLE] * (len(shape) - axis))
    return (*[_WHOLE] * axis, None) if axis >= 0 else ("...", None, *[_WHOLE] * (-1 - axis))


def _has_new_axis(node: Node, axis: int) -> bool:
    return node.op == "getitem" and node.attr("index") == _new_axis(axis, node.args[0].shape)


def stack(node: Node) -> Idiom | None:
    axis = node.attr("axis")
    if not all(_has_new_axis(part, axis) for part in node.args):
        return None
    keywords = (f"axis={axis}",) if axis else ()
    return Idiom("numpy.stack", tuple(part.args[0] for part in node.args), keywords, (len(node.args),))


def _stacked_rows(node: Node) -> tuple[Node, ...]:
    """The arrays that `node` stacks along a new first axis, if it does."""
    found = stack(node) if node.op == "concatenate" and not node.attr("axis") else None
    return found.operands if found else ()


def nested_stack(node: Node) -> Idiom | None:
    """`array([[a, b], [c, d]])` for a stack of stacks, and `stack` for a plain one."""
    nesting, cells = list[int](), [node]
    while len(lengths := set(map(len, rows := list(map(_stacked_rows, cells))))) == 1 and rows[0]:
        if nesting and len(set(cells)) < len(cells):  # a repeated row is better named
            break
        nesting, cells = [*nesting, *lengths], [cell for row in rows for cell in row]
    return Idiom("numpy.array", tuple(cells), (), tuple(nesting)) if len(nesting) > 1 else stack(node)


def reshaped_stack(node: Node) -> Idiom | None:
    """`array([[a, b], [c, d]])` as it is read where the entries' shape is known."""
    if not (cells := _stacked_rows(node.args[0])):
        return None
    depth = len(node.shape) - len(cells[0].shape)
    nesting = tuple(extent for extent in node.shape[:depth] if isinstance(extent, int))
    fits = len(nesting) == depth > 1 and node.shape[depth:] == cells[0].shape
    return Idiom("numpy.array", cells, (), nesting) if fits and math.prod(nesting) == len(cells) else None


def outer(node: Node) -> Idiom | None:
    if len(node.shape) != 2:
        return None
    for column, row in (node.args, node.args[::-1])[: 1 + (node.dtype.kind != "c")]:
        if len(column.shape) == len(row.shape) == 2 and _has_new_axis(column, 1) and _has_new_axis(row, 0):
            return Idiom("numpy.outer", (column.args[0], row.args[0]))
    return None


def trace(node: Node) -> Idiom | None:
    (summed,) = node.args
    is_trace = summed.op == "diagonal" and not summed.attrs and not node.shape
    return Idiom("numpy.trace", summed.args) if is_trace else None


def composite(node: Node) -> Idiom | None:
    if (found := composites.recognise(node)) is None:
        return None
    keywords = axis_keywords(found.axis, found.operand.shape)
    return Idiom(f"scipy.special.{found.name}", (found.operand,), keywords)


Recognisers = Mapping[str, Callable[[Node], Idiom | None]]
"""The functions that recognise an idiom, by the operator at the root of its nodes."""

ALL: Recognisers = {
    "concatenate": nested_stack,
    "reshape": reshaped_stack,
    "multiply": outer,
    "sum": trace,
    "divide": composite,
    "subtract": composite,
}
