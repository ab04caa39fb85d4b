"""Works out each node's dtypes and shapes. ONNX's own inference forgets which unknown extents are equal."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable

import numpy as np
import onnx
import onnx_ir as ir

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Array
from algsimp.ir.shapes import Dim, Shape
from algsimp.onnx.graph import kinds
from algsimp.onnx.graph.facts import SMALL, Facts, attribute, attributes_key, operands, subgraphs
from algsimp.onnx.graph.shape_rules import SHAPE_RULES, PartialShape
from algsimp.write.onnx.nodes import schema_of

Outcome = tuple[ir.DataType | None, PartialShape | None]
"""The dtype and the shape of one output, each None if unknown."""

_LONGEST_NAME = 200
"""Broadcasting joins the names of extents. One that grows past this is replaced by a fresh name."""


class Inference(Facts):
    """Facts that are filled in one node at a time, operands first."""

    def __init__(self, opset: int) -> None:
        super().__init__(opset)
        self._outcomes: dict[Hashable, list[Outcome] | None] = {}
        self._has_unknown_inputs = False

    def declare_input(self, value: ir.Value) -> None:
        """A model's input. Extents of one name are equal."""
        self.assume(value)
        if value.shape is not None and isinstance(value.type, ir.TensorType):
            self.shapes[value] = self._named(value, tuple(map(self._declared_extent, value.shape)))
        self._has_unknown_inputs |= not shapes.is_concrete(self.shapes[value])

    def _declared_extent(self, dim: int | ir.SymbolicDim) -> Dim | None:
        if isinstance(dim, int):
            return dim
        is_name = dim.value != "None" and any(letter.isalpha() for letter in dim.value or "")
        return self.extent(dim.value) if is_name else None

    def assume(self, value: ir.Value, extents: bool = True) -> None:
        """Takes a value's dtype and shape as the file declares them.

        In a model with dynamic inputs a fixed shape is ignored, since it may date from when they were fixed.
        """
        if (tensor := value.const_value) is not None and not value.is_graph_input():
            self.types[value], self.shapes[value] = tensor.dtype, tuple(tensor.shape.numpy())
            return
        is_tensor = isinstance(value.type, ir.TensorType)
        self.types[value] = value.dtype if is_tensor else None
        if value.shape is None or not is_tensor:
            self.shapes[value] = self.unknown_shape(value)
            return
        extents &= not (self._has_unknown_inputs and value.shape.is_static())
        self.shapes[value] = self._named(
            value, tuple(d if extents and type(d) is int else None for d in value.shape)
        )

    def _named(self, value: ir.Value, shape: PartialShape) -> Shape:
        """The shape, with a fresh name for each extent that is unknown."""

        def is_usable(dim: Dim) -> bool:
            return dim >= 0 if isinstance(dim, int) else len(dim) < _LONGEST_NAME

        if not shapes.has_rank(shape):  # type: ignore[arg-type]
            return (str(shape[0]),) if is_usable(str(shape[0])) else self.unknown_shape(value)
        return tuple(
            dim if dim is not None and is_usable(dim) else self.extent(value, axis)
            for axis, dim in enumerate(shape)
        )

    def infer(self, node: ir.Node) -> None:
        outcomes = self._standard_outcomes(node)
        if outcomes is None:
            self.understood.discard(node)
            outcomes = [(None, None)] * len(node.outputs)
        else:
            self.understood.add(node)
            rule = SHAPE_RULES.get(node.op_type)
            with contextlib.suppress(AlgsimpError):  # shapes that cannot agree fail in the runtime too
                if rule and (better := rule(self, node, outcomes[0][1])) is not None:
                    outcomes = [(outcomes[0][0], better), *outcomes[1:]]
        for value, (dtype, shape) in zip(node.outputs, outcomes, strict=True):
            if shape is None:
                self.assume(value)
            else:
                self.shapes[value] = self._named(value, shape)
            if dtype is not None or shape is not None:
                self.types[value] = dtype
        if node in self.understood and self.types[node.outputs[0]] in (ir.DataType.INT64, ir.DataType.BOOL):
            with contextlib.suppress(IndexError):
                if (contents := self._contents(node)) is not None:
                    self.contents[node.outputs[0]] = np.asarray(contents, object)

    def _standard_outcomes(self, node: ir.Node) -> list[Outcome] | None:
        schema = None if node.domain or subgraphs(node) else schema_of(node.op_type, self.opset)
        if schema is None or not node.outputs:
            return None
        inputs = operands(node)
        if any(self.types[value] is None for value in inputs) and not self._infer_missing_dtypes(
            node, schema
        ):
            return None
        data = {
            value: array
            for value in (() if node.op_type in kinds.ELEMENTWISE else inputs)
            if (array := self.array(value, SMALL)) is not None and array.size <= SMALL and self.dtype(value)
        }
        signature = [
            v and (self.types[v], self.shapes[v], v in data and data[v].tobytes()) for v in node.inputs
        ]
        key = (node.op_type, attributes_key(node), len(node.outputs), *signature)
        if key not in self._outcomes:
            self._outcomes[key] = self._infer_with_onnx(node, schema, data)
        return self._outcomes[key]

    def _infer_missing_dtypes(self, node: ir.Node, schema: onnx.defs.OpSchema) -> bool:
        """Gives an untyped operand the dtype of one that it must match. Returns whether all now have one."""
        formal = [parameter.type_str for parameter in schema.inputs] or [""]
        typed = [(formal[min(k, len(formal) - 1)], v) for k, v in enumerate(node.inputs) if v is not None]
        known = {name: self.types[value] for name, value in typed if self.types[value] is not None}
        for name, value in typed:
            self.types[value] = self.types[value] or known.get(name)
        return all(self.types[value] is not None for _, value in typed)

    def _infer_with_onnx(
        self, node: ir.Node, schema: onnx.defs.OpSchema, data: dict[ir.Value, Array]
    ) -> list[Outcome] | None:
        proto = anonymous_proto(node)
        named = {name: value for name, value in zip(proto.input, node.inputs, strict=True) if value}
        types = {
            name: onnx.helper.make_tensor_type_proto(
                int(self.types[value] or 0), None if self.rank(value) is None else self.shapes[value]
            )
            for name, value in named.items()
        }
        given = {name: onnx.numpy_helper.from_array(data[v]) for name, v in named.items() if v in data}
        try:
            opsets = [onnx.helper.make_opsetid("", self.opset)]
            found = onnx.shape_inference.infer_node_outputs(schema, proto, types, given, None, opsets)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError, ValueError):
            return None
        outcomes = [_outcome(found.get(name, onnx.TypeProto()).tensor_type) for name in proto.output]
        if _has_runtime_dependent_extents(node):
            return [(dtype, shape and self._reliable_extents(node, shape)) for dtype, shape in outcomes]
        return outcomes

    def _reliable_extents(self, node: ir.Node, shape: PartialShape) -> PartialShape:
        """The shape with only its batch and channel extents, and those only if the node keeps them."""
        before = shape if node.op_type.startswith("Conv") else self.shapes[operands(node)[0]]
        return tuple(dim if k < 2 and before[k : k + 1] == (dim,) else None for k, dim in enumerate(shape))

    def _contents(self, node: ir.Node) -> object:
        """The elements of a small integer or boolean result, such as a shape, if they are known."""
        op, inputs, shape = node.op_type, operands(node), self.shapes[node.outputs[0]]
        if not shapes.is_concrete(shape) or shapes.nominal_size(shape) > SMALL:
            return None
        if op in kinds.READ_ONLY_SHAPE and self.rank(inputs[0]) is not None:
            extents = self.shapes[inputs[0]]
            if op == "Size":
                return shapes.nominal_size(extents) if shapes.is_concrete(extents) else None
            return extents[attribute(node, "start", 0) : attribute(node, "end")]
        if not any(value in self.contents for value in inputs):
            return None
        parts = [part for value in inputs if (part := self.known(value)) is not None]
        if len(parts) < len(inputs):
            return None
        return np.frompyfunc(_equal, 2, 1)(*parts) if op == "Equal" else rearrange(self, node, parts)


def anonymous_proto(node: ir.Node) -> onnx.NodeProto:
    """The node with its values named by position."""
    inputs = ["" if value is None else f"x{k}" for k, value in enumerate(node.inputs)]
    proto = onnx.helper.make_node(node.op_type, inputs, [f"y{k}" for k in range(len(node.outputs))])
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    return proto


def rearrange(facts: Facts, node: ir.Node, parts: list[Array]) -> Array | None:
    """The result of an operator that only moves elements, or None. Its shape must be fixed."""
    op, extents = node.op_type, tuple(map(int, facts.shapes[node.outputs[0]]))
    if op in kinds.RESHAPES or op == "Identity":
        return parts[0].reshape(extents)
    if op == "Expand":
        return np.broadcast_to(parts[0], extents)
    if op == "Transpose":
        return parts[0].transpose(facts.permutation(node))
    if op == "Concat":
        return np.concatenate(parts, attribute(node, "axis", 1))
    if op == "Gather" and (indices := facts.array(node.inputs[1])) is not None:
        return np.asarray(parts[0].take(indices, attribute(node, "axis", 0)), parts[0].dtype)
    if op == "Slice" and (slices := facts.slices(node)) is not None and None not in slices.values():
        result = parts[0][tuple(slices.get(axis, slice(None)) for axis in range(parts[0].ndim))]
        return result if result.shape == extents else None  # ONNX clamps some backward slices differently
    return None


def _equal(a: Dim | None, b: Dim | None) -> bool | None:
    """Compares two entries of shapes. None if that depends on an unknown extent, which is never negative."""
    if a is None or b is None:
        return None
    if a == b or not (isinstance(a, str) or isinstance(b, str)):
        return bool(a == b)
    return False if any(not isinstance(x, str) and x < 0 for x in (a, b)) else None


def _outcome(found: onnx.TypeProto.Tensor) -> Outcome:
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in found.shape.dim
    )
    dtype = ir.DataType(found.elem_type) if found.elem_type else None
    return dtype, dims if found.HasField("shape") else None


def _has_runtime_dependent_extents(node: ir.Node) -> bool:
    """Whether runtimes and versions of the standard disagree on how large the result is."""
    pads_itself = attribute(node, "auto_pad", "").startswith("SAME")
    return (
        node.op_type in ("Resize", "Upsample", "STFT")
        or bool(attribute(node, "ceil_mode") or attribute(node, "output_shape"))
        or (pads_itself and (node.op_type == "ConvTranspose" or max(attribute(node, "dilations", [1])) > 1))
    )
