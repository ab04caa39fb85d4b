"""`//`, `%` and `fmod`, with NumPy's bits. No divisor traps."""

from __future__ import annotations

from algsimp.ir.node import FLOAT64
from algsimp.kernel.codegen.lanes import Vec, fma, where
from algsimp.kernel.codegen.maths.casts import FLOAT32, cast
from algsimp.kernel.codegen.maths.floats import copysign, fraction_bits, isinf, libm_where


def _truncated_quotient(a: Vec, b: Vec) -> Vec:
    """Integer division toward zero. A zero divisor gives 0, and the lowest integer over -1 wraps."""
    signed = a.dtype.kind == "i"
    opcode = "sdiv" if signed else "udiv"
    if b.number is not None and b.number > 0:
        return a.binary(opcode, b)
    divisor = where(b.eq(0) | b.eq(-1) if signed else b.eq(0), 1, b)
    if a.dtype.itemsize == 8:
        quotient = a.binary(opcode, divisor)
    else:
        # No machine divides vectors of integers, and a float twice as wide is exact enough.
        wide = FLOAT64 if a.dtype.itemsize == 4 else FLOAT32
        quotient = (cast(a, wide) / cast(divisor, wide)).convert("fptosi" if signed else "fptoui", a.dtype)
    return where(b.eq(0), 0, where(b.eq(-1), -a, quotient) if signed else quotient)


def fmod(a: Vec, b: Vec) -> Vec:
    if a.dtype.kind != "f":
        return where(b.eq(0), 0, a - _truncated_quotient(a, b) * b)
    if not a.emitter.target.fma:
        return a.binary("frem", b)
    # The rounded quotient is at most one too large, and the remainder is exact either way.
    quotient = (abs(a) / abs(b)).intrinsic("trunc")
    left = fma(-quotient, abs(b), abs(a))
    left = copysign(where(left < 0, left + abs(b), left), a)
    return libm_where((quotient > 2.0 ** fraction_bits(a)) | isinf(b), "fmod", left, a, b)


def _overshoots(left: Vec, b: Vec) -> Vec:
    """Where truncation is one above the floor."""
    return left.ne(0) & ((left < 0) ^ (b < 0))


def remainder(a: Vec, b: Vec) -> Vec:
    left = fmod(a, b)
    if a.dtype.kind == "u":
        return left
    left += where(_overshoots(left, b), b, 0)
    return copysign(left, b) if a.dtype.kind == "f" else left


def floor_divide(a: Vec, b: Vec) -> Vec:
    if a.dtype.kind == "u":
        return _truncated_quotient(a, b)
    left = fmod(a, b)
    quotient = (a - left) / b if a.dtype.kind == "f" else _truncated_quotient(a, b)
    quotient = where(_overshoots(left, b), quotient - 1, quotient)
    if a.dtype.kind == "i":
        return quotient
    floor, plain = quotient.intrinsic("floor"), a / b
    whole = where(quotient - floor > 0.5, floor + 1, floor)
    return where(b.eq(0), plain, where(quotient.eq(0), copysign(a.like(0), plain), whole))
