"""Reads PyTorch's graphs of ATen operations, as they are after Inductor's decompositions."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from algsimp.compat.compilers import lowered
from algsimp.compat.compilers.graph import (
    Graph,
    Operation,
    Reader,
    UnreadableError,
    read_with,
    record_readers,
)
from algsimp.ir import build, linalg
from algsimp.ir.node import Node, constant, make
from algsimp.ir.operators import OPERATORS, Operator
from algsimp.ir.program import Spec

_DTYPES = {getattr(torch, name): np.dtype(name) for name in ("float32", "float64", "int32", "int64", "bool")}
_RECORDS = {name: record for record in OPERATORS.values() for name in record.aten}
_FUSED_CALLS = re.compile("softmax|softplus|attention|gelu|(layer|batch|group|rms)_norm")
"""Operations that Inductor takes apart and may put together again, or that are stable in their own way."""
_DEPEND_ON_BITS = re.compile(r"as_strided|grid_sampler|histc|histogram|quantize|view\.dtype")
"""Operations on floats that give floats, and have no record to say that they jump or read raw memory."""
_MOST_MULTIPLIED = 32
"""Inductor computes smaller integer powers by multiplication."""

Scalar = bool | int | float


def read_graph(graph: fx.Graph) -> Graph[fx.Node]:
    """The graph in the form that both front ends share."""
    calls = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
    movable, operations = movable_nodes(graph), []
    for node in calls:
        read = functools.partial(_read, node) if node in movable else None
        operands = node.all_input_nodes
        operations.append(Operation(operands, [node], read, operands if _is_step(node) else ()))
    return Graph(operations, graph.output_node().all_input_nodes, functools.cache(spec_of))


def movable_nodes(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that may be rewritten."""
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
    return getattr(node.target, "is_view", False) and _is_dense(node.meta.get("val"))


def _is_dense(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def record_of(node: fx.Node) -> Operator | None:
    """The record of the operator that the node computes, if there is one."""
    return _RECORDS.get(_name(node))


def _name(node: fx.Node) -> str:
    """The name of one of PyTorch's own operations, without its overload. Empty for anything else."""
    is_own = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace in ("aten", "prims")
    return node.target.overloadpacket.__name__ if is_own else ""


def spec_of(node: fx.Node) -> Spec | None:
    """The node's shape and dtype. None unless it is a dense, non-empty tensor of a supported dtype."""
    tensor: torch.Tensor = node.meta.get("val")
    if not _is_dense(tensor) or tensor.dtype not in _DTYPES:
        return None
    shape = [extent for size in tensor.shape if (extent := _extent(size))]
    return Spec(shape, _DTYPES[tensor.dtype]) if len(shape) == tensor.ndim else None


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
    return operands[:1] if _name(node) == "copy_" else operands


def _must_stay(node: fx.Node) -> bool:
    """Whether it is part of a fused call or a checkpoint, or must stay in the forward or backward graph."""
    is_placed = "recompute" in node.meta or str(node.meta.get("partitioner_tag")).startswith("must")
    return is_placed or bool(_FUSED_CALLS.search(str(node.meta.get("original_aten"))))


def _is_step(node: fx.Node) -> bool:
    """Whether the last bit of a float operand can change the result by any amount, as in `floor`."""

    def are_floats(value: object) -> list[bool]:
        return [
            isinstance(x, torch.Tensor) and x.is_floating_point() for x in tree_leaves(value) if x is not None
        ]

    name = _name(node)
    if node.target is operator.getitem or name.startswith("sym_"):
        return False
    if not any(are_floats([operand.meta.get("val") for operand in node.all_input_nodes])):
        return False
    if not name or _DEPEND_ON_BITS.search(str(node.target)):
        return True
    if torch.Tag.nondeterministic_seeded in node.target.tags:
        return True
    is_rounded = (name in _RECORDS and _RECORDS[name].step) or node.kwargs.get("rounding_mode") is not None
    return is_rounded or not all(are_floats(node.meta.get("val")))


def _read(node: fx.Node, node_of: Callable[[fx.Node], Node]) -> list[Node]:
    if node.op == "get_attr":
        return [_stored_scalar(node)]
    reader, result = _READERS.get(_name(node)), spec_of(node)
    if reader is None or result is None:
        raise UnreadableError

    def operand(value: fx.Node) -> Node | None:
        if reader in (_reshape, _expand) and isinstance(value.meta.get("val"), torch.SymInt):
            return None  # these take their extents from the result
        read = node_of(value)
        if value.meta["val"].device != node.meta["val"].device and read.number is None:
            raise UnreadableError
        return read

    args, keywords = fx.node.map_arg((node.args, node.kwargs), operand)
    return [read_with(reader, result, args, keywords)]


def _stored_scalar(node: fx.Node) -> Node:
    """The constant for a Python number that tracing stored as a tensor attribute.

    Parameters and buffers are inputs, never attributes.
    """
    tensor: torch.Tensor = getattr(node.graph.owning_module, str(node.target), None)
    if type(tensor) is not torch.Tensor or tensor.ndim or tensor.dtype not in _DTYPES:
        raise UnreadableError
    if not all(_name(user) == "lift_fresh_copy" for user in node.users):
        raise UnreadableError
    with torch.utils._python_dispatch._disable_current_modes():
        return constant(tensor.item(), _DTYPES[tensor.dtype])


def _as_node(value: Node | Scalar, result: Spec) -> Node:
    if not isinstance(value, Node | Scalar):
        raise UnreadableError
    return value if isinstance(value, Node) else build.cast(value, result.dtype)


def _elementwise(op: str, result: Spec, *operands: Node | Scalar, alpha: Scalar = 1) -> Node:
    args = [_as_node(x, result) for x in operands]
    if alpha != 1:
        args[1] = _scaled(args[1], alpha, result)
    return lowered.elementwise(op, args, result)


def _scaled(x: Node, factor: Scalar, result: Spec) -> Node:
    return x if factor == 1 else _elementwise("multiply", Spec(x.shape, result.dtype), x, factor)


def _power(result: Spec, base: Node | Scalar, exponent: Node | Scalar) -> Node:
    if isinstance(base, Node) and isinstance(exponent, Scalar):
        if exponent % 1 == 0 and abs(exponent) < _MOST_MULTIPLIED:
            return lowered.integer_power(lowered.converted(base, result.dtype), int(exponent))
        if abs(exponent) == 0.5:
            root = _elementwise("sqrt", result, base)
            return root if exponent > 0 else _elementwise("reciprocal", result, root)
    return _elementwise("power", result, base, exponent)


def _reduce(
    op: str,
    result: Spec,
    x: Node,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Node:
    x = lowered.converted(x, result.dtype)
    axes = None if dim is None or dim == [] else dim
    return build.reduce(op, x, axes, keepdim) if x.shape else x


def _product(result: Spec, left: Node, right: Node) -> Node:
    return build.apply("matmul", left, right)


def _add_product(
    result: Spec, x: Node, left: Node, right: Node, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Node:
    if beta == 0 or alpha == 0:  # PyTorch then ignores that term's NaN
        raise UnreadableError
    return _elementwise("add", result, _scaled(x, beta, result), _product(result, left, right), alpha=alpha)


def _reshape(result: Spec, x: Node, shape_or_axes: object = None) -> Node:
    return lowered.reshaped(x, result.shape)


def _expand(result: Spec, x: Node, size: object) -> Node:
    return lowered.broadcast(x, result.shape)


def _slice(
    result: Spec, x: Node, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Node:
    return x if x.shape == result.shape else lowered.sliced(x, dim, slice(start, end, step))


def _diagonal(result: Spec, x: Node, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Node:
    if offset or x.shape[dim1] != x.shape[dim2]:
        raise UnreadableError
    return linalg.diagonal(x, dim1 % len(x.shape), dim2 % len(x.shape))


def _diagonal_scatter(result: Spec, base: Node, values: Node, offset: int = 0, *dims: int) -> Node:
    if offset or len(values.shape) != 1 or not lowered.is_zero(base):
        raise UnreadableError
    return make("diag", (values,))


def _full(result: Spec, size: object, value: Scalar, **placement: object) -> Node:
    return lowered.broadcast(_as_node(value, result), result.shape)


def _iota(result: Spec, length: int, *, start: int, step: int, **placement: object) -> Node:
    if (start, step) != (0, 1):
        raise UnreadableError
    return lowered.positions(result.shape, 0, result.dtype)


def _where(result: Spec, condition: Node, x: Node | Scalar, y: Node | Scalar) -> Node:
    return lowered.selected(condition, _as_node(x, result), _as_node(y, result), result)


def _equal(result: Spec, one: Node, other: Node | Scalar) -> Node:
    return lowered.same_position(one, _as_node(other, result), result.shape)


_READERS: dict[str, Reader] = {
    **record_readers(_RECORDS, _elementwise, _reduce),
    **dict.fromkeys(("view", "reshape", "_unsafe_view", "unsqueeze", "squeeze"), _reshape),
    **dict.fromkeys(("alias", "clone", "lift_fresh_copy"), lambda result, x, *, memory_format=None: x),
    **dict.fromkeys(("mm", "bmm"), _product),
    **dict.fromkeys(("addmm", "baddbmm"), _add_product),
    "expand": _expand,
    "permute": lambda result, x, dims: lowered.permuted(x, dims),
    "select": lambda result, x, dim, index: lowered.sliced(x, dim, index),
    "slice": _slice,
    "diagonal": _diagonal,
    "diagonal_scatter": _diagonal_scatter,
    "convert_element_type": lambda result, x, dtype: lowered.converted(x, result.dtype),
    "full": _full,
    "scalar_tensor": lambda result, value, **placement: _full(result, (), value),
    "iota": _iota,
    "eq": _equal,
    "where": _where,
    "pow": _power,
    "rsqrt": lambda result, x: _power(result, x, -0.5),
}
