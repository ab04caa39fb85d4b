"""Every operator's record, by name."""

from __future__ import annotations

from algsimp.ir.ops import (
    arithmetic,
    arrays,
    complex_parts,
    discrete,
    linalg,
    opaque,
    special,
    transcendental,
)
from algsimp.ir.ops.arrays import numpy_index
from algsimp.ir.ops.record import Operator

__all__ = ["ELEMENTWISE", "OPERATORS", "Operator", "numpy_index"]

_FAMILIES = (arithmetic, transcendental, special, complex_parts, discrete, arrays, linalg, opaque)

OPERATORS: dict[str, Operator] = {record.name: record for family in _FAMILIES for record in family.RECORDS}

ELEMENTWISE: tuple[Operator, ...] = tuple(
    op
    for op in OPERATORS.values()
    if op.kind == "elementwise" and op.returns != "attribute" and not op.complex_only
)
"""The elementwise operators on real numbers that need no attribute: `build.apply` makes any of them."""
