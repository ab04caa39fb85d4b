"""Run time of fused kernels beside NumPy, numexpr, Numba, `jax.jit` and `torch.compile`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

import algsimp
from algsimp.calls.version import cheapest_to_run
from algsimp.ir.node import Node
from algsimp.kernel.call.runner import compile_program
from algsimp.rewrite.passes.search import search
from bench.cases import Case, Function, Reference, declared, spread
from bench.measure import (
    Call,
    Row,
    attempt,
    by_family,
    each,
    gain,
    in_fresh_process,
    keep_freed_memory,
    median_time,
    note,
    prediction,
    race,
    ratios,
    timed,
    verify,
)
from bench.peers.compilers import PEERS
from bench.programs.suite import Suite
from bench.tables import Table

FLOOR = 0.9
"""The least speed that `jit` should have on any one case, as a share of the best peer's."""
_WORST_SHOWN = 8
_SMALL_CASES, _LARGE_CASES, _CASES_IN_EACH_LAYOUT = 6, 3, 2
_LONG_PROGRAM = 1000
"""Operations. The peers take minutes to compile many more."""
_WARM_UP = declared("warm-up", "exp(x)*(x + x*x) / x", "x:[65536] in [1,2]")
"""It takes each contender's imports and start-up out of the first case's times."""


def floor(cases: Sequence[Case], peers: Sequence[str] = tuple(PEERS)) -> Iterator[Table]:
    """Only `jit` beside the best of the peers, to find the cases where it loses."""
    rows = [_contest(case, peers=peers) for case in each(cases)]
    leads = ratios(rows, "best peer", "jit")
    yield Table("Run time", rows, detail=True)
    yield Table("How many times faster `jit` runs than the best peer", [{
        "cases": len(leads),
        "geometric mean": gain(rows, "best peer", "jit"),
        "at worst": min(leads),
        f"cases under {FLOOR}": sum(lead < FLOOR for lead in leads),
    }])  # fmt: skip
    yield _worst_cases(rows)


def run(cases: Sequence[Case]) -> Iterator[Table]:
    """`jit` and `result(...)` beside the compilers: run time, and time to the first result."""
    _contest(_WARM_UP, rounds=0)
    rows = [_contest(case, with_variants=True) for case in each(cases)]
    yield Table("Run time", rows, detail=True)
    yield Table("How many times faster `jit` runs", [
        {
            "family": family,
            "cases": len(group),
            "than NumPy": gain(group, "NumPy", "jit"),
            "than the best peer": gain(group, "best peer", "jit"),
            "at worst": min(ratios(group, "best peer", "jit")),
            f"cases under {FLOOR}": sum(ratio < FLOOR for ratio in ratios(group, "best peer", "jit")),
            "from the code generator": gain(group, "NumPy", "jit, no rewrites"),
            "from the rewrites": gain(group, "jit, no rewrites", "jit"),
        }
        for family, group in by_family(rows).items()
    ])  # fmt: skip
    yield Table("Each way to run", [
        {
            "way": name,
            "cases run": len(ratios(rows, "NumPy", name)),
            "faster than NumPy, x": gain(rows, "NumPy", name),
            "median first result": median_time(rows, f"{name}: first"),
            "first result against jit's, x": gain(rows, f"{name}: first", "jit: first"),
        }
        for name in ("jit", "result(...)", "jit, no rewrites", *PEERS, "best peer")
    ])  # fmt: skip
    yield _worst_cases(rows)
    yield Table("The cost model for kernels", [prediction("kernel", rows, "jit, no rewrites", "result(...)")])


def small(cases: Sequence[Case]) -> Iterator[Table]:
    """The same contest at 100 elements, on evenly spaced elementwise cases."""
    chosen = spread([case for case in cases if case.is_elementwise], _SMALL_CASES)
    yield _comparison("100 elements", [_contest(case.reshaped(100)) for case in chosen])


def large(cases: Sequence[Case]) -> Iterator[Table]:
    """The same at 1e6 and 1e7 elements, on such cases with one output and a transcendental function."""
    elementwise = [case for case in cases if case.is_elementwise and len(case.written.outputs) == 1]
    transcendental = [case for case in elementwise if any(map(_is_transcendental, case.operations))]
    chosen = spread(transcendental, _LARGE_CASES)
    for keep, allocator in ((True, "freed memory kept"), (False, "page faults included")):
        for size, rows in in_fresh_process(_large_contests, chosen, keep).items():
            yield _comparison(f"{size:,} elements, {allocator}", rows)


def _is_transcendental(node: Node) -> bool:
    return node.operator.rounds and node.op != "power"  # most powers are whole ones


def _large_contests(cases: Sequence[Case], keep: bool) -> dict[int, list[Row]]:
    if keep:
        keep_freed_memory()
    return {size: [_contest(case.reshaped(size), rounds=2) for case in cases] for size in (10**6, 10**7)}


def shapes(cases: Sequence[Case], suite: Suite) -> Iterator[Table]:
    """The same on other layouts of evenly spaced elementwise cases, on reductions and on a long program."""
    chosen = [*_in_other_layouts(cases), *suite.memory_bound, suite.recurrence(_LONG_PROGRAM)]
    rows = [_contest(case) for case in each(chosen)]
    yield _comparison("Layouts, reductions and long programs", rows)
    firsts = {name: rows[-1].get(f"{name}: first") for name in ("jit", *PEERS)}
    yield Table("First result of the long program", [{"case": rows[-1]["case"], **firsts}])


def _in_other_layouts(cases: Sequence[Case]) -> Iterator[Case]:
    views = {
        "transposed": np.asfortranarray,
        "every other column": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
        "a window": lambda array: np.pad(array, 1)[1:-1, 1:-1],
    }
    for case in spread([case for case in cases if case.is_elementwise], _CASES_IN_EACH_LAYOUT):
        for label, view in views.items():
            yield dataclasses.replace(case.reshaped(512, 512), name=f"{case.name}, {label}", view=view)


def _contest(
    case: Case, rounds: int = 3, *, peers: Sequence[str] = tuple(PEERS), with_variants: bool = False
) -> Row:
    """Times `jit` and the peers on one case. The variants are `result(...)`, and `jit` with no rules."""
    arrays = case.sample()
    reference = Reference(case, arrays)
    row: Row = {"case": case.name}
    calls: dict[str, Call] = {}

    def enter(name: str, call: Call) -> object:
        result, row[f"{name}: first"] = timed(call)
        calls[name] = call
        return result

    def enter_ours(name: str, function: Function) -> None:
        verify(reference, enter(name, functools.partial(function, *arrays)), f"{case.name}: {name}")

    def enter_peer(name: str) -> None:
        if not reference.accepts(enter(name, PEERS[name](case, arrays))):
            note(f"{case.name}: {name} differs from NumPy, and is timed all the same")

    enter_ours("jit", algsimp.jit(case.function()))
    if with_variants:
        result = case.simplify(cost="kernel")
        row |= {"cost before": case.simplify(cost="kernel", rules="none").cost_after}
        row |= {"cost after": result.cost_after}
        enter_ours("result(...)", result)
        enter_ours("jit, no rewrites", algsimp.jit(case.function(), rules="none"))
    for name in peers:
        attempt(f"{case.name}: {name}", functools.partial(enter_peer, name))
    row |= race(calls, rounds)
    row["best peer"] = min((row[name] for name in peers if name in row), default=None)
    return row


def _worst_cases(rows: Sequence[Row]) -> Table:
    """All the cases under the floor, and at least the few that come closest to it."""
    ranked = sorted((row for row in rows if row["best peer"]), key=lambda row: row["best peer"] / row["jit"])
    count = max(_WORST_SHOWN, sum(row["best peer"] < FLOOR * row["jit"] for row in ranked))
    return _comparison("The cases where `jit` does worst", ranked[:count], summary=False)


def _comparison(title: str, rows: Iterable[Row], summary: bool = True) -> Table:
    rows = list(rows)
    lead = "best peer / jit"
    shown = [
        {name: row.get(name) for name in ("case", *PEERS, "jit")} | {lead: row["best peer"] / row["jit"]}
        for row in rows
    ]
    return Table(title, shown + summary * [{"case": "geometric mean", lead: gain(rows, "best peer", "jit")}])


def guard(cases: Sequence[Case]) -> Iterator[Table]:
    """What the guard that a call builds costs, on clean data and with 1% NaN."""
    rows = [row for row in map(_time_guard, each(cases)) if row]
    yield Table("Run time with and without the guard", rows, detail=True)
    if not rows:
        return
    summary = []
    for data, limit in (("clean", 1.1), ("1% NaN", 1.25)):
        costs = ratios(rows, f"guarded, {data}", f"unguarded, {data}")
        summary.append({
            "data": data,
            "geometric mean, x": gain(rows, f"guarded, {data}", f"unguarded, {data}"),
            "median, x": np.median(costs),
            "worst, x": max(costs),
            "worst case": rows[np.argmax(costs)]["case"],
            "cases over the aim": f"{sum(cost > limit for cost in costs)} of {len(costs)} over {limit}",
        })  # fmt: skip
    yield Table("Time with the guard, against the same kernel without it", summary)


def _time_guard(case: Case) -> Row | None:
    """None where a call runs the program as written, with no guard."""
    result = case.simplify(cost="kernel")
    options = dataclasses.replace(result.options, guarded=True)
    answer = cheapest_to_run(search(result.answer.original, options), options)  # a result keeps no guard
    if answer.guard is None:
        return None
    clean, holed = case.sample(), case.sample()
    largest = max(holed, key=np.size)
    if largest.ndim and largest.dtype.kind == "f":
        largest[np.random.default_rng(0).random(largest.shape) < 0.01] = np.nan
    runners = {"guarded": compile_program(answer.program, answer.guard)}
    runners["unguarded"] = compile_program(answer.program)
    calls = {}
    for data, arrays in (("clean", clean), ("1% NaN", holed)):
        verify(Reference(case, arrays), runners["guarded"](*arrays), f"{case.name}: guarded, {data}")
        for name, runner in runners.items():
            runner(*arrays)
            calls[f"{name}, {data}"] = functools.partial(runner.fast, *arrays)
    return {"case": case.name, **race(calls, rounds=4, pause=0)}
