"""Draws an e-graph as SVG."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container
from html import escape

from algsimp.ir.printer import expression_text
from algsimp.rewrite.egraph.choices import Choice, Choices
from algsimp.rewrite.egraph.extract import reachable

_HEIGHT, _PAD, _GAP, _ROW = 26, 6, 44, 96
"""Pixels: an e-node's height, the padding in a class, the gap between classes, and a row's height."""
_LONGEST_LABEL = 32
CHOSEN, OTHER = "#2a7f9e", "#a9a9a9"
_STYLE = f"""
.egraph {{ background: #fff; font: 13px monospace; text-anchor: middle }}
.egraph .class {{ fill: #f6f6f6; stroke: #555; stroke-dasharray: 4 3 }} .egraph .output {{ stroke-width: 2 }}
.egraph .chosen {{ fill: #dcedf3; stroke: {CHOSEN}; stroke-width: 2 }}
.egraph .other {{ fill: #fff; stroke: {OTHER} }}
.egraph path.chosen, .egraph path.other {{ fill: none; opacity: 0.65 }}
"""


def picture(choices: Choices, chosen: Container[Choice]) -> str:
    """Each class as a dashed box above those of its operands, with the chosen e-nodes in colour."""
    classes = choices.classes
    widths = {choice: 14 + 8 * len(label(choice)) for members in classes for choice in members}
    spans = [sum(widths[choice] + _PAD for choice in members) + _PAD for members in classes]
    corners, (width, height) = _layout(choices, spans)
    boxes, arrows = [], []
    for owner, (x, y) in corners.items():
        kind = "class output" if owner in choices.roots else "class"
        boxes.append(_rectangle(kind, x, y, spans[owner], _HEIGHT + 2 * _PAD))
        for choice in classes[owner]:
            x, wide, kind = x + _PAD, widths[choice], "chosen" if choice in chosen else "other"
            boxes.append(
                f"<g><title>cost {choice.cost:g}</title>{_rectangle(kind, x, y + _PAD, wide, _HEIGHT)}"
                f'<text x="{x + wide / 2}" y="{y + _PAD + 17}">{escape(label(choice))}</text></g>'
            )
            for k, child in enumerate(choice.children, 1):
                x0, y0 = x + wide * k // (len(choice.children) + 1), y + _PAD + _HEIGHT
                x1, y1 = corners[child][0] + spans[child] // 2, corners[child][1]
                curve = f"M{x0} {y0} C{x0} {y0 + 40} {x1} {y1 - 40} {x1} {y1}"
                arrows.append(f'<path class="{kind}" d="{curve} m-4 -7 l4 7 l4 -7"/>')
            x += wide
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" class="egraph" {size}><style>{_STYLE}</style>'
    return "\n".join([head, *boxes, *arrows, "</svg>\n"])


def _layout(choices: Choices, spans: list[int]) -> tuple[dict[int, tuple[int, int]], tuple[int, int]]:
    """Each class's top left corner, and the picture's size. Operands go below, cycles aside."""
    classes, start = choices.classes, choices.start
    depth: dict[int, int] = {}
    order = reachable(start, [*choices.roots, *range(len(classes))][::-1])
    for owner in order:
        depth[owner] = 1 + max(
            (depth.get(k, 0) for choice in classes[owner] for k in choice.children), default=0
        )
    rows: dict[int, list[int]] = defaultdict(list)
    for owner in order:
        rows[max(depth.values()) - depth[owner]].append(owner)
    edges = {
        row: list(itertools.accumulate((spans[k] + _GAP for k in rows[row]), initial=_GAP)) for row in rows
    }
    width = max(places[-1] for places in edges.values())
    corners = {  # short rows are staggered, so that long arrows pass beside them
        owner: (x + (width - edges[row][-1]) * (row % 3) // 2, _GAP + row * _ROW)
        for row in rows
        for owner, x in zip(rows[row], edges[row], strict=False)
    }
    return corners, (width, _GAP + len(rows) * _ROW)


def label(choice: Choice) -> str:
    """An e-node's operator, or a leaf's name or value."""
    if not choice.children and choice.example:
        number = choice.example.number
        return _shortened(expression_text(choice.example)) if number is None else f"{number:.6g}"
    return choice.op


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}..."


def _rectangle(kind: str, x: int, y: int, width: int, height: int) -> str:
    return f'<rect class="{kind}" x="{x}" y="{y}" width="{width}" height="{height}" rx="6"/>'
