"""The real arrays and numbers that a call's pending arrays read."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Array, checked_dtype, variable
from algsimp.lazy.deferred.segments import ARRAY, NUMBER
from algsimp.read.trace.foreign import Foreign
from algsimp.read.trace.operations import Operation
from algsimp.read.trace.terms import Term, input_term, integer_class

_INT64_BITS = 63


class Slots:
    """The numbered inputs of a call's pending arrays.

    A value takes the lowest free slot, so each pass through a loop records the same terms. Sets of slots are
    integers, with one bit a slot.
    """

    def __init__(self, memo: dict[Hashable, Term]) -> None:
        self.values: list[object] = []
        self.used = 0
        self.foreign = 0
        """The slots that hold another library's array."""
        self.exposed = 0
        """The slots that hold a NumPy array which other code may be able to change."""
        self._terms: dict[Hashable, Term] = {}
        """By the identity of the value."""
        self._memo = memo

    def term(self, value: object, operation: Operation) -> object:
        """The input that stands for a value, or a number itself if it must be a constant."""
        is_unusual = type(value) is np.memmap or (type(value) is np.ndarray and not value.dtype.isnative)
        if is_unusual and not operation.is_elementwise:
            raise AlgsimpError("the result may keep the array's class or byte order")
        if (term := self.find(value)) is None and type(value) not in (int, float):
            raise AlgsimpError(f"{getattr(value, 'dtype', type(value))} is not supported")
        return value if term is None else term

    def find(self, value: object) -> Term | None:
        """The input that stands for a value, which takes a slot if it has none. None if there can be none."""
        data, identity = (value.data, value.identity) if type(value) is Foreign else (value, id(value))
        if (term := self._terms.get(identity)) is not None:
            return term
        bit = ~self.used & (self.used + 1)
        place = bit.bit_length() - 1
        key: object = None
        if type(value) is float:
            key = place if value or math.copysign(1, value) > 0 else None  # `==` takes -0.0 for a fixed 0.0
        elif type(value) is int:
            key = (place, size) if abs(size := integer_class(value)) <= _INT64_BITS else None
        elif isinstance(value, (np.ndarray, np.generic, Foreign)):
            key = place, type(value), value.shape, getattr(value, "strides", None), value.dtype
        if key is None or (term := self._memo.get(key) or self._new_term(key, value, place)) is None:
            return None
        if place == len(self.values):
            self.values.append(data)
        else:
            self.values[place] = data
        self.used |= bit
        if type(value) is Foreign:
            self.foreign |= bit
        elif term.kind is np.ndarray:
            self.exposed |= bit
        self._terms[identity] = term
        return term

    def _new_term(self, key: Hashable, value: object, place: int) -> Term | None:
        try:
            if isinstance(value, np.ndarray | np.generic | Foreign):
                node = variable(f"{ARRAY}{place}", checked_dtype(value.dtype), value.shape)
            else:
                node = variable(f"{NUMBER}{place}", checked_dtype(type(value)), ())
        except AlgsimpError:
            return None
        term = self._memo[key] = input_term(node, value, 1 << place)
        return term

    def keep_only(self, slots: int) -> None:
        """Frees all the other slots."""
        if not slots:
            self.used = self.exposed = self.foreign = 0
            self.values, self._terms = [], {}
        elif self.used & ~slots:
            self.used, self.exposed, self.foreign = slots, self.exposed & slots, self.foreign & slots
            self.values = [value if slots >> k & 1 else None for k, value in enumerate(self.values)]
            self._terms = {key: term for key, term in self._terms.items() if term.inputs & slots}

    def arrays(self, slots: int) -> Iterator[tuple[int, Array]]:
        """The bit and the NumPy array of each of these slots."""
        return (
            (1 << k, x) for k, x in enumerate(self.values) if slots >> k & 1 and isinstance(x, np.ndarray)
        )

    def copy(self, slots: int) -> None:
        """Gives these slots private copies of their arrays."""
        for bit, array in list(self.arrays(slots)) if slots else ():
            del self._terms[id(array)]
            self.values[bit.bit_length() - 1] = np.array(array)
        self.exposed &= ~slots
