"""Splits a program into kernels and the steps that NumPy runs between them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.node import Node
from algsimp.kernel.codegen import maths
from algsimp.kernel.runtime.target import Target
from algsimp.kernel.schedule.geometry import adds_unit_axes

LARGEST_KERNEL = 3000
"""In `bulk`. LLVM's time grows faster than the code, and it cannot be interrupted."""

_ALGEBRAIC = ("hypot", "cbrt")


def bulk(node: Node) -> int:
    """What it adds to the time to compile, in simple operations. A reduction brings loops of its own."""
    return 100 if node.operator.kind == "reduction" else 1


def is_fusable(node: Node, target: Target, pinned: bool, exact: bool) -> bool:
    """A `pinned` node needs NumPy's own bits. With `exact`, so do all but transcendental functions."""
    if node.is_complex or 0 in node.shape or any(0 in arg.shape for arg in node.args):
        return False
    kind = node.operator.kind
    if kind == "elementwise":
        algebraic = node.op in _ALGEBRAIC or (node.op == "power" and node.args[1].number is not None)
        return maths.has_form(node, target, pinned or (exact and (algebraic or not node.operator.rounds)))
    if kind == "reduction":
        # Whether a product overflows on the way depends on its order.
        return node.dtype.kind != "f" or not (
            pinned or exact or node.op == "prod" or node.dtype == np.float16
        )
    if node.op in ("broadcast_to", "broadcast_like"):
        return node.op == "broadcast_like" or shapes.is_concrete(node.shape)
    return node.op == "size" or adds_unit_axes(node)


def fusable_nodes(order: Sequence[Node], target: Target, pinned: Container[Node], exact: bool) -> set[Node]:
    fusable = {node for node in order if node.args and is_fusable(node, target, node in pinned, exact)}
    for node in reversed(order):
        if node not in fusable:  # a view costs NumPy nothing
            fusable.difference_update(arg for arg in node.args if arg.operator.kind == "layout")
    return fusable


def inexact_nodes(fusable: Iterable[Node], contracted: Container[Node], target: Target) -> set[Node]:
    """Those that a kernel may round unlike NumPy."""
    return {
        node
        for node in fusable
        if any(arg in contracted for arg in node.args)
        or (node.operator.rounds and node.dtype.kind == "f" and not maths.has_form(node, target, exact=True))
    }


def groups(order: Sequence[Node], fusable: Container[Node]) -> list[list[Node]]:
    """NumPy's steps, each alone and as early as it can be, between kernels that run as late as they can."""
    time: dict[Node, int] = {}
    for node in order:
        earliest = max([time[arg] for arg in node.args], default=0)
        time[node] = earliest + (earliest % 2 != (node in fusable))
    latest = dict.fromkeys(order, max(time.values()) | 1)
    for node in reversed(order):
        if node in fusable:
            time[node] = latest[node]
        for arg in node.args:
            latest[arg] = min(latest[arg], time[node] - (node not in fusable))
    found: list[list[Node]] = []
    room = 0
    for node in sorted((x for x in order if x.args), key=time.__getitem__):
        if node not in fusable or room <= 0 or time[node] != time[found[-1][0]]:
            found.append([])
            room = LARGEST_KERNEL
        found[-1].append(node)
        room -= bulk(node)
    return found


def needs_copy(outputs: Sequence[Node], fusable: Container[Node]) -> list[bool]:
    """Which outputs would be read-only, or share memory with an input or an earlier output."""
    taken: set[Node] = set()
    answers = []
    for node in outputs:
        while node.op in ("reshape", "transpose", "keep") and node not in fusable:
            node = node.args[0]
        is_view = (
            node.operator.kind in ("leaf", "layout") and node.op != "concatenate" and node not in fusable
        )
        answers.append(is_view or node in taken)
        taken.add(node)
    return answers
