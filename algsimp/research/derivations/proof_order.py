"""Lays a proof out as one rewrite after another. A shared term is one goal, so it is rewritten once."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Node
from algsimp.research.derivations.closure import Closure, Edge
from algsimp.rewrite.rulebook.fold import rebuilt


@dataclass(eq=False)
class _Goal:
    """A term and the edges to an equal one. On a congruence edge, `parts` are its operands' goals."""

    node: Node
    edges: deque[Edge]
    parts: list[_Goal] | None = None


def rewrites(
    closure: Closure, before: Sequence[Node], after: Sequence[Node]
) -> Iterator[tuple[Edge, list[Node]]]:
    """Each rewrite on the way from `before` to `after`, and the terms that it leaves."""
    goals = _Goals(closure)
    roots = [goals.goal(start, end, math.inf) for start, end in zip(before, after, strict=True)]
    ready = goals.ready(roots)
    while ready:
        goal = max(ready, key=lambda goal: goals.height(goal.node))  # so that its operands stay shared
        edge = goal.edges.popleft()
        goal.node = edge.end
        ready = goals.ready(roots)
        yield edge, [root.node for root in roots]


class _Goals:
    def __init__(self, closure: Closure) -> None:
        self._closure = closure
        self._known: dict[tuple[Node, tuple[Edge, ...]], _Goal] = {}
        self._heights: dict[Node, int] = {}

    def goal(self, start: Node, end: Node, before: float) -> _Goal:
        key = start, tuple(edges := self._closure.path(start, end, before))
        known = self._known.get(key)
        if known is None or known.node is not start or len(known.edges) < len(edges):
            self._known[key] = _Goal(start, deque(edges))
        return self._known[key]

    def ready(self, roots: list[_Goal]) -> list[_Goal]:
        """Brings every goal's term up to date, and returns the goals whose next edge is a rewrite."""
        done: dict[_Goal, None] = {}
        stack = roots[::-1]
        while stack:
            goal = stack[-1]
            if goal not in done and goal.edges and (edge := goal.edges[0]).reason is None:
                goal.parts = goal.parts or [self.goal(*pair, edge.time) for pair in edge.pairs]
                if waiting := [part for part in goal.parts[::-1] if part not in done]:
                    stack += waiting
                    continue
                if not any(part.edges for part in goal.parts):
                    goal.node, goal.parts = goal.edges.popleft().end, None
                    continue
                goal.node = rebuilt(edge.start, [part.node for part in goal.parts])
            done[stack.pop()] = None
        return [goal for goal in done if goal.edges and goal.edges[0].reason]

    def height(self, root: Node) -> int:
        def above(node: Node, operands: list[int]) -> int:
            return 1 + max(operands, default=0)

        return evaluate_nodes([root], above, self._heights, keep=True)[root]
