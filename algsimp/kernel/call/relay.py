"""Runs a program that is not one kernel: kernels and NumPy take turns."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.interpret import bind_extents, compute
from algsimp.ir.node import Node
from algsimp.ir.operators import numpy_index
from algsimp.ir.program import Program
from algsimp.kernel.call.native import Function, Native
from algsimp.kernel.call.plan import Kernel
from algsimp.kernel.partition.split import groups, needs_copy
from algsimp.kernel.schedule.checks import Check


class GivenUp(FloatingPointError):
    """The call must go another way. NumPy raises the base class at a watched flag."""


def give_up(*values: Any) -> Any:
    raise GivenUp


class _Step(NamedTuple):
    function: Function
    read: Callable[[list[Any]], Sequence[Any]]
    write: int | slice
    spent: list[int]


class Relay:
    """Calling it returns the outputs, or raises FloatingPointError."""

    def __init__(
        self,
        program: Program,
        whole: Kernel,
        fusable: Container[Node],
        native: Callable[[Kernel], Native],
        keep_layout: bool,
    ) -> None:
        """With `keep_layout`, a kernel's outputs must lie in memory as NumPy's would."""
        order = whole.nodes()
        constants = [node for node in order if node.op == "constant"]
        self._dtypes = [node.dtype for node in whole.inputs]
        self._places = {node: k for k, node in enumerate([*whole.inputs, *constants])}
        self._steps: list[_Step] = []
        parts = groups(order, fusable)
        last_use = {arg: k for k, group in enumerate(parts) for node in group for arg in node.args}
        last_use.update(dict.fromkeys(whole.outputs, len(parts)))
        checks_on: dict[Node, list[Check]] = {}
        for check in whole.checks:
            checks_on.setdefault(check.node, []).append(check)
        for k, group in enumerate(parts):
            members = set(group)
            reads = list(dict.fromkeys(x for node in group for x in node.args if x not in members))
            spent = [node for node in reads if last_use[node] == k]
            checks = [check for node in group for check in checks_on.get(node, ())]
            if group[0] in fusable:
                reads = [node for node in reads if node.op != "constant"]
                writes = [node for node in group if last_use.get(node, k) > k]
                kernel = native(Kernel(reads, writes, checks, whole.contracted, whole.watched))
                self._add(_kernel_step(kernel, keep_layout), reads, writes, spent)
            elif shapes.is_concrete(group[0].attr("shape", ())):
                self._add(_numpy_step(group[0], checks), group[0].args, group[0], spent)
            else:
                step = functools.partial(_with_named_extents, program, group[0])
                self._add(step, [*group[0].args, *whole.inputs], group[0], spent)
        self._rest: list[Any] = [node.value for node in constants]
        self._rest += [None] * (len(self._places) - len(whole.inputs) - len(constants))
        self._outputs = self._reader(whole.outputs)
        self._copied = [k for k, copied in enumerate(needs_copy(whole.outputs, fusable)) if copied]

    def _add(
        self, step: Function, reads: Sequence[Node], writes: Node | list[Node], spent: list[Node]
    ) -> None:
        first = len(self._places)
        for node in writes if isinstance(writes, list) else [writes]:
            self._places[node] = len(self._places)
        place = slice(first, len(self._places)) if isinstance(writes, list) else first
        freed = [self._places[node] for node in spent if node.args]
        self._steps.append(_Step(step, self._reader(reads), place, freed))

    def _reader(self, nodes: Sequence[Node]) -> Callable[[list[Any]], Sequence[Any]]:
        places = [self._places[node] for node in nodes]
        if len(places) > 1:
            return operator.itemgetter(*places)
        return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        values: list[Any] = [*map(np.asarray, arguments, self._dtypes), *self._rest]
        for function, read, write, spent in self._steps:
            values[write] = function(*read(values))
            for place in spent:
                values[place] = None
        outputs = list(self._outputs(values))
        for k in self._copied:
            outputs[k] = np.array(outputs[k])
        return outputs


def _kernel_step(kernel: Native, keep_layout: bool) -> Function:
    fast = kernel.fast

    def step(*operands: Any) -> Any:
        if keep_layout and not all(map(_in_c_order, operands)):
            raise GivenUp
        results = fast(*operands)
        if results is NotImplemented and (results := kernel(*operands)) is NotImplemented:
            raise GivenUp
        return results

    return step


def _in_c_order(array: Any) -> bool:
    steps = [abs(stride) for stride, n in zip(array.strides, array.shape, strict=True) if stride and n > 1]
    return steps == sorted(steps, reverse=True)


def _numpy_step(node: Node, checks: Sequence[Check]) -> Function:
    if checks:  # on an empty array, or a dtype that the CPU has no vectors for
        return lambda x: x if all(check.holds(x) for check in checks) else give_up()
    if node.op == "getitem":
        return operator.itemgetter(numpy_index(node.attr("index")))
    return functools.partial(node.operator.evaluate, **dict(node.attrs))


def _with_named_extents(program: Program, node: Node, operand: Any, *inputs: Any) -> Any:
    return compute(node, [operand], bind_extents(program, dict(zip(program.inputs, inputs, strict=True))))
