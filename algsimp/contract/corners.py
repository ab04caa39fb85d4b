"""Checks a candidate where NumPy is finite only because a value underflowed, saturated or met a pole.

`erf(log(exp(y)*z))` is -1 for y = -1000 and a negative z, since the product is -0.0. Such places need two
extreme inputs at once, which random probes seldom have. So these probes hold every pair of extremes.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from algsimp.analysis.facts import USUAL_MAGNITUDE, Facts, limits
from algsimp.contract.probes import POINTS, Probes, usual_part
from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Array, DType, Node, real_dtype

_LEVELS = 17
"""How many values an input takes. The count is prime, so any two of so many inputs meet in every pair."""
_PLACES = np.arange(_LEVELS**2)
_NARROW_MAGNITUDE = 1000.0
"""The extreme of integers and float16. Its square is beyond the range of float16."""
_SATURATING_AND_VANISHING = {2: (9, 20), 4: (20, 150), 8: (40, 1000)}
"""By item size: where `exp(-x)` is absorbed by 1, and where it underflows although its root would not."""


@functools.lru_cache(maxsize=256)
def _column(place: int, dtype: DType, low: float, high: float, literal: float) -> Array:
    """The points of the input with this place among the inputs. One of its values cancels `literal`."""
    size = dtype.itemsize if dtype.kind == "f" else 0
    huge = USUAL_MAGNITUDE.get(size, _NARROW_MAGNITUDE)
    saturating, vanishing = _SATURATING_AND_VANISHING.get(size, (2, 3))
    signed = np.array([0, 1 / huge, 0.7, 1, saturating, vanishing, huge])
    gap = limits(dtype).eps if size else 3
    levels = np.array([*signed, *-signed, 1 + gap, 1 - gap, -literal])
    if size != 2:
        low, high = usual_part(low, high, dtype)
    return np.asarray(levels.clip(low, high)[(_PLACES // _LEVELS + place * _PLACES) % _LEVELS].astype(dtype))


class Corners(Probes):
    """Probes at which inputs are zero, tiny, huge or ordinary, with either sign, in every pairing."""

    def __init__(self, leaves: Mapping[Node, Facts], order: Sequence[Node]) -> None:
        # The smallest literal is the guard term, if there is one.
        literal = min((abs(node.number) for node in order if node.number), default=2.0)
        self.chosen = _PLACES % POINTS
        self._inputs = {}
        for place, (leaf, facts) in enumerate(leaves.items()):
            part = real_dtype(leaf.dtype)
            self._inputs[leaf] = _column(place, part, facts.low, facts.high, literal).astype(leaf.dtype)
            if leaf.dtype.kind == "c":
                imag = _column(place + len(leaves), part, facts.low, facts.high, literal)
                real = self._inputs[leaf].real  # one of its zeros stands for the complex zero
                self._inputs[leaf].imag = np.where((real == 0) & ~np.signbit(real), 0, imag)
        self._values = dict(self._inputs)
        self._counted: Array = np.ones(len(_PLACES), bool)

    def is_spoiled(self, written: Node, candidate: Node) -> bool:
        """Whether the candidate is NaN, or on the other side of a pole, where `written` is finite."""
        want, have = self._value(written), self._value(candidate)
        is_mirrored = written.dtype.kind == "f" and (have == -want) & (abs(want) >= 1)  # as tanh(1/-0.0)
        return bool(((np.isnan(have) | is_mirrored) & np.isfinite(want) & self._counted).any())

    def evaluate(self, node: Node, operands: list[Array]) -> Array:
        if node.op == "power" and node.dtype.kind == "f" and node.args[1].args:
            # A computed exponent is whole here only by absorption, and rewrites of it state `base > 0`.
            self._counted = self._counted & ~(operands[0] < 0)
        return super().evaluate(node, operands)

    def _value(self, root: Node) -> Array:
        def visit(node: Node, operands: list[Array]) -> Array:
            return self.evaluate(node, operands) if operands else self.leaf(node)

        return evaluate_nodes([root], visit, self._values, keep=True)[root]
