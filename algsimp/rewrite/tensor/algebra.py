"""The tensor passes of one search, in order."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from algsimp.analysis.steps import is_step
from algsimp.contract.accuracy import agree_in_miniature
from algsimp.contract.summation import is_summation
from algsimp.ir import build, shapes
from algsimp.ir.node import Node, constant, substitute, transform, walk
from algsimp.ir.program import Program
from algsimp.options import Options
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.cost import total_cost
from algsimp.rewrite.tensor import local
from algsimp.rewrite.tensor.extrema import extremum_first, shifts
from algsimp.rewrite.tensor.index.lower import Lowering
from algsimp.rewrite.tensor.index.regions import regions
from algsimp.rewrite.tensor.index.search import Definition, Plan, RegionSearch
from algsimp.rewrite.tensor.index.sums import Emitter
from algsimp.rewrite.tensor.joins import without_joins
from algsimp.rewrite.tensor.overlaps import share_overlaps
from algsimp.rewrite.tensor.selections import Pusher, selects
from algsimp.rewrite.tensor.separable import Separator
from algsimp.rewrite.tensor.solves import with_solves
from algsimp.rewrite.tensor.spelling import Speller
from algsimp.rewrite.tensor.squeeze import squeezed
from algsimp.rewrite.tensor.timing import CALL, Clock
from algsimp.rewrite.tensor.transposes import share_transposes

_SMALL_PROGRAM = 20_000
"""Below this cost a program's time is all in its calls, and it gets the answer that does least work."""
_FACTORS_PER_ROUND = 100
"""How many factors the plans that are tried may hold together, for each round of the budget, besides one for
every two nodes. A factor takes about 0.2 ms to order and write."""
_NEGLIGIBLE = 0.02
"""A region is left alone if its time is below this share of the mean region's."""
_EXTREME_LENGTHS = (1, 1 << 16)
"""Time is a polynomial in the extents, so a plan that wins at their extremes wins between them."""
_TOLERATED_LOSS, _TOLERATED_CALLS = 1.1, 8
"""At an extreme, a plan may be this much slower than the program as written, plus this many calls."""
_MOST_NAMES_CROSSED = 3
"""With more names than this, only one of them at a time differs from the others."""


class TensorAlgebra:
    """`conditions` and `used` grow as its passes run. Without `checks`, it only plans."""

    def __init__(self, program: Program, context: Context, options: Options, *, checks: bool = True) -> None:
        self._program, self._context, self._options = program, context, options
        self.conditions: list[Node] = []
        self.used: dict[str, None] = {}
        self.had_choices = False
        """Whether other extents could have led to another answer."""
        self._is_strict, self._checks = context.mode == "safe", checks
        is_small = options.cost == "numpy" and total_cost(program.outputs, context.price) < _SMALL_PROGRAM
        self._clock = Clock(options.cost, dict(options.extents), by_price=is_small)
        self._speller = Speller(
            self._clock,
            sums_are_accurate=self._clock.fuses and (options.guarded or options.unconditional),
            may_reshape=bool(options.extents),
            is_strict=self._is_strict,
        )
        self._corners: dict[tuple[tuple[str, int], ...], Clock] = {}
        self._runs = 0
        self._last: tuple[Node, ...] = ()

    def select(self, outputs: Sequence[Node]) -> tuple[Node, ...]:
        """Computes only what slices and diagonals read. NaN and infinities stay where they were."""
        order = walk(outputs)
        if not self._context.does("simplify_layout") or not any(selects(x) and x.args[0].args for x in order):
            return tuple(outputs)
        self.had_choices |= any(node.operator.kind == "contraction" for node in order)
        steps = [
            node for node in order if is_step(node) and (self._context.mode != "fast" or node.op == "keep")
        ]
        own_bits = order if self._context.mode == "exact" else walk(steps)
        frozen = {node for node in own_bits if node.operator.rounds and node.dtype.kind in "fc"}
        frozen.update(walk(filter(is_summation, frozen)))  # its operands' layout decides the order of a sum
        return self._noted("simplify_layout", outputs, Pusher(self._speller, frozen).run(outputs))

    def alternate(
        self, start: tuple[Node, ...], elementwise: Callable[[tuple[Node, ...]], Candidate]
    ) -> Candidate:
        """Tensor algebra and the `elementwise` search in turn, since each opens the way for the other."""
        context = self._context
        best = elementwise(self.run(start))
        if (again := self.run(best.outputs)) != best.outputs:
            best = best.then(context.candidate(again, {}, (), ())).then(elementwise(again))
        if not self.used:
            return best
        return context.candidate(
            best.outputs, {}, (*self.conditions, *best.conditions), (*self.used, *best.used)
        )

    @property
    def stabilised(self) -> bool:
        """Whether it wrote a stable form, which stays whatever it costs."""
        return "solve_systems" in self.used

    def run(self, outputs: Sequence[Node]) -> tuple[Node, ...]:
        """All other passes. It leaves alone what `context.fixed` holds and what feeds that."""
        outputs, context = tuple(outputs), self._context
        order = walk(outputs)
        if outputs == self._last or all(node.operator.kind in ("leaf", "elementwise") for node in order):
            return outputs
        ops = {node.op for node in order}
        if "inv" in ops and context.does("solve_systems"):
            outputs = self._noted("solve_systems", outputs, with_solves(outputs, self._frozen(outputs)))
        if "concatenate" in ops and context.does("simplify_layout"):
            rewrite = functools.partial(without_joins, self._clock)
            outputs = self._noted(
                "simplify_layout", outputs, local.rewritten(outputs, rewrite, self._frozen(outputs))
            )
        if any(map(selects, order)) and context.does("simplify_layout"):
            outputs = self._noted(
                "simplify_layout", outputs, share_overlaps(outputs, self._clock, self._frozen(outputs))
            )
        if not ops.isdisjoint(("max", "min")) and context.does("pull_scales"):
            rewrite = functools.partial(extremum_first, context.facts)
            frozen = self._frozen(outputs) | shifts(outputs)
            outputs = self._noted("pull_scales", outputs, local.rewritten(outputs, rewrite, frozen))
        if not ops.isdisjoint(("exp", "exp2")) and context.does("pull_scales"):
            separator = Separator(
                context.facts, self._clock, self._frozen(outputs), may_assume=not context.unconditional
            )
            outputs = self._noted("pull_scales", outputs, separator.run(outputs))
            self.conditions += separator.conditions
        has_products = any(node.operator.kind in ("contraction", "opaque") for node in order)
        if context.does(step := "order_contractions" if has_products else "pull_scales"):
            outputs = self._noted(step, outputs, self._contracted(outputs))
        if has_products and context.does("order_contractions"):
            outputs = self._noted(
                "order_contractions", outputs, share_transposes(outputs, self._frozen(outputs))
            )
        self._runs, self._last = self._runs + 1, outputs
        return outputs

    def _noted(self, step: str, old: Sequence[Node], new: tuple[Node, ...]) -> tuple[Node, ...]:
        for before, after in zip(old, new, strict=True):
            if before is not after:
                self.used[step] = None
                if self._context.observer:
                    self._context.observer("rewrite", (step, before, after))
        return new

    def _frozen(self, outputs: Sequence[Node]) -> set[Node]:
        frozen = {*walk(self._context.fixed), *self._context.as_written}
        if self._context.mode == "exact":
            frozen.update(node for node in walk(outputs) if node.dtype.kind not in "iu")
        return frozen

    def _contracted(self, written: tuple[Node, ...]) -> tuple[Node, ...]:
        if not any(is_summation(node) or node.op in ("solve", "diag") for node in walk(written)):
            return written
        outputs = squeezed(written, self._frozen(written))
        context, order = self._context, walk(outputs)
        rounds = max(context.budget.rounds, 1)
        assumes_range = self._options.guarded or context.unconditional or not self._is_strict
        lowering = Lowering(
            context.facts, self._speller, may_expand=not self._runs, is_strict=self._is_strict
        )
        emitter = Emitter(
            self._speller,
            context.facts,
            is_strict=self._is_strict,
            checks_range=not assumes_range,
            allowance=(_FACTORS_PER_ROUND + len(order) // 2) * rounds,
        )
        definitions: dict[Node, Definition] = {}
        found = regions(order, outputs, self._frozen(outputs), context.facts, self._clock, rounds)
        times = [sum(map(self._clock, region.nodes)) for region in found]
        for time, region in sorted(zip(times, found, strict=True), key=lambda pair: -pair[0]):
            if (
                context.out_of_time()
                or emitter.allowance <= 0
                or time * len(found) < _NEGLIGIBLE * sum(times)
            ):
                break
            self.had_choices = True
            search = RegionSearch(region, lowering, emitter, self._clock)
            plan = search.best(lambda plan, written=search.written: self._is_allowed(plan, written))
            definitions |= {node: own for node, own in plan.definitions.items() if own.form}
        if not definitions:
            return written
        new: dict[Node, Node] = {}
        for node in order:
            if own := definitions.get(node):
                [new[node]] = substitute([own.node], {leaf: new[leaf] for leaf in own.leaves})
            else:
                new[node] = node.with_args(tuple(new[arg] for arg in node.args))
        rewritten = [new[node] for node in outputs]
        leaves = {node: context.facts[node] for node in map(self._program.input_node, self._program.inputs)}
        if (
            self._is_strict
            and self._checks
            and not agree_in_miniature(outputs, rewritten, leaves, moderate=assumes_range)
        ):
            return written
        self.conditions += [build.apply("isfinite", new[x]) for x in self._unread(definitions)]
        return self._settled(rewritten, set(order))

    def _unread(self, definitions: Mapping[Node, Definition]) -> Iterator[Node]:
        """The arrays of which only a diagonal is still read, though the rest met zeros as written."""
        for own in definitions.values():
            for term in own.form.terms if own.form else ():
                for factor in term.factors if term.has_zeros else ():
                    if len(set(factor.indices)) < len(factor.indices):
                        for leaf in walk([factor.node], stop=own.leaves):
                            if leaf in own.leaves and leaf.dtype.kind in "fc":
                                yield leaf

    def _is_allowed(self, plan: Plan, written: Plan) -> bool:
        if self._context.unconditional and any(self._unread(plan.definitions)):
            return False
        steps, before = plan.steps, written.steps
        price = self._context.price
        if sum(price(x) for x in steps if not self._clock.is_constant(x)) > sum(map(price, before)):
            return False
        if any(x.op == "size" and self._measured(x) is None for x in steps):
            return False
        return all(
            sum(map(clock, steps)) <= _TOLERATED_LOSS * sum(map(clock, before)) + _TOLERATED_CALLS * CALL
            for clock in self._extreme_clocks(before)
        )

    def _extreme_clocks(self, nodes: Sequence[Node]) -> Iterator[Clock]:
        """For the named extents whose lengths are not given."""
        given = dict(self._options.extents)
        dims = " ".join(
            {dim for node in nodes for x in (node, *node.args) for dim in x.shape if isinstance(dim, str)}
        )
        declared = {
            dim for spec in self._program.inputs.values() for dim in spec.shape if shapes.is_declared(dim)
        }
        names = sorted(
            str(name) for name in declared if name not in given and (str(name) in dims or "?" in dims)
        )
        short, long = _EXTREME_LENGTHS
        corners: Sequence[Sequence[int]] = list(
            itertools.product(_EXTREME_LENGTHS, repeat=min(len(names), _MOST_NAMES_CROSSED))
        )
        if len(names) > _MOST_NAMES_CROSSED:
            corners = [
                [odd if name == own else usual for name in names]
                for own in ("", *names)
                for usual, odd in ((short, long), (long, short))
            ]
        for lengths in corners if names else ():
            key = tuple(zip(names, lengths, strict=True))
            if key not in self._corners:
                self._corners[key] = Clock(self._options.cost, given | dict(key))
            yield self._corners[key]

    def _measured(self, size: Node) -> Node | None:
        """A length that the index form needs, as a number or as read from an input."""
        dim = size.args[0].shape[size.attr("axis") or 0]
        if isinstance(dim, int):
            return constant(dim, size.dtype)
        if not shapes.is_declared(dim):
            return None
        name, axis = self._program.extent_source(dim)
        return build.size(self._program.input_node(name), axis)

    def _settled(self, outputs: Sequence[Node], old: set[Node]) -> tuple[Node, ...]:
        def visit(node: Node, args: tuple[Node, ...]) -> Node:
            if node in old or not args:
                return node
            if node.op == "size" and node.args[0].op == "broadcast_to" and len(node.args[0].shape) == 1:
                return self._measured(node) or node
            return self._context.settle(node.with_args(args))

        return transform(outputs, visit)
