"""Folds per-channel scales and shifts into the layers before or after them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from algsimp.ir.node import Array
from algsimp.onnx.graph import tensors
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.facts import attribute, operands
from algsimp.onnx.passes import layers
from algsimp.onnx.passes.context import Context
from algsimp.onnx.passes.factors import fits
from algsimp.onnx.passes.layers import SCALE, SHIFT, History, Plan
from algsimp.onnx.passes.routes import Route, is_far_centring

_LONGEST_CHAIN = 8
"""Scales and shifts in a row that are folded at once. Every prefix is tried, so the time is quadratic."""
_MOST_CHANNELS = 1 << 18
"""A constant with more elements is not taken for a per-channel one."""
_BIAS_HEADROOM = 1024
"""A new bias stays this many times below its dtype's largest number, to leave room for the sum."""
_ONE, _ZERO = np.array(1.0), np.array(0.0)


@dataclass(frozen=True)
class _Affine:
    """`node` computes `operand * scale + shift`."""

    node: ir.Node
    operand: ir.Value
    scale: Array = field(default_factory=lambda: _ONE)
    shift: Array = field(default_factory=lambda: _ZERO)
    complements: bool = False
    """It is written as `c - x`, which keeps its cancellation on the way into a layer."""


def fold_scales(editor: Editor, history: History, context: Context) -> None:
    """Folds as much of each chain of scales and shifts as a layer takes, or else its scale alone."""
    excluded = context.fused | context.pinned
    for node in editor.nodes():
        with np.errstate(all="ignore"):
            chain = _chain(editor, node, excluded, history.centrings)
            attempts = [*[(chain[:count], True) for count in range(len(chain), 0, -1)], (chain, False)]
            for links, whole in attempts if chain else ():
                if _fold(editor, history, links, context.fused, whole):
                    break


def _affine(editor: Editor, node: ir.Node) -> _Affine | None:
    """The node as a scale and a shift of one operand, if it is one that may be folded."""
    op, inputs = editor.op(node), operands(node)
    if op not in ("Add", "Sub", "Mul", "Div", "Neg", "BatchNormalization") or not editor.is_float(inputs[0]):
        return None
    if op == "Neg":
        return _Affine(node, inputs[0], -_ONE)
    arrays = [editor.array(value, _MOST_CHANNELS) for value in inputs]
    if op == "BatchNormalization":
        return _batch_norm(editor, node, [array for array in arrays[1:] if array is not None])
    slot = int(arrays[1] is not None)
    x, array = inputs[1 - slot], arrays[slot]
    if array is None or arrays[1 - slot] is not None or (op == "Div" and not slot):
        return None
    if not array.size or not fits(array, editor.shapes[x]):
        return None
    c = tensors.trimmed(array).astype(np.float64)
    if op in ("Mul", "Div"):
        return _Affine(node, x, c if op == "Mul" else np.asarray(1 / c))
    if 0 < np.abs(c).max() <= layers.LARGEST_EPSILON:
        return None
    if op == "Sub" and not slot:
        return _Affine(node, x, -_ONE, c, complements=True)
    return _Affine(node, x, shift=c if op == "Add" else np.asarray(-c))


def _batch_norm(editor: Editor, node: ir.Node, arrays: list[Array]) -> _Affine | None:
    x = operands(node)[0]
    rank = editor.rank(x) or 0
    if len(arrays) < 4 or rank < 2 or not layers.is_inference(node) or len({a.shape for a in arrays}) > 1:
        return None
    gain, bias, mean, variance = (a.astype(np.float64).reshape(-1, *[1] * (rank - 2)) for a in arrays)
    inverse = 1 / np.sqrt(variance + attribute(node, "epsilon", float(np.float32(1e-5))))
    if is_far_centring(mean, inverse, True) or not fits(gain, editor.shapes[x]):
        return None
    return _Affine(node, x, tensors.trimmed(gain * inverse), tensors.trimmed(bias - mean * gain * inverse))


def _chain(editor: Editor, node: ir.Node, excluded: set[ir.Node], centrings: set[ir.Node]) -> list[_Affine]:
    """The affine nodes in a row from `node`, up to one that centres on a distant mean."""
    chain: list[_Affine] = []
    while (
        len(chain) < _LONGEST_CHAIN and node not in excluded and (link := _affine(editor, node)) is not None
    ):
        if node in centrings:
            break
        if chain:
            last = chain[-1]
            is_difference = last.node.op_type != "Add" or bool((last.shift < 0).any())
            centres = last.node.op_type != "BatchNormalization"
            if centres and is_far_centring(last.shift, link.scale, is_difference):
                if not is_far_centring(last.shift, _ONE, True):  # only the scale shows how far it is
                    centrings.update((last.node, node))
                return chain[:-1]
        chain.append(link)
        if not editor.has_one_reader(node.outputs[0]):
            break
        [(reader, _)] = editor.readers(node.outputs[0])
        if not editor.are_neighbours(reader, node):
            break
        node = reader
    return chain


def _fold(
    editor: Editor, history: History, chain: list[_Affine], excluded: set[ir.Node], whole: bool
) -> bool:
    """Folds a whole chain into layers or, unless `whole`, only its scale, which leaves one Add."""
    first, last = chain[0], chain[-1].node
    x, result, scale, shift = first.operand, last.outputs[0], _ONE, _ZERO
    for link in chain:
        scale, shift = scale * link.scale, shift * link.scale + link.shift
    scale, shift = tensors.trimmed(np.asarray(scale)), tensors.trimmed(np.asarray(shift))
    if not (np.isfinite(scale).all() and np.isfinite(shift).all()):
        return False
    # A runtime's batch normalisation of images is quicker than the Add that would replace it.
    normalises = any(link.node.op_type == "BatchNormalization" for link in chain)
    if not whole and not (editor.rank(x) == 2 if normalises else len(chain) > 1):
        return False
    steps = [(SCALE, scale), (SHIFT, shift)][: 2 if whole else 1]
    steps = [(ufunc, factor) for ufunc, factor in steps if (factor != ufunc.identity).any()]
    if not steps and not whole:
        return False

    plan = Plan(editor, history)
    may_leave = whole or _is_storable_bias(editor, x, shift)
    if may_leave and all(Route(plan, ufunc, last, excluded).backward(x, factor) for ufunc, factor in steps):
        return _finish(plan, last, x, None if whole else shift)
    plan = Plan(editor, history)
    if whole and any(link.complements for link in chain):
        return False
    if not whole and not _is_storable_bias(editor, x, shift := np.asarray(shift / scale)):
        return False
    if all(Route(plan, ufunc, last, excluded).forward(result, factor) for ufunc, factor in reversed(steps)):
        return _finish(plan, last, x, None if whole else shift)
    return False


def _is_storable_bias(editor: Editor, x: ir.Value, shift: Array) -> bool:
    """Whether a shift is one small vector that `x`'s dtype can hold."""
    is_vector = shift.size == max(shift.shape, default=1)
    return is_vector and bool(np.isfinite(shift.astype(editor.dtype(x)) * _BIAS_HEADROOM).all())


def _finish(plan: Plan, last: ir.Node, x: ir.Value, shift: Array | None) -> bool:
    editor = plan.editor
    plan.commit()
    if shift is not None:
        x = editor.add("Add", [x, editor.constant(shift.astype(editor.dtype(x)), last)], last)
    editor.replace(last.outputs[0], x)
    return True
