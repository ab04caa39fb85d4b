"""Calls on arrays that are not NumPy's. No library is imported here: its arrays show that it is loaded."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat
import numpy as np

from algsimp.calls import labelled
from algsimp.calls.devices import run_in_library
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError
from algsimp.ir.node import walk
from algsimp.ir.program import Program, Spec
from algsimp.options import Options
from algsimp.write.array_api import is_native

_NUMBERS = (bool, int, float, complex)


def is_foreign(value: object) -> bool:
    """Whether it is an array of pandas, xarray, Dask, PyTorch, JAX or another array API library."""
    return not is_native(value) and (labelled.is_labelled(value) or array_api_compat.is_array_api_obj(value))


def call_foreign(
    run: Callable[..., Sequence[Any]],
    read: Callable[[list[Any]], Program],
    values: Sequence[Any],
    options: Options,
) -> tuple[Any, ...]:
    """A program's outputs, for arguments of which some are foreign. The program means what NumPy computes.

    Args:
        run: Computes the outputs from NumPy values.
        read: Gives the program as written, from a `Spec` for each array and each Python number itself.
    """
    return tuple(_Call(run, read, options).outputs(values))


@dataclasses.dataclass(frozen=True)
class _Call:
    run: Callable[..., Sequence[Any]]
    read: Callable[[list[Any]], Program]
    options: Options

    def outputs(self, args: Sequence[Any], *, is_one_group: bool = False) -> Sequence[Any]:
        """Runs the program on labelled, chunked or device arrays, each in its own library's way.

        With `is_one_group`, all outputs are aligned with all arguments.
        """
        if not all(map(_means_only_its_numbers, args)):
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

    def _in_pieces(self, pieces: labelled.Pieces) -> list[Any]:
        return [pieces.join(output) for output in zip(*map(self.outputs, pieces.arguments), strict=True)]

    def _program(self, args: Sequence[Any]) -> Program:
        return self.read([x if type(x) in _NUMBERS else _spec(x) for x in args])

    def _pointwise_program(self, args: Sequence[Any]) -> Program | None:
        """The program, if each element of an output depends only on the same element of the inputs.

        It is read with its extents left open, so that one that uses them, as in `x/x.size`, is not.
        """

        def opened(spec: Spec) -> Spec:
            return Spec([1 if extent == 1 else f"n{extent}" for extent in spec.shape], spec.dtype)

        try:
            program = self.read([x if type(x) in _NUMBERS else opened(_spec(x)) for x in args])
        except AlgsimpError:
            return None
        kinds = {node.operator.kind for node in program.nodes() if not node.operator.broadcasts}
        return program if kinds <= {"leaf", "elementwise"} else None

    def _labelled(self, args: Sequence[Any], is_one_group: bool) -> Sequence[Any]:
        values, labels = labelled.align(args)
        program = self._program(values)
        is_joined = any(labelled.is_reindexed(*pair) for pair in zip(args, values, strict=True))
        are_apart = not is_one_group and (is_joined or any(x.shape != labels.shape for x in program.outputs))
        pieces = labelled.split_columns(args)
        if (are_apart or pieces) and self._pointwise_program(values):
            return self._in_pieces(pieces) if pieces and not are_apart else self._by_groups(program, args)
        return list(map(labels.attach, self.outputs(values), labelled.output_axes(program, values)))

    def _by_groups(self, program: Program, args: Sequence[Any]) -> list[Any]:
        """Aligns each output of a pointwise program with the arguments that it reads, and with no others."""
        groups = defaultdict(list)
        for k, output in enumerate(program.outputs):
            groups[frozenset(node.name for node in walk([output]) if node.op == "input")].append(k)
        outputs: dict[int, Any] = {}
        for names, members in groups.items():
            needed = [
                arg if name in names or type(arg) in _NUMBERS else np.ones((), spec.dtype)
                for arg, (name, spec) in zip(args, program.inputs.items(), strict=True)
            ]
            results = self.outputs(needed, is_one_group=True)
            outputs |= {k: results[k] for k in members}
        return [outputs[k] for k in sorted(outputs)]


def _means_only_its_numbers(value: Any) -> bool:
    if array_api_compat.is_dask_array(value):
        return type(value._meta) is np.ndarray  # what its chunks are
    return is_foreign(value) or type(value) in (*_NUMBERS, np.ndarray) or np.isscalar(value)


def _spec(array: Any) -> Spec:
    if any(dim is None or dim != dim for dim in array.shape):
        raise AlgsimpError("an array has an unknown extent; in Dask, call compute_chunk_sizes() first")
    name = str(array.dtype).rpartition(".")[2]
    if name == "bfloat16":
        raise AlgsimpTypeError("bfloat16 is not supported: cast it to float32")
    return Spec(array.shape, name)
