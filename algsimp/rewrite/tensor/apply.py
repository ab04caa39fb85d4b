"""Tries every move at every node, from the inputs up."""

from __future__ import annotations

from collections.abc import Sequence

from algsimp.ir.node import Node, count_uses, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.rulebook.fold import rebuilt
from algsimp.rewrite.tensor import matrices, parts, reductions
from algsimp.rewrite.tensor.mover import Mover

_MOVES = (
    ("order_contractions", matrices.zero_matrices),
    ("order_contractions", matrices.common_matrices),
    ("order_contractions", matrices.chain_orders),
    ("order_contractions", matrices.scales_out),
    ("order_contractions", matrices.scales_in),
    ("pull_scales", reductions.smaller_reductions),
    ("simplify_layout", parts.into_slices),
    ("simplify_layout", parts.into_pieces),
)


def moved(outputs: Sequence[Node], context: Context) -> Candidate | None:
    order = walk(outputs, stop=context.fixed)
    if all(node.operator.kind in ("leaf", "elementwise") for node in order):
        return None
    moves = [(step, move) for step, move in _MOVES if context.does(step)]
    mover, uses = Mover(context), count_uses(order, outputs)
    new: dict[Node, Node] = {}
    used = []
    for node in order:
        best = node
        if node.args and node not in context.fixed:
            best = context.settle(rebuilt(node, [new[arg] for arg in node.args]))
            regroups = node.dtype.kind in "iu" or (node.dtype.kind == "f" and context.mode != "exact")
            for step, move in moves if regroups and node not in context.as_written else ():
                before, best = (
                    best,
                    mover.best(
                        best, move, exact=step == "simplify_layout", at_a_tie=move is parts.into_pieces
                    ),
                )
                used += [step] * (best is not before)
        new[node] = best
        if uses[node] > 1 or node in context.fixed or node in context.as_written:
            mover.whole.add(best)
    return context.candidate([new[node] for node in outputs], new, (), used) if used else None
