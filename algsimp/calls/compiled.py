"""The one cache of programs: simplified, and compiled for the data that they meet."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from algsimp.answer import Answer
from algsimp.budget import Budget
from algsimp.calls import guesses
from algsimp.calls.arguments import fits, is_plain
from algsimp.calls.extents import with_named_extents
from algsimp.calls.first_calls import FirstCalls, Stage
from algsimp.calls.in_blocks import InBlocks
from algsimp.calls.version import Version
from algsimp.contract.guard import Guard
from algsimp.contract.lowering import lowered
from algsimp.ir.extents import AtExtents
from algsimp.ir.interpret import bind_extents
from algsimp.ir.node import Array, Node
from algsimp.ir.program import Program
from algsimp.kernel.call.runner import Runner, as_returned, compile_program, decline, in_numpy, needs_numpy
from algsimp.kernel.runtime.values import Function, Operand
from algsimp.options import Options
from algsimp.read.numpy.deferred import made_final
from algsimp.read.numpy.products import may_skip_zero, skips_zero
from algsimp.rewrite.passes.search import search, stabilised
from algsimp.rewrite.rulebook.ruleset import RuleSet
from algsimp.rewrite.tensor.plans import plan_key, stays_accurate

T = TypeVar("T")

PROGRAMS_KEPT = 256
"""The size of the cache. Each program holds its machine code, some tens of kilobytes."""
MOST_SIGN_VERSIONS = 4
"""Scalars that have shown this many patterns of signs will show more, and each costs a compilation."""
_SHAPES_KEPT = 1024
"""How many sets of shapes a program remembers the plan for. Finding one takes about a millisecond."""
_DRAFT_BUDGET = Budget(rounds=0)
"""A draft is only tidied and made stable."""


class Compiled:
    """A program that is simplified and compiled when it is first called, or if it is huge, once that pays.

    It has a version for each best order of its contractions, and for each pattern of signs among the
    scalars whose signs matter. A `known` answer, which must have any guard that it needs, is run in place
    of a new search, unless the best program depends on the lengths.
    """

    def __init__(self, program: Program, options: Options, known: Answer | None = None) -> None:
        self.program, self.options = lowered(program, options.mode, for_calls=True), options
        self._as_written = program
        self._open_dots = list(filter(may_skip_zero, program.nodes()))
        self.fast: Function = decline
        """Takes calls like one that has been served, and gives NotImplemented for the others."""
        self._versions: dict[tuple[Hashable, Hashable, Stage], Version] = {}
        """By plan, signs and stage. Loops run over a copy, since another thread may add one."""
        self._latest: Version | None = None
        self._runner: Runner | None = None
        self._plans: dict[Hashable, Hashable] = {}
        self._by_shapes: dict[Hashable, Function] = {}
        self._array_places = [k for k, spec in enumerate(program.inputs.values()) if spec.shape]
        self._has_plans = True
        self._known = known
        self._is_final = False
        self._signed: list[str] | None = [] if self._known else None

    @property
    def answer(self) -> Answer | None:
        """What the latest call that had to look for a version ran."""
        return self._latest.answer if self._latest else None

    @property
    def is_stabilized(self) -> bool:
        """Whether a call has used a stable form, and so may be more accurate than NumPy."""
        if not self._versions and self._first_calls.is_huge:
            return self._in_numpy.program.outputs != self.program.outputs
        return any(version.is_stabilized for version in list(self._versions.values()))

    @property
    def native_calls(self) -> int:
        """How many calls have gone through compiled code."""
        return sum(version.native_calls for version in list(self._versions.values()))

    @property
    def next_is_in_numpy(self) -> bool:
        """Whether a next call on few elements would run in NumPy, if it `defers`."""
        return not self._is_final and self._first_calls.are_in_numpy

    @functools.cached_property
    def _first_calls(self) -> FirstCalls:
        return FirstCalls(self.program, self._known)

    @functools.cached_property
    def _in_numpy(self) -> InBlocks:
        """The best form at hand that is right on any data. Mostly it is as written, with stable forms."""
        if self._known is None:
            return InBlocks(stabilised(self.program, self.options))
        return InBlocks(self._known.guard.fallback if self._known.guard else self._known.program)

    @functools.cached_property
    def _dispatch(self) -> Function:
        return _dispatcher(self._by_shapes, self._array_places)

    def __call__(self, *given: object, defers: bool = False) -> Any:
        """What the program returns, or NotImplemented if the values do not fit its inputs.

        With `defers`, the first calls of a small program put off the compiler too.
        """
        if not fits(self.program, given):
            return NotImplemented
        values = list(filter(is_plain, given))
        stage = self._stage(values, defers)
        if stage is Stage.NUMPY:
            if needs_numpy(values):
                return in_numpy(self.program, *values)
            return as_returned(self.program, self._in_numpy(*values))
        named = dict(zip(self.program.inputs, values, strict=True))
        sizes = tuple([np.shape(values[k]) for k in self._array_places])
        self._latest = version = self._version(named, sizes, stage)
        self._runner = runner = version.runner(named)
        fast = runner.fast if stage is Stage.FINAL else self._first_calls.counting(runner.fast, values)
        if self._has_plans:
            self._by_shapes[sizes] = fast
        self.fast = self._dispatch if self._has_plans else fast
        return as_returned(self.program, runner(*values))

    def into(self, out: Array, *values: object) -> bool:
        """Writes the only output into `out`, if the program has been called before.

        `out` must share no memory with the values. False means that the caller must make an ordinary call;
        some of `out` may have changed.
        """
        return self._runner is not None and self._runner.into(out, *values)

    def _stage(self, values: Sequence[Operand], defers: bool) -> Stage:
        """How to serve this call. After one that is final, all are."""
        may_wait = not self._is_final and (defers or self._first_calls.is_huge)
        stage = self._first_calls.count(values) if may_wait else Stage.FINAL
        self._is_final |= stage is Stage.FINAL
        return stage

    def _version(self, values: Mapping[str, Operand], sizes: Hashable, stage: Stage) -> Version:
        """The version for these values' lengths and signs, which is made if there is none."""
        extents = bind_extents(self.program, values)
        if self._has_plans and sizes not in self._plans:
            if len(self._plans) >= _SHAPES_KEPT:
                self._plans.clear()
                self._by_shapes.clear()
            self._plans[sizes] = plan = self._plan(extents)
            self._has_plans = plan is not None
        plan, signs = self._plans.get(sizes), self._signs(values)
        known = {pattern for _, pattern, _ in list(self._versions)}
        if len(known) >= MOST_SIGN_VERSIONS and tuple(signs.items()) not in known:
            self._signed, signs = [], {}
        if (key := (plan, tuple(signs.items()), stage)) not in self._versions:
            lengths, scalings = tuple(sorted(extents.items())), self._scalings(extents)
            written = self._as_written
            program = (
                written.with_outputs(made_final(written.outputs, scalings)) if scalings else self.program
            )
            budget = _DRAFT_BUDGET if stage is Stage.DRAFT else self.options.budget
            options = dataclasses.replace(
                self.options, budget=budget, extents=lengths if self._has_plans else (), guarded=True
            )
            on_change, answer = _weakly(self._forget_fast_paths), None if self._has_plans else self._known
            self._versions[key] = Version(program, options, signs, on_change, answer)
        return self._versions[key]

    def _plan(self, extents: dict[str, int]) -> Hashable:
        """The key of the version for these lengths. None if one version serves all lengths.

        An answer for shorter axes may add too many terms in sequence at these, which then get their own key.
        """
        plan = plan_key(self.program, extents)
        if self._open_dots:
            plan = plan, self._scalings(extents)
        while plan is not None and not all(
            stays_accurate(version.answer, extents)
            for (key, _, _), version in list(self._versions.items())
            if key == plan and version.answer
        ):
            plan = plan, "longer"
        return plan

    def _scalings(self, extents: dict[str, int]) -> tuple[Node, ...]:
        """The calls of `dot` that have an operand of one element at these lengths, and so must stay."""
        concrete = AtExtents(extents)
        return tuple(node for node in self._open_dots if skips_zero(concrete[node]))

    def _signs(self, values: Mapping[str, Operand]) -> guesses.Ranges:
        """A guessed range for each scalar whose sign matters."""
        if self._signed is None:
            self._signed = (
                guesses.decisive_scalars(self.program, values) if self.options.mode == "safe" else []
            )
        return guesses.sign_ranges(self.program, self._signed, values)

    def _forget_fast_paths(self) -> None:
        self.fast = decline
        self._by_shapes.clear()


def _dispatcher(functions: dict[Hashable, Function], places: Sequence[int]) -> Function:
    """Calls the function for the shapes of the values at `places`. A loop would double its time."""
    key = "".join(f"values[{k}].shape, " for k in places)
    lines = [
        "def dispatch(*values):",
        "    try:",
        f"        function = functions[({key})]",
        "    except (AttributeError, LookupError, TypeError):",
        "        return NotImplemented",
        "    return function(*values)",
    ]
    defined: dict[str, Function] = {}
    exec("\n".join(lines), {"functions": functions}, defined)
    return defined["dispatch"]


def _weakly(method: Callable[[], None]) -> Callable[[], None]:
    """Wraps a bound method without keeping its object alive.

    Machine code is then freed as soon as its program leaves the cache, with no cycle to collect.
    """
    reference = weakref.WeakMethod(method)
    return lambda: (bound := reference()) and bound()


@dataclasses.dataclass(frozen=True)
class _Request(Generic[T]):
    """What is wanted, and how to make it if the cache lacks it."""

    key: Hashable
    make: Callable[[], T] = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=PROGRAMS_KEPT)
def _serve(request: _Request[object]) -> Any:
    return request.make()


def _cached(make: Callable[[], T], *key: Hashable) -> T:
    made: T = _serve(_Request(key, make))
    return made


def _identity(program: Program) -> Hashable:
    return tuple(program.inputs.items()), program.outputs, program.returns_tuple


def _settings(options: Options) -> Hashable:
    """The options as a key. Rules count by their content, since a file may change."""
    return options.rules is None or RuleSet.of(options.rules), repr(dataclasses.replace(options, rules=None))


def compiled_for_shapes(program: Program, options: Options) -> Compiled:
    """Compiles a program over concrete shapes. Where it can, the result serves other lengths too."""
    return compiled(with_named_extents(lowered(program, options.mode)), options)


def compiled(program: Program, options: Options, known: Answer | None = None) -> Compiled:
    """The cached `Compiled` for this program, whichever interface asks."""
    return _cached(
        lambda: Compiled(program, options, known), Compiled, _identity(program), _settings(options)
    )


def searched(program: Program, options: Options) -> Answer:
    """The simplified program, for another library to run. No ranges are guessed."""
    return _cached(lambda: search(program, options), Answer, _identity(program), _settings(options))


def runner_for(program: Program, guard: Guard | None, exact: bool) -> Runner:
    """Runs a program that has been simplified already, perhaps by another process."""
    checks = guard and tuple({**vars(guard), "fallback": _identity(guard.fallback)}.values())
    return _cached(
        lambda: compile_program(program, guard, exact=exact), Runner, _identity(program), checks, exact
    )
