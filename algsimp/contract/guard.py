"""What a call must check before it trusts a simplified program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from algsimp.analysis.edges import margins, near_edges
from algsimp.analysis.facts import FactTable
from algsimp.analysis.sums import PROTECTED, is_float_sum
from algsimp.contract.protect import mark_differences
from algsimp.ir.node import Node, make, transform, walk
from algsimp.ir.program import Program


@dataclass(frozen=True)
class Guard:
    """A simplified program is right wherever all of this holds; elsewhere a call uses `fallback`.

    - Its inputs are finite and within the ranges that it declares.
    - Every node of `conditions` is true.
    - None of its operations overflows, underflows or divides by zero.
    - Its outputs are finite.

    `algsimp.contract.checks` spells these out.
    """

    fallback: Program
    """The program as written, with stable forms. It has the same inputs, and assumes nothing of them."""
    conditions: tuple[Node, ...] = ()
    """Boolean nodes over the same inputs. They need not have NumPy's own bits."""
    is_stabilized: bool = False
    """The fallback has a stable form, so it may be more accurate than NumPy."""


def build_guard(
    written: Program,
    stable: Sequence[Node],
    outputs: Sequence[Node],
    conditions: Sequence[Node],
    facts: FactTable,
) -> Guard:
    """The guard of a `safe` answer.

    Args:
        written: The program as written, with no ranges.
        stable: Its outputs with the stable forms that need no ranges.
        outputs: The answer's outputs.
        conditions: What the rewrites assumed.
        facts: What the rewrites knew, ranges included.
    """
    fallback = written.with_outputs(map(_stable_where_finite, stable, written.outputs))
    return Guard(fallback, (*conditions, *margins(outputs, facts)), tuple(stable) != written.outputs)


def _stable_where_finite(stable: Node, written: Node) -> Node:
    """Returns the stable form where it is finite, and the written form elsewhere.

    NumPy may round onto the edge of a domain where a stable form is just outside it. A test with
    `isfinite` would be a step, and tie both forms to NumPy's own bits.
    """
    if stable is written or stable.dtype.kind != "f":
        return written
    finite_or_nan = make("subtract", (stable, make("subtract", (stable, stable))))
    return make("fmax", (finite_or_nan, make("fmin", (written, finite_or_nan))))


def unguarded(written: Program) -> Program:
    """A fallback, marked so that a kernel may fuse its other products into sums and still need no guard.

    The marks cover written differences, and every sum that feeds a value near a pole or a domain's edge.
    """
    facts = FactTable(written.inputs)
    marked = mark_differences(written.outputs, facts)
    critical = set(walk(node for node, _ in near_edges(walk(marked), facts)))

    def protect(node: Node, args: tuple[Node, ...]) -> Node:
        return (
            make(node.op, args, PROTECTED)
            if node in critical and is_float_sum(node)
            else node.with_args(args)
        )

    return written.with_outputs(transform(marked, protect) if critical else marked)
