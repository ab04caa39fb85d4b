"""What every pass of one search shares."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from algsimp.analysis.domain import Domain
from algsimp.analysis.facts import FactTable
from algsimp.budget import Budget
from algsimp.contract.accuracy import AccuracyCheck
from algsimp.ir.node import Node, walk
from algsimp.rewrite.cost import CostModel
from algsimp.rewrite.rulebook.fold import canonical, folded
from algsimp.rewrite.rulebook.ruleset import RuleSet

T = TypeVar("T")
_SUMMING_NOISE = 1e-13
"""Costs this close are the same prices, added in another order."""


class Prices(dict[Node, float]):
    """The price of each node under a cost model, worked out on demand."""

    def __init__(self, model: CostModel) -> None:
        self._model = model

    def __missing__(self, node: Node) -> float:
        price = self[node] = self._model(node)
        return price


@dataclass
class Context:
    """The settings of one search, and what its passes have learnt of the program."""

    mode: str
    rules: RuleSet
    price: CostModel
    budget: Budget
    facts: FactTable
    unconditional: bool = False
    guarded: bool = False
    """Only calls run the answer, so its guard may stand in for undeclared ranges."""
    extents: Mapping[str, int] = field(default_factory=dict)
    """The lengths at which named extents are priced."""
    fixed: set[Node] = field(default_factory=set)
    """Taken as they are, with all that feeds them."""
    paid: set[Node] = field(default_factory=set)
    """Fixed nodes that lie outside the part being rewritten, so that their cost is not its concern."""
    domain: Domain = field(default_factory=lambda: Domain((), FactTable({})))
    """What the program's own domain adds to `facts`."""
    current_domain: Domain = field(default_factory=lambda: Domain((), FactTable({})))
    """The same for the form that is being rewritten, whose nodes may be new."""
    as_written: set[Node] = field(default_factory=set)
    """Operations that the accuracy check took back. Their operands may still change."""
    applied: set[Hashable] = field(default_factory=set)
    """The rule matches that earlier rounds have tried. None of them is worth another e-graph."""
    _costs: dict[tuple[Node, ...], float] = field(default_factory=dict)
    _checks: dict[tuple[Node, ...], AccuracyCheck] = field(default_factory=dict)
    observer: Callable[[str, Any], None] | None = None
    extractor: Callable[[Any], Any] | None = None
    stop_reason: str = "saturated"
    started: float = field(default_factory=time.monotonic)

    def does(self, step: str) -> bool:
        """Whether the named step is switched on."""
        return step in self.rules.steps

    @property
    def leaves_arithmetic_to_steps(self) -> bool:
        """The normal forms order sums and products sooner than rules. Only a thorough search has both."""
        return "collect_terms" in self.rules.steps and not self.budget.thorough

    def domain_of(self, outputs: Sequence[Node]) -> Domain:
        """Empty where no guard could check a fact."""
        return Domain(() if self.mode == "exact" or self.unconditional else outputs, self.facts)

    def accuracy_check(self, written: tuple[Node, ...]) -> AccuracyCheck:
        """The check that compares other forms with these outputs."""
        if written not in self._checks:
            leaves = {node: self.facts[node] for node in walk(written) if node.op == "input"}
            corners = not all(self.facts[node].finite for node in written)
            self._checks[written] = AccuracyCheck(
                written, leaves, non_finite=self.unconditional, corners=corners
            )
        return self._checks[written]

    def settle(self, node: Node) -> Node:
        """The node folded and in its standard spelling. Every new node goes through this."""
        return canonical(folded(node) if "fold_constants" in self.rules.steps else node)

    def out_of_time(self) -> bool:
        """Whether the budget's seconds have passed. If so, that becomes the stop reason."""
        if self.budget.seconds is not None and time.monotonic() - self.started >= self.budget.seconds:
            self.stop_reason = "time limit"
        return self.stop_reason == "time limit"

    def progress(self, items: Sequence[T], label: str) -> Iterable[T]:
        """Shows a bar on a terminal, in a thorough search."""
        if not self.budget.thorough:
            return items
        from tqdm import tqdm

        bar: Iterable[T] = tqdm(items, desc=f"algsimp {label}", disable=None, leave=False, delay=0.3)
        return bar

    def own_cost(self, outputs: Iterable[Node]) -> float:
        """The cost of a program, without the nodes that are `paid` for elsewhere."""
        roots = tuple(outputs)
        if self.paid:
            return sum(map(self.price, itertools.filterfalse(self.paid.__contains__, walk(roots, self.paid))))
        if (cost := self._costs.get(roots)) is None:
            cost = self._costs[roots] = sum(map(self.price, walk(roots)))
        return cost

    def gains(self, new: Candidate, old: Candidate) -> bool:
        """Whether it is cheaper or, at the same cost, has fewer operations."""
        if not math.isclose(new.cost, old.cost, rel_tol=_SUMMING_NOISE):
            return new.cost < old.cost
        counts = [sum(bool(node.args) for node in walk(form.outputs, self.paid)) for form in (new, old)]
        return counts[0] < counts[1]

    def candidate(
        self,
        outputs: Iterable[Node],
        replaces: dict[Node, Node],
        conditions: Iterable[Node],
        used: Iterable[str],
    ) -> Candidate:
        """Prices a new form of the program, and shows it to the observer."""
        outputs = tuple(outputs)
        self.domain.add_form(outputs, replaces, self.paid)
        cost = self.own_cost(outputs)
        made = Candidate(
            outputs, cost, replaces, tuple(dict.fromkeys(conditions)), tuple(dict.fromkeys(used))
        )
        if self.observer:
            self.observer("candidate", made)
        return made


@dataclass(slots=True)
class Candidate:
    """One way to compute a pass's input."""

    outputs: tuple[Node, ...]
    cost: float
    replaces: dict[Node, Node]
    """Nodes of the pass's input, and the nodes that have their values here, broadcasts aside."""
    conditions: tuple[Node, ...] = ()
    used: tuple[str, ...] = ()
    """The names of the rules and steps that made it."""

    def then(self, later: Candidate) -> Candidate:
        """This pass followed by one that took its outputs."""
        replaces = {old: later.replaces[new] for old, new in self.replaces.items() if new in later.replaces}
        conditions = tuple(dict.fromkeys(self.conditions + later.conditions))
        return Candidate(
            later.outputs, later.cost, replaces, conditions, tuple(dict.fromkeys(self.used + later.used))
        )
