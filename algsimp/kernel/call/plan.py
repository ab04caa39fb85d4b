"""Compiles one kind of call, and writes down how the runtime binds and runs it."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from algsimp.ir.node import DType, Node
from algsimp.kernel.call.blocks import row_layout
from algsimp.kernel.call.kernel import Kernel
from algsimp.kernel.codegen import loops
from algsimp.kernel.runtime import machine, records
from algsimp.kernel.runtime.abi import C_CONTIGUOUS, F_CONTIGUOUS, WRITEABLE
from algsimp.kernel.runtime.records import FORMULA_WORDS, WORD_BYTES, Passing
from algsimp.kernel.runtime.target import Target
from algsimp.kernel.runtime.values import Operand
from algsimp.kernel.schedule.geometry import Geometry, describe
from algsimp.kernel.schedule.graph import Lowering, Result, address_of
from algsimp.kernel.schedule.phases import Phase, schedule
from algsimp.kernel.schedule.sizes import Frame, Size, Symbol, product
from algsimp.kernel.schedule.stages import SCRATCH, form_stages

_NUMBERS: dict[tuple[type, str], Passing] = {
    (float, "d"): Passing.SCALAR,
    (float, "f"): Passing.FLOAT_AS_SINGLE,
    (int, "d"): Passing.INT_AS_DOUBLE,
    (int, "f"): Passing.INT_AS_SINGLE,
    (complex, "D"): Passing.SCALAR,
    (bool, "?"): Passing.INT,
    **{(int, char): Passing.INT for char in np.typecodes["AllInteger"]},
}


def passing(value: Operand, dtype: DType) -> Passing | None:
    """How compiled code reads an argument. None if the argument must be converted first."""
    if type(value) is np.ndarray:
        return Passing.ARRAY if value.dtype == dtype else None
    if type(value) is int and value not in _integers(dtype):
        return None
    return Passing.SCALAR if type(value) is dtype.type else _NUMBERS.get((type(value), dtype.char))


def _integers(dtype: DType) -> range:
    """The Python ints that fit both the dtype and a word."""
    info = np.iinfo(dtype if dtype.kind in "iu" else np.int64)
    return range(info.min, min(info.max + 1, 2**63))


class Plan:
    """The machine code for one kind of call, with its `records.Plan` and all that this points at."""

    def __init__(
        self, kernel: Kernel, values: Sequence[Operand], target: Target, by_blocks: bool = False
    ) -> None:
        """Schedules the kernel for arguments like `values`, and writes its code as text.

        With `by_blocks`, a check that fails in the last phase may spoil only some rows of the outputs.
        """
        self._kept, self._written = records.KeepAlive([kernel]), set(kernel.destinations.values())
        self._frame = frame = Frame()
        arguments = dict(zip(kernel.inputs, values, strict=True))
        order = kernel.nodes()
        geometry = describe(order, {node: np.asarray(value) for node, value in arguments.items()}, target)
        graph = Lowering(geometry, kernel.contracted).graph(
            order, kernel.outputs, kernel.checks, kernel.destinations
        )
        steps = schedule(form_stages(graph.sinks), target)
        for requirement in geometry.requirements:
            frame.place(requirement)
        self.text = loops.module(steps.phases, frame, target, kernel.known)
        self._phases = [(self._phase(phase), len(phase.nests)) for phase in steps.phases]
        failures_at = frame.reserve(ctypes.sizeof(records.Failures) // WORD_BYTES)
        self.rows = row_layout(kernel.inputs, geometry, steps.phases) if by_blocks else None
        if self.rows:
            self._phases[-1][0].notes_failures_at = failures_at
        self.record = records.Plan(
            failures_at=failures_at,
            owner=id(self),
            arguments=self._kept.records(self._argument(*each, geometry) for each in arguments.items()),
            outputs=self._kept.records(map(self._output, graph.results)),
            n_outputs=len(graph.results),
            phases=self._kept.records(phase for phase, _ in self._phases),
            n_phases=len(steps.phases),
            scratch_at=frame.place(SCRATCH),
            scratch_size_at=frame.place(steps.scratch_bytes),
            watched=kernel.watched,
        )
        for node in order:
            if node.op == "constant" and (node.shape or node.dtype.kind == "c"):
                frame.words[frame.place(address_of(node))] = node.value.ctypes.data
        self.record.frame, self.record.frame_size = self._kept.words(frame.words), len(frame.words)
        self.record.formulas = self._kept.words(frame.formulas)
        self.record.n_formulas = len(frame.formulas) // FORMULA_WORDS
        self._target, self._results = target, graph.results

    def stop_at_first_failure(self) -> None:
        """Makes a failed check end the whole call, for a program whose rows depend on each other."""
        self._phases[-1][0].notes_failures_at = 0

    def load(self) -> None:
        """Compiles `text` for the host, and points the phases at the code."""
        if not self._phases:
            return
        code = machine.load(self.text, self._target)
        self._kept.append(code)
        done = 0
        for phase, count in self._phases:
            phase.stages = self._kept.words([code.address(f"stage{done + k}") for k in range(count)])
            done += count

    def bound_to(self, addresses: Mapping[Node, int]) -> records.Step:
        """A `records.Step` that runs a kernel on scalars, reading and writing each node at its address."""
        self._kept.append(code := machine.load(self.text, self._target))
        places: dict[Size, int] = {address_of(node): at for node, at in addresses.items()}
        places |= {result.buffer.address: addresses[result.node] for result in self._results}
        return records.Step(code.address("stage0"), self._kept.words(self._frame.filled(places)))

    def _places(self, sizes: Iterable[Size]) -> int:
        return self._kept.words([self._frame.place(size) for size in sizes])

    def _argument(self, node: Node, value: Operand, geometry: Geometry) -> records.Argument:
        how = passing(value, node.dtype)
        argument = records.Argument(id(type(value)), how, address_at=self._frame.place(address_of(node)))
        if isinstance(value, np.ndarray):
            argument.dtype_class, argument.rank = id(type(value.dtype)), value.ndim
            argument.extents_at = self._places(geometry.shapes[node])
            argument.flag_mask = C_CONTIGUOUS if value.flags.c_contiguous else C_CONTIGUOUS | F_CONTIGUOUS
            argument.flag_bits = value.flags.num & argument.flag_mask
            if not argument.flag_bits:
                argument.steps_at = self._places(geometry.strides[node])
            if node in self._written:
                argument.flag_mask |= WRITEABLE
                argument.flag_bits |= WRITEABLE
        elif how != Passing.SCALAR:
            argument.value_at = self._frame.place(Symbol(f"value of {id(node)}"))
            argument.lowest, argument.highest = _integers(node.dtype)[0], _integers(node.dtype)[-1]
        return argument

    def _output(self, result: Result) -> records.Output:
        self._kept.append(dtype := result.node.dtype)
        return records.Output(
            descr=id(dtype),
            output_rank=len(result.shape),
            layout_at=self._places(result.shape + result.strides),
            bytes_at=self._frame.place(product(dtype.itemsize, *result.shape)),
            data_at=self._frame.place(result.buffer.address),
        )

    def _phase(self, phase: Phase) -> records.Phase:
        return records.Phase(
            n_stages=len(phase.nests),
            grid_at=self._places(size for cut in phase.grid for size in cut),
            grid_rank=len(phase.grid),
            tasks_at=self._frame.place(product(phase.needed, *[cut.pieces for cut in phase.grid])),
            weight_at=self._frame.place(phase.weight),
        )
