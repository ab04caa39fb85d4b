"""Builtin functions that run kernels, and learn each new kind of call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from algsimp.kernel.call.plan import Kernel, Plan, passing
from algsimp.kernel.runtime import machine, records
from algsimp.kernel.runtime.start import builtin
from algsimp.kernel.runtime.target import Target
from algsimp.kernel.schedule.geometry import ShapeMismatch

MOST_PLANS = 64

Function = Callable[..., Any]


class Native:
    """`fast` serves the kinds of call that the object has seen, and returns NotImplemented for others.

    A call that a kernel gives up goes to `retreat`, as does every call of a kernel with nothing to do.
    """

    def __init__(
        self,
        kernel: Kernel,
        target: Target,
        returns_tuple: bool,
        retreat: Function,
        on_range_miss: Function,
        heeds_errstate: bool = False,
    ) -> None:
        self._kernel, self._target = kernel, target
        self._entry = records.Entry(
            0, len(kernel.inputs), returns_tuple, id(retreat), id(on_range_miss), heeds_errstate
        )
        self._entry.callbacks = retreat, on_range_miss
        self._entry.plans = []
        self.fast = builtin(self._entry)

    def __call__(self, *values: Any) -> Any:
        """As `fast`, but compiles if need be. NotImplemented for arrays that are empty or do not fit."""
        result = self.fast(*values)
        if result is not NotImplemented:
            return result
        pairs = list(zip(self._kernel.inputs, values, strict=True))
        if any(passing(value, node.dtype) is None for node, value in pairs):
            return self(
                *[np.asarray(x, node.dtype) if passing(x, node.dtype) is None else x for node, x in pairs]
            )
        if not all(map(np.size, values)):
            return NotImplemented
        try:
            plan = Plan(self._kernel, values, self._target)
        except ShapeMismatch:
            return NotImplemented
        with machine.lock:
            plan.load()
            self._add(plan)
        return self.fast(*values)

    def _add(self, plan: Plan) -> None:
        plans = self._entry.plans
        plan.record.next_plan = self._entry.first_plan
        plans.append(plan)
        self._entry.first_plan = ctypes.addressof(plan.record)
        if len(plans) > MOST_PLANS:
            plans[1].record.next_plan = 0
            del plans[0]
