"""`astype` between any two dtypes."""

from __future__ import annotations

import numpy as np

from algsimp.ir.node import BOOL, FLOAT64, DType
from algsimp.kernel.codegen.lanes import Vec, where

FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)


def cast(x: Vec, dtype: DType) -> Vec:
    if x.dtype == dtype:
        return x
    if x.dtype == FLOAT16:
        return cast(_from_half(x), dtype)
    if dtype == FLOAT16:
        return _to_half(_rounded_to_odd(x) if x.dtype == FLOAT64 else cast(x, FLOAT32))
    if dtype == BOOL:
        return x.ne(0)
    if x.dtype == BOOL:
        return where(x, x.emitter.constant(1, dtype), 0)
    grows = dtype.itemsize > x.dtype.itemsize
    if x.dtype.kind == "f":
        return (
            x.convert("fpext" if grows else "fptrunc", dtype) if dtype.kind == "f" else _to_integer(x, dtype)
        )
    signed = x.dtype.kind == "i"
    if dtype.kind == "f":
        return x.convert("sitofp" if signed else "uitofp", dtype)
    if dtype.itemsize == x.dtype.itemsize:
        return x.view(dtype)
    return x.convert(("sext" if signed else "zext") if grows else "trunc", dtype)


def _from_half(x: Vec) -> Vec:
    if x.number is not None:
        return x.emitter.constant(x.number, FLOAT32)
    each, half = x.emitter.each, f"<{x.emitter.lanes} x half>"
    halves = each(FLOAT16, f"bitcast {x.type} {{}} to {half}", x)
    return each(FLOAT32, f"fpext {half} {{}} to {x.emitter.type(FLOAT32)}", halves)


def _to_half(x: Vec) -> Vec:
    each, half = x.emitter.each, f"<{x.emitter.lanes} x half>"
    halves = each(FLOAT16, f"fptrunc {x.type} {{}} to {half}", x)
    return each(FLOAT16, f"bitcast {half} {{}} to {x.emitter.type(FLOAT16)}", halves)


def _rounded_to_odd(x: Vec) -> Vec:
    """A float32 that rounds to float16 as the float64 would: its last bit tells of those dropped."""
    dropped = 2**29 - 1
    bits = x.signed
    return ((bits | ((bits & dropped) + dropped)) & ~dropped).view(FLOAT64).convert("fptrunc", FLOAT32)


def _to_integer(x: Vec, dtype: DType) -> Vec:
    """C leaves values out of range undefined, so NumPy gives what the machine's instructions do."""
    size, lanes = max(dtype.itemsize, 4), x.emitter.lanes
    if x.emitter.target.arm:
        name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.v{lanes}i{8 * size}"
        wide = x.emitter.call(f"{name}.v{lanes}f{8 * x.dtype.itemsize}", np.dtype(f"{dtype.kind}{size}"), x)
        return cast(wide, dtype)
    top = 2 ** (8 * size - 1)

    def truncated(y: Vec) -> Vec:
        return where(abs(y) < top, y.convert("fptosi", np.dtype(f"i{size}")), -top)

    if dtype.kind == "u" and dtype.itemsize == size:
        return where(x >= top, truncated(x - top) ^ -top, truncated(x)).view(dtype)
    return cast(truncated(x), dtype)
