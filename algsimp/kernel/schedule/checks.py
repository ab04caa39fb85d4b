"""Spells a guard out as checks on nodes, which then fuse with the program.

Most checks are bounds, which cost a kernel one `min` or `max` a vector and let NaN pass. Missing values are
common, so an input's NaN is refused only if it might not make the same outputs NaN in both programs.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from algsimp.analysis.facts import FactTable, limits
from algsimp.analysis.missing import Reach, Routes, union
from algsimp.contract.guard import Guard
from algsimp.ir.build import apply, cast
from algsimp.ir.node import FLOAT64, Node, constant, walk
from algsimp.ir.program import Program
from algsimp.kernel.runtime.records import Status

_ABOVE_ZERO = math.ulp(0.0)
_DEFINED_AT_ITS_EDGES = ("sqrt", "arcsin", "arccos", "arccosh")
_VIEWS = ("getitem", "transpose", "reshape")
_DIVIDES = ("divide", "floor_divide", "remainder", "fmod")


class Test(enum.Enum):
    TRUE = enum.auto()
    FINITE = enum.auto()
    AT_LEAST = enum.auto()
    AT_MOST = enum.auto()


class Check(NamedTuple):
    """Every element of `node` passes `test`, or else the call is given up with `status`."""

    node: Node
    test: Test
    bound: float = 0.0
    status: Status = Status.UNTRUSTED

    def holds(self, value: Any) -> bool:
        if self.test in (Test.TRUE, Test.FINITE):
            return bool(np.all(value if self.test == Test.TRUE else np.isfinite(value)))
        return not np.any(value < self.bound if self.test == Test.AT_LEAST else value > self.bound)


def guard_checks(program: Program, guard: Guard) -> list[Check]:
    """All that the guard asks, apart from the floating-point flags.

    With finite inputs and clear flags, an output is finite unless an operation left its domain. So the
    operands of the few that can are checked, rather than the outputs.
    """
    roots = [*program.outputs, *guard.conditions]
    sources = _sources(walk(roots), guard.fallback.nodes())
    order, written = walk(roots, stop=sources), walk(guard.fallback.outputs, stop=sources)
    inputs = [node for node in dict.fromkeys([*order, *written]) if node in sources]
    facts = FactTable(program.inputs)
    hazards = {x: own for x in order if x not in sources and (own := list(_domain_checks(x, facts)))}
    routes = Routes([*inputs, *hazards])
    ours, theirs = Reach(order, routes, sources, facts), Reach(written, routes, sources, facts)
    unlike = routes.lost
    for new, old in zip(program.outputs, guard.fallback.outputs, strict=True):
        unlike |= (ours.may[new] | theirs.may[old]) & ~(ours.must[new] & theirs.must[old])
    bits, harmless = routes.bits, ~routes.origins(unlike)

    def missing(among: int) -> list[Node]:
        return [apply("isnan", x) for x in inputs if bits[x] & among & harmless]

    checks: list[Check] = []
    for node in inputs:
        checks += _range_checks(node, _assumed_range(node, program, facts))
        if node.dtype.kind == "f" and not bits[node] & harmless:
            checks.append(_finite(node))
    for condition in _conjuncts(guard.conditions):
        checks += _as_bounds(condition) or [_unless(missing(ours.may[condition]), condition)]
    tested = union(ours.may[condition] for condition in guard.conditions)
    checks += _hazard_checks(hazards, program.outputs, tested, routes, ours, lambda x: missing(ours.must[x]))
    for node in order:
        if node.op == "matmul" and node.dtype.kind == "f" and node not in theirs.may:
            checks += _within(apply("absolute", node), limits(node.dtype).tiny, math.inf)
    return _placed(checks)


def edge_checks(program: Program, inexact: Container[Node]) -> list[Check]:
    """For a program with no guard, in which the nodes in `inexact` may round unlike NumPy.

    A last bit can carry an operand onto a pole or over a domain's edge, where NumPy's result is finite.
    """
    order, facts = program.nodes(), FactTable({})
    tainted: set[Node] = set()
    hazards: dict[Node, list[Check]] = {}
    for node in order:
        if node in inexact or any(arg in tainted for arg in node.args):
            tainted.add(node)
        if node.operator.kind == "elementwise" and node.dtype.kind == "f":
            divides = node.op in _DIVIDES or node.op == "reciprocal"
            operand = node.args[-1 if divides else 0]
            if operand in tainted and (
                own := _nonzero(operand, facts) if divides else [*_domain_checks(node, facts)]
            ):
                hazards[node] = own
    inputs = [node for node in order if node.op == "input" and node.dtype.kind == "f"]
    routes = Routes([*inputs, *hazards])
    reach = Reach(order, routes, (), facts)

    def excuses(output: Node) -> list[Node]:
        in_place = reach.may[output] & ~routes.lost
        return [apply("invert", apply("isfinite", x)) for x in inputs if routes.bits[x] & in_place]

    return _placed(_hazard_checks(hazards, program.outputs, 0, routes, reach, excuses))


def _hazard_checks(
    hazards: Mapping[Node, list[Check]],
    outputs: Sequence[Node],
    exposed: int,
    routes: Routes,
    reach: Reach,
    excuses: Callable[[Node], list[Node]],
) -> Iterator[Check]:
    """A hazard that a `where` may mask, and that is not `exposed`, is left to a test of the outputs."""
    exposed, masked = routes.origins(exposed | union(reach.must[output] for output in outputs)), 0
    for node, own in hazards.items():
        if node.op != "constant" and (routes.bits[node] & exposed or node.op == "matmul"):
            yield from own
        else:
            masked |= routes.bits[node]
    for output in outputs:
        if output.dtype.kind == "f" and masked and masked & routes.origins(reach.may[output]):
            yield _unless(excuses(output), apply("isfinite", output))


def _unless(excuses: Iterable[Node], truth: Node) -> Check:
    smallest_first = sorted(excuses, key=lambda x: len(x.shape))
    return Check(
        functools.reduce(functools.partial(apply, "bitwise_or"), [*smallest_first, truth]), Test.TRUE
    )


def _placed(checks: Iterable[Check]) -> list[Check]:
    """`keep` gives every check an operation, which places it in a kernel."""
    return [check._replace(node=apply("keep", check.node)) for check in dict.fromkeys(checks)]


def _sources(order: Sequence[Node], written: Sequence[Node]) -> set[Node]:
    """Where the checks on inputs are made: on the views that are really read, and not in a pass of their own.

    A matrix product that both programs share counts as an input too, so its operands are read only once.
    """
    sources = {node for node in order if node.op == "matmul"}.intersection(written)
    for node in (*order, *written):
        if node.op == "input" or (node.op in _VIEWS and node.args[0] in sources):
            sources.add(node)
    return sources


def _finite(node: Node) -> Check:
    return Check(_widened(node), Test.FINITE)


def _widened(node: Node) -> Node:
    return cast(node, np.dtype(np.float32)) if node.dtype == np.float16 else node


def _within(node: Node, low: float, high: float, status: Status = Status.UNTRUSTED) -> list[Check]:
    node = _widened(node)
    if low == -high and high < math.inf:
        node, low = apply("absolute", node), -math.inf
    sides = (Test.AT_LEAST, low, math.inf), (Test.AT_MOST, high, -math.inf)
    return [Check(node, test, _inward(x, node, inside), status) for test, x, inside in sides if x != -inside]


@np.errstate(all="ignore")
def _inward(bound: float, node: Node, inside: float) -> float:
    """The nearest value of the node's dtype that lies within the bound."""
    rounded = node.dtype.type(bound)
    if float(rounded) != bound and (float(rounded) < bound) == (inside > 0):
        rounded = np.nextafter(rounded, node.dtype.type(inside))
    return float(rounded)


def _assumed_range(source: Node, program: Program, facts: FactTable) -> tuple[float, float] | None:
    while source.op in _VIEWS:
        source = source.args[0]
    if source.op == "input":
        return program.inputs[source.name].range
    return (facts[source].low, facts[source].high)


def _range_checks(node: Node, bounds: tuple[float, float] | None) -> list[Check]:
    low, high = bounds or (-math.inf, math.inf)
    if node.dtype.kind == "f":
        top, status = limits(node.dtype).max, Status.OUT_OF_RANGE if bounds else Status.UNTRUSTED
        return _within(node, max(low, -top), min(high, top), status)
    # Bounds are floats, and so is the comparison where they do not fit the dtype.
    tests = [
        apply(op, node, whole(bound) if abs(bound) < 2**63 else constant(bound, FLOAT64))
        for op, whole, bound in (("greater_equal", math.ceil, low), ("less_equal", math.floor, high))
        if bounds
    ]
    return [Check(test, Test.TRUE, status=Status.OUT_OF_RANGE) for test in tests]


def _domain_checks(node: Node, facts: FactTable) -> Iterator[Check]:
    """What keeps finite operands from giving NaN or infinity without raising a flag."""
    if node.dtype.kind != "f" or node.op == "input":
        return
    if node.op == "matmul" or (node.op == "constant" and not np.isfinite(node.value).all()):
        yield _finite(node)  # the flags of BLAS's threads cannot be read
    elif node.op in _DIVIDES:
        if node.op != "divide" or not facts[node.args[0]].least:
            yield from _nonzero(node.args[1], facts)
    elif node.op == "power":
        base, exponent = node.args[0], node.args[1].number
        if exponent is None or not float(exponent).is_integer():
            yield from _unless_known(
                base, 0.0 if facts[node.args[1]].low >= 0 else _ABOVE_ZERO, math.inf, facts
            )
        elif exponent < 0:
            yield from _nonzero(base, facts)
    elif node.args and (domain := node.operator.domain) != (-math.inf, math.inf):
        low, high = domain
        if node.op not in _DEFINED_AT_ITS_EDGES:
            low, high = math.nextafter(low, high), math.nextafter(high, low) if high < math.inf else high
        yield from _unless_known(node.args[0], low, high, facts)


def _nonzero(node: Node, facts: FactTable) -> list[Check]:
    return [] if facts[node].least else _within(apply("absolute", node), _ABOVE_ZERO, math.inf)


def _unless_known(node: Node, low: float, high: float, facts: FactTable) -> list[Check]:
    known = facts[node]
    return _within(node, low if known.low < low else -math.inf, high if known.high > high else math.inf)


def _conjuncts(conditions: Sequence[Node]) -> list[Node]:
    leaves = {node for node in walk(conditions) if node.op != "bitwise_and"}
    return [node for node in walk(conditions, stop=leaves) if node in leaves]


def _as_bounds(condition: Node) -> list[Check]:
    """A comparison of floats, as a bound on their difference, which is zero only if they are equal."""
    op = condition.op
    if op not in ("greater", "greater_equal", "less", "less_equal", "not_equal"):
        return []
    a, b = condition.args[::-1] if op.startswith("less") else condition.args
    if a.dtype.kind != "f" or any(x.number is not None and not math.isfinite(x.number) for x in (a, b)):
        return []
    gap = a if b.number == 0 else apply("negative", b) if a.number == 0 else apply("subtract", a, b)
    gap = apply("absolute", gap) if op == "not_equal" else gap
    return _within(gap, 0.0 if op in ("greater_equal", "less_equal") else _ABOVE_ZERO, math.inf)
