"""Splits program text into tokens, and points an error at one of them."""

from __future__ import annotations

import ast
import functools
import math
import re
import unicodedata
import warnings

from algsimp.ir.errors import AlgsimpError, reworded
from algsimp.read.text.values import LiteralValue

MAX_CHARACTERS = 16_000_000
"""Longer text is refused before it is split into tokens."""
MAX_TOKENS = 2_000_000
"""Text with more tokens is refused before it is parsed."""

LINE_ENDS = frozenset(("\n", "\r\n", "\r"))
PRODUCT_SIGNS = "×·⋅∙"
"""Each means `*` between numbers, and something else between vectors."""

_RAISED_DIGITS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_RAISED = rf"{_RAISED_DIGITS}ⁱⁿ\u02b0-\u02b8\u02e1-\u02e3\u1d2c-\u1d61"
"""Superscripts, which end a name although Python counts them as letters or digits."""
_TOKEN = re.compile(
    rf"""(?: [^\S\r\n] | [\ufeff\u200b-\u200f\u2060] | \\[ \t]*\r?\n | \#[^\r\n]* )*+
    ( b?'(?:[^'\\\r\n]|\\[^\r\n])*+' | b?"(?:[^"\\\r\n]|\\[^\r\n])*+"
    | [^\W\d{_RAISED}] (?:[^\W{_RAISED}]|[\u0300-\u036f])*+
    | \.?\d (?:[\d_.]*[eE][-+−]\d)? (?:[^\W{_RAISED}]|\.)*+
    | \*\* | // | << | >> | [<>=!]= | \.\.\. | [“‘][^”’\r\n]*[”’] | [⁺⁻]?[{_RAISED_DIGITS}]+
    | \r\n | . | \Z )""",
    re.VERBOSE | re.DOTALL,
)
_TYPOGRAPHIC = str.maketrans({
    "−": "-", "–": "-", "‐": "-", "‑": "-", "∗": "*", "÷": "/", "∕": "/", "⁄": "/", "≤": "<=", "≥": ">=",
    "≠": "!=", "…": "...", "“": '"', "”": '"', "‘": "'", "’": "'", "（": "(", "）": ")", "，": ",",
})  # fmt: skip
_NAMED_LITERALS: dict[str, LiteralValue] = {
    "True": True, "False": False, "None": None, "...": ..., "∞": math.inf, "½": 0.5, "¼": 0.25, "¾": 0.75,
}  # fmt: skip
_STRING = re.compile(r"""b?['"].+""")
_CONTEXT_BEFORE, _CONTEXT_AFTER = 60, 40
"""How many characters of its line an error shows."""


class Misread(Exception):
    """An error at one token. `located` turns it into a message with the line and column."""

    def __init__(self, message: str, at: int, cause: Exception | None = None) -> None:
        self.message, self.at, self.cause = message, at, cause or SyntaxError()

    def located(self, text: str, filename: str) -> AlgsimpError:
        """An error of the cause's kind that shows the line, with a caret under the token."""
        offset = offsets(text)[self.at]
        lines = re.split(r"\r\n?|\n", text[:offset].lstrip("\ufeff"))
        before = lines[-1].lstrip().expandtabs(1)
        before = before if len(before) <= _CONTEXT_BEFORE else "..." + before[3 - _CONTEXT_BEFORE :]
        after = re.split(r"[\r\n]", text[offset : offset + _CONTEXT_AFTER])[0]
        place = f"{filename}{filename and ', '}line {len(lines)}, column {len(lines[-1]) + 1}"
        shown = (before or after) and f"\n    {before}{after}\n    {' ' * len(before)}^"
        return reworded(self.cause, f"{place}: {self.message}{shown}")


def tokenize(text: str) -> list[str]:
    """The tokens, with typographic signs in their plain spelling. The last one is empty."""
    if len(text) > MAX_CHARACTERS or (len(text) >= MAX_TOKENS and _has_too_many_tokens(text)):
        raise AlgsimpError(f"a program may hold {MAX_TOKENS:,} tokens in {MAX_CHARACTERS:,} characters")
    tokens = _TOKEN.findall(text)
    if text.isascii():
        return tokens
    return [token if _STRING.match(token) else token.translate(_TYPOGRAPHIC) for token in tokens]


def _has_too_many_tokens(text: str) -> bool:
    return _TOKEN.subn("", text, count=MAX_TOKENS + 1)[1] > MAX_TOKENS


def offsets(text: str) -> list[int]:
    """Where each token starts."""
    return [match.start(1) for match in _TOKEN.finditer(text)]


def exponent(token: str) -> int | None:
    """The value of a superscript such as ⁻¹, or None for any other token."""
    if not token or token[-1] not in _RAISED_DIGITS or len(token) > len("⁻³⁰⁸"):
        return None
    return int(unicodedata.normalize("NFKC", token).translate(_TYPOGRAPHIC))


@functools.lru_cache(maxsize=1024)
def literal(token: str) -> LiteralValue:
    """The token's value. Raises LookupError if it is no literal, and ValueError if it is a malformed one."""
    if _STRING.match(token):
        return _string(token)
    if not token.lstrip(".")[:1].isdecimal():
        return _NAMED_LITERALS[token]
    try:
        is_whole = token.replace("_", "").isdecimal() or token[:2].lower() in ("0x", "0o", "0b")
        return int(token, 0) if is_whole else complex(token) if token[-1] in "jJ" else float(token)
    except ValueError:
        hint = "; write * between a number and a name" if token[-1].isalpha() else ""
        hint += ", or j for the imaginary unit" if token[-1] == "i" else ""
        raise ValueError(f"{token[:30]} is not a number that can be read{hint}") from None


def _string(token: str) -> str | bytes:
    if token[0] != "b" and "\\" not in token:
        return token[1:-1]
    try:
        with warnings.catch_warnings(action="ignore"):  # Python keeps an unknown escape, with a warning
            value: str | bytes = ast.literal_eval(token)
    except SyntaxError as error:
        raise ValueError(f"this string cannot be read: {error.msg}") from None
    return value
