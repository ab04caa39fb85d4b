"""Tells when the code that `sympy.lambdify` prints computes in other types than a program would."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence

import numpy as np
import sympy

from algsimp.ir.node import real_dtype

_WHOLE_NUMBER_FUNCTIONS = (sympy.Mod, sympy.floor, sympy.ceiling, sympy.frac)


class Arithmetic:
    """Tells, for one lambdified function, which calls SymPy's own code must serve."""

    def __init__(
        self,
        expressions: Sequence[sympy.Basic],
        parts: Collection[sympy.Basic],
        symbols: Sequence[sympy.Symbol | None],
    ) -> None:
        """`parts` holds every subexpression, and `symbols` what each value of a call stands for."""
        self._expressions = expressions
        self._parts, self._places = parts, {symbol: k for k, symbol in enumerate(symbols)}
        self.roots = [part for part in parts if _may_be_a_root(part)]
        """The powers that Python makes complex for a negative base, where NumPy gives NaN."""

    @functools.cached_property
    def rounds_to_whole_numbers(self) -> bool:
        return any(isinstance(part, _WHOLE_NUMBER_FUNCTIONS) for part in self._parts)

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
        whole = [isinstance(value, int) for value in values]
        return all(whole) or (any(whole) and self.rounds_to_whole_numbers)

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

    def takes_complex_root(self, *values: object) -> bool:
        """Whether one of the `roots` is of Python numbers alone, and is complex."""
        for places, root in self._root_functions:
            operands = [values[k] for k in places]
            if {int, float}.issuperset(map(type, operands)) and _is_complex(root, operands):
                return True
        return False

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
