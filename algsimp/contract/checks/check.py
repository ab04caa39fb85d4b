"""What a check is, and how to write the common ones."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from algsimp.analysis.facts import FactTable, limits
from algsimp.ir.build import apply, cast
from algsimp.ir.node import FLOAT64, Array, Node, constant, make
from algsimp.ir.ops.record import Bounds

ABOVE_ZERO = math.ulp(0.0)
FLAGS = ("over", "under", "divide")
"""The floating-point errors that break a guard, as `np.errstate` names them."""


class Test(enum.Enum):
    TRUE = enum.auto()
    FINITE = enum.auto()
    AT_LEAST = enum.auto()
    AT_MOST = enum.auto()


class Check(NamedTuple):
    """Every element of `node` must pass `test`."""

    node: Node
    test: Test
    bound: float = 0.0
    is_range: bool = False
    """It tests a declared or guessed range."""

    def holds(self, value: Array) -> bool:
        if self.test in (Test.TRUE, Test.FINITE):
            return bool(np.all(value if self.test == Test.TRUE else np.isfinite(value)))
        return not np.any(value < self.bound if self.test == Test.AT_LEAST else value > self.bound)


class ProductCheck(NamedTuple):
    """A contraction that the written program lacks must not overflow or underflow.

    The flags of BLAS's threads cannot be read. So either its result or all its operands, whichever is
    quicker to read, must be finite and within one of these bounds on magnitude.
    """

    result: Bounds
    operands: Bounds
    """Zeros pass too."""


class Checks(NamedTuple):
    """All that one compiled program checks."""

    values: Sequence[Check] = ()
    flags: tuple[str, ...] = ()
    """Those of `FLAGS` that must stay clear."""
    products: Mapping[Node, ProductCheck] = MappingProxyType({})
    known: Mapping[Node, Bounds] = MappingProxyType({})
    """Bounds on the operands of transcendental functions, NaN aside, in any call that passes."""


def placed(checks: Iterable[Check]) -> list[Check]:
    """The distinct checks, each on a `keep` of its node, so that even one on an input belongs to a kernel."""
    return [check._replace(node=apply("keep", check.node)) for check in dict.fromkeys(checks)]


def unless(exemptions: Iterable[Node], truth: Node) -> Check:
    """A check that `truth` holds wherever none of the `exemptions` does."""
    smallest_first = sorted(exemptions, key=lambda x: len(x.shape))
    return Check(
        functools.reduce(functools.partial(apply, "bitwise_or"), [*smallest_first, truth]), Test.TRUE
    )


def finite(node: Node) -> list[Check]:
    """The checks that a node has no NaN and no infinity."""
    if node.dtype.kind == "c":
        return [Check(make(part, (node,)), Test.FINITE) for part in ("real", "imag")]
    return [Check(_widened(node), Test.FINITE)] if node.dtype.kind == "f" else []


def _widened(node: Node) -> Node:
    return cast(node, np.dtype(np.float32)) if node.dtype == np.float16 else node


def within(node: Node, low: float, high: float, is_range: bool = False) -> list[Check]:
    """Bounds on a float node. NaN passes them, and an infinite bound needs no check."""
    node = _widened(node)
    if low == -high and high < math.inf:
        node, low = apply("absolute", node), -math.inf
    sides = (Test.AT_LEAST, low, math.inf), (Test.AT_MOST, high, -math.inf)
    return [
        Check(node, test, _inward(x, node, inside), is_range) for test, x, inside in sides if x != -inside
    ]


@np.errstate(all="ignore")
def _inward(bound: float, node: Node, inside: float) -> float:
    """The nearest value of the node's dtype that lies within the bound."""
    rounded = node.dtype.type(bound)
    if float(rounded) != bound and (float(rounded) < bound) == (inside > 0):
        rounded = np.nextafter(rounded, node.dtype.type(inside))
    return float(rounded)


def nonzero(node: Node, facts: FactTable) -> list[Check]:
    """The check that a node has no zero, unless the facts show it."""
    return [] if facts[node].least else within(apply("absolute", node), ABOVE_ZERO, math.inf)


def range_checks(node: Node, bounds: Bounds | None) -> list[Check]:
    """The node lies within any bounds that are given, and is not infinite."""
    low, high = bounds or (-math.inf, math.inf)
    if node.dtype.kind == "c":
        return []
    if node.dtype.kind == "f":
        top = limits(node.dtype).max
        return within(node, max(low, -top), min(high, top), is_range=bool(bounds))
    # Bounds are floats, and so is the comparison where they do not fit the dtype.
    tests = [
        apply(op, node, whole(bound) if abs(bound) < 2**63 else constant(bound, FLOAT64))
        for op, whole, bound in (("greater_equal", math.ceil, low), ("less_equal", math.floor, high))
        if bounds
    ]
    return [Check(test, Test.TRUE, is_range=True) for test in tests]


def magnitude_checks(node: Node, bounds: Bounds, allows_zero: bool) -> list[Check]:
    """One side of a `ProductCheck`. A complex number is as large as its larger part."""
    parts = [make(part, (node,)) for part in ("real", "imag")] if node.dtype.kind == "c" else [node]
    size = functools.reduce(functools.partial(apply, "maximum"), [apply("absolute", x) for x in parts])
    filled = apply("where", apply("equal", size, 0), 1, size) if allows_zero else size
    checks = [*finite(node), *(within(filled, bounds[0], math.inf) if bounds[0] else ())]
    return placed(checks + (within(size, -math.inf, bounds[1]) if bounds[1] < limits(size.dtype).max else []))


def split_complex_checks(results: Iterable[Node], squared_magnitudes: Iterable[Node]) -> list[Check]:
    """The checks for complex arithmetic that runs on real and imaginary parts, with no special cases."""
    checks = [check for node in results for check in finite(node)]
    for node in squared_magnitudes:
        checks += within(node, limits(node.dtype).tiny / limits(node.dtype).eps, limits(node.dtype).max)
    return placed(checks)
