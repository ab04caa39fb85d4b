"""Runs a program on Dask's, PyTorch's, JAX's or another array API library's arrays, in that library."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from algsimp.calls import chunked
from algsimp.calls.compiled import searched
from algsimp.ir import build
from algsimp.ir.node import Node, transform, walk
from algsimp.ir.program import Program
from algsimp.options import Options
from algsimp.rewrite.rulebook.ruleset import STABLE, RuleSet
from algsimp.write.array_api import ForeignArray, Library, is_native

_DIFFERENTIABLE = ("torch", "jax")
_EXPM1_CANCELS_ABOVE = -1.0
"""Below this, `exp(x) - 1` is as accurate as `expm1(x)`."""


def run_in_library(program: Program, values: Sequence[object], options: Options) -> list[ForeignArray]:
    """The program's outputs. `values` holds one for each input, and at least one is not NumPy's."""
    library = Library([value for value in values if not is_native(value)])
    if library.name == "dask":
        return chunked.run(program, values, options, library)
    options = dataclasses.replace(
        options,
        rules=without_new_kinks(RuleSet.of(options.rules)),
        cost="numpy" if options.cost == "kernel" else options.cost,  # the library fuses nothing
        unconditional=True,
    )
    simplified = searched(program.without_ranges(), options).program
    if library.name in _DIFFERENTIABLE:
        simplified = simplified.with_outputs(_with_accurate_gradients(simplified.outputs, program.outputs))
    return library.run(simplified, values)


@functools.lru_cache(maxsize=16)
def without_new_kinks(rules: RuleSet) -> RuleSet:
    """Drops the rules that bring in a kink, such as `abs` has, where a library's gradient would be wrong."""

    def has_kink(side: Node) -> bool:
        return any(node.args and not node.operator.smooth for node in walk([side]))

    kept = [x for x in rules.rules if x.family == STABLE or has_kink(x.left) >= has_kink(x.right)]
    return dataclasses.replace(rules, rules=tuple(kept))


@functools.lru_cache(maxsize=64)
def _with_accurate_gradients(outputs: tuple[Node, ...], written: tuple[Node, ...]) -> tuple[Node, ...]:
    """Respells each `expm1`, `sigmoid` and `abs` that a rewrite brought in.

    The libraries differentiate the first two from their results, as `y + 1` and `y*(1 - y)`. Those cancel to
    zero in one tail, where the gradient of the written form is accurate.
    """
    brought_in = _RESPELLINGS.keys() - {node.op for node in walk(written)}

    def respell(node: Node, args: tuple[Node, ...]) -> Node:
        is_respelled = node.op in brought_in and node.dtype.kind == "f"
        return _RESPELLINGS[node.op](*args) if is_respelled else node.with_args(args)

    return transform(outputs, respell)


def _expm1(x: Node) -> Node:
    tail = build.apply("subtract", build.apply("exp", x), 1)
    return build.apply("where", build.apply("less", x, _EXPM1_CANCELS_ABOVE), tail, build.apply("expm1", x))


def _sigmoid(x: Node) -> Node:
    tail = build.apply("subtract", 1, build.apply("sigmoid", build.apply("negative", x)))
    return build.apply("where", build.apply("greater", x, 0), tail, build.apply("sigmoid", x))


def _absolute(x: Node) -> Node:
    """PyTorch gives `abs` the slope 0 at zero, which would lose the curvature of a stable `log(cosh(x))`."""
    return build.apply("where", build.apply("greater", x, 0), x, build.apply("subtract", 0, x))


_RESPELLINGS = {"absolute": _absolute, "expm1": _expm1, "sigmoid": _sigmoid}
