"""Exact simplifications of casts, broadcasts and views, whose new attributes no rule could compute."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from algsimp.analysis.indices import FULL
from algsimp.ir import build, shapes
from algsimp.ir.node import Node, make
from algsimp.rewrite.labelled import indexed
from algsimp.rewrite.rulebook.fold import BROADCASTS, fit, unbroadcast


def simplify_layout(node: Node, settle: Callable[[Node], Node]) -> Node:
    """A simpler node with the same values, or `node`. `settle` simplifies each new inner node."""
    op, args = node.op, node.args
    x = args[0]
    if node.operator.kind == "elementwise":
        if op != "keep" and any(arg.op in BROADCASTS for arg in args):
            return fit(settle(node.with_args(tuple(map(unbroadcast, args)))), node)
        if op == "astype" and x.op == "astype" and _is_lossless(x):
            return build.cast(x.args[0], node.dtype)
        return _with_transpose_outside(node, settle)
    if node.shape == x.shape and _changes_nothing(node):
        return x
    if (
        node.operator.rearranges
        and x.op in BROADCASTS
        and not unbroadcast(x).shape
        and shapes.is_concrete(node.shape)
    ):
        return fit(unbroadcast(x), node)
    if op == "reshape" and x.op == "reshape":
        return node.with_args(x.args)
    if not (shapes.has_rank(x.shape) and shapes.has_rank(node.shape)):
        return node
    if op == "transpose" and x.op == "transpose":
        return build.transpose(x.args[0], [x.attr("axes")[k] for k in node.attr("axes")])
    if op == "getitem" and x.op == "getitem" and shapes.has_rank(x.args[0].shape):
        merged = indexed(x, node.attr("index"))
        return merged if merged.shape == node.shape else node
    if op == "getitem" and x.operator.shape is shapes.reduced and set(node.attr("index")) <= {None, FULL}:
        kept = make(x.op, x.args, (x.attrs[0], ("keepdims", True)))
        return kept if kept.shape == node.shape else node
    if op == "getitem" and x.operator.kind == "elementwise" and x.op != "keep":
        return _with_unit_axes_cancelled(node, settle)
    if op == "size" and x.args and x.operator.kind == "elementwise":
        return next((node.with_args((arg,)) for arg in x.args if arg.shape == x.shape), node)
    return node


def _is_lossless(cast: Node) -> bool:
    """Whether a further cast of its result is the same as that cast of its operand."""
    source, target = cast.args[0].dtype, cast.dtype
    # NumPy calls int64 to float64 safe, and casts from floats treat out-of-range integers differently.
    return bool(np.can_cast(source, target)) and (source.kind not in "iu" or target.kind != "f")


def _changes_nothing(node: Node) -> bool:
    """Whether a node that has its operand's shape also has its values."""
    if node.op == "transpose":
        axes = node.attr("axes")
        return axes is not None and list(axes) == sorted(axes)
    if node.op == "getitem":
        return all(isinstance(entry, tuple) and (entry[2] or 1) > 0 for entry in node.attr("index"))
    if node.op == "concatenate":
        return len(node.args) == 1
    if node.op == "prod":
        return not node.is_complex  # NumPy multiplies by 1 + 0j, which spreads an infinity to both parts
    return node.op in ("reshape", "max", "min", *BROADCASTS)


def _with_transpose_outside(node: Node, settle: Callable[[Node], Node]) -> Node:
    """Writes `f(x.T, y.T)` as `f(x, y).T`, so that transposes can meet and cancel."""
    moved = [arg for arg in node.args if arg.shape]
    if not moved or moved[0].op != "transpose" or node.op == "keep":
        return node
    if any(arg.op != "transpose" or arg.attrs != moved[0].attrs or arg.shape != node.shape for arg in moved):
        return node
    inner = node.with_args(tuple(arg.args[0] if arg.shape else arg for arg in node.args))
    return make("transpose", (settle(inner),), moved[0].attrs)


def _with_unit_axes_cancelled(node: Node, settle: Callable[[Node], Node]) -> Node:
    """Writes `f(x[:, None])[:, 0]` as `f(x)`."""
    [x] = node.args
    views = [arg for arg in x.args if arg.shape]
    if not node.shape or any(arg.op != "getitem" or arg.shape != x.shape for arg in views):
        return node
    inner = {arg: settle(node.with_args((arg,))) for arg in views}
    if any(inner[arg] is not arg.args[0] for arg in views):
        return node
    return settle(x.with_args(tuple(inner.get(arg, arg) for arg in x.args)))


def without_axes(node: Node, axes: tuple[int, ...], rank: int) -> Node:
    """Drops `axes`, of extent 1, from a node that broadcasts against `rank` axes."""
    index = tuple(0 if k in axes else slice(None) for k in range(rank - len(node.shape), rank))
    return build.getitem(node, index) if 0 in index else node
