"""The quickest way to call a program on a few numbers, as an ODE solver calls a right-hand side."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from algsimp.calls.compiled import searched
from algsimp.calls.version import cheapest_to_run
from algsimp.contract.lowering import lowered
from algsimp.ir import build
from algsimp.ir.node import FLOAT64
from algsimp.ir.program import Program, Spec
from algsimp.ir.scalars import passed_as_scalars
from algsimp.kernel.call.scalars import Block as Block
from algsimp.kernel.call.scalars import Template as Template
from algsimp.kernel.call.scalars import compile_scalars
from algsimp.kernel.runtime.values import Function
from algsimp.options import Options


def scalar_entry(
    program: Program,
    options: Options,
    arguments: Sequence[int | None],
    result: Template,
    otherwise: Function,
    *,
    largest_integer: int = -1,
) -> Function | None:
    """A builtin function that runs no Python. None if a kernel cannot compute all of the program.

    Args:
        program: Its inputs are float64 scalars, in the order of the unpacked arguments. Integer outputs
            become floats.
        arguments: For each parameter, None if it is a float, or the length of a vector to unpack: a float64
            array, a list or a tuple.
        result: What to build from the outputs.
        otherwise: Takes every other call, and those in which the guard fails, an output is not finite, or
            an operation overflows or divides by zero.
        largest_integer: Python ints up to this magnitude count as floats, if some argument is a float.
    """
    count = sum(1 if length is None else length for length in arguments)
    assert [Spec(spec.shape, spec.dtype) for spec in program.inputs.values()] == [Spec(())] * count
    if any(node.shape or (node.dtype != FLOAT64 and node.dtype.kind not in "iu") for node in program.outputs):
        return None
    outputs = passed_as_scalars(lowered(program, options.mode, for_calls=True).outputs)
    program = program.with_outputs(build.cast(node, FLOAT64) for node in outputs)
    options = dataclasses.replace(options, guarded=True)
    answer = cheapest_to_run(searched(program, options), options)
    exact = options.mode == "exact"
    return compile_scalars(
        answer.program,
        answer.guard,
        arguments,
        result,
        otherwise,
        exact=exact,
        largest_integer=largest_integer,
    )
