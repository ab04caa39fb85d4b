"""Writes a program's one output straight into an existing array, such as a slice that is assigned to."""

from __future__ import annotations

import dataclasses

import numpy as np

from algsimp.ir.node import Array, variable
from algsimp.kernel.call.driver import make_driver
from algsimp.kernel.call.kernel import Kernel
from algsimp.kernel.call.native import PASSED, Handlers, Native
from algsimp.kernel.call.plan import passing
from algsimp.kernel.call.prepare import Prepared
from algsimp.kernel.runtime.values import Function, Operand


class Writer:
    """A second compilation of a program, which takes the destination as its first argument."""

    def __init__(self, prepared: Prepared) -> None:
        (output,) = prepared.kernel.outputs
        destination = variable("the destination", output.dtype, output.shape)
        self._inputs = inputs = [destination, *prepared.kernel.inputs]
        kernel = dataclasses.replace(prepared.kernel, inputs=inputs, destinations={output: destination})
        redo_call: Function = _ignore
        if not prepared.is_one_kernel:
            redo_call = _unless_given_up(make_driver(prepared._replace(kernel=kernel), _ignore))
            kernel = Kernel(inputs)
        handlers = Handlers(redo_call, _ignore)
        self._native = Native(kernel, prepared.target, handlers, returns_tuple=True, heeds_errstate=True)

    @staticmethod
    def suits(prepared: Prepared) -> bool:
        """Whether a kernel computes the only output, no later step reads it, and NumPy only takes views."""
        outputs, only_views = prepared.kernel.outputs, all(x.operator.view for x in prepared.in_numpy)
        if len(outputs) != 1 or outputs[0] not in prepared.fusable or not only_views:
            return False
        later = (part.kernel.inputs for part in prepared.kernel.parts(prepared.fusable))
        return not any(outputs[0] in inputs for inputs in later)

    def write(self, out: Array, *values: Operand) -> bool:
        """`out` must have the output's shape and dtype, and share no memory with the values.

        False means that the caller must compute the output another way. Some of `out` may have changed.
        """
        verdict = self._native.fast(out, *values)
        if verdict is NotImplemented and self._takes(out, *values):
            verdict = self._native(out, *values)
        return bool(verdict == PASSED)

    def _takes(self, out: Array, *values: Operand) -> bool:
        if type(out) is not np.ndarray or not out.flags.writeable or not all(out.strides):
            return False
        return len(values) + 1 == len(self._inputs) and all(
            passing(value, node.dtype) is not None and np.ndim(value) == len(node.shape)
            for node, value in zip(self._inputs, (out, *values), strict=True)
        )


def _ignore(*values: object) -> None:
    pass


def _unless_given_up(steps: Function) -> Function:
    def call(*values: Operand) -> object:
        try:
            return steps({}, *values)
        except FloatingPointError:
            return None

    return call
