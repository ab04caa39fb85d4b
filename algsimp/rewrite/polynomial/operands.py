"""Lists the terms of a sum, or the factors of a product, as the nodes that they are."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from algsimp.ir.node import Node

INVERSES = {"add": "subtract", "multiply": "divide"}


class Operand(NamedTuple):
    """A term or a factor."""

    node: Node
    is_inverse: bool
    """It is subtracted, or it divides."""


def operands_of(root: Node, op: str, most: int, closed: Container[Node] = ()) -> list[Operand]:
    """The operands of the chain of `op` and its inverse at `root`, the shallowest first.

    It opens none of the `closed` nodes, and no more once it has seen `most` nodes.
    """
    parts, found = [Operand(root, False)], []
    for part in parts:  # grows as it goes
        node, is_inverse = part
        if node.op in (op, INVERSES[op]) and node not in closed and len(parts) < most:
            parts += [Operand(node.args[0], is_inverse), Operand(node.args[1], is_inverse != (node.op != op))]
        else:
            found.append(part)
    return found
