"""Moves axes of extent 1 out of elementwise work, so that `exp(x[:, None])` and `exp(x[None, :])` are one."""

from __future__ import annotations

from collections.abc import Container, Sequence

from algsimp.analysis.indices import signature
from algsimp.ir.node import Node, transform
from algsimp.rewrite.labelled import Labelled, aligned, bare, broadcastable


def squeezed(outputs: Sequence[Node], frozen: Container[Node]) -> tuple[Node, ...]:
    """The outputs with elementwise work done before its axes of extent 1 are added."""

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        new = node.with_args(args)
        if 1 not in node.shape or node.operator.kind != "elementwise" or node in frozen:
            return new
        if not (axes := signature(new)) or not (labels := [k for k in axes.result if k is not None]):
            return new
        operands = [bare(Labelled(x, own)) for x, own in zip(new.args, axes.sources, strict=True)]
        if any(None in x.labels for x in operands):
            return new
        return aligned(
            Labelled(new.with_args(tuple(broadcastable(x, labels) for x in operands)), tuple(labels)),
            axes.result,
        )

    return transform(outputs, visit)
