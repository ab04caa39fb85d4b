"""Assignment to the channels of an array, such as `rgb[..., 0] = r`, as a join."""

from __future__ import annotations

from collections.abc import Sequence

from algsimp.ir import build, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node
from algsimp.read.numpy.common_forms import in_c_order, is_grid
from algsimp.read.numpy.layout import along

_MOST_CHANNELS = 16
"""An axis up to this long holds channels, each of which becomes a node. A longer one holds data."""


def with_channels(whole: Node, key: object, part: Node) -> Node:
    """`whole` after `whole[key] = part`, in C order. `part` has the shape and dtype of what it replaces.

    Raises `AlgsimpError` unless the key cuts only short axes, and leaves a long one.
    """
    index = build.getitem(whole, key).attr("index")
    if None in index or not shapes.is_concrete(whole.shape) or 0 in part.shape:
        raise AlgsimpError("only channels at known places can be assigned to")
    cut = [axis for axis, entry in enumerate(index) if entry != (None, None, None)]
    is_long = [int(extent) > _MOST_CHANNELS for extent in whole.shape]
    if not any(is_long) or any(is_long[axis] for axis in cut):
        raise AlgsimpError("only a mask, channels or the whole array can be assigned to: use np.where")
    unit_axes = tuple(None if isinstance(entry, int) else slice(None) for entry in index)
    places = [(axis, _places(index[axis], int(whole.shape[axis]))) for axis in cut]
    return in_c_order(_joined(whole, places, build.getitem(part, unit_axes) if None in unit_axes else part))


def _places(entry: shapes.IndexEntry, extent: int) -> Sequence[int]:
    return range(extent)[slice(*entry)] if isinstance(entry, tuple) else [range(extent)[int(entry or 0)]]


def _joined(whole: Node, places: Sequence[tuple[int, Sequence[int]]], part: Node) -> Node:
    """`whole` with `part` at these places along these axes."""
    if not places:
        return part
    axis, own = places[0]
    channels = _channels(whole, axis)
    for place, new in zip(own, _channels(part, axis), strict=True):
        channels[place] = _joined(channels[place], places[1:], new)
    return build.concatenate(channels, axis)


def _channels(x: Node, axis: int) -> list[Node]:
    """The slices of extent 1 along an axis. An earlier assignment's are reused, so that joins do not nest."""
    join, extent = x.args[0] if is_grid(x) else x, int(x.shape[axis])
    is_join = join.op == "concatenate" and join.attr("axis") == axis
    if is_join and all(piece.shape[axis] == 1 for piece in join.args):
        return list(join.args)
    return [along(x, axis, slice(k, k + 1)) for k in range(extent)] if extent > 1 else [x]
