"""Extents, strides and addresses that are known only at the call, and the frame that holds them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from algsimp.kernel.runtime.records import UNBOUND, Operation

_NOMINAL, _NOMINAL_MEDIUM = 1024, 16
"""The lengths that unknown extents are taken to have, where only the order of magnitude matters."""


@dataclass(frozen=True)
class Symbol:
    """A word that the call supplies."""

    name: str
    is_medium: bool = False
    """An extent of a few vectors at most."""


@dataclass(frozen=True)
class Formula:
    """A size that each call computes from others."""

    operation: Operation
    operands: tuple[Size, ...]


Size = int | Symbol | Formula
Sizes = tuple[Size, ...]


def product(*sizes: Size) -> Size:
    """The product of sizes, in a canonical form, so that loops over equal products are seen to merge."""
    factors = [factor for size in sizes for factor in _factors(size)]
    scale = math.prod(factor for factor in factors if isinstance(factor, int))
    unknown = sorted((factor for factor in factors if not isinstance(factor, int)), key=repr)
    if not unknown or not scale:
        return scale
    operands = (*unknown, scale) if scale != 1 else tuple(unknown)
    return Formula(Operation.PRODUCT, operands) if len(operands) > 1 else operands[0]


def _factors(size: Size) -> Sizes:
    return size.operands if isinstance(size, Formula) and size.operation == Operation.PRODUCT else (size,)


def total(*sizes: Size) -> Size:
    known = sum(size for size in sizes if isinstance(size, int))
    terms: list[Size] = [size for size in sizes if not isinstance(size, int)]
    if known or not terms:
        terms.append(known)
    return Formula(Operation.SUM, tuple(terms)) if len(terms) > 1 else terms[0]


def ceiling(a: Size, b: Size) -> Size:
    """`a / b`, rounded up."""
    if isinstance(a, int) and isinstance(b, int):
        return -(-a // b)
    return 1 if a in (1, b) else a if b == 1 else Formula(Operation.CEILING, (a, b))


def least(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return 1 if 1 in (a, b) else Formula(Operation.LEAST, (a, b))


def dense_strides(extents: Sizes, itemsize: int) -> Sizes:
    return tuple(product(itemsize, *extents[k + 1 :]) for k in range(len(extents)))


def nominal(extents: Sizes) -> int:
    """A number of elements, with a guess for each unknown extent. Merging two loops does not change it."""
    factors = [n for extent in extents for n in _factors(extent)]
    return math.prod(
        n if isinstance(n, int) else _NOMINAL_MEDIUM if is_medium(n) else _NOMINAL for n in factors
    )


def is_medium(extent: Size) -> bool:
    return isinstance(extent, Symbol) and extent.is_medium


class Frame:
    """Gives each size a place in the call's frame, and lists the arithmetic that fills those places."""

    def __init__(self) -> None:
        self.words: list[int] = []
        self.formulas: list[int] = []
        """The words of the formulas, in the order to evaluate them."""
        self._places: dict[Size, int] = {}

    def place(self, size: Size) -> int:
        """The index of the word that holds the size."""
        if size not in self._places:
            if isinstance(size, Formula):
                place, *others = map(self.place, size.operands)
                for other in others:
                    self.formulas += [size.operation, place, other, len(self.words)]
                    place = self._append(UNBOUND)
            else:
                place = self._append(size if isinstance(size, int) else UNBOUND)
            self._places[size] = place
        return self._places[size]

    def filled(self, known: Mapping[Size, int]) -> list[int]:
        """The words, with those sizes in their places that have one."""
        words = list(self.words)
        for size in known.keys() & self._places.keys():
            words[self._places[size]] = known[size]
        return words

    def reserve(self, count: int) -> int:
        """The first of so many new words, which are 0 at the start of each call."""
        self.words += [0] * count
        return len(self.words) - count

    def _append(self, word: int) -> int:
        self.words.append(word)
        return len(self.words) - 1
