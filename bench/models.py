"""Three small networks to train, each written once over the layers of PyTorch or of JAX."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from algsimp.ir.node import Array

if TYPE_CHECKING:
    import jax
    import torch

Tensor: TypeAlias = "torch.Tensor | jax.Array"

LEARNING_RATE = 0.01
_CLASSES, _WIDTH, _HEADS, _BLOCKS = 10, 64, 4, 2


@dataclasses.dataclass(frozen=True)
class Model:
    name: str
    logits: Callable[..., Tensor]
    weight_shapes: Sequence[tuple[int, ...]]
    batch_shape: tuple[int, ...]

    def sample(self) -> tuple[list[Array], list[Array]]:
        """Seeded float32 weights, and a batch of inputs and one-hot labels."""
        random = np.random.default_rng(0)
        weights = [random.normal(0, 0.05, shape).astype(np.float32) for shape in self.weight_shapes]
        labels = np.eye(_CLASSES, dtype=np.float32)[random.integers(_CLASSES, size=self.batch_shape[0])]
        return weights, [random.normal(size=self.batch_shape).astype(np.float32), labels]

    def loss(self, layers: SimpleNamespace, weights: Sequence[Tensor], x: Tensor, labels: Tensor) -> Tensor:
        return -(layers.log_softmax(self.logits(layers, weights, x)) * labels).sum(-1).mean()


def torch_layers() -> SimpleNamespace:
    from torch.nn import functional

    return SimpleNamespace(
        relu=functional.relu,
        gelu=functional.gelu,
        softmax=lambda x: functional.softmax(x, -1),
        log_softmax=lambda x: functional.log_softmax(x, -1),
        layer_norm=lambda x: functional.layer_norm(x, x.shape[-1:]),
        convolve=lambda x, kernel: functional.conv2d(x, kernel, stride=2),
    )


def jax_layers() -> SimpleNamespace:
    from jax import lax, nn

    return SimpleNamespace(
        relu=nn.relu,
        gelu=nn.gelu,
        softmax=nn.softmax,
        log_softmax=nn.log_softmax,
        layer_norm=nn.standardize,
        convolve=lambda x, kernel: lax.conv(x, kernel, (2, 2), "VALID"),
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
MODELS = (
    Model("MLP", _perceptron, [(256, 512), (512,), (512, 256), (256,), (256, _CLASSES)], (128, 256)),
    Model("transformer", _transformer, [*_BLOCK * _BLOCKS, (_WIDTH, _CLASSES)], (8, 64, _WIDTH)),
    Model(
        "convolutional net", _convolutional, [(32, 3, 3, 3), (64, 32, 3, 3), (64, _CLASSES)], (32, 3, 32, 32)
    ),
)
