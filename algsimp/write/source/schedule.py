"""The steps that NumPy source takes, in the order that holds the fewest arrays at once."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from algsimp.analysis.facts import FactTable
from algsimp.analysis.steps import pinned
from algsimp.contract.summation import follows_layout
from algsimp.ir.node import Node, count_uses, walk
from algsimp.ir.notation import Notation, Operand
from algsimp.ir.program import Program
from algsimp.write.source.contractions import CONTRACTIONS, outer_sums
from algsimp.write.source.vectorised import vectorised

_HOLDS = operator.attrgetter("holds")


@dataclass(slots=True)
class Step:
    """One operation of the source."""

    node: Node
    operands: Sequence[Operand]
    template: str = ""
    """A contraction's spelling."""
    needs: list[Step] = field(default_factory=list)
    """The steps of its operands, with the one that takes the most temporaries last."""
    uses: int = 0
    holds: int = 0
    """How many temporaries it takes to compute, were nothing shared: its Strahler number."""
    keeps_bits: bool = False
    """It must round as NumPy rounds it."""
    keeps_layout: bool = False
    """It feeds a sum whose bits depend on memory order, so it must lie as NumPy would lay it."""


def quickened(program: Program) -> Sequence[Node]:
    """The outputs with the forms that are quicker in NumPy, and that round differently."""
    outputs, order = program.outputs, program.nodes()
    fixed = pinned(order)
    quicker = outer_sums(order, count_uses(order, outputs), fixed)
    quicker |= vectorised(order, fixed, FactTable(program.inputs))
    return _replaced(outputs, quicker) if quicker else outputs


def schedule(outputs: Sequence[Node], notation: Notation, *, exact: bool) -> list[Step]:
    """A step for each node that the source spells, operands first."""
    order = walk(outputs)
    fixed, uses = set(order) if exact else pinned(order), count_uses(order, outputs)
    notation.may_round_differently = uses.keys() - fixed
    steps: dict[Node, Step] = {}
    for node in _with_calls(order, notation.shared_calls):
        if node.op in CONTRACTIONS and node not in fixed and (found := CONTRACTIONS[node.op](node, uses)):
            step = Step(node, found.operands, found.template)
        else:
            step = Step(node, notation.operands(node), keeps_bits=node in fixed)
        step.needs = [steps[x] for x in reversed(step.operands) if isinstance(x, Node)]
        if step.needs:
            step.needs.sort(key=_HOLDS)
            first, last = step.needs[0], step.needs[-1]
            ties = first is not last and step.needs[-2].holds == last.holds > 0
            step.holds = max(last.holds + ties, bool(node.shape))
        steps[node] = step
    for node in walk(x for reader in fixed if follows_layout(reader) for x in reader.args):
        steps[node].keeps_layout = True
    return _in_sethi_ullman_order(steps, outputs)


def _with_calls(order: Sequence[Node], shared_calls: Mapping[Node, Node]) -> Iterable[Node]:
    """`order`, with each shared call before the first of its results."""
    return dict.fromkeys(x for node in order for x in (shared_calls.get(node, node), node))


def _replaced(outputs: Sequence[Node], replacements: dict[Node, Node]) -> list[Node]:
    """`outputs` with each key replaced, inside the replacements too."""
    new: dict[Node, Node] = {}
    for old in walk(outputs):
        for node in walk([replacements.get(old, old)], stop=new):
            if node not in new:
                args = tuple(new[arg] for arg in node.args)
                new[node] = node.with_args(args)
        new[old] = new[replacements.get(old, old)]
    return [new[node] for node in outputs]


def _in_sethi_ullman_order(steps: dict[Node, Step], outputs: Sequence[Node]) -> list[Step]:
    """Orders the steps so that the operand that takes the most temporaries is computed first.

    It also counts each step's uses.
    """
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
