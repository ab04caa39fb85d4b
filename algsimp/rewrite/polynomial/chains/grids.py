"""Writes a long product on a grid as one row times one column, each of which stays in range.

A product whose factors cannot be taken in any order is collected in groups, as it was typed. That can take
several passes over the grid. Shared between the row and the column, its scalars may fit after all.
"""

from __future__ import annotations

from collections import defaultdict

from algsimp.ir.node import DType
from algsimp.ir.shapes import Shape, nominal_size
from algsimp.rewrite.polynomial.chains.reshape import Reshaper
from algsimp.rewrite.polynomial.chains.terms import Atom, Term, sorted_powers

_MOST_FACTORS = 32
"""Counted with their powers. No more could stay in range on two sides."""
_WIDEST_SCALE = 30
"""In powers of two. The product of all the groups' coefficients must stay a Python float."""
_SHORTEST_SIDE = 16
"""On a narrower grid, the products along its sides cost as much as the pass that they save."""


class GridSplitter(Reshaper):
    """Regroups each product on a grid into one factor for each of its two axes."""

    def has_work(self) -> bool:
        return any(atom.kind == "group" for atom in self.uses) and any(len(x.cell) > 1 for x in self.uses)

    def new_product(self, term: Term, dtype: DType) -> Term:
        grid, groups = term.cell, [atom.cell for atom, _ in term.powers if atom.kind == "group"]
        if dtype.kind != "f" or not groups or (grid not in groups and self.algebra.is_in_range(term, dtype)):
            return term
        if not (flat := self._flattened(term)):
            return term
        cells: dict[Shape, list[Term]] = defaultdict(list)
        for atom, exponent in flat.powers:
            count = 1 if exponent % 1 or atom.cell else int(abs(exponent))  # a scalar's power may be shared
            cells[atom.cell] += [Term(1, ((atom, exponent // count if count > 1 else exponent),))] * count
        scalars = [Term(flat.coefficient), *cells.pop((), [])]
        if len(cells) != 2 or grid in cells or min(map(nominal_size, cells)) < _SHORTEST_SIDE:
            return term
        sides = list(cells.values())
        for scalar in scalars:
            min(sides, key=lambda side: self.algebra.octaves(_product([*side, scalar]))).append(scalar)
        products = list(map(_product, sides))
        if not all(self.algebra.is_in_range(product, dtype) for product in products):
            return term
        self.changed = True
        return _product([self.algebra.group(product, dtype) for product in products])

    def _flattened(self, term: Term) -> Term | None:
        """The term with its private groups opened. None if it is too long, or if a factor would cancel."""
        coefficient, pending, found = term.coefficient, list(term.powers), dict[Atom, float]()
        for atom, exponent in pending:  # grows as it goes
            if len(pending) + abs(exponent) > _MOST_FACTORS or found.get(atom, 0) * exponent < 0:
                return None
            if atom.kind == "group" and atom in self.private and not exponent % 1:
                [inner] = atom.parts
                has_root = any(k % 1 for _, k in inner.powers)  # whose square would lose its domain
                if has_root or self.algebra.octaves(Term(inner.coefficient)) * abs(exponent) > _WIDEST_SCALE:
                    return None
                coefficient *= inner.coefficient**exponent
                pending += [(factor, k * exponent) for factor, k in inner.powers]
            else:
                found[atom] = found.get(atom, 0) + exponent
        return Term(coefficient, tuple(found.items()))


def _product(factors: list[Term]) -> Term:
    coefficient, exponents = 1.0, defaultdict[Atom, float](int)
    for factor in factors:
        coefficient *= factor.coefficient
        for atom, exponent in factor.powers:
            exponents[atom] += exponent
    return Term(coefficient, sorted_powers(exponents.items()))
