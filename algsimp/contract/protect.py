"""Marks what the `safe` contract protects, before any rewrite can see it."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence

from algsimp.analysis.domain import Domain
from algsimp.analysis.edges import near_edges
from algsimp.analysis.facts import FactTable, limits
from algsimp.analysis.steps import is_step
from algsimp.analysis.sums import PROTECTED, SUMS, can_cancel, is_float_sum
from algsimp.ir.node import Node, bits_of, count_uses, has_any, make, transform, walk
from algsimp.ir.ops.record import REALS

_ROUNDING_LITERAL = 48
"""A literal this large that is added and taken away is there to round. It costs over five bits of a 1."""
_LONGEST_ERROR_TERM = 32
"""The most parts of a sum that are searched. The error term of a compensated sum has far fewer."""
_PRIME = 2**61 - 1
"""The modulus of hashes that add as the sums do."""
_GUARD_TERM = 1e-3
"""A term that is never larger than this is there to keep a sum from zero."""
_HARMLESS_LOSS = 9
"""Terms this many times their total cost it about three bits, as much as `may_cancel` overlooks."""
_FLOAT16_TERMS = 64
"""A regrouped float16 sum must have room for this many of its terms."""
_LONG_SUM = 5
"""A flat sum of this many rounded products is an algebra system's output, not a chosen difference."""
_NESTED_PRODUCT = 1.25
"""What a product of products counts for. Four of them make a long sum; a quaternion product does not."""
_ROUNDED_PRODUCTS = ("multiply", "divide", "square", "power")
_SUM_BITS = bits_of(SUMS)


def keep_intended_rounding(outputs: Sequence[Node]) -> tuple[Node, ...]:
    """Wraps in `keep` each rounding literal's round trip, and each sum that only measures an error."""
    order = walk(outputs) if has_any(outputs, _SUM_BITS) else []
    linear: dict[Node, int] = {}  # equal for sums that are equal on paper
    logged = {node.args[0] for node in order if node.op == "log"}
    vanishing, kept = [], set()
    for node in order:
        if node.op == "negative":
            linear[node] = -linear[node.args[0]] % _PRIME
        elif is_float_sum(node):
            first, second = node.args
            linear[node] = (linear[first] + (1 if node.op == "add" else -1) * linear[second]) % _PRIME
            if not linear[node] and first is not second:
                vanishing.append(node)
            elif _rounds_by_literal(node, linear):
                kept.add(node)
            elif node.op == "subtract" and second.number == 1 and first in logged and first.op == "add":
                kept.add(first)  # u - 1 measures how u = 1 + x was rounded, to correct log(u)
        else:
            is_literal = node.number is not None and not node.is_complex
            linear[node] = (_literal_hash(node.number) if is_literal else node.digest) % _PRIME
    uses = count_uses(order, outputs) if vanishing else {}
    for node in vanishing:
        if _shares_a_partial_sum(node, uses):
            kept.add(node)
    return with_keeps(outputs, kept) if kept else tuple(outputs)


def with_keeps(outputs: Sequence[Node], kept: Container[Node]) -> tuple[Node, ...]:
    """Wraps each of these nodes in `keep`, once."""

    def wrap(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "keep" and args[0].op == "keep":
            return args[0]
        return make("keep", (node.with_args(args),)) if node in kept else node.with_args(args)

    return transform(outputs, wrap)


def _literal_hash(number: float) -> int:
    """A hash that changes sign with the number."""
    return hash((abs(number), 1)) * ((number > 0) - (number < 0)) if number == number else 1


def _rounds_by_literal(node: Node, linear: dict[Node, int]) -> bool:
    """Whether the sum takes a large literal away again, as `(x + 2**52) - 2**52` does."""
    for literal, inner in (node.args, node.args[::-1]):
        if literal.number is not None and abs(literal.number) >= _ROUNDING_LITERAL and inner.op in SUMS:
            return any(linear[node] in (linear[arg], -linear[arg] % _PRIME) for arg in inner.args)
    return False


def _shares_a_partial_sum(root: Node, uses: dict[Node, int]) -> bool:
    """Whether something outside the sum reads one of its partial sums."""
    inside, parts = {root: uses[root]}, [root]
    for part in parts:  # grows as it goes
        for arg in part.args:
            if arg.op in (*SUMS, "negative") and len(parts) < _LONGEST_ERROR_TERM:
                if arg not in inside:
                    parts.append(arg)
                inside[arg] = inside.get(arg, 0) + 1
    return any(part.op in SUMS and count < uses[part] for part, count in inside.items())


def mark_differences(
    outputs: Sequence[Node], facts: FactTable, unwritten: Container[Node] = ()
) -> tuple[Node, ...]:
    """Marks each written difference that can cancel, and each addition of a guard term.

    `unwritten` holds negations that are not the author's, as where `1 - exp(x)` became `-expm1(x)`.
    """
    if not has_any(outputs, _SUM_BITS):
        return tuple(outputs)
    negative: set[Node] = set()  # written with a minus sign in front
    order = walk(outputs)
    harmless = _harmless_sums(order, outputs, facts) | _long_sums(order, outputs)

    def mark(node: Node, args: tuple[Node, ...]) -> Node:
        signs = sum(arg in negative for arg in node.args)
        if node.op == "negative" or node.op == "subtract":
            signs += -1 if node.args[-1] in negative else 1
        if node.op in ("multiply", "divide", "negative"):
            minus = signs % 2 == 1
        else:
            minus = signs == 2 if node.op in SUMS else node.op == "constant" and _has_minus_sign(node)
        if minus and node not in unwritten:
            negative.add(node)
        if node.op in SUMS and node.is_complex:  # facts know nothing of complex signs
            is_difference = signs == 1 or any(arg.op == "constant" for arg in node.args)
            if is_difference or _adds_guard_term(node, facts):
                return make(node.op, args, PROTECTED)
        elif is_float_sum(node) and not node.attrs:
            subtracts_literal = node.op == "subtract" and node.args[1].op == "constant"
            difference = (signs == 1 or subtracts_literal) and can_cancel(node, facts)
            if (
                (difference and node not in harmless)
                or _adds_guard_term(node, facts)
                or _may_overflow_regrouped(node, facts)
            ):
                return make(node.op, args, PROTECTED)
        return node.with_args(args)

    return transform(outputs, mark)


def _has_minus_sign(literal: Node) -> bool:
    if isinstance(number := literal.number, float):
        return number < 0
    return bool((literal.value.real < 0).any() or (literal.value.imag < 0).any())


def _long_sums(order: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    """The partial sums of flat sums of many rounded products, where nothing else reads them."""
    earlier: dict[Node, Node] = {}  # the partial sum that each one extends by a term
    products: dict[Node, float] = {}
    for node in filter(is_float_sum, order):
        first, second = node.args
        if node.op == "add" and products.get(second, -1) > products.get(first, -1):
            first, second = second, first
        if first in products:
            earlier[node] = first
        products[node] = products.get(first, _weight_as_product(first)) + _weight_as_product(second)
    long: set[Node] = set()
    read_elsewhere = set(outputs)
    for node in reversed(order):
        count = products.get(node, 0)
        if count >= _LONG_SUM or (count and node not in read_elsewhere):
            long.add(node)
        read_elsewhere.update(arg for arg in node.args if node not in long or arg is not earlier.get(node))
    return long


def _weight_as_product(node: Node) -> float:
    """What a term counts for toward a long sum."""
    while node.op == "negative":
        node = node.args[0]
    if node.op not in _ROUNDED_PRODUCTS:
        return 0
    return _NESTED_PRODUCT if any(arg.op in _ROUNDED_PRODUCTS for arg in node.args) else 1


def max_shifts(outputs: Sequence[Node]) -> set[Node]:
    """The exponentials whose operand is shifted by a maximum. Splitting one would bring back its overflow."""
    shifted: set[Node] = set()
    exponentials: set[Node] = set()
    for node in walk(outputs):
        if node.op == "max" or not shifted.isdisjoint(node.args):
            (exponentials if node.op == "exp" else shifted).add(node)
    return exponentials


def _harmless_sums(order: Sequence[Node], outputs: Sequence[Node], facts: FactTable) -> set[Node]:
    """Partial sums whose rounding is small beside every total that they end up in."""
    least = dict.fromkeys(outputs, 0.0)
    harmless = set()
    for node in reversed(order):
        total = 0.0
        if is_float_sum(node):
            total = max(least[node], facts[node].least)
            if 0 < max(facts[arg].greatest for arg in node.args) <= _HARMLESS_LOSS * total < math.inf:
                harmless.add(node)
        for arg in node.args:
            least[arg] = min(least.get(arg, total), total)
    return harmless


def share_protected(outputs: Sequence[Node]) -> tuple[Node, ...]:
    """A sum that is needed both with and without protection is computed once, with it."""
    protected = {(node.op, node.args) for node in walk(outputs) if node.attrs == PROTECTED}
    if not protected:
        return tuple(outputs)
    made: dict[tuple[str, tuple[Node, ...]], Node] = {}

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op not in SUMS:
            return node.with_args(args)
        new = make(node.op, args, PROTECTED if (node.op, node.args) in protected else ())
        return made.setdefault((new.op, new.args), new) if new.attrs else made.get((new.op, new.args), new)

    return transform(outputs, visit)


def is_guard_term(node: Node, facts: FactTable) -> bool:
    """Whether it is tiny, kept, or a scalar input with a name such as `eps`."""
    named = node.op == "input" and not node.shape and node.name.lower().startswith(("eps", "tiny", "ε"))
    return named or node.op == "keep" or 0 < facts[node].greatest <= _GUARD_TERM


def _may_overflow_regrouped(node: Node, facts: FactTable) -> bool:
    """Whether it is a float16 sum whose operands' ranges allow another partial sum to overflow."""
    return (
        node.dtype.itemsize == 2
        and max(facts[arg].greatest for arg in node.args) > limits(node.dtype).max / _FLOAT16_TERMS
    )


def _adds_guard_term(node: Node, facts: FactTable) -> bool:
    return any(is_guard_term(small, facts) and other.args for small, other in (node.args, node.args[::-1]))


def fixed_nodes(outputs: Sequence[Node], facts: FactTable, domain: Domain | None = None) -> set[Node]:
    """The nodes that rewrites must take as they are, with all that feeds them.

    What the `domain` shows of the inputs can rule an edge out. What it shows of other values cannot, since
    it holds only while they are rounded as written.
    """
    order = walk(outputs)
    kept = walk(node for node in order if node.op == "keep")
    steps = [node for node in order if is_step(node) and any(map(_may_round, node.args))]
    near = [node for node, _ in near_edges(order, facts) if node.args]
    if near and domain and any(node.operator.domain != REALS for node in order):
        inputs = {node: domain.facts[node] for node in order if node.op == "input"}
        if any((new.low >= 0) != (facts[node].low >= 0) for node, new in inputs.items()):
            narrowed = FactTable({})
            narrowed.update(inputs)
            near = [node for node, _ in near_edges(order, narrowed)]
    logs = [node for node in order if _may_hide_a_negative_operand(node, facts)]
    logs = list(filter(Domain(outputs, facts).forgets_infinity, logs))
    return {node for node in (*kept, *steps, *near, *logs) if node.args}


def _may_hide_a_negative_operand(node: Node, facts: FactTable) -> bool:
    """Whether it is a logarithm that is -inf, not NaN, for a negative operand that underflows."""
    if 0.0 not in node.operator.poles or node.dtype.kind != "f" or not node.args[0].args:
        return False
    return facts[node.args[0]].low < 0 and facts[node.args[0]].below > limits(node.dtype).octaves


def _may_round(node: Node) -> bool:
    """Whether it is a computed float. The negative of an input has no other form that rounds."""
    return bool(node.args) and node.dtype.kind in "fc" and (node.op != "negative" or bool(node.args[0].args))
