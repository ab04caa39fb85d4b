"""Keeps `torch.compile` from tracing algsimp's own Python, when a compiled function calls it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def hidden_from_dynamo(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, at which PyTorch's tracer ends its graph and runs plain Python."""
    disabled: list[Callable[P, T]] = []

    @functools.wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> T:
        if "torch._dynamo" not in sys.modules:
            return function(*args, **keywords)
        if not disabled:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*args, **keywords)

    return call
