"""What the passes that need no search have in common."""

from __future__ import annotations

from algsimp.analysis.facts import FactTable
from algsimp.ir.node import Node
from algsimp.rewrite.context import Context
from algsimp.rewrite.rulebook.fold import fit
from algsimp.rewrite.rulebook.match import Bindings, instantiate
from algsimp.rewrite.rulebook.rule import Rule


class DirectPass:
    """Applies rules in place. `used` collects the names of the rules and steps that acted."""

    def __init__(self, context: Context, facts: FactTable) -> None:
        self._context, self._facts = context, facts
        self.used: dict[str, None] = {}

    def _applied(self, node: Node, rule: Rule, bound: Bindings) -> Node:
        """The rule's right side, in the shape of `node`."""
        new = instantiate(rule.right, bound, self._context.settle)
        return self._noted(rule.name, node, fit(self._context.settle(new), node))

    def _noted(self, name: str, old: Node, new: Node) -> Node:
        """Credits `name` with the rewrite, and returns `new`."""
        self.used[name] = None
        self._tell(name, old, new)
        return new

    def _tell(self, name: str, old: Node, new: Node) -> None:
        if self._context.observer:
            self._context.observer("rewrite", (name, old, new))
