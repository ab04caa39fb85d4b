"""Converts between a `ModelProto` and the graph that the passes edit."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir

from algsimp.ir.errors import AlgsimpError
from algsimp.onnx.graph import kinds, tensors
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.facts import operands

_OVERRIDABLE_FROM = 4
"""Before this IR version every initializer is listed as an input, and is a constant all the same."""
_EXPANSION_BYTES = 96
"""About what an Expand node and its shape take in the file. A tensor that saves less is written whole."""


def unpack(proto: onnx.ModelProto, folder: str | None = None) -> ir.Model:
    """The model, sorted and with its data checked. `folder` holds its external data."""
    if not proto.HasField("graph") or not proto.ir_version:
        raise AlgsimpError("this is not a whole ONNX model: it lacks a graph or an IR version")
    if proto.training_info:
        raise AlgsimpError(
            "models with training_info are not supported, since training changes their weights"
        )
    if any(graph.sparse_initializer for graph in subgraph_protos(proto.graph)):
        raise AlgsimpError("sparse initializers are supported in the main graph only")
    try:
        model = ir.serde.deserialize_model(proto)
        for node in model.graph.all_nodes():
            types = [found.type for found in node.attributes.values()]
            if not isinstance(node.op_type, str) or ir.AttributeType.UNDEFINED in types:
                raise AlgsimpError(
                    f"the node {node.name!r} is corrupt: its operator or an attribute has no type"
                )
        for tensor in all_tensors(model):
            _check_data(tensor, folder)
        if not _check_order(model, {sparse.values.name for sparse in proto.graph.sparse_initializer}):
            model.graph.sort()
    except (ir.serde.SerdeError, ValueError, TypeError, NotImplementedError, OSError) as error:
        raise _unreadable(error) from None
    if model.ir_version < _OVERRIDABLE_FROM:
        _set_inputs(model.graph, [value for value in model.graph.inputs if not value.is_initializer()])
    return model


def _unreadable(error: BaseException) -> AlgsimpError:
    while error.__cause__ is not None:
        error = error.__cause__
    return AlgsimpError(f"the model cannot be read: {error}")


def subgraph_protos(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.GraphProto]:
    stack = [body]
    while stack:
        for found in [found for node in stack.pop().node for found in node.attribute]:
            if found.type in (found.GRAPH, found.GRAPHS):
                stack += (inner := [found.g, *found.graphs])
                yield from inner


def all_tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    for graph in model.graphs():
        yield from (
            value.const_value for value in graph.initializers.values() if value.const_value is not None
        )
    for body in [model.graph, *[function.graph for function in model.functions.values()]]:
        for found in [found for node in body.all_nodes() for found in node.attributes.values()]:
            if found.type in (ir.AttributeType.TENSOR, ir.AttributeType.TENSORS) and not found.is_ref():
                yield from [found.value] if found.type == ir.AttributeType.TENSOR else found.value


def _check_data(tensor: ir.TensorProtocol, folder: str | None) -> None:
    if isinstance(tensor, ir.ExternalTensor) and folder is not None:
        tensor.base_dir = folder
        needed = (tensor.offset or 0) + tensor.nbytes
        if not os.path.isfile(tensor.path):
            raise AlgsimpError(f"the external data of {tensor.name!r} is missing: {tensor.path}")
        if os.path.getsize(tensor.path) < needed or tensor.length not in (None, tensor.nbytes):
            raise AlgsimpError(f"the external data of {tensor.name!r} is cut short: {tensor.path}")
        # Reading none of it is enough for the library to refuse a path that leaves the folder.
        nothing = ir.ExternalTensor(
            tensor.location, 0, 0, tensor.dtype, shape=ir.Shape([0]), name="", base_dir=folder
        )
        nothing.tofile(io.BytesIO())
    elif isinstance(tensor, ir.StringTensor):
        tensor.numpy()  # raises if the strings do not fit the shape
    elif isinstance(tensor, ir.serde.TensorProtoTensor):
        tensor.metadata_props.clear()  # they are copied with the rest of it
        if len(tensor.tobytes()) != tensor.nbytes:
            raise AlgsimpError(f"the data of {tensor.name!r} does not fit its shape {list(tensor.shape)}")


def _check_order(model: ir.Model, sparse: set[str]) -> bool:
    """Whether every value is computed before it is read. Raises if one is never computed."""
    seen: set[ir.Node | None] = {None}
    is_sorted = True
    uses = [(node, operands(node)) for node in model.graph.all_nodes()]
    for node, values in [*uses, (None, list(model.graph.outputs))]:
        for value in values:
            is_sorted &= value.producer() in seen
            if not (
                value.producer() or value.is_graph_input() or value.is_initializer() or value.name in sparse
            ):
                reader = "an output of the graph" if node is None else f"read by {node.op_type} {node.name!r}"
                raise AlgsimpError(f"nothing computes the value {value.name!r}, {reader}")
        seen.add(node)
    return is_sorted


def _set_inputs(graph: ir.Graph, inputs: list[ir.Value]) -> None:
    graph.inputs.clear()
    graph.inputs.extend(inputs)


def finish(editor: Editor, original: onnx.ModelProto) -> None:
    """Puts the constants in the form that the file needs."""
    model = editor.model
    lists_constants = model.ir_version < _OVERRIDABLE_FROM
    for graph in editor.graphs():
        for value in list(graph.initializers.values()):
            if editor.tensor(value) is not None and value.uses():
                _expand_at_run_time(editor, graph, value)
        for value in [value for value in graph.initializers.values() if not value.is_graph_input()]:
            assert value.const_value is not None
            if not lists_constants:
                if not (value.is_graph_output() or value.doc_string or value.metadata_props):
                    value.type = value.shape = None  # or each would get a value_info
            elif graph is model.graph:
                value.type, value.shape = (
                    ir.TensorType(value.const_value.dtype),
                    ir.Shape(value.const_value.shape.numpy()),
                )
            elif value.uses():
                _replace_initializer(graph, value, ir.node("Constant", [], {"value": value.const_value}))
    if lists_constants:
        places = {value.name: k for k, value in enumerate(original.graph.input)}
        listed = [*model.graph.inputs, *model.graph.initializers.values()]
        _set_inputs(model.graph, sorted(listed, key=lambda value: places.get(value.name, len(places))))


def _expand_at_run_time(editor: Editor, graph: ir.Graph, value: ir.Value) -> None:
    """Replaces a tensor that repeats by a ConstantOfShape or an Expand, if the file gets smaller."""
    tensor = value.const_value
    assert tensor is not None
    if tensor.nbytes <= tensors.stored_bytes(tensor) + _EXPANSION_BYTES:
        return
    small = tensors.core(tensors.read(tensor))
    shape = editor.constant(np.array(tensor.shape.numpy(), np.int64), graph[0])
    if small.size == 1 and editor.opset >= kinds.CONSTANT_OF_SHAPE_FROM:
        _replace_initializer(
            graph, value, ir.node("ConstantOfShape", [shape], {"value": ir.Tensor(small.reshape(1))})
        )
    else:
        _replace_initializer(
            graph, value, ir.node("Expand", [editor.constant(small.copy(), graph[0]), shape])
        )


def _replace_initializer(graph: ir.Graph, initializer: ir.Value, node: ir.Node) -> None:
    """Puts a node in an initializer's place."""
    assert initializer.name is not None
    node.name, node.outputs[0].name = "", initializer.name
    del graph.initializers[initializer.name]
    graph.insert_before(graph[0], node)
    initializer.replace_all_uses_with(node.outputs[0])


def pack(model: ir.Model, original: onnx.ModelProto) -> onnx.ModelProto:
    try:
        proto = ir.serde.serialize_model(model)
    except ir.serde.SerdeError as error:  # reading lets through text that is not UTF-8
        raise _unreadable(error) from None
    proto.graph.sparse_initializer.extend(original.graph.sparse_initializer)
    return proto
