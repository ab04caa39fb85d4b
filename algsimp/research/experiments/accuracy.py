"""How many bits of a result are wrong, against the program as written in 320-bit arithmetic."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import mpmath
import numpy as np

from algsimp.analysis.facts import FactTable, limits
from algsimp.contract.probes import Probes
from algsimp.ir.defined import inlined
from algsimp.ir.formulas import evaluate_formula
from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Array, Node, walk
from algsimp.ir.operators import OPERATORS
from algsimp.ir.program import Program, Spec

MP = mpmath.mp.clone()
MP.prec = 320
_STRIDE = 2
"""Every other probe point is used, since mpmath is slow."""
_LARGEST, _SMALLEST = 1100, -20_000
"""Binary exponents. Beyond these mpmath can take for ever, and the point is given up."""
_DEFINITION_BITS = 1500
"""Enough for `log(1 + x)` to keep every digit of the smallest float."""
_ARITHMETIC = {"divide": operator.truediv, "power": MP.power}
"""NumPy computes the other operators that have no definition, exactly, on mpmath's numbers."""


@np.errstate(all="ignore")
def bits_of_error(original: Program, answer: Program) -> float:
    """The mean of log2(1 + ULPs) over the probe points at which the true result is a finite float."""
    original, answer = (x.with_outputs(inlined(x.outputs)) for x in (original, answer))
    probes, truths = _reference(tuple(original.inputs.items()), original.outputs)
    values, bits = _as_numpy(answer.outputs, probes), []
    for node, truth in zip(answer.outputs, truths, strict=True):
        if node.dtype.kind == "f":
            eps, tiny, top, _ = limits(node.dtype)
            have, want = np.broadcast_arrays(values[node].astype(float), truth)
            ulps = abs(have - want.astype(node.dtype)) / (eps * np.maximum(abs(want), tiny))
            bits += np.fmin(np.log2(1 + ulps), 8 * node.dtype.itemsize)[abs(want) <= top].tolist()
    return math.fsum(bits) / max(len(bits), 1)


def _as_numpy(outputs: tuple[Node, ...], probes: Probes) -> dict[Node, Array]:
    def value(node: Node, operands: list[Array]) -> Array:
        return np.asarray(probes.evaluate(node, operands) if operands else probes.leaf(node))

    return evaluate_nodes(outputs, value, keep=True)


def precisely(op: str, operands: list[mpmath.mpf]) -> mpmath.mpf:
    """Applies an elementwise operator to mpmath's numbers."""
    record = OPERATORS[op]
    if record.definition:
        with MP.workprec(_DEFINITION_BITS):
            return evaluate_formula(record.definition, operands, precisely, _number)
    if function := _ARITHMETIC.get(op) or (not record.exact and getattr(MP, record.sympy, None)):
        return function(*operands)
    return np.asarray(record.evaluate(*[np.asarray(x, object) for x in operands])).item()


def _number(text: str) -> mpmath.mpf:
    return +MP.pi if text == "pi" else MP.mpf(text)


@functools.lru_cache(maxsize=4096)
def _reference(inputs: tuple[tuple[str, Spec], ...], outputs: tuple[Node, ...]) -> tuple[Probes, list[Array]]:
    """The probe points, and the true value of each output at them."""
    order, facts = walk(outputs), FactTable(dict(inputs))
    probes = Probes({node: facts[node] for node in order if node.op == "input"}, order, _STRIDE, False)
    written = _as_numpy(outputs, probes)

    def value(node: Node, operands: list[Array]) -> Array:
        if node.dtype.kind != "f":
            return written[node]
        is_arithmetic = node.operator.kind not in ("leaf", "opaque") and node.op != "concatenate"
        if (
            not is_arithmetic
            or node.operator.step
            or node.operator.is_call
            or node.args[-1].dtype.kind != "f"
        ):
            return _each(MP.mpf, written[node].astype(float))  # NumPy's own value counts as the truth
        if node.op == "astype":
            return operands[0]
        if node.operator.kind == "elementwise" and not node.operator.exact:
            return _each(lambda *numbers: precisely(node.op, list(numbers)), *operands)
        return _each(MP.mpf, probes.evaluate(node, operands))

    values = evaluate_nodes(outputs, value)
    return probes, [values[node].astype(float) for node in outputs]


def _each(function: Callable[..., object], *operands: Array) -> Array:
    """Applies `function` to each element. A result that is complex, undefined or far out of range is NaN."""

    def real(*numbers: mpmath.mpf) -> mpmath.mpf:
        try:
            value = MP.nan if any(map(MP.isnan, numbers)) else MP.mpf(function(*numbers))
        except (ArithmeticError, TypeError, ValueError):  # a complex result is a TypeError
            return MP.nan
        return value if not value or MP.isinf(value) or _SMALLEST < MP.mag(value) < _LARGEST else MP.nan

    return np.asarray(np.frompyfunc(real, len(operands), 1)(*operands), object)
