"""Longer formulas that NumPy computes more quickly on large arrays than the one function for them."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.build import apply
from algsimp.ir.node import Node

_FEWEST_TO_VECTORISE = 4096
"""Below this many elements, the calls of the longer formula cost more than they save."""


def vectorised(order: Sequence[Node], fixed: Container[Node]) -> dict[Node, Node]:
    """`logaddexp`, whose loop takes one element at a time, as the same formula over whole arrays."""
    return {
        node: _logaddexp(*sorted(node.args, key=lambda arg: arg.number == 0))
        for node in order
        if node.op == "logaddexp" and node not in fixed and node.dtype.itemsize > 2
        if shapes.nominal_size(node.shape) >= _FEWEST_TO_VECTORISE
    }


def _logaddexp(x: Node, y: Node) -> Node:
    high = apply("maximum", x, y)
    if y.number == 0:  # x and -x share the costly part
        gap = apply("negative", apply("absolute", x.args[0] if x.op == "negative" else x))
    else:  # the clip avoids inf - inf
        largest = float(np.finfo(x.dtype).max)
        gap = apply("subtract", apply("minimum", x, y), apply("clip", high, -largest, largest))
    return apply("add", high, apply("log1p", apply("exp", gap)))
