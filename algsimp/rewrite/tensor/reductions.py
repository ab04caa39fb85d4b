"""Reductions done where the data is smallest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from algsimp.analysis.facts import reduced_count
from algsimp.ir import build, shapes
from algsimp.ir.node import Node
from algsimp.rewrite.layout import without_axes
from algsimp.rewrite.rulebook.fold import fit, unbroadcast
from algsimp.rewrite.tensor.mover import Move, Mover


def _reduced(mover: Mover, op: str, x: Node, whole: shapes.Shape, axes: Iterable[int]) -> Node:
    """`op` over `axes`, kept, of `x` as if it were broadcast to `whole`."""
    own, missing = shapes.padded(x.shape, len(whole)), len(whole) - len(x.shape)
    real = tuple(k - missing for k in axes if own[k] != 1)
    repeats = math.prod(int(whole[k]) for k in axes if own[k] == 1)
    x = mover.context.settle(build.reduce(op, x, real, keepdims=True)) if real else x
    return mover.context.settle(build.apply("multiply", x, repeats)) if op == "sum" and repeats > 1 else x


def _shaped_like(kept: Node, node: Node) -> Node:
    rank = len(node.args[0].shape)
    return fit(kept if node.attr("keepdims") else without_axes(kept, node.attr("axis"), rank), node)


def smaller_reductions(mover: Mover, node: Node) -> Iterator[Move]:
    if node.operator.kind != "reduction" or not shapes.has_rank(node.args[0].shape):
        return
    op, x, axes = node.op, node.args[0], node.attr("axis")
    if mover.opens(x, op) and x.attr("keepdims") == node.attr("keepdims") and op != "prod":
        inner = x.attr("axis")
        left = [k for k in range(len(x.args[0].shape)) if x.attr("keepdims") or k not in inner]
        yield (
            build.reduce(op, x.args[0], tuple({*inner, *(left[k] for k in axes)}), x.attr("keepdims")),
            [*x.args],
        )
    if not reduced_count(node) or op == "prod":
        return
    if (core := unbroadcast(x)) is not x:
        yield _shaped_like(_reduced(mover, op, core, x.shape, axes), node), [core]
    if op in ("sum", "mean") and x.args and not x.attrs:
        yield from ((_shaped_like(form, node), [*x.args]) for form in _linear_forms(mover, op, x, axes))


def _linear_forms(mover: Mover, op: str, x: Node, axes: tuple[int, ...]) -> Iterator[Node]:
    if mover.opens(x, "add") or mover.opens(x, "subtract"):
        yield mover.make(x.op, *(_reduced(mover, op, arg, x.shape, axes) for arg in x.args))
    elif mover.opens(x, "multiply"):
        # Along an axis that only one factor has, that factor is reduced first.
        extents = [shapes.padded(arg.shape, len(x.shape)) for arg in x.args]
        private = [[k for k in axes if other[k] == 1 != own[k]] for own, other in (extents, extents[::-1])]
        if any(private):
            factors = [
                _reduced(mover, op, arg, x.shape, own) for arg, own in zip(x.args, private, strict=True)
            ]
            shared = [k for k in axes if k not in private[0] + private[1]]
            yield _reduced(mover, op, mover.make("multiply", *factors), x.shape, shared)
    elif mover.opens(x, "matmul") and all(len(arg.shape) == 2 for arg in x.args):
        sides = [build.reduce(op, arg, k, True) if k in axes else arg for k, arg in enumerate(x.args)]
        yield mover.make("matmul", *map(mover.context.settle, sides))
