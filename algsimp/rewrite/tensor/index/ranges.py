"""Tells whether the factors of a term can be multiplied in any order without leaving the dtype's range."""

from __future__ import annotations

import math

from algsimp.analysis.facts import Facts, FactTable, is_max_shifted, limits
from algsimp.ir.node import DType, Node
from algsimp.rewrite.tensor.index.terms import Role, Term
from algsimp.rewrite.tensor.moves.separable import maximum_of

_LONGEST_AXIS_BITS = 64
"""A named extent may need this many bits."""


def _magnitudes(node: Node, facts: FactTable) -> Facts:
    """The node's facts, with three bounds that intervals cannot show.

    Normalised weights are at most 1, max-shifted exponentials add up to at least 1, and an inverse is no
    larger than rounding lets it be.
    """
    if node.op in ("inv", "solve"):  # as for a quotient whose divisor may have cancelled
        above = (
            facts[node.args[0]].below
            - math.log2(limits(node.dtype).eps)
            + sum(facts[x].above for x in node.args[1:])
        )
        return facts[node]._replace(above=above)
    if node.op == "divide":
        weights, total = node.args
        is_lined_up = (
            total.op == "sum" and total.args[0] is weights and (total.attr("keepdims") or not total.shape)
        )
        if is_lined_up and facts[weights].low >= 0:
            return facts[node]._replace(above=0.0)
    if node.op == "sum" and node.args[0].op == "exp" and is_max_shifted(shifted := node.args[0].args[0]):
        is_at_least_one = maximum_of(shifted).attr("axis") == node.attr("axis")
        return facts[node]._replace(below=0.0) if is_at_least_one else facts[node]
    return facts[node]


def stays_in_range(term: Term, dtype: DType, facts: FactTable) -> bool:
    """Whether the term's factors can be multiplied in any order without overflow, for usual inputs."""
    if dtype.kind not in "fc":
        return True
    known = [(_magnitudes(x.node, facts), x.role is not Role.PLAIN) for x in term.factors]
    above = sum(own.below if inverted else own.above for own, inverted in known)
    if dtype.itemsize == 2:  # too narrow for any input to be usual
        below = sum(own.above if inverted else own.below for own, inverted in known)
        lengths = sum(
            int(x.extent).bit_length() if isinstance(x.extent, int) else _LONGEST_AXIS_BITS
            for x in term.indices
            if x.limit
        )
        return max(above + lengths, below) <= limits(dtype).octaves
    return len(known) < 3 or above <= limits(dtype).octaves
