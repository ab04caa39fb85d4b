"""Groups values into stages: passes over one space, which keep everything else in registers."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from algsimp.ir.node import Node
from algsimp.kernel.partition.order import deepest_first
from algsimp.kernel.schedule.graph import Buffer, Edge, Kind, Value, View, in_order
from algsimp.kernel.schedule.sizes import Sizes, Symbol, dense_strides, nominal

SCRATCH = Symbol("scratch")
WORTH_STORING = 10
"""Cycles. A cheaper value that two stages need is computed in both."""

_LEAVES = (Kind.LOAD, Kind.LITERAL)
_SHORT_POWERS = (-1, 0, 0.5, 1, 2, 3, 4)
"""The exponents that take a few products, a division or a root, and no logarithm."""
_CYCLES_PER_COST = 0.7
"""Converts a heavy operator's cost in NumPy to the cycles of its vector form."""
_DIVISION_CYCLES = 5
"""The divider takes a new vector of float64 about this often."""
_SIMPLE_CYCLES = 0.5
"""Two additions or products start in each cycle."""
_LATENCY_PER_CYCLE = 4
"""A result comes this many times later than the next independent operation could start."""


@dataclass(eq=False)
class Stage:
    """One pass over a loop space."""

    space: Sizes
    reduced: tuple[int, ...]
    roots: list[Value]
    """What it stores or checks."""
    body: list[Value] = field(default_factory=list)
    """What it computes, operands first."""

    def loads(self) -> Iterator[Edge]:
        computed = set(self.body)
        for value in self.body:
            yield from (x for x in value.operands if x.value not in computed and x.value.kind != Kind.LITERAL)


def is_heavy(value: Value) -> bool:
    """Whether its form takes dozens of instructions."""
    node = value.node
    is_short_power = node.op == "power" and node.args[1].number in _SHORT_POWERS
    return value.kind == Kind.FORM and node.operator.rounds and not is_short_power


def cycles(value: Value) -> float:
    """Roughly how long one vector of the value keeps the processor busy."""
    if is_heavy(value):
        return _CYCLES_PER_COST * value.node.operator.cost
    return _DIVISION_CYCLES if value.kind == Kind.FORM and uses_divider(value.node) else _SIMPLE_CYCLES


def latency(body: Sequence[Value]) -> float:
    """Roughly how many cycles the longest chain of dependent values takes. Operands come first."""
    ready: dict[Value, float] = {}
    for value in body:
        ready[value] = cycles(value) + max([ready.get(edge.value, 0) for edge in value.operands], default=0)
    return _LATENCY_PER_CYCLE * max(ready.values(), default=0)


def uses_divider(node: Node) -> bool:
    """Whether it runs on the processor's divider, which works beside the other units but slowly."""
    return node.operator.divisor is not None or node.op == "sqrt"


def form_stages(sinks: Sequence[Value]) -> list[Stage]:
    """Stages in the order that they run. Every value that passes between two of them gets a view."""
    stages = _schedule(sinks)
    home = {root: stage for stage in stages for root in stage.roots}
    first: dict[Value, Stage] = {}
    price: dict[Value, float] = {}

    def is_loaded(stage: Stage, value: Value) -> bool:
        return home.get(value, stage) is not stage

    def load_if_costly(stage: Stage, value: Value) -> bool:
        if value not in home and price.get(value, 0) > WORTH_STORING:
            home[value] = first[value]
            home[value].roots.append(value)
        return is_loaded(stage, value)

    for stage in stages:
        for value in _walk(stage.roots, functools.partial(load_if_costly, stage)):
            first.setdefault(value, stage)
            price[value] = cycles(value) + sum(
                _SIMPLE_CYCLES if x in home else price.get(x, _SIMPLE_CYCLES) for x, _ in value.operands
            )
    for stage in stages:
        stage.body = _walk(stage.roots, functools.partial(is_loaded, stage))
    _give_views(stages)
    return stages


def _walk(roots: Iterable[Value], is_loaded: Callable[[Value], bool]) -> list[Value]:
    """What must be computed to get the roots. `is_loaded` is asked of each value that is reached."""

    def computed(values: Iterable[Value]) -> list[Value]:
        return [value for value in values if value.kind not in _LEAVES and not is_loaded(value)]

    return deepest_first(
        computed(roots), lambda x: computed(edge.value for edge in x.operands), attrgetter("depth")
    )


def _schedule(sinks: Sequence[Value]) -> list[Stage]:
    """Groups and orders the roots. Small spaces run early and large ones late, to need few large passes."""
    order = _walk(sinks, lambda value: False)
    roots = set(sinks)
    waiting = dict.fromkeys(order, 0)
    inline_readers: dict[Value, list[Value]] = defaultdict(list)
    later_readers: dict[Value, list[Value]] = defaultdict(list)
    for value in order:
        for edge in value.operands:
            if edge.value in waiting:
                waiting[value] += 1
                (inline_readers if value.inlines(edge) else later_readers)[edge.value].append(value)
    roots.update(later_readers)
    position = {value: k for k, value in enumerate(order)}
    ready: dict[tuple[Sizes, tuple[int, ...]], list[Value]] = defaultdict(list)
    stages: list[Stage] = []
    freed = [value for value in order if not waiting[value]]

    def release(readers: Iterable[Value]) -> None:
        for reader in readers:
            waiting[reader] -= 1
            if not waiting[reader]:
                freed.append(reader)

    while True:
        while freed:
            value = freed.pop()
            if value in roots:
                ready[value.space, value.reduced].append(value)
            release(inline_readers.get(value, ()))
        if not ready:
            return stages
        space, reduced = min(ready, key=_priority)
        members = ready.pop((space, reduced)) + ready.pop((space, ()), [])
        stages.append(Stage(space, reduced, sorted(members, key=position.__getitem__)))
        for value in members:
            release(later_readers.get(value, ()))


def _priority(key: tuple[Sizes, tuple[int, ...]]) -> tuple[int, int, bool, bool]:
    """Reductions along rows come after the others, to be next to the stages that can share their rows."""
    space, reduced = key
    return len(space), nominal(space), not reduced, 0 not in reduced


def _give_views(stages: Sequence[Stage]) -> None:
    """Places each value that a later stage loads: in an output that its last reader writes, or in scratch."""
    last_reader = {edge.value: stage for stage in stages for edge in stage.loads()}
    vacant = {
        stage: [
            x
            for x in stage.roots
            if x.view and not x.reduced and (x.kind != Kind.STORE or len(x.operands) == 1)
        ]
        for stage in stages
    }
    out_of_step = {x for stage in stages for x, axes in stage.loads() if axes != in_order(len(stage.space))}
    for value, stage in last_reader.items():
        if value.view:
            continue
        host = next((x for x in vacant[stage] if x.dtype == value.dtype), None)
        if host and value not in out_of_step:
            vacant[stage].remove(host)
            value.view = host.view
        else:
            value.view = View(Buffer(SCRATCH), 0, dense_strides(value.extents, value.dtype.itemsize))
