"""Computes exp(k*x) as a power of exp(x), and b**(k*x) as one of b**x, where both are needed."""

from __future__ import annotations

from collections import defaultdict

from algsimp.rewrite.polynomial.chains.reshape import Reshaper
from algsimp.rewrite.polynomial.chains.terms import Atom, Powers, Term, of

_MOST_MULTIPLE = 12
"""A higher power takes more products, and rounds more, than is worth one exponential."""
_RATIO_TOLERANCE = 4e-16
"""Two ulps, by which `x/10` and `3*x/10` can miss being multiples."""


class ExponentialSharer(Reshaper):
    def has_work(self) -> bool:
        """Finds the exponentials that are powers of others."""
        families: dict[tuple[tuple[Term, ...], Powers, str], list[Atom]] = defaultdict(list)
        for atom in self.uses:
            if (
                atom.kind == "call"
                and atom.label.op in ("exp", "power")
                and atom.parts[-1].powers
                and atom.dtype.kind == "f"
            ):
                families[atom.parts[:-1], atom.parts[-1].powers, atom.dtype.char].append(atom)
        self._multiples: dict[Atom, tuple[Atom, int]] = {}
        for family in families.values():
            bases: dict[str, list[Atom]] = defaultdict(list)  # by the rounded rates of their powers
            for atom in (
                sorted(family, key=lambda atom: (abs(_rate(atom)), -_rate(atom))) if family[1:] else ()
            ):
                found = (self._multiple(atom, base) for base in bases[f"{abs(_rate(atom)):.9e}"])
                if multiple := next(filter(None, found), None):
                    self._multiples[atom] = multiple
                    continue
                for count in range(1, _MOST_MULTIPLE + 1):
                    bases[f"{count * abs(_rate(atom)):.9e}"].append(atom)
        return bool(self._multiples)

    def _multiple(self, atom: Atom, base: Atom) -> tuple[Atom, int] | None:
        ratio = _rate(atom) / _rate(base)
        if abs(ratio - round(ratio)) > _RATIO_TOLERANCE * abs(ratio):
            return None
        if any(self.algebra.facts(part).low < 0 for part in atom.parts[:-1]):
            return None  # a negative number has whole powers, but no roots
        # A positive power leaves the dtype's range only where the exponential itself does.
        # A negative one is zero where the base overflows, which matters only if the result is finite.
        in_range = ratio > 0 or self.algebra.is_in_range(of(atom), atom.dtype)
        in_range = in_range or (round(ratio) == -1 and self.collector.is_finite_in_domain(base))
        return (base, round(ratio)) if in_range else None

    def new_call(self, atom: Atom, parts: tuple[Term, ...]) -> Term:
        if atom not in self._multiples:
            return super().new_call(atom, parts)
        base, multiple = self._multiples[atom]
        self.changed = True
        [(root, _)] = super().new_call(base, tuple(map(self.term, base.parts, base.part_dtypes))).powers
        return Term(1, ((root, multiple),))


def _rate(exponential: Atom) -> float:
    return exponential.parts[-1].coefficient
