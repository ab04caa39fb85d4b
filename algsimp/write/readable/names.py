"""Finds the values that the author named in a program that has been rewritten.

Both programs are evaluated at a few points, and a name goes to a node that has its value there. Names are
only for reading, so a miss or a chance match changes no result.
"""

from __future__ import annotations

import bisect
import dataclasses
import math
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from algsimp.ir.interpret import compute, evaluate_nodes
from algsimp.ir.node import Array, Node, label_digest, walk
from algsimp.ir.program import Spec
from algsimp.ir.shapes import nominal_size
from algsimp.ir.spelling.wording import Wording

_POINTS = 12
"""How many sample points each node is evaluated at."""
_NEGATIVE_POINTS = 4
"""At this many points an input may be negative. At the rest it is positive, so logarithms have values."""
_WEIGHTS = np.linspace(1, 2, _POINTS)
_IRRATIONALS = 1000 * np.sqrt(np.arange(2.5, 2.5 + _POINTS))
_TOLERANCE = {2: 1e-2, 4: 1e-5, 8: 1e-9}
"""The relative tolerance of a match, by itemsize, since rewriting folds constants in the program's dtype."""


def carried(wording: Wording, outputs: Sequence[Node], inputs: Mapping[str, Spec]) -> Wording:
    """The wording, with each name moved to the node under `outputs` that has its value."""
    if not wording.names:
        return wording
    order = walk(outputs)
    present = set(order)
    lost = [node for node in wording.names if node not in present and node.dtype.kind == "f"]
    unnamed = [node for node in order if node.args and node.dtype.kind == "f" and node not in wording.names]
    moved = _matches(lost, unnamed, inputs) if lost and unnamed else {}
    return dataclasses.replace(wording, names={moved.get(x, x): name for x, name in wording.names.items()})


@np.errstate(all="ignore")
def _matches(wanted: list[Node], offered: list[Node], inputs: Mapping[str, Spec]) -> dict[Node, Node]:
    """Pairs nodes of `wanted` one to one with nodes of `offered` that have their type and sampled values."""

    def sample(node: Node, args: list[Array]) -> Array:
        values = _sample(node, args, inputs)
        return values if node.dtype.kind == "c" else values.real  # its readers may take only real numbers

    samples = evaluate_nodes([*wanted, *offered], sample, keep=True)
    keys = _keys([samples[node] for node in offered])
    by_key = sorted((key, k) for k, key in enumerate(keys) if math.isfinite(key))
    found: dict[Node, Node] = {}
    for node, key in zip(wanted, _keys([samples[node] for node in wanted]), strict=True):
        slack = _TOLERANCE[node.dtype.itemsize] * _POINTS
        first, last = (bisect.bisect(by_key, (key + step,)) for step in (-slack, slack))
        for _, k in by_key[first:last] if math.isfinite(key) else ():
            if offered[k] not in found and _agree(node, offered[k], samples):
                found[offered[k]] = node
                break
    return {old: new for new, old in found.items()}


def _keys(samples: list[Array]) -> list[float]:
    """A number for each sample that is close for close samples. NaN for one that does not vary."""
    table = np.array(samples).real
    varies = np.fmax.reduce(table, axis=1) > np.fmin.reduce(table, axis=1)
    keys: list[float] = np.where(
        varies, np.nan_to_num(np.arcsinh(table), posinf=0, neginf=0) @ _WEIGHTS, np.nan
    ).tolist()
    return keys


def _agree(one: Node, other: Node, samples: Mapping[Node, Array]) -> bool:
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    return not np.any(abs(samples[one] - samples[other]) > _TOLERANCE[one.dtype.itemsize] * abs(samples[one]))


def _sample(node: Node, args: list[Array], inputs: Mapping[str, Spec]) -> Array:
    """Values that stand for the node's elements, whatever its shape.

    Linear operators stay linear, so that a factor may move through a sum or a product of matrices.
    """
    operator = node.operator
    if node.op == "input":
        return _input_sample(node, inputs[node.name])
    if node.op == "constant":
        return np.resize(node.value.astype(np.result_type(node.dtype, float)), _POINTS)
    if operator.kind == "elementwise" and not operator.is_call:
        if node.op == "astype":
            return args[0]
        if all(arg.dtype.kind in "fc" for arg in node.args[node.op == "where" :]):
            return np.asarray(1.0 * compute(node, args))  # a truth value becomes a number
    elif operator.kind == "contraction":
        return math.prod(args[1:], start=args[0])
    elif operator.linear_in == (0,):
        is_part = nominal_size(node.shape) < nominal_size(node.args[0].shape)
        if operator.view and is_part:  # other elements, in a way that elementwise operators commute with
            return np.roll(args[0], 1 + label_digest(node.attrs) % (_POINTS - 1))
        count = nominal_size(node.args[0].shape) / max(nominal_size(node.shape), 1)
        return args[0] / count if node.op == "mean" else args[0]
    mixed = sum(k * arg for k, arg in enumerate(args, 1))
    return np.asarray(np.sin(label_digest((node.op, node.attrs)) + mixed))


def _input_sample(node: Node, spec: Spec) -> Array:
    seed = zlib.crc32(node.name.encode()) / 2**32
    spread: Array = (1 + seed) * _IRRATIONALS % 1  # as if at random, in (0, 1)
    low, high = spec.range or (-math.inf, math.inf)
    if math.isfinite(high - low):
        return low + (high - low) * spread
    if math.isfinite(low) or math.isfinite(high):
        return low + spread if math.isfinite(low) else high - spread
    spread[:_NEGATIVE_POINTS] = 4 * spread[:_NEGATIVE_POINTS] - 3
    return spread + 1j * spread[::-1] if node.dtype.kind == "c" else spread
