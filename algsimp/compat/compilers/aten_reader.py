"""Reads PyTorch's graphs of ATen operations, as they are after Inductor's decompositions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import torch
from torch import fx

from algsimp.compat.compilers import lowered
from algsimp.compat.compilers.fx_nodes import DTYPES, RECORDS, is_step, movable_nodes, name_of, spec_of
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
from algsimp.ir.program import Spec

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
        operations.append(Operation(operands, [node], read, operands if is_step(node) else ()))
    return Graph(operations, graph.output_node().all_input_nodes, functools.cache(spec_of))


def _read(node: fx.Node, node_of: Callable[[fx.Node], Node]) -> list[Node]:
    if node.op == "get_attr":
        return [_stored_scalar(node)]
    reader, result = _READERS.get(name_of(node)), spec_of(node)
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
    if type(tensor) is not torch.Tensor or tensor.ndim or tensor.dtype not in DTYPES:
        raise UnreadableError
    if not all(name_of(user) == "lift_fresh_copy" for user in node.users):
        raise UnreadableError
    with torch.utils._python_dispatch._disable_current_modes():
        return constant(tensor.item(), DTYPES[tensor.dtype])


def _as_node(value: Node | Scalar, result: Spec) -> Node:
    if not isinstance(value, Node | Scalar):
        raise UnreadableError
    return value if isinstance(value, Node) else build.cast(value, result.dtype)


def _elementwise(op: str, result: Spec, *operands: Node | Scalar, alpha: Scalar = 1) -> Node:
    """`alpha` scales the second operand of an addition or a subtraction."""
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
    **record_readers(RECORDS, _elementwise, _reduce),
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
