"""Runs a program in NumPy, on large arrays a block at a time and in threads."""

from __future__ import annotations

import itertools
import math
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeGuard

import numpy as np

from algsimp.ir.node import Array, Node
from algsimp.ir.program import Program
from algsimp.kernel.call.runner import numpy_outputs
from algsimp.kernel.partition.order import nodes_deepest_first
from algsimp.kernel.runtime.threads import get_num_threads
from algsimp.kernel.runtime.values import Operand

_BLOCK_ELEMENTS = 1 << 16
"""A few arrays of this size stay in the cache. With fewer elements, threads wait for the interpreter."""
_WORKING_ELEMENTS = 1 << 24
"""The most elements in all of a block's temporaries, for a program that keeps thousands waiting."""


class InBlocks:
    """A program for NumPy to run. If it is elementwise, that takes a few leading rows at a time."""

    def __init__(self, program: Program) -> None:
        self.program, self._order = program, nodes_deepest_first(program.outputs)
        self._is_pointwise = all(map(_suits_blocks, self._order))
        self._block_elements = min(_BLOCK_ELEMENTS, _WORKING_ELEMENTS // _most_waiting(self._order))

    def __call__(self, *values: Operand) -> Sequence[Array]:
        shape = _common_shape(values) if self._is_pointwise else ()
        has_threads = threading.main_thread().is_alive()  # a pool takes no work once it has ended
        if math.prod(shape) < 2 * self._block_elements or not has_threads:
            return numpy_outputs(self.program, *values, order=self._order)
        rows = max(2, self._block_elements // math.prod(shape[1:]))

        def spans_rows(value: Operand) -> TypeGuard[Array]:
            return np.ndim(value) == len(shape) and np.shape(value)[0] > 1

        def block(start: int) -> Sequence[Array]:
            parts = [x[start : start + rows] if spans_rows(x) else x for x in values]
            return numpy_outputs(self.program, *parts, order=self._order)

        first = [x[:2] if spans_rows(x) else x for x in values]
        outputs = [
            np.empty_like(x, shape=(shape[0], *x.shape[1:])) if spans_rows(x) else x
            for x in numpy_outputs(self.program, *first, order=self._order)
        ]

        def fill(start: int) -> None:
            for output, part in zip(outputs, block(start), strict=True):
                if spans_rows(output):
                    output[start : start + rows] = part

        with ThreadPoolExecutor(get_num_threads() if self._block_elements == _BLOCK_ELEMENTS else 1) as pool:
            list(pool.map(fill, range(0, shape[0], rows)))
        return outputs


def _most_waiting(order: Sequence[Node]) -> int:
    """The most computed arrays that wait to be read at one time, and at least 1."""
    last_reader = {arg: node for node in order for arg in node.args if arg.args and arg.shape}
    freed = Counter(last_reader.values())
    return max(itertools.accumulate([(node in last_reader) - freed[node] for node in order], initial=1))


def _common_shape(values: Sequence[Operand]) -> tuple[int, ...]:
    """The shape of the values broadcast together, or that of an empty array if they do not broadcast."""
    try:
        return np.broadcast_shapes(*set(map(np.shape, values)))
    except ValueError:
        return (0,)


def _suits_blocks(node: Node) -> bool:
    """Whether it gives any rows of its value from those of its operands, and is safe in threads."""
    if node.op == "constant":
        return not node.shape
    is_pointwise = node.operator.kind == "elementwise" or node.op in ("input", "broadcast_like")
    return is_pointwise and not node.operator.is_call
