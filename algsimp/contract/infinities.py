"""Makes a stable form act like the written one where an operand is infinite.

`exp(x)/(exp(x) + exp(y))` is NaN at `x = inf`, and its stable form is 1. Nothing overflowed there, so a call
must give the NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from algsimp.analysis.facts import FactTable
from algsimp.ir import build
from algsimp.ir.interpret import compute, evaluate_nodes
from algsimp.ir.node import Node, make, walk

_TRIED = (-math.inf, -1.5, -0.5, 0.0, 0.5, 1.5, math.inf)
"""Both signs on both sides of 1, at which nothing overflows."""

Choices = tuple[tuple[Node, tuple[float, ...]], ...]
"""The values that each variable of a rule is tried at."""


class Mismatch(NamedTuple):
    """The sides of a rule can differ where `variable` is `infinity`."""

    variable: Node
    infinity: float
    is_nan: bool
    """The left side is then NaN, whatever the other variables are."""


def as_written_at_infinity(
    written: Node, stable: Node, sides: tuple[Node, Node], bound: Mapping[Node, Node], facts: FactTable
) -> Node:
    """`stable`, which a rule with these `sides` made of `written`, with NumPy's value at infinities."""
    pattern = walk(sides)
    if any(part.operator.kind not in ("leaf", "elementwise") for part in pattern):
        return stable  # a shift by the largest element is clipped, so it leaves an infinity in place
    choices = tuple((x, _possible(bound[x], facts)) for x in pattern if x.op == "input")
    for variable, infinity, is_nan in _mismatches(*sides, choices):
        operand = bound[variable]
        if is_nan:  # a comparison would tie the operand to NumPy's own bits, which is slow
            part = build.apply("maximum", operand if infinity > 0 else make("negative", (operand,)), 0)
            stable = make("subtract", (stable, build.apply("multiply", part, 0)))
        else:
            stable = make(
                "where", (build.apply("equal", operand, infinity), make("keep", (written,)), stable)
            )
    return stable


def _possible(operand: Node, facts: FactTable) -> tuple[float, ...]:
    """The trial values that the operand may take.

    Only its sign counts, since other bounds may rest on the inputs being finite.
    """
    if operand.number is not None:
        return (float(operand.number),)
    low, high = facts[operand].low, facts[operand].high
    return tuple(x for x in _TRIED if (x >= 0 or low < 0) and (x <= 0 or high > 0))


@functools.lru_cache(maxsize=256)
@np.errstate(all="ignore")
def _mismatches(left: Node, right: Node, choices: Choices) -> list[Mismatch]:
    """The infinite operand values at which the two sides differ.

    It gives as few as explain every difference, and first those that explain the most.
    """
    grid = dict(zip(dict(choices), np.meshgrid(*dict(choices).values()), strict=True))
    values = evaluate_nodes((left, right), compute, dict(grid))
    want, have = values[left], values[right]
    differs = (want != have) & ~(np.isfinite(want) & np.isfinite(have)) & ~(np.isnan(want) & np.isnan(have))
    places = {(x, infinity): grid[x] == infinity for x in grid for infinity in (math.inf, -math.inf)}
    found = []
    for key in sorted(places, key=lambda key: -(differs & places[key]).sum()):
        if (differs & places[key]).any():
            found.append(Mismatch(*key, bool(np.isnan(want[places[key]]).all())))
            differs = differs & ~places[key]
    return found
