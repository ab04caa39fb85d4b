"""The search's entry to tensor algebra. An elementwise program neither runs nor imports the passes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from algsimp.ir.node import NOT_ELEMENTWISE, Node, has_any
from algsimp.ir.program import Program
from algsimp.options import Options
from algsimp.rewrite.context import Candidate, Context

if TYPE_CHECKING:
    from algsimp.rewrite.tensor.passes import TensorPasses

Outputs = tuple[Node, ...]


def is_elementwise(outputs: Outputs) -> bool:
    return not has_any(outputs, NOT_ELEMENTWISE)


class TensorAlgebra:
    """Runs the tensor passes around the elementwise search of one program."""

    def __init__(self, program: Program, context: Context, options: Options) -> None:
        self._program, self._context, self._options = program, context, options
        self._is_idle = is_elementwise(program.outputs)

    @functools.cached_property
    def _passes(self) -> TensorPasses:
        from algsimp.rewrite.tensor.passes import TensorPasses

        return TensorPasses(self._program, self._context, self._options, checks=True)

    @property
    def stabilised(self) -> bool:
        """Whether it wrote a stable form, which stays whatever it costs."""
        return not self._is_idle and "solve_systems" in self._passes.used

    def select(self, outputs: Sequence[Node]) -> Outputs:
        """Computes only what slices and diagonals read. NaN and infinities stay where they were."""
        return tuple(outputs) if self._is_idle else self._passes.select(tuple(outputs))

    def alternate(self, start: Outputs, elementwise: Callable[[Outputs], Candidate]) -> Candidate:
        """Runs tensor algebra and the `elementwise` search in turn, as each opens the way for the other."""
        if self._is_idle:
            return elementwise(start)
        context, passes = self._context, self._passes
        best = elementwise(passes.run(start))
        if (again := passes.share_overlaps(passes.run(best.outputs))) != best.outputs:
            best = best.then(context.candidate(again, {}, (), ())).then(elementwise(again))
        if not passes.used:
            return best
        conditions, used = (*passes.conditions, *best.conditions), (*passes.used, *best.used)
        return context.candidate(best.outputs, {}, conditions, used)
