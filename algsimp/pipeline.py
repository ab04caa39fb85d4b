"""The main job, from end to end."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from algsimp.budget import Budget, as_budget
from algsimp.options import Options
from algsimp.read.origin import Origin
from algsimp.result import Result
from algsimp.rewrite.passes.search import search
from algsimp.rewrite.rulebook.ruleset import RuleSet


def simplify(
    program: Any,
    inputs: Mapping[str, Any] | None = None,
    *,
    mode: str = "safe",
    constants: Mapping[str, Any] | None = None,
    rules: Any = None,
    cost: Any = None,
    budget: Budget | str | None = None,
    extractor: Callable[[Any], Any] | None = None,
) -> Result:
    """Finds a cheaper program that keeps the contract of `mode`: "exact", "safe" or "fast".

    Args:
        program: Text, a function over NumPy, or SymPy expressions.
        inputs: A `Spec`, an example array or a shape for each name. The others are float64 arrays of one
            shared, unknown shape.
        constants: Values for some inputs, which are then folded.
        rules: A rule file, rule text, names such as "default,-trig", or a list of these.
        cost: "numpy", "kernel" or a function from a node to its price. By default the text and the source
            are priced for NumPy, and calls for kernels.
        budget: "low", "default", "high" or a `Budget`.
        extractor: Picks a program from a saturated e-graph, as `algsimp.research.ilp` does.
    """
    rules = None if rules is None else RuleSet.of(rules)  # read once, since calls search again
    options = Options(mode, rules, "numpy" if cost is None else cost, as_budget(budget), extractor=extractor)
    origin = Origin(program, constants, definitions=rules.definitions if rules else ())
    original = origin.read(inputs)
    origin = dataclasses.replace(
        origin, constants=copy.deepcopy(constants)
    )  # later changes must not reach calls
    return Result(search(original, options), options, origin, "kernel" if cost is None else cost)
