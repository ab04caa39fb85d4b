"""Python expressions as text, with what is needed to bracket them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

COMPARISON, OR, XOR, AND, SHIFT, SUM, TERM, MATMUL, PRODUCT, UNARY, POWER, ATOM = range(12)
"""How tightly an expression's outermost operator binds.

Python gives `@` and `*` one level. People do not, so either gets brackets as an operand of the other.
Pickles store these numbers.
"""
_BINDINGS = {
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), COMPARISON),
    "|": OR,
    "^": XOR,
    "&": AND,
    "<<": SHIFT,
    ">>": SHIFT,
    "+": SUM,
    "-": SUM,
    "**": POWER,
    "@": MATMUL,
    **dict.fromkeys(("*", "/", "//", "%"), PRODUCT),
}


def needs_brackets(binding: int, least: int) -> bool:
    """Whether an expression that binds as tightly as `binding` needs brackets where `least` is required."""
    return binding < least or (binding, least) == (PRODUCT, MATMUL)


class Phrase(NamedTuple):
    """An expression's text, and how tightly its outermost operator binds."""

    text: str
    binding: int = ATOM
    is_number: bool = False

    def at_least(self, binding: int) -> str:
        """The text, in brackets if it binds more loosely than `binding`."""
        return f"({self.text})" if needs_brackets(self.binding, binding) else self.text


class Infix(NamedTuple):
    """How a binary operator is laid out."""

    left: int
    """The least binding that its left operand may have without brackets."""
    sign: str
    right: int
    binding: int


INFIXES = {
    symbol: Infix(
        binding + (binding in (COMPARISON, POWER)),
        symbol if symbol in ("*", "/", "**") else f" {symbol} ",
        UNARY if binding in (MATMUL, POWER) else binding + 1,
        binding,
    )
    for symbol, binding in _BINDINGS.items()
}


def infix(left: Phrase, symbol: str, right: Phrase) -> Phrase:
    layout = INFIXES[symbol]
    is_fraction = left.is_number and layout.binding == PRODUCT and "/" in left.text  # (1/3)*x, not 1/3*x
    first = left.at_least(layout.left + is_fraction)
    return Phrase(f"{first}{layout.sign}{right.at_least(layout.right)}", layout.binding)


def tuple_text(items: Sequence[object]) -> str:
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"


def nested_lists(items: Sequence[str], shape: Sequence[int]) -> str:
    """The items in lists of lists, the last axis innermost. With no axes, they have only commas between."""
    for extent in reversed(shape):
        items = [f"[{', '.join(items[k : k + extent])}]" for k in range(0, len(items), extent)]
    return ", ".join(items)


def string_text(string: str) -> str:
    """A Python literal, in double quotes where that needs no escape."""
    literal = repr(string)
    return literal if '"' in string else f'"{literal[1:-1]}"'


def in_reading_order(symbol: str, operands: Sequence[Phrase]) -> list[Phrase]:
    """Commutative operands as people write them: coefficients first, constants last, chains unbracketed."""
    binding = _BINDINGS.get(symbol)

    def place(operand: Phrase) -> tuple[bool | str, ...]:
        text, is_number, is_name = operand.text, operand.is_number, operand.text.isidentifier()
        ends_chain = operand.binding != binding
        if symbol == "*":
            return not is_number, text[0] != "-", ends_chain, not is_name, text[0] == "(", text
        return ends_chain, symbol == "+" and text[0] != "-", is_number, is_name, text

    return sorted(operands, key=place)
