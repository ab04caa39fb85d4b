"""The reference interpreter: NumPy, one operator at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from algsimp.ir import scalars, shapes
from algsimp.ir.node import Array, Node, count_uses, walk
from algsimp.ir.program import Program

Value = TypeVar("Value")


def compute(node: Node, operands: Sequence[Any], extents: Mapping[str, int] | None = None) -> Any:
    """The value of any node but an input. `extents` gives the declared names their values."""
    if node.op == "constant":
        return node.value
    if not node.attrs:
        return node.operator.evaluate(*operands)
    if scalars.is_infix(node):
        return scalars.evaluate(node, *operands)
    attrs = dict(node.attrs)
    if extents and "shape" in attrs:
        attrs["shape"] = tuple(extents.get(dim, dim) for dim in attrs["shape"])
    return node.operator.evaluate(*operands, **attrs)


def bind_extents(program: Program, arrays: Mapping[str, ArrayLike]) -> dict[str, int]:
    """The length of each named extent, as the arrays show it."""
    return {
        dim: extent
        for name, spec in program.inputs.items()
        if name in arrays and shapes.has_rank(spec.shape)
        for dim, extent in zip(spec.shape, np.shape(arrays[name]), strict=False)
        if isinstance(dim, str)
    }


def evaluate_nodes(
    roots: Iterable[Node],
    visit: Callable[[Node, list[Value]], Value],
    values: dict[Node, Value] | None = None,
    *,
    keep: bool = False,
    order: Sequence[Node] | None = None,
) -> dict[Node, Value]:
    """Gives each node under `roots` the value `visit(node, its operands' values)`, operands first.

    Nodes already in `values` are not visited, nor is what lies under them. New values are added to it, and
    it is returned. Unless `keep` is set, a new value is dropped after its last use, except for a root's.
    `order` is another order for the same nodes.
    """
    roots, values = tuple(roots), {} if values is None else values
    order = [node for node in order or walk(roots, stop=values) if node not in values]
    uses = {} if keep else count_uses(order, [root for root in roots if root not in values])
    for node in order:
        values[node] = visit(node, [values[arg] for arg in node.args])
        for arg in node.args if uses else ():
            if arg in uses:
                uses[arg] -= 1
                if not uses[arg]:
                    del values[arg]
    return values


def interpret(program: Program, arrays: Mapping[str, ArrayLike]) -> tuple[Array, ...]:
    """The outputs, without floating-point warnings. They may be views of inputs or of each other."""
    extents = bind_extents(program, arrays)

    def visit(node: Node, operands: list[Any]) -> Any:
        if node.op == "input":
            return scalars.as_passed(arrays[node.name], node.dtype)
        return compute(node, operands, extents)

    with np.errstate(all="ignore"):
        values = evaluate_nodes(program.outputs, visit)
    return tuple(np.asarray(values[output]) for output in program.outputs)
