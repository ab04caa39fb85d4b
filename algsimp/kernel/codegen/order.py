"""The order in which a loop computes its values. LLVM keeps it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from algsimp.ir.node import Node
from algsimp.kernel.partition.order import checks_early
from algsimp.kernel.schedule.graph import Value
from algsimp.kernel.schedule.phases import Nest
from algsimp.kernel.schedule.stages import is_heavy

CHAINS = 4
"""How many registers a series runs on at once. With fewer the processor waits, and more would be spilled."""


def batches(nest: Nest, size: int) -> list[list[Value]]:
    """The nest's values in the order to emit them, in batches.

    Most are alone, but up to `size` costly forms that are alike and independent share a batch.
    """
    order = checks_early(nest.body, nest.stores, lambda value: [edge.value for edge in value.operands])
    batch_of = _like_forms(nest.body, size)
    waiting, found = set(order), list[list[Value]]()
    pending = order[::-1]
    while pending:
        if (value := pending[-1]) not in waiting:
            pending.pop()
            continue
        batch = batch_of.get(value, [value])
        needed = [
            edge.value
            for member in batch
            for edge in member.operands
            if edge.value in waiting and edge not in nest.loads
        ]
        if needed:
            pending += reversed(needed)
        else:
            found.append(batch)
            waiting.difference_update(batch)
    return found


def _like_forms(body: Sequence[Value], size: int) -> dict[Value, list[Value]]:
    """The batch of each heavy form. Two are independent if equally many lie on the longest paths to them."""
    depth: dict[Value, int] = {}
    kinds = defaultdict[Hashable, list[Value]](list)
    for value in body:
        depth[value] = max([depth.get(edge.value, 0) for edge in value.operands], default=0) + is_heavy(value)
        if is_heavy(value):
            kinds[depth[value], form_name(value.node)].append(value)
    groups = [alike[k : k + size] for alike in kinds.values() for k in range(0, len(alike), size)]
    return {value: group for group in groups for value in group}


def form_name(node: Node) -> str:
    """A name that is equal for nodes with the same vector form."""
    operands = [f"{x.number}.{x.dtype}.{bool(x.shape)}" for x in node.args]
    return " ".join([node.op, *operands, *dict(node.attrs)])
