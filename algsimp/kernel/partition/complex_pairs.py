"""Writes complex arithmetic as real arithmetic on pairs, which kernels can run.

The formulas have no special cases. A call checks that their results are finite and that no squared
magnitude leaves the range, and gives the rest to NumPy.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from algsimp.analysis.steps import is_step
from algsimp.ir import build
from algsimp.ir.node import Array, DType, Node, constant, make
from algsimp.ir.ops.record import EXACT, record

PARTS = ("real", "imag")
_LONGEST_PRODUCT = 100
"""As in NumPy, a whole power below this is a chain of products."""
_NEAR_ONE = 0.25
"""Within this of 1, the logarithm of a squared magnitude needs the square's rounding error."""


def _join(real: ArrayLike, imag: ArrayLike, dtype: DType) -> Array:
    joined = np.empty(np.broadcast(real, imag).shape, dtype)
    joined.real, joined.imag = real, imag
    return joined


JOIN = record("join_parts", _join, EXACT, arity=2, attributes=("dtype",), returns="attribute", singular=False)
"""The complex number with these parts. Only kernels know it."""


class Part:
    """A real node with Python's operators. Without a node it is zero, and arithmetic with it is skipped."""

    def __init__(self, node: Node | None) -> None:
        self.node = node

    def __add__(self, other: Part) -> Part:
        return _apply("add", self, other) if self.node and other.node else Part(self.node or other.node)

    def __sub__(self, other: Part) -> Part:
        return _apply("subtract", self, other) if self.node and other.node else self + -other

    def __mul__(self, other: Part | float) -> Part:
        is_zero = not self.node or (isinstance(other, Part) and not other.node)
        return _ZERO if is_zero else _apply("multiply", self, other)

    def __truediv__(self, other: Part) -> Part:
        return _apply("divide", self, other) if self.node else self

    def __neg__(self) -> Part:
        return _apply("negative", self) if self.node else self


class Pair(NamedTuple):
    real: Part
    imag: Part


_ZERO = Part(None)


def _apply(op: str, *operands: Part | float) -> Part:
    values = [(x.node or 0.0) if isinstance(x, Part) else x for x in operands]
    return Part(build.apply(op, *values))


def _multiply(z: Pair, w: Pair) -> Pair:
    return Pair(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def _cosh(z: Pair) -> Pair:
    return Pair(
        _apply("cosh", z.real) * _apply("cos", z.imag), _apply("sinh", z.real) * _apply("sin", z.imag)
    )


def _sinh(z: Pair) -> Pair:
    return Pair(
        _apply("sinh", z.real) * _apply("cos", z.imag), _apply("cosh", z.real) * _apply("sin", z.imag)
    )


def _times_i(z: Pair) -> Pair:
    return Pair(-z.imag, z.real)


def _over_i(z: Pair) -> Pair:
    return Pair(z.imag, -z.real)


class Splitter:
    """Rewrites nodes one at a time, operands first, and notes what a call must check."""

    def __init__(self, nodes: Sequence[Node], is_movable: Callable[[Node], bool]) -> None:
        """`is_movable` says which layout operators and reductions a kernel runs."""
        self._is_movable = is_movable
        self.must_be_finite: list[Node] = []
        """Parts whose infinity or NaN might not show in a complex result."""
        self.squared_magnitudes: list[Node] = []
        self._pairs: dict[Node, Pair] = {}
        self._formulas: dict[str, Callable[..., Pair]] = {
            "multiply": _multiply,
            "square": lambda z: _multiply(z, z),
            "negative": lambda z: Pair(-z.real, -z.imag),
            "conjugate": lambda z: Pair(z.real, -z.imag),
            "divide": self._divide,
            "reciprocal": self._reciprocal,
            "exp": self._exp,
            "cosh": _cosh,
            "sinh": _sinh,
            "tanh": self._tanh,
            "cos": lambda z: _cosh(_times_i(z)),
            "sin": lambda z: _over_i(_sinh(_times_i(z))),
            "tan": lambda z: _over_i(self._tanh(_times_i(z))),
            "log": self._log,
            "sqrt": self._sqrt,
        }
        # What feeds a branch cut is never split. So the sign of a zero shows only in `real` and `imag`.
        self._drops_zeros = not any(node.op in PARTS for node in nodes)

    def split(self, node: Node) -> Node:
        """`node`, whose operands are split already, in real arithmetic if there is a formula for it."""
        if node.dtype.kind != "c":
            return self._real_result(node)
        pair = self._complex_result(node)
        if pair is None or not (pair.real.node or pair.imag.node):  # a product with zero would hide a NaN
            return node
        real, imag = (self._node(part, node) for part in pair)
        joined = make(JOIN, (real, imag), (("dtype", node.dtype),))
        if joined.shape != node.shape:  # a zero that was left out had the shape
            return node
        self._pairs[joined] = pair
        return joined

    def _node(self, part: Part, whole: Node) -> Node:
        return build.cast(part.node or 0.0, np.finfo(whole.dtype).dtype)

    def _pair(self, node: Node) -> Pair:
        if node in self._pairs:
            return self._pairs[node]
        if node.op == "constant":
            return Pair(*[self._constant(part) for part in (node.value.real, node.value.imag)])
        return Pair(*[Part(make(part, (node,))) for part in PARTS])

    def _constant(self, value: Array) -> Part:
        return _ZERO if self._drops_zeros and not value.shape and not value else Part(constant(value))

    def _real_result(self, node: Node) -> Node:
        if node.op not in ("absolute", "angle", *PARTS) or (node.op in PARTS and node.args[0].op == "input"):
            return node
        z = self._pair(node.args[0])
        if node.op in PARTS:
            result = self._node(z[PARTS.index(node.op)], node.args[0])
        else:
            part = _apply("hypot", *z) if node.op == "absolute" else _apply("arctan2", z.imag, z.real)
            result = self._node(part, node.args[0])
        if node.args[0] in self._pairs:
            self.must_be_finite += node.args[0].args
        return self._shaped(result, node)

    def _shaped(self, result: Node, node: Node) -> Node:
        for part in node.args[0].args if result.shape != node.shape else ():
            result = build.broadcast_like(result, part)
        return result if result.shape == node.shape else node

    def _complex_result(self, node: Node) -> Pair | None:
        real = np.finfo(node.dtype).dtype
        if node.op == "astype":
            (x,) = node.args
            if x.dtype.kind != "c":
                return Pair(Part(build.cast(x, real)), self._constant(np.zeros((), real)))
            return Pair(*[Part(part.node and build.cast(part.node, real)) for part in self._pair(x)])
        if node.op == "where":
            branches = zip(*map(self._pair, node.args[1:]), strict=True)
            test = node.args[0]
            return Pair(
                *[Part(make("where", (test, *[self._node(x, node) for x in both]))) for both in branches]
            )
        if self._is_movable(node):
            return self._moved(node)
        if not node.args or any(arg.dtype != node.dtype for arg in node.args):
            return None
        pairs = list(map(self._pair, node.args))
        if node.op in ("add", "subtract"):
            return Pair(*[_sum(node, a, b) for a, b in zip(*pairs, strict=True)])
        if node.args[0].op == "constant" and is_step(node):
            pairs[0] = Pair(*[Part(constant(getattr(node.args[0].value, part))) for part in PARTS])
        if node.op == "power":
            return self._power(pairs[0], pairs[1], _whole_exponent(node))
        return self._formulas[node.op](*pairs) if node.op in self._formulas else None

    def _moved(self, node: Node) -> Pair | None:
        """A linear operator, applied to each part."""
        z, others = node.args[0], node.args[1:]
        parts = [self._node(part, node) for part in self._pair(z)]
        if any(x.dtype.kind == "c" for x in others):
            return None
        spread = [functools.reduce(build.broadcast_like, parts, part) for part in parts]
        return Pair(*[Part(make(node.op, (part, *others), node.attrs)) for part in spread])

    def _squared_magnitude(self, z: Pair) -> Part:
        square = z.real * z.real + z.imag * z.imag
        self.squared_magnitudes.append(square.node or constant(0.0))
        return square

    def _reciprocal(self, z: Pair) -> Pair:
        scale = _apply("divide", 1.0, self._squared_magnitude(z))
        return Pair(z.real * scale, -z.imag * scale)

    def _divide(self, z: Pair, w: Pair) -> Pair:
        if not w.imag.node and w.real.node:
            self._squared_magnitude(w)
            return Pair(z.real / w.real, z.imag / w.real)
        return _multiply(z, self._reciprocal(w))

    def _exp(self, z: Pair) -> Pair:
        if z.imag.node and not z.real.node:
            return Pair(_apply("cos", z.imag), _apply("sin", z.imag))
        # Where this is -inf, NumPy may have NaN from a zero that was left out here, and `exp` would hide it.
        self.must_be_finite.append(z.real.node or constant(0.0))
        size = _apply("exp", z.real)
        if not z.imag.node:
            return Pair(size, _ZERO)
        return Pair(_apply("cos", z.imag) * size, _apply("sin", z.imag) * size)

    def _tanh(self, z: Pair) -> Pair:
        sinh, cos = _apply("sinh", z.real), _apply("cos", z.imag)
        below = self._squared_magnitude(Pair(sinh, cos))
        return Pair(sinh * _apply("cosh", z.real) / below, _apply("sin", z.imag) * cos / below)

    def _log(self, z: Pair) -> Pair:
        square, sizes = self._squared_magnitude(z), [_apply("absolute", part) for part in z]
        large, small = _apply("maximum", *sizes), _apply("minimum", *sizes)
        excess = _apply("subtract", square, 1.0)
        true_excess = _apply("subtract", large, 1.0) * _apply("add", large, 1.0) + small * small
        is_near = _apply("less", _apply("absolute", excess), _NEAR_ONE)
        lost = _apply("where", is_near, true_excess - excess, 0.0)
        return Pair((_apply("log", square) + lost) * 0.5, _apply("arctan2", z.imag, z.real))

    def _sqrt(self, z: Pair) -> Pair:
        size = _apply("sqrt", self._squared_magnitude(z))
        large = _apply("sqrt", (size + _apply("absolute", z.real)) * 0.5)
        small, is_left = z.imag / large * 0.5, _apply("less", z.real, 0.0)
        return Pair(
            _apply("where", is_left, _apply("absolute", small), large),
            _apply("where", is_left, _apply("copysign", large, z.imag), small),
        )

    def _power(self, z: Pair, w: Pair, exponent: int | None) -> Pair | None:
        if exponent is None:
            return self._exp(_multiply(w, self._log(z)))
        result = z
        for digit in bin(abs(exponent))[3:]:
            result = _multiply(result, result)
            result = _multiply(result, z) if digit == "1" else result
        return self._reciprocal(result) if exponent < 0 else result if exponent else None


def _sum(node: Node, a: Part, b: Part) -> Part:
    """Adds or subtracts two parts as `node` does, keeping the mark of a protected sum."""
    if a.node and b.node:
        return Part(make(node.op, (a.node, b.node), node.attrs))
    return a + b if node.op == "add" else a - b


def _whole_exponent(power: Node) -> int | None:
    number = power.args[1].number
    if number is None or number.imag or not abs(number) < _LONGEST_PRODUCT:
        return None
    return int(number.real) if number.real == math.floor(number.real) else None
