"""Runs a program on whatever arguments come, reading it afresh for each new kind of them."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from algsimp.answer import Answer
from algsimp.calls.arguments import as_array, fits, is_plain
from algsimp.calls.compiled import Compiled, compiled
from algsimp.calls.dynamo import hidden_from_dynamo
from algsimp.ir import build, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.interpret import interpret
from algsimp.ir.node import FLOAT64, Node, variable
from algsimp.ir.program import Program, Spec
from algsimp.ir.scalars import differs_at_infinity, is_infix, may_differ_at_infinity, passed_as_scalars
from algsimp.kernel.runtime.values import Operand
from algsimp.options import Options
from algsimp.read.numpy.products import may_skip_zero

_KINDS_KEPT, _KINDS_TRIED = 32, 8
"""A caller remembers this many kinds of arguments, and tries the fast paths of this many recent ones."""
Read = Callable[[Mapping[str, Spec], Mapping[str, build.Weak | int]], Program]
"""Takes every input's spec, and what stands for those that are Python numbers."""
Kind = Spec | type | int
"""An array's spec, the type of a Python number, or an integer to take as a literal."""


class UnsupportedArgumentError(AlgsimpError):
    """An argument has a mask, a unit or a dtype that programs cannot have."""


class Caller:
    """Calls a program, with one `Compiled` for each kind of arguments.

    The hot path is `caller.latest.fast(*args)`; where that gives NotImplemented, call `caller`.
    A `declared` program with no outputs only names the inputs, and every call is read afresh.
    With `defers`, the first calls put off the compiler and the search. An `answer`, which must have any guard
    that it needs, saves the search for arguments that fit `declared`.
    """

    def __init__(
        self,
        read: Read,
        declared: Program,
        options: Options,
        answer: Answer | None = None,
        *,
        defers: bool = False,
    ) -> None:
        self._answer, self._defers = answer, defers
        self._read_again, self._declared, self._options = read, declared, options
        self._names = tuple(declared.inputs)
        self._takes_arrays = any(spec.shape for spec in declared.inputs.values())
        # An operator that may meet scalars at some rank runs in NumPy, so the real ranks are worth reading.
        needs_ranks = any(node.shape and is_infix(node) for node in declared.nodes())
        self._serves_as_declared = bool(declared.outputs) and not needs_ranks
        self._by_name: Callable[[Mapping[str, object]], tuple[object, ...]] | None = None
        if len(self._names) > 1:
            self._by_name = operator.itemgetter(*self._names)
        self._read: Callable[[tuple[Kind, ...]], Program] = functools.lru_cache(_KINDS_KEPT)(
            self._read_afresh
        )
        self._compiled = functools.lru_cache(_KINDS_KEPT)(self._compile)
        self._recent: tuple[Compiled, ...] = ()
        self.latest = Compiled(declared, options)

    def bind(self, args: tuple[object, ...], named: Mapping[str, object]) -> tuple[object, ...]:
        """All the arguments, in the order of the inputs."""
        if len(args) + len(named) == len(self._names):
            try:
                if self._by_name and not args:
                    return self._by_name(named)
                return args + tuple([named[name] for name in self._names[len(args) :]])
            except KeyError:
                pass
        rest = self._names[len(args) :]
        problems = [f"{name} is unknown" for name in named if name not in self._names]
        problems += [f"{name} was given twice" for name in named if name not in rest]
        problems += [f"{name} is missing" for name in rest if name not in named]
        problem = problems[0] if problems else f"{len(args)} arguments were given"
        raise AlgsimpError(f"the inputs are ({', '.join(self._names)}), but {problem}")

    @hidden_from_dynamo
    def __call__(self, *args: object) -> Any:
        for known in self._recent:
            if (outputs := known.fast(*args)) is not NotImplemented:
                self.latest = known
                return outputs
        given: list[Any] = list(map(_value, self._names, self.bind(args, {})))
        values = list(filter(is_plain, given))
        if len(values) < len(given):
            from algsimp.calls.foreign import call_foreign

            outputs = call_foreign(self._outputs, self._read_foreign, given, self._options)
            return outputs if self._declared.returns_tuple else outputs[0]
        are_scalars = self._takes_arrays and not any(map(np.ndim, values))  # they get a program of their own
        is_declared = self._serves_as_declared and not are_scalars and fits(self._declared, values)
        kinds = None if is_declared else tuple(map(_kind, self._names, values))
        has_scalars = not any(isinstance(x, np.ndarray) and not x.ndim for x in values)
        latest = self._compiled(kinds, has_scalars)
        if kinds and int in kinds and (narrowed := _narrowed_integers(latest.program)):
            if not _all_fit(narrowed, latest.program, values):  # as literals, NumPy's rules apply to them
                literals = tuple([x if type(x) is int else k for x, k in zip(values, kinds, strict=True)])
                latest = self._compiled(literals, has_scalars)
            return latest(*values)  # kept off the hot path, which would not check that they fit
        self.latest = latest
        if latest not in self._recent:
            self._recent = (latest, *self._recent[: _KINDS_TRIED - 1])
        return latest(*values, defers=self._defers)

    def _outputs(self, *values: object) -> Any:
        outputs = self(*values)
        return outputs if self._declared.returns_tuple else [outputs]

    def _read_foreign(self, given: Sequence[object]) -> Program:
        return self._read(tuple(x if isinstance(x, Spec) else type(x) for x in given))

    def _compile(self, kinds: tuple[Kind, ...] | None, has_scalars: bool) -> Compiled:
        """Compiles the program for these kinds. None stands for the declared inputs.

        With `has_scalars`, no input is passed as an array with no axes, so a kernel can do Python's `**`.
        """
        program = self._for_kinds(kinds) if kinds is not None else self._as_written() or self._declared
        if has_scalars and any(map(is_infix, program.nodes())):
            program = program.with_outputs(passed_as_scalars(program.outputs))
        return compiled(program, self._options, self._answer if program is self._declared else None)

    def _for_kinds(self, kinds: tuple[Kind, ...]) -> Program:
        """The program for these kinds, at any lengths if it allows."""
        with contextlib.suppress(AlgsimpError):
            program = self._read(_with_open_extents(kinds))
            if all(map(_suits_any_length, program.nodes())):
                return program
        return self._read(kinds)

    def _as_written(self) -> Program | None:
        """The declared program before it was lowered, if that lost what some data or lengths can show."""
        inputs, nodes = tuple(self._declared.inputs.values()), self._declared.nodes()
        has_names = not all(shapes.is_concrete(spec.shape) for spec in inputs)
        if any(may_differ_at_infinity(x) or (has_names and x.operator.kind == "contraction") for x in nodes):
            with contextlib.suppress(AlgsimpError):
                written = self._read(inputs)
                if any(differs_at_infinity(x) or may_skip_zero(x) for x in written.nodes()):
                    return written
        return None

    def _read_afresh(self, kinds: tuple[Kind, ...]) -> Program:
        has_integer_array = any(isinstance(kind, Spec) and kind.dtype.kind in "iu" for kind in kinds)
        inputs, numbers = {}, dict[str, build.Weak | int]()
        for (name, declared), kind in zip(self._declared.inputs.items(), kinds, strict=True):
            given = kind if isinstance(kind, Spec) else Spec((), kind if isinstance(kind, type) else int)
            inputs[name] = Spec(given.shape, given.dtype, declared.range)
            if isinstance(kind, int):
                numbers[name] = kind
            elif kind in (int, float, complex):
                node = variable(name, given.dtype, ())
                # Python's integers never wrap around, so one that stands for a float is taken as a float.
                is_float = kind is int and declared.dtype.kind in "fc" and not has_integer_array
                numbers[name] = build.Weak(build.cast(node, FLOAT64) if is_float else node)
        return self._read_again(inputs, numbers)


def _value(name: str, arg: object) -> object:
    """The argument as plain data, or as another library's array."""
    if type(arg) is int and not -(2**63) <= arg < 2**63:
        raise UnsupportedArgumentError(f"{name} does not fit 64 bits: pass it as a float")
    if is_plain(arg):
        return arg
    from algsimp.calls.foreign import is_foreign

    if is_foreign(arg):
        return arg
    if hasattr(arg, "__array_ufunc__"):
        raise UnsupportedArgumentError(
            f"{name} has the type {type(arg).__name__}, whose meaning would be lost: pass a plain array"
        )
    return as_array(name, arg)


def _kind(name: str, value: Operand) -> Kind:
    try:
        return Spec(value.shape, value.dtype) if isinstance(value, np.ndarray | np.generic) else type(value)
    except AlgsimpError as error:
        raise UnsupportedArgumentError(f"{name}: {error}") from None


def _narrowed_integers(program: Program) -> list[Node]:
    """The casts by which Python integers meet arrays of another integer dtype."""
    return [
        node
        for node in program.nodes()
        if node.op == "astype"
        and node.dtype.kind in "iu"
        and not node.shape
        and node.args[0].dtype == np.int64
    ]


def _all_fit(casts: Sequence[Node], program: Program, values: Sequence[Operand]) -> bool:
    """Whether the operand of each cast lies in the range of its dtype."""
    named = dict(zip(program.inputs, values, strict=True))
    numbers = map(int, interpret(program.with_outputs(node.args[0] for node in casts), named))
    ranges = [np.iinfo(node.dtype) for node in casts]
    return all(info.min <= number <= info.max for number, info in zip(numbers, ranges, strict=True))


def _suits_any_length(node: Node) -> bool:
    """Whether the node has no fixed extent or index, which a named extent would be assumed to fit."""
    is_open = all(dim == 1 or shapes.is_declared(dim) for dim in node.shape)
    return is_open and node.op not in ("getitem", "reshape")


def _with_open_extents(kinds: Sequence[Kind]) -> tuple[Kind, ...]:
    """The kinds with names in place of their extents, so that one kernel serves every length.

    Equal extents share a name, and 0 and 1 stay as they are.
    """
    names: dict[shapes.Dim, shapes.Dim] = {0: 0, 1: 1}
    return tuple(
        Spec([names.setdefault(dim, f"n{len(names)}") for dim in kind.shape], kind.dtype)
        if isinstance(kind, Spec)
        else kind
        for kind in kinds
    )
