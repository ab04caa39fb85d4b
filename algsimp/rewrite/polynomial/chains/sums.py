"""Adds terms: like ones merge, and a protected difference opens only where nothing is lost."""

from __future__ import annotations

import math

from algsimp.analysis.facts import Facts
from algsimp.ir.node import DType
from algsimp.rewrite.polynomial.chains.algebra import Algebra
from algsimp.rewrite.polynomial.chains.numbers import is_integer, wrapped
from algsimp.rewrite.polynomial.chains.terms import Atom, Powers, Term

OpenSum = dict[Powers, float]
"""The coefficient of each product in a sum that may still take more terms."""
Path = tuple[Powers, ...]
"""A term of a sum, then a term of the sum that it is, and so on."""
_MOST_NESTED = 32
"""Like terms are sought across protected differences only among this many terms."""
_COMPARABLE = 16
"""A term joins a like one inside a difference if that is at most this many times larger: four bits."""
_GUARD_RATIO = 1e3
"""A like term that is this many times smaller is a guard term, and stays apart."""


class Adder:
    """Builds sums of terms. An open sum can take more, and a closed one is a term."""

    def __init__(self, algebra: Algebra) -> None:
        self._algebra = algebra
        self._nested: dict[Atom, list[tuple[Path, float]]] = {}

    def opened(self, term: Term, dtype: DType) -> OpenSum:
        """The terms of a plain sum. Any other term gives a sum of itself alone."""
        atom = term.lone_atom
        if atom and atom.kind == "sum" and not atom.protected:
            parts = [self._algebra.times(part, Term(term.coefficient), dtype) for part in atom.parts]
            if None not in parts:
                return {part.powers: part.coefficient for part in parts if part and part.coefficient}
        return self.single(term)

    @staticmethod
    def single(term: Term) -> OpenSum:
        """The sum that holds just this term."""
        return {term.powers: term.coefficient} if term.coefficient else {}

    def closed(self, terms: OpenSum, dtype: DType, facts: Facts | None = None) -> Term:
        """The sum as one term."""
        return self._algebra.sum([Term(c, powers) for powers, c in terms.items()], dtype, facts=facts)

    def add(self, first: OpenSum, second: OpenSum, dtype: DType) -> OpenSum:
        """The sum of two sums that may be regrouped. It changes one of them in place."""
        if len(second) > len(first):
            first, second = second, first
        for powers, coefficient in second.items():
            self.merge(first, Term(coefficient, powers), dtype)
        if len(first) <= _MOST_NESTED:
            self._cancel_nested([first], dtype)
        return first

    def merge(self, terms: OpenSum, term: Term, dtype: DType) -> None:
        """Adds `term` to `terms`, in place."""
        if term.powers not in terms:
            terms.update(self.single(term))
            return
        old = terms.pop(term.powers)
        merged = Term(_added(old, term.coefficient, dtype), term.powers)
        if not merged.coefficient:
            self._algebra.drop(term.powers)
        elif not _doubles_a_complex(term, old, dtype) and self._algebra.admits(merged, dtype, term.powers):
            terms[term.powers] = merged.coefficient
        else:
            apart = self._algebra.apply(
                "add", (Term(old, term.powers), term), dtype, Facts(-math.inf, math.inf)
            )
            self.merge(terms, apart, dtype)

    def add_protected(
        self, first: OpenSum, second: OpenSum, dtype: DType, facts: Facts | None = None
    ) -> OpenSum:
        """The sum of a protected difference's sides, which stay apart but for like terms that may merge."""
        cancelled = len(first) + len(second) <= _MOST_NESTED and self._cancel_nested([first, second], dtype)
        signs = (
            {coefficient > 0 for side in (first, second) for coefficient in side.values()}
            if cancelled
            else ()
        )
        if not first or not second or (len(signs) == 1 and len(first) + len(second) > 2):
            return self.add(first, second, dtype)
        sides = [self.closed(first, dtype), self.closed(second, dtype)]
        return self.single(self._algebra.sum(sides, dtype, protected=True, facts=facts))

    def _paths(self, terms: OpenSum) -> list[tuple[Path, float]]:
        """Each term, and each term of a sum within, with its coefficient in the whole."""
        found: list[tuple[Path, float]] = []
        for powers, coefficient in terms.items():
            found.append(((powers,), coefficient))
            if len(powers) == 1 and powers[0][1] == 1 and powers[0][0].kind == "sum":
                found += [((powers, *path), coefficient * c) for path, c in self._inside(powers[0][0])]
        return found

    def _inside(self, atom: Atom) -> list[tuple[Path, float]]:
        """The terms of a sum and of the sums within it, the shallowest first."""
        if atom not in self._nested:
            self._nested[atom] = []
            for part in atom.parts[:_MOST_NESTED]:
                inner = part.lone_atom
                self._nested[atom].append(((part.powers,), part.coefficient))
                if inner and inner.kind == "sum" and len(inner.parts) <= _MOST_NESTED:
                    below = self._nested.get(inner) or [((p.powers,), p.coefficient) for p in inner.parts]
                    self._nested[atom] += [((part.powers, *path), part.coefficient * c) for path, c in below]
            self._nested[atom].sort(key=lambda entry: len(entry[0]))
            del self._nested[atom][_MOST_NESTED:]
        return self._nested[atom]

    def _cancel_nested(self, sides: list[OpenSum], dtype: DType) -> bool:
        """Merges like terms that stand on different sides or at different depths."""
        for count in range(_MOST_NESTED):
            if not (found := self._like_terms(sides, dtype)):
                return count > 0
            (side, path, coefficient), (other_side, other_path, other) = found
            total = _added(coefficient, other, dtype)
            if not total:
                self._algebra.drop(path[-1])
            # Both come out before either goes back, since a changed term may merge with the other.
            edits = [(side, path, total), (other_side, other_path, 0)]
            taken = [side.pop(path[0]) for side, path, _ in edits]
            for (side, path, new), outer in zip(edits, taken, strict=True):
                for powers, c in self.opened(self._replaced(path, outer, new, dtype), dtype).items():
                    self.merge(side, Term(c, powers), dtype)
        return True

    def _like_terms(
        self, sides: list[OpenSum], dtype: DType
    ) -> tuple[tuple[OpenSum, Path, float], ...] | None:
        """Two like terms that may merge, with the one that takes the total first."""
        entries = [(side, path, coefficient) for side in sides for path, coefficient in self._paths(side)]
        if len({path[-1] for _, path, _ in entries}) == len(entries):
            return None
        entries.sort(key=lambda entry: len(entry[1]))
        alone = all(len(side) == 1 for side in sides)
        earlier: dict[Powers, list[tuple[OpenSum, Path, float]]] = {}
        for entry in entries:
            side, path, inner = entry
            for other in earlier.setdefault(path[-1], []):
                if other[0] is side and other[1][0] == path[0]:
                    continue
                if self._may_merge(path, inner, other[1], other[2], dtype, alone):
                    return (other, entry) if len(path) == 1 and abs(other[2]) > abs(inner) else (entry, other)
            earlier[path[-1]].append(entry)
        return None

    def _may_merge(
        self, path: Path, inner: float, outer_path: Path, outer: float, dtype: DType, alone: bool
    ) -> bool:
        """Whether a like term at `outer_path` may join the one at `path`, which lies at least as deep.

        `inner` and `outer` are their coefficients in the whole sum. `alone` says that it has no other terms.
        """
        total = inner + outer
        if total == 0:
            return True
        if len(outer_path) > 1 or (is_integer(dtype) and len(path) > 1):
            return False
        if _doubles_a_complex(Term(inner, path[-1]), outer, dtype):
            return False
        if not self._algebra.admits(Term(total, path[-1]), dtype):
            return False
        if len(path) == 1:
            return (
                alone
                or 1 / _GUARD_RATIO < abs(inner / outer) < _GUARD_RATIO
                or (not path[-1] and _is_exact(inner, outer, dtype))
            )
        if not path[-1]:  # a constant joins the one inside, as that stands without its scale
            [own] = [part.coefficient for part in path[-2][0][0].parts if not part.powers]
            if _is_exact(own, outer * own / inner, dtype):
                return True
        if not self._algebra.is_in_range(Term(total, path[-1]), dtype):  # inside, it stands without its scale
            return False
        # The merged coefficient's rounding must not swamp the outer term.
        return abs(outer) * _COMPARABLE >= abs(inner)

    def _replaced(self, path: Path, outer: float, new: float, dtype: DType) -> Term:
        """The term at `path[0]`, with the coefficient at the end of `path` made `new`."""
        holders = [powers[0][0] for powers in path[:-1]]
        places = [
            [part.powers for part in holder.parts].index(p)
            for holder, p in zip(holders, path[1:], strict=True)
        ]
        scales = [
            outer,
            *(holder.parts[place].coefficient for holder, place in zip(holders, places, strict=True)),
        ]
        term = Term(new / math.prod(scales[:-1]) if holders else new, path[-1]) if new else Term(0)
        for holder, place, scale in reversed(list(zip(holders, places, scales, strict=False))):
            others = [part for k, part in enumerate(holder.parts) if k != place]
            if holder.protected and term.coefficient:
                term = self._algebra.sum([term, *others], dtype, protected=True)
            else:
                terms = self.opened(term, dtype)
                for part in others:
                    self.merge(terms, part, dtype)
                term = self.closed(terms, dtype)
            term = self._algebra.times(term, Term(scale), dtype) or self._algebra.group(term, dtype).scaled(
                scale
            )
        return term


def _added(first: float, second: float, dtype: DType) -> float:
    return wrapped(int(first + second), dtype) if is_integer(dtype) else first + second


def _doubles_a_complex(term: Term, other: float, dtype: DType) -> bool:
    """Whether the term and a like one with the coefficient `other` are `t + t`, for a computed complex `t`.

    `2*t` cannot stand for that: where `t` is infinite, the product has a NaN part and the sum has none.
    """
    is_doubled = dtype.kind == "c" and other == term.coefficient and abs(other) == 1
    return is_doubled and any(atom.kind != "leaf" or atom.node.args for atom, _ in term.powers)


def _is_exact(first: float, second: float, dtype: DType) -> bool:
    """Whether their sum needs no rounding in the dtype."""
    total = first + second
    return is_integer(dtype) or (
        math.fsum([first, second, -total]) == 0 and dtype.type(total).item() == total
    )
