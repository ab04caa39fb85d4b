"""Every check that a call makes before it trusts a kernel. Kernels only carry them out.

Most checks are bounds, which cost a kernel one `min` or `max` a vector and let NaN pass. Missing values are
common, so an input's NaN is refused only if it might not make the same outputs NaN in both programs.
"""

from __future__ import annotations

import enum
import functools
import itertools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from algsimp.analysis.edges import Edges
from algsimp.analysis.facts import FactTable, limits
from algsimp.analysis.missing import Reach, Routes, union
from algsimp.analysis.sums import SUMS
from algsimp.contract.guard import Guard
from algsimp.contract.sources import by_data, find_sources, is_library_call, sliced_away, viewed, witnesses
from algsimp.ir.build import apply, cast
from algsimp.ir.node import FLOAT64, Array, Node, constant, make, real_dtype, walk
from algsimp.ir.ops.record import REALS, Bounds
from algsimp.ir.program import Program

_ABOVE_ZERO = math.ulp(0.0)
_ALWAYS_FINITE = ("tan", "arctan2")
"""No float is one of their poles."""
_NEVER_MINUS_ZERO = ("absolute", "square", "exp")
"""All their zeros are 0.0."""
_KEEP_INFINITIES = (*SUMS, "multiply", "divide", "negative", "absolute", "square", "where", "sum", "mean")
"""An infinite operand, other than a divisor, gives no finite result unless `where` picks the other branch."""
_MOST_FOLLOWED = 2048
"""Hazards whose NaN is followed to the outputs, at a bit each for every node. The rest are always checked."""
_MOST_TERMS = 2.0**32
"""A bound on the length of a contraction."""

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


def guard_checks(program: Program, guard: Guard) -> Checks:
    """The checks that carry out the guard.

    With finite inputs and clear flags, an output is finite unless an operation left its domain. So the
    operands of the few that can are checked, rather than the outputs.
    """
    if not guard.checks_arrays:
        ranges = {program.input_node(name): spec.range for name, spec in program.inputs.items() if spec.range}
        return Checks(_placed(check for each in ranges.items() for check in _range_checks(*each)), ("over",))
    roots = [*program.outputs, *guard.conditions]
    sources = find_sources(walk(roots), guard.fallback.nodes())
    order, written = walk(roots, stop=sources), walk(guard.fallback.outputs, stop=sources)
    inputs = [node for node in dict.fromkeys([*order, *written]) if node in sources]
    computed = [node for node in order if node not in sources]
    facts = FactTable(program.inputs)
    products = _product_checks(computed)
    hazards = {x: own for x in computed if x not in products and (own := list(_domain_checks(x, facts)))}
    routes = _routes(inputs, hazards)
    ours, theirs = Reach(order, routes, sources, facts), Reach(written, routes, sources, facts)
    unlike = routes.lost
    for new, old in zip(program.outputs, guard.fallback.outputs, strict=True):
        unlike |= (ours.may[new] | theirs.may[old]) & ~(ours.must[new] & theirs.must[old])
    bits, harmless = routes.bits, ~routes.origins(unlike)

    def missing(among: int) -> list[Node]:
        return [apply("isnan", x) for x in inputs if bits[x] & among & harmless and x.dtype.kind == "f"]

    checks: list[Check] = []
    shown_by, unread = witnesses(computed, products), sliced_away(order, written, guard, sources)
    for same in by_data(node for node in inputs if node not in unread):
        later = [shown_by[node] for node in same if node in shown_by]
        is_covered = any(node in products for node in later)
        refuses_nan = same[0].dtype.kind == "c" or not all(bits[node] & harmless for node in same)
        bounds = _assumed_range(same[0], program, facts)
        if bounds or not (is_covered or refuses_nan):
            checks += _range_checks(same[0], bounds)
        if refuses_nan and not is_covered:
            checks += _finite(later[0] if later else same[0])
    for condition in _conjuncts(guard.conditions):
        checks += _as_bounds(condition) or [_unless(missing(ours.may[condition]), condition)]
    tested = union(ours.may[condition] for condition in guard.conditions)
    checks += _hazard_checks(hazards, program.outputs, tested, routes, ours, lambda x: missing(ours.must[x]))
    checks += _hidden_infinity_checks(computed, hazards, set(checks))
    # A fallback may reuse a shared library call, so what leads to one must be right on any data.
    reused = set(walk(filter(is_library_call, sources)))
    return Checks(_placed(checks), FLAGS, products, _operand_bounds(computed, facts, reused))


def _operand_bounds(
    nodes: Sequence[Node], facts: FactTable, unproved: Container[Node] = ()
) -> dict[Node, Bounds]:
    curves = [x for x in nodes if x.operator.rounds and x.operator.kind == "elementwise" and not x.is_complex]
    return {x: (facts[x].low, facts[x].high) for node in curves for x in node.args if x not in unproved}


def _product_checks(computed: Sequence[Node]) -> dict[Node, ProductCheck]:
    """The check of each float contraction. An underflow does no harm in one that is only returned."""
    operands = {arg for node in computed for arg in node.args}
    checks = {}
    for node in computed:
        if node.operator.kind == "contraction" and node.dtype.char in "fdFD":
            tiny, top = limits(real_dtype(node.dtype)).tiny, limits(real_dtype(node.dtype)).max
            least, share = tiny if node in operands else 0.0, 1 / len(node.args)
            checks[node] = ProductCheck((least, top), (least**share, (top / _MOST_TERMS) ** share))
    return checks


def magnitude_checks(node: Node, bounds: Bounds, allows_zero: bool) -> list[Check]:
    """One side of a `ProductCheck`. A complex number is as large as its larger part."""
    parts = [make(part, (node,)) for part in ("real", "imag")] if node.dtype.kind == "c" else [node]
    size = functools.reduce(functools.partial(apply, "maximum"), [apply("absolute", x) for x in parts])
    nonzero = apply("where", apply("equal", size, 0), 1, size) if allows_zero else size
    checks = [*_finite(node), *(_within(nonzero, bounds[0], math.inf) if bounds[0] else ())]
    return _placed(
        checks + (_within(size, -math.inf, bounds[1]) if bounds[1] < limits(size.dtype).max else [])
    )


def split_complex_checks(results: Iterable[Node], squared_magnitudes: Iterable[Node]) -> list[Check]:
    """The checks for complex arithmetic that runs on real and imaginary parts, with no special cases."""
    checks = [check for node in results for check in _finite(node)]
    for node in squared_magnitudes:
        checks += _within(node, limits(node.dtype).tiny / limits(node.dtype).eps, limits(node.dtype).max)
    return _placed(checks)


def signed_zero_checks(order: Sequence[Node]) -> list[Check]:
    """A maximum or a minimum must not be zero where its sign decides the side of a pole or a cut.

    Whether it is 0.0 or -0.0 depends on the order of the comparisons, which varies even in NumPy.
    """
    if not (extrema := list(filter(_may_pick_either_zero, order))):
        return []
    facts = FactTable({})
    is_critical = Edges(order, facts).critical_zeros.get
    return _placed(check for node in filter(is_critical, extrema) for check in _nonzero(node, facts))


def _may_pick_either_zero(node: Node) -> bool:
    if node.dtype.kind != "f":
        return False
    if node.op in ("max", "min"):
        return node.args[0].op not in _NEVER_MINUS_ZERO
    return node.op in ("fmax", "fmin") or (node.op == "clip" and any(bound.shape for bound in node.args[1:]))


def edge_checks(
    program: Program, inexact: Container[Node], facts: FactTable, *, reordered: bool, is_fallback: bool
) -> Checks:
    """The checks for a program that is right on any arrays, where `inexact` nodes may round unlike NumPy.

    A last bit can carry an operand onto a pole or over a domain's edge, where NumPy's result is finite. And
    where a sum is `reordered`, or a product is not rounded, it can overflow where NumPy's does not.
    A fallback is where infinite inputs go, so it checks for those too.
    """
    order = program.nodes()
    other_bits, other_sign = _unlike_numpy(order, inexact, facts)
    cancellations = _cancellation_hazards(filter(other_bits.__contains__, order), facts, is_fallback)
    hazards = {node: own for node, own in cancellations if own}
    for node in order:
        if node.operator.kind == "elementwise" and node.dtype.kind == "f" and not node.is_complex:
            divisor = node.operator.divisor
            operand = node.args[divisor or 0]
            if operand in (other_sign if divisor is not None or node.op == "sqrt" else other_bits) and (
                own := [*_domain_checks(node, facts)] if divisor is None else _nonzero(operand, facts)
            ):
                hazards[node] = own
    inputs = [node for node in order if node.op == "input" and node.dtype.kind == "f"]
    routes = _routes(inputs, hazards)
    reach = Reach(order, routes, (), facts)

    def excuses(output: Node) -> list[Node]:
        in_place = reach.may[output] & ~routes.lost
        return [apply("invert", apply("isfinite", x)) for x in inputs if routes.bits[x] & in_place]

    checks = _hazard_checks(hazards, program.outputs, 0, routes, reach, excuses)
    return Checks(_placed(checks), ("over",) * reordered, known=_operand_bounds(order, FactTable({})))


def _cancellation_hazards(
    inexact: Iterable[Node], facts: FactTable, with_factors: bool
) -> Iterator[tuple[Node, list[Check]]]:
    """Where the last bits of a sum that cancels would choose between NaN and an infinity.

    That is in a division by zero and, if `with_factors`, in a product with an infinity.
    """
    cancelled: set[Node] = set()
    for node in (node for node in inexact if node.dtype.kind == "f"):
        if node.op in SUMS or node.operator.combiner == "add":
            if facts[node].low < 0 < facts[node].high:
                cancelled.add(node)
        elif node.op == "divide":
            if node.args[0] in cancelled:
                cancelled.add(node)
                yield node, _nonzero(node.args[1], facts)
        elif not cancelled.isdisjoint(node.args) and (node.operator.keeps_zero or node.operator.linear_in):
            cancelled.add(node)
            if with_factors and node.op == "multiply":
                factors = [x for x in node.args if x not in cancelled and x.number is None]
                yield node, [check for factor in factors for check in _range_checks(factor, None)]


def _unlike_numpy(
    order: Sequence[Node], inexact: Container[Node], facts: FactTable
) -> tuple[set[Node], set[Node]]:
    """The nodes whose bits may differ from NumPy's, and those of them whose sign or zeros may too."""
    other_bits, other_sign = set[Node](), set[Node]()
    for node in order:
        if node in inexact or not other_bits.isdisjoint(node.args):
            other_bits.add(node)
            if node.op in ("multiply", "divide"):
                may_differ = not other_sign.isdisjoint(node.args)
            else:
                may_differ = facts[node].low <= 0 <= facts[node].high
            if may_differ:
                other_sign.add(node)
    return other_bits, other_sign


def _routes(inputs: Iterable[Node], hazards: Iterable[Node]) -> Routes:
    return Routes([*inputs, *itertools.islice(hazards, _MOST_FOLLOWED)])


def _hazard_checks(
    hazards: Mapping[Node, list[Check]],
    outputs: Sequence[Node],
    exposed: int,
    routes: Routes,
    reach: Reach,
    excuses: Callable[[Node], list[Node]],
) -> Iterator[Check]:
    """The checks of the hazards, which are the nodes that can make a NaN or an infinity from finite operands.

    One whose NaN a `where` may mask, and that is not among the `exposed` routes, is left to a test that the
    outputs are finite. That test skips the elements for which one of `excuses(output)` is true.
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
            yield from [_unless(excuses(output), apply("isfinite", output))] if is_real else _finite(output)


def _hidden_infinity_checks(
    computed: Sequence[Node], hazards: Mapping[Node, list[Check]], made: set[Check]
) -> Iterator[Check]:
    """Refuses the infinity of a masked hazard, if an operation such as `tanh` can make it finite again.

    The outputs would not show it, and `log(0)*(a + b)` may have been a NaN before it was factored.
    """
    may_vanish: set[Node] = set()
    for node in reversed(computed):
        if node.dtype.kind == "b":  # both programs compare the same values
            continue
        if node in may_vanish or node.op not in _KEEP_INFINITIES:
            may_vanish.update(node.args)
        elif node.op == "divide":
            may_vanish.add(node.args[1])
    for node, own in hazards.items():
        if node in may_vanish and node.args and node.op != "sqrt" and not made.issuperset(own):
            yield from _range_checks(node, None)


def _is_followed(node: Node) -> bool:
    """Whether `Reach` can tell where its NaN goes."""
    return node.operator.kind == "elementwise" and not node.is_complex


def _unless(excuses: Iterable[Node], truth: Node) -> Check:
    """A check that `truth` holds wherever none of the `excuses` does."""
    smallest_first = sorted(excuses, key=lambda x: len(x.shape))
    return Check(
        functools.reduce(functools.partial(apply, "bitwise_or"), [*smallest_first, truth]), Test.TRUE
    )


def _placed(checks: Iterable[Check]) -> list[Check]:
    """The distinct checks, each on a `keep` of its node, so that even one on an input belongs to a kernel."""
    return [check._replace(node=apply("keep", check.node)) for check in dict.fromkeys(checks)]


def _finite(node: Node) -> list[Check]:
    if node.dtype.kind == "c":
        return [Check(make(part, (node,)), Test.FINITE) for part in ("real", "imag")]
    return [Check(_widened(node), Test.FINITE)] if node.dtype.kind == "f" else []


def _widened(node: Node) -> Node:
    return cast(node, np.dtype(np.float32)) if node.dtype == np.float16 else node


def _within(node: Node, low: float, high: float, is_range: bool = False) -> list[Check]:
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


def _assumed_range(source: Node, program: Program, facts: FactTable) -> Bounds | None:
    """The range that the rewrites took an input, or a shared library call, to lie in."""
    source = viewed(source)
    if source.op == "input":
        return program.inputs[source.name].range
    bounds = facts[source].low, facts[source].high
    return None if bounds == REALS or source.dtype.kind == "b" else bounds


def _range_checks(node: Node, bounds: Bounds | None) -> list[Check]:
    low, high = bounds or (-math.inf, math.inf)
    if node.dtype.kind == "c":
        return []
    if node.dtype.kind == "f":
        top = limits(node.dtype).max
        return _within(node, max(low, -top), min(high, top), is_range=bool(bounds))
    # Bounds are floats, and so is the comparison where they do not fit the dtype.
    tests = [
        apply(op, node, whole(bound) if abs(bound) < 2**63 else constant(bound, FLOAT64))
        for op, whole, bound in (("greater_equal", math.ceil, low), ("less_equal", math.floor, high))
        if bounds
    ]
    return [Check(test, Test.TRUE, is_range=True) for test in tests]


def _domain_checks(node: Node, facts: FactTable) -> Iterator[Check]:
    """The checks that keep the node from making a NaN or an infinity without raising a flag."""
    operator = node.operator
    if node.dtype.kind not in "fc" or node.op == "input":
        return
    if node.op == "constant":
        yield from () if np.isfinite(node.value).all() else _finite(node)
    elif is_library_call(node):
        yield from _finite(node)
    elif node.is_complex:
        if operator.divisor is not None or operator.poles or node.op == "power":
            yield from _finite(node)
    elif operator.divisor is not None:
        # Unless it is 0/0, a plain division by zero raises a flag.
        if operator.step or (operator.divisor and not facts[node.args[0]].least):
            yield from _nonzero(node.args[operator.divisor], facts)
    elif node.op == "power":
        base, exponent = node.args[0], node.args[1].number
        if exponent is None or not float(exponent).is_integer():
            yield from _unless_known(
                base, 0.0 if facts[node.args[1]].low >= 0 else _ABOVE_ZERO, math.inf, facts
            )
        elif exponent < 0:
            yield from _nonzero(base, facts)
    elif (operator.singular and node.op not in _ALWAYS_FINITE) or (operator.special and operator.overflows):
        yield from _finite(node)  # SciPy's functions raise no flags
    elif operator.domain != REALS:
        start, end = operator.domain
        low = math.nextafter(start, end) if start in operator.poles else start
        high = math.nextafter(end, start) if end in operator.poles else end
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
