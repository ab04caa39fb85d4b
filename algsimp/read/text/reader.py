"""Program text into the IR. The text is parsed, never evaluated."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.build import Operand
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError
from algsimp.ir.node import COMPLEX128, FLOAT64, INT64, Node, checked_dtype, variable
from algsimp.ir.program import Program, Spec
from algsimp.read.inputs import declare
from algsimp.read.numpy import fallbacks, functions, operands, results
from algsimp.read.numpy.fallbacks import METHODS
from algsimp.read.numpy.functions import ATTRIBUTES, DTYPES, FUNCTIONS
from algsimp.read.text import hints, math_module
from algsimp.read.text.syntax import Misread, Parsed, Step, parse_with_tokens
from algsimp.read.text.values import LiteralValue, Value

BUILT_IN_VALUES: dict[str, Value] = {
    "euler_gamma": np.euler_gamma, "inf": math.inf, "nan": math.nan, "newaxis": None, "pi": math.pi,
    "float": FLOAT64, "int": INT64, "complex": COMPLEX128, **DTYPES,
}  # fmt: skip
_MODULE_VALUES = {**BUILT_IN_VALUES, "e": math.e, "tau": math.tau}
"""The values that may follow `np.` or `math.`. With no module in front, `e` and `tau` are inputs."""
_LIKELY_POWERS = range(2, 11)
"""Beside `^`, these literals are likelier a base or an exponent than a mask of bits."""
_UNDECLARED = Spec()
_MOST_NAMED = 5
"""How many inputs a message names, so that it fits a line."""
_ONLY_IN_TEXT: dict[str, Callable[..., Value]] = {
    "len": lambda x, /: len(x) if isinstance(x, tuple | list) else operands.extent(operands.array(x), 0),
    **{f"{module}finfo": lambda dtype, /: np.finfo(checked_dtype(dtype)) for module in ("", "np.", "numpy.")},
}
"""Functions that only text needs a version of. A traced function calls Python's and NumPy's own."""
_LIMITS = ("eps", "max", "min", "tiny", "smallest_normal", "smallest_subnormal")
_DISTRIBUTION_METHOD = re.compile(r"(log)?(pdf|pmf|cdf|sf)|ppf|isf")

Defined = Mapping[str, Callable[..., Operand]]
"""The functions that a rule file defines."""


def read_text(
    text: str,
    inputs: Mapping[str, object] | None = None,
    constants: Mapping[str, object] | None = None,
    filename: str = "",
    *,
    released: bool = False,
    defined: Defined | None = None,
) -> Program:
    """The program's inputs are the declared ones, then the others in order of first use.

    With `released`, the text means what it did in 0.1.0: an undeclared `e` is Euler's number, `max(x, 0)`
    reduces along axis 0, and `10^3` is an exclusive or.
    """
    return read_steps(text, inputs, constants, filename, released=released, defined=defined).program


class Reading(NamedTuple):
    """A program, and how its text led to it."""

    program: Program
    parsed: Parsed
    values: list[Value]
    """The value of each parsed step."""
    declared: dict[str, Operand]
    """The value of each input and constant that was declared."""


def read_steps(
    text: str,
    inputs: Mapping[str, object] | None,
    constants: Mapping[str, object] | None,
    filename: str = "",
    *,
    released: bool = False,
    defined: Defined | None = None,
) -> Reading:
    """Reads as `read_text` does, and also returns the parsed steps and their values, for `wording_of`."""
    try:
        specs, names = declare(inputs, constants)
        reader = Reader(specs, {"e": math.e} | names if released else dict(names))
        reader.refuses_ambiguous, reader.defined = not released, defined or {}
        parsed, values = parse_with_tokens(text), list[Value]()
        return Reading(Program(specs, *reader.run(parsed.steps, values)), parsed, values, names)
    except Misread as fault:
        raise fault.located(text, filename) from None


@dataclass(frozen=True)
class Function:
    name: str
    owner: Value = None
    """The array whose method it is."""
    is_bare: bool = False
    """It was written with no module, so `max` could be Python's."""


class Reader:
    """A stack machine, with one method for each kind of step that `parse` emits."""

    refuses_ambiguous = True
    """Whether to refuse text that Python and mathematics read differently."""

    def __init__(self, inputs: dict[str, Spec], names: dict[str, Value]) -> None:
        self.inputs, self.names = inputs, names
        self.stack: list[Value] = []
        self.defined: Defined = {}
        self._known_before = set(names)
        self._functions: dict[str, Function] = {}
        self._applied: dict[tuple[object, ...], Value] = {}
        """The value that each operator or function has given, by its name and its operands."""

    def run(self, steps: list[Step], values: list[Value] | None = None) -> Value:
        """The result. Each step's value is appended to `values`, if that is given."""
        stack, actions = self.stack, {kind: getattr(self, f"on_{kind}") for kind in _KINDS}
        for kind, argument, at in steps:
            try:
                value = actions[kind](argument)
            except operands.UnknownExtentError as error:
                shapeless = [name for name, spec in self.inputs.items() if not shapes.has_rank(spec.shape)]
                hint = f"; there is none for {', '.join(shapeless[-_MOST_NAMED:])}" * bool(shapeless)
                raise Misread(f"{error}{hint}", at, error) from None
            except (AlgsimpError, ArithmeticError, IndexError, TypeError, ValueError) as error:
                raise Misread(str(error), at, error) from None
            if kind != "assign":
                stack.append(value)
            if values is not None:
                values.append(value)
        return stack.pop()

    def _take(self, count: int) -> list[Value]:
        first = len(self.stack) - count
        taken, self.stack[first:] = self.stack[first:], ()
        return taken

    def function(self, name: str) -> Function:
        """Looks up a function by its name, with or without a module in front."""
        module, _, last = name.rpartition(".")
        if module == "math" and last in math_module.FUNCTIONS:
            return Function(name)
        if name in _ONLY_IN_TEXT:
            return Function(name)
        if found := functions.find(name):
            return Function(found, is_bare=not module and found == name)
        if last in vars(math if module == "math" else np) and module in ("", "np", "numpy", "math"):
            raise AlgsimpTypeError(f"{name} is not supported")
        others = functions.known_names() - {last}  # `np.emath.sqrt` is not `sqrt`
        raise AlgsimpTypeError(f"{name} is not a known function{hints.for_name(last, others)}")

    def attribute(self, owner: Value, name: str) -> Value:
        return ATTRIBUTES[name](operands.operand(owner))

    def _member(self, owner: Value, name: str) -> Value:
        if isinstance(owner, np.finfo) and name in _LIMITS:
            return getattr(owner, name)
        if name in ATTRIBUTES:
            return self.attribute(owner, name)
        if name in METHODS and not isinstance(owner, str | None):
            return Function(name, owner)
        if isinstance(owner, Node) and owner.op == "input" and functions.find(f"np.{owner.name}.{name}"):
            hint = f"; write np.{owner.name}.{name}"
        elif name in FUNCTIONS or name in BUILT_IN_VALUES:
            hint = f"; write {name}{'(x)' * (name in FUNCTIONS)} with no prefix"
        elif isinstance(owner, tuple):
            hint = "; take one of several results by its place, as in svd(A)[1]"
        elif _DISTRIBUTION_METHOD.fullmatch(name):
            hint = f"; a distribution has its module in front, as in stats.norm.{name}(x)"
        else:
            hint = hints.for_name(name, [*ATTRIBUTES, *METHODS])
        raise AlgsimpError(f"there is no .{name} here{hint}")

    def on_literal(self, value: LiteralValue) -> Value:
        return value

    def on_name(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        if name in BUILT_IN_VALUES:
            return BUILT_IN_VALUES[name]
        self.inputs[name] = _UNDECLARED
        node = self.names[name] = variable(name, _UNDECLARED.dtype, _UNDECLARED.shape)
        return node

    def on_function(self, name: str) -> Function:
        if name in self.defined:
            return Function(name)
        try:
            return self._functions.get(name) or self._functions.setdefault(name, self.function(name))
        except AlgsimpError:
            if name not in self.names and name not in BUILT_IN_VALUES and len(name) > 1:
                raise
        raise AlgsimpTypeError(
            f"{name} is not a function; for a product, write {name}*(...), and for an element, {name}[...]"
        )

    def on_qualified(self, path: tuple[str, str, bool]) -> Value:
        module, name, is_called = path
        root, *members = [*module.split("."), name]
        if root in self.names and (members[0] in METHODS or members[0] in ATTRIBUTES):
            return functools.reduce(self._member, members, self.names[root])
        if is_called:
            return self.function(f"{module}.{name}")
        if name not in _MODULE_VALUES or module not in ("np", "numpy", "math"):
            problem = "must be called" if functions.find(f"{module}.{name}") else "is not supported"
            raise AlgsimpError(f"{module}.{name} {problem}{hints.for_name(name, _MODULE_VALUES)}")
        return _MODULE_VALUES[name]

    def on_attribute(self, name: str) -> Value:
        return self._member(self.stack.pop(), name)

    def on_unary(self, symbol: str) -> Value:
        x = self.stack.pop()
        return (
            fallbacks.call("positive", [x], {})
            if symbol == "+" and type(x) is Node
            else operands.unary(symbol, x)
        )

    def on_binary(self, symbol: str) -> Value:
        right, left = self.stack.pop(), self.stack.pop()
        if (
            type(left) is Node and type(right) in (Node, int) and symbol != "^"
        ):  # generated text repeats these
            if (known := self._applied.get(key := (symbol, left, right))) is None:
                known = self._applied[key] = operands.binary(symbol, left, right)
            return known
        value = operands.binary(symbol, left, right)
        if symbol == "^" and self.refuses_ambiguous and _could_be_a_power(left, right):
            raise AlgsimpError("^ is Python's exclusive or: write x**y for a power, or bitwise_xor(x, y)")
        return value

    def on_typeset(self, sign: str) -> Value:
        """Applies a typeset operator: one of `PRODUCT_SIGNS`, or "**" for a superscript."""
        left, right = map(_declared_shape, self.stack[-2:])
        if sign != "**" and left and right:
            raise AlgsimpError(
                f"{sign} between arrays is ambiguous: write * for the elementwise product, @ or cross(a, b)"
            )
        if sign == "**" and len(left) == 2 and left[0] == left[1]:
            raise AlgsimpError(
                "a superscript on a square matrix is ambiguous: write A**2 for each element, A @ A or inv(A)"
            )
        return self.on_binary(sign if sign == "**" else "*")

    def on_chain(self, symbol: str) -> Value:
        """Applies the first comparison of `a < b < c`, and leaves `b` on the stack for the next."""
        middle = self.stack[-1]
        self.stack.append(self.on_binary(symbol))
        return middle

    def on_call(self, keywords: list[str]) -> Value:
        function, *values = self._take(len(keywords) + 1)
        if not isinstance(function, Function):
            raise AlgsimpTypeError(
                "this is not a function: write * before the bracket for a product, and sin(x)**2 for a power"
            )
        if keywords == [""] and type(values[0]) is Node and function.owner is None:
            if (known := self._applied.get(key := (function.name, values[0]))) is None:
                known = self._applied[key] = self.call(function, values, {})
            return known
        count = keywords.count("")
        if function.is_bare and function.name in ("max", "min") and count > 1 and self.refuses_ambiguous:
            name = function.name
            raise AlgsimpError(
                f"{name} with a second argument is ambiguous: write {name}imum(a, b) to compare two values, "
                f"or {name}(x, axis=0) along an axis"
            )
        return self.call(function, values[:count], dict(zip(keywords[count:], values[count:], strict=True)))

    def call(self, function: Function, args: list[Value], keywords: dict[str, Value]) -> Value:
        if function.name in self.defined and function.owner is None:
            return self.defined[function.name](*args, **keywords)
        if function.name.startswith("math."):
            return math_module.call(function.name.removeprefix("math."), args, keywords)
        if function.name in _ONLY_IN_TEXT:
            return _ONLY_IN_TEXT[function.name](*args, **keywords)
        if function.name == "log" and function.owner is None and len(args) == 2:
            raise AlgsimpTypeError("log takes one operand; for another base, write log(x)/log(base)")
        if function.owner is None:
            return fallbacks.call(function.name, args, keywords)
        return fallbacks.call_method(function.name, function.owner, args, keywords)

    def on_index(self, _: None) -> Value:
        owner, key = self._take(2)
        is_undeclared = (
            isinstance(owner, Node) and owner.op == "input" and owner.name not in self._known_before
        )
        if is_undeclared and (call := hints.for_square_brackets(owner.name, FUNCTIONS)):
            raise AlgsimpError(
                f"a call has round brackets: write {call}, or declare {owner.name} as an input"
            )
        return fallbacks.index(owner, key)

    def on_slice(self, count: int) -> slice:
        return slice(*self._take(count))

    def on_tuple(self, count: int) -> tuple[Value, ...]:
        return tuple(self.on_list(count))

    def on_list(self, count: int) -> list[Value]:
        return self._take(count)

    def on_dict(self, count: int) -> dict[Value, Value]:
        items = self._take(2 * count)
        if len(found := dict(zip(items[::2], items[1::2], strict=True))) < count:
            raise AlgsimpError("this dict has a key twice")
        return found

    def on_unpack(self, count: int) -> Value:
        """Leaves each item on the stack, the first on top, for the assignments that follow."""
        items = self.stack.pop()
        if not isinstance(items, tuple | list | operands.ShapeOf) or len(items := list(items)) != count:
            raise AlgsimpError(f"{count} names need a tuple of {count} values")
        self.stack += items[:0:-1]
        return items[0]

    def on_assign(self, name: str) -> Value:
        self.names[name] = value = self.stack.pop()
        # Lists that hold each other by name would otherwise grow exponentially.
        if isinstance(value, list | tuple) and operands.is_bulky(value):
            raise AlgsimpError("a named list holds too many items: wrap it in array(...)")
        return value

    def on_result(self, _: str) -> Value:
        return results.outputs(self.stack.pop())


_KINDS = [name.removeprefix("on_") for name in vars(Reader) if name.startswith("on_")]


def _could_be_a_power(left: Value, right: Value) -> bool:
    """Whether `left ^ right` on integers looks like a power."""
    literals = [x for x in (left, right) if type(x) is int]
    return len(literals) == 2 or any(x in _LIKELY_POWERS for x in literals)


def _declared_shape(value: Value) -> shapes.Shape:
    return value.shape if isinstance(value, Node) and shapes.has_rank(value.shape) else ()
