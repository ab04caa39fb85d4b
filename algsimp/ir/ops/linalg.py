"""Matrix products and other linear algebra."""

from __future__ import annotations

from algsimp.ir import shapes
from algsimp.ir.ops.record import REGULAR, ufunc

RECORDS = (
    ufunc("matmul", REGULAR, kind="contraction", shape=shapes.matmul, symbol="@", rounds=True, smooth=True,
          linear_in=(0, 1), keeps_zero=True, array_api="matmul", onnx="MatMul", aten=("matmul", "mm", "bmm")),
)  # fmt: skip
