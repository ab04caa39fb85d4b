"""An order of evaluation that keeps few values waiting."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from algsimp.ir.postorder import postorder

T = TypeVar("T", bound=Hashable)


def deepest_first(
    roots: Iterable[T], operands: Callable[[T], Sequence[T]], depth: Callable[[T], int]
) -> list[T]:
    """Everything under `roots` once, operands first, and of those the deepest first.

    A long sum is then added up as it goes. Otherwise all its terms might be computed before any is added.
    """
    return postorder(roots, lambda item: sorted(operands(item), key=depth, reverse=True))
