"""What a simplification gained, for people and for scripts."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import indent
from typing import Any

from algsimp.answer import Answer
from algsimp.contract.lowering import lowered
from algsimp.ir import shapes
from algsimp.ir.defined import inlined
from algsimp.ir.printer import program_text
from algsimp.ir.program import Program
from algsimp.rewrite import cost
from algsimp.write.source.module import peak_memory

_ARITHMETIC = ("add", "subtract", "multiply", "square")
_LABELS = {"cost": "cost", "multiply_adds": "multiply-adds", "peak_bytes": "peak memory, bytes"}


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


def summary(answer: Answer, mode: str) -> dict[str, Any]:
    """Plain data, ready for JSON."""
    original = answer.original.with_outputs(inlined(answer.original.outputs))
    before = answer.cost_before, multiply_adds(original), peak_memory(original, exact=True)
    after = (
        answer.cost_after,
        multiply_adds(answer.program),
        peak_memory(answer.program, exact=mode == "exact"),
    )
    return {
        "mode": mode,
        "inputs": {name: str(spec) for name, spec in answer.original.inputs.items()},
        "conditions": list(answer.conditions),
        **{key: {"before": old, "after": new} for key, old, new in zip(_LABELS, before, after, strict=True)},
        "rules": list(answer.rules_used),
        "stop_reason": answer.stop_reason,
    }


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
    for key, label in _LABELS.items():
        lines.append(f"{label:20}{facts[key]['before']:15,.0f}{facts[key]['after']:15,.0f}")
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
