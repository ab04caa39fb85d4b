"""Splits the exponential of a sum over different axes, so that its factors can be summed one by one."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from algsimp.analysis.facts import FactTable, is_max_shifted, limits
from algsimp.analysis.indices import signature
from algsimp.analysis.sums import SUMS
from algsimp.ir import build, shapes
from algsimp.ir.node import Node, make, substitute, transform, walk
from algsimp.rewrite.tensor.timing import TimeModel

_LEAST_SAVING = 4
"""The factors together must have this many times fewer elements than their product."""


class _Split(NamedTuple):
    """A value as a sum of parts that vary along different axes."""

    parts: tuple[Node, ...]
    same_sign: bool = True
    """The parts are all at least 0, or all at most 0."""
    conditions: tuple[Node, ...] = ()
    """What must hold so that no part is 0/0 or 0*inf where the whole is -inf."""


class Separator:
    """Rewrites `exp(a + b)` as `exp(a)*exp(b)` where `a` and `b` vary along different axes.

    It does so only where no factor can overflow alone: the parts have one sign, or ranges bound them.
    """

    def __init__(self, facts: FactTable, timing: TimeModel, *, may_assume: bool) -> None:
        self._facts, self._timing, self._may_assume = facts, timing, may_assume
        self._splits: dict[Node, _Split] = {}
        self.conditions: list[Node] = []

    def run(self, outputs: Sequence[Node], frozen: Container[Node]) -> tuple[Node, ...]:
        def visit(node: Node, args: tuple[Node, ...]) -> Node:
            new = node.with_args(args)
            if node in frozen or len(node.shape) < 2 or node.dtype.char not in "fd":
                return new
            if new.op in ("exp", "exp2"):
                return self._separated(new)
            if new.op in (*SUMS, "negative", "multiply", "divide") and not new.attrs and signature(new):
                self._split(new)
            return new

        return transform(outputs, visit)

    def _split(self, node: Node) -> None:
        """Records the node as a sum of parts, if these are much smaller than it."""
        if node.op not in SUMS and self._splits.keys().isdisjoint(node.args):
            return
        splits = [self._splits.get(arg, _Split((arg,))) for arg in node.args]
        if node.op in SUMS:
            first, second = splits
            a, b = (self._facts[arg] for arg in node.args)
            b = b.negated() if node.op == "subtract" else b
            agree = min(a.low, b.low) >= 0 or max(a.high, b.high) <= 0
            parts = list(first.parts)
            for part in second.parts:
                _add_to(parts, make("negative", (part,)) if node.op == "subtract" else part)
            split = _Split(
                tuple(parts),
                agree and first.same_sign and second.same_sign,
                first.conditions + second.conditions,
            )
        else:
            at = int(node.op == "multiply" and len(splits[0].parts) < 2)
            parts = [
                node.with_args((*node.args[:at], part, *node.args[at + 1 :])) for part in splits[at].parts
            ]
            split = _Split(
                tuple(parts), splits[at].same_sign, splits[at].conditions + self._scale_conditions(node, at)
            )
        size = self._timing.size
        elements = sum(size(x.shape) for x in split.parts)
        if len(split.parts) > 1 and _LEAST_SAVING * elements <= size(node.shape):
            self._splits[node] = split

    def _scale_conditions(self, node: Node, at: int) -> tuple[Node, ...]:
        """What must hold for the node to scale each part of its operand `at` separately."""
        if node.op == "negative":
            return ()
        scale = node.args[1 - at]
        if node.op == "divide":
            return () if self._facts[scale].least else (build.apply("not_equal", scale, 0),)
        is_finite = self._facts[scale].greatest < math.inf or not any(
            x.operator.divisor is not None or x.operator.poles or x.operator.singular
            for x in walk([scale])
            if x.args
        )
        return () if is_finite else (build.apply("isfinite", scale),)

    def _separated(self, node: Node) -> Node:
        """The exponential as a product over its exponent's parts, or unchanged if one could overflow."""
        [exponent] = node.args
        is_shifted = is_max_shifted(exponent)
        if (split := self._splits.get(exponent.args[0] if is_shifted else exponent)) is None:
            return node
        reach = sum(self._facts[part].greatest for part in split.parts)
        if not (split.same_sign or reach <= limits(node.dtype).octaves * math.log(2)):
            return node
        if split.conditions and not self._may_assume:
            return node
        if not (parts := _shifted(exponent, split.parts) if is_shifted else split.parts):
            return node
        self.conditions += split.conditions
        factors = [make(node.op, (part,)) for part in parts]
        return functools.reduce(lambda a, b: make("multiply", (a, b)), factors)


def maximum_of(shifted: Node) -> Node:
    """The maximum that a max-shifted value subtracts, without the `clip` that may keep it finite."""
    shift = shifted.args[1]
    return shift.args[0] if shift.op == "clip" else shift


def _shifted(difference: Node, parts: Sequence[Node]) -> list[Node]:
    """Each part less its own maximum. Empty unless those maxima add up to the one in `difference`."""
    shift, peak, rank = difference.args[1], maximum_of(difference), len(difference.args[0].shape)
    axes = [[k for k in peak.attr("axis", ()) if shapes.padded(x.shape, rank)[k] != 1] for x in parts]
    if peak.op != "max" or sum(map(len, axes)) != len(set().union(*axes)) or not all(axes):
        return []
    peaks = [
        build.reduce("max", x, [k - rank for k in own], keepdims=bool(peak.shape))
        for x, own in zip(parts, axes, strict=True)
    ]
    return [
        difference.with_args((x, substitute([shift], {peak: own})[0]))
        for x, own in zip(parts, peaks, strict=True)
    ]


def _add_to(parts: list[Node], new: Node) -> None:
    """Adds `new` to a part whose axes include its own or are included in them, or else appends it."""
    for k, part in enumerate(parts):
        if shapes.broadcast(part.shape, new.shape) in (
            shapes.padded(x.shape, max(len(part.shape), len(new.shape))) for x in (part, new)
        ):
            parts[k] = make("add", (part, new))
            return
    parts.append(new)
