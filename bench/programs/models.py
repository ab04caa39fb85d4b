"""A small network to train, written once over the layers of PyTorch or of JAX."""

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
CLASSES = 10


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
        labels = np.eye(CLASSES, dtype=np.float32)[random.integers(CLASSES, size=self.batch_shape[0])]
        return weights, [random.normal(size=self.batch_shape).astype(np.float32), labels]

    def loss(self, layers: SimpleNamespace, weights: Sequence[Tensor], x: Tensor, labels: Tensor) -> Tensor:
        return -(layers.log_softmax(self.logits(layers, weights, x)) * labels).sum(-1).mean()


def torch_layers() -> SimpleNamespace:
    from torch.nn import functional

    return SimpleNamespace(
        relu=functional.relu,
        gelu=functional.gelu,
        silu=functional.silu,
        tanh=functional.tanh,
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
        silu=nn.silu,
        tanh=nn.tanh,
        softmax=nn.softmax,
        log_softmax=nn.log_softmax,
        layer_norm=nn.standardize,
        convolve=lambda x, kernel: lax.conv(x, kernel, (2, 2), "VALID"),
    )
