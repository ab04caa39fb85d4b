"""The operators whose bits are fixed: comparison, selection, signs and bits."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from algsimp.ir.node import BOOL, INT64
from algsimp.kernel.codegen.lanes import Vec, where
from algsimp.kernel.codegen.maths import floats
from algsimp.kernel.codegen.maths.casts import cast

Unary = Callable[[Vec], Vec]
Binary = Callable[[Vec, Vec], Vec]

_WIDEST_SHIFT = 5000
"""Any larger exponent takes every float to zero or infinity as well, and might not fit an int32."""


def comparison(compare: Binary) -> Binary:
    def form(a: Vec, b: Vec) -> Vec:
        if a.dtype == b.dtype:
            return compare(a, b)
        # int64 against uint64: a negative value is below them all.
        zero, one = a.emitter.constant(0, INT64), a.emitter.constant(1, INT64)
        negative, below = (a < 0, compare(zero, one)) if a.dtype == INT64 else (b < 0, compare(one, zero))
        return where(negative, below, compare(a.unsigned, b.unsigned))

    return form


def float_test(test: Unary, on_integers: bool) -> Unary:
    return lambda x: test(x) if x.dtype.kind == "f" else x.emitter.constant(on_integers, BOOL)


def rounding(intrinsic: str) -> Unary:
    return lambda x: x.intrinsic(intrinsic) if x.dtype.kind == "f" else x


def rescaling(ufunc: np.ufunc) -> Unary:
    return lambda x: x * ufunc(x.dtype.type(1))


def absolute(x: Vec) -> Vec:
    return abs(x) if x.dtype.kind in "if" else x


def sign(x: Vec) -> Vec:
    return where(x > 0, 1, where(x < 0, -1, where(x.eq(0), 0, x)))


def heaviside(x: Vec, at_zero: Vec) -> Vec:
    return where(x > 0, 1, where(x < 0, 0, where(x.eq(0), at_zero, x)))


def nextafter(x: Vec, towards: Vec) -> Vec:
    stepped = x.signed + where((x < towards) ^ (x < 0), x.signed.like(1), -1)
    smallest = floats.copysign(x.signed.like(1).view(x.dtype), towards)
    moved = where(x.eq(towards), towards, where(x.eq(0), smallest, stepped.view(x.dtype)))
    return where(floats.isnan(x) | floats.isnan(towards), math.nan, moved)


def ldexp(x: Vec, n: Vec) -> Vec:
    n = cast(n.intrinsic("smax", -_WIDEST_SHIFT).intrinsic("smin", _WIDEST_SHIFT), np.dtype(np.int32))
    lanes = x.emitter.lanes
    return x.emitter.call(f"llvm.ldexp.v{lanes}f{8 * x.dtype.itemsize}.v{lanes}i32", x.dtype, x, n)


def left_shift(x: Vec, count: Vec) -> Vec:
    return where(count.unsigned < 8 * x.dtype.itemsize, x << count, 0)


def right_shift(x: Vec, count: Vec) -> Vec:
    bits = 8 * x.dtype.itemsize
    if x.dtype.kind == "i":
        return x >> count.intrinsic("umin", bits - 1)
    return where(count < bits, x >> count, 0)


def bitwise_count(x: Vec) -> Vec:
    return cast(absolute(x).intrinsic("ctpop"), np.dtype(np.uint8))


def _choose(first: Vec, second: Vec, beats: Binary) -> Vec:
    """`first`, unless `second` beats it or is NaN."""
    winner = where(beats(second, first), second, first)
    if first.dtype.kind != "f" or (second.number is not None and not math.isnan(second.number)):
        return winner
    return where(floats.isnan(second), second, winner)


def extreme(name: str, beats: Binary, left_wins_ties: bool = False) -> Binary:
    """`maximum` or `minimum`. Between 0.0 and -0.0, NumPy gives what the machine's instruction does."""

    def form(a: Vec, b: Vec) -> Vec:
        if left_wins_ties or b.number:
            return _choose(a, b, beats)
        return a.intrinsic(name, b) if a.emitter.target.arm and a.dtype.kind == "f" else _choose(b, a, beats)

    return form


def ignoring_nan(beats: Binary) -> Binary:
    """`fmax` or `fmin`."""
    return lambda a, b: where(beats(b, a) | floats.isnan(a), b, a)


def clip(x: Vec, low: Vec, high: Vec, bounds_win_ties: bool = False) -> Vec:
    if bounds_win_ties:
        return _choose(high, _choose(low, x, Vec.__gt__), Vec.__lt__)
    return _choose(_choose(x, low, Vec.__gt__), high, Vec.__lt__)
