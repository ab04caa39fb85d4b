"""The programs that an experiment runs on.

A corpus carries no version, so its text keeps the meaning that it had in 0.1.0.
"""

from __future__ import annotations

import dataclasses
import difflib
import functools
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, cast

import numpy as np

from algsimp.budget import Budget, as_budget
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.program import Program, Spec
from algsimp.options import Cost, Options, Rules
from algsimp.read.text.definitions import read_definitions
from algsimp.read.text.reader import read_text
from algsimp.research.fpcore import read_fpcore
from algsimp.rewrite.cost import as_cost_model
from algsimp.rewrite.rulebook.ruleset import RuleSet

_IN_FOLDERS = (".jsonl", ".ndjson", ".fpcore", ".txt", ".py")

_WHOLE = re.compile(r"\s*\d+(\.0)?\s*")
_Read = Callable[..., Program]
_INPUT_KEYS = ("shape", "dtype", "range", "value")


class Settings(TypedDict, total=False):
    """The options of `simplify` that the workbench passes on to each search."""

    mode: str
    cost: Cost
    budget: Budget | str | None
    extractor: Callable[[Any], Any] | None


@dataclass(frozen=True)
class Case:
    id: str
    program: Program
    mode: str = "safe"

    def options(
        self, rules: RuleSet, settings: Settings, observer: Callable[[str, Any], None] | None = None
    ) -> Options:
        """The search's options for this case. A mode in `settings` overrides the case's own."""
        return Options(**Settings(mode=self.mode) | settings, rules=rules, observer=observer)


@dataclass
class Corpus:
    cases: list[Case] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The FPCore programs that have no counterpart here, and why."""

    def __iter__(self) -> Iterator[Case]:
        return iter(self.cases)

    def __len__(self) -> int:
        return len(self.cases)


CorpusSource: TypeAlias = (
    "Corpus | Case | str | os.PathLike[str] | Mapping[str, object] | Iterable[CorpusSource]"
)
"""What `read_corpus` takes."""


def checked_settings(settings: Settings) -> Settings:
    """The settings that are not None. A bad one raises here, before any case has run."""
    given = cast("Settings", {name: value for name, value in settings.items() if value is not None})
    if unknown := given.keys() - Settings.__optional_keys__:
        raise AlgsimpError(
            f"unknown option {min(unknown)!r}; the search takes mode, cost, budget and extractor"
        )
    options = Options(**given)
    as_budget(options.budget), as_cost_model(options.cost)
    return given


def read_corpus(source: CorpusSource, rules: Rules | None = None) -> Corpus:
    """From a file, a folder, a `Case`, a dict like a line of JSON Lines, or a list of these.

    Its programs may use the operators that `rules` defines.
    """
    if isinstance(source, Corpus):
        return source
    defined = read_definitions(RuleSet.of(rules).definitions)
    read = functools.partial(read_text, released=True, defined=defined)
    items = source if isinstance(source, Iterable) and not isinstance(source, str | Mapping) else [source]
    corpus, seen = Corpus(), Counter[str]()
    for item in items:
        for name, found in _entries(item, read):
            while seen[unique := f"{name} ({seen[name]})" if seen[name] else name]:
                seen[name] += 1
            seen[unique] += 1
            if isinstance(found, Case):
                corpus.cases.append(dataclasses.replace(found, id=unique))
            else:
                corpus.skipped[unique] = found
    if not corpus.cases:
        reasons = "".join(f"; {name}: {reason}" for name, reason in list(corpus.skipped.items())[:3])
        raise AlgsimpError(f"the corpus holds no program{reasons}")
    return corpus


def _entries(item: object, read: _Read) -> Iterator[tuple[str, Case | str]]:
    """Each program's name, with its case or the reason that it was skipped."""
    if isinstance(item, Case | Mapping):
        case = item if isinstance(item, Case) else _from_record(item, "case", read)
        yield case.id, case
    elif not isinstance(item, str | os.PathLike):
        raise AlgsimpError(f"a corpus is made of files, folders, cases and dicts, not {item!r}")
    elif os.path.isdir(item):
        for path in sorted(Path(item).rglob("*")):
            if path.suffix.lower() in _IN_FOLDERS and path.is_file() and not path.name.startswith("."):
                yield from _from_file(path, read)
    else:
        yield from _from_file(Path(item), read)


def _from_file(path: Path, read: _Read) -> Iterator[tuple[str, Case | str]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise AlgsimpError(f"cannot read the corpus {path}: {error}") from None
    if path.suffix.lower() == ".fpcore" or re.search(r"^\s*\(FPCore\b", text, re.MULTILINE):
        for name, found in read_fpcore(text, str(path)):
            yield name, Case(name, found) if isinstance(found, Program) else found
    elif path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{"):
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                try:
                    case = _from_record(json.loads(line), f"{path.stem}:{number}", read)
                except json.JSONDecodeError as error:
                    raise AlgsimpError(
                        f"{path}:{number}: expected one JSON object a line: {error.msg}"
                    ) from None
                except (AlgsimpError, RecursionError) as error:
                    raise AlgsimpError(f"{path}:{number}: {error}") from None
                yield case.id, case
    else:
        yield path.stem, Case(path.stem, read(text, filename=str(path)))


def _from_record(record: object, default_id: str, read: _Read) -> Case:
    if not (isinstance(record, Mapping) and isinstance(record.get("program"), str)):
        raise AlgsimpError('a case is an object with the text of a "program"')
    if not isinstance(inputs := record.get("inputs") or {}, Mapping):
        raise AlgsimpError('"inputs" must be an object, keyed by name')
    specs = {name: _spec(name, declared) for name, declared in inputs.items()}
    program = read(record["program"], specs, record.get("constants"))
    return Case(str(record.get("id", default_id)), program, Options(record.get("mode") or "safe").mode)


def _spec(name: str, declared: object) -> object:
    """The `Spec` for an input's JSON object. Anything else, such as a shape, is left to the reader."""
    if not isinstance(declared, Mapping):
        return declared
    for key in declared.keys() - _INPUT_KEYS:  # other tools may add keys of their own
        if near := difflib.get_close_matches(str(key), _INPUT_KEYS, 1, 0.75):
            raise AlgsimpError(f"input {name}: unknown key {key!r}; did you mean {near[0]!r}?")
    try:
        shape = declared.get("shape", np.shape(declared["value"]) if "value" in declared else None)
        if isinstance(shape, list):  # spreadsheets write 3 as "3" or 3.0
            shape = [int(float(dim)) if _WHOLE.fullmatch(str(dim)) else dim for dim in shape]
        return Spec(shape, declared.get("dtype", "float64"), declared.get("range"))
    except (AlgsimpError, ValueError) as error:
        raise AlgsimpError(f"input {name}: {error}") from None
