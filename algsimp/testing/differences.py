"""Describes how two sets of outputs differ, and the arguments on which they do."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from algsimp.contract.bits import same_bits
from algsimp.ir import shapes
from algsimp.ir.node import Array
from algsimp.testing.rounding import ulps_apart
from algsimp.testing.samples import Arrays

Judge = Callable[[int, Array], Array]
"""Takes an output's index and its values, and says which of them are right."""


def difference(
    wanted: Sequence[Array], got: Sequence[Array], judge: Judge, places: Sequence[str] = ()
) -> str:
    """Describes the first output that differs, or returns "". `judge` is asked about inexact dtypes."""
    if len(wanted) != len(got):
        return f"the first has {len(wanted)} outputs, and the second has {len(got)}"
    for output, (want, have) in enumerate(zip(wanted, got, strict=True)):
        place = places[output] if places else output
        if (want.dtype, want.shape) != (have.dtype, have.shape):
            return f"output {place} is {_type_of(want)} in the first, and {_type_of(have)} in the second"
        wrong = ~judge(output, have) if want.dtype.kind in "fc" else np.asarray(want != have)
        if wrong.any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            gap = f", {ulps_apart(want[at], have[at]):.4g} ULPs apart" if want.dtype.kind in "fc" else ""
            return (
                f"output {place}, {_type_of(want)}, differs in {wrong.sum()} of {wrong.size} elements\n"
                f"at {list(map(int, at))} the first gives {want[at]!s} and the second {have[at]!s}{gap}"
            )
    return ""


def describe_arrays(arrays: Arrays) -> str:
    """One line for each array, with its dtype, shape, strides and exact values."""
    lines = []
    for name, x in arrays.items():
        uniform = x.size > 1 and same_bits(np.asarray(x.flat[0]), x).all()
        values = f"all {x.flat[0]!s}" if uniform else np.array2string(x, separator=", ", floatmode="unique")
        strides = "" if x.flags.c_contiguous else f" with strides {x.strides}"
        lines.append(f"{name}: {_type_of(x)}{strides} = {values}")
    return "\n".join(lines)


def _type_of(x: Array) -> str:
    return f"{x.dtype}{shapes.describe(x.shape)}"
