"""Cuts a compiler's graph into the regions that the IR can hold, and simplifies each."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Generic, NamedTuple

from algsimp.answer import Answer
from algsimp.budget import Budget
from algsimp.calls.compiled import searched
from algsimp.compat.compilers.fused_patterns import pattern_nodes
from algsimp.compat.compilers.graph import Graph, Value
from algsimp.compat.compilers.reading import Reading
from algsimp.compat.compilers.settings import DEFAULT_BUDGET, Settings
from algsimp.compat.compilers.shared_calls import SHARING, with_shared_calls
from algsimp.ir import shapes
from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Node, walk
from algsimp.ir.program import Program
from algsimp.options import Options
from algsimp.rewrite.cost import is_product, kernel_cost, multiply_adds, total_cost
from algsimp.rewrite.rulebook.ruleset import STABLE, RuleSet

_LEAST_SAVING = 0.05
"""A region that saves less of its cost stays as written: the compiler's own choices vary by as much."""
_MULTIPLY_ADD = 0.1
"""The cost of one multiply-add in a matrix product, where an elementwise addition costs 1."""
_LAYERS_FROM, _PRODUCTS_IN_LAYERS = 64, 0.25
"""A region of this many nodes, with this share of its cost in matrix products, is taken for layers of a
network. Their elementwise work is activations, which gain nothing and take half of the search's time."""


@dataclasses.dataclass(frozen=True)
class Region(Generic[Value]):
    """Values of the graph, and a better way to compute them."""

    answer: Answer
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    """In the graph's order. Each still reads only inputs that it read before."""

    @property
    def makes_products_of_sums(self) -> bool:
        """Whether a sum may have become a matrix product, which a GPU may round more coarsely."""

        def products(program: Program) -> set[tuple[shapes.Shape, ...]]:
            contractions = [x for x in program.nodes() if x.operator.kind == "contraction"]
            return {tuple(arg.shape for arg in x.args) for x in contractions}

        before, after = self.answer.original, self.answer.program
        has_sum = any(node.operator.kind == "reduction" for node in before.nodes())
        return has_sum and not products(after) <= products(before)


class Plan(NamedTuple, Generic[Value]):
    """What to change in a graph."""

    regions: list[Region[Value]]
    """The regions that are worth replacing."""
    settled: set[Value]
    """The values that were searched or must keep their bits.

    The calls and loops that compute other values may still be simplified inside.
    """


def plan(graph: Graph[Value], settings: Settings) -> Plan[Value]:
    """Simplifies each region of the graph.

    Regions leave out whatever feeds a step such as `floor`, and the patterns that the compiler fuses itself.
    """
    options = settings.options
    pinned = graph.step_sources() if options.mode != "fast" else set()
    reading = _read(graph, pinned, settings)
    may_share = options.mode != "exact" and SHARING in RuleSet.of(options.rules).steps
    regions = []
    for outputs in reading.components():
        inputs, program = reading.program(outputs)
        if sum(map(_can_be_rewritten, program.nodes())) > 1:
            answer = searched(program, _for_region(options, program))
            shared = with_shared_calls(answer) if may_share else answer
            if (shared is not answer or _is_better(answer, options)) and _reads_nothing_new(shared):
                regions.append(Region(shared, inputs, outputs))
    return Plan(regions, pinned.union(*[operation.results for operation in reading.made]))


def _read(graph: Graph[Value], pinned: set[Value], settings: Settings) -> Reading[Value]:
    """Reads the graph without the `pinned` values, and then again without the forms that must stay."""
    kept = {operation for operation in graph.operations if not pinned.isdisjoint(operation.results)}
    reading = Reading(graph, kept, is_exact := settings.options.mode == "exact")
    staying = pattern_nodes(order := walk(reading.nodes.values()))
    if settings.is_differentiated:  # `x**1.5` has a derivative at zero, and `x*sqrt(x)` has none
        staying.update(node for node in order if node.op == "power")
    kept.update(x for x, nodes in reading.made.items() if not staying.isdisjoint(nodes))
    return Reading(graph, kept, is_exact) if staying else reading


def _for_region(options: Options, program: Program) -> Options:
    """The options for one region. At the low budget, layers get only tensor algebra and stable forms."""
    nodes = program.nodes()
    if options.budget != DEFAULT_BUDGET or len(nodes) < _LAYERS_FROM:
        return options
    in_products = sum(kernel_cost(node) for node in nodes if is_product(node))
    is_layers = in_products > _PRODUCTS_IN_LAYERS * sum(map(kernel_cost, nodes))
    return dataclasses.replace(options, budget=Budget(rounds=0, proposals=0)) if is_layers else options


def _can_be_rewritten(node: Node) -> bool:
    """Whether the node computes something, or leaves out or repeats elements."""
    if not node.operator.view:
        return bool(node.args)
    return shapes.nominal_size(node.shape) != shapes.nominal_size(node.args[0].shape)


def _is_better(answer: Answer, options: Options) -> bool:
    """Whether the answer is clearly cheaper than the region as written, or uses a stable form."""
    work_before, work_after = (total_cost(x.outputs, _work) for x in (answer.original, answer.program))
    if answer.cost_after < (1 - _LEAST_SAVING) * answer.cost_before and work_after < work_before:
        return True
    rules = RuleSet.of(options.rules).rules
    return any(rule.family == STABLE and rule.name in answer.rules_used for rule in rules)


def _work(node: Node) -> float:
    """A node's cost, without the shape effects of NumPy's BLAS, which the compilers do not use."""
    if node.operator.kind != "contraction":
        return kernel_cost(node)
    return _MULTIPLY_ADD * multiply_adds(node) + sum(shapes.nominal_size(x.shape) for x in (node, *node.args))


def _reads_nothing_new(answer: Answer) -> bool:
    """Whether each output reads only inputs that it read before.

    Otherwise an output might come to depend on itself, or a forward value on a gradient.
    """

    def inputs_read(node: Node, operands: list[frozenset[Node]]) -> frozenset[Node]:
        return frozenset([node] if node.op == "input" else []).union(*operands)

    before, after = answer.original.outputs, answer.program.outputs
    read = evaluate_nodes(before + after, inputs_read)
    return all(read[new] <= read[old] for old, new in zip(before, after, strict=True))
