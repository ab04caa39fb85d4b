"""Last steps on a finished answer, which save divisions and passes over large arrays."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from algsimp.analysis.sums import SUMS
from algsimp.contract.protect import fixed_nodes
from algsimp.ir import build, shapes
from algsimp.ir.node import Node, constant, count_uses, make, transform, walk
from algsimp.rewrite.context import Context
from algsimp.rewrite.rulebook.predicates import IN_RANGE, USUAL

Outputs = tuple[Node, ...]

_FEWEST_PRODUCTS = 3
"""A shorter sum of outer products gains too little for how much harder it is to read as a matrix product."""
_MOST_TERMS = 64
"""It bounds the time to multiply out a Horner form."""
_SMALLEST_GRID = 4096
"""On fewer elements, the calls that build the two matrices take longer than the passes that they save."""


class Finisher:
    """Takes each step that gains and keeps the contract. `used` collects their names.

    `written` is the program that the search started from, which the accuracy check compares with.
    """

    def __init__(self, context: Context, written: Outputs) -> None:
        self._context, self._written = context, written
        self.used: list[str] = []

    def run(self, outputs: Outputs, *, for_numpy: bool) -> Outputs:
        """Matrix products are made only `for_numpy`, since a kernel passes over a grid once anyway."""
        context = self._context
        if context.mode == "exact" or context.unconditional:  # another library may flush subnormals
            return outputs
        if context.does("share_parts") and self._accepts(outputs, new := _with_reciprocals(outputs, context)):
            outputs = new
            self.used.append("share_parts")
        if for_numpy and context.does("order_contractions") and (sums := _outer_sums(outputs, context)):
            new = _replaced(outputs, {x: _matrix_product(terms, x, context) for x, terms in sums.items()})
            # Probes fill each array with one value, so they are shown the product's terms one by one.
            flat = _replaced(outputs, {x: _flat_sum(terms, x, context) for x, terms in sums.items()})
            if context.own_cost(new) < context.own_cost(outputs) and not self._loses_accuracy(outputs, flat):
                outputs = new
                self.used.append("order_contractions")
        return outputs

    def _accepts(self, old: Outputs, new: Outputs) -> bool:
        return new != old and not self._loses_accuracy(old, new)

    def _loses_accuracy(self, old: Outputs, new: Outputs) -> bool:
        """Whether `new` fails the accuracy check at a point where `old` passes."""
        if self._context.mode == "fast":
            return False
        check = self._context.accuracy_check(self._written)
        return any(
            (points := check.failures(written, after)).any()
            and (points & ~check.failures(written, before)).any()
            for written, before, after in zip(self._written, old, new, strict=True)
            if before is not after
        )


def _replaced(outputs: Outputs, new: dict[Node, Node]) -> Outputs:
    return transform(outputs, lambda node, args: new.get(node) or node.with_args(args))


def _with_reciprocals(outputs: Outputs, context: Context) -> Outputs:
    """`x/s` as `x*(1/s)`, for a divisor that is broadcast or shared, and may be huge but is never tiny.

    The reciprocal of the largest floats is subnormal, but loses only two bits.
    """
    quotients: dict[Node, list[Node]] = defaultdict(list)
    for node in walk(outputs):
        if node.op == "divide" and node.dtype.kind == "f" and node.args[1].op != "constant":
            quotients[node.args[1]].append(node)
    groups = [group for group in quotients.values() if _gains_by_reciprocal(group, set(), context)]
    frozen = _frozen(outputs, context) if groups else set()
    chosen = {node for group in groups if _gains_by_reciprocal(group, frozen, context) for node in group}
    if not (chosen := {node for node in chosen - frozen if node.args[0].number != 1}):
        return outputs
    return transform(
        outputs,
        lambda node, args: context.settle(_by_reciprocal(*args)) if node in chosen else node.with_args(args),
    )


def _gains_by_reciprocal(quotients: list[Node], frozen: set[Node], context: Context) -> bool:
    """Whether quotients of one divisor are cheaper as products, and its reciprocal cannot overflow."""
    divisor, price = quotients[0].args[1], context.price
    if len(quotients) == 1 and quotients[0].shape == divisor.shape:
        return False
    reciprocal = _reciprocal(divisor)
    movable = [node for node in quotients if node is not reciprocal and node not in frozen]
    saved = sum(price(node) - price(_by_reciprocal(*node.args)) for node in movable)
    spent = 0 if reciprocal in quotients else price(reciprocal)
    return saved > spent and USUAL.holds(reciprocal, context.facts)


def _reciprocal(node: Node) -> Node:
    return make("divide", (constant(1, node.dtype), node))


def _by_reciprocal(top: Node, bottom: Node) -> Node:
    return make("multiply", (top, _reciprocal(bottom)))


def _frozen(outputs: Outputs, context: Context) -> set[Node]:
    """The nodes whose bits must not change."""
    return set(walk(fixed_nodes(outputs, context.facts)))


class _Outer(NamedTuple):
    """The product of a column and a row. None stands for ones."""

    column: Node | None
    row: Node | None
    is_negative: bool = False


def _outer_sums(outputs: Outputs, context: Context) -> dict[Node, list[_Outer]]:
    """The long sums of outer products, with their terms. A matrix product does each in one pass.

    A polynomial in a row with a column for each coefficient becomes a product with a Vandermonde matrix.
    """
    order = walk(outputs)
    has_column = (1,) in {node.shape[1:] for node in order}
    grids = [node for node in order if _is_grid(node)] if has_column else []
    if len([node for node in grids if node.op in SUMS]) < _FEWEST_PRODUCTS - 1:
        return {}
    uses, frozen = count_uses(order, outputs), _frozen(outputs, context)
    sums: dict[Node, list[_Outer]] = {}  # of the nodes that no larger such sum has taken in
    for node in grids:
        if node in frozen:
            continue
        operands = [
            sums.get(arg) if uses[arg] == 1 and _is_grid(arg) else _as_outer(arg) for arg in node.args
        ]
        known = [terms for terms in operands if terms]
        if known and len(known) == len(operands) and (terms := _combined(node, known, context)):
            for arg in node.args:
                sums.pop(arg, None)
            sums[node] = terms
    return {
        node: terms for node, terms in sums.items() if sum(map(_has_both_sides, terms)) >= _FEWEST_PRODUCTS
    }


def _has_both_sides(term: _Outer) -> bool:
    return term.column is not None and term.row is not None


def _is_grid(node: Node) -> bool:
    """Whether it is a large matrix of floats."""
    shape = node.shape
    return (
        len(shape) == 2
        and 1 not in shape
        and node.dtype.char in "fd"  # BLAS has these
        and shapes.is_concrete(shape)
        and shapes.nominal_size(shape) >= _SMALLEST_GRID
    )


def _is_column(node: Node) -> bool:
    return len(node.shape) == 2 and node.shape[1] == 1


def _as_outer(node: Node) -> list[_Outer] | None:
    """A column or a row as a sum of one term. None for any other shape."""
    if _is_column(node):
        return [_Outer(node, None)]
    return [_Outer(None, node)] if len(node.shape) < 2 or node.shape[0] == 1 else None


def _combined(node: Node, operands: Sequence[list[_Outer]], context: Context) -> list[_Outer] | None:
    """The node's terms from those of its operands, unless a protected sum or a range forbids it."""
    if node.op == "negative":
        return _negated(operands[0])
    if node.op in SUMS and not node.attrs:
        terms = operands[0] + (operands[1] if node.op == "add" else _negated(operands[1]))
        return terms if len(terms) <= _MOST_TERMS else None
    if node.op != "multiply" or all(map(_is_grid, node.args)):
        return None
    terms, [factor] = operands[::-1] if _is_grid(node.args[1]) else operands
    scaled = [
        _Outer(_times(column, factor.column, context), _times(row, factor.row, context), is_negative)
        for column, row, is_negative in terms
    ]
    if any(map(_is_grid, node.args)):  # else the product is the written one
        parts = (part for term in scaled for part in (*term[:2], _times(term.column, term.row, context)))
        if not all(IN_RANGE.holds(part, context.facts) for part in parts if part):
            return None
    return scaled


def _negated(terms: list[_Outer]) -> list[_Outer]:
    return [term._replace(is_negative=not term.is_negative) for term in terms]


def _times(first: Node | None, second: Node | None, context: Context) -> Node | None:
    return context.settle(make("multiply", (first, second))) if first and second else first or second


def _flat_sum(terms: list[_Outer], like: Node, context: Context) -> Node:
    """The terms multiplied out and added in turn, as a matrix product computes them."""
    total = constant(0, like.dtype)
    for column, row, is_negative in terms:
        product = _times(column, row, context) or constant(1, like.dtype)
        total = make("subtract" if is_negative else "add", (total, product))
    return total


def _matrix_product(terms: list[_Outer], like: Node, context: Context) -> Node:
    """The matrix of the terms' columns, times that of their rows."""
    height, width = like.shape
    one = constant(1, like.dtype)

    def spread(node: Node, shape: shapes.Shape) -> Node:
        if node.shape == shape:
            return node
        return build.reshape(node, shape) if node.shape == shape[1:] else build.broadcast_to(node, shape)

    negative = functools.partial(build.apply, "negative")
    columns = [
        context.settle(negative(column or one)) if minus else column or one for column, _, minus in terms
    ]
    left = build.concatenate([spread(column, (height, 1)) for column in columns], 1)
    right = build.concatenate([spread(term.row or one, (1, width)) for term in terms], 0)
    return build.apply("matmul", left, right)
