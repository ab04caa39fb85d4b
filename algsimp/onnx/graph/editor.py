"""Edits a model, keeping its facts current and its externally visible names and annotations intact."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from algsimp.ir.node import Array
from algsimp.onnx.graph import kinds
from algsimp.onnx.graph.facts import operands, subgraphs
from algsimp.onnx.graph.infer import Inference
from algsimp.write.onnx.nodes import schema_of

_LARGEST_SHARED = 8
"""New constants of up to this many elements, such as shapes and axes, are made once and shared."""
_PLACEMENT_KEYS = ("device", "layer_ann")
_QUANTISATION_KEY = "quant_parameter_tensor_names"


def placement(node: ir.Node) -> Hashable:
    """The node's pipeline stages and device labels. Nodes merge only where these are equal."""
    if not node.device_configurations and not node.metadata_props:
        return None
    stages = [
        (c.configuration and c.configuration.name, c.pipeline_stage) for c in node.device_configurations
    ]
    labels = [(key, node.metadata_props[key]) for key in _PLACEMENT_KEYS if key in node.metadata_props]
    return (*stages, *labels) or None


def graph_of(node: ir.Node) -> ir.Graph:
    assert node.graph is not None
    return node.graph


class Editor(Inference):
    """A model, its facts, and the edits that passes make. `edits` counts them."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model.opset_imports.get("", model.opset_imports.get("ai.onnx", 0)))
        self.model = model
        self.edits = 0
        self.conditions: dict[str, None] = {}
        """What the edits so far assume."""
        self.touched: set[ir.Node] = set()
        """The nodes that are new, or whose operands or the facts about them are."""
        self._nested = len(list(model.graphs())) > 1
        self._made: set[ir.Value] = set()
        self._literals: dict[Hashable, ir.Value] = {}
        self._annotated: set[ir.Value] = set()
        self._sharded: set[ir.Node] = set()
        self._taken: set[str | None] = set()
        self._names = (name for k in itertools.count() if (name := f"_{k}") not in self._taken)
        self._scan_model()

    def _scan_model(self) -> None:
        """Records the declared facts, the annotations and the names in use, and renames duplicates."""
        values: list[ir.Value] = []
        for graph in self.graphs():
            for value in graph.initializers.values():
                self.assume(value)
            for value in graph.inputs:
                if graph is self.model.graph:
                    self.declare_input(value)
                else:  # a loop's variables may change shape, whatever is declared
                    self.assume(value, extents=False)
            values += dict.fromkeys([*graph.inputs, *graph.initializers.values()])
            self.touched.update(graph)
            for node in graph:
                values += node.outputs
                for spec in [spec for c in node.device_configurations for spec in c.sharding_specs]:
                    self._sharded.add(node)
                    self._annotated.update([spec.value] if spec.value else [])
        self._taken.update(value.name for value in values)
        parameters = {name for value in values for name in value.meta.get(_QUANTISATION_KEY, {}).values()}
        seen: set[str | None] = set()
        for value in values:
            if value.name in parameters or _QUANTISATION_KEY in value.meta:
                self._annotated.add(value)
            if value.name in seen and value.name and value.producer() is not None:
                value.name = next(self._names)  # so that a name can move within its scope
            seen.add(value.name)

    def infer(self, node: ir.Node) -> None:
        for value in operands(node):
            if value not in self.shapes:  # a sparse initializer
                self._taken.add(value.name)
                self.assume(value)
        before = self._output_facts(node)
        super().infer(node)
        if before != self._output_facts(node):
            self.touched.update(node.successors())
        if self.is_frozen(node):
            self.understood.discard(node)

    def _output_facts(self, node: ir.Node) -> list[object]:
        return [
            (self.types[value], self.shapes[value], value in self.contents and self.contents[value].tolist())
            for value in node.outputs
            if value in self.shapes
        ]

    def is_standard(self, node: ir.Node) -> bool:
        return not node.domain and schema_of(node.op_type, self.opset) is not None

    def is_frozen(self, node: ir.Node) -> bool:
        """Whether the node or one of its outputs has a sharding or quantisation annotation."""
        return node in self._sharded or any(value in self._annotated for value in node.outputs)

    def nodes(self) -> Iterator[ir.Node]:
        """Every node, those of subgraphs too, operands first. Skips what is added or removed meanwhile."""
        nodes = list(self.model.graph.all_nodes() if self._nested else self.model.graph)
        return (node for node in nodes if node.graph is not None)

    def graphs(self) -> list[ir.Graph]:
        return list(self.model.graphs()) if self._nested else [self.model.graph]

    def is_exposed(self, value: ir.Value) -> bool:
        """Whether its name must stay: it is an output, is annotated, or is read by a subgraph."""
        if value.is_graph_output() or value in self._annotated:
            return True
        graph = value.graph
        return any(use.node.graph is not graph for use in value.uses())

    def readers(self, value: ir.Value) -> list[tuple[ir.Node, int]]:
        """The uses that read more than its shape."""
        return [(node, slot) for node, slot in value.uses() if self.op(node) not in kinds.READ_ONLY_SHAPE]

    def has_one_reader(self, value: ir.Value) -> bool:
        """Whether exactly one operand of one node reads the value, and it is not exposed."""
        return len(self.readers(value)) == 1 and not self.is_exposed(value)

    def source(self, value: ir.Value, reader: ir.Node) -> ir.Node | None:
        """The node that computes `value`, if it is understood and may merge with `reader`."""
        node = value.producer()
        return node if node is not None and self.are_neighbours(node, reader) else None

    def are_neighbours(self, node: ir.Node, other: ir.Node) -> bool:
        """Whether `node` is understood, and shares a graph and a placement with `other`."""
        return node in self.understood and node.graph is other.graph and placement(node) == placement(other)

    def clusters(self, kind: Callable[[ir.Node], Hashable]) -> list[list[ir.Node]]:
        """The connected groups of nodes with equal `kind(node)`, each in order. None is in no group."""
        kinds_by_node = {node: found for node in self.nodes() if (found := kind(node)) is not None}
        groups: dict[ir.Node, list[ir.Node]] = {}
        found_groups: list[list[ir.Node]] = []
        for node, wanted in kinds_by_node.items():
            if node not in groups:
                found_groups.append(groups.setdefault(node, []))
                stack = [node]
                while stack:
                    for other in (*stack[-1].predecessors(), *stack.pop().successors()):
                        is_alike = other not in groups and kinds_by_node.get(other) == wanted
                        if is_alike and self.are_neighbours(other, node):
                            groups[other] = groups[node]
                            stack.append(other)
            groups[node].append(node)
        return found_groups

    def constant(self, data: Array | ir.TensorProtocol, near: ir.Node) -> ir.Value:
        """An initializer that holds `data`, in the graph of `near`."""
        if not isinstance(data, np.ndarray | np.generic):
            return self.enter(ir.Value(const_value=data), near)
        array = np.asarray(data)
        key = array.size <= _LARGEST_SHARED and (
            near.graph,
            placement(near),
            array.dtype,
            array.shape,
            array.tobytes(),
        )
        if (value := self._literals.get(key)) is None or not value.is_initializer():
            value = self.enter(ir.Value(const_value=ir.Tensor(array)), near)
        if key:
            self._literals[key] = value
        return value

    def enter(self, value: ir.Value, near: ir.Node) -> ir.Value:
        """Makes a constant that belongs to no graph an initializer."""
        value.name = next(self._names)
        graph_of(near).initializers.add(value)
        self._made.add(value)
        self.assume(value)
        return value

    def add(self, op_type: str, inputs: Iterable[ir.Value | None], before: ir.Node, **attrs: Any) -> ir.Value:
        return self.insert(ir.node(op_type, list(inputs), attrs), before)

    def insert(self, node: ir.Node, before: ir.Node) -> ir.Value:
        """Puts a node before another, whose annotations it takes. Returns its first output."""
        node.name, node.device_configurations = "", before.device_configurations
        node.metadata_props.update(before.metadata_props)
        for value in node.outputs:
            value.name = next(self._names)
        graph_of(before).insert_before(before, node)
        self._made.update(node.outputs)
        self.touched.add(node)
        self.infer(node)
        return node.outputs[0]

    def set_operand(self, node: ir.Node, slot: int, value: ir.Value) -> None:
        if slot >= len(node.inputs):
            node.resize_inputs(slot + 1)
        old = node.inputs[slot]
        node.replace_input_with(slot, value)
        self.touched.add(node)
        self.edits += 1
        self.prune([old] if old else [])

    def can_take_name(self, old: ir.Value, new: ir.Value) -> bool:
        """Whether `new` may be renamed to stand for `old`."""
        is_nameless = new.producer() is not None or (new in self._made and not old.is_graph_output())
        return is_nameless and new.graph is old.graph and not self.is_exposed(new)

    def replace(self, old: ir.Value, new: ir.Value, prune: bool = True) -> None:
        """Gives every reader of a node's output an equal value, and removes what is then dead."""
        node = old.producer()
        assert node is not None and old is not new
        self.edits += 1
        self.touched.update(old.consumers())
        is_unseen = new in self._made and not new.uses()
        if self.is_exposed(old) and not self.can_take_name(old, new):
            for reader, slot in old.uses():
                if reader.graph is node.graph:
                    reader.replace_input_with(slot, new)
            new = self.add("Identity", [new], node)
        if self.is_exposed(old) or (is_unseen and self.can_take_name(old, new)):
            self._transfer_name(old, new, node)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        if prune:
            self.prune([old, new])

    def _transfer_name(self, old: ir.Value, new: ir.Value, node: ir.Node) -> None:
        name, old.name = old.name, next(self._names)
        new.name, new.type, new.shape, new.doc_string = name, old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        self._made.discard(new)
        if (producer := new.producer()) is not None and not producer.name and len(node.outputs) == 1:
            producer.name, producer.doc_string, node.name = node.name, node.doc_string, ""

    def prune(self, values: Iterable[ir.Value]) -> None:
        """Removes whichever of `values` nothing reads, and so on upstream."""
        stack = list(values)
        while stack:
            value = stack.pop()
            node = value.producer()
            if node is None:
                if value.is_initializer() and not value.is_graph_input() and not self._is_needed(value):
                    assert value.graph is not None and value.name is not None
                    del value.graph.initializers[value.name]
                    self._arrays.pop(value, None)
            elif node.graph is not None and not any(map(self._is_needed, node.outputs)):
                nested = [node, *[inner for graph in subgraphs(node) for inner in graph.all_nodes()]]
                if all(map(self._is_pure, nested)):
                    stack += self._remove(nested)

    def _is_needed(self, value: ir.Value) -> bool:
        return value.is_graph_output() or value in self._annotated or bool(value.uses())

    def _is_pure(self, node: ir.Node) -> bool:
        """False for an unknown operator, which may have side effects."""
        return self.is_standard(node) or node.op_identifier() in self.model.functions

    def _remove(self, nodes: list[ir.Node]) -> list[ir.Value]:
        released = []
        for node in nodes:
            released += operands(node)
            node.resize_inputs(0)
            graph_of(node).remove(node)
            self.understood.discard(node)
        self.touched.update(uses[0].node for value in released if len(uses := tuple(value.uses())) == 1)
        self.edits += 1
        return released
