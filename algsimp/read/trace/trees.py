"""Arguments and results that nest in tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def children(value: Any) -> Iterable[Any] | None:
    """The items of a container; None for a leaf."""
    kind = type(value)
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        items: Iterable[Any] = value
        return items
    if kind is slice:
        return value.start, value.stop, value.step
    return value.values() if kind is dict else None


def rebuild(like: Any, *items: Any) -> Any:
    """A container such as `like`, holding `items`."""
    kind = type(like)
    if kind is dict:
        return dict(zip(like, items, strict=True))
    return slice(*items) if kind is slice else getattr(kind, "_make", kind)(items)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if (items := children(value)) is None:
        return function(value)
    return rebuild(value, *[map_leaves(function, item) for item in items])


def leaves(value: Any) -> list[Any]:
    found, pending = [], [value]
    while pending:
        if (items := children(value := pending.pop())) is None:
            found.append(value)
        else:
            pending += items
    return found[::-1]
