"""Finds the stable forms that would do harm, because their reader would land on a pole or outside a domain.

For a tiny x, NumPy's `1/(x - log(1 + x))` is finite only because its logarithm is inaccurate.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from algsimp.analysis.edges import near_edges
from algsimp.analysis.facts import FactTable
from algsimp.analysis.sums import SUMS
from algsimp.contract.accuracy import AccuracyCheck
from algsimp.ir.node import Node, make, transform, walk
from algsimp.rewrite.context import Context
from algsimp.rewrite.passes.stable import Stabiliser
from algsimp.rewrite.passes.tidy import Tidier


def _critical_operands(outputs: Sequence[Node], facts: FactTable) -> dict[Node, None]:
    """The operands of each sum that must not reach zero, and the exponents that must stay whole."""
    operands: list[Node] = []
    for node, edge in near_edges(walk(outputs), facts):
        if math.isnan(edge):
            operands.append(node)
        elif node.op in SUMS and not edge:
            operands += node.args
    return dict.fromkeys(operands)


def lands_on_a_pole(plain: Sequence[Node], stable: Sequence[Node], facts: FactTable) -> bool:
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
