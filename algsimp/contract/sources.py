"""Where a guard checks a call's inputs, so that it reads no more memory than the answer does."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence

from algsimp.analysis.sums import SUMS
from algsimp.contract.guard import Guard
from algsimp.ir.node import Node

_WHOLE = (None, (None, None, None), "...")
"""The entries of an index that leave no element out."""


def find_sources(order: Sequence[Node], written: Sequence[Node]) -> set[Node]:
    """Where the checks on inputs are made: on the views that are really read, and not in a pass of their own.

    A matrix product or an opaque call that both programs share counts as an input too, so its operands are
    read only once.
    """
    sources = {node for node in order if is_library_call(node)}.intersection(written)
    for node in (*order, *written):
        if node.op == "input" or (node.operator.rearranges and node.args[0] in sources):
            sources.add(node)
    return sources


def is_library_call(node: Node) -> bool:
    """Whether it is costly work that BLAS, LAPACK or an unknown function does, out of the flags' sight."""
    return node.operator.kind in ("contraction", "opaque") or node.operator.is_call


def sliced_away(
    order: Sequence[Node], written: Sequence[Node], guard: Guard, sources: Container[Node]
) -> set[Node]:
    """Inputs that need no check as a whole, since the answer's slices of them are all that matters.

    That is so where the written program takes an input to its outputs by one route. With two, the answer
    may read less because one of them cancelled, as in `(x + sum(x) - sum(x))[0]`.
    """
    parts = {viewed(node) for node in order if node in sources}.difference(order)
    if not parts:
        return parts
    routes: dict[Node, set[Hashable]] = defaultdict(set)
    for place, output in enumerate(guard.fallback.outputs):
        routes[output].add(place)
    for node in reversed(written):
        is_in_place = node.operator.kind == "elementwise" or len(routes[node]) > 1
        for place, arg in enumerate(() if node in sources else node.args):
            if len(routes[arg]) < 2:
                routes[arg] |= routes[node] if is_in_place else {(node, place)}
    reads = Counter(viewed(node) for node in written if node in sources for _ in routes[node])
    return {
        node for node in written if node in sources and viewed(node) in parts and reads[viewed(node)] == 1
    } - set(order)


def viewed(source: Node) -> Node:
    """The node whose elements a chain of views shows."""
    while source.operator.rearranges:
        source = source.args[0]
    return source


def by_data(sources: Iterable[Node]) -> Iterable[list[Node]]:
    """Groups the sources that have the same elements, as `x`, `x.T` and `x[:, None]` do."""
    groups = defaultdict[Node, list[Node]](list)
    for source in sources:
        data = source
        while _is_rearrangement(data):
            data = data.args[0]
        groups[data].append(source)
    return groups.values()


def _is_rearrangement(node: Node) -> bool:
    """Whether it is a view that leaves no element out."""
    if node.op == "getitem":
        return all(entry in _WHOLE for entry in node.attr("index"))
    return node.op in ("transpose", "reshape")


def witnesses(computed: Sequence[Node], products: Container[Node]) -> dict[Node, Node]:
    """Maps a node to a later sum or product that cannot be finite unless all of the node is.

    One of `products`, which are checked anyway, is preferred.
    """
    found: dict[Node, Node] = {}
    for node in reversed(computed):
        is_sum = node.operator.combiner == "add" and node.dtype.kind == "f"
        witness = node if node in products else found.get(node, node if is_sum else None)
        for arg in _never_lost(node) if witness else ():
            if witness and found.get(arg) not in products:
                found[arg] = witness
    return found


def _never_lost(node: Node) -> Sequence[Node]:
    """The operands whose NaN or infinity, in any element, must leave one in the result."""
    operator = node.operator
    if not operator.keeps_nan or (operator.view and not _is_rearrangement(node)):
        return ()
    if node.op == "einsum":  # a repeated letter reads only a diagonal
        indices = node.attr("subscripts").split("->")[0].split(",")
        return [x for x, k in zip(node.args, indices, strict=True) if len(set(k)) == len(k)]
    if operator.kind == "contraction" or node.op in (*SUMS, "square", "concatenate"):
        return node.args
    return [node.args[k] for k in operator.linear_in]
