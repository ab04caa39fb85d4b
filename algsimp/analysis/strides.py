"""How NumPy lays out each value in memory, if the inputs are in C order."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence

from algsimp.analysis.indices import Signature, signature
from algsimp.ir import shapes
from algsimp.ir.node import Node, walk

Strides = tuple[int, ...]

_known: weakref.WeakKeyDictionary[Node, Strides] = weakref.WeakKeyDictionary()


def strides(root: Node) -> Strides:
    """In elements, without sign, and 0 along an axis of extent 1. Unknown extents count as nominal ones."""
    if (found := _known.get(root)) is None:
        for node in walk([root], stop=_known):
            if node not in _known:
                _known[node] = _derived(node)
        found = _known[root]
    return found


def slowest_first(node: Node) -> list[int]:
    """The axes that are longer than 1, in the order in which they lie in memory."""
    steps = strides(node)
    return sorted((k for k, dim in enumerate(node.shape) if dim != 1), key=lambda k: -steps[k])


def has_blas_dtype(node: Node) -> bool:
    return node.dtype.char in "fdFD"


def suits_blas(node: Node) -> bool:
    """False for a view that runs backward or is broadcast, which NumPy may multiply in a loop of its own."""
    while node.operator.view and node.args[0].shape:
        steps = [entry[2] or 1 for entry in node.attr("index", ()) if isinstance(entry, tuple)]
        if node.operator.broadcasts or min(steps, default=1) < 0:
            return False
        node = node.args[0]
    return True


def reshape_copies(node: Node) -> bool:
    return _reshaped_view(node) is None


def _packed(shape: shapes.Shape, fastest_first: Iterable[int]) -> Strides:
    steps, step = [0] * len(shape), 1
    for k in fastest_first:
        if shape[k] != 1:
            steps[k], step = step, step * shapes.nominal_size(shape[k : k + 1])
    return tuple(steps)


def _derived(node: Node) -> Strides:
    in_c_order = _packed(node.shape, reversed(range(len(node.shape))))
    if not node.args or not node.shape or not all(shapes.has_rank(x.shape) for x in (node, *node.args)):
        return in_c_order
    if node.op == "getitem":
        own, index = iter(_known[node.args[0]]), node.attr("index")
        steps = [(entry, 0 if entry is None else next(own)) for entry in index]
        kept = [step and step * abs(entry[2] or 1) for entry, step in steps if not isinstance(entry, int)]
        return tuple(0 if dim == 1 else step for step, dim in zip(kept, node.shape, strict=True))
    if node.op == "reshape":
        return _reshaped_view(node) or in_c_order
    if node.op == "concatenate":
        orders = {tuple(slowest_first(piece)) for piece in node.args if 1 not in piece.shape}
        return _packed(node.shape, reversed(orders.pop())) if len(orders) == 1 else in_c_order
    if node.op in ("matmul", "solve", "diag") or (axes := signature(node)) is None:
        return in_c_order
    if node.operator.view and node.args[0].shape:
        source = list(zip(axes.sources[0], _known[node.args[0]], strict=True))
        return tuple(sum(step for own, step in source if own == label) for label in axes.result)
    order = loop_order(node, axes)
    return _packed(node.shape, [axes.result.index(label) for label in order if label in axes.result])


def loop_order(node: Node, axes: Signature) -> list[int]:
    """The labels from NumPy's innermost loop outward. Where operands disagree, C order wins."""
    operands = [
        dict(zip(own, strides(x), strict=True)) for own, x in zip(axes.sources, node.args, strict=False)
    ]
    labels = axes.sources[0] if node.operator.kind == "reduction" else (*axes.result, *axes.reduced)
    order: list[int] = []
    for label in (k for k in reversed(labels) if k is not None):
        place = len(order)
        for at in reversed(range(len(order))):
            votes = [own[label] < own[order[at]] for own in operands if own.get(label) and own.get(order[at])]
            if not all(votes):
                break
            place = at if votes else place
        order.insert(place, label)
    return order


def _reshaped_view(node: Node) -> Strides | None:
    """None if NumPy has to copy, because axes that are merged do not follow each other in memory."""
    x = node.args[0]
    old = [(dim, step) for dim, step in zip(_lengths(x.shape), strides(x), strict=True) if dim != 1]
    new, left, step = [], 1, 0
    for dim in reversed(_lengths(node.shape)):
        while dim > 1 and (left == 1 or left % dim) and old:
            extent, stride = old.pop()
            if left > 1 and stride != step * left:
                return None
            left, step = left * extent, step if left > 1 else stride
        new.append(step if dim != 1 else 0)
        left, step = max(left // max(dim, 1), 1), step * dim
    return tuple(reversed(new)) or None


def _lengths(shape: shapes.Shape) -> Sequence[int]:
    return [shapes.nominal_size((dim,)) for dim in shape]
