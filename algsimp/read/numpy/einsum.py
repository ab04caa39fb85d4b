"""Reads a call of `numpy.einsum`."""

from __future__ import annotations

import re
import reprlib
import string
from collections import Counter
from collections.abc import Mapping, Sequence

from algsimp.ir import build, linalg, shapes
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError
from algsimp.ir.node import Node
from algsimp.read.numpy import deferred
from algsimp.read.numpy.operands import array, rank

Label = str | int
"""A letter, or the place from the end of an axis that an ellipsis stands for."""

MOST_OPERANDS = 63
"""NumPy's limit, unless `optimize` pairs them up."""
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_NUMBERED = string.ascii_uppercase + string.ascii_lowercase


def einsum(*operands: object, optimize: bool | str = False) -> Node:
    if optimize not in (False, True, "greedy", "optimal"):
        raise AlgsimpError(f'einsum takes optimize=True, "greedy" or "optimal", not {optimize!r}')
    subscripts, *values = operands if operands and isinstance(operands[0], str) else _from_lists(operands)
    if not 0 < len(values) <= MOST_OPERANDS:
        raise AlgsimpError(f"einsum takes from 1 to {MOST_OPERANDS} operands, not {len(values)}")
    text, nodes = str(subscripts).replace(" ", ""), [array(value) for value in values]
    node = lowered(text, *nodes, optimize=optimize)
    if node.op != "einsum" or node.args == tuple(nodes):
        return node
    # NumPy casts and broadcasts in buffers, and so adds in an order that no operator has.
    template = f'"{text}", {{}}' + f", optimize={optimize!r}" * bool(optimize)
    return deferred.product("numpy.einsum", lowered, nodes, template)


def lowered(subscripts: str, *nodes: Node, optimize: bool | str = False) -> Node:
    """The call as an `einsum` node over operands of one dtype, or as a view."""
    sources, result = _parsed(subscripts, nodes)
    extents = _extents(subscripts, nodes, sources)
    if len(nodes) == 1 and len(result) == len(set(sources[0])):
        return _view(nodes[0], sources[0], result)
    dtype = build.common_dtype(nodes)
    pairs = [_stretched(build.cast(x, dtype), own, extents) for x, own in zip(nodes, sources, strict=True)]
    return linalg.einsum([x for x, _ in pairs], [own for _, own in pairs], result, optimize)


def _error(subscripts: str, cause: str) -> AlgsimpError:
    return AlgsimpError(f"einsum {reprlib.repr(subscripts)}: {cause}")


def _parsed(subscripts: str, nodes: Sequence[Node]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand's axes, and those of the result's."""
    left, arrow, right = subscripts.partition("->")
    if len(terms := left.split(",")) != len(nodes):
        raise _error(subscripts, f"the subscripts are for {len(terms)} operands, not {len(nodes)}")
    sources = [
        _labels(subscripts, term, rank(node), f"operand {k + 1}")
        for k, (term, node) in enumerate(zip(terms, nodes, strict=True))
    ]
    counts = Counter(label for source in sources for label in source)
    elided = sorted(label for label in counts if isinstance(label, int))
    if not arrow:
        return sources, [*elided, *sorted(k for k, n in counts.items() if isinstance(k, str) and n == 1)]
    if elided and "..." not in right:
        raise _error(subscripts, "the result needs an ellipsis, since an operand's stands for some axes")
    result = _labels(subscripts, right, len(right.replace("...", "")) + len(elided), "the result")
    for label, count in Counter(result).items():
        if count > 1 or label not in counts:
            raise _error(
                subscripts, f"the result's {label} " + ("is repeated" if count > 1 else "is in no operand")
            )
    return sources, result


def _labels(subscripts: str, term: str, count: int, owner: str) -> list[Label]:
    if not (match := _TERM.fullmatch(term)):
        cause = f"{owner} has {reprlib.repr(term)}, but subscripts are ASCII letters and one ellipsis"
        raise _error(subscripts, cause)
    before, ellipsis, after = match.groups()
    spare = count - len(before) - len(after)
    if spare < 0 or (spare and not ellipsis):
        raise _error(subscripts, f"{reprlib.repr(term)} does not fit {owner}, whose rank is {count}")
    return [*before, *range(-spare, 0), *after]


def _extents(
    subscripts: str, nodes: Sequence[Node], sources: Sequence[list[Label]]
) -> dict[Label, shapes.Dim]:
    """The extent of each label that is not 1 everywhere. Operands broadcast, but a diagonal does not."""
    extents: dict[Label, shapes.Dim] = {}
    for k, (x, source) in enumerate(zip(nodes, sources, strict=True)):
        own: dict[Label, shapes.Dim] = {}
        for label, dim in zip(source, x.shape, strict=True):
            others = [own.setdefault(label, dim), dim if dim == 1 else extents.setdefault(label, dim)]
            for other in others:
                if other != dim and (1 in (other, dim) or shapes.is_concrete((other, dim))):
                    name = label if isinstance(label, str) else "an axis of the ellipsis"
                    raise _error(subscripts, f"{name} has extent {other}, and then {dim} in operand {k + 1}")
    return extents


def _from_lists(operands: Sequence[object]) -> list[object]:
    """`einsum(a, [0, 1], b, [1, 2], [0, 2])` in the form with subscripts."""

    def term(indices: object) -> str:
        if not isinstance(indices, list | tuple):
            raise AlgsimpTypeError("einsum takes a string of subscripts first, or a list after each operand")
        if not all(k is ... or (isinstance(k, int) and 0 <= k < len(_NUMBERED)) for k in indices):
            raise AlgsimpError(f"einsum's lists hold an ellipsis and integers from 0 to {len(_NUMBERED) - 1}")
        return "".join("..." if k is ... else _NUMBERED[k] for k in indices)

    paired = len(operands) // 2 * 2
    result = "".join("->" + term(indices) for indices in operands[paired:])
    return [",".join(map(term, operands[1::2])) + result, *operands[:paired:2]]


def _view(x: Node, source: list[Label], result: list[Label]) -> Node:
    """An `einsum` that sums nothing: diagonals, and then a transpose."""
    linalg.einsum([x], [source], result)  # checks named extents
    for label in result:
        while source.count(label) > 1:
            first, second, *_ = (k for k, own in enumerate(source) if own == label)
            x = linalg.diagonal(x, first, second)
            source = [own for k, own in enumerate(source) if k not in (first, second)] + [label]
    return x if source == result else build.transpose(x, list(map(source.index, result)))


def _stretched(x: Node, source: list[Label], extents: Mapping[Label, shapes.Dim]) -> tuple[Node, list[Label]]:
    """The operand and its labels, without the axes of extent 1 whose index is longer in another operand."""
    kept = [dim != 1 or label not in extents for label, dim in zip(source, x.shape, strict=True)]
    if all(kept):
        return x, source
    index = tuple(slice(None) if own else 0 for own in kept)
    return build.getitem(x, index), [label for label, own in zip(source, kept, strict=True) if own]
