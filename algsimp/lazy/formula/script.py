"""Scripts: straight-line Python that checks a call, serves it, and otherwise hands it to the next script."""

from __future__ import annotations

import inspect
import itertools
import keyword
import types
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from algsimp.read.trace import trees
from algsimp.read.trace.arrays import LazyArray
from algsimp.read.trace.operations import Args, Function, Keywords, Operation

_ABSENT = object()
"""What a parameter holds if the call gave it nothing. The function's own defaults may change."""


def code_of(function: object) -> types.CodeType:
    """The code of a function or method. For any other callable, code that takes all arguments."""
    plain = function.__func__ if type(function) is types.MethodType else function
    return (plain if type(plain) is types.FunctionType else lambda *args, **keywords: None).__code__


class Parameters:
    """The parameters that all of a function's scripts have: its own, each made optional."""

    def __init__(self, function: object) -> None:
        is_method = type(function) is types.MethodType
        self.code = code = code_of(function)
        self.title = code.co_qualname
        self.positional = list(code.co_varnames[is_method : code.co_argcount])
        self.keyword_only = list(code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount])
        self.names = frozenset(self.positional + self.keyword_only)
        self.position_only = max(code.co_posonlyargcount - is_method, 0)
        self.prefix = "_"
        """No parameter starts with it, and all of a script's own names do."""
        while any(name.startswith(self.prefix) for name in self.names):
            self.prefix += "_"
        self.more = f"{self.prefix}more"
        """Every script takes more arguments, since the function's code may be replaced."""
        self.named = f"{self.prefix}named" if code.co_flags & inspect.CO_VARKEYWORDS else ""

    def declaration(self) -> str:
        positional = [f"{name}={self.prefix}absent" for name in self.positional]
        positional[self.position_only : self.position_only] = ["/"] * bool(self.position_only)
        keywords = [f"{name}={self.prefix}absent" for name in self.keyword_only]
        return ", ".join([*positional, f"*{self.more}", *keywords, *[f"**{self.named}"] * bool(self.named)])

    def forwarding(self) -> str:
        keywords = [f"{name}={name}" for name in self.keyword_only]
        return ", ".join(
            [*self.positional, f"*{self.more}", *keywords, *[f"**{self.named}"] * bool(self.named)]
        )

    def moved_in(self, other: Parameters, args: Args) -> list[str]:
        """The parameters among these arguments that stand at another position in `other`."""
        given = enumerate(self.positional[: len(args)] if len(args) <= len(self.positional) else ())
        return [x for k, x in given if x in other.names and other.positional[k : k + 1] != [x]]

    def given(self, args: Args, keywords: Keywords) -> tuple[Args, Keywords]:
        """A call's arguments again, from those that a script forwards."""
        count = next((k for k, value in enumerate(args) if value is _ABSENT), len(args))
        named = dict(zip(self.positional[count:], args[count:], strict=False), **keywords)
        return args[:count], {name: value for name, value in named.items() if value is not _ABSENT}


@dataclass
class Line:
    """A statement of a script, with the registers that it reads."""

    text: str
    reads: Iterable[str] = ()
    writes: str = ""
    """If set, the line is left out unless this register is read."""


class Script:
    """The lines of a script so far. Its variables are called registers, and each is assigned once."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.lines: list[Line] = []
        self._names = (f"{parameters.prefix}{k}" for k in itertools.count())
        self._namespace: dict[str, object] = {f"{parameters.prefix}absent": _ABSENT, "__builtins__": vars(np)}
        self._constants: dict[int, str] = {}
        self._conditions: set[str] = set()

    def register(self) -> str:
        """The name of a new variable."""
        return next(self._names)

    def constant(self, value: object) -> str:
        """The name under which the script can read an object."""
        if id(value) not in self._constants:
            self._namespace[self._constants.setdefault(id(value), self.register())] = value
        return self._constants[id(value)]

    def holds(self, name: str, value: object) -> bool:
        """Whether `name` is the constant for this value."""
        return self._constants.get(id(value)) == name

    def member(self, module: types.ModuleType, name: str) -> str:
        """An expression for a module's member. NumPy's are the script's built-ins, the quickest to read."""
        is_free = (
            name not in self.parameters.names and not name.startswith("_") and not keyword.iskeyword(name)
        )
        return name if module is np and is_free else f"{self.constant(vars(module))}[{name!r}]"

    def container(self, kind: type, items: Sequence[str], keys: Sequence[str] = ()) -> str:
        """An expression that builds a tuple, list, dict, slice or named tuple."""
        if kind is dict:
            return "{" + "".join(f"{key}: {item}, " for key, item in zip(keys, items, strict=True)) + "}"
        listed = "".join(f"{item}, " for item in items)
        return f"[{listed}]" if kind is list else f"{'' if kind is tuple else self.constant(kind)}({listed})"

    def call(
        self, operation: Operation, args: Args, keywords: Keywords, name: Callable[[LazyArray], str]
    ) -> str:
        """An expression for an operation. `name` gives the register of each lazy array."""

        def spell(value: object) -> str:
            if type(value) is LazyArray:
                return name(value)
            if LazyArray not in map(type, trees.leaves(value)):
                return repr(value) if type(value) is int and 0 <= value < 1000 else self.constant(value)
            keys = list(map(self.constant, value)) if type(value) is dict else ()
            return self.container(type(value), list(map(spell, trees.children(value) or ())), keys)

        listed = [*map(spell, args), *[f"{key}={spell(value)}" for key, value in keywords.items()]]
        if operation.spelling and len(listed) == operation.arity:
            return operation.spelling.format(*listed)
        return f"{self.constant(operation.function)}({', '.join(listed)})"

    def forwarded(self, function: Function, positional: list[str], named: dict[str, str]) -> Line:
        """The line that leaves a call to the function. It takes what `arguments` gave."""
        keywords = [f"{x}={x}" if x == name else f"**{{{name!r}: {x}}}" for name, x in named.items()]
        return Line(f"return {self.constant(function)}({', '.join(positional + keywords)})")

    def bind(self, expression: str, reads: Iterable[str] = (), is_optional: bool = False) -> str:
        """A register that holds the value of an expression."""
        if expression in self.parameters.names or (expression.isidentifier() and expression[0] == "_"):
            return expression
        register = self.register()
        self.lines.append(Line(f"{register} = {expression}", reads, register if is_optional else ""))
        return register

    def require(self, condition: str, reads: Iterable[str] = ()) -> None:
        """Adds a check. A call that fails it is handed to the next script."""
        if condition not in self._conditions:
            self._conditions.add(condition)
            self.lines.append(Line(f"if not ({condition}): break", reads))

    def has_type(self, expression: str, kind: type) -> str:
        return f"{self.constant(type)}({expression}) is {self.constant(kind)}"

    def unpack(self, register: str, container: Collection[object]) -> list[str]:
        """Registers for the items of a tuple or list, or the values of a dict. Its keys are checked."""
        if type(container) is dict:
            self.require(f"[*{register}] == {self.constant(list(container))}")
            if not all(type(key) is str for key in container):  # `==` takes 1.0 and True for 1
                self.require(f"{self.constant(repr)}([*{register}]) == {repr(list(container))!r}")
            register += ".values()"
        registers = [self.register() for _ in container]
        self.lines.append(Line(f"[{', '.join(registers)}] = {register}"))
        return registers

    def arguments(self, args: Args, keywords: Keywords) -> tuple[list[str], dict[str, str]]:
        """The register of each argument. It checks that a call passes the same ones."""
        own, absent = self.parameters, f"{self.parameters.prefix}absent"
        by_name = own.positional[max(len(args), own.position_only) :] + own.keyword_only
        more, named = args[len(own.positional) :], {k: x for k, x in keywords.items() if k not in by_name}
        missing = [
            x for x in own.positional[len(args) :] + own.keyword_only if x not in keywords or x in named
        ]
        empty = [
            register for register, items in ((own.more, more), (own.named, named)) if register and not items
        ]
        if named and not own.named:
            raise TypeError("the arguments do not fit the parameters")
        if tests := [*[f"not {x}" for x in empty], *[f"{x} is {absent}" for x in missing]]:
            self.require(" and ".join(tests))
        positional = own.positional[: len(args)] + (self.unpack(own.more, more) if more else [])
        others = dict(zip(named, self.unpack(own.named, named) if named else (), strict=True))
        return positional, {name: others.get(name, name) for name in keywords}

    def function(self, last: Line, is_repeatable: bool) -> Function:
        """Compiles the script, with `last` as its end.

        An exception in the lines hands the call on. So does one in `last`, if it `is_repeatable`.
        """
        live, kept = set(last.reads), []
        for line in reversed(self.lines):
            if not line.writes or line.writes in live:
                live.update(line.reads)
                kept.append(line.text)
        guarded = [*kept[::-1], *last.text.splitlines() * is_repeatable]
        source = [
            f"def script({self.parameters.declaration()}):",
            " while True:",
            "  try:",
            *[f"   {text}" for text in guarded or ["pass"]],
            f"  except {self.constant(Exception)}: break",
            f"  {'break' if is_repeatable else last.text}",
            f" return {self.parameters.prefix}miss({self.parameters.forwarding()})",
        ]
        exec(compile("\n".join(source), "<algsimp.jit>", "exec"), self._namespace)
        script = cast(Function, self._namespace.pop("script"))
        script.__qualname__ = self.parameters.title  # for the message about a wrong argument
        return script


def set_miss(script: Function, parameters: Parameters, miss: Function) -> None:
    """Names the function to which a script hands the calls that it does not fit."""
    script.__globals__[f"{parameters.prefix}miss"] = miss
