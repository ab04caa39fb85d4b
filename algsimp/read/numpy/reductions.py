"""NumPy's and SciPy's functions that work along axes."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from numpy.typing import DTypeLike

from algsimp.ir import build, composites, shapes
from algsimp.ir.build import Axis, Operand, Weak
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import BOOL, FLOAT64, Node, checked_dtype
from algsimp.ir.operators import OPERATORS
from algsimp.read.numpy import layout
from algsimp.read.numpy.operands import Lowering, apply, array, binary, truth

_MOST_DIFFERENCES = 1000
"""The highest order of `diff`. Each order makes three nodes."""


def _reduction(op: str) -> Lowering:
    def extreme(a: object, axis: Axis | Node | float = None, *, keepdims: bool = False) -> Node:
        if isinstance(axis, Node | float):
            raise AlgsimpError(f"{op} reduces along an axis; for the elementwise one, write {op}imum(a, b)")
        return build.reduce(op, array(a), axis, keepdims)

    def total(
        a: object, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Node:
        if dtype is None:
            return build.reduce(op, array(a), axis, keepdims)
        dtype = checked_dtype(dtype)
        if op == "mean" and (dtype.kind in "biu" or dtype.itemsize < 4):
            raise AlgsimpError(f"mean with dtype={dtype} is not supported")
        return build.cast(build.reduce(op, build.cast(array(a), dtype), axis, keepdims), dtype)

    return extreme if op in ("max", "min") else total


def _count_nonzero(a: object, axis: Axis = None, *, keepdims: bool = False) -> Node:
    return build.reduce("sum", truth(a), axis, keepdims)


def _any(a: object, axis: Axis = None, *, keepdims: bool = False) -> Node:
    # Counting, unlike `max`, has a value over an empty axis.
    return apply("not_equal", _count_nonzero(a, axis, keepdims=keepdims), 0)


def _all(a: object, axis: Axis = None, *, keepdims: bool = False) -> Node:
    return apply("equal", _count_nonzero(apply("invert", truth(a)), axis, keepdims=keepdims), 0)


def _ptp(a: object, axis: Axis = None, *, keepdims: bool = False) -> Node:
    return apply("subtract", *[build.reduce(op, array(a), axis, keepdims) for op in ("max", "min")])


def _average(x: Node, axis: Axis, keepdims: bool, ddof: object = 0) -> Node:
    """The sum over the count less `ddof`, as in `np.var`. Unlike `np.mean`, it adds float16 in float16."""
    if x.dtype.itemsize > 2 and type(ddof) is int and ddof == 0:
        return build.reduce("mean", x, axis, keepdims)
    axes = axis if isinstance(axis, Iterable) else (axis,)
    sizes: list[Operand] = [
        Weak(build.size(x, k if k is None else shapes.checked_axis(k, x.shape))) for k in axes
    ]
    count = functools.reduce(functools.partial(binary, "*"), sizes or [1])
    freedom = apply("maximum", binary("-", count, ddof), 0)
    return build.cast(apply("divide", build.reduce("sum", x, axis, keepdims), freedom), x.dtype)


def _var(a: object, axis: Axis = None, *, ddof: object = 0, keepdims: bool = False) -> Node:
    x = array(a)
    x = x if x.dtype.kind in "fc" else build.cast(x, FLOAT64)
    deviation = apply(
        "subtract", x, _average(x, axis, keepdims=axis is not None or not shapes.has_rank(x.shape))
    )
    squares = [
        apply("square", apply(part, deviation)) for part in ("real", "imag")[: 1 + (x.dtype.kind == "c")]
    ]
    return _average(functools.reduce(functools.partial(apply, "add"), squares), axis, keepdims, ddof)


def _std(a: object, axis: Axis = None, *, ddof: object = 0, keepdims: bool = False) -> Node:
    return apply("sqrt", _var(a, axis, ddof=ddof, keepdims=keepdims))


def _diff(a: object, n: int = 1, axis: int = -1) -> Node:
    if not 0 <= n <= _MOST_DIFFERENCES:
        raise AlgsimpError(f"diff's order must be from 0 to {_MOST_DIFFERENCES}")
    x = array(a)
    for _ in range(n):
        later, earlier = (layout.along(x, axis, part) for part in (slice(1, None), slice(None, -1)))
        x = apply("not_equal" if x.dtype == BOOL else "subtract", later, earlier)
    return x


def _logsumexp(a: object, axis: Axis = None, *, keepdims: bool = False) -> Node:
    return build.reduce("logsumexp", array(a), axis, keepdims)


FUNCTIONS: dict[str, Lowering] = {
    **{op.name: _reduction(op.name) for op in OPERATORS.values() if op.kind == "reduction"},
    "count_nonzero": _count_nonzero,
    "any": _any,
    "all": _all,
    "ptp": _ptp,
    "var": _var,
    "std": _std,
    "diff": _diff,
    "logsumexp": _logsumexp,
    "softmax": lambda x, axis=None: composites.softmax(array(x), axis),
    "log_softmax": lambda x, axis=None: composites.log_softmax(array(x), axis),
}
