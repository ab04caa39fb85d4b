"""Takes common factors out of sums, the most profitable first. Repeated, that gives Horner forms."""

from __future__ import annotations

import functools
import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from algsimp.analysis.facts import limits
from algsimp.ir.node import DType
from algsimp.ir.shapes import Shape, broadcast
from algsimp.rewrite.polynomial.chains.order import chain_cost, term_cost
from algsimp.rewrite.polynomial.chains.reshape import Reshaper
from algsimp.rewrite.polynomial.chains.terms import (
    Atom,
    Powers,
    Term,
    cell_of,
    powers_digest,
    rounded,
    sorted_powers,
)

_DEEPEST = 70
Split = tuple[float, Term, list[Term]]
"""The gain, the common factor, and what is left of each term."""


class Factorer(Reshaper):
    def new_sum(self, atom: Atom, parts: tuple[Term, ...]) -> Term:
        dtype = atom.dtype
        if not atom.protected:
            terms = [Term(c, powers) for powers, c in self.flattened(parts, dtype).items()]
            factored = self._factored(terms, dtype, 0)
            return super().new_sum(atom, parts) if factored is None else self._total(factored, dtype, atom)
        # A protected difference gives up only what both of its sides hold.
        if all(part.coefficient for part in parts) and (split := self._best_split(parts, None, [], dtype)):
            _, common, rests = split
            if product := self.algebra.times(common, self.algebra.sum(rests, dtype, protected=True), dtype):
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
        left = dict(enumerate(terms))
        groups, cells = self._groups(terms), Counter([term.cell for term in terms])
        heap = [(-float("inf"), k) for k in range(len(groups))]
        made: list[Term] = []
        known: dict[int, tuple[int, Split | None]] = {}
        while heap:
            _, k = heapq.heappop(heap)
            pivot, members = groups[k]
            members = [place for place in members if place in left]
            if len(members) < 2:
                continue
            if known.get(k, (0, None))[0] != len(members):  # gains only fall, so they are renewed lazily
                others = list(cells - Counter([left[m].cell for m in members]))
                known[k] = (
                    len(members),
                    (split := self._best_split([left[m] for m in members], pivot, others, dtype)),
                )
                if split:
                    heapq.heappush(heap, (-split[0], k))
            elif (split := known[k][1]) and (product := self._product(split, dtype, depth)):
                made.append(product)
                for place in members:
                    del left[place]
        if not made:
            return None
        self.changed = True
        terms = [*made, *left.values()]
        return self._factored(terms, dtype, depth + 8) or terms

    def _product(self, split: Split, dtype: DType, depth: int) -> Term | None:
        _, common, rests = split
        rests = [Term(c, powers) for powers, c in self.flattened(rests, dtype).items()]
        inner = self._total(self._factored(rests, dtype, depth + 1) or rests, dtype)
        return self.algebra.times(common, inner, dtype)

    def _groups(self, terms: list[Term]) -> list[tuple[Atom | None, list[int]]]:
        """The terms that hold each atom or coefficient: all of them, and those of each shape."""
        groups: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        for place, term in enumerate(terms):
            cell = term.cell
            keys: list[tuple[Any, ...]] = [(atom, exponent > 0) for atom, exponent in term.powers]
            if abs(term.coefficient) != 1 and term.powers:
                keys.append((None, abs(term.coefficient)))
            for key in keys:
                groups[key].append(place)
                groups[*key, cell].append(place)
        distinct = {(key[0], tuple(members)): None for key, members in groups.items() if len(members) > 1}
        return [(pivot, list(members)) for pivot, members in distinct]

    def _best_split(
        self, terms: Sequence[Term], pivot: Atom | None, others: list[Shape], dtype: DType
    ) -> Split | None:
        """`others` holds the shapes of the sum's other terms, which small terms could have joined."""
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

    def _stays_in_range(self, rest: Term, dtype: DType) -> bool:
        """A wild atom is in range by itself, and so is a sum of them if they are only ever tiny."""
        if self.algebra.is_tame(rest, dtype):
            return True
        atom = rest.lone_atom
        return atom is not None and abs(rest.coefficient) == 1 and atom.facts.above < limits(dtype).octaves

    def _split(self, terms: Sequence[Term], common: Term, before: float, dtype: DType) -> Split | None:
        taken, rests = dict(common.powers), []
        for term in terms:
            powers = [(a, e if a not in taken else rounded(e - taken[a], dtype)) for a, e in term.powers]
            coefficient = term.coefficient if common.coefficient == 1 else 1 if term.coefficient > 0 else -1
            rests.append(Term(coefficient, tuple([power for power in powers if power[1]])))
            if not self._stays_in_range(rests[-1], dtype):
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
