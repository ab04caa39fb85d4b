"""A second opinion, in arbitrary precision, on the elements that the judge refuses against long double."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable

import mpmath
import numpy as np

from algsimp.analysis.sums import SUMS
from algsimp.ir.interpret import compute, evaluate_nodes
from algsimp.ir.node import Array, Node
from algsimp.research.experiments.accuracy import MP, precisely
from algsimp.testing.rounding import SLACK, ProgramRounding

_BITS = 1500
"""Enough that no ordinary value is absorbed in a sum of products of a few others."""
_NOISE = MP.ldexp(1, 100 - _BITS)
"""A difference so far below its terms is mpmath's own rounding of zero."""
_LARGEST_OPERAND = 1100
"""A binary exponent. A function of a larger number can take mpmath for ever, so it is given infinity."""

Number = mpmath.mpf | mpmath.mpc


class Met(enum.Flag):
    """What happened on the way to a true value."""

    NOTHING = 0
    OVERFLOW = enum.auto()
    """A value was too large for its dtype, while NumPy's was finite through its rounding errors."""
    ABSORPTION = enum.auto()
    """An operand was lost entirely, even at this precision."""
    LOST = enum.auto()
    """After that, a value was not finite. So there is no reference."""


Pending = Callable[[], tuple[Number, Met]]
"""Computes one element's true value."""


class Truth:
    """The true values of a program, computed on demand. Steps and opaque calls keep NumPy's values."""

    def __init__(self, rounding: ProgramRounding) -> None:
        self._rounding = rounding

    def explains(self, output: int, have: Array, doubted: Array, *, may_overflow: bool) -> Array:
        """The `doubted` elements that are within the contract's bound of the truth, by NumPy's own error.

        With `may_overflow`, also those that are not finite where a true value overflows on the way.
        """
        right, info = np.zeros(have.shape, bool), np.finfo(have.dtype)
        wanted = self._rounding.wanted[output]
        with MP.workprec(_BITS):
            for at in map(tuple, np.argwhere(doubted & np.isfinite(wanted))):
                truth, met = self._element(output, at)
                if Met.LOST in met:
                    right[at] = may_overflow or np.isfinite(have[at])
                elif not np.isfinite(have[at]):
                    right[at] = may_overflow and Met.OVERFLOW in met
                elif MP.isfinite(truth):
                    rounding = abs(_number(wanted[at]) - truth) + float(info.eps) * abs(truth)
                    right[at] = abs(_number(have[at]) - truth) <= SLACK * rounding
                if not right[at]:
                    break  # one wrong element is a fault
        return right

    def is_undefined(self, output: int, doubted: Array) -> Array:
        """The `doubted` elements that have no finite value over the reals."""
        undefined = np.zeros(doubted.shape, bool)
        with MP.workprec(_BITS):
            for at in map(tuple, np.argwhere(doubted)):
                undefined[at] = not MP.isfinite(self._element(output, at)[0])
        return undefined

    def _element(self, output: int, at: tuple[int, ...]) -> tuple[Number, Met]:
        pending = self._pending[self._rounding.program.outputs[output]]
        return np.broadcast_to(pending, self._rounding.wanted[output].shape)[at]()

    @functools.cached_property
    def _pending(self) -> dict[Node, Array]:
        return evaluate_nodes(self._rounding.program.outputs, self._elements, keep=True)

    def _elements(self, node: Node, operands: list[Array]) -> Array:
        """An array of the node's `Pending` elements."""
        written, record = self._rounding.as_written[node], node.operator
        is_arithmetic = node.dtype.kind in "fc" and any(arg.dtype.kind in "fc" for arg in node.args)
        if not is_arithmetic or record.step or record.is_call or record.kind == "opaque":
            return _each(lambda x: lambda: (_number(x), Met.NOTHING), written)
        if node.op == "where":
            return np.where(self._rounding.as_written[node.args[0]], *operands[1:])
        if record.kind == "layout":
            return np.asarray(compute(node, operands, self._rounding.extents), object)
        if record.kind == "elementwise":
            return _each(lambda *args: functools.cache(lambda: _applied(node, *args)), written, *operands)
        whole = functools.cache(lambda: _combined(node, operands))
        places = np.arange(written.size).reshape(written.shape)
        return _each(lambda k: lambda: (whole()[0].flat[k], whole()[1]), places)


def _applied(node: Node, written: complex, *operands: Pending) -> tuple[Number, Met]:
    """One element of an elementwise operation. It is NaN where mpmath has no value of the node's kind."""
    numbers, before = zip(*[operand() for operand in operands], strict=True)
    met = functools.reduce(operator.or_, before)
    if node.operator.rounds and node.operator.overflows:
        numbers = tuple(x * MP.inf if MP.isfinite(x) and MP.mag(x) > _LARGEST_OPERAND else x for x in numbers)
    try:
        value = MP.convert(numbers[0] if node.op == "astype" else precisely(node.op, list(numbers)))
    except (ArithmeticError, TypeError, ValueError):
        value = MP.nan
    if node.dtype.kind == "f" and isinstance(value, MP.mpc):
        value = value.real if node.op == "astype" else MP.nan
    if node.op in SUMS and abs(value) < _NOISE * abs(numbers[0]):
        value = MP.zero
    if all(numbers):  # an infinity from a zero is a pole
        if abs(value) > float(np.finfo(node.dtype).max) and np.isfinite(written):
            met |= Met.OVERFLOW
        is_saturated = node.operator.rounds and abs(value) in (0, 1) and abs(numbers[-1]) != 1
        if is_saturated or (node.op in SUMS and MP.isfinite(value) and abs(value) == max(map(abs, numbers))):
            met |= Met.ABSORPTION
    return value, met | Met.LOST if Met.ABSORPTION in met and not MP.isfinite(value) else met


def _combined(node: Node, operands: list[Array]) -> tuple[Array, Met]:
    """All elements of a reduction or a contraction."""
    numbers = [_each(lambda element: element()[0], x) for x in operands]
    met = functools.reduce(operator.or_, [element()[1] for x in operands for element in x.flat], Met.NOTHING)
    try:
        return np.asarray(compute(node, numbers), object), met
    except (ArithmeticError, TypeError, ValueError):
        return np.full(sum(x.size for x in operands), MP.nan), met


def _number(x: complex) -> Number:
    return MP.mpc(complex(x)) if np.iscomplexobj(x) else MP.mpf(float(x))


def _each(function: Callable[..., object], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)
