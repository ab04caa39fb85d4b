"""Decides whether a form may replace a part, and on what conditions."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence

from algsimp.analysis.domain import Domain
from algsimp.analysis.edges import Edges, own_edges
from algsimp.analysis.facts import Facts
from algsimp.analysis.steps import pinned
from algsimp.ir.node import Node, constant, make, walk
from algsimp.rewrite.context import Context
from algsimp.rewrite.polynomial.chains.numbers import is_exact_scale
from algsimp.rewrite.polynomial.proposals import checks
from algsimp.rewrite.polynomial.proposals.forms import Form
from algsimp.rewrite.rulebook.predicates import FINITE, NON_ZERO, NOT_NEGATIVE


class Safety:
    """Judges whether a proposed form may replace a part of one program, which computes `outputs`."""

    def __init__(self, outputs: Sequence[Node], context: Context) -> None:
        self._order, self._context, self._facts = walk(outputs), context, context.facts
        self._domain = Domain(outputs, context.facts)

    @functools.cached_property
    def _edges(self) -> Edges:
        return Edges(self._order, self._facts)

    def may_change(self, root: Node) -> bool:
        """Whether the node may be rounded anew. A fixed one may, if only its own sign and zeros matter."""
        if root not in self._context.fixed:
            return True
        at_other_edges = any(node is root and edge != 0 for node, edge in self._edges.near)
        return root in self._edges.critical_zeros and not at_other_edges and root not in pinned(self._order)

    def conditions(self, form: Form) -> list[Node] | None:
        """What the form assumes, or None if it breaks the contract. Its new divisors become fixed."""
        context, root = self._context, form.replaces
        leaves = {leaf: self._facts[leaf] for leaf in form.generators.leaves}
        order = walk([form.node], stop=leaves)
        conditions = self._assumed(form, set(order))
        if context.mode == "fast":
            return conditions
        beyond_part = walk([form.node], stop=set(walk([root], stop=leaves)))
        if any(node.op == "input" and node not in leaves for node in beyond_part):
            return None  # it reads beneath the part's leaves, where the probes have no values
        if conditions and (context.unconditional or not self._domain.may_assume(root)):
            return None
        # One harmonic rounds its angle anew, which clause 1 allows, and has no difference left to protect.
        strict = not (form.generators.angles and form.is_one_term)
        if not (
            self._keeps_infinities(form, leaves)
            and checks.is_accurate(root, form.node, leaves, strict=strict, non_finite=context.unconditional)
        ):
            return None
        divisors = self._new_divisors(form, [node for node in order if node not in leaves], leaves)
        if divisors is None:
            return None
        context.fixed.update(divisors)
        return conditions

    def _assumed(self, form: Form, kept: set[Node]) -> list[Node]:
        """The conditions that rule out where the form has a value and the part has none."""
        facts, below = self._facts, form.quotient.below
        conditions = []
        for divisor, value in form.expansion.divisors.items():
            if not NON_ZERO.holds(divisor, facts) and not value.inverse(below).below.keys() <= below.keys():
                conditions.append(NON_ZERO.as_node(divisor))
        for root, radicand in form.generators.radicands.items():
            if root not in kept and not NOT_NEGATIVE.holds(radicand, facts):
                conditions.append(NOT_NEGATIVE.as_node(radicand))
        shifted = [node for node in form.generators.nodes if node in form.generators.shifted]
        dropped = [node for node in (*shifted, *form.generators.leaves) if node not in kept]
        return conditions + [FINITE.as_node(leaf) for leaf in dropped if not FINITE.holds(leaf, facts)]

    def _keeps_infinities(self, form: Form, leaves: dict[Node, Facts]) -> bool:
        """Whether no infinity that the program makes finite again can become NaN or change its sign."""
        expansion = form.expansion
        may_vanish = [node for node in expansion.divisors if not NON_ZERO.holds(node, self._facts)]
        if not may_vanish or not form.quotient.below:
            return True
        if not self._domain.is_strict(form.replaces):
            return False
        # Two infinities that the part adds and then inverts, as in 1/(1/x + 1/y), would become 0/0.
        nested = [node for node, value in expansion.divisors.items() if value.below]
        within = walk((arg for node in nested for arg in node.args), stop=form.generators.values)
        absorbed = [node for node in may_vanish if node in within]
        if len(absorbed) < 2 or len(leaves) < 2:
            return True
        return checks.is_finite_at_zeros(form.replaces, form.node, absorbed, leaves)

    def _new_divisors(self, form: Form, order: list[Node], leaves: dict[Node, Facts]) -> list[Node] | None:
        """The form's new values that can round to a pole, or None if one does where the part is finite.

        Where the part's own zeros matter to its reader, the form's zeros and poles are tested too.
        """
        root, node = form.replaces, form.node
        is_pole = self._edges.critical_zeros.get(root)
        is_held = is_pole is not None and self._facts[node].low >= 0 and self._is_read_at_edges(root)
        is_critical = is_pole is not None and not (is_held and (not is_pole or self._facts[node].low > 0))
        if is_critical and not (is_held or form.is_one_term):
            return None
        inverse = make("divide", (constant(1, node.dtype), node))
        near = Edges([*order, inverse] if is_critical else order, self._facts).near
        divisors = [inner for inner, _ in near if inner.args and inner not in self._context.fixed]
        harm = checks.loses_value if not is_critical else checks.vanishes if is_held else checks.changes_sign
        if node.dtype.kind == "c" and (divisors or is_critical):  # zeros are sought only along the real line
            return None
        replaced = self._context.fixed.intersection(walk([root], stop=leaves)).difference(order, leaves)
        if divisors and not all(_can_be_sampled(value, leaves) for value in (*divisors, *replaced)):
            return None
        zeros = [
            make("subtract", (inner, constant(edge, inner.dtype))) if abs(edge) > 0 else inner
            for inner, edge in near
            if inner in divisors
        ]
        zeros += [node, inverse] if is_critical else []
        # Where one product underflows and another does not is a matter for the condition on their range.
        subnormals = not (is_critical and form.is_one_term and form.generators.angles)
        is_harmed = any(
            checks.harms_near_zeros(root, node, zero, leaves, harm, subnormals=subnormals) for zero in zeros
        )
        return None if is_harmed else divisors

    def _is_read_at_edges(self, root: Node) -> bool:
        """Whether its sign matters only as the operand of a root, a logarithm or a division."""
        for reader in self._edges.critical_zeros:
            if root in reader.args and reader.operator.domain[0] != 0 and reader.op != "square":
                return False
        readers = (node for node in self._order if root in node.args and node.dtype.kind == "f")
        return any(own_edges(node, self._facts) for node in readers)


def _can_be_sampled(value: Node, leaves: Container[Node]) -> bool:
    """Whether a few points show where it is zero: it has one leaf, or compares two in one rounding at most.

    Other zeros lie along a curve, where the rounding differs from point to point.
    """
    order = walk([value], stop=leaves)
    terms = [node for node in order if node.args and node is not value and node not in leaves]
    return sum(node in leaves for node in order) < 2 or all(
        node.op == "negative"
        or (node.op == "multiply" and any(x.number and is_exact_scale(x.number) for x in node.args))
        or (node.op in ("square", "divide") and all(x in leaves or x.number == 1 for x in node.args))
        for node in terms
    )
