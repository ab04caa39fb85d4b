"""What one kernel computes and checks, and how a larger one is cut into parts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

from algsimp.contract.checks.check import Check
from algsimp.ir.node import Node, walk
from algsimp.ir.ops.record import Bounds
from algsimp.kernel.partition.order import checks_early, nodes_deepest_first
from algsimp.kernel.partition.split import groups


@dataclass(frozen=True)
class Kernel:
    """What one piece of machine code computes and checks."""

    inputs: Sequence[Node]
    """They need not be the program's: NumPy or another kernel may have computed them."""
    outputs: Sequence[Node] = ()
    checks: Sequence[Check] = ()
    contracted: frozenset[Node] = frozenset()
    """Products to fuse into the sums that read them."""
    watched: int = 0
    """The floating-point flags at which the call is given up."""
    known: Mapping[Node, Bounds] = field(default_factory=dict)
    """Bounds that vector forms may rely on."""
    destinations: Mapping[Node, Node] = field(default_factory=dict)
    """For outputs that are not allocated and returned, the inputs that they are written into."""

    @property
    def returned(self) -> list[Node]:
        return [node for node in self.outputs if node not in self.destinations]

    @property
    def roots(self) -> list[Node]:
        """Its outputs, and the nodes that it checks."""
        return [*self.outputs, *[check.node for check in self.checks]]

    def nodes(self) -> list[Node]:
        return walk(self.roots, stop=set(self.inputs))

    def parts(self, fusable: Container[Node]) -> Iterator[Part]:
        """Smaller kernels, and a step of NumPy's for each node that is not `fusable`, in running order."""
        order = nodes_deepest_first(self.roots)
        parts = groups(checks_early(order, self.outputs, attrgetter("args")), fusable)
        last_use = {arg: k for k, group in enumerate(parts) for node in group for arg in node.args}
        last_use.update(dict.fromkeys(self.outputs, len(parts)))
        checks_on = defaultdict[Node, list[Check]](list)
        for check in self.checks:
            checks_on[check.node].append(check)
        for k, group in enumerate(parts):
            members, operands = set(group), dict.fromkeys(arg for node in group for arg in node.args)
            reads = [node for node in operands if node not in members and node.op != "constant"]
            writes = [node for node in group if last_use.get(node, k) > k]
            checks = [check for node in group for check in checks_on.get(node, ())]
            spent = [node for node in reads if node.args and last_use[node] == k]
            reads += [self.destinations[node] for node in writes if node in self.destinations]
            kernel = replace(self, inputs=reads, outputs=writes, checks=checks)
            yield Part(kernel, None if group[0] in fusable else group[0], spent)


class Part(NamedTuple):
    """One step of a program that is not one kernel."""

    kernel: Kernel
    node: Node | None
    """What NumPy computes in place of the kernel."""
    spent: list[Node]
    """Intermediate values that no later part reads."""
