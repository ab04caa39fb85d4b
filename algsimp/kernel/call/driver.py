"""Runs a program that is not one kernel: kernels and NumPy take turns, in generated straight-line code."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from typing import NoReturn

import numpy as np

from algsimp.contract.checks.check import FLAGS, Check
from algsimp.contract.sources import is_library_call
from algsimp.ir import scalars, shapes
from algsimp.ir.node import Array, Node
from algsimp.ir.ops.arrays import numpy_index
from algsimp.kernel.call.kernel import Kernel
from algsimp.kernel.call.native import GivenUp, Handlers, Native
from algsimp.kernel.call.prepare import Prepared
from algsimp.kernel.call.products import checked_product, readable_by_blas
from algsimp.kernel.partition.split import needs_copy
from algsimp.kernel.runtime import abi
from algsimp.kernel.runtime.errstate import raising_only
from algsimp.kernel.runtime.values import Function


def give_up(*values: object) -> NoReturn:
    raise GivenUp


def make_driver(
    prepared: Prepared, on_range_miss: Callable[[], None], saved: Container[Node] = (), as_tuple: bool = True
) -> Function:
    """Generates a function of a dict and the inputs, which returns the outputs, or raises FloatingPointError.

    The dict receives the value of each `saved` node as soon as it is known.
    """
    whole, code = prepared.kernel, _Code()
    read_by_numpy = {arg for node in prepared.in_numpy for arg in node.args}.union(whole.outputs)
    for node in read_by_numpy.intersection(whole.inputs):
        if not (node.shape and shapes.has_rank(node.shape)):  # it may be a Python number
            code.assign(node, functools.partial(scalars.as_passed, dtype=node.dtype), [node])
    for kernel, in_numpy, spent in whole.parts(prepared.fusable):
        if in_numpy is None:
            _add_kernel(code, kernel, prepared, Handlers(give_up, on_range_miss))
        else:
            _add_numpy_step(code, in_numpy, kernel.checks, prepared)
            if in_numpy in saved:
                code.lines.append(f"saved[{code.hold(in_numpy)}] = {code.name(in_numpy)}")
        code.free(spent)
    pairs = zip(whole.returned, needs_copy(whole.returned, prepared.fusable), strict=True)
    results = [_returned(code, node, copies) for node, copies in pairs]
    code.lines.append(f"return ({''.join(f'{x}, ' for x in results) if as_tuple else results[0]})")
    _set_error_state(code, prepared)
    return code.function(whole.inputs)


def _returned(code: _Code, node: Node, copies: bool) -> str:
    """The expression for an output, which is a scalar if it has no axes."""
    array = f"{code.hold(np.array)}({code.name(node)})" if copies else code.name(node)
    if not shapes.has_rank(node.shape):
        return f"({array} if {code.name(node)}.ndim else {code.name(node)}[()])"
    return array if node.shape else f"{code.name(node)}[()]"


def _set_error_state(code: _Code, prepared: Prepared) -> None:
    """Makes NumPy's steps raise at the guard's flags, and ignore other errors."""
    arithmetic = [node for node in prepared.in_numpy if node.operator.kind != "layout"]
    if arithmetic:
        is_watched = prepared.checks.flags == FLAGS and not all(map(is_library_call, arithmetic))
        variable, errors = code.hold(abi.ERROR_STATE), FLAGS if is_watched else ()
        code.lines = [
            f"token = {variable}.set({code.hold(raising_only)}({errors}, {variable}.get()))",
            "try:",
            *[f"    {line}" for line in code.lines],
            "finally:",
            f"    {variable}.reset(token)",
        ]


def _add_kernel(code: _Code, kernel: Kernel, prepared: Prepared, handlers: Handlers) -> None:
    native = Native(kernel, prepared.target, handlers, returns_tuple=True, heeds_errstate=False)
    operands = code.names(kernel.inputs)
    if prepared.keeps_layout:
        code.lines.append(f"{code.hold(_require_c_order)}({operands})")
    code.lines += [
        f"results = {code.hold(native.fast)}({operands})",
        "if results is NotImplemented:",
        f"    results = {code.hold(functools.partial(_first_call, native))}({operands})",
        f"[{code.names(kernel.returned)}] = results; del results",
    ]


def _add_numpy_step(code: _Code, node: Node, checks: Sequence[Check], prepared: Prepared) -> None:
    def extent(dim: shapes.Dim) -> str:
        if isinstance(dim, int):
            return str(dim)
        name, axis = prepared.program.extent_source(dim)
        return f"{code.name(prepared.program.input_node(name))}.shape[{axis}]"

    if not shapes.is_concrete(shape := node.attr("shape", ())):
        extents = "".join(f"{extent(dim)}, " for dim in shape)
        call = f"{code.hold(node.operator.evaluate)}({code.names(node.args)}, shape=({extents}))"
        if node.op == "reshape":  # the method takes a quarter of the function's time
            call = f"{code.name(node.args[0])}.reshape(({extents}))"
        return code.lines.append(f"{code.name(node)} = {call}")
    function = _numpy_function(node, checks)
    if check := prepared.checks.products.get(node):
        operands = [
            f"{code.hold(readable_by_blas)}({code.name(x)})" if _may_have_any_strides(x) else code.name(x)
            for x in node.args
        ]
        product = code.hold(checked_product(function, check, node.dtype))
        return code.lines.append(f"{code.name(node)} = {product}({', '.join(operands)})")
    code.assign(node, function, node.args)


def _may_have_any_strides(node: Node) -> bool:
    while node.op in ("transpose", "reshape"):
        node = node.args[0]
    return node.operator.kind not in ("contraction", "elementwise", "reduction") or node.operator.view


class _Code:
    """The body of a Python function. All its names are made up, so no text of the user's goes in."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._scope: dict[str, object] = {}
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

    def function(self, inputs: Iterable[Node]) -> Function:
        exec("\n    ".join([f"def driver(saved, {self.names(inputs)}):", *self.lines]), self._scope)
        function = self._scope.pop("driver")  # so that it and its globals form no cycle
        assert callable(function)
        return function


def _first_call(kernel: Native, *operands: Array) -> object:
    results = kernel(*operands)
    return give_up() if results is None else results


def _require_c_order(*arrays: Array) -> None:
    """Gives up on other layouts, for which a kernel's outputs might not be laid out as NumPy's are."""
    for array in map(np.asarray, arrays):
        steps = [abs(step) for step, n in zip(array.strides, array.shape, strict=True) if step and n > 1]
        if steps != sorted(steps, reverse=True):
            give_up()


def _numpy_function(node: Node, checks: Sequence[Check]) -> Function:
    if checks:  # on an empty array, or a dtype that the CPU has no vectors for
        return lambda x: x if all(check.holds(x) for check in checks) else give_up()
    if scalars.is_infix(node):
        return functools.partial(scalars.evaluate, node)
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
