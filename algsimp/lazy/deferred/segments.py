"""Segments: the programs that a call's pending arrays come to, found again at each call by their nodes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from algsimp.calls.compiled import Compiled, compiled_for_shapes
from algsimp.ir.interpret import interpret
from algsimp.ir.node import Array, Node, make, walk
from algsimp.ir.program import Program
from algsimp.lazy import libraries, plans
from algsimp.options import Options
from algsimp.rewrite.cost import numpy_cost

NUMBER, ARRAY = "n", "a"
"""An input is named by one of these and its slot. A number is a Python one."""
_COMPILED_AT_ONCE = 20_000
"""A segment with this much work, in additions, is compiled before its first run."""
SMALLEST_SHARE = 0.2
"""Work that is a smaller share than this of what NumPy must do anyway is not worth saving."""
_NOT_FUSED = ("contraction", "opaque")
_INTERPRETED_RUNS = 2
"""A smaller segment is interpreted this often before it is compiled, since plain calls may take over."""


def _slot_of(node: Node) -> int:
    return int(node.name[1:])


class Segment:
    """A program that computes some pending arrays from the values in the slots.

    A Python number is compiled in as a constant until it first changes.
    """

    def __init__(
        self, outputs: tuple[Node, ...], keeps_bits: bool, is_foreign: bool, options: Options
    ) -> None:
        """Prepares the program for `outputs`.

        With `keeps_bits`, it rounds exactly as NumPy does. With `is_foreign`, another library runs it.
        """
        self._trivial = {k: node for k, node in enumerate(outputs) if not is_foreign and _is_trivial(node)}
        computed = tuple(node for k, node in enumerate(outputs) if k not in self._trivial)
        order, operations = walk(computed), plans.operations_in(computed)
        self.steps = frozenset(node for node in order if node.args)
        self.fixed_work = sum(
            numpy_cost(x) for x in operations if keeps_bits and x.operator.kind in _NOT_FUSED
        )
        """What NumPy does, in additions, whether or not the segment is compiled."""
        self.work = sum(map(numpy_cost, operations)) - self.fixed_work
        """The rest of what NumPy would do, which compiling may save."""
        self._outputs = tuple(make("keep", (node,)) for node in computed) if keeps_bits else computed
        self._inputs = {_slot_of(node): node for node in order if node.op == "input"}
        self._options, self._is_foreign = options, is_foreign
        self._runs_left = self._interpreted_runs(operations, keeps_bits)
        self.version: Version | None = None

    def _interpreted_runs(self, nodes: Sequence[Node], keeps_bits: bool) -> float:
        """How often to interpret it before it is compiled. Not once, if it may be unstable or is large."""
        if self.work < SMALLEST_SHARE * self.fixed_work:
            return math.inf
        arithmetic = plans.arithmetic(nodes)
        if not keeps_bits and any(
            x.operator.rounds and x.operator.kind in ("elementwise", "opaque") for x in arithmetic
        ):
            return 0
        is_fusable = len(arithmetic) > len(self._outputs) or any(node.op == "einsum" for node in arithmetic)
        return 0 if is_fusable and self.work >= _COMPILED_AT_ONCE else _INTERPRETED_RUNS

    def run(self, slots: Sequence[object]) -> tuple[Sequence[object], bool]:
        """The outputs, and whether this run took only the time that later runs will."""
        outputs, is_steady = self._run_program(slots) if self._outputs else ((), True)
        if self._trivial:
            outputs = list(outputs)
            for k, node in self._trivial.items():
                outputs.insert(k, _trivial_value(node, slots))
        return outputs, is_steady

    def run_into(self, target: Array, slots: Sequence[object]) -> bool:
        """Writes its one output into an array, if it is compiled and the array fits."""
        version, read = self.version, slots.__getitem__
        if version is None or version.compiled is None or [*map(read, version.fixed_slots)] != version.fixed:
            return False
        return version.compiled.into(target, *map(read, version.slots))

    def _run_program(self, slots: Sequence[object]) -> tuple[Sequence[object], bool]:
        version, read, is_steady = self.version, slots.__getitem__, True
        if version is None or [*map(read, version.fixed_slots)] != version.fixed:
            version, is_steady = self._revise(slots), False
        values = [*map(read, version.slots)]
        if version.compiled is None:
            if self._is_foreign:
                return libraries.run(version.program, values, self._options), is_steady
            if self._runs_left > 0:
                self._runs_left -= 1
                return interpreted(version.program, values), is_steady and self._runs_left == math.inf
            version.compiled = compiled_for_shapes(version.program, self._options)
        if (outputs := version.compiled.fast(*values)) is NotImplemented:
            outputs, is_steady = _detached(version.compiled, values), False
        return (outputs if type(outputs) is tuple else (outputs,)), is_steady

    def _revise(self, slots: Sequence[object]) -> Version:
        """Makes a new version, in which only the numbers that have never changed are constants."""
        if (old := self.version) is None:
            fixed = [k for k, node in self._inputs.items() if node.name.startswith(NUMBER)]
        else:
            fixed = [k for k, number in zip(old.fixed_slots, old.fixed, strict=True) if slots[k] == number]
        self.version = version = Version(self._outputs, self._inputs, {k: slots[k] for k in fixed})
        return version


class Version:
    """A segment's program, for certain values of its fixed numbers."""

    def __init__(self, outputs: Sequence[Node], inputs: dict[int, Node], fixed: dict[int, object]) -> None:
        self.fixed_slots, self.fixed = list(fixed), list(fixed.values())
        self.slots = [k for k in sorted(inputs) if k not in fixed]
        names = {inputs[k]: f"v{place}" for place, k in enumerate(self.slots)}
        self.program = plans.program_of(outputs, names, {inputs[k]: number for k, number in fixed.items()})
        self.compiled: Compiled | None = None


def _detached(function: Compiled, values: Sequence[object]) -> object:
    """Calls `function` from a generator, whose frame drops its link to its callers' when it ends.

    Compiling leaves tracebacks in garbage cycles. They would keep every frame alive, with its lazy arrays.
    """
    [result] = (function(*given) for given in [values])
    return result


def _is_trivial(node: Node) -> bool:
    """Whether it is a copy or a filled array, which needs no program."""
    return node.op == "input" or (node.op == "broadcast_to" and node.args[0].number is not None)


def _trivial_value(node: Node, slots: Sequence[object]) -> object:
    if node.op == "input":
        copy = np.array(slots[_slot_of(node)], node.dtype)
        return copy if copy.ndim else copy[()]
    filling, shape = node.args[0].value, tuple(map(int, node.shape))
    return np.full(shape, filling) if any(filling.tobytes()) else np.zeros(shape, node.dtype)


def interpreted(program: Program, values: Sequence[object]) -> Sequence[object]:
    """The outputs as a kernel gives them: scalars, or arrays with memory of their own."""
    outputs = interpret(program, dict(zip(program.inputs, map(np.asarray, values), strict=True)))
    taken = {id(value) for value in values}
    fresh = []
    for array in outputs:
        is_own = array.base is None and array.flags.writeable and id(array) not in taken
        fresh.append(array[()] if not array.ndim else array if is_own else array.copy("K"))
        taken.add(id(array))
    return fresh
