"""The one node type. Nodes are interned, so equal expressions are the same object."""

from __future__ import annotations

import functools
import weakref
import zlib
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpTypeError
from algsimp.ir.operators import OPERATORS, Operator
from algsimp.ir.shapes import Shape

DType = np.dtype[Any]
Array = NDArray[Any]
Attrs = tuple[tuple[str, Any], ...]

BOOL: DType = np.dtype(bool)
INT64: DType = np.dtype(np.int64)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX128: DType = np.dtype(np.complex128)

_OPERATOR_BITS = {name: 1 << place for place, name in enumerate(OPERATORS)}
_OTHER_OPERATOR = 1 << len(OPERATORS)
_bits_under = attrgetter("operator_bits")


def bits_of(operators: Iterable[str]) -> int:
    """A set of operators as an int. Those that users define share one bit."""
    return sum({_OPERATOR_BITS.get(name, _OTHER_OPERATOR) for name in operators})


NOT_ELEMENTWISE = ~bits_of(op.name for op in OPERATORS.values() if op.kind in ("leaf", "elementwise"))
"""The operators that may combine or move elements."""


def has_any(roots: Iterable[Node], bits: int) -> bool:
    """Whether one of these operators occurs under `roots`. It needs no walk."""
    return any(map(bits.__and__, map(_bits_under, roots)))


class Node:
    """An operator applied to operands. Make one with `make`, `variable` or `constant`, and never change it.

    Operands already have the dtypes that the operator's loop takes: casts are explicit.
    """

    __slots__ = (
        "__weakref__", "args", "attrs", "digest", "dtype", "is_complex", "number", "op", "operator",
        "operator_bits", "shape", "value",
    )  # fmt: skip

    op: str
    operator: Operator
    args: tuple[Node, ...]
    attrs: Attrs
    dtype: DType
    shape: Shape
    digest: int
    """A hash of the structure that is the same in every process."""
    operator_bits: int
    """The operators that occur in it, at any depth, as `bits_of` gives them."""
    value: Array
    """Constants only; read-only."""
    number: Any
    """The Python value of a scalar constant; None for any other node."""
    is_complex: bool
    """Whether its value or an operand is complex, so that what holds for real numbers may not apply."""

    def attr(self, name: str, default: Any = None) -> Any:
        """The value of an attribute."""
        for key, value in self.attrs:
            if key == name:
                return value
        return default

    @property
    def name(self) -> str:
        """An input's name."""
        name: str = self.attrs[0][1]
        return name

    def with_args(self, args: tuple[Node, ...]) -> Node:
        """The same operation on other operands."""
        return self if args == self.args else make(self.operator, args, self.attrs)

    def __repr__(self) -> str:
        label = self.name if self.op == "input" else self.op if self.number is None else self.number
        return f"<{label}: {self.dtype}{shapes.describe(self.shape)}>"


class _Reference(weakref.ref["Node"]):
    """A weak reference that knows its key in the table of nodes."""

    __slots__ = ("key",)
    key: Hashable


_interned: dict[Hashable, _Reference] = {}
"""Works as a `WeakValueDictionary` does, at a fraction of the time. Each change to it is one atomic call."""


def _forget(
    reference: _Reference,
    interned: dict[Hashable, _Reference] = _interned,  # bound here, to outlive the module at exit
    remove: Callable[[object, Hashable], None] = _remove_dead_weakref,
) -> None:
    remove(interned, reference.key)


def _find(key: Hashable) -> Node | None:
    reference = _interned.get(key)
    return reference() if reference else None


def _new(operator: Operator, args: tuple[Node, ...], attrs: Attrs, dtype: DType, shape: Shape) -> Node:
    """A node that is not yet interned."""
    node = Node()
    node.op, node.operator, node.args = operator.name, operator, args
    node.attrs, node.dtype, node.shape = attrs, dtype, shape
    node.number, node.is_complex = None, dtype.kind == "c"
    digests, bits = [label_digest((operator.name, attrs))], _OPERATOR_BITS.get(operator.name, _OTHER_OPERATOR)
    for arg in args:
        digests.append(arg.digest)
        bits |= arg.operator_bits
        if arg.is_complex and arg.dtype.kind == "c":
            node.is_complex = True
    node.digest, node.operator_bits = hash(tuple(digests)), bits
    return node


def _intern(key: Hashable, node: Node) -> Node:
    """Enters a new node in the table. Returns it, or the equal one that another thread entered first."""
    reference = _Reference(node, _forget)
    reference.key = key
    while (entry := _interned.setdefault(key, reference)) is not reference:
        if (rival := entry()) is not None:
            return rival
        _forget(entry)
    return node


@functools.lru_cache(maxsize=4096)
def label_digest(label: object) -> int:
    """A hash of plain data that is the same in every process."""
    return zlib.crc32(repr(label).encode())


def checked_dtype(dtype: Any) -> DType:
    """The native form of a supported dtype."""
    try:
        given = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise AlgsimpTypeError(f"{dtype!r} is not a dtype") from None
    if given.kind not in "biufc" or real_dtype(given).itemsize > 8:
        raise AlgsimpTypeError(f"{given} is not supported: use bool, an integer, or floats of up to 64 bits")
    return np.dtype(f"{given.kind}{given.itemsize}")


def variable(name: str, dtype: DType, shape: Shape) -> Node:
    """The node of an input."""
    key = (name, dtype, shape, None)
    return _find(key) or _intern(key, _new(OPERATORS["input"], (), (("name", name),), dtype, shape))


def constant(value: object, dtype: DType | None = None) -> Node:
    """Constants are equal only in dtype, shape and bytes. The value is copied."""
    if dtype is not None and type(value) in (int, float) and value:  # as keys, 0.0 and -0.0 are one
        return _number(value, dtype)
    return _constant(value, dtype)


def _constant(value: object, dtype: DType | None) -> Node:
    array = np.asarray(value, dtype)
    if dtype is None:
        array = array.astype(dtype := checked_dtype(array.dtype), copy=False)
    shape, data = array.shape, array.tobytes()
    if known := _find(key := (dtype, shape, data)):
        return known
    node = _new(OPERATORS["constant"], (), (), dtype, shape)
    node.value = np.ndarray(shape, dtype, data)
    node.number = None if shape else node.value.item()
    node.digest = hash((label_digest((node.op, dtype.char, shape)), zlib.crc32(data)))
    return _intern(key, node)


_number = functools.lru_cache(maxsize=256, typed=True)(_constant)
"""Keeps the common literals alive, which would otherwise be made anew for each program."""


def make(op: str | Operator, args: tuple[Node, ...], attrs: Attrs = ()) -> Node:
    """Applies `op` to operands that need no cast. `attrs` is sorted by name.

    `algsimp.ir.build` promotes and normalises first. `op` may be a record from outside the table.
    """
    operator = OPERATORS[op] if isinstance(op, str) else op
    if operator.commutative and args[0].digest > args[1].digest and commutes(operator, args[0].dtype):
        args = args[::-1]
    key = (operator, args, attrs)
    if (reference := _interned.get(key)) is not None and (known := reference()) is not None:
        return known
    if operator.shape is not None:
        shape = operator.shape(*[arg.shape for arg in args], **dict(attrs))
    else:
        shape = args[0].shape
        for arg in args:
            if arg.shape != shape:
                shape = shapes.broadcast(shape, arg.shape)
    dtype = _result_dtype(operator, args, attrs) if operator.returns or operator.selects else args[0].dtype
    return _intern(key, _new(operator, args, attrs, dtype, shape))


def commutes(operator: Operator, dtype: DType) -> bool:
    """Whether swapping the operands keeps the bits. NumPy's complex product uses a fused multiply-add."""
    return operator.commutative and (dtype.kind != "c" or operator.name != "multiply")


def _result_dtype(operator: Operator, args: tuple[Node, ...], attrs: Attrs) -> DType:
    if not operator.returns:
        return args[operator.selects[0] if operator.selects else 0].dtype
    if operator.returns == "attribute":
        dtype: DType = dict(attrs)["dtype"]
        return dtype
    return real_dtype(args[0].dtype) if operator.returns == "real" else np.dtype(operator.returns)


def real_dtype(dtype: DType) -> DType:
    """The dtype of each part of a complex number. Any other dtype is its own."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def walk(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """Every node under `roots` once, operands first, in depth-first order.

    A node in `stop` is listed, but its operands are not visited.
    """
    if type(roots) is tuple and not stop:
        return _remembered_walk(roots).copy()
    return _walk(roots, stop)


@functools.lru_cache(maxsize=8)
def _remembered_walk(roots: tuple[Node, ...]) -> list[Node]:
    """Pass after pass walks the outputs of the same few programs."""
    return _walk(roots, ())


def _walk(roots: Iterable[Node], stop: Container[Node]) -> list[Node]:
    order: list[Node] = []
    seen: set[Node] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        node, operands, above = root, iter(() if root in stop else root.args), []
        while True:
            for arg in operands:
                if arg not in seen:
                    seen.add(arg)
                    if arg.args and arg not in stop:
                        above.append((node, operands))
                        node, operands = arg, iter(arg.args)
                        break
                    order.append(arg)
            else:
                order.append(node)
                if not above:
                    break
                node, operands = above.pop()
    return order


def transform(roots: Iterable[Node], visit: Callable[[Node, tuple[Node, ...]], Node]) -> tuple[Node, ...]:
    """Rebuilds a graph from its leaves: `visit` gets each old node and its new operands."""
    roots = tuple(roots)
    new: dict[Node, Node] = {}
    new_node = new.__getitem__
    for node in walk(roots):
        new[node] = visit(node, tuple(map(new_node, node.args)))
    return tuple(map(new_node, roots))


def substitute(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> tuple[Node, ...]:
    """The graph with some nodes replaced. What lies under a replacement is left alone."""
    roots = tuple(roots)
    new: dict[Node, Node] = {}
    for node in walk(roots, stop=replacements):
        new[node] = replacements.get(node) or node.with_args(tuple([new[arg] for arg in node.args]))
    return tuple(new[root] for root in roots)


def count_uses(order: Iterable[Node], roots: Iterable[Node]) -> dict[Node, int]:
    """How often each node of a `walk` is read, as an operand or as a root."""
    uses = dict.fromkeys(order, 0)
    for node in uses:
        for arg in node.args:
            if arg in uses:
                uses[arg] += 1
    for root in roots:
        uses[root] += 1
    return uses
