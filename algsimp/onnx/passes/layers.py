"""How each kind of layer takes a scale or a shift into its constants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from algsimp.ir.node import Array
from algsimp.onnx.graph import tensors
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.facts import attribute, operand, operands
from algsimp.onnx.passes.factors import along, channels

SCALE, SHIFT = np.multiply, np.add
NORMALISERS = ("BatchNormalization", "InstanceNormalization")

LARGEST_OFFSET = 30
"""In standard deviations. Folding a mean this far from zero loses five bits."""
LARGEST_EPSILON = 1.01e-3
"""A shift of at most this is taken for an epsilon, and stays. It is just above 1e-3 in float32."""
_MOST_COPIED_BYTES = 256
"""A shared matrix that is larger is not copied to take a scale."""
_ATTRIBUTE_RANGE = 1e-30, 1e30
"""The magnitudes that Gemm's alpha and beta may take, well inside those of float32."""


@dataclass
class History:
    """What earlier folds removed, which later ones need to judge whether a mean is far from zero."""

    centrings: set[ir.Node] = field(default_factory=set)
    """The nodes of a centring on a distant mean."""
    gains: dict[ir.Node, float] = field(default_factory=dict)
    """The largest scale that each layer has taken at its input."""


@dataclass
class Plan:
    """New constants and attributes, which reach the model only if the whole fold works out."""

    editor: Editor
    history: History
    operands: dict[tuple[ir.Node, int], ir.TensorProtocol] = field(default_factory=dict)
    attributes: dict[tuple[ir.Node, str], float] = field(default_factory=dict)
    gains: dict[ir.Node, float] = field(default_factory=dict)
    regroups_a_sum: bool = False

    def commit(self) -> None:
        self.history.gains.update(self.gains)
        if self.regroups_a_sum:
            self.editor.conditions["the terms of a sum stay in range when a scale moves across it"] = None
        for (node, slot), tensor in self.operands.items():
            self.editor.set_operand(node, slot, self.editor.constant(tensor, node))
        for (node, name), number in self.attributes.items():
            node.attributes[name] = ir.AttrFloat32(name, number)
            self.editor.touched.add(node)

    def tensor(self, node: ir.Node, slot: int) -> ir.TensorProtocol | None:
        return self.operands.get((node, slot)) or self.editor.tensor(operand(node, slot))

    def has(self, node: ir.Node, slot: int) -> bool:
        return (node, slot) in self.operands or operand(node, slot) is not None

    def multiplier(self, node: ir.Node, name: str) -> float:
        return float(self.attributes.get((node, name), attribute(node, name, 1.0)))

    def scale_attribute(self, node: ir.Node, name: str, factor: Array) -> bool:
        """Scales a Gemm's alpha or beta, if the factor is one number that float32 can carry."""
        if factor.size > 1 or self.editor.dtype(node.outputs[0]) == np.float64:  # attributes are float32
            return False
        self.attributes[node, name] = scaled = self.multiplier(node, name) * float(factor.item())
        return _ATTRIBUTE_RANGE[0] < abs(scaled) < _ATTRIBUTE_RANGE[1]

    def change(self, node: ir.Node, slot: int, ufunc: np.ufunc, factor: Array) -> bool:
        """Scales or shifts a constant operand, if it stays in range and the file does not grow."""
        tensor, value = self.tensor(node, slot), operand(node, slot)
        if tensor is None or (value is not None and not self.editor.is_float(value)) or not tensor.size:
            return False
        factor = tensors.trimmed(factor)
        changed = tensors.Rescaled(tensor, ufunc, factor)
        size, is_shared = math.prod(changed.stored_shape), value and not self.editor.has_one_reader(value)
        if size > max(changed.stored_shape, default=1):
            grows = size > math.prod(tensors.stored_shape(tensor))
            if grows or (is_shared and tensors.stored_bytes(changed) > _MOST_COPIED_BYTES):
                return False
        if not _stays_in_range(tensors.core(tensors.read(tensor)), ufunc, factor):
            return False
        self.operands[node, slot] = changed
        return True

    def change_bias(self, node: ir.Node, ufunc: np.ufunc, factor: Array, length: int) -> bool:
        """Scales or shifts the node's bias. If it has none, a shift creates one of `length`."""
        if not self.has(node, 2):
            if ufunc is SCALE:
                return True
            self.operands[node, 2] = ir.Tensor(np.zeros(length, self.editor.dtype(node.outputs[0])))
        return self.change(node, 2, ufunc, factor)


def _stays_in_range(array: Array, ufunc: np.ufunc, factor: Array) -> bool:
    """Whether no channel overflows, and none becomes wholly subnormal."""
    limits = np.finfo(array.dtype)
    others = tuple(-k for k in range(1, array.ndim + 1) if k > factor.ndim or factor.shape[-k] == 1)
    with np.errstate(all="ignore"):
        peak = np.maximum(array.max(others, keepdims=True), -array.min(others, keepdims=True)).astype("f8")
        new = ufunc(peak, np.abs(factor))
    underflows = (new < limits.tiny) & (new < peak) & (factor != 0)
    return bool((new <= limits.max).all() and not underflows.any())


def is_inference(node: ir.Node) -> bool:
    """Whether a normaliser uses fixed statistics, one for each channel."""
    return (
        len(node.outputs) == 1 and not attribute(node, "training_mode") and attribute(node, "spatial", 1) == 1
    )


def is_padded(node: ir.Node, kernel: Sequence[int]) -> bool:
    is_same = attribute(node, "auto_pad", "").startswith("SAME")
    return any(attribute(node, "pads", ())) or (is_same and math.prod(kernel) > 1)


def _is_quantised(node: ir.Node) -> bool:
    """Whether the layer has quantised weights. They stay as they are, and so does its bias."""
    return any(
        x is not None and x.op_type == "DequantizeLinear" for x in map(ir.Value.producer, operands(node)[1:])
    )


def absorb_at_output(plan: Plan, node: ir.Node, ufunc: np.ufunc, factor: Array) -> bool:
    """Plans to fold a scale or shift that follows a layer into it. Returns whether that is possible."""
    editor, op = plan.editor, node.op_type
    if _is_quantised(node):
        return False
    if op in ("Gemm", "MatMul"):
        return _product_output(plan, node, ufunc, factor)
    if op == "LayerNormalization" and len(node.outputs) == 1 and editor.shapes[operands(node)[1]][1:] == ():
        vector, length = along(factor, -1), editor.shapes[operands(node)[1]][0]
    elif op in ("Conv", "ConvTranspose") or (op in NORMALISERS and is_inference(node)):
        vector, length = (
            channels(editor, node.outputs[0], factor),
            (*editor.shapes[node.outputs[0]], "", "")[1],
        )
    else:
        return False
    if vector is None or not isinstance(length, int) or not plan.change_bias(node, ufunc, vector, length):
        return False
    if ufunc is SHIFT:
        return True
    return _scale_filters(plan, node, vector, leads=op != "ConvTranspose")


def _scale_filters(plan: Plan, node: ir.Node, vector: Array, leads: bool) -> bool:
    """Scales a convolution's filters along their first axis if `leads`, or else their second.

    The first axis holds all the channels of one side, and the second one group of the other side's.
    """
    if (weights := plan.tensor(node, 1)) is None:
        return False
    shape, groups = weights.shape.numpy(), attribute(node, "group", 1)
    if leads or vector.size == 1:
        return plan.change(node, 1, SCALE, vector.reshape(-1, *[1] * (len(shape) - 1)))
    if vector.size != groups * shape[1]:
        return False
    grid = np.repeat(vector.reshape(groups, -1), shape[0] // groups if groups > 1 else 1, axis=0)
    return plan.change(node, 1, SCALE, grid.reshape(*grid.shape, *[1] * (len(shape) - 2)))


def _scale_matrix(plan: Plan, node: ir.Node, slot: int, factor: Array, axis: int, rows: bool) -> bool:
    """Scales the rows or columns of a constant operand by a factor that varies along `axis`."""
    vector = along(factor, axis)
    if vector is None or (matrix := plan.tensor(node, slot)) is None:
        return False
    if vector.size > 1 and (len(matrix.shape) < 2 or (plan.editor.rank(operands(node)[1 - slot]) or 0) < 2):
        return False  # a product with a vector drops an axis
    rows ^= bool(attribute(node, "transB" if slot else "transA"))
    return plan.change(node, slot, SCALE, vector.reshape(-1, 1) if rows else vector)


def _product_output(plan: Plan, node: ir.Node, ufunc: np.ufunc, factor: Array) -> bool:
    is_gemm = node.op_type == "Gemm"
    if ufunc is SHIFT:
        if is_gemm and (beta := plan.multiplier(node, "beta")) != 1:
            plan.attributes[node, "beta"] = 1.0
            if not plan.change_bias(node, SCALE, np.array(beta), 1):
                return False
        return is_gemm and plan.change_bias(node, SHIFT, factor, 1)
    if is_gemm and not (
        plan.change_bias(node, SCALE, factor, 1) or plan.scale_attribute(node, "beta", factor)
    ):
        return False
    return (
        _scale_matrix(plan, node, 1, factor, -1, rows=False)
        or _scale_matrix(plan, node, 0, factor, -2, rows=True)
        or (is_gemm and plan.scale_attribute(node, "alpha", factor))
    )


def absorb_at_input(plan: Plan, node: ir.Node, slot: int, ufunc: np.ufunc, factor: Array) -> bool:
    """Plans to fold a scale or shift of one operand into the layer. Returns whether that is possible."""
    op, gained = node.op_type, plan.history.gains.get(node, 1.0) * float(np.abs(factor).max())
    if _is_quantised(node) or (ufunc is SHIFT and gained > LARGEST_OFFSET):
        return False
    if ufunc is SCALE:
        plan.gains[node] = max(gained, 1.0)
    if op in ("Gemm", "MatMul") and slot < 2:
        return _product_input(plan, node, slot, ufunc, factor)
    if slot or (vector := channels(plan.editor, operands(node)[0], factor)) is None:
        return False
    if op == "BatchNormalization" and is_inference(node):
        if ufunc is SHIFT:
            return plan.change(node, 3, SHIFT, -vector)
        return (
            bool(vector.all())
            and plan.change(node, 3, SCALE, 1 / vector)
            and plan.change(node, 1, SCALE, vector)
        )
    if op in ("Conv", "ConvTranspose") and ufunc is SCALE:
        return _scale_filters(plan, node, vector, leads=op == "ConvTranspose")
    if (
        op != "Conv"
        or (weights := plan.tensor(node, 1)) is None
        or is_padded(node, weights.shape.numpy()[2:])
    ):
        return False
    (outputs, inputs, *_), groups = weights.shape.numpy(), attribute(node, "group", 1)
    filters = tensors.read(weights).reshape(groups, outputs // groups, inputs, -1)
    shifts = np.broadcast_to(vector, groups * inputs).reshape(groups, inputs)
    return plan.change_bias(node, SHIFT, np.einsum("gmck,gc->gm", filters, shifts).ravel(), outputs)


def _product_input(plan: Plan, node: ir.Node, slot: int, ufunc: np.ufunc, factor: Array) -> bool:
    editor, other, is_gemm = plan.editor, 1 - slot, node.op_type == "Gemm"
    axis = -2 if bool(slot) != bool(attribute(node, "transB" if slot else "transA")) else -1
    if ufunc is SCALE:
        by_alpha = is_gemm and plan.tensor(node, other) is None
        if by_alpha:
            return plan.scale_attribute(node, "alpha", factor)
        return _scale_matrix(plan, node, other, factor, axis, rows=not slot)
    vector, weights = along(factor, axis), plan.tensor(node, other)
    if (
        vector is None
        or weights is None
        or len(weights.shape) != 2
        or (editor.rank(operands(node)[slot]) or 0) < 2
    ):
        return False
    matrix = tensors.read(weights)
    matrix = matrix.T if bool(slot) != bool(attribute(node, "transB" if other else "transA")) else matrix
    shift = np.einsum("k,kn->n", np.broadcast_to(vector, len(matrix)), matrix) * plan.multiplier(
        node, "alpha"
    )
    shift = shift.reshape(-1, 1) if slot else shift
    if is_gemm:
        return _product_output(plan, node, SHIFT, shift)
    if not editor.has_one_reader(node.outputs[0]):
        return False
    [(reader, side)] = editor.readers(node.outputs[0])
    is_bias = editor.are_neighbours(reader, node) and reader.op_type == "Add"
    return is_bias and shift_addend(plan, reader, 1 - side, shift)


def shift_addend(plan: Plan, node: ir.Node, slot: int, shift: Array) -> bool:
    """Shifts the constant of a sum, unless it is a guard term, or so large that it is there to cancel."""
    if (tensor := plan.tensor(node, slot)) is None:
        return False
    peak = np.abs(tensors.core(tensors.read(tensor))).max(initial=0)
    return bool(peak == 0 or LARGEST_EPSILON < peak <= LARGEST_OFFSET) and plan.change(
        node, slot, SHIFT, shift
    )
