"""Emits one iteration of a vector loop: loads, arithmetic, stores and the guard's checks."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from algsimp.contract.checks.check import Test
from algsimp.ir.node import DType, Node
from algsimp.ir.ops.record import REALS, Bounds
from algsimp.kernel.codegen import maths
from algsimp.kernel.codegen.access import Span, Word, splat, typed
from algsimp.kernel.codegen.lanes import Emitter, Vec, element_type, fma, where
from algsimp.kernel.codegen.order import CHAINS, batches, form_name
from algsimp.kernel.codegen.totals import combine
from algsimp.kernel.runtime.records import Status
from algsimp.kernel.schedule.graph import Edge, Kind, Value, View
from algsimp.kernel.schedule.phases import Nest
from algsimp.kernel.schedule.sizes import Size
from algsimp.kernel.schedule.stages import is_heavy

MOST_INLINED = 24
"""The most heavy forms to inline in one loop. With more, each kind becomes a function."""
_UPDATE_CYCLES = 4
"""The latency of a minimum or maximum on the slowest common processors."""


class _Accumulator(NamedTuple):
    """A register that keeps the worst value that some checks have seen, to be judged after the loops."""

    test: Test
    bound: float
    status: Status
    dtype: DType
    number: int

    def start(self, e: Emitter) -> Vec:
        if self.test == Test.FINITE:
            return e.constant(0, np.dtype(f"i{self.dtype.itemsize}"))
        return e.constant(True if self.test == Test.TRUE else self.bound, self.dtype)

    def update(self, worst: Vec, x: Vec) -> Vec:
        if self.test == Test.TRUE:
            return worst & x
        if self.test == Test.FINITE:  # the difference has no bit set, or is NaN
            return worst | (x - x).signed
        return where(x < worst if self.test == Test.AT_LEAST else x > worst, x, worst)


class Body:
    """The values of a nest, in the order to emit them. `ways` is the most registers that one turn handles."""

    def __init__(
        self, e: Emitter, nest: Nest, word: Callable[[Size], Word], known: Mapping[Node, Bounds], ways: int
    ) -> None:
        self._e, self._nest, self._word, self._known = e, nest, word, known
        self._batches = batches(nest, max(1, CHAINS // ways))
        self._nodes = {value.node for value in nest.body}
        self._calls_forms = sum(map(is_heavy, nest.body)) > MOST_INLINED
        self._accumulator_of = _share_accumulators(nest)
        self.accumulators = {
            accumulator: accumulator.start(e) for accumulator in self._accumulator_of.values()
        }
        """Every loop must carry these from one iteration to the next."""

    def emit(self, span: Span, pointers: Mapping[View, str]) -> list[Vec]:
        """Emits one turn of the loop, and returns the operands of the reductions."""
        nest, e = self._nest, self._e
        vectors: dict[Value | Edge, Vec] = {}

        def read(edge: Edge) -> Vec:
            if edge.value.kind == Kind.LITERAL:
                return e.constant(edge.value.node.number, edge.value.dtype)
            if edge not in nest.loads:
                return vectors[edge.value]
            if edge not in vectors:
                view = nest.loads[edge]
                vectors[edge] = span.load(pointers[view], self._word(view.strides[-1]), edge.value.dtype)
            return vectors[edge]

        written = {view.buffer for view in nest.stores.values()}
        for edge, view in nest.loads.items():
            if view.buffer in written:  # it waits in an output's memory
                read(edge)
        for batch in self._batches:
            operands = [[read(edge) for edge in value.operands] for value in batch]
            if is_heavy(batch[0]):
                vectors.update(zip(batch, self._heavy_forms(batch, operands), strict=True))
            else:
                vectors[batch[0]] = self._compute(batch[0], operands[0])
            for value, own in zip(batch, operands, strict=True):
                self._consume(value, vectors[value], own, span, pointers)
        return [vectors[value] for value in nest.stores if value.reduced]

    def _consume(
        self, value: Value, vector: Vec, operands: list[Vec], span: Span, pointers: Mapping[View, str]
    ) -> None:
        """Checks or stores a value, if it is meant for that."""
        nest = self._nest
        if accumulator := self._accumulator_of.get(value):
            for register in operands[0].registers:
                self.accumulators[accumulator] = accumulator.update(
                    self.accumulators[accumulator], Vec(self._e, accumulator.dtype, (register,))
                )
        elif value in nest.streamed:
            span.stream(pointers[nest.stores[value]], vector, self._word(nest.fits_cache))
        elif value in nest.stores and not value.reduced:
            view = nest.stores[value]
            parts = operands if value.kind == Kind.STORE else [vector]
            span.store(pointers[view], self._word(view.strides[-1]), parts)

    def _heavy_forms(self, batch: list[Value], operands: list[list[Vec]]) -> list[Vec]:
        """Computes like forms as one, on all their registers, so that their long chains interleave."""
        e, node = self._e, batch[0].node
        ways = max(len(x.registers) for own in operands for x in own)
        joined = []
        for k, column in enumerate(zip(*operands, strict=True)):
            lows, highs = zip(*[self._known.get(value.node.args[k], REALS) for value in batch], strict=True)
            registers = tuple(r for x in column for r in x.registers * (ways // len(x.registers)))
            joined.append(Vec(e, column[0].dtype, registers).bounded(min(lows), max(highs)))
        result = (
            _call_form(node, joined) if self._calls_forms else maths.vector_form(node, joined, self._nodes)
        )
        registers = result.registers * (ways * len(batch) // len(result.registers))
        return [Vec(e, result.dtype, registers[k * ways : (k + 1) * ways]) for k in range(len(batch))]

    def verdict(self) -> Word:
        """The status to return: that of an accumulator that has moved, or 0."""
        e, verdict = self._e, "0"
        for status in (Status.UNTRUSTED, Status.OUT_OF_RANGE):
            moved = [
                worst.ne(accumulator.start(e))
                for accumulator, worst in self.accumulators.items()
                if accumulator.status == status
            ]
            if moved:
                failed = e.any(functools.reduce(operator.or_, moved))
                verdict = e.emit(f"select i1 {failed}, i64 {status.value}, i64 {verdict}")
        return verdict

    def _compute(self, value: Value, operands: list[Vec]) -> Vec:
        if value.kind == Kind.FORM:
            return maths.vector_form(value.node, operands, self._nodes)
        if value.kind == Kind.COMBINE:
            return combine(value, *operands)
        if value.kind == Kind.FMA:
            a, b, c = operands
            if value.node.op == "add":
                return fma(a, b, c)
            return fma(-a, b, c) if value.detail else fma(a, b, -c)
        if value.kind == Kind.SIZE:
            return Vec(self._e, value.dtype, (splat(self._e, "i64", self._word(value.detail)),))
        if value.kind == Kind.DIVIDE:
            element = element_type(value.dtype)
            count = self._e.emit(f"sitofp i64 {self._word(value.detail)} to {element}")
            return operands[0] / Vec(self._e, value.dtype, (splat(self._e, element, count),))
        return operands[0]


def _call_form(node: Node, operands: list[Vec]) -> Vec:
    """Calls the node's vector form as a function, which is defined at its first use."""
    e = operands[0].emitter
    name = f'"{form_name(node)} {e.lanes}"'
    if name not in e.globals:
        inner = Emitter(e.target, e.lanes)
        inner.block("entry")
        parameters = [Vec(inner, x.dtype, (f"%x{k}",)) for k, x in enumerate(operands)]
        result = maths.vector_form(node, parameters)
        head = f"define internal {result.type} @{name}({', '.join(map(typed, parameters))}) #0 {{"
        e.globals.update(inner.globals)
        e.globals[name] = "\n".join([head, *inner.lines, f"ret {typed(result)}", "}"])
    return e.call(name, node.dtype, *operands)


def _share_accumulators(nest: Nest) -> dict[Value, _Accumulator]:
    """Like checks share a register, as long as its chain of updates takes less time than the iteration."""
    sharers = max(1, int(nest.cycles / _UPDATE_CYCLES))
    counts = Counter[_Accumulator]()
    accumulators = {}
    for value in nest.body:
        if check := value.check:
            kind = _Accumulator(
                check.test,
                check.bound,
                Status.OUT_OF_RANGE if check.is_range else Status.UNTRUSTED,
                value.dtype,
                0,
            )
            accumulators[value] = kind._replace(number=counts[kind] // sharers)
            counts[kind] += 1
    return accumulators
