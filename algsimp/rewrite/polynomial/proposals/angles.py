"""Finds how the operands of trigonometric functions, or of exponentials, are made from a few base angles."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from algsimp.ir.node import Node, constant, make
from algsimp.rewrite.polynomial.proposals.polynomials import Rational

TRIGONOMETRIC = ("sin", "cos", "tan")
EXPONENTIAL = ("exp", "expm1", "sinh", "cosh", "tanh", "sigmoid")
RECURRENT = ("power", "gamma")
"""The functions that one step of their last operand multiplies by a simple factor."""

_MOST_MULTIPLE = 6
"""A higher multiple of an angle expands into a polynomial that costs more than the function it replaces."""
_MOST_STEPS = 36
"""An angle that takes more steps to multiply out, about a dozen terms and factors, counts as one atom."""
_RATIO_TOLERANCE = 1e-15
"""`x/3` and `2*x/3` are multiples of each other, though their coefficients were rounded apart."""

Monomial = tuple[Node, ...]
Vector = dict[Monomial, float]
"""An angle as a sum of products of atoms, each with its coefficient."""


class Basis(NamedTuple):
    """Some angles, each as whole `multiples` of a few `bases`."""

    bases: list[Node]
    multiples: dict[Node, dict[Node, int]]
    offsets: dict[Node, float]
    """Each angle is a sum of whole multiples of bases, plus this constant."""
    atoms: list[Node]
    """Independent values from which all the angles are computed."""


def as_vector(angle: Node) -> Vector:
    """Multiplies out a short angle. One in which a value cancels stays whole, as it still reads it."""
    pending: list[tuple[float, Monomial, tuple[Node, ...]]] = [(1.0, (), (angle,))]
    vector: Vector = {}
    for scale, atoms, factors in pending:  # grows as it goes
        if len(pending) > _MOST_STEPS or not 0 < abs(scale) < math.inf:
            return {(angle,): 1.0}
        if not factors:
            monomial = tuple(sorted(atoms, key=lambda atom: atom.digest))
            vector[monomial] = vector.get(monomial, 0.0) + scale
            continue
        node, rest = factors[0], factors[1:]
        if node.number is not None:
            pending.append((scale * node.number, atoms, rest))
        elif node.op in ("add", "subtract"):
            pending.append((scale, atoms, (node.args[0], *rest)))
            pending.append((scale if node.op == "add" else -scale, atoms, (node.args[1], *rest)))
        elif node.op == "multiply":
            pending.append((scale, atoms, (*node.args, *rest)))
        elif node.op == "negative":
            pending.append((-scale, atoms, (*node.args, *rest)))
        elif node.op == "divide" and node.args[1].number:
            pending.append((scale / node.args[1].number, atoms, (node.args[0], *rest)))
        else:
            pending.append((scale, (*atoms, node), rest))
    if vector.get(()) == 0:
        del vector[()]
    return vector if vector and all(vector.values()) else {(angle,): 1.0}


def find_basis(angles: Sequence[Node], *, without_phases: bool = False) -> Basis:
    """The simplest angles become bases, and the others are sums of multiples of one or two of those.

    With `without_phases`, a base that other angles are shifted from has no constant term of its own.
    """
    if not angles:
        return Basis([], {}, {}, [])
    vectors = {angle: as_vector(angle) for angle in angles}
    constants = {angle: vector.pop((), 0.0) if len(vector) > 1 else 0.0 for angle, vector in vectors.items()}
    for one, other in itertools.combinations(list(vectors.values()), 2):  # x + y and x - y need x and y
        same_two_atoms = len(one) == 2 and one.keys() == other.keys() and set(map(len, one)) == {1}
        if same_two_atoms and not _combination(one, [other]) and not _combination(other, [one]):
            vectors |= {atom: {(atom,): 1.0} for (atom,) in one}

    def simplest_first(angle: Node) -> tuple[int, float, bool, float, int]:
        scales, shift = vectors[angle].values(), constants.get(angle, 0.0)
        order = abs(shift) if without_phases else shift
        return len(scales), max(map(abs, scales)), max(scales) < 0, order, angle.digest

    atoms = (atom for vector in vectors.values() for monomial in vector for atom in monomial)
    basis = Basis([], {}, {}, list(dict.fromkeys(atoms)))
    for angle in sorted(vectors, key=simplest_first):
        choices = itertools.chain(*(itertools.combinations(basis.bases, count) for count in (1, 2)))
        for chosen in choices:
            if counts := _combination(vectors[angle], [vectors[base] for base in chosen]):
                multiples = dict(zip(chosen, counts, strict=True))
                break
        else:
            basis.bases.append(angle)
            multiples = {angle: 1}
        own, shift = constants.get(angle, 0.0), sum(k * constants.get(x, 0.0) for x, k in multiples.items())
        basis.multiples[angle] = multiples
        basis.offsets[angle] = 0.0 if math.isclose(own, shift, rel_tol=_RATIO_TOLERANCE) else own - shift
    shifted = [x for y, c in basis.offsets.items() if c for x in basis.multiples[y] if constants.get(x)]
    if without_phases and shifted:
        plain = [_as_node(vectors[base], base) for base in shifted]
        if not vectors.keys() >= set(plain):
            return find_basis([*angles, *plain], without_phases=True)
    return basis


def halved(angle: Node) -> Node:
    return _as_node({atoms: scale / 2 for atoms, scale in as_vector(angle).items()}, angle)


def _as_node(vector: Vector, like: Node) -> Node:
    def joined(op: str, nodes: Iterable[Node]) -> Node:
        return functools.reduce(lambda first, second: make(op, (first, second)), nodes)

    terms = [atoms if atoms and k == 1 else (constant(k, like.dtype), *atoms) for atoms, k in vector.items()]
    return joined("add", [joined("multiply", factors) for factors in terms])


def cosine_and_sine(phase: float) -> tuple[Rational, Rational]:
    """The cosine and the sine of a number. At a multiple of 30 or 45 degrees, equal sizes come out equal."""
    if not phase:
        return 1, 0
    cosine, sine = math.cos(phase), math.sin(phase)
    quarters = round(4 * sine * sine)  # the squares of those sines are whole quarters
    exact = [math.copysign(math.sqrt(k / 4), x) for k, x in ((4 - quarters, cosine), (quarters, sine))]
    if math.dist(exact, (cosine, sine)) <= _RATIO_TOLERANCE * abs(phase):
        cosine, sine = exact
    return Fraction(cosine), Fraction(sine)


def _combination(target: Vector, parts: Sequence[Vector]) -> list[int] | None:
    """Whole multiples of `parts`, none of them zero, that add up to `target`."""
    if target.keys() != functools.reduce(set.union, map(set, parts)):
        return None
    counts = []
    for part in parts:
        own = [key for key in part if sum(key in other for other in parts) == 1]
        if not own or not 0.5 < abs(ratio := target[own[0]] / part[own[0]]) <= _MOST_MULTIPLE:
            return None
        counts.append(round(ratio))
    totals = {key: sum(k * part.get(key, 0) for k, part in zip(counts, parts, strict=True)) for key in target}
    return (
        counts
        if all(math.isclose(totals[key], target[key], rel_tol=_RATIO_TOLERANCE) for key in target)
        else None
    )
