"""Finds which axis of the arguments each axis of an output runs along, so that it can take its labels."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from algsimp.ir.node import Node
from algsimp.ir.program import Program

Axes = tuple[int | None, ...]
"""For each axis of a value, the aligned arguments' axis that it runs along, counted from the end."""


def output_axes(program: Program, values: Sequence[ArrayLike]) -> list[Axes | None]:
    """Follows axes through elementwise operators, reductions and transposes. Other operators give None."""
    ranks = dict(zip(program.inputs, map(np.ndim, values), strict=True))
    axes: dict[Node, Axes | None] = {}
    for node in program.nodes():
        known = [found for arg in node.args if (found := axes[arg]) is not None]
        if node.op == "input":
            axes[node] = tuple(range(-ranks[node.name], 0))
        elif node.op == "constant" or not node.shape:
            axes[node] = (None,) * len(node.shape)
        else:
            axes[node] = _result_axes(node, known) if len(known) == len(node.args) else None
    return [axes[node] for node in program.outputs]


def _result_axes(node: Node, operands: Sequence[Axes]) -> Axes | None:
    if node.operator.kind == "elementwise" or node.op == "broadcast_like":
        return _merged(operands)
    if node.op == "broadcast_to":
        rank = len(node.shape)
        return _merged([operands[0], (None,) * rank]) if operands[0] else tuple(range(-rank, 0))
    if node.operator.kind == "reduction":
        reduced, keeps = node.attr("axis"), node.attr("keepdims")
        return tuple(
            None if k in reduced else x for k, x in enumerate(operands[0]) if keeps or k not in reduced
        )
    return tuple(operands[0][k] for k in node.attr("axes")) if node.op == "transpose" else None


def _merged(operands: Sequence[Axes]) -> Axes | None:
    """The axes of operands broadcast together. None if two different ones meet."""
    columns = [set(column) - {None} for column in itertools.zip_longest(*map(reversed, operands))]
    if any(len(column) > 1 for column in columns):
        return None
    return tuple(column.pop() if column else None for column in reversed(columns))
