"""Time and memory to simplify large generated programs."""

from __future__ import annotations

import random
import resource
import sys
from collections.abc import Callable, Iterator

import numpy as np

from algsimp.ir.interpret import interpret
from bench.cases import Case, declared
from bench.measure import Row, faults, in_fresh_process, timed
from bench.tables import Table

_INPUTS = [f"x{k}" for k in range(10)]
_DECLARATION = f"{','.join(_INPUTS)}:[4096] in [0.5,1.5]"
_STEPS = (
    "({a}*{x} + {b}*{x})*{c}/(1 + {x})",
    "({a}*{b} + {c}*{x})/({a} + {x})",
    "sqrt({a}*{a} + {c}*{b}*{x})*0.7",
    "{x}*exp(-{c}*{a})*exp(-{c}*{b})",
)
"""Each has about six operations, and keeps values positive and moderate."""


def recurrence(operations: int) -> Case:
    """A deep DAG, in which each line reads the one before and another recent one."""
    draw = random.Random(0)
    names, lines = list(_INPUTS), []
    for k in range(operations // 6):
        operands = {"a": names[-1], "b": draw.choice(names[-10:-1]), "x": draw.choice(_INPUTS)}
        lines.append(f"v{k} = " + draw.choice(_STEPS).format(**operands, c=round(draw.uniform(0.3, 0.9), 3)))
        names.append(f"v{k}")
    return declared(f"recurrence of {operations:,} operations", "\n".join([*lines, names[-1]]), _DECLARATION)


def flat_sum(terms: int) -> Case:
    draw = random.Random(0)
    text = " + ".join(
        f"{draw.uniform(0.1, 2):.3f}*{draw.choice(_INPUTS)}*sqrt({draw.choice(_INPUTS)} + {k % 1000})"
        for k in range(terms)
    )
    return declared(f"flat sum of {terms:,} terms", text, _DECLARATION)


def products(count: int) -> Case:
    """Of pairs of ten inputs, in either order, so only 55 differ."""
    draw = random.Random(0)
    text = ", ".join(f"{draw.choice(_INPUTS)}*{draw.choice(_INPUTS)}" for _ in range(count))
    return declared(f"{count:,} products", text, _DECLARATION)


def scale() -> Iterator[Table]:
    """Ten times the program: a deep DAG, a flat sum, and products to deduplicate."""
    rows = []
    for make, size in ((recurrence, 10_000), (flat_sum, 2_000), (products, 1_000)):
        smaller, larger = (in_fresh_process(_measure, make, n) for n in (size, 10 * size))
        larger["time, x"] = larger["time"] / smaller["time"]
        larger["memory, x"] = larger["added MB"] / smaller["added MB"] if smaller["added MB"] >= 1 else None
        rows += [smaller, larger]
    yield Table("Simplifying large programs, each in a fresh process", rows)


def _measure(make: Callable[[int], Case], size: int) -> Row:
    make(120).simplify()  # imports and rule loading
    case = make(size)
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
