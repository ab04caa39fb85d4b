"""Arguments and results that nest in tuples, lists and dicts."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import cast

_CONTAINERS = (tuple, list, dict, slice)


def is_named_tuple(kind: type) -> bool:
    """Whether it is a class that `collections.namedtuple` made, whose constructor runs no other code."""
    return kind.__bases__ == (tuple,) and hasattr(kind, "_make")


def children(value: object) -> Collection[object] | None:
    """The items of a container; None for a leaf."""
    if type(value) is tuple or type(value) is list:
        return value
    if type(value) is dict:
        return value.values()
    if type(value) is slice:
        return value.start, value.stop, value.step
    return cast("tuple[object, ...]", value) if is_named_tuple(type(value)) else None


def rebuild(like: object, *items: object) -> object:
    """A container such as `like`, holding `items`."""
    if type(like) is dict:
        return dict(zip(like, items, strict=True))
    kind: type = type(like)
    return slice(*items) if kind is slice else getattr(kind, "_make", kind)(items)


def map_leaves(function: Callable[[object], object], value: object) -> object:
    """A copy of the tree with `function` applied to each leaf.

    It recurses, so the tree's size must have been bounded with `leaves` first.
    """
    if not issubclass(type(value), _CONTAINERS) or (items := children(value)) is None:
        return function(value)
    return rebuild(value, *[map_leaves(function, item) for item in items])


def map_arguments(
    function: Callable[[object], object], args: Sequence[object], keywords: Mapping[str, object]
) -> tuple[list[object], dict[str, object]]:
    """A call's arguments, with `function` applied to each leaf."""
    return [map_leaves(function, x) for x in args], {k: map_leaves(function, x) for k, x in keywords.items()}


def leaves(value: object, most: float = math.inf) -> list[object]:
    """The values inside nested containers, in order.

    Once more than `most` items have been met, a container is not opened, and counts as a leaf.
    """
    found, pending = [], [value]
    while pending:
        value = pending.pop()
        if (
            not issubclass(type(value), _CONTAINERS)
            or (items := children(value)) is None
            or (most := most - len(items)) < 0
        ):
            found.append(value)
        else:
            pending += items
    return found[::-1]


def arguments(args: Sequence[object], keywords: Mapping[str, object], most: float = math.inf) -> list[object]:
    """The leaves of a call's arguments."""
    values = [*args, *keywords.values()]
    for value in values:
        if issubclass(type(value), _CONTAINERS):
            return leaves(values, most)
    return values
