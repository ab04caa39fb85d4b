"""The steps that NumPy source takes, in the order that holds the fewest arrays at once."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

from algsimp.analysis.steps import pinned
from algsimp.ir.node import Node, count_uses, make, walk
from algsimp.ir.notation import Notation, Operand
from algsimp.write.source.contractions import contracted_sum, outer_sums
from algsimp.write.source.large_arrays import vectorised

_HOLDS = operator.attrgetter("holds")
_ORDER_MATTERS = ("sum", "mean", "prod", "matmul")


@dataclass(slots=True)
class Step:
    node: Node
    operands: Sequence[Operand]
    template: str = ""
    """A contraction's spelling."""
    needs: list[Step] = field(default_factory=list)
    """The steps of its operands, the hungriest last."""
    uses: int = 0
    holds: int = 0
    """How many temporaries it takes to compute, were nothing shared: its Strahler number."""
    keeps_layout: bool = False
    """It feeds a sum whose bits depend on memory order, so it must lie as NumPy would lay it."""


def schedule(outputs: Sequence[Node], notation: Notation, *, exact: bool) -> tuple[list[Step], list[Node]]:
    """The steps, and the nodes among them that stand for `outputs`."""
    order = walk(outputs)
    fixed, uses = set(order) if exact else pinned(order), count_uses(order, outputs)
    if lowered := outer_sums(order, uses, fixed) | vectorised(order, fixed):
        outputs = _replaced(outputs, lowered)
        order = walk(outputs)
        fixed, uses = pinned(order), count_uses(order, outputs)

    steps: dict[Node, Step] = {}
    for node in order:
        if node.op in ("sum", "mean") and node not in fixed and (faster := contracted_sum(node, uses)):
            step = Step(node, faster.operands, faster.template)
        else:
            step = Step(node, notation.operands(node))
        step.needs = [steps[x] for x in reversed(step.operands) if isinstance(x, Node)]
        if step.needs:
            step.needs.sort(key=_HOLDS)
            first, last = step.needs[0], step.needs[-1]
            ties = first is not last and step.needs[-2].holds == last.holds > 0
            step.holds = max(last.holds + ties, bool(node.shape))
        steps[node] = step
    for node in walk(x for sum_ in fixed if sum_.op in _ORDER_MATTERS for x in sum_.args):
        steps[node].keeps_layout = True
    return _hungriest_first(steps, outputs), list(outputs)


def _replaced(outputs: Sequence[Node], lowered: dict[Node, Node]) -> list[Node]:
    """`outputs` with each key of `lowered` replaced, inside the replacements too."""
    new: dict[Node, Node] = {}
    for old in walk(outputs):
        for node in walk([lowered.get(old, old)], stop=new):
            if node not in new:
                args = tuple(new[arg] for arg in node.args)
                new[node] = make(node.op, args, node.attrs) if args else node
        new[old] = new[lowered.get(old, old)]
    return [new[node] for node in outputs]


def _hungriest_first(steps: dict[Node, Step], outputs: Sequence[Node]) -> list[Step]:
    order: list[Step] = []
    stack = [(steps[node], False) for node in reversed(outputs)]
    while stack:
        step, ready = stack.pop()
        if ready:
            order.append(step)
            continue
        step.uses += 1
        if step.uses == 1:
            stack.append((step, True))
            stack += [(operand, False) for operand in step.needs]
    return order
