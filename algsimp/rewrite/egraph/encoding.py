"""Rules as egglog queries.

Every e-node is `(Apply symbol label a b c)`. The symbol is what patterns see: an operator or a literal. The
label is what makes two e-nodes the same operation: attributes and dtypes too. A query records the class of
each part of a rule's left side, and `apply.py` judges the match and builds the right side.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Hashable

from algsimp.ir.node import DType, Node, bits_of
from algsimp.rewrite.rulebook.match import Matcher, matching_literal
from algsimp.rewrite.rulebook.rule import MOST_OPERANDS, Rule
from algsimp.rewrite.rulebook.ruleset import REORDER, STABLE, RuleSet, shipped_rules

TERM_BITS = 21
"""The width of a term's number. Three are packed in a literal, as egglog takes 3 microseconds to read one."""
MOST_TERMS = (1 << TERM_BITS) - 1
OPAQUE = 0
"""The symbol of an e-node that no pattern can match."""
CONSTANT = 1
"""Every constant has an e-node with this symbol, and a literal that some pattern names has its own too."""
ANYTHING = -1
"""In a link: the operand may have any symbol."""
SAME = -2
"""In a link: the second operand is in the class of the first."""
ARITHMETIC = frozenset(("add", "subtract", "multiply", "divide", "negative", "square"))
FUNCTIONS = ~bits_of((*ARITHMETIC, "input", "constant"))
"""The bits of all other operators that take operands."""

Link = tuple[int, int, int]
"""A symbol, the position of an operand (0 if they commute), and that operand's symbol or `ANYTHING`."""


def is_polynomial(rule: Rule) -> bool:
    """Whether its left side is all arithmetic and constant powers, which the normal forms work on too."""
    return not rule.functions and all(
        part.op in ARITHMETIC
        or (part.op == "power" and (part.args[1].op == "constant" or part.args[1] in rule.constants))
        for part in rule.left_parts
        if part.args
    )


class Encoding:
    """The rules that run in the e-graph, and the numbers that stand for their operators and literals."""

    def __init__(self, rules: list[Rule]) -> None:
        self.rules = rules
        self.shipped = shipped_rules().intersection(rules)
        self.has_users_rules = len(self.shipped) < len(rules)
        self.polynomial = set(filter(is_polynomial, self.shipped))
        self.matcher = Matcher(rules)
        self.function_matcher = Matcher(rule for rule in rules if rule not in self.polynomial)
        """For all rules but the shipped ones on arithmetic alone."""
        with_functions = (rule for rule in rules if not is_polynomial(rule))
        self.gaining_matcher = Matcher(with_functions, only_gaining=True)
        """For the rules on functions whose right side is the cheaper."""
        self._for_kinds: dict[frozenset[str], list[tuple[int, frozenset[Link]]]] = {}
        self._literals: dict[DType, dict[Node | None, int]] = {}
        self._symbols: dict[Hashable, int] = {}
        self._unused_symbols = itertools.count(CONSTANT + 1)
        self.part_symbols: dict[Node, int] = {}
        self._needs: dict[int, frozenset[Link]] = {}
        self._expected: set[str] = set()

    def expects(self, operators: set[str]) -> None:
        """Reads the rules that could match among these operators. Constants may then have other symbols."""
        if operators <= self._expected:
            return
        expected = self._expected | operators
        for index, rule in enumerate(self.rules):
            if index not in self._needs and rule.functions <= expected:
                for part in rule.left_parts:
                    if part.op != "input":
                        self.part_symbols[part] = self._numbered(part.op if part.args else part.number)
                self._needs[index] = self._links(rule)
        self._literals, self._for_kinds, self._expected = {}, {}, expected

    def _numbered(self, name: Hashable) -> int:
        return self._symbols.get(name) or self._symbols.setdefault(name, next(self._unused_symbols))

    def _links(self, rule: Rule) -> frozenset[Link]:
        """The links from operator to operand that an e-graph must hold for the rule to match."""
        symbols = self.part_symbols
        links = set()
        for part in rule.left_parts:
            for k, arg in enumerate(part.args):
                inner = CONSTANT if arg in rule.constants else symbols.get(arg, ANYTHING)
                links.add((symbols[part], 0 if part.operator.commutative else k, inner))
            if len(part.args) == 2 and part.args[0] is part.args[1]:
                links.add((symbols[part], 0, SAME))
        return frozenset(links)

    def for_kinds(self, kinds: frozenset[str]) -> list[tuple[int, frozenset[Link]]]:
        """The index and the required links of each loaded rule that can match dtypes of these kinds."""
        cache = self._for_kinds  # another thread may replace it meanwhile
        if kinds not in cache:
            cache[kinds] = [
                pair for pair in sorted(self._needs.items()) if _suits(self.rules[pair[0]], kinds)
            ]
        return cache[kinds]

    def symbol(self, node: Node) -> int:
        """The number by which patterns know the node's operator or literal."""
        if node.op != "constant":
            return self._numbered(node.op) if node.args else OPAQUE
        cache = self._literals
        if node.dtype not in cache:
            literals = [pair for pair in self.part_symbols.copy().items() if not pair[0].args]
            cache[node.dtype] = {matching_literal(part, node.dtype): symbol for part, symbol in literals}
        return cache[node.dtype].get(node, CONSTANT)

    def query(self, index: int) -> str:
        """The facts that bind `v0`, `v1`, ... to the classes of a rule's `left_parts`."""
        rule = self.rules[index]
        names = {part: f"v{k}" for k, part in enumerate(rule.left_parts)}
        facts = []
        for part, name in names.items():
            if symbol := CONSTANT if part in rule.constants else self.part_symbols.get(part):
                operands = [names[arg] for arg in part.args]
                operands += [f"{name}_{k}" for k in range(len(operands), MOST_OPERANDS)]
                facts.append(f"(= {name} (Apply {symbol} {name}_label {' '.join(operands)}))")
        return " ".join(facts)


def _suits(rule: Rule, kinds: frozenset[str]) -> bool:
    """Whether the rule can match in a program with these kinds of dtype."""
    if "c" not in kinds and any(part.is_complex for part in rule.left_parts):
        return False
    return rule.left.dtype.kind == "b" or not kinds.isdisjoint(rule.kinds)


@functools.lru_cache(maxsize=16)
def encode(rules: RuleSet, mode: str, *, reorders: bool) -> Encoding:
    """Encodes the rules that run in the e-graph in this mode.

    The shipped associativity rules are included only with `reorders`.
    """
    own = shipped_rules()
    chosen = [
        rule
        for rule in rules.rules
        if rule.family != STABLE and (reorders or rule.family != REORDER if rule in own else not rule.is_idle)
    ]
    if mode == "exact":  # integer arithmetic is exact whatever the tier
        chosen = [
            rule if rule.tier == "exact" else dataclasses.replace(rule, kinds="iu")
            for rule in chosen
            if rule.tier == "exact" or "i" in rule.kinds
        ]
    return Encoding(chosen)
