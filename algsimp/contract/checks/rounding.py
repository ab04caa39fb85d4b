"""The checks that a kernel's own rounding does not move a NaN or an infinity from where NumPy has it."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence

from algsimp.analysis.edges import Edges
from algsimp.analysis.facts import FactTable
from algsimp.analysis.missing import Reach
from algsimp.analysis.sums import SUMS
from algsimp.contract.checks.check import (
    Check,
    Checks,
    nonzero,
    placed,
    range_checks,
)
from algsimp.contract.checks.hazards import domain_checks, hazard_checks, operand_bounds, routes_from
from algsimp.ir.build import apply
from algsimp.ir.node import Node
from algsimp.ir.program import Program

_NEVER_MINUS_ZERO = ("absolute", "square", "exp")
"""All their zeros are 0.0."""


def edge_checks(program: Program, inexact: Container[Node], facts: FactTable, *, reordered: bool) -> Checks:
    """The checks for a program that is right on any arrays, where `inexact` nodes may round unlike NumPy.

    A last bit can carry an operand onto a pole or over a domain's edge, where NumPy's result is finite. And
    where a sum is `reordered`, or a product is not rounded, it can overflow where NumPy's does not.
    """
    order = program.nodes()
    other_bits, other_sign = _unlike_numpy(order, inexact, facts)
    cancellations = _cancellation_hazards(filter(other_bits.__contains__, order), facts)
    hazards = {node: own for node, own in cancellations if own}
    for node in order:
        if node.operator.kind == "elementwise" and node.dtype.kind == "f" and not node.is_complex:
            divisor = node.operator.divisor
            operands = node.args if divisor is None else (node.args[divisor],)
            if (other_sign if divisor is not None or node.op == "sqrt" else other_bits).isdisjoint(operands):
                continue
            if own := [*domain_checks(node, facts)] if divisor is None else nonzero(operands[0], facts):
                hazards[node] = own
    inputs = [node for node in order if node.op == "input" and node.dtype.kind == "f"]
    routes = routes_from(inputs, hazards)
    reach = Reach(order, routes, (), facts)

    def exemptions(output: Node) -> list[Node]:
        in_place = reach.may[output] & ~routes.lost
        return [apply("invert", apply("isfinite", x)) for x in inputs if routes.bits[x] & in_place]

    checks = hazard_checks(hazards, program.outputs, 0, routes, reach, exemptions)
    return Checks(placed(checks), ("over",) * reordered, known=operand_bounds(order, FactTable({})))


def _cancellation_hazards(inexact: Iterable[Node], facts: FactTable) -> Iterator[tuple[Node, list[Check]]]:
    """The checks that a sum which may cancel is neither divided by zero nor multiplied by an infinity.

    Its last bits would then choose between NaN and an infinity.
    """
    cancelled: set[Node] = set()
    for node in (node for node in inexact if node.dtype.kind == "f"):
        if node.op in SUMS or node.operator.combiner == "add":
            if facts[node].low < 0 < facts[node].high:
                cancelled.add(node)
        elif node.op == "divide":
            if node.args[0] in cancelled:
                cancelled.add(node)
                yield node, nonzero(node.args[1], facts)
        elif not cancelled.isdisjoint(node.args) and (node.operator.keeps_zero or node.operator.linear_in):
            cancelled.add(node)
            if node.op == "multiply" or node.operator.kind == "contraction":
                factors = [x for x in node.args if x not in cancelled and x.number is None]
                yield node, [check for factor in factors for check in range_checks(factor, None)]


def _unlike_numpy(
    order: Sequence[Node], inexact: Container[Node], facts: FactTable
) -> tuple[set[Node], set[Node]]:
    """The nodes whose bits may differ from NumPy's, and those of them whose sign or zeros may too."""
    other_bits, other_sign = set[Node](), set[Node]()
    for node in order:
        if node in inexact or not other_bits.isdisjoint(node.args):
            other_bits.add(node)
            if node.op in ("multiply", "divide"):
                may_differ = not other_sign.isdisjoint(node.args)
            else:
                may_differ = facts[node].low <= 0 <= facts[node].high
            if may_differ:
                other_sign.add(node)
    return other_bits, other_sign


def signed_zero_checks(order: Sequence[Node]) -> list[Check]:
    """A maximum or a minimum must not be zero where its sign decides the side of a pole or a cut.

    Whether it is 0.0 or -0.0 depends on the order of the comparisons, which varies even in NumPy.
    """
    if not (extrema := list(filter(_may_pick_either_zero, order))):
        return []
    facts = FactTable({})
    is_critical = Edges(order, facts).critical_zeros.get
    return placed(check for node in filter(is_critical, extrema) for check in nonzero(node, facts))


def _may_pick_either_zero(node: Node) -> bool:
    if node.dtype.kind != "f":
        return False
    if node.op in ("max", "min"):
        return node.args[0].op not in _NEVER_MINUS_ZERO
    return node.op in ("fmax", "fmin") or (node.op == "clip" and any(bound.shape for bound in node.args[1:]))
