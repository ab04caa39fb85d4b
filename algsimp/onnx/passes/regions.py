"""Takes each connected stretch of arithmetic through the search, and writes back what is cheaper."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from operator import or_

import onnx_ir as ir

from algsimp.answer import Answer
from algsimp.ir import shapes
from algsimp.ir.node import DType, Node, constant, make, transform, variable, walk
from algsimp.ir.program import Program, Spec
from algsimp.onnx.graph import kinds
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.facts import attribute, operands
from algsimp.onnx.passes.context import Context
from algsimp.onnx.passes.lift import LIFTED, lift, literal
from algsimp.options import Options
from algsimp.rewrite.products import multiply_adds
from algsimp.rewrite.rulebook.ruleset import STABLE, RuleSet
from algsimp.write.onnx.forms import Term
from algsimp.write.onnx.nodes import InexpressibleError, NodeWriter

WEIGHT_PREFIX = "w"
"""Starts the name of a region's input that is a constant too large to look into."""
_NODE_PRICE = 2000
"""What ONNX Runtime spends on a node whatever its size, in additions."""
_MULTIPLY_ADD_PRICE = 0.1
_VECDOT_NODES = 5
_IMPOSSIBLE = 1e6
_SPARE_BYTES = 256


class _RegionWriter(NodeWriter):
    """Writes a reduction as the model had it, without the extra nodes that NumPy's meaning takes."""

    def reduction(self, node: Node, x: Term) -> Term:
        return self.reduce(node.operator.onnx, x, node) if node.attr("axis") != () else x


@functools.cache
def _unit_price(op: str, signature: tuple[tuple[DType, float | None], ...], opset: int) -> tuple[int, float]:
    """How many nodes an elementwise operator takes, and their work for each element."""
    args = [variable("x", dtype, ()) if n is None else constant(n, dtype) for dtype, n in signature]
    writer = _RegionWriter(opset, {arg: ir.Value() for arg in args if arg.op == "input"})
    try:
        writer.write([make(op, tuple(args))])
    except InexpressibleError:
        return 1, _IMPOSSIBLE
    if op == "power" and signature[1][1] in (2, 3):
        return 1, 1
    return len(writer.nodes), sum(kinds.ARITHMETIC_COST.get(node.op_type, 1) for node in writer.nodes)


@functools.cache
def _pricer(opset: int) -> Callable[[Node], float]:
    def price(node: Node) -> float:
        size = shapes.nominal_size(node.shape)
        if node.op == "keep" or all(arg.op == "constant" for arg in node.args):
            return 0
        if node.op == "matmul" and not _reads_only_weights(node):
            return _NODE_PRICE + _MULTIPLY_ADD_PRICE * multiply_adds(node)
        if node.op == "vecdot":
            return _VECDOT_NODES * _NODE_PRICE + 2 * multiply_adds(node)
        if node.operator.kind in ("contraction", "opaque"):
            # An Einsum would undo the fusion of a Transpose with its MatMul, and a product of weights
            # is too large to fold, so a runtime might compute it at every run.
            return _IMPOSSIBLE * (_NODE_PRICE + max(size, multiply_adds(node)))
        if node.operator.kind == "reduction":
            return _NODE_PRICE + shapes.nominal_size(node.args[0].shape)
        if node.operator.kind != "elementwise" or node.op == "astype":
            return _NODE_PRICE + size
        numbers = [(arg.dtype, arg.number if arg.number in (0, 2, 3) else None) for arg in node.args]
        count, work = (1, 1) if node.op == "clip" else _unit_price(node.op, tuple(numbers), opset)
        return count * _NODE_PRICE + work * size

    return price


def _reads_only_weights(root: Node) -> bool:
    return all(node.name.startswith(WEIGHT_PREFIX) for node in walk([root]) if node.op == "input")


@dataclasses.dataclass
class _Region:
    nodes: dict[ir.Value, Node] = dataclasses.field(default_factory=dict)
    """The IR of every value that the region reads or makes."""
    inputs: dict[str, ir.Value] = dataclasses.field(default_factory=dict)
    outputs: dict[ir.Value, Node] = dataclasses.field(default_factory=dict)
    extents: dict[str, str] = dataclasses.field(default_factory=dict)

    def renumbered(self, shape: shapes.Shape) -> shapes.Shape:
        """Unknown extents in order of appearance, so that a model's repeated blocks are searched once."""

        def rename(name: str) -> str:
            return self.extents.setdefault(
                name, f"{'?' if shapes.has_rank(shape) else '...'}{len(self.extents)}"
            )

        return tuple(d if isinstance(d, int) else "|".join(sorted(map(rename, d.split("|")))) for d in shape)


class Regions:
    def __init__(self, editor: Editor, options: Options) -> None:
        self._editor = editor
        self._price = _pricer(editor.opset)
        self._options = dataclasses.replace(options, cost=self._price)
        self._answers: dict[Hashable, Answer] = {}
        self._has_stabilised = False

    def simplify(self, context: Context) -> None:
        editor, barred, edits = self._editor, context.fused | context.scores, self._editor.edits
        if self._options.mode != "exact":
            _name_log_sum_exp(editor, context.pinned)

        def is_lifted(node: ir.Node) -> bool | None:
            is_open = editor.op(node) in LIFTED and node not in barred
            return (
                is_open and lift(editor, node, functools.partial(self._leaf, _Region())) is not None
            ) or None

        for cluster in editor.clusters(is_lifted):
            cluster = [node for node in cluster if node.graph is not None]
            if _has_prospects(editor, cluster) and (region := self._lift(cluster, context)):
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
            rules = _expressible(RuleSet.of(options.rules))
            self._answers[key] = search(program, dataclasses.replace(options, rules=rules), with_guard=False)
        answer = self._answers[key]
        before, after = _bare(before), _bare(answer.program.outputs)
        is_better = self._total(after) < self._total(before)
        is_better |= not self._has_stabilised and _is_stabilised(answer, self._options)
        if is_better and _growth(region, after) <= _SPARE_BYTES and self._write(region, before, after):
            names = {name: repr(value.name) for name, value in region.inputs.items()}
            for text in answer.conditions:
                self._editor.conditions[re.sub(r"\b[vw]\d+_\b", lambda found: names[found[0]], text)] = None

    def _total(self, roots: Iterable[Node]) -> float:
        return math.fsum(map(self._price, walk(roots)))

    def _write(self, region: _Region, before: tuple[Node, ...], after: tuple[Node, ...]) -> bool:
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
        lifted = list(zip(region.nodes, _bare(region.nodes.values()), strict=True))
        kept = {node: value for value, node in reversed(lifted) if value not in stale}
        if not _reads_nothing_new(before, after):
            return False
        writer = _RegionWriter(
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


def _name_log_sum_exp(editor: Editor, pinned: set[ir.Node]) -> None:
    """ONNX has this stable form as one operator, where the search would spell it out in seven."""
    for log in editor.nodes():
        chain = [log]
        for op in ("ReduceSum", "Exp") if editor.op(log) == "Log" and log not in pinned else ():
            source = editor.source(value := operands(chain[-1])[0], log)
            if source is None or source.op_type != op or not editor.is_private(value):
                break
            chain.append(source)
        if len(chain) < 3 or not (axes := editor.integers(chain[1], "axes", 1, [None])):
            continue
        x, keepdims = operands(chain[2]), attribute(chain[1], "keepdims", 1)
        if attribute(chain[1], "noop_with_empty_axes"):
            continue
        if editor.opset >= 18:
            result = editor.add("ReduceLogSumExp", [*x, *operands(chain[1])[1:]], log, keepdims=keepdims)
        else:
            result = editor.add(
                "ReduceLogSumExp", x, log, keepdims=keepdims, axes=None if None in axes else axes
            )
        editor.replace(log.outputs[0], result)


def _has_prospects(editor: Editor, cluster: list[ir.Node]) -> bool:
    """False for the usual regions by far: one node, or a layer with its bias, residual and activation."""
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
def _expressible(rules: RuleSet) -> RuleSet:
    """Without the stable forms that bring in a special function which ONNX lacks.

    `erfc` would take dozens of nodes, and hide the `1 + erf(x)` by which runtimes recognise a GELU.
    """
    kept = [
        rule
        for rule in rules.rules
        if rule.family != STABLE or all(x.operator.onnx or not x.operator.special for x in walk([rule.right]))
    ]
    return dataclasses.replace(rules, rules=tuple(kept))


def _is_stabilised(answer: Answer, options: Options) -> bool:
    """Whether it has a stable form, which is worth a higher price."""
    stable = {rule.name for rule in RuleSet.of(options.rules).rules if rule.family == STABLE}
    return not stable.isdisjoint(answer.rules_used)


def _bare(roots: Iterable[Node]) -> tuple[Node, ...]:
    """Without the search's marks, and in one spelling, so that what it left alone compares equal."""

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
    """A region's input may be computed from one of its outputs, which must then not come to read it."""
    reads: dict[Node, int] = {}
    bits = (1 << k for k in itertools.count())
    for node in walk([*before, *after]):
        reads[node] = (
            next(bits) if node.op == "input" else functools.reduce(or_, [reads[x] for x in node.args], 0)
        )
    return all(not reads[new] & ~reads[old] for old, new in zip(before, after, strict=True))
