"""Carries a scale or a shift through the graph, to the layers that can take it."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import onnx_ir as ir

from algsimp.ir.node import Array
from algsimp.onnx.graph import kinds, tensors
from algsimp.onnx.graph.facts import attribute, operand, operands
from algsimp.onnx.passes import layers
from algsimp.onnx.passes.factors import channels, fits, reshaped_factor, sliced_factor, transposed_factor
from algsimp.onnx.passes.layers import SCALE, SHIFT, Plan

Moves = list[tuple[ir.Value, Array]]

_SUMS = ("Add", "Sub", "Sum")
_MOST_FORWARD_STEPS = 64
"""Nodes that a forward search visits. Each term of a long sum would otherwise walk all of it."""


class Route:
    """One attempt to carry a factor to layers. Its changes go in `plan`, which is void if it fails."""

    def __init__(self, plan: Plan, ufunc: np.ufunc, start: ir.Node, excluded: set[ir.Node]) -> None:
        self._plan, self._editor, self._ufunc = plan, plan.editor, ufunc
        self._start, self._barred = start, excluded
        self._waiting: dict[ir.Node | ir.Value, list[Array]] = defaultdict(list)

    def backward(self, value: ir.Value, factor: Array) -> bool:
        """Whether `value` can be made to come out with the factor applied. Plans the changes."""
        editor, moves = self._editor, [(value, factor)]
        while moves:
            value, factor = moves.pop()
            node = value.producer()
            if node is None or not self._may_enter(node) or not self._may_change(value, factor):
                return False
            if not self._is_read_by_disjoint_slices(value) and not self._join_branches(
                value, factor, len(editor.readers(value))
            ):
                continue
            if (more := self._step_back(node, value, factor)) is None:
                return False
            moves += more
        return not self._waiting

    def forward(self, value: ir.Value, factor: Array) -> bool:
        """Whether the readers of `value` can apply the factor themselves. Plans the changes."""
        moves = [(value, factor)]
        for _ in range(_MOST_FORWARD_STEPS):
            value, factor = moves.pop()
            if not self._may_change(value, factor):
                return False
            for node, slot in self._editor.readers(value):
                if not self._may_enter(node) or (more := self._step_forward(node, slot, factor)) is None:
                    return False
                moves += more
            if not moves:
                return not self._waiting
        return False

    def _may_enter(self, node: ir.Node) -> bool:
        return node not in self._barred and self._editor.are_neighbours(node, self._start)

    def _may_change(self, value: ir.Value, factor: Array) -> bool:
        return fits(factor, self._editor.shapes[value]) and not self._editor.is_exposed(value)

    def _join_branches(self, place: ir.Node | ir.Value, factor: Array, count: int) -> bool:
        """Whether this is the last of `count` branches, all of which brought the same factor."""
        self._waiting[place].append(factor)
        arrived = self._waiting[place]
        if len(arrived) < count or not all(np.array_equal(factor, other) for other in arrived):
            return False
        del self._waiting[place]
        return True

    def _range(self, node: ir.Node) -> tuple[int, range] | None:
        """The axis, from the back, and the positions of a Slice along one axis of known extent."""
        slices = self._editor.slices(node) if self._editor.op(node) == "Slice" else None
        if slices is None or len(slices) != 1:
            return None
        [(axis, part)], shape = slices.items(), self._editor.shapes[operands(node)[0]]
        if part is None or part.step < 0 or not isinstance(extent := shape[axis], int):
            return None
        return axis - len(shape), range(extent)[part]

    def _is_read_by_disjoint_slices(self, value: ir.Value) -> bool:
        """Whether its readers are slices that share no element."""
        cuts = [cut for node, _ in self._editor.readers(value) if (cut := self._range(node))]
        if len(cuts) < len(self._editor.readers(value)) or len({axis for axis, _ in cuts}) != 1:
            return False
        return len(set().union(*[part for _, part in cuts])) == sum(len(part) for _, part in cuts)

    def _parts(self, node: ir.Node, parts: list[ir.Value]) -> tuple[int, list[range]] | None:
        """The axis, from the back, of a Concat or a Split, and where each part lies along it."""
        if not (rank := self._editor.rank(parts[0])) or any(self._editor.rank(x) != rank for x in parts):
            return None
        axis = attribute(node, "axis", 0) % rank - rank
        extents = [dim for part in parts if isinstance(dim := self._editor.shapes[part][axis], int)]
        if len(extents) < len(parts):
            return None
        ends = np.cumsum(extents).tolist()
        return axis, [range(end - extent, end) for end, extent in zip(ends, extents, strict=True)]

    def _widened(self, whole: ir.Value, factor: Array, axis: int, part: range) -> Moves:
        """The factor for a whole tensor, of which only a part is to change."""
        factor = factor.reshape((1,) * (-axis - factor.ndim) + factor.shape)
        shape = list(factor.shape)
        shape[axis] = int(self._editor.shapes[whole][axis])
        wide = np.full(shape, self._ufunc.identity, np.float64)
        np.moveaxis(wide, axis, 0)[part.start : part.stop : part.step] = np.moveaxis(factor, axis, 0)
        return [(whole, tensors.trimmed(wide))]

    def _narrowed(self, node: ir.Node, parts: list[ir.Value], factor: Array) -> Moves | None:
        """Each part of a Concat or a Split, with its share of the factor."""
        if not factor.ndim:
            return [(part, factor) for part in parts]
        if (found := self._parts(node, parts)) is None:
            return None
        moves = [
            (part, sliced_factor(factor, found[0], where))
            for part, where in zip(parts, found[1], strict=True)
        ]
        return [(part, taken) for part, taken in moves if (taken != self._ufunc.identity).any()]

    def _step_back(self, node: ir.Node, value: ir.Value, factor: Array) -> Moves | None:
        """Moves the factor from a node's result to its operands or constants. None if it cannot pass."""
        plan, op, inputs, ufunc = self._plan, node.op_type, operands(node), self._ufunc
        constants = [slot for slot in range(len(inputs)) if plan.tensor(node, slot) is not None]
        if op in _SUMS:
            return (
                self._shift_sum(node, constants, factor) if ufunc is SHIFT else self._scale_sum(node, factor)
            )
        if op == "Mul" and ufunc is SCALE:
            return [] if constants and plan.change(node, constants[0], SCALE, factor) else None
        if op == "Concat":
            return self._narrowed(node, inputs, factor)
        if op == "Split" and (found := self._parts(node, list(node.outputs))):
            return self._widened(inputs[0], factor, found[0], found[1][value.index() or 0])
        if cut := self._range(node):
            return (
                self._widened(inputs[0], factor, *cut)
                if self._is_read_by_disjoint_slices(inputs[0])
                else None
            )
        if (passed := self._commuted(node, factor, forward=False)) is not None:
            return [(inputs[0], passed)]
        return [] if layers.absorb_at_output(plan, node, ufunc, factor) else None

    def _scale_sum(self, node: ir.Node, factor: Array) -> Moves | None:
        moves = []
        for slot, value in enumerate(operands(node)):
            if (tensor := self._plan.tensor(node, slot)) is None:
                moves.append((value, factor))
                continue
            addend = tensors.core(tensors.read(tensor))
            is_difference = node.op_type == "Sub" or bool((addend < 0).any())
            if is_far_centring(addend, factor, is_difference) or not self._plan.change(
                node, slot, SCALE, factor
            ):
                return None
        self._plan.regroups_a_sum |= len(moves) > 1
        return moves

    def _shift_sum(self, node: ir.Node, constants: list[int], shift: Array) -> Moves | None:
        """Gives the whole shift to one term: a constant, or else the likeliest to lead to a layer."""
        signed = [-shift if node.op_type == "Sub" and slot else shift for slot in range(len(node.inputs))]
        if constants:
            return [] if layers.shift_addend(self._plan, node, constants[0], signed[constants[0]]) else None

        def preference(move: tuple[ir.Value, Array]) -> tuple[bool, bool, bool]:
            op = self._editor.op(move[0].producer())
            has_bias = op in ("Conv", "ConvTranspose", "Gemm", *layers.NORMALISERS)
            return self._editor.has_one_reader(move[0]) and self._may_change(*move), has_bias, op in _SUMS

        return [max(zip(operands(node), signed, strict=True), key=preference)]

    def _step_forward(self, node: ir.Node, slot: int, factor: Array) -> Moves | None:
        """Moves the factor from one operand to the node's result or constants. None if it cannot pass."""
        plan, op, inputs, ufunc = self._plan, node.op_type, operands(node), self._ufunc
        result = node.outputs[0]
        if op in _SUMS:
            constants = [k for k in range(len(inputs)) if plan.tensor(node, k) is not None]
            if ufunc is SHIFT:
                return None if constants else [(result, -factor if op == "Sub" and slot else factor)]
            plan.regroups_a_sum = True
            if self._editor.dtype(result) == np.float16 and (np.abs(factor) < 1).any():
                return None  # the scale may be what keeps the sum in range
            if not self._join_branches(node, factor, len(inputs) - len(constants)):
                return []
            is_scaled = all(factor.all() and plan.change(node, k, SCALE, 1 / factor) for k in constants)
            return [(result, factor)] if is_scaled else None
        if op == "Concat" and (found := self._parts(node, inputs)):
            return self._widened(result, factor, found[0], found[1][slot])
        if op == "Split" and not slot:
            return self._narrowed(node, list(node.outputs), factor)
        if not slot and (cut := self._range(node)):
            return [(result, sliced_factor(factor, *cut))] if cut[1] else None
        if not slot and (passed := self._commuted(node, factor, forward=True)) is not None:
            return [(result, passed)]
        return [] if layers.absorb_at_input(plan, node, slot, ufunc, factor) else None

    def _commuted(self, node: ir.Node, factor: Array, forward: bool) -> Array | None:
        """The factor on the other side of a node that it commutes with."""
        editor, op, is_scale = self._editor, node.op_type, self._ufunc is SCALE
        if len(node.outputs) > 1 or not node.inputs:
            return None
        ends = [operands(node)[0], node.outputs[0]][:: 1 if forward else -1]
        if op in kinds.RESHAPES:
            return reshaped_factor(factor, *[editor.shapes[value] for value in ends])
        if op == "Transpose" and (order := editor.permutation(node)) and len(order) >= factor.ndim:
            return tensors.trimmed(transposed_factor(factor, order if forward else tuple(np.argsort(order))))
        is_positive = bool((factor > 0).all())
        per_channel = not factor.ndim or channels(editor, ends[0], factor) is not None
        match op:
            case "Relu" | "LeakyRelu" | "PRelu":
                commutes = is_scale and is_positive
            case "MaxPool" | "GlobalMaxPool":
                commutes = per_channel and (is_positive or not is_scale)
            case "AveragePool" | "GlobalAveragePool":
                commutes = per_channel and (is_scale or not attribute(node, "count_include_pad"))
            case "Pad":
                commutes = self._commutes_with_pad(node, factor)
            case _:
                commutes = False
        return factor if commutes else None

    def _commutes_with_pad(self, node: ir.Node, factor: Array) -> bool:
        pads, fill = self._editor.integers(node, "pads", 1), operand(node, 2)
        if pads is None or operand(node, 3) is not None or 2 * factor.ndim > len(pads):
            return False
        touched = np.flip(np.reshape(pads, (2, -1)).any(axis=0))
        if any(
            extent > 1 and is_padded for extent, is_padded in zip(factor.shape[::-1], touched, strict=False)
        ):
            return False
        is_zero = (attribute(node, "value", 0) if fill is None else self._editor.number(fill)) == 0
        return attribute(node, "mode", "constant") != "constant" or (is_zero and self._ufunc is SCALE)


def is_far_centring(shift: Array, next_scale: Array, is_difference: bool) -> bool:
    """Whether a shift subtracts a mean that is many standard deviations from zero.

    The deviation is what the next scale divides by. Folding such a shift into a layer would lose its
    cancellation.
    """
    weight = np.abs(next_scale) if is_difference else np.minimum(np.abs(next_scale), 1)
    return not np.max(np.abs(shift) * weight, initial=0) <= layers.LARGEST_OFFSET
