"""Applies a rule directly to a node, for the passes that do not search."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from algsimp.analysis.facts import FactTable, limits
from algsimp.ir.node import BOOL, DType, Node, constant, make, transform, walk
from algsimp.rewrite.rulebook.fold import fit
from algsimp.rewrite.rulebook.rule import Condition, Rule

Bindings = dict[Node, Node]
"""Each part of a pattern, and the node that it matched."""


def literal(value: float, dtype: DType) -> Node:
    """A rule's literal in `dtype`. A finite one stays finite."""
    if dtype.kind == "f":
        top = limits(dtype).max
        return constant(max(-top, min(value, top)) if abs(value) < np.inf else value, dtype)
    return constant(np.asarray(value).astype(dtype), dtype)


def matches(pattern: Node, node: Node) -> Iterator[Bindings]:
    """Every way to match, with commuted operands too."""
    attempts: list[tuple[Bindings, list[tuple[Node, Node]]]] = [({}, [(pattern, node)])]
    while attempts:
        bound, goals = attempts.pop()
        while goals:
            part, target = goals.pop()
            if part in bound:
                if bound[part] is target:
                    continue
                break
            if (part.dtype == BOOL) != (target.dtype == BOOL):
                break
            if part.op == "constant":
                if target.number is None or target is not _as_written(part, target.dtype):
                    break
            elif part.op != "input" and part.op != target.op:
                break
            bound[part] = target
            if part.args:
                if part.operator.commutative:
                    attempts.append((dict(bound), [*goals, *zip(part.args, target.args[::-1], strict=True)]))
                goals += zip(part.args, target.args, strict=True)
        else:
            yield bound


def _as_written(part: Node, dtype: DType) -> Node | None:
    node = literal(part.number, dtype)
    return node if dtype.kind == "f" or node.number == part.number else None


def _dtype(bound: Bindings) -> DType | None:
    """The one dtype that stands for the pattern's numbers."""
    dtypes = {node.dtype for node in bound.values()} - {BOOL}
    return None if len(dtypes) > 1 else dtypes.pop() if dtypes else BOOL


def instantiate(pattern: Node, bound: Bindings, settle: Callable[[Node], Node] = lambda node: node) -> Node:
    """`settle` sees each new inner node. A sum is protected if a matched one was."""
    dtype = _dtype(bound)
    assert dtype is not None
    matched = [node for part, node in bound.items() if part.args]
    reduction = next((node for node in matched if node.operator.kind == "reduction"), None)
    protection = max((node.attrs for node in matched if node.op in ("add", "subtract")), default=())

    def visit(part: Node, args: tuple[Node, ...]) -> Node:
        if (part in bound and part is not pattern) or part.op == "input":
            return bound[part]
        if part.op == "constant":
            return part if part.dtype == BOOL else literal(part.number, dtype)
        attrs = protection if part.op in ("add", "subtract") else ()
        if part.op == "astype":
            attrs = (("dtype", BOOL if part.dtype == BOOL else dtype),)
        elif reduction and part.operator.kind == "reduction":
            args = (fit(args[0], reduction.args[0]),)
            attrs = (reduction.attrs[0], ("keepdims", reduction.attr("keepdims") or part.attr("keepdims")))
        node = make(part.op, args, attrs)
        return node if part is pattern else settle(node)

    return transform([pattern], visit)[0]


class Matcher:
    """Finds the first of some rules that applies to a node, with all its conditions proved."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._by_root: dict[str, list[tuple[frozenset[str], Rule]]] = defaultdict(list)
        self._operators: set[frozenset[str]] = set()
        for rule in rules:
            self._operators.add(
                frozenset(node.op for node in walk([rule.left]) if node.args) - {"add", "subtract"}
            )
            needs = frozenset(arg.op for arg in rule.left.args) - {"input"}
            self._by_root[rule.left.op].append((needs, rule))
        self.roots = frozenset(self._by_root)

    def can_match(self, present: set[str]) -> bool:
        """Whether some rule's operators, sums aside, are all there."""
        return any(needs <= present for needs in self._operators)

    def first(self, node: Node, facts: FactTable) -> tuple[Rule, Bindings] | None:
        return next(self.all(node, facts), None) if node.op in self.roots else None

    def all(self, node: Node, facts: FactTable) -> Iterator[tuple[Rule, Bindings]]:
        has = {arg.op for arg in node.args}
        for needs, rule in self._by_root.get(node.op, ()):
            if needs <= has:
                yield from (
                    (rule, bound) for bound in matches(rule.left, node) if _applies(rule, bound, facts)
                )


def _applies(rule: Rule, bound: Bindings, facts: FactTable) -> bool:
    def proved(conditions: Iterable[Condition]) -> bool:
        return all(predicate.holds(bound[subject], facts) for predicate, subject in conditions)

    dtype = _dtype(bound)
    reductions = {node.attrs for part, node in bound.items() if part.operator.kind == "reduction"}
    return (
        dtype is not None
        and dtype.kind in rule.kinds + "b"
        and len(reductions) < 2
        and proved(rule.conditions)
        and not any(map(proved, rule.exceptions))
    )
