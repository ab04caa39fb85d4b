"""Lowers the calls of `dot`, `norm` and their kin, except where the mode promises NumPy's own bits."""

from __future__ import annotations

from algsimp.analysis.steps import pinned
from algsimp.contract.protect import keep_intended_rounding
from algsimp.ir.node import walk
from algsimp.ir.program import Program
from algsimp.read.numpy.products import is_deferred, lower_calls


def lowered(program: Program, mode: str = "fast") -> Program:
    """The program with its deferred calls as operators. `exact` keeps them all, and `safe` those that feed a
    step, so that the very function that was called computes them."""
    if mode == "exact" or not any(map(is_deferred, program.nodes())):
        return program
    kept = pinned(walk(keep_intended_rounding(program.outputs))) if mode == "safe" else ()
    return program.with_outputs(lower_calls(program.outputs, kept))
