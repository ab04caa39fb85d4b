"""The closed vocabulary of rule conditions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from algsimp.analysis.domain import Domain
from algsimp.analysis.facts import Facts, FactTable, is_max_shifted, limits
from algsimp.ir.node import BOOL, Node, constant, make

_HEADROOM = 4
"""A value must be this many times smaller than the largest float, so that a few of them can be added."""
_EXACT_OCTAVES = 52
"""Facts are floats, so they round the integers beyond this power of two."""
_MOST_PARTS = 256
"""The parts of a sum of 128 exponentials. Counted as a tree, a shared sum could have exponentially many."""
_HARMLESS_SCALE = 16
"""Clause 1 allows an error of this many subnormal steps, with as much to spare."""


def hides_underflow(factor: Node) -> bool:
    """Whether it is a constant so small that the digits which its cofactor loses by underflow stay lost."""
    return 0 < abs(factor.number or 0) <= _HARMLESS_SCALE


def keeps_overflow(factor: Node) -> bool:
    """Whether it is a constant so large that its product overflows wherever the cofactor does."""
    return abs(factor.number or 0) >= 1


def _root_of_max(node: Node) -> float:
    """A magnitude whose square is well within range. Zero for a dtype that is no float."""
    return math.sqrt(limits(node.dtype).max) / (2 * _HEADROOM) if node.dtype.kind == "f" else 0.0


def _is_power_of_two(node: Node, facts: Facts) -> bool:
    """Whether it is a constant power of two. For floats, its reciprocal must be a normal number too."""
    if node.number is None or not 0 < facts.least < math.inf:
        return False
    most = limits(node.dtype).octaves if node.dtype.kind == "f" else _EXACT_OCTAVES
    return math.frexp(facts.least)[0] == 0.5 and abs(math.log2(facts.least)) <= most


def _is_usual(node: Node, facts: Facts) -> bool:
    """Whether it cannot overflow for inputs of usual magnitude."""
    if node.dtype.kind in "biu":
        return True
    _, _, top, octaves = limits(node.dtype)
    return facts.above < octaves or (node.dtype.kind == "f" and facts.greatest < top / _HEADROOM)


def _is_in_range(node: Node, facts: Facts) -> bool:
    """Whether it can neither overflow nor underflow for inputs of usual magnitude."""
    return _is_usual(node, facts) and (node.dtype.kind in "biu" or facts.below < limits(node.dtype).octaves)


def _is_multiple(facts: Facts, step: int) -> bool:
    return facts.low == facts.high and facts.low % step == 0


def _is_exponential(node: Node) -> bool:
    """Whether it is a sum of exponentials with positive constant weights."""
    parts = [node]
    for part in parts:  # grows as it goes
        if part.op == "add" or (part.op == "multiply" and any(arg.number for arg in part.args)):
            parts += part.args
        elif len(parts) > _MOST_PARTS or not (part.op == "exp" or (part.number or 0) > 0):
            return False
    return True


PROPERTIES: dict[str, Callable[[Node, Facts], bool]] = {
    "finite": lambda node, facts: facts.finite,
    "constant": lambda node, facts: node.op == "constant",
    "leaf": lambda node, facts: not node.args,
    "scalar": lambda node, facts: not node.shape,
    "power_of_two": _is_power_of_two,
    "bounded": lambda node, facts: facts.greatest < _root_of_max(node),
    "sizable": lambda node, facts: facts.least * _root_of_max(node) > 1,
    "moderate": lambda node, facts: facts.greatest < math.log(_root_of_max(node) or 1),
    "usual": _is_usual,
    "in_range": _is_in_range,
    "whole": lambda node, facts: _is_multiple(facts, 1),
    "even": lambda node, facts: _is_multiple(facts, 2),
    "smaller": lambda node, facts: True,
    "computed": lambda node, facts: True,
    "shifted": lambda node, facts: is_max_shifted(node),
    "exponential": lambda node, facts: _is_exponential(node),
}
RANGE_PROPERTIES = ("usual", "in_range", "bounded", "sizable", "moderate")
"""The properties that only keep intermediates in range, which `fast` mode takes for granted."""
CONSTANT_PROPERTIES = ("constant", "power_of_two")
"""The properties that only a constant can have."""
PROFIT_PROPERTIES = ("smaller", "computed")
"""The properties that say where a rule pays, not where it is true.

The code that applies the rule tests them.
"""
DTYPE_PROPERTIES = {"integer": "iu", "number": "iuf"}
"""The properties that choose a rule's dtype kinds, which are otherwise the floats."""

TYPE_PROPERTIES = ("complex", "narrow", "vector")
"""The properties that give a variable its type in the pattern."""
_MEANINGFUL_FOR_COMPLEX = ("constant", "leaf", "scalar", "usual", "in_range")

COMPARISONS = {">": "greater", ">=": "greater_equal", "<": "less", "<=": "less_equal", "!=": "not_equal"}
_OPPOSITES = {">": "<=", ">=": "<", "<": ">=", "<=": ">"}
_ABOVE, _BELOW = {">": operator.gt, ">=": operator.ge}, {"<": operator.lt, "<=": operator.le}


class Predicate(NamedTuple):
    """A property such as `finite`, or a comparison of a value (or of its magnitude) with `bound`."""

    name: str
    bound: float = 0.0
    of_magnitude: bool = False

    def test(self) -> Callable[[Node, Facts], bool]:
        """A function that says whether the facts prove it. Unknown means false."""
        return _test(self)

    def holds(self, node: Node, facts: FactTable) -> bool:
        """Whether the facts prove it of the node."""
        if node.dtype.kind == "c" and self.name not in _MEANINGFUL_FOR_COMPLEX:
            return False
        if self == TRUE and node.op in COMPARISONS.values():
            return is_always_true(node, facts)
        return _test(self)(node, facts[node])

    def is_implied(self, node: Node, domain: Domain) -> bool:
        """Whether it holds wherever the program's result is finite."""
        if node.is_complex or (self.bound and not domain.has_edges):
            return False
        return domain.is_nonzero(node) if self == NON_ZERO else self.holds(node, domain.facts)

    def is_refuted(self, node: Node, facts: FactTable) -> bool:
        """Whether it is an ordering that no value of the node meets."""
        name = _OPPOSITES.get(self.name)
        return name is not None and self._replace(name=name).holds(node, facts)

    @property
    def assumable(self) -> bool:
        """Whether a guard can check it."""
        return self.name == "finite" or self.name in COMPARISONS

    def as_node(self, subject: Node) -> Node:
        """The boolean node by which a guard checks it."""
        if self.name == "finite":
            return make("isfinite", (subject,))
        if self == TRUE and subject.dtype == BOOL:
            return subject
        if self.of_magnitude:
            subject = make("absolute", (subject,))
        return make(COMPARISONS[self.name], (subject, constant(self.bound, subject.dtype)))


FINITE, NON_ZERO, NOT_NEGATIVE = Predicate("finite"), Predicate("!="), Predicate(">=")
POSITIVE, IN_RANGE, USUAL = Predicate(">"), Predicate("in_range"), Predicate("usual")
TRUE = Predicate(">")
"""The predicate that a boolean is true.

A condition between two values is this predicate, with their comparison as its subject.
"""


@functools.lru_cache(maxsize=1024)
def _test(predicate: Predicate) -> Callable[[Node, Facts], bool]:
    name, bound, of_magnitude = predicate
    if name in PROPERTIES:
        return PROPERTIES[name]
    if name == "!=":
        return lambda node, facts: not facts.low <= bound <= facts.high
    compare = _ABOVE.get(name) or _BELOW[name]
    end = ("least", "greatest") if of_magnitude else ("low", "high")
    read = operator.attrgetter(end[name in _BELOW])
    return lambda node, facts: compare(read(facts), bound)


def is_always_true(comparison: Node, facts: FactTable) -> bool:
    """Whether the ranges of a comparison's operands lie apart, in its order, and neither can be NaN."""
    first, second = (facts[arg] for arg in comparison.args)
    if first.nan or second.nan:
        return False
    if comparison.op == "not_equal":
        return first.high < second.low or second.high < first.low
    small, large = (first, second) if comparison.op.startswith("less") else (second, first)
    return small.high <= large.low if comparison.op.endswith("equal") else small.high < large.low
