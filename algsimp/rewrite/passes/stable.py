"""Applies the `stable` family, whatever it costs, and finds its patterns inside longer sums."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

from algsimp.analysis.facts import FactTable, reduced_count
from algsimp.analysis.steps import is_step
from algsimp.analysis.sums import is_float_sum
from algsimp.contract.protect import is_guard_term
from algsimp.ir import build
from algsimp.ir.node import Node, make, walk
from algsimp.rewrite.passes.direct import DirectPass
from algsimp.rewrite.rulebook.fold import canonical
from algsimp.rewrite.rulebook.match import Matcher
from algsimp.rewrite.rulebook.ruleset import STABLE, RuleSet

_MOST_PASSES = 130
_FINITE_AT_AN_EDGE = ("sqrt", "power", "arcsin", "arccos", "arccosh")


@functools.lru_cache(maxsize=16)
def _matcher(rules: RuleSet) -> Matcher:
    return Matcher(rule for rule in rules.rules if rule.family == STABLE)


class Stabiliser(DirectPass):
    def run(self, outputs: Sequence[Node]) -> tuple[Node, ...]:
        """What feeds a step or a `keep` stays as written."""
        self._stable = _matcher(self._context.rules)
        outputs = tuple(outputs)
        for _ in range(_MOST_PASSES):  # a rule's right side may hold more to do
            order = walk(outputs)
            if not self._stable.can_match({node.op for node in order}):
                break
            new: dict[Node, Node] = {}
            for node in order:
                if not node.args or is_step(node) or _is_two_sided_log(node):
                    new[node] = node
                else:
                    args = tuple([new[arg] for arg in node.args])
                    if args[0] is not node.args[0] and node.op in _FINITE_AT_AN_EDGE:
                        args = (self._inside_domain(node, args[0]), *args[1:])
                    new[node] = self._stabilised(node.with_args(args))
            before, outputs = outputs, tuple(new[output] for output in outputs)
            if outputs == before:
                break
        return outputs

    def _inside_domain(self, reader: Node, stable: Node) -> Node:
        """The stable operand, or the written one where only that is in the reader's domain.

        For a tiny x > 0, NumPy gives sqrt(1 - exp(x)) as 0, while -expm1(x) is negative.
        """
        start, end = (0.0, math.inf) if reader.op == "power" else reader.operator.domain
        facts, exponent = self._facts[stable], reader.args[-1].number
        if (start <= facts.low and facts.high <= end) or (exponent is not None and not exponent % 1):
            return stable
        size = stable if end == math.inf else make("absolute", (stable,))
        outside = build.apply("less", size, start) if end == math.inf else build.apply("greater", size, end)
        return build.apply("where", outside, make("keep", (reader.args[0],)), stable)

    def _stabilised(self, node: Node) -> Node:
        if node.op not in self._stable.roots:
            return node
        if found := self._stable.first(node, self._facts):
            sums = [part for part in found[1].values() if part.operator.kind == "reduction"]
            return (
                node if 0 in map(reduced_count, sums) else self._applied(node, *found)
            )  # nothing has no maximum
        if node.op == "log" and (split := _without_unit(node.args[0], self._facts)):
            return self._stable_log(node, *split)
        for pair, rest in _exponential_pairs(node):
            if found := self._stable.first(pair, self._facts):
                self._tell("collect_terms", node, make(rest[0], (pair, rest[1])))
                return make(rest[0], (self._applied(pair, *found), rest[1]))
        return node

    def _stable_log(self, node: Node, partner: Node, rest: Node) -> Node:
        """log(1 + x + y). Where 1 + x can cancel, its value as written serves the far side."""
        regrouped = make("log", (build.apply("add", rest, 1),))
        if not (found := self._stable.first(regrouped, self._facts)):
            return node
        self._tell("collect_terms", node, regrouped)
        near_one = self._applied(regrouped, *found)
        if self._facts[partner].low >= -0.5:
            return near_one
        two_sided = build.apply("where", build.apply("less", node.args[0], 0.5), node, near_one)
        self._tell(found[0].name, node, two_sided)
        return two_sided


def _is_two_sided_log(node: Node) -> bool:
    """A choice between `log` and `log1p`, each where it is accurate."""
    if node.op != "where" or {node.args[1].op, node.args[2].op} != {"log", "log1p"}:
        return False
    tests = node.args[0].args if node.args[0].op == "bitwise_and" else node.args[:1]
    return all(test.op in ("less", "greater") and test.args[1].number is not None for test in tests)


def _paths(root: Node, most: int = 64) -> Iterator[tuple[Node, bool, list[tuple[Node, int]]]]:
    """The terms of a sum: each with whether it is added, and the (sum, operand) steps that lead to it."""
    paths: list[tuple[Node, bool, list[tuple[Node, int]]]] = [(root, True, [])]
    for node, added, steps in paths:  # grows as it goes
        if not is_float_sum(node):
            yield node, added, steps
        elif len(paths) < most:
            for k, arg in enumerate(node.args):
                paths.append((arg, added != (k == 1 and node.op == "subtract"), [*steps, (node, k)]))


def _removed(steps: list[tuple[Node, int]]) -> Node:
    """The sum without the term at the end of `steps`."""
    holder, k = steps[-1]
    rest = holder.args[1 - k]
    if holder.op == "subtract" and k == 0:
        rest = make("negative", (rest,))
    for holder, k in reversed(steps[:-1]):
        rest = canonical(holder.with_args((rest, holder.args[1]) if k == 0 else (holder.args[0], rest)))
    return rest


def _without_unit(total: Node, facts: FactTable) -> tuple[Node, Node] | None:
    """For a longer sum that adds 1: what the 1 is added to, and the sum without it."""
    terms = list(_paths(total))
    if any(is_guard_term(term, facts) for term, _, _ in terms):
        return None
    for term, added, steps in terms:
        if term.number == 1 and added and len(steps) > 1:
            return _removed(steps[-1:]), _removed(steps)
    return None


def _exponential_pairs(node: Node) -> Iterator[tuple[Node, tuple[str, Node]]]:
    """Regroups a longer sum so that an exponential meets a 1 of the other sign.

    Yields the pair, and the operator and operand that complete the sum. A difference that already
    holds the 1 stays whole.
    """
    if not is_float_sum(node) or not any(arg.op == "exp" or arg.number == 1 for arg in node.args):
        return
    terms = list(_paths(node))
    for outer, outer_added, outer_steps in terms:
        for inner, added, steps in terms:
            if len(outer_steps) > 1 or len(steps) < 2 or added == outer_added:
                continue
            unit_is_free = inner.number == 1 and steps[-1][0].op == "add"
            if (outer.number == 1 and inner.op == "exp") or (outer.op == "exp" and unit_is_free):
                pair = make("subtract", (outer, inner) if outer_added else (inner, outer))
                subtracted = node.op == "subtract" and steps[0][1] == 1
                yield pair, ("subtract" if subtracted else "add", _removed(steps[1:]))
