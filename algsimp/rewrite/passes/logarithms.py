"""Cancels factors between the logarithms of a sum, and turns the exponential of such a sum into a product."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from algsimp.analysis.sums import SUMS
from algsimp.ir.node import Node, bits_of, constant, has_any, make, substitute, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.rulebook.fold import fit
from algsimp.rewrite.rulebook.predicates import FINITE, IN_RANGE, NOT_NEGATIVE, POSITIVE, Predicate

STEP = "merge_logarithms"
_BASES = {"log": "log", "log1p": "log", "log2": "log2", "log10": "log10"}
_LOGARITHMS = bits_of(_BASES)
_MOST_PARTS = 64
"""The most parts of one sum or product, counted as a tree. Shared operands could make that exponential."""
_LARGEST_WEIGHT = 1e3
"""Nested as deep as `_MOST_PARTS` allows, such coefficients and exponents stay finite and not zero."""

Weighted = list[tuple[Node, float]]
"""The terms of a sum with their coefficients, or the factors of a product with their exponents."""


def merged_logarithms(outputs: Sequence[Node], context: Context) -> Candidate | None:
    """A form with fewer logarithms. It leaves ones and zeros behind, for the normal forms to clear."""
    if context.mode == "exact" or not context.does(STEP) or not has_any(outputs, _LOGARITHMS):
        return None
    order = walk(outputs, context.fixed)
    merger, new = _Merger(context), dict[Node, Node]()
    inner = {arg for node in order if node.op in SUMS for arg in node.args}
    for old in order:
        node = old
        if old.args and old not in context.fixed:
            if (args := tuple([new[arg] for arg in old.args])) != old.args:
                node = context.settle(old.with_args(args))
            if old.dtype.kind == "f" and old not in context.as_written:
                if node.op == "exp":
                    node = merger.as_product(node, old) or node
                elif node.op in SUMS and old not in inner:
                    node = merger.cancelled(node, old) or merger.paired(node, old) or node
        new[old] = fit(node, old)
    if not merger.has_merged:
        return None
    return context.candidate([new[node] for node in outputs], new, merger.conditions, [STEP])


class _Merger:
    """Merges logarithms, and collects the conditions that this assumes.

    Each public method takes a node to rewrite and `old`, the original program's node that it stands for. It
    returns None if it does not apply.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self.conditions: list[Node] = []
        self.has_merged = False

    def as_product(self, exponential: Node, old: Node) -> Node | None:
        """`exp(2*log(x) - log(y))` is `x**2/y`."""
        terms = self._terms(exponential.args[0])
        if not any(term.args for term, _ in terms) or not all(
            term.op == "log" or term.number is not None for term, _ in terms
        ):
            return None
        dtype, needs, factors = exponential.dtype, [], []
        for term, weight in terms:
            base = term.args[0] if term.args else self._context.settle(make("exp", (term,)))
            needs += [(NOT_NEGATIVE if weight > 0 else POSITIVE, base)]
            factors.append(self._context.settle(make("power", (base, constant(weight, dtype)))))
        partial = [factors[0]]
        for factor in factors[1:]:
            partial.append(make("multiply", (partial[-1], factor)))
        if len(factors) > 1 and not self._stay_in_range([*factors, *partial[:-1]]):
            return None
        return partial[-1] if self._assume(needs, old) else None

    def cancelled(self, total: Node, old: Node) -> Node | None:
        """`log(x**2*y) - 2*log(x)` is `log(y)`. A factor comes out only if the sum has its logarithm."""
        logs = [(term, weight) for term, weight in self._terms(total) if term.op in _BASES and weight]
        if len(logs) < 2 or len(dict(logs)) < len(logs):
            return None
        factors = {log: self._factors(log.args[0]) for log, _ in logs if log.op != "log1p"}
        own = {_key_of_logged(log): log for log, _ in logs if factors.get(log) in (None, [(log.args[0], 1)])}
        gained: dict[Node, float] = defaultdict(float)
        replacements = {}
        for log, weight in logs:
            taken = {
                factor: own[key]
                for factor, _ in factors.get(log, ())
                if own.get(key := (_BASES[log.op], _key(factor)), log) is not log
            }
            if taken and (rest := self._without(log.args[0], set(taken))) is not None:
                replacements[log] = self._context.settle(make(log.op, (rest,)))
                for factor, exponent in factors[log]:
                    if factor in taken:
                        gained[taken[factor]] += weight * exponent
        needs = [(Predicate(">", -1.0 if log.op == "log1p" else 0.0), log.args[0]) for log in gained]
        if not gained or not self._assume([*needs, *((FINITE, log.args[0]) for log in gained)], old):
            return None
        for log, weight in logs:
            if log in gained:
                scale = constant(1 + gained[log] / weight, log.dtype)
                replacements[log] = make("multiply", (scale, log)) if scale.number else scale
        parts = {term: term for term, _ in self._terms(total)}
        return substitute([total], parts | replacements)[0]

    def paired(self, total: Node, old: Node) -> Node | None:
        """`log(4*x**2*y) - 2*log(2*x)` is `log(y)`: two logarithms of products that share a factor."""
        terms = self._terms(total)
        logs = [(term, weight) for term, weight in terms if _BASES.get(term.op) == term.op and weight]
        logs.sort(key=lambda pair: -pair[1])
        for (log, weight), (other, other_weight) in itertools.combinations(logs, 2):
            if other.op != log.op or len(dict(terms)) < len(terms):
                continue
            if (logged := self._logged_product(log, other, other_weight / weight)) is None:
                continue
            needs = [(test, x.args[0]) for x in (log, other) for test in (POSITIVE, FINITE)]
            if self._assume(needs, old):
                replacements = {log: logged, other: constant(0, log.dtype)}
                return substitute([total], {term: term for term, _ in terms} | replacements)[0]
        return None

    def _logged_product(self, log: Node, other: Node, scale: float) -> Node | None:
        """`log + scale*other` as one logarithm, if the factors that do not cancel have one power."""
        first, second = self._factors(log.args[0]), self._factors(other.args[0])
        if not any(factor.number is None for factor in dict(first).keys() & dict(second)):
            return None
        left = _exponents([*first, *[(factor, scale * exponent) for factor, exponent in second]])
        literals = [factor for factor in left if _is_positive_literal(factor)]
        rest = [factor for factor in left if factor not in literals]
        logs = [(literal, left[literal]) for literal in literals]
        if rest:
            rest.sort(key=lambda factor: -left[factor])
            product, power = rest[0], left[rest[0]]
            for factor in rest[1:]:
                product = make("multiply" if left[factor] == power else "divide", (product, factor))
                if abs(left[factor]) != abs(power) or not self._stay_in_range([product]):
                    return None
            positive = [_signed_factors(factors) for factors in (first, second, first + second)]
            logs.append((product if set(rest) in positive else make("absolute", (product,)), power))
        settle, logged = self._context.settle, constant(0, log.dtype)
        for operand, weight in logs:
            part = make("multiply", (constant(weight, log.dtype), settle(make(log.op, (operand,)))))
            logged = settle(make("add", (logged, settle(part))))
        return logged

    def _terms(self, root: Node) -> Weighted:
        return self._flattened(root, _summands)

    def _factors(self, root: Node) -> Weighted:
        return self._flattened(root, _multiplicands)

    def _flattened(self, root: Node, split: Callable[[Node], Weighted]) -> Weighted:
        """The leaves that repeated `split` reaches, with their weights. Empty if there are too many."""
        parts, leaves = [(root, 1.0)], []
        for node, weight in parts:  # grows as it goes
            is_closed = node in self._context.fixed or node in self._context.as_written
            if len(parts) > _MOST_PARTS:
                return []
            if inside := [] if is_closed else split(node):
                parts += [(arg, weight * factor) for arg, factor in inside]
            else:
                leaves.append((node, weight))
        return leaves

    def _without(self, product: Node, factors: set[Node]) -> Node | None:
        """The product with ones for those factors. None if what is left could leave its dtype's range."""
        one = constant(1, product.dtype)
        new = {factor: one if factor in factors else factor for factor, _ in self._factors(product)}
        made = []
        for node in walk([product], stop=new):
            if node.op == "constant":
                new.setdefault(node, node)
            elif node not in new:
                args = tuple(new[arg] for arg in node.args)
                others = [arg for arg in args if arg is not one]
                if len(others) == 1 and (node.op == "multiply" or (node.op == "divide" and args[1] is one)):
                    new[node] = others[0]
                else:
                    new[node] = self._context.settle(node.with_args(args))
                    made += [new[node]] * (new[node] is not node)
        return new[product] if self._stay_in_range(made) else None

    def _stay_in_range(self, nodes: Sequence[Node]) -> bool:
        return self._context.mode == "fast" or all(IN_RANGE.holds(n, self._context.facts) for n in nodes)

    def _assume(self, needs: Sequence[tuple[Predicate, Node]], old: Node) -> bool:
        """Records the unproved conditions, and returns whether they may be assumed.

        They may if `old` is not a number where they fail, and nothing later in the program can hide that.
        """
        context = self._context
        unproved = [need for need in needs if not need[0].holds(need[1], context.facts)]
        if not unproved:
            is_allowed = True
        elif all(test == NOT_NEGATIVE for test, _ in unproved):
            is_allowed = context.domain.may_assume(old)
        else:
            is_allowed = context.domain.is_strict(old) or context.current_domain.is_strict(old)
        if not is_allowed or (unproved and context.unconditional):
            return False
        self.conditions += [predicate.as_node(subject) for predicate, subject in unproved]
        self.has_merged = True
        return True


def _summands(node: Node) -> Weighted:
    """The operands of a sum or of a scaling, with their coefficients. Empty for any other node."""
    args = node.args
    if node.op in SUMS or node.op == "negative":
        return [*[(arg, 1.0) for arg in args[:-1]], (args[-1], 1.0 if node.op == "add" else -1.0)]
    if node.op == "divide" and _is_moderate_constant(args[1]):
        return [(args[0], 1 / args[1].number)]
    if node.op == "multiply":
        return [(arg, scale.number) for arg, scale in (args, args[::-1]) if _is_moderate_constant(scale)][:1]
    return []


def _multiplicands(node: Node) -> Weighted:
    """The operands of a product or of a constant power, with their exponents. Empty for any other node."""
    args = node.args
    if node.op in ("multiply", "divide"):
        return [(args[0], 1.0), (args[1], 1.0 if node.op == "multiply" else -1.0)]
    if node.op in ("square", "sqrt"):
        return [(args[0], 2.0 if node.op == "square" else 0.5)]
    return [(args[0], args[1].number)] if node.op == "power" and _is_moderate_constant(args[1]) else []


def _exponents(factors: Weighted) -> dict[Node, float]:
    """The total exponent of each factor that does not cancel."""
    totals: dict[Node, float] = defaultdict(float)
    for factor, exponent in factors:
        totals[factor] += exponent
    return {factor: total for factor, total in totals.items() if total}


def _signed_factors(factors: Weighted) -> set[Node] | None:
    """The factors whose signs make the product's sign. None if it has a root, which can hide signs."""
    if any(exponent % 1 for _, exponent in factors):
        return None
    return {x for x, exponent in _exponents(factors).items() if exponent % 2 and not _is_positive_literal(x)}


def _is_positive_literal(node: Node) -> bool:
    return _is_moderate_constant(node) and node.number > 0


def _is_moderate_constant(node: Node) -> bool:
    """Whether it is a constant that can serve as a coefficient or an exponent."""
    return node.number is not None and 1 / _LARGEST_WEIGHT <= abs(node.number) <= _LARGEST_WEIGHT


def _key(node: Node) -> Hashable:
    """A key that is the same for a sum whether or not it is marked as protected."""
    return (node.op, node.args) if node.op in SUMS else node


def _key_of_logged(log: Node) -> Hashable:
    """The logarithm's base, and the key of the value that it is the logarithm of."""
    x = log.args[0]
    if log.op == "log1p":
        one = constant(1, log.dtype)
        x = make("subtract", (one, x.args[0])) if x.op == "negative" else make("add", (one, x))
    return _BASES[log.op], _key(x)
