"""Nodes into scalar SymPy expressions, each of which describes one element."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import sympy
from sympy.logic.boolalg import Boolean

from algsimp.ir.formulas import evaluate_formula
from algsimp.ir.node import Array, Node, count_uses, walk
from algsimp.ir.notation import entry_text
from algsimp.ir.operators import OPERATORS, Operator
from algsimp.ir.ops.opaque import bind_arguments
from algsimp.read.numpy import functions
from algsimp.read.sympy.functions import COUNTERPARTS
from algsimp.write.sympy.numbers import Numbers

Form = Callable[..., sympy.Basic]


def _exp(x: sympy.Basic) -> sympy.Basic:
    """The exponential, with `exp(y*log(b))` written back as `b**y`, which SymPy defines to be the same."""
    logarithms = [factor for factor in x.args if isinstance(factor, sympy.log)] if x.is_Mul else []
    return logarithms[0].args[0] ** (x / logarithms[0]) if len(logarithms) == 1 else sympy.exp(x)


_SYNTAX: dict[str, Form] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "power": operator.pow,
    "exp": _exp,
    "where": lambda test, x, y: sympy.Piecewise((x, test), (y, True)),
    "gammaln": lambda x: sympy.loggamma(x) if x.is_positive else _defined(OPERATORS["gammaln"], [x]),
}
"""The operators that SymPy does not write as one function of the same operands."""
_LOGIC: dict[str, Form] = {
    "bitwise_and": sympy.And,
    "bitwise_or": sympy.Or,
    "bitwise_xor": sympy.Xor,
    "invert": sympy.Not,
    "where": sympy.ITE,
    "equal": sympy.Equivalent,
    "not_equal": sympy.Xor,
}
_CHAINS = {"add": sympy.Add, "subtract": sympy.Add, "multiply": sympy.Mul}
_SYMPY_NAMES = {(f"scipy.special.{x.name}", x.item, count): name for (name, count), x in COUNTERPARTS.items()}
_SCIPY_FORMS: dict[str, Form] = {
    "scipy.special.gammainc": lambda a, x: sympy.lowergamma(a, x) / sympy.gamma(a),
    "scipy.special.gammaincc": lambda a, x: sympy.uppergamma(a, x) / sympy.gamma(a),
    "scipy.special.lpmv": lambda m, n, x: sympy.assoc_legendre(n, m, x),
    "scipy.special.hyp0f1": lambda b, x: sympy.hyper((), (b,), x),
    "scipy.special.hyp1f1": lambda a, b, x: sympy.hyper((a,), (b,), x),
    "scipy.special.hyp2f1": lambda a, b, c, x: sympy.hyper((a, b), (c,), x),
    "scipy.special.digamma": sympy.digamma,
    **{
        f"scipy.special.{letter}{n}": functools.partial(getattr(sympy, f"bessel{letter}"), n)
        for letter in "jyik"
        for n in (0, 1)
    },
}


class ScalarWriter:
    """Writes scalar expressions. What SymPy lacks, such as a reduction, becomes an undefined function.

    Args:
        symbols: What stands for each input; by default a symbol with no assumptions.
        forms: Functions to write for some operators, in place of the usual ones.
    """

    def __init__(
        self, symbols: Mapping[str, sympy.Basic], numbers: Numbers, forms: Mapping[str, Form] | None = None
    ) -> None:
        self.symbols, self.numbers, self._forms = symbols, numbers, forms or {}

    def write(self, nodes: Sequence[Node]) -> list[sympy.Basic]:
        order = walk(nodes)
        uses = count_uses(order, nodes)
        pointwise = all(map(is_pointwise, order))
        values: dict[Node, sympy.Basic] = {}
        # SymPy takes quadratic time to build a long sum a term at a time.
        chains: dict[Node, list[sympy.Basic]] = {}

        def value(node: Node) -> sympy.Basic:
            if node not in values:
                values[node] = _CHAINS[node.op](*chains[node])
            return values[node]

        def links(node: Node, parent: Node) -> list[sympy.Basic]:
            continues = uses[node] == 1 and _CHAINS.get(node.op) is _CHAINS[parent.op]
            return chains.pop(node) if continues else [value(node)]

        for node in order:
            if node.op in _CHAINS:
                left = links(node.args[0], node)
                right = [-value(node.args[1])] if node.op == "subtract" else links(node.args[1], node)
                shorter, chains[node] = sorted((left, right), key=len)
                chains[node] += shorter
            elif pointwise and node.operator.broadcasts:
                values[node] = value(node.args[0])
            else:
                values[node] = self.applied(node, list(map(value, node.args)))
        return list(map(value, nodes))

    def applied(self, node: Node, operands: list[sympy.Basic]) -> sympy.Basic:
        """One node, from the expressions of its operands."""
        if node.op == "input":
            return self.symbols[node.name] if node.name in self.symbols else sympy.Symbol(node.name)
        if node.op == "constant":
            return self._constant(node.value)
        if node.op == "astype":
            return _cast(operands[0], node.args[0].dtype.kind, node.dtype.kind)
        if node.op == "getitem" and isinstance(operands[0], sympy.IndexedBase):
            if all(isinstance(k, int) for k in node.attr("index")):
                return operands[0][node.attr("index")]
        elif node.args[-1].dtype.kind == "b" and node.op != "keep":
            if node.op in _LOGIC:
                return _LOGIC[node.op](*operands)
            operands = [
                _cast(x, arg.dtype.kind, "i") if arg.dtype.kind == "b" else x
                for x, arg in zip(operands, node.args, strict=True)
            ]
        if node.op == "power" and operands[1].is_Float and (8 * float(operands[1])).is_integer():
            operands[1] = sympy.Rational(operands[1])
        if node.args[0].dtype.kind == "c" and (node.operator.complex_only or node.op == "absolute"):
            # SymPy would expand these over symbols that it does not know to be real.
            return getattr(sympy, node.operator.sympy)(*operands, evaluate=False)
        if node.operator.is_call:
            return _opaque(node, operands)
        if node.operator.kind == "elementwise" and (form := self._forms.get(node.op) or _form(node.operator)):
            value = form(*operands)
            is_number = node.dtype.kind == "b" and not isinstance(value, Boolean)  # `abs` of a bool, say
            return sympy.Ne(value, 0) if is_number else value
        if node.op == "getitem":
            return _undefined(
                node, node.op, operands, {"index": f"[{', '.join(map(entry_text, node.attr('index')))}]"}
            )
        return _undefined(node, node.op, operands, {key: x for key, x in node.attrs if x is not False})

    def _constant(self, value: Array) -> sympy.Basic:
        if value.ndim:
            return sympy.Function("array")(*[self._constant(np.asarray(item)) for item in value])
        return self.numbers.write(value.flat[0])


def to_sympy(
    nodes: Sequence[Node], symbols: Mapping[str, sympy.Basic] | None = None, *, rational: bool = False
) -> list[sympy.Basic]:
    """An expression for each node. With `rational`, every float is the fraction that its digits spell."""
    return ScalarWriter(symbols or {}, Numbers(as_spelled=rational)).write(nodes)


def _form(record: Operator) -> Form | None:
    if record.name in _SYNTAX or record.sympy:
        return _SYNTAX.get(record.name) or getattr(sympy, record.sympy)
    return (lambda *operands: _defined(record, operands)) if record.definition else None


def _defined(record: Operator, operands: Sequence[sympy.Basic]) -> sympy.Basic:
    def apply(op: str, values: list[sympy.Basic]) -> sympy.Basic:
        form = _form(OPERATORS[op])
        assert form is not None
        return form(*values)

    return evaluate_formula(record.definition, operands, apply, _number)


def _number(text: str) -> sympy.Basic:
    return {"pi": sympy.pi, "inf": sympy.oo}.get(text) or sympy.Rational(text)


def _opaque(node: Node, operands: list[sympy.Basic]) -> sympy.Basic:
    path, item = node.attr("function"), node.attr("item")
    args, keywords = bind_arguments(node.attr("arguments"), operands)
    module, _, name = path.rpartition(".")
    counterpart = name if module == "sympy" else _SYMPY_NAMES.get((path, item, len(args)))
    if not keywords and (counterpart or path in _SCIPY_FORMS):
        form = getattr(sympy, counterpart) if counterpart else _SCIPY_FORMS[path]
        return form(*map(sympy.sympify, args))
    named = [sympy.Function(key)(_argument(value)) for key, value in keywords.items()]
    label = name if functions.find(name) == path else path
    return _undefined(node, label, [*map(_argument, args), *named], {} if item is None else {"item": item})


def _argument(value: object) -> sympy.Basic:
    """An opaque call's argument. Strings and the like become symbols, and are never parsed."""
    if isinstance(value, list | tuple):
        return sympy.Function(type(value).__name__)(*map(_argument, value))
    is_number = type(value) in (int, float, complex)
    return sympy.sympify(value) if is_number or isinstance(value, sympy.Basic) else sympy.Symbol(repr(value))


def _undefined(
    node: Node, name: str, operands: Sequence[sympy.Basic], attributes: Mapping[str, object]
) -> sympy.Basic:
    unknown = sympy.Function(name)(*operands, *[sympy.Symbol(f"{key}={x}") for key, x in attributes.items()])
    return sympy.Ne(unknown, 0) if node.dtype.kind == "b" else unknown


def _cast(x: sympy.Basic, source: str, target: str) -> sympy.Basic:
    if source == "b":
        return sympy.Piecewise((1, x), (0, True))
    if target == "b":
        return sympy.Ne(x, 0)
    x = sympy.re(x) if source == "c" and target != "c" else x
    return _defined(OPERATORS["trunc"], [x]) if source in "fc" and target in "iu" else x


def is_pointwise(node: Node) -> bool:
    """Whether each element of the node comes from the same element of its operands."""
    if node.operator.kind in ("leaf", "elementwise") or node.operator.broadcasts:
        return True
    return str(node.attr("function")).startswith("sympy.")
