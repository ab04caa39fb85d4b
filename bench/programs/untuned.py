"""Model-written programs on which nothing is tuned: the docs' figures come from these.

One that leads to a change of algsimp moves to `tuned.py`, and a new one takes its place.
"""

from __future__ import annotations

import collections
import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.integrate
import scipy.signal
import scipy.spatial.distance
import scipy.stats

from algsimp.ir.node import Array
from bench.cases import declared
from bench.programs.models import CLASSES, Model, Tensor
from bench.programs.suite import Suite, named

_usage: collections.Counter[str] = collections.Counter()


def checks_its_input(pressure: Array, sea_level: float = 3.5) -> Array:
    pressure = np.asanyarray(pressure)
    if pressure.ndim != 1:
        raise ValueError(f"expected a vector, not {pressure.ndim} axes")
    if (pressure > sea_level).any():
        warnings.warn("some pressures are above that of sea level", stacklevel=2)
    return 44330.8 * (1 - (pressure / sea_level) ** 0.190263)


def assigns_through_masks(reynolds: Array) -> Array:
    reynolds = 1500 * reynolds
    friction = 64 / reynolds
    turbulent = reynolds > 2300
    friction[turbulent] = (0.79 * np.log(reynolds[turbulent]) - 1.64) ** -2
    return friction


def selects_among_cases(r: Array) -> Array:
    inner, outer = 1 - 1.5 * r**2 + 0.75 * r**3, 0.25 * (2 - r) ** 3
    return np.select([r < 1, r < 2], [inner, outer], default=0.0) / np.pi


def counts_its_calls(wavelength: Array) -> Array:
    _usage["calls"] += 1
    _usage["points"] += wavelength.size
    return np.sqrt(1 + 1.04 * wavelength**2 / (wavelength**2 - 0.006) + 0.23 * np.exp(-1 / wavelength))


@dataclasses.dataclass
class _Morse:
    depth: float = 4.7
    width: float = 1.9
    rest: float = 0.74

    def _decay(self, r: Array) -> Array:
        return np.exp(-self.width * (r - self.rest))

    def energy(self, r: Array) -> Array:
        return self.depth * (1 - self._decay(r)) ** 2


def calls_methods(r: Array) -> Array:
    return _Morse().energy(r) - _Morse(depth=2.0).energy(r + 0.1)


def loops_until_it_converges(mean_anomaly: Array) -> Array:
    anomaly = mean_anomaly.copy()
    for _ in range(50):
        step = (anomaly - 0.4 * np.sin(anomaly) - mean_anomaly) / (1 - 0.4 * np.cos(anomaly))
        anomaly -= step
        if np.max(np.abs(step)) < 1e-10:
            break
    return anomaly


def steps_a_stencil(u: Array) -> Array:
    u = u.copy()
    for _ in range(40):
        before = u.copy()
        diffusion = before[2:] - 2 * before[1:-1] + before[:-2]
        u[1:-1] = before[1:-1] - 0.1 * before[1:-1] * (before[1:-1] - before[:-2]) + 0.2 * diffusion
    return u


def sums_a_series(x: Array) -> Array:
    total = np.zeros(len(x))
    for n in range(1, 16, 2):
        total += 4 / (np.pi * n) * np.sin(n * x) * np.exp(-0.01 * n * n)
    return total


def loops_over_elements(prices: Array) -> float:
    peak = worst = 0.0
    for price in prices[:1000]:
        peak = max(peak, price)
        worst = max(worst, 1 - price / peak)
    return worst


def mostly_sorts(x: Array) -> Array:
    low, high = np.percentile(x, [5, 95])
    return (np.clip(x, low, high) - low) / (high - low)


def uses_complex_numbers(frequency: Array) -> Array:
    s = 2j * np.pi * frequency
    return 20 * np.log10(np.abs((1 + 0.1 * s) / (s * s + 0.8 * s + 40)))


def multiplies_matrices(x: Array) -> Array:
    points = x.reshape(-1, 10)
    centred = points - points.mean(axis=0)
    precision = np.linalg.inv(centred.T @ centred / len(points))
    return np.sqrt(np.sum(centred @ precision * centred, axis=1))


_OWN = named(
    checks_its_input, assigns_through_masks, selects_among_cases, counts_its_calls, calls_methods,
    loops_until_it_converges, steps_a_stencil, sums_a_series, loops_over_elements, mostly_sorts,
    uses_complex_numbers, multiplies_matrices,
)  # fmt: skip
_SCIPYS = {
    "stats.laplace.cdf": scipy.stats.laplace.cdf,
    "stats.fisk.pdf": lambda x: scipy.stats.fisk.pdf(x, 3.0),
    "stats.gstd": scipy.stats.gstd,
    "signal.detrend": scipy.signal.detrend,
    "spatial.distance.braycurtis": lambda x: scipy.spatial.distance.braycurtis(x, x[::-1]),
    "integrate.cumulative_simpson": scipy.integrate.cumulative_simpson,
}

_MEMORY_BOUND = (
    declared("blend of images", "w*a + (1 - w)*b", "a,b:float32[720,1280] in [0,1]", "w:float32[] in [0,1]"),
    declared("skew part", "(A - A.T)/2", "A:[900,900]"),
    declared("mean absolute error", "mean(abs(y - fit)/y)", "y,fit:[800000] in [1,9]"),
    declared(
        "RMS norm of rows",
        "g*x/sqrt(mean(x*x, axis=1, keepdims=True) + 1e-6)",
        "x:float32[1500,768]",
        "g:float32[768]",
    ),
    declared(
        "columns scaled to [0, 1]",
        "low = min(x, axis=0)\n(x - low)/(max(x, axis=0) - low)",
        "x:float32[4000,200]",
    ),
    declared("entropy of short rows", "-sum(p*log2(p), axis=1)", "p:float32[100000,6] in [0.01,0.3]"),
)


def _gated_perceptron(layers: SimpleNamespace, weights: Sequence[Tensor], x: Tensor) -> Tensor:
    gate, up, down, bias, last = weights
    return layers.tanh(x + (layers.silu(x @ gate) * (x @ up)) @ down + bias) @ last


def _transformer(layers: SimpleNamespace, weights: Sequence[Tensor], x: Tensor) -> Tensor:
    """One block with one head, normalised after each part, and read at its first token."""
    position, query, key, value, widen, narrow, last = weights
    x = x + position
    scores = (x @ query) @ (x @ key).swapaxes(1, 2) * x.shape[-1] ** -0.5
    x = layers.layer_norm(x + layers.softmax(scores) @ (x @ value))
    return layers.layer_norm(x + layers.relu(x @ widen) @ narrow)[:, 0] @ last


def _convolutional(layers: SimpleNamespace, weights: Sequence[Tensor], x: Tensor) -> Tensor:
    first, first_bias, second, second_bias, last = weights
    x = layers.silu(layers.convolve(x, first) + first_bias)
    x = layers.relu(layers.convolve(x, second) + second_bias)
    return x.reshape(len(x), -1) @ last


_MODELS = (
    Model("MLP", _gated_perceptron, [(192, 384), (192, 384), (384, 192), (192,), (192, CLASSES)], (200, 192)),
    Model(
        "transformer",
        _transformer,
        [(48, 96), *[(96, 96)] * 3, (96, 256), (256, 96), (96, CLASSES)],
        (12, 48, 96),
    ),
    Model(
        "convolutional net",
        _convolutional,
        [(24, 1, 5, 5), (24, 1, 1), (48, 24, 3, 3), (48, 1, 1), (48 * 5 * 5, CLASSES)],
        (64, 1, 28, 28),
    ),
)

UNTUNED = Suite(
    formulas=Path(__file__).parents[1] / "workloads_untuned.toml",
    tensor_programs=Path(__file__).parents[1] / "tensors_untuned.toml",
    functions=_OWN | _SCIPYS,
    memory_bound=_MEMORY_BOUND,
    models=_MODELS,
    steps=(
        "{c}*{a}/(1 + {a}/{x}) + {b}/4",
        "log(1 + {a}*{b}) + {c}*{x}**2/3",
        "{x}*({a} + {c})/({b} + {x} + {a})",
        "{c}*cos({a}/2)**2 + {b}*{x}/3",
    ),
    term="{c}*exp(-{x}/{y})/({k} + {x})",
    output="({x} + {y})/2",
)
