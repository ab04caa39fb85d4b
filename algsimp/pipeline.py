"""`simplify`: reads a program, searches, and wraps the answer as a `Result`."""

from __future__ import annotations

import copy
import dataclasses

from algsimp.answer import is_huge
from algsimp.budget import Budget, as_budget
from algsimp.ir.program import Program
from algsimp.options import Cost, Options, Rules
from algsimp.read.inputs import Named
from algsimp.read.origin import Origin
from algsimp.result import Result
from algsimp.rewrite.egraph.extract import Extractor
from algsimp.rewrite.passes.search import search
from algsimp.rewrite.rulebook.ruleset import STABLE, RuleSet


def simplify(
    program: object,
    inputs: Named | None = None,
    *,
    mode: str = "safe",
    constants: Named | None = None,
    rules: Rules | None = None,
    cost: Cost | None = None,
    budget: Budget | str | None = None,
    extractor: Extractor | None = None,
) -> Result:
    """Finds a cheaper program that keeps the contract of `mode`: "exact", "safe" or "fast".

    Args:
        program: Text, a function over NumPy, or SymPy expressions.
        inputs: A `Spec`, an example array or a shape for each name. The others are float64 arrays of one
            shared, unknown shape.
        constants: Values for some inputs, which are then folded.
        rules: A rule file, rule text, names such as "default,-trig", or a list of these.
        cost: "numpy", "kernel", "size" for the shortest text, or a function from a node to its price.
            By default the text and the source are priced for NumPy, and calls for kernels.
        budget: "low", "default", "high" or a `Budget`.
        extractor: Picks a program from a saturated e-graph, as `algsimp.research.ilp` does.
    """
    options = Options(mode, rules, "numpy" if cost is None else cost, as_budget(budget), extractor=extractor)
    call_cost = "kernel" if cost is None or cost == "size" else cost
    return simplified(Origin(program, constants), inputs, options, call_cost)


def simplified(origin: Origin, inputs: Named | None, options: Options, call_cost: Cost = "kernel") -> Result:
    """Reads the program and simplifies it.

    Calling the result does both again, so the result keeps its own copy of the rules and constants.
    """
    if options.rules is not None:
        rules = RuleSet.of(options.rules)
        options = dataclasses.replace(options, rules=rules)
        origin = dataclasses.replace(origin, definitions=rules.definitions)
    original, noted = origin.read_with_wording(inputs)
    if origin.constants:
        origin = dataclasses.replace(origin, constants=copy.deepcopy(origin.constants))
    serves_calls = options.cost != "size" and is_huge(original)
    result = Result(search(original, options, with_guard=serves_calls), options, origin, call_cost, noted)
    if options.cost != "size" or not result.answer.rules_used:
        return result
    # The cost model counts nodes, and cannot see the author's names or how a constant will be spelled.
    unchanged = search(original, dataclasses.replace(options, rules=RuleSet()), with_guard=False)
    written = Result(unchanged, options, origin, call_cost, noted)
    return written if len(str(written)) <= len(str(result)) and _is_stable(original, options) else result


def _is_stable(program: Program, options: Options) -> bool:
    """Whether the search would leave the program's accuracy as it is."""
    chosen = RuleSet.of(options.rules)
    stabilising = {rule.name for rule in chosen.rules if rule.family == STABLE} | {"solve_systems"}
    # Exact rules and folding bring a program into the forms that the stable rules match.
    rules = tuple(rule for rule in chosen.rules if rule.tier == "exact" or rule.name in stabilising)
    few = dataclasses.replace(chosen, rules=rules, steps=chosen.steps & {"fold_constants", "solve_systems"})
    answer = search(program, dataclasses.replace(options, rules=few), with_guard=False)
    return stabilising.isdisjoint(answer.rules_used)
