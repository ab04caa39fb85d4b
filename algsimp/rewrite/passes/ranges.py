"""Settles the comparisons and clamps that their operands' ranges decide."""

from __future__ import annotations

from algsimp.analysis.facts import Facts, FactTable
from algsimp.ir.node import BOOL, Node, constant

_LESS = {"less": False, "less_equal": True}
_GREATER = {"greater": False, "greater_equal": True}
"""Each comparison, with whether it holds for equal operands."""
DECIDABLE = frozenset(("maximum", "minimum", "clip", *_LESS, *_GREATER))


def decided(node: Node, facts: FactTable) -> Node:
    """The operand or constant that a comparison or clamp always gives, or else the node itself.

    The result has the same bits, but perhaps a smaller shape.
    """
    op, args = node.op, node.args
    if op in ("maximum", "minimum"):
        return _extreme(op, args[0], args[1], facts) or node
    if op == "clip":
        x, low, high = args
        return x if _extreme("maximum", x, low, facts) is x is _extreme("minimum", x, high, facts) else node
    if op in _LESS or op in _GREATER:
        small, large = (facts[arg] for arg in (args if op in _LESS else args[::-1]))
        or_equal = (_LESS | _GREATER)[op]
        if _is_below(large, small, not or_equal):  # NaN fails too
            return constant(False, BOOL)
        if _is_below(small, large, or_equal) and not (small.nan or large.nan):
            return constant(True, BOOL)
    return node


def _is_below(small: Facts, large: Facts, or_equal: bool) -> bool:
    return small.high <= large.low if or_equal else small.high < large.low


def _extreme(op: str, first: Node, second: Node, facts: FactTable) -> Node | None:
    """The operand that always wins. The other may not be NaN, nor tie with it at a signed zero."""
    for winner, loser in ((first, second), (second, first)):
        small, large = (facts[loser], facts[winner]) if op == "maximum" else (facts[winner], facts[loser])
        if _is_below(small, large, small.high != 0) and not facts[loser].nan:
            return winner
    return None
