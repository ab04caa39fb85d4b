"""Guesses about a call's data, which stand in for declared ranges. The guard keeps a wrong guess right."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from algsimp.analysis.edges import near_edges
from algsimp.analysis.facts import FactTable, limits
from algsimp.analysis.sums import SUMS
from algsimp.contract.sources import is_library_call
from algsimp.ir.node import DType, Node, walk
from algsimp.ir.ops.record import Bounds
from algsimp.ir.program import Program, Spec
from algsimp.kernel.runtime.values import Operand

Ranges = dict[str, Bounds]

_SAMPLE = 1 << 16
"""About how many elements of an array are looked at."""
_LARGEST_GUESSED = 1e30
"""Larger elements get no range, since one would leave no room for a product."""
_OCTAVES_BELOW = 20
"""How far under its least sample a positive array may go. A minimum varies more than a maximum does."""
_ULPS_BELOW_ONE = 8
"""The class between 0 and 1 ends this far short, so that `1 - b**t` is positive however a kernel rounds."""
_SMALL_SHARE = 50
"""An input is cheap to check if the program does this many operations for each of its elements."""


def with_ranges(program: Program, ranges: Mapping[str, Bounds]) -> Program:
    """The program with these ranges declared."""
    guessed = {
        name: Spec(program.inputs[name].shape, program.inputs[name].dtype, ranges[name]) for name in ranges
    }
    return dataclasses.replace(program, inputs={**program.inputs, **guessed})


def array_ranges(program: Program, values: Mapping[str, Operand], is_tensor_algebra: bool = False) -> Ranges:
    """A generous range for each float array that has none.

    In tensor algebra, an input that is only multiplied and summed gets none, since its check would take
    a pass of its own.
    """
    order = program.nodes()
    if is_tensor_algebra or any(map(is_library_call, order)):
        totals = {node for node in order if is_library_call(node) or node.operator.combiner == "add"}
        order = walk((node for node in order if not _is_multilinear(node)), stop=totals)
    return _around_each(program, values, {node.name for node in order if node.op == "input"})


def small_positive_ranges(program: Program, values: Mapping[str, Operand], work: float) -> Ranges:
    """Guessed ranges for the non-negative arrays that are cheap to check beside a cost of `work`.

    A sum of products of such arrays cannot cancel, so it may be multiplied out.
    """
    small = {name for name, value in values.items() if np.size(value) * _SMALL_SHARE <= work}
    return {name: bounds for name, bounds in _around_each(program, values, small).items() if bounds[0] >= 0}


def _around_each(program: Program, values: Mapping[str, Operand], wanted: set[str]) -> Ranges:
    names = [
        name for name, spec in program.inputs.items() if name in wanted and spec.shape and _is_open(spec)
    ]
    return {name: bounds for name in names if (bounds := _around(values[name]))}


def _is_open(spec: Spec) -> bool:
    """Whether it is a float input with no declared range."""
    return spec.range is None and spec.dtype.kind == "f"


def _is_multilinear(node: Node) -> bool:
    return (
        node.operator.kind != "elementwise" or node.op in (*SUMS, "square") or bool(node.operator.linear_in)
    )


def _around(value: Operand) -> Bounds | None:
    """A range around a sample of the finite elements."""
    array = np.asarray(value)
    step = math.ceil((array.size / _SAMPLE) ** (1 / max(array.ndim, 1))) | 1
    sample = array[(slice(None, None, step),) * array.ndim]
    if not (sample := sample[np.isfinite(sample)]).size:
        return None
    low, high = float(sample.min()), float(sample.max())
    if (largest := max(-low, high, 1.0)) > _LARGEST_GUESSED:
        return None
    reach = 2.0 ** math.ceil(math.log2(largest) + 1)
    return (low and 2.0 ** math.floor(math.log2(low) - _OCTAVES_BELOW) if low >= 0 else -reach), reach


def loosened(old: Ranges, new: Ranges) -> Ranges:
    """The guesses after `old` ones have failed: only which arrays are never negative, and after that none."""
    kept = [name for name in old if name in new and old[name][1] < math.inf]
    return {name: (0.0, math.inf) for name in kept if min(old[name][0], new[name][0]) >= 0}


def sign_ranges(program: Program, names: Sequence[str], values: Mapping[str, Operand]) -> Ranges:
    """A guessed range for each of these scalars: negative, between 0 and 1, or at least 1."""
    classes = {
        name: _sign_class(float(np.asarray(values[name])), program.inputs[name].dtype) for name in names
    }
    return {name: bounds for name, bounds in classes.items() if bounds}


def _sign_class(value: float, dtype: DType) -> Bounds | None:
    """The range of the value's class, if it has one.

    The classes stop at the cube roots of the dtype's limits, so that short products stay in range.
    """
    small, large = limits(dtype).tiny ** (1 / 3), limits(dtype).max ** (1 / 3)
    classes = (-large, -small), (small, 1 - _ULPS_BELOW_ONE * limits(dtype).eps), (1.0, large)
    return next(((low, high) for low, high in classes if low <= value <= high), None)


def decisive_scalars(program: Program, values: Mapping[str, Operand]) -> list[str]:
    """The scalars whose present signs keep some value clear of a pole or of a domain's edge.

    With `0 < b < 1` and `v >= 0`, the sum `b*v + (1 - b)*g**2` cannot cancel, and its root needs no check.
    And `1 - b**t` is positive, so an array's division by it can join the other scalar factors. Any other
    scalar is a parameter whose next value may be anything.
    """
    scalars = [name for name, spec in program.inputs.items() if not spec.shape and _is_open(spec)]
    has_arrays = any(spec.shape for spec in program.inputs.values())
    if not (scalars and has_arrays and _near_edges(program)):
        return []
    program = with_ranges(program, array_ranges(program, values))
    risky = _near_edges(program)
    cleared = risky - _near_edges(with_ranges(program, sign_ranges(program, scalars, values)))
    read = {node.name for node in walk(cleared) if node.op == "input"}
    return [name for name in scalars if name in read]


def _near_edges(program: Program) -> set[Node]:
    return {node for node, _ in near_edges(program.nodes(), FactTable(program.inputs))}
