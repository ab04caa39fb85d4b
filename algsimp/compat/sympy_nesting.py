"""How the arguments and the results of a lambdified function nest in lists, tuples and matrices."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import sympy

from algsimp.calls.scalars import Block, Template
from algsimp.ir.errors import AlgsimpError
from algsimp.read.sympy.structure import SEQUENCES, entries
from algsimp.write.matrices import packed

Symbolic: TypeAlias = "sympy.Basic | str | Iterable[Symbolic]"
"""What `sympy.lambdify` takes as `args` or `expr`: SymPy objects, names or numbers, in nested sequences."""


def parameters_of(args: Symbolic) -> list[Symbolic]:
    """The `args` of `lambdify` as SymPy objects, in lists that nest as a call's arguments will."""
    if isinstance(args, str):
        return list(sympy.symbols(args, seq=True))
    if isinstance(args, set | frozenset):
        raise AlgsimpError("a set has no order")
    if not sympy.utilities.iterables.iterable(args):
        return [args]
    is_group = sympy.utilities.iterables.iterable
    return [sympy.Symbol(x) if isinstance(x, str) else parameters_of(x) if is_group(x) else x for x in args]


def unpacking(parameter: Symbolic, leaves: list[sympy.Basic]) -> str:
    """Appends the leaves of `parameter`, and returns the assignment target that unpacks their values."""
    if isinstance(parameter, list):
        return f"[{', '.join(unpacking(item, leaves) for item in parameter)}]"
    leaves.append(parameter)
    return f"v{len(leaves) - 1}"


def layout_of(expr: Symbolic, expressions: list[sympy.Basic]) -> Template:
    """Appends the scalar expressions in `expr`, and returns how they nest in lists, tuples and matrices."""
    if isinstance(expr, SEQUENCES):
        parts = [layout_of(item, expressions) for item in expr]
        return parts if isinstance(expr, list) else tuple(parts)
    if isinstance(expr, sympy.matrices.sparse.SparseRepMatrix | bool | sympy.logic.boolalg.BooleanAtom):
        raise AlgsimpError("SymPy gives this another type than an array")
    items, shape = entries(expr)
    expressions += items
    return None if shape is None else Block(shape)


def in_matrices(layout: Template) -> list[bool]:
    """For each scalar expression, whether it is an entry of a matrix."""
    if isinstance(layout, list | tuple):
        return [flag for part in layout for flag in in_matrices(part)]
    return [False] if layout is None else [True] * math.prod(layout.shape)


def assembler(layout: Template) -> Callable[[Sequence[object]], object]:
    """A function that gives the flat outputs of a program the structure that `layout` describes."""
    if layout is None:
        return operator.itemgetter(0)
    if isinstance(layout, list | tuple) and not any(part is not None for part in layout):
        return type(layout)

    def assembled(part: Template, outputs: Iterator[object]) -> object:
        if part is None:
            return next(outputs)
        if isinstance(part, Block):
            return packed(list(itertools.islice(outputs, math.prod(part.shape))), part.shape)
        items = [assembled(item, outputs) for item in part]
        return items if isinstance(part, list) else tuple(items)

    return lambda outputs: assembled(layout, iter(outputs))
