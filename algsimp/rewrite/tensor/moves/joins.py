"""Works on the pieces of a concatenation without joining them, and joins adjacent slices by slicing once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Container, Iterator, Sequence

from algsimp.analysis.facts import reduced_count
from algsimp.analysis.indices import FULL, signature
from algsimp.contract.summation import SAFE_RUN, longest_run
from algsimp.ir import build, shapes
from algsimp.ir.node import Node, make, substitute, walk
from algsimp.rewrite.labelled import (
    Labelled,
    Selector,
    UnsupportedError,
    aligned,
    as_places,
    as_slice,
    indexed,
)
from algsimp.rewrite.tensor.timing import TimeModel, with_bases

_MOST_PIECES = 16
"""A concatenation of more pieces stays joined, since each piece would take calls of its own."""
_LARGEST_CONE = 64
"""How many elementwise nodes may lie between a concatenation and the reduction that takes it apart."""


def without_joins(timing: TimeModel, node: Node, intact: Container[Node]) -> Node:
    """Rewrites a concatenation, or the elementwise work, sum, product or extremum that reads one."""
    if node.op == "concatenate":
        return _merged_slices(node)
    if node.operator.kind == "elementwise":
        return _of_each_piece(node, intact)
    is_total = node.operator.kind == "contraction" or node.operator.combiner == "add"
    is_extremum = node.operator.kind == "reduction" and node.operator.exact
    if not (is_extremum or (is_total and node.dtype.char != "e")):  # a part of a float16 sum may overflow
        return node
    if (axes := signature(node)) is None or not (cone := _cone(node.args, intact)):
        return node
    for arg, labels in zip(node.args, axes.sources, strict=True):
        for join in _cone([arg], intact):
            if join.op == "concatenate" and 1 < len(join.args) <= _MOST_PIECES:
                label = labels[join.attr("axis") - len(join.shape)]
                given = {x for inner in (node, *cone) for x in inner.args}.difference(cone)
                new = _by_pieces(node, join, label, given)
                return new if _is_better(new, node, given, timing) else node
    return node


def _is_better(new: Node, old: Node, given: set[Node], timing: TimeModel) -> bool:
    """Whether `new` is quicker to compute from `given`, and adds no more terms in sequence than is safe."""
    given, limit = with_bases(given), max(SAFE_RUN, longest_run(timing.concrete[old]))
    runs = (longest_run(timing.concrete[x]) for x in walk([new], stop=given) if x not in given)
    return max(runs, default=0) <= limit and timing.total([new], given) < timing.total([old], given)


def _cone(roots: Sequence[Node], intact: Container[Node]) -> list[Node]:
    """The elementwise nodes and concatenations that only the roots' reader needs."""
    cone, seen = list[Node](), list(dict.fromkeys(roots))
    for node in seen:  # grows as it goes
        is_open = node not in intact and len(cone) < _LARGEST_CONE and node.op != "keep"
        if is_open and node.op == "concatenate":
            cone.append(node)
        elif is_open and node.operator.kind == "elementwise" and node.shape and signature(node):
            cone.append(node)
            seen += [arg for arg in dict.fromkeys(node.args) if arg not in seen]
    return cone


def _lengths(join: Node) -> list[shapes.Dim]:
    """The length of each piece along the joined axis."""
    return [piece.shape[join.attr("axis")] for piece in join.args]


def _pieces(x: Node, from_end: int, lengths: list[shapes.Dim], cone: Sequence[Node]) -> Iterator[Node]:
    """`x` cut into these lengths along an axis, by cutting what it is computed from."""
    inner = [node for node in cone if node.op != "concatenate"]
    edges = {own for node in inner for own in node.args}.union([x]).difference(inner)
    for k in range(len(lengths)):
        cut = {}
        for edge in edges:
            if len(edge.shape) < -from_end or edge.shape[from_end] == 1:
                cut[edge] = edge
            elif (
                edge.op == "concatenate"
                and edge.attr("axis") - len(edge.shape) == from_end
                and _lengths(edge) == lengths
            ):
                cut[edge] = edge.args[k]
            elif shapes.is_concrete(tuple(lengths)):
                start, stop = (sum(map(int, lengths[:count])) for count in (k, k + 1))
                part = as_slice(range(start, stop), sum(map(int, lengths)))
                cut[edge] = indexed(
                    edge, [part if at == from_end else FULL for at in range(-len(edge.shape), 0)]
                )
            else:
                raise UnsupportedError
        yield substitute([x], cut)[0]


def _by_pieces(node: Node, join: Node, label: int | None, given: Container[Node]) -> Node:
    """The node computed piece by piece along the joined axis, which has this label, and then combined."""
    axes, lengths = signature(node), _lengths(join)
    assert axes is not None
    needs_elements = node.op == "mean" or node.operator.exact
    if (
        label is None
        or 0 in lengths
        or (needs_elements and not reduced_count(node))
        or any(own.count(label) > 1 for own in axes.sources)
    ):
        raise UnsupportedError
    operands = [
        _pieces(x, own.index(label) - len(own), lengths, _cone([x], given))
        if label in own
        else [x] * len(lengths)
        for x, own in zip(node.args, axes.sources, strict=True)
    ]
    if label in axes.result:
        return build.concatenate(
            [node.with_args(args) for args in zip(*operands, strict=True)], axes.result.index(label)
        )
    if node.operator.kind == "contraction":
        results = [node.with_args(args) for args in zip(*operands, strict=True)]
    else:
        results = [_reduced_piece(node, piece) for piece in operands[0]]
    total = functools.reduce(functools.partial(build.apply, node.operator.combiner or "add"), results)
    return build.apply("divide", total, reduced_count(node) or 1) if node.op == "mean" else total


def _reduced_piece(node: Node, piece: Node) -> Node:
    """The node's reduction of one piece, with a sum in place of a mean."""
    axes = node.attr("axis")
    if any(piece.shape[k] != 1 for k in axes):
        return make("sum" if node.op == "mean" else node.op, (piece,), node.attrs)
    return (
        piece
        if node.attr("keepdims")
        else indexed(piece, [0 if k in axes else FULL for k in range(len(piece.shape))])
    )


def _of_each_piece(node: Node, intact: Container[Node]) -> Node:
    """Writes `f(concatenate(pieces))` as a join of `f` of each piece, so that the two can merge."""
    arrays = [arg for arg in node.args if arg.shape]
    if len(arrays) != 1 or (join := arrays[0]).op != "concatenate" or join in intact or node.op == "keep":
        return node
    pieces = join.args
    if len(pieces) > _MOST_PIECES or not (
        len(set(pieces)) < len(pieces) or all(x.operator.kind == "elementwise" for x in pieces)
    ):
        return node
    return join.with_args(
        tuple(node.with_args(tuple(x if arg.shape else arg for arg in node.args)) for x in pieces)
    )


def _merged_slices(join: Node) -> Node:
    """The concatenation with each run of adjacent slices of one array as a single slice."""
    if not shapes.has_rank(join.shape):
        return join
    pieces = [join.args[0]]
    for piece in join.args[1:]:
        merged = _joined_slices(pieces[-1], piece, join.attr("axis"))
        pieces[-1:] = [merged] if merged else [pieces[-1], piece]
    return pieces[0] if len(pieces) == 1 else join.with_args(tuple(pieces))


def _joined_slices(first: Node, second: Node, axis: int) -> Node | None:
    """Their concatenation, if it is one slice of the array that both are cut from."""
    if first.op != "getitem" or second.op != "getitem" or (base := first.args[0]) is not second.args[0]:
        return None
    a, b = ([entry for entry in x.attr("index") if entry is not None] for x in (first, second))
    if len(differing := [k for k in range(len(a)) if a[k] != b[k]]) != 1:
        return None
    [at] = differing
    if any(
        _result_axes(x)[axis] not in (at, None) or _result_axes(x).count(at) > (_result_axes(x)[axis] == at)
        for x in (first, second)
    ):
        return None
    labels, others = (
        [at if k == axis else own for k, own in enumerate(_result_axes(x))] for x in (first, second)
    )
    if labels != others or (part := _adjacent(a[at], b[at], base.shape[at])) is None:
        return None
    a[at] = part
    kept = tuple(k for k, entry in enumerate(a) if not isinstance(entry, int))
    return aligned(Labelled(indexed(base, a), kept), labels)


def _result_axes(node: Node) -> list[int | None]:
    """For each axis of a `getitem`, the operand's axis that it comes from."""
    numbers = itertools.count()
    entries = [(entry, None if entry is None else next(numbers)) for entry in node.attr("index")]
    return [k for entry, k in entries if not isinstance(entry, int)]


def _adjacent(first: Selector, second: Selector, extent: shapes.Dim) -> Selector | None:
    """The one slice that takes what `first` and then `second` take; None if there is none."""
    if isinstance(extent, int):
        a, b = (as_places(x, extent) for x in (first, second))
        if not a or not b or not (step := b[0] - a[-1]) or any(len(x) > 1 and x.step != step for x in (a, b)):
            return None
        return as_slice(range(a[0], b[-1] + step, step), extent)
    if isinstance(first, int) or isinstance(second, int) or first[1] is None:
        return None
    return FULL if (first, second) == ((None, first[1], None), (first[1], None, None)) else None
