"""Decides whether a proposed form can overflow or underflow where the part that it replaces does not."""

from __future__ import annotations

from collections.abc import Callable

from algsimp.analysis.facts import limits
from algsimp.analysis.sums import SUMS
from algsimp.ir.node import Node, walk
from algsimp.rewrite.context import Context
from algsimp.rewrite.polynomial.proposals.angles import TRIGONOMETRIC
from algsimp.rewrite.polynomial.proposals.forms import Form
from algsimp.rewrite.rulebook.predicates import USUAL, hides_underflow, keeps_overflow

_PRODUCTS = ("multiply", "divide", "square", "power")
_GROWING = ("exp", "expm1", "sinh", "cosh")


def stays_in_range(form: Form, context: Context) -> bool:
    """Whether, for inputs of usual magnitude, a new value leaves the range only if the whole form does.

    One that the program computes outside the part counts as new: it may overflow there to no harm.
    """
    if context.mode == "fast" and not form.generators.exponents:
        return True
    root, facts, leaves = form.node, context.facts, set(form.generators.leaves)
    own = leaves.union(walk([form.replaces], stop=leaves))
    order = walk([root], stop=leaves)
    new = [node for node in order if node not in own]
    resized = [node for node in new if node.op in _PRODUCTS]
    resized += form.generators.shifted.intersection(order)

    operands = {arg for node in own - leaves for arg in node.args}
    large = [node for node in new if node.op in _GROWING and node.args[0] not in operands]
    large += [node.args[0] for node in new if node.op in TRIGONOMETRIC]
    if root.dtype.itemsize == 2:  # the probes do not reach where a float16 sum overflows
        large += [node for node in new if node.op in SUMS]
    overflowing = {node for node in (*resized, *large) if node not in own and not USUAL.holds(node, facts)}
    underflowing = {node for node in resized if facts[node].below > limits(node.dtype).octaves}

    def passes_overflow(node: Node) -> bool:
        if node.op in SUMS:  # two large terms could cancel
            return any(USUAL.holds(arg, facts) for arg in node.args)
        return node.op == "multiply" and any(map(keeps_overflow, node.args))

    def passes_underflow(node: Node) -> bool:
        return node.op in SUMS or (node.op == "multiply" and any(map(hides_underflow, node.args)))

    hazards = ((overflowing, passes_overflow), (underflowing, passes_underflow))
    return all(nodes.isdisjoint(_loose(order, passes)) for nodes, passes in hazards if nodes)


def _loose(order: list[Node], passes: Callable[[Node], bool]) -> set[Node]:
    """The nodes that the last one reads through more than signs, squares and operations that `passes`."""
    loose: set[Node] = set()
    for node in reversed(order):
        if node in loose or not (node.op in ("negative", "square") or passes(node)):
            loose.update(node.args)
    return loose
