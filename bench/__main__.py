"""Measures algsimp beside its peers, and prints Markdown tables."""

from __future__ import annotations

import argparse
import importlib.metadata
import inspect
import json
import os
import platform
import sys
import time
from pathlib import Path

import numpy as np

from bench.commands import interfaces, mutants, real_code, run, scale, work
from bench.measure import faults, keep_freed_memory
from bench.peers.compilers import PEERS
from bench.plot import plot
from bench.workloads import add_case_options, chosen_cases

COMMANDS = {
    command.__name__: command
    for command in (
        *(work.work, work.parts, work.source, scale.scale, mutants.mutants),
        *(run.run, run.floor, run.small, run.large, run.shapes, run.guard),
        *(interfaces.interfaces, real_code.real_code),
    )
}
_PACKAGES = "numpy sympy symengine pytensor numexpr numba jax torch dask llvmlite egglog"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog="commands:\n" + "\n".join(f"  {name:12}{job.__doc__}" for name, job in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("commands", nargs="+", choices=[*COMMANDS, "all"], metavar="COMMAND", help="see below, or all")
    add_case_options(parser)
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS), metavar="PEER", help="for `floor`")
    add("--page-faults", action="store_true", help="leave the allocator as it comes, which slows the peers")
    add("--verbose", action="store_true", help="also print a row for each case")
    add("--json", type=Path, metavar="FILE", help="write every table here, with times in seconds")
    add("--plot", type=Path, metavar="FILE", help="draw the results of `run` here")
    return parser


def _machine() -> dict[str, str]:
    found = {package.name.lower(): package.version for package in importlib.metadata.distributions()}
    return {
        "platform": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "load": f"{os.getloadavg()[0]:.1f}",
        "python": platform.python_version(),
        **{name: found.get(name, "missing") for name in _PACKAGES.split()},
    }


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    cases = chosen_cases(parser, options, options.suite.formulas)

    report = {"machine": _machine()}
    print(", ".join(f"{name} {value}" for name, value in report["machine"].items()), end="\n\n")
    np.seterr(all="ignore")
    if not options.page_faults:
        keep_freed_memory()
    for name in COMMANDS if "all" in options.commands else options.commands:
        command, start = COMMANDS[name], time.perf_counter()
        given = {"cases": cases, "peers": options.peers, "suite": options.suite}
        for table in command(*[given[name] for name in inspect.signature(command).parameters]):
            report.setdefault(name, {})[table.title] = table.rows
            if table.rows and (options.verbose or not table.detail):
                print(table, flush=True)
        print(f"{name} took {time.perf_counter() - start:.0f} s\n", file=sys.stderr)
        if options.json:
            options.json.write_text(json.dumps(report, indent=1), "utf-8")
        if options.plot and name == "run":
            plot(report["run"]["Run time"], options.plot)
    for fault in faults:
        print(f"differs from NumPy: {fault}", file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
