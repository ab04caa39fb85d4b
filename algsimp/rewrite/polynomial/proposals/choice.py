"""Replaces each rational part of a program by its cheapest form that keeps the contract."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from algsimp.analysis.domain import Domain
from algsimp.analysis.edges import Edges
from algsimp.analysis.facts import Facts
from algsimp.analysis.sums import PROTECTED, SUMS
from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Node, constant, count_uses, make, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.polynomial.chains.normal_forms import normal_forms
from algsimp.rewrite.polynomial.chains.order import powers_are_cheap
from algsimp.rewrite.polynomial.near_poles import rewritten_near_poles
from algsimp.rewrite.polynomial.proposals import checks
from algsimp.rewrite.polynomial.proposals.expansion import Expansion
from algsimp.rewrite.polynomial.proposals.generators import Generators
from algsimp.rewrite.polynomial.proposals.parts import Part, find_parts
from algsimp.rewrite.polynomial.proposals.quotients import (
    Polynomial,
    Quotient,
    TooLargeError,
    may_repeat_a_factor,
)
from algsimp.rewrite.polynomial.proposals.spelling import Speller
from algsimp.rewrite.polynomial.proposals.trigonometric import reductions
from algsimp.rewrite.rulebook.fold import fit, rebuilt
from algsimp.rewrite.rulebook.predicates import FINITE, NON_ZERO, NOT_NEGATIVE

_MOST_FAILURES = 4
"""The parts of a generated program are alike, so once this many have gained nothing, the rest are skipped."""
_MOST_FORMS_TRIED = 2
"""Of a part's forms, only the most promising are factored and priced in full."""
_HOPED_SHARE_OF_PRODUCTS = 0.5
"""Before a form is factored and shared, this much of the cost of its products is expected to remain."""
_PRODUCTS = ("multiply", "square", "negative", "power")


class _Form(NamedTuple):
    node: Node
    quotient: Quotient
    expansion: Expansion
    generators: Generators


class _Proposal(NamedTuple):
    node: Node
    conditions: list[Node]


def proposals(outputs: Sequence[Node], context: Context) -> Iterator[Candidate]:
    """At most one candidate: the program with its sums near poles tidied, and with every part that SymPy
    makes cheaper. New divisors are added to `context.fixed`."""
    tidied = rewritten_near_poles(outputs, context)
    if found := _by_sympy(tidied.outputs if tidied else outputs, context):
        yield tidied.then(found) if tidied else found
    elif tidied:
        yield tidied


def _by_sympy(outputs: Sequence[Node], context: Context) -> Candidate | None:
    if not context.does("sympy_proposals") or context.mode == "exact" or not context.budget.proposals:
        return None
    chooser = _Chooser(outputs, context)
    found: dict[Node, _Proposal] = {}
    failures = 0
    for part in find_parts(outputs, context):
        if context.out_of_time() or (failures >= _MOST_FAILURES + len(found) and not context.budget.thorough):
            break
        if proposal := chooser.best(part):
            found[part.root] = proposal
        else:
            failures += 1
    if not found:
        return None
    new = {node: node for node in context.fixed}
    order = walk(outputs, stop=context.fixed)
    for node in order:
        form = found[node].node if node in found else node
        evaluate_nodes([form], lambda old, args: rebuilt(old, args) if args else old, new, keep=True)
        new[node] = new[form]
    conditions = [condition for proposal in found.values() for condition in proposal.conditions]
    replaces = {node: new[node] for node in order}
    return context.candidate(
        [fit(new[node], node) for node in outputs], replaces, conditions, ["sympy_proposals"]
    )


class _Chooser:
    def __init__(self, outputs: Sequence[Node], context: Context) -> None:
        self._outputs, self._context, self._facts = outputs, context, context.facts

    @functools.cached_property
    def _uses(self) -> dict[Node, int]:
        return count_uses(walk(self._outputs), self._outputs)

    @functools.cached_property
    def _domain(self) -> Domain:
        return Domain(self._outputs, self._facts)

    @functools.cached_property
    def _critical_zeros(self) -> dict[Node, bool]:
        return Edges(list(self._uses), self._facts).critical_zeros

    @functools.cached_property
    def _opaque(self) -> set[Node]:
        return self._context.as_written.union(walk(node for node in self._uses if node.op == "keep"))

    def best(self, part: Part) -> _Proposal | None:
        inside = walk([part.root], stop=set(part.variables))
        if len(inside) > self._context.budget.proposals:
            return None
        freed = self._read_only_by(part.root)
        written = sum(map(self._context.price, freed))
        hopes = {form.node: (self._hoped_price(form.node, freed), form) for form in self._forms(part, inside)}
        promising = sorted((pair for pair in hopes.values() if pair[0] < written), key=lambda pair: pair[0])
        ranked = []
        for _, form in promising[:_MOST_FORMS_TRIED]:
            node = self._normalised(form.node, form.generators.leaves, freed)
            if (price := self._price(node, freed)) < written:
                ranked.append((price, form._replace(node=node)))
        if ranked:
            written = self._price(self._normalised(part.root, ranked[0][1].generators.leaves, freed), freed)
        for price, form in sorted(ranked, key=lambda pair: pair[0]):
            if price < written and (proposal := self._accepted(part, form)):
                return proposal
        return None

    def _read_only_by(self, root: Node) -> set[Node]:
        """The nodes that would no longer be computed without `root`."""
        freed, reads = [root], Counter[Node]()
        for node in freed:  # grows as it goes
            for arg in node.args if len(freed) < self._context.budget.proposals else ():
                reads[arg] += 1
                if reads[arg] == self._uses[arg]:
                    freed.append(arg)
        return set(freed)

    def _own_nodes(self, form: Node, freed: set[Node]) -> list[Node]:
        """What would be computed for `form` alone."""
        nodes, seen = [form], {form}
        for node in nodes:  # grows as it goes
            if node in freed or node not in self._uses:
                nodes += [arg for arg in dict.fromkeys(node.args) if arg not in seen]
                seen.update(node.args)
        return [node for node in nodes if node in freed or node not in self._uses]

    def _price(self, form: Node, freed: set[Node]) -> float:
        return sum(map(self._context.price, self._own_nodes(form, freed)))

    def _hoped_price(self, form: Node, freed: set[Node]) -> float:
        price, total = self._context.price, 0.0
        for node in self._own_nodes(form, freed):
            if node.op in _PRODUCTS and node not in freed:
                total += _HOPED_SHARE_OF_PRODUCTS * min(price(node), 2 * price(make("square", node.args[:1])))
            else:
                total += price(node)
        return total

    def _normalised(self, form: Node, leaves: Sequence[Node], freed: set[Node]) -> Node:
        """The form with its sums factored and its products shared, if that is cheaper."""
        fixed = self._context.fixed.intersection(walk([form], stop=leaves)).union(leaves)
        context = dataclasses.replace(self._context, fixed=fixed, paid=fixed, observer=None)
        found = [c.outputs[0] for c in itertools.islice(normal_forms([form], context), 1) if not c.conditions]
        return min([form, *found], key=lambda node: self._price(node, freed))

    def _forms(self, part: Part, inside: list[Node]) -> list[_Form]:
        """The forms that keep clause 2."""
        forms: list[_Form] = []
        with contextlib.suppress(TooLargeError, ZeroDivisionError):
            generators = Generators(part.variables, self._opaque)
            expansion = Expansion(part.root, generators)
            forms += self._spelled(part.root, expansion, generators)
            if len(generators.nodes) == 2 * len(generators.angles) == 2 and expansion.divisors:
                generators = Generators(part.variables, self._opaque, halves=True)
                forms += self._spelled(part.root, Expansion(part.root, generators), generators)
            elif not forms:  # fractions may still go over one denominator, with the sums in them unopened
                sums = {node for node in inside if node.op in SUMS and node not in part.variables}
                closed = {node for node in sums if not expansion.values[node].below}
                if closed and closed != sums:
                    closed.update(part.variables)
                    variables = [node for node in walk([part.root], stop=closed) if node in closed]
                    generators = Generators(variables, closed)
                    forms += self._spelled(part.root, Expansion(part.root, generators), generators)
        return forms

    def _spelled(self, root: Node, expansion: Expansion, generators: Generators) -> Iterator[_Form]:
        fully = powers_are_cheap(self._context.price)
        speller = Speller(generators, expansion.written, root.dtype, factors_fully=fully)
        has_identities = bool(generators.angles or generators.exponents)
        quotients = [expansion.quotient]
        for reduced in reductions(expansion.quotient, generators.angles) if generators.angles else ():
            quotients += [reduced] * (reduced not in quotients)
        for quotient in quotients:
            lowest = quotient.in_lowest_terms()
            cancels = lowest.below != quotient.below
            if not (
                fully or has_identities or cancels or expansion.is_reshaped or may_repeat_a_factor(lowest.top)
            ):
                continue
            scale, factors = speller.factored(lowest)
            new_sums = [k for f, k in factors.items() if k > 0 and len(f) > 1 and f not in expansion.written]
            may_open = (
                self._context.mode == "fast"
                or cancels
                or expansion.terms_cancel
                or len(quotient.top) < len(expansion.quotient.top)
                or sum(new_sums) != 1  # it factors, or it is a product of the written sums
                or _keeps_differences(expansion, generators, lowest.top)
            )
            for node in speller.forms(lowest, scale, factors) if may_open or has_identities else ():
                if node is not root and (may_open or _is_one_term(node, expansion)):
                    yield _Form(node, lowest, expansion, generators)

    def _accepted(self, part: Part, form: _Form) -> _Proposal | None:
        context, root, node = self._context, part.root, form.node
        order = walk([node], stop=form.generators.leaves)
        conditions = self._conditions(form, set(order))
        if context.mode == "fast":
            return _Proposal(node, conditions)
        if conditions and (context.unconditional or not self._domain.may_assume(root)):
            return None
        leaves = {leaf: self._facts[leaf] for leaf in form.generators.leaves}
        if not self._keeps_edges(root, form, leaves) or not checks.stays_in_range(
            node, self._uses, self._facts
        ):
            return None
        # One harmonic rounds its angle anew, which clause 1 allows, and has no difference left to protect.
        strict = not (form.generators.angles and _is_one_term(node, form.expansion))
        if not checks.is_accurate(root, node, leaves, strict=strict, non_finite=context.unconditional):
            return None
        # Where the part's own sign matters to its reader, the form's zeros and poles must be the part's.
        is_critical = root in self._critical_zeros and not self._has_one_sign(root, node)
        inverse = make("divide", (constant(1, node.dtype), node))
        near = Edges(
            [inner for inner in order if inner not in leaves] + [inverse] * is_critical, self._facts
        ).near
        divisors = [inner for inner, _ in near if inner.args and inner not in context.fixed]
        for zero in [*divisors, node, inverse] if is_critical else divisors:
            if not checks.agrees_near_zeros(root, node, zero, leaves, in_sign=is_critical):
                return None
        context.fixed.update(divisors)
        return _Proposal(node, conditions)

    def _has_one_sign(self, root: Node, form: Node) -> bool:
        """Whether the form stays on the side of zero that the reader of `root` needs."""
        return self._facts[form].least > 0 if self._critical_zeros[root] else self._facts[form].low >= 0

    def _conditions(self, form: _Form, kept: set[Node]) -> list[Node]:
        """What the form assumes by being defined in more places than the part."""
        facts, below = self._facts, form.quotient.below
        conditions = []
        for divisor, value in form.expansion.divisors.items():
            if not NON_ZERO.holds(divisor, facts) and not value.inverse(below).below.keys() <= below.keys():
                conditions.append(NON_ZERO.as_node(divisor))
        for root, radicand in form.generators.radicands.items():
            if root not in kept and not NOT_NEGATIVE.holds(radicand, facts):
                conditions.append(NOT_NEGATIVE.as_node(radicand))
        dropped = [leaf for leaf in form.generators.leaves if leaf not in kept]
        return conditions + [FINITE.as_node(leaf) for leaf in dropped if not FINITE.holds(leaf, facts)]

    def _keeps_edges(self, root: Node, form: _Form, leaves: dict[Node, Facts]) -> bool:
        """Whether the form is safe where the part meets a pole, and where the part's reader does."""
        facts, expansion = self._facts, form.expansion
        if root in self._critical_zeros and not (
            self._has_one_sign(root, form.node) or _is_one_term(form.node, expansion)
        ):
            return False
        may_vanish = [node for node in expansion.divisors if not NON_ZERO.holds(node, facts)]
        if not may_vanish or not form.quotient.below:
            return True
        # Two infinities that the part adds and then inverts, as in 1/(1/x + 1/y), would become 0/0.
        nested = [node for node, value in expansion.divisors.items() if value.below]
        within = walk((arg for node in nested for arg in node.args), stop=form.generators.values)
        absorbed = [node for node in may_vanish if node in within]
        if (
            len(absorbed) > 1
            and len(leaves) > 1
            and not checks.is_finite_at_zeros(root, form.node, absorbed, leaves)
        ):
            return False
        return self._domain.is_strict(root)


def _is_one_term(form: Node, expansion: Expansion) -> bool:
    """Whether an identity took every sum away, but for those inside functions."""
    return all(factor.op not in SUMS or factor in expansion.values for factor in _factors(form))


def _factors(product: Node) -> list[Node]:
    factors = [product]
    for node in factors:  # grows as it goes
        factors += node.args if node.op in (*_PRODUCTS, "divide") else ()
    return factors


def _keeps_differences(expansion: Expansion, generators: Generators, numerator: Polynomial) -> bool:
    """Whether expanding, with nothing cancelled, leaves the written differences their cancellation.

    A difference of two fractions may go over one denominator. The terms of a polynomial with assorted
    coefficients may be regrouped, since none of its differences is exact.
    """
    inner = [node for node in expansion.values if node not in generators.values]
    opened = {node for node in inner if node.attrs == PROTECTED}
    if not opened or (len(numerator) <= 2 and all(expansion.values[node].below for node in opened)):
        return True
    if any(node.op not in SUMS and not opened.isdisjoint(node.args) for node in inner):
        return False
    return len({abs(coefficient) for coefficient in numerator.values()}) > 2 and max(map(max, numerator)) > 1
