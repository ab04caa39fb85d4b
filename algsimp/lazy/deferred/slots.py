"""The real arrays and numbers that a call's pending arrays read."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import checked_dtype, variable
from algsimp.lazy.deferred.segments import ARRAY, NUMBER
from algsimp.read.trace.foreign import Foreign
from algsimp.read.trace.operations import Operation
from algsimp.read.trace.terms import Term, input_term, integer_class

_INT64_BITS = 63


class Slots:
    """A value takes the lowest free slot, so each pass through a loop records the same terms.

    Sets of slots are integers, with one bit a slot.
    """

    def __init__(self, memo: dict[Hashable, Any]) -> None:
        self.values: list[Any] = []
        self.used = 0
        self.foreign = 0
        """Those that hold another library's array."""
        self.exposed = 0
        """Those that hold a NumPy array which other code may be able to change."""
        self._terms: dict[int, Term] = {}
        self._memo = memo

    def term(self, value: Any, operation: Operation) -> Any:
        """The input that stands for a value, or the value itself if it must be a constant."""
        kind = type(value)
        data = value.data if kind is Foreign else value
        if (
            kind is np.memmap or (kind is np.ndarray and not value.dtype.isnative)
        ) and not operation.is_elementwise:
            raise AlgsimpError("the result may keep the array's class or byte order")
        if (term := self._terms.get(id(data))) is not None:
            return term
        bit = ~self.used & (self.used + 1)
        key: Hashable
        if kind is float:
            if not value and math.copysign(1, value) < 0:  # `==` would take it for a fixed 0.0
                return value
            key = bit
        elif kind is int:
            if abs(size := integer_class(value)) > _INT64_BITS:
                return value
            key = bit, size
        elif kind is Foreign:
            key = bit, value.shape, value.dtype
            self.foreign |= bit
        else:
            key = bit, kind, value.shape, value.strides, value.dtype
            self.exposed |= bit * isinstance(value, np.ndarray)
        slot = bit.bit_length() - 1
        if (term := self._memo.get(key)) is None:
            dtype, shape = (np.dtype(kind), ()) if kind in (int, float) else (value.dtype, value.shape)
            try:
                node = variable(
                    f"{NUMBER if kind in (int, float) else ARRAY}{slot}", checked_dtype(dtype), shape
                )
            except AlgsimpError:
                self.exposed &= ~bit
                raise
            term = self._memo[key] = input_term(node, value, bit)
        self.values[slot : slot + 1] = [data]
        self.used |= bit
        self._terms[id(data)] = term
        return term

    def keep_only(self, slots: int) -> None:
        if self.used & ~slots:
            self.used, self.exposed, self.foreign = slots, self.exposed & slots, self.foreign & slots
            self.values = (
                [value if slots >> k & 1 else None for k, value in enumerate(self.values)] if slots else []
            )
            self._terms = (
                {key: term for key, term in self._terms.items() if term.inputs & slots} if slots else {}
            )

    def arrays(self, slots: int) -> Iterator[tuple[int, Any]]:
        """The bit and the value of each of these slots."""
        return ((1 << k, value) for k, value in enumerate(self.values) if slots >> k & 1)

    def copy(self, slots: int) -> None:
        """Gives these slots private copies of their arrays."""
        for bit, array in list(self.arrays(slots)):
            del self._terms[id(array)]
            self.values[bit.bit_length() - 1] = np.array(array)
        self.exposed &= ~slots
