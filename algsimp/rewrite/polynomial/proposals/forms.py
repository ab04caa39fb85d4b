"""The forms of a part that clause 2 of the contract allows."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterator
from typing import NamedTuple

from algsimp.analysis.sums import PROTECTED, SUMS
from algsimp.ir.node import Node, walk
from algsimp.rewrite.context import Context
from algsimp.rewrite.polynomial.chains.order import powers_are_cheap
from algsimp.rewrite.polynomial.proposals.expansion import Expansion
from algsimp.rewrite.polynomial.proposals.factors import may_group, may_repeat_a_factor
from algsimp.rewrite.polynomial.proposals.generators import Generators
from algsimp.rewrite.polynomial.proposals.parts import Part
from algsimp.rewrite.polynomial.proposals.polynomials import Polynomial, TooLargeError
from algsimp.rewrite.polynomial.proposals.quotients import Quotient
from algsimp.rewrite.polynomial.proposals.spelling import Speller
from algsimp.rewrite.polynomial.proposals.trigonometric import reductions

PRODUCTS = ("multiply", "square", "negative", "power")
_TERMS_PER_FUNCTION = 4
"""A function that an identity removes pays for about this many terms, each with its products."""


class Form(NamedTuple):
    """A node that may take the place of `replaces`."""

    node: Node
    replaces: Node
    quotient: Quotient
    """The value of the part, in lowest terms."""
    expansion: Expansion
    cancels: bool
    """Whether some term or factor of the part has cancelled."""

    @property
    def generators(self) -> Generators:
        return self.expansion.generators

    @property
    def is_one_term(self) -> bool:
        """Whether it has no new sum, but for those inside functions."""
        factors = [self.node]
        for node in factors:  # grows as it goes
            factors += node.args if node.op in (*PRODUCTS, "divide") else ()
        return all(factor.op not in SUMS or factor in self.expansion.values for factor in factors)


def forms_of(part: Part, opaque: Container[Node], context: Context) -> list[Form]:
    """The part's other forms, cheaper or not. No identity is used for the variables in `opaque`."""
    root, forms = part.root, list[Form]()
    with contextlib.suppress(TooLargeError, ZeroDivisionError):
        expansion = Expansion(root, generators := Generators(part.variables, opaque))
        forms += spelled(expansion, context)
        is_in_one_angle = len(generators.angles) == 1 and len(generators.nodes) == 2
        if is_in_one_angle and expansion.divisors:  # as in sin(x)/(1 + cos(x)), which is tan(x/2)
            forms += spelled(Expansion(root, Generators(part.variables, opaque, halves=True)), context)
        elif not forms and expansion.adds_fractions:  # they may go over one denominator, their sums unopened
            closed = {
                node for node in expansion.operations if node.op in SUMS and not expansion.values[node].below
            }
            if closed:
                closed.update(part.variables)
                variables = [node for node in walk([root], stop=closed) if node in closed]
                forms += spelled(Expansion(root, Generators(variables, closed)), context)
    return forms


def opens_a_bystander(form: Form, part: Part, opaque: Container[Node]) -> bool:
    """Whether it multiplies out a polynomial difference that has no share in what cancels.

    With that difference as a variable, terms still cancel and fewer are left: `(d + x)**2 + (d - x)**2`.
    """
    if not form.cancels or form.is_one_term:
        return False
    operations, kept = form.expansion.operations, set(walk([form.node], stop=part.variables))
    multiplied = set(walk((node for node in operations if node.op in PRODUCTS), stop=part.variables)) - kept
    for node in operations:
        if node.attrs != PROTECTED or node not in multiplied or form.expansion.values[node].below:
            continue
        closed = {node, *part.variables}
        variables = [inner for inner in walk([part.root], stop=closed) if inner in closed]
        with contextlib.suppress(TooLargeError, ZeroDivisionError):
            expansion = Expansion(part.root, Generators(variables, opaque))
            least = min(quotient.terms for quotient in _equal_quotients(expansion))
            if least < form.quotient.terms and (expansion.terms_cancel or least < expansion.quotient.terms):
                return True
    return False


def spelled(expansion: Expansion, context: Context) -> Iterator[Form]:
    """The forms of one expansion that might gain, and that open no difference which must stay."""
    root, generators, written = expansion.root, expansion.generators, expansion.quotient
    fully = powers_are_cheap(context.price)
    for quotient in _equal_quotients(expansion):
        lowest = quotient.in_lowest_terms()
        loses_a_factor = lowest.below != quotient.below
        if not (
            fully or loses_a_factor or _may_be_shorter(lowest, expansion, is_new=quotient is not written)
        ):
            continue
        speller = Speller(generators, expansion.written, root.dtype, factors_fully=fully)
        scale, factors = speller.factored(lowest)
        new_sums = [k for f, k in factors.items() if k > 0 and len(f) > 1 and f not in expansion.written]
        cancels = loses_a_factor or expansion.terms_cancel or len(quotient.top) < len(written.top)
        may_open = (
            context.mode == "fast"
            or cancels
            or sum(new_sums) != 1  # it factors, or it is a product of the written sums
            or _keeps_differences(expansion, lowest.top)
        )
        for node in speller.forms(lowest, scale, factors) if may_open or generators.has_identities else ():
            form = Form(node, root, lowest, expansion, cancels)
            if node is not root and (may_open or form.is_one_term):  # an identity took the difference away
                yield form


def _equal_quotients(expansion: Expansion) -> list[Quotient]:
    """The part's quotient, and those that the identities of roots and of angles make of it."""
    generators, written = expansion.generators, expansion.quotient
    quotients = [written]
    rooted = expansion.without_squared_roots(written) if generators.dependent else written
    if len(rooted.top) < len(written.top):
        quotients.append(rooted)
    for reduced in reductions(written, generators.angles) if generators.angles else ():
        if reduced not in quotients:
            quotients.append(reduced)
    return quotients


def _may_be_shorter(quotient: Quotient, expansion: Expansion, *, is_new: bool) -> bool:
    """A quick test of a quotient from which no factor has cancelled. `is_new` if an identity made it."""
    generators, polynomials = expansion.generators, (quotient.top, *quotient.below)
    may_differ = is_new or generators.has_identities or expansion.is_reshaped
    if not (may_differ or may_group(quotient.top) or any(map(may_repeat_a_factor, polynomials))):
        return False
    functions = sum(node not in generators.nodes for node in generators.values)
    operations = len(expansion.operations) + _TERMS_PER_FUNCTION * functions
    return sum(len(part) - 1 for part in polynomials if part not in expansion.written) <= operations


def _keeps_differences(expansion: Expansion, numerator: Polynomial) -> bool:
    """Whether expanding, with nothing cancelled, leaves the written differences their cancellation.

    A difference of two fractions may go over one denominator. The terms of a polynomial with assorted
    coefficients may be regrouped, since none of its differences is exact.
    """
    opened = {node for node in expansion.operations if node.attrs == PROTECTED}
    if not opened or (len(numerator) <= 2 and all(expansion.values[node].below for node in opened)):
        return True
    if any(node.op not in SUMS and not opened.isdisjoint(node.args) for node in expansion.operations):
        return False
    return (
        len({abs(coefficient) for coefficient in numerator.values()}) > 2 and numerator.highest_exponent > 1
    )
