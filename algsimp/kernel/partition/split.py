"""Splits a program into kernels and the steps that NumPy runs between them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence

import numpy as np

from algsimp.analysis.steps import is_step
from algsimp.ir import scalars, shapes
from algsimp.ir.node import Node, make, transform, walk
from algsimp.kernel.partition.complex_pairs import JOIN, PARTS
from algsimp.kernel.partition.short_axes import adds_unit_axes, can_unroll, picked_extents

HasForm = Callable[[Node, bool], bool]
"""Whether an elementwise node has a vector form; if the flag is set, one with NumPy's own bits."""

LARGEST_KERNEL = 3000
"""The most `bulk` in one kernel. LLVM's time grows faster than the code, and it cannot be interrupted."""
_BULK_OF_A_REDUCTION = 100
"""A reduction brings loops of its own."""

_ALGEBRAIC = ("hypot", "cbrt")
"""`exact` mode lets only transcendental functions differ from NumPy's."""


def bulk(node: Node) -> int:
    """What it adds to the time to compile, in simple operations."""
    return _BULK_OF_A_REDUCTION if node.operator.kind == "reduction" else 1


def numpy_bits(order: Sequence[Node], with_comparisons: bool = True) -> set[Node]:
    """The nodes that must have NumPy's own bits. A branch cut needs them only of its operands."""
    steps = [node for node in order if is_step(node) and (with_comparisons or node.dtype.kind != "b")]
    cuts = {
        node
        for node in steps
        if node.is_complex
        and node.operator.kind == "elementwise"
        and not node.operator.step
        and node.op != "astype"
    }
    return set(walk(x for node in steps for x in (node.args if node in cuts else [node])))


def with_libm_powers(outputs: Sequence[Node], own_bits: Container[Node]) -> tuple[Node, ...]:
    """Marks the powers between scalars that need NumPy's bits, so that a kernel calls libm as NumPy does."""

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        is_libms = node.attr("scalar") and node.dtype.char in "fd" and node in own_bits
        return make("power", args, (("scalar", "libm"),)) if is_libms else node.with_args(args)

    return transform(outputs, visit)


def is_fusable(node: Node, has_form: HasForm, pinned: bool, exact: bool) -> bool:
    """Whether a kernel can compute the node.

    A `pinned` node needs NumPy's own bits. With `exact`, so do all but transcendental functions.
    """
    if 0 in node.shape or any(0 in arg.shape for arg in node.args) or scalars.is_infix(node):
        return False
    if node.is_complex:
        return node.operator is JOIN or (node.op in PARTS and node.args[0].op != "constant")
    kind = node.operator.kind
    if kind == "elementwise":
        algebraic = node.op in _ALGEBRAIC or (node.op == "power" and node.args[1].number is not None)
        return has_form(node, pinned or (exact and (algebraic or not node.operator.rounds)))
    if kind == "reduction":
        # Whether a product overflows on the way depends on its order.
        return bool(node.operator.combiner) and (
            node.dtype.kind != "f" or not (pinned or exact or node.op == "prod" or node.dtype == np.float16)
        )
    if node.operator.broadcasts:
        return node.op == "broadcast_like" or shapes.is_concrete(node.shape)
    return node.op == "size" or adds_unit_axes(node)


def fusable_nodes(
    order: Sequence[Node], has_form: HasForm, pinned: Container[Node], exact: bool
) -> set[Node]:
    """The nodes that kernels compute. NumPy computes the others."""
    fusable = {node for node in order if node.args and is_fusable(node, has_form, node in pinned, exact)}
    picks = {node: extents for node in order if (extents := picked_extents(node)) and 0 not in node.shape}
    if picks and can_unroll(set().union(*picks.values()), (node.shape for node in order)):
        fusable.update(picks)
    for node in reversed(order):
        if node not in fusable:  # a view costs NumPy nothing
            fusable.difference_update(arg for arg in node.args if arg.operator.view or arg.op == "size")
            for passed in scalars.passed_operands(node):  # a kernel would not keep its form
                fusable.difference_update(scalars.form_source(passed))
    return fusable


def inexact_nodes(fusable: Iterable[Node], contracted: Container[Node], has_form: HasForm) -> set[Node]:
    """The nodes that a kernel may round unlike NumPy."""
    return {
        node
        for node in fusable
        if any(arg in contracted for arg in node.args)
        or (node.operator.rounds and node.dtype.kind == "f" and not has_form(node, True))
    }


def groups(order: Sequence[Node], fusable: Container[Node]) -> list[list[Node]]:
    """The nodes in groups, in running order: a kernel's nodes together, and each of NumPy's alone.

    NumPy's steps run as early as they can, at even times, and kernels as late as they can, at odd ones.
    """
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
        is_view = not node.args or (node.operator.view and node not in fusable)
        answers.append(is_view or node in taken)
        taken.add(node)
    return answers
