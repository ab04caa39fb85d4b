"""Runs a program that is not one kernel: kernels and NumPy take turns, in generated straight-line code."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from algsimp.contract.checks import Check, ProductCheck
from algsimp.ir import shapes
from algsimp.ir.node import Array, Node
from algsimp.ir.ops.arrays import numpy_index
from algsimp.ir.program import Program
from algsimp.kernel.call.kernel import Kernel
from algsimp.kernel.call.native import Function, GivenUp, Native
from algsimp.kernel.call.products import checked_product
from algsimp.kernel.partition.split import needs_copy


def give_up(*values: object) -> NoReturn:
    raise GivenUp


@dataclass(frozen=True)
class Relay:
    program: Program
    whole: Kernel
    fusable: Container[Node]
    products: Mapping[Node, ProductCheck]
    native: Callable[[Kernel], Native]
    keeps_layout: bool
    """A kernel's outputs must lie in memory as NumPy's would."""
    saved: Container[Node] = ()

    def function(self) -> Function:
        """Takes a dict and the inputs. Returns a tuple of the outputs, or raises FloatingPointError.

        The dict receives the value of each `saved` node as soon as it is known.
        """
        whole, order, code = self.whole, self.whole.nodes(), _Code()
        in_numpy = {arg for node in order if node not in self.fusable for arg in node.args}.union(
            whole.outputs
        )
        for node in in_numpy.intersection(whole.inputs):
            if not (node.shape and shapes.has_rank(node.shape)):  # it may be a Python number
                code.assign(node, functools.partial(np.asarray, dtype=node.dtype), [node])
        for part in whole.parts(self.fusable):
            if part.node is None:
                self._add_kernel(code, part.kernel)
            else:
                self._add_numpy_step(code, part.node, part.kernel.checks)
            code.free(part.spent)
        copied = needs_copy(whole.outputs, self.fusable)
        results = [
            f"{code.hold(np.array) * copy}({code.name(node)}),"
            for node, copy in zip(whole.outputs, copied, strict=True)
        ]
        return code.function(whole.inputs, f"return ({''.join(results)})")

    def _add_kernel(self, code: _Code, kernel: Kernel) -> None:
        native, operands = self.native(kernel), code.names(kernel.inputs)
        if self.keeps_layout:
            code.lines.append(f"{code.hold(_require_c_order)}({operands})")
        code.lines += [
            f"results = {code.hold(native.fast)}({operands})",
            "if results is NotImplemented:",
            f"    results = {code.hold(functools.partial(_first_call, native))}({operands})",
            f"[{code.names(kernel.outputs)}] = results; del results",
        ]

    def _add_numpy_step(self, code: _Code, node: Node, checks: Sequence[Check]) -> None:
        if not shapes.is_concrete(shape := node.attr("shape", ())):
            extents = "".join(f"{self._extent(code, dim)}, " for dim in shape)
            call = f"{code.hold(node.operator.evaluate)}({code.names(node.args)}, shape=({extents}))"
            return code.lines.append(f"{code.name(node)} = {call}")
        function = _numpy_function(node, checks)
        if node in self.products:
            function = checked_product(function, self.products[node], node.dtype)
        code.assign(node, function, node.args)
        if node in self.saved:
            code.lines.append(f"saved[{code.hold(node)}] = {code.name(node)}")

    def _extent(self, code: _Code, dim: shapes.Dim) -> str:
        if isinstance(dim, int):
            return str(dim)
        name, axis = self.program.extent_source(dim)
        return f"{code.name(self.program.input_node(name))}.shape[{axis}]"


class _Code:
    """The body of a Python function. All its names are made up, so no text of the user's goes in."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._scope: dict[str, Any] = {}
        self._names: dict[Node, str] = {}

    def hold(self, value: object) -> str:
        """The name of a new global."""
        self._scope[name := f"g{len(self._scope)}"] = value
        return name

    def name(self, node: Node) -> str:
        if node not in self._names:
            self._names[node] = self.hold(node.value) if node.op == "constant" else f"v{len(self._names)}"
        return self._names[node]

    def names(self, nodes: Iterable[Node]) -> str:
        return ", ".join(map(self.name, nodes))

    def assign(self, target: Node, function: Function, operands: Iterable[Node]) -> None:
        self.lines.append(f"{self.name(target)} = {self.hold(function)}({self.names(operands)})")

    def free(self, nodes: Sequence[Node]) -> None:
        if nodes:
            self.lines.append(f"del {self.names(nodes)}")

    def function(self, inputs: Iterable[Node], last_line: str) -> Function:
        exec("\n    ".join([f"def relay(saved, {self.names(inputs)}):", *self.lines, last_line]), self._scope)
        relay: Function = self._scope.pop("relay")  # so that it and its globals form no cycle
        return relay


def _first_call(kernel: Native, *operands: Array) -> object:
    results = kernel(*operands)
    return give_up() if results is NotImplemented else results


def _require_c_order(*arrays: Array) -> None:
    for array in map(np.asarray, arrays):
        steps = [abs(step) for step, n in zip(array.strides, array.shape, strict=True) if step and n > 1]
        if steps != sorted(steps, reverse=True):
            give_up()


def _numpy_function(node: Node, checks: Sequence[Check]) -> Function:
    if checks:  # on an empty array, or a dtype that the CPU has no vectors for
        return lambda x: x if all(check.holds(x) for check in checks) else give_up()
    if node.op == "getitem":
        return operator.itemgetter(numpy_index(node.attr("index")))
    if node.op == "reshape":
        return operator.methodcaller("reshape", node.attr("shape"))
    if node.op == "transpose":
        return operator.methodcaller("transpose", node.attr("axes"))
    return (
        functools.partial(node.operator.evaluate, **dict(node.attrs))
        if node.attrs
        else node.operator.evaluate
    )
