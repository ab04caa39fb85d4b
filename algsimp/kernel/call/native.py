"""Builtin functions that run kernels, and learn each new kind of call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from algsimp.kernel.call.kernel import Kernel
from algsimp.kernel.call.plan import Plan, passing
from algsimp.kernel.runtime import machine, records
from algsimp.kernel.runtime.errstate import errors_are_trapped
from algsimp.kernel.runtime.start import builtin
from algsimp.kernel.runtime.target import Target
from algsimp.kernel.runtime.values import Function, Operand, Returned
from algsimp.kernel.schedule.geometry import ShapeMismatch

PASSED = ()
"""What a kernel with no outputs to return gives, unless a check fails."""
MOST_PLANS = 64
"""The most plans that one kernel keeps. A call tries them in turn, and each holds its machine code."""


class GivenUp(FloatingPointError):
    """A check failed, so the call falls back. NumPy raises the base class at a watched flag."""


class Handlers(NamedTuple):
    """What a kernel calls when a check fails."""

    redo_call: Function
    """Computes the result another way, from the arguments. A kernel with nothing to do always calls it."""
    on_range_miss: Callable[[], None]
    repair: Function | None = None
    """Takes the plan, the result, a bit for each block that failed, and the arguments. Returns the result."""


class Native:
    """A kernel, with a plan for each kind of call that it has seen.

    `fast` is a builtin function that serves those kinds, and returns NotImplemented for others. With
    `heeds_errstate`, it also declines while the caller traps floating-point errors.
    """

    def __init__(
        self, kernel: Kernel, target: Target, handlers: Handlers, *, returns_tuple: bool, heeds_errstate: bool
    ) -> None:
        self._kernel, self._target = kernel, target
        self._entry = records.Entry(
            n_arguments=len(kernel.inputs),
            returns_tuple=returns_tuple,
            heeds_errstate=heeds_errstate,
            **{name: id(function) for name, function in handlers._asdict().items()},
        )
        self._handlers, self._plans = handlers, list[Plan]()
        self._entry.kept = self._handlers, self._plans  # `fast` may outlive this object
        self.fast = builtin(self._entry)

    @property
    def calls(self) -> int:
        """How many calls a plan has taken."""
        return self._entry.n_calls

    def __call__(self, *values: Operand) -> Returned | None:
        """Runs the kernel, compiling it if need be. None if an array is empty or does not fit."""
        if (result := self._by_known_plan(values)) is not None:
            return result
        pairs = list(zip(self._kernel.inputs, values, strict=True))
        if any(passing(value, node.dtype) is None for node, value in pairs):
            return self(
                *[np.asarray(x, node.dtype) if passing(x, node.dtype) is None else x for node, x in pairs]
            )
        if not all(map(np.size, values)) or (self._entry.heeds_errstate and errors_are_trapped()):
            return None
        try:
            plan = Plan(self._kernel, values, self._target, by_blocks=bool(self._handlers.repair))
        except ShapeMismatch:
            return None
        with machine.lock:
            plan.load()
            self._add(plan)
        return self._by_known_plan(values)

    def _by_known_plan(self, values: Sequence[Operand]) -> Returned | None:
        result = self.fast(*values)
        return None if result is NotImplemented else result

    def _add(self, plan: Plan) -> None:
        plans = self._plans
        plan.record.next_plan = self._entry.first_plan
        plans.append(plan)
        self._entry.first_plan = ctypes.addressof(plan.record)
        if len(plans) > MOST_PLANS:
            plans[1].record.next_plan = 0
            del plans[0]
