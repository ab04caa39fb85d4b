"""Reads the benchmark programs of `workloads.toml`, or of a file like it."""

from __future__ import annotations

import functools
import tomllib
from collections.abc import Sequence
from pathlib import Path

from bench.cases import Case, declared
from bench.peers.simplifiers import Symbolic

WORKLOADS = Path(__file__).with_name("workloads.toml")


@functools.cache
def workloads(path: Path = WORKLOADS) -> dict[str, Case]:
    cases = {}
    for name, fields in tomllib.loads(path.read_text("utf-8-sig")).items():
        case = declared(name, fields["program"], *fields["inputs"])
        cases[name] = _jacobian(case, fields["jacobian"]) if "jacobian" in fields else case
    return cases


def _jacobian(case: Case, names: Sequence[str]) -> Case:
    """The case whose outputs are the nonzero derivatives of this one's, by the named inputs."""
    symbolic = Symbolic(case)
    by_name = dict(zip(case.inputs, symbolic.symbols, strict=True))
    entries = [output.diff(by_name[name]) for output in symbolic.outputs for name in names]
    return case.with_program(", ".join(str(entry) for entry in entries if entry != 0))
