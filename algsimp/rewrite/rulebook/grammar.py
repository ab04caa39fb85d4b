"""Reads rule files. `rules/README.md` is the guide."""

from __future__ import annotations

import difflib
import functools
import re
import sys
from collections.abc import Mapping
from typing import NamedTuple

from algsimp.ir import build, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import BOOL, COMPLEX128, FLOAT64, INT64, DType, Node, variable, walk
from algsimp.ir.operators import OPERATORS
from algsimp.ir.program import Spec
from algsimp.read.numpy.products import lower_calls
from algsimp.read.text.definitions import Definition, read_definitions
from algsimp.read.text.reader import Reader, read_text
from algsimp.read.text.syntax import Misread, parse
from algsimp.rewrite.rulebook.predicates import (
    COMPARISONS,
    CONSTANT_PROPERTIES,
    DTYPE_PROPERTIES,
    PROPERTIES,
    TRUE,
    TYPE_PROPERTIES,
    Predicate,
)
from algsimp.rewrite.rulebook.rule import (
    ALGEBRAIC,
    MOST_OPERANDS,
    NARROW,
    TIERS,
    Condition,
    Rule,
    canonical_pattern,
    reduces_any_axes,
    speaks_of_axes,
)

BOOLEAN_VARIABLES = ("p", "q")
MAX_PATTERN = 40
"""The most nodes on one side of a rule. For more, egglog cannot plan the query's joins in useful time."""
EXTENT = "n"
"""Every extent in the patterns of a tensor rule. It stands for any extent, not for one shared extent."""
_MOST_QUOTED = 80
"""The characters of a bad line that a message shows."""

_LINE = re.compile(r"(?P<tier>\w+)\s+(?P<name>\w+)\s*:(?P<left>.*?)(?P<arrow><->|->)(?P<rest>.*)")
_ALSO_COMPLEX = re.compile(r"\balso\s+complex\s*$")
_HUGE = re.compile(r"\bhuge\b")
_NAME = re.compile(r"(?<![\w.])([^\W\d]\w*)(?!\w|\s*\(|=[^=])")
_CALL = re.compile(r"(\w+)\(")
_FUNCTIONS = {
    spelling: name
    for name, operator in OPERATORS.items()
    if name not in ALGEBRAIC
    for spelling in (name, *operator.aliases)
}
_NOT_VARIABLES = frozenset("huge pi inf nan True False None float64 int64 bool np numpy".split())  # noqa: SIM905
_PROPERTY = re.compile(r"(?P<name>\w+)\((?P<subject>.*)\)")
_COMPARISON = re.compile(
    rf"(?P<subject>.*?)(?P<name>{'|'.join(sorted(COMPARISONS)[::-1])})(?P<bound>[^<>=]*)"
)

Defined = Mapping[str, Definition]
_Variable = tuple[str, shapes.Shape | None, DType]


def parse_rules(text: str, filename: str = "<rules>", family: str = "user") -> list[Rule]:
    """The rules in a text. One that is written with `<->` comes back twice, once in each direction."""
    return parse_file(text, filename, family)[0]


def parse_file(text: str, filename: str, family: str) -> tuple[list[Rule], list[str]]:
    """The rules of a rule file, and its `define` lines."""
    rules: list[Rule] = []
    definitions: list[str] = []
    defined: Defined = {}
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        if line := line.partition("#")[0].strip():
            place = f"{filename}:{number}"
            try:
                if line.split()[0] == "define":
                    definitions.append(line)
                    defined = read_definitions(definitions)
                else:
                    rules += parse_line(line, family, place, defined)
            except AlgsimpError as error:
                raise AlgsimpError(f"{place}: {error}") from None
    return rules, definitions


def parse_shipped(text: str, filename: str, family: str) -> list[Rule]:
    """The rules of a shipped file, which is known to be valid.

    Few of its rules will ever match, so each parses the parts of its line only when they are needed.
    """
    rules: list[Rule] = []
    for number, line in enumerate(text.splitlines(), 1):
        line, place = line.partition("#")[0].strip(), f"{filename}:{number}"
        if "<->" in line:
            rules += parse_line(line, family, place, {}, is_shipped=True)
        elif line:
            head, _, left = line.partition("->")[0].partition(":")
            tier, name = head.split()
            rule = object.__new__(_PartlyReadRule)
            vars(rule).update(name=name, tier=tier, family=family, text=line, place=place)
            vars(rule)["functions"] = frozenset(filter(None, map(_FUNCTIONS.get, _CALL.findall(left))))
            rules.append(rule)
    return rules


class _PartlyReadRule(Rule):
    """A shipped rule that parses its sides and conditions on first use."""

    def __getattr__(self, name: str) -> object:
        fields = vars(self)
        if name in ("left", "kinds"):
            parts = _split(self.text)
            reader = _PatternReader(parts.required, {}, is_shipped=True)
            fields["left"] = canonical_pattern(reader.sides(parts.left, parts.left)[0])
            fields["kinds"] = reader.kinds + "c" * parts.also_complex
            if not any(clause.startswith(CONSTANT_PROPERTIES) for clause in parts.required):
                fields["constants"] = frozenset()
        elif name in ("right", "conditions", "exceptions"):
            [whole] = parse_line(self.text, self.family, self.place, {}, is_shipped=True)
            fields.update(right=whole.right, conditions=whole.conditions, exceptions=whole.exceptions)
        else:
            raise AttributeError(name)
        return fields[name]


class _Line(NamedTuple):
    """The texts of a rule's parts."""

    tier: str
    name: str
    left: str
    right: str
    is_two_way: bool
    required: list[str]
    excepted: list[str]
    also_complex: bool


@functools.lru_cache(maxsize=1024)
def _split(line: str) -> _Line:
    body, also_complex = _ALSO_COMPLEX.subn("", line)
    if not (parts := _LINE.fullmatch(body)):
        raise AlgsimpError(
            f"expected 'TIER NAME: LEFT -> RIGHT [if CONDITIONS]', not {line[:_MOST_QUOTED]!r}"
        )
    if parts["tier"] not in TIERS:
        raise AlgsimpError(f"unknown tier {parts['tier']!r}; use one of {', '.join(TIERS)}")
    right_text, *clauses = re.split(r"\b(if|unless)\b", parts["rest"])
    written = list(zip(clauses[::2], clauses[1::2], strict=True))
    required = [c.strip() for word, group in written if word == "if" for c in re.split(r"\band\b", group)]
    excepted = [c for word, group in written if word == "unless" for c in re.split(r"\bor\b", group)]
    tier, name, left, arrow = parts.group("tier", "name", "left", "arrow")
    return _Line(tier, name, left, right_text, arrow == "<->", required, excepted, bool(also_complex))


def parse_line(
    line: str, family: str, place: str, defined: Defined, *, is_shipped: bool = False
) -> list[Rule]:
    """The rule on one line, or its two directions."""
    tier, name, left_text, right_text, is_two_way, required, excepted, also_complex = _split(line)
    reader = _PatternReader(required, defined, is_shipped=is_shipped)
    sides = reader.sides(left_text, right_text)
    kinds = reader.kinds + "c" * also_complex
    if also_complex and any(node.is_complex for node in walk(sides)):
        raise AlgsimpError("a rule that has complex parts of its own cannot say 'also complex'")
    tests = [c for c in required if c.partition("(")[0] not in (*DTYPE_PROPERTIES, *TYPE_PROPERTIES)]
    rules = []
    for as_matched, as_made in (sides, sides[::-1])[: 1 + is_two_way]:
        left = canonical_pattern(as_matched)
        right = as_made if (right := canonical_pattern(as_made)) is left else right
        if not is_shipped:
            _check_sides(left, right)
        conditions = tuple(reader.condition(c, left) for c in tests)
        exceptions = tuple(
            tuple(reader.condition(c.strip(), left) for c in re.split(r"\band\b", group))
            for group in excepted
        )
        rules.append(Rule(name, tier, left, right, conditions, exceptions, kinds, family, line, place))
    return rules


class _PatternReader:
    """Reads the expressions of one rule, whose `if` clauses give its variables their types."""

    def __init__(self, clauses: list[str], defined: Defined, *, is_shipped: bool) -> None:
        self._defined, self._is_shipped = defined, is_shipped
        self._marks = {(c["name"], c["subject"].strip()) for c in map(_PROPERTY.fullmatch, clauses) if c}
        chosen = [DTYPE_PROPERTIES[name] for name, _ in self._marks if name in DTYPE_PROPERTIES]
        self.kinds = min(chosen, key=len, default="f")
        self._number = FLOAT64 if "f" in self.kinds else INT64
        self._narrow = [NARROW for name, _ in self._marks if name == "narrow"]
        self._ranked = False

    def sides(self, left: str, right: str) -> tuple[Node, Node]:
        """The patterns of both sides, as written. Variables get ranks only where the rule needs them."""
        try:
            sides = (first := self._read(left)), first if right is left else self._read(right)
            if not speaks_of_axes(sides):
                return _with_same_dtype(*sides)
        except (AlgsimpError, Misread):
            pass  # it is raised again below, unless ranks were all that it lacked
        self._ranked = True
        sides = _with_same_dtype(self._read(left), self._read(right))
        if any(EXTENT in str(node.attr("shape", "")) for node in walk(sides)):
            raise AlgsimpError("a rule cannot reshape or broadcast to the shape of a variable")
        return sides

    def _variable(self, name: str) -> _Variable:
        is_complex = ("complex", name) in self._marks
        dtype = BOOL if name in BOOLEAN_VARIABLES else COMPLEX128 if is_complex else self._number
        dtype = NARROW if ("narrow", name) in self._marks else dtype
        rank = 0 if ("scalar", name) in self._marks else 1 if ("vector", name) in self._marks else 2
        return name, (EXTENT,) * rank if self._ranked else None, dtype

    def _read(self, text: str) -> Node:
        variables = tuple(map(self._variable, _variable_names(text)))
        if self._is_shipped and not self._ranked and "huge" not in text:
            return _parsed_unchecked(text.strip(), variables)
        pattern = _parsed(text.strip(), variables, self._number, tuple(self._defined.items()))
        order = walk([pattern])
        if len(order) > MAX_PATTERN:
            raise AlgsimpError(f"a side of a rule may have at most {MAX_PATTERN} parts")
        for node in order:
            if node.op == "constant" and node.dtype == NARROW:
                raise AlgsimpError("a literal cannot meet a narrow variable")
            if len(node.args) > MOST_OPERANDS:
                raise AlgsimpError(f"in a rule, {node.op} may have at most {MOST_OPERANDS} operands")
            if node.op == "constant" and node.shape:
                raise AlgsimpError("an array cannot stand in a rule: its literals are numbers")
            if node.args and node.dtype not in {self._number, BOOL, COMPLEX128, *self._narrow}:
                raise AlgsimpError(f"{node.op} gives {node.dtype} here, but a rule holds one dtype and bool")
        return pattern

    def condition(self, clause: str, left: Node) -> Condition:
        """Reads one condition, which must be about the variables of `left`."""
        if comparison := _COMPARISON.fullmatch(clause):
            name = comparison["name"]
            subject, bound = (
                canonical_pattern(self._read(comparison[side])) for side in ("subject", "bound")
            )
            if subject.dtype.kind == "c" and name != "!=":
                raise AlgsimpError(f"the condition {clause!r} orders complex values")
            if bound.number is None:
                predicate, subject = TRUE, build.apply(COMPARISONS[name], subject, bound)
            else:
                of_magnitude = subject.op == "absolute" and name != "!=" and not subject.is_complex
                predicate = Predicate(name, float(bound.number.real), of_magnitude)
                subject = subject.args[0] if of_magnitude else subject
        elif (call := _PROPERTY.fullmatch(clause)) and call["name"] in PROPERTIES:
            predicate, subject = Predicate(call["name"]), canonical_pattern(self._read(call["subject"]))
        else:
            known = [*PROPERTIES, *DTYPE_PROPERTIES, *TYPE_PROPERTIES]
            near = difflib.get_close_matches(clause.partition("(")[0], known, 1) or known
            raise AlgsimpError(f"unknown condition {clause!r}; use a comparison, or {', '.join(near)}")
        variables = {node for node in walk([subject]) if node.op == "input"}
        if not variables or not variables.issubset(walk([left])):
            raise AlgsimpError(f"the condition {clause!r} is not about a part of the side that is matched")
        return Condition(predicate, subject)


def _variable_names(text: str) -> list[str]:
    return [name for name in dict.fromkeys(_NAME.findall(text)) if name not in _NOT_VARIABLES]


@functools.lru_cache(maxsize=1024)  # the same short texts come up in rule after rule
def _parsed(
    text: str, variables: tuple[_Variable, ...], number: DType, defined: tuple[tuple[str, Definition], ...]
) -> Node:
    text = _HUGE.sub(repr(sys.float_info.max), text)
    inputs = {name: Spec(shape, dtype) for name, shape, dtype in variables}
    reads_xor = number == INT64  # where `x ^ 3` is no mistyped power
    outputs = read_text(text, inputs, released=reads_xor, defined=dict(defined)).outputs if text else ()
    if len(outputs) != 1:
        raise AlgsimpError("each side of a rule is one expression")
    return lower_calls(outputs)[0]


@functools.lru_cache(maxsize=1024)
def _parsed_unchecked(text: str, variables: tuple[_Variable, ...]) -> Node:
    """As `_parsed`, for a valid text without ranks, in half the time. Every start reads hundreds."""
    reader = Reader({}, {name: variable(name, dtype, shapes.UNKNOWN) for name, _, dtype in variables})
    reader.refuses_ambiguous = False
    return build.as_node(reader.run(parse(text)[:-1]))


def _with_same_dtype(left: Node, right: Node) -> tuple[Node, Node]:
    """The two sides with one dtype: a bare literal on the right takes the left side's."""
    if right.number is not None and left.dtype != BOOL != right.dtype and right.dtype.kind != "c":
        right = build.cast(right, left.dtype)
    if left.dtype != right.dtype:
        raise AlgsimpError(f"the left side is {left.dtype} and the right side is {right.dtype}")
    return left, right


def _check_sides(left: Node, right: Node) -> None:
    """Raises unless the right side can be built from a match of the left."""
    if not left.args:
        raise AlgsimpError("the side that a rule matches must apply an operator")
    bound, needed = walk([left]), walk([right])
    for node in needed:
        if node.op == "input" and node not in bound:
            raise AlgsimpError(f"the variable {node.name} is unbound: it is not on the side that is matched")
    reduces = [any(map(reduces_any_axes, side)) for side in (bound, needed)]
    if reduces[1] and not reduces[0]:
        raise AlgsimpError("a reduction takes its axes from one on the side that is matched")
    if all(node.dtype == BOOL for node in bound) and any(node.dtype != BOOL for node in needed):
        raise AlgsimpError("the side that is matched has no number to take a dtype from")
