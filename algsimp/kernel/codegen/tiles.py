"""Transposes bands of an operand in registers, so that the loops can read it along its rows."""

from __future__ import annotations

from algsimp.ir.node import DType
from algsimp.kernel.codegen.access import Span, Word, advanced, arithmetic, shuffle, smaller
from algsimp.kernel.codegen.lanes import Emitter, Vec


def transpose_square(
    e: Emitter, source: str, stride: Word, rows: Word, columns: Word, tile: str, pitch: Word, dtype: DType
) -> None:
    """Copies at most `e.lanes` each of `rows` and `columns`. The source's columns lie `stride` apart."""
    span = Span(e, 1, smaller(e, rows, e.lanes), mostly_full=True)
    last = arithmetic(e, "sub", columns, 1)
    starts = [advanced(e, source, smaller(e, k, last), stride) for k in range(e.lanes)]
    registers = [span.load(start, dtype.itemsize, dtype).registers[0] for start in starts]
    half = e.lanes // 2
    zips = [[k // 2 + start + k % 2 * e.lanes for k in range(e.lanes)] for start in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(registers[:half], registers[half:], strict=True)
        registers = [shuffle(e, e.type(dtype), a, b, picks) for a, b in pairs for picks in zips]
    for row, register in enumerate(registers):
        Span(e, 1).store(advanced(e, tile, row, pitch), dtype.itemsize, [Vec(e, dtype, (register,))])
