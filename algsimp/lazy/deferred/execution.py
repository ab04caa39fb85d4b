"""The handler for one call that runs its Python: it computes pending arrays whenever that is needed.

The call does what the plain one does because of two rules. Code that the tape cannot see gets only real
arrays. Before any write to real memory, the pending arrays that read it are computed or given a copy.
"""

from __future__ import annotations

import types
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from algsimp.calls.compiled import errors_are_trapped
from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.interpret import interpret
from algsimp.ir.node import walk
from algsimp.ir.program import Program
from algsimp.lazy import libraries, plans
from algsimp.lazy.deferred import escapes
from algsimp.lazy.deferred.segments import Segment
from algsimp.lazy.deferred.slots import Slots
from algsimp.options import Options
from algsimp.read.trace import kinds, trees
from algsimp.read.trace.arrays import LazyArray, current, follow
from algsimp.read.trace.callees import new_tape
from algsimp.read.trace.foreign import Unwrapped
from algsimp.read.trace.handler import Args, Handler, Keywords, Transparent, package_of
from algsimp.read.trace.operations import ACTIVE, Operation
from algsimp.read.trace.terms import Term

LOOP_BODY = 96
"""A loop is computed each time that it has recorded this many operations, so one kernel serves it all."""
_PATIENCE = 200
"""After this many calls with nothing recorded, functions are no longer followed."""
_ROWS_UNROLLED = 16
"""Enough to unpack coordinates or channels. A longer loop over an array takes its real value."""
_MEMO_KEPT = 20_000
_SEGMENTS_KEPT = 256
_COPY_RATIO = 4
"""Inputs are copied, and their readers stay pending, unless they are this many times the readers' size."""
_WARNING_FILTERS = (warnings.catch_warnings, warnings.simplefilter, warnings.filterwarnings)
_WITH_GENERATORS = (types.GeneratorType, zip, enumerate)


@dataclass
class History:
    """What all the calls of one jitted function share."""

    options: Options
    memo: dict[Hashable, Any] = field(default_factory=dict)
    segments: dict[Hashable, Segment] = field(default_factory=dict)


class Execution(Handler):
    stands_in = has_values = True

    def __init__(self, function: Callable[..., Any], history: History, largest: int) -> None:
        """`largest` is the size of the largest array among the arguments."""
        super().__init__(function)
        if len(history.memo) > _MEMO_KEPT or len(history.segments) > _SEGMENTS_KEPT:
            history.memo, history.segments = {}, {}
        self.memo, self._history = history.memo, history
        self.smallest = self.smallest_created = plans.smallest_recorded(largest)
        self.recorded = 0
        self.segments: list[Segment] = []
        """Each one that ran, as often as it did."""
        self.is_steady = True
        """Nothing was lowered or compiled for the first time."""
        self.has_leaked = False
        self.is_timed = True
        self._slots, self._places = Slots(history.memo), escapes.Places()
        self.operand = self._slots.term  # type: ignore[method-assign]
        self._loops: dict[object, int] = {}
        self._calls_left = _PATIENCE
        self._watches_warnings = False
        self.tape = new_tape(self)

    def call(self, function: Callable[..., Any], args: Args, keywords: Keywords) -> Any:
        """What `function` returns. Nothing that it leaves behind holds a lazy array."""
        known = len(self._history.memo)
        try:
            result = [self.tape.run(function, args, keywords)]
        except BaseException:
            self._places.realize([], self._compute_last)
            self._protect(None, may_compute=False)  # a traceback keeps its frames' arrays, unused
            raise
        if self._places or type(result[0]) is not LazyArray:
            [value] = self._places.realize(result, self._compute_last)
        else:
            self._compute_last(result)
            value = self.tape.own(result[0])
        del result
        self._places = escapes.Places()
        if survivors := self._alive():
            self.has_leaked = True
            [value] = escapes.replace_everywhere(survivors, self._compute_last, [value])
        self.is_steady &= known == len(self._history.memo)
        self._slots.keep_only(0)
        del self.tape  # it refers back to this object
        return value

    def is_stabilized(self) -> bool:
        """Whether a stable form replaced an unstable one, so that a plain call would be less accurate."""
        versions = [segment.version for segment in self.segments if segment.version]
        return any(version.compiled and version.compiled.is_stabilized for version in versions)

    # Recording

    def record(self, record: Callable[..., Any], operation: Operation, args: Args, keywords: Keywords) -> Any:
        if self._watches_warnings or errors_are_trapped():
            raise AlgsimpError("NumPy must report its floating-point errors here")
        if operation.may_fail:
            raise AlgsimpError("it may raise an error, which must be raised here")
        result = record(operation, args, keywords)
        self.recorded += 1
        self._calls_left = _PATIENCE
        return result

    def repeats(self, loop: object) -> None:
        if self.recorded - self._loops.setdefault(loop, self.recorded) >= LOOP_BODY:
            self._places.drop_unused()
            self._compute(self._pending())
            self._loops = {loop: self.recorded}

    def unrolls(self, length: int) -> bool:
        return length <= _ROWS_UNROLLED

    def follows(self, function: types.FunctionType, args: Args) -> bool:
        if self._calls_left <= 0 or not super().follows(function, args):
            return False
        self._calls_left -= 1
        if self._slots.used or package_of(function) == self.package or not self.package:
            return True
        return any(isinstance(x, np.ndarray) or libraries.is_array(x) for x in trees.leaves(args, 64))

    def inlines(self, wrapper: Transparent) -> bool:
        return getattr(wrapper, "_options", None) == self._history.options

    def scope(self, function: types.FunctionType, writes_cells: bool) -> tuple[Any, Any, Any, Any]:
        for cell in function.__closure__ or () if writes_cells else ():
            self._places.add(cell, None)
        return function.__globals__, function.__closure__, function.__defaults__, function.__kwdefaults__

    def stores(self, owner: Any, name: str | None = None) -> None:
        self._places.add(owner, name)

    def fuses(self, function: Callable[..., Any]) -> bool:
        return isinstance(function, Hashable) and libraries.fuses(function)

    def translate(self, function: Callable[..., Any], args: Args, keywords: Keywords) -> Unwrapped | None:
        leaves = trees.leaves((tuple(args), keywords), kinds.MOST_OPERANDS)
        if any(trees.children(x) is not None for x in leaves):
            return None
        self._compute(
            [x for x in map(self.tape.own, leaves) if type(x) is LazyArray and (x.mask or x.term.is_weak)]
        )
        unwrapped = libraries.unwrap(function, *trees.map_leaves(self.tape.own, (tuple(args), keywords)))
        if unwrapped is not None and unwrapped.wrapper is not None:
            self.is_timed &= unwrapped.wrapper.is_timed
        return unwrapped

    # Leaving the tape

    def run(self, operation: Operation, args: Args, keywords: Keywords, refusal: AlgsimpError | None) -> Any:
        if not operation.is_pure:
            args, keywords = self.expose((tuple(args), dict(keywords)), operation.function)
        elif refusal is not None or (self._slots.exposed and operation.may_write(args, keywords)):
            leaves = trees.leaves((tuple(args), keywords))
            if arrays := [x for x in leaves if type(x) is LazyArray]:
                self._compute(arrays)
                args, keywords = trees.map_leaves(current, (tuple(args), keywords))
            if self._slots.exposed and operation.may_write(args, keywords):
                self._protect([x for x in map(current, leaves) if isinstance(x, np.ndarray)])
        return operation.function(*args, **keywords)

    def convert(self, array: LazyArray, function: Callable[[Any], Any]) -> Any:
        if ACTIVE.get() is not array.tape:
            return function(self._peek(array))
        self._compute([array])
        return function(array.value)

    def expose(self, values: tuple[Any, ...], reason: object) -> tuple[Any, ...]:
        self._watches_warnings |= any(reason is x for x in _WARNING_FILTERS)
        if any(type(x) in _WITH_GENERATORS for x in values):
            values = tuple([self._exposed_items(x) if _is_traced_iterator(x) else x for x in values])
        if self._alive() or any(type(x) is types.FunctionType and x.__closure__ for x in values[2:]):
            values = tuple(self._places.realize(values, self._compute))
        self._protect(None)
        return values

    def _exposed_items(self, iterator: Iterator[Any]) -> Iterator[Any]:
        for item in iterator:
            yield (
                self.expose((item,), "iteration")[0]
                if ACTIVE.get() is getattr(self, "tape", self)
                else current(item)
            )

    def _protect(self, written: list[Any] | None, may_compute: bool = True) -> None:
        """Makes pending arrays safe from a write to these arrays, or to any if `written` is None."""
        slots = self._slots
        if not slots.used:
            return
        pending = self._release()
        at_risk = slots.exposed
        if written is not None:
            at_risk = sum(
                bit for bit, x in slots.arrays(at_risk) if any(np.may_share_memory(x, y) for y in written)
            )
        readers = [array for array in pending if _inputs(array) & at_risk]
        elements = sum(shapes.nominal_size(array.term.node.shape) for array in readers)
        is_cheaper_now = sum(x.size for _, x in slots.arrays(at_risk)) > _COPY_RATIO * elements
        if may_compute:
            foreign = [array for array in pending if written is None and _inputs(array) & slots.foreign]
            self._compute(foreign + (readers if is_cheaper_now else []))
        slots.copy(at_risk & slots.exposed)

    # Computing

    def _alive(self) -> list[LazyArray]:
        tape = self.tape
        tape.made = [reference for reference in tape.made if reference() is not None]
        return [array for reference in tape.made if (array := reference()) is not None]

    def _pending(self) -> list[LazyArray]:
        return [array for array in self._alive() if array.term is not None]

    def _release(self) -> list[LazyArray]:
        """Frees the slots that nothing reads any more, and gives the pending arrays."""
        pending, needed = self._pending(), 0
        for array in pending:
            needed |= _inputs(array)
        self._slots.keep_only(needed)
        return pending

    def _compute_last(self, wanted: list[LazyArray]) -> None:
        self._compute(wanted, is_last=True)

    def _compute(self, wanted: list[LazyArray], is_last: bool = False) -> None:
        """Until the call ends, a value may yet feed a comparison or `floor`, so it has NumPy's own bits."""
        wanted = [array for array in wanted if type(array) is LazyArray and array.tape is self.tape]
        sources = _sources(wanted)
        if not sources:
            return
        keeps_bits = not is_last and self._history.options.mode == "safe"
        if not is_last and len(pending := self._pending()) > len(wanted):
            nodes = self._segment([term for term, _ in sources.values()], keeps_bits).nodes
            on_the_way = [
                x for x in pending if x.term.node in nodes and x.term.node.args and not (x.path or x.mask)
            ]
            sources = _sources([*wanted, *on_the_way]) if on_the_way else sources
        terms = [term for term, _ in sources.values()]
        terms += [arrays[0].mask for _, arrays in sources.values() if arrays[0].mask]
        if errors_are_trapped():
            with np.errstate(all="ignore"):
                values = self._values(terms, keeps_bits)
        else:
            values = self._values(terms, keeps_bits)
        masks = iter(values[len(sources) :])
        for (term, arrays), value in zip(sources.values(), values, strict=False):
            if arrays[0].mask:
                value = value[next(masks)]
            elif not term.inputs & self._slots.foreign:
                value = _as_numpy_gives(term, value)
            for array in arrays:
                view = follow(array.path, value) if array.path else value
                array.value = view if array.wrapper is None else array.wrapper.wrap(view)
                array.term = array.memory = array.mask = None
        if not is_last:
            self._release()

    def _segment(self, terms: Sequence[Term], keeps_bits: bool) -> Segment:
        key = keeps_bits, *[term.node for term in terms]
        if (segment := self._history.segments.get(key)) is None:
            segment = self._history.segments[key] = Segment(key[1:], keeps_bits, self._history.options)
        return segment

    def _values(self, terms: list[Term], keeps_bits: bool) -> list[Any]:
        slots = self._slots
        values = [None if term.inputs & slots.foreign else _at_hand(term, slots.values) for term in terms]
        if missing := [term for term, value in zip(terms, values, strict=True) if value is None]:
            self.segments.append(segment := self._segment(missing, keeps_bits))
            is_foreign = bool(slots.foreign) and any(term.inputs & slots.foreign for term in missing)
            outputs, is_steady = segment.run(slots.values, is_foreign)
            self.is_steady &= is_steady
            remaining = iter(outputs)
            values = [next(remaining) if value is None else value for value in values]
        return values

    def _peek(self, array: LazyArray) -> Any:
        """A value for another thread or a later call, computed without changing anything."""
        slots, term, mask = list(self._slots.values), array.term, array.mask
        if array.value is not None:
            return array.value
        roots = (term.node,) if mask is None else (term.node, mask.node)
        inputs = {node.name: slots[int(node.name[1:])] for node in walk(roots) if node.op == "input"}
        value, *selected = interpret(Program({}, roots), inputs)
        value = (
            value[selected[0]]
            if selected
            else _as_numpy_gives(term, value.copy() if value.ndim else value[()])
        )
        return value if array.wrapper is None else array.wrapper.wrap(value)


def _inputs(array: LazyArray) -> int:
    inputs: int = array.term.inputs
    return inputs if array.mask is None else inputs | array.mask.inputs


def _sources(arrays: list[LazyArray]) -> dict[int, tuple[Term, list[LazyArray]]]:
    """For each buffer that the pending arrays need, its term and all the arrays that share it."""
    sources = {}
    for array in arrays:
        if array.term is None:
            continue
        if array.memory is None or array.stands_alone():
            sources[id(array)] = array.term, [array]
        else:
            sources[id(array.memory)] = array.memory.term, array.memory.arrays()
    return sources


def _at_hand(term: Term, slots: Sequence[Any]) -> Any:
    """The value of a copy or a filled array, which needs no program. None for any other."""
    node = term.node
    if node.op == "input":
        value = slots[int(node.name[1:])]
        return np.array(value, node.dtype) if isinstance(value, np.ndarray) else node.dtype.type(value)
    if node.op == "broadcast_to" and node.args[0].number is not None:
        filling = node.args[0].value
        shape: Any = node.shape
        return np.full(shape, filling) if any(filling.tobytes()) else np.zeros(shape, node.dtype)
    return None


def _as_numpy_gives(term: Term, value: Any) -> Any:
    if term.kind is not np.ndarray:
        return term.kind(value) if term.is_weak else value
    if type(value) is not np.ndarray:
        return np.array(value)
    return np.ascontiguousarray(value) if term.in_c_order and not value.flags.c_contiguous else value


def _is_traced_iterator(value: Any) -> bool:
    return type(value) in _WITH_GENERATORS and kinds.is_passive(value)
