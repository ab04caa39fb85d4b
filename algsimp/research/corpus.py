"""The programs that an experiment runs on.

A corpus carries no version, so its text keeps the meaning that it had in 0.1.0.
"""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import functools
import json
import os
import re
import textwrap
import warnings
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
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{.*"program"', re.DOTALL)
"""Program text may start with a brace too, if it returns a dict."""
_ONCE_READ_OTHERWISE = re.compile(r"\b(e|max|min)\b|\^")
_NOT_SPACE = re.compile(r"\S")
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
    read = functools.partial(_read_as_released, defined=defined)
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
    elif path.suffix.lower() in (".jsonl", ".ndjson", ".json") or _STARTS_AS_JSON.match(text):
        for number, record in _json_records(text, path):
            try:
                case = _from_record(record, f"{path.stem}:{number}", read)
            except (AlgsimpError, RecursionError) as error:
                raise AlgsimpError(f"{path}:{number}: {error}") from None
            yield case.id, case
    else:
        yield path.stem, Case(path.stem, read(text, filename=str(path)))


def _json_records(text: str, path: Path) -> Iterator[tuple[int, object]]:
    """The items of a JSON array by position, or else each JSON value by the line where it starts."""
    decoder, end, line = json.JSONDecoder(), 0, 1
    while start := _NOT_SPACE.search(text, end):
        line += text.count("\n", end, start.start())
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise AlgsimpError(f"{path}:{line}: expected one JSON object a line: {error.msg}") from None
        except RecursionError:
            raise AlgsimpError(f"{path}:{line}: the JSON nests too deeply") from None
        is_whole_file = line == 1 and not _NOT_SPACE.search(text, end)
        yield from enumerate(value, 1) if is_whole_file and isinstance(value, list) else [(line, value)]
        line += text.count("\n", start.start(), end)


def _read_as_released(text: str, *arguments: Any, **keywords: Any) -> Program:
    """`read_text` with the meaning of 0.1.0, and a warning where `simplify` reads the text otherwise."""
    program = read_text(text, *arguments, released=True, **keywords)
    if _ONCE_READ_OTHERWISE.search(text):
        with contextlib.suppress(AlgsimpError):
            if read_text(text, *arguments, **keywords).outputs == program.outputs:
                return program
        warnings.warn(
            f"in a corpus, unlike in simplify, an undeclared e is Euler's number, max(x, 0) takes an axis "
            f"and ^ is an exclusive or: {textwrap.shorten(text, 60)}",
            stacklevel=2,
        )
    return program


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
