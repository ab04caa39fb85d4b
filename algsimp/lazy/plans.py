"""Turns recorded nodes into programs, and judges which are worth recording and compiling."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from algsimp.contract.lowering import lowered
from algsimp.ir import build
from algsimp.ir.node import Node, constant, transform, variable
from algsimp.ir.program import Program, Spec

_ALWAYS_RECORDED = 256
"""Operations on a real array of this many elements are recorded, however large the call's arguments."""
_ARITHMETIC = ("elementwise", "reduction", "contraction")


def smallest_recorded(largest: int) -> int:
    """The size from which real arrays are worth recording, given that of a call's largest argument.

    Smaller ones are most likely tables of coefficients, or shapes.
    """
    return max(min(largest or _ALWAYS_RECORDED, _ALWAYS_RECORDED), 1)


def program_of(outputs: Sequence[Node], names: Mapping[Node, str], fixed: Mapping[Node, object]) -> Program:
    """The program that computes `outputs`.

    Its inputs are those in `names`, renamed and in that order. The inputs in `fixed` become constants.
    """

    def rename(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "input":
            return (
                constant(fixed[node], node.dtype)
                if node in fixed
                else variable(names[node], node.dtype, node.shape)
            )
        if node.op == "astype" and node.args[0] in fixed:
            return build.cast(args[0], node.dtype)
        return node.with_args(args)

    inputs = {name: Spec(node.shape, node.dtype) for node, name in names.items()}
    return Program(inputs, transform(outputs, rename))


def operations_in(outputs: Sequence[Node]) -> Sequence[Node]:
    """The nodes as the search will see them, with calls such as `np.dot` replaced by their operators."""
    return lowered(Program({}, tuple(outputs))).nodes()


def arithmetic(nodes: Sequence[Node]) -> list[Node]:
    """The nodes that do work which a kernel or a rewrite might save."""
    return [x for x in nodes if _is_arithmetic(x)]


def _is_arithmetic(node: Node) -> bool:
    is_known = node.operator.kind in _ARITHMETIC or node.op == "logsumexp"
    return is_known and not node.operator.is_call


def can_gain(outputs: Sequence[Node]) -> bool:
    """Whether compiling could beat NumPy. It cannot for a lone matrix product or a call of a library."""
    steps = [node for node in operations_in(outputs) if node.args]
    if len(steps) > 1:
        return any(not node.operator.view and not node.operator.is_call for node in steps)
    return any(node.op != "matmul" for node in arithmetic(steps))
