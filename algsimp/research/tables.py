"""Plain-text tables, and progress on a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> str:
    """Aligned columns under a header. `align` has `<` or `>` for each column."""
    cells = [[" ".join(str(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def progress_bar(
    title: str, shown: bool | None, items: Iterable[Item] | None = None, **fields: object
) -> tqdm[Item]:
    """A tqdm bar on standard error. If `shown` is None, it shows only where that is a terminal."""
    return tqdm(
        items, title, disable=None if shown is None else not shown, leave=False, mininterval=0.5, **fields
    )
