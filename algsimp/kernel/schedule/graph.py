"""Lowers nodes to values over loop spaces.

A space lists a value's loops from the outside in. It has no axes of extent 1 and no unrolled axes, so
adding a unit axis is free, and a sum along a short axis is a few additions.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from algsimp.contract.checks.check import Check
from algsimp.ir.node import DType, Node, constant, make
from algsimp.kernel.partition.complex_pairs import PARTS
from algsimp.kernel.partition.short_axes import picked
from algsimp.kernel.schedule.geometry import Geometry, ShapeMismatch, full_index, reduced_axes
from algsimp.kernel.schedule.sizes import Size, Sizes, Symbol, dense_strides, product, total


class Kind(enum.Enum):
    """How a value is computed."""

    LOAD = enum.auto()
    LITERAL = enum.auto()
    FORM = enum.auto()
    """The vector form of its node's operator."""
    COMBINE = enum.auto()
    """One step of its node, a reduction."""
    FMA = enum.auto()
    """Its node, a sum or difference, with the product in operand `detail` rounded only once."""
    COPY = enum.auto()
    SIZE = enum.auto()
    """The size `detail`."""
    DIVIDE = enum.auto()
    """A division by the size `detail`, which ends a mean."""
    REDUCE = enum.auto()
    STORE = enum.auto()
    """A store of its operands, interleaved if there are several."""
    CHECK = enum.auto()


@dataclass(eq=False)
class Buffer:
    address: Size
    """Scratch space is placed last, at an offset from one address."""
    offset: Size = 0


class View(NamedTuple):
    """A place in memory, with a stride in bytes for each loop."""

    buffer: Buffer
    offset: Size
    strides: Sizes


class Edge(NamedTuple):
    """An operand, and how its loops line up with its reader's."""

    value: Value
    axes: tuple[int, ...]
    """For each of the operand's loops, which of its reader's it is."""


@dataclass(eq=False, slots=True)
class Value:
    """A node, or one unrolled copy of it, over a loop space."""

    kind: Kind
    node: Node
    space: Sizes
    """For a reduction, its operand's."""
    operands: tuple[Edge, ...] = ()
    detail: Size = 0
    reduced: tuple[int, ...] = ()
    view: View | None = None
    """Where it is stored, if it is."""
    check: Check | None = None
    depth: int = field(init=False)
    """The length of the longest path to a leaf."""

    def __post_init__(self) -> None:
        self.depth = 1 + max([edge.value.depth for edge in self.operands], default=0)

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def extents(self) -> Sizes:
        return (
            tuple(n for k, n in enumerate(self.space) if k not in self.reduced)
            if self.reduced
            else self.space
        )

    def inlines(self, edge: Edge) -> bool:
        """Whether an operand can be computed in the same loop iteration."""
        return not edge.value.reduced and edge.axes == in_order(len(self.space))


@dataclass
class Result:
    """An output that the call allocates."""

    node: Node
    shape: Sizes
    strides: Sizes
    buffer: Buffer


@dataclass
class Graph:
    results: list[Result] = field(default_factory=list)
    sinks: list[Value] = field(default_factory=list)
    """What must be computed: the values that fill the results, and the checks."""


@functools.cache
def in_order(rank: int) -> tuple[int, ...]:
    return tuple(range(rank))


def whole(value: Value) -> Edge:
    """An edge to a reader that has the same loops."""
    return Edge(value, in_order(len(value.extents)))


def address_of(node: Node) -> Symbol:
    return Symbol(f"address of {id(node)}")


Index = tuple[int, ...]
"""An index along each unrolled axis of a shape, and 0 along the others."""


class _Axes(NamedTuple):
    loops: tuple[int, ...]
    space: Sizes
    indexes: tuple[Index, ...]


class Lowering:
    """Makes the values of each node: one for each index along its unrolled axes."""

    def __init__(self, geometry: Geometry, contracted: Container[Node]) -> None:
        """`contracted` holds the products that may be fused into the sums that read them."""
        self._geometry, self._contracted = geometry, contracted
        self._parts: dict[Node, dict[Index, Value]] = {}
        self._axes_of: dict[Sizes, _Axes] = {}

    def graph(
        self,
        order: Sequence[Node],
        outputs: Sequence[Node],
        checks: Sequence[Check],
        destinations: Mapping[Node, Node],
    ) -> Graph:
        """Raises ShapeMismatch if an output does not have the shape of the input that it is written into."""
        for node in order:
            self._parts[node] = dict(self._lower(node))
        graph = Graph()
        for node in outputs:
            if (into := destinations.get(node)) is None:
                graph.results.append(result := self._new_result(node, len(graph.results)))
                graph.sinks += self._stores(node, result.buffer, result.strides)
            elif self._geometry.shapes[into] == self._geometry.shapes[node]:
                graph.sinks += self._stores(node, Buffer(address_of(into)), self._geometry.strides[into])
            else:
                raise ShapeMismatch
        for check in checks:
            for part in self._parts[check.node].values():
                graph.sinks.append(Value(Kind.CHECK, check.node, part.extents, (whole(part),), check=check))
        return graph

    def _axes(self, node: Node) -> _Axes:
        shape, unrolled = self._geometry.shapes[node], self._geometry.unrolled
        if shape not in self._axes_of:
            loops = tuple(k for k in self._geometry.memory_order(shape) if shape[k] not in unrolled)
            ranges = [range(n if isinstance(n, int) and n in unrolled else 1) for n in shape]
            self._axes_of[shape] = _Axes(
                loops, tuple(shape[k] for k in loops), tuple(itertools.product(*ranges))
            )
        return self._axes_of[shape]

    def _lower(self, node: Node) -> Iterator[tuple[Index, Value]]:
        axes = self._axes(node)
        for index in axes.indexes:
            if node.dtype.kind == "c":
                return  # only its parts are values
            if self._is_leaf(node):
                yield index, self._leaf(node, index)
            elif node.op in PARTS:
                yield index, self._complex_part(node, node.args[0], PARTS.index(node.op), index)
            elif node.operator.kind == "reduction":
                yield index, self._reduction(node, index)
            elif node.op == "size":
                yield index, self._count(node)
            elif node.op == "getitem":
                yield index, _copy(node, axes.space, self._picked(node, index))
            elif node.op == "concatenate":
                yield index, _copy(node, axes.space, self._joined(node, index))
            elif node.op == "reshape":
                shape, source = self._geometry.shapes[node], self._geometry.shapes[node.args[0]]
                long = iter(k for k, n in enumerate(shape) if n != 1)
                edge = self._edge(node, index, node.args[0], [0 if n == 1 else next(long) for n in source])
                yield index, _copy(node, axes.space, edge)
            elif node.operator.kind == "layout" or node.op == "keep":
                yield index, _copy(node, axes.space, self._edge(node, index, node.args[0]))
            else:
                edges = tuple([self._edge(node, index, arg) for arg in node.args])
                yield index, self._fused(Value(Kind.FORM, node, axes.space, edges))

    def _is_leaf(self, node: Node) -> bool:
        return not node.args or node in self._geometry.strides

    def _complex_part(self, reader: Node, number: Node, which: int, index: Index) -> Value:
        """The real or the imaginary part of `number`, whose shape `reader` has."""
        if not self._is_leaf(number):
            part = number.args[which]
            return _copy(part, self._axes(reader).space, self._edge(reader, index, part))
        part = make(PARTS[which], (number,))
        view = self._view(number, index, Buffer(address_of(number)), self._strides(number))
        view = view._replace(offset=total(view.offset, which * part.dtype.itemsize))
        return Value(Kind.LOAD, part, self._axes(reader).space, view=view)

    def _strides(self, leaf: Node) -> Sizes:
        return leaf.value.strides if leaf.op == "constant" else self._geometry.strides[leaf]

    def _leaf(self, node: Node, index: Index) -> Value:
        if node.number is not None:
            return Value(Kind.LITERAL, node, ())
        view = self._view(node, index, Buffer(address_of(node)), self._strides(node))
        return Value(Kind.LOAD, node, self._axes(node).space, view=view)

    def _view(self, node: Node, index: Index, buffer: Buffer, strides: Sizes) -> View:
        offset = total(*map(product, index, strides)) if any(index) else 0
        return View(buffer, offset, tuple(strides[k] for k in self._axes(node).loops))

    def _edge(self, node: Node, index: Index, arg: Node, places: Sequence[int] | None = None) -> Edge:
        """`places` says which of the node's axes each of the operand's is; by default, as in broadcasting."""
        shape, source = self._geometry.shapes[node], self._geometry.shapes[arg]
        if places is None:
            if not source or source == shape:
                return whole(self._parts[arg][index if source else ()])
            places = range(len(shape) - len(source), len(shape))
        part = self._parts[arg][tuple(0 if n == 1 else index[k] for n, k in zip(source, places, strict=True))]
        return Edge(part, tuple(self._axes(node).loops.index(places[k]) for k in self._axes(arg).loops))

    def _picked(self, node: Node, index: Index) -> Edge:
        (arg,) = node.args
        source, at, places, axis = self._geometry.shapes[arg], list[int](), list[int](), 0
        for entry in full_index(node.attr("index"), len(source)):
            if entry is not None:
                position, extent = 0 if isinstance(entry, int) else index[axis], source[len(at)]
                at.append(picked(extent, entry)[position] if isinstance(extent, int) else 0)
                places.append(axis)
            axis += not isinstance(entry, int)
        loops = self._axes(node).loops
        return Edge(self._parts[arg][tuple(at)], tuple(loops.index(places[k]) for k in self._axes(arg).loops))

    def _joined(self, node: Node, index: Index) -> Edge:
        axis = node.attr("axis")
        arg, position = [(arg, k) for arg in node.args for k in range(int(arg.shape[axis]))][index[axis]]
        return self._edge(node, (*index[:axis], position, *index[axis + 1 :]), arg)

    def _fused(self, value: Value) -> Value:
        """The value as a fused multiply-add, if one of its operands is a contracted product."""
        for k, edge in enumerate(value.operands):
            factors = edge.value.operands
            if value.node.args[k] in self._contracted and factors and value.inlines(edge):
                operands = (factors[0], factors[-1], value.operands[1 - k])
                return Value(Kind.FMA, value.node, value.space, operands, k)
        return value

    def _count(self, node: Node) -> Value:
        source = self._geometry.shapes[node.args[0]]
        return Value(
            Kind.SIZE, node, (), detail=product(*[source[k] for k in reduced_axes(node, len(source))])
        )

    def _reduction(self, node: Node, index: Index) -> Value:
        (arg,) = node.args
        source, (loops, space, _) = self._geometry.shapes[arg], self._axes(arg)
        gone = reduced_axes(node, len(source))
        kept = [k for k in range(len(source)) if node.attr("keepdims") or k not in gone]
        parts = [
            part
            for at, part in self._parts[arg].items()
            if all(at[k] == i for k, i in zip(kept, index, strict=True) if k not in gone)
        ]
        reduced = tuple(place for place, k in enumerate(loops) if k in gone)
        value = parts[0]
        if node.op in ("sum", "mean") and not reduced:  # a sum starts from 0.0, so it is never -0.0
            parts.append(Value(Kind.LITERAL, constant(0, node.dtype), ()))
        for part in parts[1:]:
            value = Value(Kind.COMBINE, node, space, (whole(value), whole(part)))
        if reduced:
            value = Value(Kind.REDUCE, node, space, (whole(value),), reduced=reduced)
        if node.op == "mean":
            value = Value(
                Kind.DIVIDE, node, value.extents, (whole(value),), product(*[source[k] for k in gone])
            )
        axes = self._axes(node)
        return _copy(
            node,
            axes.space,
            Edge(value, tuple(axes.loops.index(kept.index(k)) for k in loops if k not in gone)),
        )

    def _new_result(self, node: Node, number: int) -> Result:
        shape, itemsize = self._geometry.shapes[node], node.dtype.itemsize
        order = self._geometry.memory_order(shape)
        strides = dict(zip(order, dense_strides(tuple(shape[k] for k in order), itemsize), strict=True))
        buffer = Buffer(Symbol(f"output {number}"))
        return Result(node, shape, tuple(strides.get(k, itemsize) for k in range(len(shape))), buffer)

    def _stores(self, node: Node, buffer: Buffer, strides: Sizes) -> Iterator[Value]:
        """Copies along unrolled inner axes are stored together, if they lie side by side."""
        shape = self._geometry.shapes[node]
        order, (loops, space, indexes) = self._geometry.memory_order(shape), self._axes(node)
        inner = order[order.index(loops[-1]) + 1 :] if loops else []
        dense = dense_strides(tuple(shape[k] for k in inner), node.dtype.itemsize)
        if tuple(strides[k] for k in inner) != dense:
            inner = []
        runs: dict[Index, list[Value]] = {}
        for index in sorted(indexes, key=lambda index: [index[k] for k in inner]):
            start = tuple(0 if k in inner else i for k, i in enumerate(index))
            if node.dtype.kind == "c":
                runs.setdefault(start, []).extend(self._complex_part(node, node, k, index) for k in (0, 1))
            else:
                runs.setdefault(start, []).append(self._parts[node][index])
        for start, parts in runs.items():
            sink = parts[0]
            if len(parts) > 1 or sink.view or sink.kind == Kind.LITERAL:
                sink = Value(Kind.STORE, sink.node, space, tuple(map(whole, parts)))
            sink.view = self._view(node, start, buffer, strides)
            yield sink


def _copy(node: Node, space: Sizes, edge: Edge) -> Value:
    return edge.value if edge.axes == in_order(len(space)) else Value(Kind.COPY, node, space, (edge,))


def contractible(order: Sequence[Node], roots: Sequence[Node], pinned: Container[Node]) -> set[Node]:
    """The products that only plain sums read, so that no reader can tell how they were rounded."""
    products = {x for x in order if x.op in ("multiply", "square") and x.dtype.char in "fd"}
    for node in order:
        is_sum = node.op in ("add", "subtract") and node.args[0] is not node.args[1]  # `p - p` is zero
        if not is_sum or node.attr("protected") or node in pinned:
            products.difference_update(node.args)
    return products.difference(roots)
