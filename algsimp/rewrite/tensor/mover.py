"""What every move needs, and how the best one is chosen."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from algsimp.analysis.facts import limits
from algsimp.ir import shapes
from algsimp.ir.node import Node, make, walk
from algsimp.rewrite.context import Context

Move = tuple[Node, list[Node]]
"""A node with the same value, and the nodes that both are computed from."""


class Mover:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.whole: set[Node] = set()
        """Nodes that no reader may take apart."""

    def best(
        self, node: Node, moves: Callable[[Mover, Node], Iterable[Move]], *, exact: bool, at_a_tie: bool
    ) -> Node:
        best, most = node, -1e-9 if at_a_tie else 0.0
        for form, sources in moves(self, node):
            gain = self._price(node, sources) - self._price(form, sources)
            if (
                form.shape == node.shape
                and gain > most
                and (exact or self._stays_in_range(form, node, sources))
            ):
                best, most = form, gain
        return best

    def _price(self, node: Node, sources: list[Node]) -> float:
        paid = set(sources)
        return sum(self.context.price(part) for part in walk([node], stop=paid) if part not in paid)

    def make(self, op: str, *args: Node) -> Node:
        return self.context.settle(make(op, args))

    def opens(self, node: Node, op: str) -> bool:
        """Whether it is an `op` that its one reader may take apart."""
        return (
            node.op == op and node not in self.whole and all(shapes.has_rank(arg.shape) for arg in node.args)
        )

    def _stays_in_range(self, form: Node, node: Node, sources: list[Node]) -> bool:
        dtype = node.dtype
        if dtype.kind != "f" or (self.context.mode == "fast" and dtype.itemsize > 2):
            return True
        while form.operator.kind == "layout" and form not in sources:
            form = form.args[0]
        new = set(walk(form.args, stop=sources)).difference(sources) if form not in sources else ()
        return all(self.context.facts[part].octaves <= limits(dtype).octaves for part in new)
