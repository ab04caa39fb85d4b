"""How one node is spelled in NumPy source."""

from __future__ import annotations

from collections.abc import Sequence

from algsimp.ir import shapes
from algsimp.ir.node import Node
from algsimp.ir.notation import (
    ATOM,
    Notation,
    Phrase,
    in_reading_order,
    infix,
    reduction_keywords,
    yields_scalar,
)
from algsimp.ir.program import Program

_AUGMENTED = {"+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>"}


class NumPyNotation(Notation):
    """Inputs of shape () are NumPy scalars here, and so `**` is kept for where libm's power is meant."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.numpy, self.special = self.unused("np"), self.unused("special")
        self.needs_scipy = False

    def unused(self, name: str) -> str:
        while name in self.program.inputs:
            name += "_"
        return name

    def builtin(self, name: str) -> str:
        return f"{self.numpy}.{name}"

    def spell(self, node: Node, operands: Sequence[Phrase]) -> Phrase:
        if node.operator.special:
            return self.ufunc(node, operands)
        if self._is_one_over(node):
            return infix(Phrase("1"), "/", operands[0])
        return operands[0] if node.op == "keep" else super().spell(node, operands)

    def power(self, node: Node, operands: Sequence[Phrase]) -> Phrase:
        if node.attr("scalar"):
            base, exponent = (
                operand
                if arg.op == "input" or yields_scalar(arg)
                else self.call(node.dtype.name, operand.text)
                for arg, operand in zip(node.args, operands, strict=True)
            )
            return infix(base, "**", exponent)
        if node.shape and shapes.has_rank(node.shape):
            return super().power(node, operands)
        if node.op == "square" and operands[0].text.isidentifier() and self.operands(node) == node.args:
            return infix(operands[0], "*", operands[0])
        return self.ufunc(node, operands)

    def reduction(self, node: Node, operand: Phrase) -> Phrase:
        return Phrase(f"{operand.at_least(ATOM)}.{node.op}({', '.join(reduction_keywords(node))})")

    def ufunc(self, node: Node, operands: Sequence[Phrase], *keywords: str) -> Phrase:
        texts = [operand.text for operand in operands]
        if node.operator.special:
            self.needs_scipy = True
            return Phrase(f"{self.special}.{node.operator.special}({', '.join([*texts, *keywords])})")
        if self._is_one_over(node):
            return self.call("divide", "1", *texts, *keywords)
        return self.call(node.op, *texts, *keywords)

    def _is_one_over(self, node: Node) -> bool:
        """Division gives a reciprocal's bits from a faster loop."""
        return node.op == "reciprocal" and node.dtype.kind == "f" and self.operands(node) == node.args

    def into(self, target: str, node: Node, operands: Sequence[Phrase]) -> str:
        """The statement that writes a ufunc's result to the array `target`."""
        symbol = node.operator.symbol
        if node.operator.commutative:
            operands = sorted(in_reading_order(symbol, operands), key=lambda operand: operand.text != target)
        if symbol in _AUGMENTED and len(operands) == 2 and operands[0].text == target:
            return f"{target} {symbol}= {operands[1].text}"
        return self.ufunc(node, operands, f"out={target}").text
