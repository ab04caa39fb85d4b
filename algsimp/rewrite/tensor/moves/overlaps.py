"""Shares the work that is done on overlapping slices: `exp(x[1:]) + exp(x[:-1])` needs one exponential."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from algsimp.ir import shapes
from algsimp.ir.node import Node, substitute, walk
from algsimp.rewrite.labelled import as_range, indexed
from algsimp.rewrite.tensor.timing import TimeModel

_LEAST_GAIN = 0.1
"""The share of time that it must save, since slices of one temporary are harder to fuse and to read."""
_MOST_TRIED = 16
"""How many groups of overlapping values one search tries. Each takes a pass over the program."""

Margins = tuple[tuple[int, int], ...]
"""For each axis, how many elements a slice leaves out at the front and at the back."""


class _Window(NamedTuple):
    """A value as `widest[margins]`, where `widest` does the same work on slices as wide as they can be."""

    widest: Node
    margins: Margins


def _sliced(x: Node, margins: Margins) -> Node:
    return indexed(x, [(front or None, -back or None, None) for front, back in margins])


def _less(margins: Margins, other: Margins) -> Margins:
    return tuple((a[0] - b[0], a[1] - b[1]) for a, b in zip(margins, other, strict=True))


def _common(windows: Sequence[Margins]) -> Margins:
    """The margins that all the windows leave out."""
    return tuple(
        (min(fronts), min(backs))
        for fronts, backs in (zip(*axis, strict=True) for axis in zip(*windows, strict=True))
    )


def _margins(node: Node) -> Margins | None:
    """The margins of a slice with unit steps; None for any other index."""
    margins = []
    for entry, extent in zip(node.attr("index"), node.args[0].shape, strict=False):
        if not isinstance(entry, tuple) or entry[2] not in (None, 1):
            return None
        if isinstance(extent, int):
            places = as_range(entry, extent)
            margins.append((places.start, extent - places.stop))
        elif (entry[0] or 0) >= 0 and (entry[1] is None or entry[1] < 0):
            margins.append((entry[0] or 0, -(entry[1] or 0)))
        else:
            return None
    return tuple(margins) if len(margins) == len(node.shape) and not {0, 1} & set(node.shape) else None


def _windows(order: Sequence[Node], frozen: Container[Node]) -> dict[Node, _Window]:
    """Each array as a window on the same work done on the widest slices."""
    windows: dict[Node, _Window] = {}
    for node in order:
        if not node.shape or not shapes.has_rank(node.shape):
            continue
        windows[node] = _Window(node, ((0, 0),) * len(node.shape))
        if node.op == "getitem" and (margins := _margins(node)):
            windows[node] = _Window(node.args[0], margins)
        elif node.operator.kind == "elementwise" and node not in frozen:
            arrays = [arg for arg in node.args if arg.shape]
            if all(arg.shape == node.shape for arg in arrays):
                common = _common([windows[arg].margins for arg in arrays])
                wide = {x: _sliced(windows[x].widest, _less(windows[x].margins, common)) for x in arrays}
                if len({x.shape for x in wide.values()}) == 1:
                    windows[node] = _Window(node.with_args(tuple(wide.get(x, x) for x in node.args)), common)
    return windows


def share_overlaps(timing: TimeModel, outputs: Sequence[Node], frozen: Container[Node]) -> tuple[Node, ...]:
    """Computes values that are windows on one array as slices of it, where that is clearly quicker."""
    outputs, tried = tuple(outputs), set[Node]()
    while len(tried) < _MOST_TRIED:
        order = walk(outputs)
        windows, families = _windows(order, frozen), defaultdict[Node, list[Node]](list)
        for node in reversed(order):
            if node in windows and node.operator.kind == "elementwise" and node not in frozen:
                families[windows[node].widest].append(node)
        widest = next((key for key, own in families.items() if len(own) > 1 and key not in tried), None)
        if widest is None:
            break
        tried.add(widest)
        members = families[widest]
        common = _common([windows[node].margins for node in members])
        shared = _widened(members[0], _less(windows[members[0]].margins, common), windows)
        slices = {node: _sliced(shared, _less(windows[node].margins, common)) for node in members}
        if all(old.shape == new.shape for old, new in slices.items()):
            new = substitute(outputs, slices)
            if timing.total(outputs) - timing.total(new) > _LEAST_GAIN * sum(map(timing, members)):
                outputs = new
    return outputs


def _widened(root: Node, extra: Margins, windows: dict[Node, _Window]) -> Node:
    """The same work on slices that are wider by `extra`."""
    if not any(map(any, extra)):
        return root
    stop = {node for node, own in windows.items() if node.op == "getitem"}
    wide = {
        x: _sliced(windows[x].widest, _less(windows[x].margins, extra))
        for x in walk([root], stop=stop | _scalars(root, stop))
        if x in stop
    }
    return substitute([root], wide | {x: x for x in _scalars(root, stop)})[0]


def _scalars(root: Node, stop: Container[Node]) -> set[Node]:
    return {node for node in walk([root], stop=stop) if not node.shape}
