"""Replaces instructions in a code object, and keeps its jumps, exception handlers and line numbers right.

The formats are those of CPython 3.11 to 3.15, which its `InternalDocs` folder describes.
"""

from __future__ import annotations

import dis
import functools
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
_ENCODINGS_KEPT = 4096
"""Most code is made of far fewer distinct steps."""
_UNITS_PER_LOCATION = 8
"""The most code units that one entry of CPython's line table can cover."""


class Block(NamedTuple):
    """What stands in place of one instruction. If that is a jump, the last step jumps to the same place."""

    original: dis.Instruction
    steps: Sequence[Step]


def shifted(instruction: dis.Instruction, code: CodeType) -> dis.Instruction:
    """The same instruction in a second copy of the code, which follows the first."""
    size = len(code.co_code)
    target = instruction.argval + size if instruction.opcode in dis.hasjrel else instruction.argval
    return instruction._replace(offset=instruction.offset + size, argval=target)


def assemble(code: CodeType, blocks: Sequence[Block], constants: Sequence[object], stack: int) -> CodeType:
    """A copy of `code` that is made of `blocks`, one or more for each of its instructions.

    Blocks for `shifted` instructions may follow. `stack` is how many more stack slots the blocks need.
    """
    bodies = [b"".join(itertools.starmap(_encode, block.steps)) for block in blocks]
    jumps = [k for k, block in enumerate(blocks) if block.original.opcode in dis.hasjrel]
    for k in jumps:
        bodies[k] = _with_jump(blocks[k], 0)
    starts = [0, *itertools.accumulate(len(body) // 2 for body in bodies)]
    size = len(code.co_code)
    shifts = range(0, blocks[-1].original.offset + 1, size)
    offsets = [*(block.original.offset for block in blocks), shifts[-1] + size]
    places = dict(zip(offsets[::-1], starts[::-1], strict=True))  # an instruction starts with its first block
    for k in jumps:
        bodies[k] = _with_jump(blocks[k], abs(places[blocks[k].original.argval] - starts[k + 1]))
    return code.replace(
        co_code=b"".join(bodies),
        co_consts=tuple(constants),
        co_stacksize=code.co_stacksize + stack,
        co_linetable=b"".join(_line_table(code, blocks, bodies)),
        co_exceptiontable=bytes(_exception_table(code, places, shifts)),
    )


@functools.lru_cache(maxsize=_ENCODINGS_KEPT)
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


@functools.lru_cache(maxsize=_ENCODINGS_KEPT)
def _varint(number: int) -> bytes:
    return bytes(_continued(_digits(number)))


def _line_table(code: CodeType, blocks: Sequence[Block], bodies: Sequence[bytes]) -> Iterator[bytes]:
    previous = code.co_firstlineno
    for block, body in zip(blocks, bodies, strict=True):
        line, last_line, *columns = block.original.positions or (None, None)
        if line is not None:
            numbers = max((last_line or line) - line, 0), *[0 if x is None else x + 1 for x in columns]
            extent = b"".join(map(_varint, numbers))
        for start in range(0, len(body) // 2, _UNITS_PER_LOCATION):
            length = min(len(body) // 2 - start, _UNITS_PER_LOCATION)
            yield bytes([128 | (_NO_LOCATION if line is None else _LONG_LOCATION) << 3 | length - 1])
            if line is not None:
                yield _varint(abs(line - previous) << 1 | (line < previous)) + extent
                previous = line


def _exception_table(code: CodeType, places: dict[int, int], shifts: Sequence[int]) -> Iterator[int]:
    entries = dis.Bytecode(code).exception_entries if code.co_exceptiontable else ()  # type: ignore[attr-defined]
    for shift, entry in itertools.product(shifts, entries):
        start, end = places[entry.start + shift], places[entry.end + shift]
        fields = start, end - start, places[entry.target + shift], entry.depth << 1 | entry.lasti
        first, *rest = [byte for field in fields for byte in _continued(_digits(field)[::-1])]
        yield from (first | 128, *rest) if end > start else ()
