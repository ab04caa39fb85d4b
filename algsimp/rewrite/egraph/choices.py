"""A saturated e-graph as a problem of choice: classes, and the priced ways to compute each."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node
from algsimp.ir.postorder import postorder
from algsimp.rewrite.egraph.graph import Equality, Graph

ASSUME = "assume"
"""The operator of a choice that takes another class's value, under conditions."""
_TIE_BREAK = 2.0**-20
"""The price of a free operation, such as a view, so that of two equal costs the shorter program wins."""


@dataclass(eq=False, slots=True)
class Choice:
    """An e-node with its cost: one way to compute a class from other classes."""

    op: str
    children: tuple[int, ...]
    cost: float
    example: Node
    """The node that it builds from the smallest member of each child class."""
    term: int
    replacement: Equality | None = None
    """What an `ASSUME` choice rests on."""

    @property
    def place(self) -> tuple[bool, int]:
        """A sort key that is the same in every process."""
        return self.op == ASSUME, self.example.digest


@dataclass
class Choices:
    """The e-nodes of each class, and the classes that the program returns."""

    classes: list[list[Choice]] = field(default_factory=list)
    roots: list[int] = field(default_factory=list)
    start: dict[int, Choice] = field(default_factory=dict)
    """A choice for every class, free of cycles, that gives the best program known before saturation."""
    class_of: dict[Node, int] = field(default_factory=dict)

    @functools.cached_property
    def components(self) -> dict[int, int]:
        """Each class's strongly connected component, by Kosaraju's algorithm. A cycle stays within one."""
        below = [[child for choice in members for child in choice.children] for members in self.classes]
        above: list[list[int]] = [[] for _ in below]
        for owner, children in enumerate(below):
            for child in children:
                above[child].append(owner)
        components: dict[int, int] = {}
        for first in reversed(postorder(range(len(below)), below.__getitem__)):
            pending = [first]
            for owner in pending:  # grows as it goes
                if owner not in components:
                    components[owner] = first
                    pending += above[owner]
        return components


def choices_of(graph: Graph, outputs: Sequence[Node]) -> Choices | None:
    """The e-graph's classes and priced e-nodes, for extraction.

    None if some output has no choice of the right shape.
    """
    priced = _priced_enodes(graph)
    start: dict[int, Choice] = {}
    pending = priced
    while pending:  # earlier terms first, so that the program as given is the start
        waiting = []
        for owner, choice in pending:
            if all(map(start.__contains__, choice.children)):
                start.setdefault(owner, choice)
            elif owner not in start:
                waiting.append((owner, choice))
        pending = waiting if len(waiting) < len(pending) else []
    numbers = {owner: k for k, owner in enumerate(start)}
    classes: list[list[Choice]] = [[] for _ in numbers]
    for owner, choice in priced:
        if all(map(numbers.__contains__, choice.children)):
            choice.children = tuple([numbers[child] for child in choice.children])
            classes[numbers[owner]].append(choice)
    for members in classes:
        if len(members) > 1:
            members.sort(key=lambda choice: choice.place)
    owners = ((node, graph.class_of[term].number) for node, term in graph.terms.items())
    class_of = {node: numbers[owner] for node, owner in owners if owner in numbers}
    if not all(map(class_of.__contains__, outputs)):
        return None
    roots = [class_of[node] for node in outputs]
    return Choices(classes, roots, {numbers[owner]: choice for owner, choice in start.items()}, class_of)


def _priced_enodes(graph: Graph) -> list[tuple[int, Choice]]:
    """Each e-node whose shape is no larger than its class's, as the class's number and a priced choice."""
    context, class_of, priced = graph.context, graph.class_of, []
    for term in graph.enodes.values():
        owner, example = class_of[term], graph.examples[term]
        children = tuple([class_of[operand].number for operand in graph.operands[term]])
        if owner.number not in children and _fits(example.shape, owner.best.shape):
            cost = (context.price(example) or _TIE_BREAK) if children and example.args else 0.0
            priced.append((owner.number, Choice(graph.nodes[term].op, children, cost, example, term)))
    seen = set()
    for equality in sorted(graph.replacements, key=lambda equality: len(equality.conditions)):
        owner, value = class_of[equality.first], class_of[equality.second]
        if owner is not value and (owner, value) not in seen and _fits(value.best.shape, owner.best.shape):
            seen.add((owner, value))
            priced.append(
                (owner.number, Choice(ASSUME, (value.number,), 0, value.best, equality.first, equality))
            )
    return priced


def _fits(shape: shapes.Shape, whole: shapes.Shape) -> bool:
    """Whether `shape` broadcasts to `whole`."""
    if shape == whole:
        return True
    with contextlib.suppress(AlgsimpError):
        return shapes.broadcast(shape, whole) == whole
    return False
