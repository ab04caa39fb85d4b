"""NumPy's functions that are lowered only for their common arguments, and are opaque calls for any others.

Each reader in `READERS` returns a deferred call or a view, or None for arguments that it does not take.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

from algsimp.ir import build, shapes
from algsimp.ir.node import FLOAT64, Node
from algsimp.ir.ops.opaque import bind_arguments
from algsimp.read.numpy import deferred, layout
from algsimp.read.numpy.operands import apply

Result = Node | tuple[Node, ...] | None

_MOST_PIECES = 10_000
"""A split into more pieces stays a call, since each would be a node."""
_OUTER = ("add", "divide", "equal", "greater", "hypot", "less", "maximum", "minimum", "multiply", "subtract")
"""The ufuncs whose `outer` is read as a broadcast."""
_IN_C_ORDER = "_0" + layout.IN_C_ORDER


def read(path: str, args: Sequence[object], keywords: Mapping[str, object]) -> Result:
    """The call's results, or None unless it is a common form on arrays of known rank."""
    if (reader := READERS.get(path)) is None:
        return None
    nodes = [x for x in (*args, *keywords.values()) if isinstance(x, Node)]
    if all(x.op == "constant" for x in nodes) or not all(shapes.has_rank(x.shape) for x in nodes):
        return None
    try:
        inspect.signature(reader).bind(*args, **keywords)
    except TypeError:
        return None
    return reader(*args, **keywords)


def takes(call: Node) -> bool:
    """Whether an opaque call's node is one that a reader here makes."""
    return read(call.attr("function"), *bind_arguments(call.attr("arguments"), call.args)) is call


def is_grid(node: Node) -> bool:
    """Whether it is a new array in C order, as those of `meshgrid`, `tile` and `repeat` are."""
    return bool(node.attr("function") == "numpy.copy" and node.attr("arguments") == _IN_C_ORDER)


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _is_axis(value: object, x: Node) -> bool:
    return type(value) is int and -len(x.shape) <= value < len(x.shape)


def in_c_order(x: Node) -> Node:
    """A copy in C order, which is dropped unless NumPy's bits depend on it."""
    return deferred.call("numpy.copy", layout.COPIES["numpy.copy"], [x], _IN_C_ORDER)


def _filled(x: Node, shape: shapes.Shape) -> Node | None:
    """A new array in C order, with `x` repeated along its axes of extent 1."""
    if not shapes.is_stated(shape):
        return None
    shapes.check_size(shape)
    return in_c_order(build.broadcast_to(x, shape))


def _outer(op: str, a: object, b: object, /) -> Result:
    if not (isinstance(a, Node) and isinstance(b, Node) and a.shape and b.shape):
        return None
    return apply(op, build.getitem(a, (..., *[None] * len(b.shape))), b)


def _tile(A: object, reps: object) -> Result:
    """`tile` along new axes, or along those of extent 1."""
    counts = tuple(reps) if isinstance(reps, tuple | list) else (reps,)
    if not isinstance(A, Node) or not all(map(_is_count, counts)):
        return None
    rank = max(len(A.shape), len(counts))
    pairs = list(zip(shapes.padded(A.shape, rank), (1,) * (rank - len(counts)) + counts, strict=True))
    if set(counts) <= {1} or not all(1 in pair for pair in pairs):
        return None
    return _filled(A, tuple(count if dim == 1 else dim for dim, count in pairs))


def _repeat(a: object, repeats: object, axis: object = None) -> Result:
    """`repeat` along an axis of extent 1."""
    if not (isinstance(a, Node) and isinstance(axis, int) and _is_axis(axis, a) and a.shape[axis] == 1):
        return None
    return _tile(a, [repeats if k == axis % len(a.shape) else 1 for k in range(len(a.shape))])


def _meshgrid(*xi: object, indexing: object = "xy") -> Result:
    """Dense grids from two or more vectors."""
    vectors = [x for x in xi if isinstance(x, Node) and len(x.shape) == 1]
    if len(vectors) != len(xi) or len(xi) < 2 or indexing not in ("xy", "ij"):
        return None
    axes = [*((1, 0) if indexing == "xy" else (0, 1)), *range(2, len(xi))]
    shape = tuple(vectors[k].shape[0] for k in axes)
    grids = [
        _filled(build.getitem(x, tuple(slice(None) if k == axis else None for k in range(len(xi)))), shape)
        for x, axis in zip(vectors, axes, strict=True)
    ]
    return None if None in grids else tuple(filter(None, grids))


def _rot90(m: object, k: object = 1, axes: object = (0, 1)) -> Result:
    if not (isinstance(m, Node) and type(k) is int and isinstance(axes, tuple | list) and len(axes) == 2):
        return None
    layout.flip(m, axes)  # refuses what NumPy refuses
    for _ in range(k % 4):
        m = layout.swapaxes(layout.flip(m, axes[1]), *axes)
    return m


def _array_split(ary: object, indices_or_sections: object, axis: object = 0) -> Result:
    """The pieces between given places, or a given number of them along an axis of known extent."""
    if not (isinstance(ary, Node) and isinstance(axis, int) and _is_axis(axis, ary)):
        return None
    cuts, extent = indices_or_sections, ary.shape[axis]
    if type(cuts) is int and type(extent) is int and 0 < cuts <= min(extent, _MOST_PIECES):
        cuts = [k * (extent // cuts) + min(k, extent % cuts) for k in range(1, cuts)]
    if not (isinstance(cuts, tuple | list) and all(type(place) is int for place in cuts)):
        return None
    return tuple(layout.along(ary, axis, slice(*ends)) for ends in itertools.pairwise([None, *cuts, None]))


def _split(ary: object, indices_or_sections: object, axis: object = 0) -> Result:
    pieces = _array_split(ary, indices_or_sections, axis)
    are_unequal = isinstance(pieces, tuple) and pieces[0].shape != pieces[-1].shape
    return None if are_unequal and type(indices_or_sections) is int else pieces


def _hsplit(ary: object, indices_or_sections: object) -> Result:
    return _split(ary, indices_or_sections, int(isinstance(ary, Node) and len(ary.shape) > 1))


def _vsplit(ary: object, indices_or_sections: object) -> Result:
    return _split(ary, indices_or_sections) if isinstance(ary, Node) and len(ary.shape) > 1 else None


def _average(a: object, axis: object = None, weights: object = None) -> Result:
    """The average of real floats: unweighted, or weighted by element or along `axis`."""
    operands = [a] if weights is None else [a, weights]
    arrays = [x for x in operands if isinstance(x, Node) and x.dtype.char in "fd" and x.shape]
    if len(arrays) != len(operands) or not (axis is None or _is_axis(axis, arrays[0])):
        return None
    if arrays[-1].shape not in (arrays[0].shape, isinstance(axis, int) and (arrays[0].shape[axis],)):
        return None
    template = f"_0, axis={axis}" + ", weights=_1" * (weights is not None)
    return deferred.call("numpy.average", _lowered_average, arrays, template)


def is_weighted_average(node: Node) -> bool:
    """Whether it is a deferred `average` that raises if its weights add up to 0."""
    return node.attr("function") == "numpy.average" and len(node.args) == 2 and takes(node)


def _lowered_average(a: Node, axis: int | None = None, weights: Node | None = None) -> Node:
    if weights is None:
        return build.reduce("mean", a, axis)
    weights = build.cast(weights, build.common_dtype([a, weights]))
    if axis is None or weights.shape == a.shape:
        total = build.reduce("sum", weights, axis)
    else:
        total = build.reduce("sum", weights, None)
        weights = build.getitem(weights, (..., *[None] * (len(a.shape) - 1 - axis % len(a.shape))))
    return apply("divide", build.reduce("sum", apply("multiply", a, weights), axis), total)


def _trapezoid(y: object, *, dx: object = 1.0, axis: object = -1) -> Result:
    """The trapezoidal rule on real floats, with a literal spacing."""
    if not (isinstance(y, Node) and y.dtype.char in "fd" and isinstance(axis, int) and _is_axis(axis, y)):
        return None
    if type(dx) is not float or not math.isfinite(dx) or not isinstance(n := y.shape[axis], int) or n < 2:
        return None
    return deferred.call("numpy.trapezoid", _lowered_trapezoid, [y], f"{{}}, dx={dx!r}, axis={axis}")


def _lowered_trapezoid(y: Node, *, dx: float, axis: int) -> Node:
    sides = apply("add", layout.along(y, axis, slice(1, None)), layout.along(y, axis, slice(-1)))
    return build.reduce("sum", apply("divide", apply("multiply", dx, sides), 2.0), axis)


def _cov(m: object, *, rowvar: object = True, bias: object = False, ddof: object = None) -> Result:
    """The covariance of one real matrix, with at least two variables and two observations."""
    if not isinstance(m, Node) or m.dtype.kind != "f" or len(m.shape) != 2 or not shapes.is_concrete(m.shape):
        return None
    if min(map(int, m.shape)) < 2 or type(rowvar) is not bool or type(bias) is not bool:
        return None
    lost = int(not bias) if ddof is None else ddof
    if type(lost) is not int or lost not in (0, 1):
        return None
    return deferred.call("numpy.cov", _lowered_cov, [m], f"{{}}, rowvar={rowvar}, ddof={lost}")


def _lowered_cov(m: Node, *, rowvar: bool, ddof: int) -> Node:
    x, axis = build.cast(m, FLOAT64), int(rowvar)
    centred = apply("subtract", x, build.reduce("mean", x, axis, keepdims=True))
    factors = (centred, build.transpose(centred))[:: 1 if rowvar else -1]
    return apply("multiply", apply("matmul", *factors), 1 / (int(m.shape[axis]) - ddof))


READERS: dict[str, Callable[..., Result]] = {
    "numpy.array_split": _array_split,
    "numpy.average": _average,
    "numpy.cov": _cov,
    "numpy.hsplit": _hsplit,
    "numpy.meshgrid": _meshgrid,
    "numpy.repeat": _repeat,
    "numpy.rot90": _rot90,
    "numpy.split": _split,
    "numpy.tile": _tile,
    "numpy.trapezoid": _trapezoid,
    "numpy.vsplit": _vsplit,
    **{f"numpy.{op}.outer": functools.partial(_outer, op) for op in _OUTER},
}
LOWERINGS: dict[str, Callable[..., Node]] = {
    "numpy.average": _lowered_average,
    "numpy.cov": _lowered_cov,
    "numpy.trapezoid": _lowered_trapezoid,
}
