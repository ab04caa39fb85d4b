"""Turns a node into the index form, given the forms of its operands."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from algsimp.analysis.facts import FactTable
from algsimp.analysis.indices import Signature, signature
from algsimp.analysis.sums import SUMS, can_cancel
from algsimp.ir import build, shapes
from algsimp.ir.node import DType, Node, constant, make
from algsimp.rewrite.labelled import UnsupportedError
from algsimp.rewrite.tensor.index.terms import Factor, Role, Term, combined, regrouped, whole
from algsimp.rewrite.tensor.spelling import Limit, Speller

_MOST_TERMS = 12
"""Past this many terms, multiplying out seldom gains, so operands stay whole."""
_MOST_FACTORS = 32
"""Past this many factors in a term, ordering them takes too long, so operands stay whole."""
_SMALL_POWERS = (2, 3, 4)
"""These powers are read as repeated products."""
_MULTIPLICATIVE = ("absolute", "sqrt", "power")
"""The functions with f(a*b) = f(a)*f(b). For the last two, no factor may be negative."""


@dataclass(frozen=True, eq=False)
class Form:
    """A value as a sum of terms, each a product of indexed factors."""

    terms: tuple[Term, ...]
    leaves: frozenset[Node]
    """The nodes that its factors are computed from."""
    depth: int = 0
    """How many levels of operations it inlines, views aside."""
    expanded: frozenset[Node] = frozenset()
    """The sums in it that can cancel."""
    is_product: bool = False
    """It is a matrix product, an outer product or a diagonal matrix, whose difference may be opened."""
    is_protected: bool = False
    """It holds a written difference, whose terms come first."""


def is_view(node: Node) -> bool:
    return node.operator.view and node.operator.kind == "layout"


def can_lower(node: Node) -> bool:
    """Whether the node's operator, dtype and shapes have an index form."""
    if not node.args or node.dtype.kind not in "iufc" or not shapes.has_rank(node.shape):
        return False
    if node.op == "reshape":
        return shapes.has_rank(node.args[0].shape) and 0 not in node.shape
    if node.op == "inv":
        return 0 not in node.shape and node.shape[-1] != 1
    if node.op == "astype":
        return _widens(node) and signature(node) is not None
    operator = node.operator
    multilinear = operator.linear_in and (
        operator.kind != "elementwise" or node.op in ("multiply", "divide", "negative")
    )
    is_power = node.op == "square" or (node.op in _MULTIPLICATIVE and node.args[-1].dtype.kind == "f")
    if node.op == "power" and node.args[1].number is None:
        return False
    known = multilinear or is_power or node.op in SUMS or operator.kind == "contraction"
    return bool(known) and node.args[0].dtype == node.dtype and signature(node) is not None


def _widens(cast: Node) -> bool:
    """Whether it casts floats to a wider dtype, in which the work under it may then be done."""
    source = cast.args[0].dtype
    return source.kind in "fc" and source.itemsize > 2 and bool(np.can_cast(source, cast.dtype))


class Lowering:
    """Gives nodes their index forms.

    With `may_expand`, a sum that can cancel is multiplied out. That is allowed once in a search, since a
    second time would square the loss.
    """

    def __init__(self, facts: FactTable, speller: Speller, *, may_expand: bool, is_strict: bool) -> None:
        self._facts, self._speller = facts, speller
        self._may_expand, self._is_strict = may_expand, is_strict
        self._forms: dict[tuple[Node, tuple[Form, ...]], Form | None] = {}
        self._closed: dict[Node, Form] = {}

    def closed(self, node: Node) -> Form:
        """The node as one factor, seen through its views."""
        views = []
        while node not in self._closed and is_view(node) and can_lower(node):
            views.append(node)
            node = node.args[0]
        if node not in self._closed:
            self._closed[node] = _leaf(node)
        form = self._closed[node]
        for view in reversed(views):
            form = self._closed[view] = self.opened(view, (form,)) or _leaf(view)
        return form

    def opened(self, node: Node, operands: tuple[Form, ...]) -> Form | None:
        """The node's index form in terms of its operands' forms; None if it has none."""
        key = (node, operands)
        if key not in self._forms:
            try:
                self._forms[key] = self._lowered(node, operands)
            except UnsupportedError:
                self._forms[key] = None
        return self._forms[key]

    def _lowered(self, node: Node, operands: Sequence[Form]) -> Form:
        first, op = operands[0], node.op
        if op == "inv":
            return replace(_inverse(node.args[0]), depth=1, is_product=True)
        if op == "astype":
            return _cast(first, node.dtype)
        if (axes := signature(node)) is None:
            return replace(first, terms=tuple(regrouped(term, node.shape) for term in first.terms))
        if op in SUMS:
            return self._sum(node, operands, axes)
        args = list(node.args[: len(axes.sources)])
        operands = list(operands[: len(axes.sources)])
        if op == "square" or (op == "power" and args[1].number in _SMALL_POWERS):
            times = 2 if op == "square" else int(args[1].number)
            args, operands, axes = (
                args[:1] * times,
                [first] * times,
                axes._replace(sources=axes.sources[:1] * times),
            )
        elif op in _MULTIPLICATIVE:
            return self._of_each_factor(node, first)
        elif op == "divide":
            operands[1] = _reciprocal(operands[1] if _is_plain_product(operands[1]) else self.closed(args[1]))
        elif op == "solve":
            if args[0].shape[-1] == 1:
                raise UnsupportedError
            operands[0] = _inverse(args[0])
        elif op == "negative":
            operands[0] = replace(
                first, terms=tuple(term._replace(negative=not term.negative) for term in first.terms)
            )
        return self._product(node, self._expanded_once(node, args, operands), axes)

    def _expanded_once(self, node: Node, args: Sequence[Node], operands: Sequence[Form]) -> list[Form]:
        """The operands' forms, of which at most one multiplies out a sum that can cancel.

        Even that one stays a single factor if the same sum is a factor elsewhere.
        """
        chosen, is_free = list(operands), self._may_expand
        for k, form in enumerate(operands):
            others = [other for at, other in enumerate(operands) if at != k]
            if form.expanded and others:
                if is_free and all(form.expanded.isdisjoint(x.expanded | x.leaves) for x in others):
                    is_free = False
                else:
                    chosen[k] = self.closed(args[k])
        return chosen

    def _product(self, node: Node, operands: Sequence[Form], axes: Signature) -> Form:
        """The form of a node that multiplies its operands and sums over some axes, multiplied out."""
        factors = sum(max(len(term.factors) for term in form.terms) for form in operands)
        if factors > _MOST_FACTORS or math.prod(len(form.terms) for form in operands) > _MOST_TERMS:
            raise UnsupportedError
        limit = self._speller.limit(node) if axes.reduced else Limit()
        terms = tuple(
            combined(list(zip(parts, axes.sources, strict=True)), axes.result, node, limit)
            for parts in itertools.product(*(form.terms for form in operands))
        )
        long = [set(source) - {None} for source in axes.sources]
        is_outer = node.op == "multiply" and not (long[0] <= long[1] or long[1] <= long[0])
        is_product = is_outer or node.op == "diag" or node.operator.kind == "contraction"
        scales = node.operator.kind != "reduction" and any(form.is_product for form in operands)
        return _merged(node, terms, operands, is_product=is_product or scales)

    def _sum(self, node: Node, operands: Sequence[Form], axes: Signature) -> Form:
        first, second = operands
        cancels = node.dtype.kind == "c" or (node.dtype.kind == "f" and can_cancel(node, self._facts))
        if node.attrs and cancels and self._is_strict and not (first.is_product or second.is_product):
            raise UnsupportedError
        if first.is_protected and second.is_protected:
            second = self.closed(node.args[1])
        if len(first.terms) + len(second.terms) > _MOST_TERMS:
            raise UnsupportedError
        left, right = (
            [combined([(term, labels)], axes.result, node, Limit()) for term in form.terms]
            for form, labels in zip((first, second), axes.sources, strict=True)
        )
        if node.op == "subtract":
            right = [term._replace(negative=not term.negative) for term in right]
        terms = (*right, *left) if second.is_protected else (*left, *right)
        form = _merged(node, terms, (first, second), is_product=first.is_product or second.is_product)
        return replace(
            form,
            expanded=form.expanded | {node} if cancels and self._is_strict else form.expanded,
            is_protected=form.is_protected or bool(node.attrs),
        )

    def _of_each_factor(self, node: Node, form: Form) -> Form:
        """The form of a multiplicative function of a product, as the product of its values on the factors."""
        if not _is_plain_product(form) or len(form.terms[0].factors) < 2:
            raise UnsupportedError
        [term] = form.terms
        if node.op != "absolute" and (
            term.negative or any(self._facts[x.node].low < 0 for x in term.factors)
        ):
            raise UnsupportedError
        factors = tuple(x._replace(node=make(node.op, (x.node, *node.args[1:]))) for x in term.factors)
        leaves = form.leaves | set(node.args[1:])
        return Form(
            (term._replace(factors=factors, negative=False),),
            leaves,
            form.depth + 1,
            is_product=form.is_product,
        )


def _leaf(node: Node) -> Form:
    """The form with the node as its only factor. A constant diagonal matrix becomes its diagonal."""
    term = whole(node)
    if node.op == "constant" and len(term.indices) == len(node.shape) == 2 and node.shape[0] == node.shape[1]:
        diagonal = node.value.diagonal()
        if not node.value[0, 1:].any() and np.count_nonzero(node.value) == np.count_nonzero(diagonal):
            factors = () if (diagonal == 1).all() else (Factor(constant(diagonal), ((0,),)),)
            term = Term(factors, ((0,), (0,)), term.indices[:1], has_zeros=True)
            return Form((term,), frozenset(), depth=1, is_product=True)
    return Form((term,), frozenset([node]))


def _inverse(matrix: Node) -> Form:
    term = whole(matrix)
    return Form((term._replace(factors=(term.factors[0]._replace(role=Role.INVERSE),)),), frozenset([matrix]))


def _cast(form: Form, dtype: DType) -> Form:
    terms = tuple(
        term._replace(factors=tuple(x._replace(node=build.cast(x.node, dtype)) for x in term.factors))
        for term in form.terms
    )
    return replace(form, terms=terms, depth=form.depth + 1)


def _merged(node: Node, terms: tuple[Term, ...], operands: Sequence[Form], *, is_product: bool) -> Form:
    """The node's form with these terms, and with what its operands' forms record."""
    return Form(
        terms,
        frozenset().union(*(form.leaves for form in operands)),
        max(form.depth for form in operands) + (not is_view(node) or node.op == "diagonal"),
        frozenset().union(*(form.expanded for form in operands)),
        is_product,
        any(form.is_protected for form in operands),
    )


def _is_plain_product(form: Form) -> bool:
    """Whether it is one term with no sum, diagonal matrix or inverse."""
    term = form.terms[0]
    return len(form.terms) == 1 and not (
        term.has_sum or term.has_zeros or any(x.role is Role.INVERSE for x in term.factors)
    )


def _reciprocal(form: Form) -> Form:
    if not _is_plain_product(form):
        raise UnsupportedError
    [term] = form.terms
    factors = tuple(
        x._replace(role=Role.PLAIN if x.role is Role.RECIPROCAL else Role.RECIPROCAL) for x in term.factors
    )
    return replace(form, terms=(term._replace(factors=factors),), is_product=False)
