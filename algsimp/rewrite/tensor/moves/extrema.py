"""Takes a maximum or a minimum before the monotonic function that it is taken of."""

from __future__ import annotations

from collections.abc import Container, Sequence

from algsimp.analysis.facts import FactTable
from algsimp.analysis.indices import signature
from algsimp.analysis.sums import SUMS
from algsimp.ir import build
from algsimp.ir.node import Node, walk
from algsimp.rewrite.labelled import Labelled, aligned, broadcast, broadcastable, right_aligned

_OPPOSITE = {"max": "min", "min": "max"}
_DEEPEST = 32
"""The most functions that an extremum passes through, which bounds the work for each."""


def exponent_maxima(outputs: Sequence[Node]) -> set[Node]:
    """The maxima that an exponential's operand is computed from, which stable forms must still recognise."""
    exponents: set[Node] = set()
    for node in reversed(walk(outputs)):
        if node.op == "exp" or (node in exponents and node.operator.kind in ("elementwise", "layout")):
            exponents.update(node.args)
    return {node for node in exponents if node.op == "max"}


def extremum_first(facts: FactTable, node: Node, intact: Container[Node]) -> Node:
    """Moves a maximum or a minimum down through monotonic functions, views and other extrema."""
    if node.op not in _OPPOSITE or node.is_complex or not (axes := signature(node)) or not axes.reduced:
        return node
    op, x, reduced = node.op, Labelled(node.args[0], axes.sources[0]), set(axes.reduced)
    passed: list[tuple[Node, list[Labelled], int]] = []
    while len(passed) < _DEEPEST and x.node not in intact and (own := signature(x.node)):
        names = dict(zip(own.result, x.labels, strict=True)) | {None: None}
        fresh = 1 + max(reduced | set(x.axes))
        if x.node.op == op:
            names |= {label: fresh + k for k, label in enumerate(own.reduced)}
            reduced.update(range(fresh, fresh + len(own.reduced)))
        elif own.reduced or x.node.op in ("diag", "diagonal", "keep", "broadcast_like"):
            break
        operands = [
            Labelled(arg, tuple(names[k] for k in labels))
            for arg, labels in zip(x.node.args, own.sources, strict=True)
        ]
        if x.node.op == op or x.node.operator.kind == "layout":
            if not all(isinstance(x.extent(k), int) for k in x.axes if k not in operands[0].labels):
                break  # a named extent may be 0
            x = operands[0]
            continue
        varying = [k for k, operand in enumerate(operands) if not reduced.isdisjoint(operand.axes)]
        if len(varying) == 2 and (other := _reduced_alone(x.node, operands, op, reduced, facts)):
            operands[1], varying = other, [0]
        if len(varying) != 1 or not (slope := _slope(x.node, varying[0], op, facts)):
            break
        passed.append((x.node, operands, varying[0]))
        op, x = op if slope > 0 else _OPPOSITE[op], operands[varying[0]]
    if x.node is node.args[0] or (
        not passed and len(reduced & set(x.axes)) == len(axes.reduced) == len(reduced)
    ):
        return node
    kept, value = [label for label in axes.result if label is not None], _extremum(op, x, reduced)
    for function, operands, at in reversed(passed):
        new = function.with_args(
            tuple(broadcastable(value if k == at else own, kept) for k, own in enumerate(operands))
        )
        value = right_aligned(new, kept)
    return broadcast(aligned(value, axes.result), node.shape)


def _extremum(op: str, x: Labelled, reduced: set[int]) -> Labelled:
    places, array = [k for k, label in enumerate(x.axes) if label in reduced], aligned(x, x.axes)
    return Labelled(
        build.reduce(op, array, places) if places else array, tuple(k for k in x.axes if k not in reduced)
    )


def _reduced_alone(
    node: Node, operands: list[Labelled], op: str, reduced: set[int], facts: FactTable
) -> Labelled | None:
    """The second operand's own extremum, if the two share no reduced axis, as in `min(a[:, None] + b)`."""
    if len(operands) != 2 or reduced.intersection(*(x.axes for x in operands)):
        return None
    slope = _slope(node, 1, op, facts)
    return _extremum(op if slope > 0 else _OPPOSITE[op], operands[1], reduced) if slope else None


def _slope(node: Node, at: int, op: str, facts: FactTable) -> int:
    """1 or -1 if the node rises or falls with one operand, and is NaN wherever the extremum was. Else 0."""
    if node.operator.kind != "elementwise" or node.dtype.kind != "f" or node.args[at].dtype != node.dtype:
        return 0
    x, operator = facts[node.args[at]], node.operator
    if len(node.args) == 1:
        if not operator.keeps_nan:
            return 0
        if operator.slope:
            # Outside the domain it is NaN, which the extremum keeps only at the end that it looks to.
            low, high = operator.domain
            looks_up = (op == "max") == (operator.slope > 0)
            return operator.slope * (x.low >= low if looks_up else x.high <= high)
        return int(node.op in ("square", "absolute") and x.low >= 0)
    if len(node.args) != 2:
        return 0
    other = facts[node.args[1 - at]]
    if node.op in ("maximum", "minimum"):
        return 1
    if not other.finite:
        return 0
    if node.op in SUMS:
        return -1 if (node.op, at) == ("subtract", 1) else 1
    sign = (other.low > 0) - (other.high < 0)
    if node.op == "multiply" or (node.op, at) == ("divide", 0):
        return sign
    if node.op == "divide":
        return -sign * (x.least > 0)
    return sign * (node.op == "power" and at == 0 and (x.low > 0 or (x.low >= 0 and sign > 0)))
