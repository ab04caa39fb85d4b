"""`jit` on code as people write it, with checks, masks, side effects and loops, and on functions of SciPy."""

from __future__ import annotations

import functools
import logging
import statistics
from collections.abc import Callable, Iterator

import numpy as np
import scipy.integrate
import scipy.optimize
import scipy.signal
import scipy.special
import scipy.stats

import algsimp
from algsimp.ir.node import Array
from bench.measure import Row, faults, race, seconds
from bench.tables import Table

_SIZES = (1_000, 20_000, 500_000)
_SETTLING_CALLS = 10
"""Enough for `jit` to have chosen between lazy and plain calls."""


def _wave(x: Array) -> Array:
    return np.sin(3 * x) * np.exp(-x / 4) + x / 7


def validated(x: Array) -> Array:
    x = np.asarray(x, dtype=float)
    if np.any(x <= 0) or not np.isfinite(x).all():
        raise ValueError("x must be positive")
    return _wave(x)


def _forwarding(function: Callable[..., object]) -> Callable[..., object]:
    return functools.wraps(function)(lambda *args, **keywords: function(*args, **keywords))


@_forwarding
def decorated(x: Array, shift: float = 0.5) -> Array | None:
    x, shifts = np.broadcast_arrays(np.atleast_1d(x), shift)
    return _wave(x + shifts) if isinstance(x, np.ndarray) else None


def logging_and_counting(x: Array, calls: list[int] = [0]) -> Array:  # noqa: B006
    calls[0] += 1
    logging.getLogger(__name__).debug("call %d", calls[0])
    return _wave(x)


def masked(x: Array) -> Array:
    y, is_low = np.empty_like(x), x < 1.5
    y[is_low] = x[is_low] / 12.92
    y[~is_low] = ((x[~is_low] + 0.055) / 1.055) ** 2.4
    return y


def in_pieces(x: Array) -> Array:
    return np.piecewise(x, [x < 1, x > 2], [np.sin, lambda v: np.log(v) * v, 1.0])


def converging(x: Array) -> Array:
    root = x + 1
    while np.abs(root * root - x).max() > 1e-12:
        root = (root + x / root) / 2
    return root


def stencil_steps(x: Array) -> Array:
    side = int(len(x) ** 0.5)
    old = x[: side * side].reshape(side, side).copy()
    new = old.copy()
    for _ in range(100):
        new[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        old, new = new, old
    return old


def oscillator_steps(x: Array) -> Array:
    v = np.zeros_like(x)
    for _ in range(100):
        v = v - 0.01 * (x + 0.1 * x * x * x + 0.05 * v)
        x = x + 0.01 * v
    return x


def element_loop(x: Array) -> Array:
    level = 0.0
    for k in range(1000):
        level += 0.1 * (x[k] - level)
    return level


def mostly_sorting(x: Array) -> Array:
    return np.unique(x.round(1) + 1)


def complex_wave(x: Array) -> Array:
    return np.exp(2j * x - x * x / 4) / (1 - 1j * x)


def gamma_density(x: Array) -> Array:
    return np.exp(scipy.special.xlogy(x - 1, x + 1) - x - scipy.special.gammaln(x))


def thin_product(x: Array) -> Array:
    thin = x[:800].reshape(100, 8)
    return (x.reshape(-1, 100) @ thin) @ thin.T


def peaked_softmax(x: Array) -> Array:
    weights = np.exp(1000 * (x - x.max()))
    return weights / weights.sum()


_OWN = (
    validated, decorated, logging_and_counting, masked, in_pieces, converging, stencil_steps,
    oscillator_steps, element_loop, mostly_sorting, complex_wave, gamma_density, thin_product, peaked_softmax,
)  # fmt: skip
_SCIPYS: dict[str, Callable[[Array], Array]] = {
    "stats.norm.pdf": scipy.stats.norm.pdf,
    "stats.expon.cdf": scipy.stats.expon.cdf,
    "stats.hmean": scipy.stats.hmean,
    "special.log_softmax": scipy.special.log_softmax,
    "signal.square": scipy.signal.square,
    "optimize.rosen": scipy.optimize.rosen,
    "integrate.cumulative_trapezoid": scipy.integrate.cumulative_trapezoid,
}


def real_code() -> Iterator[Table]:
    """`jit` beside the plain call, on code that is more than a formula."""
    functions = {function.__name__.replace("_", " "): function for function in _OWN} | _SCIPYS
    rows = [_row(name, function) for name, function in functions.items()]
    means = {key: statistics.geometric_mean(row[key] for row in rows) for key in map(_heading, _SIZES)}
    yield Table(
        "How many times faster `jit` runs than the plain call",
        [*rows, {"function": "geometric mean", **means}],
    )


def _heading(size: int) -> str:
    return f"{size:,} elements"


def _row(name: str, function: Callable[[Array], Array]) -> Row:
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
