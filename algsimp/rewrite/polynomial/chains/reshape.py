"""Rebuilds terms from their atoms up, with a step applied to each sum and each product."""

from __future__ import annotations

from collections.abc import Sequence

from algsimp.ir.node import DType
from algsimp.rewrite.polynomial.chains.collect import Collector
from algsimp.rewrite.polynomial.chains.sums import OpenSum
from algsimp.rewrite.polynomial.chains.terms import Atom, Term, of, sorted_powers

_MOST_EXPONENT, _LARGEST_COEFFICIENT = 16, 1e15
"""The largest exponent and coefficient that are spliced in. Their power is still a Python float."""


class Reshaper:
    """Rebuilds a collector's terms. A subclass overrides `new_sum`, `new_product` or `new_call`."""

    def __init__(self, collector: Collector, uses: dict[Atom, int]) -> None:
        """`uses` is what `live_atoms` gives for the roots."""
        self.collector, self.adder, self.algebra = collector, collector.adder, collector.algebra
        self.uses = uses
        self.changed = False
        self._new: dict[Atom, Term] = {}
        self._terms: dict[tuple[Term, DType], Term] = {}
        self.private: set[Atom] = set()
        """New atoms with one reader."""

    def has_work(self) -> bool:
        """A quick test, which is false only if `run` would change nothing."""
        return True

    def run(self) -> None:
        """Rebuilds each atom, after those that it is made of."""
        for atom, count in self.uses.items():
            if atom.parts and (new := self._rebuilt(atom)) != of(atom):
                self._new[atom] = new
                if count == 1:
                    self.private.update([x for x, _ in new.powers if x is atom or x not in self.uses])
            elif count == 1:
                self.private.add(atom)

    def _rebuilt(self, atom: Atom) -> Term:
        parts = tuple(map(self.term, atom.parts, atom.part_dtypes))
        if atom.kind == "sum":
            return self.new_sum(atom, parts)
        if atom.kind == "call":
            return self.new_call(atom, parts)
        return of(atom) if parts == atom.parts else self.algebra.group(parts[0], atom.dtype)

    def new_call(self, atom: Atom, parts: tuple[Term, ...]) -> Term:
        if parts == atom.parts:
            return of(atom)
        return of(self.algebra.call(atom.label, atom.build, parts, atom.dtype, atom.facts, atom.shape))

    def new_sum(self, atom: Atom, parts: tuple[Term, ...]) -> Term:
        if parts == atom.parts:
            return of(atom)
        if atom.protected and all(part.coefficient for part in parts):
            return self.algebra.sum(parts, atom.dtype, protected=True, facts=atom.facts)
        return self.adder.closed(self.flattened(parts, atom.dtype), atom.dtype, atom.facts)

    def flattened(self, parts: Sequence[Term], dtype: DType) -> OpenSum:
        """The sum of the parts, with the sums among them opened where nothing else reads them."""
        terms: OpenSum = {}
        for part in parts:
            opened = (
                self.adder.opened(part, dtype) if part.lone_atom in self.private else self.adder.single(part)
            )
            for powers, coefficient in opened.items():
                self.adder.merge(terms, Term(coefficient, powers), dtype)
        return terms

    def new_product(self, term: Term, dtype: DType) -> Term:
        return term

    def found(self, old: Term, dtype: DType) -> Term | None:
        """What became of a term that the roots hold, or of one that is a single atom."""
        atom = old.lone_atom if old.coefficient == 1 else None
        return self._terms.get((old, dtype)) or (self._new.get(atom, old) if atom else None)

    def term(self, old: Term, dtype: DType) -> Term:
        """What a term becomes, once `run` has rebuilt its atoms."""
        if known := self._terms.get((old, dtype)):
            return known
        changed = [power for power in old.powers if power[0] in self._new] if self._new else []
        term = old
        for atom, exponent in changed:
            new = self._new[atom]
            rest = Term(term.coefficient, tuple([power for power in term.powers if power[0] is not atom]))
            term = self._spliced(rest, new, exponent, atom) or self._beside(rest, new, exponent, atom)
        term = self._terms[old, dtype] = self.new_product(term, dtype)
        return term

    def _spliced(self, rest: Term, new: Term, exponent: float, atom: Atom) -> Term | None:
        """`rest*new**exponent` as one product. None if each new factor would need a power or a root."""
        if not new.coefficient:
            return self.algebra.times(rest, new, atom.dtype) if exponent > 0 else None
        if exponent % 1 or abs(exponent) > _MOST_EXPONENT or (len(new.powers) > 1 and abs(exponent) > 1):
            return None
        if (
            not self.algebra.is_in_range(Term(new.coefficient), atom.dtype)
            or abs(new.coefficient) > _LARGEST_COEFFICIENT
        ):
            return None
        raised = Term(new.coefficient**exponent, tuple([(inner, e * exponent) for inner, e in new.powers]))
        return self.algebra.times(rest, raised, atom.dtype)

    def _beside(self, rest: Term, new: Term, exponent: float, atom: Atom) -> Term:
        """`rest*new**exponent`, with `new` kept together as one factor."""
        whole = self.algebra.group(new, atom.dtype, atom.facts).powers[0][0]
        exponents = dict(rest.powers)
        exponents[whole] = exponents.get(whole, 0) + exponent
        if not exponents[whole]:
            self.algebra.drop(((whole, -1),))
        return Term(rest.coefficient, sorted_powers([power for power in exponents.items() if power[1]]))
