"""`jit` on code as people write it, with checks, masks, side effects and loops, and on functions of SciPy."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable, Iterator

import numpy as np

import algsimp
from algsimp.ir.node import Array
from bench.measure import Row, faults, race, seconds
from bench.programs.suite import Suite
from bench.tables import Table

_SIZES = (1_000, 20_000, 500_000)
_SETTLING_CALLS = 10
"""Enough for `jit` to have chosen between lazy and plain calls."""


def real_code(suite: Suite) -> Iterator[Table]:
    """`jit` beside the plain call, on code that is more than a formula."""
    rows = [_row(name, function) for name, function in suite.functions.items()]
    means = {key: statistics.geometric_mean(row[key] for row in rows) for key in map(_heading, _SIZES)}
    yield Table(
        "How many times faster `jit` runs than the plain call",
        [*rows, {"function": "geometric mean", **means}],
    )


def _heading(size: int) -> str:
    return f"{size:,} elements"


def _row(name: str, function: Callable[[Array], object]) -> Row:
    row: Row = {"function": name}
    for size in _SIZES:
        x, jitted = np.random.default_rng(0).uniform(0.5, 3, size), algsimp.jit(function)
        row.setdefault("first call", seconds(functools.partial(jitted, x)))
        for _ in range(_SETTLING_CALLS):
            result = jitted(x)
        if not np.allclose(result, function(x), rtol=1e-9, atol=1e-12):
            faults.append(f"jit of {name}, {_heading(size)}")
        times = race({"plain": functools.partial(function, x), "jit": functools.partial(jitted, x)})
        row[_heading(size)] = times["plain"] / times["jit"]
    return row
