"""Moves constants that rewriting folded onto the short numbers that they stand for."""

from __future__ import annotations

import math

import numpy as np

from algsimp.analysis.facts import FactTable
from algsimp.contract.protect import fixed_nodes
from algsimp.ir.node import Node, constant, transform, walk
from algsimp.ir.program import Program
from algsimp.ir.spelling.numerals import literals_of, short_form

_ULPS = 2
"""How far a constant may move, in ulps.

This is what folding a few literals loses, and no more than the contract lets each intermediate move.
"""


def with_short_constants(answer: Program, original: Program) -> Program:
    """Turns 0.30000000000000004 into 0.3, and a number next to pi/540 into that.

    The author's own constants stay, as does all that must have NumPy's bits or is a protected sum.
    """
    written = original.nodes()
    own = set(written)
    mantissas = {_mantissa(node) for node in written if isinstance(node.number, float)}
    divisors, shorter = literals_of(written), {}
    for node in answer.nodes():
        if isinstance(node.number, float) and 0.5 <= _mantissa(node) < 1 and _mantissa(node) not in mantissas:
            form = short_form(node.value.flat[0], divisors, _ULPS)
            if form is not None and (new := constant(getattr(form, "value", form), node.dtype)) is not node:
                shorter[node] = new
        elif isinstance(z := node.number, complex) and not z.real and z.imag < 0 and node not in own:
            shorter[node] = constant(-complex(0, -z.imag), node.dtype)  # as Python reads -2j
    if not shorter:
        return answer
    fixed = set(walk(fixed_nodes(answer.outputs, FactTable(answer.inputs))))

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        if node.operator.symbol in ("+", "-", "*", "/") and not node.attrs and node not in fixed:
            args = tuple(shorter.get(arg, arg) for arg in args)
        return node.with_args(args)

    with np.errstate(all="ignore"):
        return answer.with_outputs(transform(answer.outputs, visit))


def _mantissa(node: Node) -> float:
    """The magnitude of a constant's mantissa.

    It is equal for constants that differ by a sign or a power of two, which fold without rounding.
    """
    return abs(math.frexp(node.number)[0])
