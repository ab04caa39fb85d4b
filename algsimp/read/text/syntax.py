"""The syntax of program text: a subset of Python, parsed into postfix order.

`ast.parse` recurses once for each term of a sum, so it cannot take the programs that generators write.
"""

from __future__ import annotations

import itertools
import keyword
import re
from dataclasses import dataclass, field
from typing import Any

from algsimp.ir.errors import AlgsimpError

MAX_CHARACTERS = 16_000_000
MAX_TOKENS = 2_000_000
MAX_NESTING = 50_000

Step = tuple[str, Any, int]
"""What to do, with what, and the index of the token to blame."""

_TOKEN = re.compile(
    r"""(?: [^\S\r\n] | \ufeff | \\\r?\n | \#[^\r\n]* )*+
    ( [^\W\d][\w\u0300-\u036f]* | \.?\d(?:[\d_.]*[eE][-+]\d)?[\w.]* | \*\* | // | << | >> | [<>=!]= | \.\.\.
    | '[^'\r\n]*' | "[^"\r\n]*" | \r\n | . | \Z )""",
    re.VERBOSE | re.DOTALL,
)
_COMPARISON, _UNARY, _POWER = 1, 8, 9
_LEVELS = ("< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // % @", "", "**")
_PRECEDENCE = {symbol: level for level, row in enumerate(_LEVELS, 1) for symbol in row.split()}
_LITERALS = {"True": True, "False": False, "None": None, "...": ...}
_KEYWORDS = frozenset(keyword.kwlist)
_LINE_ENDS = frozenset(("\n", "\r\n", "\r"))
_STATEMENT_ENDS = _LINE_ENDS | {";", ""}
_MODULES = ("np", "numpy")
_CLOSER = {"(": ")", "[": "]", "call": ")", "index": "]", "line": ""}
_HINTS = {
    "and": "write (a) & (b)",
    "or": "write (a) | (b)",
    "not": "write ~(a)",
    "if": "write where(condition, a, b)",
    "lambda": "Python reserves it, so write lambda_ or λ",
    "return": "the last line is the result, and needs no `return`",
    "import": "NumPy's functions need no import",
    "=": "a line is `name = expression`, and a comparison is ==",
}


class Misread(Exception):
    """A fault at a token. `located` turns it into a message."""

    def __init__(self, message: str, at: int) -> None:
        self.message, self.at = message, at

    def located(self, text: str, filename: str) -> AlgsimpError:
        offset = next(itertools.islice(_TOKEN.finditer(text), self.at, None)).start(1)
        lines = re.split(r"\r\n?|\n", text[:offset].lstrip("\ufeff"))
        before = lines[-1].lstrip().expandtabs(1)
        before = before if len(before) <= 60 else "..." + before[-57:]
        after = re.split(r"[\r\n]", text[offset : offset + 40])[0]
        place = f"line {len(lines)}, column {len(lines[-1]) + 1}"
        return AlgsimpError(
            f"{filename}{filename and ', '}{place}: {self.message}\n"
            f"    {before}{after}\n    {' ' * len(before)}^"
        )


@dataclass(slots=True)
class _Bracket:
    """An open bracket, or the line itself."""

    kind: str
    at: int
    target: str = ""
    """The name that the current item is assigned to, or its keyword in a call."""
    items: list[str] = field(default_factory=list)
    """The keyword of each finished item; empty for a positional one."""
    colons: int = 0
    waiting: list[tuple[int, Step]] = field(default_factory=list)
    """Operators whose right operand is still being read, with their precedence."""


def parse(text: str) -> list[Step]:
    if len(text) > MAX_CHARACTERS or len(tokens := _TOKEN.findall(text)) > MAX_TOKENS:
        raise AlgsimpError(f"a program may hold {MAX_TOKENS:,} tokens in {MAX_CHARACTERS:,} characters")
    steps = _Parser(tokens).parse()
    _refuse_dangling_term(text, tokens, steps)
    return steps


def _refuse_dangling_term(text: str, tokens: list[str], steps: list[Step]) -> None:
    """A last line `+ b` below `t = a`, indented further and with no use for `t`, was meant to go on."""
    if tokens[at := steps[-1][2]] not in ("+", "-"):
        return
    names = [name for kind, name, _ in steps if kind == "assign"]
    indents = re.findall(r"^([ \t]*)[^\s#]", text, re.MULTILINE)
    if names and names[-1] not in tokens[at:] and len(indents) > 1 and len(indents[-1]) > len(indents[-2]):
        raise Misread("to continue an expression on a new line, put it in brackets", at)


class _Parser:
    """Alternates between reading an operand and reading what follows one."""

    def __init__(self, tokens: list[str]) -> None:
        self.tokens = [*tokens, "", ""]
        self.steps: list[Step] = []
        self.open: list[_Bracket] = []

    def parse(self) -> list[Step]:
        at = 0
        while token := self.tokens[at]:
            if token in _STATEMENT_ENDS:
                at += 1
                continue
            if self.steps and self.steps[-1][0] == "result":
                raise Misread("only the last line may lack `name =`", self.steps[-1][2])
            self.open.append(_Bracket("line", at))
            while self.open:
                at = self._suffixes(self._operand(at))
        if not self.steps:
            raise AlgsimpError("the program is empty")
        kind, name, at = self.steps[-1]
        if kind != "result":
            raise Misread(f"the program has no result: end it with an expression, such as {name}", at)
        return self.steps

    def _operand(self, at: int) -> int:
        tokens, emit = self.tokens, self.steps.append
        while True:
            token, bracket = tokens[at], self.open[-1]
            if token.isidentifier() and token not in _KEYWORDS:
                following = tokens[at + 1]
                if following == "=" and bracket.kind in ("line", "call") and self._at_item_start(bracket):
                    bracket.target = token
                    at += 2
                    continue
                if following == "." and token in _MODULES and tokens[at + 2].isidentifier():
                    emit(("qualified", (token, tokens[at + 2], tokens[at + 3] == "("), at + 2))
                    return at + 3
                emit(("function" if following == "(" else "name", token, at))
                return at + 1
            if token in ("(", "["):
                self._enter(token, at)
            elif token in ("-", "+", "~"):
                bracket.waiting.append((_UNARY, ("unary", token, at)))
            elif token in _LINE_ENDS and bracket.kind != "line":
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

    def _suffixes(self, at: int) -> int:
        """Reads up to the next operand, or to the end of the statement."""
        while self.open:
            token, bracket = self.tokens[at], self.open[-1]
            if level := _PRECEDENCE.get(token):
                self._flush(bracket, level + (level in (_POWER, _COMPARISON)))
                if level == _COMPARISON and bracket.waiting:
                    raise Misread("comparisons do not chain on arrays: write (a < b) & (b < c)", at)
                bracket.waiting.append((level, ("binary", token, at)))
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
                return at + 1
            elif token == ":" and bracket.kind == "index" and bracket.colons < 2:
                self._flush(bracket)
                bracket.colons += 1
                return at + 1
            elif token == "." and self.tokens[at + 1].isidentifier():
                at += 1
                self.steps.append(("attribute", self.tokens[at], at))
            elif token not in _LINE_ENDS:
                raise self._unexpected(at, "an operator")
            at += bool(self.open)
        return at

    @staticmethod
    def _at_item_start(bracket: _Bracket) -> bool:
        return not (bracket.target or bracket.waiting or (bracket.kind == "line" and bracket.items))

    @staticmethod
    def _omits_bound(token: str, bracket: _Bracket) -> bool:
        return token == ":" or (bracket.colons > 0 and token in (",", "]"))

    @staticmethod
    def _closes(token: str, bracket: _Bracket) -> bool:
        return token in _STATEMENT_ENDS if bracket.kind == "line" else token == _CLOSER[bracket.kind]

    @staticmethod
    def _may_close_early(bracket: _Bracket) -> bool:
        """After a trailing comma, or with nothing inside."""
        if bracket.waiting or (bracket.kind == "call" and bracket.target):
            return False
        return bool(bracket.items) or bracket.kind in ("(", "[", "call")

    def _enter(self, kind: str, at: int) -> None:
        if len(self.open) > MAX_NESTING:
            raise Misread(f"brackets may nest {MAX_NESTING:,} deep; name some parts", at)
        self.open.append(_Bracket(kind, at))

    def _flush(self, bracket: _Bracket, level: int = 0) -> None:
        while bracket.waiting and bracket.waiting[-1][0] >= level:
            self.steps.append(bracket.waiting.pop()[1])

    def _end_item(self, bracket: _Bracket, at: int) -> None:
        self._flush(bracket)
        if bracket.colons:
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
        elif is_tuple:
            emit(("tuple", len(bracket.items), bracket.at))
        if bracket.kind == "index":
            emit(("index", None, bracket.at))
        elif bracket.kind == "line":
            emit(("assign" if bracket.target else "result", bracket.target, bracket.at))

    def _literal(self, at: int) -> Any:
        token = self.tokens[at]
        if token in _LITERALS:
            return _LITERALS[token]
        if len(token) > 1 and token[0] in "'\"":
            return token[1:-1]
        if not token.lstrip(".")[:1].isdecimal():
            raise self._unexpected(at, "a value")
        try:
            is_whole = token.replace("_", "").isdecimal() or token[:2].lower() in ("0x", "0o", "0b")
            return int(token, 0) if is_whole else complex(token) if token[-1] in "jJ" else float(token)
        except ValueError:
            hint = "; write * between a number and a name" if token[-1].isalpha() else ""
            raise Misread(f"{token[:30]} is not a number that can be read{hint}", at) from None

    def _unexpected(self, at: int, wanted: str) -> Misread:
        token, bracket = self.tokens[at], self.open[-1]
        if not token and bracket.kind != "line":
            return Misread(f"this {self.tokens[bracket.at]} is never closed", bracket.at)
        if token in _STATEMENT_ENDS:
            return Misread(f"the line ends where {wanted} should come", at)
        hint = f": {_HINTS[token]}" if token in _HINTS else ""
        return Misread(f"expected {wanted}, not {token[:30]!r}{hint}", at)
