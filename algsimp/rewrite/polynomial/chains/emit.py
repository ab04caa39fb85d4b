"""Terms into nodes: small operands combine first, and divisions, roots and powers are shared."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from algsimp.analysis.facts import INF, limits
from algsimp.analysis.sums import PROTECTED
from algsimp.ir.node import DType, Node, constant
from algsimp.ir.shapes import Shape, broadcast, nominal_size
from algsimp.rewrite.polynomial.chains.algebra import Algebra
from algsimp.rewrite.polynomial.chains.numbers import is_exact_scale, is_integer
from algsimp.rewrite.polynomial.chains.order import merge_order, term_cost
from algsimp.rewrite.polynomial.chains.plans import Plan, Planner
from algsimp.rewrite.polynomial.chains.terms import Atom, Powers, Term, live_atoms

Signed = tuple[Plan, bool]
"""In a sum, a plan and whether it is subtracted. In a product, whether it divides."""
_MOST_MULTIPLE = 4
"""x**(k*a) is a power of x**a up to this k. Each product adds to the error of the first power."""
_MOST_TURNS = 3
"""How many nested differences get their written sign back. It bounds the time for a long chain of them."""


class Emitter:
    """Makes the nodes of some terms, which are its `outputs`."""

    def __init__(
        self,
        algebra: Algebra,
        roots: Sequence[tuple[Term, DType]],
        settle: Callable[[Node], Node],
        *,
        share: bool = False,
        whole_powers: bool = False,
    ) -> None:
        """Plans the nodes that compute `roots`.

        With `whole_powers`, a power stays one operation, and does not become products and roots.
        """
        self._whole_powers = whole_powers
        self.negates = False
        """Whether it wrote a negation, or a sum with its signs turned."""
        self._algebra, self._planner = algebra, Planner(settle)
        self._uses = live_atoms([term for term, _ in roots])
        self._atoms: dict[Atom, Plan] = {}
        self._values: dict[tuple[Term, DType], Plan] = {}
        self._positive = {root for root in roots if root[0].coefficient > 0}
        """The terms that are computed with a plus sign. A sum subtracts them as they are."""
        terms = self._unsigned_terms(roots)
        self._power_uses: dict[tuple[Atom, float], int] = defaultdict(int)
        self._root_uses: dict[Atom, int] = defaultdict(int)
        self._least_exponent: dict[Atom, float] = {}
        self._count_powers(terms)
        self._inverted: set[Atom] = set()
        self._divisors: dict[Powers, int] = defaultdict(int)
        if share and not whole_powers:
            self._choose_reciprocals(terms)
        for atom in self._uses:
            self._atoms[atom] = self._atom(atom)
        plans = [self._value(*root) for root in roots]
        self._planner.chain_powers()
        if share:
            self._planner.open_powers()
        self.shared = share and (self._planner.share_pairs("multiply") | self._planner.share_pairs("add"))
        self.outputs = [self._planner.node(plan) for plan in plans]

    def node(self, term: Term, dtype: DType) -> Node | None:
        """The node with this value, if the outputs compute it."""
        lone = term.lone_atom if term.coefficient == 1 else None
        plan = self._atoms.get(lone) if lone else self._values.get((term, dtype))
        return plan.node if plan else None

    def _unsigned_terms(self, roots: Sequence[tuple[Term, DType]]) -> list[tuple[Term, DType]]:
        """Each term to compute, once and without its sign. Notes which are needed with a plus sign."""
        terms = {(Term(abs(t.coefficient), t.powers), dtype): None for t, dtype in roots}
        for atom in self._uses:
            subtracts = atom.kind == "sum" and any(part.coefficient > 0 for part in atom.parts)
            for part, dtype in zip(atom.parts, atom.part_dtypes, strict=True):
                terms[size := (Term(abs(part.coefficient), part.powers), dtype)] = None
                if part.coefficient > 0 or subtracts:
                    self._positive.add(size)
        return list(terms)

    def _count_powers(self, terms: list[tuple[Term, DType]]) -> None:
        """Counts the readers of each power and root, and finds each atom's least general exponent."""
        general = []
        for term, _ in terms:
            for atom, e in term.powers:
                if e != 1 and e != -1:
                    self._power_uses[atom, abs(e)] += 1
                    self._root_uses[atom] += bool(e % 1)
                    if e % 0.25:
                        general.append((atom, e))
        self._least_exponent = dict(sorted(general, key=lambda power: (-abs(power[1]), power[1])))

    def _choose_reciprocals(self, terms: list[tuple[Term, DType]]) -> None:
        """Finds the divisors that several terms share, which are then inverted once."""
        divisors = []
        for term, dtype in terms:
            below = [power for power in term.powers if power[1] < 0]
            if below and self._algebra.is_in_range(term, dtype):
                cells = dict.fromkeys(atom.cell for atom, _ in below)
                divisors += [tuple([power for power in below if power[0].cell == cell]) for cell in cells]
        while len(divisors) > 1:
            left = [[atom for atom, _ in powers if atom not in self._inverted] for powers in divisors]
            alone = Counter([atoms[0] for atoms in left if len(atoms) == 1])
            if not (worth := [atom for atom, count in alone.items() if count > 1]):
                break
            self._inverted.update(worth)
        for powers in divisors:
            self._divisors[tuple([power for power in powers if power[0] not in self._inverted])] += 1

    def _atom(self, atom: Atom) -> Plan:
        if atom.kind == "leaf":
            return self._planner.leaf(atom.node)
        if atom.kind == "sum":
            return self._sum(atom.parts, atom)
        parts = list(map(self._value, atom.parts, atom.part_dtypes))
        return parts[0] if atom.kind == "group" else self._planner.call(atom.label, atom.build, parts)

    def _sum(self, parts: Sequence[Term], atom: Atom, depth: int = 0) -> Plan:
        """The plan for `parts`, which are those of the sum `atom` or a multiple of them."""
        planner, dtype = self._planner, atom.dtype
        parts = list(parts)
        carrier = None
        if all(part.coefficient < 0 for part in parts):  # one term must carry its own sign
            carrier = min(parts, key=lambda part: (part.coefficient == -1, nominal_size(part.cell)))
        cells: dict[Shape, list[Signed]] = defaultdict(list)
        for part in parts:
            inner = part.lone_atom if part.coefficient == -1 else None
            if (
                inner
                and inner.is_turned
                and inner.protected
                and self._uses[inner] == 1
                and depth < _MOST_TURNS
            ):
                written = self._sum([side.scaled(-1) for side in inner.parts], inner, depth + 1)
                cells[part.cell].append((written, False))  # `a + (b - c)`, not `a - (c - b)`
                continue
            subtracted = part.coefficient < 0 and part is not carrier
            cells[part.cell].append((self._value(part.scaled(-1) if subtracted else part, dtype), subtracted))
        if atom.protected:
            sides = [signed for items in cells.values() for signed in items]
            (first, _), (second, subtracted) = sides[::-1] if sides[0][1] else sides
            return planner.apply("subtract" if subtracted else "add", first, second, attrs=PROTECTED)
        return _by_shape(cells, self._added)[0]

    def _added(self, items: list[Signed]) -> Signed:
        """The sum of the items, and whether it is to be subtracted."""
        if len({plan for plan, _ in items}) < len(items):  # a chain holds a part once
            items = [
                (self._planner.call(("copy", k), lambda args: args[0], [plan]), minus)
                for k, (plan, minus) in enumerate(items)
            ]
        all_subtracted = all(subtracted for _, subtracted in items)
        negated = [] if all_subtracted else [plan for plan, subtracted in items if subtracted]
        return self._planner.chain("add", [plan for plan, _ in items], negated), all_subtracted

    def _number(self, number: float, dtype: DType) -> Plan:
        if is_integer(dtype):
            return self._planner.leaf(
                constant(np.asarray(int(number) % 2**64, np.uint64).astype(dtype), dtype)
            )
        return self._planner.leaf(constant(number, dtype))

    def _value(self, term: Term, dtype: DType) -> Plan:
        if term.coefficient == 1 and (atom := term.lone_atom):
            return self._atoms[atom]
        if (plan := self._values.get((term, dtype))) is None:
            plan = self._values[term, dtype] = self._product(term, dtype)
        return plan

    def _product(self, term: Term, dtype: DType) -> Plan:
        """The plan for a term. Its coefficient and its sign go wherever they cost least."""
        planner, coefficient = self._planner, term.coefficient
        if not term.powers:
            return self._number(coefficient, dtype)
        divides = coefficient < 0 and any(e < 0 and atom.cell == term.cell for atom, e in term.powers)
        if divides and (term.scaled(-1), dtype) in self._positive:
            return planner.apply("negative", self._value(term.scaled(-1), dtype))
        if unbounded := self._algebra.unbounded_factor(term, dtype):
            return self._unbounded_last(term, unbounded, dtype)
        plans = {atom: self._atoms[atom] for atom, _ in term.powers}
        if taker := self._absorbing(term, dtype):
            scale = coefficient if (taker, 1) in term.powers else coefficient**2
            plans[taker], coefficient = self._sum([p.scaled(scale) for p in taker.parts], taker), 1
        if coefficient < 0 and (turned := self._turnable(term)) and (coefficient == -1 or not term.lone_atom):
            self.negates = True
            plans[turned], coefficient = (
                self._sum([part.scaled(-1) for part in turned.parts], turned),
                -coefficient,
            )
        cells = self._factors(term.powers, plans, dtype)
        if abs(coefficient) != 1 or (
            coefficient == -1 and (len(cells) > 1 or all(d for c in cells.values() for _, d in c))
        ):
            cells[()].append((self._number(coefficient, dtype), False))
            coefficient = 1
        plan, _ = _by_shape(cells, functools.partial(self._multiplied, dtype))
        self.negates |= coefficient == -1
        return planner.apply("negative", plan) if coefficient == -1 else plan

    def _absorbing(self, term: Term, dtype: DType) -> Atom | None:
        """A sum, perhaps under a root, that takes the term's coefficient more cheaply.

        The scale goes in only here, since the algebra takes a common scale out of every sum.
        """
        if abs(scale := term.coefficient) == 1 or dtype.kind != "f":
            return None
        for atom, exponent in term.powers:
            if atom.kind != "sum" or self._uses[atom] > 1:
                continue
            if exponent == 1 and (not atom.protected or is_exact_scale(scale)):
                scaled = [part.scaled(scale) for part in atom.parts]
            elif exponent == 0.5 and not atom.protected and scale > 0 and 0 < scale * scale < INF:
                scaled = [part.scaled(scale * scale) for part in atom.parts]
            else:
                continue
            inside = sum(map(term_cost, scaled)) - sum(map(term_cost, atom.parts))
            if inside >= term_cost(term) - term_cost(Term(1, term.powers)):
                continue
            # A scale below 1 overflows nothing, and what it makes underflow the whole term would lose too.
            only_shrinks = term.lone_atom is atom and abs(scale) < 1
            fits = self._algebra.admits if only_shrinks else self._algebra.is_in_range
            if all(fits(part, dtype) for part in scaled):
                return atom
        return None

    def _turnable(self, term: Term) -> Atom | None:
        """A sum that can take the term's minus sign for free."""
        for atom, exponent in term.powers:
            if (
                atom.kind == "sum"
                and exponent % 2 == 1
                and self._uses[atom] == 1
                and atom not in self._inverted
            ) and any(
                part.coefficient != 1 or nominal_size(part.cell) < nominal_size(atom.cell)
                for part in atom.parts
            ):
                return atom
        return None

    def _unbounded_last(self, term: Term, unbounded: Atom, dtype: DType) -> Plan:
        """The plan for a term that takes in its factor `unbounded` after all the others."""
        exponent = dict(term.powers)[unbounded]
        rest = Term(term.coefficient, tuple([power for power in term.powers if power[0] is not unbounded]))
        bounded, last = self._value(rest, dtype), self._value(Term(1, ((unbounded, abs(exponent)),)), dtype)
        return self._planner.apply("multiply" if exponent > 0 else "divide", bounded, last)

    def _factors(self, powers: Powers, plans: dict[Atom, Plan], dtype: DType) -> dict[Shape, list[Signed]]:
        """A product's factors, grouped by shape.

        Atoms that alone need a power or a root share it: `(x*y**2)**2`, `sqrt(x/y)`.
        """
        cells: dict[Shape, list[Signed]] = defaultdict(list)
        together: dict[tuple[Shape, float], list[tuple[Atom, float]]] = defaultdict(list)
        divisors: dict[Shape, list[tuple[Atom, float]]] = defaultdict(list)
        for atom, e in powers:
            if e == 1:
                cells[atom.cell].append((plans[atom], False))
                continue
            if e < 0 and atom not in self._inverted:
                divisors[atom.cell].append((atom, e))
            private = self._power_uses[atom, abs(e)] == 1 and not (e < 0 and atom in self._inverted)
            if private and (not e % 1 or (atom.facts.low >= 0 and self._root_uses[atom] == 1)):
                if abs(e) > 1 and e % 1 == 0.5 and not self._whole_powers:  # `x*sqrt(x*y)`
                    cells[atom.cell].append(self._raised(atom, plans[atom], int(e), dtype))
                    e -= int(e)
                together[atom.cell, abs(e) if e % 2 or self._whole_powers else 2].append((atom, e))
            else:
                cells[atom.cell].append(self._raised(atom, plans[atom], e, dtype))
        for (cell, _), members in together.items():
            above, below = ([(atom, e) for atom, e in members if (e > 0) == side] for side in (True, False))
            # A quotient under the power pays only if it is the cell's one division.
            mixed = above and below and below == divisors[cell]
            for group in [members] if mixed else filter(None, (above, below)):
                cells[cell].append(self._raised_together(group, plans, dtype))
        for cell, below in divisors.items():
            if (
                self._divisors[tuple(below)] > 1
                and len(below) > 1
                and (plans_below := [p for p, d in cells[cell] if d])
            ):
                shared = self._planner.apply(
                    "divide", self._number(1, dtype), self._planner.chain("multiply", plans_below)
                )
                cells[cell] = [*(item for item in cells[cell] if not item[1]), (shared, False)]
        return cells

    def _raised_together(
        self, powers: list[tuple[Atom, float]], plans: dict[Atom, Plan], dtype: DType
    ) -> Signed:
        """The plan for a product of powers whose exponents are all even or all of one size."""
        [(atom, exponent), *others] = powers
        if not others:
            return self._raised(atom, plans[atom], exponent, dtype)
        size = abs(exponent) if exponent % 2 else math.gcd(*[int(e) for _, e in powers])
        divides = all(e < 0 for _, e in powers)
        factors = [(self._power(plans[x], abs(e) / size, dtype), e < 0 and not divides) for x, e in powers]
        return self._power(self._multiplied(dtype, factors)[0], size, dtype), divides

    def _raised(self, atom: Atom, plan: Plan, exponent: float, dtype: DType) -> Signed:
        """The plan for a power of the atom, and whether it divides."""
        if exponent % 0.25:  # a general power takes either sign, and its multiples follow from it
            least = self._least_exponent[atom]
            multiple = round(exponent / least)
            if abs(multiple) > _MOST_MULTIPLE or abs(exponent / least - multiple) > 2 * limits(dtype).eps:
                least, multiple = exponent, 1
            return self._planner.power(self._power(plan, least, dtype), abs(multiple)), multiple < 0
        if exponent > 0 or atom not in self._inverted:
            return self._power(plan, abs(exponent), dtype), exponent < 0
        one = self._number(1, dtype)
        if exponent % 0.5:
            return self._power(plan, -exponent, dtype), True
        if self._root_uses[atom] and (atom.facts.low > 0 or exponent % 1):  # a power of 1/sqrt(x)
            root = self._planner.apply("divide", one, self._planner.apply("sqrt", plan))
            return self._planner.power(root, int(-2 * exponent)), False
        return self._planner.power(self._planner.apply("divide", one, plan), int(-exponent)), False

    def _power(self, base: Plan, exponent: float, dtype: DType) -> Plan:
        """The plan for a power: by products and square roots, if it is a whole number of quarters."""
        planner = self._planner
        if exponent == 1:
            return base
        if exponent % 0.25 or (self._whole_powers and exponent not in (0.5, 2)):
            return planner.apply("power", base, self._number(exponent, dtype))
        factors = [planner.power(base, int(exponent))] if exponent >= 1 else []
        if exponent % 1 >= 0.5:
            factors.append(planner.apply("sqrt", base))
        if exponent % 0.5:
            factors.append(planner.apply("sqrt", planner.apply("sqrt", base)))
        return planner.chain("multiply", factors)

    def _multiplied(self, dtype: DType, items: list[Signed]) -> Signed:
        planner = self._planner
        above: list[Plan] = []
        below: list[Plan] = []
        for plan, divides in items:
            (below if divides else above).append(plan)
        top = planner.chain("multiply", above) if above else self._number(1, dtype)
        return (planner.apply("divide", top, planner.chain("multiply", below)) if below else top), False


def _by_shape(cells: dict[Shape, list[Signed]], combine: Callable[[list[Signed]], Signed]) -> Signed:
    """Combines the operands of all shapes, in the order that touches the fewest elements."""
    for pair in merge_order(frozenset(cells))[1] if len(cells) > 1 else ():
        union = broadcast(*pair)
        joined = [combine(cells.pop(cell)) for cell in pair if cell != union]
        cells[union] += joined
    [items] = cells.values()
    return combine(items)
