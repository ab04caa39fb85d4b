"""Finds the forms that must reach the compiler as written.

Compilers recognise a softmax or a layer norm by its exact form, and run it as one call. A log-sum-exp whose
shift the search cannot see into would be given a second shift.
"""

from __future__ import annotations

from collections.abc import Sequence

from algsimp.ir import shapes
from algsimp.ir.node import Node


def behind_views(node: Node) -> Node:
    """The first node under `node` that is not a view of its operand."""
    while node.operator.view:
        node = node.args[0]
    return node


def pattern_nodes(order: Sequence[Node]) -> set[Node]:
    """The nodes that belong to one of these forms. `order` lists operands first."""
    found = _normalisations(order)
    for node in order:
        if node.op == "divide":
            found.update(_softmax(node))
        elif node.op in ("sum", "mean"):
            found.update(_shifted_exponentials(node))
    return found


def _normalisations(order: Sequence[Node]) -> set[Node]:
    """Each scale `sqrt(variance + eps)`, from its reductions to the operations that apply it."""
    found: set[Node] = set()
    statistics: set[Node] = set()  # computed from reductions, and not yet broadcast back
    scales: set[Node] = set()  # statistics that have been through `sqrt(... + eps)`
    for node in order:
        sources = [arg for arg in node.args if arg in statistics]
        keeps_size = any(_size(arg) == _size(node) for arg in sources) and node.op != "broadcast_to"
        if node.operator.kind == "reduction" or keeps_size or (sources and node.operator.view):
            statistics.add(node)
        if sources and node.op == "sqrt" and _adds_epsilon(behind_views(node.args[0])):
            found.update(_statistics_under(node, statistics))
            scales.add(node)
        elif not scales.isdisjoint(node.args):
            found.add(node)
            if node in statistics and (
                node.operator.view or all(a in scales or not a.shape for a in node.args)
            ):
                scales.add(node)
    return found


def _size(node: Node) -> int:
    return shapes.nominal_size(node.shape)


def _softmax(quotient: Node) -> list[Node]:
    """The parts of `e/sum(e)` with `e = exp(x - shift)`, if `quotient` is that."""
    weights, total = map(behind_views, quotient.args)
    if weights.op != "exp" or total.op != "sum" or behind_views(total.args[0]) is not weights:
        return []
    return [quotient, total, weights, weights.args[0]] if weights.args[0].op == "subtract" else []


def _shifted_exponentials(total: Node) -> list[Node]:
    """The factors `exp(x - shift)` under a sum whose shift is an input, with one element for each sum.

    A maximum is such an input once it is compared with `x` in a gradient, or its gradient is stopped.
    """
    term = behind_views(total.args[0])
    return [
        factor
        for factor in (term.args if term.op == "multiply" else [term])
        if factor.op == "exp"
        and factor.args[0].op == "subtract"
        and (shift := behind_views(factor.args[0].args[1])).op == "input"
        and _size(shift) == _size(total)
    ]


def _adds_epsilon(node: Node) -> bool:
    return node.op == "add" and any(0 < (arg.number or 0) < 1 for arg in node.args)


def _statistics_under(root: Node, statistics: set[Node]) -> set[Node]:
    """`root`, and all that leads to it from the nearest reductions."""
    found, pending = {root}, [root]
    while pending:
        if (node := pending.pop()).operator.kind != "reduction":
            pending += [arg for arg in node.args if arg in statistics and arg not in found]
            found.update(pending)
    return found
