"""Programs that were used in tuning. Each guards against a slowness that it once showed."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.integrate
import scipy.optimize
import scipy.signal
import scipy.special
import scipy.stats

from algsimp.ir.node import Array
from bench.cases import Case, declared
from bench.programs.models import CLASSES, Model, Tensor
from bench.programs.suite import Suite, named

_WIDTH, _HEADS, _BLOCKS = 64, 4, 2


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


_OWN = named(
    validated, decorated, logging_and_counting, masked, in_pieces, converging, stencil_steps,
    oscillator_steps, element_loop, mostly_sorting, complex_wave, gamma_density, thin_product, peaked_softmax,
)  # fmt: skip
_SCIPYS = {
    "stats.norm.pdf": scipy.stats.norm.pdf,
    "stats.expon.cdf": scipy.stats.expon.cdf,
    "stats.hmean": scipy.stats.hmean,
    "special.log_softmax": scipy.special.log_softmax,
    "signal.square": scipy.signal.square,
    "optimize.rosen": scipy.optimize.rosen,
    "integrate.cumulative_trapezoid": scipy.integrate.cumulative_trapezoid,
}


def _memory_bound() -> Iterator[Case]:
    yield declared("x + y.T", "2*x + y.T", "x,y:[1024,1024]")
    yield declared("a*x + y, 1e6 elements", "a*x + y", "x,y:[1000000]", "a:[]")
    yield declared("sum of squares, 1e6 elements", "sum((x - y)**2)", "x,y:float32[1000000]")
    for shape, axis in (("1024,1024", 1), ("1024,1024", 0), ("65536,10", 1)):
        along, x = f"axis={axis}, keepdims=True", f"x:float32[{shape}]"
        softmax = f"p = exp(x - max(x, {along}))\np/sum(p, {along})"
        yield declared(f"softmax of [{shape}], axis {axis}", softmax, x)
        norm = f"d = x - mean(x, {along})\nd/sqrt(mean(d**2, {along}) + 1e-5)*g + b"
        yield declared(
            f"layer norm of [{shape}], axis {axis}", norm, x, f"g,b:float32[{shape.split(',')[1]}]"
        )


def _perceptron(layers: SimpleNamespace, weights: Sequence[Tensor], x: Tensor) -> Tensor:
    first, first_bias, second, second_bias, last = weights
    return layers.gelu(layers.gelu(x @ first + first_bias) @ second + second_bias) @ last


def _transformer(layers: SimpleNamespace, weights: Sequence[Tensor], x: Tensor) -> Tensor:
    batch, length, _ = x.shape
    for block in range(_BLOCKS):
        *projections, merge, widen, narrow = weights[6 * block : 6 * block + 6]
        normed = layers.layer_norm(x)
        q, k, v = [(normed @ w).reshape(batch, length, _HEADS, -1).swapaxes(1, 2) for w in projections]
        mixed = layers.softmax(q @ k.swapaxes(-2, -1) / (_WIDTH // _HEADS) ** 0.5) @ v
        x = x + mixed.swapaxes(1, 2).reshape(x.shape) @ merge
        x = x + layers.gelu(layers.layer_norm(x) @ widen) @ narrow
    return x.mean(1) @ weights[-1]


def _convolutional(layers: SimpleNamespace, weights: Sequence[Tensor], x: Tensor) -> Tensor:
    *kernels, last = weights
    for kernel in kernels:
        x = layers.relu(layers.convolve(x, kernel))
    return x.mean((2, 3)) @ last


_BLOCK = [(_WIDTH, _WIDTH)] * 4 + [(_WIDTH, 4 * _WIDTH), (4 * _WIDTH, _WIDTH)]
_MODELS = (
    Model("MLP", _perceptron, [(256, 512), (512,), (512, 256), (256,), (256, CLASSES)], (128, 256)),
    Model("transformer", _transformer, [*_BLOCK * _BLOCKS, (_WIDTH, CLASSES)], (8, 64, _WIDTH)),
    Model(
        "convolutional net", _convolutional, [(32, 3, 3, 3), (64, 32, 3, 3), (64, CLASSES)], (32, 3, 32, 32)
    ),
)

TUNED = Suite(
    formulas=Path(__file__).parents[1] / "workloads.toml",
    tensor_programs=Path(__file__).parents[1] / "tensors.toml",
    functions=_OWN | _SCIPYS,
    memory_bound=list(_memory_bound()),
    models=_MODELS,
    steps=(
        "({a}*{x} + {b}*{x})*{c}/(1 + {x})",
        "({a}*{b} + {c}*{x})/({a} + {x})",
        "sqrt({a}*{a} + {c}*{b}*{x})*0.7",
        "{x}*exp(-{c}*{a})*exp(-{c}*{b})",
    ),
    term="{c}*{x}*sqrt({y} + {k})",
    output="{x}*{y}",
)
