"""Builds nodes as NumPy 2 would type them: promotes, casts, and puts attributes in one form."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError, AlgsimpIndexError, AlgsimpTypeError, reworded
from algsimp.ir.node import BOOL, FLOAT64, DType, Node, checked_dtype, constant, make
from algsimp.ir.operators import OPERATORS, Operator
from algsimp.ir.shapes import Shape


@dataclass(frozen=True)
class Weak:
    """A Python number whose value is unknown until the call. It promotes as a literal does."""

    node: Node


Operand = Node | Weak | bool | int | float | complex
Axis = int | Sequence[int] | None

_ARITHMETIC = frozenset(op.name for op in OPERATORS.values() if op.symbol and op.arity == 2 and op.smooth)
_FITS_ANY_FLOAT = 65504
"""The largest float16. A smaller literal cannot overflow."""
_ON_BOOLEANS = {
    "add": "bitwise_or",
    "multiply": "bitwise_and",
    "maximum": "bitwise_or",
    "minimum": "bitwise_and",
}


def as_node(operand: Operand) -> Node:
    """The array that `np.asarray` would make."""
    if isinstance(operand, Node):
        return operand
    return operand.node if isinstance(operand, Weak) else constant(operand)


def cast(operand: Operand, dtype: DType) -> Node:
    """The operand in `dtype`. A scalar constant is converted at once."""
    node = operand.node if isinstance(operand, Weak) else operand
    if isinstance(node, Node):
        if node.dtype == dtype:
            return node
        if node.op != "constant" or node.shape:
            return make("astype", (node,), (("dtype", dtype),))
    elif type(node) in (int, float) and dtype.kind == "f" and abs(node) < _FITS_ANY_FLOAT:
        return constant(node, dtype)
    try:
        with np.errstate(all="ignore"):
            return constant(node.value.astype(dtype) if isinstance(node, Node) else node, dtype)
    except (OverflowError, ValueError, TypeError) as error:
        raise reworded(error, f"a literal does not fit {dtype}: {error}") from None


def _kind(operand: Operand) -> DType | type:
    """A dtype, or the Python type of a weak scalar."""
    if isinstance(operand, Node):
        return operand.dtype
    if isinstance(operand, Weak):
        return {"f": float, "c": complex}.get(operand.node.dtype.kind, int)
    return BOOL if isinstance(operand, bool) else type(operand)


def common_dtype(operands: Iterable[Operand]) -> DType:
    """The dtype that NumPy promotes the operands to."""
    # float == np.dtype(float), so the flag keeps them apart.
    kinds = dict.fromkeys((kind, isinstance(kind, type)) for kind in map(_kind, operands))
    return checked_dtype(np.result_type(*[kind() if isinstance(kind, type) else kind for kind, _ in kinds]))


@functools.lru_cache(maxsize=4096, typed=True)
def _loop(op: str, *kinds: DType | type) -> tuple[DType, ...]:
    """The dtypes in which NumPy's loop for these operands takes them."""
    if OPERATORS[op].special and all(kind is FLOAT64 for kind in kinds):
        return (FLOAT64,) * len(kinds)  # as in every rule, which must not import SciPy
    ufunc = OPERATORS[op].ufunc
    assert ufunc is not None
    if all(isinstance(kind, type) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    try:
        return tuple(map(checked_dtype, ufunc.resolve_dtypes((*kinds, None))[:-1]))
    except TypeError:
        names = " and ".join(getattr(kind, "__name__", str(kind)) for kind in kinds)
        hint = "; for a power, write x**y" if op == "bitwise_xor" else ""
        raise AlgsimpTypeError(f"{OPERATORS[op].symbol or op} is not defined on {names}{hint}") from None


def apply(op: str | Operator, *operands: Operand) -> Node:
    """An elementwise operator without attributes, or `matmul`.

    A record from outside the table takes its operands in their common dtype.
    """
    if len(operands) == 2 and op in _ARITHMETIC:  # most of any program, so it skips promotion where it can
        a, b = operands
        if type(a) is Node and a.dtype.kind == "f":
            if type(b) is Node and a.dtype is b.dtype:
                return make(op, (a, b))
            if type(b) in (int, float):
                return make(op, (a, cast(b, a.dtype)))
        elif type(a) in (int, float) and type(b) is Node and b.dtype.kind == "f":
            return make(op, (cast(a, b.dtype), b))
    if isinstance(op, Operator):
        if OPERATORS.get(op.name) is not op:
            return make(op, tuple(cast(x, common_dtype(operands)) for x in operands))
        op = op.name
    if len(operands) != OPERATORS[op].arity:
        raise AlgsimpTypeError(f"{op} takes {OPERATORS[op].arity} operands, not {len(operands)}")
    if op == "keep":
        return make(op, (as_node(operands[0]),))
    if OPERATORS[op].complex_only:
        return _complex_part(op, as_node(operands[0]))
    if op == "where":
        dtype = common_dtype(operands[1:])
        # Unlike a ufunc, `where` wraps a literal that is out of range.
        branches = [
            cast(as_node(x) if type(x) is int and dtype.kind in "biu" else x, dtype) for x in operands[1:]
        ]
        return make(op, (cast(operands[0], BOOL), *branches))
    if op == "clip":
        dtypes = tuple([common_dtype([as_node(operands[0]), *operands[1:]])] * 3)
    else:
        dtypes = _loop(op, *map(_kind, operands))
    compares_integers = OPERATORS[op].returns == "bool" and dtypes[0].kind in "iu" and len(operands) == 2
    if compares_integers and not all(map(_fits, operands, dtypes)):
        # NumPy compares a Python int by its value, whether or not it fits the other side's dtype.
        return apply(op, *[x.node if isinstance(x, Weak) else _widest(x) for x in operands])
    if dtypes[0] == BOOL:
        op = _ON_BOOLEANS.get(op, op)
    return make(op, tuple(map(cast, operands, dtypes)))


def _complex_part(op: str, x: Node) -> Node:
    """`real`, `imag`, `angle` or `conjugate`, written with other operators for a real operand."""
    if x.dtype.kind == "c":
        return make(op, (x,))
    if op == "imag":
        return broadcast_like(constant(0, x.dtype), x)
    if op == "angle":
        return apply("arctan2", 0, x)
    return cast(x, _loop(op, x.dtype)[0]) if op == "conjugate" else x


def _fits(operand: Operand, dtype: DType) -> bool:
    """Whether the operand is known to keep its value in an integer dtype."""
    if type(operand) is int:
        return bool(np.iinfo(dtype).min <= operand <= np.iinfo(dtype).max)
    return not isinstance(operand, Weak)


def _widest(operand: Operand) -> Node:
    """The operand in its own dtype. An integer beyond 64 bits becomes an infinity, which compares alike."""
    if type(operand) is int and not -(2**63) <= operand < 2**64:
        return constant(np.inf if operand > 0 else -np.inf, FLOAT64)
    return as_node(operand)


def _integers(values: int | Sequence[int], what: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values if isinstance(values, Sequence) else (values,)))
    except TypeError:
        raise AlgsimpTypeError(f"{what} must be an integer or a tuple of integers") from None


def reduce(op: str, x: Node, axis: Axis = None, keepdims: bool = False) -> Node:
    """A reduction, with its operand widened as NumPy widens integers."""
    axes: shapes.Axes = None
    if axis is not None:
        axes = tuple(sorted(shapes.checked_axis(k, x.shape) for k in _integers(axis, "axis")))
        if len(set(axes)) < len(axes):
            raise AlgsimpError(f"axis={axis} names an axis twice")
    elif shapes.has_rank(x.shape):
        axes = tuple(range(len(x.shape)))
    if op in ("max", "min"):
        if shapes.has_rank(x.shape) and any(x.shape[k] == 0 for k in axes or ()):
            raise AlgsimpError(f"{op} over an empty axis has no value")
    elif x.dtype.kind in "biu":
        x = cast(
            x,
            FLOAT64
            if op in ("mean", "logsumexp")
            else np.dtype("uint64" if x.dtype.kind == "u" else "int64"),
        )
    return make(op, (x,), (("axis", axes), ("keepdims", bool(keepdims))))


def broadcast_to(x: Node, shape: Shape) -> Node:
    return make("broadcast_to", (x,), (("shape", shape),))


def broadcast_like(x: Node, like: Node) -> Node:
    """`x` broadcast against the shape of `like`, whose values are not read."""
    shape = shapes.broadcast(x.shape, like.shape)
    if shape == x.shape:
        return x
    return broadcast_to(x, shape) if shapes.is_concrete(shape) else make("broadcast_like", (x, like))


def reshape(x: Node, shape: Shape) -> Node:
    resolved = shapes.reshaped(x.shape, shape=shape)
    return make("reshape", (x,), (("shape", resolved if shapes.is_concrete(resolved) else shape),))


def transpose(x: Node, axes: Axis = None) -> Node:
    if axes is not None:
        axes = tuple(shapes.checked_axis(k, x.shape) for k in _integers(axes, "axes"))
    elif shapes.has_rank(x.shape):
        axes = tuple(reversed(range(len(x.shape))))
    return make("transpose", (x,), (("axes", axes),))


def getitem(x: Node, key: object) -> Node:
    """Basic indexing: integers, slices, None and an ellipsis."""
    index = [_index_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    if index.count("...") > 1:
        raise AlgsimpIndexError("an index can hold only one ellipsis")
    if shapes.has_rank(x.shape):
        spare = len(x.shape) - sum(entry not in (None, "...") for entry in index)
        if spare < 0:
            raise AlgsimpIndexError(f"too many indices for shape {shapes.describe(x.shape)}")
        at = index.index("...") if "..." in index else len(index)
        index[at : at + 1] = [(None, None, None)] * spare
    return make("getitem", (x,), (("index", tuple(index)),))


def _index_entry(entry: object) -> shapes.IndexEntry:
    """One entry of an index, in hashable form."""
    if entry is None or entry is ...:
        return None if entry is None else "..."
    parts = (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else (entry,)
    numbers = [x for x in parts if x is None or (isinstance(x, int | np.integer) and type(x) is not bool)]
    if len(numbers) < len(parts):
        raise AlgsimpIndexError("only basic indexing is supported: integers, slices, None and ...")
    if isinstance(entry, slice) and entry.step == 0:
        raise AlgsimpError("a slice's step cannot be zero")
    plain = tuple(None if part is None else int(part) for part in numbers)
    return plain if isinstance(entry, slice) else plain[0]


def concatenate(parts: Sequence[Node], axis: int = 0) -> Node:
    if not parts:
        raise AlgsimpError("concatenate needs at least one array")
    dtype = common_dtype(parts)
    axis = shapes.checked_axis(_integers([axis], "axis")[0], parts[0].shape)
    return make("concatenate", tuple(cast(part, dtype) for part in parts), (("axis", axis),))


def stacked(entries: Sequence[Node], shape: tuple[int, ...]) -> Node:
    """Entries of one shape, in row-major order, as an array with the axes of `shape` in front."""
    for extent in reversed(shape):
        rows = [getitem(entry, None) for entry in entries]
        entries = [concatenate(rows[k : k + extent]) for k in range(0, len(rows), extent)]
    return entries[0]


def size(x: Node, axis: int | None = None) -> Node:
    """`np.size(x, axis)`, for an extent that is unknown until the call."""
    return make("size", (x,), (("axis", axis),))
