"""Chooses the rules for one iteration, from what the e-graph holds.

A rule costs egglog time even with nothing to match, and one iteration can exhaust memory. egglog's own
back-off is ten times slower than a plain run, and panics on rules with conditions.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection

from algsimp.ir.node import Node
from algsimp.rewrite.egraph.encoding import ANYTHING, CONSTANT, OPAQUE, SAME, Link
from algsimp.rewrite.egraph.graph import Graph

_SMALL_GRAPH = 80
"""With this many e-nodes or fewer, counting matches takes longer than finding them."""


class Census:
    """An index of the e-graph's e-nodes, which tells what rules can match and how often."""

    def __init__(self, graph: Graph, terms: Collection[int]) -> None:
        """Indexes the e-nodes among `terms`, the part of the graph that will be matched."""
        self._graph, self.terms = graph, terms
        self.enodes: dict[tuple[int, int], list[int]] = defaultdict(list)
        """The first term of each e-node that patterns can see, by its class and symbol."""
        for term in graph.enodes.values():
            if graph.symbols[term] != OPAQUE and term in terms:
                self.enodes[graph.class_of[term].number, graph.symbols[term]].append(term)
        self._counts: dict[Node, Counter[int]] = {}

    def ready(self) -> list[int]:
        """The rules for which the e-graph holds every operator, on the right kinds of operand."""
        graph = self._graph
        symbols: dict[int, list[int]] = defaultdict(lambda: [ANYTHING])
        for owner, symbol in self.enodes:
            symbols[owner].append(symbol)
            if graph.class_of[owner].best.op == "constant":
                symbols[owner].append(CONSTANT)
        links: set[Link] = set()
        for (_, symbol), terms in self.enodes.items():
            for term in terms:
                owners = [graph.class_of[operand].number for operand in graph.operands[term]]
                step = not graph.nodes[term].operator.commutative
                links.update(
                    [(symbol, k * step, x) for k, owner in enumerate(owners) for x in symbols[owner]]
                )
                if len(owners) == 2 and owners[0] == owners[1]:
                    links.add((symbol, 0, SAME))
        kinds = frozenset([node.dtype.kind for node in graph.nodes])
        return [index for index, needs in graph.encoding.for_kinds(kinds) if needs <= links]

    def within(self, rules: list[int], limit: int) -> list[int]:
        """The rules among `rules` that cannot match more than `limit` times."""
        if len(self._graph.enodes) <= _SMALL_GRAPH:
            return rules
        by_symbol: dict[int, list[tuple[int, list[int]]]] = defaultdict(list)
        for (owner, symbol), terms in self.enodes.items():
            for term in terms:
                operands = [self._graph.class_of[operand].number for operand in self._graph.operands[term]]
                by_symbol[symbol].append((owner, operands))
                if self._graph.nodes[term].operator.commutative:
                    by_symbol[symbol].append((owner, operands[::-1]))
        widest = {
            symbol: max(Counter(owner for owner, _ in rows).values()) for symbol, rows in by_symbol.items()
        }
        encoding = self._graph.encoding

        def fits(parts: list[Node]) -> bool:
            *inner, root = (encoding.part_symbols[part] for part in parts)
            rough = len(by_symbol[root])
            for symbol in inner:
                rough *= widest[symbol]
            return rough <= limit or self._matches(parts, by_symbol) <= limit

        return [k for k in rules if fits([part for part in encoding.rules[k].left_parts if part.args])]

    def _matches(self, parts: list[Node], by_symbol: dict[int, list[tuple[int, list[int]]]]) -> int:
        """How often a pattern would match if its variables were all different."""
        for part in parts:
            if part not in self._counts:
                counts = self._counts[part] = Counter()
                below = [(k, self._counts[arg]) for k, arg in enumerate(part.args) if arg.args]
                for owner, operands in by_symbol[self._graph.encoding.part_symbols[part]]:
                    ways = 1
                    for k, inner in below:
                        ways *= inner.get(operands[k], 0) if k < len(operands) else 0
                    counts[owner] += ways
        return self._counts[parts[-1]].total()
