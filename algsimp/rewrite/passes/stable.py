"""Applies the `stable` family of rules, whatever they cost."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from algsimp.analysis.facts import FactTable, reduced_count
from algsimp.analysis.steps import is_step
from algsimp.contract.infinities import as_written_at_infinity
from algsimp.ir import build, composites
from algsimp.ir.node import Node, constant, make, substitute, walk
from algsimp.rewrite.context import Context
from algsimp.rewrite.passes import stable_patterns as patterns
from algsimp.rewrite.passes.direct import DirectPass
from algsimp.rewrite.passes.fallbacks import Fallbacks, not_worth_a_fallback
from algsimp.rewrite.polynomial.near_poles import is_never_infinite
from algsimp.rewrite.rulebook.fold import canonical, fit
from algsimp.rewrite.rulebook.match import Bindings, Matcher
from algsimp.rewrite.rulebook.rule import Rule
from algsimp.rewrite.rulebook.ruleset import STABLE, RuleSet

_MOST_PASSES = 130
"""A pass turns one term of `log(exp(a) + exp(b) + ...)` into a `logaddexp`, and the condition `exponential`
accepts sums of up to 128 terms. The limit also stops a user's rules from looping."""
_NEAR_ONE = 0.5
"""`log1p` serves a logarithm whose operand is above this. Below it, `1 + x` has cancelled and is exact."""


@functools.lru_cache(maxsize=16)
def _matcher(rules: RuleSet, differentiable: bool) -> Matcher:
    """A rule that masks out zero weights gives those weights no gradient."""

    def masks(rule: Rule) -> bool:
        return any(node.op == "not_equal" for node in walk([rule.right]))

    return Matcher(
        rule for rule in rules.rules if rule.family == STABLE and not (differentiable and masks(rule))
    )


class Stabiliser(DirectPass):
    """Replaces numerically unstable forms with stable ones.

    With `may_assume`, a stable form can rest on `conditions`. Otherwise it tests them itself.
    """

    def __init__(self, context: Context, facts: FactTable, *, may_assume: bool = False) -> None:
        super().__init__(context, facts)
        self._rules = _matcher(context.rules, context.unconditional)
        self._may_assume, self._is_for_guard = may_assume, not may_assume
        self._takes_infinities = not may_assume or context.unconditional
        self._settled: set[Node] = set()
        """The nodes that no rule changes."""
        self.conditions: list[Node] = []
        self.negations: set[Node] = set()
        """The stable forms that start with a minus sign of their own."""

    def run(self, outputs: Sequence[Node]) -> tuple[Node, ...]:
        """The outputs with their stable forms. What feeds a step or a `keep` stays as written."""
        written, context = tuple(outputs), self._context
        stable, images = self._to_fixed_point(written)
        if stable == written:
            return stable
        fallbacks = Fallbacks(written, stable, images, self._facts)
        guarded = fallbacks.added(context, is_for_guard=self._is_for_guard)
        return stable if guarded == written else self._to_fixed_point(guarded)[0]

    def _to_fixed_point(self, outputs: tuple[Node, ...]) -> tuple[tuple[Node, ...], dict[Node, Node]]:
        """The new outputs, and what became of each node."""
        images: dict[Node, Node] = {}
        for _ in range(_MOST_PASSES):  # a rule's right side may hold more to do
            new = self._one_pass(outputs)
            if all(new.get(node, node) is node for node in outputs):
                break
            outputs = tuple(new[node] for node in outputs)
            images = {old: new[node] for old, node in images.items() if node in new} or new
        return outputs, images

    def _one_pass(self, outputs: tuple[Node, ...]) -> dict[Node, Node]:
        """What becomes of each node. Empty if no rule can match."""
        order = walk(outputs)
        present = {node.op for node in order}
        if not self._rules.can_match(present | {"absolute"}):  # `_log_of_gammas` brings its own
            return {}
        if not present.isdisjoint(("fmax", "fmin")):  # these give a NaN a meaning
            self._may_assume = False
        has_choices = present >= {"where", "log1p"} and not self._context.unconditional
        plain = patterns.guarded_softpluses(outputs) if has_choices else set()
        plain |= not_worth_a_fallback(outputs, self._facts)
        new: dict[Node, Node] = {}
        for node in order:
            if not node.args or node in plain or is_step(node) or _is_two_sided_log(node):
                new[node] = node
            elif node.op == "log" and node.args[0].op == "divide" and (whole := self._by_rule(node)):
                new[node] = whole  # a stable quotient could still underflow
            else:
                same = node.with_args(tuple([new[arg] for arg in node.args]))
                new[node] = same if same in self._settled else self._stabilised(same)
                if new[node] is same:
                    self._settled.add(same)
        return new

    def _applied(self, node: Node, rule: Rule, bound: Bindings) -> Node:
        """The rule's right side, made to give NumPy's value at infinities where that is needed."""
        new = super()._applied(node, rule, bound)
        if new.op == "negative":
            self.negations.add(new)
        if self._takes_infinities:
            return as_written_at_infinity(node, new, (rule.left, rule.right), bound, self._facts)
        return new

    def _stabilised(self, node: Node) -> Node:
        """The node's stable form, or the node itself. Its operands already have theirs."""
        if not self._rules.has_rules_for(node) or node.is_complex:
            return node
        if node.op == "divide":
            return self._quotient(node) or node
        if stable := self._by_rule(node):
            return stable
        is_double_negative = node.op == "subtract" and node.args[1] in self.negations  # 1 - (1 - exp(x))
        if is_double_negative and (stable := self._by_rule(canonical(node))):
            return stable
        if node.op == "log":
            return self._log_of_sum(node) or self._log_of_reduction(node) or self._log_of_gammas(node) or node
        for pair, op, rest in patterns.exponential_pairs(node):
            if found := self._rules.first(pair, self._facts):
                self._tell("collect_terms", node, make(op, (pair, rest)))
                return make(op, (self._applied(pair, *found), rest))
        return node

    def _by_rule(self, node: Node) -> Node | None:
        """What the first rule that matches makes of the node."""
        if not (found := self._rules.first(node, self._facts)):
            return None
        rule, bound = found
        reduction = next(
            (part for pattern, part in bound.items() if pattern.operator.kind == "reduction"), None
        )
        if any(part.op in ("max", "maximum") for part in walk([rule.right])):
            exponents = [part.args[0] for pattern, part in bound.items() if pattern.op == "exp"]
            # One shift is enough, and an empty axis has no maximum.
            if any(map(patterns.is_shifted, exponents)) or (reduction and reduced_count(reduction) == 0):
                return None
        new = self._applied(node, rule, bound)
        return _with_one_maximum(new, reduction, bound) if reduction else new

    def _quotient(self, node: Node) -> Node | None:
        """The stable form of a quotient. A softmax of finite values needs no clip on its shift."""
        top, total = node.args[0], patterns.with_kept_axes(node.args[1])
        if (regrouped := node.with_args((top, total))) is not node:
            if not self._rules.first(regrouped, self._facts):
                return None
            self._tell("simplify_layout", node, regrouped)
        stable = self._by_rule(regrouped)
        is_softmax = stable and top.op == "exp" and total.op == "sum" and patterns.lines_up(total)
        if stable and is_softmax and total.args[0] is top and is_never_infinite(top.args[0], self._facts):
            named = composites.softmax(top.args[0], total.attr("axis"))
            self._tell("simplify_layout", stable, named)
            return named
        return stable

    def _log_of_sum(self, node: Node) -> Node | None:
        """`log(1 + x + y)` as `log1p(x + y)`. Where `1 + x` can cancel, small sums keep the written form."""
        if not (split := patterns.without_unit(node.args[0], self._facts)):
            return None
        partner, rest = split
        regrouped = make("log", (build.apply("add", rest, 1),))
        if not (found := self._rules.first(regrouped, self._facts)):
            return None
        self._tell("collect_terms", node, regrouped)
        near_one = self._applied(regrouped, *found)
        if self._facts[partner].low >= _NEAR_ONE - 1:
            return near_one
        two_sided = build.apply("where", build.apply("less", node.args[0], _NEAR_ONE), node, near_one)
        self._tell(found[0].name, node, two_sided)
        return two_sided

    def _log_of_reduction(self, node: Node) -> Node | None:
        """The stable form of `log(sum(w*exp(x)/s))`, whose exponential lies inside a longer product."""
        [total] = node.args
        if total.operator.kind != "reduction":
            return None
        regrouped = make("log", (total.with_args((patterns.with_exponential_last(total.args[0]),)),))
        if regrouped is node or not self._rules.first(regrouped, self._facts):
            return None
        self._tell("collect_terms", node, regrouped)
        return self._by_rule(regrouped)

    def _log_of_gammas(self, node: Node) -> Node | None:
        """The logarithm of a product with gamma functions among its factors, as a sum of `gammaln`.

        The sum is that of the magnitudes. It is right wherever the logarithm is defined, but it has a value
        for a negative product too, which the conditions rule out.
        """
        of_magnitude = node.args[0].op == "absolute" and not node.args[0].is_complex
        parts = patterns.factors(node.args[0].args[0] if of_magnitude else node.args[0])
        gammas = sorted((part for part in parts if part.node.op == "gamma"), key=lambda part: part.is_inverse)
        example = make("log", (make("gamma", (constant(2, node.dtype),)),))
        if not gammas or not (found := self._rules.first(example, self._facts)):
            return None
        terms = [(make("gammaln", part.node.args), part.is_inverse) for part in gammas]
        subjects = [part.node.args[0] for part in gammas]
        if others := [part for part in parts if part not in gammas]:
            subjects.append(rest := self._context.settle(patterns.product(others, node)))
            size = make("absolute", (rest,)) if self._facts[rest].low < 0 else rest
            terms.insert(0, (self._context.settle(make("log", (size,))), False))
        total = make("negative", terms[0][:1]) if terms[0][1] else terms[0][0]
        for term, subtracted in terms[1:]:
            total = make("subtract" if subtracted else "add", (total, term))
        signed = [] if of_magnitude else [x for x in dict.fromkeys(subjects) if self._facts[x].low < 0]
        conditions = [build.apply("greater", subject, 0) for subject in signed]
        if conditions and self._context.unconditional:
            return None
        if self._takes_infinities and of_magnitude:  # gamma(-1) is NaN, and gammaln(-1) inf
            conditions.append(make("isfinite", (total,)))
        if self._may_assume:
            self.conditions += conditions
        elif conditions:
            holds = functools.reduce(functools.partial(build.apply, "bitwise_and"), conditions)
            total = build.apply("where", holds, total, make("log", (make("keep", node.args),)))
        return self._noted(found[0].name, node, fit(total, node))


def _with_one_maximum(new: Node, reduction: Node, bound: Bindings) -> Node:
    """Drops `keepdims` from a new maximum over the leading axes, which broadcasts the same without it."""
    if reduction.attr("keepdims") or not patterns.lines_up(reduction):
        return new
    matched = set(bound.values())
    maxima = (node for node in walk([new], stop=matched) if node.op == "max" and node not in matched)
    dropped = {node: make("max", node.args, reduction.attrs) for node in maxima}
    return substitute([new], {node: node for node in matched} | dropped)[0]


def _is_two_sided_log(node: Node) -> bool:
    """A choice between `log` and `log1p`, each where it is accurate."""
    if node.op != "where" or {node.args[1].op, node.args[2].op} != {"log", "log1p"}:
        return False
    tests = node.args[0].args if node.args[0].op == "bitwise_and" else node.args[:1]
    return all(test.op in ("less", "greater") and test.args[1].number is not None for test in tests)
