"""Turns a program into something to call.

A call tries up to three ways, each compiled when it is first needed: the program under its guard; the
program as written, without fused multiply-adds; and NumPy, one operator at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from algsimp.analysis.steps import pinned
from algsimp.contract.guard import Guard
from algsimp.ir.interpret import bind_extents, compute, evaluate_nodes
from algsimp.ir.node import Array, Node, walk
from algsimp.ir.program import Program
from algsimp.kernel.call.native import Function, Native
from algsimp.kernel.call.plan import Kernel
from algsimp.kernel.call.relay import Relay, give_up
from algsimp.kernel.partition.split import LARGEST_KERNEL, bulk, fusable_nodes, inexact_nodes
from algsimp.kernel.runtime import abi
from algsimp.kernel.runtime.abi import OVERFLOW, UNDERFLOW, ZERO_DIVISION
from algsimp.kernel.runtime.errstate import errors_are_trapped
from algsimp.kernel.runtime.target import Target
from algsimp.kernel.schedule.checks import edge_checks, guard_checks
from algsimp.kernel.schedule.graph import contractible

_FLAGS = {"over": OVERFLOW, "under": UNDERFLOW, "divide": ZERO_DIVISION}


@dataclass
class _RangeMisses:
    count: int = 0
    callback: Callable[[], None] | None = None

    def __call__(self) -> None:
        self.count += 1
        if self.callback:
            self.callback()


class Runner:
    """Takes values in the order of `program.inputs`, and returns a tuple of fresh arrays."""

    def __init__(
        self, program: Program, guard: Guard | None, exact: bool, target: Target, when_empty: Program
    ) -> None:
        self._misses, self._when_empty = _RangeMisses(), when_empty
        self._way = _Way(program, guard, exact, not exact, target, self._misses)
        self.fast = self._way.fast
        """Serves, without running any Python, calls like one that the runner has seen.

        It returns what the program does, with NumPy scalars for 0-d arrays, and else NotImplemented.
        """

    def __call__(self, *values: Any) -> tuple[Array, ...]:
        if errors_are_trapped() or not all(map(np.size, values)):
            result = _in_numpy(self._when_empty, *values)
        else:
            result = self._way(*values)
        return tuple(map(np.asarray, result)) if type(result) is tuple else (np.asarray(result),)

    @property
    def range_misses(self) -> int:
        """How many calls had an input outside its declared range. NaN is in every range."""
        return self._misses.count

    @property
    def on_range_miss(self) -> Callable[[], None] | None:
        return self._misses.callback

    @on_range_miss.setter
    def on_range_miss(self, callback: Callable[[], None] | None) -> None:
        self._misses.callback = callback


def compile_program(
    program: Program,
    guard: Guard | None = None,
    *,
    exact: bool = False,
    target: Target | None = None,
    when_empty: Program | None = None,
) -> Runner:
    """`target` may name a CPU whose code the host can also run.

    Empty arrays go to `when_empty`, since a stable log-sum-exp needs a maximum.
    """
    when_empty = when_empty or (guard.fallback if guard else program)
    return Runner(program, guard, exact, target or Target.host(), when_empty)


class _Way:
    """One way to run a program. It refers only to later ways, so its code is freed when it is dropped."""

    def __init__(
        self, program: Program, guard: Guard | None, exact: bool, fma: bool, target: Target, misses: Function
    ) -> None:
        written = guard.fallback if guard else program
        self._in_numpy = functools.partial(_in_numpy, written)
        self._native: Function = _declines
        self.fast: Function = _declines
        if not abi.is_supported():
            return
        nodes = program.nodes()
        own_bits = pinned(nodes)
        products = frozenset(contractible(nodes, program.outputs, own_bits) if fma and target.fma else ())
        if guard:
            checks = guard_checks(program, guard)
        else:
            inexact = inexact_nodes(fusable_nodes(nodes, target, own_bits, exact), products, target)
            checks = edge_checks(program, inexact)
        order = walk([*program.outputs, *[check.node for check in checks]])
        fusable = fusable_nodes(order, target, own_bits, exact)
        contracted = products & contractible(order, program.outputs, own_bits)
        retreat: Function = self._in_numpy
        if guard or contracted:
            retreat = _lazy(functools.partial(_Way, written, None, exact, False, target, misses))
        # A sum in another order, or a product that is not rounded, can overflow where NumPy's does not.
        reorders = contracted or any(x.op in ("sum", "mean") and x.dtype.kind == "f" for x in fusable)
        watched = sum(_FLAGS.values()) if guard else OVERFLOW if reorders else 0
        inputs = list(map(program.input_node, program.inputs))
        kernel = Kernel(inputs, program.outputs, checks, contracted, watched)
        in_numpy = [node for node in order if node.args and node not in fusable]
        if in_numpy or sum(map(bulk, fusable)) > LARGEST_KERNEL:
            keep_layout = any(_depends_on_layout(x) and (exact or x in own_bits) for x in in_numpy)
            relay: Function = Relay(
                program,
                kernel,
                fusable,
                lambda part: Native(part, target, True, give_up, misses),
                keep_layout,
            )
            if any(node.operator.kind != "layout" for node in in_numpy):
                errors: dict[str, Any] = dict.fromkeys(_FLAGS if guard else (), "raise")
                relay = np.errstate(all="ignore", **errors)(relay)
            kernel, retreat = Kernel(inputs), _in_relay(relay, _returns_tuple(program), retreat)
        self._native = native = Native(kernel, target, _returns_tuple(program), retreat, misses, True)
        self.fast = native.fast

    def __call__(self, *values: Any) -> Any:
        result = self._native(*values)
        return self._in_numpy(*values) if result is NotImplemented else result


def _declines(*values: Any) -> Any:
    return NotImplemented


def _lazy(make: Callable[[], Function]) -> Function:
    made = functools.cache(make)
    return lambda *values: made()(*values)


def _depends_on_layout(node: Node) -> bool:
    return node.operator.kind in ("reduction", "contraction") and node.dtype.kind == "f"


def _returns_tuple(program: Program) -> bool:
    return program.returns_tuple or len(program.outputs) != 1


def _packed(outputs: Sequence[Any], as_tuple: bool) -> Any:
    if as_tuple:
        return tuple([output if output.ndim else output[()] for output in outputs])
    return outputs[0] if outputs[0].ndim else outputs[0][()]


def _in_relay(relay: Function, as_tuple: bool, retreat: Function) -> Function:
    def call(*values: Any) -> Any:
        try:
            return _packed(relay(*values), as_tuple)
        except FloatingPointError:
            pass  # its traceback holds the temporaries, so leave the handler first
        return retreat(*values)

    return call


def _in_numpy(program: Program, *values: Any) -> Any:
    """Floating-point errors are silent, unless the caller traps some."""
    arrays = dict(zip(program.inputs, values, strict=True))
    extents = bind_extents(program, arrays)
    leaves = {x: np.asarray(arrays[x.name], x.dtype) for x in map(program.input_node, arrays)}
    with np.errstate(all=None if errors_are_trapped() else "ignore"):
        known = evaluate_nodes(program.outputs, functools.partial(compute, extents=extents), leaves)
    return _packed([np.array(known[x]) for x in program.outputs], _returns_tuple(program))
