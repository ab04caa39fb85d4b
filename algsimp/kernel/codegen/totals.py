"""The arithmetic of reductions on vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from algsimp.ir.node import BOOL
from algsimp.kernel.codegen import maths
from algsimp.kernel.codegen.access import shuffle
from algsimp.kernel.codegen.lanes import Emitter, Vec, where
from algsimp.kernel.schedule.graph import Value

Carried = list[Vec]
"""What one iteration of a loop passes to the next."""


def combine(reduction: Value, a: Vec, b: Vec) -> Vec:
    """One step of the reduction."""
    op = reduction.node.operator.combiner
    if reduction.dtype == BOOL:
        return a | b if op == "maximum" else a & b
    return maths.apply(op, a, b)


def is_inexact_sum(reduction: Value) -> bool:
    return reduction.node.operator.combiner == "add" and reduction.dtype.kind == "f"


def identity(reduction: Value) -> float:
    """The value that the reduction starts from."""
    op, dtype = reduction.node.op, reduction.dtype
    if op not in ("max", "min"):
        return op == "prod"
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if op == "max" else np.iinfo(dtype).max
    return op == "min" if dtype.kind == "b" else -math.inf if op == "max" else math.inf


def fold_registers(reduction: Value, x: Vec) -> Vec:
    """Reduces the registers of `x` to one."""
    while half := len(x.registers) // 2:
        low, high = (Vec(x.emitter, x.dtype, part) for part in (x.registers[:half], x.registers[half:]))
        x = combine(reduction, low, high)
    return x


def fold_lanes(reduction: Value, x: Vec) -> Vec:
    """Reduces the lanes of `x`, and leaves the result in each."""
    e, distance = x.emitter, x.emitter.lanes
    while distance := distance // 2:
        swapped = shuffle(e, x.type, x.registers[0], "poison", [k ^ distance for k in range(e.lanes)])
        x = combine(reduction, x, Vec(e, x.dtype, (swapped,)))
    return x


class Totals:
    """Running reductions. A compensated sum also carries the rounding errors of its additions."""

    def __init__(self, e: Emitter, reductions: Sequence[Value], compensated: bool) -> None:
        self._e, self._reductions = e, reductions
        self._compensated = [k for k, value in enumerate(reductions) if compensated and is_inexact_sum(value)]

    def start(self, ways: int) -> Carried:
        values = [*self._reductions, *[self._reductions[k] for k in self._compensated]]
        constants = [self._e.constant(identity(value), value.dtype) for value in values]
        return [Vec(self._e, x.dtype, x.registers * ways) for x in constants]

    def add(self, carried: Carried, terms: Sequence[Vec]) -> Carried:
        sums = list(map(combine, self._reductions, carried, terms))
        errors = []
        for k, error in zip(self._compensated, carried[len(sums) :], strict=True):
            added = sums[k] - carried[k]
            errors.append(error + ((carried[k] - (sums[k] - added)) + (terms[k] - added)))
        return sums + errors

    def finish(self, carried: Carried) -> Carried:
        results = carried[: len(self._reductions)]
        for k, error in zip(self._compensated, carried[len(results) :], strict=True):
            results[k] = where(error.eq(error), results[k] + error, results[k])  # NaN once a sum is infinite
        return results
