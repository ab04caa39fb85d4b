"""Reads case files, and picks the cases that a command line asks for."""

from __future__ import annotations

import argparse
import json
import tomllib
from collections.abc import Sequence
from pathlib import Path

from algsimp import Spec
from bench.cases import Case, declared
from bench.peers.simplifiers import Symbolic
from bench.programs.tuned import TUNED
from bench.programs.untuned import UNTUNED


def add_case_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    published = "take the programs that nothing is tuned on, as the docs' figures do"
    add("--untuned", dest="suite", action="store_const", const=UNTUNED, default=TUNED, help=published)
    add("--cases", type=Path, metavar="FILE", help="TOML like workloads.toml, or JSON Lines")
    add("--only", default="", metavar="TEXT", help="take the cases whose name holds this text")
    add("--every", type=int, default=1, metavar="N", help="take every Nth case")


def chosen_cases(parser: argparse.ArgumentParser, options: argparse.Namespace, default: Path) -> list[Case]:
    """The cases that the options of `add_case_options` ask for. Exits if there are none."""
    if options.every < 1:
        parser.error("--every must be 1 or more")
    try:
        cases = read_cases(path := options.cases or default)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read {path}: {error!r}")
    if not (cases := [case for case in cases if options.only in case.name][:: options.every]):
        parser.error("no case is left to run")
    return cases


def read_cases(path: Path) -> list[Case]:
    """From TOML, or from JSON Lines that have an `id`, a `program` and `inputs`."""
    text = path.read_text("utf-8-sig")
    if path.suffix == ".toml":
        return [_workload(name, **fields) for name, fields in tomllib.loads(text).items()]
    records = [json.loads(line) for line in text.splitlines() if line.strip()]
    return [
        Case(record["id"], record["program"], {name: Spec(**spec) for name, spec in record["inputs"].items()})
        for record in records
    ]


def _workload(name: str, program: str, inputs: Sequence[str], jacobian: Sequence[str] = ()) -> Case:
    """With `jacobian`, the outputs are the nonzero derivatives of the program's, by those inputs."""
    case = declared(name, program, *inputs)
    if not jacobian:
        return case
    symbolic = Symbolic(case)
    by_name = dict(zip(case.inputs, symbolic.symbols, strict=True))
    entries = [output.diff(by_name[variable]) for output in symbolic.outputs for variable in jacobian]
    return case.with_program(", ".join(str(entry) for entry in entries if entry != 0))
