"""Takes a program through the index form: finds its regions, searches each, and checks the outcome."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Iterator, Sequence

from algsimp.contract.accuracy import agree_in_miniature
from algsimp.ir import build, shapes
from algsimp.ir.node import Node, constant, substitute, transform, walk
from algsimp.ir.program import Program
from algsimp.options import Options
from algsimp.rewrite.context import Context
from algsimp.rewrite.tensor.index.lower import Lowering
from algsimp.rewrite.tensor.index.regions import regions
from algsimp.rewrite.tensor.index.search import Definition, Plan, RegionSearch
from algsimp.rewrite.tensor.index.squeeze import squeezed
from algsimp.rewrite.tensor.index.sums import Emitter
from algsimp.rewrite.tensor.lengths import EveryLength
from algsimp.rewrite.tensor.spelling import Speller

_FACTORS_PER_ROUND = 40
"""The search may order this many factors for each round of the budget, plus one for every two nodes.

A factor takes about 0.1 ms to order and write.
"""
_NEGLIGIBLE = 0.02
"""A region is left alone if its time is below this share of the mean region's."""


class Contractor:
    """Reorders the sums and products of a program.

    With `may_expand`, sums that can cancel are multiplied out. With `checks`, an answer must pass the
    accuracy check in safe mode.
    """

    def __init__(
        self,
        program: Program,
        context: Context,
        options: Options,
        speller: Speller,
        *,
        may_expand: bool,
        checks: bool,
    ) -> None:
        self._program, self._context, self._speller = program, context, speller
        self._may_expand, self._is_strict = may_expand, context.mode == "safe"
        self._checks = checks and self._is_strict
        self._assumes_range = options.guarded or options.unconditional or not self._is_strict
        self._every_length = EveryLength(program, options)
        self.conditions: list[Node] = []
        self.had_choices = False
        """Whether it searched any region, so that other extents could lead to another answer."""

    def run(self, written: tuple[Node, ...], frozen: Container[Node]) -> tuple[Node, ...]:
        """The outputs with each region by its best plan, or as written if the accuracy check fails."""
        outputs = squeezed(written, frozen)
        order = walk(outputs)
        if not (definitions := self._definitions(order, outputs, frozen)):
            return written
        new: dict[Node, Node] = {}
        for node in order:
            if own := definitions.get(node):
                [new[node]] = substitute([own.node], {leaf: new[leaf] for leaf in own.leaves})
            else:
                new[node] = node.with_args(tuple(new[arg] for arg in node.args))
        found = [new[node] for node in outputs]
        inputs = {node: self._context.facts[node] for node in order if node.op == "input"}
        if self._checks and not agree_in_miniature(outputs, found, inputs, moderate=self._assumes_range):
            return written
        conditions = [build.apply("isfinite", new[x]) for x in _partly_read(definitions.values())]
        self.conditions += self._settled(conditions, set(order))
        return self._settled(found, set(order))

    def _definitions(
        self, order: Sequence[Node], outputs: Sequence[Node], frozen: Container[Node]
    ) -> dict[Node, Definition]:
        """New definitions for nodes, from the best plan for each region. The slowest regions go first."""
        context, timing, rounds = self._context, self._speller.timing, max(self._context.budget.rounds, 1)
        lowering = Lowering(
            context.facts, self._speller, may_expand=self._may_expand, is_strict=self._is_strict
        )
        emitter = Emitter(
            self._speller,
            context.facts,
            is_strict=self._is_strict,
            checks_range=not self._assumes_range,
            allowance=(_FACTORS_PER_ROUND + len(order) // 2) * rounds,
        )
        found = regions(order, outputs, frozen, context.facts, timing, rounds)
        times = [sum(map(timing, region.nodes)) for region in found]
        least = _NEGLIGIBLE * sum(times) / max(len(times), 1)
        definitions: dict[Node, Definition] = {}
        for time, region in sorted(zip(times, found, strict=True), key=lambda pair: -pair[0]):
            if time < least or emitter.allowance <= 0 or context.out_of_time():
                break
            self.had_choices = True
            search = RegionSearch(region, lowering, emitter, timing)
            plan = search.best(functools.partial(self._is_allowed, search.written))
            definitions |= {node: own for node, own in plan.definitions.items() if own.form}
        return definitions

    def _is_allowed(self, written: Plan, plan: Plan) -> bool:
        """Whether a plan may replace the written one: it costs no more, and holds at every length."""
        if self._context.unconditional and any(_partly_read(plan.definitions.values())):
            return False
        steps, before, price = plan.steps, written.steps, self._context.price
        if sum(price(x) for x in steps if not self._speller.timing.is_constant(x)) > sum(map(price, before)):
            return False
        return all(map(self._length, filter(_is_count, steps))) and self._every_length.wins(steps, before)

    def _length(self, count: Node) -> Node | None:
        """The axis length that `count` stands for, as a number or as an input's extent; None if neither."""
        [dim] = count.args[0].shape
        if isinstance(dim, int):
            return constant(dim, count.dtype)
        if not shapes.is_declared(dim):
            return None
        name, axis = self._program.extent_source(dim)
        return build.size(self._program.input_node(name), axis)

    def _settled(self, outputs: Sequence[Node], old: set[Node]) -> tuple[Node, ...]:
        """Fills in axis lengths and folds constants, once the accuracy check has shortened the axes."""

        def visit(node: Node, args: tuple[Node, ...]) -> Node:
            if node in old or not args:
                return node
            return (_is_count(node) and self._length(node)) or self._context.settle(node.with_args(args))

        return transform(outputs, visit)


def _is_count(node: Node) -> bool:
    """Whether it is the length of an axis, as `terms.length_factor` writes it."""
    return node.op == "size" and node.args[0].op == "broadcast_to" and len(node.args[0].shape) == 1


def _partly_read(definitions: Iterable[Definition]) -> Iterator[Node]:
    """The arrays of which only a diagonal is now read.

    As written, their other elements were multiplied by zeros, so they must be finite for the values to agree.
    """
    for own in definitions:
        factors = [x for term in (own.form.terms if own.form else ()) if term.has_zeros for x in term.factors]
        partial = [x.node for x in factors if len(set(x.indices)) < len(x.indices)]
        yield from (x for x in walk(partial, stop=own.leaves) if x in own.leaves and x.dtype.kind in "fc")
