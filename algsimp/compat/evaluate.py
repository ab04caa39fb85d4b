"""`evaluate`: program text on the caller's variables, called as `numexpr.evaluate` is."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Literal

import numpy as np

from algsimp.calls.caller import Caller
from algsimp.compat.numexpr_reader import EagerReader, NumexprReader
from algsimp.ir import build
from algsimp.ir.errors import AlgsimpError, AlgsimpKeyError, AlgsimpTypeError, reworded
from algsimp.ir.node import Array, DType, variable
from algsimp.ir.program import Program, Spec
from algsimp.options import Options
from algsimp.read.numpy import operands
from algsimp.read.text.reader import BUILT_IN_VALUES, Function
from algsimp.read.text.syntax import Misread, Step, parse
from algsimp.read.text.values import Value

Order = Literal["K", "A", "C", "F"]
Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]

EXPRESSIONS_KEPT = 256
"""How many parsed expressions stay cached, each with its compiled programs."""
_TAKEN_AS_THEY_ARE = frozenset((np.ndarray, float, int, bool))
_SKIPPING_NAN = {"max": np.fmax, "min": np.fmin}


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
    values = expression.look_up(variables, local_dict, global_dict, sys._getframe(_frame_depth - 2))
    result = expression.compute(values, rounds=out is None)
    try:
        if out is not None:
            np.copyto(out, result, casting)
            return out
        return result if type(result) is np.ndarray and order == "K" else _in_order(result, order)
    except (TypeError, ValueError) as error:
        raise reworded(error, f"cannot store the result: {error}") from None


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
        self._text, self._steps = text, steps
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
        self._is_extremum = kind == "function" and name in _SKIPPING_NAN and steps[-2][::2] == ("call", at)
        declared = Program(dict.fromkeys(self._names, Spec(None, "int64")), (), returns_tuple=True)
        self._rounded, self._unrounded, self._on_device = (
            Caller(functools.partial(self._read, doubles=doubles, rounds=rounds), declared, options)
            for doubles, rounds in ((True, True), (True, False), (False, False))
        )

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
                    value = variables[name]
                elif name in scope:
                    value = scope[name]
                else:
                    value = self._global(name, frame.f_globals if global_dict is None else global_dict)
                values.append(value if type(value) in _TAKEN_AS_THEY_ARE else _as_operand(value))
        except TypeError as error:
            raise AlgsimpTypeError(f"local_dict and global_dict must map names to values: {error}") from None
        # Before Python 3.13 a function's frame keeps the copy that f_locals made, and with it deleted arrays.
        # Three references are the frame's, ours and the argument; a fourth is the user's own locals().
        is_copy = local_dict is None and type(scope) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
        if is_copy and isinstance(scope, dict) and sys.getrefcount(scope) == 3:
            scope.clear()
        return values

    def _global(self, name: str, scope: Mapping[str, Value]) -> Value:
        for known in (scope, BUILT_IN_VALUES):
            with contextlib.suppress(KeyError):
                return known[name]
        fault = Misread(f"{name} is not defined", self._names[name])
        raise AlgsimpKeyError(str(fault.located(self._text, "")))

    def compute(self, values: Sequence[Value], *, rounds: bool) -> Value:
        """The expression's value, from a compiled program where there is one, and otherwise step by step.

        With `rounds`, a float result is rounded to the dtype that NumPy would give it.
        """
        caller = self._rounded if rounds else self._unrounded
        try:
            outputs = caller.latest.fast(*values)
            if outputs is NotImplemented:
                with np.errstate(all="ignore"):
                    outputs = (self._on_device if any(map(_is_device_array, values)) else caller)(*values)
        except (AlgsimpError, ArithmeticError, IndexError, ValueError):
            outputs = None  # reading eagerly gives the value, or the place of a real fault
        if outputs is None or (self._is_extremum and _holds_nan(outputs[0])):
            return self._eagerly(values, rounds)
        if self._keys:
            return dict(zip(self._keys, outputs, strict=True))
        return outputs if self._returns_tuple else outputs[0]

    def _run(self, reader: NumexprReader) -> Value:
        try:
            return reader.run(self._steps)
        except Misread as fault:
            raise fault.located(self._text, "") from None

    def _read(
        self,
        inputs: Mapping[str, Spec],
        numbers: Mapping[str, build.Weak | int],
        *,
        doubles: bool,
        rounds: bool,
    ) -> Program:
        names = {name: variable(name, spec.dtype, spec.shape) for name, spec in inputs.items()} | dict(
            numbers
        )
        outputs, self._returns_tuple, *keys = self._run(NumexprReader(names, doubles=doubles))
        self._keys = keys[0] if keys else ()
        if rounds and any(_is_short_float(spec.dtype) for spec in inputs.values()):
            numpys = self._run(NumexprReader(names, doubles=False))[0]
            outputs = [
                build.cast(node, like.dtype) if _is_short_float(like.dtype) else node
                for node, like in zip(outputs, numpys, strict=True)
            ]
        return Program(inputs, tuple(outputs), returns_tuple=True)

    @np.errstate(all="ignore")
    def _eagerly(self, values: Sequence[Value], rounds: bool) -> Value:
        """Computes the expression one operation at a time, with no program."""
        names = {
            name: np.asarray(x)[()] if type(x) in (bool, int) else x
            for name, x in zip(self._names, values, strict=True)
        }
        reader = _ExtremumReader if self._is_extremum else EagerReader
        result = self._run(reader(names, doubles=True))
        if rounds and any(_is_short_float(getattr(x, "dtype", None)) for x in values):
            dtype = getattr(self._run(reader(names, doubles=False)), "dtype", None)
            if _is_short_float(dtype):
                return result.astype(dtype)
        is_shared = isinstance(result, np.ndarray) and any(result is x or result.base is x for x in values)
        return result.copy() if is_shared else result


class _ExtremumReader(EagerReader):
    """Evaluates text that is one call of `max` or `min`, skipping NaN as numexpr does."""

    def apply(self, function: Function, args: list[Value], keywords: dict[str, Value]) -> Value:
        if self.stack or function.name not in _SKIPPING_NAN:  # only the outermost call finds the stack empty
            return super().apply(function, args, keywords)
        keywords = keywords if len(args) > 1 else {"axis": None, **keywords}
        return _SKIPPING_NAN[function.name].reduce(*args, **keywords)


def _as_operand(value: Value) -> Value:
    """Converts a variable with `np.asarray`, as numexpr does, unless it is some library's array already."""
    is_array = hasattr(value, "__array_ufunc__") or _is_device_array(value)
    is_argument = value is None or isinstance(value, np.dtype | type | slice)
    return value if is_array or is_argument or type(value) is complex else np.asarray(value)


def _is_device_array(value: Value) -> bool:
    """Whether it is an array of PyTorch, JAX or CuPy, where float64 may be slow or missing."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def _holds_nan(result: Value) -> bool:
    return isinstance(result, np.ndarray | np.generic) and bool(np.isnan(result).any())


def _is_short_float(dtype: DType | None) -> bool:
    return isinstance(dtype, np.dtype) and dtype.str[1:] in ("f2", "f4", "c8")
