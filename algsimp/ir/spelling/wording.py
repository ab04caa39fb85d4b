"""How the author wrote a program, so that an answer can keep their names, order and spelling."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from algsimp.ir.node import Node
from algsimp.ir.spelling.phrases import ATOM


class Slot(NamedTuple):
    """The place of an array in a `Form`."""

    node: Node
    binding: int = 0
    """The least binding that the array's text may have without brackets."""


class Form(NamedTuple):
    """An expression as it was written, with slots for the arrays that it reads."""

    pieces: tuple[str | Slot, ...]
    binding: int = ATOM
    mentions: frozenset[str] = frozenset()
    """The named numbers in its text."""

    @property
    def slots(self) -> list[Slot]:
        return [piece for piece in self.pieces if isinstance(piece, Slot)]

    @property
    def text(self) -> str:
        """Without its slots."""
        return "".join(piece for piece in self.pieces if isinstance(piece, str))


@dataclass(frozen=True)
class Wording:
    """Each part may be empty. No name is used twice, and none is an input's."""

    names: Mapping[Node, str] = field(default_factory=dict)
    """The arrays that the author named, in the order of their lines."""
    forms: Mapping[Node, Form] = field(default_factory=dict)
    numbers: Mapping[str, Form] = field(default_factory=dict)
    """The definition of each named Python value, such as `g = 9.81`, in the order of their lines.

    These and `literals` are arithmetic on literals, on earlier names and on pi.
    """
    literals: Mapping[int | float, Form] = field(default_factory=dict)
    """For some positive numbers, the name or the expression that the author always wrote them as."""
    divisors: tuple[float, ...] = ()
    """The author's short literals: a folded constant may be shown as a quotient by one of them."""
    numpy_prefix: str = ""
    """What the author put before every one of NumPy's functions, such as "np."."""
