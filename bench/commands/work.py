"""What simplifying gains, and what it costs, beside SymPy, SymEngine and PyTensor."""

from __future__ import annotations

import functools
import signal
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import sympy

from bench.cases import Case, Reference, define
from bench.counter import work as count
from bench.measure import (
    Call,
    Row,
    attempt,
    by_family,
    each,
    gain,
    median_time,
    prediction,
    race,
    ratios,
    timed,
    verify,
)
from bench.peers.simplifiers import PyTensorGraph, Symbolic, symengine_cse
from bench.tables import Table

PEERS = ("sympy.cse", "sympy.simplify", "SymEngine cse", "PyTensor")
PARTS = {
    "sharing alone": "none",
    "e-graph rules alone": "rules",
    "normal forms alone": "steps,stable,-sympy_proposals",
    "rules and normal forms": "default,-sympy_proposals",
    "normal forms and SymPy proposals": "steps,stable",
    "all": "default",
}
SIMPLIFY_SECONDS = 2
LARGEST_GAIN = 16
"""So that a formula which cancels to nothing does not carry the mean."""
TIE = 1.02


def work(cases: Sequence[Case]) -> Iterator[Table]:
    """Work and time to simplify, beside SymPy, SymEngine and PyTensor."""
    _compare(Case("warm-up", "x*x/(x + x*x) + 2*x", {"x": next(iter(cases[0].inputs.values()))}))
    works, times = zip(*map(_compare, each(cases)), strict=True)
    yield Table("Work", works, detail=True)
    yield Table("Time to simplify", times, detail=True)
    yield Table("How many times less work algsimp does", [
        {
            "family": family,
            "cases": len(rows),
            "than as written": _capped_gain(rows, "as written", "algsimp"),
            "than the best peer": _capped_gain(rows, "best peer", "algsimp"),
            "cases behind": len(_behind(rows, "algsimp")),
            "no ranges: than the best peer": _capped_gain(rows, "best peer", "no ranges"),
            "no ranges: cases behind": len(_behind(rows, "no ranges")),
        }
        for family, rows in by_family(works).items()
    ])  # fmt: skip
    yield Table("Each simplifier", [
        {
            "simplifier": name,
            "cases answered": len(ratios(works, "as written", name)),
            "less work than as written, x": _capped_gain(works, "as written", name),
            "median time": median_time(times, name),
            "longest time": max((row[name] for row in times if name in row), default=None),
            "time against algsimp's, x": gain(times, name, "algsimp"),
        }
        for name in ("algsimp", "no ranges", *PEERS)
    ])  # fmt: skip
    yield Table("Cases where a peer leaves less work", _behind(works, "algsimp"))


def _compare(case: Case) -> tuple[Row, Row]:
    arrays = case.sample()
    reference = Reference(case, arrays)
    works: Row = {"case": case.name, "as written": count(case.function(), arrays)}
    times: Row = {"case": case.name}
    for name, version in (("algsimp", case), ("no ranges", case.without_ranges())):
        result, times[name] = timed(version.simplify)
        function = case.with_program(str(result)).function()
        verify(reference, function(*arrays), f"{case.name}: the text ({name})")
        works[name] = count(function, arrays)

    def enter(name: str) -> None:
        outputs, amount, times[name] = _run_peer(name, case, arrays)
        if not reference.accepts(outputs):
            raise ArithmeticError("its answer differs from NumPy's")
        works[name] = amount

    for name in PEERS:
        attempt(f"{case.name}: {name}", functools.partial(enter, name))
    works["best peer"] = min(works[name] for name in ("as written", *PEERS) if name in works)
    return works, times


def _run_peer(name: str, case: Case, arrays: Sequence[Any]) -> tuple[Any, int, float]:
    """The outputs of a peer's answer, its work, and the time to find it. Reading the case is not timed."""
    if name == "PyTensor":
        graph, elapsed = timed(PyTensorGraph(case).rewritten)
        return *PyTensorGraph.run(graph, arrays), elapsed
    symbolic = Symbolic(case)
    find = {
        "sympy.cse": lambda: sympy.cse(symbolic.outputs),
        "sympy.simplify": lambda: _in_time(lambda: sympy.cse(list(map(sympy.simplify, symbolic.outputs)))),
    }.get(name) or symengine_cse(symbolic.outputs)
    answer, elapsed = timed(find)
    function = symbolic.lambdified(answer)
    return function(*arrays), count(function, arrays), elapsed


class _Expired(BaseException):
    """Not an `Exception`, which SymPy catches in places."""


def _in_time(job: Call) -> Any:
    def expire(*_: Any) -> None:
        raise _Expired

    signal.signal(signal.SIGVTALRM, expire)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, SIMPLIFY_SECONDS)
        return job()
    except _Expired:
        raise TimeoutError(f"no answer in {SIMPLIFY_SECONDS} s") from None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _capped_gain(rows: Sequence[Row], above: str, below: str) -> float | None:
    found = [min(ratio, LARGEST_GAIN) for ratio in ratios(rows, above, below)]
    return statistics.geometric_mean(found) if found else None


def _behind(rows: Sequence[Row], ours: str) -> list[Row]:
    return [row for row in rows if row[ours] > TIE * row["best peer"]]


def parts(cases: Sequence[Case]) -> Iterator[Table]:
    """What the e-graph rules, the normal forms and the SymPy proposals each contribute."""
    works, times = [], []
    for case in each(cases):
        arrays = case.sample()
        works.append({"case": case.name, "as written": count(case.function(), arrays)})
        times.append({})
        for name, rules in PARTS.items():
            result, times[-1][name] = timed(functools.partial(case.simplify, rules=rules))
            works[-1][name] = count(case.with_program(str(result)).function(), arrays)
    yield Table("Work with parts of the search", works, detail=True)
    yield Table("What each part of the search gives", [
        {
            "parts": name,
            "rules=": f"`{rules}`",
            "less work than as written, x": _capped_gain(works, "as written", name),
            "cases dearer than with all": sum(ratio > TIE for ratio in ratios(works, name, "all")),
            "median time": median_time(times, name),
        }
        for name, rules in PARTS.items()
    ])  # fmt: skip


def source(cases: Sequence[Case]) -> Iterator[Table]:
    """Run time of `source()` beside `sympy.lambdify(cse=True)` and NumPy."""
    rows = list(map(_time_source, each(cases)))
    yield Table("Run time of NumPy code", rows, detail=True)
    yield Table("How many times faster `source()` runs", [
        {
            "family": family,
            "than as written": gain(group, "NumPy", "source()"),
            "than sympy.lambdify": gain(group, "sympy.lambdify", "source()"),
            "at worst": min(ratios(group, "sympy.lambdify", "source()"), default=None),
            "cases slower": sum(ratio < 1 / TIE for ratio in ratios(group, "sympy.lambdify", "source()")),
        }
        for family, group in by_family(rows).items()
    ])  # fmt: skip
    yield Table("The cost model for NumPy source", [prediction("numpy", rows, "no rewrites", "source()")])


def _time_source(case: Case) -> Row:
    arrays, result, plain = case.sample(), case.simplify(), case.simplify(rules="none")
    functions = {
        "NumPy": case.function(),
        "sympy.lambdify": attempt(f"{case.name}: SymPy", lambda: Symbolic(case).lambdified()),
        "no rewrites": define(plain.source()),
        "source()": define(result.source()),
    }
    verify(Reference(case, arrays), functions["source()"](*arrays), f"{case.name}: source()")
    times = race({name: functools.partial(f, *arrays) for name, f in functions.items() if f}, pause=0)
    return {"case": case.name, **times, "cost before": plain.cost_after, "cost after": result.cost_after}
