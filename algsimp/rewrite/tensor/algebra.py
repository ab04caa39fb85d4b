"""The tensor passes of one search, in order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from algsimp.analysis.steps import is_step
from algsimp.contract.summation import is_summation
from algsimp.ir.node import Node, walk
from algsimp.ir.program import Program
from algsimp.options import Options
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.cost import total_cost
from algsimp.rewrite.tensor.index.contractor import Contractor
from algsimp.rewrite.tensor.moves import local
from algsimp.rewrite.tensor.moves.diagonals import Diagonals
from algsimp.rewrite.tensor.moves.extrema import extremum_first, shifts
from algsimp.rewrite.tensor.moves.joins import without_joins
from algsimp.rewrite.tensor.moves.overlaps import share_overlaps
from algsimp.rewrite.tensor.moves.selections import SelectionPusher, selects
from algsimp.rewrite.tensor.moves.separable import Separator
from algsimp.rewrite.tensor.moves.solves import share_factorisations, with_solves
from algsimp.rewrite.tensor.moves.transposes import share_transposes
from algsimp.rewrite.tensor.spelling import Speller
from algsimp.rewrite.tensor.timing import TimeModel

Outputs = tuple[Node, ...]

_SMALL_PROGRAM = 20_000
"""Below this cost a program's time is all in its calls, and it gets the answer that does least work."""


class TensorAlgebra:
    """Runs the tensor passes, collecting their `conditions` and the names of the steps `used`.

    With `checks` off, answers skip the accuracy check, for a caller that only wants to know the plan.
    """

    def __init__(self, program: Program, context: Context, options: Options, *, checks: bool = True) -> None:
        self._program, self._context, self._options, self._checks = program, context, options, checks
        self.conditions: list[Node] = []
        self.used: dict[str, None] = {}
        self.had_choices = False
        """Whether other extents could have led to another answer."""
        self._last: Outputs = ()

    @functools.cached_property
    def _speller(self) -> Speller:
        options, context = self._options, self._context
        is_small = (
            options.cost == "numpy" and total_cost(self._program.outputs, context.price) < _SMALL_PROGRAM
        )
        timing = TimeModel(options.cost, dict(options.extents), by_price=is_small)
        return Speller(
            timing,
            sums_are_accurate=timing.fuses and (options.guarded or options.unconditional),
            may_reshape=bool(options.extents),
            is_strict=context.mode == "safe",
        )

    @property
    def stabilised(self) -> bool:
        """Whether it wrote a stable form, which stays whatever it costs."""
        return "solve_systems" in self.used

    def select(self, outputs: Sequence[Node]) -> Outputs:
        """Computes only what slices and diagonals read. NaN and infinities stay where they were."""
        order, mode = walk(outputs), self._context.mode
        if not self._context.does("simplify_layout") or not any(selects(x) and x.args[0].args for x in order):
            return tuple(outputs)
        self.had_choices |= any(node.operator.kind == "contraction" for node in order)
        steps = [node for node in order if is_step(node) and (mode != "fast" or node.op == "keep")]
        own_bits = order if mode == "exact" else walk(steps)
        frozen = {node for node in own_bits if node.operator.rounds and node.dtype.kind in "fc"}
        frozen.update(walk(filter(is_summation, frozen)))  # its operands' layout decides the order of a sum
        return self._noted("simplify_layout", outputs, SelectionPusher(self._speller, frozen).run(outputs))

    def alternate(self, start: Outputs, elementwise: Callable[[Outputs], Candidate]) -> Candidate:
        """Tensor algebra and the `elementwise` search in turn, since each opens the way for the other."""
        context = self._context
        best = elementwise(self.run(start))
        if (again := self._share_overlaps(self.run(best.outputs))) != best.outputs:
            best = best.then(context.candidate(again, {}, (), ())).then(elementwise(again))
        if not self.used:
            return best
        return context.candidate(
            best.outputs, {}, (*self.conditions, *best.conditions), (*self.used, *best.used)
        )

    def run(self, outputs: Outputs) -> Outputs:
        """Runs every pass but `select` and the sharing of overlaps. `context.fixed` and what feeds it
        stay."""
        context, order = self._context, walk(outputs)
        if outputs == self._last or all(node.operator.kind in ("leaf", "elementwise") for node in order):
            return outputs
        ops, timing, may_assume = {node.op for node in order}, self._speller.timing, not context.unconditional
        has_products = any(node.operator.kind == "contraction" for node in order) or not ops.isdisjoint(
            ("solve", "diag")
        )
        has_slices = any(map(selects, order))
        diagonals = Diagonals(context.facts, may_assume=may_assume)
        separator = Separator(context.facts, timing, may_assume=may_assume)
        contractor = Contractor(
            self._program,
            context,
            self._options,
            self._speller,
            may_expand=not self._last,
            checks=self._checks,
        )
        extrema = _locally(functools.partial(extremum_first, context.facts))
        passes: list[tuple[bool, str, Callable[[Outputs, set[Node]], Outputs]]] = [
            ("diag" in ops, "order_contractions", _locally(diagonals.inverted)),
            ("inv" in ops, "solve_systems", with_solves),
            ("concatenate" in ops, "simplify_layout", _locally(functools.partial(without_joins, timing))),
            (
                not ops.isdisjoint(("max", "min")),
                "pull_scales",
                lambda x, frozen: extrema(x, frozen | shifts(x)),
            ),
            (not ops.isdisjoint(("exp", "exp2")), "pull_scales", separator.run),
            (
                has_products or any(map(is_summation, order)),
                "order_contractions" if has_products else "pull_scales",
                contractor.run,
            ),
            ("inv" in ops, "solve_systems", with_solves),  # for the products that were just made
            ("diag" in ops and has_slices, "order_contractions", _locally(diagonals.shifted)),
            (has_products, "order_contractions", share_transposes),
            (not ops.isdisjoint(("inv", "solve")), "order_contractions", share_factorisations),
        ]
        for applies, step, rewrite in passes:
            if applies and context.does(step):
                outputs = self._noted(step, outputs, rewrite(outputs, self._frozen(outputs)))
        self.conditions += [*diagonals.conditions, *separator.conditions, *contractor.conditions]
        self.had_choices |= contractor.had_choices
        self._last = outputs
        return outputs

    def _share_overlaps(self, outputs: Outputs) -> Outputs:
        """Shares work on overlapping slices. It runs last, as it hides common factors from the search."""
        if not self._context.does("simplify_layout") or not any(map(selects, walk(outputs))):
            return outputs
        return self._noted(
            "simplify_layout", outputs, share_overlaps(self._speller.timing, outputs, self._frozen(outputs))
        )

    def _frozen(self, outputs: Outputs) -> set[Node]:
        frozen = {*walk(self._context.fixed), *self._context.as_written}
        if not self._context.does("solve_systems"):
            frozen.update(node for node in walk(outputs) if node.op == "inv")
        if self._context.mode == "exact":
            frozen.update(node for node in walk(outputs) if node.dtype.kind not in "iu")
        return frozen

    def _noted(self, step: str, old: Sequence[Node], new: Outputs) -> Outputs:
        for before, after in zip(old, new, strict=True):
            if before is not after:
                self.used[step] = None
                if self._context.observer:
                    self._context.observer("rewrite", (step, before, after))
        return new


def _locally(rewrite: local.Rewrite) -> Callable[[Outputs, set[Node]], Outputs]:
    return functools.partial(local.rewritten, rewrite)
