"""Time and memory to simplify large generated programs."""

from __future__ import annotations

import resource
import sys
from collections.abc import Iterator

import numpy as np

from algsimp.ir.interpret import interpret
from bench.cases import Case
from bench.measure import Row, faults, in_fresh_process, timed
from bench.programs.suite import Suite
from bench.tables import Table


def scale(suite: Suite) -> Iterator[Table]:
    """Ten times the program: a deep DAG, a flat sum, and outputs to deduplicate."""
    rows = []
    for make, size in ((suite.recurrence, 10_000), (suite.flat_sum, 2_000), (suite.outputs, 1_000)):
        smaller, larger = (in_fresh_process(_measure, make(n), make(120)) for n in (size, 10 * size))
        larger["time, x"] = larger["time"] / smaller["time"]
        larger["memory, x"] = larger["added MB"] / smaller["added MB"] if smaller["added MB"] >= 1 else None
        rows += [smaller, larger]
    yield Table("Simplifying large programs, each in a fresh process", rows)


def _measure(case: Case, warm_up: Case) -> Row:
    warm_up.simplify()  # imports and rule loading
    before = _peak_megabytes()
    result, elapsed = timed(case.simplify)
    added = _peak_megabytes() - before
    # Python cannot compile the longest of these, so NumPy runs them an operation at a time.
    arrays = dict(zip(case.inputs, case.sample(), strict=True))
    got, wanted = interpret(result.program, arrays), interpret(result.original, arrays)
    if not all(np.allclose(*pair, rtol=1e-10, atol=0) for pair in zip(got, wanted, strict=True)):
        faults.append(case.name)
    return {
        "program": case.name,
        "distinct operations": sum(bool(node.args) for node in result.original.nodes()),
        "after": sum(bool(node.args) for node in result.program.nodes()),
        "time": elapsed,
        "added MB": added,
    }


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
