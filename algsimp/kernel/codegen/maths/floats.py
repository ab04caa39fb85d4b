"""What the float32 and float64 forms are built from. Each piece uses AVX-512 where it can."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from algsimp.ir.node import BOOL, DType
from algsimp.kernel.codegen.lanes import Value, Vec, element_type, fma, literal, where

T = TypeVar("T")


def pick(by_bits: Mapping[int, T], x: Vec) -> T:
    """The entry for the width of `x`'s dtype."""
    return by_bits[8 * x.dtype.itemsize]


def fraction_bits(x: Vec) -> int:
    return pick({32: 23, 64: 52}, x)


def bias(x: Vec) -> int:
    return pick({32: 127, 64: 1023}, x)


def at_most(x: Vec, bound: Value) -> Vec:
    """The lesser of the two. A NaN in `x` stays, as in `at_least`."""
    if isinstance(bound, Vec):
        return where(x > bound, bound, x)
    low, high = x.bounds
    return x if high <= bound else where(x > bound, bound, x).bounded(min(low, bound), bound)


def at_least(x: Vec, bound: Value) -> Vec:
    if isinstance(bound, Vec):
        return where(x < bound, bound, x)
    low, high = x.bounds
    return x if low >= bound else where(x < bound, bound, x).bounded(bound, max(high, bound))


def beyond(x: Vec, limit: float) -> Vec | None:
    """The lanes whose magnitude is above `limit`. None if there can be none."""
    low, high = x.bounds
    if low >= -limit:
        return None if high <= limit else x > limit
    return x < -limit if high <= limit else abs(x) > limit


def copysign(x: Vec, sign: Vec) -> Vec:
    return x.intrinsic("copysign", sign)


def with_sign_of(x: Vec, result: Vec) -> Vec:
    """`copysign(result, x)`, for a result that is negative only where `x` is."""
    if x.bounds[0] > 0:
        return result
    return (result.unsigned | (x.unsigned & (1 << (8 * x.dtype.itemsize - 1)))).view(x.dtype)


def sqrt(x: Vec) -> Vec:
    return x.intrinsic("sqrt")


def isnan(x: Vec) -> Vec:
    return x.ne(x)


def isinf(x: Vec) -> Vec:
    return abs(x).eq(math.inf)


def horner(x: Vec, coefficients: Sequence[Value]) -> Vec:
    """The polynomial with these coefficients, constant term first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(x, total, coefficient)
    return total


def padded_square(x: Vec) -> Vec:
    """`x*x` for a series. The padding is too small to show, and keeps tiny `x` from underflowing."""
    return fma(x, x, pick({32: 2.0**-50, 64: 2.0**-100}, x))


def exact_product(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """`a*b` and its rounding error."""
    product = a * b
    if a.emitter.target.fma:
        return product, fma(a, b, -product)
    leading = -(1 << (fraction_bits(a) // 2 + 1))
    a_high, b_high = (a.signed & leading).view(a.dtype), (b.signed & leading).view(a.dtype)
    a_low, b_low = a - a_high, b - b_high
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def nearest(x: Vec, factor: float, step: float = 1, offset: int = 0) -> tuple[Vec, Vec]:
    """`x*factor` rounded to a multiple of `step`, and an integer whose low bits are steps + `offset`."""
    shifter = (1.5 * 2 ** fraction_bits(x) + offset) * step
    shifted = fma(x, factor, shifter)
    return shifted - shifter, shifted.unsigned


def _biased(n: Vec, offset: int) -> Vec:
    return (n + ((3 << (fraction_bits(n) - 1)) + offset)).unsigned


def power_of_two(n: Vec) -> Vec:
    """`2**n`, for a whole `n` whose power is a normal number."""
    return (_biased(n, bias(n)) << fraction_bits(n)).view(n.dtype)


def has_avx512(x: Vec) -> bool:
    """Whether the target has AVX-512, and one permute of `x` reaches a table of 16."""
    return x.emitter.target.bits == 512 and x.emitter.lanes in (8, 64 // x.dtype.itemsize)


def _avx512_suffix(x: Vec) -> str:
    return f"{pick({32: 'ps', 64: 'pd'}, x)}.{8 * x.dtype.itemsize * x.emitter.lanes}"


def avx512(name: str, x: Vec, *others: Vec | str) -> Vec:
    """An unmasked instruction in the current rounding mode."""
    suffix = _avx512_suffix(x)
    unmasked: list[Vec | str] = [x.like(0), f"i{x.emitter.lanes} -1", *["i32 4"] * suffix.endswith("512")]
    return x.emitter.call(f"llvm.x86.avx512.mask.{name}.{suffix}", x.dtype, x, *others, *unmasked)


def scale(x: Vec, n: Vec) -> Vec:
    """`x * 2**n`, for whole `n` of up to twice the largest exponent. AVX-512 takes the floor of any `n`."""
    if has_avx512(x):
        return avx512("scalef", x, n)
    both = _biased(n, 2 * bias(n))
    half = both >> 1
    return x * (half << fraction_bits(x)).view(x.dtype) * ((both - half) << fraction_bits(x)).view(x.dtype)


def smallest_normal(x: Vec) -> float:
    return 2.0 ** (1 - bias(x))


def outside_normal(x: Vec) -> Vec | None:
    """The lanes that are NaN, below the normal numbers or near infinity. None if only NaN can occur."""
    low, high = smallest_normal(x), 2.0 ** (bias(x) - 1)
    return None if x.is_within(low, high / 2) else (x < low) | ~(x < high)


def split(x: Vec, low: float) -> tuple[Vec, Vec]:
    """`m` in `[low, 2*low)` and `e`, with `x = m * 2**e`. `low` is 0.75 or 1.

    `e` is -inf at zero and inf at infinity. At negative `x` and NaN, one or both are NaN.
    """
    if has_avx512(x):
        m = avx512("getmant", x, f"i32 {0b1100 if low == 1 else 0b1111}")
        e = avx512("getexp", x)
        return m, e if low == 1 else e - avx512("getexp", m)
    bits, rarely = fraction_bits(x), x.emitter.rarely
    unusual = outside_normal(x)
    normal = rarely(unusual, x, lambda: x * where(x < smallest_normal(x), x.like(2.0**bits), 1))
    below_one = int((1 - low) * 2 ** (bits + 1))
    moved = normal.unsigned + below_one
    m = ((moved & (2**bits - 1)) + ((bias(x) << bits) - below_one)).view(x.dtype)
    e = ((moved >> bits) | ((bias(x) + bits) << bits)).view(x.dtype) - (2**bits + bias(x))

    def corrected() -> Vec:
        limit = where(x.eq(0), -math.inf, where(x < 0, math.nan, x))
        return where((x > 0) & (x < math.inf), where(x < smallest_normal(x), e - bits, e), limit)

    if unusual is None:
        return fma(x, 0, m), e  # which is NaN where `x` is
    return m, rarely(unusual, e, corrected)


def has_permute(x: Vec) -> bool:
    """Whether `lookup` stays in registers."""
    return has_avx512(x) or (x.emitter.target.bits, x.emitter.lanes, x.dtype.itemsize) == (256, 8, 4)


def lookup(table: Sequence[float], index: Vec) -> Vec:
    """The entry, out of 16, that the low four bits of `index` name."""
    emitter, dtype = index.emitter, np.dtype(f"f{index.dtype.itemsize}")
    entries = [f"{element_type(dtype)} {literal(value, dtype)}" for value in table]
    if not has_permute(index):
        return _gather(f"@table.{hash((dtype.itemsize, *table)) % 2**64}", entries, index & 15, dtype)
    parts = [
        Vec(emitter, dtype, (f"<{', '.join(entries[start : start + emitter.lanes])}>",))
        for start in range(0, 16, emitter.lanes)
    ]
    if len(parts) == 1:
        return emitter.call("llvm.x86.avx512.permvar.sf.512", dtype, parts[0], index)
    if has_avx512(index):
        return emitter.call(
            f"llvm.x86.avx512.vpermi2var.{_avx512_suffix(index)}", dtype, parts[0], index, parts[1]
        )
    low, high = (emitter.call("llvm.x86.avx2.permps", dtype, part, index) for part in parts)
    return where((index << 28).signed < 0, high, low)


def _gather(name: str, entries: list[str], index: Vec, dtype: DType) -> Vec:
    emitter, element = index.emitter, element_type(dtype)
    emitter.globals[name] = f"{name} = private constant [16 x {element}] [{', '.join(entries)}]"
    places = emitter.each(dtype, f"getelementptr {element}, ptr {name}, {index.type} {{}}", index)
    places.type = f"<{emitter.lanes} x ptr>"
    gather = f"llvm.masked.gather.v{emitter.lanes}f{8 * dtype.itemsize}.v{emitter.lanes}p0"
    return emitter.call(
        gather, dtype, places, "i32 4", emitter.constant(True, BOOL), emitter.constant(0, dtype)
    )


_LANE_BY_LANE = """
define internal {vector} @{name}({vector} %usual, {mask} %mask, {parameters}) cold noinline {{
entry:
br label %test
test:
%lane = phi i32 [0, %entry], [%next, %step]
%before = phi {vector} [%usual, %entry], [%after, %step]
%wanted = extractelement {mask} %mask, i32 %lane
%set = icmp ne {flag} %wanted, 0
br i1 %set, label %call, label %step
call:
{extractions}
%value = call {element} @{function}({arguments})
%changed = insertelement {vector} %before, {element} %value, i32 %lane
br label %step
step:
%after = phi {vector} [%before, %test], [%changed, %call]
%next = add i32 %lane, 1
%more = icmp ult i32 %next, {lanes}
br i1 %more, label %test, label %done
done:
ret {vector} %after
}}"""


def libm_where(mask: Vec | None, function: str, usual: Vec, *operands: Vec) -> Vec:
    """`usual`, with the C library's `function` of the operands in the few lanes that `mask` names."""
    if mask is None:
        return usual
    emitter, element, places = usual.emitter, element_type(usual.dtype), range(len(operands))
    function += pick({32: "f", 64: ""}, usual)
    name, flag = f"{function}.lanes{emitter.lanes}", np.dtype(f"i{usual.dtype.itemsize}")
    emitter.globals[function] = (
        f"declare {element} @{function}({', '.join(element for _ in places)}) nobuiltin"
    )
    emitter.globals[name] = _LANE_BY_LANE.format(
        name=name,
        function=function,
        lanes=emitter.lanes,
        vector=usual.type,
        element=element,
        mask=emitter.type(flag),
        flag=element_type(flag),
        parameters=", ".join(f"{usual.type} %all{k}" for k in places),
        extractions="\n".join(f"%one{k} = extractelement {usual.type} %all{k}, i32 %lane" for k in places),
        arguments=", ".join(f"{element} %one{k}" for k in places),
    )
    return emitter.rarely(
        mask, usual, lambda: emitter.call(name, usual.dtype, usual, mask.convert("sext", flag), *operands)
    )
