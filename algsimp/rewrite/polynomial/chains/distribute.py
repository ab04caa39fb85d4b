"""Moves factors into a sum whose terms absorb them, or out of one whose reader does."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

from algsimp.analysis.facts import limits
from algsimp.ir.node import DType
from algsimp.ir.shapes import nominal_size
from algsimp.rewrite.polynomial.chains.numbers import is_exact_scale, rounded
from algsimp.rewrite.polynomial.chains.order import chain_cost, term_cost
from algsimp.rewrite.polynomial.chains.reshape import Reshaper
from algsimp.rewrite.polynomial.chains.terms import Atom, Powers, Term

_MOST_TERMS = 64
"""A longer sum is left alone: some of its many terms would need a product to absorb a factor."""
_PARTS_TRIED = 4
"""A sum may be divided by the scale of one of its first few terms. Trying each would be quadratic."""
_MOST_OCTAVES = 900
"""The power of a scale must stay a Python float."""


class Distributor(Reshaper):
    """Rescales each private sum by the factor that saves the most."""

    def has_work(self) -> bool:
        return any(atom.kind == "sum" and count == 1 for atom, count in self.uses.items())

    def new_product(self, term: Term, dtype: DType) -> Term:
        if term.lone_atom and abs(term.coefficient) == 1:
            return term
        for atom, exponent in term.powers:
            if atom.kind == "sum" and atom in self.private and len(atom.parts) <= _MOST_TERMS:
                moves = (
                    self._moved(term, atom, exponent, scale) for scale in self._scales(term, atom, exponent)
                )
                gain, new = max(filter(None, moves), key=lambda move: move[0], default=(0, term))
                if gain > 0:
                    term, self.changed = new, True
                    self.private.update(inner for inner, _ in new.powers if inner not in self.uses)
        return term

    def _scales(self, term: Term, atom: Atom, exponent: float) -> Iterator[Term]:
        """What the sum might be multiplied by."""
        size = nominal_size(atom.cell)

        def small_parts(powers: Powers) -> dict[Powers, None]:
            smaller = tuple([power for power in powers if nominal_size(power[0].cell) < size])
            return dict.fromkeys([smaller, tuple([power for power in smaller if not power[0].cell]), ()])

        if exponent == 1 and not atom.protected:
            yield from (Term(term.coefficient, powers) for powers in small_parts(term.powers))
        elif exponent == 1 and is_exact_scale(term.coefficient):
            yield Term(term.coefficient)
        elif exponent == 0.5 and not atom.protected and all(part.cell != atom.cell for part in atom.parts):
            # Under a root, the smaller terms take the squares of positive scalars.
            positive = [(inner, 2 * e) for inner, e in term.powers if not inner.cell and inner.facts.low > 0]
            if self.algebra.octaves(Term(term.coefficient)) < _MOST_OCTAVES / 2:
                yield Term(term.coefficient**2, tuple(positive))
        if atom.dtype.kind != "f" or exponent % 0.5:
            return
        yield from self._clearing_scales(atom, exponent)
        has_scale = abs(term.coefficient) != 1 or exponent < 0 or any(small_parts(term.powers))
        for part in atom.parts[:_PARTS_TRIED] if has_scale and size > 1 else ():
            if part.cell != atom.cell:
                continue
            choices = small_parts(part.powers)
            for cell in dict.fromkeys(inner.cell for inner, _ in next(iter(choices))):  # one axis of a grid
                choices[tuple([power for power in part.powers if power[0].cell in (cell, ())])] = None
            for powers in choices:
                if _can_scale(powers, exponent):
                    yield Term(1 / abs(part.coefficient), tuple([(inner, -e) for inner, e in powers]))

    def _clearing_scales(self, total: Atom, exponent: float) -> Iterator[Term]:
        """The divisors that only one of the sum's terms has. Outside it, they may join another division."""
        for part in total.parts[:_PARTS_TRIED]:
            divisors = tuple([(atom, -e) for atom, e in part.powers if e < 0 and atom.cell == total.cell])
            if any(self._divides[atom] == 1 for atom, _ in divisors) and _can_scale(divisors, exponent):
                yield Term(1, divisors)

    @functools.cached_property
    def _divides(self) -> Counter[Atom]:
        """In how many operands of sums and calls each atom is a divisor."""
        parts = {part for atom in self.uses for part in atom.parts}
        return Counter([atom for part in parts for atom, exponent in part.powers if exponent < 0])

    def _moved(self, term: Term, atom: Atom, exponent: float, scale: Term) -> tuple[float, Term] | None:
        """The gain from multiplying the sum by `scale` and its reader by the inverse, and that reader."""
        algebra, dtype = self.algebra, atom.dtype
        if not scale.powers and abs(scale.coefficient) == 1:
            return None
        if not algebra.is_in_range(Term(scale.coefficient), dtype):
            return None
        if algebra.octaves(scale) * abs(exponent) > _MOST_OCTAVES:
            return None
        rest = tuple([power for power in term.powers if power[0] is not atom])
        inward = exponent == 1 and scale.coefficient == term.coefficient and set(scale.powers) <= set(rest)
        if inward and len(scale.powers) == len(rest) and dtype.kind == "f":
            parts = [self._final_product(part, scale, dtype) for part in atom.parts]
        elif algebra.is_in_range(term, dtype):
            parts = [self._product(part, scale, dtype) for part in atom.parts]
        else:
            return None
        if inward:
            outer: Term | None = Term(1, tuple([power for power in rest if power not in scale.powers]))
        else:
            back = tuple([(inner, rounded(-e * exponent, dtype)) for inner, e in scale.powers])
            outer = self._product(
                Term(term.coefficient, rest), Term(scale.coefficient**-exponent, back), dtype
            )
        scaled = [part for part in parts if part is not None and part.coefficient]
        if outer is None or len(scaled) < len(parts):
            return None
        after = term_cost(Term(outer.coefficient, (*outer.powers, (atom, exponent)))) + _sum_cost(scaled)
        # At a tie, terms that share a factor gain: it comes out again with the scale left behind.
        gain = term_cost(term) + _sum_cost(atom.parts) - after + 0.5 * (inward and _share_a_factor(scaled))
        if gain <= 0:
            return None
        total = algebra.sum(scaled, dtype, protected=atom.protected, rescaled=True)
        [(inner, _)] = total.powers
        if exponent % 1 and total.coefficient < 0:
            return None
        power = Term(total.coefficient**exponent, ((inner, exponent),))
        new = (
            power if outer == Term(1) and abs(power.coefficient) == 1 else self._product(outer, power, dtype)
        )
        return (gain, new) if new else None

    def _product(self, first: Term, second: Term, dtype: DType) -> Term | None:
        """The product, if it is in range and assumes nothing."""
        product = self._plain_product(first, second, dtype)
        return product if product and self.algebra.is_in_range(product, dtype) else None

    def _final_product(self, part: Term, scale: Term, dtype: DType) -> Term | None:
        """A term times all that multiplies its sum. It may underflow, since nothing scales it up again."""
        if not (product := self._plain_product(part, scale, dtype)):
            return None
        shrinks = not scale.powers and abs(scale.coefficient) < 1
        return product if shrinks or self.algebra.facts(product).above <= limits(dtype).octaves else None

    def _plain_product(self, first: Term, second: Term, dtype: DType) -> Term | None:
        """The product, if the algebra admits it and it assumes nothing."""
        known = len(self.algebra.assumed)
        product = self.algebra.times(first, second, dtype)
        assumes = len(self.algebra.assumed) > known
        del self.algebra.assumed[known:]
        return None if assumes else product


def _can_scale(powers: Powers, exponent: float) -> bool:
    """Whether a sum with that exponent keeps its zeros and its domain when these factors go into it."""
    return all(atom.facts.low > 0 or (atom.facts.high < 0 and not exponent % 1) for atom, _ in powers)


def _sum_cost(parts: Sequence[Term]) -> float:
    return sum(map(term_cost, parts)) + chain_cost([part.cell for part in parts])


def _share_a_factor(parts: list[Term]) -> bool:
    atoms = [atom for part in parts for atom, _ in part.powers if atom.cell]
    return len(set(atoms)) < len(atoms)
