"""The tensor passes, in the order in which they run."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container, Iterator, Sequence

from algsimp.analysis.domain import Domain
from algsimp.analysis.edges import Edges
from algsimp.analysis.facts import FactTable
from algsimp.analysis.steps import is_step
from algsimp.contract.summation import is_summation, layout_sensitive
from algsimp.ir import build
from algsimp.ir.node import Node, walk
from algsimp.ir.program import Program
from algsimp.options import Options
from algsimp.read.numpy import common_forms, deferred
from algsimp.rewrite.context import Context
from algsimp.rewrite.cost import total_cost
from algsimp.rewrite.polynomial.near_poles import signed_zeros
from algsimp.rewrite.tensor.index.contractor import Contractor
from algsimp.rewrite.tensor.moves import local
from algsimp.rewrite.tensor.moves.columns import with_unit_axis
from algsimp.rewrite.tensor.moves.diagonals import Diagonals
from algsimp.rewrite.tensor.moves.extrema import exponent_maxima, extremum_first
from algsimp.rewrite.tensor.moves.joins import without_joins
from algsimp.rewrite.tensor.moves.overlaps import share_overlaps
from algsimp.rewrite.tensor.moves.selections import SelectionPusher, selects
from algsimp.rewrite.tensor.moves.separable import Separator
from algsimp.rewrite.tensor.moves.solves import by_kronecker_factors, share_factorisations, with_solves
from algsimp.rewrite.tensor.moves.transposes import share_transposes
from algsimp.rewrite.tensor.spelling import Speller
from algsimp.rewrite.tensor.timing import TimeModel

Outputs = tuple[Node, ...]

_SMALL_PROGRAM = 20_000
"""Below this cost a program's time is all in its calls, and it gets the answer that does least work."""


class TensorPasses:
    """Runs the tensor passes, collecting their `conditions` and the names of the steps `used`.

    With `checks` off, answers skip the accuracy check, for a caller that only wants to know the plan.
    """

    def __init__(self, program: Program, context: Context, options: Options, *, checks: bool) -> None:
        self._program, self._context, self._options, self._checks = program, context, options, checks
        self.conditions: list[Node] = []
        self.used: dict[str, None] = {}
        self.had_choices = False
        """Whether other extents could have led to another answer."""
        self._last: Outputs = ()
        is_small = options.cost == "numpy" and total_cost(program.outputs, context.price) < _SMALL_PROGRAM
        timing = TimeModel(options.cost, dict(options.extents), by_price=is_small)
        self._speller = Speller(
            timing,
            sums_are_accurate=timing.fuses and (options.guarded or options.unconditional),
            may_reshape=bool(options.extents),
            is_strict=context.mode == "safe",
        )

    def select(self, outputs: Outputs) -> Outputs:
        """Moves slices and diagonals toward the inputs."""
        order, mode = walk(outputs), self._context.mode
        if not self._context.does("simplify_layout") or not any(selects(x) and x.args[0].args for x in order):
            return outputs
        self.had_choices |= any(node.operator.kind == "contraction" for node in order)
        steps = [node for node in order if is_step(node) and (mode != "fast" or node.op == "keep")]
        own_bits = order if mode == "exact" else walk(steps)
        frozen = {*filter(_follows_strides, own_bits), *layout_sensitive(own_bits, exact=True)}
        frozen |= self._kept_inverses(order)
        return self._noted("simplify_layout", outputs, SelectionPusher(self._speller, frozen).run(outputs))

    def run(self, outputs: Outputs) -> Outputs:
        """Runs every pass but `select` and the sharing of overlaps."""
        if outputs == self._last:
            return outputs
        if deferred.may_occur(outputs) and self._context.does("order_contractions"):
            opened = local.rewritten(self._as_quotient, outputs, self._frozen(outputs))
            outputs = self._noted("order_contractions", outputs, opened)
        context, order = self._context, walk(outputs)
        ops, timing, may_assume = {node.op for node in order}, self._speller.timing, not context.unconditional
        has_products = any(x.operator.kind == "contraction" or x.op in ("solve", "diag") for x in order)
        has_systems = not ops.isdisjoint(("inv", "solve"))
        has_units = any(1 in node.shape for node in order)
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
        joins = _locally(functools.partial(without_joins, timing))
        extrema = _locally(functools.partial(extremum_first, context.facts))
        passes: list[tuple[bool, str, Callable[[Outputs, set[Node]], Outputs]]] = [
            ("diag" in ops, "order_contractions", _locally(diagonals.inverted)),
            ("inv" in ops, "solve_systems", with_solves),
            (has_systems and "reshape" in ops, "order_contractions", _locally(by_kronecker_factors)),
            *[("concatenate" in ops, "simplify_layout", joins)] * 2,  # a block matrix has joins in joins
            (
                not ops.isdisjoint(("max", "min")),
                "pull_scales",
                lambda x, frozen: extrema(x, frozen | exponent_maxima(x)),
            ),
            (not ops.isdisjoint(("exp", "exp2")), "pull_scales", separator.run),
            (
                has_products or any(map(is_summation, order)),
                "order_contractions" if has_products else "pull_scales",
                contractor.run,
            ),
            ("inv" in ops, "solve_systems", with_solves),  # for the products that were just made
            ("diag" in ops and has_slices, "order_contractions", _locally(diagonals.shifted)),
            (has_products and has_units, "order_contractions", _locally(with_unit_axis)),
            (has_products, "order_contractions", share_transposes),
            (has_systems, "order_contractions", share_factorisations),
        ]
        frozen = functools.cache(self._frozen)
        for applies, step, rewrite in passes:
            if applies and context.does(step):
                outputs = self._noted(step, outputs, rewrite(outputs, frozen(outputs)))
        self.conditions += [*diagonals.conditions, *separator.conditions, *contractor.conditions]
        self.had_choices |= contractor.had_choices
        self._last = outputs
        return outputs

    def _as_quotient(self, node: Node, intact: Container[Node]) -> Node:
        """A weighted `average` as a quotient of sums, on condition that NumPy would not have raised."""
        if not common_forms.is_weighted_average(node):
            return node
        quotient = deferred.lower(common_forms.LOWERINGS["numpy.average"], node.attr("arguments"), node.args)
        if not self._context.facts[total := quotient.args[1]].least:
            self.conditions.append(build.apply("not_equal", total, 0))
        return quotient

    def share_overlaps(self, outputs: Outputs) -> Outputs:
        """Shares work on overlapping slices. It runs last, as it hides common factors from the search."""
        if not self._context.does("simplify_layout") or not any(map(selects, walk(outputs))):
            return outputs
        return self._noted(
            "simplify_layout", outputs, share_overlaps(self._speller.timing, outputs, self._frozen(outputs))
        )

    def _frozen(self, outputs: Outputs) -> set[Node]:
        """The nodes that no pass may take apart."""
        context, order = self._context, walk(outputs)
        frozen = {*walk(context.fixed), *context.as_written, *self._kept_inverses(order)}
        if context.mode == "exact":
            frozen.update(node for node in order if node.dtype.kind not in "iu")
        elif context.mode == "safe":
            # A sum of zeros is +0.0 where a product may be -0.0, and `tanh(1/x)` tells the two apart.
            divisors = signed_zeros(
                order, dataclasses.replace(context, domain=Domain(outputs, context.facts))
            )
            frozen.update(walk(divisors, stop=set(filter(is_summation, order))))
            if not (context.guarded or context.unconditional):
                frozen.update(walk(_cancelling_divisors(order, context.facts)))
        return frozen

    def _kept_inverses(self, order: Sequence[Node]) -> set[Node]:
        """The inverses, if the step that turns them into solves is switched off."""
        return set() if self._context.does("solve_systems") else {x for x in order if x.op == "inv"}

    def _noted(self, step: str, old: Outputs, new: Outputs) -> Outputs:
        """Returns `new`, after recording that the step was used if it changed an output."""
        for before, after in zip(old, new, strict=True):
            if before is not after:
                self.used[step] = None
                if self._context.observer:
                    self._context.observer("rewrite", (step, before, after))
        return new


def _cancelling_divisors(order: Sequence[Node], facts: FactTable) -> Iterator[Node]:
    """The sums of terms of both signs that feed a pole. In another order, one could round to exactly zero."""
    for node, is_pole in Edges(order, facts).critical_zeros.items():
        if is_pole and is_summation(node) and facts[node].low < 0 < facts[node].high:
            yield node


def _follows_strides(node: Node) -> bool:
    """Whether NumPy may round it differently on a slice. A complex product is fused only in some loops."""
    return (node.operator.rounds and node.dtype.kind in "fc") or (node.is_complex and not node.operator.exact)


def _locally(rewrite: local.Rewrite) -> Callable[[Outputs, set[Node]], Outputs]:
    return functools.partial(local.rewritten, rewrite)
