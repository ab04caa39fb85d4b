"""Extracts again at other prices, which foresee what the extractor cannot: free values and later steps."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from algsimp.ir.node import Node, walk
from algsimp.rewrite.egraph.choices import ASSUME, Choice, Choices
from algsimp.rewrite.egraph.encoding import ARITHMETIC
from algsimp.rewrite.egraph.extract import Selection, greedy, improved, reachable
from algsimp.rewrite.egraph.graph import Graph

_PRODUCT_SHARE = 0.6
"""About what is left of a product's cost once the normal forms have merged and shared its factors."""
_POWER_SHARE = 0.15
"""A small power becomes a few products and perhaps a root, which cost about this share of `power`."""
_SMALL_POWER = 16
"""The largest exponent with that discount. A higher power takes too many products."""


def share_left(node: Node) -> float:
    """The share of the operation's cost that the normal forms are likely to leave."""
    if node.op == "negative" or (node.op == "multiply" and not all(arg.shape for arg in node.args)):
        return 0  # a sign or a scalar factor often merges with another
    if node.op == "power":
        exponent = node.args[1].number
        is_small = isinstance(exponent, float) and abs(exponent) <= _SMALL_POWER and exponent % 0.5 == 0
        return _POWER_SHARE if is_small else 1
    return _PRODUCT_SHARE if node.op in ("multiply", "divide", "square") else 1


def extract_with_discount(choices: Choices, selection: Selection) -> Selection | None:
    """Extracts with each operation at the price that `share_left` gives it.

    None unless this drops some function, since the normal forms have already worked on the arithmetic.
    """
    with _scaled({choice: share_left(choice.example) for members in choices.classes for choice in members}):
        discounted = improved(choices, selection)
    return None if _functions(choices, selection) <= _functions(choices, discounted) else discounted


def extract_beside_fixed(graph: Graph, choices: Choices, selection: Selection) -> Selection | None:
    """Extracts with what feeds the selected fixed nodes free, since it is computed in any case.

    None unless the selection computes one of those values in another way too.
    """
    terms = [selection[owner].term for owner in reachable(selection, choices.roots)]
    computed = set(walk([graph.nodes[term] for term in terms if graph.is_fixed(term)], graph.context.paid))
    owners = {choices.class_of[node] for node in computed if node in choices.class_of}
    if all(graph.nodes[selection[owner].term] in computed for owner in owners):
        return None
    with _scaled(
        {x: 0 for owner in owners for x in choices.classes[owner] if graph.nodes[x.term] in computed}
    ):
        return greedy(choices)


@contextlib.contextmanager
def _scaled(shares: Mapping[Choice, float]) -> Iterator[None]:
    """Multiplies the cost of each choice by its share, for the time of the block."""
    costs = {choice: choice.cost for choice in shares}
    for choice, share in shares.items():
        choice.cost *= share
    yield
    for choice, cost in costs.items():
        choice.cost = cost


def _functions(choices: Choices, selection: Selection) -> set[Choice]:
    """The selected operations that are not arithmetic."""
    picked = [selection[owner] for owner in reachable(selection, choices.roots)]
    return {choice for choice in picked if choice.children and choice.op not in (*ARITHMETIC, ASSUME)}
