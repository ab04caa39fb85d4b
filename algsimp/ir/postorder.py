"""A depth-first walk over any graph, for edges other than a node's own operands."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def postorder(roots: Iterable[T], children: Callable[[T], Sequence[T]]) -> list[T]:
    """Everything under `roots` once, each item after its children, which are visited in the order given."""
    order: list[T] = []
    seen: set[T] = set()
    path: list[T] = []
    unvisited = [iter(list(roots))]
    while unvisited:
        for item in unvisited[-1]:
            if item not in seen:
                seen.add(item)
                path.append(item)
                unvisited.append(iter(children(item)))
                break
        else:
            unvisited.pop()
            if path:
                order.append(path.pop())
    return order
