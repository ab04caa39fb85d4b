"""Turns a sum of terms back into nodes, with the factors that terms have in common taken out."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Hashable, Iterator, Sequence

from algsimp.analysis.facts import FactTable
from algsimp.analysis.sums import PROTECTED
from algsimp.ir import build, shapes
from algsimp.ir.node import DType, Node, make
from algsimp.rewrite.labelled import (
    Labelled,
    UnsupportedError,
    aligned,
    broadcast,
    broadcastable,
)
from algsimp.rewrite.tensor.index.emit import TermEmitter
from algsimp.rewrite.tensor.index.lower import Form
from algsimp.rewrite.tensor.index.ranges import stays_in_range
from algsimp.rewrite.tensor.index.terms import Factor, Index, Term
from algsimp.rewrite.tensor.spelling import Limit, Speller

_DEEPEST = 3
"""How many factors are taken out of one sum, each inside the last."""
_MOST_TRIED = 3
"""Only the largest common factors are tried, since they save the most."""
_FEW_TERMS = 3
"""In a longer sum, a common factor must be as large as any."""


class Emitter:
    """Builds nodes from index forms. With `checks_range`, it refuses a term that could overflow."""

    def __init__(
        self, speller: Speller, facts: FactTable, *, is_strict: bool, checks_range: bool, allowance: int
    ) -> None:
        self.allowance = allowance
        """How many more factors it will order. After that, it refuses new terms."""
        self._speller, self._facts = speller, facts
        self._is_strict, self._checks_range = is_strict, checks_range
        self._terms: dict[tuple[Term, DType], Node | None] = {}

    def emit(self, form: Form, like: Node, continued: Collection[int]) -> Node:
        """The form's value, in the shape of the node `like` that it stands for.

        `continued` holds the axes of that node that are summed later.
        """
        terms = [
            x._replace(continued=tuple(k for at in sorted(continued) for k in x.axes[at])) for x in form.terms
        ]
        node = self._sum(terms, like.dtype, form, _DEEPEST)
        node = broadcast(node, like.shape) if shapes.broadcast(node.shape, like.shape) == like.shape else node
        if node.shape != like.shape:
            raise UnsupportedError
        return node

    def _sum(self, terms: Sequence[Term], dtype: DType, form: Form, depth: int) -> Node:
        """The terms added up, with up to `depth` nested common factors taken out wherever that is quicker."""
        best, total = self._added(terms, dtype, form), self._speller.timing.total
        while depth and len(terms) > 1:
            time = total([best], form.leaves)
            for fewer in self._factorings(terms, dtype, form, depth):
                with contextlib.suppress(UnsupportedError):
                    if total([node := self._added(fewer, dtype, form)], form.leaves) < time:
                        terms, best = fewer, node
                        break
            else:
                break
        return best

    def _added(self, terms: Sequence[Term], dtype: DType, form: Form) -> Node:
        """The terms added up in order, with no common factor taken out."""
        attrs = PROTECTED if form.is_protected else ()
        total, negative = self._term(terms[0], dtype), terms[0].negative
        for term in terms[1:]:
            node = self._term(term, dtype)
            if negative and not term.negative:
                total, negative = make("subtract", (node, total), attrs), False
            else:
                total = make("add" if term.negative == negative else "subtract", (total, node), attrs)
        return make("negative", (total,)) if negative else total

    def _term(self, term: Term, dtype: DType) -> Node:
        """The nodes for a term without its sign, with extent 1 along the axes that it is constant along."""
        key = (term._replace(negative=False), dtype)
        if key not in self._terms:
            if self.allowance <= 0:
                raise UnsupportedError
            self._terms[key], self.allowance = None, self.allowance - len(term.factors)
            if (dtype.itemsize > 2 and not self._checks_range) or stays_in_range(term, dtype, self._facts):
                value = TermEmitter(term, dtype, self._speller, self._facts, is_strict=self._is_strict).emit()
                self._terms[key] = _on_axes(value, term)
        if (node := self._terms[key]) is None:
            raise UnsupportedError
        return node

    def _factorings(
        self, terms: Sequence[Term], dtype: DType, form: Form, depth: int
    ) -> Iterator[list[Term]]:
        """Each way to take a common factor out of some of the terms, as a shorter list of terms."""
        places: dict[Hashable, dict[int, Factor]] = {}
        for k, term in enumerate(terms):
            if not term.has_delta and all(len(axis) < 2 for axis in term.axes):
                for factor in term.factors:
                    if all(len(axis) < 2 for axis in factor.axes):
                        places.setdefault(_pattern(factor, term), {}).setdefault(k, factor)
        shared = [group for group in places.values() if len(group) > 1]
        size = self._speller.timing.size
        shared.sort(key=lambda group: -len(group) * size(next(iter(group.values())).node.shape))
        largest = max((size(x.node.shape) for term in terms for x in term.factors), default=1)
        for group in shared[:_MOST_TRIED]:
            if len(terms) > _FEW_TERMS and size(next(iter(group.values())).node.shape) < largest:
                break
            if form.is_protected and not group.keys() >= {0, 1} and min(group) < 2:
                continue  # it would part the two sides of the difference
            pairs = [(terms[k], factor) for k, factor in group.items()]
            cofactors = _cofactors(pairs)
            try:
                inner = self._sum(cofactors, dtype, form, depth - 1)
            except UnsupportedError:
                continue
            axes = zip(
                cofactors[0].axes[len(cofactors[0].axes) - len(inner.shape) :], inner.shape, strict=True
            )
            merged = _times(Factor(inner, tuple(() if dim == 1 else axis for axis, dim in axes)), pairs)
            yield [
                merged if k == min(group) else term
                for k, term in enumerate(terms)
                if k == min(group) or k not in group
            ]


def _on_axes(value: Labelled, term: Term) -> Node:
    """The value laid out on the term's axes: as a diagonal matrix, or with merged axes, if need be."""
    flat = term.open_indices
    extents = [term.indices[k].extent for k in flat]
    if term.has_delta:
        if len(term.axes) != 2 or len(flat) != 2 or term.axes[0] != term.axes[1]:
            raise UnsupportedError
        return make("diag", (broadcast(broadcastable(value, flat[:1]), (extents[0],)),))
    if all(len(axis) < 2 for axis in term.axes):
        return broadcastable(value, [axis[0] if axis else None for axis in term.axes])
    if not shapes.is_concrete(tuple(extents)):
        raise UnsupportedError
    varies = [any(k in value.labels for k in axis) for axis in term.axes]
    parts = [
        [int(term.indices[k].extent) if own else 1 for k in axis]
        for axis, own in zip(term.axes, varies, strict=True)
    ]
    node = broadcast(aligned(value, flat), tuple(extent for part in parts for extent in part))
    return build.reshape(node, tuple(shapes.nominal_size(tuple(part)) for part in parts))


def _summed_indices(factor: Factor, term: Term) -> list[int]:
    return [k for k in dict.fromkeys(factor.indices) if term.indices[k].limit]


def _pattern(factor: Factor, term: Term) -> Hashable:
    """A key that is equal for factors that can be taken out of their terms together."""
    summed = _summed_indices(factor, term)
    axes = tuple(
        axis
        and (
            (summed.index(axis[0]), term.indices[axis[0]].averaged)
            if axis[0] in summed
            else term.axes.index(axis)
        )
        for axis in factor.axes
    )
    return factor.node, factor.role, axes


def _cofactors(group: Sequence[tuple[Term, Factor]]) -> list[Term]:
    """Each term without the common factor, whose summed indices become axes.

    The new axes lie where a matrix product wants them. Axes that only the common factor has are left out.
    """
    cofactors = []
    for term, factor in group:
        summed, at = _summed_indices(factor, term), term.factors.index(factor)
        inner = tuple((k,) for k in summed)
        axes = (*inner, *term.axes) if factor.indices[-1:] == summed[-1:] else (*term.axes, *inner)
        indices = tuple(Index(index.extent) if k in summed else index for k, index in enumerate(term.indices))
        factors, continued = term.factors[:at] + term.factors[at + 1 :], (*term.continued, *summed)
        cofactors.append(term._replace(factors=factors, axes=axes, indices=indices, continued=continued))
    varies = [
        [any(k in x.indices for k in axis for x in rest.factors) for axis in rest.axes] for rest in cofactors
    ]
    kept = [any(own) for own in zip(*varies, strict=True)]
    return [rest._replace(axes=tuple(itertools.compress(rest.axes, kept))) for rest in cofactors]


def _times(inner: Factor, group: Sequence[tuple[Term, Factor]]) -> Term:
    """The common factor times the sum of the cofactors, over the indices of the first term."""
    term, factor = group[0]
    indices = [Index(index.extent) for index in term.indices]
    for at, k in enumerate(_summed_indices(factor, term)):
        limits = [own.indices[_summed_indices(x, own)[at]].limit or Limit() for own, x in group]
        indices[k] = term.indices[k]._replace(limit=Limit(*map(min, zip(*limits, strict=True))))
    return Term((factor, inner), term.axes, tuple(indices))
