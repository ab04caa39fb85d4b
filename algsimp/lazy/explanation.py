"""`explain`: what became of each line of a jitted function, and the programs that it ran."""

from __future__ import annotations

import dataclasses
import linecache
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from textwrap import indent
from typing import TypeVar

import numpy as np

from algsimp.answer import Answer
from algsimp.calls.compiled import Compiled, searched
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.extents import AtExtents
from algsimp.ir.program import Program, Spec
from algsimp.lazy.deferred.execution import Execution
from algsimp.lazy.deferred.pending import History
from algsimp.lazy.formula.attempt import Attempt, describe
from algsimp.lazy.formula.link import trace_formula
from algsimp.lazy.formula.script import Parameters, Script, set_miss
from algsimp.lazy.trial import Trial
from algsimp.options import Options
from algsimp.read.trace import kinds, trees
from algsimp.read.trace.arrays import LazyArray, lazy_among
from algsimp.read.trace.handler import Handler, Record, package_of_frame
from algsimp.read.trace.operations import Args, Function, Keywords, Operation
from algsimp.rewrite.cost import as_cost_model, total_cost
from algsimp.write import report

T = TypeVar("T")

_ARGUMENTS_COPIED = 100_000
"""Arguments whose containers hold more items than this are not copied."""
_PROGRAMS_SHOWN = 8
"""The most programs that one explanation prints."""


@dataclass
class _Line:
    fused: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


class _Lines:
    """Watches a handler, and files what it does under the line of the traced code that led to it."""

    def __init__(self, handler: Handler) -> None:
        self._lines: dict[tuple[str, int], _Line] = {}
        self._record, self._run = handler.record, handler.run
        self._convert, self._expose = handler.convert, handler.expose
        self._has_values = handler.has_values
        vars(handler).update(executes=lambda *_: False)  # a statement that runs whole would show nothing
        vars(handler).update(record=self.record, run=self.run, convert=self.convert, expose=self.expose)

    def record(self, record: Record, operation: Operation, args: Args, keywords: Keywords) -> object:
        result = self._record(record, operation, args, keywords)
        if not operation.is_free and (type(result) is LazyArray or not operation.is_python):
            self._here().fused.append(operation.name)
        return result

    def run(
        self, operation: Operation, args: Args, keywords: Keywords, refusal: AlgsimpError | None
    ) -> object:
        if refusal is not None and any(isinstance(x, np.ndarray) for x in trees.arguments(args, keywords)):
            reason = str(refusal).partition(": use ")[0]
            self._here().remarks.append(f"left to NumPy: {operation.name} ({reason})")
        return self._run(operation, args, keywords, refusal)

    def convert(self, array: LazyArray, function: Callable[..., T]) -> T:
        if array.term.node.args and self._has_values:
            use = "a branch" if function.__name__ == "bool" else "Python"
            self._here().remarks.append(f"computed here: {use} needs the value")
        return self._convert(array, function)

    def expose(self, values: Args, reason: object) -> Args:
        if any(x.is_pending for x in lazy_among(trees.leaves(tuple(values), kinds.ARGUMENTS_SEEN))):
            self._here().remarks.append(f"computed here: {describe(reason)} needs real arrays")
        return self._expose(values, reason)

    def _here(self) -> _Line:
        frame = sys._getframe(1)
        while frame.f_back and package_of_frame(frame) in ("algsimp", "numpy"):
            frame = frame.f_back
        return self._lines.setdefault((frame.f_code.co_filename, frame.f_lineno), _Line())

    def __str__(self) -> str:
        rows, previous = [], None
        for (filename, number), line in self._lines.items():
            rows += [filename] * (filename != previous)
            rows.append(f"  line {number}: {linecache.getline(filename, number).strip()}".removesuffix(": "))
            fused = [f"fused: {', '.join(dict.fromkeys(line.fused))}"] * bool(line.fused)
            rows += [f"    {remark}" for remark in dict.fromkeys(fused + line.remarks)]
            previous = filename
        return "\n".join(rows)


def explain(
    function: Function, args: Args, keywords: Keywords, history: History, largest: int, trial: Trial | None
) -> str:
    """Runs the call on copies of its arrays, and describes how it ran.

    `trial` is what earlier calls of this kind have shown, if there were any.
    """
    args, keywords = _copied(args, keywords)
    options, parameters = history.options, Parameters(function)
    attempt = Attempt(function, Script(parameters), options, {}, largest, specializes=True)
    lines = _Lines(attempt)
    formula = trace_formula(attempt, function, args, keywords)
    if trial is not None and trial.formula_failure:
        formula.script, attempt.failure = None, trial.formula_failure
    if attempt.is_element_loop or (formula.script and not formula.compiled):
        return f"Runs as written, in NumPy: {attempt.failure or 'it has nothing to fuse'}."
    if formula.script is not None and formula.program is not None:
        set_miss(formula.script, parameters, lambda *args, **keywords: None)
        formula.script(*args, **keywords)
        heading = "A formula: later calls check what it reads and run its program, without its Python."
        if trial is not None and trial.plain_reason:
            heading = (
                f"Runs as written, in NumPy: {trial.plain_reason}. As a formula it would run as follows."
            )
        answers = [_answer(formula.program, formula.compiled, options)]
    else:
        lines = _Lines(execution := Execution(function, history, largest))
        del execution.tape.apply_elementwise, execution.tape.store_slice  # they bypass the handler
        execution.call(function, args, keywords)
        heading = f"Its Python runs at every call, because {attempt.failure}."
        if trial is not None and trial.plain_reason:
            heading = (
                f"Runs as written, in NumPy: {trial.plain_reason}. On lazy arrays it would run as follows."
            )
        versions = [x.version for x in dict.fromkeys(execution.pending.segments) if x.version]
        answers = [_answer(x.program, x.compiled, options) for x in versions[:_PROGRAMS_SHOWN]]
    reports = [report.explanation(answer, options.mode) for answer in answers]
    if len(reports) > 1:
        reports = [f"Part {k}\n{indent(text, '  ')}" for k, text in enumerate(reports, 1)]
    return "\n\n".join(filter(None, [heading, str(lines), *(reports or ["Nothing is fused."])]))


def _copied(args: Args, keywords: Keywords) -> tuple[Args, Keywords]:
    """The arguments, with a copy of each NumPy array."""
    if any(trees.children(leaf) is not None for leaf in trees.arguments(args, keywords, _ARGUMENTS_COPIED)):
        return args, keywords
    return trees.map_arguments(lambda x: x.copy("K") if type(x) is np.ndarray else x, args, keywords)


def _answer(program: Program, compiled: Compiled | None, options: Options) -> Answer:
    """The simplified program, at the extents of the call's own."""
    if compiled is None or (answer := compiled.answer) is None:
        return searched(program, options)
    pairs = [(spec.shape, program.inputs[name].shape) for name, spec in answer.original.inputs.items()]
    lengths = {dim: int(n) for pair in pairs for dim, n in zip(*pair, strict=True) if isinstance(dim, str)}
    concrete, cost = AtExtents(lengths), as_cost_model(options.cost)
    inputs = {
        x: Spec(program.inputs[x].shape, spec.dtype, spec.range) for x, spec in answer.original.inputs.items()
    }
    before, after = (
        Program(inputs, tuple(concrete[node] for node in x.outputs))
        for x in (answer.original, answer.program)
    )
    costs = total_cost(before.outputs, cost), total_cost(after.outputs, cost)
    return dataclasses.replace(
        answer, original=before, program=after, cost_before=costs[0], cost_after=costs[1]
    )
