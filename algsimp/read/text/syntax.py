"""The syntax of program text: a subset of Python, parsed into postfix order.

`ast.parse` recurses once for each term of a sum, so it cannot take the programs that generators write.
"""

from __future__ import annotations

import keyword
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from algsimp.read.text import hints
from algsimp.read.text.tokens import LINE_ENDS, PRODUCT_SIGNS, Misread, exponent, literal, offsets, tokenize
from algsimp.read.text.values import LiteralValue, Value

__all__ = ["MODULES", "Misread", "Parsed", "Step", "parse", "parse_with_tokens"]

MAX_NESTING = 50_000
"""How deep brackets may nest before the text is refused."""
_LONGEST_WHOLE_PART = 20
"""How far back from a comma to look for the start of a number."""

Step = tuple[str, Value, int]
"""One instruction for a stack machine: its kind, its argument, and the token that errors point at."""

_COMPARISON, _UNARY, _POWER = 1, 8, 9
"""The precedence of comparisons, unary signs and `**`: their rows in `_LEVELS`, counted from 1."""
_LEVELS = (
    "< <= > >= == !=",
    "|",
    "^",
    "&",
    "<< >>",
    "+ -",
    f"* / // % @ {' '.join(PRODUCT_SIGNS)}",
    "",
    "**",
)
_INFIXES = {
    symbol: (
        "typeset" if symbol in PRODUCT_SIGNS else "binary",
        level,
        level + (level in (_POWER, _COMPARISON)),
    )
    for level, row in enumerate(_LEVELS, 1)
    for symbol in row.split()
}
"""Each operator's kind of step, its precedence, and the least precedence of those that apply before it."""
_KEYWORDS = frozenset(keyword.kwlist)
_STATEMENT_ENDS = LINE_ENDS | {";", ""}
MODULES = frozenset(("np", "numpy", "scipy", "math", "linalg"))
_SUBMODULES = frozenset(("special", "fft", "stats", "signal", "ndimage", "integrate", "sympy", "operator"))
"""Modules whose names are also likely names of inputs, so that `signal.sum()` is read as a method."""
_CLOSER = {"(": ")", "[": "]", "{": "}", "call": ")", "index": "]", "line": ""}
_MOST_COLONS = {"index": 2, "{": 1}


@dataclass(slots=True)
class _Bracket:
    """An open bracket, or the line itself."""

    kind: str
    at: int
    target: str = ""
    """The current item's keyword, in a call."""
    items: list[str] = field(default_factory=list)
    """The keyword of each finished item; empty for a positional one."""
    colons: int = 0
    waiting: list[tuple[int, Step]] = field(default_factory=list)
    """Operators whose right operand is still being read, with their precedence."""


class Parsed(NamedTuple):
    steps: list[Step]
    tokens: list[str]
    bracketed: set[int]
    """The index of each step whose value stands in round brackets."""


def parse(text: str) -> list[Step]:
    """The steps that compute the program on a stack. The last is of the kind "result"."""
    return parse_with_tokens(text).steps


def parse_with_tokens(text: str) -> Parsed:
    tokens = tokenize(text)
    parser = _Parser(tokens)
    steps = parser.parse()
    _refuse_comma_in_number(text, parser.bare_commas)
    _refuse_dangling_term(text, tokens, steps)
    return Parsed(steps, tokens, parser.bracketed)


def _refuse_comma_in_number(text: str, commas: list[int]) -> None:
    """Raises for `0,5*x` and `1,000*x` outside brackets, which Python would read as tuples."""
    if commas and re.search(r"\d,\d", text):
        starts = offsets(text)
        for at in commas:
            if re.search(
                r"(?<![\w.])\d+,\d$", text[max(starts[at] - _LONGEST_WHOLE_PART, 0) : starts[at] + 2]
            ):
                raise Misread("write a number as 1000.5, with no comma, or put a space after this one", at)


def _refuse_dangling_term(text: str, tokens: list[str], steps: list[Step]) -> None:
    """Raises for an indented last line `+ b` below an unused `t = a`, which was meant to continue it."""
    if tokens[at := steps[-1][2]] not in ("+", "-"):
        return
    names = [name for kind, name, _ in steps if kind == "assign"]
    indents = re.findall(r"^([ \t]*)[^\s#]", text, re.MULTILINE)
    if names and names[-1] not in tokens[at:] and len(indents) > 1 and len(indents[-1]) > len(indents[-2]):
        raise Misread("to continue an expression on a new line, put it in brackets", at)


def _is_module(name: str, member: str) -> bool:
    is_known = name in MODULES or (name in _SUBMODULES and not hasattr(np.ndarray, member))
    return is_known and member.isidentifier()


class _Parser:
    """Alternates between reading an operand and reading what follows one."""

    def __init__(self, tokens: list[str]) -> None:
        self.bracketed: set[int] = set()
        self.tokens = [*tokens, *[""] * 4]  # room to look ahead
        self.steps: list[Step] = []
        self.open: list[_Bracket] = []
        self.bare_commas: list[int] = []
        """The commas that no bracket encloses."""

    def parse(self) -> list[Step]:
        at = 0
        while token := self.tokens[at]:
            if token in _STATEMENT_ENDS:
                at += 1
                continue
            if self.steps and self.steps[-1][0] == "result":
                raise Misread("only the last line may lack `name =`", self.steps[-1][2])
            start, targets = at, self._targets(at)
            self.open.append(_Bracket("line", at))
            at += 2 * len(targets)
            while self.open:
                at = self._suffixes(self._operand(at))
            if len(targets) > 1:
                self.steps.append(("unpack", len(targets), start))
            self.steps += [("assign", name, start) for name in targets] or [("result", "", start)]
        if not self.steps:
            raise Misread("the program is empty", -1)
        if self.steps[-1][0] != "result":
            self._return_last_name()
        return self.steps

    def _targets(self, at: int) -> list[str]:
        """The names before the `=` of a line that starts `a = ...` or `a, b = ...`."""
        names = []
        while (name := self.tokens[at]).isidentifier() and name not in _KEYWORDS:
            names.append(name)
            if self.tokens[at + 1] != ",":
                return names if self.tokens[at + 1] == "=" else []
            at += 2
        return []

    def _return_last_name(self) -> None:
        """A program that ends with `y = ...` returns `y`, unless that would drop another line."""
        _, last, at = self.steps[-1]
        if self.steps[-2][0] == "assign":
            raise Misread(
                f"the program has no result: end it with one, such as ({self.steps[-2][1]}, {last})", at
            )
        read = {name for kind, name, _ in self.steps if kind == "name"} | {last}
        if unread := [name for kind, name, _ in self.steps if kind == "assign" and name not in read]:
            raise Misread(f"the program has no result: end it with one, such as ({unread[0]}, {last})", at)
        self.steps += [("name", last, at), ("result", "", at)]

    def _operand(self, at: int) -> int:
        tokens, emit = self.tokens, self.steps.append
        while True:
            token, bracket = tokens[at], self.open[-1]
            if token.isidentifier() and token not in _KEYWORDS:
                following = tokens[at + 1]
                if following == "=" and bracket.kind == "call" and not (bracket.target or bracket.waiting):
                    bracket.target = token
                    at += 2
                    continue
                if following == "." and _is_module(token, tokens[at + 2]):
                    return self._qualified(at)
                emit(("function" if following == "(" else "name", token, at))
                return at + 1
            if token.isdecimal():  # most literals, so they skip the tests below
                emit(("literal", self._literal(at), at))
                return at + 1
            if token in ("(", "[") or (token == "{" and bracket.kind == "line" and not bracket.waiting):
                self._enter(token, at)
            elif token == "√":
                emit(("function", "sqrt", at))
                bracket.waiting.append((_UNARY, ("call", [""], at)))
            elif token in ("-", "+", "~"):
                bracket.waiting.append((_UNARY, ("unary", token, at)))
            elif token in LINE_ENDS and bracket.kind != "line":
                pass
            elif bracket.kind == "index" and not bracket.waiting and self._omits_bound(token, bracket):
                emit(("literal", None, at))
                return at
            elif self._closes(token, bracket) and self._may_close_early(bracket):
                self._leave(is_tuple=True)
                return at + bool(self.open)
            else:
                emit(("literal", self._literal(at), at))
                return at + 1
            at += 1

    def _qualified(self, at: int) -> int:
        """Reads a name behind its module, such as `np.pi` or `scipy.special.erf`."""
        tokens, last = self.tokens, at + 2
        while tokens[last + 1] == "." and tokens[last + 2].isidentifier():
            last += 2
        is_called = tokens[last + 1] == "("
        if not is_called and tokens[at] != "scipy":
            last = at + 2  # the rest are attributes, as in `np.pi.real`
        self.steps.append(("qualified", ("".join(tokens[at : last - 1]), tokens[last], is_called), last))
        return last + 1

    def _suffixes(self, at: int) -> int:
        """Reads up to the next operand, or to the end of the statement."""
        while self.open:
            token, bracket = self.tokens[at], self.open[-1]
            if infix := _INFIXES.get(token):
                kind, level, least_before = infix
                waiting = bracket.waiting
                while waiting and waiting[-1][0] >= least_before:
                    self.steps.append(waiting.pop()[1])
                if level == _COMPARISON and waiting:
                    self._chain(bracket, at)
                waiting.append((level, (kind, token, at)))
                return at + 1
            if token in ("(", "["):
                self._enter("call" if token == "(" else "index", at)
                return at + 1
            if self._closes(token, bracket):
                is_tuple = bool(bracket.items)
                self._end_item(bracket, at)
                self._leave(is_tuple)
            elif token == ",":
                self._end_item(bracket, at)
                self.bare_commas += [at] * (bracket.kind == "line")
                return at + 1
            elif token == ":" and bracket.colons < _MOST_COLONS.get(bracket.kind, 0):
                self._flush(bracket)
                bracket.colons += 1
                return at + 1
            elif token == "." and self.tokens[at + 1].isidentifier():
                at += 1
                self.steps.append(("attribute", self.tokens[at], at))
            elif token == "ᵀ":
                self.steps.append(("attribute", "T", at))
            elif (power := exponent(token)) is not None:
                self.steps += [("literal", power, at), ("typeset", "**", at)]
            elif token not in LINE_ENDS:
                raise self._unexpected(at, "an operator")
            at += bool(self.open)
        return at

    def _chain(self, bracket: _Bracket, at: int) -> None:
        """Reads `a < b < c` as `(a < b) & (b < c)`."""
        kind, symbol, symbol_at = self.steps[-1]
        if kind == "binary" and symbol in "&|^" and len(self.steps) - 1 not in self.bracketed:
            raise Misread(f"{symbol} binds before a comparison: write (a < b) {symbol} (c < d)", symbol_at)
        self.steps.append(("chain", *bracket.waiting.pop()[1][1:]))
        bracket.waiting.append((_COMPARISON, ("binary", "&", at)))

    @staticmethod
    def _omits_bound(token: str, bracket: _Bracket) -> bool:
        return token == ":" or (bracket.colons > 0 and token in (",", "]"))

    @staticmethod
    def _closes(token: str, bracket: _Bracket) -> bool:
        return token in _STATEMENT_ENDS if bracket.kind == "line" else token == _CLOSER[bracket.kind]

    @staticmethod
    def _may_close_early(bracket: _Bracket) -> bool:
        """Whether the bracket may close where an operand is due: after a trailing comma, or when empty."""
        if bracket.waiting or bracket.colons or bracket.target:
            return False
        return bool(bracket.items) or bracket.kind in ("(", "[", "call")

    def _enter(self, kind: str, at: int) -> None:
        if len(self.open) > MAX_NESTING:
            raise Misread(f"brackets may nest {MAX_NESTING:,} deep; name some parts", at)
        self.open.append(_Bracket(kind, at))

    def _flush(self, bracket: _Bracket) -> None:
        """Emits the waiting operators."""
        while bracket.waiting:
            self.steps.append(bracket.waiting.pop()[1])

    def _end_item(self, bracket: _Bracket, at: int) -> None:
        self._flush(bracket)
        if bracket.kind == "{" and not bracket.colons:
            raise Misread('a dict of outputs is written {"name": value}, and a tuple (a, b)', bracket.at)
        if bracket.kind == "index" and bracket.colons:
            self.steps.append(("slice", bracket.colons + 1, at))
        bracket.colons = 0
        if bracket.kind != "call":
            bracket.items.append("")
            return
        if bracket.target and bracket.target in bracket.items:
            raise Misread(f"{bracket.target}= is given twice", at - 1)
        if not bracket.target and bracket.items and bracket.items[-1]:
            raise Misread("a positional argument cannot follow a keyword", at - 1)
        bracket.items.append(bracket.target)
        bracket.target = ""

    def _leave(self, is_tuple: bool) -> None:
        bracket, emit = self.open.pop(), self.steps.append
        if bracket.kind == "call":
            emit(("call", bracket.items, bracket.at - 1))
        elif bracket.kind == "[":
            emit(("list", len(bracket.items), bracket.at))
        elif bracket.kind == "{":
            emit(("dict", len(bracket.items), bracket.at))
        elif is_tuple:
            emit(("tuple", len(bracket.items), bracket.at))
        elif bracket.kind == "(":
            self.bracketed.add(len(self.steps) - 1)
        if bracket.kind == "index":
            emit(("index", None, bracket.at))

    def _literal(self, at: int) -> LiteralValue:
        try:
            return literal(self.tokens[at])
        except LookupError:
            raise self._unexpected(at, "a value") from None
        except ValueError as error:
            raise Misread(str(error), at) from None

    def _unexpected(self, at: int, wanted: str) -> Misread:
        token, bracket = self.tokens[at], self.open[-1]
        if not token and bracket.kind != "line":
            return Misread(f"this {self.tokens[bracket.at]} is never closed", bracket.at)
        if token in _STATEMENT_ENDS:
            return Misread(f"the line ends where {wanted} should come", at)
        hint = hints.for_token(self.tokens[at - 1], token, self.tokens[at + 1], wanted == "a value")
        return Misread(f"expected {wanted}, not {token[:30]!r}{hint and ': '}{hint}", at)
