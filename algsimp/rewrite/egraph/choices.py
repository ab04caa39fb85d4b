"""A saturated e-graph as a problem of choice: classes, and the priced ways to compute each."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from algsimp.analysis.facts import limits
from algsimp.analysis.sums import PROTECTED
from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import FLOAT64, Node, make, variable, walk
from algsimp.ir.operators import OPERATORS
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.egraph.encoding import (
    DTYPE_CODES,
    DTYPES,
    NUMBER,
    OPAQUE,
    SAME,
    Row,
    code_dtype,
    constructor,
    encode,
)
from algsimp.rewrite.egraph.engine import Saturation, saturate
from algsimp.rewrite.rulebook.fold import BROADCASTS, fit, rebuilt
from algsimp.rewrite.rulebook.match import literal
from algsimp.rewrite.rulebook.predicates import Predicate

_NOT_PRICED = variable("not priced", FLOAT64, ())


class UnsoundRulesError(AlgsimpError):
    """Two different constants met in one class. `suspects` names the rules that fired."""

    def __init__(self, first: Node, second: Node, suspects: Sequence[str]) -> None:
        super().__init__(f"the rules prove {first.number} == {second.number}")
        self.suspects = suspects


@dataclass(eq=False, slots=True)
class Choice:
    """An e-node."""

    op: str
    children: tuple[int, ...]
    build: Callable[[Sequence[Node]], Node]
    cost: float = 0.0
    example: Node = _NOT_PRICED
    """What it builds from the smallest member of each child."""
    assumes: tuple[Predicate, int] | None = None
    """A condition, and the class that it is about."""

    @property
    def place(self) -> tuple[bool, int]:
        """An order that is the same in every process."""
        return self.op == "assume", self.example.digest


@dataclass
class Choices:
    classes: list[list[Choice]] = field(default_factory=list)
    roots: list[int] = field(default_factory=list)
    start: dict[int, Choice] = field(default_factory=dict)
    """A choice for every class, free of cycles, that gives the best program known before saturation."""
    class_of: dict[Node, int] = field(default_factory=dict)
    fired: list[str] = field(default_factory=list)


def explore(candidates: Sequence[Candidate], context: Context) -> Choices:
    """Saturates an e-graph of candidates for the same outputs, the best first."""
    encoding = encode(context.rules, context.mode)
    roots = [node for candidate in candidates for node in candidate.outputs]
    order = walk(roots, stop=context.fixed)
    table = _Table(order, context)
    equal = [pair for other in candidates[1:] for pair in _equal_nodes(candidates[0], other)]
    rows = table.rows + [
        (SAME, 0, 0, 0, table.ids[a], table.ids[b], 0, 0.0, 0)
        for a, b in equal
        if a in table.ids and b in table.ids
    ]
    saturation = saturate(encoding, rows, context)
    if saturation.stop_reason != "saturated" and context.stop_reason != "time limit":
        context.stop_reason = saturation.stop_reason
    choices = table.read_back(saturation)
    choices.roots = [choices.class_of[node] for node in candidates[0].outputs]
    if context.observer:
        context.observer("saturation", (encoding, rows, saturation, choices))
    return choices


def _equal_nodes(one: Candidate, other: Candidate) -> list[tuple[Node, Node]]:
    pairs = [(new, other.replaces[old]) for old, new in one.replaces.items() if old in other.replaces]
    return [(a, b) for a, b in (*pairs, *zip(one.outputs, other.outputs, strict=True)) if a is not b]


class _Table:
    """Numbers the nodes on their way in, and makes sense of the numbers on their way out."""

    def __init__(self, order: list[Node], context: Context) -> None:
        self.order, self.context = order, context
        self.encoding = encode(context.rules, context.mode)
        self.ids = {node: k for k, node in enumerate(order)}
        self.reductions: dict[tuple[Any, ...], Node] = {}
        self.rows: list[Row] = [self._row(node) for node in order]

    def _row(self, node: Node) -> Row:
        context, number = self.context, self.ids[node]
        bits = self.encoding.bits(node, context.facts[node])
        dtype = DTYPE_CODES[code_dtype(node)]
        if (value := _as_float(node)) is not None:
            return NUMBER, number, dtype, 0, 0, 0, 0, value, bits
        code = self.encoding.operators.get(node.op)
        if code is None or node in context.fixed or node in context.as_written or self._is_apart(node):
            return OPAQUE, number, dtype, 0, 0, 0, 0, 0.0, bits
        attribute = int(node.attrs == PROTECTED)
        if node.op == "astype":
            attribute = DTYPE_CODES[node.dtype]
        elif node.operator.kind == "reduction":
            key = (node.attrs[0], node.args[0].shape)
            self.reductions.setdefault(key, node)
            attribute = 2 * list(self.reductions).index(key) + node.attr("keepdims")
        a, b, c = [*[self.ids[arg] for arg in node.args], 0, 0][:3]
        return code, number, dtype, attribute, a, b, c, 0.0, bits

    def _is_apart(self, node: Node) -> bool:
        """Whether a row would lose something: a second dtype, or that a power is libm's and not the ufunc."""
        if node.op == "power" and node.attrs:
            return self.context.mode == "exact" or make("power", node.args) in self.ids
        return node.op != "where" and node.args[0].dtype != node.args[-1].dtype

    def read_back(self, saturation: Saturation) -> Choices:
        tables = saturation.tables
        owners: dict[int, int] = dict(tables["Id"])
        choices = Choices(class_of={node: owners[k] for k, node in enumerate(self.order)})
        choices.fired = sorted({self.encoding.rules[int(k)].name for k in saturation.matches if k.isdigit()})
        found: dict[Any, tuple[int, Choice]] = {}
        inserted = [
            self._inserted(node, row, choices, found) for node, row in zip(self.order, self.rows, strict=True)
        ]
        for dtype, value, owner in tables.get("Number", ()):
            if (NUMBER, dtype, value) not in found:
                found[NUMBER, dtype, value] = owner, _leaf(literal(value, DTYPES[dtype]))
        for op in self.encoding.operators:
            for _, attribute, *operands, owner in tables.get(constructor(op), ()):
                if (key := _key(op, attribute, operands)) not in found:
                    found[key] = owner, Choice(op, tuple(operands), self._builder(op, attribute))
        for _, number, value, subject, owner in tables.get("Assume", ()):
            assumes = (self.encoding.assumptions[number][1], subject) if number >= 0 else None
            found[number, value, subject, owner, "assume"] = (
                owner,
                Choice("assume", (value,), _first, assumes=assumes),
            )
        count = max(place for table in tables.values() for row in table for place in (row[-1], *row[2:]))
        choices.classes = [[] for _ in range(count + 1)]
        for owner, choice in found.values():
            if owner not in choice.children:
                choices.classes[owner].append(choice)
        for node, choice in zip(self.order, inserted, strict=True):
            choices.start.setdefault(choices.class_of[node], choice)
        self._price(choices)
        return choices

    def _inserted(
        self, node: Node, row: Row, choices: Choices, found: dict[Any, tuple[int, Choice]]
    ) -> Choice:
        whole = not node.args or node in self.context.fixed
        children = () if whole else tuple([choices.class_of[arg] for arg in node.args])
        if row[0] == NUMBER:
            key: Any = (NUMBER, row[2], row[7])
        else:
            key = node if row[0] == OPAQUE else _key(node.op, row[3], children)
        if key not in found:
            if whole:
                choice = _leaf(node)
            elif node.op in BROADCASTS:
                choice = Choice(node.op, children[:1], _first)  # shapes are restored later
            else:
                choice = Choice(node.op, children, lambda args: self.context.settle(rebuilt(node, args)))
            found[key] = choices.class_of[node], choice
        return found[key][1]

    def _builder(self, op: str, attribute: int) -> Callable[[Sequence[Node]], Node]:
        settle = self.context.settle
        if OPERATORS[op].kind == "reduction":
            like = list(self.reductions.values())[attribute // 2]
            axes = (like.attrs[0], ("keepdims", bool(attribute % 2)))
            return lambda args: settle(make(op, (fit(args[0], like.args[0]),), axes))
        attrs = (("dtype", DTYPES[attribute]),) if op == "astype" else PROTECTED if attribute else ()
        return lambda args: settle(make(op, tuple(args), attrs))

    def _price(self, choices: Choices) -> None:
        """Prices each choice on the smallest member of each child, and completes `start`."""
        context = self.context
        smallest: dict[int, Node] = {}
        allowed: dict[int, list[shapes.Shape]] = {}
        for node in self.order:
            owner = choices.class_of[node]
            allowed.setdefault(owner, []).append(node.shape)
            if node.op not in BROADCASTS and _rank(node) < _rank(smallest.get(owner)):
                smallest[owner] = node
        changes_axes = any(node.operator.kind not in ("leaf", "elementwise") for node in self.order)
        pending = [(owner, choice) for owner, members in enumerate(choices.classes) for choice in members]
        while pending:  # in waves, so that egglog's order of rows has no say
            ready, waiting = [], []
            for entry in pending:
                choice = entry[1]
                if None in (args := [smallest.get(child) for child in choice.children]):
                    waiting.append(entry)
                    continue
                if changes_axes and not _fits(choice, args, allowed.get(entry[0])):  # type: ignore[arg-type]
                    continue
                example = choice.example = choice.build(args)  # type: ignore[arg-type]
                choice.cost = 0 if example in context.fixed or example in args else context.price(example)
                ready.append(entry)
            for owner, choice in sorted(ready, key=lambda entry: entry[1].place):
                known, example = smallest.get(owner), choice.example
                choices.start.setdefault(owner, choice)
                if known is None or (known is not example and choice.op != "assume"):
                    if known and _differ(known, example):
                        raise UnsoundRulesError(known, example, choices.fired)
                    smallest[owner] = min(known or example, example, key=_rank)
            pending = waiting if ready else []
        for members in choices.classes:  # what cannot be built stems from an earlier program's rows
            members[:] = sorted(
                [choice for choice in members if choice.example is not _NOT_PRICED],
                key=lambda choice: choice.place,
            )


def _fits(choice: Choice, args: Sequence[Node], allowed: Sequence[shapes.Shape] | None) -> bool:
    """A scalar's class may hold equal values of any shape, and rules then combine those that never met."""
    if not args or choice.op not in OPERATORS or OPERATORS[choice.op].kind != "elementwise":
        return True
    try:
        shape = functools.reduce(shapes.broadcast, [arg.shape for arg in args])
    except AlgsimpError:
        return False
    for whole in allowed or [shape]:
        with contextlib.suppress(AlgsimpError):
            if shapes.broadcast(shape, whole) == whole:
                return True
    return False


def _leaf(node: Node) -> Choice:
    return Choice(node.op, (), lambda args: node)


def _first(args: Sequence[Node]) -> Node:
    return args[0]


def _key(op: str, attribute: int, children: Sequence[int]) -> tuple[Any, ...]:
    return op, attribute, *(sorted(children) if OPERATORS[op].commutative else children)


def _rank(node: Node | None) -> tuple[float, bool]:
    return (shapes.nominal_size(node.shape), node.op != "constant") if node else (float("inf"), True)


def _as_float(node: Node) -> float | None:
    """The literal that a rule would write for it. egglog cannot tell -0.0 from 0.0."""
    number = node.number
    if number is None or number != number or (number == 0 and str(number)[0] == "-"):
        return None
    if node.dtype.kind != "f":
        return float(number) if abs(number) < 2**53 else None
    return float(number if node.dtype.itemsize == 8 else str(node.value))


def _differ(first: Node, second: Node) -> bool:
    """Whether they are constants that rounding cannot reconcile."""
    a, b = first.number, second.number
    if a is None or b is None or first is second:
        return False
    if first.dtype.kind != "f":
        return bool(a != b)
    return bool(abs(a - b) > limits(first.dtype).eps ** 0.5 * max(abs(a), abs(b), 1))  # not if either is inf
