"""What the search returns."""

from __future__ import annotations

from dataclasses import dataclass

from algsimp.contract.guard import Guard
from algsimp.ir.program import Program
from algsimp.pickling import reduced_record

_HUGE_PROGRAM = 10_000
"""Nodes. Beyond this many, a search takes seconds."""


def is_huge(program: Program) -> bool:
    """Whether it is too large to search twice. Its calls then run the answer that was found for its text."""
    return len(program.nodes()) > _HUGE_PROGRAM


@dataclass(frozen=True)
class Answer:
    """The cheapest `program` that was found for the `original`, and what it rests on."""

    original: Program
    program: Program
    cost_before: float
    cost_after: float
    conditions: tuple[str, ...] = ()
    """What the text and the source assume, for people to read."""
    guard: Guard | None = None
    """What a call checks. None where `program` is right on any data, and in `fast` mode."""
    rules_used: tuple[str, ...] = ()
    stop_reason: str = "saturated"
    with_definitions: Program | None = None
    """For people: `program` with the operators that the rules define, if it uses any."""

    __reduce__ = reduced_record
