"""The README's picture, from the results of `run`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.measure import Row, gain, ratios
from bench.peers.compilers import PEERS


def plot(rows: Sequence[Row], path: Path) -> None:
    import matplotlib.figure

    names = sorted({*PEERS, "jit"} - {"NumPy"}, key=lambda name: gain(rows, "NumPy", name) or 0)
    figure = matplotlib.figure.Figure(figsize=(7, 2.9), layout="constrained")
    axes = figure.subplots()
    backing = {"color": "white", "pad": 0}
    for level, name in enumerate(names):
        colour = "#c2410c" if name == "jit" else "#475569"
        if speeds := ratios(rows, "NumPy", name):
            heights = level + np.random.default_rng(0).uniform(-0.16, 0.16, len(speeds))
            axes.scatter(speeds, heights, 12, colour, alpha=0.45, linewidths=0)
            mean = gain(rows, "NumPy", name)
            axes.vlines(mean, level - 0.26, level + 0.26, colour, linewidth=2.5)
            axes.text(
                mean, level + 0.3, f"{mean:.1f}×", color=colour, ha="center", weight="bold", bbox=backing
            )
    axes.axvline(1, color="#94a3b8", linewidth=0.8, zorder=0)
    axes.set(xscale="log", ylim=(-0.5, len(names) - 0.25))
    axes.set_xlabel(f"Speed against NumPy on {len(rows)} formulas (bars: geometric mean)")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(names)), ["algsimp.jit" if name == "jit" else name for name in names])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bench"}):
        figure.savefig(path, dpi=130, metadata={"Date": None} if path.suffix == ".svg" else None)
