"""Computes the real part, the imaginary part or the modulus of a complex expression in real arithmetic.

Most of the products of parts are zero where the expression is made of real values and literals, as
`imag((a + 1j*b)*(c + 1j*d))` is.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from algsimp.analysis.sums import PROTECTED, SUMS
from algsimp.contract.protect import fixed_nodes
from algsimp.ir.node import Node, bits_of, constant, has_any, make, real_dtype, transform, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.polynomial.near_poles import is_never_infinite
from algsimp.rewrite.rulebook.fold import fit
from algsimp.rewrite.rulebook.predicates import FINITE, IN_RANGE, NON_ZERO, Predicate

_STEP = "collect_terms"
_READERS = ("real", "imag", "absolute")
_READER_BITS = bits_of(_READERS)
_MOST_EXPONENT = 4
"""The parts of a higher power cost more than the power."""
_MODERATE = Predicate("moderate")


class _Parts(NamedTuple):
    real: Node
    imag: Node
    norm: Node
    """The square of the modulus."""


def in_real_arithmetic(outputs: Sequence[Node], context: Context) -> Candidate | None:
    """The program with those values in real arithmetic, which is not yet simplified and may cost more."""
    order = walk(outputs) if has_any(outputs, _READER_BITS) else []
    readers = [node for node in order if node.op in _READERS and node.args[0].dtype.kind == "c"]
    if not readers or context.mode == "exact" or context.unconditional or not context.does(_STEP):
        return None
    splitter, frozen = _Splitter(context), context.as_written.union(walk(context.fixed))
    for node in walk(readers):
        if node.dtype.kind == "c":
            splitter.split(node, is_frozen=node in frozen)
    new, conditions, old = dict[Node, Node](), list[Node](), set(order)
    for reader in readers:
        if reader in frozen or not context.domain.may_assume(reader):
            continue
        inside = walk(reader.args, splitter.sources)
        sources = [splitter.sources[x] for x in inside if x in splitter.sources]
        if not splitter.divides_as_numpy([x for x in inside if x not in splitter.sources], reader):
            continue
        if reader.op == "absolute" and any(x.dtype.kind == "c" and x.op != "constant" for x in sources):
            continue  # NumPy's modulus is quick, and cannot overflow
        real, imag, norm = splitter.parts[reader.args[0]]
        value = {"real": real, "imag": imag}.get(reader.op) or context.settle(make("sqrt", (norm,)))
        made = walk([value], stop=old)
        products = [node for node in made[:-1] if node not in old and node.op in ("multiply", "square")]
        if context.mode == "fast" or all(IN_RANGE.holds(node, context.facts) for node in products):
            new[reader] = fit(value, reader)
            # An infinite or NaN part spoils the other part in NumPy's products.
            unknown = [x for x in sources if x.op != "constant" and not FINITE.holds(x, context.facts)]
            conditions += map(FINITE.as_node, unknown)
    if all(value is reader for reader, value in new.items()):
        return None
    results = transform(outputs, lambda node, args: new.get(node) or node.with_args(args))
    if context.mode == "safe":
        context.fixed |= fixed_nodes(results, context.facts)
    return context.candidate(results, {}, conditions, [_STEP])


class _Splitter:
    """Finds the parts of complex nodes, operands first."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.parts: dict[Node, _Parts] = {}
        self.sources: dict[Node, Node] = {}
        """The nodes that were not opened, each with the value that it is made from."""

    def split(self, node: Node, *, is_frozen: bool) -> None:
        """A frozen node is opened only if that rounds no sum anew."""
        parts = self._opened(node) if all(arg in self.parts for arg in node.args) else None
        if parts and is_frozen and any(part.op in SUMS for part in parts[:2]):
            parts = None
        if parts is None:
            is_cast = node.op == "astype" and node.args[0].dtype == real_dtype(node.dtype)
            self.sources[node] = source = node.args[0] if is_cast else node
            if is_cast:
                parts = self._of(source, constant(0, source.dtype))
            else:
                parts = self._of(*(self._context.settle(make(op, (node,))) for op in ("real", "imag")))
        self.parts[node] = parts

    def divides_as_numpy(self, opened: Sequence[Node], reader: Node) -> bool:
        """Whether the quotients among the `opened` nodes under `reader` cannot make a finite result NaN.

        NumPy's quotient is zero for a divisor with one infinite part, and has an infinite part for a zero
        divisor. In real arithmetic both are NaN. A complex product of an infinity is NaN already.
        """
        facts, sources = self._context.facts, self.sources
        if not (norms := [self.parts[node.args[1]].norm for node in opened if node.op == "divide"]):
            return True
        unscaled = [sources[x] for node in opened if node.op != "multiply" for x in node.args if x in sources]
        if not all(is_never_infinite(x, facts) for x in unscaled):
            return False
        return all(NON_ZERO.holds(norm, facts) for norm in norms) or self._context.domain.is_strict(reader)

    def _opened(self, node: Node) -> _Parts | None:
        """The node's parts from those of its operands. None for an operator that has no such formula."""
        if not node.args:
            return None
        z, w = self.parts[node.args[0]], self.parts[node.args[-1]]
        if node.op in SUMS:
            return self._of(self._sum(node.op, z.real, w.real), self._sum(node.op, z.imag, w.imag))
        if node.op == "negative":
            return _Parts(self._negated(z.real), self._negated(z.imag), z.norm)
        if node.op == "conjugate":
            return z._replace(imag=self._negated(z.imag))
        if node.op in ("multiply", "square"):
            return self._product(z, w)
        if node.op == "power" and node.args[1].number in range(1, _MOST_EXPONENT + 1):
            return functools.reduce(self._product, [z] * int(node.args[1].number.real))
        if node.op == "divide":
            real, imag, _ = self._product(z, w._replace(imag=self._negated(w.imag)))
            return _Parts(
                *(x if x.number == 0 else self._new("divide", x, w.norm) for x in (real, imag, z.norm))
            )
        if node.op == "exp" and _MODERATE.holds(z.real, self._context.facts):
            size = self._new("exp", z.real)
            real, imag = (self._times(size, self._new(op, z.imag)) for op in ("cos", "sin"))
            return _Parts(real, imag, self._times(size, size))
        return None

    def _product(self, z: _Parts, w: _Parts) -> _Parts:
        real = self._sum("subtract", self._times(z.real, w.real), self._times(z.imag, w.imag))
        imag = self._sum("add", self._times(z.real, w.imag), self._times(z.imag, w.real))
        return _Parts(real, imag, self._times(z.norm, w.norm))

    def _of(self, real: Node, imag: Node) -> _Parts:
        return _Parts(real, imag, self._sum("add", self._times(real, real), self._times(imag, imag)))

    def _sum(self, op: str, first: Node, second: Node) -> Node:
        if second.number == 0:
            return first
        if first.number == 0:
            return second if op == "add" else self._negated(second)
        is_difference = op == "subtract" or "negative" in (first.op, second.op)
        return self._context.settle(make(op, (first, second), PROTECTED if is_difference else ()))

    def _times(self, first: Node, second: Node) -> Node:
        for factor, other in ((first, second), (second, first)):
            if factor.number in (0, 1):
                return other if factor.number else factor
        return self._new("multiply", first, second)

    def _negated(self, node: Node) -> Node:
        return node if node.number == 0 else self._new("negative", node)

    def _new(self, op: str, *args: Node) -> Node:
        return self._context.settle(make(op, args))
