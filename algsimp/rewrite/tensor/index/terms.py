"""Terms: products of indexed factors, summed over the indices that the result lacks."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from algsimp.analysis.indices import Labels
from algsimp.ir import build, linalg, shapes
from algsimp.ir.node import DType, Node
from algsimp.rewrite.labelled import UnsupportedError
from algsimp.rewrite.tensor.spelling import Limit

Axis = tuple[int, ...]
"""The indices that an axis runs over, the slowest first: none at extent 1, and several after a reshape."""


class Role(enum.Enum):
    """Whether a factor's node is multiplied by, divided by or solved with."""

    PLAIN = enum.auto()
    RECIPROCAL = enum.auto()
    INVERSE = enum.auto()
    """The inverse of a matrix, which is only ever applied by `solve`."""


class Factor(NamedTuple):
    """An array in a term, with the indices that each of its axes runs over."""

    node: Node
    axes: tuple[Axis, ...]
    role: Role = Role.PLAIN

    @property
    def indices(self) -> list[int]:
        return [index for axis in self.axes for index in axis]


class Index(NamedTuple):
    extent: shapes.Dim
    limit: Limit | None = None
    """How many terms its sum may add in sequence; None if it is not summed."""
    averaged: bool = False
    """Its sum is divided by its extent."""


class Term(NamedTuple):
    """A signed product of factors, summed over the indices that are not in `axes`.

    An index that stands in two of `axes` is a Kronecker delta: the term is zero off that diagonal. One that
    no factor has is a broadcast.
    """

    factors: tuple[Factor, ...]
    axes: tuple[Axis, ...]
    indices: tuple[Index, ...]
    negative: bool = False
    has_zeros: bool = False
    """As written, it multiplies by the zeros of a diagonal matrix, which turn infinities into NaN."""
    is_nested: bool = False
    """As written, a sum in it is multiplied by something, so the cancellation of that sum must be kept."""
    continued: tuple[int, ...] = ()
    """The open indices that a later operation sums over."""

    @property
    def open_indices(self) -> list[int]:
        return [index for axis in self.axes for index in axis]

    @property
    def has_sum(self) -> bool:
        return any(index.limit for index in self.indices)

    @property
    def has_delta(self) -> bool:
        return len(set(indices := self.open_indices)) < len(indices)


def whole(node: Node) -> Term:
    """The term whose only factor is the node."""
    numbers = iter(range(len(node.shape)))
    axes = tuple(() if dim == 1 else (next(numbers),) for dim in node.shape)
    indices = tuple(Index(dim) for dim in node.shape if dim != 1)
    if node.number in (1, -1):
        return Term((), (), (), node.number == -1)
    return Term((Factor(node, axes),), axes, indices)


def length_factor(extent: shapes.Dim, dtype: DType, role: Role) -> Factor:
    """The length of an axis, as a factor that follows the axis when the accuracy check shortens it."""
    return Factor(build.cast(build.size(linalg.ones(extent, dtype), 0), dtype), (), role)


class _Indices:
    """The indices of a term being built, which can be unified with others or split into several."""

    def __init__(self) -> None:
        self.table: list[Index] = []
        self._same: dict[int, Axis] = {}

    def new(self, extent: shapes.Dim) -> int:
        self.table.append(Index(extent))
        return len(self.table) - 1

    def resolved(self, axis: Axis) -> Axis:
        """The indices that these have become through `split` and `unify`."""
        while not self._same.keys().isdisjoint(axis):
            axis = tuple([part for index in axis for part in self._same.get(index, (index,))])
        return axis

    def split(self, index: int, outer: shapes.Dim) -> None:
        """Replaces an index by two, of which the slower has the extent `outer`."""
        extent = self.table[index].extent
        if not (isinstance(extent, int) and isinstance(outer, int)) or extent % outer:
            raise UnsupportedError
        self._same[index] = (self.new(outer), self.new(extent // outer))

    def unify(self, first: Axis, second: Axis) -> None:
        """Makes two axes run over the same indices, splitting some where their extents differ."""
        while first and second:
            first, second = self.resolved(first), self.resolved(second)
            a, b = (self.table[axis[0]].extent for axis in (first, second))
            if a == b:
                if first[0] != second[0]:
                    self._same[second[0]] = first[:1]
                first, second = first[1:], second[1:]
            elif isinstance(a, int) and isinstance(b, int) and a > b:
                self.split(first[0], b)
            else:
                self.split(second[0], a)
        if first or second:
            raise UnsupportedError

    def finished(self, term: Term) -> Term:
        """The term with its indices resolved, and numbered in the order in which its factors have them."""
        numbers: dict[int, int] = {}

        def renumbered(axes: Sequence[Axis]) -> tuple[Axis, ...]:
            return tuple(
                [tuple([numbers.setdefault(k, len(numbers)) for k in self.resolved(axis)]) for axis in axes]
            )

        factors = tuple([Factor(node, renumbered(axes), role) for node, axes, role in term.factors])
        axes = renumbered(term.axes)
        renumbered([(k,) for k, index in enumerate(self.table) if index.limit])
        return Term(factors, axes, tuple([self.table[k] for k in numbers]), *term[3:])


def combined(parts: Sequence[tuple[Term, Labels]], labels: Labels, node: Node, limit: Limit) -> Term:
    """The product of the terms, with the result's axes as `labels` says and summed over the others.

    `node` is the operation that this stands for, and `limit` is what its sum allows.
    """
    indices, factors = _Indices(), list[Factor]()
    by_label: dict[int, Axis] = {}
    for term, own in parts:
        offset = len(indices.table)
        indices.table += term.indices
        for factor in term.factors:
            axes = tuple([tuple([k + offset for k in axis]) for axis in factor.axes])
            factors.append(Factor(factor.node, axes, factor.role))
        for label, axis in zip(own, term.axes, strict=True):
            if label is not None:
                shifted = tuple([k + offset for k in axis])
                if (known := by_label.setdefault(label, shifted)) is not shifted:
                    indices.unify(known, shifted)
    for label, dim in zip(labels, node.shape, strict=True):
        if label is not None and label not in by_label:
            by_label[label] = (indices.new(dim),)
    axes = tuple([() if label is None else indices.resolved(by_label[label]) for label in labels])
    settled = {index for axis in axes for index in axis}
    for label, axis in by_label.items():
        for index in indices.resolved(axis) if label not in labels else ():
            extent = indices.table[index].extent
            if index not in settled:
                indices.table[index] = Index(extent, limit, node.op == "mean")
                settled.add(index)
            elif node.op == "mean":  # a delta leaves one element of the mean
                factors.append(length_factor(extent, node.dtype, Role.RECIPROCAL))
    terms = [term for term, _ in parts]
    return indices.finished(
        Term(
            tuple(factors),
            axes,
            (),
            sum(term.negative for term in terms) % 2 == 1,
            node.op == "diag" or any(term.has_zeros for term in terms),
            any(term.is_nested or (len(terms) > 1 and term.has_sum) for term in terms),
        )
    )


def regrouped(term: Term, shape: shapes.Shape) -> Term:
    """The term after a reshape to `shape`."""
    indices = _Indices()
    indices.table += term.indices
    flat = tuple(term.open_indices)
    if len(shape) == 1:
        return term._replace(axes=(flat,))
    axes: list[tuple[int, ...]] = []
    for dim in shape:
        if not isinstance(dim, int):  # a named extent passes only as a whole axis
            if not flat or indices.table[flat[0]].extent != dim:
                raise UnsupportedError
            axes.append(flat[:1])
            flat = flat[1:]
            continue
        axis, left = [], dim
        while left > 1:
            flat = indices.resolved(flat)
            extent = indices.table[flat[0]].extent
            if isinstance(extent, int) and left % extent == 0:
                axis.append(flat[0])
                flat, left = flat[1:], left // extent
            else:
                indices.split(flat[0], left)
        axes.append(tuple(axis))
    return indices.finished(term._replace(axes=tuple(axes)))
