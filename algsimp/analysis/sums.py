"""Additions and subtractions, and the mark that protects one."""

from __future__ import annotations

from algsimp.analysis.facts import FactTable, may_cancel
from algsimp.ir.node import Node

SUMS = ("add", "subtract")
PROTECTED = (("protected", True),)
"""The attributes of a sum that is neither regrouped nor fused with a product."""


def is_float_sum(node: Node) -> bool:
    return node.op in SUMS and node.dtype.kind == "f"


def can_cancel(node: Node, facts: FactTable) -> bool:
    """Whether a sum or a difference can lose more than three bits."""
    first, second = facts[node.args[0]], facts[node.args[1]]
    return may_cancel(first, second.negated() if node.op == "subtract" else second)


def subtracts_a_negative(node: Node, facts: FactTable) -> bool:
    """Whether it subtracts a negative constant and can cancel, as `x - mean` may."""
    is_difference = node.op == "subtract" and node.dtype.kind == "f"
    return is_difference and (node.args[1].number or 0) < 0 and can_cancel(node, facts)
