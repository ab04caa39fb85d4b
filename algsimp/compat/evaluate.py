"""`evaluate`: program text on the caller's variables, called as `numexpr.evaluate` is."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.lazy.jitted import Jitted
from algsimp.options import Options
from algsimp.read.numpy import operands
from algsimp.read.text.reader import BUILT_IN_VALUES, Function, Reader
from algsimp.read.text.syntax import Misread, Step, parse
from algsimp.read.trace import trees
from algsimp.read.trace.reader import keep
from algsimp.read.trace.tracers import Traced, operation

EXPRESSIONS_KEPT = 256
_UNARY: dict[str, Any] = {"-": operator.neg, "+": operator.pos, "~": operator.invert}
_LITERALS = (bool, int, float, tuple, list, str)
_BESIDE_NUMPY: dict[str, Any] = {
    "keep": keep,
    "norm": np.linalg.norm,
    "float": float,
    "int": int,
    "complex": lambda a, b: a + 1j * b,
}


def evaluate(
    ex: str,
    local_dict: Mapping[str, Any] | None = None,
    global_dict: Mapping[str, Any] | None = None,
    out: Any = None,
    order: Any = "K",
    casting: Any = "same_kind",
    *,
    mode: str = "safe",
    **variables: Any,
) -> Any:
    """The value of `ex`, with NumPy's dtypes.

    Args:
        ex: Program text. A name is sought in `variables`, `local_dict` and `global_dict`, in that order.
        local_dict: By default, the caller's local variables.
        global_dict: By default, the caller's global variables.
        out: An array to hold the result. It may overlap the operands.
        order: The memory layout of a new result: "C", "F", or "K" or "A" for whichever is quickest.
        casting: How far the result may be cast to fit `out`, as in `np.copyto`.
    """
    if type(ex) is not str:
        raise AlgsimpError(f"evaluate takes text, not {operands.describe(ex)}; for a function, use jit")
    expression, frame = _prepared(ex, mode), sys._getframe(1)
    scope = frame.f_locals if local_dict is None else local_dict
    values = []
    for name in expression.names:
        if name in variables:
            value = variables[name]
        elif name in scope:
            value = scope[name]
        else:
            value = expression.find(name, frame.f_globals if global_dict is None else global_dict)
        values.append(np.asarray(value) if type(value) in (list, tuple, range) else value)
    result = expression.jitted(*values)
    try:
        if out is not None:
            np.copyto(out, result, casting)
            return out
        return result if type(result) is np.ndarray and order == "K" else _in_order(result, order)
    except (TypeError, ValueError) as error:
        raise AlgsimpError(f"cannot store the result: {error}") from None


def _in_order(result: Any, order: Any) -> Any:
    if type(result) is tuple:
        return tuple(_in_order(item, order) for item in result)
    return np.asanyarray(result, order=order) if type(result) is np.ndarray or np.isscalar(result) else result


def _special(name: str) -> Any:
    import scipy.special  # slow to import, and most programs do without

    return getattr(scipy.special, "expit" if name == "sigmoid" else name)


class UnknownNameError(AlgsimpError, KeyError):
    """A `KeyError`, as numexpr raises."""

    __str__ = AlgsimpError.__str__


@functools.lru_cache(maxsize=EXPRESSIONS_KEPT)
def _prepared(text: str, mode: str) -> _Expression:
    try:
        return _Expression(text, parse(text), Options(mode, cost="kernel"))
    except Misread as fault:
        raise fault.located(text, "") from None


class _Expression:
    def __init__(self, text: str, steps: list[Step], options: Options) -> None:
        self._text, self._steps = text, steps
        self.names: dict[str, int] = {}
        """The variables that it reads, and the token of each one's first use."""
        assigned = set()
        for kind, name, at in steps:
            if kind == "assign":
                assigned.add(name)
            elif kind == "name" and name not in assigned:
                self.names.setdefault(name, at)
        self.jitted = Jitted(self._run, options, pure=True)

    def find(self, name: str, scope: Mapping[str, Any]) -> Any:
        for known in (scope, BUILT_IN_VALUES):
            with contextlib.suppress(KeyError):
                return known[name]
        raise UnknownNameError(Misread(f"{name} is not defined", self.names[name]).located(self._text, ""))

    def _run(self, *values: Any) -> Any:
        try:
            result = _OnValues({}, dict(zip(self.names, values, strict=True))).run(self._steps)
        except Misread as fault:
            raise fault.located(self._text, "") from None
        return (
            result.copy() if isinstance(result, np.ndarray) and any(result is x for x in values) else result
        )


class _OnValues(Reader):
    """Runs the text on arrays or tracers, as Python would run it over NumPy."""

    def on_unary(self, symbol: str) -> Any:
        return _UNARY[symbol](self.stack.pop())

    def on_binary(self, symbol: str) -> Any:
        right, left = self.stack.pop(), self.stack.pop()
        if type(left) in _LITERALS and type(right) in _LITERALS:
            return operands.binary(symbol, left, right)  # which refuses a huge result
        try:
            return operands.IN_PYTHON[symbol](left, right)
        except TypeError as error:
            raise AlgsimpError(f"{error}{'; for a power, write x**y' * (symbol == '^')}") from None

    def on_index(self, _: None) -> Any:
        key = self.stack.pop()
        return self.stack.pop()[key]

    def on_result(self, _: str) -> Any:
        return self.stack.pop()

    def function(self, name: str) -> Function:
        is_numpys = name in ("complex", "imag") or isinstance(vars(np).get(name), np.ufunc)
        return Function(name) if is_numpys else super().function(name)

    def attribute(self, owner: Any, name: str) -> Any:
        return getattr(owner if hasattr(owner, name) else np.asarray(owner), name)

    def call(self, function: Function, args: list[Any], keywords: dict[str, Any]) -> Any:
        name, owner = function.name, function.owner
        if owner is not None:
            return self.attribute(owner, name)(*args, **keywords)
        real = _BESIDE_NUMPY.get(name) or vars(np).get(name) or _special(name)
        tracers = [x for x in trees.leaves(args) if isinstance(x, Traced)]
        if "out" in keywords or (isinstance(real, np.ufunc) and len(args) != real.nin):
            raise AlgsimpError(
                f"{name} takes {getattr(real, 'nin', 'only its')} operands; pass out= to evaluate"
            )
        if tracers and name not in ("keep", "complex"):
            return tracers[0].tape.apply(operation(real), args, keywords)
        return real(*args, **keywords)
