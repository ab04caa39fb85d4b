"""Matches a rule's left side against nodes, and builds its right side."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator

import numpy as np

from algsimp.analysis.facts import FactTable, limits
from algsimp.analysis.sums import SUMS
from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import BOOL, FLOAT64, DType, Node, bits_of, constant, make, real_dtype, walk
from algsimp.rewrite.rulebook.fold import fit
from algsimp.rewrite.rulebook.rule import (
    MOST_OPERANDS,
    NARROW,
    Condition,
    Rule,
    reduces_any_axes,
    top_features,
)

Bindings = dict[Node, Node]
"""Each part of a pattern, and the node that it matched."""

_op = operator.attrgetter("op")
_INESSENTIAL = bits_of(("input", "constant", *SUMS))


@functools.lru_cache(maxsize=1024)
def _literal(part: Node, dtype: DType) -> Node:
    return literal(part.number, dtype_of(part, dtype))


def literal(value: complex, dtype: DType) -> Node:
    """A rule's literal in `dtype`. A finite one stays finite."""
    if dtype.kind == "f":
        number, top = value.real, limits(dtype).max
        return constant(max(-top, min(number, top)) if abs(number) < np.inf else number, dtype)
    return constant(np.asarray(value).astype(dtype), dtype)


def dtype_of(part: Node, dtype: DType) -> DType:
    """The dtype of a pattern's part, where the pattern's float64 (or int64) stands for `dtype`."""
    if part.dtype.kind == "c":
        return np.result_type(dtype, np.complex64)
    return BOOL if part.dtype == BOOL else dtype


@functools.lru_cache(maxsize=4096)
def matching_literal(part: Node, dtype: DType) -> Node | None:
    """The constant of `dtype` that a literal in a pattern matches, if there is one."""
    if (part.dtype == BOOL) != (dtype == BOOL) or (part.dtype.kind == "c" and dtype.kind != "c"):
        return None
    with np.errstate(all="ignore"):
        node = literal(part.number, dtype)
    return node if dtype.kind in "fc" or node.number == part.number else None


def matches(pattern: Node, node: Node, constants: Container[Node] = ()) -> Iterator[Bindings]:
    """Every way to match operators and literals, with commuted operands too. See also `is_well_typed`.

    The variables in `constants` match only constants.
    """
    attempts: list[tuple[Bindings, list[tuple[Node, Node]]]] = [({}, [(pattern, node)])]
    while attempts:
        bound, goals = attempts.pop()
        while goals:
            part, target = goals.pop()
            if part in bound:
                if bound[part] is target:
                    continue
                break
            if part.args:
                if part.operator is not target.operator or len(part.args) != len(target.args):
                    break
            elif part.op == "constant":
                if target.op != "constant" or target is not matching_literal(part, target.dtype):
                    break
            elif part in constants and target.op != "constant":
                break
            bound[part] = target
            if part.args:
                if part.operator.commutative:
                    attempts.append((dict(bound), [*goals, *zip(part.args, target.args[::-1], strict=True)]))
                goals += zip(part.args, target.args, strict=True)
        else:
            yield bound


def _dtype(bound: Bindings) -> DType | None:
    """The one dtype that the pattern's numbers stand for. None if the matched nodes do not agree on one."""
    found, narrow = None, []
    for part, node in bound.items():
        if node.dtype is found and part.dtype is FLOAT64:
            continue
        kind, dtype = part.dtype.kind, node.dtype
        if (kind == "b") != (dtype.kind == "b") or (kind == "c" and dtype.kind != "c"):
            return None
        if part.dtype == NARROW:
            narrow.append(dtype)
        elif kind != "b":
            dtype = real_dtype(dtype) if kind == "c" else dtype
            if found is not None and found != dtype:
                return None
            found = dtype
    if found is None:
        return None if narrow else BOOL
    return found if all(dtype.kind == "f" and dtype.itemsize < found.itemsize for dtype in narrow) else None


def is_well_typed(rule: Rule, bound: Bindings) -> bool:
    """Whether the matched nodes have the dtypes, axes and attributes that the rule speaks of."""
    dtype = _dtype(bound)
    if dtype is None or (dtype != BOOL and dtype.kind not in rule.kinds):
        return False
    if rule.is_tensor:
        return all(_has_same_axes(part, node) for part, node in bound.items())
    axes = set()
    for part, node in bound.items():
        if part.operator.kind == "reduction":
            axes.add(node.attrs)
        elif part.attrs != node.attrs and part.args and part.op not in ("astype", "power", *SUMS):
            return False
    return len(axes) < 2


def _has_same_axes(part: Node, node: Node) -> bool:
    """Whether the node has the rank and the axes of its part of a tensor rule."""
    if not shapes.has_rank(node.shape) or len(node.shape) != len(part.shape):
        return False
    if part.operator.kind == "elementwise":  # the checker stretches no axis
        return all(arg.shape == node.shape[len(node.shape) - len(arg.shape) :] for arg in node.args)
    return not part.args or part.attrs == node.attrs


@functools.lru_cache(maxsize=4096)
def _order(pattern: Node) -> list[Node]:
    return walk([pattern])


def instantiate(pattern: Node, bound: Bindings, settle: Callable[[Node], Node] = lambda node: node) -> Node:
    """Builds `pattern` on the matched nodes. A sum is protected if a matched one was.

    `settle` sees each new inner node. Raises `AlgsimpError` if the shapes do not agree.
    """
    dtype = _dtype(bound)
    assert dtype is not None
    built: Bindings = {}
    for part in _order(pattern):
        if part in bound and (part is not pattern or not part.args):
            built[part] = bound[part]
        elif part.op == "constant":
            built[part] = _literal(part, dtype)
        else:
            node = _applied(part, tuple([built[arg] for arg in part.args]), bound, dtype)
            built[part] = node if part is pattern else settle(node)
    return built[pattern]


def _applied(part: Node, args: tuple[Node, ...], bound: Bindings, dtype: DType) -> Node:
    """One operation of a right side, with the attributes that the matched nodes give it."""
    attrs = part.attrs
    if part.op in SUMS:
        attrs = max([node.attrs for old, node in bound.items() if old.op in SUMS], default=())
    elif part.op == "astype":
        attrs = (("dtype", dtype_of(part, dtype)),)
    elif part.op == "power":
        attrs = ()
    elif reduces_any_axes(part) and (like := [node for old, node in bound.items() if reduces_any_axes(old)]):
        args = (fit(args[0], like[0].args[0]),)
        attrs = (like[0].attrs[0], ("keepdims", like[0].attr("keepdims") or part.attr("keepdims")))
    return make(part.operator, args, attrs)


def subject_of(condition: Condition, bound: Bindings, settle: Callable[[Node], Node]) -> Node | None:
    """The node that a condition is about. None if its shapes do not agree."""
    if condition.subject in bound:
        return bound[condition.subject]
    try:
        return settle(instantiate(condition.subject, bound, settle))
    except AlgsimpError:
        return None


def is_smaller(node: Node, matched: Node) -> bool:
    """Whether the node has fewer elements than the matched one."""
    return shapes.nominal_size(node.shape) < shapes.nominal_size(matched.shape)


class Matcher:
    """Finds the rules whose left side a node has, as it is written.

    A rule is read and indexed only once its functions have turned up in the nodes that were offered.
    """

    def __init__(self, rules: Iterable[Rule], *, only_gaining: bool = False) -> None:
        self._only_gaining = only_gaining
        self._waiting: dict[int, list[tuple[int, Rule]]] = {}
        """The rules and their places, by their functions."""
        for place, rule in enumerate(rules):
            self._waiting.setdefault(rule.function_bits, []).append((place, rule))
        self._functions = functools.reduce(operator.or_, [bits or -1 for bits in self._waiting], 0)
        """The bits of the rules' functions, of which a node needs one. All bits if some rule has none."""
        self._unseen = -1
        """The bits of the operators that no node has had yet."""
        self._by_top: dict[tuple[str, ...], list[tuple[int, Rule]]] = defaultdict(list)
        """By the operator at the top of the left side, then those of its operands."""
        self._candidates: dict[str, dict[tuple[str, ...], list[Rule]]] = {}
        """What `candidates` has found, for each operator that is at the top of a rule."""
        self._needs: list[int] = []
        """The operators of each indexed rule."""

    def expects(self, operator_bits: int) -> None:
        """Indexes the rules for nodes that are made of these operators."""
        if not operator_bits & self._unseen:
            return
        # Threads may race here: a rule that is indexed twice is still found once, by its place.
        unseen, waiting = self._unseen & ~operator_bits, self._waiting
        for functions, rules in waiting.items():
            if not functions & unseen:
                for place, rule in rules:
                    self._index(place, rule)
        self._waiting = {functions: rules for functions, rules in waiting.items() if functions & unseen}
        self._unseen = unseen

    def _index(self, place: int, rule: Rule) -> None:
        left = rule.left
        operands = ["constant" if arg in rule.constants else arg.op for arg in left.args]
        for order in (operands, operands[::-1])[: 1 + left.operator.commutative]:
            self._by_top[left.op, *order].append((place, rule))
        self._needs.append(left.operator_bits & ~_INESSENTIAL)
        self._candidates[left.op] = {}

    def can_match(self, present: Iterable[str]) -> bool:
        """Whether some rule's operators, sums aside, are all there."""
        self.expects(bits := bits_of(present))
        return any(not needs & ~bits for needs in self._needs)

    def has_rules_for(self, node: Node) -> bool:
        """A quick test, which is false only if no rule can match the node, however it is regrouped."""
        if not node.operator_bits & self._functions:
            return False
        self.expects(node.operator_bits)
        return node.op in self._candidates

    def candidates(self, op: str, operands: tuple[str, ...]) -> list[Rule]:
        """The indexed rules that could match `op`, applied to results of the other operators."""
        if (known := self._candidates.get(op)) is None or len(operands) > MOST_OPERANDS:
            return []
        if (rules := known.get(operands)) is None:
            tops = itertools.product([op], *[{inner, "input"} for inner in operands])
            found = dict(itertools.chain.from_iterable(filter(None, map(self._by_top.get, tops))))
            rules = known[operands] = [*map(found.__getitem__, sorted(found))]
        return rules

    def matching(self, node: Node) -> list[tuple[Rule, Bindings]]:
        """Each match, whether or not its conditions hold."""
        if node.operator_bits & self._unseen:
            self.expects(node.operator_bits)
        found: list[tuple[Rule, Bindings]] = []
        if (known := self._candidates.get(node.op)) is None:
            return found
        operands = (*map(_op, node.args),)
        if rules := known[operands] if operands in known else self.candidates(node.op, operands):
            features = top_features(node)
            for rule in rules:
                if rule.features <= features:
                    for bound in matches(rule.left, node, rule.constants):
                        if is_well_typed(rule, bound) and (not self._only_gaining or rule.gain > 0):
                            found.append((rule, bound))
        return found

    def first(self, node: Node, facts: FactTable) -> tuple[Rule, Bindings] | None:
        """The first match whose conditions are all proved."""
        for rule, bound in self.matching(node):
            if _applies(rule, bound, facts):
                return rule, bound
        return None


def _applies(rule: Rule, bound: Bindings, facts: FactTable) -> bool:
    """Whether the rule's conditions are proved, and none of its exceptions."""

    def holds(condition: Condition) -> bool:
        subject = subject_of(condition, bound, lambda node: node)
        if subject is not None and condition.predicate.name == "smaller":
            return is_smaller(subject, bound[rule.left])
        return subject is not None and condition.predicate.holds(subject, facts)

    if not all(map(holds, rule.conditions)) or any(all(map(holds, group)) for group in rule.exceptions):
        return False
    try:
        return not rule.is_tensor or instantiate(rule.right, bound).shape == bound[rule.left].shape
    except AlgsimpError:
        return False
