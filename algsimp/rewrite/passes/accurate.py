"""Searches again until the answer passes the accuracy check, taking back only the steps at fault."""

from __future__ import annotations

import functools

import numpy as np

from algsimp.contract.accuracy import AccuracyCheck
from algsimp.ir.node import Array, Node, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.passes.improve import improve

_MOST_RETRIES = 4
"""Searches after a failed accuracy check. Each takes back one layer of faults, and few answers have more."""


def improve_accurately(start: tuple[Node, ...], context: Context) -> Candidate:
    """The best candidate that passes the accuracy check."""
    unchanged = Candidate(start, context.own_cost(start), {})
    for retries_left in reversed(range(min(2 * context.budget.rounds, _MOST_RETRIES) + 1)):
        best = improve(start, context)
        if not context.gains(best, unchanged):
            return unchanged
        check = context.accuracy_check(start)
        pairs = dict(zip(start, best.outputs, strict=True))
        failures = {
            old: points
            for old, new in pairs.items()
            if (points := check.failures(old, new, best.conditions)).any()
        }
        if not failures:
            return best
        if retries_left:
            points = functools.reduce(np.logical_or, failures.values())
            context.as_written |= _at_fault(list(failures), points, best, check, context)
    outputs = [old if old in failures else pairs[old] for old in start]
    mixed = context.candidate(outputs, {}, best.conditions, best.used)
    return min(unchanged, mixed, key=lambda candidate: candidate.cost)


def _at_fault(
    failed: list[Node], points: Array, best: Candidate, check: AccuracyCheck, context: Context
) -> set[Node]:
    """The nodes to keep as written in the next search.

    These are the earliest nodes whose rewritten form fails at `points`, and their operands back to nodes that
    pass.
    """
    right: set[Node] = set()
    after_fault: set[Node] = set()
    faults = []
    for node in walk(failed, stop=context.fixed):
        if not after_fault.isdisjoint(node.args):
            after_fault.add(node)
        elif node in best.replaces or node in failed:
            new = best.replaces.get(node)
            if new is None or (check.failures(node, new) & points).any():
                after_fault.add(node)
                faults.append(node)
            else:
                right.add(node)
    blamed = set(walk(faults, stop=right)) - right
    return blamed if blamed - context.as_written else set(walk(faults))
