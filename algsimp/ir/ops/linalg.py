"""Matrix products and other linear algebra."""

from __future__ import annotations

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.ops.record import EXACT, REGULAR, Traits, record, ufunc
from algsimp.ir.shapes import Dim, Shape, describe

LETTERS = "ijklmnpqrstuvwxyzabcdefghoIJKLMNPQRSTUVWXYZABCDEFGHO"
"""The indices that `einsum` takes, in the order in which a node's subscripts use them."""


def _agreed(a: Dim, b: Dim, operands: tuple[Shape, ...], name: str) -> Dim:
    """The extent of two axes that must be equally long. Raises if they cannot be."""
    try:
        return shapes.concatenated((0, a), (0, b), axis=0)[1]
    except AlgsimpError:
        listed = " and ".join(map(describe, operands))
        raise AlgsimpError(f"{name} of {listed}: extents {a} and {b} differ") from None


def _vecdot_shape(left: Shape, right: Shape) -> Shape:
    if not left or not right:
        raise AlgsimpError("vecdot needs operands with at least one axis")
    _agreed(left[-1], right[-1], (left, right), "vecdot")
    return shapes.broadcast(left[:-1], right[:-1])


def _einsum_shape(*operands: Shape, subscripts: str, optimize: bool | str = False) -> Shape:
    sources, result = subscripts.split("->")
    extents: dict[str, Dim] = {}
    for letters, shape in zip(sources.split(","), operands, strict=True):
        for letter, dim in zip(letters, shape, strict=True):
            extents[letter] = _agreed(extents.get(letter, dim), dim, operands, f'einsum "{subscripts}"')
    return tuple(extents[letter] for letter in result)


def _einsum(
    *operands: NDArray[np.number], subscripts: str, optimize: Literal["greedy", "optimal"] | bool = False
) -> object:
    return np.einsum(subscripts, *operands, optimize=optimize)


def _diagonal_shape(operand: Shape, **axes: int) -> Shape:
    *batch, rows, columns = operand
    if isinstance(rows, int) and isinstance(columns, int):
        return (*batch, min(rows, columns))
    return (*batch, rows if rows == columns else f"min({rows},{columns})".replace("|", "/"))


def _square(matrix: Shape, name: str) -> Dim:
    if len(matrix) < 2:
        raise AlgsimpError(f"{name} needs a matrix, not the shape {describe(matrix)}")
    return _agreed(matrix[-2], matrix[-1], (matrix,), name)


def _inv_shape(matrix: Shape) -> Shape:
    _square(matrix, "inv")
    return matrix


def _solve_shape(matrix: Shape, values: Shape) -> Shape:
    if not values:
        raise AlgsimpError("solve needs a vector or a matrix on the right, not a scalar")
    _agreed(_square(matrix, "solve"), values[-min(2, len(values))], (matrix, values), "solve")
    return shapes.matmul(matrix, values)


_CONTRACTION: Traits = {**REGULAR, "kind": "contraction", "rounds": True, "smooth": True, "keeps_zero": True}
_MOVES: Traits = {**EXACT, "singular": False, "kind": "layout", "linear_in": (0,), "keeps_zero": True}
_INVERTS: Traits = {"kind": "opaque", "rounds": True, "smooth": True}

RECORDS = (
    ufunc("matmul", _CONTRACTION, shape=shapes.matmul, symbol="@", linear_in=(0, 1), array_api="matmul",
          onnx="MatMul", aten=("matmul", "mm", "bmm")),
    # Along the last axis. Its operands are never complex, since NumPy would conjugate the first.
    ufunc("vecdot", _CONTRACTION, shape=_vecdot_shape, linear_in=(0, 1), array_api="vecdot"),
    # `subscripts` has an explicit result and no ellipsis, and no axis of extent 1 is broadcast. There is a
    # sum or a second operand, so the result is no view. `optimize` is NumPy's, and is left out if false.
    record("einsum", _einsum, _CONTRACTION, variadic=True, attributes=("optimize", "subscripts"),
           shape=_einsum_shape),
    # Of the last two axes. The attributes are -2 and -1, and are left out for a matrix.
    record("diagonal", np.diagonal, _MOVES, attributes=("axis1", "axis2"), shape=_diagonal_shape, cost=0,
           selects=(0,), view=True),
    # The matrix with a vector on its diagonal and zeros elsewhere. `eye(n)` is `diag(ones(n))`.
    record("diag", np.diag, _MOVES, shape=lambda vector: vector * 2),
    # Both raise `LinAlgError` for a singular matrix. The right side is a vector only if it has one axis.
    record("solve", np.linalg.solve, _INVERTS, arity=2, shape=_solve_shape, linear_in=(1,),
           array_api="linalg.solve"),
    record("inv", np.linalg.inv, _INVERTS, shape=_inv_shape, array_api="linalg.inv"),
)  # fmt: skip
