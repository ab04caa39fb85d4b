"""SymPy's scalar functions, in terms of NumPy's and SciPy's."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy

from algsimp.ir.build import Operand
from algsimp.ir.node import FLOAT64, Node
from algsimp.ir.operators import OPERATORS
from algsimp.read.numpy import functions, library, opaque
from algsimp.read.numpy.operands import Lowering, binary, operand

PIECEWISE = (sympy.SingularityFunction, sympy.KroneckerDelta)
"""Functions that SymPy can write as a `Piecewise`."""


class Counterpart(NamedTuple):
    """A function of `scipy.special` that takes the same arguments as one of SymPy's."""

    name: str
    item: int | None = None
    """Which of its results."""


_SAME_ARGUMENTS = {
    1: """digamma:psi erfinv erfcinv erfi Ei:expi LambertW:lambertw zeta factorial factorial2
        elliptic_k:ellipk elliptic_e:ellipe airyai:airy:0 airyaiprime:airy:1 airybi:airy:2 airybiprime:airy:3
        Si:sici:0 Ci:sici:1 Shi:shichi:0 Chi:shichi:1 fresnels:fresnel:0 fresnelc:fresnel:1""",
    2: """besselj:jv bessely:yv besseli:iv besselk:kv hankel1 hankel2 jn:spherical_jn yn:spherical_yn beta
        polygamma LambertW:lambertw zeta binomial:binom RisingFactorial:poch elliptic_e:ellipeinc
        elliptic_f:ellipkinc legendre:eval_legendre chebyshevt:eval_chebyt chebyshevu:eval_chebyu
        hermite:eval_hermite laguerre:eval_laguerre""",
    3: "assoc_laguerre:eval_genlaguerre gegenbauer:eval_gegenbauer",
    4: "jacobi:eval_jacobi",
}
"""By the number of arguments: SymPy's name, then SciPy's if it differs, then the place among its results."""


def _counterpart(names: list[str]) -> Counterpart:
    return Counterpart(names[1], int(names[2])) if len(names) == 3 else Counterpart(names[-1])


COUNTERPARTS = {
    (entry.partition(":")[0], count): _counterpart(entry.split(":"))
    for count, entries in _SAME_ARGUMENTS.items()
    for entry in entries.split()
}
"""By SymPy's name and the number of arguments."""


def call(name: str, *args: object) -> Operand:
    return operand(functions.call(name, args, {}))


def floating(x: Operand) -> Operand:
    """An integer array as float64. Any other value as it is."""
    return call("astype", x, FLOAT64) if isinstance(x, Node) and x.dtype.kind in "iu" else x


def folding(name: str) -> Lowering:
    """The function of any number of operands that applies NumPy's `name` from left to right."""
    return lambda *args: functools.reduce(functools.partial(call, name), args)


def _one_over(name: str) -> Lowering:
    return lambda x: binary("/", 1, call(name, x))


def _of_inverse(name: str) -> Lowering:
    return lambda x: call(name, binary("/", 1, x))


def _piecewise(*pieces: tuple[Operand, Operand]) -> Operand:
    result: Operand = math.nan
    for value, condition in reversed(pieces):
        result = value if condition is True else call("where", condition, value, result)
    return floating(result)  # as from SymPy's own code, whose default is NaN


def _incomplete_gamma(name: str) -> Lowering:
    return lambda a, x: binary("*", call("gamma", a), call(f"scipy.special.{name}", a, x))


def _hypergeometric(above: Sequence[Operand], below: Sequence[Operand], x: Operand) -> Operand:
    return call(f"scipy.special.hyp{len(above)}f{len(below)}", *above, *below, x)


_FOLDS = {"Max": "maximum", "Min": "minimum", "And": "logical_and", "Or": "logical_or", "Xor": "logical_xor"}
_RECIPROCALS = {"sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "csch": "sinh", "coth": "tanh"}
_RENAMED = {
    "Sqrt": "sqrt", "Cbrt": "cbrt", "Not": "logical_not", "ITE": "where", "Rem": "fmod",
    "loggamma": "gammaln",
}  # fmt: skip

# Keyed by the name of SymPy's class. Its code-generation classes, such as `log1p`, have NumPy's names.
_READERS: dict[str, Lowering] = {
    **{
        op.sympy or op.name: functools.partial(call, op.name)
        for op in OPERATORS.values()
        if op.kind == "elementwise"
    },
    **{name: functools.partial(call, op) for name, op in _RENAMED.items()},
    **{name: folding(op) for name, op in _FOLDS.items()},
    **{name: _one_over(op) for name, op in _RECIPROCALS.items()},
    **{f"a{name}": _of_inverse(f"arc{op}") for name, op in _RECIPROCALS.items()},
    "UnevaluatedExpr": lambda x: x,
    "frac": lambda x: binary("%", x, 1),
    "fma": lambda x, y, z: binary("+", binary("*", x, y), z),
    "sinc": lambda x: call("where", binary("==", x, 0), 1, binary("/", call("sin", x), x)),
    "log": lambda x, base=None: (
        call("log", x) if base is None else binary("/", call("log", x), call("log", base))
    ),
    "lowergamma": _incomplete_gamma("gammainc"),
    "uppergamma": _incomplete_gamma("gammaincc"),
    "assoc_legendre": lambda n, m, x: call("scipy.special.lpmv", m, n, x),
    "hyper": _hypergeometric,
    "TupleArg": lambda *items: items,
    "ExprCondPair": lambda value, condition: (value, condition),
    "Piecewise": _piecewise,
}
_HYPERGEOMETRIC_ORDERS = ((0, 1), (1, 1), (2, 1))
"""The numbers of upper and lower parameters for which SciPy has a function."""


def is_sympys(item: sympy.Basic) -> bool:
    """Whether SymPy defines its class. A user's class may have the name of any function."""
    return str(type(item).__module__).startswith("sympy.")


def is_known(item: sympy.Basic) -> bool:
    """Whether NumPy or SciPy can compute it from the values of its arguments."""
    name = type(item).__name__
    if name == "hyper":
        return (len(item.ap), len(item.bq)) in _HYPERGEOMETRIC_ORDERS
    return (name in _READERS or (name, len(item.args)) in COUNTERPARTS) and is_sympys(item)


def is_evaluable(item: sympy.Basic) -> bool:
    """Whether it is one of SymPy's functions of numbers, which SymPy can compute an element at a time."""
    is_public = is_sympys(item) and library.is_pure(f"sympy.{type(item).__name__}")
    return is_public and all(isinstance(arg, sympy.Expr) for arg in item.args)


def read(item: sympy.Basic, args: Sequence[Operand]) -> Any:
    """The value of a function that is known or evaluable. For a group of arguments, it is a tuple."""
    name = type(item).__name__
    if name in _READERS:
        return _READERS[name](*args)
    if (counterpart := COUNTERPARTS.get((name, len(args)))) is None:
        return opaque.call(f"sympy.{name}", args, {})
    result = functions.call(f"scipy.special.{counterpart.name}", args, {})
    return result[counterpart.item or 0] if isinstance(result, tuple) else result
