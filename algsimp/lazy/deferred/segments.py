"""Segments: the programs that a call's pending arrays come to, found again at each call by their nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from algsimp.calls.compiled import Compiled, compiled_for_shapes
from algsimp.ir.interpret import interpret
from algsimp.ir.node import Node, make, walk
from algsimp.ir.program import Program
from algsimp.lazy import libraries, plans
from algsimp.options import Options
from algsimp.rewrite.cost import numpy_cost

NUMBER, ARRAY = "n", "a"
"""An input is named by one of these and its slot. A number is a Python one."""
_COMPILED_AT_ONCE = 20_000
"""Work, in additions, from which even one call is worth a kernel: about what recording a call costs."""
_INTERPRETED_RUNS = 2
"""A smaller segment is compiled only once it has come back, which it does not if plain calls take over."""


class Segment:
    """A Python number is compiled in as a constant until it first changes."""

    def __init__(self, outputs: tuple[Node, ...], keeps_bits: bool, options: Options) -> None:
        """With `keeps_bits`, the outputs must have NumPy's own bits."""
        order = walk(outputs)
        self.nodes = frozenset(order)
        self.work = sum(map(numpy_cost, order))
        """What NumPy would do, in additions."""
        self._outputs = tuple(make("keep", (node,)) for node in outputs) if keeps_bits else outputs
        self._inputs = {int(node.name[1:]): node for node in order if node.op == "input"}
        self._options = options
        arithmetic = plans.computing(order)
        may_be_unstable = not keeps_bits and any(
            x.operator.rounds and x.operator.kind == "elementwise" for x in arithmetic
        )
        is_large = self.work >= _COMPILED_AT_ONCE and plans.can_gain(order)
        is_fusable = len(arithmetic) > 1 or may_be_unstable or any(x.op == "einsum" for x in arithmetic)
        self._runs_left = 0 if is_fusable and (is_large or may_be_unstable) else _INTERPRETED_RUNS
        self.version: Version | None = None

    def run(self, slots: Sequence[Any], is_foreign: bool) -> tuple[Sequence[Any], bool]:
        """The outputs, and whether it took only the time that later runs will."""
        version, is_steady = self.version, True
        if version is None or [slots[k] for k in version.fixed_slots] != version.fixed:
            version, is_steady = self._revise(slots), False
        values = [slots[k] for k in version.slots]
        if is_foreign:
            return libraries.run(version.program, values, self._options), is_steady
        if version.compiled is None:
            if self._runs_left > 0:
                self._runs_left -= 1
                return interpreted(version.program, values), False
            version.compiled = compiled_for_shapes(version.program, self._options)
        if (outputs := version.compiled.fast(*values)) is NotImplemented:
            outputs, is_steady = version.compiled(*values), False
        return (outputs if type(outputs) is tuple else (outputs,)), is_steady

    def _revise(self, slots: Sequence[Any]) -> Version:
        if (old := self.version) is None:
            fixed = [k for k, node in self._inputs.items() if node.name.startswith(NUMBER)]
        else:
            fixed = [k for k, number in zip(old.fixed_slots, old.fixed, strict=True) if slots[k] == number]
        self.version = version = Version(self._outputs, self._inputs, {k: slots[k] for k in fixed})
        return version


class Version:
    """A segment's program, for certain values of its fixed numbers."""

    def __init__(self, outputs: Sequence[Node], inputs: dict[int, Node], fixed: dict[int, Any]) -> None:
        self.fixed_slots, self.fixed = list(fixed), list(fixed.values())
        self.slots = [k for k in sorted(inputs) if k not in fixed]
        names = {inputs[k]: f"v{place}" for place, k in enumerate(self.slots)}
        self.program = plans.program_of(outputs, names, {inputs[k]: number for k, number in fixed.items()})
        self.compiled: Compiled | None = None


def interpreted(program: Program, values: Sequence[Any]) -> list[Any]:
    """The outputs as a kernel gives them: scalars, or arrays with memory of their own."""
    outputs = interpret(program, dict(zip(program.inputs, values, strict=True)))
    taken = {id(value) for value in values}
    fresh = []
    for array in outputs:
        is_own = array.base is None and array.flags.writeable and id(array) not in taken
        fresh.append(array[()] if not array.ndim else array if is_own else array.copy("K"))
        taken.add(id(array))
    return fresh
