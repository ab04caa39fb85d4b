"""Dask arrays: they stay lazy, and each chunk runs one fused kernel."""

from __future__ import annotations

import dataclasses
import operator
import pickle
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from algsimp.analysis.steps import pinned
from algsimp.calls.compiled import runner_for, searched
from algsimp.contract.guard import Guard
from algsimp.ir import formulas
from algsimp.ir.node import Array, Attrs, Node, make, variable, walk
from algsimp.ir.operators import OPERATORS
from algsimp.ir.program import Program, Spec
from algsimp.options import Options
from algsimp.write.array_api import ForeignArray, Library, input_values

if TYPE_CHECKING:
    import dask.array


def run(program: Program, args: Sequence[object], options: Options, library: Library) -> list[ForeignArray]:
    """Lazy arrays for the program's outputs."""
    exact = options.mode == "exact"
    if _is_one_kernel(program):  # simplified for a chunk, and guarded there
        values, _ = _leaf_values(program, args)
        on_chunks, operands = _for_chunks(program, program.outputs, values)
        answer = searched(on_chunks, options)
        return _map_chunks(answer.program, answer.guard, operands, exact)
    answer = searched(program.without_ranges(), dataclasses.replace(options, unconditional=True))
    by_chunks = {name for name, record in OPERATORS.items() if record.kind != "opaque"}
    outputs = formulas.expand_missing(answer.program.outputs, by_chunks)
    return _run_in_regions(answer.program.with_outputs(outputs), args, library, exact)


def _is_one_kernel(program: Program) -> bool:
    """Whether the program is elementwise, with outputs of one shape."""
    kinds = {node.operator.kind for node in program.nodes() if node.op != "broadcast_like"}
    return kinds <= {"leaf", "elementwise"} and len({output.shape for output in program.outputs}) == 1


def _run_in_regions(
    program: Program, args: Sequence[object], library: Library, exact: bool
) -> list[ForeignArray]:
    """Dask reduces and rearranges, and a kernel computes each elementwise stretch in between."""
    order, (values, extents) = program.nodes(), _leaf_values(program, args)
    fixed = pinned(order)

    def value(node: Node) -> ForeignArray:
        """The node's array. For an elementwise node, that is one kernel over the arrays made so far."""
        if node not in values:
            root = make("keep", (node,)) if node in fixed else node
            region, operands = _for_chunks(program, [root], values)
            (values[node],) = _map_chunks(region, None, operands, exact)
        return values[node]

    for node in order:
        if node.operator.kind in ("leaf", "elementwise"):
            continue
        operands = list(map(value, node.args))
        if node.operator.kind == "opaque" or any(0 in x.shape for x in operands):  # Dask trips on empty ones
            values[node] = _on_whole_arrays(node, operands)
        else:
            values[node] = library.compute(node, operands, extents)
    return [library.adopt(value(node)) for node in program.outputs]


def _on_whole_arrays(node: Node, operands: Sequence[ForeignArray]) -> dask.array.Array:
    """One task that runs NumPy's function, for an operator such as `solve` that chunks do not serve."""
    import dask.array

    task = dask.delayed(_Operator(node.op, node.attrs), pure=True, traverse=False)(*operands)
    return dask.array.from_delayed(task, node.shape, meta=np.empty((0,) * len(node.shape), node.dtype))


def _leaf_values(program: Program, args: Sequence[object]) -> tuple[dict[Node, ForeignArray], dict[str, int]]:
    """As `input_values`, with the constants too."""
    values, extents = input_values(program, args)
    values.update({node: node.value for node in program.nodes() if node.op == "constant"})
    return values, extents


def _for_chunks(
    program: Program, roots: Sequence[Node], values: Mapping[Node, ForeignArray]
) -> tuple[Program, list[ForeignArray]]:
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


def _map_chunks(
    program: Program, guard: Guard | None, operands: Sequence[ForeignArray], exact: bool
) -> list[ForeignArray]:
    """Lazy arrays for an elementwise program's outputs, with one task for each chunk."""
    import dask.array

    rank = max((len(x.shape) for x in operands), default=0)
    axes = tuple(range(rank))
    indexed = [item for x in map(dask.array.asarray, operands) for item in (x, axes[rank - x.ndim :])]
    metas = [np.empty((0,) * rank, output.dtype) for output in program.outputs]
    kernel = _Kernel(pickle.dumps((program, guard, exact)))
    tuples = dask.array.blockwise(kernel, axes, *indexed, meta=metas[0], token="algsimp")
    return [tuples.map_blocks(operator.getitem, k, meta=meta) for k, meta in enumerate(metas)]


@dataclasses.dataclass(frozen=True)
class _Kernel:
    """A program that runs on chunks. It is held pickled, so that Dask names its tasks alike in every run."""

    pickled: bytes

    def __call__(self, *chunks: Array) -> tuple[Array, ...]:
        return runner_for(*pickle.loads(self.pickled))(*chunks)


@dataclasses.dataclass(frozen=True)
class _Operator:
    """An operator and its attributes, as a function that travels to the workers."""

    name: str
    attrs: Attrs

    def __call__(self, *arrays: Array) -> object:
        return OPERATORS[self.name].evaluate(*arrays, **dict(self.attrs))
