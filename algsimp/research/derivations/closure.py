"""A small e-graph that remembers why its terms are equal, which egglog does not.

Its terms are nodes without broadcasts, `keep` or protection: none of these changes a value.
"""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from algsimp.ir.node import BOOL, Node, make, transform, walk
from algsimp.ir.printer import expression_text
from algsimp.rewrite.rulebook.fold import BROADCASTS, as_fill, canonical, folded, rebuilt, unbroadcast
from algsimp.rewrite.rulebook.match import Bindings, instantiate, is_well_typed, matches
from algsimp.rewrite.rulebook.predicates import COMPARISONS, Predicate
from algsimp.rewrite.rulebook.rule import Rule

RESPELL = "respell"
"""The name of a change of spelling alone, such as `x * x` to `x**2`."""
_MOST_MATCHES = 64
"""For one rule at one term. Matching modulo equality can be exponential."""


class Reason(NamedTuple):
    """The rule or step behind an equality, and the conditions that were proved or assumed for it."""

    name: str
    rule: Rule | None = None
    proved: tuple[str, ...] = ()
    assumed: tuple[str, ...] = ()


class Edge(NamedTuple):
    """One equality between two terms. `time` orders the edges as they were made."""

    start: Node
    end: Node
    reason: Reason | None
    """None where the operators are the same and the operands are equal."""
    time: int
    backwards: bool = False
    pairs: tuple[tuple[Node, Node], ...] = ()
    """Those operands."""


def plain(roots: Iterable[Node]) -> tuple[Node, ...]:
    """The terms without `keep`, protection or broadcasts, except those whose shape a reader needs."""

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op in (*BROADCASTS, "keep"):
            return args[0]
        if not args:
            return unbroadcast(as_fill(node)) if node.op == "constant" else node
        return make(node.op, args) if node.op in ("add", "subtract", "power") else rebuilt(node, args)

    return transform(roots, visit)


def operands(node: Node) -> list[Node]:
    return [unbroadcast(arg) for arg in node.args]


class Closure:
    """Classes of equal terms, closed under congruence, with an edge for each equality.

    `judge` gives the reason that a matched rule may fire, or None. With `folds`, constants fold.
    """

    def __init__(
        self, judge: Callable[[Closure, Rule, Bindings], Reason | None], *, folds: bool = True
    ) -> None:
        self._judge, self._folds = judge, folds
        self._class: dict[Node, list[Node]] = {}
        """Equal terms share one list."""
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        self._by_key: dict[Hashable, Node] = {}
        self._edges: dict[Node, dict[Node, Edge]] = defaultdict(dict)
        self._clock = itertools.count()

    def __len__(self) -> int:
        return len(self._class)

    def members(self, node: Node) -> list[Node]:
        return self._class.get(node) or [node]

    def equal(self, one: Node, other: Node) -> bool:
        return self._class[one] is self._class[other]

    def add(self, *roots: Node) -> None:
        for node in walk(roots, stop=self._class):
            if node in self._class or node.op in BROADCASTS:
                continue
            self._class[node] = [node]
            for operand in operands(node):
                self._readers[operand].append(node)
            self._restore([node])
            if (settled := self._settled(node)) is not node:
                self.join(node, settled, Reason("fold_constants" if settled.op == "constant" else RESPELL))

    def _settled(self, node: Node) -> Node:
        """The term folded to a constant, or else in its canonical spelling."""
        new = folded(node) if self._folds else node
        return canonical(node) if new is node else plain([new])[0]

    def join(self, start: Node, end: Node, reason: Reason) -> None:
        self.add(start, end)
        if start is not end and end not in self._edges[start]:
            self._restore(self._linked(Edge(start, end, reason, next(self._clock))))

    def _linked(self, edge: Edge) -> list[Node]:
        """Records the edge, and returns the terms whose operands changed class."""
        start, end = edge.start, edge.end
        self._edges[start][end] = edge
        swapped = tuple((other, one) for one, other in edge.pairs)
        self._edges[end][start] = Edge(end, start, edge.reason, edge.time, True, swapped)
        small, large = sorted((self._class[end], self._class[start]), key=len)
        if small is large:
            return []
        large += small
        self._class.update(dict.fromkeys(small, large))
        return [reader for node in small for reader in self._readers[node]]

    def _key(self, node: Node) -> Hashable:
        if not node.args:
            return node
        classes = [self._class[operand][0] for operand in operands(node)]
        shapes = node.operator.kind != "elementwise" and tuple(arg.shape for arg in node.args)
        return (
            node.op,
            node.attrs,
            shapes,
            frozenset(classes) if node.operator.commutative else tuple(classes),
        )

    def _restore(self, changed: list[Node]) -> None:
        """Restores congruence: joins each changed term to any that has its operator on equal operands."""
        for node in changed:  # grows as it goes
            twin = self._by_key.setdefault(self._key(node), node)
            if twin is not node and twin not in self._edges[node]:
                mine, theirs = operands(node), operands(twin)
                pairs = tuple(zip(theirs, mine, strict=True))
                if not all(itertools.starmap(self.equal, pairs)):
                    pairs = tuple(zip(theirs, mine[::-1], strict=True))
                changed += self._linked(Edge(twin, node, None, next(self._clock), pairs=pairs))

    def step(self, rules: Sequence[Rule], roots: Iterable[Node], wanted: Container[Node] = ()) -> bool:
        """Fires the rules once on all that `roots` reach, and says whether that changed anything.

        Terms are also respelled and folded over the operands that are constants or `wanted`.
        """
        forms = self._forms(roots)
        terms = [node for members in forms.values() for node in members if node.args]
        present = {node.op for node in terms}
        by_root: dict[str, list[Rule]] = defaultdict(list)
        for rule in rules:
            if rule.functions <= present:
                by_root[rule.left.op].append(rule)
        operators = {first: {node.op for node in members} | {"input"} for first, members in forms.items()}
        found = []
        for node in terms:
            below = [operators[self._class[operand][0]] for operand in operands(node)]
            for rule in by_root[node.op]:
                if _fits(rule.left, below) or (node.operator.commutative and _fits(rule.left, below[::-1])):
                    bindings = itertools.islice(self._matches(rule.left, node, forms), _MOST_MATCHES)
                    found += [(rule, bound) for bound in bindings]
        before = next(self._clock)
        for rule, bound in found:
            self.fire(rule, bound)
        for node in reversed(terms):
            best = [
                min(self._class[x], key=lambda y: (y.op != "constant", y not in wanted))
                for x in operands(node)
            ]
            if self._settled(respelled := rebuilt(node, best)) is not respelled:
                self.add(respelled)
        return next(self._clock) > before + 1

    def _forms(self, roots: Iterable[Node]) -> dict[Node, list[Node]]:
        """For each class under `roots`, by its first member: one term for each way to compute it."""
        forms: dict[Node, list[Node]] = {}
        pending = list(roots)
        for node in pending:  # grows as it goes
            if (first := self._class[node][0]) not in forms:
                forms[first] = list(
                    {self._key(member): member for member in self._class[node][::-1]}.values()
                )
                pending += [operand for member in forms[first] for operand in operands(member)]
        return forms

    def _matches(self, pattern: Node, root: Node, forms: dict[Node, list[Node]]) -> Iterator[Bindings]:
        attempts: list[tuple[Bindings, list[tuple[Node, Node]]]] = [({}, [(pattern, root)])]
        while attempts:
            bound, goals = attempts.pop()
            if not goals:
                yield bound
                continue
            *rest, (part, target) = goals
            if part in bound or part.op == "input":
                if self.equal(bound.get(part, target), target) and (part.dtype == BOOL) == (
                    target.dtype == BOOL
                ):
                    attempts.append(({part: target} | bound, rest))
                continue
            for node in [root] if part is pattern else forms[self._class[target][0]]:
                if node.op == part.op and (part.args or any(matches(part, node))):
                    args = operands(node)
                    for order in (args, args[::-1])[: 1 + node.operator.commutative]:
                        attempts.append((bound | {part: node}, [*rest, *zip(part.args, order, strict=True)]))

    def fire(self, rule: Rule, bound: Bindings) -> None:
        if not is_well_typed(rule, bound):
            return
        for part in walk([rule.left]):  # spells the left side out, so that the rule matches it as it stands
            if part.args:
                bound[part] = rebuilt(bound[part], [bound[arg] for arg in part.args])
        if reason := self._judge(self, rule, bound):
            self.join(
                bound[rule.left],
                plain([self._settled(instantiate(rule.right, bound, self._settled))])[0],
                reason,
            )

    def path(self, start: Node, end: Node, before: float = float("inf")) -> list[Edge]:
        """The plainest way between two equal terms, by edges that are older than `before`."""
        heap: list[tuple[int, int, Node, Edge | None]] = [(0, 0, start, None)]
        arrival: dict[Node, Edge | None] = {}
        while end not in arrival:
            length, _, node, edge = heapq.heappop(heap)
            if node not in arrival:
                arrival[node] = edge
                for edge in self._edges[node].values():
                    if edge.time < before:
                        heapq.heappush(
                            heap, (length + _length(edge), 2 * edge.time + edge.backwards, edge.end, edge)
                        )
        edges = []
        while last := arrival[end]:
            edges.append(last)
            end = last.start
        return edges[::-1]


def _fits(pattern: Node, operators: Sequence[Container[str]]) -> bool:
    """Whether each operand's class has the operator that the pattern wants there."""
    return all(part.op in have for part, have in zip(pattern.args, operators, strict=False))


def _length(edge: Edge) -> int:
    """How much an edge costs a reader. Going backwards, assuming and joint steps all count against it."""
    if edge.reason is None:
        return sum(one is not other for one, other in edge.pairs)
    return 1 + 4 * edge.backwards + 2 * len(edge.reason.assumed) + 2 * edge.reason.name.count(",")


def condition_text(predicate: Predicate, subject: Node) -> str:
    text = expression_text(subject)
    if predicate.name not in COMPARISONS:
        return f"{predicate.name}({text})"
    return f"{f'abs({text})' if predicate.of_magnitude else text} {predicate.name} {predicate.bound:.15g}"
