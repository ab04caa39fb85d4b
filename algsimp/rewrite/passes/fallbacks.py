"""Falls back to the plain form where a stable one is NaN or infinite and the program as written is not.

For a tiny x > 0, NumPy gives `sqrt(1 - exp(x))` as 0, while `-expm1(x)` is negative. At x = -y = 1000 it
gives `1/(y + log(1 + exp(x)))` as 0, while `y + logaddexp(0, x)` is zero.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set

from algsimp.analysis.domain import Domain
from algsimp.analysis.edges import Edges, own_edges
from algsimp.analysis.facts import FactTable
from algsimp.ir import build
from algsimp.ir.node import Node, make, transform, walk
from algsimp.ir.ops.record import NOT_NEGATIVE
from algsimp.rewrite.context import Context
from algsimp.rewrite.passes import stable_patterns as patterns

_LOGARITHMS = ("log", "log2", "log10")


class Fallbacks:
    def __init__(self, plain: Set[Node], written: Mapping[Node, Node], facts: FactTable) -> None:
        """`plain` holds the written program's nodes. `written` maps a new node to the one it replaces."""
        self._plain, self._written, self._facts = plain, written, facts

    def added_to(self, stable: Sequence[Node], context: Context, *, has_guard: bool) -> tuple[Node, ...]:
        """The `stable` program with its fallbacks. With `has_guard`, the guard catches what meets a pole."""
        watches_poles = context.mode == "safe" and not has_guard
        risky = self._at_poles(walk(stable)) | self._beyond_rescue(stable) if watches_poles else set()

        def visit(node: Node, args: tuple[Node, ...]) -> Node:
            if args and node.args[0] in self._written and _is_finite_at_an_edge(node):
                args = (self._inside_domain(node, args[0]), *args[1:])
            new = node.with_args(args)
            if node not in risky:
                return new
            plain = make("keep", (self._written[node],))
            if context.unconditional:  # a gradient would pass through both forms, and bring a NaN
                return plain
            return make("where", (make("isfinite", (new,)), new, plain))

        return transform(stable, visit)

    def _inside_domain(self, reader: Node, stable: Node) -> Node:
        """The `stable` operand, or the written one where only that is in the reader's domain."""
        start, end = NOT_NEGATIVE if reader.op == "power" else reader.operator.domain
        facts, exponent = self._facts[stable], reader.args[-1].number
        low = 0.0 if facts.low < 0 and _signs_pair_off(stable, self._facts) else facts.low
        if (start <= low and facts.high <= end) or (exponent is not None and not exponent % 1):
            return stable
        size = stable if end == math.inf else make("absolute", (stable,))
        outside = build.apply("less", size, start) if end == math.inf else build.apply("greater", size, end)
        return build.apply("where", outside, make("keep", (self._written[reader.args[0]],)), stable)

    def _at_poles(self, order: Sequence[Node]) -> set[Node]:
        """The nodes with a plain form whose operand a stable form could move onto or past a pole.

        The exponent of a negative base counts too, since it must stay whole.
        """
        moved = self._moved(order)
        risky: set[Node] = set()
        for node in order:
            poles = own_edges(node, self._facts) if moved and node.args and node.dtype.kind == "f" else ()
            meets_pole = any(is_pole and edge in moved.get(x, ()) for x, edge, is_pole in poles)
            meets_pole |= (
                node.op == "power" and node.args[1] in self._written and self._facts[node.args[0]].low < 0
            )
            # A pole inside a rule's right side has no plain form of its own. So the whole side falls back,
            # unless the rule has stepped around the pole with a choice.
            inherits = any(arg in risky and arg not in self._written for arg in node.args)
            if meets_pole or (inherits and (node.op != "where" or node in self._written)):
                risky.add(node)
        return risky & self._written.keys()

    def _beyond_rescue(self, stable: Sequence[Node]) -> set[Node]:
        """The logarithms that may now be NaN where they were -inf, which the program can recover from.

        NumPy's `log(1 + x)` rounds to zero for a tiny negative x, as `w*exp(x)` can for a negative w.
        """
        replaced = set(self._written.values())
        operands = {new: old.args[0] for new, old in self._written.items() if old.op in _LOGARITHMS}
        signed = [
            new
            for new, x in operands.items()
            if new.op != "where"
            and self._facts[x].low < 0
            and (x in replaced or x.operator.kind == "reduction")
        ]
        domain = Domain(stable, self._facts)
        return {node for node in signed if not domain.is_strict(node)}

    def _moved(self, order: Sequence[Node]) -> dict[Node, set[float]]:
        """The values that a stable form rounds anew, each with the edges that it may now meet or cross."""
        anew: set[Node] = set()
        for node in order:
            if node not in self._plain and (node.operator.rounds or not anew.isdisjoint(node.args)):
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
