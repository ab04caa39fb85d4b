"""Makes Inductor compute each costly value once on a CPU, as the cost model assumes.

Inductor copies elementwise work into every loop that needs it: into the backward graph, into each reduction,
and into the loops over larger arrays that a row or a scalar is broadcast to. That saves memory traffic, which
suits a GPU. On a CPU, a sine or a few divisions cost more than storing the value and loading it again.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
import torch._inductor.test_operators
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from algsimp.compat.compilers.fx_nodes import (
    is_backward,
    is_view,
    movable_nodes,
    record_of,
    returned_storages,
    size_hint,
    spec_of,
    storage,
)
from algsimp.compat.compilers.lowered import FLOATS

STORE = torch.ops._inductor_test.realize.default
"""An identity whose operand Inductor writes to memory, and which the backward graph does not repeat."""
_ARITHMETIC = 0.25
"""The cost of an addition or a multiplication in registers, on the scale of the records' `kernel_cost`."""
_STORING = 6
"""The cost of storing one element and loading it again: a little more than a division."""
_BUFFER = 20_000
"""The cost of allocating a buffer and starting its loop, which is a few microseconds."""
_SMALLEST_MASK = 1024
"""Storing a bool takes several nanoseconds, so that a mask of this size costs as much as a buffer."""


class _Loop(NamedTuple):
    """A loop of Inductor's. Work with the same `_Loop` is fused, and so is done once."""

    is_backward: bool
    shape: tuple[int, ...]
    result_shape: tuple[int, ...]


def store_repeated_values(graph: fx.Graph) -> None:
    """Marks each elementwise value that is cheaper to store than to compute in all the loops that need it."""
    movable = set(filter(_is_elementwise, movable_nodes(graph)))
    floats = set(filter(_is_float_on_cpu, movable))
    returned = returned_storages(graph)
    _merge_equal(graph, {node for node in floats if storage(node) not in returned})
    loops = _loops_that_compute(graph)
    masks = [node for node in loops if node in movable and _is_saved_mask(node, loops[node])]
    compared = {operand for mask in masks for operand in mask.all_input_nodes}

    inlined: dict[fx.Node, set[fx.Node]] = {}  # the work that a loop does to get each node's value
    for node in reversed(loops):
        work = {node}.union(*[inlined.get(x, ()) for x in node.all_input_nodes])
        if node not in floats or not (node in compared or _gains_by_storing(node, work, loops)):
            inlined[node] = work
        elif storage(node) not in returned:
            _store(node, list(node.users))
        elif any(loop.is_backward for loop in loops[node]):  # the caller gets a copy, which it may change
            stored = _store(node, list(node.users))
            _store(stored, [user for user in stored.users if user.op == "output" or is_view(user)])
    for mask in masks:
        _compare_again(mask)


def _merge_equal(graph: fx.Graph, candidates: set[fx.Node]) -> None:
    """Merges equal nodes, such as the `cos(x)` of a forward pass and that in the derivative of `sin(x)`."""
    first: dict[str, fx.Node] = {}
    for node in list(filter(candidates.__contains__, graph.nodes)):
        earlier = first.setdefault(repr((node.target, node.args, node.kwargs)), node)
        if earlier is not node:
            node.replace_all_uses_with(earlier)
            graph.erase_node(node)


def _loops_that_compute(graph: fx.Graph) -> dict[fx.Node, set[_Loop]]:
    """For each node that Inductor copies into the loops of its users, those loops. Users come first."""
    loops: dict[fx.Node, set[_Loop]] = {}
    for node in reversed(graph.nodes):
        if _is_elementwise(node) or is_view(node):
            loops[node] = set().union(*[loops.get(user) or [_loop_for(node, user)] for user in node.users])
    return loops


def _loop_for(node: fx.Node, user: fx.Node) -> _Loop:
    """The loop that computes `node` for a user that is a reduction, an output or a library call."""
    record = record_of(user)
    root = user if record and record.kind == "reduction" else node
    return _Loop(is_backward(root), _shape(node), _shape(root))


def _gains_by_storing(node: fx.Node, work: Iterable[fx.Node], loops: dict[fx.Node, set[_Loop]]) -> bool:
    """Whether storing the node costs less than doing `work`, which computes it, in each of its loops."""
    shape = _shape(node)
    if all(_is_elementwise(x) and _shape(x) == shape and loops[x] == loops[node] for x in node.users):
        return False  # storing its users saves more
    size = math.prod(shape)
    repeats = sum(math.prod(loop.shape) for loop in loops[node]) - size
    return sum(map(_cost, work)) * repeats > _STORING * size + _BUFFER


def _cost(node: fx.Node) -> float:
    """The cost of computing one element."""
    record = record_of(node)
    if record is None or record.cost <= 1 or (record.name == "power" and node.args[1] in (1, 2, 3, 4)):
        return 0 if is_view(node) else _ARITHMETIC
    return record.kernel_cost or record.cost


def _store(node: fx.Node, users: Sequence[fx.Node]) -> fx.Node:
    """Puts `STORE` between a node and some of its users."""
    with node.graph.inserting_before(min(users, default=node.next)), node.meta["val"].fake_mode:
        stored = node.graph.call_function(STORE, (node,))
        stored.meta.update(val=node.meta["val"].clone(), partitioner_tag=node.meta.get("partitioner_tag"))
    for user in users:
        user.replace_input_with(node, stored)
    return stored


def _is_saved_mask(node: fx.Node, loops: Iterable[_Loop]) -> bool:
    """Whether it compares forward values, and the backward graph needs the result."""
    return (
        node.meta["val"].dtype == torch.bool
        and math.prod(_shape(node)) >= _SMALLEST_MASK
        and any(loop.is_backward for loop in loops)
        and all(_is_float_on_cpu(x) and not is_backward(x) for x in node.all_input_nodes)
    )


def _compare_again(mask: fx.Node) -> None:
    """Has a mask's operands saved in its place. Inductor's CPU code stores bools far slower than floats.

    They are saved as copies, since the caller may change an input before the backward pass.
    """
    for operand in mask.all_input_nodes:
        if operand.target is not STORE:
            _store(operand, [mask])
    mask.meta["recompute"] = CheckpointPolicy.PREFER_RECOMPUTE


def _is_elementwise(node: fx.Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) and spec_of(node) is not None


def _is_float_on_cpu(node: fx.Node) -> bool:
    spec = spec_of(node)
    return spec is not None and spec.dtype in FLOATS and node.meta["val"].is_cpu


def _shape(node: fx.Node) -> tuple[int, ...]:
    return tuple(map(size_hint, node.meta["val"].shape)) if spec_of(node) else ()
