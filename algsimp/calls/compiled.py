"""The one cache of compiled programs, and the guesses about their data that stand in for declared ranges."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from algsimp.analysis.edges import margins
from algsimp.analysis.facts import FactTable
from algsimp.answer import Answer
from algsimp.contract.guard import Guard
from algsimp.contract.protect import mark_differences
from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, make, transform, variable
from algsimp.ir.program import Program, Spec
from algsimp.kernel.call.runner import Runner, compile_program
from algsimp.kernel.runtime.errstate import errors_are_trapped as errors_are_trapped
from algsimp.options import Options
from algsimp.rewrite.cost import kernel_cost, total_cost
from algsimp.rewrite.passes.search import search
from algsimp.rewrite.rulebook.ruleset import RuleSet

T = TypeVar("T")

PROGRAMS_KEPT = 256
MISSES_FORGIVEN = 8
_SAMPLE = 1 << 16
_Range = tuple[float, float] | None


def _decline(*values: Any) -> Any:
    return NotImplemented


class Compiled:
    """A program that is simplified and compiled when it is first called.

    In safe mode, an input with no declared range gets one guessed from the data: first its sign and size,
    then its sign alone, then none. The guard keeps a wrong guess right, and a few misses drop it.
    """

    def __init__(self, program: Program, options: Options) -> None:
        self.program, self.options = program, options
        self.answer: Answer | None = None
        self.fast: Callable[..., Any] = _decline
        """Native. Takes calls like one that has been served, and gives NotImplemented for the others."""
        self._runner: Runner | None = None
        self._misses = 0

    def __call__(self, *values: Any) -> Any:
        """What the program returns, or NotImplemented if the values do not fit its inputs."""
        if not fits(self.program, values):
            return NotImplemented
        runner = self._runner or self._compile(values)
        self.fast = runner.fast
        outputs = tuple([x if x.ndim else x[()] for x in runner(*values)])
        return outputs if self.program.returns_tuple or len(outputs) > 1 else outputs[0]

    def _compile(self, values: Sequence[Any]) -> Runner:
        inputs = dict(self.program.inputs)
        for (name, spec), value in zip(self.program.inputs.items(), values, strict=True):
            # A scalar is a parameter, whose next value may be anything.
            if self.options.mode == "safe" and spec.range is None and spec.shape and spec.dtype.kind == "f":
                bounds = _guess(value)
                if self.answer is not None:
                    bounds = _loosened(self.answer.original.inputs[name].range, bounds)
                inputs[name] = Spec(spec.shape, spec.dtype, bounds)
        answer = search(dataclasses.replace(self.program, inputs=inputs), self.options)
        exact = self.options.mode == "exact"
        if self.options.cost == "kernel" and not exact:
            answer = _unless_idle(answer)
        runner = compile_program(answer.program, answer.guard, exact=exact, when_empty=self.program)
        if inputs != self.program.inputs:
            runner.on_range_miss = self._count_miss
        self.answer, self._runner, self._misses = answer, runner, 0
        return runner

    def _count_miss(self) -> None:
        self._misses += 1
        if self._misses > MISSES_FORGIVEN:
            self._runner, self.fast = None, _decline


def _unless_idle(answer: Answer) -> Answer:
    """The program as written, if the rewrites gain nothing and it needs no guard itself."""
    if answer.guard is None:
        return answer
    written = answer.guard.fallback
    if (cost := total_cost(written.outputs, kernel_cost)) > answer.cost_after:
        return answer
    facts = FactTable(written.inputs)
    program = written.with_outputs(mark_differences(written.outputs, facts))
    if margins(program.outputs, facts):
        return answer
    return Answer(answer.original, program, answer.cost_before, cost, stop_reason=answer.stop_reason)


def _guess(array: Any) -> _Range:
    """A generous range around a sample of the finite elements."""
    step = math.ceil((array.size / _SAMPLE) ** (1 / max(array.ndim, 1))) | 1
    sample = array[(slice(None, None, step),) * array.ndim]
    if not (sample := sample[np.isfinite(sample)]).size:
        return None
    low, high = float(sample.min()), float(sample.max())
    if (largest := max(-low, high, 1.0)) > 1e30:
        return None
    reach = 2.0 ** math.ceil(math.log2(largest) + 1)
    return (low and 2.0 ** math.floor(math.log2(low) - 20) if low >= 0 else -reach), reach


def _loosened(old: _Range, new: _Range) -> _Range:
    """Keeps no more than the sign, and at the second try not even that."""
    if old is None or new is None or old[1] == math.inf or min(old[0], new[0]) < 0:
        return None
    return 0.0, math.inf


def fits(program: Program, values: Sequence[Any]) -> bool:
    """Whether the values are plain NumPy data or numbers, of the program's dtypes and shapes."""
    extents: dict[Any, Any] = {}
    for spec, value in zip(program.inputs.values(), values, strict=True):
        if not is_plain(value):
            return False
        array = np.asarray(value)
        if (array.dtype.kind, array.itemsize) != (spec.dtype.kind, spec.dtype.itemsize):
            return False
        if not shapes.has_rank(spec.shape):
            pairs: Any = [(spec.shape[0], array.shape)]
        elif array.ndim == len(spec.shape):
            pairs = zip(spec.shape, array.shape, strict=True)
        else:
            return False
        if any(n != (dim if isinstance(dim, int) else extents.setdefault(dim, n)) for dim, n in pairs):
            return False
    return True


def is_plain(value: Any) -> bool:
    """A number, or an array with no mask, unit or label."""
    return type(value) in (np.ndarray, np.memmap, bool, int, float) or issubclass(
        type(value), np.number | np.bool_
    )


def with_named_extents(program: Program) -> Program:
    """A program over concrete shapes, made to serve other lengths: equal extents share a name, but for 1."""
    counts = Counter(dim for spec in program.inputs.values() for dim in spec.shape if dim != 1)
    names: dict[Any, Any] = {dim: f"n{k}" for k, dim in enumerate(counts)}
    inputs = {
        name: Spec([names.get(dim, dim) for dim in spec.shape], spec.dtype, spec.range)
        for name, spec in program.inputs.items()
    }

    def rename(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "input":
            return variable(node.name, node.dtype, inputs[node.name].shape)
        if (shape := node.attr("shape")) is None:
            return node.with_args(args)
        shape = [names.get(dim, dim) for dim in shape]
        others = [k for k, dim in enumerate(shape) if isinstance(dim, int) and dim > 1]
        if node.op == "reshape" and others and 0 not in node.shape:
            shape[max(others, key=shape.__getitem__)] = -1
        return make(node.op, args, (("shape", tuple(shape)),))

    try:
        return Program(inputs, transform(program.outputs, rename), program.returns_tuple)
    except AlgsimpError:  # it relies on two extents that merely happen to agree
        return program


@dataclasses.dataclass(frozen=True)
class _Request:
    """What is wanted, and how to make it if the cache lacks it."""

    key: Hashable
    make: Callable[[], Any] = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=PROGRAMS_KEPT)
def _serve(request: _Request) -> Any:
    return request.make()


def _cached(make: Callable[[], T], *key: Hashable) -> T:
    made: T = _serve(_Request(key, make))
    return made


def _identity(program: Program) -> Hashable:
    return tuple(program.inputs.items()), program.outputs, program.returns_tuple


def _settings(options: Options) -> Hashable:
    """Rules count by their content, since a file may change. The rest need not be hashable."""
    return options.rules is None or RuleSet.of(options.rules), repr(dataclasses.replace(options, rules=None))


def compiled_for_shapes(program: Program, options: Options) -> Compiled:
    """For a program over concrete shapes. Where it can, the result serves other lengths too."""
    return compiled(with_named_extents(program), options)


def compiled(program: Program, options: Options) -> Compiled:
    """The same object for the same program, whoever asks."""
    return _cached(lambda: Compiled(program, options), Compiled, _identity(program), _settings(options))


def searched(program: Program, options: Options) -> Answer:
    """The simplified program, for another library to run. No ranges are guessed."""
    return _cached(lambda: search(program, options), Answer, _identity(program), _settings(options))


def runner_for(program: Program, guard: Guard | None, exact: bool) -> Runner:
    """Runs a program that has been simplified already, perhaps by another process."""
    checks = guard and (_identity(guard.fallback), guard.conditions)
    return _cached(
        lambda: compile_program(program, guard, exact=exact), Runner, _identity(program), checks, exact
    )
