"""Sums of products as single NumPy calls, which never store the products."""

from __future__ import annotations

import math
import string
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from algsimp.ir import build, shapes
from algsimp.ir.node import Node, constant, make

_LONGEST_RUN = 512
"""The most terms that `einsum` may add, since it adds in sequence where `sum` adds pairwise.

So many equal terms lose up to 64 ulps.
"""
_LONGEST_DOT = 4096
"""The most terms in one `vecdot`.

It can exceed `_LONGEST_RUN` because BLAS keeps 16 partial sums or more. NumPy calls BLAS unless an operand
runs backward or is broadcast.
"""
_SHORTEST_DOT = 32
"""Along a shorter axis, `einsum` is the faster one."""
_FEWEST_FOR_EINSUM = 4096
"""Below this many elements, a plain sum is as quick."""
_SHORTEST_OUTER = 8
"""With fewer rows or columns, joining the factors costs as much as the products."""
_LONG_AXIS = 64
"""An axis this long makes the work on one slice negligible beside that on the whole array."""


class Contraction(NamedTuple):
    """The source for one call."""

    operands: tuple[Node, ...]
    template: str
    """Takes the operands by position, and NumPy's name as `np`."""


def _is_blas_typed(node: Node) -> bool:
    return node.dtype.char in "fd" and shapes.is_concrete(node.shape)


def contracted_sum(node: Node, uses: Mapping[Node, int]) -> Contraction | None:
    """A faster spelling of a `sum` or `mean` that need not have NumPy's bits."""
    (arg,) = node.args
    if not _is_blas_typed(arg) or len(arg.shape) > len(string.ascii_lowercase):
        return None
    shape, axes = [int(dim) for dim in arg.shape], node.attr("axis")
    count = math.prod(shape[k] for k in axes)
    if count < 2 or 0 in shape:
        return None
    if uses[arg] == 1 and arg.op in ("multiply", "square") and all(x.shape for x in arg.args):
        factors = (arg.args * 2)[:2]
    elif math.prod(shape) >= max(_FEWEST_FOR_EINSUM, _LONG_AXIS * count) and (
        node.op == "sum" or count >= _LONG_AXIS
    ):
        factors = (arg,)
    else:
        return None
    if (found := _inner_sum(factors, shape, axes)) is None:
        return None
    text, rest, result = found
    if rest:
        everything = len(rest) == len(result)
        text += ".sum()" if everything else f".sum(axis={rest[0] if len(rest) == 1 else tuple(rest)})"
        result = [dim for k, dim in enumerate(result) if k not in rest]
    if tuple(result) != node.shape:
        text += f".reshape({', '.join(map(str, node.shape))})"
    return Contraction(factors, text + f"/{count}" * (node.op == "mean"))


def _inner_sum(
    factors: Sequence[Node], shape: list[int], axes: Sequence[int]
) -> tuple[str, list[int], list[int]] | None:
    """A call that sums as many of the last `axes` as it can accurately.

    Returns its template, the axes that are left to sum, and its shape.
    """
    inner = list(axes)
    while math.prod(shape[k] for k in inner) > _LONGEST_RUN:
        del inner[0]
    last, extent = len(shape) - 1, shape[-1]
    is_dot = len(factors) == 2 and axes[-1] == last and all(x.shape[-1] == extent for x in factors)
    if is_dot and extent >= _SHORTEST_DOT:
        first, second = (
            _for_blas(x, k) if extent > _LONGEST_RUN else f"{{{k}}}" for k, x in enumerate(factors)
        )
        if extent <= _LONGEST_DOT:
            return f"{{np}}.vecdot({first}, {second})", list(axes[:-1]), shape[:-1]
        block = next((k for k in range(_LONGEST_DOT, _LONG_AXIS, -1) if extent % k == 0), None)
        if block is None:
            return None
        left, right = (f"reshape{(*x.shape[:-1], -1, block)}" for x in factors)
        return f"{{np}}.vecdot({first}.{left}, {second}.{right})", list(axes), [*shape[:-1], extent // block]
    if math.prod(shape[k] for k in inner) < 2:
        return None
    letters = (string.ascii_lowercase[8:] + string.ascii_lowercase[:8])[: len(shape)]
    kept = [k for k in range(len(shape)) if k not in inner]
    sources = ",".join(letters[len(shape) - len(x.shape) :] for x in factors)
    places = ", ".join(f"{{{k}}}" for k in range(len(factors)))
    text = f'{{np}}.einsum("{sources}->{"".join(letters[k] for k in kept)}", {places})'
    return text, [k for k in axes if k not in inner], [shape[k] for k in kept]


def _for_blas(factor: Node, place: int) -> str:
    """The template for an operand. An argument or a view may lie in memory in any way."""
    may_be_strided = factor.op in ("input", "keep") or factor.operator.view
    return f"{{np}}.ascontiguousarray({{{place}}})" if may_be_strided else f"{{{place}}}"


def contiguous_dot(node: Node, uses: Mapping[Node, int]) -> Contraction | None:
    """A long `vecdot` on operands that BLAS takes, so that NumPy never adds its terms in sequence."""
    if not _is_blas_typed(node) or shapes.nominal_size(node.args[0].shape[-1:]) <= _LONGEST_RUN:
        return None
    return Contraction(node.args, f"{{np}}.vecdot({', '.join(map(_for_blas, node.args, (0, 1)))})")


CONTRACTIONS = {"sum": contracted_sum, "mean": contracted_sum, "vecdot": contiguous_dot}
"""By operator, what finds a better spelling for a node that need not have NumPy's bits."""


def outer_sums(order: Sequence[Node], uses: Mapping[Node, int], fixed: Container[Node]) -> dict[Node, Node]:
    """Sums of column-times-row products, each with its form as one matrix product."""
    absorbed: set[Node] = set()
    found = {}
    for root in reversed(order):
        if len(root.shape) != 2 or root in absorbed or not _is_free_sum(root, fixed):
            continue
        terms, stack = [], [(root, False)]
        while stack:
            node, negated = stack.pop()
            if node is root or (uses[node] == 1 and node.shape == root.shape and _is_free_sum(node, fixed)):
                absorbed.add(node)
                stack += [(node.args[1], negated != (node.op == "subtract")), (node.args[0], negated)]
            else:
                terms.append((node, negated))
        if (product := _as_matrix_product(root, terms, uses)) is not None:
            found[root] = product
    return found


def _is_free_sum(node: Node, fixed: Container[Node]) -> bool:
    """Whether it is an addition or a subtraction that may be regrouped."""
    return node.op in ("add", "subtract") and not node.attrs and node not in fixed and _is_blas_typed(node)


def _as_matrix_product(root: Node, terms: list[tuple[Node, bool]], uses: Mapping[Node, int]) -> Node | None:
    """A sum of signed terms with its outer products as one matrix product; None if that gains nothing."""
    height, width = map(int, root.shape)
    column, rows = (height, 1), ((1, width), (width,))
    is_large = min(height, width) >= _LONG_AXIS
    pairs, rest, products = [], [], 0
    for term, negated in terms:
        factors = term.args if term.op == "multiply" and uses[term] == 1 else ()
        left, right = sorted(factors, key=lambda x: x.shape != column) or (term, term)
        if left.shape == column and right.shape in rows:
            products += 1
        elif is_large and term.shape == column:
            left, right = term, _ones(rows[0], root)
        elif is_large and term.shape in rows:
            left, right = _ones(column, root), term
        else:
            rest.append((term, negated))
            continue
        right = right if len(right.shape) == 2 else build.getitem(right, None)
        pairs.append((make("negative", (left,)) if negated else left, right))
    if min(height, width) < _SHORTEST_OUTER or not products or not 2 <= len(pairs) <= _LONG_AXIS:
        return None
    lefts, rights = zip(*pairs, strict=True)
    total = make("matmul", (build.concatenate(lefts, 1), build.concatenate(rights, 0)))
    for term, negated in rest:
        total = make("subtract" if negated else "add", (total, term))
    return total


def _ones(shape: shapes.Shape, like: Node) -> Node:
    return build.broadcast_to(constant(np.ones((), like.dtype)), shape)
