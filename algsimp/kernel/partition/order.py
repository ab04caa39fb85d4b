"""An order of evaluation that keeps few values waiting."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def deepest_first(
    roots: Iterable[T], operands: Callable[[T], Sequence[T]], depth: Callable[[T], int]
) -> list[T]:
    """Everything under `roots` once, operands first, and of those the deepest first.

    A long sum is then added up as it goes. Otherwise all its terms might be computed before any is added.
    """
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
            stack += [(x, False) for x in sorted(operands(item), key=depth, reverse=True)[::-1]]
    return order
