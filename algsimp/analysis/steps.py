"""Steps: operations that jump, so that one bit of an operand can change the result."""

from __future__ import annotations

from collections.abc import Iterable

from algsimp.ir.node import Node, walk


def is_step(node: Node) -> bool:
    """Whether one bit of an operand can change the result by a jump."""
    if node.operator.step or (node.op == "astype" and node.dtype.kind in "biu"):
        return True
    return bool(node.args) and node.args[-1].dtype.kind == "c" and _has_cut(node)


def _has_cut(node: Node) -> bool:
    """Whether a complex operation has a branch cut, where even the sign of a zero picks the side."""
    operator = node.operator
    if node.op == "power":
        exponent = node.args[1].number
        return exponent is None or exponent.imag != 0 or not exponent.real.is_integer()
    return not (operator.continuous or operator.linear_in or operator.kind == "layout")


def pinned(order: Iterable[Node]) -> set[Node]:
    """The nodes that must have NumPy's own bits: the steps in `order` and all that feeds them."""
    return set(walk(node for node in order if is_step(node)))
