"""Makes atoms and multiplies terms, keeping each product that may be regrouped within its dtype's range."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from algsimp.analysis.facts import INF, Facts, limits
from algsimp.ir import shapes
from algsimp.ir.node import DType, Node, constant, label_digest, make
from algsimp.ir.shapes import Shape
from algsimp.rewrite.polynomial.chains.numbers import is_exact_scale, is_integer, rounded, tidied, wrapped
from algsimp.rewrite.polynomial.chains.terms import (
    Atom,
    Build,
    Kind,
    Label,
    Powers,
    Term,
    of,
    powers_digest,
    sorted_powers,
)
from algsimp.rewrite.rulebook.predicates import FINITE, NON_ZERO, NOT_NEGATIVE, Predicate

_MOST_FACTORS = 48
"""A longer product is split into groups, so that multiplying terms takes bounded time."""
_PROPORTIONAL_ULPS = 4
"""Coefficients that are folded from square roots and quotients are off by about this much."""
_ROOM_FOR_A_SCALE = 16
"""In powers of two. A sum gives up its common scale only if its terms stay this far inside the range."""


class Algebra:
    """Makes and interns the atoms that terms are products of.

    With `any_range`, as in fast mode, only float16 products are kept in range.
    """

    def __init__(self, *, any_range: bool) -> None:
        self._any_range = any_range
        self._atoms: dict[Hashable, Atom] = {}
        self._proportional: dict[Hashable, Atom] = {}
        self.assumed: list[tuple[Predicate, Atom]] = []
        self.aliases: dict[Atom, Term] = {}
        """Sums that a fixed node already computes."""

    def _atom(
        self,
        kind: Kind,
        label: Node | Label | None,
        digest: int,
        parts: tuple[Term, ...],
        dtype: DType,
        shape: Shape | None,
        facts: Facts,
    ) -> Atom:
        atom = self._atoms[kind, label, parts, dtype] = Atom()
        atom.kind, atom.parts, atom.dtype, atom.facts = kind, parts, dtype, facts
        if isinstance(label, Node):
            atom.node = label
        elif label:
            atom.label = label
        atom.protected = atom.is_turned = False
        if shape is None:
            shape = ()
            for part in parts:
                for inner, _ in part.powers:
                    shape = shape if inner.shape == shape else shapes.broadcast(shape, inner.shape)
        atom.shape = atom.cell = shape
        while atom.cell[:1] == (1,):
            atom.cell = atom.cell[1:]
        atom.octaves = 0.0 if is_integer(dtype) else facts.octaves
        atom.digest = hash(
            (digest, *[(part.coefficient + 0.25, powers_digest(part.powers)) for part in parts])
        )
        return atom

    def leaf(self, node: Node, facts: Facts) -> Atom:
        known = self._atoms.get(("leaf", node, (), node.dtype))
        return known or self._atom("leaf", node, node.digest, (), node.dtype, node.shape, facts)

    def call(
        self,
        label: Label,
        build: Build,
        parts: tuple[Term, ...],
        dtype: DType,
        facts: Facts,
        shape: Shape | None = None,
    ) -> Atom:
        """The atom for an operator on `parts`. With no `shape`, it has their broadcast shape."""
        if (atom := self._atoms.get(("call", label, parts, dtype))) is None:
            atom = self._atom("call", label, label_digest(label), parts, dtype, shape, facts)
            atom.build = build
        return atom

    def apply(self, op: str, parts: tuple[Term, ...], dtype: DType, facts: Facts) -> Term:
        """An elementwise operator on `parts`, as an atom that the algebra does not look into."""
        return of(
            self.call(
                Label(op, (), (dtype,) * len(parts)), lambda args: make(op, tuple(args)), parts, dtype, facts
            )
        )

    def group(self, term: Term, dtype: DType, facts: Facts | None = None) -> Term:
        """The term as one atom, so that its factors never mix with those of its readers."""
        if term.coefficient == 1 and term.lone_atom:
            return term
        known = self._atoms.get(("group", None, (term,), dtype))
        return of(known or self._atom("group", None, 1, (term,), dtype, None, facts or self.facts(term)))

    def sum(
        self,
        parts: Sequence[Term],
        dtype: DType,
        *,
        protected: bool = False,
        facts: Facts | None = None,
        rescaled: bool = False,
    ) -> Term:
        """The sum of unlike terms. Sums that are multiples of each other share one atom.

        A sum that was `rescaled` on purpose shares only with one that differs by a sign or an even scale.
        """
        if len(parts) < 2:
            return parts[0] if parts else Term(0)
        ordered = sorted(parts, key=lambda part: powers_digest(part.powers))
        scale: float = abs(ordered[0].coefficient)
        if (
            scale == 1
            or dtype.kind != "f"
            or any(abs(part.coefficient) != scale for part in ordered)
            or (
                not self._any_range
                and max(map(self.octaves, parts)) > limits(dtype).octaves - _ROOM_FOR_A_SCALE
            )
        ):
            scale = 1
        elif protected and not is_exact_scale(scale) and any(len(part.powers) > 1 for part in parts):
            scale = 1  # it could never go back in
        facts = _scaled_facts(facts, 1 / scale) if facts else None
        negatives = sum(part.coefficient < 0 for part in parts)
        if facts and facts.low >= 0:
            sign = 1
        else:  # the written sign stays, unless turning it saves minus signs and leaves the sum positive
            is_negative = facts is not None and facts.high <= 0
            sign = -1 if negatives == len(parts) or (is_negative and 2 * negatives > len(parts)) else 1
        for factor in (sign * scale, -sign * scale):
            own = tuple(
                [
                    part if factor == 1 else Term(_divided(part.coefficient, factor), part.powers)
                    for part in ordered
                ]
            )
            if known := self._atoms.get(("sum", None, own, dtype)):
                known.protected |= protected  # it is computed once, in the way that serves both
                return self.aliases.get(known, of(known)).scaled(factor)
        own = tuple([part.scaled(-1) for part in own])
        key = _proportions(own, dtype)
        if (
            not rescaled
            and (known := self._proportional.get(key))
            and (ratio := self._ratio(ordered, known, protected))
        ):
            known.protected |= protected
            return self.aliases.get(known, of(known)).scaled(ratio)
        facts = self._sum_facts(own, dtype) if facts is None else facts if sign > 0 else facts.negated()
        atom = self._atom("sum", None, 2, own, dtype, None, facts)
        atom.protected, atom.is_turned = protected, sign < 0
        if key:
            self._proportional.setdefault(key, atom)
        return Term(sign * scale, ((atom, 1),))

    def _ratio(self, parts: Sequence[Term], known: Atom, protected: bool) -> float | None:
        """The multiple of the `known` sum that `parts` add up to, if it is cheaper and as exact."""
        ratios = [
            part.coefficient / other.coefficient for part, other in zip(parts, known.parts, strict=True)
        ]
        ratio, dtype = tidied(ratios[0]), known.dtype
        if any(abs(other / ratio - 1) > _PROPORTIONAL_ULPS * limits(dtype).eps for other in ratios):
            return None
        scaled = [part for part in parts if part.powers]
        if all(abs(part.coefficient) == 1 for part in scaled):
            return None
        loses_exactness = any(is_exact_scale(part.coefficient) for part in scaled) and not is_exact_scale(
            ratio
        )
        if (protected and loses_exactness) or not self.is_in_range(of(known).scaled(ratio), dtype):
            return None
        return ratio

    def _sum_facts(self, parts: Sequence[Term], dtype: DType) -> Facts:
        """What is known of the sum of the terms."""
        known = [self.facts(part) for part in parts]
        below = max(facts.below for facts in known)
        above = max(facts.above for facts in known) + math.log2(len(parts))
        if all(facts.low >= 0 for facts in known):
            return Facts(max(facts.low for facts in known), INF, True, below, above)
        return Facts(
            -INF, INF, True, max(below, -math.log2(limits(dtype).eps) if not is_integer(dtype) else 0), above
        )

    def facts(self, term: Term) -> Facts:
        """What is known of a term's sign and magnitude."""
        is_positive = term.coefficient > 0 and all(
            atom.facts.low >= 0 or (not e % 2 and atom.dtype.kind != "c") for atom, e in term.powers
        )
        return Facts(0.0 if is_positive else -INF, INF, True, *_reach(term))

    def octaves(self, term: Term) -> float:
        """How far from 1 any partial product can be, in powers of two."""
        below, above = _reach(term)
        return below if below > above else above

    def unbounded_factor(self, term: Term, dtype: DType) -> Atom | None:
        """The atom that must be multiplied last, in a term whose factors cannot be taken in any order."""
        if (
            is_integer(dtype)
            or (self._any_range and dtype.itemsize > 2)
            or len(term.powers) + (abs(term.coefficient) != 1) < 2
        ):
            return None
        if self.octaves(term) <= limits(dtype).octaves:
            return None
        return max(term.powers, key=lambda power: power[0].octaves * abs(power[1]), default=(None,))[0]

    def is_in_range(self, term: Term, dtype: DType) -> bool:
        """Whether its factors can be multiplied in any order, for inputs of usual magnitude."""
        if is_integer(dtype):
            return True
        reach = self.octaves(Term(term.coefficient) if self._any_range and dtype.itemsize > 2 else term)
        return reach <= limits(dtype).octaves

    def admits(self, term: Term, dtype: DType, computed: Powers = ()) -> bool:
        """Whether the term can be computed with no new intermediate out of range.

        `computed` holds powers that the program computes as it is, so that lower ones are no new risk.
        """
        if len(term.powers) > _MOST_FACTORS or not abs(term.coefficient) < INF:
            return False
        if self.is_in_range(term, dtype):
            return True
        if len(term.powers) == 1 and abs(term.coefficient) == 1:
            return term.powers[0][1] >= -1 or _is_among(term.powers[0], computed)
        unbounded = self.unbounded_factor(term, dtype)
        rest = tuple([power for power in term.powers if power[0] is not unbounded])
        return (
            unbounded is not None
            and (
                abs(exponent := dict(term.powers)[unbounded]) == 1
                or _is_among((unbounded, exponent), computed)
            )
            and self.is_in_range(Term(term.coefficient, rest), dtype)
        )

    def times(self, first: Term, second: Term, dtype: DType) -> Term | None:
        """The product, or None if the algebra does not admit it."""
        coefficient = self.coefficient(first.coefficient, second.coefficient, dtype)
        if not coefficient:
            if not is_integer(dtype) and first.coefficient and second.coefficient:
                return None
            self.drop(first.powers + second.powers)
            return Term(0)
        if not first.powers or not second.powers:
            product = Term(coefficient, first.powers or second.powers)
            return product if self.admits(product, dtype, product.powers) else None
        exponents, merges = dict(first.powers), []
        for atom, exponent in second.powers:
            if (old := exponents.get(atom)) is None:
                exponents[atom] = exponent
            else:
                exponents[atom] = rounded(old + exponent, dtype)
                merges.append((atom, old, exponent))
        product = Term(coefficient, sorted_powers([power for power in exponents.items() if power[1]]))
        if not self.admits(product, dtype, first.powers + second.powers):
            return None
        for atom, old, exponent in merges:
            if (old < 0) != (exponent < 0):
                self.assume(NON_ZERO, atom)
            if (old % 1 or exponent % 1) and not exponents[atom] % 1:
                self.assume(NOT_NEGATIVE, atom)
            if not exponents[atom]:
                self.assume(FINITE, atom)
        return product

    def coefficient(self, first: float, second: float, dtype: DType) -> float:
        """The product of two coefficients, as the dtype wraps it or as the short decimal beside it."""
        if is_integer(dtype):
            return wrapped(int(first) * int(second), dtype)
        return first * second if abs(first) == 1 or abs(second) == 1 else tidied(first * second)

    def drop(self, powers: Powers) -> None:
        """Notes that a product was taken for a finite number."""
        for atom, exponent in powers:
            self.assume(FINITE, atom)
            if exponent < 0:
                self.assume(NON_ZERO, atom)
            if exponent % 1:
                self.assume(NOT_NEGATIVE, atom)

    def assume(self, predicate: Predicate, atom: Atom) -> None:
        """Notes that the predicate must hold of the atom, unless the facts prove it."""
        example = constant(1, atom.dtype)  # these predicates read only the facts
        if not is_integer(atom.dtype) and not predicate.test()(example, atom.facts):
            self.assumed.append((predicate, atom))


def _reach(term: Term) -> tuple[float, float]:
    """How many powers of two a product of some of the term's factors can lie below 1, and above it."""
    coefficient, powers = term
    size = 0.0 if coefficient in (1, -1, 0) else math.log2(abs(coefficient))
    below, above = (0.0, size) if size > 0 else (-size, 0.0)
    for atom, exponent in powers:
        if atom.octaves:  # a root is taken of its radicand's whole magnitude
            facts = atom.facts
            if exponent > 0:
                count = exponent if exponent > 1 else 1
                below, above = below + facts.below * count, above + facts.above * count
            else:
                count = -exponent if exponent < -1 else 1
                below, above = below + facts.above * count, above + facts.below * count
    return below, above


def _proportions(parts: Sequence[Term], dtype: DType) -> Hashable:
    """A key that is equal for sums that are multiples of each other. None where no multiple is sought."""
    sizes = {abs(part.coefficient) for part in parts}
    if dtype.kind != "f" or dtype.itemsize == 2 or len(sizes) < 2 or 0 in sizes:
        return None
    first = parts[0].coefficient
    return dtype, *[(f"{part.coefficient / first:.4e}", part.powers) for part in parts]


def _is_among(power: tuple[Atom, float], computed: Powers) -> bool:
    """Whether `computed` has that power of the atom, or a higher one of the same sign."""
    return any(atom is power[0] and exponent / power[1] >= 1 for atom, exponent in computed)


def _divided(number: float, factor: float) -> float:
    return -number if factor == -1 else number / factor


def _scaled_facts(facts: Facts, factor: float) -> Facts:
    if factor == 1:
        return facts
    shift = abs(math.log2(factor))
    return Facts(facts.low * factor, facts.high * factor, facts.nan, facts.below + shift, facts.above + shift)
