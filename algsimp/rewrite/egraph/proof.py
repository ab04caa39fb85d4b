"""Why two terms of an e-graph are equal.

Each union is an edge of a forest, whose one path between two terms is their proof (Nieuwenhuis and
Oliveras). That is how only the rules that led to an answer get credit, and only their conditions count.
"""

from __future__ import annotations

import itertools

from algsimp.ir.node import Node
from algsimp.rewrite.egraph.graph import Equality, Graph


class Proof:
    """Gathers the names and conditions behind the equalities that it is asked to show."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._edges = graph.reasons
        self._used: dict[int, Equality] = {}

    @property
    def names(self) -> list[str]:
        return [name for equality in self._in_order() for name in equality.names]

    @property
    def conditions(self) -> list[Node]:
        return [condition for equality in self._in_order() for condition in equality.conditions]

    def _in_order(self) -> list[Equality]:
        made = (*self._graph.merges, *self._graph.replacements)
        return [equality for equality in made if id(equality) in self._used]

    def path(self, start: int, end: int) -> list[int]:
        """The terms from `start` to `end`, each merged with the next."""
        toward_end, frontier = {end: end}, [end]
        for term in frontier:  # grows as it goes
            if start in toward_end:
                break
            for other in self._edges[term].keys() - toward_end.keys():
                toward_end[other] = term
                frontier.append(other)
        path = [start]
        while path[-1] != end:
            path.append(toward_end[path[-1]])
        return path

    def show(self, first: int, second: int) -> None:
        self.use(Equality(first, second, premises=((first, second),)))

    def use(self, equality: Equality) -> None:
        """Takes in an equality, and all that its premises rest on."""
        pending = [equality]
        while pending:
            equality = pending.pop()
            if id(equality) not in self._used:
                self._used[id(equality)] = equality
                for pair in equality.premises:
                    path = self.path(*pair)
                    pending += [self._edges[one][other] for one, other in itertools.pairwise(path)]
