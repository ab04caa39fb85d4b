"""Computes exp(k*x + c) from exp(x), and b**(k*x) from b**x, where both are needed."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from algsimp.rewrite.polynomial.chains.reshape import Reshaper
from algsimp.rewrite.polynomial.chains.terms import Atom, Powers, Term, of

_MOST_MULTIPLE = 12
"""A higher power takes more products, and rounds more, than is worth one exponential."""
_RATIO_TOLERANCE = 4e-16
"""Two ulps, by which `x/10` and `3*x/10` can miss being multiples."""
_LARGEST_SHIFT = 16
"""The exponential of a constant up to this errs by no more ulps than clause 1 can spare."""


class _Line(NamedTuple):
    """An exponent, as `rate*variable + shift`."""

    variable: Powers
    rate: float
    shift: float = 0.0


class ExponentialSharer(Reshaper):
    """Replaces exponentials by powers of others of the same variable."""

    def has_work(self) -> bool:
        """Finds the exponentials that are multiples of powers of others."""
        self._multiples: dict[Atom, Term] = {}
        self._fixed_sums = {leaf: (total, scale) for total, (scale, leaf) in self.algebra.aliases.items()}
        self._lines = {atom: self._line(atom) for atom in self.uses if _is_exponential(atom)}
        families: dict[tuple[tuple[Term, ...], Powers, str], list[Atom]] = defaultdict(list)
        for atom, line in self._lines.items():
            families[atom.parts[:-1], line.variable, atom.dtype.char].append(atom)
        for family in families.values():
            if len(family) > 1:
                self._relate(family)
        return bool(self._multiples)

    def _line(self, atom: Atom) -> _Line:
        """The exponent of the atom. A shift is split off only from an `exp` that stays in range."""
        exponent = atom.parts[-1]
        total, scale = exponent.lone_atom, exponent.coefficient
        if alias := self._fixed_sums.get(exponent.powers):  # the exponential need not round as that sum does
            total, scale = alias[0], scale / alias[1]
        is_pair = total and total.kind == "sum" and len(total.parts) == 2 and atom.label.op == "exp"
        if total and is_pair and self.algebra.is_in_range(of(atom), atom.dtype):
            shift, term = sorted(total.parts, key=lambda part: len(part.powers))
            if not shift.powers:
                return _Line(term.powers, scale * term.coefficient, scale * shift.coefficient)
        return _Line(exponent.powers, exponent.coefficient)

    def _relate(self, family: list[Atom]) -> None:
        """Takes the exponentials in the order of their rates. Each becomes a base, or a power of one."""
        bases: dict[str, list[Atom]] = defaultdict(list)  # by the rounded rates of their powers
        rates = {atom: self._lines[atom].rate for atom in family}
        for atom in sorted(family, key=lambda atom: (abs(rates[atom]), -rates[atom])):
            found = (self._multiple(atom, base) for base in bases[f"{abs(rates[atom]):.9e}"])
            if multiple := next(filter(None, found), None):
                self._multiples[atom] = multiple
                continue
            for count in range(1, _MOST_MULTIPLE + 1):
                bases[f"{count * abs(rates[atom]):.9e}"].append(atom)

    def _multiple(self, atom: Atom, base: Atom) -> Term | None:
        """The atom as a multiple of a power of `base`."""
        algebra, line, other = self.algebra, self._lines[atom], self._lines[base]
        count = round(ratio := line.rate / other.rate)
        if abs(ratio - count) > _RATIO_TOLERANCE * abs(ratio):
            return None
        # A negative number has whole powers, but no roots.
        has_roots = all(algebra.facts(part).low >= 0 for part in atom.parts[:-1])
        if not (has_roots or self.collector.is_finite_in_domain(base)):
            return None
        if not math.isclose(line.shift, count * other.shift, rel_tol=2 * _RATIO_TOLERANCE):
            shift = line.shift - count * other.shift
            term = Term(math.exp(shift), ((base, count),)) if abs(shift) <= _LARGEST_SHIFT else None
            return term if term and algebra.is_in_range(term, atom.dtype) else None
        # A positive power leaves the dtype's range only where the exponential itself does.
        # A negative one is zero where the base overflows, which matters only if the result is finite.
        in_range = count > 0 or algebra.is_in_range(of(atom), atom.dtype)
        in_range = in_range or (count == -1 and self.collector.is_finite_in_domain(base))
        return Term(1, ((base, count),)) if in_range else None

    def new_call(self, atom: Atom, parts: tuple[Term, ...]) -> Term:
        if atom not in self._multiples:
            return super().new_call(atom, parts)
        scale, [(base, count)] = self._multiples[atom]
        self.changed = True
        [(root, _)] = super().new_call(base, tuple(map(self.term, base.parts, base.part_dtypes))).powers
        return Term(scale, ((root, count),))


def _is_exponential(atom: Atom) -> bool:
    is_call = atom.kind == "call" and atom.label.op in ("exp", "power")
    return is_call and bool(atom.parts[-1].powers) and atom.dtype.kind == "f"
