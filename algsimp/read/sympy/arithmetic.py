"""SymPy's flat sums and products, as the differences and fractions that it prints."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import sympy

from algsimp.ir.build import Operand
from algsimp.ir.node import Node
from algsimp.read.numpy import operands
from algsimp.read.numpy.operands import binary
from algsimp.read.sympy.functions import call, floating

Label = tuple[tuple[tuple[int, int, str], str], ...]
"""For each of a factor's first parts, SymPy's key for its class, and its name if it is a symbol."""

NUMBERS = (int, float, complex)
_WHOLE_IN_FLOAT32 = 2**24
"""A fraction of smaller integers stays a product and a quotient: float32 holds them exactly."""
_LABEL_PARTS = 12
"""Factors that agree in this many leading parts stay in SymPy's internal order."""


def read_sum(item: sympy.Basic, values: Mapping[sympy.Basic, Operand]) -> Operand:
    """A sum from the values of its terms, in which a negative term is subtracted."""
    terms = _in_printed_order(item.args, values) if len(item.args) > 2 else item.args
    negative = list(map(_leads_with_minus, terms))
    first = negative.index(False) if len(terms) == 2 and False in negative else 0
    total = values[terms[first]]
    for k, term in enumerate(terms):
        if k != first and negative[k]:
            total = binary("-", total, read_product(term, values, sign=-1))
        elif k != first:
            total = binary("+", total, values[term])
    return total


def _leads_with_minus(term: sympy.Basic) -> bool:
    lead = term.args[0] if term.is_Mul else term
    return bool(lead.is_Number and lead.is_extended_negative)


def read_product(item: sympy.Basic, values: Mapping[sympy.Basic, Operand], sign: int = 1) -> Operand:
    """`sign*item` as one fraction."""
    if type(values.get(item)) in NUMBERS:
        return _multiplied([sign, values[item]])
    above, below = [], []
    for k, factor in enumerate(item.args if item.is_Mul else [item]):
        if factor.is_Rational and max(abs(factor.p), factor.q) < _WHOLE_IN_FLOAT32:
            above.append(factor.p * (sign if k == 0 else 1))
            below.append(factor.q)
        elif factor.is_Number:
            above.append(_multiplied([sign if k == 0 else 1, values[factor]]))
        elif not factor.is_Pow or (factor is not item and type(values[factor]) in (float, complex)):
            above.append(values[factor])
        elif factor.exp.is_Number and factor.exp.is_negative:
            below.append(_power(floating(values[factor.base]), operands.unary("-", values[factor.exp])))
        else:
            above.append(_power(values[factor.base], values[factor.exp]))
    phases = [factor for factor in above if _is_complex(factor)]  # applied last, so that the rest stays real
    above = [factor for factor in above if not _is_complex(factor)]
    negated = above[:1] == [-1] and type(above[0]) is int and len(above) > 1
    top, bottom = (_multiplied(factors) for factors in (above[negated:], below))
    top = operands.unary("-", top) if negated else top
    if _is_complex(bottom):
        return _over(_multiplied([top, *phases]), bottom)
    return _multiplied([_over(top, bottom), *phases])


def _over(top: Operand, bottom: Operand) -> Operand:
    return top if type(bottom) is int and bottom == 1 else binary("/", top, bottom)


def _is_complex(value: object) -> bool:
    return value.dtype.kind == "c" if isinstance(value, Node) else type(value) is complex


def _multiplied(factors: list[Operand]) -> Operand:
    needed = [factor for factor in factors if not (type(factor) is int and factor == 1)]
    return functools.reduce(functools.partial(binary, "*"), needed or [1])


def _power(base: Operand, exponent: Operand) -> Operand:
    if exponent == 0.5 and not isinstance(exponent, complex):
        return call("sqrt", base)
    return base if exponent == 1 and not isinstance(exponent, complex) else binary("**", base, exponent)


def _in_printed_order(terms: Sequence[sympy.Expr], values: Mapping[sympy.Basic, Operand]) -> list[sympy.Expr]:
    """The terms in order of falling powers of their factors, which are taken alphabetically.

    SymPy's `as_ordered_terms` can differ where factors are long, and would take most of the time of reading.
    """

    def powers(term: sympy.Basic) -> list[tuple[Label, float]]:
        factors = [x for x in (term.args if term.is_Mul else (term,)) if type(values[x]) not in NUMBERS]
        pairs = [(x.base, x.exp.p / x.exp.q) if x.is_Pow and x.exp.is_Rational else (x, 1) for x in factors]
        return sorted((_label(base), power) for base, power in pairs)

    monomials = {term: powers(term) for term in terms}
    places = {
        label: k for k, label in enumerate(sorted({label for x in monomials.values() for label, _ in x}))
    }

    def key(term: sympy.Basic) -> list[tuple[int, int, float]]:
        # An absent factor has the power 0, which lies between the positive and the negative ones.
        signed = [(-1, places[x], -n) if n > 0 else (1, -places[x], -n) for x, n in monomials[term]]
        return [*signed, (0, 0, 0)]

    return sorted(terms, key=key)


@functools.lru_cache(maxsize=4096)
def _label(factor: sympy.Basic) -> Label:
    """The kinds and names of its first few parts, breadth first."""
    parts = [factor]
    for part in parts:
        parts += part.args[: _LABEL_PARTS - len(parts)]
    return tuple((part.class_key(), part.name if part.is_Symbol else "") for part in parts)
