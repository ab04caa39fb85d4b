"""Collapses long sums of sines and cosines, such as those of Lagrange's equations before they are simplified.

Such a sum has too many variables and terms for an ordinary part, but stays short if Pythagoras' identity is
applied after each product. Divisors are collapsed first, innermost first. A division by one that has become
a single term is then expanded with the sum around it, and any other division is a variable.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from algsimp.analysis.sums import PROTECTED, SUMS
from algsimp.ir.node import Node, count_uses, walk
from algsimp.rewrite.context import Context
from algsimp.rewrite.polynomial.proposals.expansion import Expansion
from algsimp.rewrite.polynomial.proposals.forms import PRODUCTS, Form, spelled
from algsimp.rewrite.polynomial.proposals.generators import Generators
from algsimp.rewrite.polynomial.proposals.magnitudes import stays_in_range
from algsimp.rewrite.polynomial.proposals.parts import Part, is_coefficient, is_rational
from algsimp.rewrite.polynomial.proposals.polynomials import Polynomial, TooLargeError
from algsimp.rewrite.polynomial.proposals.pricing import Pricer
from algsimp.rewrite.polynomial.proposals.quotients import Quotient
from algsimp.rewrite.polynomial.proposals.safety import Safety
from algsimp.rewrite.polynomial.proposals.trigonometric import without_square

_LEAST_NODES = 40
"""A shorter program is left to the ordinary parts."""
_MOST_FAILURES = 4
"""The sums of a generated program are alike. Once this many more have failed than gained, it gives up."""


class _Angles(NamedTuple):
    """The angles, as bit masks, whose sines and cosines some term of a polynomial holds."""

    sines: int = 0
    cosines: int = 0
    squared_sines: int = 0
    squared_cosines: int = 0

    def plus(self, other: _Angles) -> _Angles:
        return _Angles(*(mine | theirs for mine, theirs in zip(self, other, strict=True)))

    def times(self, other: _Angles) -> _Angles:
        return self.plus(other).plus(_Angles(0, 0, self.sines & other.sines, self.cosines & other.cosines))


def may_collapse(order: Sequence[Node]) -> bool:
    """A quick test: whether the program is long, and has both the sine and the cosine of some angle."""
    sines = {node.args for node in order if node.op == "sin"} if len(order) >= _LEAST_NODES else ()
    return bool(sines) and any(node.op == "cos" and node.args in sines for node in order)


class Collapser:
    """Finds the sums of one program that collapse. `conditions` collects what their new forms assume."""

    def __init__(
        self, outputs: Sequence[Node], order: Sequence[Node], opaque: set[Node], context: Context
    ) -> None:
        self._outputs, self._order, self._opaque, self._context = outputs, order, opaque, context
        self._safety, self._uses = Safety(outputs, context), count_uses(order, outputs)
        self._angles: dict[Node, _Angles] = {}
        self._bits: dict[Node, int] = {}
        self._variables: set[Node] = set()
        self._forms: dict[Node, Form | None] = {}
        """Each sum that has been tried, with its new form if it has one."""
        self._failures_left = _MOST_FAILURES
        self.conditions: list[Node] = []

    def short_forms(self) -> dict[Node, Node]:
        """The new form of each largest sum that collapses."""
        for node in self._order:
            self._angles[node] = self._classified(node)
        whole = {arg for node in self._order if node.op not in SUMS for arg in node.args}.union(self._outputs)
        wanted = set(self._outputs)
        for node in reversed(self._order):
            if node not in wanted:
                continue
            if node in whole and self._form(node):
                wanted.update(self._variables.intersection(walk([node], stop=self._borders(node))))
            elif node not in self._context.fixed:
                wanted.update(node.args)
        return {node: form.node for node, form in self._forms.items() if form}

    def _borders(self, root: Node) -> set[Node]:
        """Where the search for sums below a collapsed one starts again, or must not go."""
        return (self._variables | self._context.fixed) - {root}

    def _classified(self, node: Node) -> _Angles:
        """The angles of the node's polynomial. A node that is not expanded is noted as a variable."""
        if is_coefficient(node):
            return _Angles()
        if self._is_expanded(node):
            first, last = self._angles[node.args[0]], self._angles[node.args[-1]]
            if node.op in SUMS or node.op in ("negative", "divide"):
                angles = first.plus(last)
            else:
                angles = first.times(last if node.op == "multiply" else first)
            # No identity can take away a difference that lacks either the sine or the cosine of each angle.
            if node.attrs != PROTECTED or angles.sines & angles.cosines:
                return angles
        self._variables.add(node)
        if node.op not in ("sin", "cos") or node in self._opaque:
            return _Angles()
        bit = self._bits.setdefault(node.args[0], 1 << len(self._bits))
        return _Angles(sines=bit) if node.op == "sin" else _Angles(cosines=bit)

    def _is_expanded(self, node: Node) -> bool:
        """Whether it is a real sum or product, or a division by what collapses to one term."""
        if not is_rational(node) or node.dtype.kind != "f" or node in self._opaque:
            return False
        if node.op == "power":
            return bool(node.args[1].number.real > 0)
        factors = [node.args[1]] if node.op == "divide" else []
        for factor in factors:  # grows as it goes
            if factor.op in (*PRODUCTS, "divide") and factor not in self._variables:
                factors += [arg for arg in dict.fromkeys(factor.args) if arg not in factors]
        forms = [self._form(factor) for factor in factors if factor.op in SUMS]
        return all(form and len(form.quotient.top) == 1 for form in forms)

    def _form(self, root: Node) -> Form | None:
        """The short form of a sum that holds the squares of an angle's sine and cosine."""
        angles, context = self._angles[root], self._context
        if root not in self._forms and root.op in SUMS and angles.squared_sines & angles.squared_cosines:
            has_given_up = not (self._failures_left or context.budget.thorough) or context.out_of_time()
            if not has_given_up and self._safety.may_change(root):
                self._forms[root] = self._cheapest_safe_form(root)
                self._failures_left += 1 if self._forms[root] else -1
        return self._forms.get(root)

    def _cheapest_safe_form(self, root: Node) -> Form | None:
        context, inside = self._context, walk([root], stop=self._variables)
        variables = [node for node in inside if node in self._variables]
        forms: list[Form] = []
        with contextlib.suppress(TooLargeError, ZeroDivisionError):
            others = {node for node in variables if self._angles[node] == _Angles()}
            if len(inside) <= context.budget.proposals:
                expansion = _ReducedExpansion(root, Generators(variables, others))
                forms += spelled(expansion, context) if expansion.terms_cancel else ()
        # Its products count as its own: the sums that share them tend to collapse too.
        own = count_uses([node for node in inside if node not in self._variables], [root])
        pricer = Pricer(Part(root, variables), self._uses | own | dict.fromkeys(variables, 0), context)
        for form in pricer.cheaper([form for form in forms if stays_in_range(form, context)]):
            if (assumed := self._safety.conditions(form)) is not None:
                self.conditions += assumed
                return form
        return None


class _ReducedExpansion(Expansion):
    """An expansion in which no value holds the square of a cosine."""

    def _value(self, node: Node, operands: list[Quotient]) -> Quotient:
        top, below = super()._value(node, operands)
        for angle in self.generators.angles if node.op not in SUMS else ():
            top = without_square(top, angle.cosine, angle.sine)
        return Quotient(top, below) if top else Quotient(top)

    def _record(self, node: Node, value: Quotient) -> None:
        """Notes nothing, since a short polynomial may here be the value of a long sum."""

    def _inverse(self, node: Node, value: Quotient) -> Quotient:
        """A divisor of one term is noted as its variables, which makes for short conditions."""
        if len(value.top) != 1 or value.below:
            return super()._inverse(node, value)
        nodes = self.generators.nodes
        for place, degree in enumerate(value.top.degrees):
            if degree:
                self.divisors[nodes[place]] = Quotient(Polynomial.variable(place, len(nodes)))
        return value.inverse()
