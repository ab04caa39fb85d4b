"""What the search returns."""

from __future__ import annotations

from dataclasses import dataclass

from algsimp.contract.guard import Guard
from algsimp.ir.program import Program
from algsimp.pickling import reduced_record


@dataclass(frozen=True)
class Answer:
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
