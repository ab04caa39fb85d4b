"""An order of evaluation that keeps few values waiting."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import TypeVar

from algsimp.ir.node import Node, walk
from algsimp.ir.postorder import postorder

T = TypeVar("T", bound=Hashable)


def deepest_first(
    roots: Iterable[T], operands: Callable[[T], Sequence[T]], depth: Callable[[T], int]
) -> list[T]:
    """Everything under `roots` once, operands first, and of those the deepest first.

    A long sum is then added up as it goes. Otherwise all its terms might be computed before any is added.
    """
    return postorder(roots, lambda item: sorted(operands(item), key=depth, reverse=True))


def nodes_deepest_first(roots: Sequence[Node]) -> list[Node]:
    """`deepest_first` for a program's nodes."""
    depth: dict[Node, int] = {}
    for node in walk(roots):
        depth[node] = 1 + max([depth[arg] for arg in node.args], default=0)
    return deepest_first(roots, attrgetter("args"), depth.__getitem__)


def checks_early(order: Sequence[T], results: Iterable[T], operands: Callable[[T], Sequence[T]]) -> list[T]:
    """`order`, with all that the `results` do not need moved up to just after its last operand.

    Those are the guard's checks. Left to the end, they would keep their operands waiting.
    """
    needed = set(results)
    for item in reversed(order):
        if item in needed:
            needed.update(operands(item))
    place: dict[T, int] = {}
    for k, item in enumerate(order):
        if item in needed:
            place[item] = k
            for operand in operands(item):
                place.setdefault(operand, k)
    for item in order:
        if item not in needed:
            place[item] = max([place.get(operand, -1) for operand in operands(item)], default=-1)
    return sorted(order, key=place.__getitem__)
