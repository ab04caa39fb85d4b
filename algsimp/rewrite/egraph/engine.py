"""Equality saturation in egglog. No other module imports it."""

from __future__ import annotations

import os
import re
import tempfile
import threading
import weakref
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from egglog import bindings

from algsimp.ir.errors import AlgsimpError
from algsimp.rewrite.context import Context
from algsimp.rewrite.egraph.census import Census
from algsimp.rewrite.egraph.encoding import SAME, Encoding, Row, Tables

_SPAN = bindings.RustSpan("", 0, 0)
_MOST_WEAR = 200_000
"""Memory creeps in a graph that is used for ever, so one is dropped after about this many rows."""
_GRAPHS_PER_THREAD = 4
_ROW_TEXT = "\t".join(["%d"] * 7) + "\t%r\t%d\n"
_RULE_TIME = re.compile(r'"(\d+)": ([\d.]+)([nµm]?)s')
"""In a report's text. egglog 13 loses a factor of 1000, and the digits with it, in its `timedelta`s."""
_SECONDS = {"n": 1e-9, "µ": 1e-6, "m": 1e-3, "": 1.0}
_local = threading.local()  # egglog panics if a graph crosses threads
_alive: weakref.WeakSet[_Graph] = weakref.WeakSet()
_inherited: list[_Graph] = []
"""A forked child would drop the other threads' graphs, and panic. It keeps them instead."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: _inherited.extend(_alive.copy()), after_in_parent=_inherited.clear)


@dataclass
class Saturation:
    tables: Tables
    matches: Counter[str]
    seconds: dict[str, float]
    """Matches and search time by egglog rule."""
    sizes: list[int]
    """E-nodes at the start and after each iteration."""
    stop_reason: str


class _Graph:
    """An e-graph for one program after another. Emptying its tables is far quicker than push and pop."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding, self.wear = encoding, 0
        _alive.add(self)
        self.graph = bindings.EGraph()
        self._run(encoding.prelude)
        self._declared: set[str] = set()
        self._schedules: dict[tuple[str, ...], list[Any]] = {}

    def _run(self, text: str) -> list[Any]:
        return self.graph.run_program(*self.graph.parse_program(text))

    def _schedule(self, rulesets: Iterable[str]) -> list[Any]:
        """The commands that run them together, once."""
        if (key := tuple(rulesets)) not in self._schedules:
            for name in key:
                for command in self.encoding.rulesets[name]:
                    if command not in self._declared:
                        self._declared.add(command)
                        self._run(command)  # one at a time: the parser copies its input for each token
            name = f"union{len(self._schedules)}"
            self._run(f"(unstable-combined-ruleset {name} {' '.join(key)})")
            self._schedules[key] = self.graph.parse_program(f"(run {name} 1)")
        return self._schedules[key]

    def saturate(self, rows: Sequence[Row], context: Context) -> Saturation:
        self._insert(rows)
        budget = context.budget
        result = Saturation(self._tables(), Counter(), {}, [], "iteration limit")
        result.sizes.append(_size(result.tables))
        held_back = False
        for _ in range(budget.iterations):
            if result.sizes[-1] > budget.nodes or context.out_of_time():
                result.stop_reason = "node limit" if result.sizes[-1] > budget.nodes else "time limit"
                break
            census = Census(self.encoding, result.tables, rows)
            ready = census.ready()
            allowed = census.within(ready, max(budget.matches, 4 * len(rows)))
            held_back |= len(allowed) < len(ready)
            if not (allowed and self._iterate(allowed, result, timed=bool(context.observer))):
                result.stop_reason = "match limit" if held_back else "saturated"
                break
            result.tables = self._tables()
            result.sizes.append(_size(result.tables))
        self.graph.run_program(*self._schedule(f"clear{name}" for name in result.tables))
        self.wear += result.sizes[-1] + 100
        return result

    def _insert(self, rows: Sequence[Row]) -> None:
        load = self._schedule(f"load{code}" for code in sorted({row[0] for row in rows}))
        handle, path = tempfile.mkstemp(suffix=".tsv")  # a file is by far the quickest way in
        try:
            with open(handle, "wb") as file:
                file.write("".join([_ROW_TEXT % row for row in rows]).encode())
            self.graph.run_program(bindings.Input(_SPAN, "Row", path), *load)
        finally:
            os.unlink(path)

    def _iterate(self, rulesets: list[str], result: Saturation, *, timed: bool) -> bool:
        """Whether anything changed."""
        report = self.graph.run_program(*self._schedule(rulesets))[0].report  # type: ignore[union-attr]
        result.matches.update({name: count for name, count in report.num_matches_per_rule.items() if count})
        for name, number, unit in _RULE_TIME.findall(str(report)) if timed else ():
            result.seconds[name] = result.seconds.get(name, 0) + float(number) * _SECONDS[unit]
        return bool(report.updated)

    def _tables(self) -> Tables:
        functions, integer = self.graph.freeze().functions, self.graph.value_to_i64
        classes: dict[Any, int] = defaultdict(lambda: len(classes))
        tables: Tables = {
            "Id": [(integer(row.inputs[0]), classes[row.output]) for row in functions["Id"].rows]
        }
        for name in self.encoding.constructors[1:]:
            attribute = self.graph.value_to_f64 if name == "Number" else integer
            for row in functions[name].rows if name in functions else ():
                dtype, second, *operands = row.inputs
                decoded = (
                    integer(dtype),
                    attribute(second),
                    *map(classes.__getitem__, operands),
                    classes[row.output],
                )
                tables.setdefault(name, []).append(decoded)
        return tables


def _size(tables: Tables) -> int:
    return sum(len(rows) for name, rows in tables.items() if name != "Id")


def saturate(encoding: Encoding, rows: Sequence[Row], context: Context) -> Saturation:
    if all(
        row[0] != SAME for row in rows
    ):  # with nothing to merge and no rule to fire, it is saturated already
        tables = encoding.tables(rows)
        if not Census(encoding, tables, rows).ready():
            return Saturation(tables, Counter(), {}, [_size(tables)], "saturated")
    graphs: OrderedDict[Encoding, _Graph] = _local.__dict__.setdefault("graphs", OrderedDict())
    try:
        # Out of the cache while in use, so that an interrupted graph is never seen again.
        graph = graphs.pop(encoding, None) or _Graph(encoding)
        result = graph.saturate(rows, context)
    except BaseException as error:
        if isinstance(error, bindings.EggSmolError) or type(error).__name__ == "PanicException":
            raise AlgsimpError(f"egglog failed on these rules: {error}") from None
        raise
    if graph.wear < _MOST_WEAR:
        graphs[encoding] = graph
        if len(graphs) > _GRAPHS_PER_THREAD:
            graphs.popitem(last=False)
    return result
