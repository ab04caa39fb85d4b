"""Reads a compiler's graph into the IR as far as it can, and splits the result into independent programs."""

from __future__ import annotations

import collections
from collections.abc import Container, Sequence
from typing import Generic

from algsimp.compat.compilers.fused_patterns import behind_views
from algsimp.compat.compilers.graph import Graph, Operation, UnreadableError, Value
from algsimp.compat.compilers.lowered import FLOATS
from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Node, substitute, variable, walk
from algsimp.ir.program import Program, Spec


class Reading(Generic[Value]):
    """A node for each value that can be read. Any other value becomes an input of the nodes that use it.

    Args:
        kept: Operations to leave to the compiler, unless their operands are constants.
        elementwise_only: Leave reductions and products to the compiler too.
    """

    def __init__(
        self, graph: Graph[Value], kept: Container[Operation[Value]], elementwise_only: bool
    ) -> None:
        self._graph, self._elementwise_only = graph, elementwise_only
        self.nodes: dict[Value, Node] = {}
        self.made: dict[Operation[Value], list[Node]] = {}
        """For each operation that was read, the nodes that stand for it."""
        self._inputs: dict[Node, Value] = {}
        self._varies: dict[Node, bool] = {}
        """Whether each node depends on an input."""
        for operation in graph.operations:
            try:
                self._read(operation, only_if_constant=operation in kept)
            except AlgsimpError:
                continue
        self._producers = {value: operation for operation in self.made for value in operation.results}

    def _node(self, value: Value) -> Node:
        if value not in self.nodes:
            if (spec := self._graph.spec(value)) is None:
                raise UnreadableError
            node = self.nodes[value] = variable(f"v{len(self._inputs)}", spec.dtype, spec.shape)
            self._inputs[node], self._varies[node] = value, True
        return self.nodes[value]

    def _read(self, operation: Operation[Value], only_if_constant: bool) -> None:
        """Adds the operation's results to `nodes`, if they are constants or floats."""
        is_constant = all(x in self.nodes and not self._varies[self.nodes[x]] for x in operation.operands)
        if operation.read is None or (only_if_constant and not is_constant):
            return
        results = operation.read(self._node)
        if not (is_constant or all(node.dtype in FLOATS for node in results)):
            return
        operands = {self.nodes[x] for x in operation.operands if x in self.nodes}
        made = [node for node in walk(results, stop=operands) if node not in operands]
        if self._elementwise_only and any(
            node.operator.kind not in ("leaf", "elementwise", "layout") for node in made
        ):
            return  # written out again, a sum might be added in another order
        evaluate_nodes(results, lambda _, operands: any(operands), self._varies, keep=True)
        self.nodes.update(zip(operation.results, results, strict=True))
        self.made[operation] = made

    def components(self) -> list[list[Value]]:
        """The values to compute, in groups that share no work with each other, nor the base of a power."""
        outputs = self._outputs()
        groups: dict[Node, list[Node]] = {}
        for node in walk(self.nodes[value] for value in outputs):
            if not self._is_computed(node):
                continue
            joined = {id(group): group for arg in node.args if (group := groups.get(arg))}
            largest, *others = sorted(joined.values(), key=len, reverse=True) or [[]]
            base = [x for x in node.args[:1] if node.op == "power" and self._varies[x] and x not in groups]
            for member in (node, *base, *[member for group in others for member in group]):
                largest.append(member)
                groups[member] = largest
        components = collections.defaultdict(list)
        for value in outputs:
            components[id(groups[self.nodes[value]])].append(value)
        return list(components.values())

    def _is_computed(self, node: Node) -> bool:
        """Whether the node is neither a constant, an input nor a view of one."""
        return self._varies[node] and behind_views(node).op != "input"

    def _outputs(self) -> list[Value]:
        """The computed values that something outside the regions needs, in the graph's order.

        A view stays with the compiler, and its base is the output, so that what shares memory still does.
        The exception is a part that is all that is needed of its base, since only that part need be computed.
        """
        unread = [x for x in self._graph.operations if x not in self.made]
        parts = collections.defaultdict(set)
        for value in (*self._graph.outputs, *[value for x in unread for value in x.operands]):
            if value in self._producers and self._is_computed(self.nodes[value]):
                base, part = self._base_and_part(value)
                parts[base].add(part)
        outputs = {needed.pop() if len(needed) == 1 else base for base, needed in parts.items()}
        return [value for value in self._producers if value in outputs]

    def _base_and_part(self, value: Value) -> tuple[Value, Value]:
        """The value that this is a view of, and the last view on the way that leaves elements out."""
        parts = []
        while len(operands := self._producers[value].operands) == 1 and operands[0] in self._producers:
            view, viewed = self.nodes[value], self.nodes[operands[0]]
            if behind_views(view) is not behind_views(viewed):
                break
            if shapes.nominal_size(view.shape) < shapes.nominal_size(viewed.shape):
                parts.append(value)
            value = operands[0]
        return value, parts[0] if parts else value

    def program(self, outputs: Sequence[Value]) -> tuple[list[Value], Program]:
        """The inputs that `outputs` read, and their program. Equal layers of a model give equal programs."""
        roots = [self.nodes[value] for value in outputs]
        leaves = sorted((x for x in walk(roots) if x.op == "input"), key=lambda x: int(x.name[1:]))
        renamed = {leaf: variable(f"x{k}", leaf.dtype, leaf.shape) for k, leaf in enumerate(leaves)}
        specs = {node.name: Spec(node.shape, node.dtype) for node in renamed.values()}
        return [self._inputs[leaf] for leaf in leaves], Program(specs, substitute(roots, renamed), True)
