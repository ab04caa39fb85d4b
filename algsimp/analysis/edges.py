"""Values that another rounding could move across a pole or the edge of a domain."""

from __future__ import annotations

import math
from collections.abc import Sequence

from algsimp.analysis.facts import FactTable, limits
from algsimp.analysis.steps import is_step
from algsimp.analysis.sums import SUMS, can_cancel, is_float_sum
from algsimp.ir.node import Node, constant, make, walk
from algsimp.ir.ops.record import REALS

_MARGIN_POWER = 0.75
"""A kernel stays `eps**0.75` away from an edge: far above its own rounding, and seldom met by data."""
_FIRST_ZERO_OF_SINE = 3.0
"""Just below pi. For smaller angles, a sine or a tangent is zero only where the angle is."""


class Edges:
    """Works back from each pole and domain edge in `order` to the values that decide whether it is met."""

    def __init__(self, order: Sequence[Node], facts: FactTable) -> None:
        self._facts = facts
        self.critical_zeros: dict[Node, bool] = {}
        """The values whose sign matters, each with whether being zero matters too."""
        self.near: list[tuple[Node, float]] = []
        """The values that another rounding could move across an edge, each with that edge.

        The edge is NaN for an exponent that must stay whole.
        """
        for node in reversed(order):
            if node.dtype.kind == "f" and node.args and not node.is_complex:
                self._visit(node)
            elif node.dtype.kind in "fc" and node.args:
                self._visit_complex(node)

    def _visit_complex(self, node: Node) -> None:
        """Only division has a pole here. What feeds a branch cut is a step's operand."""
        operator, zeros = node.operator, self.critical_zeros
        if operator.divisor is not None:
            zeros[node.args[operator.divisor]] = True
        elif node.op == "power" and not (isinstance(k := node.args[1].number, complex) and k.real > 0):
            zeros[node.args[0]] = True
        is_part = node.op in ("real", "imag") and bool(node.args[0].args)  # of a product, it is a difference
        if (zeros.get(node) and node.op in SUMS) or (node in zeros and is_part):
            self.near.append((node, 0.0))
        elif zeros.get(node) and (operator.keeps_zero or operator.linear_in or node.op == "power"):
            zeros.update(dict.fromkeys(node.args, True))

    def _visit(self, node: Node) -> None:
        """Notes the edges of a real operation, and passes its critical zero on to its operands."""
        facts, zeros = self._facts, self.critical_zeros
        if node.op == "power" and facts[node.args[0]].low < 0:
            self.near.append((node.args[1], math.nan))
        if node.op in ("gamma", "gammaln") and facts[node.args[0]].low <= -1:
            self.near.append((node.args[0], math.nan))  # a pole at each negative integer
        edges = own_edges(node, facts)
        if node in zeros:
            edges += _zeros_of(node, zeros[node])
            if _is_zero_by_rounding(node, facts) or (
                not zeros[node] and _may_underflow_from_below(node, facts)
            ):
                self.near.append((node, 0.0))
        for operand, edge, is_pole in edges:
            low, high = facts[operand][:2]
            if not low <= edge <= high or (edge in (low, high) and not is_pole and _is_held(operand, edge)):
                continue
            if edge:
                self.near.append((operand, edge))
            else:
                zeros[operand] = is_pole or zeros.get(operand, False)


def has_contraction_at_an_edge(order: Sequence[Node], facts: FactTable) -> bool:
    """Whether the order in which a matrix product is added up can decide if a pole or an edge is met."""
    edges = Edges(order, facts)
    deciding = [*edges.critical_zeros, *walk(node for node, _ in edges.near)]
    return any(node.operator.kind == "contraction" and facts[node].low < 0 for node in deciding)


def near_edges(order: Sequence[Node], facts: FactTable) -> list[tuple[Node, float]]:
    """The values that another rounding could move across an edge, each with that edge."""
    return Edges(order, facts).near


Edge = tuple[Node, float, bool]
"""An operand, its critical value, and whether meeting that value matters as well as passing it."""


def own_edges(node: Node, facts: FactTable) -> list[Edge]:
    """The poles of a real operation, and the ends of its domain."""
    operator, args = node.operator, node.args
    edges = [(args[0], pole, True) for pole in operator.poles]
    if operator.domain != REALS:
        edges += [(args[0], end, False) for end in operator.domain if math.isfinite(end)]
    if operator.divisor is not None:
        edges.append((args[operator.divisor], 0.0, True))
    elif node.op == "power":
        exponent = facts[args[1]]
        if exponent.low <= 0 or not (exponent.low == exponent.high and exponent.low.is_integer()):
            edges.append((args[0], 0.0, exponent.low <= 0))
    elif node.op == "arctan2":
        edges += [(args[0], 0.0, True)] if facts[args[1]].low <= 0 else []
    elif breaks := operator.breaks:
        lows = [facts[arg].low for arg in args]
        if lows[-1] <= breaks[-1] or any(low < value for low, value in zip(lows, breaks, strict=True)):
            edges += [(arg, value, True) for arg, value in zip(args, breaks, strict=True)]
    return edges


def _zeros_of(node: Node, is_pole: bool) -> list[Edge]:
    """The operands' values that make the node zero."""
    operator = node.operator
    if operator.zeros is not None:
        return [(node.args[0], zero, is_pole or bool(zero)) for zero in operator.zeros]
    if node.op == "power":
        return [(node.args[0], 0.0, is_pole)]
    if (operator.keeps_zero or operator.linear_in) and operator.kind != "contraction":
        return [(arg, 0.0, is_pole) for arg in node.args if arg.dtype.kind == "f"]
    return []


def _is_held(node: Node, bound: float) -> bool:
    """Whether its own operator keeps it on one side of `bound`, however its operands round."""
    operator = node.operator
    is_clamp = operator.kind == "elementwise" and operator.selects[:2] == (0, 1)
    return is_clamp or bound == operator.image[0] == 0


def _is_zero_by_rounding(node: Node, facts: FactTable) -> bool:
    """Whether rounding decides if the node is zero, or which sign its zero has."""
    if node.op in (*SUMS, "multiply") and any(arg.number == 0 for arg in node.args):
        return True  # dropping the zero would change the sign of a zero result
    if node.op in ("sin", "cos", "tan"):
        return node.op == "cos" or facts[node.args[0]].greatest > _FIRST_ZERO_OF_SINE
    if node.operator.zeros is None and (node.operator.special or node.op in ("logaddexp", "logaddexp2")):
        return facts[node].low < 0 <= facts[node].high  # as `gammaln` is at 1 and 2
    return node.op in SUMS and can_cancel(node, facts)


def _may_underflow_from_below(node: Node, facts: FactTable) -> bool:
    """Whether it is a power whose negative values can underflow to -0.0, which has a real root."""
    return node.op == "power" and facts[node].low < 0 and facts[node].below > limits(node.dtype).octaves


def margins(outputs: Sequence[Node], facts: FactTable) -> list[Node]:
    """Conditions for a kernel, whose last bits are its own: it stays clear of every pole and edge."""
    order = walk(outputs)
    differs: set[Node] = set()
    for node in order:
        fusable = (
            is_float_sum(node) and not node.attrs and any(a.op in ("multiply", "square") for a in node.args)
        )
        if not is_step(node) and (fusable or node.operator.rounds or not differs.isdisjoint(node.args)):
            differs.add(node)
    near = dict.fromkeys(near_edges(order, facts)) if differs else {}
    # A kernel's sine has the right sign whenever its angle has NumPy's bits.
    return [
        _margin(node, edge)
        for node, edge in near
        if node in differs
        and not node.is_complex
        and (edge or node.op in SUMS or not differs.isdisjoint(node.args))
    ]


def _margin(node: Node, edge: float) -> Node:
    """The condition that the node is clear of an edge by more than a kernel's rounding."""
    slack = constant(limits(node.dtype).eps ** _MARGIN_POWER, node.dtype)
    if edge:
        nearest = constant(edge, node.dtype) if edge == edge else make("rint", (node,))
        return make("greater", (make("absolute", (make("subtract", (node, nearest)),)), slack))
    scale = make("absolute", (min(node.args, key=lambda arg: len(arg.args)),))
    return make("greater_equal", (make("absolute", (node,)), make("multiply", (scale, slack))))
