"""Prices the forms of a part against the part as it is written."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter

from algsimp.ir.node import Node, make, walk
from algsimp.rewrite.context import Context
from algsimp.rewrite.polynomial.chains.normal_forms import normal_forms
from algsimp.rewrite.polynomial.proposals.forms import PRODUCTS, Form
from algsimp.rewrite.polynomial.proposals.parts import Part

_MOST_FORMS_TRIED = 2
"""Of a part's forms, only the most promising are factored and priced in full."""
_PRODUCT_DISCOUNT = 0.5
"""Once a form is factored and shared, about this much of the cost of its products remains."""
_ESTIMATE_SLACK = 1.1
"""A form is priced in full if its estimate is at most the part's, or this many times that if it cancels."""


class Pricer:
    """Prices the forms of one part. What the rest of the program computes anyway is free."""

    def __init__(self, part: Part, uses: dict[Node, int], context: Context) -> None:
        self._root, self._uses, self._context = part.root, uses, context
        freed, reads = [part.root], Counter[Node]()
        for node in freed:  # grows as it goes
            for arg in node.args if len(freed) < context.budget.proposals else ():
                reads[arg] += 1
                if reads[arg] == uses[arg]:
                    freed.append(arg)
        self._freed = set(freed)
        """The nodes that only the part needs."""
        self.written = sum(map(context.price, freed))

    def cheaper(self, forms: list[Form]) -> list[Form]:
        """The forms that cost less than the part once all are in normal form, the cheapest first."""
        written, bar = self.written, self._estimated_price(self._root)
        estimates = {form.node: (self._estimated_price(form.node), form) for form in forms}
        promising = [
            (k, form) for k, form in estimates.values() if k <= bar * (_ESTIMATE_SLACK if form.cancels else 1)
        ]
        promising.sort(key=lambda pair: pair[0])
        normal = [
            form._replace(node=self._normalised(form.node, form)) for _, form in promising[:_MOST_FORMS_TRIED]
        ]
        if normal := [form for form in normal if self._price(form.node) < written]:
            written = self._price(self._normalised(self._root, normal[0]))
        return sorted(
            (form for form in normal if self._price(form.node) < written),
            key=lambda form: self._price(form.node),
        )

    def _own_nodes(self, form: Node) -> list[Node]:
        """What would be computed for `form` alone."""
        own, pending, seen = [], [form], {form}
        for node in pending:  # grows as it goes
            if node in self._freed or node not in self._uses:
                own.append(node)
                pending += [arg for arg in dict.fromkeys(node.args) if arg not in seen]
                seen.update(node.args)
        return own

    def _price(self, form: Node) -> float:
        return sum(map(self._context.price, self._own_nodes(form)))

    def _estimated_price(self, form: Node) -> float:
        """A quick estimate of what the form will cost once it is factored and shared."""
        price, total = self._context.price, 0.0
        for node in self._own_nodes(form):
            own = price(node)
            if node.op == "power":  # it will be about two products
                own = min(own, 2 * price(make("square", (node,))))
            total += _PRODUCT_DISCOUNT * own if node.op in PRODUCTS else own
        return total

    def _normalised(self, node: Node, form: Form) -> Node:
        """The node, over the leaves of `form`, in normal form if that is cheaper."""
        leaves = form.generators.leaves
        fixed = self._context.fixed.intersection(walk([node], stop=leaves)).union(leaves)
        context = dataclasses.replace(self._context, fixed=fixed, paid=fixed, observer=None)
        found = [c.outputs[0] for c in itertools.islice(normal_forms([node], context), 1) if not c.conditions]
        return min([node, *found], key=self._price)
