"""Estimates a plan's time, counting memory traffic, temporaries and the fixed cost of each call."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from algsimp.analysis.indices import signature
from algsimp.analysis.strides import loop_order, reshape_copies, strides
from algsimp.ir import shapes
from algsimp.ir.extents import AtExtents
from algsimp.ir.node import Node, walk
from algsimp.options import Cost
from algsimp.rewrite.cost import ADDITION, as_cost_model, elements, is_product, kernel_cost
from algsimp.rewrite.products import (
    BLAS_MULTIPLY_ADD,
    INNER_LOOP,
    READ,
    STRIDED_READ,
    WRITE,
    contraction_time,
)

CALL = 1000.0
"""Nanoseconds to call NumPy from Python, whatever the size."""
_SLOW_CALL = 2500.0
"""The same for `sum` and broadcasting ufuncs, which set up an iterator."""
_WRAPPED_CALL = 3750.0
"""The same for `einsum`, `solve` and `inv`, which first check their arguments in Python."""
_PLANNED_EINSUM = 20_000.0
"""The same for `einsum` with `optimize`, which plans its path at each call."""
_VIEW = 200.0
"""Nanoseconds to make a view."""
_SCALAR = 60.0
"""Nanoseconds for an addition of NumPy scalars."""
_NUMPY_OPERATION = 0.15
"""Nanoseconds for an element of a ufunc whose data is in cache, for each unit of its weight."""
_FUSED_OPERATION = 0.08
"""The same in a kernel."""
_CACHE = 1 << 21
"""A temporary of more elements than this leaves the cache, and its pages are mapped afresh."""
_PAGE_FAULTS = 0.5
"""The nanoseconds that this adds for each element."""


def with_bases(arrays: set[Node]) -> set[Node]:
    """The arrays, and what any of them is a view of, which can be read at no cost too."""
    return arrays | {x.args[0] for x in arrays if x.operator.view}


class TimeModel:
    """Gives each node its time in nanoseconds, in NumPy or among kernels.

    With `by_price`, and under any other cost model, the time is the model's price.
    """

    def __init__(self, cost: Cost, extents: Mapping[str, int], *, by_price: bool = False) -> None:
        self.concrete = AtExtents(extents)
        self.fuses = cost == "kernel"
        self._price = None if cost in ("numpy", "kernel") and not by_price else as_cost_model(cost)
        self._times: dict[Node, float] = {}
        self._constant: dict[Node, bool] = {}

    def __call__(self, node: Node) -> float:
        if (time := self._times.get(node)) is None:
            time = self._times[node] = self._time(node)
        return time

    def total(self, roots: Iterable[Node], given: Collection[Node] = ()) -> float:
        """The time to compute `roots` from `given`, and to store them."""
        roots = [root for root in roots if root not in given]
        return sum([self(node) for node in walk(roots, stop=given) if node not in given]) + sum(
            map(self.storing, roots)
        )

    def size(self, shape: Iterable[shapes.Dim]) -> int:
        """The number of elements in this shape, at the given lengths."""
        count = 1
        for dim in shape:
            count *= self.concrete.length(dim) or 1
        return count

    def least_time(self, node: Node) -> float:
        """A lower bound for computing the node in any way."""
        if self._price or node.operator.view or self.is_constant(node):
            return 0.0
        return self.size(node.shape) * (_FUSED_OPERATION if self.fuses and _is_fusable(node) else WRITE)

    def least_product_time(self, operands: Iterable[Node], result: Node, multiply_adds: int) -> float:
        """A lower bound for any call that multiplies these arrays."""
        if self._price:
            return 0.0
        traffic = READ * sum(self.size(x.shape) for x in operands) + WRITE * self.size(result.shape)
        return CALL + traffic + BLAS_MULTIPLY_ADD * multiply_adds

    def storing(self, node: Node) -> float:
        """The extra time to store a value as an array, where a kernel would have kept it in registers."""
        if not (self.fuses and _is_fusable(node)) or self.is_constant(node):
            return 0.0
        return CALL + _allocation(shapes.nominal_size(self.concrete[node].shape))

    def is_constant(self, root: Node) -> bool:
        """Whether the node folds to a constant, which it does only if it is no larger than its operands."""
        if root not in self._constant:
            for node in walk([root], stop=self._constant):
                if node not in self._constant:
                    sizes = [shapes.nominal_size(x.shape) for x in (node, *node.args)]
                    folds = all(self._constant[arg] for arg in node.args) and sizes[0] <= sum(sizes[1:])
                    self._constant[node] = node.op in ("constant", "size") or (folds and bool(node.args))
        return self._constant[root]

    def _time(self, written: Node) -> float:
        if not written.args or self.is_constant(written):
            return 0.0
        node = self.concrete[written]
        if self._price:
            return self._price(node)
        if self.fuses and _is_fusable(node):
            return _fused_time(node)
        stores = 0.0 if _only_adds_axes(node) else sum(map(self.storing, set(written.args)))
        return _numpy_time(node) + stores


def _allocation(size: int) -> float:
    """The time to fill a new array of this many elements."""
    return size * (WRITE + _PAGE_FAULTS * (size > _CACHE))


def _only_adds_axes(node: Node) -> bool:
    return node.op in ("getitem", "reshape") and signature(node) is not None


def _is_fusable(node: Node) -> bool:
    fuses = node.operator.kind in ("elementwise", "reduction") or node.operator.broadcasts
    return fuses and not node.is_complex


def _fused_time(node: Node) -> float:
    """The time that the node adds to a kernel."""
    points, time = elements(node), _FUSED_OPERATION * kernel_cost(node)
    for arg in set(node.args):
        size = shapes.nominal_size(arg.shape)
        if not _is_fusable(arg):
            time += READ * size
        elif arg.operator.kind == "reduction" and node.operator.kind == "reduction":
            time += CALL + _allocation(size) + READ * size  # it takes a pass of its own
        if 1 < size < points:  # it is loaded again and again
            time += _FUSED_OPERATION * points
    if node.operator.kind == "reduction" and node.args[0].shape:
        shape = node.args[0].shape
        is_whole = len(node.attr("axis") or shape) == len(shape)
        time += 0 if is_whole else INNER_LOOP * points / max(shapes.nominal_size(shape[-1:]), 1)
    return time + _strided_reads(node, points)


def _strided_reads(node: Node, points: int) -> float:
    """The extra time for operands whose elements are not adjacent along the innermost loop."""
    if (axes := signature(node)) is None or not (order := loop_order(node, axes)):
        return 0.0
    operands = zip(axes.sources, node.args, strict=False)
    return (
        (STRIDED_READ - READ)
        * points
        * sum(order[0] in own and strides(x)[own.index(order[0])] > 1 for own, x in operands)
    )


def _numpy_time(node: Node) -> float:
    """The time of the node as a NumPy call."""
    size, kind = shapes.nominal_size(node.shape), node.operator.kind
    if is_product(node):
        call = CALL if node.op in ("matmul", "vecdot") else _WRAPPED_CALL
        call = _PLANNED_EINSUM if node.attr("optimize") else call
        return call + contraction_time(node) + _allocation(size) - WRITE * size
    if node.operator.view:
        fills = node.operator.broadcasts and not node.args[0].shape
        if fills or (node.op == "reshape" and reshape_copies(node)):
            return CALL + _allocation(size) + (0 if fills else STRIDED_READ * size)
        return _VIEW
    points = elements(node)
    if kind not in ("elementwise", "reduction"):
        return _SLOW_CALL + _allocation(size) + ADDITION * (node.operator.cost - 1) * points + READ * size
    if not any(arg.shape for arg in node.args):
        return _SCALAR * node.operator.cost
    time = _allocation(size) + points * (READ + _NUMPY_OPERATION * (node.operator.cost - 1))
    time += _strided_reads(node, points)
    axes = signature(node)
    if axes is None or not (order := loop_order(node, axes)):
        return CALL + time
    own = [axes.result, *(source for source in axes.sources if any(k is not None for k in source))]
    if kind == "elementwise" and all(set(order) <= set(labels) for labels in own):
        return CALL + time
    # The innermost loop spans the axes that the same arrays have.
    extents, span = axes.extents(node), 1
    for label in order:
        if any((label in labels) != (order[0] in labels) for labels in own):
            break
        span *= shapes.nominal_size((extents[label],))
    return _SLOW_CALL + time + INNER_LOOP * (1 + (kind == "reduction")) * points / span
