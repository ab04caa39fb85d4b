"""How SymPy expressions are grouped: in lists, dicts, matrices and arrays."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import sympy

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.packing import Packing

SEQUENCES = (list, tuple, sympy.Tuple)
_EXPLICIT = (sympy.MatrixBase, sympy.NDimArray)


def items_of(source: object) -> list[sympy.Basic]:
    """The results that `source` asks for: the members of a list or a dict, or else itself."""
    if isinstance(source, Mapping):
        return list(source.values())
    return list(source) if isinstance(source, SEQUENCES) else [source]


def entries(item: sympy.Basic) -> tuple[list[sympy.Basic], tuple[int, ...] | None]:
    """The expressions in one result, and its shape if it is a matrix, an array or a nested list."""
    if isinstance(item, _EXPLICIT):
        return list(sympy.flatten(item.tolist())), tuple(map(int, item.shape))
    if not isinstance(item, SEQUENCES):
        return [_expression(item)], None
    shape, cells = [], [item]
    while cells and all(isinstance(cell, SEQUENCES) and len(cell) == len(cells[0]) for cell in cells):
        shape.append(len(cells[0]))
        cells = [part for cell in cells for part in cell]
    if any(isinstance(cell, SEQUENCES) or getattr(cell, "is_Matrix", False) for cell in cells):
        raise AlgsimpError("a list inside a list must hold scalar expressions, in rows of one length")
    return list(map(_expression, cells)), tuple(shape)


def _expression(item: object) -> sympy.Basic:
    if not isinstance(item, sympy.Basic | int | float | complex | np.number):
        raise AlgsimpError(f"expected SymPy expressions or matrices, not a {type(item).__name__} among them")
    return item.as_expr() if isinstance(item, sympy.Poly) else sympy.sympify(item)


def flattened(source: object) -> tuple[list[sympy.Basic], Packing]:
    """Every expression in `source`, and how to group their values again."""
    parts = list(map(entries, items_of(source)))
    names = tuple(map(str, source)) if isinstance(source, Mapping) else ()
    packing = Packing(tuple(shape for _, shape in parts), isinstance(source, (*SEQUENCES, Mapping)), names)
    return [expression for expressions, _ in parts for expression in expressions], packing
