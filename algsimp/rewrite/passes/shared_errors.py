"""Takes back a stable form where the program needs the plain form's rounding error to cancel another.

With `t = exp(x)`, the error of `t` drops out of `(t - 1) - (t - 0.999)`, but not once the first
difference is `expm1(x)`.
"""

from __future__ import annotations

from collections.abc import Sequence

from algsimp.analysis.edges import near_edges
from algsimp.analysis.facts import FactTable
from algsimp.contract.accuracy import AccuracyCheck
from algsimp.ir.node import Node, count_uses, walk


def sources_of_shared_errors(plain: Sequence[Node], stable: Sequence[Node], facts: FactTable) -> set[Node]:
    """The rounded values that `stable` bypasses for only some of their readers, if that loses accuracy."""
    order = walk(plain)
    before = count_uses(order, plain)
    fallbacks = {node for node in walk(stable) if node.op == "keep" and node not in before}
    roots = [node for node in stable if node not in fallbacks]
    after = count_uses([node for node in walk(roots, stop=fallbacks) if node not in fallbacks], roots)
    bypassed = {node for node in order if node.args and 0 < after.get(node, 0) < before[node]}
    if not bypassed:
        return set()
    near = (x.args[0] if x.op == "negative" else x for x, _ in near_edges(walk(stable), facts))
    if at_edges := bypassed.intersection(near):
        return at_edges  # beside a pole, the other readers magnify the error more than probes can show
    check = AccuracyCheck(plain, {node: facts[node] for node in order if node.op == "input"})
    return bypassed if any(map(check.loses_digits, plain, stable)) else set()
