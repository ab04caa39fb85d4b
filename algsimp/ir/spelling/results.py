"""Lets text and source call a function once where a program takes several of its results, as of `svd`.

The program has a node for each result. The node made here for the call itself is only ever spelled.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from algsimp.ir.node import BOOL, Node, make


def shared_calls(nodes: Iterable[Node]) -> dict[Node, Node]:
    """The call that each result comes from, where `nodes` hold at least two of its results."""
    calls = {node: _whole_call(node) for node in nodes if node.attr("item") is not None}
    counts = Counter(calls.values())
    return {node: call for node, call in calls.items() if counts[call] > 1}


def _whole_call(result: Node) -> Node:
    """A node for the call that `result` is one item of.

    Its dtype and shape are placeholders, so that all results of one call give the same node.
    """
    attrs = dict(result.attrs) | {"dtype": BOOL, "item": None, "result_shape": ()}
    return make("array_call", result.args, tuple(sorted(attrs.items())))
