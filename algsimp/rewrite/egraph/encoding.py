"""Rules and nodes in egglog's language.

Every e-node is `(Operator dtype attribute operands...)`. Classes are equal up to broadcasting: shapes are
restored after extraction. Facts are worked out in Python and arrive as bits, one for each predicate.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from algsimp.analysis.facts import Facts
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import BOOL, DType, Node, walk
from algsimp.ir.operators import OPERATORS
from algsimp.rewrite.rulebook.predicates import RANGE_PROPERTIES, STRUCTURAL_PROPERTIES, Predicate
from algsimp.rewrite.rulebook.rule import Condition, Rule
from algsimp.rewrite.rulebook.ruleset import STABLE, RuleSet

Row = tuple[int, int, int, int, int, int, int, float, int]
"""(constructor, id, dtype, attribute, three operand ids, value, fact bits)"""

Tables = dict[str, list[tuple[Any, ...]]]
"""Each constructor's rows: dtype, attribute, the operands' classes, its own class. `Id` has (id, class)."""

DTYPES: tuple[DType, ...] = tuple(
    map(np.dtype, ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "bool"])
)
DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
OPAQUE, NUMBER, SAME = 0, 1, 2
"""The rows that apply no operator: a node that rules cannot see into, a literal, and two equal nodes."""
_KINDS = ("f", "iu", "iuf")
_MOST_PREDICATES = 62


def constructor(op: str) -> str:
    return op.title()


def code_dtype(node: Node) -> DType:
    """The dtype in a node's first column: that of its last operand."""
    return node.args[-1].dtype if node.args else node.dtype


class Needs(NamedTuple):
    """What an e-graph must hold for a rule to match."""

    links: frozenset[tuple[str, str | float | None]]
    """Each constructor with what it is applied to: another constructor, a literal, or anything."""
    operand_bits: tuple[tuple[str, int], ...]
    """Constructors with a predicate that holds of one of their operands."""


class Encoding:
    def __init__(self, rules: list[Rule], *, fast: bool) -> None:
        self.rules, self._fast = rules, fast
        self.assumptions: list[tuple[Rule, Predicate]] = []
        self._bits: dict[Predicate, int] = {}
        parts = [node for rule in rules for node in walk([rule.left, rule.right])]
        ops = sorted({node.op for node in parts if node.args} | {"add", "multiply"})
        self.operators = {op: code for code, op in enumerate(ops, SAME + 1)}
        self.constructors = ["Id", "Opaque", "Number", "Assume", *map(constructor, ops)]
        self.rulesets: dict[str, list[str]] = {}
        """The commands that declare each ruleset. Some commands stand in several."""
        self.patterns: dict[str, list[Node]] = {}
        """Each rule's ruleset, and the operations of its left side, operands first."""
        self._add_loaders()
        for index, rule in enumerate(rules):
            self.patterns[f"rule{index}"] = [node for node in walk([rule.left]) if node.args]
            used = {node.op for node in walk([rule.left, rule.right]) if node.args}
            self._add(f"rule{index}", sorted(used), f'{self._rule(rule)} :name "{index}"')
        self.needs = {
            name: self._needs(rule, parts)
            for rule, (name, parts) in zip(rules, self.patterns.items(), strict=True)
        }
        self._tests = [(bit, predicate.test()) for predicate, bit in self._bits.items()]
        self._known_bits: dict[Any, int] = {}
        self._reads_operands = any(predicate.name in STRUCTURAL_PROPERTIES for predicate in self._bits)

    def bits(self, node: Node, facts: Facts) -> int:
        """Which predicates the facts prove."""
        key = (facts[:3], facts.above // 1, node.dtype, node.op == "constant", not node.shape)
        if self._reads_operands or (bits := self._known_bits.get(key)) is None:
            if len(self._known_bits) > 10_000:
                self._known_bits.clear()
            bits = self._known_bits[key] = sum([bit for bit, test in self._tests if test(node, facts)])
        return bits

    def tables(self, rows: Sequence[Row]) -> Tables:
        """What loading these rows would give, with each in a class of its own and in one operand order."""
        ops = list(self.operators)
        tables: Tables = {"Id": [(row[1], row[1]) for row in rows]}
        for code, number, dtype, attribute, *operands, value, _ in rows:
            if code == NUMBER:
                tables.setdefault("Number", []).append((dtype, value, number))
            elif code != OPAQUE:
                op = ops[code - SAME - 1]
                tables.setdefault(constructor(op), []).append(
                    (dtype, attribute, *operands[: OPERATORS[op].arity], number)
                )
        return tables

    def _needs(self, rule: Rule, parts: list[Node]) -> Needs:
        links: set[tuple[str, str | float | None]] = set()
        bits = []
        for part in parts:
            name = constructor(part.op)
            links.add((name, None))
            links.update((name, constructor(arg.op) if arg.args else arg.number) for arg in part.args)
            bits += [(name, self._bits[c.predicate]) for c in self._required(rule) if c.subject in part.args]
        return Needs(frozenset(links), tuple(bits))

    prelude = """
        (datatype E (Id i64) (Opaque i64 i64) (Number i64 f64) (Assume i64 i64 E E))
        (relation Row (i64 i64 i64 i64 i64 i64 i64 f64 i64))
        (relation Known (E i64))
        (relation Kind (i64 i64))
    """ + "".join(
        f"(Kind {code} {k})"
        for k, kinds in enumerate(_KINDS)
        for dtype, code in DTYPE_CODES.items()
        if dtype.kind in kinds
    )

    def _add(self, ruleset: str, ops: Iterable[str], rule: str) -> None:
        commands = self.rulesets.setdefault(ruleset, [f"(ruleset {ruleset})"])
        commands += [f"(constructor {constructor(op)} (i64 i64{' E' * OPERATORS[op].arity}) E)" for op in ops]
        commands.append(f"(rule {rule} :ruleset {ruleset})")

    def _add_loaders(self) -> None:
        """Rulesets that turn rows into e-nodes, and that delete each kind of e-node."""
        row, known = "(Row {} i t w a b c v bits)".format, "(Known (Id i) bits)"
        self._add(f"load{OPAQUE}", (), f"({row(OPAQUE)}) ((union (Id i) (Opaque t i)) {known})")
        self._add(f"load{NUMBER}", (), f"({row(NUMBER)}) ((union (Id i) (Number t v)) {known})")
        self._add(f"load{SAME}", (), f"({row(SAME)}) ((union (Id a) (Id b)))")
        forms = {
            "Id": "(Id i)",
            "Opaque": "(Opaque t i)",
            "Number": "(Number t v)",
            "Assume": "(Assume t w a b)",
        }
        for op, code in self.operators.items():
            operands = list("abc"[: OPERATORS[op].arity])
            forms[constructor(op)] = _orders(op, "t w", operands)[0]
            orders = _orders(op, "t w", [f"(Id {name})" for name in operands])
            unions = " ".join(f"(union (Id i) {form})" for form in orders)
            self._add(f"load{code}", [op], f"({row(code)}) ({unions} {known})")
        for name, form in forms.items():
            self._add(f"clear{name}", (), f"((= e {form})) ((delete {form}))")
        for form in (row("k"), "(Known e bits)"):
            self._add("clearId", (), f"({form}) ((delete {form}))")

    def _rule(self, rule: Rule) -> str:
        order = walk([rule.left])
        names = {node: f"v{k}" for k, node in enumerate(order)}
        marks = [
            f"w{names[node]}" for node in order if node.op in ("add", "subtract") and rule.reads_differences
        ]
        query = []
        for node in order:
            if node.op != "input":
                mark = f"w{names[node]}" if rule.reads_differences else "0"
                query.append(f"(= {names[node]} {_forms(node, names, mark)[0]})")
        if any(code_dtype(node) != BOOL or node.op == "astype" for node in order if node.op != "input"):
            # A join, not a comparison: egglog 13.2 can offer a deleted row, with no valid dtype.
            query.append(f"(Kind t {_KINDS.index(rule.kinds.rstrip('c'))})")
        assumed = [c for c in rule.conditions if rule.tier == "partial" and c.predicate.assumable]
        required = self._required(rule)
        subjects = dict.fromkeys(names[c.subject] for group in (required, *rule.exceptions) for c in group)
        query += [f"(Known {name} bits{name})" for name in subjects]

        def unproved(group: Sequence[Condition]) -> str:
            gaps = [
                f"(^ {(bit := self._bit(p, rule))} (& bits{names[subject]} {bit}))" for p, subject in group
            ]
            return functools.reduce("(| {} {})".format, gaps)

        query += [f"(= 0 {unproved(required)})"] if required else []
        query += [f"(!= 0 {unproved(group)})" for group in rule.exceptions]

        mark = functools.reduce(lambda a, b: f"(| {a} {b})", marks) if marks else "0"
        actions = []
        for node in walk([rule.right]):
            if node not in names:
                first, *others = _forms(node, names, mark)
                names[node] = f"v{len(names)}"
                actions += [f"(let {names[node]} {first})", *(f"(union {names[node]} {o})" for o in others)]
        # A merge is global, so an unproved equality stays behind a wrapper that no rule matches.
        result = names[rule.right]
        for predicate, subject in assumed:
            result = f"(Assume 0 {len(self.assumptions)} {result} {names[subject]})"
            self.assumptions.append((rule, predicate))
        if rule.tier == "partial" and not assumed:
            result = f"(Assume 0 -1 {result} {result})"
        actions.append(f"(union {names[rule.left]} {result})")
        return f"({' '.join(query)}) ({' '.join(actions)})"

    def _required(self, rule: Rule) -> list[Condition]:
        """The conditions that must be proved."""
        return [
            condition
            for condition in rule.conditions
            if not (rule.tier == "partial" and condition.predicate.assumable)
            and not (self._fast and condition.predicate.name in RANGE_PROPERTIES)
        ]

    def _bit(self, predicate: Predicate, rule: Rule) -> int:
        if predicate not in self._bits and len(self._bits) == _MOST_PREDICATES:
            raise AlgsimpError(
                f"{rule.place}: a rule set may use at most {_MOST_PREDICATES} different conditions"
            )
        return self._bits.setdefault(predicate, 1 << len(self._bits))


def _orders(op: str, head: str, operands: list[str]) -> list[str]:
    """Both operand orders are stored, so that each rule needs only one."""
    orders = [operands, operands[::-1]] if OPERATORS[op].commutative else [operands]
    return [f"({constructor(op)} {head} {' '.join(order)})" for order in orders]


def _forms(part: Node, names: dict[Node, str], mark: str) -> list[str]:
    def code(dtype: DType) -> str:
        return str(DTYPE_CODES[BOOL]) if dtype == BOOL else "t"

    if part.op == "constant":
        value = np.format_float_positional(float(part.number), trim="0").replace("nan", "NaN")
        return [f"(Number {code(part.dtype)} {value})"]
    attribute = mark if part.op in ("add", "subtract") else code(part.dtype) if part.op == "astype" else "0"
    if part.operator.kind == "reduction":
        attribute = "(| axes 1)" if part.attr("keepdims") else "axes"
    return _orders(part.op, f"{code(code_dtype(part))} {attribute}", [names[arg] for arg in part.args])


@functools.lru_cache(maxsize=16)
def encode(rules: RuleSet, mode: str) -> Encoding:
    def fits(rule: Rule) -> bool:
        return (
            rule.family != STABLE
            and not rule.is_tensor
            and not any(p.is_complex for p in rule.parts)
            and (mode != "exact" or rule.tier == "exact" or rule.kinds != "f")
        )

    chosen = list(filter(fits, rules.rules))
    if mode == "exact":  # integer arithmetic is exact whatever the tier
        chosen = [rule if rule.tier == "exact" else dataclasses.replace(rule, kinds="iu") for rule in chosen]
    return Encoding(chosen, fast=mode == "fast")
