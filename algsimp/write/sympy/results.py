"""A whole program into SymPy, in the form and over the symbols of its source."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import sympy

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, walk
from algsimp.ir.program import Program
from algsimp.read.origin import Origin
from algsimp.read.sympy.graph import Graph
from algsimp.read.sympy.structure import SEQUENCES, items_of
from algsimp.write.sympy.expressions import ScalarWriter, is_pointwise
from algsimp.write.sympy.matrices import matrix_expressions
from algsimp.write.sympy.numbers import Numbers

_FLOAT_LITERAL = re.compile(r"(?<![\w.])(\d+\.|\.\d|\d+[eE])")
_MATRIX_OPERATORS = ("diag", "diagonal", "inv", "solve")
_LATEX_ESCAPES = {ord(sign): f"\\{sign}" for sign in "_&%#${}"}
_LONGEST_LATEX = 400
"""The most operations that are typeset, with shared ones counted each time."""


def like_source(program: Program, origin: Origin) -> object:
    """The program in SymPy, with the grouping and the symbols of the source that it was read from."""
    try:
        return _like_sympy(program, origin) if origin.is_sympy else _plain(program, origin.source)
    except RecursionError:
        raise AlgsimpError("the program nests too deeply for SymPy, whose expressions recurse") from None
    except (TypeError, ValueError, ZeroDivisionError) as error:  # such as for `x % 0` or `x < nan`
        raise AlgsimpError(f"SymPy cannot express the program: {error}") from error


def _plain(program: Program, source: object) -> object:
    writer = ScalarWriter({}, Numbers(exact=isinstance(source, str) and not _FLOAT_LITERAL.search(source)))
    is_linear_algebra = any(
        node.operator.kind == "contraction" or node.op in _MATRIX_OPERATORS for node in program.nodes()
    )
    items = (is_linear_algebra and matrix_expressions(program.outputs, writer)) or writer.write(
        program.outputs
    )
    if program.output_names:
        return dict(zip(program.output_names, items, strict=True))
    return items if program.returns_tuple else items[0]


def _like_sympy(program: Program, origin: Origin) -> object:
    source, constants, graph = origin.source, origin.constants, origin.graph
    packing = graph.packing
    given = _numbers_in(graph)
    exact = not any(x.is_Float for x in given) and all(type(x) is int for x in (constants or {}).values())
    bases = {x.base for x in graph.parts if x.is_Pow}
    # The two differ for negative numbers, which both read as `gammaln`.
    forms = {"gammaln": sympy.loggamma} if any(isinstance(x, sympy.loggamma) for x in graph.parts) else {}
    writer = ScalarWriter(graph.inputs, Numbers(given, bases, exact=exact), forms)
    if any(getattr(item, "is_Matrix", False) for item in graph.parts):
        cells = matrix_expressions(program.outputs, writer) or graph.expressions
    else:
        cells = writer.write(program.outputs)
    items = [
        _regrouped(like, *group) for like, group in zip(items_of(source), packing.split(cells), strict=True)
    ]
    if isinstance(source, Mapping):
        return dict(zip(source, items, strict=True))
    return (tuple if isinstance(source, tuple) else list)(items) if packing.returns_tuple else items[0]


def _numbers_in(graph: Graph) -> list[sympy.Expr]:
    """Each number, then the numeric part of each sum, and the irrational part of each product."""
    numbers: dict[sympy.Expr, None] = {}
    groups = []
    unknowns = set(graph.unknowns)
    for item, parts in graph.parts.items():
        if isinstance(item, sympy.Expr) and not item.is_Matrix and item not in unknowns:
            if all(part in numbers for part in parts):
                numbers[item] = None
            elif item.is_Mul or item.is_Add:
                own = [x for x in parts if x in numbers and (item.is_Add or not x.is_Number)]
                groups += [item.func(*own)] if len(own) > 1 else []
    return [*numbers, *groups]


def _regrouped(like: sympy.Basic, cells: Sequence[sympy.Expr], shape: tuple[int, ...] | None) -> object:
    if shape is None:
        return cells[0]
    if isinstance(like, sympy.MatrixBase):
        return type(like)(*shape, list(cells))
    if not isinstance(like, SEQUENCES):
        return type(like)(list(cells), shape)
    rows = list(cells)
    for extent in reversed(shape[1:]):
        rows = [rows[k : k + extent] for k in range(0, len(rows), extent or 1)]
    return rows


def fits_a_page(nodes: Sequence[Node]) -> bool:
    """Whether the nodes are plain mathematics, and short enough to typeset with nothing shared."""
    sizes: dict[Node, int] = {}
    for node in walk(nodes):
        if not is_pointwise(node) or (node.op == "constant" and node.shape):
            return False
        sizes[node] = min(1 + sum(sizes[arg] for arg in node.args), _LONGEST_LATEX)
    return sum(sizes[node] for node in nodes) < _LONGEST_LATEX


def latex(expression: object, conditions: Sequence[str]) -> str:
    assumed = "; ".join(conditions).translate(_LATEX_ESCAPES)
    return (
        rf"$\displaystyle {sympy.latex(expression)}" + (assumed and rf"\qquad\texttt{{if {assumed}}}") + "$"
    )
