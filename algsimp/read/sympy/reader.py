"""SymPy expressions into the IR."""

from __future__ import annotations

import contextlib
import functools
import keyword
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import sympy

from algsimp.ir import build
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import FLOAT64, Node
from algsimp.ir.operators import OPERATORS
from algsimp.ir.program import Program, Spec
from algsimp.read.inputs import as_specs, declare
from algsimp.read.numpy import functions, operands
from algsimp.read.numpy.operands import binary

_LONGEST_ORDERED_SUM = 64


def _call(name: str, *args: Any) -> Any:
    return functions.call(name, args, {})


def _folding(name: str) -> Callable[..., Any]:
    return lambda *args: functools.reduce(functools.partial(_call, name), args)


def _one_over(name: str) -> Callable[[Any], Any]:
    return lambda x: binary("/", 1, _call(name, x))


def _of_inverse(name: str) -> Callable[[Any], Any]:
    return lambda x: _call(name, binary("/", 1, x))


def _piecewise(*pieces: tuple[Any, Any]) -> Any:
    result = math.nan
    for value, condition in reversed(pieces):
        result = value if condition is True else _call("where", condition, value, result)
    return _floating(result)  # as from SymPy's own code, whose default is NaN


# Keyed by the name of SymPy's class. Its code-generation classes, such as `log1p`, have NumPy's names.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        op.sympy or op.name: functools.partial(_call, op.name)
        for op in OPERATORS.values()
        if op.kind == "elementwise"
    },
    **{
        name: _folding(op)
        for name, op in {
            "Max": "maximum",
            "Min": "minimum",
            "And": "logical_and",
            "Or": "logical_or",
            "Xor": "logical_xor",
        }.items()
    },
    **{
        name: _one_over(op)
        for name, op in {
            "sec": "cos",
            "csc": "sin",
            "cot": "tan",
            "sech": "cosh",
            "csch": "sinh",
            "coth": "tanh",
        }.items()
    },
    **{
        name: _of_inverse(op)
        for name, op in {
            "asec": "arccos",
            "acsc": "arcsin",
            "acot": "arctan",
            "asech": "arccosh",
            "acsch": "arcsinh",
            "acoth": "arctanh",
        }.items()
    },
    **dict.fromkeys(("re", "conjugate", "UnevaluatedExpr"), lambda x: x),
    "im": functools.partial(_call, "zeros_like"),
    "Sqrt": functools.partial(_call, "sqrt"),
    "Cbrt": functools.partial(_call, "cbrt"),
    "Not": functools.partial(_call, "logical_not"),
    "ITE": functools.partial(_call, "where"),
    "frac": lambda x: binary("%", x, 1),
    "sinc": lambda x: _call("where", binary("==", x, 0), 1, binary("/", _call("sin", x), x)),
    "log": lambda x, base=None: (
        _call("log", x) if base is None else binary("/", _call("log", x), _call("log", base))
    ),
    "ExprCondPair": lambda value, condition: (value, condition),
    "Piecewise": _piecewise,
}


def entries(source: Any) -> tuple[list[Any], tuple[int, ...] | None]:
    """The scalar expressions in an expression, a list or a matrix, and the matrix's shape."""
    if isinstance(source, sympy.MatrixBase | sympy.NDimArray):
        return list(sympy.flatten(source.tolist())), tuple(map(int, source.shape))
    items = list(source) if isinstance(source, list | tuple | sympy.Tuple) else [source]
    is_scalar = [
        isinstance(x, sympy.Basic | int | float) and not isinstance(x, sympy.MatrixBase) for x in items
    ]
    if not all(is_scalar):
        raise AlgsimpError("expected one SymPy expression, one matrix, or a flat list of expressions")
    return [x.as_expr() if isinstance(x, sympy.Poly) else sympy.sympify(x) for x in items], None


def named_symbols(source: Any) -> dict[str, sympy.Symbol]:
    """Each symbol under the name of its input: its own, made into a Python name if need be."""
    symbols = [item for item in _bottom_up(entries(source)[0]) if isinstance(item, sympy.Symbol)]
    named: dict[str, sympy.Symbol] = {}
    for symbol in sorted(symbols, key=lambda x: (x.is_Dummy, python_name(x.name) != x.name, x.sort_key())):
        name = python_name(symbol.name)
        if name in named and named[name].name == symbol.name and not symbol.is_Dummy:
            raise AlgsimpError(f"two symbols are named {symbol}, with different assumptions")
        while name in named:
            name += "_"
        named[name] = symbol
    return dict(sorted(named.items()))


def python_name(name: str) -> str:
    name = unicodedata.normalize("NFKC", re.sub(r"[\\{}]", "", name))
    name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in name)
    return f"{name}_" if keyword.iskeyword(name) else name if name.isidentifier() else f"_{name}"


def read_sympy(
    source: Any, inputs: Mapping[Any, Any] | None = None, constants: Mapping[Any, Any] | None = None
) -> Program:
    """The inputs are the declared ones, then the others by name. A matrix gives a tuple of its entries."""
    expressions, matrix_shape = entries(source)
    symbols = named_symbols(expressions)
    names = {symbol: name for name, symbol in symbols.items()}

    def by_name(given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {names.get(key) or python_name(str(key)): value for key, value in given.items()}

    specs = as_specs(by_name(inputs))
    constants = by_name(constants)
    for name, symbol in symbols.items():
        if name not in (constants or ()):
            specs[name] = _with_assumptions(specs.get(name, Spec()), symbol)
    specs, known = declare(specs, constants)
    values: dict[Any, Any] = {}
    for item in _bottom_up(expressions):
        values[item] = known[names[item]] if item in names else _convert(item, values)
    results = [values[item] for item in expressions]
    if matrix_shape is not None and results:
        dtype = build.common_dtype(results)
        results = [build.cast(result, dtype) for result in results]
    outputs = operands.outputs(results)[0]
    return Program(specs, outputs, matrix_shape is not None or isinstance(source, list | tuple | sympy.Tuple))


def _with_assumptions(spec: Spec, symbol: sympy.Symbol) -> Spec:
    if spec.range or not (symbol.is_nonnegative or symbol.is_nonpositive):
        return spec
    least = float(np.finfo(spec.dtype).smallest_subnormal) if spec.dtype.kind == "f" else 1.0
    low = least if symbol.is_positive else 0.0 if symbol.is_nonnegative else None
    high = -least if symbol.is_negative else 0.0 if symbol.is_nonpositive else None
    return Spec(spec.shape, spec.dtype, (low, high))


def _bottom_up(expressions: Iterable[Any]) -> list[Any]:
    """Each distinct subexpression once, after its parts."""
    done: dict[Any, None] = {}
    stack = [(item, False) for item in expressions]
    while stack:
        item, ready = stack.pop()
        if ready:
            done[item] = None
        elif item not in done:
            if not _is_supported(item):
                raise AlgsimpError(f"SymPy's {type(item).__name__} is not supported, in {str(item)[:80]}")
            stack.append((item, True))
            stack += [] if _is_closed_form(item) else [(part, False) for part in item.args]
    return list(done)


def _is_supported(item: Any) -> bool:
    if isinstance(item, sympy.core.function.AppliedUndef) or getattr(item, "is_Matrix", False):
        return False
    arithmetic = (sympy.Symbol, sympy.Add, sympy.Mul, sympy.Pow, sympy.logic.boolalg.BooleanAtom)
    return isinstance(item, arithmetic) or type(item).__name__ in _FUNCTIONS or _is_closed_form(item)


def _is_closed_form(item: Any) -> bool:
    """A number that only SymPy can work out, such as `pi` or `gamma(1/3)`."""
    arithmetic = isinstance(item, sympy.Add | sympy.Mul | sympy.Pow) or type(item).__name__ in _FUNCTIONS
    return not arithmetic and bool(getattr(item, "is_number", False))


def _convert(item: Any, values: Mapping[Any, Any]) -> Any:
    if isinstance(item, sympy.logic.boolalg.BooleanAtom):
        return bool(item)
    if _is_closed_form(item) or (all(type(values[x]) in (int, float) for x in item.args) and item.is_number):
        return _number(item)
    if item.is_Add:
        return _sum(item, values)
    if item.is_Mul or item.is_Pow:
        return _product(item, values)
    return _FUNCTIONS[type(item).__name__](*[values[part] for part in item.args])


def _number(item: Any) -> int | float:
    """A Python number, so that `sqrt(2)*x` keeps the dtype of `x`."""
    try:
        return int(item) if item.is_Integer and abs(item.p) < 2**63 else float(item.evalf(30))
    except TypeError:
        raise AlgsimpError(f"{item} is not a real number, and only real ones are supported") from None


def _sum(item: Any, values: Mapping[Any, Any]) -> Any:
    """Terms are added in the order that SymPy prints them, and a negative one is subtracted."""
    terms = item.args
    if 2 < len(terms) <= _LONGEST_ORDERED_SUM:
        with contextlib.suppress(RecursionError):
            terms = item.as_ordered_terms()
    negative = list(map(_leads_with_minus, terms))
    first = negative.index(False) if len(terms) == 2 and False in negative else 0
    total = values[terms[first]]
    for k, term in enumerate(terms):
        if k != first and negative[k]:
            total = binary("-", total, _product(term, values, sign=-1))
        elif k != first:
            total = binary("+", total, values[term])
    return total


def _leads_with_minus(term: Any) -> bool:
    lead = term.args[0] if term.is_Mul else term
    return bool(lead.is_Number and lead.is_extended_negative)


def _product(item: Any, values: Mapping[Any, Any], sign: int = 1) -> Any:
    """`sign*item` as one fraction."""
    if type(values.get(item)) in (int, float):
        return sign * values[item]
    above, below = [], []
    for k, factor in enumerate(item.args if item.is_Mul else [item]):
        if factor.is_Rational and max(abs(factor.p), factor.q) < 2**24:
            above.append(factor.p * (sign if k == 0 else 1))
            below.append(factor.q)
        elif factor.is_Number:
            above.append(values[factor] * (sign if k == 0 else 1))
        elif not factor.is_Pow or (factor is not item and type(values[factor]) is float):
            above.append(values[factor])
        elif factor.exp.is_Number and factor.exp.is_negative:
            below.append(_power(_floating(values[factor.base]), -values[factor.exp]))
        else:
            above.append(_power(values[factor.base], values[factor.exp]))
    negated = above[:1] == [-1] and type(above[0]) is int and len(above) > 1
    top, bottom = (_multiplied(factors) for factors in (above[negated:], below))
    top = operands.unary("-", top) if negated else top
    return top if type(bottom) is int and bottom == 1 else binary("/", top, bottom)


def _multiplied(factors: list[Any]) -> Any:
    needed = [factor for factor in factors if not (type(factor) is int and factor == 1)]
    return functools.reduce(functools.partial(binary, "*"), needed or [1])


def _floating(x: Any) -> Any:
    return _call("astype", x, FLOAT64) if isinstance(x, Node) and x.dtype.kind in "iu" else x


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float) and exponent in (1, 0.5):
        return base if exponent == 1 else _call("sqrt", base)
    return binary("**", base, exponent)
