"""The file in which an ablation records each result, so that an interrupted run can resume."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

from algsimp.ir.errors import AlgsimpError
from algsimp.research.experiments import workers as pool
from algsimp.rewrite.rulebook.ruleset import RuleSet


class Journal:
    """Results, keyed by a digest of all that they depend on. Failures are not written, so they run again."""

    def __init__(self, path: Path | None) -> None:
        self._path, self.records = path, dict[str, dict[str, Any]]()
        if path:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            except OSError as error:
                raise AlgsimpError(f"cannot write to the folder {path.parent}: {error}") from None
            for line in path.read_bytes().splitlines():
                with contextlib.suppress(TypeError, ValueError):  # an interrupted run leaves half a line
                    self.records.update(json.loads(line))

    def note(self, key: str, result: dict[str, Any] | pool.Failure) -> None:
        if isinstance(result, pool.Failure):
            self.records[key] = {"failure": result.reason}
            return
        self.records[key] = result
        if self._path:
            with self._path.open("a", encoding="ascii") as file:
                file.write(f"\n{json.dumps({key: result})}")


def rule_set_key(rules: RuleSet) -> str:
    return digest([(rule.family, rule.text) for rule in rules.rules], sorted(rules.steps), rules.definitions)


@functools.cache
def source_digest() -> str:
    """A digest of the package's source, so that a change to it invalidates recorded results."""
    return digest(*(path.read_bytes() for path in sorted(Path(__file__).parents[2].rglob("*.py"))))


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=10).hexdigest()
