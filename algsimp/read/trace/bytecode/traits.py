"""What a code object may do, read from its bytecode."""

from __future__ import annotations

import dis
import itertools
from collections.abc import Sequence
from types import CodeType


def _has(code: CodeType, *names: str) -> bool:
    """Whether the code has these opcodes in a row."""
    return bytes(map(dis.opmap.__getitem__, names)) in code.co_code[::2]


def catches_exceptions(code: CodeType) -> bool:
    """Whether it has an `except` clause, or uses `contextlib.suppress`."""
    has_clause = _has(code, "CHECK_EXC_MATCH") or _has(code, "CHECK_EG_MATCH")
    has_bare_clause = _has(code, "PUSH_EXC_INFO", "POP_TOP")
    return has_clause or has_bare_clause or "suppress" in code.co_names


def cleans_up(code: CodeType) -> bool:
    """Whether it has a `with`, `finally` or `except` block, which closing its generator may run."""
    return _has(code, "PUSH_EXC_INFO")


def writes_cells(code: CodeType) -> bool:
    """Whether it assigns to a variable of an enclosing function."""
    instructions = dis.get_instructions(code) if code.co_freevars and _has(code, "STORE_DEREF") else ()
    return any(x.opname == "STORE_DEREF" and x.argval in code.co_freevars for x in instructions)


def evaluates_text(instructions: Sequence[dis.Instruction]) -> bool:
    """Whether it uses `eval` or `exec`."""
    return any(x.opname == "LOAD_GLOBAL" and x.argval in ("eval", "exec") for x in instructions)


def resizes_in_place(instructions: Sequence[dis.Instruction]) -> bool:
    """Whether a line calls a method `resize` and drops the result."""
    lines = {x.positions and x.positions.lineno for x in instructions if x.argval == "resize"}
    return bool(lines) and any(
        x.opname.startswith("CALL")
        and after.opname == "POP_TOP"
        and (x.positions and x.positions.lineno) in lines
        for x, after in itertools.pairwise(instructions)
    )
