"""Steps: operations that jump, so that one bit of an operand can change the result."""

from __future__ import annotations

from collections.abc import Iterable

from algsimp.ir.node import Node, walk


def is_step(node: Node) -> bool:
    return node.operator.step or (node.op == "astype" and node.dtype.kind != "f")


def pinned(order: Iterable[Node]) -> set[Node]:
    """The nodes that must have NumPy's own bits: the steps in `order` and all that feeds them."""
    return set(walk(node for node in order if is_step(node)))
