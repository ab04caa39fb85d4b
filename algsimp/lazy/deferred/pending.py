"""The arrays that one call has recorded and not yet computed."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from algsimp.calls.compiled import errors_are_trapped
from algsimp.ir import shapes
from algsimp.ir.interpret import interpret
from algsimp.ir.node import walk
from algsimp.ir.program import Program
from algsimp.lazy.deferred.segments import Segment, slot_of
from algsimp.lazy.deferred.slots import Slots
from algsimp.lazy.deferred.stores import Store
from algsimp.options import Options
from algsimp.read.trace.arrays import LazyArray, follow, read_only
from algsimp.read.trace.bytecode.statements import Statement
from algsimp.read.trace.kinds import ARRAYS
from algsimp.read.trace.terms import Term, selected

_MEMO_KEPT = 20_000
"""A function's history is cleared once it holds more terms than this."""
_SEGMENTS_KEPT = 256
"""It is also cleared once it holds more segments than this."""
_COPY_RATIO = 4
"""Before a write to an input, it is copied, unless it is this many times as large as its pending readers.

Then those are computed instead.
"""
_term_of = operator.attrgetter("term")

Sources = dict[int, tuple[Term, list[LazyArray]]]
"""For each buffer to compute, its term and all the arrays that share it."""


@dataclass
class History:
    """What all the calls of one jitted function share."""

    options: Options
    memo: dict[Hashable, Any] = field(default_factory=dict)
    """Terms, by the input or the operation that they stand for."""
    segments: dict[Hashable, Segment] = field(default_factory=dict)
    stores: dict[Statement, Store] = field(default_factory=dict)

    def forget_if_full(self) -> None:
        if len(self.memo) > _MEMO_KEPT or len(self.segments) > _SEGMENTS_KEPT:
            self.memo, self.segments = {}, {}


class PendingArrays:
    def __init__(self, history: History, made: list[weakref.ref[LazyArray]]) -> None:
        """`made` is the tape's list of its lazy arrays."""
        self._history, self._made = history, made
        self.slots = Slots(history.memo)
        self.segments: list[Segment] = []
        """The segments that have run, once for each run."""
        self.is_ending = False
        """Nothing is left for the call to do with the values that it computes from now on."""
        self.is_steady = True
        """True while no segment has been made or compiled for the first time."""

    def alive(self) -> list[LazyArray]:
        """The lazy arrays that are still in use, computed or not."""
        arrays = []
        for reference in self._made:
            if (array := reference()) is not None:
                arrays.append(array)
        self._made[:] = map(weakref.ref, arrays)
        return arrays

    def arrays(self) -> list[LazyArray]:
        return [*filter(_term_of, self.alive())]

    def is_empty(self) -> bool:
        self._release(pending := self.arrays())
        return not pending

    def _release(self, pending: Iterable[LazyArray]) -> None:
        """Frees the slots that none of these arrays reads."""
        needed = 0
        for array in pending:
            if array.term is not None:
                needed |= _inputs(array)
        self.slots.keep_only(needed)

    def protect(self, written: list[Any] | None, may_compute: bool = True) -> None:
        """Makes pending arrays safe from a write to the real arrays `written`, or to any if that is None.

        Another library's array may share memory with any of them.
        """
        slots = self.slots
        if not slots.used:
            return
        self._release(pending := self.arrays())
        at_risk = slots.exposed
        if written is not None:
            at_risk = sum(
                bit for bit, x in slots.arrays(at_risk) if any(np.may_share_memory(x, y) for y in written)
            )
        readers = [array for array in pending if _inputs(array) & at_risk]
        elements = sum(shapes.nominal_size(array.term.node.shape) for array in readers)
        is_cheaper_now = sum(x.size for _, x in slots.arrays(at_risk)) > _COPY_RATIO * elements
        if may_compute:
            foreign = [array for array in pending if _inputs(array) & slots.foreign]
            self.compute(foreign + (readers if is_cheaper_now else []))
        slots.copy(at_risk & slots.exposed)

    def compute(self, wanted: list[LazyArray]) -> None:
        if not (sources := _sources(wanted)):
            return
        keeps_bits, pending = self._keeps_bits(), self.arrays()
        if (foreign := self.slots.foreign) and any(term.inputs & foreign for term, _ in sources.values()):
            # A gradient must pass through these values on its way from what was made of them.
            sources |= _sources([x for x in pending if x.term.inputs & foreign])
        segment = self._segment(sources, keeps_bits)
        if len(pending) > len(sources) and not self.is_ending:  # so that none is computed twice
            on_the_way = [x for x in pending if x.term.node in segment.steps and not (x.path or x.mask)]
            sources |= _sources(on_the_way)
            segment = self._segment(sources, keeps_bits)
        if errors_are_trapped():
            with np.errstate(all="ignore"):
                values, is_steady = segment.run(self.slots.values)
        else:
            values, is_steady = segment.run(self.slots.values)
        self.segments.append(segment)
        self.is_steady &= is_steady
        self._deliver(sources, iter(values))
        self._release(pending)

    def compute_into(self, target: Any, array: LazyArray) -> bool:
        """Writes an array straight into a real one, if it is the only one pending and that is safe."""
        slots = self.slots
        if len(self.arrays()) > 1 or array.mask or array.wrapper or array.term.inputs & slots.foreign:
            return False
        slots.keep_only(array.term.inputs)
        for value in slots.values:
            if type(value) in ARRAYS and np.may_share_memory(value, target):
                return False
        segment = self._segment({0: (array.term, [array])}, self._keeps_bits())
        if is_done := segment.run_into(target, slots.values):
            self.segments.append(segment)
        return is_done

    def _keeps_bits(self) -> bool:
        """Until the call ends, a value may yet feed a comparison or `floor`, and so needs NumPy's bits."""
        return not self.is_ending and self._history.options.mode == "safe"

    def _segment(self, sources: Sources, keeps_bits: bool) -> Segment:
        nodes, inputs = [], 0
        for term, arrays in sources.values():
            nodes.append(term.node)
            inputs |= term.inputs
            if arrays[0].mask is not None:
                nodes.append(arrays[0].mask.node)
        key = tuple(nodes), keeps_bits, bool(inputs & self.slots.foreign)
        if (segment := self._history.segments.get(key)) is None:
            segment = self._history.segments[key] = Segment(*key, self._history.options)
        return segment

    def _deliver(self, sources: Sources, values: Any) -> None:
        taken: dict[int, Any] = {}
        for term, arrays in sources.values():
            value = next(values)
            if arrays[0].mask is not None:
                value = selected(term, value, next(values))
            elif not term.inputs & self.slots.foreign:
                value = _as_numpy_gives(term, value)
            for array in arrays:
                view = value
                if array.path:
                    view = read_only(value) if array.is_lone_diagonal() else follow(array.path, value, taken)
                array.value = view if array.wrapper is None else array.wrapper.wrap(view)
                array.term = array.memory = array.mask = None

    def peek(self, array: LazyArray) -> Any:
        """The array's value for another thread or a later call, computed without changing any state."""
        slots, term, mask = list(self.slots.values), array.term, array.mask
        if array.value is not None:
            return array.value
        roots = (term.node,) if mask is None else (term.node, mask.node)
        inputs = {node.name: slots[slot_of(node)] for node in walk(roots) if node.op == "input"}
        value, *masks = interpret(Program({}, roots), inputs)
        value = value.copy() if value.ndim else value[()]
        value = selected(term, value, *masks) if masks else _as_numpy_gives(term, value)
        return value if array.wrapper is None else array.wrapper.wrap(value)


def _inputs(array: LazyArray) -> int:
    inputs: int = array.term.inputs
    return inputs if array.mask is None else inputs | array.mask.inputs


def _sources(arrays: list[LazyArray]) -> Sources:
    sources: Sources = {}
    for array in arrays:
        if array.term is None:
            continue
        if array.memory is None or array.stands_alone() or array.is_lone_diagonal():
            sources[id(array)] = array.term, [array]
        else:
            sources[id(array.memory)] = array.memory.term, array.memory.arrays()
    return sources


def _as_numpy_gives(term: Term, value: Any) -> Any:
    if term.kind is not np.ndarray:
        return term.kind(value) if term.is_weak else value
    if type(value) is not np.ndarray:
        return np.array(value)
    return np.ascontiguousarray(value) if term.in_c_order and not value.flags.c_contiguous else value
