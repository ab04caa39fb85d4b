"""Saves calls of `power` and `expm1`, of which a value and its gradient often need related ones.

The search cannot make these changes, since each needs a branch to hold for every operand. On a CPU, the
compilers' `power` takes several times as long as `exp`, and their `expm1` twice as long.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable

from algsimp.analysis.facts import FactTable, limits
from algsimp.answer import Answer
from algsimp.compat.compilers.lowered import FLOATS, integer_power
from algsimp.contract.protect import fixed_nodes
from algsimp.ir.build import apply
from algsimp.ir.node import Node, constant, transform, walk
from algsimp.rewrite.cost import kernel_cost, total_cost

SHARING = "share_exponentials"
"""The step that these changes count as, in reports and in `rules=`."""
_SERIES_BELOW = 0.125
"""From this size of `x` on, `exp(x) - 1` loses at most three bits."""
_SERIES_TERMS = {4: 5, 8: 10}
"""How many terms of the series of `expm1` give full precision below that, by the bytes in a float."""
_LARGEST_HALF_INTEGER = 16
"""A higher power stays a call, which rounds once."""


def with_shared_calls(answer: Answer) -> Answer:
    """The answer with fewer calls, or the same object. What could cross a pole keeps its rounding."""
    old, order = answer.program.outputs, answer.program.nodes()
    exponents = {node.args[0] for node in order if node.op == "exp"}
    calls = [x for x in order if x.op == "power" or (x.op == "expm1" and x.args[0] in exponents)]
    fixed = set(walk(fixed_nodes(old, FactTable(answer.program.inputs)))) if calls else set()
    calls = [x for x in calls if x.dtype in FLOATS and x not in fixed]
    single = {x for x in calls if x.op == "expm1" or _is_half_integer(x.args[1])}
    uppers = _power_pairs(x for x in calls if x not in single)
    paired = set(uppers.values())

    def rewritten(node: Node, args: tuple[Node, ...]) -> Node:
        if node in single:
            return _expm1(*args) if node.op == "expm1" else _half_integer_power(args[0], args[1].number)
        if node in uppers:
            return _both_powers(args[0], args[1].args[0] if args[1].args else uppers[node].args[1])[1]
        return _both_powers(*args)[0] if node in paired else node.with_args(args)

    if not (single or uppers):
        return answer
    new = transform(old, rewritten)
    cost = answer.cost_after + total_cost(new, kernel_cost) - total_cost(old, kernel_cost)
    used = tuple(dict.fromkeys((*answer.rules_used, SHARING)))
    return dataclasses.replace(
        answer, program=answer.program.with_outputs(new), cost_after=cost, rules_used=used
    )


def _is_half_integer(exponent: Node) -> bool:
    number = exponent.number
    return number is not None and abs(number) < _LARGEST_HALF_INTEGER and number % 1 == 0.5


def _half_integer_power(x: Node, exponent: float) -> Node:
    """By products and a root, with the values that `power` has at -0 and -inf."""
    x = apply("where", apply("equal", x, -math.inf), math.inf, x)
    root, whole = apply("sqrt", x), int(abs(exponent))
    power = apply("absolute", apply("multiply", integer_power(x, whole), root) if whole else root)
    return power if exponent > 0 else apply("reciprocal", power)


def _power_pairs(powers: Iterable[Node]) -> dict[Node, Node]:
    """Maps each `x**(y - 1)` to its `x**y`. No power is in two pairs."""
    by_base = collections.defaultdict(list)
    for power in powers:
        by_base[power.args[0]].append(power)
    uppers, taken = {}, set[Node]()
    for group in by_base.values():
        for lower, upper in itertools.permutations(group, 2):
            if _is_one_less(lower.args[1], upper.args[1]) and taken.isdisjoint((lower, upper)):
                uppers[lower] = upper
                taken.update((lower, upper))
    return uppers


def _is_one_less(lower: Node, upper: Node) -> bool:
    if lower.number is None or upper.number is None:
        return lower.op == "subtract" and lower.args == (upper, constant(1, upper.dtype))
    is_whole = 0 in (lower.number % 1, upper.number % 1)  # then a rounding would matter to negative bases
    slack = 0 if is_whole else limits(upper.dtype).eps * max(1, abs(upper.number))
    return bool(abs(upper.number - 1 - lower.number) <= slack)


def _both_powers(x: Node, y: Node) -> tuple[Node, Node]:
    """`x**y` and `x**(y - 1)`, from the one of them that cannot leave the range before the other does."""
    is_low, size = apply("less", y, 1), apply("absolute", x)
    power = apply("power", x, apply("where", is_low, y, apply("subtract", y, 1)))
    # The two differ in sign only if one exponent is odd. No float beyond 2/eps is.
    is_whole = apply("equal", apply("floor", y), y)
    has_odd = apply("bitwise_and", is_whole, apply("less", apply("absolute", y), 2 / limits(y.dtype).eps))
    ratio = apply("where", has_odd, x, size)
    above, below = apply("multiply", power, ratio), apply("divide", power, ratio)
    at_ends = apply("reciprocal", apply("add", power, size))  # in place of 0/0 and inf/inf
    below = apply("where", apply("isnan", below), at_ends, below)
    return apply("where", is_low, power, above), apply("where", is_low, below, power)


def _expm1(x: Node) -> Node:
    """The series near zero, and `exp(x) - 1` elsewhere."""
    is_small = apply("less", apply("absolute", x), _SERIES_BELOW)
    small = apply("where", is_small, x, 0)  # an overflow in the unused branch would spoil a derivative
    series = constant(0, x.dtype)
    for k in range(_SERIES_TERMS[x.dtype.itemsize], 0, -1):
        series = apply("multiply", small, apply("add", series, 1 / math.factorial(k)))
    return apply("where", is_small, series, apply("subtract", apply("exp", x), 1))
