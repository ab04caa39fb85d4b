"""Replaces each rational part of a program by its cheapest form that keeps the contract."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Node, count_uses, make, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.polynomial.chains.normal_forms import normal_forms
from algsimp.rewrite.polynomial.complex_parts import in_real_arithmetic
from algsimp.rewrite.polynomial.log_sum_exp import without_log_sum_exp
from algsimp.rewrite.polynomial.near_poles import rewritten_near_poles, with_split_tangents
from algsimp.rewrite.polynomial.proposals.forms import PRODUCTS, Form, forms_of
from algsimp.rewrite.polynomial.proposals.pairs import Joiner
from algsimp.rewrite.polynomial.proposals.parts import Part, find_parts
from algsimp.rewrite.polynomial.proposals.safety import Safety
from algsimp.rewrite.rulebook.fold import fit, rebuilt

_MOST_FAILURES = 4
"""The parts of a generated program are alike, so once this many have gained nothing, the rest are skipped."""
_TRIES_PER_GAIN = 2
"""Each part that gains pays for itself and for one more try."""
_MOST_FORMS_TRIED = 2
"""Of a part's forms, only the most promising are factored and priced in full."""
_PRODUCT_DISCOUNT = 0.5
"""Once a form is factored and shared, about this much of the cost of its products remains."""
_ESTIMATE_SLACK = 1.1
"""A form is priced in full if its estimate is at most the part's, or this many times that if it cancels."""
_LEAST_SHARE = 0.005
"""A part that costs less than this share of the program has no gain worth the time."""


def proposals(outputs: Sequence[Node], context: Context) -> Iterator[Candidate]:
    """At most one candidate, from the steps that look at more than one chain. They run once in a search.

    New divisors are added to `context.fixed`.
    """
    best = None
    for step in (
        rewritten_near_poles,
        with_split_tangents,
        without_log_sum_exp,
        _by_complex_parts,
        _by_expanding,
    ):
        if found := step(best.outputs if best else outputs, context):
            best = best.then(found) if best else found
    if best:
        yield best


def _by_complex_parts(outputs: Sequence[Node], context: Context) -> Candidate | None:
    """The program with the parts of complex values in real arithmetic, if it then simplifies to a gain."""
    fixed = set(context.fixed)
    if found := in_real_arithmetic(outputs, context):
        found = found.then(form) if (form := _by_expanding(found.outputs, context)) else found
        found = found.then(form) if (form := next(normal_forms(found.outputs, context), None)) else found
        if found.cost < context.own_cost(outputs):
            return found
        context.fixed &= fixed
    return None


def _by_expanding(outputs: Sequence[Node], context: Context) -> Candidate | None:
    """The program with cheaper forms of its rational parts, if some part has one."""
    if not context.does("sympy_proposals") or context.mode == "exact" or not context.budget.proposals:
        return None
    order = walk(outputs)
    opaque = context.as_written.union(walk(node for node in order if node.op == "keep"))
    uses = count_uses(order, outputs)
    safety = Safety(outputs, context)
    joiner = Joiner(safety, opaque, context)
    chosen, conditions = joiner.shorter_chains(order), joiner.conditions
    parts = find_parts(outputs, order, opaque, context)
    negligible = 0 if context.budget.thorough or not parts else _LEAST_SHARE * context.own_cost(outputs)
    tried = 0
    for part in parts:
        has_given_up = tried >= _MOST_FAILURES + _TRIES_PER_GAIN * len(chosen) and not context.budget.thorough
        if has_given_up or context.out_of_time():
            break
        pricer = _Pricer(part, uses, context)
        if part.root in chosen or pricer.written < negligible or not safety.may_change(part.root):
            continue
        tried += 1
        forms = [form for form in forms_of(part, opaque, context) if safety.stays_in_range(form)]
        for form in pricer.cheaper(forms) if forms else ():
            if (assumed := safety.conditions(form)) is not None:
                chosen[part.root] = form.node
                conditions += assumed
                break
    return _substituted(outputs, chosen, conditions, context) if chosen else None


def _substituted(
    outputs: Sequence[Node], chosen: dict[Node, Node], conditions: list[Node], context: Context
) -> Candidate:
    """The program with the `chosen` form in place of each of those nodes."""
    new = {node: node for node in context.fixed}
    order = walk(outputs, stop=context.fixed)
    for node in order:
        form = chosen.get(node, node)
        evaluate_nodes([form], lambda old, args: rebuilt(old, args) if args else old, new, keep=True)
        new[node] = new[form]
    results = [fit(new[node], node) for node in outputs]
    return context.candidate(results, {node: new[node] for node in order}, conditions, ["sympy_proposals"])


class _Pricer:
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
