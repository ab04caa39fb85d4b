"""Folds constants, and drops the nodes that do nothing, repeat another, or feed nothing."""

from __future__ import annotations

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np
import onnx_ir as ir

from algsimp.ir import shapes
from algsimp.onnx.graph import kinds, tensors
from algsimp.onnx.graph.editor import Editor, placement
from algsimp.onnx.graph.facts import SMALL, attributes_key, fill_of, operands, subgraphs
from algsimp.onnx.passes.fold import Folder
from algsimp.onnx.passes.layout import merge_views

_MOST_SWEEPS = 4
"""A sweep goes operands first, so one does nearly all; the others handle what its removals exposed."""
_COMMUTATIVE = ("Add", "Mul", "And", "Or", "Xor", "Equal")


class Tidier:
    """Tidies a model in sweeps. Each after the first looks only at what has changed."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._folder = Folder(editor)
        self._keys: dict[ir.Node, Hashable] = {}

    def sweep(self, observe: Callable[[ir.Node], None] | None = None) -> None:
        """Tidies the graph. `observe` is shown each node as it was written, once its shapes are inferred."""
        touched = self._editor.touched
        for count in range(_MOST_SWEEPS):
            self._sweep(None if count else observe)
            touched -= {node for node in touched if node.graph is None}
            if not touched:
                break

    def _sweep(self, observe: Callable[[ir.Node], None] | None) -> None:
        editor, folder = self._editor, self._folder
        seen: dict[Hashable, ir.Node] = {}
        for node in editor.nodes():
            if node not in editor.touched:
                self._merge_duplicate(node, seen)
                continue
            if folder.lift_literal(node):
                continue
            editor.infer(node)
            if observe:
                observe(node)
            pending = [node]
            while pending:
                node = pending.pop()
                editor.touched.discard(node)
                is_open = bool(editor.op(node))
                if node.graph is None or (is_open and (_drop_if_no_op(editor, node) or folder.fold(node))):
                    continue
                if is_open and (made := merge_views(editor, node) or _postpone_broadcast(editor, node)):
                    pending += reversed(made)
                else:
                    self._keys[node] = _key(editor, node)
                    self._merge_duplicate(node, seen)
        for graph in editor.graphs():
            editor.prune([*graph.initializers.values(), *[value for node in graph for value in node.outputs]])

    def _merge_duplicate(self, node: ir.Node, seen: dict[Hashable, ir.Node]) -> None:
        if (key := self._keys.get(node)) is None:
            return
        duplicate = seen.get(key)
        if duplicate is None or duplicate.graph is None:
            seen[key] = node
            return
        for old, new in zip(node.outputs, duplicate.outputs, strict=True):
            if old.name:
                self._editor.replace(old, new, prune=False)
        self._editor.prune(node.outputs)


def _drop_if_no_op(editor: Editor, node: ir.Node) -> bool:
    same, result = _returned_unchanged(editor, node), node.outputs[0]
    if same is None or (node.op_type == "Identity" and not _is_needless_copy(editor, node, same)):
        return False
    editor.replace(result, same)
    return True


def _is_needless_copy(editor: Editor, node: ir.Node, same: ir.Value) -> bool:
    """Whether an Identity neither gives a needed name nor moves a value to another device."""
    source = same.producer()
    if placement(node) != (source and placement(source)):
        return False
    return not editor.is_exposed(node.outputs[0]) or editor.can_take_name(node.outputs[0], same)


def _returned_unchanged(editor: Editor, node: ir.Node) -> ir.Value | None:
    """The operand that the node returns as it is, if it does nothing else."""
    op, inputs, result = node.op_type, operands(node), node.outputs[0]
    if op == "Where" and (choice := editor.number(inputs[0])) is not None:
        inputs = [inputs[1 if choice else 2]]
    if not inputs:
        return None
    same_shape = editor.shapes[inputs[0]] == editor.shapes[result]
    match op:
        case "Identity":
            is_no_op = True
        case "Cast":
            is_no_op = editor.types[inputs[0]] == editor.types[result]
        case "Concat" | "Sum" | "Max" | "Min" | "Where":
            is_no_op = len(inputs) == 1 and (same_shape or op != "Where")
        case "Transpose":
            is_no_op = (order := editor.permutation(node)) is not None and list(order) == sorted(order)
        case "Slice":
            slices = editor.slices(node)
            is_no_op = same_shape and slices is not None and all(s and s.step == 1 for s in slices.values())
        case "Div":  # the IR has no division that truncates
            is_no_op = same_shape and not editor.is_float(result) and editor.number(inputs[1]) == 1
        case _:
            is_no_op = same_shape and (op == "Expand" or op in kinds.RESHAPES)
    return inputs[0] if is_no_op else None


def _postpone_broadcast(editor: Editor, node: ir.Node) -> list[ir.Node]:
    """Computes on a filled or expanded tensor's few values, and expands the result if it must."""
    if (
        node.op_type not in kinds.ELEMENTWISE
        or node.op_type in ("Clip", "PRelu")
        or editor.opset < kinds.EXPAND_FROM
    ):
        return []
    result, inputs = node.outputs[0], operands(node)
    for slot, value in enumerate(inputs):
        source = editor.source(value, node)
        if source is None or source.op_type not in ("Expand", "ConstantOfShape"):
            continue
        reduced = editor.shapes[operands(source)[0]] if source.op_type == "Expand" else ()
        for other in inputs[:slot] + inputs[slot + 1 :]:
            reduced = shapes.broadcast(reduced, editor.shapes[other])
        is_implied = reduced == editor.shapes[result]
        if not (is_implied or editor.has_one_reader(value) or (len(inputs) == 1 and len(source.inputs) == 1)):
            continue
        inputs[slot] = _unexpanded(editor, source, node)
        made = [editor.insert(ir.node(node.op_type, inputs, node.attributes), node)]
        if not is_implied:
            made.append(editor.add("Expand", [made[0], source.inputs[-1]], node))
        editor.replace(result, made[-1])
        return [producer for value in made if (producer := value.producer()) is not None]
    return []


def _unexpanded(editor: Editor, source: ir.Node, reader: ir.Node) -> ir.Value:
    if source.op_type == "Expand":
        return operands(source)[0]
    return editor.constant(fill_of(source), reader)


def _key(editor: Editor, node: ir.Node) -> Hashable:
    """Equal for nodes that may merge; None for one that never does."""
    # Quantisers are repeated on purpose, one for each operator that a runtime fuses them with.
    if node.op_type in kinds.RANDOM or node.op_type in kinds.BOUNDARIES or node.op_type == "Identity":
        return None
    if not editor.is_standard(node) or editor.is_frozen(node) or subgraphs(node):
        return None
    inputs = [_identity(editor, value) for value in node.inputs]
    commutes = node.op_type in _COMMUTATIVE and editor.opset >= kinds.BROADCASTS_FROM
    return (
        node.graph,
        node.op_type,
        placement(node),
        frozenset(inputs) if commutes else tuple(inputs),
        attributes_key(node),
        tuple(bool(value.name) for value in node.outputs),
    )


def _identity(editor: Editor, value: ir.Value | None) -> Hashable:
    """What an operand is compared by: a small constant's value, or else the operand itself.

    Equal large constants stay apart until the end, so that each can take a scale of its own.
    """
    array = editor.array(value, SMALL)
    if array is None or array.dtype.kind in "OSU":
        return value
    return array.dtype, array.shape, (small := tensors.core(array)).shape, small.tobytes()


def merge_initializers(editor: Editor) -> bool:
    """Merges equal initializers. Returns whether any were too large for a sweep to have compared."""
    has_merged = False
    for graph in editor.graphs():
        groups: dict[Hashable, list[ir.Value]] = defaultdict(list)
        for value in graph.initializers.values():
            tensor, readers = editor.tensor(value), value.consumers()
            if tensor is not None and tensor.dtype != ir.DataType.STRING and not editor.is_exposed(value):
                devices = frozenset(map(placement, readers))
                groups[tensor.dtype, tensor.shape.numpy(), tensors.stored_shape(tensor), devices].append(
                    value
                )
        for group in groups.values():
            firsts: dict[bytes, ir.Value] = {}
            for value in group if len(group) > 1 else ():
                if (first := firsts.setdefault(_digest(editor, value), value)) is not value:
                    has_merged |= editor.array(value, SMALL) is None
                    for reader, slot in value.uses():
                        editor.set_operand(reader, slot, first)
    return has_merged


def _digest(editor: Editor, value: ir.Value) -> bytes:
    array = editor.array(value, math.inf)
    assert array is not None
    return hashlib.sha256(np.ascontiguousarray(tensors.core(array)).reshape(-1).view(np.uint8).data).digest()
