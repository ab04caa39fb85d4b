"""What is known of a node in PyTorch's graph: its type, its memory, and whether it may be rewritten."""

from __future__ import annotations

import operator
import re
from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from algsimp.ir.operators import OPERATORS, Operator
from algsimp.ir.program import Spec

DTYPES = {getattr(torch, name): np.dtype(name) for name in ("float32", "float64", "int32", "int64", "bool")}
RECORDS = {name: record for record in OPERATORS.values() for name in record.aten}
_FUSED_CALLS = re.compile("softmax|softplus|attention|gelu|(layer|batch|group|rms)_norm")
"""Operations that Inductor takes apart and may put together again, or that are stable in their own way."""
_DEPEND_ON_BITS = re.compile(r"as_strided|grid_sampler|histc|histogram|quantize|view\.dtype")
"""Operations on floats that give floats, and have no record to say that they jump or read raw memory."""


def movable_nodes(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that may be rewritten, or computed at another time."""
    return {node for node in graph.nodes if not _must_stay(node)} - readers_of_updated(graph)


def readers_of_updated(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that read a tensor which the graph updates in place."""
    updated = {storage(x) for node in graph.nodes if _updates_in_place(node) for x in _updated_operands(node)}
    return {user for node in graph.nodes if updated and storage(node) in updated for user in node.users}


def returned_storages(graph: fx.Graph) -> set[Hashable]:
    """The `storage` of each output."""
    return set(map(storage, graph.output_node().all_input_nodes))


def is_backward(node: fx.Node) -> bool:
    """Whether the node of a joint graph was traced in the backward pass."""
    return "backward" in str(node.meta.get("partitioner_tag"))


def is_view(node: fx.Node) -> bool:
    """Whether the node is one tensor that shares memory with its operand."""
    return getattr(node.target, "is_view", False) and _is_dense(node.meta.get("val"))


def _is_dense(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def record_of(node: fx.Node) -> Operator | None:
    """The record of the operator that the node computes, if there is one."""
    return RECORDS.get(name_of(node))


def name_of(node: fx.Node) -> str:
    """The name of one of PyTorch's own operations, without its overload. Empty for anything else."""
    is_own = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace in ("aten", "prims")
    return node.target.overloadpacket.__name__ if is_own else ""


def spec_of(node: fx.Node) -> Spec | None:
    """The node's shape and dtype. None unless it is a dense, non-empty tensor of a supported dtype."""
    tensor: torch.Tensor = node.meta.get("val")
    if not _is_dense(tensor) or tensor.dtype not in DTYPES:
        return None
    shape = [extent for size in tensor.shape if (extent := _extent(size))]
    return Spec(shape, DTYPES[tensor.dtype]) if len(shape) == tensor.ndim else None


def _extent(size: int | torch.SymInt) -> int | str | None:
    """A tensor's size as an extent, or None if it depends on the data.

    A symbolic size gets a name that only equal sizes share.
    """
    if isinstance(size, int):
        return size
    if size.node.hint is None:
        return None
    text = str(size)
    return int(text) if text.isdigit() else re.sub(r"\W", lambda match: f"_{ord(match[0])}_", f"n{text}")


def size_hint(size: int | torch.SymInt) -> int:
    """The value that a size or a stride had when the graph was traced, or 0 if it depends on the data."""
    return size if isinstance(size, int) else size.node.hint or 0


def storage(node: fx.Node) -> Hashable:
    """A key that is equal for nodes that share memory."""
    tensor: torch.Tensor = node.meta.get("val")
    key: Hashable = StorageWeakRef(tensor.untyped_storage()) if _is_dense(tensor) else node
    return key


def _updates_in_place(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _updated_operands(node: fx.Node) -> Sequence[fx.Node]:
    operands: list[fx.Node] = node.all_input_nodes
    return operands[:1] if name_of(node) == "copy_" else operands


def _must_stay(node: fx.Node) -> bool:
    """Whether it is part of a fused call or a checkpoint, or must stay in the forward or backward graph."""
    is_placed = "recompute" in node.meta or str(node.meta.get("partitioner_tag")).startswith("must")
    return is_placed or bool(_FUSED_CALLS.search(str(node.meta.get("original_aten"))))


def is_step(node: fx.Node) -> bool:
    """Whether the last bit of a float operand can change the result by any amount, as in `floor`."""

    def are_floats(value: object) -> list[bool]:
        return [
            isinstance(x, torch.Tensor) and x.is_floating_point() for x in tree_leaves(value) if x is not None
        ]

    name = name_of(node)
    if node.target is operator.getitem or name.startswith("sym_"):
        return False
    if not any(are_floats([operand.meta.get("val") for operand in node.all_input_nodes])):
        return False
    if not name or _DEPEND_ON_BITS.search(str(node.target)):
        return True
    if torch.Tag.nondeterministic_seeded in node.target.tags:  # a sampler compares its parameters with noise
        return True
    is_rounded = (name in RECORDS and RECORDS[name].step) or node.kwargs.get("rounding_mode") is not None
    return is_rounded or not all(are_floats(node.meta.get("val")))
