"""Plans: computations whose sums and products are not yet split into pairs, so that pairs can be shared."""

from __future__ import annotations

import functools
import heapq
import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

from algsimp.ir.node import Attrs, Node, label_digest, make
from algsimp.ir.shapes import nominal_size
from algsimp.rewrite.polynomial.chains.terms import Build

_MOST_SHARED_PARTS = 24
"""The pairs of a longer chain are too many to list."""


class Plan:
    """A `build` of its parts, a chain of them (`op` is "add" or "multiply"), or a power of one."""

    __slots__ = ("build", "digest", "negated", "node", "op", "parts")

    op: str
    parts: Sequence[Plan]
    negated: frozenset[Plan]
    """The parts that a sum subtracts. It adds at least one."""
    build: Build
    digest: int
    node: Node | None


Pair = tuple[Plan, Plan, bool]
"""Two operands of a chain, and whether just one of them is subtracted."""


_digest = operator.attrgetter("digest")
_NONE = frozenset[Plan]()


class Planner:
    """Makes and interns plans, shares pairs between them, and at last makes their nodes."""

    def __init__(self, settle: Callable[[Node], Node]) -> None:
        self._settle = settle
        self._plans: dict[Hashable, Plan] = {}
        self._exponents: dict[Plan, dict[int, Plan]] = defaultdict(dict)

    def _new(self, key: Hashable, op: str, parts: Sequence[Plan], digest: int) -> Plan:
        plan = self._plans[key] = Plan()
        plan.op, plan.parts, plan.node, plan.negated = op, parts, None, _NONE
        plan.digest = hash((digest, *map(_digest, parts)))
        return plan

    def leaf(self, node: Node) -> Plan:
        if (plan := self._plans.get(node)) is None:
            plan = self._new(node, "leaf", (), node.digest)
            plan.node = node
        return plan

    def call(self, label: Hashable, build: Build, parts: Sequence[Plan]) -> Plan:
        if (plan := self._plans.get(key := (label, *parts))) is None:
            plan = self._new(key, "call", parts, label_digest(label))
            plan.build = build
        return plan

    def apply(self, op: str, *parts: Plan, attrs: Attrs = ()) -> Plan:
        return self.call((op, attrs), _builder(op, attrs), parts)

    def chain(self, op: str, parts: Sequence[Plan], negated: Sequence[Plan] = ()) -> Plan:
        """The sum or the product of the parts. A sum subtracts those that are `negated`."""
        if len(parts) == 1:
            return parts[0]
        parts, minus = sorted(parts, key=_digest), frozenset(negated) if negated else _NONE
        if (plan := self._plans.get(key := (op, minus, *parts))) is None:
            plan = self._new(key, op, parts, hash((op == "add", *sorted(map(_digest, minus)))))
            plan.negated = minus
        return plan

    def power(self, base: Plan, exponent: int) -> Plan:
        if exponent == 1:
            return base
        if exponent not in self._exponents[base]:
            self._exponents[base][exponent] = self._new((base, exponent), "power", (base,), exponent)
        return self._exponents[base][exponent]

    def chain_powers(self) -> None:
        """Makes each power from two lower ones of its base, adding as few as it can."""
        for base, wanted in list(self._exponents.items()):
            have = {1: base}
            todo = sorted(wanted, reverse=True)
            while todo:
                exponent = todo[-1]
                halves = (
                    k for k in sorted(have, key=lambda k: abs(2 * k - exponent)) if exponent - k in have
                )
                if (low := next(halves, 0)) == 0:
                    todo.append(exponent - 1 if exponent % 2 else exponent // 2)
                    continue
                plan = have[todo.pop()] = self.power(base, exponent)
                plan.op, plan.parts = "multiply", [have[low], have[exponent - low]]

    def open_powers(self) -> None:
        """Writes `a*x**2` as `a*x*x` where nothing else needs that power, and another product holds `a*x`.

        It follows `chain_powers`, which makes each power a product of two.
        """
        powers = {plan for made in self._exponents.values() for plan in made.values()}
        if not powers:
            return
        readers = Counter([part for plan in self._plans.values() for part in plan.parts if part in powers])
        products = [plan for plan in self._plans.values() if plan.op == "multiply" and plan not in powers]
        holders = Counter([pair for chain in products for pair in _unordered_pairs(chain)])
        for chain in products:
            for power in [part for part in chain.parts if readers[part] == 1]:
                rest = [part for part in chain.parts if part is not power]
                if any(holders[frozenset(pair)] for pair in itertools.product(rest, power.parts)):
                    chain.parts = sorted([*rest, *power.parts], key=_digest)

    def share_pairs(self, op: str) -> bool:
        """Computes once each pair of operands that several chains hold, the most common first."""
        chains = [
            plan for plan in self._plans.values() if plan.op == op and len(plan.parts) <= _MOST_SHARED_PARTS
        ]
        if len(chains) < 2 or all(len(chain.parts) == 2 for chain in chains):
            return False
        holders: dict[Pair, dict[Plan, None]] = defaultdict(dict)
        for chain in chains:
            for pair in _pairs(chain):
                holders[pair][chain] = None
        count = itertools.count()
        heap = [_entry(pair, len(held), next(count)) for pair, held in holders.items() if len(held) > 1]
        heapq.heapify(heap)
        shared = bool(heap)
        while heap:
            size, _, _, pair = heapq.heappop(heap)
            if len(held := holders[pair]) != -size:
                if len(held) > 1:
                    heapq.heappush(heap, _entry(pair, len(held), next(count)))
                continue
            for new in self._share(op, pair, list(held), holders):
                if len(holders[new]) > 1:
                    heapq.heappush(heap, _entry(new, len(holders[new]), next(count)))
        return shared

    def _share(
        self, op: str, pair: Pair, chains: list[Plan], holders: dict[Pair, dict[Plan, None]]
    ) -> dict[Pair, None]:
        """Puts one plan in place of the pair in those chains. Returns the new pairs that hold it."""
        first, second, opposed = pair
        joint = next((chain for chain in chains if len(chain.parts) == 2), None)
        if joint is None:  # turned so that the first chain adds it
            minus = [first if first in chains[0].negated else second] if opposed else []
            joint = self._new(object(), op, (first, second), opposed)
            joint.negated = frozenset(minus)
        new_pairs: dict[Pair, None] = {}
        for chain in chains:
            subtracts = (first in chain.negated) != (first in joint.negated)
            adds_more = any(part not in chain.negated for part in chain.parts if part not in pair)
            if len(chain.parts) == 2 or joint in chain.parts or (subtracts and not adds_more):
                continue
            for old in _pairs(chain):
                holders[old].pop(chain, None)
            parts = [*chain.parts, joint]
            parts.remove(first)
            parts.remove(second)
            chain.parts = sorted(parts, key=_digest)
            chain.negated = chain.negated.intersection(parts).union([joint] * subtracts)
            for new in _pairs(chain):
                holders[new][chain] = None
                if joint in new:
                    new_pairs[new] = None
        holders[pair].clear()
        return new_pairs

    def node(self, root: Plan) -> Node:
        """The node that computes a plan, made after those of its parts."""
        stack = [root]
        while stack:
            plan, height = stack[-1], len(stack)
            if plan.node is None:
                for part in plan.parts:
                    if part.node is None:
                        stack.append(part)
            if len(stack) == height:
                plan.node = stack.pop().node or self._made(plan)
        assert root.node is not None
        return root.node

    def _made(self, plan: Plan) -> Node:
        nodes = [part.node for part in plan.parts if part.node]
        if plan.op == "call":
            return self._settle(plan.build(nodes))
        if len(nodes) == 2 and not plan.negated and nodes[0].dtype.kind != "c":  # `make` orders a pair
            return self._settle(make(plan.op, tuple(nodes)))
        steps = [(part in plan.negated, node) for part, node in zip(plan.parts, nodes, strict=True)]
        steps.sort(key=lambda step: (step[0], _chain_place(step[1], plan.op)))
        total = steps[0][1]
        for subtracts, node in steps[1:]:
            total = self._settle(make("subtract" if subtracts else plan.op, (total, node)))
        return total


@functools.cache
def _builder(op: str, attrs: Attrs) -> Build:
    return lambda args: make(op, tuple(args), attrs)


def _chain_place(node: Node, op: str) -> tuple[bool, int, str]:
    """Small operands go first, and inputs in the order of their names."""
    return (
        (node.op != "constant") == (op == "multiply"),
        nominal_size(node.shape),
        node.name if node.op == "input" else "~",
    )


def _pairs(chain: Plan) -> list[Pair]:
    minus = chain.negated
    pairs = itertools.combinations(chain.parts, 2)
    return [(a, b, (a in minus) != (b in minus)) for a, b in pairs if a is not b]


def _entry(pair: Pair, holders: int, count: int) -> tuple[int, int, int, Pair]:
    """A heap entry: the pair with the most holders comes first, in the same order in every process."""
    return -holders, hash((pair[0].digest, pair[1].digest)), count, pair


def _unordered_pairs(chain: Plan) -> list[frozenset[Plan]]:
    is_short = len(chain.parts) <= _MOST_SHARED_PARTS
    return [*map(frozenset, itertools.combinations(chain.parts, 2))] if is_short else []
