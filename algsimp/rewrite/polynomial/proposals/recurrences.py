"""Finds the three-term recurrence of a table of polynomials, such as Legendre's, Hermite's or Laguerre's."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from algsimp.analysis.sums import PROTECTED
from algsimp.ir.node import Node, constant, make
from algsimp.rewrite.context import Context
from algsimp.rewrite.polynomial.proposals.expansion import Expansion
from algsimp.rewrite.polynomial.proposals.generators import Generators
from algsimp.rewrite.polynomial.proposals.parts import is_coefficient, is_rational
from algsimp.rewrite.polynomial.proposals.polynomials import Polynomial, Rational, TooLargeError, ratio

_LEAST_DEGREE = 5
_FEWEST_TERMS = 3
"""A step of the recurrence takes four or five operations, and a smaller polynomial takes no more."""


def recurrences(outputs: Sequence[Node], context: Context) -> dict[Node, Node]:
    """A new form for each output that is `(a*x + b)*p + c*q`, where `p` and `q` are outputs too.

    Every output must be a polynomial in the one value `x`.
    """
    if len(outputs) < 3 or context.fixed or context.as_written:
        return {}
    variables = {node for node in _leaves(outputs) if not is_coefficient(node)}
    if len(variables) != 1 or (x := variables.pop()).dtype.kind != "f":
        return {}
    table = _by_degree(outputs, x)
    found = {}
    for degree, (node, value) in table.items():
        is_long = degree >= _LEAST_DEGREE and len(value) >= _FEWEST_TERMS
        if is_long and degree - 1 in table and degree - 2 in table:
            (last, p), (before, q) = table[degree - 1], table[degree - 2]
            linear, rest = value.divided(p)
            scale = ratio(rest.leading, q.leading)
            if rest == q.scaled(scale):
                factor = _scaled(linear.leading, x)
                if shift := linear.get((0,)):
                    factor = make("add", (factor, constant(float(shift), x.dtype)))
                terms = make("multiply", (factor, last)), _scaled(scale, before)
                found[node] = make("add", terms, PROTECTED)  # or the normal forms would multiply it out again
    return found


def _leaves(outputs: Sequence[Node]) -> list[Node]:
    """The values of which the outputs are rational functions."""
    nodes = list(dict.fromkeys(outputs))
    seen = set(nodes)
    for node in nodes:  # grows as it goes
        for arg in node.args if is_rational(node) else ():
            if arg not in seen:
                seen.add(arg)
                nodes.append(arg)
    return [node for node in nodes if not is_rational(node)]


def _by_degree(outputs: Sequence[Node], x: Node) -> dict[int, tuple[Node, Polynomial]]:
    """An output of each degree in `x`, with its value."""
    table, generators = {}, Generators([x], {x})
    for node in outputs:
        with contextlib.suppress(TooLargeError, ZeroDivisionError):
            expansion = Expansion(node, generators)
            if all(divisor.number is not None for divisor in expansion.divisors):
                table[expansion.quotient.top.highest_exponent] = node, expansion.quotient.top
    return table


def _scaled(factor: Rational, node: Node) -> Node:
    return make("multiply", (constant(float(factor), node.dtype), node))
