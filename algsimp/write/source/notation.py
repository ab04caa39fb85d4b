"""How one node is spelled in NumPy source."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from algsimp.ir import scalars, shapes
from algsimp.ir.node import DType, Node, commutes
from algsimp.ir.notation import Notation, Operand, reduction_keywords, usual_name
from algsimp.ir.ops.opaque import callable_source
from algsimp.ir.program import Program
from algsimp.ir.spelling import idioms
from algsimp.ir.spelling.phrases import ATOM, Phrase, in_reading_order, infix
from algsimp.ir.spelling.wording import Form, Wording

_AUGMENTED = {"+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>"}
_PI = re.compile(r"(?<![\w.])(\w+\.)?pi\b")
_NO_IDIOMS_BUT_STACK: idioms.Recognisers = {"concatenate": idioms.stack}
"""Source uses only the idiom `stack`. The others are quicker as their parts, which compute in place."""


def _is_complex_square(node: Node) -> bool:
    """Whether it is the one ufunc that rounds a scalar otherwise than an array."""
    return node.op == "square" and node.is_complex


class NumPyNotation(Notation):
    """Spells nodes as NumPy source.

    Inputs of shape () are NumPy scalars here, and other values of unknown rank are arrays, but for the inputs
    in `as_passed`.
    """

    recognisers = _NO_IDIOMS_BUT_STACK

    def __init__(self, program: Program, wording: Wording | None = None) -> None:
        super().__init__(program, wording)
        self._whole_calls = set(self.shared_calls.values())
        self.as_passed = {
            source.name
            for node in program.nodes()
            for arg in (node.args if _is_complex_square(node) else scalars.passed_operands(node))
            if (source := scalars.form_source(arg)[-1]).op == "input" and scalars.may_lack_axes(source)
        }
        """The inputs that stay scalars or arrays as the caller passed them, since that decides some bits."""
        self.numpy = self.unused("np")
        self.imports = {"numpy": f"import numpy as {self.numpy}"}
        """The statement that imports each module that has been spelled so far."""

    def unused(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        return name

    def qualified(self, path: str) -> str:
        package, *parts = usual_name(path).split(".")
        if package == "numpy":
            return ".".join([self.numpy, *parts])
        name = parts.pop(0) if package == "scipy" else package
        alias = self.unused(name)
        self.imports[name] = (
            "from scipy " * (package == "scipy") + f"import {name}" + f" as {alias}" * (alias != name)
        )
        if package == "sympy":
            return callable_source(path).replace("np.", f"{self.numpy}.").replace("sympy.", f"{alias}.")
        return ".".join([alias, *parts])

    def function(self, node: Node) -> str:
        return self.qualified(node.operator.path)

    def python_abs(self) -> str:
        return self.qualified("operator.abs")

    def as_scalar(self, node: Node, phrase: Phrase) -> Phrase:
        if node.op == "input" and not node.shape and node.name not in self.as_passed:
            return phrase
        return Phrase(f"{phrase.at_least(ATOM)}[()]") if node.shape else super().as_scalar(node, phrase)

    def written(self, form: Form, operands: Sequence[Phrase] = ()) -> Phrase:
        phrase = super().written(form, operands)
        return phrase._replace(text=_PI.sub(self.builtin("pi"), phrase.text))

    def in_a_number(self, name: str, dtype: DType) -> str:
        """The spelling of a name within a constant.

        Functions come from `math`, which is quicker on a number.
        """
        return self.qualified(f"math.{name}") if callable(vars(np)[name]) else self.builtin(name)

    def operands(self, node: Node) -> Sequence[Operand]:
        """The operands to spell for a node.

        A complex literal keeps its dtype beside a scalar, since `1j*np.float64(2)` is Python's own number.
        """
        written = super().operands(node)
        is_array = bool(node.shape) and not (self.as_passed and scalars.may_lack_axes(node))
        if is_array or node.operator.kind != "elementwise" or len(written) != len(node.args):
            return written
        pairs = zip(node.args, written, strict=True)
        return [arg if isinstance(x, Phrase) and arg.is_complex else x for arg, x in pairs]

    def spell(self, node: Node, operands: Sequence[Phrase]) -> Phrase:
        if self._is_one_over(node):
            return infix(Phrase("1"), "/", operands[0])
        if node.op in ("real", "imag"):
            return Phrase(f"{operands[0].at_least(ATOM)}.{node.op}")
        if node.operator.is_call:  # copied, since it may return a view of an argument
            call, dtype = self.applied(node, operands).text, self.dtype(node.dtype)
            if node in self._whole_calls:
                item = self.unused("item")
                return Phrase(f"[{self.call('array', item).text} for {item} in {call}]")
            copy = "asarray" if node in self.shared_calls else "array"
            return self.call(copy, call, dtype) if node.shape else Phrase(f"{dtype}({call})")
        return operands[0] if node.op == "keep" else super().spell(node, operands)

    def power(self, node: Node, operands: Sequence[Phrase]) -> Phrase:
        if _is_complex_square(node) and scalars.form_of(node.args[0]) is scalars.Form.SCALAR:
            operands = [self.as_scalar(node.args[0], operands[0])]
        if node.shape and shapes.has_rank(node.shape):
            return super().power(node, operands)
        is_name = operands[0].text.isidentifier() and node.dtype.kind != "c"
        if node.op == "square" and is_name and self.operands(node) == node.args:
            return infix(operands[0], "*", operands[0])
        return self.applied(node, operands)

    def reduction(self, node: Node, operand: Phrase) -> Phrase:
        return Phrase(f"{operand.at_least(ATOM)}.{node.op}({', '.join(reduction_keywords(node))})")

    def _is_one_over(self, node: Node) -> bool:
        """Whether to write a reciprocal as `1/x`, which gives the same bits from a faster loop."""
        is_real_ufunc = node.op == "reciprocal" and node.dtype.kind == "f" and not node.attrs
        return is_real_ufunc and self.operands(node) == node.args

    def into(self, target: str, name: str, node: Node, operands: Sequence[Phrase]) -> str:
        """The statement that writes a ufunc's result to the array `target`, and calls that `name`."""
        symbol = node.operator.symbol
        if commutes(node.operator, node.args[0].dtype):
            operands = sorted(in_reading_order(symbol, operands), key=lambda operand: operand.text != target)
        if symbol in _AUGMENTED and len(operands) == 2 and operands[0].text == target == name:
            return f"{target} {symbol}= {operands[1].text}"
        if self._is_one_over(node):
            call = self.call("divide", "1", operands[0].text, f"out={target}")
        else:
            call = self.applied(node, operands, f"out={target}")
        return call.text if name == target else f"{name} = {call.text}"
