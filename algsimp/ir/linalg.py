"""Builds linear algebra nodes, with their attributes in one form."""

from __future__ import annotations

from collections.abc import Sequence

from algsimp.ir import build
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import DType, Node, constant, make
from algsimp.ir.ops.linalg import LETTERS
from algsimp.ir.shapes import Dim, Shape


def einsum(
    operands: Sequence[Node],
    sources: Sequence[Sequence[int | str]],
    result: Sequence[int | str],
    optimize: bool | str = False,
) -> Node:
    """A sum of products over operands of one dtype, whose axes carry the labels in `sources`.

    The letters keep the labels' order, which decides the order in which NumPy adds.
    """
    labels = sorted({label for source in sources for label in source}, key=lambda k: (isinstance(k, str), k))
    if len(labels) > len(LETTERS):
        raise AlgsimpError(f"einsum takes {len(LETTERS)} indices at most")
    letter = dict(zip(labels, sorted(LETTERS[: len(labels)]), strict=True))
    *left, right = ("".join(letter[label] for label in axes) for axes in (*sources, result))
    subscripts = ("subscripts", f"{','.join(left)}->{right}")
    return make(
        "einsum", tuple(operands), (("optimize", optimize), subscripts) if optimize else (subscripts,)
    )


def einsum_extents(node: Node) -> Shape:
    """The extent of each distinct index of an `einsum` node."""
    letters = node.attr("subscripts").split("->")[0].replace(",", "")
    return tuple(dict(zip(letters, (dim for x in node.args for dim in x.shape), strict=True)).values())


def diagonal(x: Node, first: int = -2, second: int = -1) -> Node:
    """The diagonal of two axes, which becomes the last axis."""
    rank = len(x.shape)
    pair = [first % rank, second % rank]
    order = [k for k in range(rank) if k not in pair] + pair
    moved = x if order == sorted(order) else build.transpose(x, order)
    return make("diagonal", (moved,), () if rank == 2 else (("axis1", -2), ("axis2", -1)))


def ones(extent: Dim, dtype: DType) -> Node:
    return build.broadcast_to(constant(1, dtype), (extent,))


def eye(extent: Dim, dtype: DType) -> Node:
    return make("diag", (ones(extent, dtype),))


def is_gram(node: Node) -> bool:
    """Whether it is the product of a matrix and its own transpose."""
    pairs = (node.args, node.args[::-1]) if node.op == "matmul" and len(node.shape) == 2 else ()
    return any(a.op == "transpose" and a.args[0] is b and a.attr("axes") == (1, 0) for a, b in pairs)


def is_eye(node: Node) -> bool:
    return node.op == "diag" and node.args[0].op == "broadcast_to" and node.args[0].args[0].number == 1
