"""Nodes into terms: flattens sums and products, and merges like terms and like factors."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from algsimp.analysis.facts import Facts, reduced_count
from algsimp.analysis.sums import is_float_sum
from algsimp.ir import shapes
from algsimp.ir.node import DType, Node, count_uses, walk
from algsimp.rewrite.context import Context
from algsimp.rewrite.layout import without_axes
from algsimp.rewrite.polynomial.chains.algebra import Algebra
from algsimp.rewrite.polynomial.chains.numbers import is_integer, rounded, tidied, wrapped
from algsimp.rewrite.polynomial.chains.sums import Adder, OpenSum
from algsimp.rewrite.polynomial.chains.terms import Atom, Label, Term, of, sorted_powers
from algsimp.rewrite.rulebook.fold import BROADCASTS, rebuilt
from algsimp.rewrite.rulebook.predicates import NON_ZERO, NOT_NEGATIVE

_MOST_EXPONENT = 64
"""A higher power stays a call of `power`, which rounds once."""
_MOST_SHARED_TERMS = 8
"""A sum that several nodes read is opened in each of them only if it is this short."""
_USUAL_COUNT = 2**24
"""How many elements an axis of unknown extent is taken to have, as the facts of a sum also take it."""
_WIDEST_MAGNITUDE = 200
"""In powers of two. A factor that can stray further stays under the root with the others."""


class Collector:
    """Flattens a program's sums and products into terms, and merges like ones.

    With `through_shared`, it also looks inside sums and products that several nodes read.
    """

    def __init__(
        self, outputs: Sequence[Node], context: Context, leaves: set[Node], *, through_shared: bool
    ) -> None:
        """`leaves` are taken as they are."""
        self.leaves = leaves
        self.conditions: list[Node] = []
        """Those that are not about one atom. The algebra holds the others."""
        self._context, self._facts, self._through_shared = context, context.facts, through_shared
        self.algebra = Algebra(any_range=context.mode == "fast")
        self.adder = Adder(self.algebra)
        self.terms: dict[Node, Term] = {}
        self._sources: dict[Atom, Node] = {}
        self._open: dict[Node, OpenSum] = {}
        self.used = ["collect_terms"]
        self._as_written, self._assuming = context.as_written, set[Node]()
        order = walk(outputs, stop=leaves)
        self.uses = count_uses(order, outputs)
        self.shared = [node for node, count in self.uses.items() if count > 1 and node.op in _SHAREABLE]
        """The sums and products that several nodes read."""
        for node in order:
            if node in leaves and is_float_sum(node) and context.mode == "safe":
                self._recognise(node)
        self._collect_all(order)
        while self._assuming - self._as_written:  # start again, without the steps that may assume nothing
            self._as_written = self._as_written | self._assuming
            self.terms, self._open, self.algebra.assumed = {}, {}, []
            self._collect_all(order)
        for node in outputs:
            self.term(node)

    def _collect_all(self, order: Sequence[Node]) -> None:
        for node in order:
            assumed = len(self.algebra.assumed)
            value = self._collect(node)
            if len(self.algebra.assumed) > assumed and not self._may_assume(node):
                self._assuming.add(node)
            if isinstance(value, dict):
                self._open[node] = value
            else:
                self.terms[node] = value

    def _may_assume(self, node: Node) -> bool:
        """Whether a rewrite here may rest on a condition: a guard runs, and no `fmax` reads the NaN."""
        return not self._context.unconditional and self._context.domain.may_assume(node)

    def _recognise(self, fixed: Node) -> None:
        """Lets a short fixed sum stand for any multiple of it, so that it can still cancel."""
        inside = list(fixed.args)
        for node in inside:  # grows as it goes
            if len(inside) > _MOST_SHARED_TERMS:
                return
            inside += node.args if node not in self.leaves else ()
        order = walk(fixed.args, stop=self.leaves)
        uses, self.uses = self.uses, count_uses(order, fixed.args)
        self._collect_all(order)
        term = self.adder.closed(self._sum(fixed), fixed.dtype)
        if term.lone_atom and term.lone_atom.kind == "sum" and not self.algebra.assumed:
            leaf = of(self.algebra.leaf(fixed, self._facts[fixed]))
            self.algebra.aliases[term.lone_atom] = leaf.scaled(1 / term.coefficient)
        self.uses, self.terms, self._open, self.algebra.assumed = uses, {}, {}, []

    def term(self, node: Node) -> Term:
        """The node's value as a term. A sum that was still open is closed."""
        if node in self._open:
            self.terms[node] = self.adder.closed(self._open.pop(node), node.dtype, self._facts[node])
        return self.terms[node]

    def is_finite_in_domain(self, atom: Atom) -> bool:
        """Whether the program's result is finite only where the call `atom` is."""
        return atom in self._sources and self._context.domain.facts[self._sources[atom]].finite

    def _collect(self, node: Node) -> Term | OpenSum:
        """The node's value, from those of its operands."""
        context, dtype = self._context, node.dtype
        algebraic = dtype.kind in "iu" or (dtype.kind in "fc" and context.mode != "exact")
        if not node.args or node in self.leaves:
            number = node.number if algebraic else None
            if isinstance(number, complex):  # coefficients are real, so any other number is an atom
                number = None if number.imag else number.real
            if number is not None and is_integer(dtype):
                return Term(wrapped(int(number), dtype))
            if number is not None and math.isfinite(number):
                return Term(number)
            return of(self.algebra.leaf(node, self._facts[node]))
        method = _METHODS.get(node.op) if algebraic and node not in self._as_written else None
        if method and (value := method(self, node)) is not None:
            return value
        return self._call(node, tuple(map(self.term, node.args)))

    def _call(self, node: Node, parts: tuple[Term, ...], facts: Facts | None = None) -> Term:
        """The node's operator on `parts`, as an atom that the algebra does not look into."""
        elementwise = node.operator.kind == "elementwise"
        dtypes = tuple([arg.dtype for arg in node.args])
        label = Label(
            node.op, node.attrs, dtypes, () if elementwise else tuple([arg.shape for arg in node.args])
        )
        build, shape = functools.partial(rebuilt, node), None if elementwise else node.shape
        atom = self.algebra.call(label, build, parts, node.dtype, facts or self._facts[node], shape)
        self._sources[atom] = node
        return of(atom)

    def _addend(self, node: Node) -> OpenSum:
        """The node as an operand of a sum: its own terms where it may be opened, and else one term."""
        if self.uses[node] == 1 and node in self._open:
            return self._open.pop(node)
        term = self.term(node)
        atom = term.lone_atom
        is_short = self._through_shared and atom is not None and len(atom.parts) <= _MOST_SHARED_TERMS
        return (
            self.adder.opened(term, node.dtype)
            if is_short or self._is_private(node)
            else self.adder.single(term)
        )

    def _is_private(self, node: Node) -> bool:
        """Whether the sum inside a scaled or negated node has no other reader."""
        while self.uses[node] == 1 and node.op in ("negative", "multiply", "divide", *BROADCASTS):
            node = (
                max(node.args, key=lambda arg: arg.number is None)
                if node.op != "broadcast_like"
                else node.args[0]
            )
            if node not in self.uses:
                return False
        return self.uses[node] == 1

    def _sum(self, node: Node) -> OpenSum:
        first, second = map(self._addend, node.args)
        if node.op == "subtract":
            second = {powers: -coefficient for powers, coefficient in second.items()}
        if node.attrs:
            return self.adder.add_protected(first, second, node.dtype, self._facts[node])
        return self.adder.add(first, second, node.dtype)

    def _factor(self, node: Node) -> Term:
        """The node as an operand of a product: grouped, if it is a shared product that must stay whole."""
        term = self.term(node)
        if (
            self._through_shared
            or self.uses[node] == 1
            or len(term.powers) + (abs(term.coefficient) != 1) < 2
        ):
            return term
        return self.algebra.group(term, node.dtype)

    def _multiply(self, node: Node) -> Term | None:
        return self._product(self._factor(node.args[0]), self._factor(node.args[1]), node.dtype, 1)

    def _divide(self, node: Node) -> Term | None:
        first, second = map(self._factor, node.args)
        return self._product(first, second, node.dtype, -1) if second.coefficient else None

    def _product(self, first: Term, second: Term, dtype: DType, exponent: int) -> Term | None:
        """`first*second**exponent`. An operand is grouped if its factors cannot be mixed with the other's."""
        algebra = self.algebra
        for group_first, group_second in ((False, False), (True, False), (False, True), (True, True)):
            one = algebra.group(first, dtype) if group_first and first.powers else first
            other = algebra.group(second, dtype) if group_second and second.powers else second
            if exponent < 0:
                if one.coefficient == other.coefficient:
                    one, other = Term(1, one.powers), Term(1, other.powers)
                other = Term(1 / other.coefficient, tuple([(atom, -e) for atom, e in other.powers]))
            if (product := algebra.times(one, other, dtype)) is not None:
                if exponent < 0 and dtype.kind == "c":  # a complex 1/(1/0) is NaN
                    for atom in (atom for atom, e in other.powers if e > 0):
                        algebra.assume(NON_ZERO, atom)
                return product
        return None

    def _square(self, node: Node) -> Term | None:
        return self._raised(node, 2)

    def _sqrt(self, node: Node) -> Term | None:
        return self._raised(node, 0.5)

    def _cbrt(self, node: Node) -> Term | None:
        """The cube root of a product of cubes. Any other stays a call, since it takes negative operands."""
        base = self._factor(node.args[0])
        if node.is_complex or any(exponent % 3 for _, exponent in base.powers):
            return None
        powers = tuple([(atom, exponent // 3) for atom, exponent in base.powers])
        return Term(tidied(math.cbrt(base.coefficient)), powers)

    def _power(self, node: Node) -> Term | None:
        exponent = self.term(node.args[1])
        if exponent.powers or abs(exponent.coefficient) > _MOST_EXPONENT:
            return None
        if is_integer(node.dtype) and exponent.coefficient < 0:
            return None
        return (
            self._raised(node, rounded(exponent.coefficient, node.dtype)) if exponent.coefficient else Term(1)
        )

    def _raised(self, node: Node, exponent: float) -> Term | None:
        """The node's first operand to that power: factor by factor if that stays in range, else whole."""
        base, dtype = self._factor(node.args[0]), node.dtype
        if not base.powers or (exponent % 1 and dtype.kind == "c"):  # a complex root has a branch cut
            return None
        whole = self.algebra.group(base, dtype)
        for form in (self._non_negative_factors(base, node.args[0]) if exponent % 1 else base, whole):
            powers = [(atom, rounded(e * exponent, dtype)) for atom, e in form.powers]
            if any(abs(e) > _MOST_EXPONENT or not e for _, e in powers) or len(dict(powers)) < len(powers):
                continue
            try:
                number = form.coefficient**exponent
            except OverflowError:
                continue
            term = Term(wrapped(int(number), dtype) if is_integer(dtype) else number, tuple(powers))
            if not number or not self.algebra.admits(term, dtype):
                continue
            for (atom, old), (_, new) in zip(form.powers, powers, strict=True):
                if (old % 1 or exponent % 1) and not new % 1:
                    self.algebra.assume(NOT_NEGATIVE, atom)
                if old < 0 < new and (old % 1 or dtype.kind == "c"):
                    self.algebra.assume(NON_ZERO, atom)
            return term
        if exponent < -1 and not exponent % 1:  # out of range only where the power itself is
            inverse = self.algebra.group(Term(1, ((whole.powers[0][0], -1),)), dtype)
            return Term(1, ((inverse.powers[0][0], -exponent),))
        return None

    def _non_negative_factors(self, base: Term, node: Node) -> Term:
        """`base` as a product whose every factor is not negative wherever `base` is not."""
        algebra, dtype = self.algebra, node.dtype
        signed = [(atom, e) for atom, e in base.powers if atom.facts.low < 0 and e % 2 == 1]
        if not signed and base.coefficient < 0:
            return algebra.group(base, dtype)
        # Next to a factor of unknown sign, a factor that can be zero hides that sign, unless it divides.
        is_free = {atom: not signed or atom.facts.low > 0 or (e < 0 and not e % 2) for atom, e in base.powers}
        free = [(atom, e) for atom, e in base.powers if is_free[atom]]
        for k, (atom, e) in enumerate(free):
            if atom.facts.low < 0 and not e % 1:
                if len(free) > 1 and atom.octaves > _WIDEST_MAGNITUDE:
                    return algebra.group(base, dtype)
                size = Facts(atom.facts.least, atom.facts.greatest, *atom.facts[2:])
                free[k] = algebra.apply("absolute", (of(atom),), dtype, size).powers[0][0], e
        rest = tuple(power for power in base.powers if not is_free[power[0]])
        if apart := self._magnitudes_by_shape(Term(base.coefficient, rest), node):
            return Term(abs(base.coefficient), sorted_powers([*free, *apart]))
        if len(rest) == 1 and base.coefficient > 0:
            free += rest
        elif rest:
            free += algebra.group(Term(math.copysign(1, base.coefficient), rest), dtype).powers
        return Term(abs(base.coefficient), sorted_powers(free))

    def _magnitudes_by_shape(self, term: Term, radicand: Node) -> list[tuple[Atom, float]]:
        """The factors of a product on a grid, as the magnitude of those of each shape.

        Then a root is taken of each axis, not of the whole grid. The radicand's own sign becomes a condition.
        """
        algebra, dtype = self.algebra, radicand.dtype
        cells: dict[shapes.Shape, list[tuple[Atom, float]]] = {}
        for atom, exponent in term.powers:
            cells.setdefault(atom.cell, []).append((atom, exponent))
        if term.cell in cells or not cells or not algebra.is_in_range(term, dtype):
            return []
        if not self._may_assume(radicand):
            return []
        if () in cells:
            scalars = cells.pop(())
            cells[min(cells, key=shapes.nominal_size)] += scalars
        self.conditions.append(NOT_NEGATIVE.as_node(radicand))
        magnitudes: list[tuple[Atom, float]] = []
        for powers in cells.values():
            side = -1 if all(exponent < 0 for _, exponent in powers) else 1
            inner = Term(1, sorted_powers([(atom, exponent * side) for atom, exponent in powers]))
            size = algebra.apply("absolute", (inner,), dtype, algebra.facts(inner)._replace(low=0.0))
            magnitudes.append((size.powers[0][0], side))
        return magnitudes

    def _negative(self, node: Node) -> Term:
        return self.term(node.args[0]).scaled(-1)

    def _unbroadcast(self, node: Node) -> Term:
        return self.term(node.args[0])

    def _reduce(self, node: Node) -> Term | None:
        """Takes out of a sum or mean whatever is constant along its axes."""
        x, dtype, count = node.args[0], node.dtype, reduced_count(node)
        term = self.term(x)
        if not self._context.does("pull_scales") or count == 0 or self.uses[x] > 1:
            return None
        if not self.algebra.is_in_range(term.scaled(count or _USUAL_COUNT), dtype):
            return None
        ranked, axes = shapes.has_rank(x.shape), node.attr("axis")

        def is_constant(atom: Atom) -> bool:
            if not ranked or not shapes.has_rank(atom.shape):
                return not atom.shape
            return all(shapes.padded(atom.shape, len(x.shape))[k] == 1 for k in axes)

        inside = tuple(power for power in term.powers if not is_constant(power[0]))
        outside = Term(term.coefficient, tuple(power for power in term.powers if is_constant(power[0])))
        if (outside == Term(1) and inside) or (not inside and count is None):
            return None
        if not node.attr("keepdims") and any(atom.shape for atom, _ in outside.powers):
            outside = self._squeezed(Term(1, outside.powers), axes, len(x.shape), dtype).scaled(
                outside.coefficient
            )
        if inside:
            reach = self.algebra.octaves(Term(count or _USUAL_COUNT, inside))
            low = self.algebra.facts(Term(1, inside)).low
            reduced = self._call(node, (Term(1, inside),), Facts(low, math.inf, True, reach, reach))
        else:
            reduced = Term(count if node.op == "sum" and count else 1)
        self.used.append("pull_scales")
        return self.algebra.times(outside, reduced, dtype)

    def _squeezed(self, term: Term, axes: tuple[int, ...], rank: int, dtype: DType) -> Term:
        """The term without the axes that a reduction removes, along which it is constant."""
        shape = functools.reduce(shapes.broadcast, [atom.shape for atom, _ in term.powers])
        shape = tuple(dim for k, dim in enumerate(shape, rank - len(shape)) if k not in axes)

        def build(args: Sequence[Node]) -> Node:
            return without_axes(args[0], axes, rank)

        return of(
            self.algebra.call(
                Label("squeeze", axes, (dtype,), rank), build, (term,), dtype, self.algebra.facts(term), shape
            )
        )


_METHODS: dict[str, Callable[[Collector, Node], Term | OpenSum | None]] = {
    "add": Collector._sum,
    "subtract": Collector._sum,
    "negative": Collector._negative,
    "multiply": Collector._multiply,
    "divide": Collector._divide,
    "square": Collector._square,
    "sqrt": Collector._sqrt,
    "cbrt": Collector._cbrt,
    "power": Collector._power,
    "sum": Collector._reduce,
    "mean": Collector._reduce,
    **dict.fromkeys(BROADCASTS, Collector._unbroadcast),
}
_SHAREABLE = frozenset(("add", "subtract", "multiply", "divide"))
