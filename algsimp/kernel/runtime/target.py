"""The processor that code is made for."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from llvmlite import binding

from algsimp.ir.node import DType


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    """As LLVM takes them: `+avx2,+fma`. List every one that the forms may use."""

    @staticmethod
    @functools.cache
    def host() -> Target:
        features = binding.get_host_cpu_features().flatten()
        return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features)

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @functools.cached_property
    def arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @functools.cached_property
    def bits(self) -> int:
        """The width of a vector register."""
        return 512 if self.has("avx512dq") and self.has("avx512vl") else 256 if self.has("avx2") else 128

    @functools.cached_property
    def fma(self) -> bool:
        return self.arm or self.has("fma")

    def lanes(self, dtypes: Iterable[DType]) -> int:
        """How many elements fill a register with the widest of `dtypes`. float16 computes in float32."""
        return self.bits // (8 * max(4 if dtype == np.float16 else dtype.itemsize for dtype in dtypes))
