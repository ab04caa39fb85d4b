"""What a call must check before it trusts a simplified program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from algsimp.analysis.edges import margins, near_edges
from algsimp.analysis.facts import FactTable, limits
from algsimp.analysis.steps import is_step
from algsimp.analysis.sums import PROTECTED, is_float_sum
from algsimp.contract.protect import fixed_nodes, mark_differences
from algsimp.ir.node import Node, constant, make, transform, walk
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
    checks_arrays: bool = True
    """If not, the program is right on any arrays. Only its scalars' ranges and overflow are checked."""
    has_written_steps: bool = True
    """If not, any comparison only chooses between stable forms that agree, and needs no bits of NumPy's."""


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
    return Guard(
        fallback,
        (*conditions, *margins(outputs, facts)),
        is_stabilized=tuple(stable) != written.outputs,
        has_written_steps=any(is_step(node) and node.op != "keep" for node in written.nodes()),
    )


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


def dividing_once(program: Program, guard: Guard) -> tuple[Program, Guard]:
    """The fallback of `program`, with reciprocals in place of repeated divisions, and a guard for that.

    `x*(1/s)` is NaN, infinite or zero where `x/s` is, unless something overflows. So no array needs a
    check. The ranges of the scalars stay, since they can show that a quotient feeds no pole.
    """
    scalars = {name: spec for name, spec in program.inputs.items() if not spec.shape}
    written = replace(unguarded(guard.fallback), inputs={**guard.fallback.inputs, **scalars})
    fixed = set(walk(fixed_nodes(written.outputs, FactTable(written.inputs))))
    quotients = {node for node in written.nodes() if _may_use_reciprocal(node) and node not in fixed}
    uses = Counter(node.args[1] for node in quotients)

    def visit(node: Node, args: tuple[Node, ...]) -> Node:
        if node not in quotients or (uses[node.args[1]] == 1 and node.args[1].shape == node.shape):
            return node.with_args(args)
        return make("multiply", (args[0], _reciprocal(args[1])))

    light = replace(guard, conditions=(), checks_arrays=False)
    return written.with_outputs(transform(written.outputs, visit)), light


def _may_use_reciprocal(node: Node) -> bool:
    if node.op != "divide" or node.dtype.char not in "fd":
        return False
    divisor = node.args[1].number
    return divisor is None or abs(divisor) >= limits(node.dtype).tiny


def _reciprocal(node: Node) -> Node:
    if node.number is not None:
        return constant(1 / node.number, node.dtype)
    return make("divide", (constant(1, node.dtype), node))
