"""Reads a call of `numpy.einsum`."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from algsimp.ir import build, linalg, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node
from algsimp.read.numpy import opaque
from algsimp.read.numpy.operands import array, rank

Label = str | int
"""A letter, or the place from the end of an axis that an ellipsis stands for."""

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_NUMBERED = string.ascii_uppercase + string.ascii_lowercase


def einsum(*operands: object, optimize: bool | str = False) -> Node:
    if optimize not in (False, True, "greedy", "optimal"):
        raise AlgsimpError(f'einsum takes optimize=True, "greedy" or "optimal", not {optimize!r}')
    subscripts, *values = operands if operands and isinstance(operands[0], str) else _from_lists(operands)
    left, arrow, right = str(subscripts).replace(" ", "").partition("->")
    nodes = [array(value) for value in values]
    if len(terms := left.split(",")) != len(nodes):
        raise AlgsimpError(f"einsum {subscripts!r} is for {len(terms)} operands, not {len(nodes)}")
    sources = [_labels(term, rank(node)) for term, node in zip(terms, nodes, strict=True)]
    counts = Counter(label for source in sources for label in source)
    elided = sorted(label for label in counts if isinstance(label, int))
    if arrow:
        result = _labels(right, len(right.replace("...", "")) + len(elided))
    else:
        result = [*elided, *sorted(k for k, count in counts.items() if isinstance(k, str) and count == 1)]
    if len(set(result)) < len(result) or not counts.keys() >= set(result):
        raise AlgsimpError(
            f"einsum {subscripts!r}: each index of the result must be an operand's, and stand once"
        )
    if len(nodes) == 1 and len(result) == len(counts):
        return _view(nodes[0], sources[0], result)
    dtype = build.common_dtype(nodes)
    if not optimize and len(counts) - len(result) > 1 and any(x.shape and x.dtype != dtype for x in nodes):
        # NumPy casts in buffers that span the summed axes, and so adds in an order that no node has.
        call = opaque.call("numpy.einsum", (subscripts, *nodes), {})
        assert isinstance(call, Node)
        return call
    pairs = list(zip(nodes, sources, strict=True))
    extents = {k: dim for x, own in pairs for k, dim in zip(own, x.shape, strict=True) if dim != 1}
    pairs = [_stretched(build.cast(x, dtype), own, extents) for x, own in pairs]
    return linalg.einsum([x for x, _ in pairs], [own for _, own in pairs], result, optimize)


def _from_lists(operands: Sequence[Any]) -> list[object]:
    """`einsum(a, [0, 1], b, [1, 2], [0, 2])` in the form with subscripts."""

    def term(indices: Sequence[Any]) -> str:
        if not all(k is ... or (isinstance(k, int) and 0 <= k < len(_NUMBERED)) for k in indices):
            raise AlgsimpError("einsum takes its subscripts first, as a string")
        return "".join("..." if k is ... else _NUMBERED[k] for k in indices)

    paired = len(operands) // 2 * 2
    result = "".join("->" + term(indices) for indices in operands[paired:])
    return [",".join(map(term, operands[1::2])) + result, *operands[:paired:2]]


def _labels(term: str, count: int) -> list[Label]:
    if not (match := _TERM.fullmatch(term)):
        raise AlgsimpError(f"einsum's subscripts are letters and one ellipsis, not {term!r}")
    before, ellipsis, after = match.groups()
    spare = count - len(before) - len(after)
    if spare < 0 or (spare and not ellipsis):
        raise AlgsimpError(f"einsum's subscripts {term!r} do not fit {count} axes")
    return [*before, *range(-spare, 0), *after]


def _view(x: Node, source: list[Label], result: list[Label]) -> Node:
    linalg.einsum([x], [source], result)  # checks the extents
    for label in result:
        while source.count(label) > 1:
            first, second, *_ = (k for k, own in enumerate(source) if own == label)
            x = linalg.diagonal(x, first, second)
            source = [own for k, own in enumerate(source) if k not in (first, second)] + [label]
    return x if source == result else build.transpose(x, list(map(source.index, result)))


def _stretched(x: Node, source: list[Label], extents: Mapping[Label, shapes.Dim]) -> tuple[Node, list[Label]]:
    """The operand and its labels, with no axis of extent 1 whose index is longer in another operand."""
    axes = list(zip(source, x.shape, strict=True))
    if any({dim for k, dim in axes if k == label} > {1} for label in source):
        raise AlgsimpError(f"einsum: the axes of a diagonal of {shapes.describe(x.shape)} differ")
    shape = tuple(extents.get(label, 1) if dim == 1 else dim for label, dim in axes)
    if shape == x.shape:
        return x, source
    if all(isinstance(dim, int) or shapes.is_declared(dim) for dim in shape):
        return build.broadcast_to(x, shape), source  # as NumPy does, so it adds in the same order
    index = tuple(slice(None) if old == new else 0 for old, new in zip(x.shape, shape, strict=True))
    return build.getitem(x, index), [label for label, entry in zip(source, index, strict=True) if entry != 0]
