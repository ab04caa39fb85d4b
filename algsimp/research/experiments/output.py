"""What `ablate` returns, and the files that it writes."""

from __future__ import annotations

import csv
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from algsimp.research.experiments.comparison import Comparison, Effect, Measurement


class Ablation(Comparison):
    """A comparison that can write itself as tables and a report."""

    def to_html(self) -> str:
        """A page with plots, which needs no other file."""
        from algsimp.research.experiments.report import page

        return page(self)

    def save(self, folder: str | Path) -> None:
        """Writes `summary.csv`, `cases.csv` and `report.html`."""
        (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
        _write_csv(folder / "summary.csv", Effect, self.effects)
        _write_csv(
            folder / "cases.csv", Measurement, (m for column in self.measurements.values() for m in column)
        )
        (folder / "report.html").write_text(self.to_html(), encoding="utf-8")


def _write_csv(path: Path, kind: type[Effect | Measurement], records: Iterable[Effect | Measurement]) -> None:
    def as_text(row: Sequence[object]) -> list[object]:  # or a spreadsheet would run "-x + y" as a formula
        return [f"'{x}" if isinstance(x, str) and x.startswith(tuple("=+-@\t\r")) else x for x in row]

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(field.name for field in dataclasses.fields(kind))
        writer.writerows(as_text(dataclasses.astuple(record)) for record in records)
