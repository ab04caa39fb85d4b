"""One rule, and the grammar of rule files. `rules/README.md` is the guide."""

from __future__ import annotations

import difflib
import functools
import re
import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import BOOL, FLOAT64, INT64, Node, constant, transform, walk
from algsimp.ir.program import Spec
from algsimp.read.text.reader import read_text
from algsimp.rewrite.rulebook.fold import canonical
from algsimp.rewrite.rulebook.predicates import COMPARISONS, DTYPE_PROPERTIES, PROPERTIES, Predicate

TIERS = ("exact", "real", "partial")
BOOLEAN_VARIABLES = ("p", "q")
MAX_PATTERN = 40
_LINE = re.compile(r"(?P<tier>\w+)\s+(?P<name>\w+)\s*:(?P<left>.*?)(?P<arrow><->|->)(?P<rest>.*)")
_HUGE = re.compile(r"\bhuge\b")
_PROPERTY = re.compile(r"(?P<name>\w+)\((?P<subject>.*)\)")
_COMPARISON = re.compile(
    rf"(?P<subject>.*?)(?P<name>{'|'.join(sorted(COMPARISONS)[::-1])})(?P<bound>[^<>=]*)"
)


class Condition(NamedTuple):
    predicate: Predicate
    subject: Node
    """A part of the left side."""


@dataclass(frozen=True, eq=False)
class Rule:
    """Patterns are nodes whose inputs are variables. Their float64 (or int64) stands for any dtype."""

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
    def reads_differences(self) -> bool:
        """Whether it may match a protected sum: it cannot split one, or makes it vanish."""
        left, right = (
            [n for n in walk([side]) if n.op in ("add", "subtract")] for side in (self.left, self.right)
        )
        return self.tier == "exact" or not right or left == [self.left]


def parse_rules(text: str, filename: str = "<rules>", family: str = "user") -> list[Rule]:
    """A rule written with `<->` comes back twice, once in each direction."""
    rules: list[Rule] = []
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        if line := line.partition("#")[0].strip():
            place = f"{filename}:{number}"
            try:
                rules += _parse_line(line, family, place)
            except AlgsimpError as error:
                raise AlgsimpError(f"{place}: {error}") from None
    return rules


def _parse_line(line: str, family: str, place: str) -> list[Rule]:
    if not (parts := _LINE.fullmatch(line)):
        raise AlgsimpError(f"expected 'TIER NAME: LEFT -> RIGHT [if CONDITIONS]', not {line!r}")
    if parts["tier"] not in TIERS:
        raise AlgsimpError(f"unknown tier {parts['tier']!r}; use one of {', '.join(TIERS)}")
    right_text, *clauses = re.split(r"\b(if|unless)\b", parts["rest"])
    written = list(zip(clauses[::2], clauses[1::2], strict=True))
    required = [c.strip() for word, group in written if word == "if" for c in re.split(r"\band\b", group)]
    excepted = [c for word, group in written if word == "unless" for c in re.split(r"\bor\b", group)]
    choosers = [c for c in required if c.partition("(")[0] in DTYPE_PROPERTIES]
    kinds = min((DTYPE_PROPERTIES[c.partition("(")[0]] for c in choosers), key=len, default="f")
    sides = _alike(_pattern(parts["left"], kinds), _pattern(right_text, kinds))
    rules = []
    for left, right in (sides, sides[::-1])[: 1 + (parts["arrow"] == "<->")]:
        _check_sides(left, right)
        conditions = tuple(_condition(c, left, kinds) for c in required if c not in choosers)
        exceptions = tuple(
            tuple(_condition(c.strip(), left, kinds) for c in re.split(r"\band\b", group))
            for group in excepted
        )
        rules.append(
            Rule(
                parts["name"], parts["tier"], left, right, conditions, exceptions, kinds, family, line, place
            )
        )
    return rules


def _pattern(text: str, kinds: str) -> Node:
    number = Spec(None, FLOAT64 if "f" in kinds else INT64)
    names = (
        read_text(_HUGE.sub(repr(sys.float_info.max), text).strip(), _variables(text, number)).outputs
        if text.strip()
        else ()
    )
    if len(names) != 1:
        raise AlgsimpError("each side of a rule is one expression")
    order = walk(names)
    if len(order) > MAX_PATTERN:
        raise AlgsimpError(f"a side of a rule may have at most {MAX_PATTERN} parts")
    for node in order:
        if node.operator.kind in ("layout", "contraction") or (node.op == "constant" and node.shape):
            raise AlgsimpError(f"{node.op} cannot stand in a rule: use elementwise operators and reductions")
        if node.attr("axis") is not None:
            raise AlgsimpError(f"{node.op} takes no axis in a rule, where it stands for any axes")
        if node.args and node.dtype not in (number.dtype, BOOL):
            raise AlgsimpError(f"{node.op} gives {node.dtype} here, but a rule holds one dtype and bool")
    return transform(names, lambda node, args: canonical(node.with_args(args)))[0]


def _variables(text: str, number: Spec) -> dict[str, Spec]:
    names = re.findall(r"(?<![\w.])([^\W\d]\w*)(?!\w|\s*[(.]|=[^=])", text)
    built_in = ("huge", "pi", "inf", "nan", "True", "False", "float64", "int64", "bool")
    return {
        name: Spec(None, BOOL) if name in BOOLEAN_VARIABLES else number
        for name in names
        if name not in built_in
    }


@np.errstate(invalid="ignore")
def _alike(left: Node, right: Node) -> tuple[Node, Node]:
    """A bare literal takes the other side's dtype."""
    if right.number is not None and left.dtype != BOOL != right.dtype:
        right = constant(right.value.astype(left.dtype))
    if left.dtype != right.dtype:
        raise AlgsimpError(f"the left side is {left.dtype} and the right side is {right.dtype}")
    return left, right


def _check_sides(left: Node, right: Node) -> None:
    if not left.args:
        raise AlgsimpError("the side that a rule matches must apply an operator")
    bound, needed = walk([left]), walk([right])
    for node in needed:
        if node.op == "input" and node not in bound:
            raise AlgsimpError(f"the variable {node.name} is unbound: it is not on the side that is matched")
    reduces = [any(node.operator.kind == "reduction" for node in side) for side in (bound, needed)]
    if reduces[1] and not reduces[0]:
        raise AlgsimpError("a reduction takes its axes from one on the side that is matched")
    if all(node.dtype == BOOL for node in bound) and any(node.dtype != BOOL for node in needed):
        raise AlgsimpError("the side that is matched has no number to take a dtype from")


def _condition(clause: str, left: Node, kinds: str) -> Condition:
    if comparison := _COMPARISON.fullmatch(clause):
        subject, bound = _pattern(comparison["subject"], kinds), _pattern(comparison["bound"], kinds).number
        if bound is None:
            raise AlgsimpError(f"the condition {clause!r} must compare with a number")
        of_magnitude = subject.op == "absolute" and comparison["name"] != "!="
        predicate = Predicate(comparison["name"], float(bound), of_magnitude)
        subject = subject.args[0] if of_magnitude else subject
    elif (call := _PROPERTY.fullmatch(clause)) and call["name"] in PROPERTIES:
        predicate, subject = Predicate(call["name"]), _pattern(call["subject"], kinds)
    else:
        known = [*PROPERTIES, *DTYPE_PROPERTIES]
        near = difflib.get_close_matches(clause.partition("(")[0], known, 1) or known
        raise AlgsimpError(
            f"unknown condition {clause!r}; use a comparison with a number, or {', '.join(near)}"
        )
    if subject not in walk([left]):
        raise AlgsimpError(f"the condition {clause!r} is not about a part of the side that is matched")
    return Condition(predicate, subject)
