"""Works out each node's dtypes and shapes. ONNX's own inference forgets which unknown extents are equal."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Array
from algsimp.ir.shapes import Dim, Shape
from algsimp.onnx.graph import kinds
from algsimp.onnx.graph.facts import SMALL, Facts, attribute, attributes_key, operands, subgraphs
from algsimp.write.onnx.nodes import schema_of

Partial = tuple[Dim | None, ...]
Outcome = tuple[ir.DataType | None, Partial | None]

_END = 2**31 - 1
_LONGEST_NAME = 200


class Inference(Facts):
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

    def _declared_extent(self, dim: Any) -> Dim | None:
        if isinstance(dim, int):
            return dim
        is_name = dim.value not in (None, "None") and any(letter.isalpha() for letter in dim.value)
        return self.extent(dim.value) if is_name else None

    def assume(self, value: ir.Value, extents: bool = True) -> None:
        """Takes the file's word, but for fixed shapes left over from before its inputs were made dynamic."""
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

    def _named(self, value: ir.Value, shape: Partial) -> Shape:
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
            rule = _RULES.get(node.op_type)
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
        if any(self.types[value] is None for value in inputs) and not self._borrow_dtypes(node, schema):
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
            self._outcomes[key] = self._ask_onnx(node, schema, data)
        return self._outcomes[key]

    def _borrow_dtypes(self, node: ir.Node, schema: Any) -> bool:
        """What an unknown operator returns has the dtype of the operand that it must match."""
        formal = [parameter.type_str for parameter in schema.inputs] or [""]
        typed = [(formal[min(k, len(formal) - 1)], v) for k, v in enumerate(node.inputs) if v is not None]
        known = {name: self.types[value] for name, value in typed if self.types[value] is not None}
        for name, value in typed:
            self.types[value] = self.types[value] or known.get(name)
        return all(self.types[value] is not None for _, value in typed)

    def _ask_onnx(self, node: ir.Node, schema: Any, data: dict[ir.Value, Array]) -> list[Outcome] | None:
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
        if _has_disputed_extents(node):
            return [(dtype, shape and self._undisputed(node, shape)) for dtype, shape in outcomes]
        return outcomes

    def _undisputed(self, node: ir.Node, shape: Partial) -> Partial:
        """The batch and the channels, unless the node resizes them."""
        before = shape if node.op_type.startswith("Conv") else self.shapes[operands(node)[0]]
        return tuple(dim if k < 2 and before[k : k + 1] == (dim,) else None for k, dim in enumerate(shape))

    def _contents(self, node: ir.Node) -> Any:
        op, inputs, shape = node.op_type, operands(node), self.shapes[node.outputs[0]]
        if not shapes.is_concrete(shape) or shapes.nominal_size(shape) > SMALL:
            return None
        if op in kinds.READ_ONLY_SHAPE and self.rank(inputs[0]) is not None:
            extents: Any = self.shapes[inputs[0]]
            if op == "Size":
                return math.prod(extents) if shapes.is_concrete(extents) else None
            return extents[attribute(node, "start", 0) : attribute(node, "end")]
        if not any(value in self.contents for value in inputs):
            return None
        parts = [self.known(value) for value in inputs]
        if any(part is None for part in parts):
            return None
        return np.frompyfunc(_equal, 2, 1)(*parts) if op == "Equal" else rearrange(self, node, parts)


def anonymous_proto(node: ir.Node) -> onnx.NodeProto:
    """The node with its values named by position."""
    inputs = ["" if value is None else f"x{k}" for k, value in enumerate(node.inputs)]
    proto = onnx.helper.make_node(node.op_type, inputs, [f"y{k}" for k in range(len(node.outputs))])
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    return proto


def rearrange(facts: Facts, node: ir.Node, parts: list[Any]) -> Any:
    """The result of an operator that only moves elements, or None. Its shape must be fixed."""
    op, shape = node.op_type, facts.shapes[node.outputs[0]]
    if op in kinds.RESHAPES or op == "Identity":
        return parts[0].reshape(shape)
    if op == "Expand":
        return np.broadcast_to(parts[0], shape)  # type: ignore[arg-type]
    if op == "Transpose":
        return parts[0].transpose(facts.permutation(node))
    if op == "Concat":
        return np.concatenate(parts, attribute(node, "axis", 1))
    if op == "Gather" and (indices := facts.array(node.inputs[1])) is not None:
        return np.asarray(parts[0].take(indices, attribute(node, "axis", 0)), parts[0].dtype)
    if op == "Slice" and (slices := facts.slices(node)) is not None and None not in slices.values():
        result = parts[0][tuple(slices.get(axis, slice(None)) for axis in range(parts[0].ndim))]
        return result if result.shape == shape else None  # ONNX clamps some backward slices differently
    return None


def _equal(a: Any, b: Any) -> bool | None:
    if a is None or b is None:
        return None
    if a == b or not (isinstance(a, str) or isinstance(b, str)):
        return bool(a == b)
    return False if any(not isinstance(x, str) and x < 0 for x in (a, b)) else None


def _outcome(found: Any) -> Outcome:
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in found.shape.dim
    )
    return ir.DataType(found.elem_type) if found.elem_type else None, dims if found.HasField(
        "shape"
    ) else None


def _has_disputed_extents(node: ir.Node) -> bool:
    """Whether runtimes and versions of the standard disagree on how large the result is."""
    pads_itself = attribute(node, "auto_pad", "").startswith("SAME")
    return (
        node.op_type in ("Resize", "Upsample", "STFT")
        or bool(attribute(node, "ceil_mode") or attribute(node, "output_shape"))
        or (pads_itself and (node.op_type == "ConvTranspose" or max(attribute(node, "dilations", [1])) > 1))
    )


def _broadcast(facts: Facts, node: ir.Node, found: Partial | None) -> Partial | None:
    if facts.opset < 7:
        return None
    result: Shape = ()
    for value in operands(node)[: 1 if node.op_type in ("Clip", "PRelu") else None]:
        result = shapes.broadcast(result, facts.shapes[value])
    return result


def _matmul(facts: Facts, node: ir.Node, found: Partial | None) -> Partial | None:
    return shapes.matmul(*[facts.shapes[value] for value in operands(node)])


def _target(facts: Facts, node: ir.Node) -> list[Any] | None:
    """The last operand, which holds a shape."""
    known = facts.known(operands(node)[-1])
    return known.tolist() if known is not None and known.ndim == 1 else None


def _filled(facts: Facts, node: ir.Node, found: Partial | None) -> Partial | None:
    source = operands(node)[-1].producer()
    if source is not None and facts.op(source) == "Shape" and not source.attributes:
        shape = facts.shapes[operands(source)[0]]  # even where its rank is unknown
    elif (target := _target(facts, node)) is not None:
        shape = tuple(
            facts.extent(node.inputs[-1], "entry", k) if dim is None else dim for k, dim in enumerate(target)
        )
    else:
        return None
    return shapes.broadcast(facts.shapes[operands(node)[0]], shape) if node.op_type == "Expand" else shape


def _reshape(facts: Facts, node: ir.Node, found: Partial | None) -> Partial | None:
    if facts.opset < 5 or (target := _target(facts, node)) is None:
        return None
    before, has_rank = facts.shapes[operands(node)[0]], facts.rank(operands(node)[0]) is not None
    own = _factors(facts, before)
    for axis, dim in enumerate(() if attribute(node, "allowzero") else target):
        # A zero copies the operand's extent, and another tensor's unknown extent may be zero.
        if dim == 0:
            target[axis] = before[axis] if has_rank and axis < len(before) else None
        elif isinstance(dim, str) and dim not in (*before, *own) and not (has_rank and axis >= len(before)):
            target[axis] = None
    if None in target or not has_rank:
        return tuple(None if dim == -1 else dim for dim in target)
    return tuple(_remaining(facts, own, _factors(facts, target)) if dim == -1 else dim for dim in target)


def _factors(facts: Facts, shape: Iterable[Dim]) -> Shape:
    return tuple(factor for dim in shape for factor in facts.factors.get(dim, (dim,)))


def _remaining(facts: Facts, before: Shape, target: Shape) -> Dim | None:
    """What the -1 of a reshape stands for."""
    names = [dim for dim in before if isinstance(dim, str)]
    for dim in target:
        if isinstance(dim, str):
            if dim not in names:
                return None
            names.remove(dim)
    have, want = (math.prod(d for d in dims if isinstance(d, int) and d != -1) for dims in (before, target))
    if not want or have % want:
        return None
    if not names or (len(names) == 1 and have == want):
        return names[0] if names else have // want
    factors: Shape = (*sorted(names), have // want)
    facts.factors[extent := facts.extent(*factors)] = factors
    return extent


def _slice(facts: Facts, node: ir.Node, found: Partial | None) -> Partial | None:
    before = facts.shapes[operands(node)[0]]
    if (slices := facts.slices(node)) is None:
        return None if facts.rank(operands(node)[0]) is None else (None,) * len(before)
    result: list[Dim | None] = list(before)
    for axis, part in slices.items():
        if part is None or isinstance(before[axis], int):
            result[axis] = found[axis] if part and found else None
        elif not ((part.start, part.step) in ((0, 1), (-1, -1)) and part.stop * part.step >= _END):
            result[axis] = facts.extent(before[axis], "Slice", part.start, part.stop, part.step)
    return tuple(result)


def _conv(facts: Facts, node: ir.Node, found: Partial | None) -> Partial | None:
    before, weights = (facts.shapes[value] for value in operands(node)[:2])
    if not shapes.is_concrete(weights):
        return None
    count = len(weights) - 2
    if found is None or not shapes.has_rank(before):
        return (None, weights[0], *[None] * count)
    ones, pads = [1] * count, attribute(node, "pads", [0] * 2 * count)
    result = list(found)
    for axis, stride in enumerate(attribute(node, "strides", ones)):
        reach = attribute(node, "dilations", ones)[axis] * (int(weights[axis + 2]) - 1)
        is_same = attribute(node, "auto_pad", "").startswith("SAME")
        lost = 0 if is_same else reach - pads[axis] - pads[axis + count]
        if isinstance(dim := before[axis + 2], str):
            result[axis + 2] = dim if (lost, stride) == (0, 1) else facts.extent(dim, "Conv", lost, stride)
    return tuple(result)


def _range(facts: Facts, node: ir.Node, found: Partial | None) -> Partial | None:
    start, limit, step = operands(node)
    known = facts.contents.get(limit)
    counts_up = (facts.number(start), facts.number(step)) == (0, 1)
    return (known.item(),) if counts_up and known is not None and isinstance(known.item(), str) else None


def _same_rank(facts: Facts, node: ir.Node, found: Partial | None) -> Partial | None:
    rank = facts.rank(operands(node)[0])
    return (None,) * rank if found is None and rank is not None else None


_RULES: dict[str, Callable[[Facts, ir.Node, Partial | None], Partial | None]] = {
    **dict.fromkeys([*kinds.ELEMENTWISE, "Identity"], _broadcast),
    **dict.fromkeys(["Pad", "Resize", "Tile"], _same_rank),
    "ConstantOfShape": _filled,
    "Conv": _conv,
    "Expand": _filled,
    "MatMul": _matmul,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
}
