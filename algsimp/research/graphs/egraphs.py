"""A search's e-graph, as a picture and in other tools' formats."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from algsimp.ir.errors import AlgsimpError
from algsimp.research.graphs.egg import egg_program
from algsimp.research.graphs.picture import CHOSEN, OTHER, label, picture
from algsimp.rewrite.egraph.choices import Choice, Choices
from algsimp.rewrite.egraph.extract import Selection, greedy, reachable
from algsimp.rewrite.egraph.saturate import Saturation
from algsimp.rewrite.passes.search import search

if TYPE_CHECKING:
    from algsimp.result import Result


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
                "op": label(choice), "children": [f"{child}.0" for child in choice.children],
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
                name, colour = f'"{owner}.{k}"', f'color="{CHOSEN if choice in chosen else OTHER}"'
                boxes.append(f"  {name} [label={json.dumps(label(choice), ensure_ascii=False)}, {colour}]")
                arrows += [f'{name} -> "{j}.0" [lhead=cluster_{j}, {colour}]' for j in choice.children]
            boxes.append("}")
        return "\n".join(["digraph { compound=true; node [shape=box, style=rounded]", *boxes, *arrows, "}\n"])

    def to_svg(self) -> str:
        """Classes are dashed boxes, with outputs at the top. The extracted program is in blue."""
        return picture(self.choices, self._chosen())

    _repr_svg_ = to_svg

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


def _applied(choice: Choice) -> str:
    return label(choice) + (f"({', '.join(f'c{k}' for k in choice.children)})" if choice.children else "")
