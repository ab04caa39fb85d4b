"""Calls on arrays that are not NumPy's. No library is imported here: its arrays show that it is loaded."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence

import array_api_compat
import numpy as np

from algsimp.calls import labelled
from algsimp.calls.devices import run_in_library
from algsimp.calls.output_axes import output_axes
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError
from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Node, walk
from algsimp.ir.program import Program, Spec
from algsimp.options import Options
from algsimp.write.array_api import ForeignArray, is_native

Run = Callable[..., Sequence[ForeignArray]]
"""Computes a program's outputs from NumPy values."""
Read = Callable[[list[object]], Program]
"""Gives the program as written, from a `Spec` for each array and from each Python number itself."""


def is_foreign(value: object) -> bool:
    """Whether it is an array of pandas, xarray, Dask, PyTorch, JAX or another array API library."""
    return not is_native(value) and (labelled.is_labelled(value) or array_api_compat.is_array_api_obj(value))


def call_foreign(
    run: Run, read: Read, values: Sequence[ForeignArray], options: Options
) -> tuple[ForeignArray, ...]:
    """A program's outputs, for arguments of which some are foreign. The program means what NumPy computes."""
    return tuple(_Call(run, read, options).outputs(values))


@dataclasses.dataclass(frozen=True)
class _Call:
    """Takes labels off the arguments, runs the program where their data is, and puts the labels back."""

    run: Run
    read: Read
    options: Options

    def outputs(self, args: Sequence[ForeignArray], *, is_one_group: bool = False) -> Sequence[ForeignArray]:
        """Runs the program on labelled, chunked or device arrays, each in its own library's way.

        With `is_one_group`, all outputs are aligned with all arguments.
        """
        if not all(map(_has_no_mask_or_unit, args)):
            raise AlgsimpTypeError("masked arrays, units and other subclasses of ndarray cannot be mixed in")
        if pieces := labelled.split_datasets(args):
            if labelled.differ_in_variables(args) and not is_one_group:
                values, _ = labelled.align(pieces.arguments[0])
                if program := self._pointwise_program(values):
                    return self._by_groups(program, args)
            return self._in_pieces(pieces)
        if any(map(labelled.is_labelled, args)):
            return self._labelled(args, is_one_group)
        if any(map(is_foreign, args)):
            return run_in_library(self._program(args), args, self.options)
        return self.run(*args)

    def _in_pieces(self, pieces: labelled.Pieces) -> list[ForeignArray]:
        return [pieces.join(output) for output in zip(*map(self.outputs, pieces.arguments), strict=True)]

    def _program(self, args: Sequence[ForeignArray]) -> Program:
        return self.read([x if _is_number(x) else _spec(x) for x in args])

    def _pointwise_program(self, args: Sequence[ForeignArray]) -> Program | None:
        """The program, if each element of an output depends only on the same element of the inputs.

        It is read with open extents, so that a program that uses them, such as `x/x.size`, does not count.
        """

        def opened(spec: Spec) -> Spec:
            return Spec([1 if extent == 1 else f"n{extent}" for extent in spec.shape], spec.dtype)

        try:
            program = self.read([x if _is_number(x) else opened(_spec(x)) for x in args])
        except AlgsimpError:
            return None
        return program if all(map(_is_pointwise, program.nodes())) else None

    def _labelled(self, args: Sequence[ForeignArray], is_one_group: bool) -> Sequence[ForeignArray]:
        """The outputs for pandas objects or DataArrays."""
        values, labels = labelled.align(args)
        program = self._program(values)
        is_joined = any(labelled.is_reindexed(*pair) for pair in zip(args, values, strict=True))
        may_differ_in_labels = is_joined or any(x.shape != labels.shape for x in program.outputs)
        if may_differ_in_labels and not is_one_group and self._pointwise_program(values):
            return self._by_groups(program, args)
        if (columns := labelled.split_columns(args)) and self._pointwise_program(values):
            return self._in_pieces(columns)
        _check_alignment(program, args, values, labels)
        return list(map(labels.attach, self.outputs(values), output_axes(program, values)))

    def _by_groups(self, program: Program, args: Sequence[ForeignArray]) -> list[ForeignArray]:
        """Aligns each output of a pointwise program with the arguments that it reads, and with no others."""
        groups = defaultdict(list)
        for k, output in enumerate(program.outputs):
            groups[frozenset(node.name for node in walk([output]) if node.op == "input")].append(k)
        outputs: dict[int, ForeignArray] = {}
        for names, members in groups.items():
            needed = [
                arg if name in names or _is_number(arg) else np.ones((), spec.dtype)
                for arg, (name, spec) in zip(args, program.inputs.items(), strict=True)
            ]
            results = self.outputs(needed, is_one_group=True)
            outputs |= {k: results[k] for k in members}
        return [outputs[k] for k in sorted(outputs)]


def _is_pointwise(node: Node) -> bool:
    return node.operator.broadcasts or node.operator.kind in ("leaf", "elementwise")


def _check_alignment(
    program: Program, args: Sequence[ForeignArray], values: Sequence[ForeignArray], labels: labelled.Labels
) -> None:
    """Refuses a program that aligning would change, such as `sum(a) + sum(b)` or `a @ b` with unlike labels.

    All arguments are aligned before the program runs, whereas the library aligns at each operation.
    """
    given = dict(zip(map(program.input_node, program.inputs), zip(args, values, strict=True), strict=True))
    if not (moved := {node for node, (arg, _) in given.items() if labels.is_moved(arg)}):
        return
    resized = {node for node in moved if labelled.is_reindexed(*given[node])}
    with_labels = {node for node, (arg, _) in given.items() if labelled.is_labelled(arg)}

    def inputs_read(node: Node, operands: list[set[Node]]) -> set[Node]:
        read = ({node} & with_labels).union(*operands)
        is_total = node.operator.kind == "reduction" and not node.shape  # to which order does not matter
        if _is_pointwise(node) or read.isdisjoint(resized if is_total else moved):
            return read
        if read == with_labels and (len(operands) == 1 or _contracts_one_aligned_axis(program, node, values)):
            return read
        raise AlgsimpError(
            f"the arguments' labels differ, and aligning them would change the operands of {node.op}; "
            "pass plain arrays, or use algsimp.jit, under which the library aligns each operation"
        )

    evaluate_nodes(program.outputs, inputs_read)


def _contracts_one_aligned_axis(program: Program, node: Node, values: Sequence[ForeignArray]) -> bool:
    """Whether the node is a product that pairs equal labels, as `frame @ series` does."""
    if node.op not in ("matmul", "vecdot"):
        return False
    left, right = output_axes(program.with_outputs(node.args), values)
    summed = -2 if node.op == "matmul" and len(node.args[1].shape) > 1 else -1
    return left is not None and right is not None and left[-1] == right[summed]


def _is_number(value: object) -> bool:
    return type(value) in (bool, int, float, complex)


def _has_no_mask_or_unit(value: object) -> bool:
    if array_api_compat.is_dask_array(value):
        return type(getattr(value, "_meta", None)) is np.ndarray  # the type of its chunks
    return is_foreign(value) or type(value) is np.ndarray or np.isscalar(value)


def _spec(array: ForeignArray) -> Spec:
    if any(dim is None or dim != dim for dim in array.shape):
        raise AlgsimpError("an array has an unknown extent; in Dask, call compute_chunk_sizes() first")
    name = str(array.dtype).rpartition(".")[2]
    if name == "bfloat16":
        raise AlgsimpTypeError("bfloat16 is not supported: cast it to float32")
    return Spec(array.shape, name)
