"""One rule, and what follows from its form."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from algsimp.analysis.sums import SUMS
from algsimp.ir import shapes
from algsimp.ir.node import NOT_ELEMENTWISE, Node, bits_of, has_any, transform, walk
from algsimp.ir.ops.record import REALS
from algsimp.rewrite.rulebook.fold import canonical
from algsimp.rewrite.rulebook.predicates import CONSTANT_PROPERTIES, Predicate

TIERS = ("exact", "real", "partial")
MOST_OPERANDS = 3
"""An e-node has this many places for operands."""
ALGEBRAIC = frozenset(("add", "subtract", "multiply", "divide", "negative", "square", "power", "reciprocal"))
"""The operators that have more than one spelling."""
NARROW = np.dtype(np.float32)
"""In a pattern, any float dtype that is narrower than the rule's."""
_REPEATS = "repeats"
_TELLING_LITERALS = (0, 1, 2)
"""The literals that most rules hang on. Every numeric dtype holds them exactly."""

Feature = str | complex


def top_features(node: Node) -> set[Feature]:
    """What lies within two levels under a node or a pattern: enough to rule out most matches at once.

    That is the operators on the second level, small literals, and whether some node occurs twice.
    """
    parts: list[Node] = [*node.args]
    features: set[Feature] = set()
    for arg in node.args:
        for inner in arg.args:
            parts.append(inner)
            features.add(inner.op)
    for part in parts:
        if part.number is not None and part.number in _TELLING_LITERALS:
            features.add(part.number)
    if len(set(parts)) < len(parts):
        features.add(_REPEATS)
    return features


class Condition(NamedTuple):
    """A predicate, and the expression that must meet it."""

    predicate: Predicate
    subject: Node
    """An expression in the variables of the left side."""


@dataclass(frozen=True, eq=False)
class Rule:
    """A rewrite from the pattern `left` to the pattern `right`.

    Patterns are nodes whose inputs are variables. Their float64 (or int64) stands for any dtype.
    """

    name: str
    tier: str
    left: Node
    right: Node
    conditions: tuple[Condition, ...]
    exceptions: tuple[tuple[Condition, ...], ...]
    """From `unless`: the rule does not apply where all the conditions of one group are proved."""
    kinds: str
    """The dtype kinds that it applies to."""
    family: str
    text: str
    place: str

    @functools.cached_property
    def left_parts(self) -> list[Node]:
        """The nodes of the left side, operands first."""
        return walk([self.left])

    @functools.cached_property
    def functions(self) -> frozenset[str]:
        """Operators that a program must have for the rule to match, though not all of them.

        A shipped rule knows these before it has read its left side.
        """
        return frozenset(part.op for part in self.left_parts if part.args) - ALGEBRAIC

    @functools.cached_property
    def function_bits(self) -> int:
        return bits_of(self.functions)

    @functools.cached_property
    def features(self) -> set[Feature]:
        """What a matching node must have among its `top_features`."""
        below = [inner for arg in self.left.args for inner in arg.args]
        return top_features(self.left) - {"input"} | ({"constant"} if self.constants & {*below} else set())

    @functools.cached_property
    def parts(self) -> list[Node]:
        """The nodes of both sides and of the conditions' subjects, operands first."""
        return walk([self.left, self.right, *(subject for _, subject in self.conditions)])

    @functools.cached_property
    def constants(self) -> frozenset[Node]:
        """The variables that can only match a constant."""
        return frozenset(s for p, s in self.conditions if p.name in CONSTANT_PROPERTIES and s.op == "input")

    @functools.cached_property
    def splits(self) -> frozenset[Node]:
        """The sums of the left side that it may regroup or expand, and which cannot match a protected one.

        The others vanish, or come back whole, or are the whole side and its only sum that changes.
        """
        kept = _sums(self.right)
        changed = [part for operands, part in _sums(self.left).items() if operands not in kept]
        is_harmless = self.tier == "exact" or not self.makes_sums or changed == [self.left]
        return frozenset(() if is_harmless else changed)

    @functools.cached_property
    def makes_sums(self) -> bool:
        """Whether its right side has a sum that its left side lacks."""
        return not _sums(self.right).keys() <= _sums(self.left).keys()

    @functools.cached_property
    def makes_poles(self) -> bool:
        """Whether its right side brings in an operation with a pole, or with an edge to its domain."""
        operators = [part.operator for part in walk([self.right]) if part not in self.left_parts]
        return any(op.name == "power" or op.divisor is not None or op.domain != REALS for op in operators)

    @functools.cached_property
    def is_tensor(self) -> bool:
        """Whether it speaks of axes. Its variables then have ranks, and its operators attributes."""
        return speaks_of_axes([self.left, self.right, *(subject for _, subject in self.conditions)])

    @property
    def is_idle(self) -> bool:
        """Whether its sides are one term, as in `x + y -> y + x`, so that it can never add anything."""
        return self.left is self.right

    @functools.cached_property
    def only_respells(self) -> bool:
        """Whether its right side is another spelling of its left, as in `x - y -> x + -y`."""
        return canonical_pattern(self.right) is self.left

    @functools.cached_property
    def commutes(self) -> bool:
        """Whether it only swaps two operands."""
        return self.right.op == self.left.op and self.right.args == self.left.args[::-1]

    @functools.cached_property
    def removes(self) -> int:
        """How many operations fewer its right side has than its left."""
        left, right = (sum(bool(part.args) for part in walk([side])) for side in (self.left, self.right))
        return left - right

    @functools.cached_property
    def gain(self) -> float:
        """The cost per element of the left side less that of the right, without what folds."""

        def cost(side: Node) -> float:
            varying: set[Node] = set()
            for node in walk([side]):
                if (node.op == "input" and node not in self.constants) or not varying.isdisjoint(node.args):
                    varying.add(node)
            return sum(node.operator.cost for node in varying)

        return cost(self.left) - cost(self.right)


def _sums(side: Node) -> dict[tuple[str, frozenset[Node]], Node]:
    """The sums in a pattern, keyed by operator and unordered operands: `y - x` cancels as `x - y` does."""
    return {(part.op, frozenset(part.args)): part for part in walk([side]) if part.op in SUMS}


@functools.lru_cache(maxsize=1024)
def canonical_pattern(pattern: Node) -> Node:
    """The pattern with each part in its standard spelling."""
    return transform([pattern], lambda node, args: canonical(node.with_args(args)))[0]


def speaks_of_axes(patterns: Sequence[Node]) -> bool:
    """Whether they hold an operator that needs its operands' ranks."""
    return has_any(patterns, NOT_ELEMENTWISE) and any(
        node.attr("axis") is not None or node.operator.kind not in ("leaf", "elementwise", "reduction")
        for node in walk(patterns)
    )


def reduces_any_axes(part: Node) -> bool:
    """Whether it is a reduction in a rule without ranks, where it stands for one over any axes."""
    return part.operator.kind == "reduction" and not shapes.has_rank(part.args[0].shape)
