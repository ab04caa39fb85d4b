"""Estimates what the normal forms will leave of the operations that a rule makes."""

from __future__ import annotations

from algsimp.ir.node import Node

_PRODUCT_SHARE = 0.6
"""About what is left of a product's cost once the normal forms have merged and shared its factors."""
_POWER_SHARE = 0.15
"""A small power becomes a few products and perhaps a root, which cost about this share of `power`."""
_SMALL_POWER = 16
"""The largest exponent with that discount. A higher power takes too many products."""


def share_left(node: Node) -> float:
    """The share of the operation's cost that is likely to remain."""
    if node.op == "negative" or (node.op == "multiply" and not all(arg.shape for arg in node.args)):
        return 0  # a sign or a scalar factor often merges with another
    if node.op == "power":
        exponent = node.args[1].number
        is_small = isinstance(exponent, float) and abs(exponent) <= _SMALL_POWER and exponent % 0.5 == 0
        return _POWER_SHARE if is_small else 1
    return _PRODUCT_SHARE if node.op in ("multiply", "divide", "square") else 1
