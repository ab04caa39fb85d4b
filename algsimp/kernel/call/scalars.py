"""Compiles a program on scalars to a builtin function that also unpacks vectors and builds its result."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from algsimp.contract.guard import Guard
from algsimp.ir.program import Program
from algsimp.kernel.call.plan import Plan
from algsimp.kernel.call.prepare import prepare
from algsimp.kernel.runtime import abi, records
from algsimp.kernel.runtime.records import NOT_A_VECTOR, WORD_BYTES, Builds, KeepAlive
from algsimp.kernel.runtime.start import scalar_builtin
from algsimp.kernel.runtime.target import Target
from algsimp.kernel.runtime.values import Function


@dataclass(frozen=True)
class Block:
    """A C-ordered float64 array, filled from as many outputs as it has elements."""

    shape: tuple[int, ...]


Template: TypeAlias = "Block | list[Template] | tuple[Template, ...] | None"
"""The form of a result, which takes the outputs in order. None is one `np.float64`."""


def compile_scalars(
    program: Program,
    guard: Guard | None,
    lengths: Sequence[int | None],
    result: Template,
    otherwise: Function,
    *,
    exact: bool,
    largest_integer: int,
) -> Function | None:
    """A builtin function for a program whose inputs and outputs are all float64 scalars.

    None if NumPy must run some of it. `algsimp.calls.scalars.scalar_entry` describes the parameters.
    """
    if not abi.is_supported():
        return None
    target = Target.host()
    prepared = prepare(program, guard, target, exact=exact, fma=not exact)
    whole = prepared.kernel
    if prepared.in_numpy or any(node.shape for node in whole.nodes()):
        return None
    kernels = [part.kernel for part in whole.parts(prepared.fusable)]
    stored = dict.fromkeys(
        [*whole.inputs, *whole.outputs, *[x for kernel in kernels for x in kernel.outputs]]
    )
    numbers = [0 if x.number is None else x.number for x in stored]
    kept, slots = KeepAlive([otherwise]), (ctypes.c_double * len(stored))(*numbers)
    first = kept.address(slots)
    addresses = {node: first + WORD_BYTES * k for k, node in enumerate(stored)}
    kept += (plans := [Plan(x, [node.dtype.type(0) for node in x.inputs], target) for x in kernels])
    distinct = dict.fromkeys(whole.outputs)
    entry = records.ScalarEntry(
        n_parameters=len(lengths),
        lengths=kept.words(NOT_A_VECTOR if length is None else length for length in lengths),
        largest_integer=largest_integer,
        slots=first,
        steps=kept.records(plan.bound_to(addresses) for plan in plans),
        n_steps=len(plans),
        # Python's own floats raise an error at these two.
        scalar_watched=whole.watched | abi.OVERFLOW | abi.ZERO_DIVISION,
        output_slots=kept.words(map(addresses.__getitem__, distinct)),
        n_output_slots=len(distinct),
        template=kept.address(_template(result, map(addresses.__getitem__, whole.outputs), kept)),
        otherwise=id(otherwise),
    )
    entry.kept = kept
    return scalar_builtin(entry)


def _template(form: Template, outputs: Iterator[int], kept: KeepAlive) -> records.Template:
    if form is None:
        return records.Template(Builds.SCALAR, 1, kept.words([next(outputs)]))
    if isinstance(form, Block):
        items = [next(outputs) for _ in range(math.prod(form.shape))]
        return records.Template(
            Builds.ARRAY, len(items), kept.words(items), len(form.shape), kept.words(form.shape)
        )
    builds = Builds.LIST if isinstance(form, list) else Builds.TUPLE
    return records.Template(
        builds, len(form), kept.records([_template(item, outputs, kept) for item in form])
    )
