"""Takes back the stable forms that could make a finite result NaN or infinite far from where they stand.

NumPy's `exp(-1/log(1 + x))` is 0 at x = -1e-20, where its logarithm rounds to zero. With `log1p` it is inf.
"""

from __future__ import annotations

from collections.abc import Sequence

from algsimp.analysis.domain import Domain
from algsimp.analysis.edges import own_edges
from algsimp.analysis.facts import FactTable
from algsimp.contract.accuracy import AccuracyCheck
from algsimp.ir.node import Node, walk
from algsimp.rewrite.context import Context
from algsimp.rewrite.passes.stable import Stabiliser
from algsimp.rewrite.passes.tidy import Tidier


def _recovered_operands(outputs: Sequence[Node], facts: FactTable) -> dict[Node, None]:
    """The values that can round onto a pole which the program recovers from."""
    order, domain = walk(outputs), Domain(outputs, facts)
    operands = []
    for node in order:
        for operand, edge, is_pole in own_edges(node, facts) if node.dtype.kind == "f" and node.args else ():
            is_met = is_pole and operand.args and facts[operand].low <= edge <= facts[operand].high
            if is_met and not domain.is_strict(node):
                operands.append(operand)
    return dict.fromkeys(operands)


def lands_on_a_pole(plain: Sequence[Node], stable: Sequence[Node], facts: FactTable) -> bool:
    """Whether the `stable` program is not finite at some probe where the `plain` one is."""
    if (
        plain == stable
        or _recovered_operands(stable, facts).keys() <= _recovered_operands(plain, facts).keys()
    ):
        return False
    check = AccuracyCheck(plain, {node: facts[node] for node in walk(plain) if node.op == "input"})
    return any(map(check.turns_non_finite, plain, stable))


def unstable_operands(outputs: Sequence[Node], context: Context) -> set[Node]:
    """The values that have a stable form and can round onto such a pole."""
    operands = list(_recovered_operands(outputs, context.facts))
    plain = Tidier(context, context.facts).run(operands)
    stable = Stabiliser(context, context.facts).run(plain)
    return {node for node, old, new in zip(operands, plain, stable, strict=True) if old is not new}
