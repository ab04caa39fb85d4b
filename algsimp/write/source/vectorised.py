"""Longer formulas that NumPy computes more quickly on large arrays than the one function for them."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Sequence

import numpy as np
from numpy.lib.introspect import opt_func_info

from algsimp.analysis.edges import Edges
from algsimp.analysis.facts import Facts, FactTable
from algsimp.ir import shapes
from algsimp.ir.build import apply
from algsimp.ir.node import DType, Node, walk

_FEWEST_TO_VECTORISE = 4096
"""Below this many elements, the calls of the longer formula cost more than they save."""
_SLOW = ("logaddexp", "log1p", "log10", "tan")
"""NumPy's loop for the first takes one element at a time, and so do the others' without AVX-512."""
_LARGEST_UNDIVIDED = 8
"""Up to this operand, `log1p` loses under two ulps if its correction is not divided by `1 + x`."""


def vectorised(order: Sequence[Node], fixed: Container[Node], facts: FactTable) -> dict[Node, Node]:
    """The calls that take one element at a time on this CPU, each with its formula over whole arrays.

    A formula may be a few ulps further from the true value, so none is used on the way to a pole or an edge.
    """
    slow = [
        node
        for node in order
        if node.op in _SLOW and node.dtype.char in "fd" and node not in fixed
        if shapes.nominal_size(node.shape) >= _FEWEST_TO_VECTORISE
    ]
    edges = Edges(order if slow else (), facts)
    delicate = {*walk(node for node, _ in edges.near), *edges.critical_zeros}
    found = {}
    for node in slow:
        if node.op == "logaddexp":
            by_log = node not in delicate and not has_vector_loop("log1p", node.dtype)
            found[node] = _logaddexp(*sorted(node.args, key=lambda arg: arg.number == 0), by_log=by_log)
        elif node not in delicate and not has_vector_loop(node.op, node.dtype):
            found[node] = _formula(node, facts[node.args[0]])
    return {node: formula for node, formula in found.items() if formula is not node}


@functools.cache
def has_vector_loop(name: str, dtype: DType) -> bool:
    """Whether NumPy runs the function with code for this CPU's own vector instructions."""
    loop = opt_func_info(f"^{name}$").get(name, {}).get(dtype.char * 2)
    return loop is not None and not loop["current"].startswith("baseline")


def _formula(node: Node, operand: Facts) -> Node:
    """The node in terms of quicker functions, or else itself."""
    (x,) = node.args
    if node.op == "log1p" and operand.high <= _LARGEST_UNDIVIDED:
        return _log1p(x)
    if node.op == "log1p" and operand.low > -1 and operand.high < math.inf:
        return _log1p(x, divides=True)
    if node.op == "log10":
        return apply("multiply", apply("log", x), 1 / math.log(10))
    if node.op == "tan" and node.dtype == np.float32:  # in float64, sin and cos are no quicker
        return apply("divide", apply("sin", x), apply("cos", x))
    return node


def _log1p(x: Node, *, divides: bool = False) -> Node:
    """`log(1 + x)`, corrected for the rounding of that sum. With `divides`, it is NaN at -1."""
    total = apply("add", x, 1)
    excess = apply("subtract", apply("subtract", total, 1), x)
    return apply("subtract", apply("log", total), apply("divide", excess, total) if divides else excess)


def _logaddexp(x: Node, y: Node, *, by_log: bool) -> Node:
    high = apply("maximum", x, y)
    if y.number == 0:  # x and -x share the costly part
        gap = apply("negative", apply("absolute", x.args[0] if x.op == "negative" else x))
    else:  # the clip avoids inf - inf
        largest = float(np.finfo(x.dtype).max)
        gap = apply("subtract", apply("minimum", x, y), apply("clip", high, -largest, largest))
        gap = apply("minimum", gap, 0) if by_log else gap  # it is inf where both are
    share = apply("exp", gap)
    return apply("add", high, _log1p(share) if by_log else apply("log1p", share))
