"""Recognises what a stable rule's pattern cannot.

That is its left side within a longer sum or product, and a value that its author has already made stable.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

from algsimp.analysis.facts import FactTable, limits
from algsimp.analysis.sums import is_float_sum
from algsimp.contract.protect import is_guard_term
from algsimp.ir.node import Node, constant, count_uses, make, walk
from algsimp.rewrite.polynomial.operands import Operand, operands_of
from algsimp.rewrite.rulebook.fold import canonical

MOST_PARTS = 64
"""Only the top of a longer chain is searched, so that each node costs a bounded time."""
_BRANCH_BELOW = {"less": 1, "less_equal": 1, "greater": 2, "greater_equal": 2}
"""For each test, the operand of `where` that is taken below the bound."""

Path = list[tuple[Node, int]]
"""The (sum, operand position) steps from the top of a sum down to one of its terms."""


def _terms(root: Node) -> Iterator[tuple[Node, bool, Path]]:
    """The terms of a sum, each with whether it is added, and the path to it."""
    paths: list[tuple[Node, bool, Path]] = [(root, True, [])]
    for node, added, steps in paths:  # grows as it goes
        if not is_float_sum(node):
            yield node, added, steps
        elif len(paths) < MOST_PARTS:
            for k, arg in enumerate(node.args):
                paths.append((arg, added != (k == 1 and node.op == "subtract"), [*steps, (node, k)]))


def _without_term(steps: Path) -> Node:
    """The sum without the term at the end of `steps`."""
    holder, k = steps[-1]
    rest = holder.args[1 - k]
    if holder.op == "subtract" and k == 0:
        rest = make("negative", (rest,))
    for holder, k in reversed(steps[:-1]):
        rest = canonical(holder.with_args((rest, holder.args[1]) if k == 0 else (holder.args[0], rest)))
    return rest


def without_unit(total: Node, facts: FactTable) -> tuple[Node, Node] | None:
    """Splits the 1 off a sum of three or more terms.

    Returns the operand that the 1 is added to, and the whole sum without the 1. None if there is no such 1.
    """
    terms = list(_terms(total))
    if any(is_guard_term(term, facts) for term, _, _ in terms):
        return None
    for term, added, steps in terms:
        if term.number == 1 and added and len(steps) > 1:
            return _without_term(steps[-1:]), _without_term(steps)
    return None


def exponential_pairs(node: Node) -> Iterator[tuple[Node, str, Node]]:
    """Regroups a longer sum so that an exponential meets a 1 of the other sign.

    Yields the pair, and the operator and operand that complete the sum. A difference that already
    holds the 1 stays whole.
    """
    if not is_float_sum(node) or not any(arg.op == "exp" or arg.number == 1 for arg in node.args):
        return
    terms = list(_terms(node))
    for outer, outer_added, outer_steps in terms:
        for inner, added, steps in terms if len(outer_steps) == 1 else ():
            if len(steps) < 2 or added == outer_added:
                continue
            unit_is_free = inner.number == 1 and steps[-1][0].op == "add"
            if (outer.number == 1 and inner.op == "exp") or (outer.op == "exp" and unit_is_free):
                pair = make("subtract", (outer, inner) if outer_added else (inner, outer))
                subtracted = node.op == "subtract" and steps[0][1] == 1
                yield pair, "subtract" if subtracted else "add", _without_term(steps[1:])


def factors(root: Node) -> list[Operand]:
    """The operands of a chain of products and quotients."""
    return operands_of(root, "multiply", MOST_PARTS)


def product(parts: Sequence[Operand], like: Node) -> Node:
    """The inverse of `factors`, in the dtype of `like`."""
    above, below = ([node for node, divides in parts if divides == side] for side in (False, True))
    top = functools.reduce(_times, above) if above else constant(1, like.dtype)
    return make("divide", (top, functools.reduce(_times, below))) if below else top


def _times(first: Node, second: Node) -> Node:
    return make("multiply", (first, second))


def with_exponential_last(node: Node) -> Node:
    """A product that has one exponential factor, as `weight*exp(x)`. Any other node as it is."""
    parts = factors(node)
    exponentials = [part for part in parts if part.node.op == "exp"]
    if len(parts) < 2 or len(exponentials) != 1 or exponentials[0].is_inverse:
        return node
    parts.remove(exponentials[0])
    return _times(product(parts, node), exponentials[0].node)


def is_shifted(exponent: Node) -> bool:
    """Whether a maximum is among its terms, however that is scaled, clipped or lined up."""
    parts = [exponent]
    for node in parts:  # grows as it goes
        if node.op == "max" or (node.op == "maximum" and all(arg.number is None for arg in node.args)):
            return True
        is_linear = is_float_sum(node) or node.operator.linear_in or node.op == "clip"
        if is_linear and node.operator.kind in ("elementwise", "layout") and len(parts) < MOST_PARTS:
            parts += node.args
    return False


def guarded_softpluses(outputs: Sequence[Node]) -> set[Node]:
    """Each `log1p(exp(x))` that is read only where a test has shown that its exponential is finite.

    `where(x > 20, x, log1p(exp(x)))` is stable as it stands.
    """
    order, found = walk(outputs), set()
    uses = count_uses(order, outputs)
    for choice in order:
        if choice.op != "where" or (test := choice.args[0]).op not in _BRANCH_BELOW:
            continue
        x, bound = test.args[0], test.args[1].number
        if x.dtype.kind != "f" or bound is None or not bound < math.log(limits(x.dtype).max):
            continue
        parts = [choice.args[_BRANCH_BELOW[test.op]]]
        for node in parts:  # grows as it goes
            if uses[node] == 1 and node.operator.kind == "elementwise" and len(parts) < MOST_PARTS:
                parts += node.args
                if node.op == "log1p" and node.args[0].op == "exp" and node.args[0].args[0] is x:
                    found.add(node)
    return found


def lines_up(reduction: Node) -> bool:
    """Whether each result broadcasts back onto the elements that it was reduced from."""
    axes = reduction.attr("axis")
    return bool(reduction.attr("keepdims")) or axes is None or axes == tuple(range(len(axes)))


def with_kept_axes(node: Node) -> Node:
    """`sum(x, axis=1)[:, None]` as `sum(x, axis=1, keepdims=True)`. Any other node as it is."""
    adds_axes = node.op == "getitem" and all(k in (None, (None, None, None)) for k in node.attr("index"))
    if not (adds_axes or node.op == "reshape") or (reduction := node.args[0]).operator.kind != "reduction":
        return node
    kept = make(reduction.op, reduction.args, (reduction.attrs[0], ("keepdims", True)))
    return kept if kept.shape == node.shape else node
