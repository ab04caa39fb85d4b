"""What a model costs, before and after."""

from __future__ import annotations

import math
from dataclasses import dataclass

import onnx_ir as ir

from algsimp.ir import shapes
from algsimp.onnx.graph import kinds
from algsimp.onnx.graph.facts import Facts, attribute, operands


@dataclass
class Totals:
    """The size and the cost of one model."""

    nodes: int = 0
    arithmetic_nodes: int = 0
    work: int = 0
    """Elementwise arithmetic and batch normalisation, in additions."""
    multiply_adds: int = 0
    file_bytes: int | None = None
    is_exact: bool = True
    """False if an unknown extent was counted as 1."""

    def count(self, facts: Facts, node: ir.Node) -> None:
        """Adds one node to the totals."""
        op, inputs = "" if node.domain else node.op_type, operands(node)
        self.arithmetic_nodes += op in kinds.ARITHMETIC_COST
        if not facts.op(node):
            return
        result = facts.shapes[node.outputs[0]]
        if op in kinds.ARITHMETIC_COST:
            is_product = op == "Pow" and facts.number(inputs[1]) in (2, 3)
            passes = 1 if is_product else kinds.ARITHMETIC_COST[op] * max(1, len(inputs) - 1)
            self.work += passes * self._size(result)
        elif op == "BatchNormalization":
            self.work += 2 * self._size(result)
        elif op in ("Conv", "ConvTranspose"):
            positions = result if op == "Conv" else facts.shapes[inputs[0]]
            self.multiply_adds += self._size(positions) * self._size(facts.shapes[inputs[1]][1:])
        elif op in ("Gemm", "MatMul"):
            left, right = (facts.shapes[value] for value in inputs[:2])
            inner = [
                left[0 if attribute(node, "transA") else -1],
                right[-1 if attribute(node, "transB") else -2 :][0],
            ]
            self.multiply_adds += self._size(result) * self._size(
                (min(inner, key=lambda d: isinstance(d, str)),)
            )

    def _size(self, shape: shapes.Shape) -> int:
        self.is_exact &= shapes.is_concrete(shape)
        return math.prod(dim for dim in shape if isinstance(dim, int))


@dataclass
class Report:
    """What simplifying a model saved, assumed and checked. It prints as a table."""

    before: Totals
    after: Totals
    conditions: tuple[str, ...]
    """What the new model assumes of its values, which are named as in the graph."""
    checks: tuple[str, ...] = ()
    """One line for each output that was compared in ONNX Runtime."""

    def __str__(self) -> str:
        rows = {
            "nodes": "nodes",
            "arithmetic nodes": "arithmetic_nodes",
            "arithmetic work": "work",
            "multiply-adds": "multiply_adds",
            "file size (bytes)": "file_bytes",
        }
        lines = [f"{'':18}{'before':>18}{'after':>18}"]
        for label, name in rows.items():
            if getattr(self.before, name) is not None:
                lines.append(f"{label:18}{getattr(self.before, name):18,}{getattr(self.after, name):18,}")
        if not (self.before.is_exact and self.after.is_exact):
            lines.append("Work and multiply-adds count each unknown extent as 1.")
        lines += ["conditions:", *[f"  {text}" for text in self.conditions]] if self.conditions else []
        lines += ["check:", *[f"  {text}" for text in self.checks]] if self.checks else []
        return "\n".join(lines)
