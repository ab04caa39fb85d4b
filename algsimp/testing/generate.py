"""Random specs and programs. The first option of each choice is the simplest, so that they shrink well."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.program import Spec
from algsimp.ir.shapes import Dim
from algsimp.read.text.reader import read_text
from algsimp.testing.idioms import FAMILIES, LITERALS

DTYPES = (
    *("float64", "float32") * 6, "float16", "int64", "int32", "int16", "int8",
    "uint8", "uint16", "uint32", "uint64", "bool",
)  # fmt: skip
"""A dtype that is listed twice is drawn twice as often."""

_EXTENTS: tuple[Dim, ...] = (3, 5, 8, 17, 37, 70, "N")
_SHORT_EXTENTS: tuple[Dim, ...] = (*(2, 3, 4, 5) * 6, 1, 1, "M", 0)
_RANGES = ((0.5, 2), (0, 1), (-1, 1), (-5, 5), (1, 100), (0, None), (100, 101), (-8, -1), (0.001, 1000))
_KINDS = {"Z": "c"} | {
    slot: kinds
    for slots, kinds in (("ABC", "fc"), ("IJ", "iu"), ("PQ", "b"), ("XY", "biufc"))
    for slot in slots
}
"""The dtype kinds that each array slot of an idiom takes."""
_SLOT = re.compile(r" AXES|(?<![.\w])[A-Z]\b")
_ATTEMPTS = 12
"""Idioms tried for each step. Many do not fit the shapes or dtypes at hand."""


class Example(NamedTuple):
    """Program text and its inputs: `simplify(*example)` takes it."""

    text: str
    inputs: dict[str, Spec]


def random_specs(
    random: Random, names: Sequence[str], dtypes: Sequence[DTypeLike] = DTYPES
) -> dict[str, Spec]:
    """Specs that broadcast together. Most share a dtype, and some have a range."""
    full = [random.choice(_EXTENTS)]
    for _ in range(random.choice((0, 1, 1, 1, 2))):
        full.insert(random.randint(0, len(full)), random.choice(_SHORT_EXTENTS))
    usual, unknown_rank = random.choice(dtypes), random.randrange(12) == 11
    ranged = random.choice((0, 0, 2, 4))
    specs: dict[str, Spec] = {}
    for name in names:
        shape = full
        if specs and random.randrange(2):
            shape = [random.choice((dim, dim, 1)) for dim in full[random.randint(0, len(full)) :]]
        dtype = np.dtype(random.choice(dtypes) if random.randrange(6) == 5 else usual)
        bounds = random.choice(_RANGES) if random.randrange(4) >= 4 - ranged else None
        if dtype.kind in "bc" or (dtype.kind == "u" and bounds and bounds[0] < 0):
            bounds = None
        specs[name] = Spec(None if unknown_rank else shape, dtype, bounds)
    return specs


def random_program(random: Random, inputs: Mapping[str, Spec], max_steps: int = 6) -> Example:
    """A program of up to `max_steps` lines, each one idiom applied to the inputs and the lines before it."""
    values, lines = dict(inputs), []
    unused: list[str] = []
    for step in range(random.randint(1, max_steps)):
        for _ in range(_ATTEMPTS):
            if (text := _filled(random, random.choice(random.choice(FAMILIES)), values)) is None:
                continue
            try:
                (node,) = read_text(text, values).outputs
                spec = Spec(node.shape, node.dtype)
            except AlgsimpError:
                continue
            name = f"t{step}" + "_" * max(map(len, inputs)) * (f"t{step}" in inputs)
            unused = [other for other in unused if not re.search(rf"\b{other}\b", text)] + [name]
            values[name] = spec
            lines.append(f"{name} = {text}")
            break
    outputs = unused or [next(iter(inputs))]
    if random.randrange(8) == 7:
        outputs.append(random.choice(list(values)))
    return Example("\n".join([*lines, ", ".join(outputs)]), dict(inputs))


def _filled(random: Random, idiom: str, values: Mapping[str, Spec]) -> str | None:
    """The idiom with a random value in each slot; None if some slot has nothing of its kind."""
    chosen = {}
    for slot in dict.fromkeys(_SLOT.findall(idiom)):
        if not (options := _options(slot, values)):
            return None
        chosen[slot] = random.choice(options)
    return _SLOT.sub(lambda slot: chosen[slot.group()], idiom)


def _options(slot: str, values: Mapping[str, Spec]) -> Sequence[str]:
    if slot in _KINDS:
        names = [name for name, spec in values.items() if spec.dtype.kind in _KINDS[slot]]
        if not names and slot in "PQ":
            return [f"({name} > 1)" for name in values]
        return names + names[-1:] * (len(names) // 2)  # favouring the latest makes deep programs
    if slot in "KL":
        return [f"({literal})" if literal.startswith("-") else literal for literal in LITERALS]
    return {
        "N": ("2", "3", "4", "1", "7"),
        "M": ("2", "3", "5"),
        "T": [spec.dtype.name for spec in values.values()],
        "R": ("sum", "mean", "max", "min", "prod"),
        " AXES": ("", ", axis=0", ", axis=-1, keepdims=True", ", axis=-1", ", axis=0, keepdims=True"),
    }[slot]
