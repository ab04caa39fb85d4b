"""The distinct subexpressions of some SymPy expressions, and which of them are inputs."""

from __future__ import annotations

import collections
import functools
import keyword
import numbers
import re
import unicodedata
from collections.abc import Mapping

import sympy
from sympy.concrete.expr_with_intlimits import ExprWithIntLimits
from sympy.core.function import Application, AppliedUndef
from sympy.logic.boolalg import BooleanFunction
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction

from algsimp.ir.errors import AlgsimpError
from algsimp.read.inputs import Named
from algsimp.read.sympy import functions, matrices
from algsimp.read.sympy.structure import flattened

MOST_TERMS = 100_000
"""The most terms of all the `Sum`s and `Product`s in one program, which are written out."""
_NAMED = (sympy.Symbol, sympy.MatrixSymbol, sympy.IndexedBase)
_ARITHMETIC = (sympy.Add, sympy.Mul, sympy.Pow)
_HINTS = {"Order": "call .removeO() first", "Quantity": "put a symbol in place of each unit"}


class Graph:
    """The subexpressions in dependency order: `parts` maps each to those that it is computed from."""

    def __init__(self, source: object, constants: Named | None = None) -> None:
        """The integers among `constants` may be the limits of a sum."""
        self.expressions, self.packing = flattened(source)
        self.parts: dict[sympy.Basic, tuple[sympy.Basic, ...]] = {}
        self.rewritten: set[sympy.Basic] = set()
        """The subexpressions that were replaced by an equal one, which is their only part."""
        self.unknowns: list[sympy.Basic] = []
        """Symbols, and undefined functions such as `q(t)` with their derivatives."""
        given = constants if isinstance(constants, Mapping) else {}
        self._whole_numbers = {str(key): x for key, x in given.items() if isinstance(x, numbers.Integral)}
        self._terms = 0
        self._aliases: dict[sympy.Basic, sympy.Basic] = {}
        pending: dict[sympy.Basic, tuple[sympy.Basic, ...]] = {}
        stack = self.expressions[::-1]
        while stack:
            if (item := stack[-1]) in self.parts:
                stack.pop()
            elif item in pending:
                self.parts[stack.pop()] = pending.pop(item)
            else:
                pending[item] = self._parts_of(item)
                stack += pending[item]

    def _parts_of(self, item: sympy.Basic) -> tuple[sympy.Basic, ...]:
        if item.is_Number:
            return ()
        if type(item) in _ARITHMETIC:
            return tuple(item.args)
        if item in self._aliases:
            self.rewritten.add(item)
            return (self._aliases[item],)
        if _is_unknown(item):
            self.unknowns.append(item)
            return ()
        if matrices.is_matrix_operation(item):
            return matrices.operands_of(item)
        if item.is_Add or item.is_Mul or item.is_Pow or functions.is_known(item):
            return tuple(item.args)
        if isinstance(item, sympy.logic.boolalg.BooleanAtom):
            return ()
        if (equal := self._rewrite(item)) is not None and equal != item:
            self.rewritten.add(item)
            return (equal,)
        if getattr(item, "is_number", False):  # only SymPy can work it out, as for `pi`
            return ()
        if functions.is_evaluable(item):
            return tuple(item.args)
        kind = type(item).__name__
        hint = _HINTS.get(kind, "call .doit() first" if hasattr(item, "bound_symbols") else "")
        raise AlgsimpError(f"SymPy's {kind} is not supported, in {str(item)[:80]}{hint and '; '}{hint}")

    def _rewrite(self, item: sympy.Basic) -> sympy.Basic:
        if isinstance(item, ExprWithIntLimits):
            return self._written_out(item)
        if isinstance(item, sympy.Derivative | sympy.Subs):
            return item.doit()
        if isinstance(item, ElementwiseApplyFunction):
            # Scalar functions are read elementwise, so a symbol that equals the matrix can be their argument.
            self._aliases[element := sympy.Dummy()] = item.expr
            return item.function(element)
        if isinstance(item, sympy.Ynm):  # it is complex
            return item.expand(func=True)
        if isinstance(item, BooleanFunction):
            return item.to_nnf()
        return item.rewrite(sympy.Piecewise) if isinstance(item, functions.PIECEWISE) else None

    def _written_out(self, item: sympy.Basic) -> sympy.Basic:
        """A `Sum` or a `Product` over its outermost index, if the limits are whole numbers."""
        *inner, (index, *ends) = item.limits
        known = {x: self._whole_numbers.get(str(x), x) for end in ends for x in end.free_symbols}
        first, last = (end.subs(known) for end in ends)
        if not (first.is_Integer and last.is_Integer):
            return None
        body = type(item)(item.function, *inner) if inner else item.function
        backwards = last < first - 1  # SymPy takes this for minus the sum over the numbers in between
        first, last = (last + 1, first - 1) if backwards else (first, last)
        self._terms += int(last - first) + 1
        if self._terms > MOST_TERMS:
            if item.is_number:
                return None
            raise AlgsimpError(f"sums and products may have {MOST_TERMS:,} terms in all, in {str(item)[:80]}")
        rebinds = body.has(ExprWithIntLimits, sympy.Derivative, sympy.Subs, sympy.Integral)
        terms = [(body.subs if rebinds else body.xreplace)({index: k}) for k in sympy.Range(first, last + 1)]
        if isinstance(item, sympy.Sum):
            return -sympy.Add(*terms) if backwards else sympy.Add(*terms)
        return 1 / sympy.Mul(*terms) if backwards else sympy.Mul(*terms)

    @functools.cached_property
    def inputs(self) -> dict[str, sympy.Basic]:
        """Each unknown under the name of its input: its own, made into a Python name if need be."""
        calls = {_underived(x) for x in self.unknowns if not isinstance(x, _NAMED)}
        uses = collections.Counter(type(call) for call in calls)
        labels = {x: x.name if isinstance(x, _NAMED) else _label(x, uses) for x in self.unknowns}

        def precedence(x: sympy.Basic) -> tuple[bool, bool, str, int]:
            is_own = isinstance(x, _NAMED) and not x.is_Dummy
            return not is_own, python_name(labels[x]) != labels[x], labels[x], getattr(x, "dummy_index", 0)

        named: dict[str, sympy.Basic] = {}
        for unknown in sorted(labels, key=precedence):
            name = python_name(labels[unknown])
            if not precedence(unknown)[0] and name in named and labels[named[name]] == labels[unknown]:
                raise AlgsimpError(f"two symbols are named {unknown}, with different assumptions")
            while name in named:
                name += "_"
            named[name] = unknown
        return dict(sorted(named.items()))


def _is_unknown(item: sympy.Basic) -> bool:
    if isinstance(item, _NAMED):
        return True
    call = _underived(item)
    return isinstance(call, AppliedUndef) or (isinstance(call, Application) and not functions.is_sympys(call))


def _underived(item: sympy.Basic) -> sympy.Basic:
    return item.expr if isinstance(item, sympy.Derivative) else item


def _label(item: sympy.Basic, uses: Mapping[type, int]) -> str:
    """`q` for `q(t)`, and `q_tt` for its second derivative. Beside `f(y)`, `f(x)` is `f_of_x`."""
    call = _underived(item)
    label = type(call).__name__
    if uses[type(call)] > 1:
        label += "_of_" + "_".join(str(arg).replace(" ", "") for arg in call.args)
    return label if call is item else f"{label}_{''.join(map(str, item.variables))}"


def python_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        name = unicodedata.normalize("NFKC", re.sub(r"[\\{}]", "", name))
        name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in name)
    return f"{name}_" if keyword.iskeyword(name) else name if name.isidentifier() else f"_{name}"
