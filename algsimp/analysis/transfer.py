"""Transfer functions: the facts of a result over the reals, from those of its operands.

An operator needs one here only where the traits in its record say too little.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from algsimp.analysis.bounds import INF, UNKNOWN, Facts, limits, may_cancel
from algsimp.ir import shapes
from algsimp.ir.node import FLOAT64, Node
from algsimp.ir.operators import OPERATORS
from algsimp.ir.ops.record import EVEN, Operator

Transfer = Callable[..., Facts]
"""Takes the node, then the facts of each operand."""

_LARGEST_ANGLE, _ANGLE_SLACK = 1e6, 1e-9
"""Up to this angle, dividing by pi finds the peaks of a sine to within the slack."""
_BELOW_HALF_PI = 1.57
"""Safely under pi/2 in every float dtype, so that within it `cos` is positive and `tan` has no pole."""
_TAN_OCTAVES = 64
"""No float64 is closer to a multiple of pi/2 than about 2**-61."""
_DEGREE_OCTAVES = 6
"""180/pi is below 2**6."""
_LARGEST_COSH = 700
"""`math.cosh` raises a little above this."""
_LEAST_GAMMA = 0.88
"""Just below the minimum of the gamma function over positive numbers."""
_MOST_ELEMENTS, _USUAL_ELEMENTS = 2.0**48, 2**24
"""For an axis of unknown extent: all that memory can address, and what magnitudes allow for."""


def _add(node: Node, a: Facts, b: Facts) -> Facts:
    nan = a.nan or b.nan or (a.high == INF and b.low == -INF) or (a.low == -INF and b.high == INF)
    below = min(a.below or b.below, b.below or a.below)
    if node.dtype.kind in "fc" and may_cancel(a, b):
        # A sum is zero or at least half the last bit of its larger term, unless one term is zero.
        last_bit = min(a.below, b.below) + _precision(node) + 1
        never_zero = [term.below for term in (a, b) if term.least]
        below = last_bit if min(a.below, b.below) in never_zero else max(below, last_bit)
    return Facts(a.low + b.low, a.high + b.high, nan, below, max(a.above, b.above) + 1)


def _subtract(node: Node, a: Facts, b: Facts) -> Facts:
    difference = _add(node, a, b.negated())
    return difference._replace(high=0.0) if is_max_shifted(node) else difference


def is_max_shifted(node: Node) -> bool:
    """Whether it is `x - max(x)`, with the maximum lined up against `x`."""
    if node.op != "subtract":
        return False
    x, peak = node.args
    if peak.op == "clip" and peak.args[2].number == limits(x.dtype if x.dtype.kind == "f" else FLOAT64).max:
        peak = peak.args[0]
    if peak.op == "maximum":
        return x in peak.args
    return peak.op == "max" and peak.args[0] is x and (peak.attr("keepdims") or not peak.shape)


def _multiply(node: Node, a: Facts, b: Facts) -> Facts:
    if node.op == "multiply" and node.args[0] is node.args[1]:
        return _square(node, a)
    if a.low > 0 and b.low > 0:
        return Facts(a.low * b.low, a.high * b.high, a.nan or b.nan, a.below + b.below, a.above + b.above)
    corners = sorted([x * y if x and y else 0.0 for x in (a.low, a.high) for y in (b.low, b.high)])
    nan = a.nan or b.nan or (a.greatest == INF and not b.least) or (b.greatest == INF and not a.least)
    return Facts(corners[0], corners[-1], nan, a.below + b.below, a.above + b.above)


def _square(node: Node, a: Facts) -> Facts:
    return Facts(a.least * a.least, a.greatest * a.greatest, a.nan, 2 * a.below, 2 * a.above)


def _gives_only_positive_zero(operator: Operator) -> bool:
    """Whether its result is never -0.0, so that its reciprocal is never -inf."""
    return operator.image[0] == 0 and (
        operator.zeros == () or operator.parity == EVEN or operator.commutative
    )


def _reciprocal(node: Node, a: Facts) -> Facts:
    if a.least:
        return Facts(1 / a.high, 1 / a.low, a.nan, a.above, a.below)
    if _gives_only_positive_zero(node.args[-1].operator) and a.high > 0:
        return Facts(1 / a.high, INF, a.nan, a.above, a.below)
    return Facts(-INF, INF, a.nan, a.above, a.below)


def _absolute(node: Node, a: Facts) -> Facts:
    return Facts(a.least, a.greatest, a.nan, a.below, a.above)


def _raised(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        return INF


def _power(node: Node, a: Facts, b: Facts) -> Facts:
    whole = b.low == b.high and b.low.is_integer()
    fraction = b.low == b.high and not whole
    corners = [_raised(x, y) for x in (a.least, a.greatest) for y in b[:2]]
    low, high = min(corners), max(corners)
    signed = a.low < 0 or (a.low == 0 and b.low < 0)
    if signed and not fraction and not (whole and b.low % 2 == 0):
        low = -high
    reach = a.octaves * b.greatest if a.octaves and b.greatest else INF if b.greatest == INF else 0.0
    return Facts(low, high, a.nan or b.nan or (a.low < 0 and not whole), reach, reach)


def _precision(node: Node) -> float:
    """The dtype's bits of precision. Cancellation can shrink a result by this many powers of two."""
    return -math.log2(limits(node.dtype).eps)


def _from_record(node: Node, *args: Facts) -> Facts:
    """The facts that the operator's record gives, for one with no rule of its own."""
    operator, a = node.operator, args[0]
    (low, high), (start, end) = operator.image, operator.domain
    if operator.kind != "elementwise":
        return Facts(low, high)
    nan = any(arg.nan for arg in args) or a.low < start or a.high > end or operator.singular
    if operator.slope:
        with np.errstate(all="ignore"):
            ends = operator.evaluate(np.array([min(max(x, start), end) for x in a[:2]])).tolist()
        low, high = ends[:: operator.slope]
    else:
        zero_divisor = operator.divisor is not None and not args[operator.divisor].least
        nan = nan or zero_divisor or not all(arg.finite for arg in args)
    reach = max(_precision(node), *[arg.octaves for arg in args])
    return Facts(low, high, nan, INF if operator.underflows else reach, INF if operator.overflows else reach)


def _with_magnitudes(magnitudes: Callable[[Node, Facts], tuple[float, float]]) -> Transfer:
    """The record's facts for a unary operator, with closer bounds on `below` and `above`."""
    return lambda node, a: Facts(*_from_record(node, a)[:3], *magnitudes(node, a))


_root = _with_magnitudes(lambda node, a: (a.below / 2, a.above / 2))
_logarithm = _with_magnitudes(lambda node, a: (_precision(node), _precision(node)))
_angle_unit = _with_magnitudes(lambda node, a: (a.below + _DEGREE_OCTAVES, a.above + _DEGREE_OCTAVES))


def _arctan2(node: Node, a: Facts, b: Facts) -> Facts:
    return Facts(*node.operator.image, a.nan or b.nan, a.below + b.above)


def _remainder(node: Node, a: Facts, b: Facts) -> Facts:
    return Facts(min(b.low, 0.0), max(b.high, 0.0), not (a.finite and b.finite and b.least))


def _gamma(node: Node, a: Facts) -> Facts:
    return Facts(_LEAST_GAMMA, INF, a.nan) if a.low > 0 else UNKNOWN


def _gammaln(node: Node, a: Facts) -> Facts:
    return Facts(math.log(_LEAST_GAMMA), INF, a.nan) if a.low > 0 else UNKNOWN


def _wave(node: Node, a: Facts) -> Facts:
    """The facts of a sine or a cosine, from the values at the ends and at the peaks between them."""
    function, phase = (math.sin, 0.5) if node.op == "sin" else (math.cos, 0.0)
    low, high = -1.0, 1.0
    if a.greatest < _LARGEST_ANGLE:
        peaks = range(
            math.ceil(a.low / math.pi - phase - _ANGLE_SLACK),
            math.floor(a.high / math.pi - phase + _ANGLE_SLACK) + 1,
        )
        values = [function(a.low), function(a.high), *[1.0 - 2 * (k % 2) for k in peaks[:2]]]
        low, high = min(values), max(values)
    below = max(_precision(node), a.below if node.op == "sin" else 0)
    return Facts(low, high, not a.finite, below, 0.0)


def _tan(node: Node, a: Facts) -> Facts:
    ends = (
        (math.tan(a.low), math.tan(a.high))
        if a.greatest < _BELOW_HALF_PI
        else (-(2.0**_TAN_OCTAVES), 2.0**_TAN_OCTAVES)
    )
    return Facts(*ends, not a.finite, max(a.below, _TAN_OCTAVES), INF)


def _cosh(node: Node, a: Facts) -> Facts:
    return Facts(
        math.cosh(min(a.least, _LARGEST_COSH)),
        math.cosh(a.greatest) if a.greatest < _LARGEST_COSH else INF,
        a.nan,
    )


def _hypot(node: Node, a: Facts, b: Facts) -> Facts:
    ends = math.hypot(a.least, b.least), math.hypot(a.greatest, b.greatest)
    return Facts(*ends, a.nan or b.nan, max(a.below, b.below), max(a.above, b.above) + 1)


def _logaddexp(node: Node, a: Facts, b: Facts) -> Facts:
    return Facts(max(a.low, b.low), max(a.high, b.high) + 1, a.nan or b.nan)


def _summed(node: Node, a: Facts, count: float | None) -> Facts:
    """A sum of `count` such values; of any number if None."""
    most = _MOST_ELEMENTS if count is None else count
    drift = 1 + min(most * limits(node.dtype).eps, 1)
    low = a.low * most * drift if a.low < 0 else a.low * (count is not None and min(most, 1))
    high = a.high * most * drift if a.high > 0 else a.high * (count is not None and min(most, 1))
    return Facts(low, high, not a.finite, a.below, a.above + math.log2(min(max(most, 1), _USUAL_ELEMENTS)))


def reduced_count(node: Node) -> int | None:
    """How many values each result of a reduction combines, if that is known."""
    shape, axes = node.args[0].shape, node.attr("axis")
    if not shapes.has_rank(shape):
        return None
    if 0 in (extents := tuple(shape[k] for k in axes)):
        return 0
    return math.prod(map(int, extents)) if shapes.is_concrete(extents) else None


def _mean(node: Node, a: Facts) -> Facts:
    count = reduced_count(node)
    total = _summed(node, a, count)
    low, high = (-INF, INF) if total.greatest > limits(node.dtype).max else (2 * a.low, 2 * a.high)
    low, high = (a.low / 2 if a.low >= 0 else low), (a.high / 2 if a.high <= 0 else high)
    return Facts(low, high, total.nan or not count, a.below, a.above)


def _matmul(node: Node, a: Facts, b: Facts) -> Facts:
    inner = node.args[0].shape[-1]
    is_square = node.args[0] is node.args[1] and (node.op == "vecdot" or len(node.args[0].shape) == 1)
    return _summed(
        node,
        _square(node, a) if is_square else _multiply(node, a, b),
        inner if isinstance(inner, int) else None,
    )


def _einsum(node: Node, *args: Facts) -> Facts:
    sources = node.attr("subscripts").partition("->")[0].split(",")
    if len(args) == 2 and node.args[0] is node.args[1] and sources[0] == sources[1]:
        return _summed(node, _square(node, args[0]), None)
    return _summed(node, functools.reduce(functools.partial(_multiply, node), args), None)


def _either(node: Node, *args: Facts) -> Facts:
    """The facts of a value that is one of the operands."""
    low, high, nan, below, above = zip(*args, strict=True)
    return Facts(min(low), max(high), any(nan), max(below), max(above))


def _extreme(pick: Callable[[float, float], float]) -> Callable[..., Facts]:
    return lambda node, a, b: _either(node, a, b)._replace(low=pick(a.low, b.low), high=pick(a.high, b.high))


def _selected(node: Node, *args: Facts) -> Facts:
    operator = node.operator
    return _either(node, *(args if operator.variadic else [args[k] for k in operator.selects]))


def _clip(node: Node, a: Facts, low: Facts, high: Facts) -> Facts:
    return _extreme(min)(node, _extreme(max)(node, a, low), high)


RING_RULES: dict[str, Transfer] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "square": _square,
    "negative": lambda node, a: a.negated(),
    "absolute": _absolute,
}
"""These hold for integers too, as long as nothing wraps."""
FIELD_RULES: dict[str, Transfer] = RING_RULES | {
    "divide": lambda node, a, b: _multiply(node, a, _reciprocal(node, b)),
    "reciprocal": _reciprocal,
    "astype": lambda node, a: a,
    "sum": lambda node, a: _summed(node, a, reduced_count(node)),
    "mean": _mean,
    "matmul": _matmul,
    "vecdot": _matmul,
    "einsum": _einsum,
    "diag": lambda node, a: _either(node, a, Facts(0.0, 0.0, False, 0.0, 0.0)),
}
"""What these say of magnitudes holds for complex numbers too."""
_RULES: dict[str, Transfer] = FIELD_RULES | {
    "power": _power,
    "sqrt": _root,
    "cbrt": _root,
    "hypot": _hypot,
    "log": _logarithm,
    "log2": _logarithm,
    "log10": _logarithm,
    "logaddexp": _logaddexp,
    "sin": _wave,
    "cos": _wave,
    "tan": _tan,
    "cosh": _cosh,
    "arctan2": _arctan2,
    "deg2rad": _angle_unit,
    "rad2deg": _angle_unit,
    "gamma": _gamma,
    "gammaln": _gammaln,
    "remainder": _remainder,
    "maximum": _extreme(max),
    "minimum": _extreme(min),
    "clip": _clip,
    "prod": lambda node, a: Facts(0.0 if a.low >= 0 else -INF, INF),
}


@functools.lru_cache(maxsize=256)
def rule_of(operator: Operator) -> Transfer:
    """The operator's transfer function."""
    if OPERATORS.get(operator.name) is operator and operator.name in _RULES:
        return _RULES[operator.name]
    return _selected if operator.selects else _from_record
