"""Falls back to the plain form where a stable one is NaN or infinite and the program as written is not.

For a tiny x > 0, NumPy gives `sqrt(1 - exp(x))` as 0, while `-expm1(x)` is negative. At x = -y = 1000 it
gives `1/(y + log(1 + exp(x)))` as 0, while `y + logaddexp(0, x)` is zero.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from algsimp.analysis.domain import Domain
from algsimp.analysis.edges import Edges, near_edges, own_edges
from algsimp.analysis.facts import FactTable
from algsimp.analysis.steps import is_step
from algsimp.analysis.sums import SUMS, is_float_sum
from algsimp.ir import build
from algsimp.ir.node import Node, bits_of, count_uses, has_any, make, transform, walk
from algsimp.ir.ops.record import NOT_NEGATIVE
from algsimp.rewrite.context import Context
from algsimp.rewrite.passes import stable_patterns as patterns

_LOGARITHMS = ("log", "log2", "log10")
_ARITHMETIC = (*SUMS, "multiply", "divide", "negative", "square", "power")
_FUNCTIONS = ~bits_of((*_ARITHMETIC, "astype", "input", "constant"))
_ABSORBING = 0.125
"""Beside a literal this large, `log(1 + x)` is as accurate as `log1p(x)`, to three bits."""


def not_worth_a_fallback(outputs: Sequence[Node], facts: FactTable) -> set[Node]:
    """The logarithms whose stable forms would need a fallback and gain nothing, as in `1/(1 + log(1 + x))`.

    A function inside one may have a stable form of another kind, so only those of plain arithmetic count.
    """
    order = walk(outputs)
    sums = {
        node: term
        for node in filter(is_float_sum, order)
        for literal, term in (node.args, node.args[::-1])
        if term.op in _LOGARITHMS and abs(literal.number or 0) >= _ABSORBING
        if not has_any(term.args, _FUNCTIONS)
    }
    if not sums:
        return set()
    uses = count_uses(order, outputs)
    return {sums[node] for node, _ in near_edges(order, facts) if node in sums and uses[sums[node]] == 1}


class Fallbacks:
    """Finds the nodes of a program that need a fallback, once `stable` has been made of `written`."""

    def __init__(
        self, written: Sequence[Node], stable: Sequence[Node], images: Mapping[Node, Node], facts: FactTable
    ) -> None:
        """`images` holds what became of each node of `written`."""
        self._written, self._stable, self._facts = written, stable, facts
        self._order = walk(stable)
        live = set(self._order)
        self._images = {old: new for old, new in images.items() if new is not old and new in live}

    def added(self, context: Context, *, is_for_guard: bool) -> tuple[Node, ...]:
        """The written program with its fallbacks. With `is_for_guard`, it is what a failed guard runs.

        A guard catches what meets a pole, and what leaves a domain unless `fmax` or its like hides the NaN.
        """
        risky = self._at_risk() if context.mode == "safe" and not (context.guarded or is_for_guard) else set()
        is_checked = context.mode == "safe" and context.guarded and not is_for_guard
        domain = Domain(self._written, self._facts)

        def visit(node: Node, args: tuple[Node, ...]) -> Node:
            if is_step(node):  # it reads the values as written, even those that have a fallback elsewhere
                return node
            if node in risky:
                plain, stable = make("keep", (node,)), self._images[node]
                if context.unconditional:  # a gradient would pass through both forms, and bring a NaN
                    return plain
                return make("where", (make("isfinite", (stable,)), stable, plain))
            may_leave = node in self._images and node.args[0] in self._images and _is_finite_at_an_edge(node)
            if may_leave and not (is_checked and domain.may_assume(node)):
                args = (self._inside_domain(node, args[0]), *args[1:])
            return node.with_args(args)

        return transform(self._written, visit)

    def _inside_domain(self, reader: Node, operand: Node) -> Node:
        """The reader's new first operand, or the written one where only that is in the reader's domain."""
        start, end = NOT_NEGATIVE if reader.op == "power" else reader.operator.domain
        stable, exponent = self._images[reader.args[0]], reader.args[-1].number
        facts = self._facts[stable]
        low = 0.0 if facts.low < 0 and _signs_pair_off(stable, self._facts) else facts.low
        if (start <= low and facts.high <= end) or (exponent is not None and not exponent % 1):
            return operand
        size = stable if end == math.inf else make("absolute", (stable,))
        outside = build.apply("less", size, start) if end == math.inf else build.apply("greater", size, end)
        return build.apply("where", outside, make("keep", (reader.args[0],)), operand)

    def _at_risk(self) -> set[Node]:
        """The written nodes whose stable forms may be NaN or infinite where the program was finite."""
        at_poles, domain, risky = self._at_poles(), Domain(self._stable, self._facts), set()
        for old, new in self._images.items():
            if new in at_poles or self._needs_written_operand(old):
                risky.add(old)
            elif new.op != "where" and self._hides_a_negative_operand(old) and not domain.is_strict(new):
                risky.add(old)  # the program may recover from -inf, but not from NaN
        return risky

    def _needs_written_operand(self, node: Node) -> bool:
        """Whether a stable form feeds the exponent of a negative base, or can meet an operator's break."""
        facts, images = self._facts, self._images
        if node.op == "power":
            return node.args[1] in images and facts[node.args[0]].low < 0
        can_break = any(facts[arg].low < at for arg, at in zip(node.args, node.operator.breaks, strict=False))
        return can_break and any(arg in images for arg in node.args)

    def _hides_a_negative_operand(self, node: Node) -> bool:
        """Whether it is a logarithm whose operand can round to zero where its stable form is negative.

        So does `log(1 + x)` for a tiny negative x, and `exp(x) - exp(y)` where both round to one float.
        """
        if node.op not in _LOGARITHMS or (facts := self._facts[node.args[0]]).low >= 0:
            return False
        is_of_exponentials = [term.op for term in node.args[0].args] == ["exp", "exp"]
        return node.args[0] in self._images or facts.below == math.inf or is_of_exponentials

    def _at_poles(self) -> set[Node]:
        """The nodes of the stable program whose operand a stable form could move onto or past a pole."""
        moved, images, found = self._moved(), set(self._images.values()), set[Node]()
        readers = set(images)  # the stable forms, and all that reads them
        cancelling: set[Node] = set()  # the moved sums among those, and all that reads them
        for node in self._order if moved else ():
            if not readers.isdisjoint(node.args):
                readers.add(node)
            if (node in moved and node in readers and is_float_sum(node)) or not cancelling.isdisjoint(
                node.args
            ):
                cancelling.add(node)
            poles = own_edges(node, self._facts) if node.args and node.dtype.kind == "f" else ()
            meets_pole = any(is_pole and edge in moved.get(x, ()) for x, edge, is_pole in poles)
            # A pole inside a rule's right side has no plain form of its own. So the whole side falls back,
            # unless the rule has stepped around the pole with a choice. No choice helps a sum that cancels.
            inherits = any(arg in found and arg not in images for arg in node.args)
            if meets_pole or (inherits and (node.op != "where" or node in images or node in cancelling)):
                found.add(node)
        return found

    def _moved(self) -> dict[Node, set[float]]:
        """The values that a stable form rounds anew, each with the edges that it may now meet or cross."""
        order, plain, anew = self._order, set(walk(self._written)), set[Node]()
        anew.update(plain.intersection(self._images.values()))  # as x is, in place of tan(arctan(x))
        for node in order:
            if node not in plain and (node.operator.rounds or not anew.isdisjoint(node.args)):
                anew.add(node)
        edges, moved = Edges(order, self._facts), dict[Node, set[float]]()
        for node, edge in edges.near:
            if node in anew:
                moved.setdefault(node, set()).add(edge)
        for node in order:
            if node in edges.critical_zeros and any(arg in moved for arg in node.args):
                moved.setdefault(node, set()).add(0.0)
        return moved


def _is_finite_at_an_edge(node: Node) -> bool:
    """Whether its first operand has a domain with a closed end, as that of `sqrt` has."""
    operator = node.operator
    ends = (end for end in operator.domain if math.isfinite(end))
    return not node.is_complex and (node.op == "power" or any(end not in operator.poles for end in ends))


def _signs_pair_off(node: Node, facts: FactTable) -> bool:
    """Whether a product is never negative because its factors change sign in pairs: `expm1(2*x)/x`."""
    unpaired: set[Node] = set()
    negative = False
    parts = [part.node for part in patterns.factors(node)]
    for part in parts:  # grows as it goes
        operator = part.operator
        if facts[part].low >= 0 or facts[part].high <= 0:
            negative ^= facts[part].low < 0
        elif operator.slope and operator.zeros == (0.0,) and len(parts) < patterns.MOST_PARTS:
            negative ^= operator.slope < 0
            parts += [inner.node for inner in patterns.factors(part.args[0])]
        else:
            unpaired ^= {part}
    return not (unpaired or negative)
