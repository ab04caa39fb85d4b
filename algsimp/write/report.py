"""What a simplification gained, for people and for scripts."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import indent
from typing import TypedDict

from algsimp.answer import Answer
from algsimp.contract.lowering import lowered
from algsimp.ir import shapes
from algsimp.ir.defined import inlined
from algsimp.ir.printer import program_text
from algsimp.ir.program import Program
from algsimp.rewrite import cost
from algsimp.write.source.module import peak_memory

_ARITHMETIC = ("add", "subtract", "multiply", "square")


class Change(TypedDict):
    before: float
    after: float


class Summary(TypedDict):
    """What a simplification gained, ready for JSON."""

    mode: str
    inputs: dict[str, str]
    conditions: list[str]
    cost: Change
    multiply_adds: Change
    peak_bytes: Change
    rules: list[str]
    stop_reason: str


def multiply_adds(program: Program) -> int:
    """Multiplications and additions of elements. A contraction or a solve counts one for each pair."""
    total = 0
    for node in lowered(program).nodes():
        if node.op in _ARITHMETIC:
            total += shapes.nominal_size(node.shape)
        elif node.operator.combiner in _ARITHMETIC:
            total += shapes.nominal_size(node.args[0].shape)
        else:
            total += cost.multiply_adds(node)
    return total


def summary(answer: Answer, mode: str) -> Summary:
    original, program = answer.original.with_outputs(inlined(answer.original.outputs)), answer.program
    return Summary(
        mode=mode,
        inputs={name: str(spec) for name, spec in original.inputs.items()},
        conditions=list(answer.conditions),
        cost=Change(before=answer.cost_before, after=answer.cost_after),
        multiply_adds=Change(before=multiply_adds(original), after=multiply_adds(program)),
        peak_bytes=Change(
            before=peak_memory(original, exact=True), after=peak_memory(program, exact=mode == "exact")
        ),
        rules=list(answer.rules_used),
        stop_reason=answer.stop_reason,
    )


def explanation(answer: Answer, mode: str, texts: Sequence[str] = ()) -> str:
    """The report for people. `texts` are those of the program before and after, if not the plain ones."""
    before, after = texts or [program_text(x, typed=True) for x in (answer.original, answer.program)]
    facts = summary(answer, mode)
    sections = {
        "Inputs": "\n".join(f"{name}: {spec}" for name, spec in facts["inputs"].items()) or "none",
        "Before": before,
        "After": after,
    }
    lines = [f"{title}\n{indent(text, '  ')}" for title, text in sections.items()]
    lines += ["", f"{'':20}{'before':>15}{'after':>15}"]
    for label, change in (
        ("cost", facts["cost"]),
        ("multiply-adds", facts["multiply_adds"]),
        ("peak memory, bytes", facts["peak_bytes"]),
    ):
        lines.append(f"{label:20}{change['before']:15,.0f}{change['after']:15,.0f}")
    if not all(shapes.is_concrete(spec.shape) for spec in answer.original.inputs.values()):
        lines.append(f"(an unknown extent counts as {shapes.nominal_size(('N',))})")
    return "\n".join(
        [
            *lines,
            "",
            f"Mode: {mode}",
            f"Rules: {', '.join(answer.rules_used) or 'none'}",
            f"Conditions: {'; '.join(answer.conditions) or 'none'}",
            f"Stopped: {answer.stop_reason}",
        ]
    )
