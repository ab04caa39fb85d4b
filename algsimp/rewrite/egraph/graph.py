"""The e-graph's terms and classes, and what is known of each class.

A term is a node, numbered in order of arrival. Terms are equal up to broadcasting: a class has the smallest
shape among its terms, and shapes are restored after extraction.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from algsimp.analysis.facts import limits
from algsimp.analysis.steps import pinned
from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, walk
from algsimp.ir.scalars import is_infix
from algsimp.rewrite.context import Context
from algsimp.rewrite.egraph.encoding import CONSTANT, OPAQUE, Encoding
from algsimp.rewrite.rulebook.fold import BROADCASTS, rebuilt
from algsimp.rewrite.rulebook.rule import MOST_OPERANDS

Key = tuple[int, ...]
"""A label and the operands' classes. Terms with one key are one e-node."""
_LARGEST_TREE = 2**60
"""Caps the size of a term as a tree, which sharing makes exponential."""


class Equality(NamedTuple):
    """Two terms that are equal, and why."""

    first: int
    second: int
    names: tuple[str, ...] = ()
    """The rules or steps that showed it."""
    premises: tuple[tuple[int, int], ...] = ()
    """Pairs of terms that had to be equal already."""
    conditions: tuple[Node, ...] = ()


class ContradictionError(AlgsimpError):
    """Two different constants met in one class."""

    def __init__(self, graph: Graph, first: int, second: int) -> None:
        super().__init__(f"the rules prove {graph.nodes[first].number} == {graph.nodes[second].number}")
        self.terms = first, second


@dataclass(eq=False, slots=True)
class EClass:
    """Terms that are known to be equal."""

    number: int
    """Its first term."""
    terms: list[int]
    best: Node
    """The term with the smallest shape and, among those, the fewest operations: a constant if there is one.

    Right sides are built on it, so shapes, constants and facts carry over to the terms that rules make.
    """
    readers: list[int] = field(default_factory=list)
    """The terms that have an operand in it."""


class Graph:
    """An e-graph, closed under congruence by `rebuild`. Its lists are indexed by term."""

    def __init__(self, encoding: Encoding, context: Context) -> None:
        self.encoding, self.context = encoding, context
        self.nodes: list[Node] = []
        self.terms: dict[Node, int] = {}
        """Each node's number. A broadcast has its operand's."""
        self.operands: list[tuple[int, ...]] = []
        self.symbols: list[int] = []
        self.class_of: list[EClass] = []
        self.examples: list[Node] = []
        """Each term, rebuilt on the best terms of its operands' classes."""
        self.enodes: dict[Key, int] = {}
        """The first term of each e-node."""
        self.merges: list[Equality] = []
        self.replacements: list[Equality] = []
        """The second term may stand for the first, but they are not merged, since a merge is global."""
        self.reasons: dict[int, dict[int, Equality]] = defaultdict(dict)
        """For each term, its neighbours in the proof forest: one tree a class, one edge a union."""
        self.labels: list[int] = []
        self._label_numbers: dict[Hashable, int] = {}
        self._ranks: list[tuple[int, int, int]] = []
        self._built_on: list[tuple[Node, ...]] = []
        self._merged = 0
        """How many of `merges` the classes reflect."""
        self._outdated: set[int] = set()
        """Terms that may have an operand with a better term than the one that they were built on."""

    @property
    def prunes(self) -> bool:
        """Whether the search may leave out the work that seldom gains beside the normal forms."""
        return self.context.leaves_arithmetic_to_steps and self.context.extractor is None

    def add(self, root: Node) -> int:
        """The node's term. Anything new under it is added too."""
        stack = [root]
        while stack:
            node = stack[-1]
            args = () if node in self.terms else self._visible_operands(node)
            if missing := [arg for arg in reversed(args) if arg not in self.terms]:
                stack += missing
            elif stack.pop() not in self.terms:
                is_alias = bool(args) and node.op in BROADCASTS
                self.terms[node] = self.terms[args[0]] if is_alias else self._new_term(node, args)
        return self.terms[root]

    def reads_through(self, fixed: Node) -> bool:
        """Whether it is fixed only for being near a pole, so that a rule may still remove it."""
        if fixed.op in BROADCASTS:
            return not fixed.args[0].args
        return fixed not in self._sealed

    @functools.cached_property
    def _sealed(self) -> set[Node]:
        """The fixed nodes that rules may not look into."""
        return pinned(self.context.fixed - self.context.paid) | self.context.paid

    def _visible_operands(self, node: Node) -> tuple[Node, ...]:
        if node in self.context.fixed and not self.reads_through(node):
            return ()
        return node.args[:1] if node.op in BROADCASTS else node.args

    def _new_term(self, node: Node, args: tuple[Node, ...]) -> int:
        term, context = len(self.nodes), self.context
        is_opaque = len(args) != len(node.args) or is_hidden(node, context)
        label: Hashable = node
        if args and not is_opaque and node not in context.fixed:
            axes = node.operator.kind != "elementwise" and tuple([arg.shape for arg in args])
            label = node.operator, node.attrs, axes
        operands = tuple([self.terms[arg] for arg in args])
        size = min(
            sum([self._ranks[operand][2] for operand in operands]) + (node.op != "constant"), _LARGEST_TREE
        )
        self.terms[node] = term
        self.nodes.append(node)
        self.examples.append(node)
        self.operands.append(operands)
        self.symbols.append(OPAQUE if is_opaque else self.encoding.symbol(node))
        self.labels.append(self._label_numbers.setdefault(label, len(self._label_numbers)))
        self._ranks.append((shapes.nominal_size(node.shape), len(node.shape), size))
        self._built_on.append(args)
        self.class_of.append(EClass(term, [term], node))
        for operand, arg in zip(operands, args, strict=True):
            self.class_of[operand].readers.append(term)
            if self.class_of[operand].best is not arg:
                self._outdated.add(term)
        if (twin := self.enodes.setdefault(self.key(term), term)) != term:
            self._unite(self._congruence(twin, term))
        return term

    def key(self, term: int) -> Key:
        """The term's e-node."""
        numbers = [self.class_of[operand].number for operand in self.operands[term]]
        return (self.labels[term], *(sorted(numbers) if self.nodes[term].operator.commutative else numbers))

    def read_rules(self) -> None:
        """Loads the rules for the operators that the graph now holds, and updates its constants' symbols."""
        self.encoding.expects({node.op for node in self.nodes})
        for term, node in enumerate(self.nodes):
            if self.symbols[term] == CONSTANT:
                self.symbols[term] = self.encoding.symbol(node)

    def near_merges(self, levels: int) -> list[int]:
        """The terms that a pattern of so many levels can span if it touches a class that has merged."""
        class_of = self.class_of
        near = {group for group in class_of if len(group.terms) > 1}
        near.update(class_of[equality.second] for equality in self.replacements)
        edge = near
        for _ in range(levels):
            edge = {class_of[term] for group in edge for term in group.readers} - near
            near |= edge
        edge = near
        for _ in range(levels):
            edge = {class_of[k] for group in edge for term in group.terms for k in self.operands[term]} - near
            near |= edge
        return [term for term, group in enumerate(class_of) if group in near]

    def classes(self) -> list[EClass]:
        return list(dict.fromkeys(self.class_of))

    def is_fixed(self, term: int) -> bool:
        return self.nodes[term] in self.context.fixed

    def equate(self, equality: Equality) -> None:
        """Merges two classes at the next `rebuild`. A fixed node stays alone in its class, as it is."""
        if self.is_fixed(equality.second):
            self.replacements.append(equality)
        elif not self.is_fixed(equality.first):
            self.merges.append(equality)

    def rebuild(self) -> None:
        """Restores congruence, and passes constants and smaller shapes up to the terms that read them."""
        while self._merged < len(self.merges) or self._outdated:
            pending, self._merged = self.merges[self._merged :][::-1], len(self.merges)
            while pending:
                pending += self._unite(pending.pop())
            self._respell()
        self.enodes = dict(sorted(self.enodes.items(), key=operator.itemgetter(1)))

    def _unite(self, equality: Equality) -> list[Equality]:
        """Makes one class of two. Returns the congruences that follow."""
        first, second = equality[:2]
        kept, gone = self.class_of[first], self.class_of[second]
        if kept is gone:
            return []
        if gone.number < kept.number:
            kept, gone = gone, kept
        self.reasons[first][second] = self.reasons[second][first] = equality
        moved = [self.enodes.pop(key) for key in map(self.key, gone.readers) if key in self.enodes]
        for term in gone.terms:
            self.class_of[term] = kept
        ours, theirs = self.terms[kept.best], self.terms[gone.best]
        if _are_different_constants(kept.best, gone.best):
            raise ContradictionError(self, ours, theirs)
        if (self._ranks[theirs], theirs) < (self._ranks[ours], ours):
            kept.best = gone.best
            self._outdated.update(kept.readers)
        else:
            self._outdated.update(moved)
        kept.terms = sorted(kept.terms + gone.terms)
        kept.readers += gone.readers
        following = []
        for term in moved:
            if (twin := self.enodes.setdefault(key := self.key(term), term)) != term:
                self.enodes[key] = min(twin, term)
                following.append(self._congruence(twin, term))
        return following

    def _congruence(self, first: int, second: int) -> Equality:
        """The equality of two terms that apply the same operation to equal operands."""
        ours, theirs, class_of = self.operands[first], self.operands[second], self.class_of
        if any(class_of[one] is not class_of[other] for one, other in zip(ours, theirs, strict=True)):
            ours = ours[::-1]
        return Equality(first, second, premises=tuple(zip(ours, theirs, strict=True)))

    def _respell(self) -> None:
        """Adds what an e-node becomes on its operands' best terms, if it folds, shrinks or is respelled."""
        outdated, self._outdated = self._outdated, set()
        for term in sorted({self.enodes[self.key(term)] for term in outdated}):
            node, operands = self.nodes[term], self.operands[term]
            best = tuple([self.class_of[operand].best for operand in operands])
            if best == self._built_on[term] or self.is_fixed(term):
                continue
            self._built_on[term] = best
            try:
                plain = rebuilt(node, best)
            except AlgsimpError:  # a constant's class can hold values whose shapes never met
                continue
            new = self.examples[term] = self.context.settle(plain)
            if (new is not plain or new.shape != node.shape) and node not in self.context.as_written:
                premises = tuple(zip(operands, map(self.terms.__getitem__, best), strict=True))
                names = ("fold_constants",) if new.op == "constant" else ()
                self.equate(Equality(term, self.add(new), names, premises))


def rewritable(outputs: Iterable[Node], context: Context) -> list[Node]:
    """The operations that a rule may replace, operands first."""
    fixed, as_written = context.fixed, context.as_written
    return [node for node in walk(outputs, fixed) if node.args and not (node in fixed or node in as_written)]


def is_hidden(node: Node, context: Context) -> bool:
    """Whether rules must leave the operation alone. Its operands may still change."""
    if node in context.as_written or is_infix(node) or len(node.args) > MOST_OPERANDS:
        return True
    # libm's power is not the ufunc's, and a complex product's bits depend on the order of its operands.
    return context.mode == "exact" and (
        (node.op == "power" and bool(node.attrs)) or (node.op == "multiply" and node.is_complex)
    )


def _are_different_constants(first: Node, second: Node) -> bool:
    """Whether they are constants that rounding cannot reconcile."""
    a, b = first.number, second.number
    if a is None or b is None:
        return False
    if first.dtype.kind in "biu":
        return bool(a != b)
    return bool(abs(a - b) > limits(first.dtype).eps ** 0.5 * max(abs(a), abs(b), 1))  # not if either is inf
