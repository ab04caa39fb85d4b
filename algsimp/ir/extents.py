"""Gives named extents their lengths."""

from __future__ import annotations

import re
from collections.abc import Mapping

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, make, variable, walk

_SHORTENED = re.compile(r"(.+)-(\d+)")


class AtExtents(dict[Node, Node]):
    """Each node as it is when the named extents have these lengths, worked out on demand.

    A node that is not valid at them stands for itself. A length of 0 counts as 1.
    """

    def __init__(self, extents: Mapping[str, int]) -> None:
        self._lengths = {name: max(length, 1) for name, length in extents.items()}

    def length(self, dim: shapes.Dim) -> int:
        """Nominal for an extent that nothing has shown yet."""
        if isinstance(dim, int):
            return dim
        if dim not in self._lengths and (match := _SHORTENED.fullmatch(dim)):
            return max(self.length(match[1]) - int(match[2]), 1)
        return self._lengths.get(dim, shapes.nominal_size((dim,)))

    def __missing__(self, root: Node) -> Node:
        if not self._lengths:
            return root
        for node in walk([root], stop=self):
            if node not in self:
                self[node] = self._concrete(node)
        return self[root]

    def _concrete(self, node: Node) -> Node:
        if node.op == "constant" or not shapes.has_rank(node.shape):
            return node
        if not node.args:
            return variable(node.name, node.dtype, tuple(map(self.length, node.shape)))
        attrs = tuple(
            (key, tuple(map(self.length, value)) if key in ("shape", "result_shape") else value)
            for key, value in node.attrs
        )
        try:
            new = make(node.operator, tuple(self[arg] for arg in node.args), attrs)
        except AlgsimpError:
            return node
        for dim, length in zip(node.shape, new.shape, strict=False):
            if isinstance(dim, str) and isinstance(length, int):
                self._lengths.setdefault(dim, length)
        return new
