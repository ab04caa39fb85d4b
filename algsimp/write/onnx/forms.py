"""NumPy's operators that ONNX lacks, or lacks for some dtypes, where the record's `expansion` will not do."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import numpy as np

from algsimp.ir.node import FLOAT64, DType
from algsimp.write.onnx.coefficients import ERFC, ERFC_CENTRE
from algsimp.write.onnx.terms import FLOAT32, UINT64, Form, Term, emit, f

_TINY, _HUGE = 1e-18, 1e9
"""Beside 1, the first is lost in float64, and so is the square of the second's reciprocal."""
_NEAR_ZERO = 0.7
"""About log(2). Beyond it, exp(x) - 1 loses no digits."""
_ONE_SIDED = 20
"""Beyond it, exp(-x) is lost beside exp(x)."""
_FLAT_ARCTAN = 1e30
"""arctan is pi/2 from well below here, and float32 still holds it."""
_ERFC_END = 30
"""erfc is zero from here in every dtype."""
_ERF_TERMS = 18
"""Of Taylor's series, for float64 up to 1."""
_WIDEST_SCALING = 3000
"""More powers of two than lie between the smallest and the largest float64."""
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
"""They add up to pi/2. The first two have at most 33 bits, so their small multiples are exact."""


def _copysign(x: Term, y: Term) -> Term:
    # A product keeps the sign of zero, which ONNX Runtime's Where does not.
    return abs(x) * (1 - 2 * f.signbit(y).astype(x.dtype))


def _log(x: Term, base: int) -> Term:
    """A logarithm that is exact at the base's powers, where a floor or a ceiling would show an error."""
    quotient = f.log(x) / math.log(base)
    nearest = f.rint(quotient)
    is_near = abs(quotient - nearest) < 4 * float(np.finfo(x.dtype).eps) * abs(
        nearest
    )  # subnormals are coarse
    return f.where(f.equal(f.power(base, nearest), x) & is_near, nearest, quotient)


def _log1p(x: Term) -> Term:
    u = 1 + x  # the quotient below corrects for this rounding
    return f.where(f.equal(u, 1) | f.equal(u, math.inf), x, f.log(u) * (x / (u - 1)))


def _expm1(x: Term) -> Term:
    half = f.tanh(x * 0.5)
    return f.where(abs(x) < _TINY, x, f.where(abs(x) < _NEAR_ZERO, 2 * half / (1 - half), f.exp(x) - 1))


def _logaddexp(x: Term, y: Term, unit: float = 1) -> Term:
    gap = f.where(f.equal(x, y), 0, abs(x - y))  # equal infinities have no difference
    if unit != 1:
        return f.maximum(x, y) + f.log1p(f.exp2(-gap)) / unit
    return f.maximum(x, y) + (f.log1p(f.exp(-gap)) if x.dtype == FLOAT64 else emit("Softplus", -gap))


def _sin_or_cos(x: Term, is_sine: bool) -> Term:
    """The runtime's float64 Sin and Cos give 0 at the float nearest to a root, which may be a pole's."""
    quarter_turns = f.rint(x * (2 / math.pi))
    rest = functools.reduce(lambda rest, part: rest - quarter_turns * part, _HALF_PI, x)
    sin, cos = emit("Sin", x), emit("Cos", x)
    value, slope = (sin, cos) if is_sine else (cos, -sin)
    return f.where(f.equal(value, 0) & (quarter_turns * quarter_turns > 0), slope * rest, value)


def _cbrt(x: Term) -> Term:
    root = f.copysign(f.power(abs(x), 1 / 3), x)
    refined = root - (root - x / (root * root)) / 3  # 1/3 is rounded
    return f.where(f.isfinite(refined), refined, root)


def _hypot(x: Term, y: Term) -> Term:
    large, small = f.maximum(abs(x), abs(y)), f.minimum(abs(x), abs(y))
    ratio = small / f.where(f.equal(large, 0), 1, large)
    return f.where(f.isinf(x) | f.isinf(y), math.inf, large * f.sqrt(1 + ratio * ratio))


def _arctan(x: Term) -> Term:
    """The float64 arctangent, from the float32 one and one correction whose error is cubic."""
    x = f.clip(x, -_FLAT_ARCTAN, _FLAT_ARCTAN)
    guess = f.arctan(x.astype(FLOAT32)).astype(x.dtype)
    sin, cos = emit("Sin", guess), emit("Cos", guess)
    return guess - (sin - x * cos) / (cos + x * sin)


def _arctan2(y: Term, x: Term) -> Term:
    slope = f.where(f.equal(y, 0) & f.equal(x, 0), 0, f.where(f.isinf(y) & f.isinf(x), 1, abs(y / x)))
    angle = f.arctan(slope)
    return f.copysign(f.where(f.signbit(x), math.pi - angle, angle), y)


def _half_exp(x: Term) -> Term:
    root = f.exp(abs(x) * 0.5)  # exp itself overflows too early
    return root * 0.5 * root


def _sinh(x: Term) -> Term:
    grown = f.expm1(abs(x))
    return f.copysign(f.where(abs(x) < _ONE_SIDED, 0.5 * (grown + grown / (grown + 1)), _half_exp(x)), x)


def _cosh(x: Term) -> Term:
    half = _half_exp(x)
    return half + 0.25 / half


def _arcsinh(x: Term) -> Term:
    size = abs(x)
    near = f.log1p(size + x * x / (1 + f.sqrt(1 + x * x)))
    return f.copysign(f.where(size < _HUGE, near, f.log(size) + math.log(2)), x)


def _arccosh(x: Term) -> Term:
    return f.where(x < _HUGE, f.log1p((x - 1) + f.sqrt(x - 1) * f.sqrt(x + 1)), f.log(x) + math.log(2))


def _horner(x: Term, highest_first: Iterable[float]) -> Term:
    first, second, *rest = map(float, highest_first)
    return functools.reduce(lambda total, coefficient: total * x + coefficient, rest, x * first + second)


def _erfc(x: Term) -> Term:
    size = f.minimum(abs(x), _ERFC_END)
    coarse = f.floor(size * 64) / 64  # its square is exact
    decay = f.exp(coarse * -coarse) * f.exp((coarse - size) * (coarse + size))
    shifted = size + ERFC_CENTRE
    tail = _horner((size - ERFC_CENTRE) / shifted, ERFC[x.dtype.itemsize]) / shifted * decay
    return f.where(x < 0, 2 - tail, tail)


def _erf(x: Term) -> Term:
    series = [
        2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(_ERF_TERMS)
    ]
    return f.where(abs(x) < 1, x * _horner(x * x, series[::-1]), f.copysign(1 - f.erfc(abs(x)), x))


def _wraps(rest: Term, y: Term) -> Term:
    """Where a truncated remainder's sign differs from the divisor's, so that flooring must correct it."""
    return ((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))


def _remainder(x: Term, y: Term) -> Term:
    rest = f.fmod(x, y)
    return f.where(_wraps(rest, y), rest + y, rest)


def _float_remainder(x: Term, y: Term) -> Term:
    return f.copysign(_remainder(x, y), y)  # for a zero


def _floor_divide(x: Term, y: Term) -> Term:
    rest = f.fmod(x, y)
    quotient = (x - rest) / y - _wraps(rest, y).astype(x.dtype)
    whole = f.floor(quotient)
    nearest = whole + (quotient - whole > 0.5).astype(x.dtype)
    return f.where(f.equal(y, 0), x / y, f.copysign(nearest, x / y))


def _safe_divisor(y: Term) -> Term:
    """1 in place of the divisors that can trap."""
    return f.where(f.equal(y, 0) | f.equal(y, -1) if y.dtype.kind == "i" else f.equal(y, 0), 1, y)


def _integer_fmod(x: Term, y: Term) -> Term:
    y = _safe_divisor(y)
    return x - emit("Div", x, y) * y


def _integer_floor_divide(x: Term, y: Term) -> Term:
    divisor = _safe_divisor(y)
    quotient = emit("Div", x, divisor)
    quotient = quotient - _wraps(x - quotient * divisor, divisor).astype(x.dtype)
    return f.where(f.equal(divisor, y), quotient, x * y)


def _integer_power(x: Term, exponent: Term) -> Term:
    """An integer power by repeated squaring, since ONNX Runtime's Pow goes through float64."""
    known = None if exponent.number is None else int(exponent.number)
    result = x * 0 + 1
    for bit in range(np.iinfo(x.dtype).max.bit_length() if known is None else known.bit_length()):
        x = x * x if bit else x
        if known is None:
            result = result * f.where(f.equal(exponent & (1 << bit), 0), 1, x)
        elif known >> bit & 1:
            result = result * x
    return result


def _shift(x: Term, count: Term, direction: str) -> Term:
    count = count.astype(UINT64)
    shifted = emit("BitShift", x.astype(UINT64), count & 63, direction=direction)
    return (shifted * (count < 64).astype(UINT64)).astype(x.dtype)


def _right_shift(x: Term, count: Term) -> Term:
    sign = -(x < 0).astype(x.dtype)
    return _shift(x ^ sign, count, "RIGHT") ^ sign


def _bitwise_count(x: Term) -> Term:
    bits = f.where(x < 0, 0 - x.astype(UINT64), x.astype(UINT64))
    for width in (1, 2, 4, 8, 16, 32):
        mask = (2**64 - 1) // (2**width + 1)
        moved = emit("BitShift", bits, x.writer.constant(width, UINT64), direction="RIGHT")
        bits = (bits & mask) + (moved & mask)
    return bits


def _ldexp(x: Term, exponent: Term) -> Term:
    total = f.clip(exponent.astype(FLOAT64), -_WIDEST_SCALING, _WIDEST_SCALING)
    third = f.trunc(total / 3)  # a power of two for the whole exponent may not exist
    return x.astype(FLOAT64) * f.exp2(third) * f.exp2(third) * f.exp2(total - 2 * third)


def _same(x: Term) -> Term:
    return x


_ANY: dict[str, Form] = {
    "not_equal": lambda x, y: ~f.equal(x, y),
    "less_equal": lambda x, y: (x < y) | f.equal(x, y),
    "greater_equal": lambda x, y: (x > y) | f.equal(x, y),
}
_FLOAT: dict[str, Form] = {
    "cbrt": _cbrt,
    "hypot": _hypot,
    "expm1": _expm1,
    "log2": lambda x: _log(x, 2),
    "log10": lambda x: _log(x, 10),
    "log1p": _log1p,
    "logaddexp": _logaddexp,
    "logaddexp2": lambda x, y: _logaddexp(x, y, math.log(2)),
    "arctan": _arctan,
    "arctan2": _arctan2,
    "sinh": _sinh,
    "cosh": _cosh,
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "erf": _erf,
    "erfc": _erfc,
    "floor_divide": _floor_divide,
    "remainder": _float_remainder,
    "fmod": lambda x, y: emit("Mod", x, y, fmod=1),
    "signbit": lambda x: (x < 0) | (1 / x < 0),
    "copysign": _copysign,
    "ldexp": _ldexp,
}
_WHOLE: dict[str, Form] = {
    **dict.fromkeys(("floor", "ceil", "trunc"), _same),
    "isnan": lambda x: ~f.equal(x, x),
    "isinf": lambda x: ~f.equal(x, x),
    "isfinite": lambda x: f.equal(x, x),
}
_INTEGER: dict[str, Form] = {
    "negative": lambda x: 0 - x,
    "reciprocal": lambda x: f.where(f.equal(abs(x), 1), x, 0),
    "power": _integer_power,
    "floor_divide": _integer_floor_divide,
    "remainder": _remainder,
    "fmod": _integer_fmod,
    "bitwise_and": functools.partial(emit, "BitwiseAnd"),
    "bitwise_or": functools.partial(emit, "BitwiseOr"),
    "bitwise_xor": functools.partial(emit, "BitwiseXor"),
    "invert": functools.partial(emit, "BitwiseNot"),
    "left_shift": lambda x, count: _shift(x, count, "LEFT"),
    "right_shift": _right_shift,
    "bitwise_count": _bitwise_count,
    "fmax": f.maximum,
    "fmin": f.minimum,
}
_BOOLEAN: dict[str, Form] = {
    "absolute": _same,
    "bitwise_and": functools.partial(emit, "And"),
    "bitwise_or": functools.partial(emit, "Or"),
    "bitwise_xor": functools.partial(emit, "Xor"),
    "invert": functools.partial(emit, "Not"),
    "fmax": f.bitwise_or,
    "fmin": f.bitwise_and,
}
_FORMS = {"f": _ANY | _FLOAT, "b": _ANY | _WHOLE | _BOOLEAN} | dict.fromkeys("iu", _ANY | _WHOLE | _INTEGER)


def correction_of(op: str, dtype: DType) -> Form | None:
    """The form of an operator that ONNX Runtime has, but computes with too few digits near zero."""
    if op == "sigmoid":
        return lambda x: 1 / (1 + f.exp(-x))
    if op in ("sin", "cos") and dtype == FLOAT64:
        return functools.partial(_sin_or_cos, is_sine=op == "sin")
    return None


def form_of(op: str, dtype: DType) -> Form | None:
    """The form of an operator for where ONNX or its runtime lacks it."""
    if op == "arctan" and dtype != FLOAT64:
        return None  # its form starts from the single-precision operator
    return _FORMS[dtype.kind].get(op)
