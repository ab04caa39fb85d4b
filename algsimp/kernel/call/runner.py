"""Turns a program into something to call.

A call makes up to three attempts, each compiled when it is first needed: the program under its guard; the
program as written, without fused multiply-adds; and NumPy, one operator at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from algsimp.contract.guard import Guard
from algsimp.contract.sources import is_library_call
from algsimp.ir.interpret import bind_extents, compute, evaluate_nodes
from algsimp.ir.node import Array, Node, substitute, variable, walk
from algsimp.ir.program import Program, Spec
from algsimp.ir.scalars import as_passed
from algsimp.kernel.call import blocks
from algsimp.kernel.call.driver import make_driver
from algsimp.kernel.call.into import Writer
from algsimp.kernel.call.kernel import Kernel
from algsimp.kernel.call.native import Handlers, Native
from algsimp.kernel.call.plan import Plan
from algsimp.kernel.call.prepare import Prepared, prepare
from algsimp.kernel.partition.split import needs_copy
from algsimp.kernel.runtime import abi
from algsimp.kernel.runtime.errstate import errors_are_trapped
from algsimp.kernel.runtime.target import Target
from algsimp.kernel.runtime.values import Function, Operand, Returned


@dataclass
class Counter:
    """Counts an event, and tells a listener of each."""

    count: int = 0
    listener: Callable[[], None] | None = None

    def __call__(self) -> None:
        self.count += 1
        if self.listener:
            self.listener()


@dataclass(frozen=True)
class _Settings:
    exact: bool
    target: Target
    range_misses: Counter


class Runner:
    """Takes values in the order of `program.inputs`, and returns a tuple of fresh arrays."""

    def __init__(
        self, program: Program, guard: Guard | None, exact: bool, target: Target, as_written: Program
    ) -> None:
        self._as_written = as_written
        self.range_misses = Counter()
        """Calls with an input outside its declared range. NaN is in every range."""
        self.fallbacks = Counter()
        """Calls that were redone from the start, for any reason."""
        settings = _Settings(exact, target, self.range_misses)
        self._first = _Attempt(program, guard, settings, fma=not exact, on_fallback=self.fallbacks)
        self.fast = self._first.fast
        """Serves calls like one that the runner has seen. A single kernel runs no Python.

        It returns what the program does, with NumPy scalars for 0-d arrays, and else NotImplemented.
        """

    def __call__(self, *values: Operand) -> tuple[Array, ...]:
        if needs_numpy(values):
            return numpy_outputs(self._as_written, *values)
        result = self._first(*values)
        return tuple(map(np.asarray, result)) if isinstance(result, tuple) else (np.asarray(result),)

    @functools.cached_property
    def into(self) -> Callable[..., bool]:
        """Takes an array and the values, and writes the only output into the array. See `Writer`."""
        prepared = self._first.prepared
        return Writer(prepared).write if prepared and Writer.suits(prepared) else lambda *_: False

    @property
    def native_calls(self) -> int:
        """How many calls have gone through compiled code."""
        return self._first.native.calls if self._first.native else 0


def compile_program(
    program: Program,
    guard: Guard | None = None,
    *,
    exact: bool = False,
    target: Target | None = None,
    as_written: Program | None = None,
) -> Runner:
    """A runner for the program. `target` may name another CPU whose code the host can run.

    `as_written` serves the calls that `needs_numpy` picks out.
    """
    as_written = as_written or (guard.fallback if guard else program)
    return Runner(program, guard, exact, target or Target.host(), as_written)


class _Attempt:
    """A compiled program, with what it falls back on.

    It refers only to later attempts, so it is in no cycle, and its code is freed as soon as it is dropped.
    """

    def __init__(
        self,
        program: Program,
        guard: Guard | None,
        settings: _Settings,
        fma: bool = False,
        on_fallback: Callable[[], None] = lambda: None,
    ) -> None:
        written = guard.fallback if guard else program
        self._in_numpy = functools.partial(in_numpy, written)
        self.native: Native | None = None
        self.prepared: Prepared | None = None
        self.fast: Function = decline
        if not abi.is_supported():
            return
        self.prepared = prepared = prepare(program, guard, settings.target, exact=settings.exact, fma=fma)
        kernel = prepared.kernel
        fallback = _second_attempt(written, settings) if guard or kernel.contracted else self._in_numpy
        if not prepared.is_one_kernel:
            steps = _in_steps(prepared, guard, settings, fallback, on_fallback)
            kernel, handlers = Kernel(kernel.inputs), Handlers(steps, settings.range_misses)
        else:
            redo_call = functools.partial(_redo_call, on_fallback, fallback)
            repair = functools.partial(_repair, (*kernel.outputs, *written.outputs), fallback, redo_call)
            handlers = Handlers(
                redo_call, settings.range_misses, repair if kernel.checks or kernel.watched else None
            )
        self.native = Native(
            kernel, settings.target, handlers, returns_tuple=_returns_tuple(program), heeds_errstate=True
        )
        self.fast = self.native.fast

    def __call__(self, *values: Operand) -> Returned:
        result = self.native(*values) if self.native else None
        return self._in_numpy(*values) if result is None else result


def needs_numpy(values: Sequence[Operand]) -> bool:
    """Whether NumPy must run a call as written: the caller traps floating-point errors, or an array is empty.

    A stable log-sum-exp has no maximum on an empty array.
    """
    return errors_are_trapped() or not all(map(np.size, values))


def decline(*values: object) -> object:
    """The fast path of what has not been compiled."""
    return NotImplemented


def _second_attempt(written: Program, settings: _Settings) -> Function:
    """Runs the program as written, and compiles it only when first called."""
    made = functools.cache(lambda: _Attempt(written, None, settings))
    return lambda *values: made()(*values)


def _redo_call(on_fallback: Callable[[], None], fallback: Function, *values: Operand) -> object:
    on_fallback()
    return fallback(*values)


def _repair(
    outputs: Sequence[Node],
    fallback: Function,
    redo_call: Function,
    plan: Plan,
    result: blocks.Outputs,
    failed: int,
    *values: Operand,
) -> object:
    """Redoes the blocks that failed, or the whole call if the rows depend on each other."""
    assert plan.rows
    plan.rows.is_cut = is_cut = plan.rows.is_cut or blocks.find_cut(plan.rows, outputs)
    if not is_cut:
        plan.stop_at_first_failure()
        return redo_call(*values)
    blocks.redo(result, failed, values, is_cut, fallback)
    return result


def _in_steps(
    prepared: Prepared,
    guard: Guard | None,
    settings: _Settings,
    fallback: Function,
    on_fallback: Callable[[], None],
) -> Function:
    """Runs kernels and NumPy in turn. If it falls back, it keeps the costly values that it has got."""
    reused = _reusable(prepared.in_numpy, guard) if guard else []
    resume = _second_attempt(_given(guard.fallback, reused), settings) if guard and reused else fallback
    steps = make_driver(prepared, settings.range_misses, reused, _returns_tuple(prepared.program))
    # A library call may get operands that a later check refuses. An error that is real comes again.
    failures = Exception if guard else FloatingPointError

    def call(*values: Operand) -> object:
        saved: dict[Node, Array] = {}
        try:
            return steps(saved, *values)
        except failures:
            pass  # its traceback holds the temporaries, so leave the handler first
        on_fallback()
        if len(saved) < len(reused):
            return fallback(*values)
        return resume(*values, *map(saved.get, reused))

    return call


def _reusable(in_numpy: Sequence[Node], guard: Guard) -> list[Node]:
    """The last library calls that both programs share, if the guard tests nothing that leads to them."""
    shared = set(filter(is_library_call, in_numpy))
    last = [node for node in walk(guard.fallback.outputs, stop=shared) if node in shared]
    earlier = {node for node in walk(arg for node in last for arg in node.args) if node.args}
    return last if earlier.isdisjoint(walk(guard.conditions, stop=shared)) else []


def _given(program: Program, nodes: Sequence[Node]) -> Program:
    """The program with these nodes as further inputs."""
    new = {node: variable(f"saved {k}", node.dtype, node.shape) for k, node in enumerate(nodes)}
    inputs = {**program.inputs, **{x.name: Spec(x.shape, x.dtype) for x in new.values()}}
    return Program(inputs, substitute(program.outputs, new), program.returns_tuple)


def _returns_tuple(program: Program) -> bool:
    return program.returns_tuple or len(program.outputs) != 1


def in_numpy(program: Program, *values: ArrayLike) -> Returned:
    """What the program returns, computed by NumPy."""
    return as_returned(program, numpy_outputs(program, *values))


def as_returned(program: Program, arrays: Sequence[Array]) -> Returned:
    """The outputs as a call gives them: one alone or a tuple, with a scalar for each that has no axes."""
    outputs = [array if array.ndim else array[()] for array in arrays]
    return tuple(outputs) if _returns_tuple(program) else outputs[0]


def numpy_outputs(
    program: Program, *values: ArrayLike, order: Sequence[Node] | None = None
) -> tuple[Array, ...]:
    """Runs one operator at a time. Floating-point errors are silent, unless the caller traps any."""
    arrays = dict(zip(program.inputs, values, strict=True))
    leaves = {x: as_passed(arrays[x.name], x.dtype) for x in map(program.input_node, arrays)}
    visit = functools.partial(compute, extents=bind_extents(program, arrays))
    with np.errstate(all=None if errors_are_trapped() else "ignore"):
        known = evaluate_nodes(program.outputs, visit, leaves, order=order)
    copied = needs_copy(program.outputs, ())
    return tuple(
        np.array(known[x], copy=copy or None) for x, copy in zip(program.outputs, copied, strict=True)
    )
