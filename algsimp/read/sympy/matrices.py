"""SymPy's matrix expressions and indexed symbols, in terms of NumPy's linear algebra."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import sympy

from algsimp.ir import build, linalg, shapes
from algsimp.ir.build import Operand
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node
from algsimp.read.numpy import operands
from algsimp.read.numpy.operands import Lowering, binary
from algsimp.read.sympy.functions import call, folding


def extents(dims: Sequence[sympy.Expr]) -> shapes.Shape:
    """A SymPy shape as the IR's, in which a symbol becomes a named extent."""
    if not all(dim.is_Integer or (dim.is_Symbol and dim.name.isidentifier()) for dim in map(sympy.S, dims)):
        raise AlgsimpError(f"each extent of the shape {tuple(dims)} must be an integer or a plain symbol")
    return tuple(int(dim) if sympy.S(dim).is_Integer else dim.name for dim in dims)


def _whole(number: sympy.Basic, item: sympy.Basic) -> int:
    if not sympy.S(number).is_Integer:
        raise AlgsimpError(f"{number} must be an integer, in {str(item)[:80]}")
    return int(number)


def _product(item: sympy.Basic, *factors: Operand) -> Node:
    """The matrices from left to right, and then the scalars."""
    pairs = list(zip(item.args, factors, strict=True))
    product = functools.reduce(functools.partial(binary, "@"), [x for arg, x in pairs if arg.is_Matrix])
    for scalar in (x for arg, x in pairs if not arg.is_Matrix):
        negates = type(scalar) is int and scalar == -1
        product = operands.unary("-", product) if negates else binary("*", scalar, product)
    return operands.array(product)


def _sum(item: sympy.Basic, *terms: Node) -> Node:
    total, *others = sorted(terms, key=lambda term: term.op == "negative")
    for term in others:
        total = binary("-", total, term.args[0]) if term.op == "negative" else binary("+", total, term)
    return total


def _slice(item: sympy.Basic, x: Node) -> Node:
    def along(bounds: Sequence[sympy.Expr], extent: sympy.Basic) -> slice:
        start, stop, step = bounds
        return slice(_whole(start, item), None if stop == extent else _whole(stop, item), _whole(step, item))

    return build.getitem(x, tuple(map(along, (item.rowslice, item.colslice), item.parent.shape)))


def _blocks(item: sympy.Basic, *blocks: Node) -> Node:
    width = item.blocks.cols
    return build.concatenate(
        [build.concatenate(blocks[k : k + width], 1) for k in range(0, len(blocks), width)]
    )


def _explicit(item: sympy.Basic, *cells: Operand) -> Node:
    return operands.array([list(cells[k : k + item.cols]) for k in range(0, len(cells), item.cols)])


def _vector(x: Node) -> Node:
    """A row or a column as an array with one axis."""
    if len(x.shape) != 2:
        raise AlgsimpError(
            "the entries of a matrix in a dot product must be scalars: declare their shape as ()"
        )
    return build.getitem(x, (slice(None), 0) if x.shape[1] == 1 else 0)


def _folded(name: str) -> Lowering:
    return lambda item, *args: folding(name)(*args)


_READERS: dict[str, Lowering] = {
    "MatMul": _product,
    "MatAdd": _sum,
    "MatPow": lambda item, x: call("matrix_power", x, _whole(item.exp, item)),
    "Inverse": lambda item, x: call("inv", x),
    "MatrixSolve": lambda item, a, b: call("solve", a, b),
    "Transpose": lambda item, x: build.transpose(x),
    "Adjoint": lambda item, x: build.transpose(build.apply("conjugate", x)),
    "Trace": lambda item, x: call("trace", x),
    "Determinant": lambda item, x: call("numpy.linalg.det", x),
    "HadamardProduct": _folded("multiply"),
    "HadamardPower": lambda item, x, exponent: binary("**", x, exponent),
    "KroneckerProduct": _folded("kron"),
    "DotProduct": lambda item, a, b: binary("@", _vector(a), _vector(b)),
    "Identity": lambda item, extent: call("eye", extent),
    "ZeroMatrix": lambda item, rows, columns: call("zeros", (rows, columns)),
    "OneMatrix": lambda item, rows, columns: call("ones", (rows, columns)),
    "DiagMatrix": lambda item, x: call("diag", _vector(x)),
    "DiagonalOf": lambda item, x: build.getitem(linalg.diagonal(x), (slice(None), None)),
    "MatrixElement": lambda item, x: build.getitem(x, (_whole(item.i, item), _whole(item.j, item))),
    "MatrixSlice": _slice,
    "BlockMatrix": _blocks,
    "BlockDiagMatrix": _blocks,
    "ImmutableDenseMatrix": _explicit,
    "ImmutableSparseMatrix": _explicit,
    "Indexed": lambda item, x: build.getitem(x, tuple(_whole(k, item) for k in item.indices)),
}
"""Each takes the SymPy object, then the values of its operands."""
_FIRST_ONLY = ("MatPow", "Inverse", "MatrixElement", "MatrixSlice", "Indexed")
"""Their other arguments are indices, or the like."""


def is_matrix_operation(item: sympy.Basic) -> bool:
    return type(item).__name__ in _READERS


def operands_of(item: sympy.Basic) -> tuple[sympy.Basic, ...]:
    if isinstance(item, sympy.MatrixBase | sympy.BlockMatrix):
        return tuple(getattr(item, "blocks", item))
    return tuple(item.args[:1] if type(item).__name__ in _FIRST_ONLY else item.args)


def read(item: sympy.Basic, args: Sequence[Operand]) -> Operand:
    return operands.operand(_READERS[type(item).__name__](item, *args))
