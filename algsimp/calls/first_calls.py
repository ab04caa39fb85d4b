"""Runs a formula's first calls in NumPy, so that one that is used once is never searched or compiled."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike

from algsimp.ir.node import Array, Node
from algsimp.ir.program import Program
from algsimp.kernel.call.runner import as_returned, in_numpy, numpy_outputs
from algsimp.kernel.runtime.errstate import errors_are_trapped
from algsimp.kernel.runtime.threads import get_num_threads
from algsimp.kernel.runtime.values import Returned
from algsimp.options import Options
from algsimp.rewrite.passes.search import stabilised

CALLS_IN_NUMPY = 2
"""A formula that is called more often than this is most likely in a loop or a solver."""
ELEMENTS_IN_NUMPY = 1_500_000
"""For each operation, NumPy takes about as long on this many elements as the search and the compiler do."""
_BLOCK_ELEMENTS = 1 << 15
"""A few arrays of this size fit a level-2 cache, and NumPy's overhead for each is small."""


class FirstCalls:
    """Counts a formula's calls and their elements, and serves them until compiling is likely to pay."""

    def __init__(self, options: Options) -> None:
        self._stabilised = functools.cache(functools.partial(stabilised, options=options))
        self._calls_left, self._elements_left = CALLS_IN_NUMPY, ELEMENTS_IN_NUMPY

    @property
    def are_over(self) -> bool:
        """Whether every later call is compiled."""
        return self._calls_left <= 0

    def takes(self, program: Program, values: Sequence[ArrayLike]) -> bool:
        """Counts a call, and says whether to `run` it. After one refusal, all calls are compiled."""
        if self.are_over:
            return False
        elements = math.prod(_common_shape(values))
        is_cheap = 0 < elements <= self._elements_left and all(map(_is_formula_part, program.nodes()))
        is_taken = is_cheap and not errors_are_trapped()
        self._calls_left = self._calls_left - 1 if is_taken else 0
        self._elements_left -= elements
        return is_taken

    def run(self, program: Program, values: Sequence[ArrayLike]) -> object:
        """What the program returns, computed as a failed guard would: as written, with stable forms."""
        program = self._stabilised(program)
        is_large = math.prod(_common_shape(values)) >= 2 * _BLOCK_ELEMENTS
        has_threads = threading.main_thread().is_alive()  # a pool takes no work once it has ended
        if is_large and has_threads and all(map(_suits_blocks, program.nodes())):
            return _in_blocks(program, list(map(np.asarray, values)))
        return in_numpy(program, *values)


def _in_blocks(program: Program, arrays: Sequence[Array]) -> Returned:
    """Runs an elementwise program on a few leading rows at a time, in threads."""
    shape = _common_shape(arrays)
    rows = max(2, _BLOCK_ELEMENTS // math.prod(shape[1:]))

    def spans_rows(array: Array) -> bool:
        return array.ndim == len(shape) and len(array) > 1

    def block(start: int) -> tuple[Array, ...]:
        parts = [x[start : start + rows] if spans_rows(x) else x for x in arrays]
        return numpy_outputs(program, *parts)

    with ThreadPoolExecutor(get_num_threads()) as pool:
        blocks = zip(*pool.map(block, range(0, shape[0], rows)), strict=True)
    joined = [np.concatenate(parts) if spans_rows(parts[0]) else parts[0] for parts in blocks]
    return as_returned(program, joined)


def _common_shape(values: Sequence[ArrayLike]) -> tuple[int, ...]:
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


def _is_formula_part(node: Node) -> bool:
    """Whether it is elementwise or a reduction. Reordering tensor algebra can gain any factor on one call."""
    return node.operator.kind in ("leaf", "elementwise", "reduction") or node.operator.broadcasts
