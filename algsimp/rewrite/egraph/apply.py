"""Judges a rule's match against what is known of the classes, and adds its right side to the e-graph."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from algsimp.analysis.edges import Edges, near_edges
from algsimp.analysis.sums import PROTECTED, SUMS
from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, walk
from algsimp.rewrite.egraph.census import Census
from algsimp.rewrite.egraph.graph import Equality, Graph, is_hidden
from algsimp.rewrite.rulebook.match import Bindings, instantiate, is_smaller, is_well_typed, subject_of
from algsimp.rewrite.rulebook.predicates import NON_ZERO, POSITIVE, RANGE_PROPERTIES, Predicate
from algsimp.rewrite.rulebook.rule import Condition, Rule


@dataclass(slots=True)
class Match:
    """A rule's left side in the program, and what its conditions turned out to rest on."""

    rule: Rule
    bound: Bindings
    target: Node
    """The node that gains an equal: the matched one, unless the match lies across a longer chain."""
    within: Callable[[Node], Node | None] | None = None
    """For a match across a chain: gives the chain with the right side in place.

    It gives None if the chain may not be regrouped.
    """
    premises: list[tuple[Node, Node]] = field(default_factory=list)
    conditions: list[Node] = field(default_factory=list)
    is_assumed: bool = False
    """Some condition is neither proved nor implied by the program's domain."""
    result: Node | None = None
    unproved: list[tuple[Predicate, Node]] = field(default_factory=list)
    """The conditions that wait for `Applier.justifies`."""

    @property
    def key(self) -> tuple[Rule | Node, ...]:
        """What identifies the match across iterations and rounds."""
        return self.rule, *map(self.bound.__getitem__, self.rule.left_parts)


class Applier:
    """Judges matches, and applies them to one e-graph. `matches` counts them by rule."""

    def __init__(self, graph: Graph, given: Collection[Node]) -> None:
        """`given` holds the nodes that the e-graph starts from, whether or not they are in it yet."""
        self.graph, self._context, self.given = graph, graph.context, given
        self._done: set[tuple[Rule | Node, ...]] = set()
        self.matches: Counter[Rule] = Counter()

    def accepts(self, match: Match) -> bool:
        """Whether the rule applies in an e-graph that has terms already, where no more can become fixed.

        If so, fills in its result and what that rests on.
        """
        return self.builds(match) and self.justifies(match) and not self.exposed_values(match)

    def builds(self, match: Match) -> bool:
        """Builds the match's result, if the checks that do not need the program's domain pass.

        This is the quick half of `accepts`, and `justifies` is the other.
        """
        rule, bound, context = match.rule, match.bound, self._context
        for condition in rule.conditions:
            if not self._may_be_met(condition, match):
                return False
        if not all(self._may_read(rule, part, node) for part, node in bound.items() if part.args):
            return False
        for group in rule.exceptions:
            if all(self._is_proved(c.predicate, subject_of(c, bound, context.settle), match) for c in group):
                return False
        matched = bound[rule.left]
        try:
            if rule.only_respells:
                new = instantiate(rule.right, bound)
            else:
                new = context.settle(instantiate(rule.right, bound, context.settle))
            if matched.shape != (new.shape if rule.is_tensor else shapes.broadcast(new.shape, matched.shape)):
                return False
        except AlgsimpError:  # a constant's class can hold values whose shapes never met
            return False
        match.result = match.within(new) if match.within else new
        return match.result is not None

    def exposed_values(self, match: Match) -> list[Node]:
        """The values that the match's result puts at a pole or a domain's end, and that are not yet fixed.

        `1 - t**2` fixes the bits of `t` in `arctan(t/sqrt(1 - t**2))`, and nothing does in `arcsin(t)`.
        """
        context, matched = self._context, match.bound.values()
        if not match.result or context.fixed.isdisjoint(matched):
            return []
        made = [node for node in walk([match.result], stop=matched) if node not in matched]
        # A NaN edge stands for the whole numbers, which matter only where some value may be negative.
        is_positive = any(test == POSITIVE for test, _ in match.rule.conditions)
        near = [
            x
            for x, edge in near_edges(made, context.facts)
            if (edge or x.op in SUMS) and not (is_positive and math.isnan(edge))
        ]
        spanned = [node for part, node in match.bound.items() if part.args and node in context.fixed]
        if any(node.op in SUMS for node in spanned):  # a new sum takes its place at the edge
            near += [node for node in made if node.op in SUMS]
        return [node for node in near if node.args and node not in context.fixed]

    def apply(self, match: Match) -> None:
        """Adds an accepted match's result."""
        graph, rule = self.graph, match.rule
        assert match.result is not None
        self.matches[rule] += 1
        self._done.add(match.key)
        self._context.applied.add(match.key)
        first, second = graph.add(match.target), graph.add(match.result)
        if graph.class_of[first] is graph.class_of[second]:
            return
        premises = tuple(
            [(graph.add(one), graph.add(other)) for one, other in match.premises if one is not other]
        )
        equality = Equality(first, second, (rule.name,), premises, tuple(match.conditions))
        is_unchecked = rule.tier == "partial" and not any(p.assumable for p, _ in rule.conditions)
        if match.is_assumed or is_unchecked:
            graph.replacements.append(equality)
        else:
            graph.equate(equality)

    def matches_in_classes(self, rows: Iterable[tuple[int, ...]], census: Census) -> list[Match]:
        """The engine's rows as matches of terms, in an order that does not depend on the engine's."""
        class_of, rules = self.graph.class_of, self.graph.encoding.rules
        numbered = sorted({(index, *[class_of[term].number for term in terms]) for index, *terms in rows})
        found = (self._bind(rules[index], classes, census) for index, *classes in numbered)
        return [match for match in found if match]

    def _bind(self, rule: Rule, classes: Sequence[int], census: Census) -> Match | None:
        """Binds each part of the rule's left side to a term of its class. None if the match is not usable."""
        graph = self.graph
        class_of, nodes = graph.class_of, graph.nodes
        owners = dict(zip(rule.left_parts, classes, strict=True))
        bound: Bindings = {}
        links: list[tuple[Node, Node]] = []
        for part, owner in owners.items():
            if part.op == "input":
                bound[part] = class_of[owner].best
                continue
            wanted = [owners[arg] for arg in part.args]
            for term in census.enodes[owner, graph.encoding.part_symbols[part]]:
                have, node = [class_of[operand].number for operand in graph.operands[term]], nodes[term]
                is_swapped = have != wanted
                if is_swapped and not (part.operator.commutative and have[::-1] == wanted):
                    continue
                if node.attrs != PROTECTED or part not in rule.splits:
                    bound[part] = node
                    links += zip(part.args, node.args[::-1] if is_swapped else node.args, strict=True)
                    break
            else:
                return None
        if rule.is_tensor:  # a class may be smaller than the operand, and here shapes matter
            bound.update((part, operand) for part, operand in links if part.op == "input")
            if any(bound[part].shape != operand.shape for part, operand in links):
                return None
        if (rule, *bound.values()) in self._done or not is_well_typed(rule, bound):
            return None
        if bound[rule.left] in self._context.fixed:
            return None
        if not self._context.fixed.isdisjoint(node for part, node in bound.items() if part.args) and any(
            bound[part] is not operand for part, operand in links
        ):
            return None  # under a fixed node, an equal term may round to the other side of the edge
        return Match(rule, bound, bound[rule.left], premises=[(bound[part], arg) for part, arg in links])

    def _may_read(self, rule: Rule, part: Node, node: Node) -> bool:
        """Whether the rule's left side may span this operation."""
        if is_hidden(node, self._context) or (node.attrs == PROTECTED and part in rule.splits):
            return False
        if node in self._context.fixed:  # it may vanish, but not come back rounded differently
            return (
                self.graph.reads_through(node)
                and (rule.gain > 0 or rule.removes > 0)
                and not (rule.makes_sums and rule.makes_poles)
            )
        return True

    def _may_flip_sign_of_zero(self, match: Match) -> bool:
        """Whether the rewrite could flip the sign of a zero at a pole, since -0.0 passes `x >= 0` too."""
        context, target = self._context, match.target
        if not any(test.name in (">=", "<=") and not test.bound for test, _ in match.rule.conditions):
            return False
        if context.mode == "fast" or context.facts[target].least > 0:
            return False
        domains = (context.domain, context.current_domain)
        return any(
            self._at_poles.get(node) and not any(NON_ZERO.is_implied(node, domain) for domain in domains)
            for node in self._equal_terms(target)
        )

    @functools.cached_property
    def _at_poles(self) -> dict[Node, bool]:
        return Edges(walk(self.given, stop=self._context.paid), self._context.facts).critical_zeros

    def _may_be_met(self, condition: Condition, match: Match) -> bool:
        """Whether it is proved, or is of a kind that the domain could imply or a guard could check."""
        context, predicate = self._context, condition.predicate
        subject = subject_of(condition, match.bound, context.settle)
        is_constant = subject is not None and subject.op == "constant"  # `exp(-1000)` would fold to zero
        if context.mode == "fast" and predicate.name in RANGE_PROPERTIES and not is_constant:
            return True
        if self._is_proved(predicate, subject, match):
            return True
        if subject is None or not predicate.assumable or context.unconditional or context.mode == "exact":
            return False
        if is_constant or predicate.is_refuted(subject, context.facts):
            return False
        match.unproved.append((predicate, subject))
        return True

    def justifies(self, match: Match) -> bool:
        """Whether each condition that `builds` left is implied by the domain or may be assumed."""
        domains = dict.fromkeys((self._context.domain, self._context.current_domain))
        while match.unproved:
            predicate, subject = match.unproved[0]
            # The condition is listed all the same, so the equal term that shows it is no premise.
            equals = self._equal_terms(subject)
            if not any(predicate.is_implied(other, domain) for domain in domains for other in equals):
                if match.rule.tier != "partial" or not self._may_assume(predicate, match.target):
                    return False
                match.is_assumed = True
            match.conditions.append(predicate.as_node(subject))
            del match.unproved[0]
        return not self._may_flip_sign_of_zero(match)

    def _may_assume(self, predicate: Predicate, target: Node) -> bool:
        """Whether the result is meaningless anyway where the condition fails and `target` is NaN."""
        context = self._context
        domains = (context.domain, context.current_domain)
        if predicate.name in (">", "<"):  # on the bound it is often a pole, which `arctan` would absorb
            return any(domain.is_strict(other) for domain in domains for other in self._equal_terms(target))
        return all(domain.may_assume(other) for domain in domains for other in self._equal_terms(target))

    def _equal_terms(self, node: Node) -> list[Node]:
        """The node, and the other terms of its class."""
        graph = self.graph
        term = graph.terms.get(node)
        return [node] if term is None else [node, *[graph.nodes[k] for k in graph.class_of[term].terms]]

    def _is_proved(self, predicate: Predicate, subject: Node | None, match: Match) -> bool:
        """Whether the predicate is proved of `subject`, or of any other term in its class."""
        if subject is None:
            return False
        if predicate.name == "smaller":
            return is_smaller(subject, match.bound[match.rule.left])
        if predicate.name == "computed":
            return subject in self.given or subject in self.graph.terms
        facts = self._context.facts
        if predicate.holds(subject, facts):
            return True
        for other in self._equal_terms(subject):
            if other is not subject and predicate.holds(other, facts):
                match.premises.append((subject, other))
                return True
        return False
