"""Reads JAX's graphs of primitives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import jax
import numpy as np
from jax.extend import core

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
from algsimp.ir.operators import OPERATORS
from algsimp.ir.program import Spec

Atom: TypeAlias = "core.Var | core.Literal"
"""An operand or an output of a jaxpr."""

_DTYPES = (*lowered.FLOATS, np.dtype(np.int32), np.dtype(np.int64), np.dtype(bool))
_RECORDS = {record.jax: record for record in OPERATORS.values() if record.jax}
_DEPEND_ON_BITS = (
    "bitcast_convert_type",
    "ffi_call",
    "io_callback",
    "pure_callback",
    "reduce_precision",
    "sort",
)
"""Primitives on floats that may give floats, and have no record to say that they jump."""
HIGHEST = (jax.lax.Precision.HIGHEST,) * 2


def read_graph(equations: Sequence[core.JaxprEqn], outputs: Sequence[Atom]) -> Graph[core.Var]:
    """The body of a jaxpr in the form that both front ends share."""
    operations = [
        Operation(variables(x.invars), x.outvars, functools.partial(_read, x), _step_operands(x))
        for x in equations
    ]
    return Graph(operations, variables(outputs), lambda variable: spec_of(variable.aval))


def variables(atoms: Sequence[Atom]) -> list[core.Var]:
    """The atoms that are not literals."""
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def nested(equations: Sequence[core.JaxprEqn]) -> Iterator[core.JaxprEqn]:
    """The equations, and those of the functions, branches and loops that they hold."""
    pending, seen = list(equations), set()
    while pending:
        yield (equation := pending.pop())
        for inner in core.jaxprs_in_params(equation.params):
            if inner not in seen:
                seen.add(inner)
                pending += inner.eqns


@functools.lru_cache(maxsize=1024)
def spec_of(aval: jax.core.AbstractValue) -> Spec | None:
    """The shape and dtype of a JAX abstract value, or None if the IR cannot hold it.

    That includes an array that is sharded over devices, which JAX must track itself.
    """
    if not isinstance(aval, jax.core.ShapedArray) or aval.dtype not in _DTYPES:
        return None
    if any(aval.sharding.spec) or aval.sharding.mesh.manual_axes:
        return None
    return Spec(aval.shape, aval.dtype) if all(type(n) is int and n for n in aval.shape) else None


def is_elementwise(equation: core.JaxprEqn) -> bool:
    """Whether XLA can compute it inside the loop of whatever reads it."""
    name = equation.primitive.name
    if name in _RECORDS:
        return _RECORDS[name].kind in ("elementwise", "layout")
    return name in _READERS and name != "dot_general"


def _step_operands(equation: core.JaxprEqn) -> list[core.Var]:
    """The operands that feed a step, in the equation itself or in the code that it holds."""
    if equation.primitive.name != "jit":
        return variables(equation.invars) if any(map(_is_step, nested([equation]))) else []
    body = equation.params["jaxpr"].jaxpr
    sources = read_graph(body.eqns, body.outvars).step_sources()
    return variables([x for x, inner in zip(equation.invars, body.invars, strict=True) if inner in sources])


def _is_step(equation: core.JaxprEqn) -> bool:
    """Whether the last bit of a float operand can change the result by any amount, as in `floor`."""

    def are_floats(atoms: Sequence[Atom]) -> list[bool]:
        return [jax.dtypes.issubdtype(getattr(x.aval, "dtype", bool), np.inexact) for x in atoms]

    name = equation.primitive.name
    if not any(are_floats(equation.invars)) or any(core.jaxprs_in_params(equation.params)):
        return False
    if name == "ne" and equation.invars[0] is equation.invars[1]:  # a test for NaN, which no rewrite hides
        return False
    return (
        name in _DEPEND_ON_BITS
        or (name in _RECORDS and _RECORDS[name].step)
        or not all(are_floats(equation.outvars))
    )


def _read(equation: core.JaxprEqn, node_of: Callable[[core.Var], Node]) -> list[Node]:
    name = equation.primitive.name
    if equation.effects or equation.ctx.compute_type or equation.ctx.xla_metadata:
        raise UnreadableError
    if name == "jit":
        results = _read_call(equation, _nodes(equation.invars, node_of))
        if [Spec(x.shape, x.dtype) for x in results] != [spec_of(x.aval) for x in equation.outvars]:
            raise UnreadableError
        return results
    reader, result = _READERS.get(name), spec_of(equation.outvars[0].aval) if equation.outvars else None
    if reader is None or result is None:
        raise UnreadableError
    given = {key: value for key, value in equation.params.items() if value is not None}
    return [read_with(reader, result, _nodes(equation.invars, node_of), given)]


def _nodes(atoms: Sequence[Atom], node_of: Callable[[core.Var], Node]) -> list[Node]:
    if any(isinstance(x, core.Literal) and (x.aval.shape or spec_of(x.aval) is None) for x in atoms):
        raise UnreadableError
    return [constant(x.val, x.aval.dtype) if isinstance(x, core.Literal) else node_of(x) for x in atoms]


def _read_call(equation: core.JaxprEqn, args: Sequence[Node]) -> list[Node]:
    """Inlines a jitted function, provided that all of it is readable and it sets no sharding or layout."""
    params, body = equation.params, equation.params["jaxpr"]
    shardings = (*params["in_shardings"], *params["out_shardings"])
    if any(isinstance(x, jax.sharding.Sharding) for x in shardings) or any(
        (*params["in_layouts"], *params["out_layouts"])
    ):
        raise UnreadableError
    if params["name"] in _LINEAR_ALGEBRA:
        function, read = _LINEAR_ALGEBRA[params["name"]]
        if _is_call_of(function, equation):
            return [read(*args)]
    if body.consts or params["compiler_options_kvs"]:
        raise UnreadableError
    nodes = dict(zip(body.jaxpr.invars, args, strict=True))
    for inner in body.jaxpr.eqns:
        nodes.update(zip(inner.outvars, _read(inner, nodes.__getitem__), strict=True))
    return _nodes(body.jaxpr.outvars, nodes.__getitem__)


def _is_call_of(function: Callable[..., jax.Array], equation: core.JaxprEqn) -> bool:
    """Whether the body is that of JAX's own function with default arguments, and not of a namesake."""
    try:
        (own,) = jax.make_jaxpr(function)(*[atom.aval for atom in equation.invars]).eqns
    except (TypeError, ValueError):
        return False
    return str(own.params.get("jaxpr")) == str(equation.params["jaxpr"])


def _diagonal(x: Node) -> Node:
    if len(x.shape) != 2 or x.shape[0] != x.shape[1]:
        raise UnreadableError
    return linalg.diagonal(x, 0, 1)


def _solve(matrix: Node, values: Node) -> Node:
    return make("solve", (matrix, lowered.converted(values, matrix.dtype)))


_LINEAR_ALGEBRA: dict[str, tuple[Callable[..., jax.Array], Callable[..., Node]]] = {
    "diagonal": (jax.numpy.diagonal, _diagonal),
    "inv": (jax.numpy.linalg.inv, lambda matrix: make("inv", (matrix,))),
    "solve": (jax.numpy.linalg.solve, _solve),
}
"""JAX's functions that are one operator here, by the name of their call."""


def _elementwise(op: str, result: Spec, *operands: Node) -> Node:
    return lowered.elementwise(op, operands, result)


def _reduce(op: str, result: Spec, x: Node, axes: Sequence[int]) -> Node:
    return build.reduce(op, x, axes)


def _add(result: Spec, left: Node, right: Node) -> Node:
    if result.dtype.kind == "i" and lowered.is_zero(right):  # the offset of a main diagonal
        return left
    return lowered.elementwise("add", (left, right), result)


def _broadcast(result: Spec, x: Node, shape: Sequence[int], broadcast_dimensions: Sequence[int]) -> Node:
    """Reads `broadcast_in_dim`, which sends each axis of `x` to any axis of the result."""
    order = sorted(range(len(x.shape)), key=broadcast_dimensions.__getitem__)
    source = lowered.unbroadcast(lowered.permuted(x, order))
    axes = sorted(broadcast_dimensions)[len(x.shape) - len(source.shape) :]
    extents = dict(zip(axes, source.shape, strict=True))
    aligned = tuple(extents.get(k, 1) for k in range(min(axes, default=len(shape)), len(shape)))
    if all(extents.get(k, 1) == extent for k, extent in enumerate(shape)):
        return lowered.reshaped(source, result.shape)
    return lowered.broadcast(lowered.reshaped(source, aligned), result.shape)


def _reshape(result: Spec, x: Node, new_sizes: Sequence[int], dimensions: Sequence[int] = ()) -> Node:
    return lowered.reshaped(lowered.permuted(x, dimensions) if dimensions else x, result.shape)


def _slice(
    result: Spec,
    x: Node,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Node:
    for axis, part in enumerate(map(slice, start_indices, limit_indices, strides or [1] * len(x.shape))):
        x = lowered.sliced(x, axis, part)
    return x


def _pad(result: Spec, x: Node, value: Node, padding_config: Sequence[Sequence[int]]) -> Node:
    if any(map(any, padding_config)):
        raise UnreadableError
    return x


def _select(result: Spec, condition: Node, *cases: Node) -> Node:
    if condition.dtype.kind != "b" or len(cases) != 2:
        raise UnreadableError
    return lowered.selected(condition, cases[1], cases[0], result)


def _dot(
    result: Spec,
    left: Node,
    right: Node,
    dimension_numbers: jax.lax.DotDimensionNumbers,
    precision: object = HIGHEST,
    preferred_element_type: object = None,
) -> Node:
    """Reads `dot_general`. One that asks for less than the highest precision is left to JAX."""
    if precision != HIGHEST or not left.dtype == right.dtype == result.dtype:
        raise UnreadableError
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    own = list(range(len(left.shape)))
    shared = dict(zip((*right_summed, *right_batch), (*left_summed, *left_batch), strict=True))
    other = [shared.get(k, len(own) + k) for k in range(len(right.shape))]
    rows, columns = ([k for k in labels if k not in shared.values()] for labels in (own, other))
    if len(left_summed) != 1 or len(columns) > 1 or (left_batch and (len(rows), len(columns)) != (1, 1)):
        return linalg.einsum([left, right], [own, other], [*left_batch, *rows, *columns], True)
    left = lowered.permuted(left, [*left_batch, *rows, *left_summed])
    right = lowered.permuted(right, [other.index(k) for k in (*left_batch, *left_summed, *columns)])
    return build.apply("matmul", left, right)


_READERS: dict[str, Reader] = {
    **record_readers(_RECORDS, _elementwise, _reduce),
    "add": _add,
    "add_any": _add,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda result, x, dimensions: lowered.reshaped(x, result.shape),
    "transpose": lambda result, x, permutation: lowered.permuted(x, permutation),
    "slice": _slice,
    "pad": _pad,
    "convert_element_type": lambda result, x, new_dtype, weak_type: lowered.converted(x, result.dtype),
    "iota": lambda result, dtype, shape, dimension: lowered.positions(result.shape, dimension, result.dtype),
    "eq": lambda result, one, other: lowered.same_position(one, other, result.shape),
    "select_n": _select,
    "integer_pow": lambda result, x, y: lowered.integer_power(x, y),
    "rsqrt": lambda result, x: build.apply("reciprocal", lowered.elementwise("sqrt", [x], result)),
    "dot_general": _dot,
}
