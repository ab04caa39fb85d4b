"""Runs a simplified program on a compiler's tracers, which writes it in the compiler's own operations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from algsimp.compat.compilers.graph import UnreadableError
from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Node
from algsimp.ir.program import Program
from algsimp.write.array_api import ForeignArray, Library, input_values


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

    for output in program.outputs:
        yield evaluate_nodes([output], trace, values, keep=True)[output]
