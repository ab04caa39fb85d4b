"""The values that a program handles, and Python's operators on them.

An array is a `Node`. A Python number stays one for as long as it meets only others, and a `Weak` is a
Python number that is unknown until the call.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex, overload

import numpy as np

from algsimp.ir import build, scalars, shapes
from algsimp.ir.build import Operand, Weak
from algsimp.ir.errors import AlgsimpError, AlgsimpOverflowError, AlgsimpTypeError, reworded
from algsimp.ir.node import BOOL, FLOAT64, Node, constant
from algsimp.ir.operators import OPERATORS
from algsimp.ir.scalars import Form
from algsimp.ir.shapes import MAX_RANK, Dim, Shape
from algsimp.read.numpy import deferred

Lowering = Callable[..., object]
"""Takes a function's arguments, with nodes for arrays, and returns what it would: often a node."""

MAX_LITERAL_BITS = 4096
"""The most bits in an integer literal: beyond any float, yet few enough that no power takes long."""
MAX_NAMED_ITEMS = 10_000
"""The most items in a named list. Lists that hold each other would otherwise grow exponentially."""

BINARY: dict[str, str] = {op.symbol: op.name for op in OPERATORS.values() if op.symbol and op.arity == 2}
IN_PYTHON: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow,
    "//": operator.floordiv, "%": operator.mod, "@": operator.matmul, "&": operator.and_, "|": operator.or_,
    "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_NUMBERS = (bool, int, float, complex)
_OPERANDS = (Node, Weak, bool, int, float, complex)
_SHORTCUTS = {(type(exponent), exponent): op for op, exponent in scalars.EXPONENTS.items()}


class UnknownExtentError(AlgsimpError):
    """The program needs the value of an extent, or a rank, that was left open."""


@dataclass(frozen=True)
class ShapeOf:
    """`x.shape`, where some of it is unknown until the call."""

    like: Node

    def __iter__(self) -> Iterator[int | Weak]:
        return (extent(self.like, axis) for axis in range(rank(self.like)))

    @overload
    def __getitem__(self, key: int) -> int | Weak: ...

    @overload
    def __getitem__(self, key: slice) -> tuple[int | Weak, ...]: ...

    def __getitem__(self, key: int | slice) -> int | Weak | tuple[int | Weak, ...]:
        return extent(self.like, key) if isinstance(key, int) else tuple(self)[key]


def operand(value: object) -> Operand:
    """What a ufunc makes of an argument."""
    if isinstance(value, _OPERANDS) and type(value) in _OPERANDS:  # np.float64 is a subclass of float
        return value
    if isinstance(value, np.generic) or type(value) in (np.ndarray, np.memmap):
        return constant(value)
    if isinstance(value, list | tuple | range):
        return _from_sequence(value)
    if isinstance(value, int):  # a subclass, such as an enum
        return int(value)
    if isinstance(value, float | complex):
        return float(value) if isinstance(value, float) else complex(value)
    raise AlgsimpTypeError(f"expected a number or a plain NumPy array, not {describe(value)}")


def array(value: object) -> Node:
    """What `np.asarray` makes of an argument."""
    if type(value) is int and not -(2**63) <= value < 2**64:
        raise AlgsimpOverflowError("an integer does not fit 64 bits: write it as a float")
    return value if type(value) is Node else build.as_node(operand(value))


def apply(op: str, *values: object) -> Node:
    """An operator on whatever a ufunc takes."""
    return build.apply(op, *map(operand, values))


def truth(x: object) -> Node:
    """The value cast to bool."""
    return build.cast(operand(x), BOOL)


def _from_sequence(items: Sequence[object]) -> Node:
    """What `np.array` makes of nested lists, which may hold nodes."""
    try:
        cells = np.array(items, dtype=object)
    except ValueError:
        cells = np.array(None)
    if any(isinstance(cell, list | tuple | None) or getattr(cell, "ndim", 0) for cell in cells.ravel()):
        raise AlgsimpError("a list must hold numbers, in rows of one length")
    if all(isinstance(cell, (*_NUMBERS, np.generic)) for cell in cells.ravel()):
        return constant(items)
    parts = [array(cell) for cell in cells.ravel()]
    if all(part.op == "constant" and not part.shape for part in parts):
        return constant(np.reshape([part.value for part in parts], cells.shape))
    if cells.ndim > 1 and not shapes.has_rank(parts[0].shape):  # `reshape` needs the extents
        return build.stacked(parts, cells.shape)
    joined = build.concatenate([build.getitem(part, None) for part in parts])
    return joined if cells.ndim == 1 else reshape(joined, (*cells.shape, *shape_of(parts[0])))


def is_bulky(items: Sequence[object]) -> bool:
    """Whether nested lists hold `MAX_NAMED_ITEMS` items or more."""
    pending = list(items)
    for _ in range(MAX_NAMED_ITEMS):
        if not pending:
            return False
        if isinstance(item := pending.pop(), list | tuple):
            pending += item
    return True


def describe(value: object) -> str:
    """What a value is, for an error message."""
    if isinstance(value, str | None):
        return repr(value)
    if isinstance(value, np.dtype):
        return f"the dtype {value}"
    names = {Node: "an array", Weak: "a number", ShapeOf: "a shape"}
    return "a function" if callable(value) else names.get(type(value), f"a {type(value).__name__}")


def rank(x: Node) -> int:
    """The number of axes. Raises if it is unknown."""
    if not shapes.has_rank(x.shape):
        raise UnknownExtentError("this needs the number of axes: declare the input's shape")
    return len(x.shape)


def extent(x: Node, axis: int | None = None) -> int | Weak:
    """`np.size(x, axis)`."""
    if axis is not None:
        axis = shapes.checked_axis(operator.index(axis), x.shape)
    dims = x.shape if axis is None or not shapes.has_rank(x.shape) else (x.shape[axis],)
    return shapes.nominal_size(dims) if shapes.is_concrete(dims) else Weak(build.size(x, axis))


def shape_of(x: Node) -> Shape | ShapeOf:
    """`x.shape`: a tuple if every extent is known."""
    return x.shape if shapes.is_concrete(x.shape) else ShapeOf(x)


def as_shape(value: object) -> Shape:
    """The shape that an argument such as that of `zeros` gives."""
    dims = tuple(map(_as_dim, value if isinstance(value, tuple | list | ShapeOf) else (value,)))
    shapes.check_size(dims)
    return dims


def _as_dim(value: object) -> Dim:
    if isinstance(value, int | np.integer):
        return int(value)
    if not isinstance(value, Weak):
        raise AlgsimpTypeError(f"an extent must be an integer, not {describe(value)}")
    if value.node.op == "size":
        shape, axis = value.node.args[0].shape, value.node.attr("axis")
        dims = shape if axis is None or not shapes.has_rank(shape) else (shape[axis],)
        if len(dims) == 1 and shapes.is_declared(dims[0]):
            return dims[0]
    raise UnknownExtentError("this extent is unknown until the call: declare the input's shape")


def broadcast_to(x: Node, shape: object) -> Node:
    if isinstance(shape, ShapeOf):
        target = shapes.broadcast_to(x.shape, shape=shape.like.shape)
        if not shapes.is_stated(target):
            return build.broadcast_like(x, shape.like)
    return build.broadcast_to(x, as_shape(shape))


def reshape(x: Node, shape: object) -> Node:
    if isinstance(shape, ShapeOf) and shape.like.shape == x.shape:
        return x
    return build.reshape(x, as_shape(shape))


def binary(symbol: str, left: object, right: object, forms: Sequence[Form] = ()) -> Any:
    """Applies a binary Python operator to arrays, numbers or tuples, as Python and NumPy would.

    `forms` are those of the operands, if the caller knows them better than their nodes do.
    """
    if type(left) is not Node and type(right) is not Node:
        if type(left) in _NUMBERS and type(right) in _NUMBERS:
            return _between_literals(symbol, left, right)
        if isinstance(left, tuple | list | ShapeOf) or isinstance(right, tuple | list | ShapeOf):
            return _between_sequences(symbol, left, right)
    a, b = operand(left), operand(right)
    if symbol == "@":
        return matmul(a, b)
    if symbol == "*" and _casts_in_a_buffer(a, b):
        return multiply(a, b)
    if type(b) is Node and _takes_for_a_float(a, b, forms[1] if forms else scalars.form_of(b)):
        b = Weak(b)
    is_weak = type(a) is not Node and type(b) is not Node
    if is_weak and symbol == "**" and not (type(b) is int and b >= 0):
        a = Weak(build.cast(a, np.result_type(build.common_dtype([a]), FLOAT64)))
    node = power(a, b) if symbol == "**" else build.apply(BINARY[symbol], a, b)
    if symbol == "**" or node.is_complex:
        node = _as_operator(node, a, b, forms or (_form_of(left), _form_of(right)))
    return Weak(node) if is_weak and node.dtype.kind != "b" else node


def _takes_for_a_float(left: Operand, right: Node, form: Form) -> bool:
    """Whether a Python complex number has a float64 scalar on its right, and so computes without NumPy."""
    is_complex = type(left) is complex or (type(left) is Weak and left.node.dtype.kind == "c")
    return is_complex and right.dtype == FLOAT64 and not right.shape and form is Form.SCALAR


def absolute(x: object, forms: Sequence[Form] = ()) -> Node | Weak:
    """Python's `abs`."""
    node = scalars.as_operator(apply("absolute", x), forms or (_form_of(x),))
    return Weak(node) if type(x) is Weak else node


def matmul(left: Operand, right: Operand) -> Node:
    """`@`. Where it casts an operand, NumPy lays the copy out otherwise than `astype` does."""
    lowering = functools.partial(build.apply, "matmul")
    if isinstance(left, Node) and isinstance(right, Node) and left.dtype != right.dtype:
        return deferred.product("numpy.matmul", lowering, (left, right))
    return lowering(left, right)


def multiply(x1: object, x2: object) -> Node:
    """`np.multiply`."""
    a, b, lowering = operand(x1), operand(x2), functools.partial(build.apply, "multiply")
    if _casts_in_a_buffer(a, b):
        return deferred.call("numpy.multiply", lowering, (array(a), array(b)))
    return lowering(a, b)


def _casts_in_a_buffer(a: Operand, b: Operand) -> bool:
    """Whether NumPy's cast of a complex factor may make it round otherwise than after `astype`.

    A lone element with two or more axes then goes through the loop that has no fused multiply-add.
    """
    if not (
        type(a) is Node and type(b) is Node and a.dtype != b.dtype and a.dtype.kind == b.dtype.kind == "c"
    ):
        return False
    narrow = min(a, b, key=lambda x: x.dtype.itemsize)
    has_two_axes = len(narrow.shape) > 1 or narrow.shape == shapes.UNKNOWN
    return has_two_axes and shapes.may_have_one_element(a.shape + b.shape)


def _between_sequences(symbol: str, left: object, right: object) -> tuple[object, ...]:
    if symbol != "+" or not (isinstance(left, tuple | ShapeOf) and isinstance(right, tuple | ShapeOf)):
        raise AlgsimpError(f"{symbol} does not work on lists and tuples: wrap them in array(...)")
    if len(joined := (*left, *right)) > MAX_RANK:
        raise AlgsimpError(f"tuples may be joined up to {MAX_RANK} items")
    return joined


def _between_literals(symbol: str, left: object, right: object) -> object:
    too_large = f"this integer would take more than {MAX_LITERAL_BITS} bits"
    if symbol in ("**", "<<") and type(left) is int and type(right) is int:
        bits_per_step = left.bit_length() - 1 if symbol == "**" else bool(left)
        if right > 0 and right * bits_per_step > MAX_LITERAL_BITS:
            raise AlgsimpError(too_large)
    try:
        value = IN_PYTHON[symbol](left, right)
    except OverflowError:
        raise AlgsimpOverflowError("this number is too large for a float") from None
    except (ZeroDivisionError, ValueError, TypeError) as error:
        hint = "; for a power, write x**y" if symbol == "^" else ""
        raise reworded(error, f"{error}{hint}") from None
    if isinstance(value, int) and value.bit_length() > MAX_LITERAL_BITS:
        raise AlgsimpError(too_large)
    return value


def _form_of(value: object) -> Form:
    if isinstance(value, Node):
        return scalars.form_of(value)
    return Form.ARRAY if isinstance(value, np.ndarray) else Form.SCALAR


def _as_operator(node: Node, left: Operand, right: Operand, forms: Sequence[Form]) -> Node:
    """What Python's operator computes, given the node of its ufunc."""
    if node.op == "power":
        if not node.shape and all(form is Form.SCALAR for form in forms):
            is_libm = node.dtype.kind in "fc" and _has_scalar_code(node, left, right)
            return scalars.libm_power(*node.args) if is_libm else node
        if isinstance(left, Node) and isinstance(right, int | float):
            shortcut = _SHORTCUTS.get((type(right), right))
            if shortcut == "square" or (shortcut and left.dtype.kind in "fc"):
                node = build.apply(shortcut, left)
    may_be_scalars = Form.ARRAY not in forms and _has_scalar_code(node, left, right)
    return scalars.as_operator(node, forms) if may_be_scalars else node


def _has_scalar_code(node: Node, left: Operand, right: Operand) -> bool:
    """False where scalars call the ufunc: for a boolean on the left, or to promote to a third dtype."""
    dtypes = [x.dtype for x in (left, right) if isinstance(x, Node)]
    starts_with_bool = isinstance(left, Node) and left.dtype == BOOL
    return not dtypes or (node.args[0].dtype in dtypes and not starts_with_bool)


def power(base: Operand, exponent: Operand) -> Node:
    """`np.power`."""
    node = build.apply("power", base, exponent)
    if node.dtype.kind == "i" and node.args[1].op == "constant" and (node.args[1].value < 0).any():
        raise AlgsimpError("integers cannot be raised to a negative power: make one side a float")
    return node


def unary(symbol: str, value: object) -> Operand:
    """Applies `-`, `+` or `~` to an array or a number."""
    if not isinstance(x := operand(value), Node | Weak):
        if symbol != "~":
            return -x if symbol == "-" else +x
        if not isinstance(x, int):
            raise AlgsimpTypeError(f"~ is not defined on {type(x).__name__}")
        return ~int(x)
    if symbol == "+":
        return x if isinstance(x, Weak) else positive(x)
    node = build.apply("negative" if symbol == "-" else "invert", x)
    return Weak(node) if isinstance(x, Weak) else node


def positive(x: object) -> Node:
    if (node := array(x)).dtype.kind == "b" and "?->?" not in np.positive.types:
        raise AlgsimpTypeError("+ is not defined on bool")
    return node


def index(value: object, key: object) -> object:
    """`value[key]`, with a basic index."""
    if isinstance(value, tuple | list | ShapeOf):
        if not isinstance(key, slice | SupportsIndex):
            raise AlgsimpTypeError(f"a list, a tuple or a shape takes an integer index, not {describe(key)}")
        return value[key if isinstance(key, slice) else operator.index(key)]
    return build.getitem(array(value), key)
