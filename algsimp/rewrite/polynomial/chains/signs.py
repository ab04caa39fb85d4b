"""Removes negations that a difference or a constant below them can absorb."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from algsimp.analysis.sums import SUMS
from algsimp.ir.node import Node, constant, count_uses, make, walk
from algsimp.ir.ops.record import EVEN, ODD

_DEEPEST = 12
"""How far below a negation to look. It bounds both the recursion and the time for each node."""


def without_negations(
    outputs: Sequence[Node], stop: Container[Node], settle: Callable[[Node], Node]
) -> dict[Node, Node]:
    """The new form of each node under `outputs`. Those in `stop` stay as they are."""
    order = walk(outputs, stop=stop)
    uses = count_uses(order, outputs)
    private: set[Node] = set()
    """New nodes that have one reader, and so can be replaced by their negatives."""

    def negated(node: Node, depth: int, *, free: bool) -> Node | None:
        """The negative of `node` at no extra cost; or unless `free` is enough, by dropping a negation."""
        if node.op == "constant":
            return constant(-node.value, node.dtype) if free and node.dtype.kind == "f" else None
        if node not in private or depth > _DEEPEST:
            return None
        if node.op == "negative":
            return node.args[0]
        if node.op == "subtract" and free:
            return make("subtract", node.args[::-1], node.attrs)
        operator = node.operator
        is_odd = node.op in SUMS or operator.parity == ODD
        for k in range(len(node.args)) if is_odd else operator.linear_in:
            if (node.op == "subtract" and k) or not (inner := negated(node.args[k], depth + 1, free=free)):
                continue
            if node.op in SUMS:
                return make("subtract" if node.op == "add" else "add", (inner, node.args[1 - k]), node.attrs)
            return node.with_args((*node.args[:k], inner, *node.args[k + 1 :]))
        return None

    def computed_opposite(node: Node) -> Node | None:
        """The negative of a sum, if the program has that too."""
        opposite = negated(node, 0, free=True) if node.op in SUMS else None
        return opposite if opposite in uses else None

    def simplified(node: Node) -> Node:
        if node.op == "negative":
            [operand] = node.args
            return negated(operand, 0, free=False) or negated(operand, 0, free=True) or node
        if node.operator.parity == EVEN:
            return node.with_args((negated(node.args[0], 0, free=False) or node.args[0],))
        for k in (1, 0) if node.op == "add" else (1,) if node.op == "subtract" else ():
            if inner := negated(node.args[k], 0, free=False) or computed_opposite(node.args[k]):
                return make("subtract" if node.op == "add" else "add", (node.args[1 - k], inner), node.attrs)
        return node

    new: dict[Node, Node] = {}
    for node in order:
        if node in stop or not node.args:
            new[node] = node
            continue
        new[node] = node.with_args(tuple([new[arg] for arg in node.args]))
        if node.dtype.kind == "f" and not node.is_complex:
            if (better := simplified(new[node])) is not new[node]:
                new[node] = settle(better)
            if uses[node] == 1 and new[node] not in stop and not node.operator.step:
                private.add(new[node])
    return new
