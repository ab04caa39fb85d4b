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
from algsimp.calls.dynamo import hidden_from_dynamo
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import walk
from algsimp.ir.program import Program, Spec
from algsimp.options import Options
from algsimp.write.array_api import is_native

Run = Callable[..., Sequence[Any]]
Read = Callable[[list[Any]], Program]
_NUMBERS = (bool, int, float)


def is_foreign(value: Any) -> bool:
    return not is_native(value) and (labelled.is_labelled(value) or array_api_compat.is_array_api_obj(value))


@hidden_from_dynamo
def call_foreign(run: Run, read: Read, values: Sequence[Any], options: Options, *, must: bool = False) -> Any:
    """A program's outputs for PyTorch, JAX, CuPy, Dask, pandas or xarray arguments, as a tuple.

    Args:
        run: Computes the outputs from NumPy values.
        read: Gives the program as written, from a `Spec` for each array and each Python number itself.
            Either every number is an input too, or none is.
        must: No function of the user's can take over. Otherwise the result is NotImplemented where only
            that function knows what is meant: with masks and units, or a pandas `mean`, which skips NaN.
    """
    try:
        return tuple(_Call(run, read, options, must).outputs(values))
    except _Declined as reason:
        if must:
            raise AlgsimpError(str(reason)) from None
        return NotImplemented


def _means_only_its_numbers(value: Any) -> bool:
    if array_api_compat.is_dask_array(value):
        return type(value._meta) is np.ndarray  # what its chunks are
    return is_foreign(value) or type(value) in (*_NUMBERS, np.ndarray) or np.isscalar(value)


class _Declined(Exception):
    """These arguments are beyond a program, for the reason given."""


@dataclasses.dataclass(frozen=True)
class _Call:
    run: Run
    read: Read
    options: Options
    must: bool

    def outputs(self, args: Sequence[Any]) -> Sequence[Any]:
        if not all(map(_means_only_its_numbers, args)):
            raise _Declined("masked arrays, units and other subclasses of ndarray cannot be mixed in")
        if pieces := labelled.split_datasets(args):
            return self._in_pieces(*pieces)
        if any(map(labelled.is_labelled, args)):
            return self._labelled(args)
        if not any(map(is_foreign, args)):
            return self.run(*args)
        program = self._program(args)
        return run_in_library(program, [args[k] for k in _input_places(program, args)], self.options)

    def _in_pieces(self, parts: list[list[Any]], join: Callable[[Any], Any]) -> list[Any]:
        return [join(output) for output in zip(*map(self.outputs, parts), strict=True)]

    def _program(self, args: Sequence[Any]) -> Program:
        try:
            return self.read([x if type(x) in _NUMBERS else _spec(x) for x in args])
        except AlgsimpError as error:
            raise _Declined(str(error)) from None

    def _labelled(self, args: Sequence[Any], *, jointly: bool = False) -> Sequence[Any]:
        try:
            values, labels = labelled.align(args)
        except ValueError as error:
            raise _Declined(f"the labelled arguments cannot be combined: {error}") from None
        program = self._program(values)
        if is_pointwise(program):
            is_joined = any(labelled.is_reindexed(*pair) for pair in zip(args, values, strict=True))
            if not jointly and (is_joined or any(x.shape != labels.shape for x in program.outputs)):
                return self._separately(program, args)
            if pieces := labelled.split_columns(args):
                return self._in_pieces(*pieces)
        elif not self.must:
            raise _Declined
        axes = labelled.output_axes(program, [values[k] for k in _input_places(program, values)])
        return list(map(labels.attach, self.outputs(values), axes))

    def _separately(self, program: Program, args: Sequence[Any]) -> list[Any]:
        """Aligns each output with the arguments that it reads, and with no others."""
        groups = defaultdict(list)
        for k, output in enumerate(program.outputs):
            groups[frozenset(node.name for node in walk([output]) if node.op == "input")].append(k)
        outputs: dict[int, Any] = {}
        for names, members in groups.items():
            needed = list(args)
            for k, (name, spec) in zip(_input_places(program, args), program.inputs.items(), strict=True):
                if name not in names and spec.shape:
                    needed[k] = np.ones((), spec.dtype)
            has_labels = any(map(labelled.is_labelled, needed))
            results = self._labelled(needed, jointly=True) if has_labels else self.outputs(needed)
            outputs |= {k: results[k] for k in members}
        return [outputs[k] for k in sorted(outputs)]


def _input_places(program: Program, args: Sequence[Any]) -> list[int]:
    return [k for k, x in enumerate(args) if len(args) == len(program.inputs) or type(x) not in _NUMBERS]


def is_pointwise(program: Program) -> bool:
    """Whether each element of an output depends only on the same element of the inputs."""
    return all(
        node.operator.kind in ("leaf", "elementwise") or node.op.startswith("broadcast")
        for node in program.nodes()
    )


def _spec(array: Any) -> Spec:
    if any(dim is None or dim != dim for dim in array.shape):
        raise AlgsimpError("an array has an unknown extent; in Dask, call compute_chunk_sizes() first")
    name = str(array.dtype).rpartition(".")[2]
    if name == "bfloat16":
        raise AlgsimpError("bfloat16 is not supported: cast it to float32")
    return Spec(array.shape, name)
