"""Takes common factors out of sums, the most profitable first. Repeated, that gives Horner forms."""

from __future__ import annotations

import functools
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from algsimp.analysis.facts import limits
from algsimp.ir.node import DType
from algsimp.ir.shapes import Shape, broadcast
from algsimp.rewrite.polynomial.chains.numbers import rounded
from algsimp.rewrite.polynomial.chains.order import chain_cost, term_cost
from algsimp.rewrite.polynomial.chains.reshape import Reshaper
from algsimp.rewrite.polynomial.chains.terms import (
    Atom,
    Powers,
    Term,
    cell_of,
    of,
    powers_digest,
    sorted_powers,
)

_DEEPEST = 70
"""Horner forms nest no deeper, which keeps the recursion far from Python's limit."""
_DEPTH_OF_A_ROUND = 8
"""Going over a factored sum again counts as this many levels, which bounds the rounds."""


class Group(NamedTuple):
    """The terms that hold one atom, or one coefficient if `pivot` is None."""

    pivot: Atom | None
    divides: bool
    places: tuple[int, ...]
    is_nearly_equal: bool = False
    """The terms have no one pivot, but differ in one factor only."""


Split = tuple[float, Term, list[Term]]
"""The gain, the common factor, and what is left of each term."""


class Factorer(Reshaper):
    """Factors each sum that has a common factor in two or more terms."""

    @functools.cached_property
    def _shares(self) -> dict[Atom, float]:
        """For each atom, the share of terms in which it is worth a product, in the sums that it occurs in."""
        held: Counter[Atom] = Counter()
        terms: Counter[Atom] = Counter()
        for total in self.uses:
            if total.kind == "sum":
                atoms = [atom for part in total.parts for atom, _ in part.powers]
                held.update(atoms)
                held.subtract(
                    [part.lone_atom for part in total.parts if part.lone_atom and abs(part.coefficient) == 1]
                )
                terms.update(dict.fromkeys(atoms, len(total.parts)))
        return {atom: count / terms[atom] for atom, count in held.items()}

    def has_work(self) -> bool:
        return any(atom.kind == "sum" and _may_factor(atom.parts) for atom in self.uses)

    def new_sum(self, atom: Atom, parts: tuple[Term, ...]) -> Term:
        dtype = atom.dtype
        if parts == atom.parts and not _may_factor(parts):
            return of(atom)
        if not atom.protected:
            terms = [Term(c, powers) for powers, c in self.flattened(parts, dtype).items()]
            factored = self._factored(terms, dtype, 0)
            return super().new_sum(atom, parts) if factored is None else self._total(factored, dtype, atom)
        # A protected difference gives up only what both of its sides hold.
        if all(part.coefficient for part in parts) and (split := self._best_split(parts, None, [], dtype)):
            _, common, rests = split
            first, second = map(self.adder.single, rests)
            sides = self.adder.add_protected(first, second, dtype)  # like terms may now meet
            inner = self.adder.closed(sides, dtype)
            if product := self.algebra.times(common, inner, dtype) or self._with_power_last(
                split, inner, dtype
            ):
                self.changed = True
                return product
        return super().new_sum(atom, parts)

    def _total(self, terms: Sequence[Term], dtype: DType, like: Atom | None = None) -> Term:
        merged: dict[Powers, float] = {}
        for term in terms:
            self.adder.merge(merged, term, dtype)
        return self.adder.closed(merged, dtype, like.facts if like else None)

    def _factored(self, terms: list[Term], dtype: DType, depth: int) -> list[Term] | None:
        """Fewer terms with the same sum, or None. The depth is that of a Horner form, and is capped."""
        if len(terms) < 2 or depth > _DEEPEST:
            return None
        terms = sorted(terms, key=lambda term: powers_digest(term.powers))
        one_shape = len({atom.cell for term in terms for atom, _ in term.powers}) < 2
        groups = _groups(terms, by_shape=not one_shape)
        if groups and one_shape and not depth:
            groups += _nearly_equal(terms)
        if not groups:
            return None
        left = dict(enumerate(terms))
        made = (self._in_order if one_shape else self._by_gain)(left, groups, dtype, depth)
        if not made:
            return None
        self.changed = True
        terms = [*made, *left.values()]
        return self._factored(terms, dtype, depth + _DEPTH_OF_A_ROUND) or terms

    def _in_order(self, left: dict[int, Term], groups: list[Group], dtype: DType, depth: int) -> list[Term]:
        """Takes out one factor after another. Returns the products, and `left` keeps the other terms.

        All sums take their factors in one order, divisors and common atoms first, so that they come to hold
        equal partial sums, as the minors of a determinant are.
        """

        def precedence(group: Group) -> tuple[bool, float, tuple[str, int]]:
            if group.is_nearly_equal:
                return False, -1 - len(group.places), ("", 0)
            if group.pivot is None:
                return True, 1, ("", -len(group.places))
            return not group.divides, -self._shares.get(group.pivot, 0), group.pivot.rank

        made = []
        for group in sorted(groups, key=precedence):
            if len(places := [place for place in group.places if place in left]) < 2:
                continue
            members = [left[place] for place in places]
            split = self._best_split(members, None, [], dtype) or self._best_split(
                members, group.pivot, [], dtype
            )
            if split and (product := self._product(split, dtype, depth)):
                made.append(product)
                for place in places:
                    del left[place]
        return made

    def _by_gain(self, left: dict[int, Term], groups: list[Group], dtype: DType, depth: int) -> list[Term]:
        """Takes common factors out of terms of several shapes, the one that saves the most first."""
        cells = Counter([term.cell for term in left.values()])
        heap = [(-math.inf, k) for k in range(len(groups))]
        made: list[Term] = []
        known: dict[int, tuple[int, Split | None]] = {}
        while heap:
            _, k = heapq.heappop(heap)
            places = [place for place in groups[k].places if place in left]
            if len(places) < 2:
                continue
            if known.get(k, (0, None))[0] != len(places):  # gains only fall, so they are renewed lazily
                members = [left[place] for place in places]
                others = list(cells - Counter([member.cell for member in members]))
                known[k] = len(places), (split := self._best_split(members, groups[k].pivot, others, dtype))
                if split:
                    heapq.heappush(heap, (-split[0], k))
            elif (split := known[k][1]) and (product := self._product(split, dtype, depth)):
                made.append(product)
                for place in places:
                    del left[place]
        return made

    def _product(self, split: Split, dtype: DType, depth: int) -> Term | None:
        """The common factor times the sum of what is left, which is factored in turn."""
        _, common, rests = split
        rests = [Term(c, powers) for powers, c in self.flattened(rests, dtype).items()]
        inner = self._total(self._factored(rests, dtype, depth + 1) or rests, dtype)
        return self.algebra.times(common, inner, dtype) or self._with_power_last(split, inner, dtype)

    def _with_power_last(self, split: Split, inner: Term, dtype: DType) -> Term | None:
        """The common factor times the sum `inner`, in an order that stays in range though others may not.

        It serves a sum of several powers of one divisor, such as `a/r**8 - b/r**5`. Without the lowest power,
        each term lies between itself and its other factors. That power overflows only if the highest does.
        """
        algebra, (_, common, rests) = self.algebra, split
        atom, exponent = min(common.powers, key=lambda power: power[0].octaves * power[1], default=(None, 0))
        if atom is None or exponent >= 0 or all(_without(rest, atom) == rest for rest in rests):
            return None
        others = _without(common, atom)
        for coefficient, powers in (_without(rest, atom) for rest in rests):
            if not algebra.is_in_range(Term(others.coefficient * coefficient, others.powers + powers), dtype):
                return None
        if not (first := algebra.times(others, inner, dtype)):
            return None
        sign = math.copysign(1, first.coefficient)
        operands = (first.scaled(sign), Term(1, ((atom, exponent),)))
        facts = algebra.facts(Term(abs(first.coefficient), (*first.powers, (atom, exponent))))
        return algebra.apply("multiply", operands, dtype, facts).scaled(sign)

    def _best_split(
        self, terms: Sequence[Term], pivot: Atom | None, others: list[Shape], dtype: DType
    ) -> Split | None:
        """The better way to factor the terms, if one gains: by all that they share, or by `pivot` alone.

        `others` holds the shapes of the sum's other terms, which small terms could have joined.
        """
        common = dict(terms[0].powers)
        for term in terms[1:]:
            own = dict(term.powers)
            common = {a: min(e, own[a], key=abs) for a, e in common.items() if own.get(a, 0) * e > 0}
        scale = abs(terms[0].coefficient)
        scale = scale if all(abs(term.coefficient) == scale for term in terms) else 1
        if not common and scale == 1:
            return None
        options = [Term(scale, tuple(common.items()))]
        if pivot in common and (len(common) > 1 or scale != 1):
            options.append(Term(1, ((pivot, common[pivot]),)))
        cells = [term.cell for term in terms]
        joined = chain_cost([*others, functools.reduce(broadcast, cells)])
        before = sum(map(term_cost, terms)) + chain_cost([*others, *cells]) - joined
        splits = [split for option in options if (split := self._split(terms, option, before, dtype))]
        return max(splits, key=lambda split: split[0], default=None)

    def _stays_in_range(self, rest: Term, common: Term, dtype: DType) -> bool:
        """Whether what is left of a term, once `common` is taken out, is in range wherever the term is."""
        if self.algebra.is_in_range(rest, dtype):
            return True
        if len(common.powers) == 1 and common.coefficient == 1:
            # A lower power of one atom lies between the term and its other factors.
            others = _without(rest, common.powers[0][0])
            if others != rest and self.algebra.is_in_range(others, dtype):
                return True
        # An unbounded atom is in range by itself, and so is a sum of them if they are only ever tiny.
        atom = rest.lone_atom
        return atom is not None and abs(rest.coefficient) == 1 and atom.facts.above < limits(dtype).octaves

    def _split(self, terms: Sequence[Term], common: Term, before: float, dtype: DType) -> Split | None:
        """Takes `common` out of the terms, if they then cost less than `before` and stay in range."""
        taken, rests = dict(common.powers), []
        for term in terms:
            powers = [(a, e if a not in taken else rounded(e - taken[a], dtype)) for a, e in term.powers]
            coefficient = term.coefficient if common.coefficient == 1 else 1 if term.coefficient > 0 else -1
            rests.append(Term(coefficient, tuple([power for power in powers if power[1]])))
            if not self._stays_in_range(rests[-1], common, dtype):
                return None
        cells = [cell_of(rest.powers) for rest in rests]
        inner = Atom()
        inner.cell = functools.reduce(broadcast, cells)
        after = (
            sum(map(term_cost, rests))
            + chain_cost(cells)
            + term_cost(Term(common.coefficient, (*common.powers, (inner, 1))))
        )
        return (
            (before - after, Term(common.coefficient, sorted_powers(common.powers)), rests)
            if after < before
            else None
        )


def _without(term: Term, atom: Atom) -> Term:
    return Term(term.coefficient, tuple([power for power in term.powers if power[0] is not atom]))


def _may_factor(terms: Sequence[Term]) -> bool:
    """Whether two terms share an atom or a coefficient, or a term is itself a sum whose terms might."""
    keys: list[Atom | float] = [atom for term in terms for atom, _ in term.powers]
    keys += [abs(term.coefficient) for term in terms if abs(term.coefficient) != 1]
    nested = (atom for term in terms if (atom := term.lone_atom))
    return len(set(keys)) < len(keys) or any(atom.kind == "sum" and not atom.protected for atom in nested)


def _groups(terms: list[Term], *, by_shape: bool) -> list[Group]:
    """The terms that hold each atom or coefficient: all of them and, `by_shape`, those of each shape."""
    groups: dict[tuple[Atom | None, float, Shape | None], list[int]] = defaultdict(list)
    for place, term in enumerate(terms):
        keys: list[tuple[Atom | None, float]] = [(atom, exponent < 0) for atom, exponent in term.powers]
        if abs(term.coefficient) != 1 and term.powers:
            keys.append((None, abs(term.coefficient)))
        for cell in (None, term.cell) if by_shape else (None,):
            for pivot, side in keys:
                groups[pivot, side, cell].append(place)
    found = (
        Group(pivot, side is True, tuple(places))
        for (pivot, side, _), places in groups.items()
        if len(places) > 1
    )
    return list(dict.fromkeys(found))


def _nearly_equal(terms: list[Term]) -> list[Group]:
    """The long terms that are equal but for one factor, such as `l*c*m1` and `l*c*m2`."""
    groups: dict[tuple[float, Powers], list[int]] = defaultdict(list)
    for place, (coefficient, powers) in enumerate(terms):
        for k, (_, exponent) in enumerate(powers) if len(powers) > 2 else ():
            if exponent == 1:
                groups[abs(coefficient), powers[:k] + powers[k + 1 :]].append(place)
    return [Group(None, False, tuple(places), True) for places in groups.values() if len(places) > 1]
