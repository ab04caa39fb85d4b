"""Linear algebra that ONNX has no operator for, as a graph of the operators that it has."""

from __future__ import annotations

import functools

from algsimp.ir import build, linalg
from algsimp.ir.node import Node

_ALL = slice(None)


def vecdot_as_matmul(node: Node) -> Node:
    left, right = node.args
    product = build.apply("matmul", build.getitem(left, (..., None, _ALL)), build.getitem(right, (..., None)))
    return build.getitem(product, (..., 0, 0))


def einsum_as_sum(node: Node) -> Node:
    """One broadcast product, then a sum. ONNX Runtime's Einsum adds integers in float64."""
    sources, result = node.attr("subscripts").split("->")
    letters = [*result, *sorted(set(sources) - {",", *result})]
    factors = []
    for x, axes in zip(node.args, map(list, sources.split(",")), strict=True):
        while twice := [letter for letter in axes if axes.count(letter) > 1]:
            first = axes.index(twice[0])
            second = axes.index(twice[0], first + 1)
            x = linalg.diagonal(x, first, second)
            axes = [letter for k, letter in enumerate(axes) if k not in (first, second)] + twice[:1]
        x = build.transpose(x, [axes.index(letter) for letter in letters if letter in axes])
        factors.append(build.getitem(x, tuple(_ALL if letter in axes else None for letter in letters)))
    product = functools.reduce(functools.partial(build.apply, "multiply"), factors)
    return build.cast(build.reduce("sum", product, tuple(range(len(result), len(letters)))), node.dtype)
