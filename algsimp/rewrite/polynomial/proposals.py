"""SymPy's cancelled, expanded and trigonometric forms of rational parts in a few variables.

Only its sparse polynomial rings are used, under caps on size and degree, so nothing can hang. Expanding
opens written differences, so a proposal must also pass the accuracy check on exact inputs.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction
from typing import Any

from algsimp.analysis.facts import limits
from algsimp.analysis.sums import PROTECTED, SUMS
from algsimp.contract.accuracy import AccuracyCheck
from algsimp.ir.node import Node, constant, make, substitute, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.polynomial.chains.normal_forms import normal_forms
from algsimp.rewrite.rulebook.fold import fit, rebuilt
from algsimp.rewrite.rulebook.predicates import FINITE, NON_ZERO

_MOST_TERMS, _MOST_DEGREE = 60, 16
_RATIONAL = frozenset(("add", "subtract", "multiply", "divide", "negative", "square", "power"))
Polynomial = Any
Quotient = tuple[Polynomial, Counter[Polynomial]]
"""A numerator, and the denominator's factors with their powers."""


class _TooLarge(Exception):
    pass


def proposals(outputs: Sequence[Node], context: Context) -> Iterator[Candidate]:
    """The program with every part that SymPy makes cheaper."""
    if not context.does("sympy_proposals") or context.mode == "exact" or not context.budget.proposals:
        return
    order = walk(outputs, stop=context.fixed)
    found = {}
    variables_of = dict(_rational_parts(order, outputs, context))
    for root, variables in variables_of.items():
        if not context.out_of_time() and (proposal := _proposal(root, variables, context)):
            found[root] = proposal
    if not found:
        return
    new: dict[Node, Node] = {}
    conditions = []
    for node in order:
        form, assumed = found.get(node, (node, []))
        if form is not node:  # its variables may have changed too
            stop = {part: new[part] for part in variables_of[node]}
            new[node], *assumed = substitute([form, *assumed], stop)
        elif node.args and node not in context.fixed:
            new[node] = rebuilt(node, [new[arg] for arg in node.args])
        else:
            new[node] = node
        conditions += assumed
    yield context.candidate([fit(new[node], node) for node in outputs], new, conditions, ["sympy_proposals"])


def _is_rational(node: Node, context: Context) -> bool:
    if (
        node.op not in _RATIONAL
        or node.dtype.kind != "f"
        or node in context.fixed
        or node in context.as_written
    ):
        return False
    return node.op != "power" or node.args[1].number in range(-_MOST_DEGREE, _MOST_DEGREE + 1)


def _rational_parts(
    order: list[Node], outputs: Sequence[Node], context: Context
) -> Iterator[tuple[Node, list[Node]]]:
    """The largest parts in few variables where sums meet sums over the same variable."""
    most = 6 if context.budget.thorough else 3
    variables: dict[Node, frozenset[Node]] = {}
    sums: dict[Node, int] = {}
    entangled: set[Node] = set()
    roots = set(outputs)
    for node in order:
        if node.number is not None and abs(node.number) < 1e300:
            variables[node], sums[node] = frozenset(), 0
            continue
        if (
            _is_rational(node, context)
            and len(joint := frozenset().union(*map(variables.__getitem__, node.args))) <= 2 * most
            and (len(joint) <= most or sum(bool(variable.shape) for variable in joint) < most)
        ):
            variables[node] = joint
            sums[node] = min(sum(map(sums.__getitem__, node.args)) + (node.op in ("add", "subtract")), 9)
            overlap = len(joint) < sum(len(variables[arg]) for arg in node.args)
            if (
                not entangled.isdisjoint(node.args)
                or (overlap and sums[node] > 1)
                or (sums[node] and _pythagorean(joint))
            ):
                entangled.add(node)
        else:
            variables[node], sums[node] = frozenset([node]), 0
            roots.update(node.args)
    for node in order:
        if node in entangled and node in roots:
            yield node, sorted(variables[node], key=lambda variable: variable.digest)


def _pythagorean(variables: Collection[Node]) -> list[tuple[Node, Node]]:
    pairs = [(node, make("cos", node.args)) for node in variables if node.op == "sin"]
    return [pair for pair in pairs if pair[1] in variables]


def _proposal(root: Node, variables: list[Node], context: Context) -> tuple[Node, list[Node]] | None:
    """A cheaper form of `root` over the same variables, and what it assumes."""
    parts = walk([root], stop=variables)
    if len(parts) > context.budget.proposals:
        return None
    try:
        forms = _Ring(root, variables, parts, context).forms()
    except (_TooLarge, ZeroDivisionError):
        return None
    inner = dataclasses.replace(context, fixed=set(variables), paid=set(variables))
    forms = [(form, assumed) for form, assumed in forms if not (context.unconditional and assumed)]
    if not forms:
        return None

    def price(form: Node) -> float:  # a variable that goes need not be computed
        kept = walk([form], stop=variables)
        return inner.own_cost([form]) + sum(context.price(node) for node in variables if node in kept)

    before = price(_cheapest(root, inner))
    forms = sorted(
        ((_cheapest(form, inner), assumed) for form, assumed in forms), key=lambda pair: price(pair[0])
    )
    return next(
        (pair for pair in forms if price(pair[0]) < before and _is_accurate(root, pair[0], inner)), None
    )


def _is_accurate(root: Node, form: Node, context: Context) -> bool:
    if context.mode == "fast":
        return True
    parts = walk([root], stop=context.fixed)
    if any(
        context.facts[node].above > limits(root.dtype).octaves
        for node in walk([form], stop=parts)
        if node not in parts
    ):
        return False
    # A sine and its cosine are not independent, so they are computed from their angle.
    variables = context.fixed.difference(*_pythagorean(context.fixed))
    inputs = [node for node in walk([root], stop=variables) if node in variables or node.op == "input"]
    leaves = {node: context.facts[node] for node in inputs}
    return not AccuracyCheck([root], leaves, exact_inputs=True).failures(root, form).any()


def _cheapest(root: Node, context: Context) -> Node:
    forms = [c.outputs[0] for c in itertools.islice(normal_forms([root], context), 1) if not c.conditions]
    return min([root, *forms], key=lambda form: context.own_cost([form]))


@functools.cache
def _ring(count: int) -> Any:
    from sympy import QQ
    from sympy.polys.rings import PolyRing

    return PolyRing([f"v{k}" for k in range(count)], QQ)


def _without_square(polynomial: Polynomial, first: Polynomial, second: Polynomial) -> Polynomial:
    """With `first**2` replaced by `1 - second**2`."""
    ring, place = polynomial.ring, polynomial.ring.index(first)
    total = ring.zero
    for exponents, coefficient in polynomial.terms():
        squares, odd = divmod(exponents[place], 2)
        total += (
            ring({(*exponents[:place], odd, *exponents[place + 1 :]): coefficient})
            * (1 - second**2) ** squares
        )
    return total


class _Ring:
    def __init__(self, root: Node, variables: list[Node], parts: list[Node], context: Context) -> None:
        self._root, self._variables, self._context = root, variables, context
        self._ring = _ring(len(variables))
        self._written: dict[Polynomial, tuple[Node, Any]] = {}
        """Monic polynomials that the author wrote as a difference or a divisor, with that node's scale."""
        self._divisors: list[Node] = []
        self._numerators: list[Polynomial] = []
        """Short ones, which may divide a denominator."""
        self._terms_cancel = False
        self._values: dict[Node, Quotient] = {
            v: (g, Counter()) for v, g in zip(variables, self._ring.gens, strict=True)
        }
        for node in parts:
            if node not in self._values:
                numerator, below = self._values[node] = self._quotient(node)
                if (
                    len(numerator) > _MOST_TERMS
                    or max(numerator.degrees()) > _MOST_DEGREE
                    or below.total() > _MOST_DEGREE
                ):
                    raise _TooLarge
                if node.op in ("add", "subtract") and not below and len(numerator) > 1 and node is not root:
                    self._written.setdefault(numerator.monic(), (node, numerator.LC))

    def _quotient(self, node: Node) -> Quotient:
        if node.op == "constant":
            number = Fraction(str(node.value))
            return self._ring(self._ring.domain(number.numerator, number.denominator)), Counter()
        (top, below), *others = [self._values[arg] for arg in node.args]
        if node.op == "negative":
            return -top, below
        if node.op in ("square", "power"):
            exponent = 2 if node.op == "square" else int(node.args[1].number)
            if len(top) ** min(abs(exponent), 4) > 50 * _MOST_TERMS:
                raise _TooLarge
            top, below = self._inverse(node.args[0]) if exponent < 0 else (top, below)
            return top ** abs(exponent), Counter({factor: k * abs(exponent) for factor, k in below.items()})
        other, other_below = self._inverse(node.args[1]) if node.op == "divide" else others[0]
        if node.op in ("multiply", "divide"):
            return top * other, below + other_below
        common = below | other_below
        top, other = top * self._expanded(common - below), other * self._expanded(common - other_below)
        total = top + other if node.op == "add" else top - other
        self._terms_cancel |= len(total) < len(top.keys() | other.keys())
        if common and len(total) == 2:
            self._numerators.append(total.monic())
        return total, common

    def _expanded(self, factors: Counter[Polynomial]) -> Polynomial:
        product = self._ring.one
        for factor in factors.elements():
            if len(product := product * factor) > _MOST_TERMS:
                raise _TooLarge
        return product

    def _inverse(self, node: Node) -> Quotient:
        top, below = self._values[node]
        if not top:
            raise ZeroDivisionError
        self._divisors.append(node)
        rest, factors = self._split(top.monic())
        return self._expanded(below) / top.LC, factors + Counter([] if rest == 1 else [rest])

    def _split(self, polynomial: Polynomial, proper: bool = False) -> Quotient:
        """What is left of it, and the variables and written sums that divide it."""
        factors: Counter[Polynomial] = Counter()
        known = [
            factor for factor in (*self._written, *self._numerators) if not (proper and factor == polynomial)
        ]
        for factor in (*self._ring.gens, *sorted(known, key=len)) if polynomial else ():
            while len(polynomial) >= min(len(factor), 2) and all(
                map(int.__le__, factor.degrees(), polynomial.degrees())
            ):
                quotient, remainder = polynomial.div(factor)
                if remainder:
                    break
                polynomial = quotient
                factors[factor] += 1
        return polynomial, factors

    def forms(self) -> list[tuple[Node, list[Node]]]:
        """Each with what it assumes."""
        top, below = self._values[self._root]
        tops = [top]
        for pair in _pythagorean(self._variables):
            sine, cosine = (self._ring.gens[self._variables.index(node)] for node in pair)
            tops += [_without_square(tops[-1], *order) for order in ((sine, cosine), (cosine, sine))]
        return [form for top in dict.fromkeys(tops) if (form := self._form(top, below, top != tops[0]))]

    def _form(
        self, top: Polynomial, written: Counter[Polynomial], by_identity: bool
    ) -> tuple[Node, list[Node]] | None:
        below: Counter[Polynomial] = Counter()
        cancelled = not top
        for factor in written.elements():
            rest, pieces = self._split(factor, proper=True)
            left: list[Polynomial] = []
            for piece in (*pieces.elements(), *([] if rest == 1 else [rest])):
                quotient, remainder = top.div(piece)
                top, left = (top, [*left, piece]) if remainder else (quotient, left)
            whole = len(left) == pieces.total() + (rest != 1)
            below.update([factor] if whole else left)
            cancelled |= not whole
        rest, above = self._split(top)
        form = self._product([rest, *above.elements()])
        if top and below:
            form = make("divide", (form, self._product(list(below.elements()))))
        kept = set(walk([form], stop=self._variables))
        if not (cancelled or self._terms_cancel or by_identity or self._may_open(kept, top)):
            return None
        facts = self._context.facts
        risky = [
            node
            for node in self._divisors
            if not NON_ZERO.holds(node, facts) and (cancelled or node not in kept)
        ]
        dropped = [node for node in self._variables if node not in kept and not FINITE.holds(node, facts)]
        return form, [*map(NON_ZERO.as_node, risky), *map(FINITE.as_node, dropped)]

    def _may_open(self, kept: set[Node], top: Polynomial) -> bool:
        """With nothing cancelled, only the differences between a polynomial's own terms may be regrouped."""
        opened = {node for node in self._values if node.attrs == PROTECTED and node not in kept}
        multiplied = any(
            node.op not in SUMS and not opened.isdisjoint(node.args)
            for node in self._values
            if node not in self._variables
        )
        coefficients = {abs(coefficient) for coefficient in top.coeffs()}
        return not opened or (not multiplied and len(coefficients) > 2 and max(top.degrees()) > 1)

    def _product(self, factors: list[Polynomial]) -> Node:
        return functools.reduce(lambda a, b: make("multiply", (a, b)), map(self._node, factors))

    def _node(self, polynomial: Polynomial) -> Node:
        if polynomial in self._written:
            node, scale = self._written[polynomial]
            return node if scale == 1 else make("multiply", (node, self._number(1 / scale)))
        terms = [
            functools.reduce(
                lambda a, b: make("multiply", (a, b)),
                [variable for variable, k in zip(self._variables, exponents, strict=True) for _ in range(k)],
                self._number(coefficient),
            )
            for exponents, coefficient in polynomial.terms()
        ]
        return functools.reduce(lambda a, b: make("add", (a, b)), terms) if terms else self._number(0)

    def _number(self, value: Any) -> Node:
        if abs(value) > 10**300:
            raise _TooLarge
        return constant(float(value), self._root.dtype)
