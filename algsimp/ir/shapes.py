"""Shapes, whose extents may be unknown until a call.

An extent is an int or a string. A string that is an identifier was declared by the user (`"N"`), and
differs from every other declared name. Any other string is derived (`"N-1"`, `"?3"`): equal strings are
equal extents, and nothing else is known. A shape of unknown rank is one string that starts with `...`.
"""

from __future__ import annotations

import functools
import math
import zlib
from collections import Counter
from collections.abc import Sequence

from algsimp.ir.errors import AlgsimpError, AlgsimpIndexError

Dim = int | str
Shape = tuple[Dim, ...]
Axes = tuple[int, ...] | None
IndexEntry = int | tuple[int | None, ...] | str | None
Index = tuple[IndexEntry, ...]
"""Basic indexing, hashable: an int, a (start, stop, step) slice, None, or `"..."`."""

UNKNOWN: Shape = ("...",)
"""The shape that all undeclared inputs share."""

_NOMINAL_EXTENT = 256
"""Long enough that work on an array outweighs any work on scalars."""
MAX_RANK = 64
"""NumPy's limit."""
_MOST_ELEMENTS = 2**60
"""NumPy cannot count the bytes of more float64 elements."""


def check_size(shape: Shape) -> None:
    """Raises if NumPy could make no array of this shape."""
    if len(shape) > MAX_RANK:
        raise AlgsimpError(f"an array may have {MAX_RANK} axes, not {len(shape)}")
    if math.prod(dim for dim in shape if isinstance(dim, int) and dim) >= _MOST_ELEMENTS:
        raise AlgsimpError("this shape is too large for an array")


def has_rank(shape: Shape) -> bool:
    """Whether the number of axes is known."""
    return not (shape and isinstance(shape[0], str) and shape[0].startswith("..."))


def is_concrete(shape: Shape) -> bool:
    """Whether every extent is a number."""
    return all(type(dim) is int for dim in shape)


def is_declared(dim: Dim) -> bool:
    """Whether the extent is a name that the user gave."""
    return isinstance(dim, str) and dim.isidentifier()


def may_have_one_element(shape: Shape) -> bool:
    return all(dim == 1 or isinstance(dim, str) for dim in shape)


def is_stated(shape: Shape) -> bool:
    """Whether every extent is a number or a declared name, so that a program can write the shape."""
    return all(isinstance(dim, int) or is_declared(dim) for dim in shape)


@functools.lru_cache(maxsize=4096)
def nominal_size(shape: Shape) -> int:
    """The number of elements, with a guess for each unknown extent. For costs only."""
    if not has_rank(shape):
        return _NOMINAL_EXTENT ** (2 if "..." in str(shape[0]).split("|") else 1)
    return math.prod(dim if isinstance(dim, int) else _NOMINAL_EXTENT for dim in shape)


def describe(shape: Shape) -> str:
    return "[" + ", ".join(map(str, shape)) + "]" if has_rank(shape) else "[...]"


def _unranked(*origin: object) -> Shape:
    """A shape of unknown rank, which equals only those of the same origin."""
    return (f"...{zlib.crc32(repr(origin).encode()):x}",)


def _union(first: str, second: str) -> str:
    """The name of the broadcast of two unknown extents or shapes."""
    return "|".join(sorted({*first.split("|"), *second.split("|")}))


@functools.lru_cache(maxsize=4096)
def broadcast(first: Shape, second: Shape) -> Shape:
    if not first or not second or first == second:
        return first or second
    if not (has_rank(first) and has_rank(second)):
        one, other = (_unranked(s) if has_rank(s) else s for s in (first, second))
        return (_union(str(one[0]), str(other[0])),)
    rank = max(len(first), len(second))
    result: list[Dim] = []
    for a, b in zip(padded(first, rank), padded(second, rank), strict=True):
        if a == b or b == 1:
            result.append(a)
        elif a == 1:
            result.append(b)
        elif isinstance(a, int) != isinstance(b, int):
            result.append(a if isinstance(a, int) else b)
        elif isinstance(a, int) or isinstance(b, int) or (is_declared(a) and is_declared(b)):
            raise AlgsimpError(f"shapes {describe(first)} and {describe(second)} do not broadcast")
        else:
            result.append(_union(a, b))
    return tuple(result)


def padded(shape: Shape, rank: int) -> Shape:
    """The shape with ones in front, up to `rank` axes."""
    return (1,) * (rank - len(shape)) + shape


def checked_axis(axis: int, shape: Shape) -> int:
    """`axis` counted from the front. It stays as written where the rank is unknown."""
    if not has_rank(shape):
        return axis
    if not -len(shape) <= axis < len(shape):
        raise AlgsimpIndexError(f"axis {axis} is out of bounds for shape {describe(shape)}")
    return axis % len(shape)


def reduced(shape: Shape, *, axis: Axes, keepdims: bool) -> Shape:
    if axis is None:
        return _unranked(shape, "kept") if keepdims else ()
    if not has_rank(shape):
        return _unranked(shape, axis, keepdims)
    return tuple(1 if k in axis else dim for k, dim in enumerate(shape) if keepdims or k not in axis)


def matmul(left: Shape, right: Shape) -> Shape:
    if not left or not right:
        raise AlgsimpError("@ needs operands with at least one axis; use * for scalars")
    if not (has_rank(left) and has_rank(right)):
        return _unranked(left, "@", right)
    _agreed(left[-1], right[-min(2, len(right))], f"{describe(left)} @ {describe(right)}: inner extents")
    return broadcast(left[:-2], right[:-2]) + left[-2:-1] + (right[-1:] if len(right) > 1 else ())


def _agreed(a: Dim, b: Dim, what: str) -> Dim:
    """The better known of two extents that must be equal. Raises if they cannot be."""
    if a != b and ((isinstance(a, int) and isinstance(b, int)) or (is_declared(a) and is_declared(b))):
        raise AlgsimpError(f"{what} {a} and {b} differ")
    return b if isinstance(b, int) else a


def broadcast_to(operand: Shape, *, shape: Shape) -> Shape:
    if any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise AlgsimpError(f"the shape {describe(shape)} has a negative extent")
    if has_rank(operand) and has_rank(shape):
        merged = broadcast(operand, shape)
        if len(merged) > len(shape) or any(
            is_concrete(pair) and pair[0] != pair[1] for pair in zip(merged, shape, strict=True)
        ):
            raise AlgsimpError(f"cannot broadcast {describe(operand)} to {describe(shape)}")
    return shape


def reshaped(operand: Shape, *, shape: Shape) -> Shape:
    """`shape` with its -1 worked out."""
    problem = f"cannot reshape {describe(operand)} to {describe(shape)}"
    if shape.count(-1) > 1 or any(isinstance(dim, int) and dim < -1 for dim in shape):
        raise AlgsimpError(problem)
    (have, names), (want, wanted_names) = _factored(operand), _factored([dim for dim in shape if dim != -1])
    missing: Dim = f"?{zlib.crc32(repr((operand, shape)).encode()):x}"
    if names == wanted_names:
        if (want == 0 or have % want) if -1 in shape else have != want:
            raise AlgsimpError(problem)
        missing = have // max(want, 1)
    elif has_rank(operand) and have and want and have % want == 0 and wanted_names < names:
        missing = _product(have // want, sorted((names - wanted_names).elements()))
    return tuple(missing if dim == -1 else dim for dim in shape)


def _factored(dims: Sequence[Dim]) -> tuple[int, Counter[str]]:
    """A product of extents, as a number and the names in it."""
    factors: list[str] = []
    for dim in map(str, dims):
        parts = dim.split("*")
        factors += parts if all(part.isidentifier() or part.isdecimal() for part in parts) else [dim]
    number = math.prod(int(factor) for factor in factors if factor.isdecimal())
    return number, Counter(factor for factor in factors if not factor.isdecimal())


def _product(number: int, names: Sequence[str]) -> str:
    """One spelling for equal products, so that they are equal extents."""
    if number == 1 and len(names) == 1:
        return names[0]
    factors = [name if name.isidentifier() else f"({name})".replace("|", "/") for name in names]
    return "*".join([str(number)] * (number != 1) + factors)


def transposed(operand: Shape, *, axes: Axes) -> Shape:
    if axes is None or not has_rank(operand):
        return _unranked(operand, "transpose", axes)
    if sorted(axes) != list(range(len(operand))):
        raise AlgsimpError(f"axes {axes} are not a permutation for shape {describe(operand)}")
    return tuple(operand[axis] for axis in axes)


def indexed(operand: Shape, *, index: Index) -> Shape:
    """The shape after basic indexing. With a known rank, `index` has one entry for each axis."""
    if not has_rank(operand):
        return _unranked(operand, index)
    dims, result = iter(operand), list[Dim]()
    for entry in index:
        if entry is None:
            result.append(1)
            continue
        dim = next(dims)
        if isinstance(entry, tuple):
            result.append(_sliced(dim, *entry))
        elif isinstance(dim, int) and not -dim <= int(entry) < dim:
            raise AlgsimpIndexError(f"index {entry} is out of bounds for an axis of extent {dim}")
    return tuple(result)


def _sliced(dim: Dim, start: int | None, stop: int | None, step: int | None) -> Dim:
    if isinstance(dim, int):
        return len(range(*slice(start, stop, step).indices(dim)))
    if step in (None, 1) and (start or 0) >= 0 and (stop is None or stop < 0):
        dropped = (start or 0) - (stop or 0)
        return f"{dim}-{dropped}".replace("|", "/") if dropped else dim
    if (start, stop, step) == (None, None, -1):
        return dim
    return f"{dim}[{start}:{stop}:{step}]".replace("|", "/")


def concatenated(*parts: Shape, axis: int) -> Shape:
    if not all(map(has_rank, parts)):
        return _unranked(parts, axis)
    what = "cannot concatenate " + " and ".join(map(describe, parts[:4]))
    if len({len(part) for part in parts}) > 1:
        raise AlgsimpError(f"{what}: their ranks differ")
    return tuple(
        _total(dims) if k == axis else functools.reduce(lambda a, b: _agreed(a, b, f"{what}: extents"), dims)
        for k, dims in enumerate(zip(*parts, strict=True))
    )


def _total(dims: Sequence[Dim]) -> Dim:
    if is_concrete(tuple(dims)):
        return sum(map(int, dims))
    return ("(" + "+".join(sorted(map(str, dims))) + ")").replace("|", "/")
