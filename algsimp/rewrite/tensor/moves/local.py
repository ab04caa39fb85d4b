"""Applies rewrites that look at one node and what only it reads."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Sequence

from algsimp.ir.node import Node, count_uses, walk
from algsimp.rewrite.labelled import UnsupportedError

Rewrite = Callable[[Node, Container[Node]], Node]
"""Takes a node and the nodes that it must not take apart. It returns the node, or one of the same value."""


def rewritten(rewrite: Rewrite, outputs: Sequence[Node], frozen: Container[Node]) -> tuple[Node, ...]:
    """Applies the rewrite once to each node that is not frozen, operands first."""
    order = walk(outputs)
    uses = count_uses(order, outputs)
    new: dict[Node, Node] = {}
    intact: set[Node] = set()
    for node in order:
        new[node] = own = node.with_args(tuple([new[arg] for arg in node.args]))
        if node.args and node not in frozen:
            with contextlib.suppress(UnsupportedError):
                found = rewrite(own, intact)
                new[node] = found if found.shape == node.shape else own
        if uses[node] > 1 or node in frozen:
            intact.add(new[node])
    return tuple(new[node] for node in outputs)
