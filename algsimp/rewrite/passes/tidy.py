"""Folds constants, and applies the exact rules that always gain."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from algsimp.analysis.facts import FactTable
from algsimp.analysis.sums import PROTECTED, subtracts_a_negative
from algsimp.contract.summation import layout_sensitive
from algsimp.ir import shapes
from algsimp.ir.node import NOT_ELEMENTWISE, Node, bits_of, has_any, make, transform, walk
from algsimp.ir.operators import OPERATORS
from algsimp.rewrite.context import Context
from algsimp.rewrite.layout import simplify_layout, without_axes
from algsimp.rewrite.passes.direct import DirectPass
from algsimp.rewrite.passes.ranges import DECIDABLE, decided
from algsimp.rewrite.rulebook.fold import as_fill, fit, rebuilt
from algsimp.rewrite.rulebook.match import Matcher
from algsimp.rewrite.rulebook.ruleset import RuleSet

_REDUCTIONS = bits_of(name for name, record in OPERATORS.items() if record.kind == "reduction")
_LAYOUTS = NOT_ELEMENTWISE | bits_of(["astype"])
"""Without one of these operators, a node has no layout to simplify."""
_MOST_STEPS = 8
"""The most rewrites of one node. Each lowers the cost, so only a user's rules could need more."""


@functools.lru_cache(maxsize=16)
def _matcher(rules: RuleSet) -> Matcher:
    return Matcher((rule for rule in rules.rules if rule.tier == "exact"), only_gaining=True)


class Tidier(DirectPass):
    """Makes the rewrites that keep NumPy's bits and need no search."""

    def __init__(self, context: Context, facts: FactTable) -> None:
        super().__init__(context, facts)
        self._exact = _matcher(context.rules)
        self._tidy: set[Node] = set()
        """The nodes that nothing changes."""

    def run(self, outputs: Sequence[Node]) -> tuple[Node, ...]:
        if not (self._context.rules.rules or self._context.rules.steps):
            return tuple(outputs)
        folds, mode = self._context.does("fold_constants"), self._context.mode
        may_sum = mode != "fast" and has_any(outputs, NOT_ELEMENTWISE)
        laid_out = layout_sensitive(walk(outputs), exact=mode == "exact") if may_sum else ()

        def visit(node: Node, args: tuple[Node, ...]) -> Node:
            if not args:
                return as_fill(node) if folds and node.op == "constant" and node.shape else node
            new = node.with_args(args)
            if node in laid_out and any(arg.op != "constant" for arg in args):
                return new
            if new in self._tidy:
                return fit(new, node)
            # A difference is about to be spelled as a sum, and must not lose its protection.
            is_difference = mode == "safe" and subtracts_a_negative(new, self._facts)
            tidied = self._tidied(make(new.op, args, PROTECTED) if is_difference else new)
            if tidied is new:
                self._tidy.add(new)
            return fit(tidied, node)

        return transform(outputs, visit)

    def _tidied(self, node: Node) -> Node:
        context, facts = self._context, self._facts
        for _ in range(_MOST_STEPS):
            new = context.settle(node)
            if new.op == "constant":
                self.used["fold_constants"] = None
            elif found := self._exact.first(new, facts):
                new = self._applied(new, *found)
            elif (
                new.op in DECIDABLE
                and context.does("decide_by_ranges")
                and (known := decided(new, facts)) is not new
            ):
                new = self._noted("decide_by_ranges", new, fit(known, new))
            elif new.args and new.operator_bits & _LAYOUTS and context.does("simplify_layout"):
                moved = simplify_layout(new, self._tidied)
                new = new if moved is new else self._noted("simplify_layout", new, moved)
            if new is node or not new.args:
                return new
            node = new
        return node


def share_reductions(outputs: Sequence[Node]) -> tuple[Node, ...]:
    """Computes a reduction once for both values of `keepdims`."""
    order = walk(outputs) if has_any(outputs, _REDUCTIONS) else []
    reductions = {node for node in order if node.operator.kind == "reduction"}
    if len(reductions) < 2:
        return tuple(outputs)
    kept = {(node.op, node.args, node.attrs[0]) for node in reductions if node.attr("keepdims")}

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        new = rebuilt(node, args) if args else node
        if node not in reductions:
            return new
        shape = node.args[0].shape
        if (
            not node.attr("keepdims")
            and (node.op, node.args, node.attrs[0]) in kept
            and shapes.has_rank(shape)
        ):
            whole = make(node.op, new.args, (node.attrs[0], ("keepdims", True)))
            return without_axes(whole, node.attr("axis"), len(shape))
        return new

    return transform(outputs, visit)
