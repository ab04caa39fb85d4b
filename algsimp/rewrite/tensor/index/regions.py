"""Finds the parts of a program in which the index form can gain."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from algsimp.analysis.facts import FactTable
from algsimp.analysis.indices import signature
from algsimp.analysis.sums import SUMS, can_cancel
from algsimp.contract.summation import is_summation
from algsimp.ir.node import Node, count_uses
from algsimp.rewrite.tensor.index.lower import can_lower, is_view
from algsimp.rewrite.tensor.timing import Clock

_SMALL_PROGRAM = 12
"""With more sums and products than this for each round of the budget, only the values most likely to gain
are looked into: not those that are shared or elementwise, unless they are bulky."""
_BULK = 2
"""A value is bulky if it has this many times the elements of its largest operand."""


class Region(NamedTuple):
    nodes: list[Node]
    """Operands first."""
    openable: set[Node]
    """Those that a reader may look into."""
    roots: list[Node]
    """Those whose values are needed outside."""


def regions(
    order: Sequence[Node],
    outputs: Sequence[Node],
    frozen: Container[Node],
    facts: FactTable,
    clock: Clock,
    rounds: int,
) -> list[Region]:
    """Connected sums and products that hold a contraction, or a sum along with a broadcast."""
    lowerable = _lowerable(order, frozen, facts)
    is_small = sum(not is_view(node) for node in lowerable) <= _SMALL_PROGRAM * rounds
    structured: set[Node] = set()  # more than elementwise work on arrays of one shape
    bulky: set[Node] = set()  # much larger than what it is computed from
    shared = {node for node, count in count_uses(order, outputs).items() if count > 1}
    for node in reversed(lowerable):
        if node in shared and is_view(node):
            shared.add(node.args[0])
    summed = {arg for node in lowerable if is_summation(node) for arg in node.args}
    for node in reversed(lowerable):
        if node in summed and node not in shared and (node.op in SUMS or is_view(node)):
            summed.update(node.args)
    openable: set[Node] = set()
    for node in lowerable:
        size = clock.size(node.shape)
        if any(x in bulky and clock.size(x.shape) <= size for x in node.args) or size >= _BULK * max(
            clock.size(x.shape) for x in node.args
        ):
            bulky.add(node)
        is_kept = not is_small and node in shared and node not in bulky
        has_structure = _has_structure(node) and (
            is_small or node in bulky or node in summed or node.operator.kind != "elementwise"
        )
        if node.shape and not is_kept and (has_structure or not structured.isdisjoint(node.args)):
            structured.add(node)
        is_product = node.shape and ((node.op not in SUMS and node.operator.linear_in) or node.op == "square")
        if (
            node in structured
            or is_view(node)
            or (is_product and (is_small or (node in summed and not is_kept)))
        ):
            openable.add(node)
    members = set(lowerable)
    needed = set(outputs)
    for node in order:
        needed.update(
            arg for k, arg in enumerate(node.args) if node not in members or not _opens(node, k, openable)
        )
    groups = {node: [node] for node in lowerable}
    for node in lowerable:
        for arg in filter(openable.__contains__, node.args):
            small, large = sorted((groups[arg], groups[node]), key=len)
            if small is not large:
                large += small
                groups.update(dict.fromkeys(small, large))
    by_group: dict[int, list[Node]] = {}
    for node in lowerable:
        by_group.setdefault(id(groups[node]), []).append(node)
    return [
        Region(nodes, openable.intersection(nodes), [node for node in nodes if node in needed])
        for nodes in by_group.values()
        if _can_gain(nodes, bulky if clock.fuses else structured)
    ]


def _lowerable(order: Sequence[Node], frozen: Container[Node], facts: FactTable) -> list[Node]:
    """The nodes that have an index form, but for differences that clause 2 keeps closed."""
    products = {node for node in order if node.op == "constant" and len(node.shape) == 2}  # may be diagonal
    lowerable = []
    for node in order:
        if node in frozen or not can_lower(node):
            continue
        is_outer = node.op == "multiply" and node.shape not in (arg.shape for arg in node.args)
        has_product = node.operator.kind != "reduction" and not products.isdisjoint(node.args)
        if is_outer or has_product or node.op == "diag" or node.operator.kind in ("contraction", "opaque"):
            products.add(node)
        if node in products or not (node.op in SUMS and node.attrs and can_cancel(node, facts)):
            lowerable.append(node)
    return lowerable


def _opens(node: Node, position: int, openable: Container[Node]) -> bool:
    is_only_read = (node.op, position) in (("solve", 0), ("broadcast_like", 1))
    return node.args[position] in openable and not is_only_read


def _has_structure(node: Node) -> bool:
    if node.operator.kind != "elementwise":
        return not is_view(node) or node.operator.broadcasts
    axes = signature(node)
    assert axes is not None
    long = set(axes.result) - {None}
    sources = [set(source) - {None} for source in axes.sources]
    return any(own < long and (own or node.op in SUMS) for own in sources)


def can_respell(node: Node) -> bool:
    """Whether there may be a quicker way to compute it from the same operands."""
    if any(is_view(x) and x.op != "transpose" for x in node.args):
        return is_summation(node)
    is_plain = (
        node.op == "matmul"
        and node.dtype.char in "fdFD"
        and all(len(x.shape) < 3 and 1 not in x.shape for x in node.args)
    )
    return node.operator.kind == "contraction" and not is_plain


def _can_gain(nodes: Sequence[Node], structured: Container[Node]) -> bool:
    """`structured` holds the values whose sums can be done with less. In kernels these are the bulky ones
    alone, since a broadcast operand costs next to nothing there."""
    if len(nodes) == 1:  # there may be a better spelling, or a constant that is diagonal
        [node] = nodes
        return node.operator.kind == "contraction" and (
            can_respell(node) or any(x.op == "constant" for x in node.args)
        )
    return any(
        node.operator.kind in ("contraction", "opaque")
        or (
            (is_summation(node) or node.op in ("diagonal", "multiply"))
            and any(x in structured and (node.op != "multiply" or x.op == "diag") for x in node.args)
        )
        for node in nodes
    )
