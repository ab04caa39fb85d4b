"""E-matching, in egglog. No other module imports it."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from algsimp.ir.errors import AlgsimpError
from algsimp.rewrite.egraph.encoding import CONSTANT, MOST_TERMS, OPAQUE, TERM_BITS, Encoding
from algsimp.rewrite.egraph.graph import Graph
from algsimp.rewrite.rulebook.rule import MOST_OPERANDS


def _import_bindings() -> ModuleType:
    """Imports `egglog.bindings`, and puts off the package's `__init__` until someone else uses the package.

    That `__init__` builds a Python interface which is not needed here, and takes ten times as long.
    """
    if "egglog" in sys.modules or not (outer := importlib.util.find_spec("egglog")):
        return importlib.import_module("egglog.bindings")
    inner = importlib.machinery.PathFinder.find_spec("egglog.bindings", outer.submodule_search_locations)
    assert outer.loader and inner and inner.loader
    outer.loader = importlib.util.LazyLoader(outer.loader)
    package, module = map(importlib.util.module_from_spec, (outer, inner))
    inner.loader.exec_module(module)
    outer.loader.exec_module(package)
    package.bindings = module  # type: ignore[attr-defined]
    sys.modules.update({outer.name: package, inner.name: module})
    return module


if TYPE_CHECKING:
    from egglog import bindings
else:
    bindings = _import_bindings()

_NO_OPERAND = MOST_TERMS
_ROWS_PER_BATCH = 64
"""The rule that unpacks a batch tries this many places in it, whatever its length."""
_MOST_ROWS_LOADED = 200_000
"""An engine is dropped after loading about this many rows, since its memory grows with reuse."""
_ROWS_PER_USE = 100
"""Each use leaves schedules and vectors behind, which take the memory of about this many rows."""
_ENGINES_PER_THREAD = 4
"""A thread seldom alternates between more rule sets and modes than this."""
_RULE_TIME = re.compile(r'"(\d+)": ([\d.]+)([nµm]?)s')
"""Finds each rule's time in the text of a report.

The `timedelta`s of egglog 13 lose a factor of 1000, and the digits with it.
"""
_SECONDS = {"n": 1e-9, "µ": 1e-6, "m": 1e-3, "": 1.0}


def _field(word: str, place: int) -> str:
    return f"(& (>> {word} {place * TERM_BITS}) {MOST_TERMS})"


_PRELUDE = f"""
    (datatype E (Term i64) (Apply i64 i64 E E E))
    (sort Words (Vec i64))
    (relation Rows (Words))
    (relation Unions (Words))
    (relation Place (i64))
    {" ".join(f"(Place {2 * k})" for k in range(_ROWS_PER_BATCH))}
    (ruleset load)
    (rule ((Rows words) (Place k) (< k (vec-length words)))
          ((let head (vec-get words k)) (let tail (vec-get words (+ k 1)))
           (union (Term {_field("head", 0)})
                  (Apply {_field("head", 1)} {_field("head", 2)}
                         {" ".join(f"(Term {_field('tail', k)})" for k in range(MOST_OPERANDS))})))
          :ruleset load)
    (rule ((Unions words) (Place k) (< k (vec-length words)))
          ((union (Term (vec-get words k)) (Term (vec-get words (+ k 1)))))
          :ruleset load)
    (rule ((Rows words)) ((delete (Rows words))) :ruleset load)
    (rule ((Unions words)) ((delete (Unions words))) :ruleset load)
    (ruleset forget)
    (ruleset clear)
    (rule ((= e (Term i))) ((delete (Term i))) :ruleset clear)
    (rule ((= e (Apply s l a b c))) ((delete (Apply s l a b c))) :ruleset clear)
"""


class Engine:
    """An egglog e-graph for one program after another. Emptying its tables is quicker than push and pop."""

    def __init__(self, encoding: Encoding) -> None:
        self.rows_loaded = 0
        self._encoding = encoding
        self._graph = bindings.EGraph()
        self._run(_PRELUDE)
        self._load, self._forget, self._clear = (
            self._graph.parse_program(f"(run {name} 1)") for name in ("load", "forget", "clear")
        )
        self._widths: set[int] = set()
        self._declared: set[int] = set()
        self._schedules: dict[tuple[int, ...], list[bindings._Command]] = {}
        self._loaded_symbols: dict[int, int] = {}
        self._loaded_merges = 0

    def _run(self, text: str) -> None:
        self._graph.run_program(*self._graph.parse_program(text))

    def _loading(self, graph: Graph, terms: Iterable[int]) -> list[bindings._Command]:
        """The commands that add the terms and equalities that are new since the last call.

        Both orders of commutative operands are stored, so that each rule needs only one.
        """
        words: list[int] = []
        for term in terms:
            symbol = graph.symbols[term]
            if self._loaded_symbols.get(term) == symbol or (symbol == OPAQUE and not graph.operands[term]):
                continue
            self._loaded_symbols[term] = symbol
            node, head = graph.nodes[term], term | graph.labels[term] << 2 * TERM_BITS
            operands = graph.operands[term] if len(graph.operands[term]) <= MOST_OPERANDS else ()
            words += (head | symbol << TERM_BITS, _packed(operands))
            if node.operator.commutative:
                words += (words[-2], _packed(operands[::-1]))
            elif node.op == "constant" and symbol != CONSTANT:
                words += (head | CONSTANT << TERM_BITS, words[-1])
        pairs = [term for equality in graph.merges[self._loaded_merges :] for term in equality[:2]]
        self._loaded_merges = len(graph.merges)
        self.rows_loaded += len(words) // 2
        return [*self._batches("Rows", words), *self._batches("Unions", pairs), *self._load]

    def _batches(self, relation: str, words: list[int]) -> Iterator[bindings._Command]:
        """The commands that store the words. Each is parsed alone, as egglog 13 needs quadratic memory."""
        for start in range(0, len(words), 2 * _ROWS_PER_BATCH):
            batch = " ".join(map(str, words[start : start + 2 * _ROWS_PER_BATCH]))
            yield from self._graph.parse_program(f"({relation} (vec-of {batch}))")

    def match(
        self, graph: Graph, terms: Iterable[int], rules: Sequence[int], seconds: dict[str, float] | None
    ) -> list[tuple[int, ...]]:
        """The matches that are new since each rule last ran: its index, then a term for each part.

        Adds the time that each rule took to `seconds`, under its name.
        """
        *_, output = self._graph.run_program(*self._loading(graph, terms), *self._schedule(tuple(rules)))
        assert isinstance(output, bindings.RunScheduleOutput)
        if seconds is not None:
            for index, number, unit in _RULE_TIME.findall(str(output.report)):
                name = self._encoding.rules[int(index)].name
                seconds[name] = seconds.get(name, 0) + float(number) * _SECONDS[unit]
        if not output.report.updated:
            return []
        tables, integer = self._graph.freeze().functions, self._graph.value_to_i64
        members = {row.output: row for row in tables["Term"].rows}
        self._graph.run_program(*self._forget)
        rows = (row.inputs for width in self._widths for row in tables[f"Match{width}"].rows)
        return [
            (integer(index), *[integer(members[part].inputs[0]) for part in parts]) for index, *parts in rows
        ]

    def clear(self) -> None:
        self._graph.run_program(*self._clear)
        self._loaded_symbols, self._loaded_merges = {}, 0
        self.rows_loaded += _ROWS_PER_USE

    def _schedule(self, rules: tuple[int, ...]) -> list[bindings._Command]:
        """The command that runs these rules together, once."""
        if rules not in self._schedules:
            for index in set(rules) - self._declared:
                self._declare(index)
            name = f"together{len(self._schedules)}"
            self._run(f"(unstable-combined-ruleset {name} {' '.join(f'rule{index}' for index in rules)})")
            self._schedules[rules] = self._graph.parse_program(f"(run {name} 1)")
        return self._schedules[rules]

    def _declare(self, index: int) -> None:
        """Gives egglog a rule, in a ruleset of its own, that records each match in a table."""
        width = len(self._encoding.rules[index].left_parts)
        parts = " ".join(f"v{k}" for k in range(width))
        if width not in self._widths:
            self._widths.add(width)
            self._run(f"(relation Match{width} (i64{' E' * width}))")
            self._run(
                f"(rule ((Match{width} k {parts})) ((delete (Match{width} k {parts}))) :ruleset forget)"
            )
        self._declared.add(index)
        self._run(
            f"(ruleset rule{index}) (rule ({self._encoding.query(index)}) ((Match{width} {index} {parts}))"
            f' :name "{index}" :ruleset rule{index})'
        )


def _packed(operands: tuple[int, ...]) -> int:
    """The operands' numbers in one word."""
    a, b, c = (*operands, _NO_OPERAND, _NO_OPERAND, _NO_OPERAND)[:MOST_OPERANDS]
    return a | b << TERM_BITS | c << 2 * TERM_BITS


_local = threading.local()  # egglog panics if a graph crosses threads
_alive: weakref.WeakSet[Engine] = weakref.WeakSet()
_inherited: list[Engine] = []
"""Keeps other threads' engines alive in a forked child, where dropping them would make egglog panic."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: _inherited.extend(_alive.copy()), after_in_parent=_inherited.clear)


@contextlib.contextmanager
def empty_engine(encoding: Encoding) -> Iterator[Engine]:
    """Lends this thread's engine for the rules. One that was interrupted is never lent again."""
    engines: OrderedDict[Encoding, Engine] = vars(_local).setdefault("engines", OrderedDict())
    try:
        engine = engines.pop(encoding, None) or Engine(encoding)
        _alive.add(engine)
        yield engine
        engine.clear()
    except BaseException as error:
        if isinstance(error, bindings.EggSmolError) or type(error).__name__ == "PanicException":
            raise AlgsimpError(f"egglog failed on these rules: {error}") from None
        raise
    if engine.rows_loaded < _MOST_ROWS_LOADED:
        engines[encoding] = engine
        if len(engines) > _ENGINES_PER_THREAD:
            engines.popitem(last=False)
