"""Finds the parts of a program that are worth expanding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from algsimp.analysis.sums import SUMS
from algsimp.ir.node import Node, walk
from algsimp.ir.shapes import nominal_size
from algsimp.rewrite.context import Context
from algsimp.rewrite.polynomial.chains.order import powers_are_cheap
from algsimp.rewrite.polynomial.proposals.angles import EXPONENTIAL, RECURRENT, TRIGONOMETRIC, as_vector
from algsimp.rewrite.polynomial.proposals.polynomials import MOST_DEGREE, MOST_TERMS

_MOST_VARIABLES = 6
"""Expansions grow exponentially with the variables, and textbook identities have few: Lagrange's has six."""
_MOST_VARIABLES_IF_THOROUGH = 10
"""With more, nearly every product of two sums passes `MOST_TERMS`."""
_MOST_EXPANDED_TERMS = 16 * MOST_TERMS
"""The same bound before like terms merge, which can shrink an expansion about this much."""
_FEW_VARIABLES = 2
"""With no more variables than this, most terms of an expansion merge."""
_MOST_COUNTED_POWER = 3
"""Beyond a cube, the terms of a power merge about as fast as they multiply."""
_RATIONAL = frozenset((*SUMS, "multiply", "divide", "negative", "square", "power"))
_LARGEST_CONSTANT = 1e300
"""An exact coefficient must convert back to a float."""


class Part(NamedTuple):
    """A rational function of `variables`, which are inputs or results of other operators."""

    root: Node
    variables: list[Node]


class _Summary(NamedTuple):
    """What a rational expression holds. The sets are bit masks."""

    variables: int = 0
    sources: int = 0
    """The variables, and for a function of an angle, the atoms of that angle."""
    terms: int = 1
    """A bound on the terms of its numerator and its denominator."""
    sums: int = 0
    """How many sums it has: none, one, or 2 for several."""
    divisor: int = 0
    """The size of its largest divisor that is no constant. Zero if it has none."""
    repeats: bool = False
    """Some variable occurs twice, or some trigonometric function is squared."""
    is_promising: bool = False
    """At this very node, something could cancel, factor or go over one denominator."""


def find_parts(
    outputs: Sequence[Node], order: Sequence[Node], opaque: set[Node], context: Context
) -> list[Part]:
    """The largest promising parts. They may hold fixed nodes, but none lies under one.

    `order` lists the program's nodes. Those in `opaque` can only be variables.
    """
    finder = _Finder(context, opaque)
    for node in order:
        finder.summarise(node)
    parts, wanted, borders = [], set(outputs), finder.variables | context.fixed
    for node in reversed(order):
        summary = finder.summaries[node]
        may_be_a_square = summary.repeats and summary.variables.bit_count() <= _FEW_VARIABLES
        if node not in wanted or (node in context.fixed and not (summary.is_promising and may_be_a_square)):
            continue
        if summary.is_promising:
            variables = finder.variables.intersection(inside := walk([node], stop=finder.variables))
            if len(inside) <= context.budget.proposals:
                parts.append(Part(node, sorted(variables, key=_by_name)))
            wanted.update(variables.intersection(walk([node], stop=borders)))
        else:
            wanted.update(node.args)
    return parts[::-1]


def is_coefficient(node: Node) -> bool:
    """Whether it is a real number that a polynomial can hold."""
    number = node.number if node.dtype.kind in "fc" else None
    return number is not None and not number.imag and abs(number) < _LARGEST_CONSTANT


def is_rational(node: Node) -> bool:
    """Whether it is a sum, a product, a quotient or a low whole power of floats."""
    if node.op not in _RATIONAL or node.dtype.kind not in "fc":
        return False
    return node.op != "power" or node.args[1].number in range(-MOST_DEGREE, MOST_DEGREE + 1)


def _by_name(variable: Node) -> tuple[str, int]:
    return variable.name if variable.op == "input" else "~", variable.digest


class _Finder:
    """Summarises each node of a program, operands first."""

    def __init__(self, context: Context, opaque: set[Node]) -> None:
        self._opaque = opaque
        self._most = _MOST_VARIABLES_IF_THOROUGH if context.budget.thorough else _MOST_VARIABLES
        self._ignores_shapes = powers_are_cheap(context.price)
        self._bits: dict[object, int] = {}
        self._functions = 0
        """The variables that an identity may relate to others: roots, powers and functions of an angle."""
        self._circular = 0
        """The sines, cosines and tangents."""
        self._products = 0
        """The functions that may cancel in a product: all but plain sines, cosines and exponentials."""
        self.summaries: dict[Node, _Summary] = {}
        self.variables: set[Node] = set()

    def summarise(self, node: Node) -> None:
        if is_coefficient(node):
            self.summaries[node] = _Summary()
        elif is_rational(node) and node not in self._opaque and (summary := self._combined(node)):
            self.summaries[node] = summary
        else:
            self.variables.add(node)
            self.summaries[node] = self._of_variable(node)

    def _bit(self, key: object) -> int:
        """The bit that stands for a variable or a source in the masks."""
        return self._bits.setdefault(key, 1 << len(self._bits))

    def _of_variable(self, node: Node) -> _Summary:
        own = sources = self._bit(node)
        if node.dtype.kind != "f" or node in self._opaque:
            return _Summary(own, sources)
        if node.op == "sqrt":
            radicand = self.summaries[node.args[0]]
            sources |= radicand.variables if radicand.variables.bit_count() <= _FEW_VARIABLES else 0
        elif node.op in TRIGONOMETRIC or node.op in EXPONENTIAL:
            vector = as_vector(node.args[0])
            for atoms in vector:
                sources |= self._bit((node.op in TRIGONOMETRIC, atoms)) if atoms else 0
            self._circular |= own if node.op in TRIGONOMETRIC else 0
            is_plain = node.op in ("sin", "cos") and node.args[0] in self.variables
            self._products |= 0 if is_plain or (node.op == "exp" and () not in vector) else own
        elif node.op in RECURRENT and node.args[-1].number is None:
            for atoms in as_vector(node.args[-1]):
                sources |= self._bit((node.op, node.args[:-1], atoms)) if atoms else 0
            self._products |= own
        self._functions |= own if sources != own else 0
        return _Summary(own, sources)

    def _combined(self, node: Node) -> _Summary | None:
        """The node's summary, from those of its operands. None if the expression would be too large."""
        first, last = self.summaries[node.args[0]], self.summaries[node.args[-1]]
        if node.op == "negative":
            return first
        if node.op in ("square", "power"):
            exponent = 2 if node.op == "square" else int(node.args[1].number.real)
            terms = _capped(first.terms ** min(abs(exponent), _MOST_COUNTED_POWER), first.variables)
            is_circular = bool(first.variables) and not first.variables & ~self._circular
            summary = first._replace(
                terms=terms,
                divisor=nominal_size(node.shape) if exponent < 0 else first.divisor,
                repeats=first.repeats or is_circular,
            )
            return summary if terms <= _MOST_EXPANDED_TERMS else None
        variables, is_sum = first.variables | last.variables, node.op in SUMS
        fractions = bool(first.divisor) + bool(last.divisor)
        terms = first.terms + last.terms if is_sum and not fractions else first.terms * last.terms + is_sum
        terms = _capped(terms, variables)
        if variables.bit_count() > self._most or terms > _MOST_EXPANDED_TERMS:
            return None
        sums = min(first.sums + last.sums + is_sum, 2)
        own = nominal_size(node.args[1].shape) if node.op == "divide" and last.variables else 0
        divisor = max(first.divisor, last.divisor, own)
        repeats = first.repeats or last.repeats or bool(first.sources & last.sources)
        summary = _Summary(variables, first.sources | last.sources, terms, sums, divisor, repeats)
        return (
            summary._replace(is_promising=True) if self._is_promising(node, summary, first, last) else summary
        )

    def _is_promising(self, node: Node, whole: _Summary, first: _Summary, last: _Summary) -> bool:
        """Whether the operation gives its operands, `first` and `last`, a chance to cancel or to factor."""
        is_sum, divides = node.op in SUMS, node.op == "divide" and bool(last.variables)
        fractions, shared = bool(first.divisor) + bool(last.divisor), first.sources & last.sources
        all_circular = not whole.variables & ~self._circular
        # A smaller divisor is inverted once, so that clearing it saves no division.
        least = 1 if self._ignores_shapes else nominal_size(node.shape)
        if divides and last.divisor >= least and last.sums:  # a compound fraction
            return True
        if not (first.variables and last.variables):  # a constant may complete a square or an identity
            completes = is_sum and (whole.repeats or fractions > 0) and (whole.sums > 1 or all_circular)
            return first.is_promising or last.is_promising or completes
        if not shared:  # only a common denominator can gain
            return is_sum and min(first.divisor, last.divisor) >= least
        if whole.sums + divides > 1 or (whole.sums and (all_circular or (fractions and not is_sum))):
            return True
        related = whole.variables & self._functions
        by_identity = related.bit_count() > 1 or shared & ~(first.variables & last.variables)
        return bool(by_identity and (whole.sums or related & self._products))


def _capped(terms: int, variables: int) -> int:
    """The bound on an expansion's terms, given the mask of its variables."""
    return min(terms, MOST_TERMS) if variables.bit_count() <= _FEW_VARIABLES else terms
