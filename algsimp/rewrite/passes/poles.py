"""Finds the stable forms that would do harm, because their reader would land on a pole or outside a domain.

For a tiny x, NumPy's `1/(x - log(1 + x))` is finite only because its logarithm is inaccurate.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from algsimp.analysis.domain import Domain
from algsimp.analysis.edges import near_edges, own_edges
from algsimp.analysis.facts import FactTable
from algsimp.analysis.sums import SUMS
from algsimp.contract.accuracy import AccuracyCheck
from algsimp.ir.node import Node, make, transform, walk
from algsimp.rewrite.context import Context
from algsimp.rewrite.passes.stable import Stabiliser
from algsimp.rewrite.passes.tidy import Tidier


def _critical_operands(outputs: Sequence[Node], facts: FactTable) -> dict[Node, None]:
    """The values for which a more accurate form could take a finite result away.

    These are the operands of each sum that must not reach zero, the exponents that must stay whole, and
    whatever can round onto a pole whose infinity is made finite again, as in `exp(-1/log(1 + x))`.
    """
    order, domain = walk(outputs), Domain(outputs, facts)
    operands: list[Node] = []
    for node, edge in near_edges(order, facts):
        if math.isnan(edge):
            operands.append(node)
        elif node.op in SUMS and not edge:
            operands += node.args
    for node in order:
        for operand, edge, is_pole in own_edges(node, facts) if node.dtype.kind == "f" and node.args else ():
            is_met = is_pole and operand.args and facts[operand].low <= edge <= facts[operand].high
            if is_met and not domain.is_strict(node):
                operands.append(operand)
    return dict.fromkeys(operands)


def lands_on_a_pole(plain: Sequence[Node], stable: Sequence[Node], facts: FactTable) -> bool:
    """Whether the `stable` program is not finite at some probe where the `plain` one is."""
    if plain == stable or _critical_operands(stable, facts).keys() <= _critical_operands(plain, facts).keys():
        return False
    check = AccuracyCheck(plain, {node: facts[node] for node in walk(plain) if node.op == "input"})
    return any(map(check.turns_non_finite, plain, stable))


def with_plain_operands(outputs: Sequence[Node], context: Context) -> tuple[Node, ...]:
    """Wraps in `keep` each critical operand that has a stable form."""
    operands = list(_critical_operands(outputs, context.facts))
    plain = Tidier(context, context.facts).run(operands)
    stable = Stabiliser(context, context.facts).run(plain)
    unstable = {node for node, old, new in zip(operands, plain, stable, strict=True) if old is not new}

    def wrap(node: Node, args: tuple[Node, ...]) -> Node:
        return make("keep", (node.with_args(args),)) if node in unstable else node.with_args(args)

    return transform(outputs, wrap)
