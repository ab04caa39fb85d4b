"""Joins two logarithms of a sum, or two square roots of a product, whose operands then cancel.

`log(x**2 - 1) - log(x - 1)` is `log(x + 1)`, and `sqrt(x**2 - 1)/sqrt(x - 1)` is `sqrt(x + 1)`.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from algsimp.ir.node import Node, constant, make, substitute, walk
from algsimp.rewrite.context import Context
from algsimp.rewrite.polynomial.operands import INVERSES, operands_of
from algsimp.rewrite.polynomial.proposals.forms import Form, forms_of
from algsimp.rewrite.polynomial.proposals.magnitudes import stays_in_range
from algsimp.rewrite.polynomial.proposals.parts import find_parts
from algsimp.rewrite.polynomial.proposals.safety import Safety
from algsimp.rewrite.rulebook.predicates import FINITE, NOT_NEGATIVE, POSITIVE

_JOINED_BY = {"log": "add", "log1p": "add", "log2": "add", "log10": "add", "sqrt": "multiply"}
_CHAINS = {"add": "add", "subtract": "add", "multiply": "multiply", "divide": "multiply"}
"""The kind of chain that each operator belongs to."""
_MOST_PARTS = 16
"""Only the top of a longer chain is searched, since its pairs grow quadratically."""


class Joiner:
    """Finds the chains that can lose a function. `conditions` collects what their new forms assume."""

    def __init__(self, safety: Safety, opaque: set[Node], context: Context) -> None:
        self._safety, self._opaque, self._context = safety, opaque, context
        self.conditions: list[Node] = []

    def shorter_chains(self, order: Sequence[Node]) -> dict[Node, Node]:
        """The new form of each such chain among the nodes of `order`."""
        if sum(node.op in _JOINED_BY for node in order) < 2 or self._context.unconditional:
            return {}
        frozen = self._opaque.union(walk(self._context.fixed))
        inner = {arg for node in order for arg in node.args if _CHAINS.get(arg.op) == _CHAINS.get(node.op)}
        roots = (node for node in order if node.op in _CHAINS and node not in inner and node not in frozen)
        return {root: new for root in roots if root.dtype.kind == "f" and (new := self._shorter(root))}

    def _shorter(self, root: Node) -> Node | None:
        """The chain with its first pair of functions that can be joined as one, if it has such a pair."""
        chain = _CHAINS[root.op]
        operands = operands_of(root, chain, _MOST_PARTS, self._opaque)
        nodes = [node for node, _ in operands]
        functions = [x for x in operands if _JOINED_BY.get(x.node.op) == chain and nodes.count(x.node) == 1]
        functions.sort(key=lambda operand: operand.is_inverse)
        for (first, is_inverse), (second, other) in itertools.combinations(functions, 2):
            if _function(first) != _function(second) or not self._opaque.isdisjoint((first, second)):
                continue
            if joined := self._joined(first, second, root, opposed=is_inverse != other):
                unit = constant(chain == "multiply", root.dtype)
                return substitute([root], {node: node for node in nodes} | {first: joined, second: unit})[0]
        return None

    def _joined(self, first: Node, second: Node, root: Node, *, opposed: bool) -> Node | None:
        """One function in place of both, if their operands cancel and that keeps the contract."""
        context, chain, operands = self._context, _CHAINS[root.op], (_operand(first), _operand(second))
        product = make("divide" if opposed else "multiply", operands)
        parts = find_parts([product], walk([product]), self._opaque, context)
        if not parts or parts[-1].root is not product or not context.domain.is_strict(root):
            return None
        written = make(INVERSES[chain] if opposed else chain, (first, second))
        forms = [form for form in forms_of(parts[-1], self._opaque, context) if form.cancels]
        for form in sorted(forms, key=lambda form: context.own_cost([form.node]))[:1]:
            joined = context.settle(_applied(_function(first), form.node))
            whole = form._replace(node=joined, replaces=written)
            if self._gains(whole) and (assumed := self._safety.conditions(whole)) is not None:
                sign = NOT_NEGATIVE if chain == "multiply" else POSITIVE
                needs = [(test, x) for x in operands for test in (sign, FINITE)]
                assumed += [test.as_node(x) for test, x in needs if not test.holds(x, context.facts)]
                self.conditions += assumed
                return joined
        return None

    def _gains(self, form: Form) -> bool:
        cost = self._context.own_cost
        return cost([form.node]) < cost([form.replaces]) and stays_in_range(form, self._context)


def _function(node: Node) -> str:
    """The name of the function, taking `log1p(x)` for `log(1 + x)`."""
    return "log" if node.op == "log1p" else node.op


def _operand(node: Node) -> Node:
    """What the function that `_function` names is applied to."""
    return make("add", (constant(1, node.dtype), *node.args)) if node.op == "log1p" else node.args[0]


def _applied(function: str, operand: Node) -> Node:
    """The inverse of `_function` and `_operand`."""
    for one, rest in (operand.args, operand.args[::-1]) if (function, operand.op) == ("log", "add") else ():
        if one.number == 1:
            return make("log1p", (rest,))
    return make(function, (operand,))
