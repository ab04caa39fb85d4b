"""Linear algebra that ONNX has no operator for, as a graph of the operators that it has."""

from __future__ import annotations

import functools

import numpy as np

from algsimp.ir import build, linalg
from algsimp.ir.build import apply
from algsimp.ir.node import Node, constant

LARGEST_SYSTEM = 64
"""Elimination is written out, at some fifty nodes a row."""
_ALL = slice(None)


def dot_as_sum(left: Node, right: Node) -> Node:
    """A dot product along the last axis. ONNX Runtime's MatMul adds it in sequence."""
    return build.reduce("sum", apply("multiply", left, right), -1)


def with_a_column(matrix: Node, vector: Node) -> Node:
    """A matrix times a vector, as a product of two matrices."""
    return build.getitem(apply("matmul", matrix, build.getitem(vector, (_ALL, None))), (..., 0))


def vecdot_as_matmul(node: Node) -> Node:
    """A dot product along the last axis, as that of a row and a column."""
    left, right = node.args
    product = apply("matmul", build.getitem(left, (..., None, _ALL)), build.getitem(right, (..., None)))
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
    product = functools.reduce(functools.partial(apply, "multiply"), factors)
    return build.cast(build.reduce("sum", product, tuple(range(len(result), len(letters)))), node.dtype)


def as_elimination(node: Node) -> Node:
    """`solve` or `inv` by Gauss-Jordan elimination with partial pivoting. The order must be known.

    A singular matrix gives infinities or NaN, since a model cannot raise.
    """
    matrix, order = node.args[0], int(node.args[0].shape[-1])
    right = node.args[1] if node.op == "solve" else constant(np.eye(order), node.dtype)
    is_vector = len(right.shape) == 1
    sides = [matrix, build.getitem(right, (_ALL, None)) if is_vector else right]
    rows = constant(np.arange(order)[:, None], node.dtype)
    for k in range(order):
        sizes = apply("where", apply("less", rows, k), -1, apply("absolute", _column(sides[0], k)))
        is_smaller = apply("less", sizes, _down("max", sizes))
        is_pivot = apply("equal", rows, _down("min", apply("where", is_smaller, order, rows)))
        pivots = [_down("sum", apply("where", is_pivot, side, 0)) for side in sides]
        pivots = [apply("divide", pivot, _column(pivots[0], k)) for pivot in pivots]
        sides = [apply("where", is_pivot, build.getitem(x, (..., slice(k, k + 1), _ALL)), x) for x in sides]
        multiples = [apply("multiply", _column(sides[0], k), pivot) for pivot in pivots]
        sides = [
            apply("where", apply("equal", rows, k), pivot, apply("subtract", side, multiple))
            for side, pivot, multiple in zip(sides, pivots, multiples, strict=True)
        ]
    return build.getitem(sides[1], (..., 0)) if is_vector else sides[1]


def _column(matrix: Node, k: int) -> Node:
    return build.getitem(matrix, (..., slice(k, k + 1)))


def _down(op: str, matrix: Node) -> Node:
    return build.reduce(op, matrix, -2, keepdims=True)
