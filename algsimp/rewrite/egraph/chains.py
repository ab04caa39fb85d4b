"""Matches a rule's two operands anywhere in one sum or product, as in `sin(x)**2 + y + cos(x)**2`.

Associativity rules would find these too, but their e-graph grows exponentially with the chain's length.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from algsimp.analysis.sums import PROTECTED, SUMS
from algsimp.ir.node import Node, constant, make
from algsimp.rewrite.context import Context
from algsimp.rewrite.egraph.apply import Match
from algsimp.rewrite.egraph.encoding import ARITHMETIC, FUNCTIONS
from algsimp.rewrite.rulebook.match import Matcher
from algsimp.rewrite.rulebook.predicates import IN_RANGE, hides_underflow, keeps_overflow

PRODUCTS = ("multiply", "divide")
_LINKS = (*SUMS, *PRODUCTS)
_MOST_OPERANDS = 12
"""The longest chain that is searched. Pairs grow quadratically, and longer chains are polynomials."""
_PATTERN_DEPTH = 3
"""How far below an operand a rule looks: down to the `x` of `sin(x)**2 * y`."""


class _Operand(NamedTuple):
    node: Node
    is_direct: bool
    """Added, or multiplied by. Otherwise subtracted, or divided by."""
    path: tuple[tuple[Node, int], ...]
    """The operations from the chain's root down to it, each with the position of the next."""


def matches_in_chains(
    order: Sequence[Node], readers: Mapping[Node, int], matcher: Matcher, context: Context
) -> Iterator[Match]:
    """The matches across the chains in `order`, which holds the nodes that may be rewritten."""
    free, inner = set(order), set[Node]()
    for root in reversed(order):
        if (
            root.op not in _LINKS
            or root in inner
            or not root.operator_bits & FUNCTIONS
            or root.dtype.kind != "f"
        ):
            continue
        ops = SUMS if root.op in SUMS else PRODUCTS
        if root.args[0].op not in (*ops, "negative") and root.args[1].op not in (*ops, "negative"):
            continue  # its two operands are matched as they stand
        parts, operands = [_Operand(root, True, ())], []
        for part in parts:  # grows as it goes
            node, is_direct, path = part
            if (
                (node.op in ops or node.op == "negative")
                and node in free
                and (node is root or readers[node] == 1)
            ):
                inner.add(node)
                for k, arg in enumerate(node.args if len(parts) < 2 * _MOST_OPERANDS else ()):
                    parts.append(_Operand(arg, is_direct != _inverts(node, k, ops), (*path, (node, k))))
            else:
                operands.append(part)
        matcher.expects(root.operator_bits)
        for kept, dropped in _related_pairs(operands) if len(operands) > 2 else ():
            op = ops[kept.is_direct != dropped.is_direct]
            is_written = kept.path[-1][0] is dropped.path[-1][0]
            if is_written or not matcher.candidates(op, (kept.node.op, dropped.node.op)):
                continue
            if _may_regroup(kept, dropped):
                pair = make(op, (kept.node, dropped.node))
                within = functools.partial(_regrouped, kept, dropped, context)
                yield from (Match(rule, bound, root, within) for rule, bound in matcher.matching(pair))


def _related_pairs(operands: list[_Operand]) -> list[tuple[_Operand, _Operand]]:
    """Pairs with a function near the top of one, and with an operator, a value or a constant to link them."""
    functions = [j for j, operand in enumerate(operands) if _has_function_near_top(operand.node)]
    tops = [_upper_nodes(operand.node) for operand in operands] if functions else []
    pairs: dict[tuple[int, int], None] = {}
    for j in functions:
        alike = (operands[j].node.op, "constant")
        for k, other in enumerate(operands):
            if j != k and (other.node.op in alike or not tops[j].isdisjoint(tops[k])):
                pairs[j, k] = pairs[k, j] = None
    return [(operands[j], operands[k]) for j, k in pairs]


def _has_function_near_top(root: Node) -> bool:
    """Whether an operator other than arithmetic lies fewer than `_PATTERN_DEPTH` levels down."""
    level = [root]
    for _ in range(_PATTERN_DEPTH):
        below: list[Node] = []
        for node in level:
            if node.operator_bits & FUNCTIONS:
                if node.op not in ARITHMETIC:
                    return True
                below += node.args
        level = below
    return False


def _upper_nodes(root: Node) -> set[Node]:
    """The node, and the non-constant nodes up to `_PATTERN_DEPTH` levels below it."""
    top = level = {root}
    for _ in range(_PATTERN_DEPTH):
        level = {arg for node in level for arg in node.args if arg.op != "constant"}
        top = top | level
    return top


def _inverts(node: Node, k: int, ops: tuple[str, str]) -> bool:
    """Whether operand `k` of a link in a chain of `ops` is subtracted or divided by."""
    return ops is SUMS if node.op == "negative" else k == 1 and node.op == ops[1]


def _may_regroup(kept: _Operand, dropped: _Operand) -> bool:
    """Whether bringing the two operands together changes no protected difference but those it removes."""
    is_subtrahend = dropped.path[-1][0].op == "subtract" and dropped.path[-1][1] == 1
    shared = {node for node, _ in kept.path} & {node for node, _ in dropped.path}
    apart = {node for node, _ in (*kept.path, *dropped.path[: -1 if is_subtrahend else None])} - shared
    return not any(node.attrs == PROTECTED for node in apart)


def _regrouped(kept: _Operand, dropped: _Operand, context: Context, combined: Node) -> Node | None:
    """The chain with `combined` in place of one operand, and without the other."""
    root = kept.path[0][0]
    unit = constant(root.op in PRODUCTS, root.dtype)
    new = {kept.path[-1]: combined, dropped.path[-1]: unit}
    # From the operation where the two paths part, up to the root, every value stays what it was.
    *above, _ = (
        node for (node, _), (other, _) in zip(kept.path, dropped.path, strict=False) if node is other
    )
    places = {
        node: (k, path[k - 1]) for path in (kept.path, dropped.path) for k, (node, _) in enumerate(path)
    }
    for node, (_, place) in sorted(places.items(), key=lambda item: -item[1][0]):  # the root comes last
        args = tuple(new.get((node, k), arg) for k, arg in enumerate(node.args))
        if args[-1] is unit and (len(args) == 2 or root.op in SUMS):
            result = args[0]
        elif args[0] is unit and node.op in ("add", "subtract", "multiply"):
            result = make("negative", args[1:]) if node.op == "subtract" else args[1]
        elif node.op in PRODUCTS and node not in above and not _stays_in_range(node, args, context):
            return None
        else:
            result = node.with_args(args)
        new[place] = result = context.settle(result)
    return result


def _stays_in_range(node: Node, args: tuple[Node, ...], context: Context) -> bool:
    """Whether no new operand of a product can overflow or underflow where the product does not."""
    if context.mode == "fast":
        return True
    if node.op == "multiply" and any(hides_underflow(arg) and keeps_overflow(arg) for arg in args):
        return True
    return all(arg in node.args or IN_RANGE.holds(arg, context.facts) for arg in args)
