"""Tells when a program with named extents needs another plan."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping

import numpy as np

from algsimp.analysis.facts import FactTable
from algsimp.answer import Answer
from algsimp.budget import Budget
from algsimp.contract import protect
from algsimp.contract.summation import SAFE_RUN, longest_run
from algsimp.ir.extents import AtExtents
from algsimp.ir.node import Node
from algsimp.ir.program import Program, Spec
from algsimp.options import Options
from algsimp.rewrite.context import Context
from algsimp.rewrite.cost import as_cost_model
from algsimp.rewrite.rulebook.ruleset import shipped
from algsimp.rewrite.tensor.algebra import is_elementwise

_SIGNIFICANT_BITS = 3
"""Lengths are rounded up to this many bits, so that those within a quarter of each other share the work."""


def plan_key(program: Program, extents: Mapping[str, int]) -> Hashable | None:
    """A key that is equal at all lengths for which a call would order its contractions alike.

    It is None if no choice depends on the lengths.
    """
    rounded = tuple(sorted((name, _rounded_up(length)) for name, length in extents.items()))
    return _plan(tuple(program.inputs.items()), program.outputs, rounded)


def stays_accurate(answer: Answer, extents: Mapping[str, int]) -> bool:
    """Whether the contractions that an answer for other lengths made keep clause 1 at these."""
    concrete = AtExtents(extents)
    old, new = (set(program.nodes()) for program in (answer.original, answer.program))
    allowed = max([SAFE_RUN, *(longest_run(concrete[node]) for node in old - new)])
    return all(
        longest_run(concrete[node]) <= allowed for node in new - old if node.operator.kind == "contraction"
    )


def _rounded_up(length: int) -> int:
    step = 1 << max(length.bit_length() - _SIGNIFICANT_BITS, 0)
    return -(-length // step) * step


@functools.lru_cache(maxsize=1024)
@np.errstate(all="ignore")
def _plan(
    inputs: tuple[tuple[str, Spec], ...], outputs: tuple[Node, ...], extents: tuple[tuple[str, int], ...]
) -> tuple[Node, ...] | None:
    """The program after the tensor passes at these lengths; None if they had no choice to make."""
    if is_elementwise(outputs):
        return None
    from algsimp.rewrite.tensor.passes import TensorPasses

    program, facts = Program(dict(inputs), outputs), FactTable(dict(inputs))
    context = Context("safe", shipped(), as_cost_model("kernel", dict(extents)), Budget(), facts)
    passes = TensorPasses(
        program, context, Options(cost="kernel", extents=extents, guarded=True), checks=False
    )
    marked = protect.mark_differences(passes.select(outputs), facts)
    context.fixed = protect.fixed_nodes(marked, facts)
    planned = passes.run(marked)
    return planned if passes.had_choices else None
