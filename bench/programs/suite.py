"""A set of programs for every benchmark. There are two: `tuned` and `untuned`."""

from __future__ import annotations

import dataclasses
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from algsimp.ir.node import Array
from bench.cases import Case, declared
from bench.programs.models import Model

_INPUTS = [f"x{k}" for k in range(10)]
_DECLARATION = f"{','.join(_INPUTS)}:[4096] in [0.5,1.5]"
_OPERATIONS_A_STEP = 6


@dataclasses.dataclass(frozen=True)
class Suite:
    """In the templates, `x` and `y` are inputs, `c` is a float and `k` a whole number."""

    formulas: Path
    tensor_programs: Path
    functions: Mapping[str, Callable[[Array], object]]
    """Code that is more than a formula. Each takes a vector of at least 1,000 numbers from 0.5 to 3."""
    memory_bound: Sequence[Case]
    """Large reductions, transposes and formulas of a few operations."""
    models: Sequence[Model]
    steps: Sequence[str]
    """Templates of a recurrence's lines, over earlier values `a` and `b`. They keep values positive."""
    term: str
    """The template of a flat sum's terms."""
    output: str
    """The template of a program's many outputs, most of which repeat."""

    def recurrence(self, operations: int) -> Case:
        """A deep DAG, in which each line reads the one before and another recent one."""
        draw = random.Random(0)
        names, lines = list(_INPUTS), []
        for k in range(operations // _OPERATIONS_A_STEP):
            operands = {"a": names[-1], "b": draw.choice(names[-10:-1]), "x": draw.choice(_INPUTS)}
            step = draw.choice(self.steps).format(**operands, c=round(draw.uniform(0.3, 0.9), 3))
            lines.append(f"v{k} = {step}")
            names.append(f"v{k}")
        return declared(
            f"recurrence of {operations:,} operations", "\n".join([*lines, names[-1]]), _DECLARATION
        )

    def flat_sum(self, terms: int) -> Case:
        return declared(f"flat sum of {terms:,} terms", " + ".join(_filled(self.term, terms)), _DECLARATION)

    def outputs(self, count: int) -> Case:
        return declared(f"{count:,} outputs", ", ".join(_filled(self.output, count)), _DECLARATION)


def _filled(template: str, count: int) -> Iterator[str]:
    draw = random.Random(0)
    for k in range(count):
        c = f"{draw.uniform(0.1, 2):.3f}"
        yield template.format(c=c, x=draw.choice(_INPUTS), y=draw.choice(_INPUTS), k=k % 1000)


def named(*functions: Callable[[Array], object]) -> dict[str, Callable[[Array], object]]:
    return {function.__name__.replace("_", " "): function for function in functions}
