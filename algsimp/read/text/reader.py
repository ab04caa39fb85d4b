"""Program text into the IR. The text is parsed, never evaluated."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import FLOAT64, INT64, variable
from algsimp.ir.program import Program, Spec
from algsimp.read.inputs import declare
from algsimp.read.numpy import functions, operands
from algsimp.read.numpy.functions import ATTRIBUTES, DTYPES, FUNCTIONS, METHODS
from algsimp.read.text.syntax import Misread, Step, parse

BUILT_IN_VALUES: dict[str, Any] = {
    "e": math.e, "euler_gamma": np.euler_gamma, "inf": math.inf, "nan": math.nan, "newaxis": None,
    "pi": math.pi, "float": FLOAT64, "int": INT64, **DTYPES,
}  # fmt: skip
_ELSEWHERE = {"ln": "log", "relu": "maximum(x, 0)", "sgn": "sign", "len": "size(x, 0)", "ceiling": "ceil"}
_UNDECLARED = Spec()


def read_text(
    text: str,
    inputs: Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
    filename: str = "",
) -> Program:
    """The program's inputs are the declared ones, then the others in order of first use."""
    try:
        specs, names = declare(inputs, constants)
        return Program(specs, *Reader(specs, names).run(parse(text)))
    except Misread as fault:
        raise fault.located(text, filename) from None


@dataclass(frozen=True)
class Function:
    name: str
    owner: Any = None
    """The array whose method it is."""


class Reader:
    """A stack machine, with one method for each kind of step that `parse` emits."""

    def __init__(self, inputs: dict[str, Spec], names: dict[str, Any]) -> None:
        self.inputs, self.names = inputs, names
        self.stack: list[Any] = []

    def run(self, steps: list[Step]) -> Any:
        stack, actions = self.stack, {kind: getattr(self, f"on_{kind}") for kind in _KINDS}
        for kind, argument, at in steps:
            try:
                value = actions[kind](argument)
            except (AlgsimpError, ArithmeticError, IndexError, TypeError, ValueError) as error:
                raise Misread(str(error), at) from None
            if kind != "assign":
                stack.append(value)
        return stack.pop()

    def _take(self, count: int) -> list[Any]:
        first = len(self.stack) - count
        taken, self.stack[first:] = self.stack[first:], ()
        return taken

    def function(self, name: str) -> Function:
        if name not in FUNCTIONS:
            problem = "is not supported" if callable(vars(np).get(name)) else "is not a known function"
            raise AlgsimpError(f"{name} {problem}{_suggestion(name, FUNCTIONS)}")
        return Function(name)

    def attribute(self, owner: Any, name: str) -> Any:
        return ATTRIBUTES[name](operands.array(owner))

    def _member(self, owner: Any, name: str) -> Any:
        if name in ATTRIBUTES:
            return self.attribute(owner, name)
        if name in METHODS and not isinstance(owner, str | None):
            return Function(name, owner)
        hint = f"; write {name} with no prefix" if name in FUNCTIONS or name in BUILT_IN_VALUES else ""
        raise AlgsimpError(f"there is no .{name} here{hint or _suggestion(name, [*ATTRIBUTES, *METHODS])}")

    def on_literal(self, value: Any) -> Any:
        return value

    def on_name(self, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        if name in BUILT_IN_VALUES:
            return BUILT_IN_VALUES[name]
        self.inputs[name] = _UNDECLARED
        node = self.names[name] = variable(name, _UNDECLARED.dtype, _UNDECLARED.shape)
        return node

    def on_function(self, name: str) -> Function:
        if name not in FUNCTIONS and (name in self.names or name in BUILT_IN_VALUES):
            raise AlgsimpError(f"{name} is not a function; for a product, write {name}*(...)")
        return self.function(name)

    def on_qualified(self, path: tuple[str, str, bool]) -> Any:
        module, name, is_called = path
        if module in self.names and (name in METHODS or name in ATTRIBUTES):
            return self._member(self.names[module], name)
        if is_called:
            return self.function(name)
        if name not in BUILT_IN_VALUES:
            problem = "must be called" if name in FUNCTIONS else "is not supported"
            raise AlgsimpError(f"{module}.{name} {problem}{_suggestion(name, BUILT_IN_VALUES)}")
        return BUILT_IN_VALUES[name]

    def on_attribute(self, name: str) -> Any:
        return self._member(self.stack.pop(), name)

    def on_unary(self, symbol: str) -> Any:
        return operands.unary(symbol, self.stack.pop())

    def on_binary(self, symbol: str) -> Any:
        right = self.stack.pop()
        return operands.binary(symbol, self.stack.pop(), right)

    def on_call(self, keywords: list[str]) -> Any:
        function, *values = self._take(len(keywords) + 1)
        if not isinstance(function, Function):
            raise AlgsimpError("this is not a function; for a product, write * before the bracket")
        count = keywords.count("")
        return self.call(function, values[:count], dict(zip(keywords[count:], values[count:], strict=True)))

    def call(self, function: Function, args: list[Any], keywords: dict[str, Any]) -> Any:
        if function.owner is None:
            return functions.call(function.name, args, keywords)
        return functions.call_method(function.name, function.owner, args, keywords)

    def on_index(self, _: None) -> Any:
        return operands.index(*self._take(2))

    def on_slice(self, count: int) -> slice:
        return slice(*self._take(count))

    def on_tuple(self, count: int) -> tuple[Any, ...]:
        return tuple(self.on_list(count))

    def on_list(self, count: int) -> list[Any]:
        return self._take(count)

    def on_assign(self, name: str) -> None:
        self.names[name] = value = self.stack.pop()
        # Lists that hold each other by name would otherwise grow exponentially.
        if isinstance(value, list | tuple) and operands.is_bulky(value):
            raise AlgsimpError("a named list holds too many items: wrap it in array(...)")

    def on_result(self, _: str) -> Any:
        return operands.outputs(self.stack.pop())


_KINDS = [name.removeprefix("on_") for name in vars(Reader) if name.startswith("on_")]


def _suggestion(name: str, known: Iterable[str]) -> str:
    near = [_ELSEWHERE[name]] if name in _ELSEWHERE else difflib.get_close_matches(name.lower(), known, 1)
    return f"; did you mean {near[0]}?" if near else ""
