"""Replaces instructions in a code object, and keeps its jumps, exception handlers and line numbers right.

The formats are those of CPython 3.11 to 3.15, which its `InternalDocs` folder describes.
"""

from __future__ import annotations

import dis
import itertools
import opcode
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import NamedTuple

Step = tuple[str, int]
"""An opcode's name and its argument."""

_CACHES: list[int] | dict[str, int] = opcode._inline_cache_entries  # type: ignore[attr-defined]
_CACHE_COUNTS = {
    name: _CACHES[number] if isinstance(_CACHES, list) else _CACHES.get(name, 0)
    for name, number in dis.opmap.items()
    if number < 256
}
_JUMP_PREFIXES = 2
"""Every jump gets this many `EXTENDED_ARG`s, so that its size does not depend on its distance."""
_LONG_LOCATION, _NO_LOCATION = 14, 15
"""CPython's codes for a line table entry in its long form, and for one with no location."""
_UNITS_PER_LOCATION = 8
"""The most code units that one entry of CPython's line table can cover."""


class Block(NamedTuple):
    """What stands in place of one instruction. If that is a jump, the last step jumps to the same place."""

    original: dis.Instruction
    steps: Sequence[Step]


def assemble(code: CodeType, blocks: Sequence[Block], constants: Sequence[object], stack: int) -> CodeType:
    """A copy of `code` that is made of `blocks`, one or more for each of its instructions.

    `stack` is how many more stack slots they need.
    """
    bodies = [b"".join(itertools.starmap(_encode, block.steps)) for block in blocks]
    jumps = [k for k, block in enumerate(blocks) if block.original.opcode in dis.hasjrel]
    for k in jumps:
        bodies[k] = _with_jump(blocks[k], 0)
    starts = [0, *itertools.accumulate(len(body) // 2 for body in bodies)]
    offsets = [*(block.original.offset for block in blocks), len(code.co_code)]
    places = dict(zip(offsets[::-1], starts[::-1], strict=True))  # an instruction starts with its first block
    for k in jumps:
        bodies[k] = _with_jump(blocks[k], abs(places[blocks[k].original.argval] - starts[k + 1]))
    return code.replace(
        co_code=b"".join(bodies),
        co_consts=tuple(constants),
        co_stacksize=code.co_stacksize + stack,
        co_linetable=bytes(_line_table(code, blocks, bodies)),
        co_exceptiontable=bytes(_exception_table(code, places)),
    )


def _encode(name: str, argument: int, prefixes: int = 0) -> bytes:
    *high, low = argument.to_bytes(max(prefixes + 1, (argument.bit_length() + 7) // 8))
    extended = [byte for part in high for byte in (dis.EXTENDED_ARG, part)]
    return bytes([*extended, dis.opmap[name], low]) + bytes(2 * _CACHE_COUNTS[name])


def _with_jump(block: Block, distance: int) -> bytes:
    *before, (name, _) = block.steps
    return b"".join(itertools.starmap(_encode, before)) + _encode(name, distance, _JUMP_PREFIXES)


def _digits(number: int) -> list[int]:
    """The number's groups of six bits, the lowest first, as CPython's varints hold them."""
    return [number >> shift & 63 for shift in range(0, number.bit_length() or 1, 6)]


def _continued(digits: list[int]) -> list[int]:
    return [*(digit | 64 for digit in digits[:-1]), digits[-1]]


def _line_table(code: CodeType, blocks: Sequence[Block], bodies: Sequence[bytes]) -> Iterator[int]:
    previous = code.co_firstlineno
    for block, body in zip(blocks, bodies, strict=True):
        line, last_line, *columns = block.original.positions or (None, None)
        for start in range(0, len(body) // 2, _UNITS_PER_LOCATION):
            length = min(len(body) // 2 - start, _UNITS_PER_LOCATION)
            yield 128 | (_NO_LOCATION if line is None else _LONG_LOCATION) << 3 | length - 1
            if line is not None:
                signed = abs(line - previous) << 1 | (line < previous)
                span = max((last_line or line) - line, 0)
                for number in (signed, span, *[0 if column is None else column + 1 for column in columns]):
                    yield from (number,) if number < 64 else _continued(_digits(number))
                previous = line


def _exception_table(code: CodeType, places: dict[int, int]) -> Iterator[int]:
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        start, end = places[entry.start], places[entry.end]
        fields = start, end - start, places[entry.target], entry.depth << 1 | entry.lasti
        first, *rest = [byte for field in fields for byte in _continued(_digits(field)[::-1])]
        yield from (first | 128, *rest) if end > start else ()
