"""Settles, before any arguments are seen, what kernels compute of a program and what they check."""

from __future__ import annotations

from typing import NamedTuple

from algsimp.analysis.facts import FactTable
from algsimp.contract.checks.check import Checks
from algsimp.contract.checks.guarded import guard_checks
from algsimp.contract.checks.rounding import edge_checks, signed_zero_checks
from algsimp.contract.guard import Guard
from algsimp.contract.summation import follows_layout
from algsimp.ir.node import Node, walk
from algsimp.ir.program import Program
from algsimp.kernel.call.kernel import Kernel
from algsimp.kernel.codegen import maths
from algsimp.kernel.partition.expand import Expanded, expand
from algsimp.kernel.partition.split import (
    LARGEST_KERNEL,
    bulk,
    fusable_nodes,
    inexact_nodes,
    numpy_bits,
    with_libm_powers,
)
from algsimp.kernel.runtime.abi import OVERFLOW, UNDERFLOW, ZERO_DIVISION
from algsimp.kernel.runtime.target import Target
from algsimp.kernel.schedule.graph import contractible

_FLAGS = {"over": OVERFLOW, "under": UNDERFLOW, "divide": ZERO_DIVISION}


class Prepared(NamedTuple):
    """A program with its checks, and with each node given to kernels or to NumPy."""

    program: Program
    target: Target
    kernel: Kernel
    """The whole program, as if it were one kernel."""
    checks: Checks
    fusable: set[Node]
    in_numpy: list[Node]
    keeps_layout: bool
    """NumPy adds something up in an order that matters, so kernels must lay their outputs out as it would."""

    @property
    def is_one_kernel(self) -> bool:
        return not self.in_numpy and sum(map(bulk, self.fusable)) <= LARGEST_KERNEL


def prepare(program: Program, guard: Guard | None, target: Target, *, exact: bool, fma: bool) -> Prepared:
    """Decides which nodes the kernel computes, which NumPy does, and what is checked.

    With `fma`, products are fused into sums wherever the contract allows, and tiny matrix products are
    written out.
    """

    def has_form(node: Node, same_bits: bool) -> bool:
        return maths.has_form(node, target, same_bits)

    if any(node.attr("scalar") for node in program.nodes()):
        wanted = set(program.nodes()) if exact else numpy_bits(program.nodes())
        program = program.with_outputs(with_libm_powers(program.outputs, wanted))
    own_bits = numpy_bits(program.nodes(), with_comparisons=not guard or guard.has_written_steps)
    unsplit = program.nodes()
    program, guard, extra = Expanded(program, guard, []) if exact else expand(program, guard, own_bits, fma)
    nodes = program.nodes()
    products = frozenset(contractible(nodes, program.outputs, own_bits) if fma and target.fma else ())
    checks = guard_checks(program, guard) if guard else Checks()
    if not (guard and guard.checks_arrays):
        fusable = fusable_nodes(nodes, has_form, own_bits, exact)
        sums = any(node.operator.combiner == "add" and node.dtype.kind == "f" for node in fusable)
        facts = FactTable(program.inputs if guard else {})
        inexact = inexact_nodes(fusable, products, has_form)
        if any(node.is_complex for node in unsplit):  # NumPy's complex loops may fuse their products
            inexact |= fusable.difference(unsplit)
        own = edge_checks(program, inexact, facts, reordered=sums or bool(products))
        checks = own._replace(values=[*checks.values, *own.values], flags=checks.flags or own.flags)
    values = [*checks.values, *extra, *signed_zero_checks(nodes)]
    order = walk([*program.outputs, *[check.node for check in values]])
    fusable = fusable_nodes(order, has_form, own_bits, exact)
    contracted = products & contractible(order, program.outputs, own_bits)
    inputs = list(map(program.input_node, program.inputs))
    kernel = Kernel(
        inputs, program.outputs, values, contracted, sum(map(_FLAGS.__getitem__, checks.flags)), checks.known
    )
    in_numpy = [node for node in order if node.args and node not in fusable]
    keeps_layout = any(follows_layout(node) and (exact or node in own_bits) for node in in_numpy)
    return Prepared(program, target, kernel, checks, fusable, in_numpy, keeps_layout)
