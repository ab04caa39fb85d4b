"""Recovers the author's wording from program text, by replaying its steps beside their values."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from algsimp.ir.node import Node, constant
from algsimp.ir.spelling.phrases import ATOM, INFIXES, POWER, UNARY, string_text
from algsimp.ir.spelling.wording import Form, Slot, Wording, infix_form, is_free_name, joined
from algsimp.read.text.reader import Reading
from algsimp.read.text.values import LiteralValue, Value

_COMMON_NUMBERS = frozenset((0.25, 0.5, *range(11)))
"""Numbers that never take the author's name for them, since rewriting makes them too."""
_OTHER_NAMES = re.compile(r"(?<![\w.])(?!(?:\w+\.)?pi\b)[^\W\d][\w.]*")
"""Any name but pi."""
_NUMPY_PREFIXES = ("", "np.", "numpy.")


def wording_of(reading: Reading, *, with_forms: bool = True) -> Wording:
    """The author's names and spellings in a text that has been read.

    Without `with_forms`, the spellings of array expressions are left out. Only printed text shows them, and
    they take most of the time.
    """
    transcriber = _Transcriber(reading)
    if with_forms:
        for k in range(len(reading.values) - 1):
            transcriber.replay(k)
    else:
        transcriber.replay_numbers_and_names()
    wording = transcriber.wording()
    return wording if with_forms else dataclasses.replace(wording, forms={})


def _is_arithmetic(form: Form) -> bool:
    """Whether it holds only literals, named numbers and pi, so that NumPy source can use it too."""
    return not form.slots and form.mentions.issuperset(_OTHER_NAMES.findall(form.text))


def _listed(
    forms: Sequence[Form | None], keywords: Sequence[str] = ()
) -> list[str | tuple[Form | None, int]]:
    parts: list[str | tuple[Form | None, int]] = []
    for k, form in enumerate(forms):
        keyword = f"{keywords[k]}=" if keywords and keywords[k] else ""
        parts += [", " * bool(k) + keyword, (form, 0)]
    return parts


@functools.lru_cache(maxsize=1024)
def _plain(text: str) -> Form:
    return Form((text,), UNARY if text.startswith("-") else ATOM)


class _Transcriber:
    """A stack machine like `Reader`, over forms. None stands for a value that has no usable form."""

    def __init__(self, reading: Reading) -> None:
        self._steps, self._tokens, self._bracketed = reading.parsed
        self._values, self._inputs = reading.values, reading.program.inputs
        self._scope = {
            name: Form((Slot(x),)) if isinstance(x, Node) else None for name, x in reading.declared.items()
        }
        self._assignments_left = Counter([name for kind, name, _ in self._steps if kind == "assign"])
        self._stack: list[Form | None] = []
        self._names: dict[Node, str] = {}
        self._forms: dict[Node, Form | None] = {}
        self._numbers: dict[str, Form] = {}
        self._literals: dict[int | float, Form | None] = {}
        self._prefixes: set[str] = set()

    def wording(self) -> Wording:
        forms = {node: form for node, form in self._forms.items() if form}
        literals = {value: form for value, form in self._literals.items() if form}
        prefix = self._prefixes.pop() if len(self._prefixes) == 1 else ""
        return Wording(self._names, forms, self._numbers, literals, numpy_prefix=prefix)

    def replay(self, k: int) -> None:
        """Runs step `k`, and records how the author wrote its value."""
        (kind, argument, at), value = self._steps[k], self._values[k]
        if kind == "assign":
            self._assign(argument, value)
            return
        form = self._form(kind, argument, at)
        if isinstance(value, Node):
            if value.op != "input" and kind != "name":
                self._forms.setdefault(value, form)  # the first: a later one could hold the node itself
            form = Form((Slot(value),))
        elif type(value) in (int, float) and kind in ("binary", "typeset"):
            form = self._arithmetic(value, form)
        if k in self._bracketed and self._steps[k + 1][0] != "assign":
            form = joined([(form, ATOM)])  # the author's brackets stay where optional, as in `(x @ A) @ B`
        self._stack.append(form)

    def replay_numbers_and_names(self) -> None:
        """Runs all steps, but gives one stand-in form to the arrays that names, operators and calls make."""
        stack, any_array = self._stack, Form((Slot(constant(0)),))
        for k, ((kind, argument, _), value) in enumerate(zip(self._steps[:-1], self._values, strict=False)):
            if type(value) is not Node:
                self.replay(k)
            elif kind == "name":
                stack.append(any_array)
            elif kind == "binary":
                del stack[-1]
                stack[-1] = any_array
            elif kind == "call":
                stack[-1 - len(argument) :] = (any_array,)
            else:
                self.replay(k)

    def _take(self, count: int) -> list[Form | None]:
        first = len(self._stack) - count
        taken, self._stack[first:] = self._stack[first:], ()
        return taken

    def _form(self, kind: str, argument: Value, at: int) -> Form | None:
        match kind:
            case "literal":
                return self._literal(argument, self._tokens[at])
            case "name":
                return self._scope.get(argument, _plain(argument))
            case "function":
                return self._function("", argument)
            case "qualified":
                module, name, is_called = argument
                return self._function(f"{module}.", name) if is_called else _plain(f"{module}.{name}")
            case "attribute":
                (owner,) = self._take(1)
                return joined([(owner, ATOM), f".{argument}"]) if owner and owner.slots else None
            case "unary":
                return joined([argument, (self._stack.pop(), POWER)], UNARY)
            case "binary" | "typeset":
                left, right = self._take(2)
                return infix_form(left, argument if argument in INFIXES else "*", right)
            case "chain":
                self._stack[-2] = None
                return self._stack.pop()
            case "unpack":
                self._stack[-1:] = [None] * (argument - 1)
                return None
            case "call":
                function, *arguments = self._take(len(argument) + 1)
                return joined([(function, ATOM), "(", *_listed(arguments, argument), ")"])
            case "index":
                owner, key = self._take(2)
                return joined([(owner, ATOM), "[", (key, 0), "]"])
            case "slice":
                bounds = [_plain("") if x == _plain("None") else x for x in self._take(argument)]
                return joined([part for bound in bounds for part in (":", (bound, 0))][1:])
            case "tuple":
                items = [*_listed(self._take(argument)), "," * (argument == 1)]
                return joined(items if self._tokens[at] == "[" else ["(", *items, ")"])
            case "list":
                return joined(["[", *_listed(self._take(argument)), "]"])
        self._take(2 * argument)  # a dict, which is only ever the result
        return None

    def _literal(self, value: LiteralValue, token: str) -> Form:
        if isinstance(value, str):
            return _plain(string_text(value))
        is_plain_number = isinstance(value, int | float | complex) and token.isascii()
        return _plain(token if is_plain_number else "..." if value is ... else repr(value))

    def _function(self, prefix: str, name: str) -> Form:
        if prefix in _NUMPY_PREFIXES and name in vars(np):
            self._prefixes.add(prefix)
        return _plain(prefix + name)

    def _arithmetic(self, value: float, form: Form | None) -> Form | None:
        """Arithmetic on literals stays as written, unless its value is shorter: 1/3 stays, and 2*3 is 6."""
        worked_out = _plain(repr(value)) if abs(value) < np.inf else None
        if form is None or (worked_out and not form.mentions and len(worked_out.text) < len(form.text)):
            return worked_out
        self._note_literal(value, form)
        return form

    def _note_literal(self, value: float, form: Form, *, replacing: Form | None = None) -> None:
        if value > 0 and value not in _COMMON_NUMBERS and _is_arithmetic(form):
            is_only_spelling = self._literals.get(value, form) in (form, replacing or form)
            self._literals[value] = form if is_only_spelling else None

    def _assign(self, name: str, value: Value) -> None:
        """Records an assignment. A name that is assigned more than once goes to its last value."""
        form = self._scope[name] = self._stack.pop()
        self._assignments_left[name] -= 1
        is_free = not self._assignments_left[name] and is_free_name(name, self._inputs)
        if isinstance(value, Node):
            self._scope[name] = Form((Slot(value),))
            if is_free and value.op != "input":
                self._names.setdefault(value, name)
        elif is_free and form and type(value) in (int, float, complex) and _is_arithmetic(form):
            self._numbers[name] = form
            self._scope[name] = named = Form((name,), ATOM, frozenset([name]))
            if not isinstance(value, complex):
                self._note_literal(value, named, replacing=form)
