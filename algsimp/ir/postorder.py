"""A depth-first walk over any graph, for edges other than a node's own operands."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def postorder(roots: Iterable[T], children: Callable[[T], Sequence[T]]) -> list[T]:
    """Everything under `roots` once, each item after its children, which are visited in the order given."""
    order: list[T] = []
    seen: set[T] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        item, is_expanded = stack.pop()
        if is_expanded:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            stack.append((item, True))
            stack += [(child, False) for child in reversed(children(item))]
    return order
