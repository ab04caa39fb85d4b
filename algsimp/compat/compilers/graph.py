"""A compiler's graph, reduced to what both front ends need. A value is an FX node or a jaxpr variable."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node
from algsimp.ir.operators import Operator
from algsimp.ir.program import Spec

Value = TypeVar("Value", bound=Hashable)
Reader = Callable[..., Node]
"""Builds the node for one kind of operation, from its result's `Spec` and then its own arguments."""


class UnreadableError(AlgsimpError):
    """An operation has no equivalent in the IR, or the reverse, and so is left to the compiler."""


@dataclass(frozen=True, eq=False)
class Operation(Generic[Value]):
    """One FX node or jaxpr equation."""

    operands: Sequence[Value]
    results: Sequence[Value]
    read: Callable[[Callable[[Value], Node]], Sequence[Node]] | None
    """Gives the results' nodes from a function that gives an operand's, or raises `AlgsimpError`."""
    step_operands: Sequence[Value]
    """The operands of which one bit may change a result by any amount, as in a comparison or `floor`."""


@dataclass(frozen=True)
class Graph(Generic[Value]):
    """An FX graph, or the body of a jaxpr."""

    operations: Sequence[Operation[Value]]
    """In topological order."""
    outputs: Sequence[Value]
    spec: Callable[[Value], Spec | None]
    """Gives a value's shape and dtype, or None if the IR cannot hold it."""

    def step_sources(self) -> set[Value]:
        """The values that feed a step, however indirectly. They must keep their bits."""
        sources: set[Value] = set()
        for operation in reversed(self.operations):
            feeds_a_step = not sources.isdisjoint(operation.results)
            sources.update(operation.operands if feeds_a_step else operation.step_operands)
        return sources


def record_readers(records: Mapping[str, Operator], elementwise: Reader, reduce: Reader) -> dict[str, Reader]:
    """The readers of the operations that are one operator of the IR, by the compiler's names for them.

    `elementwise` and `reduce` take the operator's name first, and then what any reader takes.
    """
    readers: dict[str, Reader] = {}
    for name, record in records.items():
        if record.kind == "reduction":
            readers[name] = functools.partial(reduce, record.name)
        elif record.kind == "elementwise" and record.arity <= 2 and not (record.step or record.complex_only):
            readers[name] = functools.partial(elementwise, record.name)
    return readers


_signature = functools.cache(inspect.signature)


def read_with(reader: Reader, result: Spec, args: Sequence[object], keywords: Mapping[str, object]) -> Node:
    """Calls a reader, and raises `UnreadableError` unless it takes every argument and its node fits `result`.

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
