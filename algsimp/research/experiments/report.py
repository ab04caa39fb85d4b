"""An ablation as one HTML page: inline plots and styles, and no scripts."""

from __future__ import annotations

import io
import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from algsimp.ir.errors import needs_extra
from algsimp.research.experiments.comparison import BASELINE, COLUMNS, NOTICEABLE, Change, Comparison, Effect

with needs_extra("research"):
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

_MOST_BARS, _MOST_CASES = 30, 12
"""The variants that are plotted, and the changed answers that are listed for each."""
_WORSE, _BETTER = "#c8553d", "#2a7f9e"
_PLOT_STYLE: Any = {
    "svg.fonttype": "none", "font.family": "sans-serif", "font.size": 9.5, "text.parse_math": False,
    "axes.spines.top": False, "axes.spines.right": False, "axes.axisbelow": True, "grid.color": "#e4e4e4",
}  # fmt: skip
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem } svg { max-width: 100%; height: auto } p.note { color: #555 }
.wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #e4e4e4; text-align: left; vertical-align: top }
.number { text-align: right; white-space: nowrap } th { border-bottom-color: #888 }
.code { font: 12.5px/1.4 ui-monospace, monospace; white-space: pre-wrap; overflow-wrap: anywhere; width: 32% }
summary { cursor: pointer; padding: .2rem 0 } details table { margin-bottom: 1rem }
"""
_KEY = """Each row is one variant against the baseline. Cost is the change in the geometric mean of the
answers' cost, so a part that helps shows a rise when it is left out. Search time is processor time,
and is noisy on a busy machine. Error bits are the mean change in log2(1 + ULPs) on probe points, against
320-bit arithmetic; a case is less accurate if it loses more than one bit."""


def page(ablation: Comparison) -> str:
    measured = [effect for effect in ablation.effects if effect.cost_ratio is not None]
    notable = sorted(measured, key=lambda e: -abs(math.log(e.cost_ratio or 1)) - abs(e.error_bits or 0) / 10)
    shown = [effect for effect in measured if effect in notable[:_MOST_BARS]]
    settings = "; ".join(f"{name}: {value}" for name, value in ablation.settings.items())
    body = [f'<h1>Rule ablation</h1><p>{escape(ablation.headline)}</p><p class="note">{escape(settings)}</p>']
    if shown:
        title = "Effects" if shown == measured else f"The {len(shown)} largest effects"
        with matplotlib.rc_context(_PLOT_STYLE):
            body += [f"<h2>{title}</h2>", _bars(shown), "<h2>Case by case</h2>", _spread(ablation, shown)]
    body += [
        f'<h2>All variants</h2><p class="note">{_KEY}</p>',
        _table(COLUMNS, [effect.cells() for effect in ablation.effects], ["", *["number"] * 7]),
        "<h2>Answers that changed</h2>",
        "".join(_changed(effect.variant, ablation.changes(effect.variant)) for effect in measured)
        or "<p>None.</p>",
    ]
    problems = [(found.case, found.variant, found.failure) for found in ablation.failures]
    if problems := problems + [(case, "all", reason) for case, reason in ablation.skipped.items()]:
        body += ["<h2>Failed or skipped</h2>", _table(("case", "variant", "reason"), problems, [""] * 3)]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Rule ablation</title><style>{_STYLE}</style><body>\n"
        + "\n".join(body)
        + "\n</body></html>\n"
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], classes: Sequence[str]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        styles = [name.replace("code", "") for name in classes] if tag == "th" else classes
        marked = (
            f'<{tag} class="{style}">{escape(cell)}</{tag}>'
            for cell, style in zip(cells, styles, strict=True)
        )
        return f"<tr>{''.join(marked)}</tr>\n"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="wide"><table>{line("th", header)}{body}</table></div>'


def _changed(variant: str, changes: list[Change]) -> str:
    changes = [c for c in changes if c.before.answer != c.after.answer or c.cost_ratio != 1]
    changes.sort(key=lambda c: -abs(math.log(c.cost_ratio)) - abs(c.error_bits) / 10)
    rows = [
        (c.before.case, f"{c.cost_ratio - 1:+z.1%}", f"{c.error_bits:+z.2f}", c.before.answer, c.after.answer)
        for c in changes[:_MOST_CASES]
    ]
    listing = _table(
        ("case", "cost", "error bits", BASELINE, variant), rows, ["", "number", "number", "code", "code"]
    )
    count = (
        f"{len(changes)}, of which the largest {len(rows)} are shown"
        if len(changes) > len(rows)
        else len(rows)
    )
    return f"<details><summary>{escape(variant)} ({count})</summary>{listing}</details>" if rows else ""


def _figure(effects: list[Effect], panels: int) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure((10, 0.9 + 0.27 * len(effects)), layout="constrained")
    axes = figure.subplots(1, panels, sharey=True, squeeze=False)[0]
    axes[0].set_yticks(range(len(effects)), [effect.variant[:48] for effect in effects])
    axes[0].set_ylim(len(effects) - 0.4, -0.6)
    for panel in axes:
        panel.grid(axis="x")
        panel.tick_params(axis="y", length=0)
    return figure, axes


def _bars(effects: list[Effect]) -> str:
    figure, axes = _figure(effects, 3)
    series = {
        "cost of the answers": [(effect.cost_ratio or 1) - 1 for effect in effects],
        "search time": [(effect.time_ratio or 1) - 1 for effect in effects],
        "bits of error": [effect.error_bits or 0 for effect in effects],
    }
    for panel, (title, values) in zip(axes, series.items(), strict=True):
        panel.barh(range(len(values)), values, 0.65, color=[_WORSE if x > 0 else _BETTER for x in values])
        panel.axvline(0, color="#444", linewidth=0.8)
        panel.set_title(f"Change in {title}", fontsize=10)
        panel.xaxis.set_major_locator(MaxNLocator(4, steps=(1, 2, 5, 10)))
        if panel is not axes[-1]:
            panel.xaxis.set_major_formatter(PercentFormatter(1))
    return _svg(figure, "Bar charts of each variant's change in cost, search time and error")


def _spread(ablation: Comparison, effects: list[Effect]) -> str:
    """A plot with a dot for each case whose cost changed, in a row for each variant."""
    figure, (panel,) = _figure(effects, 1)
    for row, effect in enumerate(effects):
        ratios = [c.cost_ratio for c in ablation.changes(effect.variant)]
        moved = [ratio for ratio in ratios if abs(ratio - 1) > NOTICEABLE]
        heights = [row + (k * 0.618 % 1 - 0.5) * 0.5 * (len(moved) > 1) for k in range(len(moved))]
        colours = [_WORSE if ratio > 1 else _BETTER for ratio in moved]
        panel.scatter(moved, heights, 22, colours, alpha=0.65, linewidths=0)
    panel.axvline(1, color="#444", linewidth=0.8)
    panel.set_xscale("log")
    low, high = panel.get_xlim()
    panel.xaxis.set_major_locator(MaxNLocator(8) if high < 6 * low else LogLocator(subs=(1, 2, 5)))
    panel.xaxis.set_major_formatter("{x:g}x")
    panel.minorticks_off()
    panel.set_title("Cost against the baseline: one dot for each case whose cost changed", fontsize=10)
    return _svg(figure, "The change in cost of each case, by variant")


def _svg(figure: Figure, label: str) -> str:
    figure.savefig(
        text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return f'<svg role="img" aria-label="{escape(label)}"{text.getvalue().partition("<svg")[2]}'
