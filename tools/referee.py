"""Holds the text, the source and the calls of one simplified program to the contract.

NumPy's answer comes from Python running the generated text, so the reader is on trial too.
"""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

import algsimp
from algsimp.contract.bits import same_bits
from algsimp.contract.lowering import lowered
from algsimp.ir import shapes
from algsimp.ir.interpret import compute, interpret
from algsimp.ir.node import Array, Node, walk
from algsimp.ir.program import Program, Spec
from algsimp.read.text.reader import read_text
from algsimp.testing.differences import Judge, describe_arrays, difference
from algsimp.testing.generate import Example
from algsimp.testing.rounding import SLACK, ProgramRounding, leaves_range
from algsimp.testing.samples import LAYOUTS, ORDINARY, Arrays, concrete_shapes, extremes, limits
from algsimp.testing.sides import as_outputs
from tools.truth import Truth

_NUMPY = {name: getattr(module, name) for module in (scipy.special, np.linalg, np) for name in module.__all__}
_NUMPY |= {"np": np, "scipy": scipy, "sigmoid": scipy.special.expit, "keep": algsimp.keep}
WITHIN_CONDITIONS = ("plain", "tied", "wide")
ANY_DATA = ("speckled", "hostile", "infinite")
_OTHER_LENGTH = 41
"""Named extents also get this length, after a call has been compiled for another."""


class Fault(NamedTuple):
    part: str
    """What went wrong: reading, simplify, text, source, call or jit."""
    message: str


def sample(
    example: Example, program: Program, flavour: str, random: np.random.Generator, long: int = 67
) -> dict[str, Array]:
    """Arrays for the inputs.

    Plain values are distinct and near 1. Tied ones equal, or nearly equal, each other, the literals and the
    ends of the ranges. Wide ones have any ordinary magnitude. Speckled arrays have one value of the sort that
    fills hostile ones: NaN, infinite, extreme or out of range. Infinite ones hold many infinities and zeros
    among plain values, so that these meet each other with no overflow to excuse a difference.
    """
    literals = [x.number.real for x in program.nodes() if x.number is not None and abs(x.number) < 1e6]
    shared = np.array(
        [0.0, -0.0, 1, -1, 2, *random.uniform(-3, 3, 2), *literals, *np.negative(literals, dtype=float)]
    )
    sizes = concrete_shapes(
        example.inputs, lambda: int(random.choice((0, 1, 1, 3, 3, long, long, long, long)))
    )
    spoiled, arrays = random.choice(list(example.inputs)), {}
    # NumPy's own transcendental functions round differently on a reversed array.
    usable = LAYOUTS[:-1] if any(map(_is_transcendental, program.nodes())) else LAYOUTS
    layouts = LAYOUTS[:1] * 3 + usable * (flavour != "plain")
    for name, spec in example.inputs.items():
        x = _values(spec, flavour, shared, int(np.prod(sizes[name])), random)
        if x.size and (flavour == "hostile" or (flavour == "speckled" and name == spoiled)):
            places = random.integers(x.size, size=1 if flavour == "speckled" else 1 + x.size // 4)
            odd = (
                [*extremes(spec.dtype), 1, -1, -3, 7]
                if spec.dtype.kind in "fc"
                else [*limits(Spec((), spec.dtype)), 0]
            )
            x[places] = random.choice(np.array(odd, spec.dtype), len(places))
        if flavour == "infinite" and spec.dtype.kind in "fc":
            x = np.where(random.random(x.size) < 0.4, random.choice((np.inf, -np.inf, 0), x.size), x)
        arrays[name] = layouts[random.integers(len(layouts))](x.astype(spec.dtype).reshape(sizes[name]))
        if not sizes[name] and random.random() < 0.5:
            arrays[name] = arrays[name][()]  # NumPy's scalars have arithmetic of their own
    return arrays


def _values(spec: Spec, flavour: str, shared: Array, size: int, random: np.random.Generator) -> Array:
    if spec.dtype.kind == "c":
        part = Spec((), np.finfo(spec.dtype).dtype)
        pairs = np.stack([_values(part, flavour, shared, size, random) for _ in range(2)], axis=-1)
        return pairs.view(spec.dtype)[:, 0].copy()
    low, high = limits(spec)
    if spec.dtype.kind != "f":
        ends = (low, high) if flavour == "wide" else (max(low, min(-9, high)), min(high, max(9, low + 1)))
        return random.integers(*ends, size, spec.dtype, endpoint=True)
    smallest, largest = ORDINARY[spec.dtype.itemsize]
    if flavour == "tied":
        nudges = random.choice((0, 0, 0, 1, -1, 100), size) * float(np.finfo(spec.dtype).eps)
        x = random.choice(np.append(shared, np.clip([low, high], -1000, 1000)), size) * (1 + nudges)
        x = np.where(abs(x) < smallest, x * 0, x)
    elif flavour == "wide":
        x = random.choice((-1, 1), size) * np.exp(random.uniform(np.log(smallest), np.log(largest), size))
    else:
        x = random.uniform(0.2, 3, size) * random.choice((1, random.choice((1, -1))), size)
    inside = random.uniform(max(low, -1000), min(high, 1000), size)
    return np.where((low <= x) & (x <= high), x, inside).astype(spec.dtype).clip(low, high)


def as_function(example: Example) -> Callable[..., object]:
    """The example as a Python function that calls NumPy."""
    *lines, result = example.text.splitlines()
    body = "".join(f"    {line}\n" for line in [*lines, f"return {result}"])
    return _defined(f"def simplified({', '.join(example.inputs)}):\n{body}", _NUMPY)


def _defined(source: str, names: dict[str, object]) -> Callable[..., object]:
    exec(source, scope := dict(names))
    function = scope["simplified"]
    assert callable(function)
    return function


def first_fault(
    example: Example, mode: str, seed: int, *, calls: bool = True, long: int = 67
) -> Fault | None:
    """The first way in which the program's answer breaks the contract, or None.

    `long` is the longest that a named extent gets. Without `calls`, no kernel is compiled.
    """
    part = "simplify"
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # NumPy's, on the mean of nothing
        try:
            for part, trial in _trials(example, mode, seed, calls, long):
                if message := trial():
                    return Fault(part, message)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            return Fault(part, f"raises {type(error).__name__} in {place.name}, line {place.lineno}\n{error}")
    return None


def _trials(
    example: Example, mode: str, seed: int, calls: bool, long: int
) -> Iterator[tuple[str, Callable[[], str]]]:
    """Each part to check, with a function that returns its fault or an empty string."""
    written, program = as_function(example), read_text(*example)
    flavours = ("plain",) if mode == "fast" else WITHIN_CONDITIONS + ANY_DATA * (calls or mode == "exact")
    draws = [(x, long if calls and x in ("plain", "speckled") else min(long, 67)) for x in flavours]
    if calls and not all(shapes.is_concrete(spec.shape) for spec in example.inputs.values()):
        draws.append(("plain", _OTHER_LENGTH))
    samples = []
    for k, (flavour, extent) in enumerate(draws):
        arrays = sample(example, program, flavour, np.random.default_rng([seed, k]), extent)
        try:
            if (data := _Sample(written, arrays, program, mode)).has_reference():
                samples.append((flavour, data))
        except (ValueError, IndexError, TypeError):  # an extent is too small, or a matrix singular
            continue
    result = algsimp.simplify(*example, mode=mode)
    yield "text", lambda: ""
    text = read_text(str(result), example.inputs)
    yield "source", lambda: ""
    source = _defined(result.source(), {})
    unconditional = mode == "exact" and not any(spec.range for spec in example.inputs.values())
    assumes_elements = any("empty" in condition for condition in result.conditions)
    for flavour, data in samples:
        data.answer = text
        yield "reading", lambda data=data: data.compare(data.as_read, data.bit_for_bit)
        empty = any(not x.size for x in data.arrays.values())
        if (flavour in WITHIN_CONDITIONS or unconditional) and not (empty and assumes_elements):
            yield "text", lambda data=data: data.compare(interpret(text, data.arrays), data.as_conditioned)
            yield "source", lambda data=data: data.run(source, data.as_conditioned)
        if calls:
            yield "call", lambda data=data: data.run(result, data.as_called)
    jitted = algsimp.jit(written, mode=mode)
    for _, data in samples * 2 * calls:  # a first call may not be compiled
        yield "jit", lambda data=data: data.run(jitted, data.as_called)


class _Sample:
    """One set of arrays, and what each mode promises on them."""

    def __init__(self, written: Callable[..., object], arrays: Arrays, program: Program, mode: str) -> None:
        self.arrays, self.program, self.mode = arrays, lowered(program), mode
        self.rounding = ProgramRounding(
            lambda x: as_outputs(written(**x)), arrays, self.program, exact_differences=mode != "fast"
        )
        self.truth = Truth(self.rounding)
        self.as_read = interpret(program, arrays)
        self.answer: Program | None = None

    def has_reference(self) -> bool:
        """Whether NumPy's outcome follows from the values, and not from a NaN's sign or a lucky pivot."""
        for node in self.program.nodes():
            if node.op in ("signbit", "copysign") and np.isnan(self.rounding.as_written[node.args[-1]]).any():
                return False
            if node.op in ("inv", "solve") and self.mode != "exact":
                matrix = self.rounding.as_written[node.args[0]]
                is_plain = matrix.size and np.isfinite(matrix).all()
                if is_plain and (np.linalg.cond(matrix) * np.finfo(node.dtype).eps * SLACK > 1).any():
                    return False
        return True

    def bit_for_bit(self, output: int, have: Array) -> Array:
        """Where the output has NumPy's bits."""
        return same_bits(self.rounding.wanted[output], have)

    def as_conditioned(self, output: int, have: Array) -> Array:
        """Where the output keeps the mode's promise for text and source, given their conditions."""
        if self.mode == "exact":
            return self.bit_for_bit(output, have)
        if self.mode == "fast":
            # Zero passes for NaN and infinity only where rounding leaves no digit right anyway.
            right = self.rounding.explains(output, np.where(np.isfinite(have), have, 0), 100 * SLACK)
            if not right.all():
                is_lost = (~np.isfinite(have) | (have == 0)) & self._answer_leaves_range()
                right |= ~self.rounding.is_defined()[output] | is_lost
                right |= self.truth.is_undefined(output, ~right)
        else:
            want = self.rounding.wanted[output]
            right = self.rounding.explains(output, np.where(np.isfinite(want), have, want))
        return right if right.all() else right | self.truth.explains(output, have, ~right, may_overflow=True)

    def _answer_leaves_range(self) -> bool:
        """Whether the answer's text overflows or underflows, which `fast` mode does not rule out."""
        return self.answer is not None and leaves_range(self.answer, self.arrays)

    def as_called(self, output: int, have: Array) -> Array:
        """Where the output keeps the mode's promise for calls, which holds on any data."""
        nodes = walk([self.program.outputs[output]], stop={x for x in self.program.nodes() if _is_step(x)})
        is_inexact = any(map(_is_transcendental, nodes))
        if self.mode == "fast" or (self.mode == "exact" and not is_inexact):
            return self.as_conditioned(output, have)
        right = self.rounding.explains(output, have)
        if not right.all():
            right |= ~np.isfinite(have) & self.rounding.reached_by(self._terms_may_overflow)[output]
            right |= self.truth.explains(output, have, ~right, may_overflow=False)
        return right | self.rounding.is_on_an_edge(output) if self.mode == "exact" else right

    def _terms_may_overflow(self, node: Node) -> Array | bool:
        """The elements of a product that are finite or not according to the order in which BLAS adds."""
        if node.operator.kind != "contraction":
            return False
        operands = interpret(self.program.with_outputs(node.args), self.arrays)
        sizes = [np.where(np.isfinite(x), abs(x), 0).astype(np.longdouble) for x in operands]
        return compute(node, sizes) > np.finfo(node.dtype).max

    def compare(self, got: Sequence[Array], judge: Judge) -> str:
        wanted = self.rounding.wanted
        if self.mode == "fast" and judge != self.bit_for_bit and self._may_flip_a_step():
            wanted, got = ([np.zeros_like(x) for x in outputs] for outputs in (wanted, got))
            judge = lambda output, have: have == 0  # noqa: E731
        fault = difference(wanted, got, judge)
        return fault and f"{fault}\n{describe_arrays(self.arrays)}"

    def _may_flip_a_step(self) -> bool:
        """Whether a step reads a rounded value. In `fast` mode only shapes and dtypes can then be checked."""
        steps = [x for x in self.program.nodes() if _is_step(x) or x.op == "arctan2"]
        return any(arg.args and arg.dtype.kind in "fc" for step in steps for arg in step.args)

    def run(self, function: Callable[..., object], judge: Judge) -> str:
        before = [x.tobytes() for x in self.arrays.values()]
        got = as_outputs(function(**self.arrays))
        if before != [x.tobytes() for x in self.arrays.values()]:
            return "an input was overwritten"
        for k, (ours, numpys) in enumerate(
            zip(self._aliases(got), self._aliases(self.rounding.wanted), strict=False)
        ):
            if ours and not numpys:
                return f"output {k} is read-only or shares memory, and NumPy's does not"
        return self.compare(got, judge)

    def _aliases(self, outputs: Sequence[Array]) -> list[bool]:
        """For each output, whether it is read-only or shares memory with an input or an earlier output."""
        return [
            not x.flags.writeable
            or any(np.may_share_memory(x, other) for other in (*self.arrays.values(), *outputs[:k]))
            for k, x in enumerate(outputs)
        ]


def _is_transcendental(node: Node) -> bool:
    return node.operator.rounds and node.operator.kind == "elementwise"


def _is_step(node: Node) -> bool:
    return node.operator.step or (node.op == "astype" and node.dtype.kind not in "fc")
