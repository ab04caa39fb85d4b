"""The checks that carry out a guard.

Missing values are common, so an input's NaN is refused only if it might not make the same outputs NaN in
both programs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from algsimp.analysis.facts import FactTable, limits
from algsimp.analysis.missing import Reach, union
from algsimp.analysis.sums import SUMS
from algsimp.contract.checks.check import (
    ABOVE_ZERO,
    FLAGS,
    Check,
    Checks,
    ProductCheck,
    finite,
    placed,
    range_checks,
    unless,
    within,
)
from algsimp.contract.checks.hazards import domain_checks, hazard_checks, operand_bounds, routes_from
from algsimp.contract.guard import Guard
from algsimp.contract.sources import by_data, find_sources, is_library_call, sliced_away, viewed, witnesses
from algsimp.ir.build import apply
from algsimp.ir.node import Node, real_dtype, walk
from algsimp.ir.ops.record import REALS, Bounds
from algsimp.ir.program import Program

_KEEP_INFINITIES = (*SUMS, "multiply", "divide", "negative", "absolute", "square", "where", "sum", "mean")
"""An infinite operand, other than a divisor, gives no finite result unless `where` picks the other branch."""
_MOST_TERMS = 2.0**32
"""A bound on the length of a contraction."""


def guard_checks(program: Program, guard: Guard) -> Checks:
    """The checks that carry out the guard.

    With finite inputs and clear flags, an output is finite unless an operation left its domain. So the
    operands of the few that can are checked, rather than the outputs.
    """
    if not guard.checks_arrays:
        ranges = {program.input_node(name): spec.range for name, spec in program.inputs.items() if spec.range}
        return Checks(placed(check for each in ranges.items() for check in range_checks(*each)), ("over",))
    roots = [*program.outputs, *guard.conditions]
    sources = find_sources(walk(roots), guard.fallback.nodes())
    order, written = walk(roots, stop=sources), walk(guard.fallback.outputs, stop=sources)
    inputs = [node for node in dict.fromkeys([*order, *written]) if node in sources]
    computed = [node for node in order if node not in sources]
    facts = FactTable(program.inputs)
    products = _product_checks(computed)
    hazards = {x: own for x in computed if x not in products and (own := list(domain_checks(x, facts)))}
    routes = routes_from(inputs, hazards)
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
            checks += range_checks(same[0], bounds)
        if refuses_nan and not is_covered:
            checks += finite(later[0] if later else same[0])
    for condition in _conjuncts(guard.conditions):
        checks += _as_bounds(condition) or [unless(missing(ours.may[condition]), condition)]
    tested = union(ours.may[condition] for condition in guard.conditions)
    checks += hazard_checks(hazards, program.outputs, tested, routes, ours, lambda x: missing(ours.must[x]))
    checks += _hidden_infinity_checks(computed, hazards, set(checks))
    # A fallback may reuse a shared library call, so what leads to one must be right on any data.
    reused = set(walk(filter(is_library_call, sources)))
    return Checks(placed(checks), FLAGS, products, operand_bounds(computed, facts, reused))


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
            yield from range_checks(node, None)


def _assumed_range(source: Node, program: Program, facts: FactTable) -> Bounds | None:
    """The range that the rewrites took an input, or a shared library call, to lie in."""
    source = viewed(source)
    if source.op == "input":
        return program.inputs[source.name].range
    bounds = facts[source].low, facts[source].high
    return None if bounds == REALS or source.dtype.kind == "b" else bounds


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
    return within(gap, 0.0 if op in ("greater_equal", "less_equal") else ABOVE_ZERO, math.inf)
