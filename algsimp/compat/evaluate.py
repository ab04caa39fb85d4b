"""`evaluate`: program text on the caller's variables, called as `numexpr.evaluate` is."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Literal

import numpy as np

from algsimp.calls.arguments import as_array, is_plain
from algsimp.calls.caller import Caller
from algsimp.calls.labelled import is_labelled
from algsimp.compat.numexpr_differences import warn_if_paired_differently, warn_if_wrapped
from algsimp.compat.numexpr_eager import SKIPPING_NAN, EagerReader, ExtremumReader
from algsimp.compat.numexpr_reader import NumexprReader
from algsimp.ir import build
from algsimp.ir.errors import AlgsimpKeyError, AlgsimpTypeError, reworded
from algsimp.ir.node import Array, variable
from algsimp.ir.program import Program, Spec
from algsimp.options import Options
from algsimp.read.numpy import operands
from algsimp.read.text.reader import BUILT_IN_VALUES
from algsimp.read.text.syntax import Misread, Step, parse
from algsimp.read.text.values import Value

Order = Literal["K", "A", "C", "F"]
Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]

EXPRESSIONS_KEPT = 256
"""How many parsed expressions stay cached, each with its compiled programs."""
_ANY_INTEGERS = Spec(None, "int64")
"""What each variable is declared as, so that a Python integer is not taken for a float."""
_FAILURES = (ArithmeticError, IndexError, ValueError)
"""What a program may raise where numexpr has a value, or a better message is to be had."""
_WRAPPING = ("sum", "prod")
"""The reductions that numexpr does in the type of their operand."""


def evaluate(
    ex: str,
    local_dict: Mapping[str, Value] | None = None,
    global_dict: Mapping[str, Value] | None = None,
    out: Array | None = None,
    order: Order = "K",
    casting: Casting = "same_kind",
    sanitize: bool | None = None,
    _frame_depth: int = 3,
    *,
    mode: str = "safe",
    **variables: Value,
) -> Value:
    """The value of `ex`, as numexpr computes it.

    Args:
        ex: Program text. A name is sought in `variables`, `local_dict` and `global_dict`, in that order.
        local_dict: By default, the caller's local variables.
        global_dict: By default, the caller's global variables.
        out: An array to hold the result. It may overlap the operands.
        order: The memory layout of a new result: "C", "F", or "K" or "A" for whichever is quickest.
        casting: How far the result may be cast to fit `out`, as in `np.copyto`.
        sanitize: Ignored, since the text is never passed to `eval`.
        _frame_depth: As in numexpr, 3 is the caller's frame and 4 that of its caller.
    """
    if type(ex) is not str:
        if not isinstance(ex, str):
            raise AlgsimpTypeError(
                f"evaluate takes text, not {operands.describe(ex)}; for a function, use jit"
            )
        ex = str(ex)
    expression = _prepared(ex, mode)
    frame = sys._getframe(_frame_depth - 2)
    result = expression.compute(expression.look_up(variables, local_dict, global_dict, frame))
    if out is None and order == "K" and type(result) is np.ndarray:
        return result
    try:
        if out is None:
            return _in_order(result, order)
        np.copyto(out, result, casting)
    except (TypeError, ValueError) as error:
        raise reworded(error, f"cannot store the result: {error}") from None
    return out


def _in_order(result: Value, order: Order) -> Value:
    if type(result) is tuple:
        return tuple(_in_order(item, order) for item in result)
    return np.asanyarray(result, order=order) if type(result) is np.ndarray or np.isscalar(result) else result


@functools.lru_cache(maxsize=EXPRESSIONS_KEPT)
def _prepared(text: str, mode: str) -> _Expression:
    try:
        return _Expression(text, parse(text), Options(mode, cost="kernel"))
    except Misread as fault:
        raise fault.located(text, "") from None


class _Expression:
    """Parsed text, with the programs that it has been compiled to."""

    def __init__(self, text: str, steps: list[Step], options: Options) -> None:
        self._text, self._steps, self._options = text, steps, options
        self._names: dict[str, int] = {}
        """The variables that it reads, and the token of each one's first use."""
        assigned = set()
        for kind, name, at in steps:
            if kind == "assign":
                assigned.add(name)
            elif kind == "name" and name not in assigned:
                self._names.setdefault(name, at)
        self._returns_tuple = False
        self._keys: Sequence[str] = ()
        kind, name, at = steps[0]
        self._outermost = name if kind == "function" and steps[-2][::2] == ("call", at) else ""
        """The function, if the whole text is one call."""
        self._caller = self._new_caller(doubles=True)

    def _new_caller(self, *, doubles: bool) -> Caller:
        declared = Program(dict.fromkeys(self._names, _ANY_INTEGERS), (), returns_tuple=True)
        read = functools.partial(self._read, doubles=doubles)
        return Caller(read, declared, self._options, defers=True)

    @functools.cached_property
    def _device_caller(self) -> Caller:
        return self._new_caller(doubles=False)

    def look_up(
        self,
        variables: Mapping[str, Value],
        local_dict: Mapping[str, Value] | None,
        global_dict: Mapping[str, Value] | None,
        frame: FrameType,
    ) -> list[Value]:
        """The value of each variable."""
        scope = frame.f_locals if local_dict is None else local_dict
        values = []
        try:
            for name in self._names:
                if name in variables:
                    values.append(variables[name])
                elif name in scope:
                    values.append(scope[name])
                else:
                    values.append(self._global(name, frame.f_globals if global_dict is None else global_dict))
        except TypeError as error:
            raise AlgsimpTypeError(f"local_dict and global_dict must map names to values: {error}") from None
        # Before Python 3.13 a function's frame keeps the copy that f_locals made, and with it deleted arrays.
        # Three references are the frame's, ours and the argument; a fourth is the user's own locals().
        is_copy = local_dict is None and frame.f_code.co_flags & inspect.CO_OPTIMIZED
        if is_copy and type(scope) is dict and sys.getrefcount(scope) == 3:
            scope.clear()
        return values

    def _global(self, name: str, scope: Mapping[str, Value]) -> Value:
        if name in scope:
            return scope[name]
        if name in BUILT_IN_VALUES:
            return BUILT_IN_VALUES[name]
        fault = Misread(f"{name} is not defined", self._names[name])
        raise AlgsimpKeyError(str(fault.located(self._text, "")))

    def compute(self, values: Sequence[Value]) -> Value:
        """The expression's value, from a program where there is one, and otherwise step by step."""
        try:
            outputs = self._caller.latest.fast(*values)
        except _FAILURES:
            outputs = None
        if outputs is NotImplemented:
            values = list(map(_as_operand, self._names, values))
            warn_if_paired_differently(values)
            outputs = self._prepare_and_call(values)
        if outputs is None or (self._outermost in SKIPPING_NAN and _holds_nan(outputs[0])):
            return self._eagerly(values)  # which gives the value, or the place of a real fault
        if self._outermost in _WRAPPING:
            warn_if_wrapped(outputs[0], values)
        if self._keys:
            return dict(zip(self._keys, outputs, strict=True))
        return outputs if self._returns_tuple else outputs[0]

    @np.errstate(all="ignore")
    def _prepare_and_call(self, values: Sequence[Value]) -> Value:
        """The outputs for a new kind of call, or None if no program serves it."""
        try:
            return (self._device_caller if any(map(_is_device_array, values)) else self._caller)(*values)
        except _FAILURES:
            return None

    def _run(self, reader: NumexprReader) -> Value:
        try:
            return reader.run(self._steps)
        except Misread as fault:
            raise fault.located(self._text, "") from None

    def _read(
        self, inputs: Mapping[str, Spec], numbers: Mapping[str, build.Weak | int], *, doubles: bool
    ) -> Program:
        arrays = {name: variable(name, spec.dtype, spec.shape) for name, spec in inputs.items()}
        reader = NumexprReader({**arrays, **numbers}, doubles=doubles)
        outputs, self._returns_tuple, self._keys = self._run(reader)
        return Program(inputs, outputs, returns_tuple=True)

    @np.errstate(all="ignore")
    def _eagerly(self, values: Sequence[Value]) -> Value:
        """Computes the expression one operation at a time, with no program."""
        names = {
            name: np.asarray(x)[()] if type(x) in (bool, int) else x
            for name, x in zip(self._names, values, strict=True)
        }
        reader = ExtremumReader if self._outermost in SKIPPING_NAN else EagerReader
        result = self._run(reader(names, doubles=True))
        is_shared = isinstance(result, np.ndarray) and any(result is x or result.base is x for x in values)
        return result.copy() if is_shared else result


def _as_operand(name: str, value: Value) -> Value:
    """Converts a variable with `np.asarray`, as numexpr does, unless it is some library's array already."""
    is_array = hasattr(value, "__array_ufunc__") or _is_device_array(value)
    is_argument = value is None or isinstance(value, np.dtype | type | slice)
    return value if is_plain(value) or is_array or is_argument else as_array(name, value)


def _is_device_array(value: Value) -> bool:
    """Whether it is an array of PyTorch, JAX or CuPy, where float64 may be slow or missing."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def _holds_nan(result: Value) -> bool:
    is_in_memory = isinstance(result, np.ndarray | np.generic) or is_labelled(result)
    return is_in_memory and bool(np.isnan(np.asarray(result)).any())
