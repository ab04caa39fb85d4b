"""Terms: a coefficient times powers of atoms. A sum is an atom, so every value is one term."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Literal, NamedTuple

from algsimp.analysis.facts import Facts
from algsimp.ir import shapes
from algsimp.ir.node import DType, Node
from algsimp.ir.shapes import Shape

Kind = Literal["leaf", "call", "sum", "group"]
Build = Callable[[Sequence[Node]], Node]


class Label(NamedTuple):
    """What tells calls apart, besides their operands."""

    op: str
    attrs: Hashable
    dtypes: tuple[DType, ...]
    shapes: Hashable = ()
    """The operands' shapes, where they matter."""


class Atom:
    """A leaf, a call of any other operator, a sum, or a product that must stay together (a group)."""

    __slots__ = (
        "build",
        "cell",
        "digest",
        "dtype",
        "facts",
        "is_turned",
        "kind",
        "label",
        "node",
        "octaves",
        "parts",
        "protected",
        "shape",
    )

    kind: Kind
    node: Node
    """Leaves only."""
    label: Label
    """Calls only."""
    parts: tuple[Term, ...]
    """A call's operands, a sum's terms, or a group's one term."""
    protected: bool
    """A sum of two parts that must meet as they are."""
    is_turned: bool
    """A sum that was written with the opposite sign."""
    build: Build
    dtype: DType
    shape: Shape
    cell: Shape
    """The shape without leading ones: atoms of one cell combine with no broadcast."""
    facts: Facts
    octaves: float
    """How far from 1 it can be, in powers of two. Zero for an integer."""
    digest: int

    @property
    def rank(self) -> tuple[str, int]:
        """An order that is the same in every process: inputs by name, and then the rest."""
        return self.node.name if self.kind == "leaf" and self.node.op == "input" else "~", self.digest

    @property
    def part_dtypes(self) -> tuple[DType, ...]:
        return self.label.dtypes if self.kind == "call" else (self.dtype,) * len(self.parts)


Powers = tuple[tuple[Atom, float], ...]


class Term(NamedTuple):
    """A coefficient times powers of atoms."""

    coefficient: float
    powers: Powers = ()
    """Sorted by the atoms' digests."""

    def scaled(self, factor: float) -> Term:
        return Term(self.coefficient * factor, self.powers)

    @property
    def lone_atom(self) -> Atom | None:
        """Its atom, if the term is only a multiple of one."""
        return self.powers[0][0] if len(self.powers) == 1 and self.powers[0][1] == 1 else None

    @property
    def cell(self) -> Shape:
        return cell_of(self.powers)


def cell_of(powers: Powers) -> Shape:
    """The broadcast shape of the atoms, without leading ones."""
    cell: Shape = ()
    for atom, _ in powers:
        if atom.cell != cell:
            cell = shapes.broadcast(cell, atom.cell)
    return cell


def of(atom: Atom) -> Term:
    """The atom as a term."""
    return Term(1, ((atom, 1),))


def powers_digest(powers: Powers) -> int:
    # Python gives -1 and -2 the same hash.
    return hash(tuple([(atom.digest, exponent + 0.25) for atom, exponent in powers]))


def _atom_digest(power: tuple[Atom, float]) -> int:
    return power[0].digest


def sorted_powers(powers: Iterable[tuple[Atom, float]]) -> Powers:
    return tuple(sorted(powers, key=_atom_digest))


def live_atoms(roots: Iterable[Term]) -> dict[Atom, int]:
    """The atoms under `roots`, parts first, and how many distinct terms or roots read each."""
    order: list[Atom] = []
    uses: dict[Atom, int] = {}
    unfinished: list[Atom] = []
    stack: list[Atom | None] = [atom for root in roots for atom, _ in root.powers]
    stack.reverse()
    while stack:
        if (atom := stack.pop()) is None:  # marks the end of an atom's parts
            order.append(unfinished.pop())
        elif atom in uses:
            uses[atom] += 1
        elif atom.parts:
            uses[atom] = 1
            unfinished.append(atom)
            stack += [None, *[inner for part in atom.parts for inner, _ in part.powers]]
        else:
            uses[atom] = 1
            order.append(atom)
    return {atom: uses[atom] for atom in order}
