"""A compiler's graph, reduced to what both front ends need. A value is an FX node or a jaxpr variable."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node
from algsimp.ir.program import Spec

Value = TypeVar("Value", bound=Hashable)


class UnreadableError(AlgsimpError):
    """The IR has nothing that means the same as an operation."""


@dataclass(frozen=True, eq=False)
class Operation(Generic[Value]):
    operands: Sequence[Value]
    results: Sequence[Value]
    read: Callable[[Callable[[Value], Node]], Sequence[Node]] | None
    """Gives the results' nodes from a function that gives an operand's, or raises `AlgsimpError`."""
    step_operands: Sequence[Value]
    """The operands of which one bit may change a result by any amount, as in a comparison or `floor`."""


@dataclass(frozen=True)
class Graph(Generic[Value]):
    operations: Sequence[Operation[Value]]
    """Each comes after those that it reads."""
    outputs: Sequence[Value]
    spec: Callable[[Value], Spec | None]
    """None for a value that the IR cannot hold."""

    def step_sources(self) -> set[Value]:
        """The values that feed a step, however indirectly. They must keep their bits."""
        sources: set[Value] = set()
        for operation in reversed(self.operations):
            feeds_a_step = not sources.isdisjoint(operation.results)
            sources.update(operation.operands if feeds_a_step else operation.step_operands)
        return sources


_signature = functools.cache(inspect.signature)


def read_with(
    reader: Callable[..., Node], result: Spec, args: Sequence[object], keywords: Mapping[str, object]
) -> Node:
    """`reader(result, *args, **keywords)`, provided that it takes every argument and gives such a result.

    So an overload or a parameter that no reader expects leaves its operation to the compiler.
    """
    try:
        _signature(reader).bind(result, *args, **keywords)
    except TypeError:
        raise UnreadableError from None
    node = reader(result, *args, **keywords)
    if (node.shape, node.dtype) != (result.shape, result.dtype):
        raise UnreadableError
    return node
