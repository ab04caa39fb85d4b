"""Gives the stable forms that rewriting builds from many nodes the names that people know them by."""

from __future__ import annotations

from collections.abc import Mapping

from algsimp.analysis.facts import limits
from algsimp.ir import build, composites
from algsimp.ir.node import Node
from algsimp.rewrite.passes.stable_patterns import lines_up


def by_name(node: Node, uses: Mapping[Node, int], operands: Mapping[Node, Node]) -> Node | None:
    """`logsumexp(x)` or `log_softmax(x)`, if `node` computes that by shifting `x` by its maximum.

    `operands` gives what stands for each node below it. None where other nodes share the exponentials.
    """
    if node.op not in ("add", "subtract") or node.dtype.kind != "f":
        return None
    for other, logarithm in (node.args, node.args[::-1])[: 1 + (node.op == "add")]:
        chain = [logarithm]
        while len(chain) < 4 and chain[-1].args:
            chain.append(chain[-1].args[0])
        if [link.op for link in chain] != ["log", "sum", "exp", "subtract"]:
            continue
        total, shifted = chain[1], chain[3]
        (x, shift), axes = shifted.args, total.attr("axis")
        if any(uses[link] > 1 for link in chain[:3]) or not _is_maximum(shift, x, total):
            continue
        if not _lines_up(shift.args[0] if shift.op == "clip" else shift):
            continue
        if node.op == "add" and _is_maximum(other, x, total) and other.shape == total.shape:
            return build.reduce("logsumexp", operands[x], axes, total.attr("keepdims"))
        if node.op == "subtract" and other is shifted and _lines_up(total):
            return composites.log_softmax(operands[x], axes)
    return None


def _is_maximum(node: Node, x: Node, total: Node) -> bool:
    """Whether it is the maximum of `x` along the axes of `total`, perhaps kept finite or with axes of 1."""
    while _only_keeps_finite(node) or _only_drops_axes(node):
        node = node.args[0]
    return node.op == "max" and node.args[0] is x and node.attr("axis") == total.attr("axis")


def _lines_up(reduction: Node) -> bool:
    """Whether it is a reduction that broadcasts against its operand along the axes that it reduced."""
    return bool(reduction.operator.combiner) and lines_up(reduction)


def _only_keeps_finite(node: Node) -> bool:
    largest = limits(node.dtype).max
    return node.op == "clip" and [bound.number for bound in node.args[1:]] == [-largest, largest]


def _only_drops_axes(node: Node) -> bool:
    if node.op != "getitem" or len(index := node.attr("index")) != len(node.args[0].shape):
        return False
    return all(
        x == (None, None, None) or (x, dim) == (0, 1)
        for x, dim in zip(index, node.args[0].shape, strict=True)
    )
