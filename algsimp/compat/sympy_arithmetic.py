"""Tells when the code that `sympy.lambdify` prints computes in other types than a program would."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import sympy

from algsimp.ir.node import real_dtype

_WHOLE_NUMBER_FUNCTIONS = (sympy.Mod, sympy.floor, sympy.ceiling, sympy.frac)
_KEEP_INTEGERS = (sympy.Add, sympy.Abs, sympy.Max, sympy.Min, sympy.sign, sympy.Sum, sympy.Product)
"""Of integers, they give an integer no larger than the sum of their parts. A `Sum` has one, written out."""
_EXACT_BITS = 53
"""A float64 holds every integer of this many bits."""
_BITS_TRIED = (53, 48, 24, 16, 10, 6, 3)
"""The sizes of integer argument that suit no arithmetic, sums, products, and polynomials of rising degree."""


class Arithmetic:
    """Tells, for one lambdified function, which calls SymPy's own code must serve."""

    def __init__(
        self,
        expressions: Sequence[sympy.Basic],
        parts: Mapping[sympy.Basic, Sequence[sympy.Basic]],
        symbols: Sequence[sympy.Symbol | None],
    ) -> None:
        """`symbols` holds what each value of a call stands for.

        `parts` maps every subexpression to those that it is computed from, which come before it.
        """
        self._expressions = expressions
        self._parts, self._places = parts, {symbol: k for k, symbol in enumerate(symbols)}
        self.roots = [part for part in parts if _may_be_a_root(part)]
        """The powers that Python makes complex for a negative base, where NumPy gives NaN."""

    @functools.cached_property
    def largest_integer(self) -> int:
        """The largest Python integer that may be taken as a float beside floats. Negative if none may."""
        if any(isinstance(part, _WHOLE_NUMBER_FUNCTIONS) for part in self._parts):
            return -1
        return next((1 << bits for bits in _BITS_TRIED if self._stays_exact(bits)), -1)

    def _stays_exact(self, bits: int) -> bool:
        """Whether floats hold every sum that Python would compute exactly from integers of this many bits."""
        sizes: dict[sympy.Basic, float] = {}  # the bits of each part that may be an integer
        for part, operands in self._parts.items():
            own = [sizes[operand] for operand in operands if operand in sizes]
            are_integers = len(own) == len(operands)
            if part.is_Symbol or part.is_Integer:
                sizes[part] = bits if part.is_Symbol else math.log2(abs(int(part)) or 1)
            elif part.is_Mul:
                sizes |= {part: sum(own)} if are_integers else {}
            elif own:
                size = math.log2(sum(2 ** min(x, 2 * _EXACT_BITS) for x in own))
                if size > _EXACT_BITS:
                    return False
                if are_integers and part.is_Pow and not (part.exp.is_Integer and part.exp < 0):
                    sizes[part] = own[0] * 2 ** own[1]
                elif are_integers and isinstance(part, _KEEP_INTEGERS):
                    sizes[part] = size
        return True

    def differs_on_numbers(self, *values: object) -> bool:
        """Whether the Python numbers among the values have exact sums that floats lack, or a complex root."""
        if any(type(x) is int and abs(x) > self.largest_integer for x in values):
            return True
        for places, root in self._root_functions:
            operands = [values[k] for k in places]
            if {int, float}.issuperset(map(type, operands)) and _is_complex(root, operands):
                return True
        return False

    def differs_on(self, values: Sequence[object]) -> bool:
        """Whether the values are of types on which the two may differ.

        Integers and bools stay exact or wrap around, a constant may widen a short float, and a negative power
        of a complex zero is NaN where a quotient is infinite.
        """
        dtypes = {x.dtype for x in values if isinstance(x, np.ndarray | np.generic)}
        if any(dtype.kind in "biu" for dtype in dtypes) or bool in map(type, values):
            return True
        if any(dtype.kind == "c" for dtype in dtypes) and self._has_lone_reciprocal:
            return True
        if any(real_dtype(dtype).itemsize < 8 for dtype in dtypes) and self._has_numpy_constant:
            return True
        return all(isinstance(value, int) for value in values)

    @functools.cached_property
    def _has_numpy_constant(self) -> bool:
        """Whether some number, such as `sqrt(2)` or `log(3)`, is printed as a call, which gives a float64."""
        calls = (part for part in self._parts if part.is_Function or _is_square_root(part))
        return any(call.is_number for call in calls)

    @functools.cached_property
    def _has_lone_reciprocal(self) -> bool:
        """Whether some negative power is printed as one. In a product it is printed as a division."""
        operands = [arg for part in self._parts if not part.is_Mul for arg in part.args]
        return any(x.is_Pow and x.exp.is_negative for x in (*self._expressions, *operands))

    @functools.cached_property
    def _root_functions(self) -> list[tuple[list[int], Callable[..., object]]]:
        return [
            ([self._places[x] for x in symbols], _on_demand(symbols, root))
            for root in self.roots
            if (symbols := list(root.free_symbols))
        ]


def _on_demand(symbols: list[sympy.Symbol], expression: sympy.Basic) -> Callable[..., object]:
    """SymPy's function for the expression, which is only made if it is called."""
    made = functools.cache(lambda: sympy.lambdify(symbols, expression, cse=True, docstring_limit=0))
    return lambda *operands: made()(*operands)


def _is_complex(root: Callable[..., object], operands: Sequence[object]) -> bool:
    try:
        return type(root(*operands)) is complex
    except ArithmeticError:  # SymPy's function would raise, so any value will do
        return False


def _is_square_root(part: sympy.Basic) -> bool:
    return bool(part.is_Pow and part.exp.is_Rational and (abs(part.exp.p), part.exp.q) == (1, 2))


def _may_be_a_root(part: sympy.Basic) -> bool:
    if not part.is_Pow or part.exp.is_Integer or _is_square_root(part):
        return False
    return not (part.base.is_Number and part.base > 0)
