"""Nodes of at most two axes into SymPy's matrix expressions. A vector becomes a column."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import sympy
from sympy.matrices.expressions import DiagMatrix, HadamardPower, hadamard_product

from algsimp.ir import shapes
from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Node
from algsimp.ir.shapes import Dim, Shape
from algsimp.write.sympy.expressions import ScalarWriter


class _NoMatrixFormError(Exception):
    pass


def matrix_expressions(nodes: Sequence[Node], scalars: ScalarWriter) -> list[sympy.Expr] | None:
    """An expression for each node, or None if some value has no form as a matrix."""
    try:
        values = evaluate_nodes(nodes, _MatrixWriter(scalars).visit)
        return [_usable(values[node]) for node in nodes]
    except (_NoMatrixFormError, sympy.ShapeError, TypeError):  # SymPy makes scalars of some 1 by 1 products
        return None


class _Flat:
    """A matrix reshaped to a vector. SymPy has no such form, but one for a sum over its elements."""

    def __init__(self, matrix: sympy.Expr) -> None:
        self.matrix = matrix


def _usable(value: sympy.Expr) -> sympy.Expr:
    if isinstance(value, _Flat):
        raise _NoMatrixFormError
    return value


def _long_axes(shape: Shape) -> list[Dim]:
    return [dim for dim in shape if dim != 1]


def _only_element(x: sympy.Expr) -> sympy.Expr:
    """The element of a 1 by 1 matrix, without indexing a product, which SymPy would write out."""
    return x[0, 0] if isinstance(x, sympy.MatrixSymbol | sympy.MatrixBase) else sympy.Trace(x)


def _column_sums(x: sympy.Expr) -> sympy.Expr:
    first, *rest = x.args if isinstance(x, sympy.MatMul) else (x,)
    if not isinstance(first, DiagMatrix):
        return sympy.OneMatrix(1, x.rows) * x
    return math.prod(rest, start=first.args[0] if first.args[0].rows == 1 else first.args[0].T)


class _MatrixWriter:
    def __init__(self, scalars: ScalarWriter) -> None:
        self._scalars = scalars
        self._diagonal_of: dict[sympy.Expr, sympy.Expr] = {}
        arrays = [x for x in scalars.symbols.values() if isinstance(x, sympy.MatrixSymbol)]
        self._extents: Mapping[str, sympy.Expr] = {str(dim): dim for x in arrays for dim in x.shape}

    def extent(self, dim: Dim) -> sympy.Expr:
        if isinstance(dim, str) and not shapes.is_declared(dim):
            raise _NoMatrixFormError
        return dim if isinstance(dim, int) else self._extents.get(dim) or sympy.Symbol(dim)

    def visit(self, node: Node, operands: list[sympy.Expr]) -> sympy.Expr:
        if len(node.shape) > 2 or not shapes.has_rank(node.shape) or (node.shape and node.dtype.kind == "b"):
            raise _NoMatrixFormError
        flat = [x.matrix for x in operands if isinstance(x, _Flat)]
        if node.op in ("matmul", "vecdot") and len(flat) == 2 and flat[0].shape == flat[1].shape:
            return sympy.Trace(flat[0].T * flat[1])
        operands = list(map(_usable, operands))
        if not node.shape and not any(arg.shape for arg in node.args):
            return operands[0] if node.operator.kind == "reduction" else self._scalars.applied(node, operands)
        if node.operator.kind == "elementwise":
            return self._elementwise(node, operands)
        if (write := getattr(self, f"on_{node.op}", None)) is None:
            raise _NoMatrixFormError
        return write(node, *operands)

    def _dims(self, node: Node) -> tuple[sympy.Expr, ...]:
        return tuple(map(self.extent, (*node.shape, 1)[:2]))

    def _aligned(self, arg: Node, value: sympy.Expr, shape: Shape) -> sympy.Expr:
        """An operand as it broadcasts in a result of this shape: a scalar, a row, a column or a matrix."""
        if not arg.shape:
            return value
        if not _long_axes(arg.shape) and _long_axes(shape):
            return _only_element(value)
        return value.T if len(arg.shape) < len(shape) else value

    def _spread(self, value: sympy.Expr, rows: sympy.Expr, columns: sympy.Expr) -> sympy.Expr:
        if not value.is_Matrix:
            return value * sympy.OneMatrix(rows, columns)
        value = value if value.rows == rows else sympy.OneMatrix(rows, 1) * value
        return value if value.cols == columns else value * sympy.OneMatrix(1, columns)

    def _elementwise(self, node: Node, operands: list[sympy.Expr]) -> sympy.Expr:
        dims = self._dims(node)
        values = [self._aligned(*pair, node.shape) for pair in zip(node.args, operands, strict=True)]
        arrays = [value for value in values if value.is_Matrix]
        if not arrays:
            return self._spread(self._scalars.applied(node, values), *dims)
        if node.op == "divide":
            return self._times(
                values[0], HadamardPower(values[1], -1) if values[1].is_Matrix else 1 / values[1], dims
            )
        if node.op == "multiply":
            return self._times(values[0], values[1], dims)
        if node.op in ("add", "subtract"):
            first, second = (self._spread(value, *dims) for value in values)
            return first + second if node.op == "add" else first - second
        if node.op in ("negative", "keep") or (node.op == "astype" and node.dtype.kind in "fc"):
            return -values[0] if node.op == "negative" else values[0]
        if len(arrays) == 1:
            element = sympy.Dummy("x")
            body = self._scalars.applied(node, [element if value.is_Matrix else value for value in values])
            is_power = body.is_Pow and body.base == element and not body.exp.has(element)
            return (
                HadamardPower(arrays[0], body.exp)
                if is_power
                else arrays[0].applyfunc(sympy.Lambda(element, body))
            )
        i, j = sympy.Dummy("i"), sympy.Dummy("j")
        cells = [
            x[i if x.rows == dims[0] else 0, j if x.cols == dims[1] else 0] if x.is_Matrix else x
            for x in values
        ]
        return sympy.FunctionMatrix(*dims, sympy.Lambda((i, j), self._scalars.applied(node, cells)))

    def _times(self, a: sympy.Expr, b: sympy.Expr, dims: tuple[sympy.Expr, ...]) -> sympy.Expr:
        if not (a.is_Matrix and b.is_Matrix):
            return a * b
        if a.shape == b.shape:
            return hadamard_product(a, b)
        if dims not in (a.shape, b.shape):
            return a * b if a.cols == 1 else b * a
        whole, vector = (a, b) if a.shape == dims else (b, a)
        return DiagMatrix(vector) * whole if vector.rows == dims[0] else whole * DiagMatrix(vector)

    def on_input(self, node: Node) -> sympy.Expr:
        given = self._scalars.symbols.get(node.name)
        if given is not None and not given.is_Matrix:
            raise _NoMatrixFormError
        return sympy.MatrixSymbol(node.name, *self._dims(node)) if given is None else given

    def on_constant(self, node: Node) -> sympy.Expr:
        return sympy.ImmutableMatrix(
            *self._dims(node), list(map(self._scalars.numbers.write, node.value.flat))
        )

    def on_matmul(self, node: Node, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr:
        if not node.shape:
            return sympy.Trace(a.T * b)
        return a * b if len(node.args[0].shape) == 2 else b.T * a

    def on_vecdot(self, node: Node, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr:
        ranks = [len(arg.shape) for arg in node.args]
        if ranks == [2, 2]:
            if a.shape == b.shape:
                return hadamard_product(a, b) * sympy.OneMatrix(a.cols, 1)
            return a * b.T if b.rows == 1 else b * a.T
        return sympy.Trace(a.T * b) if ranks == [1, 1] else a * b if ranks[0] == 2 else b * a

    def on_einsum(self, node: Node, *operands: sympy.Expr) -> sympy.Expr:
        sources, result = node.attr("subscripts").split("->")
        labels = sources.split(",")
        if (
            not result
            and len(labels) == 2
            and len(set(labels[0])) == 2
            and labels[0] in (labels[1], labels[1][::-1])
        ):
            return sympy.Trace((operands[0].T if labels[0] == labels[1] else operands[0]) * operands[1])
        dims = {
            k: dim
            for x, arg in zip(labels, node.args, strict=True)
            for k, dim in zip(x, arg.shape, strict=True)
        }
        index = {letter: sympy.Dummy(letter) for letter in dims}
        cells = [
            x[(*map(index.get, axes), 0)[:2]] if axes else x for x, axes in zip(operands, labels, strict=True)
        ]
        limits = [(index[k], 0, self.extent(dim) - 1) for k, dim in dims.items() if k not in result]
        total = sympy.Sum(sympy.Mul(*cells), *limits) if limits else sympy.Mul(*cells)
        kept = (*map(index.get, result), sympy.Dummy())[:2]
        return sympy.FunctionMatrix(*self._dims(node), sympy.Lambda(kept, total)) if result else total

    def on_sum(self, node: Node, x: sympy.Expr) -> sympy.Expr:
        axes, rank = node.attr("axis"), len(node.args[0].shape)
        if len(axes) == rank:
            total = self._total(x)
            return sympy.ImmutableMatrix([[total]]) if node.shape else total
        if axes == (0,):
            row = _column_sums(x)
            return row if node.attr("keepdims") else row.T
        return x * sympy.OneMatrix(x.cols, 1) if axes else x

    def _total(self, x: sympy.Expr) -> sympy.Expr:
        if x in self._diagonal_of:
            return sympy.Trace(self._diagonal_of[x])
        if isinstance(x, sympy.HadamardProduct):
            return sympy.Trace(x.args[0].T * hadamard_product(*x.args[1:]))
        if isinstance(x, HadamardPower) and x.exp == 2:
            return sympy.Trace(x.base.T * x.base)
        return sympy.Trace(_column_sums(x) * sympy.OneMatrix(x.cols, 1) if x.cols != 1 else _column_sums(x))

    def on_mean(self, node: Node, x: sympy.Expr) -> sympy.Expr:
        return self.on_sum(node, x) / math.prod(self.extent(node.args[0].shape[k]) for k in node.attr("axis"))

    def on_size(self, node: Node, x: sympy.Expr) -> sympy.Expr:
        return sympy.S(x.rows * x.cols if node.attr("axis") is None else x.shape[node.attr("axis")])

    def on_diagonal(self, node: Node, x: sympy.Expr) -> sympy.Expr:
        if x.rows != x.cols:
            raise _NoMatrixFormError
        # SymPy's own DiagonalOf cannot be made explicit.
        column = hadamard_product(x, sympy.Identity(x.rows)) * sympy.OneMatrix(x.rows, 1)
        self._diagonal_of[column] = x
        return column

    def on_diag(self, node: Node, x: sympy.Expr) -> sympy.Expr:
        if x.rows == 1:  # SymPy recurses for ever on a DiagMatrix of one element
            return x
        scale, factors = x.as_coeff_matrices() if isinstance(x, sympy.MatMul) else (1, [x])
        return scale * sympy.Identity(x.rows) if factors == [sympy.OneMatrix(x.rows, 1)] else DiagMatrix(x)

    def on_inv(self, node: Node, x: sympy.Expr) -> sympy.Expr:
        return sympy.Inverse(x)

    def on_solve(self, node: Node, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr:
        return sympy.Inverse(a) * b

    def on_array_call(self, node: Node, *operands: sympy.Expr) -> sympy.Expr:
        if node.attr("function") != "numpy.linalg.det":
            raise _NoMatrixFormError
        return sympy.Determinant(*operands)

    on_continuous_call = on_array_call

    def on_transpose(self, node: Node, x: sympy.Expr) -> sympy.Expr:
        return x.T if node.attr("axes") == (1, 0) else x

    def on_broadcast_to(self, node: Node, x: sympy.Expr, *like: sympy.Expr) -> sympy.Expr:
        return self._spread(self._aligned(node.args[0], x, node.shape), *self._dims(node))

    on_broadcast_like = on_broadcast_to

    def on_reshape(self, node: Node, x: sympy.Expr) -> sympy.Expr:
        if _long_axes(node.shape) == _long_axes(node.args[0].shape):
            return self._oriented(node, x)
        if isinstance(x, sympy.MatrixBase):
            return x.reshape(*self._dims(node))
        if len(node.shape) != 1:
            raise _NoMatrixFormError
        return _Flat(x)

    def _oriented(self, node: Node, x: sympy.Expr) -> sympy.Expr:
        """A value that has the elements of `node` in the right order, give or take axes of extent 1."""
        if not node.shape:
            return _only_element(x)
        if not x.is_Matrix:
            return sympy.ImmutableMatrix([[x]])
        return x.T if 1 in x.shape and (x.rows == 1) != (node.shape[0] == 1) else x

    def on_getitem(self, node: Node, x: sympy.Expr) -> sympy.Expr:
        entries = [entry for entry in node.attr("index") if entry is not None]
        if any(
            entry != (None, None, None) and extent != 1
            for entry, extent in zip(entries, node.args[0].shape, strict=True)
        ):
            bounds = [*map(self._bounds, entries, x.shape), (0, 1, 1)][:2]
            if all(isinstance(entry, int) for entry in entries):
                x = x[bounds[0][0], bounds[1][0]]
                return self._oriented(node, x) if node.shape else x
            x = sympy.MatrixSlice(x, *bounds)
        return self._oriented(node, x)

    def _bounds(
        self, entry: int | tuple[int | None, ...], extent: sympy.Expr
    ) -> tuple[sympy.Expr, sympy.Expr, int]:
        if isinstance(entry, int):
            start = entry if entry >= 0 else extent + entry
            return start, start + 1, 1
        if (entry[2] or 1) != 1 or not (sympy.S(extent).is_Integer or entry == (None, None, None)):
            raise _NoMatrixFormError
        return slice(*entry).indices(int(extent)) if sympy.S(extent).is_Integer else (0, extent, 1)

    def on_concatenate(self, node: Node, *parts: sympy.Expr) -> sympy.Expr:
        rows = [
            list(x.blocks) if isinstance(x, sympy.BlockMatrix) and x.blocks.rows == 1 else [x] for x in parts
        ]
        if len({tuple(block.cols for block in row) for row in rows}) > 1:
            rows = [[part] for part in parts]
        blocks = [list(parts)] if node.attr("axis") else rows
        if all(isinstance(part, sympy.MatrixBase) for part in parts):
            return sympy.ImmutableMatrix(sympy.BlockMatrix(blocks).as_explicit())
        return sympy.BlockMatrix(blocks)
