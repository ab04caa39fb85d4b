"""Operators that a user defines in terms of others. Only the search and the text know them by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from algsimp.ir.node import Node, transform, walk
from algsimp.ir.ops.record import Operator
from algsimp.pickling import Reduced, reduced


@dataclass(frozen=True, eq=False, repr=False)
class DefinedOperator(Operator):
    body: Callable[..., Node] = field(kw_only=True)
    """Builds what it computes from its operands."""
    lines: tuple[str, ...] = field(kw_only=True)
    """The `define` lines that it rests on, with its own last."""

    def __reduce__(self) -> Reduced:
        return reduced("DefinedOperator", lines=self.lines)


def inlined(roots: Iterable[Node]) -> tuple[Node, ...]:
    """The graph with each defined operator replaced by its body."""

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        return (
            node.operator.body(*args) if isinstance(node.operator, DefinedOperator) else node.with_args(args)
        )

    roots = tuple(roots)
    while any(isinstance(node.operator, DefinedOperator) for node in walk(roots)):  # a body may use another
        roots = transform(roots, visit)
    return roots
