"""The few rewrites that a sum near a pole allows, because they keep its sign and its zeros exactly."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from algsimp.analysis.edges import own_edges
from algsimp.analysis.facts import FactTable, limits
from algsimp.analysis.steps import pinned
from algsimp.analysis.sums import PROTECTED, is_float_sum
from algsimp.contract.protect import fixed_nodes
from algsimp.ir.node import Node, make, substitute, walk
from algsimp.ir.shapes import nominal_size
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.polynomial.chains.numbers import is_exact_scale
from algsimp.rewrite.rulebook.fold import fit, rebuilt
from algsimp.rewrite.rulebook.predicates import FINITE

_TAN_RULE = "tan_quotient"


def rewritten_near_poles(outputs: Sequence[Node], context: Context) -> Candidate | None:
    """Drops zero terms from fixed sums, and clears their fractions. New sums are added to `context.fixed`."""
    if context.mode != "safe" or context.unconditional or not context.fixed:
        return None
    frozen = set(walk(context.fixed))
    has_zeros = context.does("collect_terms") and any(node.number == 0 for node in frozen)
    has_fractions = context.does("clear_fractions") and any(map(_unit_and_fraction, context.fixed))
    if not (has_zeros or has_fractions):
        return None
    order = walk(outputs)
    exact = pinned(order).union(walk(signed_zeros(order, context)))
    inside = {arg for node in order if node in frozen for arg in node.args}
    new: dict[Node, Node] = {}
    conditions: list[Node] = []
    used: list[str] = []
    for node in order:
        if node in exact or not node.args:
            new[node] = node
            continue
        new[node] = same = rebuilt(node, [new[arg] for arg in node.args])
        if has_zeros and (shorter := _without_zero(same, conditions, context)):
            new[node] = context.settle(shorter)
            used.append("collect_terms")
        elif has_fractions and node in frozen and node not in inside and (cleared := _cleared(same, context)):
            new[node] = cleared
            used.append("clear_fractions")
    if not used:
        return None
    results = [fit(new[node], node) for node in outputs]
    context.fixed |= fixed_nodes(results, context.facts)
    return context.candidate(results, new, conditions, used)


def with_split_tangents(outputs: Sequence[Node], context: Context) -> Candidate | None:
    """Writes a fixed `tan(x)` as `sin(x)/cos(x)` where both are computed. Its sign and zeros stay."""
    tangents = [node for node in context.fixed if node.op == "tan" and node.dtype.kind == "f"]
    if context.mode != "safe" or not tangents or all(rule.name != _TAN_RULE for rule in context.rules.rules):
        return None
    order, inside = set(walk(outputs)), set(walk(arg for node in context.fixed for arg in node.args))
    parts = {
        node: (make("sin", node.args), make("cos", node.args)) for node in tangents if node not in inside
    }
    split = {node: make("divide", pair) for node, pair in parts.items() if order.issuperset((node, *pair))}
    if not split:
        return None
    results = substitute(outputs, split)
    context.fixed |= fixed_nodes(results, context.facts)
    return context.candidate(results, split, (), (_TAN_RULE,))


def signed_zeros(order: Sequence[Node], context: Context) -> Iterator[Node]:
    """The values for which the sign of a zero can decide a finite result, as in `arctan(1/x)`."""
    facts = context.facts
    for node in order:
        for operand, edge, is_pole in own_edges(node, facts) if node.args and node.dtype.kind == "f" else ():
            is_met = is_pole and not edge and facts[operand].low <= 0 <= facts[operand].high
            if is_met and operand.args and (node.op == "arctan2" or not context.domain.is_strict(node)):
                yield operand


def is_never_infinite(root: Node, facts: FactTable) -> bool:
    """Whether the node cannot be infinite, given finite inputs of usual magnitude."""
    edges = (edge for node in walk([root]) if node.args for edge in own_edges(node, facts))
    meets_pole = any(is_pole and facts[x].low <= value <= facts[x].high for x, value, is_pole in edges)
    return not meets_pole and facts[root].above < limits(root.dtype).octaves


def _without_zero(node: Node, conditions: list[Node], context: Context) -> Node | None:
    """A sum without its zero term, or a product with zero as zero. It may add to `conditions`."""
    if node.dtype.kind != "f" or not (node.op == "multiply" or is_float_sum(node)):
        return None
    for zero, other in (node.args, node.args[::-1]):
        if zero.number != 0:
            continue
        if node.op != "multiply":
            return make("negative", (other,)) if node.op == "subtract" and zero is node.args[0] else other
        if FINITE.holds(other, context.facts):
            return zero
        if context.facts[other].above < limits(node.dtype).octaves and context.domain.may_assume(node):
            conditions.append(FINITE.as_node(other))
            return zero
    return None


def _unit_and_fraction(node: Node) -> tuple[Node, Node] | None:
    """The terms of `1 + a/b` or `1 - a/b`, where `b` has fewer elements. A power of two may stand for 1."""
    for unit, fraction in (node.args, node.args[::-1]) if is_float_sum(node) else ():
        is_unit = unit.number is not None and is_exact_scale(unit.number)
        if (
            is_unit
            and fraction.op == "divide"
            and nominal_size(fraction.args[1].shape) < nominal_size(node.shape)
        ):
            return unit, fraction
    return None


def _cleared(node: Node, context: Context) -> Node | None:
    """`1 - a/b` as `(b - a)/b`. A rounded quotient is 1 only if its operands are equal."""
    if not (terms := _unit_and_fraction(node)):
        return None
    unit, fraction = terms
    top, divisor = fraction.args
    scaled = divisor if unit.number == 1 else context.settle(make("multiply", (unit, divisor)))
    if max(context.facts[part].octaves for part in (top, scaled, divisor)) >= limits(node.dtype).octaves:
        return None
    total = make(node.op, (scaled, top) if node.args[0] is unit else (top, scaled), PROTECTED)
    return make("divide", (total, divisor))
