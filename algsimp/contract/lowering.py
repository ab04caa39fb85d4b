"""Lowers the calls of `dot`, `norm` and their kin, except where the mode promises NumPy's own bits."""

from __future__ import annotations

from algsimp.analysis.steps import pinned
from algsimp.contract.protect import keep_intended_rounding
from algsimp.contract.summation import layout_sensitive
from algsimp.ir.node import Node, walk
from algsimp.ir.program import Program
from algsimp.ir.scalars import is_infix
from algsimp.read.numpy import deferred
from algsimp.read.numpy.products import is_copy, lower_calls, skips_zero


def lowered(program: Program, mode: str = "fast") -> Program:
    """The program with its deferred calls as operators, but for those that NumPy's bits depend on.

    These are the products, and the copies that a sum reads: all in `exact` mode, and those that feed a step
    in `safe` mode. The very function that was called then computes them. A `dot` with one element
    is kept in both modes, since its NaNs differ from a product's. Python's operators on scalars likewise
    become ufuncs.
    """
    if not (deferred.may_occur(program.outputs) or any(map(is_infix, program.nodes()))):
        return program
    kept: set[Node] = set()
    if mode != "fast":
        order = walk(keep_intended_rounding(program.outputs) if mode == "safe" else program.outputs)
        own_bits = pinned(order) if mode == "safe" else order
        kept = {node for node in own_bits if not is_copy(node)} | set(filter(skips_zero, order))
        kept |= layout_sensitive([node for node in order if not is_copy(node)], exact=mode == "exact")
    return program.with_outputs(lower_calls(program.outputs, kept))
