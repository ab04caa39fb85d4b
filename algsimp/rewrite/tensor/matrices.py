"""Matrix chains in their cheapest order, common matrices factored out, and scales moved across `@`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from algsimp.ir import build, shapes
from algsimp.ir.node import Node
from algsimp.rewrite.rulebook.fold import fit, unbroadcast
from algsimp.rewrite.tensor.mover import Move, Mover

_LONGEST_CHAIN = 24


def _links(mover: Mover, link: Node, is_first: bool, is_last: bool) -> Sequence[Node]:
    """The two factors of one link of a chain, if it opens."""
    turned = (
        mover.opens(link, "transpose") and link.attr("axes") == (1, 0) and mover.opens(link.args[0], "matmul")
    )
    if turned and all(len(arg.shape) == 2 for arg in link.args[0].args):
        return [mover.context.settle(build.transpose(arg)) for arg in link.args[0].args[::-1]]
    if not mover.opens(link, "matmul"):
        return ()
    ranks = [len(arg.shape) for arg in link.args]
    # A vector is a row only at the chain's start, and a column only at its end.
    at_its_end = (ranks == [1, 2] and is_first) or (ranks == [2, 1] and is_last)
    return link.args if min(ranks) >= 2 or at_its_end else ()


def chain_orders(mover: Mover, node: Node) -> Iterator[Move]:
    if not mover.opens(node, "matmul"):
        return
    chain, place = list(node.args), 0
    while place < len(chain) < _LONGEST_CHAIN:
        if factors := _links(mover, chain[place], place == 0, place == len(chain) - 1):
            chain[place : place + 1] = factors
        else:
            place += 1
    ranks = {len(link.shape) for link in chain}
    if len(chain) < 3 or (min(ranks) < 2 < max(ranks)):
        return
    best = {(k, k): (0.0, link) for k, link in enumerate(chain)}
    for length in range(1, len(chain)):
        for first in range(len(chain) - length):
            options = []
            for cut in range(first, first + length):
                (spent, left), (more, right) = best[first, cut], best[cut + 1, first + length]
                product = mover.make("matmul", left, right)
                options.append((spent + more + mover.context.price(product), product))
            best[first, first + length] = min(options, key=lambda option: option[0])
    yield best[0, len(chain) - 1][1], [link.args[0] if link.op == "transpose" else link for link in chain]


def _scalings(mover: Mover, node: Node) -> Iterator[tuple[Node, Node]]:
    """The node as a matrix times a scale."""
    if mover.opens(node, "multiply"):
        yield from (pair for pair in (node.args, node.args[::-1]) if pair[0].shape == node.shape)  # type: ignore[misc]


def scales_in(mover: Mover, node: Node) -> Iterator[Move]:
    for product, scale in _scalings(mover, node):
        if mover.opens(product, "matmul"):
            left, right = product.args
            matrices = len(left.shape) > 1 and len(right.shape) > 1
            rows, columns = shapes.padded(scale.shape, 2)[-2:]
            by_column = len(left.shape) == 1 and len(right.shape) == 2 and len(scale.shape) == 1
            if not scale.shape or (matrices and rows == 1) or by_column:
                yield mover.make("matmul", left, mover.make("multiply", right, scale)), [left, right, scale]
            if not scale.shape or (matrices and columns == 1):
                yield mover.make("matmul", mover.make("multiply", left, scale), right), [left, right, scale]


def scales_out(mover: Mover, node: Node) -> Iterator[Move]:
    for side, step in ((0, 1), (1, -1)) if mover.opens(node, "matmul") else ():
        other = node.args[1 - side]
        for matrix, scale in _scalings(mover, node.args[side]):
            sources = [matrix, other, scale]
            matrices = len(matrix.shape) > 1 and len(other.shape) > 1
            outer, inner = shapes.padded(scale.shape, 2)[-2:][::step]
            if not scale.shape or (matrices and inner == 1):
                yield mover.make("multiply", mover.make("matmul", *(matrix, other)[::step]), scale), sources
            if not scale.shape or (matrices and outer == 1 and len(scale.shape) <= 2):
                across = build.reshape(scale, (-1, 1)[::step]) if scale.shape else scale
                scaled = mover.make("multiply", other, mover.context.settle(across))
                yield mover.make("matmul", *(matrix, scaled)[::step]), sources


def common_matrices(mover: Mover, node: Node) -> Iterator[Move]:
    """A @ X + B @ X is (A + B) @ X."""
    if node.op in ("add", "subtract") and all(mover.opens(arg, "matmul") for arg in node.args):
        first, second = (arg.args for arg in node.args)
        for shared, step in ((1, 1), (0, -1)):
            one, other = first[1 - shared], second[1 - shared]
            if first[shared] is second[shared] and one.shape == other.shape:
                total = mover.context.settle(node.with_args((one, other)))
                yield mover.make("matmul", *(total, first[shared])[::step]), [*first, *second]


def zero_matrices(mover: Mover, node: Node) -> Iterator[Move]:
    for zero, other in (node.args, node.args[::-1]) if node.op == "matmul" else ():
        if unbroadcast(zero).number == 0 and mover.context.facts[other].finite:
            yield fit(unbroadcast(zero), node), [zero, other]
