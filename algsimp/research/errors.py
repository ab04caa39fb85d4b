"""How many bits of a result are wrong, against the program as written in 320-bit arithmetic."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np

from algsimp.analysis.facts import FactTable, limits
from algsimp.contract.probes import Probes, evaluate
from algsimp.ir.node import Array, Node, walk
from algsimp.ir.operators import OPERATORS
from algsimp.ir.program import Program, Spec

_MP = mpmath.mp.clone()
_MP.prec = 320
_STRIDE = 2
_LARGEST, _SMALLEST = 1100, -20_000
"""Binary exponents. Beyond these mpmath can take for ever, and the point is given up."""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op.name: getattr(_MP, op.sympy) for op in OPERATORS.values() if op.rounds and op.sympy},
    **{name: getattr(_MP, name) for name in ("sqrt", "expm1", "log1p", "log10", "hypot", "power", "sigmoid")},
    "divide": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "cbrt": lambda x: _MP.sign(x) * _MP.cbrt(abs(x)),
    "exp2": lambda x: _MP.power(2, x),
    "log2": lambda x: _MP.log(x, 2),
    "logaddexp": lambda x, y: max(x, y) + _MP.log1p(_MP.exp(-abs(x - y))),
    "logaddexp2": lambda x, y: max(x, y) + _MP.log1p(_MP.power(2, -abs(x - y))) / _MP.ln2,
    "deg2rad": _MP.radians,
    "rad2deg": _MP.degrees,
}


@np.errstate(all="ignore")
def bits_of_error(original: Program, answer: Program) -> float:
    """The mean of log2(1 + ULPs) over the probe points at which the true result is a finite float."""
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
    values: dict[Node, Array] = {}
    for node in walk(outputs):
        operands = [values[arg] for arg in node.args]
        values[node] = np.asarray(evaluate(node, operands, probes.chosen) if operands else probes.leaf(node))
    return values


@functools.lru_cache(maxsize=4096)
def _reference(inputs: tuple[tuple[str, Spec], ...], outputs: tuple[Node, ...]) -> tuple[Probes, list[Array]]:
    order, facts = walk(outputs), FactTable(dict(inputs))
    probes = Probes({node: facts[node] for node in order if node.op == "input"}, order, _STRIDE, False)
    written = _as_numpy(outputs, probes)
    values: dict[Node, Array] = {}
    for node in order:
        operands = [values[arg] for arg in node.args]
        if node.dtype.kind != "f":
            values[node] = written[node]
        elif (
            not operands or node.operator.step or node.op == "concatenate" or node.args[-1].dtype.kind != "f"
        ):
            values[node] = _each(_MP.mpf, written[node].astype(float))  # a step keeps NumPy's own value
        elif node.op in _FUNCTIONS:
            values[node] = _each(_FUNCTIONS[node.op], *operands)
        elif node.op == "astype":
            values[node] = operands[0]
        else:
            values[node] = _each(_MP.mpf, evaluate(node, operands, probes.chosen))
    return probes, [values[node].astype(float) for node in outputs]


def _each(function: Callable[..., Any], *operands: Any) -> Array:
    def real(*numbers: Any) -> Any:
        try:
            value = _MP.nan if any(map(_MP.isnan, numbers)) else _MP.mpf(function(*numbers))
        except (ArithmeticError, TypeError, ValueError):  # a complex result is a TypeError
            return _MP.nan
        return value if not value or _MP.isinf(value) or _SMALLEST < _MP.mag(value) < _LARGEST else _MP.nan

    return np.asarray(np.frompyfunc(real, len(operands), 1)(*operands), object)
