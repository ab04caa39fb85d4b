"""The arrays that one call has recorded and not yet computed."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.node import Array, Node
from algsimp.kernel.runtime.errstate import errors_are_trapped
from algsimp.lazy.deferred.segments import Segment
from algsimp.lazy.deferred.slots import Slots
from algsimp.lazy.deferred.stores import Store
from algsimp.options import Options
from algsimp.read.trace import kinds
from algsimp.read.trace.arrays import LazyArray, follow, read_only
from algsimp.read.trace.bytecode.statements import Statement
from algsimp.read.trace.terms import Term, selected

_MEMO_KEPT = 100_000
"""A function's history is cleared once it holds more terms than this. A call may record half as many."""
_SEGMENTS_KEPT = 256
"""It is also cleared once it holds more segments than this."""
_COPY_RATIO = 4
"""Before a write to an input, it is copied, unless it is this many times as large as its pending readers.

Then those are computed instead.
"""


@dataclass
class History:
    """What all the calls of one jitted function share."""

    options: Options
    memo: dict[Hashable, object] = field(default_factory=dict)
    """The results of lowering, by the operation and its operands."""
    terms: dict[Hashable, Term] = field(default_factory=dict)
    """The terms of inputs, and of the elementwise operations that have passed every check once."""
    segments: dict[Hashable, Segment] = field(default_factory=dict)
    stores: dict[Statement, Store] = field(default_factory=dict)

    def forget_if_full(self) -> None:
        if len(self.memo) + len(self.terms) > _MEMO_KEPT or len(self.segments) > _SEGMENTS_KEPT:
            self.memo, self.terms, self.segments = {}, {}, {}


class _Buffer(NamedTuple):
    """One array to compute, and all the lazy arrays that are it or views of it."""

    terms: Sequence[Term]
    """Its term, and then that of its mask. For an object of several arrays, the term of each."""
    arrays: list[LazyArray]


class PendingArrays:
    """Keeps track of one call's lazy arrays, and computes them."""

    def __init__(self, history: History, made: list[weakref.ref[LazyArray]]) -> None:
        """`made` is the tape's list of its lazy arrays. Computed and unused ones are taken off it."""
        self._history, self._made = history, made
        self._computed: list[weakref.ref[LazyArray]] = []
        self.slots = Slots(history.terms)
        self.segments: list[Segment] = []
        """The segments that have run, once for each run."""
        self.is_ending = False
        """Nothing is left for the call to do with the values that it computes from now on."""
        self.is_steady = True
        """True while no segment has been made or compiled for the first time."""

    def arrays(self) -> list[LazyArray]:
        """The pending arrays that are still in use."""
        pending, references = [], []
        for reference in self._made:
            if (array := reference()) is None:
                continue
            if array.is_pending:
                pending.append(array)
                references.append(reference)
            else:
                self._computed.append(reference)
        self._made[:] = references
        return pending

    def alive(self) -> list[LazyArray]:
        """The lazy arrays that are still in use, computed or not."""
        return [array for reference in self._made + self._computed if (array := reference()) is not None]

    def has_any_alive(self) -> bool:
        """Whether `alive` would find any. It takes constant time on average."""
        for references in (self._made, self._computed):
            while references and references[-1]() is None:
                references.pop()
        return bool(self._made or self._computed)

    def is_empty(self) -> bool:
        """Whether no array is pending. It also frees the slots that are no longer read."""
        self._release(pending := self.arrays())
        return not pending

    def _release(self, pending: Iterable[LazyArray]) -> None:
        """Frees the slots that none of these arrays reads."""
        needed = 0
        for array in pending:
            if array.is_pending:
                needed |= _inputs(array)
        self.slots.keep_only(needed)

    def protect(self, written: list[Array] | None, may_compute: bool = True) -> None:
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
        """Computes these arrays with one program, and the pending ones that it makes on the way."""
        if not (buffers := _buffers(wanted)):
            return
        pending, foreign = self.arrays(), self.slots.foreign
        if foreign and any(_inputs(buffer.arrays[0]) & foreign for buffer in buffers.values()):
            # A gradient must pass through these values on its way from what was made of them.
            buffers |= _buffers([x for x in pending if x.term.inputs & foreign])
        segment = self._segment(buffers.values())
        if len(pending) > len(buffers) and not self.is_ending:  # so that none is computed twice
            buffers |= _buffers(
                [x for x in pending if x.term.node in segment.steps and not (x.path or x.mask)]
            )
            segment = self._segment(buffers.values())
        if errors_are_trapped():
            with np.errstate(all="ignore"):
                values, is_steady = segment.run(self.slots.values)
        else:
            values, is_steady = segment.run(self.slots.values)
        self.segments.append(segment)
        self.is_steady &= is_steady
        self._deliver(buffers.values(), iter(values))
        self._release(pending)

    def compute_into(self, target: Array, array: LazyArray) -> bool:
        """Writes an array straight into a real one, if it is the only one pending and that is safe."""
        slots = self.slots
        if len(self.arrays()) > 1 or array.mask or array.wrapper or array.term.inputs & slots.foreign:
            return False
        slots.keep_only(array.term.inputs)
        if any(kinds.is_array(value) and np.may_share_memory(value, target) for value in slots.values):
            return False
        segment = self._segment([_Buffer([array.term], [array])])
        if is_done := segment.run_into(target, slots.values):
            self.segments.append(segment)
        return is_done

    def _segment(self, buffers: Iterable[_Buffer]) -> Segment:
        """The segment that computes these buffers, from the history if an earlier call made it."""
        nodes: list[Node] = []
        inputs = 0
        for buffer in buffers:
            for term in buffer.terms:
                nodes.append(term.node)
                inputs |= term.inputs
        # Until the call ends, a value may yet feed a comparison or `floor`, and so needs NumPy's bits.
        keeps_bits = not self.is_ending and self._history.options.mode == "safe"
        key = tuple(nodes), keeps_bits, bool(inputs & self.slots.foreign)
        if (segment := self._history.segments.get(key)) is None:
            segment = self._history.segments[key] = Segment(*key, self._history.options)
        return segment

    def _deliver(self, buffers: Iterable[_Buffer], outputs: Iterator[object]) -> None:
        """Gives each lazy array its value."""
        taken: dict[int, object] = {}
        for buffer in buffers:
            value = self._value(buffer, outputs)
            for array in buffer.arrays:
                view = value
                if array.path:
                    view = read_only(value) if array.is_lone_diagonal() else follow(array.path, value, taken)
                array.value = view if array.wrapper is None else array.wrapper.wrap(view)
                array.is_pending = False
                array.memory = array.mask = None

    def _value(self, buffer: _Buffer, outputs: Iterator[object]) -> object:
        """The buffer as NumPy would give it, made of the program's next outputs."""
        term = buffer.terms[0]
        if buffer.arrays[0].parts:
            return [next(outputs) for _ in buffer.terms]
        value = next(outputs)
        if len(buffer.terms) > 1:
            return selected(term, np.asarray(value), np.asarray(next(outputs)))
        if term.inputs & self.slots.foreign:
            return value
        if term.kind is np.ndarray:
            return term.arrange(np.asarray(value))
        return term.kind(value) if term.is_weak else value

    def peek(self, array: LazyArray) -> object:
        """The array's value for another thread, computed without changing any state.

        It is read-only, since a write to it would be lost.
        """
        slots, buffer = list(self.slots.values), _Buffer(_terms(array), [array])
        if not array.is_pending:
            return array.value
        nodes = tuple(term.node for term in buffer.terms)
        is_foreign = bool(_inputs(array) & self.slots.foreign)
        outputs, _ = Segment(nodes, True, is_foreign, self._history.options).run(slots)
        value = read_only(self._value(buffer, iter(outputs)))
        return value if array.wrapper is None else array.wrapper.wrap(value)


def _terms(array: LazyArray) -> Sequence[Term]:
    return array.parts or ((array.term,) if (mask := array.mask) is None else (array.term, mask))


def _inputs(array: LazyArray) -> int:
    """The slots that a pending array reads."""
    inputs = 0
    for term in _terms(array):
        inputs |= term.inputs
    return inputs


def _buffers(arrays: list[LazyArray]) -> dict[int, _Buffer]:
    """The buffers that the pending ones among these arrays need, each once."""
    buffers: dict[int, _Buffer] = {}
    for array in arrays:
        if not array.is_pending:
            continue
        if array.memory is None or array.detach() or array.is_lone_diagonal():
            buffers[id(array)] = _Buffer(_terms(array), [array])
        else:
            buffers[id(array.memory)] = _Buffer([array.memory.term], array.memory.arrays())
    return buffers
