"""The checks on hazards: operations that can make a NaN or an infinity from finite operands."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

import numpy as np

from algsimp.analysis.facts import FactTable
from algsimp.analysis.missing import Reach, Routes, union
from algsimp.contract.checks.check import (
    ABOVE_ZERO,
    Check,
    finite,
    nonzero,
    unless,
    within,
)
from algsimp.contract.sources import is_library_call
from algsimp.ir.build import apply
from algsimp.ir.node import Node
from algsimp.ir.ops.record import REALS, Bounds

_ALWAYS_FINITE = ("tan", "arctan2")
"""No float is one of their poles."""
_MOST_FOLLOWED = 2048
"""Hazards whose NaN is followed to the outputs, at a bit each for every node. The rest are always checked."""


def domain_checks(node: Node, facts: FactTable) -> Iterator[Check]:
    """The checks that keep the node from making a NaN or an infinity without raising a flag."""
    operator = node.operator
    if node.dtype.kind not in "fc" or node.op == "input":
        return
    if node.op == "constant":
        yield from () if np.isfinite(node.value).all() else finite(node)
    elif is_library_call(node):
        yield from finite(node)
    elif node.is_complex:
        if operator.divisor is not None or operator.poles or node.op == "power":
            yield from finite(node)
    elif operator.divisor is not None:
        # Unless it is 0/0, a plain division by zero raises a flag.
        if operator.step or (operator.divisor and not facts[node.args[0]].least):
            yield from nonzero(node.args[operator.divisor], facts)
    elif node.op == "power":
        base, exponent = node.args[0], node.args[1].number
        if exponent is None or not float(exponent).is_integer():
            yield from _unless_known(
                base, 0.0 if facts[node.args[1]].low >= 0 else ABOVE_ZERO, math.inf, facts
            )
        elif exponent < 0:
            yield from nonzero(base, facts)
    elif (operator.singular and node.op not in _ALWAYS_FINITE) or (operator.special and operator.overflows):
        yield from finite(node)  # SciPy's functions raise no flags
    elif operator.domain != REALS:
        start, end = operator.domain
        low = math.nextafter(start, end) if start in operator.poles else start
        high = math.nextafter(end, start) if end in operator.poles else end
        yield from _unless_known(node.args[0], low, high, facts)


def _unless_known(node: Node, low: float, high: float, facts: FactTable) -> list[Check]:
    known = facts[node]
    return within(node, low if known.low < low else -math.inf, high if known.high > high else math.inf)


def routes_from(inputs: Iterable[Node], hazards: Iterable[Node]) -> Routes:
    """The origins whose NaN is followed to the outputs."""
    return Routes([*inputs, *itertools.islice(hazards, _MOST_FOLLOWED)])


def hazard_checks(
    hazards: Mapping[Node, list[Check]],
    outputs: Sequence[Node],
    exposed: int,
    routes: Routes,
    reach: Reach,
    exemptions: Callable[[Node], list[Node]],
) -> Iterator[Check]:
    """The hazards' own checks, or a test of the outputs in their place.

    One whose NaN a `where` may mask, and that is not among the `exposed` routes, is left to a test that the
    outputs are finite. That test skips the elements for which one of `exemptions(output)` is true.
    """
    exposed, masked = routes.origins(exposed | union(reach.must[output] for output in outputs)), 0
    for node, own in hazards.items():
        if node not in routes.bits or (
            node.op != "constant" and (routes.bits[node] & exposed or not _is_followed(node))
        ):
            yield from own
        else:
            masked |= routes.bits[node]
    for output in outputs:
        if masked and masked & routes.origins(reach.may[output]):
            is_real = output.dtype.kind == "f"
            yield from [unless(exemptions(output), apply("isfinite", output))] if is_real else finite(output)


def _is_followed(node: Node) -> bool:
    """Whether `Reach` can tell where its NaN goes."""
    return node.operator.kind == "elementwise" and not node.is_complex


def operand_bounds(
    nodes: Sequence[Node], facts: FactTable, unproved: Container[Node] = ()
) -> dict[Node, Bounds]:
    """What the facts show of the operands of transcendental functions, other than the `unproved` ones."""
    curves = [x for x in nodes if x.operator.rounds and x.operator.kind == "elementwise" and not x.is_complex]
    return {x: (facts[x].low, facts[x].high) for node in curves for x in node.args if x not in unproved}
