"""Arguments and results that nest in tuples, lists and dicts."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

_COMMON_LEAVES = frozenset((int, float, str, type(None), np.ndarray))


def is_named_tuple(kind: type) -> bool:
    """Whether it is a class that `collections.namedtuple` made, whose constructor runs no other code."""
    return kind.__bases__ == (tuple,) and hasattr(kind, "_make")


def children(value: Any) -> Collection[Any] | None:
    """The items of a container; None for a leaf."""
    kind = type(value)
    if kind is tuple or kind is list:
        return value  # type: ignore[no-any-return]
    if kind is dict:
        return value.values()  # type: ignore[no-any-return]
    if kind is slice:
        return value.start, value.stop, value.step
    return value if issubclass(kind, tuple) and is_named_tuple(kind) else None


def rebuild(like: Any, *items: Any) -> Any:
    """A container such as `like`, holding `items`."""
    kind = type(like)
    if kind is dict:
        return dict(zip(like, items, strict=True))
    return slice(*items) if kind is slice else getattr(kind, "_make", kind)(items)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of the tree with `function` applied to each leaf.

    It recurses, so the tree's size must have been bounded with `leaves` first.
    """
    if (items := children(value)) is None:
        return function(value)
    return rebuild(value, *[map_leaves(function, item) for item in items])


def leaves(value: Any, most: float = math.inf) -> list[Any]:
    """The values inside nested containers, in order.

    Once more than `most` items have been met, a container is not opened, and counts as a leaf.
    """
    found, pending = [], [value]
    while pending:
        value = pending.pop()
        if (
            type(value) in _COMMON_LEAVES
            or (items := children(value)) is None
            or (most := most - len(items)) < 0
        ):
            found.append(value)
        else:
            pending += items
    return found[::-1]
