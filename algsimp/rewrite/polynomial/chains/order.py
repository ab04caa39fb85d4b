"""The order in which operands of different shapes combine, and what a term then costs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable

from algsimp.ir.node import FLOAT64, constant, make, variable
from algsimp.ir.operators import OPERATORS
from algsimp.ir.shapes import UNKNOWN, Shape, broadcast, nominal_size
from algsimp.rewrite.cost import CostModel
from algsimp.rewrite.polynomial.chains.terms import Term

Merges = tuple[tuple[Shape, Shape], ...]
_MOST_EXHAUSTIVE = 6
"""With more shapes, trying every order takes too long, and the smallest pair goes first."""
_DIVISION, _POWER = OPERATORS["divide"].cost, OPERATORS["power"].cost
_X = variable("x", FLOAT64, UNKNOWN)
_SQUARE, _CUBE = make("square", (_X,)), make("power", (_X, constant(3, FLOAT64)))
_TIMES_SQUARE = make("multiply", (_X, _SQUARE))


@functools.lru_cache(maxsize=4096)
def merge_order(cells: frozenset[Shape]) -> tuple[int, Merges]:
    """The cheapest way to bring one operand of each shape together: its cost, and its pairs in order.

    A pair's result has their broadcast shape, and joins any other operand of that shape.
    """
    merges: list[tuple[Shape, Shape]] = []
    spent = 0
    while len(cells) > 1:
        pairs = sorted(itertools.combinations(sorted(cells, key=_smallest_first), 2), key=_merged_size)
        if len(cells) <= _MOST_EXHAUSTIVE:
            steps = [(*_merged(cells, pair), pair) for pair in pairs]
            price, cells, pair = min(steps, key=lambda step: step[0] + merge_order(step[1])[0])
        else:
            price, cells, pair = *_merged(cells, pairs[0]), pairs[0]
        spent += price
        merges.append(pair)
    return spent, tuple(merges)


def _smallest_first(cell: Shape) -> tuple[int, int, str]:
    return nominal_size(cell), len(cell), repr(cell)


def _merged_size(pair: tuple[Shape, Shape]) -> int:
    return nominal_size(broadcast(*pair))


def _merged(cells: frozenset[Shape], pair: tuple[Shape, Shape]) -> tuple[int, frozenset[Shape]]:
    rest, union = cells - set(pair), broadcast(*pair)
    return nominal_size(union) * (1 + (union in rest)), rest | {union}


def chain_cost(cells: Iterable[Shape]) -> int:
    """The cost of adding or multiplying operands of these shapes."""
    seen: set[Shape] = set()
    cost = 0
    for cell in cells:
        if cell in seen:
            cost += nominal_size(cell)
        seen.add(cell)
    return cost if len(seen) < 2 else cost + merge_order(frozenset(seen))[0]


def term_cost(term: Term) -> float:
    """The estimated cost of a term's products and powers, without its atoms' own cost or any sharing."""
    return _term_cost(abs(term.coefficient) != 1, tuple([(atom.cell, e) for atom, e in term.powers]))


@functools.lru_cache(maxsize=8192)
def _term_cost(scaled: bool, factors: tuple[tuple[Shape, float], ...]) -> float:
    cost: float = chain_cost([cell for cell, _ in factors] + [()] * scaled)
    for cell, exponent in factors:
        whole = int(abs(exponent))
        steps: float = max(whole.bit_length() + whole.bit_count() - 2, 0)
        if exponent % 1:
            steps = _POWER if exponent % 0.5 else steps + _DIVISION + (whole > 0)
        cost += steps * nominal_size(cell)
    alone = len(factors) + scaled == sum(exponent < 0 for _, exponent in factors)
    divided = {cell for cell, exponent in factors if exponent < 0}
    return cost + sum(map(nominal_size, divided)) * (_DIVISION - (not alone))


@functools.lru_cache(maxsize=16)
def powers_are_cheap(price: CostModel) -> bool:
    """Whether a cube costs less as a power than as products, as when a program's length is its cost."""
    return price(_CUBE) < price(_SQUARE) + price(_TIMES_SQUARE)
