"""What a simplified program assumes, in words."""

from __future__ import annotations

from collections.abc import Sequence

from algsimp.analysis.facts import USUAL_MAGNITUDE, FactTable, limits, reduced_count
from algsimp.contract.summation import assumes_terms
from algsimp.ir.node import Node, substitute, variable, walk
from algsimp.ir.printer import expression_text

REGROUPED = "regrouped"
"""How the condition on the range of products starts."""
_MOST_SHOWN = 24
"""The operations that a condition shows before it trails off."""
_PRODUCTS = ("multiply", "divide", "square", "sum")
"""With contractions, the operators whose operands regrouping can rescale."""


def describe(
    conditions: Sequence[Node],
    written: Sequence[Node],
    before: Sequence[Node],
    after: Sequence[Node],
    facts: FactTable,
) -> tuple[str, ...]:
    """The answer's conditions as text. `before` is `written` with its stable forms, `after` the answer."""
    texts = list(dict.fromkeys(expression_text(_outline(node)).replace("\0", "") for node in conditions))
    order = walk(after)
    old = set(walk(before))
    operands = {arg for node in order if _is_product(node) for arg in node.args} - old
    if len(after) > 1:  # a product that only another output had may overflow where this one is finite
        new_products = [node for node in order if _is_product(node) and node not in old]
        operands |= {arg for node in new_products for arg in node.args if _is_product(arg)}
    sizes = {node.dtype.itemsize for node in operands if _may_leave_range(node, facts)}
    for size in sorted(sizes & set(USUAL_MAGNITUDE)):
        usual = f"{1 / USUAL_MAGNITUDE[size]:g} to {USUAL_MAGNITUDE[size]:g}"
        texts.append(
            f"{REGROUPED} float{8 * size} products stay in range, as for inputs of magnitude {usual}"
        )
    if _has_unsized_maximum(order) and not _has_unsized_maximum(walk(written)):
        texts.append("no axis of a log-sum-exp is empty")
    if assumes_terms(before, after):
        texts.append("no summed axis is empty")
    return tuple(texts)


def _is_product(node: Node) -> bool:
    """Whether a factor can move into it or out of it."""
    return node.op in _PRODUCTS or node.operator.kind == "contraction"


def _has_unsized_maximum(order: Sequence[Node]) -> bool:
    """Whether some maximum is over axes that may be empty."""
    return any(node.op == "max" and reduced_count(node) is None for node in order)


def _outline(condition: Node) -> Node:
    """The top of a large condition, with `...` for what lies deeper."""
    shown, cut = [condition], dict[Node, Node]()
    for node in shown:  # grows as it goes
        for arg in node.args:
            if arg.args and arg not in shown:
                if len(shown) < _MOST_SHOWN:
                    shown.append(arg)
                else:
                    cut[arg] = variable("..." + "\0" * len(cut), arg.dtype, arg.shape)
    return substitute([condition], cut)[0]


def _may_leave_range(node: Node, facts: FactTable) -> bool:
    if not _is_product(node) or node.dtype.kind != "f":
        return False
    return not (
        facts[node].least >= limits(node.dtype).tiny and facts[node].greatest <= limits(node.dtype).max
    )
