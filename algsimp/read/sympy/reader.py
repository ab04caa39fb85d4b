"""Reads SymPy expressions as a program."""

from __future__ import annotations

from collections.abc import Container, Mapping

import numpy as np
import sympy

from algsimp.ir import build, shapes
from algsimp.ir.build import Operand, Weak
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.packing import Packing
from algsimp.ir.program import Program, Spec
from algsimp.read.inputs import Named, as_specs, declare
from algsimp.read.numpy import operands, results
from algsimp.read.sympy import functions, matrices
from algsimp.read.sympy.arithmetic import NUMBERS, read_product, read_sum
from algsimp.read.sympy.graph import Graph, python_name

_DIGITS = 30
"""The digits to which SymPy works out a number before it is rounded to a float."""


def read_sympy(source: object, inputs: Named | None = None, constants: Named | None = None) -> Program:
    """Reads SymPy expressions, or their `Graph`.

    The inputs are the declared ones, then the others by name. A matrix gives a tuple of its entries.
    """
    graph = source if isinstance(source, Graph) else Graph(source, constants)
    unknowns = graph.inputs
    names = {unknown: name for name, unknown in unknowns.items()}

    def by_name(given: Named | None) -> Named | None:
        if not isinstance(given, Mapping):
            return given
        return {names.get(key) or python_name(str(key)): value for key, value in given.items()}

    constants = by_name(constants)
    specs, known = declare(_specs(unknowns, as_specs(by_name(inputs)), constants or {}), constants)
    values: dict[sympy.Basic, Operand] = {}
    for item, parts in graph.parts.items():
        if item in names:
            values[item] = known[names[item]] if names[item] in known else _extent(item, names, known)
        else:
            values[item] = values[parts[0]] if item in graph.rewritten else _convert(item, parts, values)
    return _program(specs, [values[item] for item in graph.expressions], graph.packing)


def _specs(
    unknowns: Mapping[str, sympy.Basic], declared: dict[str, Spec], constants: Container[str]
) -> dict[str, Spec]:
    """A symbol that names an extent of a matrix is no input, unless it was declared as one."""
    arrays = {
        name: x for name, x in unknowns.items() if isinstance(x, sympy.MatrixSymbol | sympy.IndexedBase)
    }
    own = {name: matrices.extents(x.shape) for name, x in arrays.items() if x.shape is not None}
    extents = {dim for shape in own.values() for dim in shape}
    has_matrix = any(isinstance(x, sympy.MatrixSymbol) for x in arrays.values())
    specs = dict(declared)
    for name, unknown in unknowns.items():
        if name in constants or (name in extents and name not in declared):
            continue
        shape = own.get(name, () if has_matrix and name not in arrays else None)
        is_complex = name not in arrays and unknown.is_complex and not unknown.is_real
        spec = declared.get(name) or Spec(shape, complex if is_complex else float)
        if name in own and not shapes.has_rank(spec.shape):
            spec = Spec(shape, spec.dtype, spec.range)
        if name in own and len(spec.shape) != len(own[name]):
            raise AlgsimpError(f"{name} has the shape {unknown.shape} in SymPy, but was given as {spec}")
        specs[name] = spec if name in arrays else _with_assumptions(spec, unknown)
    return specs


def _with_assumptions(spec: Spec, symbol: sympy.Basic) -> Spec:
    if spec.range or spec.dtype.kind == "c" or not (symbol.is_nonnegative or symbol.is_nonpositive):
        return spec
    least = float(np.finfo(spec.dtype).smallest_subnormal) if spec.dtype.kind == "f" else 1.0
    low = least if symbol.is_positive else 0.0 if symbol.is_nonnegative else None
    high = -least if symbol.is_negative else 0.0 if symbol.is_nonpositive else None
    return Spec(spec.shape, spec.dtype, (low, high))


def _extent(
    symbol: sympy.Symbol, names: Mapping[sympy.Basic, str], known: Mapping[str, Operand]
) -> int | Weak:
    """The value of a symbol that names an extent of an array."""
    source = next(x for x in names if symbol in (getattr(x, "shape", None) or ()))
    return operands.extent(operands.array(known[names[source]]), source.shape.index(symbol))


def _program(specs: Mapping[str, Spec], values: list[Operand], packing: Packing) -> Program:
    cells: list[Operand] = []
    for group, shape in packing.split(values):
        dtype = build.common_dtype(group) if shape is not None and group else None
        cells += group if dtype is None else [build.cast(cell, dtype) for cell in group]
    outputs = results.outputs(cells)[0]
    if packing.has_matrices:
        return Program(specs, outputs, True)
    return Program(specs, outputs, packing.returns_tuple, packing.names)


def _convert(
    item: sympy.Basic, parts: tuple[sympy.Basic, ...], values: Mapping[sympy.Basic, Operand]
) -> Operand:
    if isinstance(item, sympy.logic.boolalg.BooleanAtom):
        return bool(item)
    args = [values[part] for part in parts]
    if matrices.is_matrix_operation(item):
        return matrices.read(item, args)
    if all(type(arg) in NUMBERS for arg in args) and getattr(item, "is_number", False):
        return python_number(item)
    if item.is_Add:
        return read_sum(item, values)
    if item.is_Mul or item.is_Pow:
        return read_product(item, values)
    value: Operand = functions.read(item, args)
    return value


def python_number(item: sympy.Basic) -> int | float | complex:
    """A SymPy number as a Python one, so that `sqrt(2)*x` keeps the dtype of `x`."""
    if item.is_Integer and abs(item.p) < 2**63:
        return int(item)
    try:
        value = complex(item if item.is_Number else item.evalf(_DIGITS))
    except TypeError:
        raise AlgsimpError(f"SymPy cannot work out the number {str(item)[:80]}") from None
    if item is sympy.zoo:
        raise AlgsimpError("an expression holds SymPy's zoo, which comes of a division by zero")
    return value if value.imag and item is not sympy.nan else value.real
