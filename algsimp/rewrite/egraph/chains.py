"""Matches a rule's two operands anywhere in one sum or product, as in `sin(x)**2 + y + cos(x)**2`.

Associativity rules would find these too, but their e-graph grows exponentially with the chain's length.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from algsimp.analysis.sums import PROTECTED, SUMS
from algsimp.ir.node import Node, constant, make
from algsimp.rewrite.context import Context
from algsimp.rewrite.egraph.apply import Match
from algsimp.rewrite.rulebook.match import Matcher
from algsimp.rewrite.rulebook.predicates import IN_RANGE

PRODUCTS = ("multiply", "divide")
_MOST_OPERANDS = 12
"""Pairs grow with the square of a chain's length, and longer chains are polynomials."""
_HARMLESS_SCALE = 16
"""A factor from 1 up to this cannot bring a value back from overflow, nor far back from underflow."""


class _Operand(NamedTuple):
    node: Node
    is_direct: bool
    """Added, or multiplied by. Otherwise subtracted, or divided by."""
    path: tuple[tuple[Node, int], ...]
    """The operations from the chain's root down to it, each with the position of the next."""


def matches_in_chains(
    order: Sequence[Node], readers: Mapping[Node, int], matcher: Matcher, context: Context
) -> Iterator[Match]:
    """`order` holds the operations that may be rewritten, operands first."""
    free, inner = set(order), set[Node]()
    for root in reversed(order):
        if root.op not in (*SUMS, *PRODUCTS) or root in inner or root.dtype.kind != "f":
            continue
        ops = SUMS if root.op in SUMS else PRODUCTS
        parts, operands = [_Operand(root, True, ())], []
        for node, is_direct, path in parts:  # grows as it goes
            if node.op in ops and node in free and (node is root or readers[node] == 1):
                inner.add(node)
                for k, arg in enumerate(node.args if len(parts) < 2 * _MOST_OPERANDS else ()):
                    parts.append(
                        _Operand(arg, is_direct != (k == 1 and node.op == ops[1]), (*path, (node, k)))
                    )
            else:
                operands.append(_Operand(node, is_direct, path))
        for kept, dropped in itertools.permutations(operands, 2) if len(operands) > 2 else ():
            op = ops[kept.is_direct != dropped.is_direct]
            if kept.path[-1][0] is dropped.path[-1][0] or not matcher.candidates(
                op, kept.node.op, dropped.node.op
            ):
                continue
            if _may_regroup(kept, dropped):
                pair = make(op, (kept.node, dropped.node))
                within = functools.partial(_regrouped, kept, dropped, context)
                yield from (Match(rule, bound, root, within) for rule, bound in matcher.matching(pair))


def _may_regroup(kept: _Operand, dropped: _Operand) -> bool:
    """The only protected differences that may change are those that the pair takes away."""
    apart = {node for node, _ in kept.path} ^ {node for node, _ in dropped.path[:-1]}
    return not any(node.attrs == PROTECTED for node in apart)


def _regrouped(kept: _Operand, dropped: _Operand, context: Context, combined: Node) -> Node | None:
    """The chain with `combined` in place of one operand, and without the other."""
    new: dict[tuple[Node, int], Node | None] = {kept.path[-1]: combined, dropped.path[-1]: None}
    depths = {
        node: (k, path[k - 1]) for path in (kept.path, dropped.path) for k, (node, _) in enumerate(path)
    }
    for node, (depth, place) in sorted(depths.items(), key=lambda item: -item[1][0]):
        first, second = (new.get((node, k), arg) for k, arg in enumerate(node.args))
        if first is None and second is not None and node.op == "subtract":
            result = make("negative", (second,))
        elif first is None and second is not None and node.op == "divide":
            result = make("divide", (constant(1, node.dtype), second))
        elif first is None or second is None:
            result = first or second or node
        else:
            if node.op in PRODUCTS and not _stays_in_range(node, (first, second), context):
                return None
            result = make(node.op, (first, second), node.attrs)
        if not depth:
            return context.settle(result)
        new[place] = context.settle(result)
    return None


def _stays_in_range(node: Node, args: tuple[Node, Node], context: Context) -> bool:
    """Whether no new operand of a product can overflow or underflow where the product does not."""
    if context.mode == "fast":
        return True
    if node.op == "multiply" and any(1 <= abs(arg.number or 0) <= _HARMLESS_SCALE for arg in args):
        return True
    return all(arg in node.args or IN_RANGE.holds(arg, context.facts) for arg in args)
