"""A search's e-graph, as a picture and in other tools' formats."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.printer import expression_text
from algsimp.research.graphs.egg import egg_program
from algsimp.rewrite.egraph.choices import Choice, Choices
from algsimp.rewrite.egraph.extract import Selection, greedy, reachable
from algsimp.rewrite.egraph.saturate import Saturation
from algsimp.rewrite.passes.search import search

if TYPE_CHECKING:
    from algsimp.result import Result

_HEIGHT, _PAD, _GAP, _ROW = 26, 6, 44, 96
"""Pixels: an e-node's height, the padding in a class, the gap between classes, and a row's height."""
_LONGEST_LABEL = 32
_CHOSEN, _OTHER = "#2a7f9e", "#a9a9a9"
_STYLE = f"""
.egraph {{ background: #fff; font: 13px monospace; text-anchor: middle }}
.egraph .class {{ fill: #f6f6f6; stroke: #555; stroke-dasharray: 4 3 }} .egraph .output {{ stroke-width: 2 }}
.egraph .chosen {{ fill: #dcedf3; stroke: {_CHOSEN}; stroke-width: 2 }}
.egraph .other {{ fill: #fff; stroke: {_OTHER} }}
.egraph path.chosen, .egraph path.other {{ fill: none; opacity: 0.65 }}
"""


@dataclass(frozen=True)
class EGraph:
    """One saturated e-graph, with the program that was extracted from it."""

    saturation: Saturation
    choices: Choices
    """What an extractor is given."""
    selection: Selection

    def to_json(self) -> dict[str, object]:
        """extraction-gym's format, in which a child is any e-node of the operand's class."""
        nodes = {
            f"{owner}.{k}": {
                "op": _label(choice), "children": [f"{child}.0" for child in choice.children],
                "eclass": str(owner), "cost": float(choice.cost),
            }
            for owner, members in enumerate(self.choices.classes)
            for k, choice in enumerate(members)
        }  # fmt: skip
        return {"nodes": nodes, "root_eclasses": list(dict.fromkeys(map(str, self.choices.roots)))}

    def to_egg(self) -> str:
        """An egglog program that loads the same terms and rules, runs them and extracts each output."""
        return egg_program(self.saturation)

    def to_dot(self) -> str:
        """For Graphviz, whose layout suits large e-graphs better than `to_svg`'s."""
        chosen, boxes, arrows = self._chosen(), [], []
        for owner, members in enumerate(self.choices.classes):
            boxes.append(f"subgraph cluster_{owner} {{ style=dashed")
            for k, choice in enumerate(members):
                name, colour = f'"{owner}.{k}"', f'color="{_CHOSEN if choice in chosen else _OTHER}"'
                boxes.append(f"  {name} [label={json.dumps(_label(choice), ensure_ascii=False)}, {colour}]")
                arrows += [f'{name} -> "{j}.0" [lhead=cluster_{j}, {colour}]' for j in choice.children]
            boxes.append("}")
        return "\n".join(["digraph { compound=true; node [shape=box, style=rounded]", *boxes, *arrows, "}\n"])

    def to_svg(self) -> str:
        """Classes are dashed boxes, with outputs at the top. The extracted program is in blue."""
        classes, chosen = self.choices.classes, self._chosen()
        widths = {choice: 14 + 8 * len(_label(choice)) for members in classes for choice in members}
        spans = [sum(widths[choice] + _PAD for choice in members) + _PAD for members in classes]
        corners, (width, height) = self._layout(spans)
        boxes, arrows = [], []
        for owner, (x, y) in corners.items():
            kind = "class output" if owner in self.choices.roots else "class"
            boxes.append(_rectangle(kind, x, y, spans[owner], _HEIGHT + 2 * _PAD))
            for choice in classes[owner]:
                x, wide, kind = x + _PAD, widths[choice], "chosen" if choice in chosen else "other"
                boxes.append(
                    f"<g><title>cost {choice.cost:g}</title>{_rectangle(kind, x, y + _PAD, wide, _HEIGHT)}"
                    f'<text x="{x + wide / 2}" y="{y + _PAD + 17}">{escape(_label(choice))}</text></g>'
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

    _repr_svg_ = to_svg

    def _layout(self, spans: list[int]) -> tuple[dict[int, tuple[int, int]], tuple[int, int]]:
        """Each class's top left corner, and the picture's size. Operands go below, cycles aside."""
        classes, start = self.choices.classes, self.choices.start
        depth: dict[int, int] = {}
        order = reachable(start, [*self.choices.roots, *range(len(classes))][::-1])
        for owner in order:
            depth[owner] = 1 + max(
                (depth.get(k, 0) for choice in classes[owner] for k in choice.children), default=0
            )
        rows: dict[int, list[int]] = defaultdict(list)
        for owner in order:
            rows[max(depth.values()) - depth[owner]].append(owner)
        edges = {
            row: list(itertools.accumulate((spans[k] + _GAP for k in rows[row]), initial=_GAP))
            for row in rows
        }
        width = max(places[-1] for places in edges.values())
        corners = {  # short rows are staggered, so that long arrows pass beside them
            owner: (x + (width - edges[row][-1]) * (row % 3) // 2, _GAP + row * _ROW)
            for row in rows
            for owner, x in zip(rows[row], edges[row], strict=False)
        }
        return corners, (width, _GAP + len(rows) * _ROW)

    def _chosen(self) -> set[Choice]:
        return {self.selection[owner] for owner in reachable(self.selection, self.choices.roots)}

    def save(self, path: str | Path) -> None:
        """The suffix picks the format: .svg, .dot, .egg or .json."""
        writers: dict[str, Callable[[], str]] = {
            ".svg": self.to_svg,
            ".dot": self.to_dot,
            ".egg": self.to_egg,
            ".json": lambda: json.dumps(self.to_json()),
        }
        if (suffix := Path(path).suffix.lower()) not in writers:
            raise AlgsimpError(f"cannot tell the format of {path}: use one of {', '.join(writers)}")
        try:
            Path(path).write_text(writers[suffix](), encoding="utf-8")
        except OSError as error:
            raise AlgsimpError(f"cannot write {path}: {error.strerror}") from None

    def __str__(self) -> str:
        chosen = self._chosen()
        return "\n".join(
            f"c{owner}{' (output)' * (owner in self.choices.roots)}: "
            + " | ".join("*" * (choice in chosen) + _applied(choice) for choice in members)
            for owner, members in enumerate(self.choices.classes)
        )


def egraph(result: Result, number: int = 0) -> EGraph:
    """The e-graph of a `Result`'s search. There is one for each round and region; `number` counts from 0."""
    seen: list[Saturation] = []
    options = dataclasses.replace(
        result.options, observer=lambda event, data: seen.extend([data] * (event == "saturation"))
    )
    search(result.answer.original, options)
    if not -len(seen) <= number < len(seen):
        raise AlgsimpError(f"there is no e-graph number {number}: the search made {len(seen)}")
    if (choices := seen[number].choices) is None:
        raise AlgsimpError(f"e-graph number {number} holds no program of the right shape")
    return EGraph(seen[number], choices, (options.extractor or greedy)(choices))


def _label(choice: Choice) -> str:
    if not choice.children and choice.example:
        number = choice.example.number
        return _shortened(expression_text(choice.example)) if number is None else f"{number:.6g}"
    return choice.op


def _applied(choice: Choice) -> str:
    return _label(choice) + (f"({', '.join(f'c{k}' for k in choice.children)})" if choice.children else "")


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}..."


def _rectangle(kind: str, x: int, y: int, width: int, height: int) -> str:
    return f'<rect class="{kind}" x="{x}" y="{y}" width="{width}" height="{height}" rx="6"/>'
