"""The closed vocabulary of rule conditions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from algsimp.analysis.facts import Facts, FactTable, is_max_shifted, limits
from algsimp.ir.node import Node, constant, make


def _root_of_max(node: Node) -> float:
    return math.sqrt(limits(node.dtype).max) / 8 if node.dtype.kind == "f" else 0.0


def _is_power_of_two(node: Node, facts: Facts) -> bool:
    """For floats, one whose reciprocal is a normal number too."""
    if node.number is None or not 0 < facts.least < math.inf:
        return False
    most = limits(node.dtype).octaves if node.dtype.kind == "f" else 52  # facts round larger integers
    return math.frexp(facts.least)[0] == 0.5 and abs(math.log2(facts.least)) <= most


def _is_usual(node: Node, facts: Facts) -> bool:
    if node.dtype.kind != "f":
        return True
    return facts.above < limits(node.dtype).octaves or facts.greatest < limits(node.dtype).max / 4


def _is_exponential(node: Node) -> bool:
    parts = [node]
    for part in parts:  # grows as it goes
        if part.op == "add" or (part.op == "multiply" and any(arg.number for arg in part.args)):
            parts += part.args
        elif len(parts) > 256 or not (part.op == "exp" or (part.number or 0) > 0):
            return False
    return True


PROPERTIES: dict[str, Callable[[Node, Facts], bool]] = {
    "finite": lambda node, facts: facts.finite,
    "constant": lambda node, facts: node.op == "constant",
    "scalar": lambda node, facts: not node.shape,
    "power_of_two": _is_power_of_two,
    "bounded": lambda node, facts: facts.greatest < _root_of_max(node),
    "sizable": lambda node, facts: facts.least * _root_of_max(node) > 1,
    "moderate": lambda node, facts: facts.greatest < math.log(_root_of_max(node) or 1),
    "usual": _is_usual,
    "shifted": lambda node, facts: is_max_shifted(node),
    "exponential": lambda node, facts: _is_exponential(node),
}
RANGE_PROPERTIES = ("usual", "bounded", "sizable", "moderate")
"""They only keep intermediates in range, so `fast` mode takes them for granted."""
STRUCTURAL_PROPERTIES = ("shifted", "exponential")
"""They look at a node's operands as well as its facts."""
DTYPE_PROPERTIES = {"integer": "iu", "number": "iuf"}
"""They choose the dtype kinds that a rule applies to, which are otherwise the floats."""

COMPARISONS = {">": "greater", ">=": "greater_equal", "<": "less", "<=": "less_equal", "!=": "not_equal"}
_ABOVE, _BELOW = {">": operator.gt, ">=": operator.ge}, {"<": operator.lt, "<=": operator.le}


class Predicate(NamedTuple):
    """A property such as `finite`, or a comparison of a value (or of its magnitude) with `bound`."""

    name: str
    bound: float = 0.0
    of_magnitude: bool = False

    def test(self) -> Callable[[Node, Facts], bool]:
        """A function that says whether the facts prove it. Unknown means false."""
        name, bound, of_magnitude = self
        if name in PROPERTIES:
            return PROPERTIES[name]
        if name == "!=":
            return lambda node, facts: not facts.low <= bound <= facts.high
        compare = _ABOVE.get(name) or _BELOW[name]
        end = ("least", "greatest") if of_magnitude else ("low", "high")
        read = operator.attrgetter(end[name in _BELOW])
        return lambda node, facts: compare(read(facts), bound)

    def holds(self, node: Node, facts: FactTable) -> bool:
        return self.test()(node, facts[node])

    @property
    def assumable(self) -> bool:
        """Whether a guard can check it."""
        return self.name == "finite" or self.name in COMPARISONS

    def as_node(self, subject: Node) -> Node:
        if self.name == "finite":
            return make("isfinite", (subject,))
        if self.of_magnitude:
            subject = make("absolute", (subject,))
        return make(COMPARISONS[self.name], (subject, constant(self.bound, subject.dtype)))


FINITE, NON_ZERO, NOT_NEGATIVE = Predicate("finite"), Predicate("!="), Predicate(">=")
