"""Dask arrays: they stay lazy, and each chunk runs one fused kernel."""

from __future__ import annotations

import functools
import operator
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from algsimp.analysis.steps import pinned
from algsimp.answer import Answer
from algsimp.contract.guard import Guard
from algsimp.ir.interpret import bind_extents
from algsimp.ir.node import Node, make, variable, walk
from algsimp.ir.program import Program, Spec
from algsimp.kernel.call.runner import Runner, compile_program
from algsimp.write.array_api import Library, is_native


@functools.lru_cache(maxsize=64)
def _runner(pickled: bytes) -> Runner:
    program, guard, exact = pickle.loads(pickled)
    return compile_program(program, guard, exact=exact)


@dataclass(frozen=True)
class _Kernel:
    """Travels to the workers as bytes, by which each of them compiles it only once."""

    pickled: bytes

    def __call__(self, *chunks: Any) -> tuple[Any, ...]:
        return _runner(self.pickled)(*chunks)


def is_one_kernel(program: Program) -> bool:
    """Whether the program is elementwise, with outputs of one shape."""
    kinds = {node.operator.kind for node in program.nodes() if node.op != "broadcast_like"}
    return kinds <= {"leaf", "elementwise"} and len({output.shape for output in program.outputs}) == 1


def run_pointwise(
    program: Program, args: Sequence[Any], search: Callable[[Program], Answer], exact: bool
) -> list[Any]:
    """A program that `is_one_kernel`, simplified for a chunk and guarded there."""
    values = _leaf_values(program, args)
    on_chunks, operands = _for_chunks(program, program.outputs, values)
    answer = search(on_chunks)
    return _map_chunks(answer.program, answer.guard, operands, exact)


def run_in_regions(program: Program, args: Sequence[Any], library: Library, exact: bool) -> list[Any]:
    """Dask reduces and rearranges, and a kernel computes each elementwise stretch in between."""
    order, values = program.nodes(), _leaf_values(program, args)
    fixed, extents = pinned(order), bind_extents(program, dict(zip(program.inputs, args, strict=True)))

    def value(node: Node) -> Any:
        if node not in values:
            region, operands = _for_chunks(
                program, [make("keep", (node,)) if node in fixed else node], values
            )
            (values[node],) = _map_chunks(region, None, operands, exact)
        return values[node]

    for node in order:
        if node.operator.kind not in ("leaf", "elementwise"):
            values[node] = library.compute(node, list(map(value, node.args)), extents)
    return [library.adopt(value(node)) for node in program.outputs]


def _leaf_values(program: Program, args: Sequence[Any]) -> dict[Node, Any]:
    named = dict(zip(program.inputs, args, strict=True))
    values = {node: node.value for node in program.nodes() if node.op == "constant"}
    for node in map(program.input_node, named):
        values[node] = (
            np.asarray(named[node.name], node.dtype) if is_native(named[node.name]) else named[node.name]
        )
    return values


def _for_chunks(
    program: Program, roots: Sequence[Node], values: Mapping[Node, Any]
) -> tuple[Program, list[Any]]:
    """The program from `values` to `roots`, with every extent but 1 left open, and its arguments."""
    inputs: dict[str, Spec] = {}
    new: dict[Node, Node] = {}
    operands = []
    for node in walk(roots, stop=values):
        if node not in values or node.number is not None:
            new[node] = node.with_args(tuple(new[arg] for arg in node.args))
            continue
        extents = values[node].shape
        shape = tuple(1 if extent == 1 else f"n{len(extents) - k}" for k, extent in enumerate(extents))
        name, bounds = f"x{len(inputs)}", program.inputs[node.name].range if node.op == "input" else None
        inputs[name], new[node] = Spec(shape, node.dtype, bounds), variable(name, node.dtype, shape)
        operands.append(values[node])
    return Program(inputs, tuple(new[root] for root in roots), returns_tuple=True), operands


def _map_chunks(program: Program, guard: Guard | None, operands: Sequence[Any], exact: bool) -> list[Any]:
    import dask.array

    rank = max((x.ndim for x in operands), default=0)
    axes = tuple(range(rank))
    indexed = [item for x in map(dask.array.asarray, operands) for item in (x, axes[rank - x.ndim :])]
    metas = [np.empty((0,) * rank, output.dtype) for output in program.outputs]
    kernel = _Kernel(pickle.dumps((program, guard, exact)))
    tuples = dask.array.blockwise(kernel, axes, *indexed, meta=metas[0], token="algsimp")
    return [tuples.map_blocks(operator.getitem, k, meta=meta) for k, meta in enumerate(metas)]
