"""Finds the parts of a program in which the index form can gain."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Reversible, Sequence
from typing import NamedTuple

from algsimp.analysis.facts import FactTable
from algsimp.analysis.indices import signature
from algsimp.analysis.strides import has_blas_dtype
from algsimp.analysis.sums import SUMS, can_cancel
from algsimp.contract.summation import is_summation
from algsimp.ir.node import Node, count_uses
from algsimp.rewrite.tensor.index.lower import can_lower, is_view
from algsimp.rewrite.tensor.timing import TimeModel

_FEW_OPERATIONS = 12
"""Up to this many sums and products for each round of the budget, any value may be inlined.

With more, shared and elementwise values stay whole unless they are bulky, since they seldom gain.
"""
_PRODUCTS = ("multiply", "divide", "negative", "square")
_BULK = 2
"""A value is bulky if it has this many times the elements of its largest operand."""


class Region(NamedTuple):
    """Sums and products that are planned together."""

    nodes: list[Node]
    """In an order with operands first."""
    openable: set[Node]
    """The nodes that may be inlined into their readers."""
    roots: list[Node]
    """The nodes whose values are needed outside the region."""


def regions(
    order: Sequence[Node],
    outputs: Sequence[Node],
    frozen: Container[Node],
    facts: FactTable,
    timing: TimeModel,
    rounds: int,
) -> list[Region]:
    """The connected groups of sums and products that hold a contraction, or a sum and a broadcast."""
    members = dict.fromkeys(_lowerable(order, frozen, facts))
    shared = shared_values(order, outputs)
    is_small = sum(not is_view(node) for node in members) <= _FEW_OPERATIONS * rounds
    bulky = _bulky(members, timing)
    kept = set() if is_small else shared - bulky
    summed = _reaching(is_summation, members, shared)
    contracted = _reaching(lambda node: node.operator.kind == "contraction", members, shared)
    structured: set[Node] = set()  # more than elementwise work on arrays of one shape
    openable = set(filter(is_view, members))
    for node in members:
        if not node.shape or node in kept:
            continue
        is_promising = is_small or node in summed or node in bulky or node.operator.kind != "elementwise"
        if (is_promising and _has_structure(node)) or not structured.isdisjoint(node.args):
            structured.add(node)
        if node in structured or (
            node in contracted if node.op in SUMS else is_promising and node.op in _PRODUCTS
        ):
            openable.add(node)
    needed = set(outputs)
    for node in order:
        needed.update(
            x for k, x in enumerate(node.args) if node not in members or not _opens(node, k, openable)
        )
    return [
        Region(nodes, openable.intersection(nodes), [node for node in nodes if node in needed])
        for nodes in _connected(members, openable)
        if _can_gain(nodes, bulky if timing.fuses else structured)
    ]


def shared_values(order: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    """The nodes that are read more than once, directly or through a view."""
    shared = {node for node, count in count_uses(order, outputs).items() if count > 1}
    for node in reversed(order):
        if node in shared and is_view(node):
            shared.add(node.args[0])
    return shared


def _bulky(nodes: Iterable[Node], timing: TimeModel) -> set[Node]:
    """The nodes that are much larger than what they are computed from."""
    bulky: set[Node] = set()
    for node in nodes:
        size, operands = timing.size(node.shape), {x: timing.size(x.shape) for x in node.args}
        if size >= _BULK * max(operands.values()) or any(
            x in bulky and own <= size for x, own in operands.items()
        ):
            bulky.add(node)
    return bulky


def _reaching(is_goal: Callable[[Node], bool], nodes: Reversible[Node], shared: Container[Node]) -> set[Node]:
    """The operands of the goals, and the terms of those that are sums."""
    found: set[Node] = set()
    for node in reversed(nodes):
        if is_goal(node) or (node in found and node not in shared and (node.op in SUMS or is_view(node))):
            found.update(node.args)
    return found


def _connected(nodes: Collection[Node], openable: Container[Node]) -> list[list[Node]]:
    """The groups of nodes that are linked through openable operands."""
    groups = {node: [node] for node in nodes}
    for node in nodes:
        for arg in filter(openable.__contains__, node.args):
            small, large = sorted((groups[arg], groups[node]), key=len)
            if small is not large:
                large += small
                groups.update(dict.fromkeys(small, large))
    in_order: dict[int, list[Node]] = {}
    for node in nodes:
        in_order.setdefault(id(groups[node]), []).append(node)
    return list(in_order.values())


def _lowerable(order: Sequence[Node], frozen: Container[Node], facts: FactTable) -> list[Node]:
    """The nodes that have an index form, less the written differences that must keep their cancellation."""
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
    """Whether the node can inline its operand at this position."""
    is_only_read = (node.op, position) in (("solve", 0), ("inv", 0), ("broadcast_like", 1))
    return node.args[position] in openable and not is_only_read


def _has_structure(node: Node) -> bool:
    """Whether it does more than elementwise work on arrays of one shape."""
    if node.operator.kind != "elementwise":
        return not is_view(node) or node.operator.broadcasts
    axes = signature(node)
    assert axes is not None
    long = set(axes.result) - {None}
    sources = [set(source) - {None} for source in axes.sources]
    return any(own < long and (own or node.op in SUMS) for own in sources)


def can_respell(node: Node) -> bool:
    """Whether there may be a quicker way to compute the node from the same operands."""
    if any(is_view(x) and x.op != "transpose" for x in node.args):
        return is_summation(node)
    is_plain = (
        node.op == "matmul"
        and has_blas_dtype(node)
        and all(len(x.shape) < 3 and 1 not in x.shape for x in node.args)
    )
    return node.operator.kind == "contraction" and not is_plain


def _can_gain(nodes: Sequence[Node], structured: Container[Node]) -> bool:
    """Whether a region may have a quicker plan.

    `structured` holds the values whose sums can be done with less work. In kernels these are only the ones
    much larger than their operands, since a broadcast operand costs next to nothing there.
    """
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
