"""Puts off the compiler and the search until a program's calls have taken about as long as they would.

The times are estimates from the program and its arguments, so that the same calls always give the same bits.
"""

from __future__ import annotations

import enum
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from algsimp.answer import Answer, is_huge
from algsimp.ir import shapes
from algsimp.ir.extents import AtExtents
from algsimp.ir.interpret import bind_extents
from algsimp.ir.program import Program
from algsimp.kernel.runtime.values import Function, Operand
from algsimp.rewrite.cost import ADDITION, is_product

CALLS_IN_NUMPY = 2
"""A formula that is called more often than this is most likely in a loop or a solver."""
_SECONDS_TO_INTERPRET, _SECONDS_TO_COMPILE, _SECONDS_TO_SEARCH = 2e-6, 150e-6, 600e-6
"""For each node, whatever the size of its arrays."""
_SECONDS_PER_KERNEL = 0.05
"""Compiling takes 15 to 30 ms however small the program is, and 80 ms more for the first in a process."""
_FEWEST_NODES_FOR_A_DRAFT = 64
"""A smaller program is searched in about the time that it takes to compile it twice."""
_KERNEL_GAIN = 10
"""A draft runs at least about this many times as fast as NumPy."""


class Stage(enum.Enum):
    """How a call is served. Each stage is quicker than the one before, and costs more to set up."""

    NUMPY = enum.auto()
    """NumPy runs the program as written, with stable forms."""
    DRAFT = enum.auto()
    """Kernels run it, with no search."""
    FINAL = enum.auto()
    """Kernels run the simplified program."""


class FirstCalls:
    """Adds up the work of a program's calls, and picks the stage for each."""

    def __init__(self, program: Program, known: Answer | None) -> None:
        """A `known` answer is what would be compiled, with no search."""
        self._program, self.is_huge = program, is_huge(known.program if known else program)
        nodes = program.nodes()
        self._weights = defaultdict[shapes.Shape, float](float)
        """By shape, NumPy's seconds for one element of all the operations on arrays of that shape."""
        for node in nodes:
            shape = node.args[0].shape if node.operator.kind == "reduction" else node.shape
            self._weights[shape] += node.operator.cost * ADDITION * 1e-9
        self._overhead = len(nodes) * _SECONDS_TO_INTERPRET
        compiled = len(known.program.nodes()) if known else len(nodes)
        self._numpy_limit = _SECONDS_PER_KERNEL + compiled * _SECONDS_TO_COMPILE
        has_draft = not known and bool(program.inputs) and len(nodes) >= _FEWEST_NODES_FOR_A_DRAFT
        self._draft_limit = _KERNEL_GAIN * len(nodes) * _SECONDS_TO_SEARCH * has_draft
        self._calls = 0
        self._work = 0.0
        """How long NumPy would have taken for all the calls so far."""
        if any(is_product(node) or node.operator.kind == "opaque" for node in nodes):
            self._work = math.inf  # its time is unknown, and reordering can gain any factor on one call

    @property
    def are_in_numpy(self) -> bool:
        """Whether a next call on few elements would run in NumPy."""
        return self._work < self._numpy_limit and (self.is_huge or self._calls < CALLS_IN_NUMPY)

    def count(self, values: Sequence[Operand]) -> Stage:
        """Counts a call, and returns its stage."""
        self._work += self._overhead + self._arithmetic_seconds(values)
        is_in_numpy, self._calls = self.are_in_numpy, self._calls + 1
        return Stage.NUMPY if is_in_numpy else Stage.DRAFT if self._work < self._draft_limit else Stage.FINAL

    def counting(self, fast: Function, values: Sequence[Operand]) -> Function:
        """Wraps a draft's fast path, to count calls like this one, and to decline once the search is due."""
        size, place = max((np.size(value), k) for k, value in enumerate(values))
        rate = self._arithmetic_seconds(values) / max(size, 1)

        def counted(*args: object) -> object:
            if self._work >= self._draft_limit or (result := fast(*args)) is NotImplemented:
                return NotImplemented
            self._work += self._overhead + rate * getattr(args[place], "size", 1)
            return result

        return counted

    def _arithmetic_seconds(self, values: Sequence[Operand]) -> float:
        extents = AtExtents(bind_extents(self._program, dict(zip(self._program.inputs, values, strict=True))))
        largest = max(map(np.size, values), default=1)
        return sum(
            weight * (math.prod(map(extents.length, shape)) if shapes.has_rank(shape) else largest)
            for shape, weight in self._weights.items()
        )
