"""Merges neighbouring transposes or reshapes, and cancels pairs of them across elementwise nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from algsimp.ir import shapes
from algsimp.ir.node import Array
from algsimp.ir.shapes import Shape
from algsimp.onnx.graph import kinds, tensors
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.facts import operands
from algsimp.onnx.passes.factors import LARGEST_FACTOR, reshaped_factor, transposed_factor


def merge_views(editor: Editor, node: ir.Node) -> list[ir.Node]:
    """Makes one node of two transposes or two reshapes in a row, and returns it."""
    if node.op_type != "Transpose" and node.op_type not in kinds.RESHAPES:
        return []
    if (inner := editor.source(operands(node)[0], node)) is None:
        return []
    origin, result, merged = operands(inner)[:1], node.outputs[0], None
    if node.op_type == inner.op_type == "Transpose":
        first, second = editor.permutation(inner), editor.permutation(node)
        if first is not None and second is not None and len(first) == len(second) > 0:
            merged = editor.add("Transpose", origin, node, perm=[first[axis] for axis in second])
    elif node.op_type in kinds.RESHAPES and inner.op_type in kinds.RESHAPES:
        if editor.shapes[origin[0]] == editor.shapes[result]:
            merged = editor.add("Identity", origin, node)
        elif "Reshape" in (node.op_type, inner.op_type) and _is_reshape_target(editor, editor.shapes[result]):
            merged = _reshape(editor, origin[0], editor.shapes[result], node)
    if merged is None or (producer := merged.producer()) is None:
        return []
    editor.replace(result, merged)
    return [producer]


def _is_reshape_target(editor: Editor, shape: Shape) -> bool:
    """Whether the shape can be written as a Reshape's constant target, with one -1 at most."""
    unknown = sum(isinstance(dim, str) for dim in shape)
    return (
        editor.opset >= kinds.RESHAPE_OPERAND_FROM
        and shapes.has_rank(shape)
        and unknown <= 1
        and 0 not in shape
    )


def _reshape(editor: Editor, value: ir.Value, shape: Shape, before: ir.Node) -> ir.Value:
    target = np.array([dim if isinstance(dim, int) else -1 for dim in shape], np.int64)
    return editor.add("Reshape", [value, editor.constant(target, before)], before)


@dataclass(frozen=True)
class _View:
    """A change of layout for all the values of a cluster of elementwise nodes."""

    is_undone_by: Callable[[ir.Node], bool]
    """Whether a node that feeds the cluster has the wanted layout as its operand."""
    is_done_by: Callable[[ir.Node], bool]
    """Whether a node that reads the cluster makes the wanted layout."""
    constant: Callable[[Array], Array | None]
    apply: Callable[[ir.Value, ir.Node], ir.Value] | None
    undo: Callable[[ir.Value, ir.Node], ir.Value] | None


def _transposition(editor: Editor, order: tuple[int, ...]) -> _View:
    inverse = tuple(map(int, np.argsort(order)))
    return _View(
        lambda node: node.op_type == "Transpose" and editor.permutation(node) == inverse,
        lambda node: node.op_type == "Transpose" and editor.permutation(node) == order,
        lambda array: transposed_factor(array, order),
        lambda value, before: editor.add("Transpose", [value], before, perm=order),
        lambda value, before: editor.add("Transpose", [value], before, perm=inverse),
    )


def _reshaping(editor: Editor, old: Shape, new: Shape) -> _View:
    def turns(node: ir.Node, *pair: Shape) -> bool:
        ends = operands(node)[0], node.outputs[0]
        return node.op_type in kinds.RESHAPES and pair == tuple(editor.shapes[value] for value in ends)

    def to(shape: Shape) -> Callable[[ir.Value, ir.Node], ir.Value] | None:
        return (
            (lambda x, before: _reshape(editor, x, shape, before))
            if _is_reshape_target(editor, shape)
            else None
        )

    return _View(
        lambda node: turns(node, new, old),
        lambda node: turns(node, old, new),
        lambda array: reshaped_factor(tensors.trimmed(array), old, new),
        to(new),
        to(old),
    )


def cancel_views(editor: Editor, fixed: set[ir.Node]) -> None:
    """Changes the layout of each cluster in which that leaves fewer transposes or reshapes."""

    def link(node: ir.Node) -> Shape | None:
        is_movable = editor.op(node) in kinds.ELEMENTWISE and node not in fixed
        if node.op_type == "Clip":  # its bounds do not broadcast, so they must keep their rank
            is_movable &= all(editor.shapes[bound] == () for bound in operands(node)[1:])
        return editor.shapes[node.outputs[0]] if is_movable and editor.rank(node.outputs[0]) else None

    for cluster in editor.clusters(link):
        inside = {node.outputs[0] for node in cluster}
        inputs = [*{value: None for node in cluster for value in operands(node) if value not in inside}]
        for view in _candidates(editor, cluster, inputs):
            if _saving(editor, view, cluster, inputs) > 0:
                _move(editor, view, cluster)
                break


def _candidates(editor: Editor, cluster: list[ir.Node], inputs: list[ir.Value]) -> Iterator[_View]:
    shape = editor.shapes[cluster[0].outputs[0]]
    feeders = [node for value in inputs if (node := editor.source(value, cluster[0]))]
    readers = [reader for node in cluster for reader in node.outputs[0].consumers() if editor.op(reader)]
    orders: dict[tuple[int, ...], None] = {}
    others: dict[Shape, None] = {}
    for node, feeds in [*[(node, False) for node in readers], *[(node, True) for node in feeders]]:
        if node.op_type == "Transpose" and len(order := editor.permutation(node) or ()) == len(shape):
            orders[tuple(map(int, np.argsort(order))) if feeds else order] = None
        elif node.op_type in kinds.RESHAPES:
            others[editor.shapes[operands(node)[0] if feeds else node.outputs[0]]] = None
    yield from (_transposition(editor, order) for order in orders)
    yield from (_reshaping(editor, shape, other) for other in others if shapes.has_rank(other))


def _moved_constant(editor: Editor, view: _View, value: ir.Value) -> Array | None:
    if (array := editor.array(value, LARGEST_FACTOR)) is None or editor.dtype(value) is None:
        return None
    moved = view.constant(array)
    return moved if moved is not None and tensors.core(moved).size <= tensors.core(array).size else None


def _exits(editor: Editor, view: _View, node: ir.Node, inside: set[ir.Node]) -> tuple[list[ir.Node], bool]:
    """The readers that the view makes needless, and whether the old layout is still needed."""
    readers = [reader for reader in node.outputs[0].consumers() if reader not in inside]
    done = [reader for reader in readers if editor.are_neighbours(reader, node) and view.is_done_by(reader)]
    return done, len(done) < len(readers) or editor.is_exposed(node.outputs[0])


def _saving(editor: Editor, view: _View, cluster: list[ir.Node], inputs: list[ir.Value]) -> float:
    """How many fewer transposes or reshapes there would be with the cluster in the view's layout."""
    inside, shape, saved = set(cluster), editor.shapes[cluster[0].outputs[0]], 0.0
    for value in inputs:
        source = editor.source(value, cluster[0])
        if source is not None and view.is_undone_by(source):
            saved += inside.issuperset(value.consumers()) and not editor.is_exposed(value)
        elif editor.shapes[value] != () and _moved_constant(editor, view, value) is None:
            saved -= 1 if view.apply and editor.shapes[value] == shape else math.inf
    for node in cluster:
        if not any(editor.shapes[x] == shape and editor.tensor(x) is None for x in operands(node)):
            return 0  # its constants give it its shape, and they may not keep theirs
        done, is_needed = _exits(editor, view, node, inside)
        saved += len(done) - (0 if not is_needed else 1 if view.undo else math.inf)
    return saved


def _move(editor: Editor, view: _View, cluster: list[ir.Node]) -> None:
    """Rebuilds the cluster in the view's layout."""
    inside = set(cluster)
    exits = {node: _exits(editor, view, node, inside) for node in cluster}
    moved: dict[ir.Value | None, ir.Value | None] = {None: None}
    for node in cluster:
        for value in operands(node):
            if value not in moved:
                moved[value] = _enter(editor, view, value, node)
        copy = ir.node(node.op_type, [moved[value] for value in node.inputs], node.attributes)
        moved[node.outputs[0]] = editor.insert(copy, node)
        copy.name, copy.doc_string, node.name = node.name, node.doc_string, ""
    stale = [node.outputs[0] for node in cluster]
    for node, (done, is_needed) in exits.items():
        new = moved[node.outputs[0]]
        assert new is not None
        for reader in done:
            stale.append(reader.outputs[0])
            editor.replace(reader.outputs[0], new, prune=False)
        if is_needed and view.undo:
            editor.replace(node.outputs[0], view.undo(new, node), prune=False)
    editor.prune(stale)


def _enter(editor: Editor, view: _View, value: ir.Value, reader: ir.Node) -> ir.Value:
    """An operand of the cluster, in the view's layout."""
    source = editor.source(value, reader)
    if source is not None and view.is_undone_by(source):
        return operands(source)[0]
    if editor.shapes[value] == ():
        return value
    if (array := _moved_constant(editor, view, value)) is not None:
        return editor.constant(array, reader)
    assert view.apply is not None
    return view.apply(value, reader)
