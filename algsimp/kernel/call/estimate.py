"""Estimates how long a call takes, its guard included. The weights were measured under AVX2."""

from __future__ import annotations

from collections.abc import Callable

from algsimp.contract.checks.guarded import guard_checks
from algsimp.contract.guard import Guard
from algsimp.ir.node import FLOAT64, Node, make, walk
from algsimp.ir.program import Program
from algsimp.kernel.schedule.stages import uses_divider

_DOUBLE_DIVIDER_WEIGHT, _SINGLE_DIVIDER_WEIGHT = 2.6, 1.5
"""The divider's time, as a multiple of a division's price, which assumes that other work hides some."""
_FORM_WEIGHT = 2.6
"""The same for a transcendental function, beside additions that are fused with products."""
_KNOWN_BOUNDS_WEIGHT = 0.88
"""Under a guard, most forms know their operand's range, and skip their tests for rare arguments."""
_OVERLAP = 0.75
"""The share of the quicker unit's work that is done while the slower one runs."""
_CHECK_WEIGHT = 1.5
"""A running minimum or maximum competes with products for the same ports, and takes a register."""


def kernel_time(program: Program, guard: Guard | None, cost: Callable[[Node], float]) -> float:
    """The estimated time of the fused kernel and its checks, in the units of `cost`: additions."""
    tested = [check.node for check in guard_checks(program, guard).values] if guard else []
    knows_bounds = guard is not None and guard.checks_arrays
    divider, others = 0.0, _CHECK_WEIGHT * sum(cost(make("absolute", (node,))) for node in tested)
    for node in walk([*program.outputs, *tested]):
        if uses_divider(node):
            weight = _DOUBLE_DIVIDER_WEIGHT if node.dtype == FLOAT64 else _SINGLE_DIVIDER_WEIGHT
            divider += weight * cost(node)
        elif node.operator.rounds and node.operator.kind == "elementwise":
            others += _FORM_WEIGHT * (_KNOWN_BOUNDS_WEIGHT if knows_bounds else 1) * cost(node)
        else:
            others += cost(node)
    return divider + others - _OVERLAP * min(divider, others)
