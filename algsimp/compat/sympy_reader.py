"""Reads the expressions of `lambdify` into a program, unless only SymPy's own code can compute them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import sympy

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.notation import fresh_names
from algsimp.ir.program import Program, Spec
from algsimp.read.origin import Origin


def read_expressions(leaves: list[sympy.Basic], expressions: list[sympy.Basic]) -> tuple[Origin, Program]:
    """The expressions as a program that has one input for each argument, in order.

    `AlgsimpError` means that SymPy's code must compute them.
    """
    if any(x.is_Matrix for x in expressions):
        raise AlgsimpError("a matrix expression is no list of scalars")
    if any(not isinstance(x, sympy.Expr) or x.is_Matrix or isinstance(x, sympy.IndexedBase) for x in leaves):
        raise AlgsimpError("an argument is no scalar")
    if stand_ins := {x: sympy.Dummy() for x in leaves if not isinstance(x, sympy.Symbol)}:
        leaves, expressions = ([x.xreplace(stand_ins) for x in items] for items in (leaves, expressions))
    origin = Origin(expressions)
    if any(isinstance(part, sympy.Heaviside) for part in origin.graph.parts):
        origin = Origin([x.replace(sympy.Heaviside, _as_piecewise) for x in expressions])
    if any(map(_is_users_own, set(map(type, origin.graph.parts)))):
        raise AlgsimpError("only SymPy's code knows what a user's function means")
    declared = origin.read(dict.fromkeys(_input_names(leaves, origin.graph.inputs), Spec()))
    if len(declared.inputs) != len(leaves):
        raise AlgsimpError("the arguments do not match the symbols one to one")
    if any(node.attr("function", "").startswith(("sympy", "algsimp")) for node in declared.nodes()):
        raise AlgsimpError("SymPy's printer may know a quicker way to compute one of the functions")
    return origin, declared


def _as_piecewise(*args: sympy.Basic) -> sympy.Basic:
    """A `Heaviside` as SymPy prints it. Unlike NumPy's, it is a float64, and 1 at NaN."""
    return sympy.Heaviside(*args).rewrite(sympy.Piecewise, deep=False)


def _is_users_own(kind: type) -> bool:
    """Whether a class of expressions has an implementation attached, or is not SymPy's own."""
    is_sympys = issubclass(kind, sympy.Symbol) or (kind.__module__ or "sympy").startswith("sympy")
    return hasattr(kind, "_imp_") or not is_sympys


def _input_names(leaves: Sequence[sympy.Basic], named: Mapping[str, sympy.Basic]) -> list[str]:
    """The input that each argument feeds. As in SymPy, names match whatever the assumptions."""
    names = {symbol.name: name for name, symbol in named.items() if type(symbol) is sympy.Symbol}
    names |= {symbol: name for name, symbol in named.items()}
    spare = fresh_names("_unused", named)
    return [names.get(x) or (not x.is_Dummy and names.get(x.name)) or next(spare) for x in leaves]
