"""Takes each connected region of arithmetic through the search, and writes back what is cheaper."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from operator import or_

import onnx_ir as ir

from algsimp.answer import Answer
from algsimp.ir import shapes
from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Node, make, transform, variable, walk
from algsimp.ir.program import Program, Spec
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.facts import operands
from algsimp.onnx.passes.context import Context
from algsimp.onnx.passes.lift import LIFTED, lift, literal
from algsimp.onnx.passes.log_sum_exp import fuse_log_sum_exp
from algsimp.onnx.passes.prices import WEIGHT_PREFIX, cost_model
from algsimp.options import Options
from algsimp.rewrite.rulebook.rule import Rule
from algsimp.rewrite.rulebook.ruleset import STABLE, RuleSet
from algsimp.write.onnx.nodes import InexpressibleError, NodeWriter

_SPARE_BYTES = 256
"""How much a rewrite may add to the file: a few scalars, but no new array."""


@dataclasses.dataclass
class _Region:
    """A connected group of ONNX nodes, in the IR."""

    nodes: dict[ir.Value, Node] = dataclasses.field(default_factory=dict)
    """The IR of every value that the region reads or makes."""
    inputs: dict[str, ir.Value] = dataclasses.field(default_factory=dict)
    outputs: dict[ir.Value, Node] = dataclasses.field(default_factory=dict)
    extents: dict[str, str] = dataclasses.field(default_factory=dict)

    def renumbered(self, shape: shapes.Shape) -> shapes.Shape:
        """Numbers unknown extents in order of appearance, so that equal blocks are searched once."""

        def rename(name: str) -> str:
            return self.extents.setdefault(
                name, f"{'?' if shapes.has_rank(shape) else '...'}{len(self.extents)}"
            )

        return tuple(d if isinstance(d, int) else "|".join(sorted(map(rename, d.split("|")))) for d in shape)


class Regions:
    """Simplifies a model's regions, and searches equal ones once."""

    def __init__(self, editor: Editor, options: Options) -> None:
        self._editor = editor
        self._price = cost_model(editor.opset)
        self._options = dataclasses.replace(options, cost=self._price)
        self._answers: dict[Hashable, Answer] = {}
        self._has_stabilised = False

    def simplify(self, context: Context) -> None:
        editor, excluded, edits = self._editor, context.fused | context.scores, self._editor.edits
        if self._options.mode != "exact":
            fuse_log_sum_exp(editor, context.pinned)

        def is_lifted(node: ir.Node) -> bool | None:
            is_open = editor.op(node) in LIFTED and node not in excluded
            return (
                is_open and lift(editor, node, functools.partial(self._leaf, _Region())) is not None
            ) or None

        for cluster in editor.clusters(is_lifted):
            cluster = [node for node in cluster if node.graph is not None]
            if _is_worth_searching(editor, cluster) and (region := self._lift(cluster, context)):
                self._rewrite(region, self._options_for(cluster, context))
        self._has_stabilised = True
        if editor.edits != edits:
            editor.model.graph.sort()

    def _leaf(self, region: _Region, value: ir.Value) -> Node:
        if value not in region.nodes:
            found, dtype = literal(self._editor, value), self._editor.dtype(value)
            if found is None:
                assert dtype is not None
                prefix = "v" if self._editor.tensor(value) is None else WEIGHT_PREFIX
                region.inputs[name := f"{prefix}{len(region.inputs)}_"] = value
                found = variable(name, dtype, region.renumbered(self._editor.shapes[value]))
            region.nodes[value] = found
        return region.nodes[value]

    def _lift(self, cluster: list[ir.Node], context: Context) -> _Region | None:
        editor, region, inside = self._editor, _Region(), set(cluster)
        for node in cluster:
            if (lifted := lift(editor, node, functools.partial(self._leaf, region))) is None:
                return None
            region.nodes[value := node.outputs[0]] = lifted
            outside = [reader for reader in value.consumers() if reader not in inside]
            if outside or editor.is_exposed(value):
                is_pinned = any(reader in context.pinned or reader in context.quantised for reader in outside)
                is_pinned &= editor.is_float(value) and (node in context.pinned or node in context.quantised)
                region.outputs[value] = make("keep", (lifted,)) if is_pinned else lifted
        return region

    def _options_for(self, cluster: list[ir.Node], context: Context) -> Options:
        """Limits what the search may assume, since no guard checks it when the model runs."""
        if not context.masked.isdisjoint(cluster):
            return dataclasses.replace(self._options, unconditional=True)
        if self._options.mode == "safe" and not context.nan_is_hidden.isdisjoint(cluster):
            return dataclasses.replace(self._options, unconditional=True, usual_magnitudes=True)
        return self._options

    def _rewrite(self, region: _Region, options: Options) -> None:
        from algsimp.rewrite.passes.search import search  # loads the e-graph, which many models do without

        before = tuple(region.outputs.values())
        key = before, options.unconditional, options.usual_magnitudes
        if key not in self._answers:
            leaves = {name: region.nodes[value] for name, value in region.inputs.items()}
            program = Program({name: Spec(x.shape, x.dtype) for name, x in leaves.items()}, before, True)
            rules = _for_the_runtime(RuleSet.of(options.rules), options.mode)
            self._answers[key] = search(program, dataclasses.replace(options, rules=rules), with_guard=False)
        answer = self._answers[key]
        before, after = _normalised_nodes(before), _normalised_nodes(answer.program.outputs)
        is_better = self._total(after) < self._total(before)
        is_better |= not self._has_stabilised and _is_stabilised(answer, self._options)
        if is_better and _growth(region, after) <= _SPARE_BYTES and self._write(region, before, after):
            names = {name: repr(value.name) for name, value in region.inputs.items()}
            for text in answer.conditions:
                self._editor.conditions[re.sub(r"\b[vw]\d+_\b", lambda found: names[found[0]], text)] = None

    def _total(self, roots: Iterable[Node]) -> float:
        return math.fsum(map(self._price, walk(roots)))

    def _write(self, region: _Region, before: tuple[Node, ...], after: tuple[Node, ...]) -> bool:
        """Replaces the outputs that changed. Returns False, with no edit, if ONNX cannot express them."""
        editor = self._editor
        changes = {
            old: new for old, was, new in zip(region.outputs, before, after, strict=True) if was is not new
        }
        # What does not depend on a changed output keeps its nodes, and so their names.
        stale, inputs = set(changes), set(region.inputs.values())
        for value in region.nodes:
            node = value.producer()
            if node is not None and value not in inputs and stale.intersection(operands(node)):
                stale.add(value)
        lifted = list(zip(region.nodes, _normalised_nodes(region.nodes.values()), strict=True))
        kept = {node: value for value, node in reversed(lifted) if value not in stale}
        if not _reads_nothing_new(before, after):
            return False
        writer = NodeWriter(
            editor.opset, {node: v for node, v in kept.items() if v.producer() or node.op == "input"}
        )
        try:
            written = [(old, writer.write([new])[0], len(writer.nodes)) for old, new in changes.items()]
        except InexpressibleError:
            return False
        done = 0
        for old, _, count in written:
            place = old.producer()
            assert place is not None
            for value in writer.constants.values() if old is written[0][0] else ():
                editor.enter(value, place)
            for node in writer.nodes[done:count]:
                editor.insert(node, place)
            done = count
        for old, new, _ in written:
            editor.replace(old, new, prune=False)
        editor.prune([*changes, *writer.constants.values()])
        return True


def _is_worth_searching(editor: Editor, cluster: list[ir.Node]) -> bool:
    """False for common regions that cannot gain: one node, or a layer with bias, residual and Relu."""
    inputs = [value for node in cluster for value in operands(node)]
    if len(set(inputs)) < len(inputs) or any(editor.number(value) is not None for value in inputs):
        return True
    counts = Counter(node.op_type for node in cluster if node.op_type != "Transpose")
    adds = [node for node in cluster if node.op_type == "Add"]
    biases = [
        value
        for node in adds
        for value in operands(node)
        if editor.tensor(value) is not None
        or editor.rank(value) != editor.rank(node.outputs[0])
        or editor.shapes[value].count(1) > editor.shapes[node.outputs[0]].count(1)
    ]
    return len(cluster) > 1 and not (counts <= Counter(MatMul=1, Add=2, Relu=1) and len(biases) < 2)


@functools.lru_cache(maxsize=8)
def _for_the_runtime(rules: RuleSet, mode: str) -> RuleSet:
    """The rules, less those that bring in a function which ONNX Runtime lacks or computes coarsely."""

    def suits(rule: Rule) -> bool:
        # The runtime's Sigmoid is accurate next to 1, not next to its result: it gives 0 at -30.
        if mode != "fast" and any(x.op == "sigmoid" for x in walk([rule.right]) if x not in rule.left_parts):
            return False
        # `erfc` would take dozens of nodes, and hide the `1 + erf(x)` by which runtimes recognise a GELU.
        return rule.family != STABLE or all(
            x.operator.onnx or not x.operator.special for x in walk([rule.right])
        )

    return dataclasses.replace(rules, rules=tuple(filter(suits, rules.rules)))


def _is_stabilised(answer: Answer, options: Options) -> bool:
    """Whether the answer has a stable form, which is written even at a higher price."""
    stable = {rule.name for rule in RuleSet.of(options.rules).rules if rule.family == STABLE}
    return not stable.isdisjoint(answer.rules_used)


def _normalised_nodes(roots: Iterable[Node]) -> tuple[Node, ...]:
    """The nodes without the search's marks and in one spelling, so that unchanged ones compare equal."""

    def unmarked(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "keep":
            return args[0]
        if node.op == "square" or (node.op == "power" and args[1].number == 2):
            return make("multiply", (args[0], args[0]))
        if node.op == "divide" and args[0].number == 1:
            return make("reciprocal", args[1:])
        return make(node.op, args) if node.attr("protected") else node.with_args(args)

    return transform(roots, unmarked)


def _growth(region: _Region, after: tuple[Node, ...]) -> int:
    """The bytes of the new constants, less those of the old ones that nothing would read."""
    old = {node: value for value, node in region.nodes.items() if node.op == "constant"}
    new = {node for node in walk(after) if node.op == "constant"}
    freed = [
        node
        for node in old.keys() - new
        if all(reader.outputs[0] in region.nodes for reader in old[node].consumers())
    ]
    return sum(node.value.nbytes for node in new - old.keys()) - sum(node.value.nbytes for node in freed)


def _reads_nothing_new(before: tuple[Node, ...], after: tuple[Node, ...]) -> bool:
    """Whether each output reads only inputs that it read before.

    A region's input may be computed from one of its outputs, so a new dependence could make a cycle.
    """
    bits = (1 << k for k in itertools.count())

    def inputs_read(node: Node, operands: list[int]) -> int:
        return next(bits) if node.op == "input" else functools.reduce(or_, operands, 0)

    reads = evaluate_nodes([*before, *after], inputs_read)
    return all(not reads[new] & ~reads[old] for old, new in zip(before, after, strict=True))
