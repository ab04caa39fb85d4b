"""Runs a simplified program on a compiler's tracers, which writes it in the compiler's own operations."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from algsimp.compat.compilers.graph import UnreadableError
from algsimp.ir import build
from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Node, constant, transform, walk
from algsimp.ir.program import Program
from algsimp.write.array_api import ForeignArray, Library, input_values

_SERIES_BELOW = 0.125
"""From this size of `x` on, `exp(x) - 1` loses at most three bits."""
_SERIES_TERMS = {4: 5, 8: 10}
"""How many terms of the series of `expm1` give full precision below that, by the bytes in a float."""


def traced_outputs(program: Program, tracers: Sequence[ForeignArray]) -> Iterator[ForeignArray]:
    """Yields the tracer of each output. An operation is traced only when the first output needs it."""
    library = Library(tracers)
    values, extents = input_values(program, tracers)

    def trace(node: Node, operands: list[ForeignArray]) -> ForeignArray:
        if node.op != "constant":
            return library.compute(node, operands, extents)
        if node.shape:  # it would have to be stored with the compiled code
            raise UnreadableError
        return library.adopt(node.value)

    for output in _with_shared_exponentials(program.outputs):
        yield evaluate_nodes([output], trace, values, keep=True)[output]


def _with_shared_exponentials(outputs: Sequence[Node]) -> Sequence[Node]:
    """Computes `expm1(x)` from `exp(x)` where both are needed, as they are by a value and its gradient.

    On a CPU, the compilers' own `expm1` takes twice as long as `exp`.
    """
    exponents = {node.args[0] for node in walk(outputs) if node.op == "exp"}

    def rewritten(node: Node, args: tuple[Node, ...]) -> Node:
        return _expm1(*args) if node.op == "expm1" and node.args[0] in exponents else node.with_args(args)

    return transform(outputs, rewritten)


def _expm1(x: Node) -> Node:
    """The series near zero, and `exp(x) - 1` elsewhere."""
    is_small = build.apply("less", build.apply("absolute", x), _SERIES_BELOW)
    small = build.apply("where", is_small, x, 0)  # an overflow in the unused branch would spoil a derivative
    series = constant(0, x.dtype)
    for k in range(_SERIES_TERMS[x.dtype.itemsize], 0, -1):
        series = build.apply("multiply", small, build.apply("add", series, 1 / math.factorial(k)))
    return build.apply("where", is_small, series, build.apply("subtract", build.apply("exp", x), 1))
