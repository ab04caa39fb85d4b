"""The handler for one call that runs its Python: it computes pending arrays whenever that is needed.

The call does what the plain one does because of two rules. Code that the tape cannot see gets only real
arrays. Before any write to real memory, the pending arrays that read it are computed or given a copy.
"""

from __future__ import annotations

import contextlib
import inspect
import math
import time
import types
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import TypeGuard, TypeVar

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Array, walk
from algsimp.kernel.runtime.abi import ERROR_STATE
from algsimp.kernel.runtime.errstate import errors_are_trapped
from algsimp.lazy import libraries, plans
from algsimp.lazy.deferred import escapes
from algsimp.lazy.deferred.finalizers import has_finalizer, holds_finalizer, leaves_finalizer
from algsimp.lazy.deferred.pending import History, PendingArrays
from algsimp.lazy.deferred.stores import Store
from algsimp.lazy.float_errors import shows_errors, warnings_may_raise
from algsimp.read.trace import kinds, trees
from algsimp.read.trace.arrays import LazyArray, current, lazy_among
from algsimp.read.trace.bytecode.statements import Statement
from algsimp.read.trace.fidelity import is_parameter
from algsimp.read.trace.foreign import Unwrapped
from algsimp.read.trace.handler import (
    Environment,
    Handler,
    Record,
    Transparent,
    package_of,
    package_of_frame,
)
from algsimp.read.trace.hooks.callees import new_tape
from algsimp.read.trace.operations import NO_KEYWORDS, Args, Function, Keywords, Operation
from algsimp.read.trace.tape import Index, Tape, active_tape

T = TypeVar("T")

LOOP_BODY = 96
"""A loop is computed each time that it has recorded this many operations, so one kernel serves it all."""
_LONGEST_RECURSION = 2000
"""Without a loop, pending arrays are computed each time that calls have recorded this many operations."""
_REVIEWED = 64
"""How many of a long call's latest segments are looked at to judge whether recording pays."""
_SMALL_SEGMENT = 5_000
"""The work, in additions, below which a segment saves less than recording it costs."""
_WORK_PER_SEARCHED_ITEM = 1000
"""What it costs, in additions, to search one item of a container for lazy arrays."""
_MOST_IDLE_CALLS = 200
"""After this many calls with nothing recorded, functions are no longer followed."""
_ROWS_UNROLLED = 16
"""The longest lazy array whose rows a loop takes lazily: enough to unpack coordinates or channels.

A longer one is computed first.
"""
_WITH_GENERATORS = frozenset((types.GeneratorType, zip, enumerate, map))
_error_state: Callable[[], object] = ERROR_STATE.get if ERROR_STATE else object
"""Gives the same object for as long as `np.errstate` changes nothing."""


class Execution(Handler):
    """Records one call's arithmetic on lazy arrays, and computes them when their values are needed."""

    stands_in = has_values = True

    def __init__(
        self, function: Function, history: History, largest: int, most_idle_passes: float = math.inf
    ) -> None:
        """`largest` is the size of the largest array among the arguments.

        After `most_idle_passes` passes of loops with nothing to fuse, the call goes on in its original code.
        """
        super().__init__(function)
        self._function = function
        history.forget_if_full()
        self.memo, self._terms = history.memo, history.terms
        self._options, self._stores = history.options, history.stores
        self.smallest = self.smallest_created = plans.smallest_recorded(largest)
        self.recorded = 0
        """How many operations have been recorded."""
        self.stored_work = 0.0
        """What NumPy would have done for the statements that ran whole, in additions."""
        self.has_leaked = False
        """A lazy array outlived the call, and the whole heap had to be searched for it."""
        self.has_given_up = False
        """Recording did not repay its cost, and was stopped in mid-call."""
        self._start = time.perf_counter()
        self.seconds_followed = 0.0
        """If a loop had nothing to fuse, how long it was until the call went on in its original code."""
        self.is_timed = True
        """Whether the clock may decide between this call and a plain one."""
        self.tape = new_tape(self)
        self.pending, self._places = PendingArrays(history, self.tape.made), escapes.Places()
        self._find = self.pending.slots.find
        self.operand = self.pending.slots.term  # type: ignore[method-assign]
        self.tape.apply_elementwise, self.tape.store_slice = self._apply_elementwise, self._store_slice  # type: ignore[method-assign]
        self._loop_starts: dict[object, int] = {}
        """For each running loop, how many operations had been recorded when it was last computed."""
        self._next_review = _REVIEWED
        self._most_idle_passes, self._idle_passes, self._progress = most_idle_passes, 0, 0.0
        self._calls_left, self._recorded_before = _MOST_IDLE_CALLS, 0
        self._has_left = False
        """Loops go on in their original code from here on."""
        self._is_eager = False
        """NumPy does all the arithmetic from here on, each operation where it is written."""
        self._has_exposed = False
        """Code that the tape cannot see has run, and its result has not been looked at."""
        self._quiet_state = object()
        """The last error state in which operations could be recorded."""

    def call(self, function: Function, args: Args, keywords: Keywords) -> object:
        """What `function` returns. Nothing that it leaves behind holds a lazy array."""
        known, pending = len(self._terms), self.pending
        try:
            results = [self.tape.run(function, args, keywords)]
        except BaseException:
            pending.is_ending = True
            self._places.realize([], self._compute)
            pending.protect(None, may_compute=False)  # a traceback keeps its frames' arrays, unused
            raise
        pending.is_ending = True
        if type(results[0]) is LazyArray and not self._places:
            self._compute(results)
            results = [self.tape.own(results[0])]
        else:
            results = self._places.realize(results, self._compute)
            self._places = escapes.Places()
        if survivors := pending.alive():
            self.has_leaked = True
            results = escapes.replace_everywhere(survivors, self._compute, results)
        pending.is_steady &= known == len(self._terms)
        del self.tape  # it refers back to this object
        pending.slots.keep_only(0)
        return results[0]

    def _compute(self, values: Args) -> None:
        self.pending.compute([x for x in values if type(x) is LazyArray and x.tape is self.tape])

    def _compute_all(self) -> None:
        """Computes every pending array that is in use, and puts the values where the call has stored them."""
        self._places.drop_unused()
        self.pending.compute(self.pending.arrays())
        if self._places:
            self._places.realize([], self._compute)

    def is_stabilized(self) -> bool:
        """Whether a stable form replaced an unstable one, so that a plain call would be less accurate."""
        versions = [segment.version for segment in self.pending.segments if segment.version]
        return any(version.compiled and version.compiled.is_stabilized for version in versions)

    # Recording

    def _apply_elementwise(self, operation: Operation, args: Args) -> object:
        """Most of a call's operations come here, so one that has been met before skips the tape's checks."""
        tape, is_due = self.tape, False
        for x in args:
            if type(x) is LazyArray:
                if x.is_pending:
                    if is_due := x.tape is tape and x.mask is None and x.wrapper is None:
                        continue
                    break
                x = x.value
            if type(x) is np.ndarray:
                is_due = is_due or x.size >= self.smallest
            elif (kind := type(x)) is not float and kind is not int and kind is not np.float64:
                is_due = False
                break
        if not is_due or (_error_state() is not self._quiet_state and self._must_be_eager()):
            return tape.apply(operation, args, NO_KEYWORDS)
        key: tuple[Hashable, ...] = (operation,)
        for x in args:
            if type(x) is LazyArray:
                key += (x.term if x.is_pending else self._find(x.value),)
            elif (
                operation.name != "power" or type(x) is np.ndarray or is_parameter(operation, len(key) - 1, x)
            ):
                key += (self._find(x),)
            else:
                key += (repr(x),)
        if (term := self._terms.get(key)) is None:
            result = tape.apply(operation, args, NO_KEYWORDS)
            if type(result) is LazyArray and result.term.kind is np.ndarray and None not in key:
                self._terms[key] = result.term
            return result
        self.recorded += 1
        tape.made.append(weakref.ref(array := LazyArray(tape, term)))
        return array

    def _must_be_eager(self) -> bool:
        """Whether NumPy must do an operation now. If not, the error state is remembered as quiet."""
        if self._is_eager or errors_are_trapped():
            return True
        self._quiet_state = _error_state()
        return False

    def _become_eager(self) -> None:
        self._compute_all()
        self._is_eager, self._quiet_state = True, object()

    def catches_exceptions(self) -> None:
        if not self._is_eager and warnings_may_raise():
            self._become_eager()

    def record(self, record: Record, operation: Operation, args: Args, keywords: Keywords) -> object:
        if self._must_be_eager():
            raise AlgsimpError("the function may see when it runs, or its floating-point errors")
        if operation.may_fail:
            raise AlgsimpError("it may raise an error, which must be raised here")
        result = record(operation, args, keywords)
        self.recorded += 1
        return result

    def enters(self, loop: object) -> None:
        self._loop_starts.pop(loop, None)

    def repeats(self, loop: object) -> bool:
        if self._has_left:
            return True
        self._flush_if_long(loop, LOOP_BODY)
        if len(self.pending.segments) >= self._next_review:
            self._stop_unless_it_pays()
        progress = self.recorded + self.stored_work
        self._idle_passes = self._idle_passes + 1 if progress == self._progress else 0
        self._progress = progress
        if self._idle_passes > self._most_idle_passes:
            self._idle_passes, self._most_idle_passes = (
                0,
                2 * self._most_idle_passes,
            )  # in case it cannot leave yet
            self._leave_tape()
        return self._has_left

    def _leave_tape(self) -> None:
        """Ends all recording, if every lazy array can be replaced, so that uninstrumented code meets none."""
        nodes = walk(array.term.node for array in self.pending.arrays())
        if not self.is_timed or any(x.operator.rounds for x in nodes):  # a stable form may yet be found
            return
        self._compute_all()
        frame = inspect.currentframe()
        while frame and frame.f_code is not Tape.run.__code__ and self.pending.has_any_alive():
            if package_of_frame(frame) != "algsimp":
                self._places.realize_variables(frame, self._compute)
            frame = frame.f_back
        if not self.pending.has_any_alive():
            self._become_eager()
            self._has_left, self.seconds_followed = True, time.perf_counter() - self._start

    def _stop_unless_it_pays(self) -> None:
        """Stops recording for the rest of the call, if its latest segments were small or all different.

        It also stops if its containers take longer to search than its segments to compute, since each
        search of a growing container is longer than the last.
        """
        segments = self.pending.segments
        latest, self._next_review = segments[-_REVIEWED:], 2 * len(segments)
        are_small = sum(segment.work for segment in latest) < _REVIEWED * _SMALL_SEGMENT
        is_slow = self._places.searched * _WORK_PER_SEARCHED_ITEM > sum(segment.work for segment in segments)
        if self.is_timed and (are_small or is_slow or len(set(latest)) > _REVIEWED / 2):
            self.has_given_up = not self.stored_work
            self.smallest = self.smallest_created = math.inf
            self._compute_all()

    def _flush_if_long(self, loop: object, length: int) -> None:
        """Computes what is pending, if a loop has recorded this many operations since it last did."""
        if self.recorded - self._loop_starts.setdefault(loop, self.recorded) >= length:
            self._compute_all()
            self._loop_starts = {loop: self.recorded}

    def executes(self, statement: Statement, values: Args) -> bool:
        if (store := self._stores.get(statement)) is None:
            store = self._stores[statement] = Store(statement, self._options)
        if LazyArray in map(type, values) and LazyArray in map(type, values := [*map(current, values)]):
            return False
        if self._is_eager or (self.pending.slots.used and not self.pending.is_empty()):
            return False
        if not store.run(*values):
            if errors_are_trapped() or not store.learn(values):
                return False
            self.pending.is_steady = False
            if not store.run(*values):
                return False
        self.stored_work += store.work
        return True

    def unrolls(self, length: int) -> bool:
        return length <= _ROWS_UNROLLED

    def follows(self, function: types.FunctionType, args: Args) -> bool:
        if self.recorded > self._recorded_before:
            self._calls_left, self._recorded_before = _MOST_IDLE_CALLS, self.recorded
            self._flush_if_long(None, _LONGEST_RECURSION)
        if self._calls_left <= 0 or self.has_given_up or self._has_left:
            return False
        if package_of(function) != self.package:
            if not super().follows(function, args):
                return False
            if self.package and not self.pending.slots.used and not _holds_arrays(args):
                return False
        self._calls_left -= 1
        return True

    def inlines(self, wrapper: Transparent) -> bool:
        """Only a recursive call is inlined. Another function's result would lose its stable form."""
        return wrapper.__wrapped__ is self._function and getattr(wrapper, "_options", None) == self._options

    def environment(self, function: types.FunctionType, writes_cells: bool) -> Environment:
        for cell in function.__closure__ or () if writes_cells else ():
            self._places.add(cell, None)
            self.drops(cell)
        return super().environment(function, writes_cells)

    def attribute(self, owner: object, name: str) -> object:
        self._watch_for_finalizer(type(owner))
        return getattr(owner, name)

    def class_member(self, kind: type, name: str, member: Function) -> Function:
        self._watch_for_finalizer(kind)
        return member

    def _watch_for_finalizer(self, kind: type) -> None:
        """Stops recording if the function uses, and so may drop, an object that has a finalizer."""
        if kind is not types.ModuleType and not self._is_eager and has_finalizer(kind):
            self._become_eager()

    def drops(self, value: object) -> None:
        if not self._is_eager and type(value) not in kinds.ATOMS and holds_finalizer(value):
            self._become_eager()

    def receives(self, value: object) -> None:
        if self._has_exposed:  # else the tape has seen where the value came from
            self._has_exposed = False
            self.drops(value)

    def stores_item(self, container: object, key: int | str | None = None) -> None:
        is_from_the_end = type(container) is list and isinstance(key, int) and key < 0
        self._places.add(container, None if is_from_the_end else key)

    def stores_attribute(self, owner: object, name: str) -> None:
        self._places.add(owner, name)
        self.drops(_stored(owner, name))

    def nears_return(self, frame: types.FrameType) -> None:
        caller = frame.f_back and frame.f_back.f_back
        self.pending.is_ending = caller is not None and caller.f_code is Tape.run.__code__

    def fuses(self, function: object) -> bool:
        return libraries.fuses(function)

    def translate(self, function: Function, args: Args, keywords: Keywords) -> Unwrapped | None:
        leaves = trees.arguments(args, keywords, kinds.MOST_OPERANDS)
        if any(trees.children(x) is not None for x in leaves):
            return None
        self._compute([x for x in lazy_among(map(self.tape.own, leaves)) if x.mask or x.term.is_weak])
        unwrapped = libraries.unwrap(function, *trees.map_arguments(self.tape.own, args, keywords))
        if unwrapped is not None and unwrapped.wrapper is not None:
            self.is_timed &= unwrapped.wrapper.is_timed
        return unwrapped

    # Leaving the tape

    def _store_slice(self, array: Array, key: Index, value: object) -> None:
        """Does `array[key] = value`. A pending value is computed straight into the array where it can be."""
        if type(value) is LazyArray:
            if value.tape is self.tape and value.is_pending:
                if type(target := array[key]) is np.ndarray and self.pending.compute_into(target, value):
                    return
                self.pending.compute([value])
            value = self.tape.own(value)
        if self.pending.slots.exposed or self.pending.slots.foreign:
            self.pending.protect([array])
        array[key] = value

    def run(
        self, operation: Operation, args: Args, keywords: Keywords, refusal: AlgsimpError | None
    ) -> object:
        slots = self.pending.slots
        if not operation.is_pure:
            args, keywords = self.expose_arguments(args, keywords, operation.function)
        elif refusal is not None or (
            (slots.exposed or slots.foreign) and operation.may_write(args, keywords)
        ):
            leaves = trees.arguments(args, keywords)
            if LazyArray in map(type, leaves):
                self._compute(leaves)
                args, keywords = trees.map_arguments(current, args, keywords)
            if (slots.exposed or slots.foreign) and operation.may_write(args, keywords):
                self.pending.protect([x for x in map(current, leaves) if isinstance(x, np.ndarray)])
        return operation.function(*args, **keywords)

    def convert(self, array: LazyArray, function: Callable[..., T]) -> T:
        if active_tape() is not array.tape:
            return function(self.pending.peek(array))
        self.pending.compute([array])
        return function(array.value)

    def expose(self, values: Args, reason: object) -> Args:
        if not self._is_eager and (shows_errors(reason, values) or leaves_finalizer(reason, values)):
            self._become_eager()
        given, self._has_exposed = {*map(type, values)}, True
        if not given.isdisjoint(_WITH_GENERATORS):
            values = tuple([self._exposed_items(x) if _is_traced_iterator(x) else x for x in values])
        if types.FunctionType in given or self.pending.has_any_alive():
            values = tuple(self._places.realize(values, self._compute))
        self.pending.protect(None)
        return values

    def _exposed_items(self, iterator: Iterator[object]) -> Iterator[object]:
        """The items of a traced iterator, made real as unknown code takes them."""
        for item in iterator:
            is_active = getattr(active_tape(), "handler", None) is self
            yield self.expose((item,), "iteration")[0] if is_active else current(item)


def _stored(owner: object, name: str) -> object:
    """What a module's globals, or an object's dict or slot, hold under this name. None if nothing."""
    if type(owner) is dict:
        return owner.get(name)
    member = kinds.class_attribute(type(owner), name)
    if type(member) is not types.MemberDescriptorType:
        return object.__getattribute__(owner, "__dict__").get(name) if type(owner).__dictoffset__ else None
    with contextlib.suppress(AttributeError):
        return member.__get__(owner)
    return None


def _holds_arrays(args: Args) -> bool:
    return any(
        isinstance(x, np.ndarray) or libraries.is_array(x) for x in trees.leaves(args, kinds.ARGUMENTS_SEEN)
    )


def _is_traced_iterator(value: object) -> TypeGuard[Iterator[object]]:
    return type(value) in _WITH_GENERATORS and kinds.is_passive(value)
