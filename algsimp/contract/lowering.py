"""Lowers what was read as written to plain operators, except where that could change what is promised."""

from __future__ import annotations

from algsimp.analysis.steps import pinned
from algsimp.contract.protect import keep_intended_rounding
from algsimp.contract.summation import layout_sensitive, may_fail
from algsimp.ir.node import Node, walk
from algsimp.ir.program import Program
from algsimp.ir.scalars import differs_at_infinity, is_infix
from algsimp.read.numpy import deferred
from algsimp.read.numpy.common_forms import is_weighted_average
from algsimp.read.numpy.products import is_copy, lower_calls, may_skip_zero, skips_zero


def scaling_conditions(program: Program) -> tuple[str, ...]:
    """What text and source assume if a `dot` that is lowered could skip a NaN, at a named extent of 1."""
    dots = filter(may_skip_zero, program.nodes()) if deferred.may_occur(program.outputs) else ()
    may_differ = any(map(may_fail, walk(arg for dot in dots for arg in dot.args)))
    return ("no operand of dot has just one element",) * may_differ


def lowered(program: Program, mode: str = "fast", *, for_calls: bool = False) -> Program:
    """The program with operators for its deferred calls, and ufuncs for Python's operators on scalars.

    In `fast` mode nothing stays. In the others, these do:

    - what must have NumPy's bits, which is everything in `exact` mode and what feeds a step in `safe` mode.
      Of the copies, that is only those which a sum reads;
    - a `dot` with an operand of one element, whose NaNs differ from a product's;
    - a weighted `average`, which may raise. The tensor passes lower it under a condition;
    - `for_calls`, which hold on any data: the powers of scalars that differ from the ufuncs' at an infinity.
    """
    if not (deferred.may_occur(program.outputs) or any(map(is_infix, program.nodes()))):
        return program
    kept: set[Node] = set()
    if mode != "fast":
        order = program.nodes()
        marked = order + walk(keep_intended_rounding(program.outputs)) if mode == "safe" else order
        own_bits = pinned(marked) if mode == "safe" else order
        kept = {node for node in own_bits if not is_copy(node)}
        kept.update(filter(skips_zero, order), filter(is_weighted_average, order))
        kept.update(filter(differs_at_infinity, order) if for_calls else ())
        kept |= layout_sensitive([node for node in marked if not is_copy(node)], exact=mode == "exact")
    return program.with_outputs(lower_calls(program.outputs, kept))
