"""Recorded values: a node, with what the tape needs to know of the array that NumPy would have made."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from algsimp.ir import build, shapes
from algsimp.ir.build import Weak
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Array, Node
from algsimp.ir.scalars import Form
from algsimp.read.numpy import copies
from algsimp.read.numpy.common_forms import is_grid
from algsimp.read.trace import layouts, trees
from algsimp.read.trace.layouts import Strides
from algsimp.read.trace.operations import Args, Keywords, Operation

_MATRIX_OPERATORS = ("matmul", "solve", "inv")
"""Their results are in C order, but for the batch axes, which follow those of the operands."""


class Term:
    """A recorded value. It is immutable, so one serves every call that records the same operations."""

    def __init__(self, value: Node | Weak, kind: type, inputs: int, strides: Strides | None) -> None:
        self.value = value
        self.node = value.node if isinstance(value, Weak) else value
        self.kind = kind
        """The type of the real value: `np.ndarray`, a NumPy scalar's or a Python number's."""
        self.inputs = inputs
        """One bit for each input that it reads, where the inputs are numbered."""
        self.strides = strides
        """Those of NumPy's array. None if they are unknown."""
        self.is_weak = isinstance(value, Weak)
        self.integer: int | None = None
        """For an input that is a Python integer, one that fits the same dtypes."""

    @functools.cached_property
    def sample(self) -> object:
        """A real value of the same type, dtype and shape, which takes no memory."""
        if self.kind is not np.ndarray:
            return self.kind(self.integer or 0)
        shape = [dim if isinstance(dim, int) else shapes.nominal_size((dim,)) for dim in self.node.shape]
        return np.broadcast_to(np.zeros((), self.node.dtype), shape)

    @property
    def is_count(self) -> bool:
        """Whether it is a Python integer that only the data decides."""
        return self.kind is int and self.integer is None

    @property
    def in_c_order(self) -> bool:
        """Whether its axes are known to run from the longest stride to the shortest, with or without gaps."""
        if self.strides is None or len(self.strides) < 2:
            return self.strides is not None
        return (order := layouts.axis_order(self.node.shape, self.strides)) == sorted(order)

    @property
    def has_gaps(self) -> bool:
        """Whether NumPy's array skips memory or runs backwards."""
        return bool(self.strides and layouts.gaps_of(self.node.shape, self.node.dtype.itemsize, self.strides))

    @property
    def is_stretched(self) -> bool:
        """Whether it repeats its elements along an axis. NumPy's copy makes that axis the innermost."""
        return any(not step and n != 1 for step, n in zip(self.strides or (), self.node.shape, strict=False))

    @functools.cached_property
    def arrange(self) -> Callable[[Array], Array]:
        """Gives the computed array the memory layout of NumPy's."""
        if not self.strides:
            return np.asarray
        return layouts.arranger(self.node.shape, self.node.dtype.itemsize, self.strides)


class Positions(Term):
    """One of the arrays that `np.nonzero` gives for a mask. Its node has only the right dtype."""

    def __init__(self, mask: Term, axis: int) -> None:
        super().__init__(build.cast(mask.node, np.dtype(np.intp)), np.ndarray, mask.inputs, None)
        self.axis = axis


def selected(term: Term, values: Array, mask: Array) -> Array:
    """The real value of `term[mask]`, from those of its node and of the mask."""
    return mask.nonzero()[term.axis] if isinstance(term, Positions) else values[mask]


def symbolic_term(value: Node | Weak, inputs: int = 0) -> Term:
    """The term of an array or a Python number of which nothing else is known."""
    if isinstance(value, Weak):
        return Term(value, type(value.node.dtype.type().item()), inputs, ())
    return Term(value, np.ndarray, inputs, None)


def input_term(node: Node, value: object, inputs: int = 0) -> Term:
    """The term of an input, given an array or a number that it may stand for."""
    if type(value) in (int, float, complex):
        term = symbolic_term(Weak(node), inputs)
        term.integer = value if type(value) is int else None
        return term
    if isinstance(value, np.ndarray):
        return Term(node, np.ndarray, inputs, value.strides)
    if isinstance(value, np.generic):
        return Term(node, type(value), inputs, ())
    return symbolic_term(node, inputs)


def integer_class(number: int) -> int:
    """A key that is the same for integers that fit the same dtypes: the signed bit length."""
    return -(~number).bit_length() - 1 if number < 0 else number.bit_length()


def lower(operation: Operation, args: Args, keywords: Keywords, *, knows_forms: bool = False) -> object:
    """The operation's result, with a term for each array. Its operands are terms and constants.

    With `knows_forms`, the terms' kinds say which are scalars. Otherwise an input may be passed either way.
    """
    if operation.lowering is None:
        if operation.is_python and isinstance(getattr(np, operation.name, None), np.ufunc):
            raise AlgsimpError(f"math.{operation.name} takes only a number: write np.{operation.name}")
        raise AlgsimpError(f"{operation.name} is not supported by simplify; algsimp.jit runs it in NumPy")
    call = _Call(operation, args, keywords)
    if knows_forms and operation.takes_forms:
        keywords = {**keywords, "forms": list(map(_form_of, args))}
    if any(term.integer is not None for term in call.terms):  # NumPy refuses an integer that does not fit
        operation.lowering(*trees.map_arguments(_literal, args, keywords))
    values, named = trees.map_arguments(_value, args, keywords)
    result = operation.lowering(values, named)
    if operation.name == "full" or any(_may_be_rearranged(operation, x) for x in call.terms):
        result = copies.with_layout(operation.name, result, values, named, operation.is_method)
    if not knows_forms:
        result = copies.with_form(operation.name, result)
    if isinstance(result, tuple):
        return trees.rebuild(result, *map(call.term_of, result))
    return call.term_of(result)


def _may_be_rearranged(operation: Operation, term: Term) -> bool:
    """Whether a copy that the operation makes of this operand could lie otherwise in memory."""
    if term.strides is None or term.has_gaps or term.is_stretched:
        return True
    return not (term.in_c_order or operation.name in copies.COPY_UNCHANGED)


def is_valid(operation: Operation, args: Args, keywords: Keywords) -> bool:
    """Whether NumPy takes the call, with zeros for the terms."""
    return _Call(operation, args, keywords).tried(_sample) is not None


def _sample(leaf: object) -> object:
    return leaf.sample if type(leaf) is Term else leaf


def _form_of(leaf: object) -> Form:
    kind = leaf.kind if type(leaf) is Term else type(leaf)
    return Form.ARRAY if issubclass(kind, np.ndarray | list | tuple) else Form.SCALAR


def _value(leaf: object) -> object:
    return leaf.value if type(leaf) is Term else leaf


def _literal(leaf: object) -> object:
    return leaf.integer if type(leaf) is Term and leaf.integer is not None else _value(leaf)


class _Call:
    """An operation with its operands. It finds out what kind of array NumPy would return."""

    def __init__(self, operation: Operation, args: Args, keywords: Keywords) -> None:
        self._operation, self._args, self._keywords = operation, args, keywords
        self.terms = [leaf for leaf in trees.arguments(args, keywords) if type(leaf) is Term]
        self._inputs = functools.reduce(int.__or__, [term.inputs for term in self.terms], 0)

    def term_of(self, result: object) -> object:
        """The term for a result of the lowering. One that is not an array is returned as it is."""
        if isinstance(result, Weak):
            return symbolic_term(result, self._inputs)
        if not isinstance(result, Node):
            return result
        if result.shape:
            return Term(result, np.ndarray, self._inputs, self._strides(result))
        return Term(result, result.dtype.type if self._gives_scalar(result) else np.ndarray, self._inputs, ())

    def tried(self, stand_in: Callable[[object], object], **keywords: object) -> object:
        """What NumPy returns for stand-ins of the operands. None if it raises."""
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            args, named = trees.map_arguments(stand_in, self._args, self._keywords)
            return self._operation.function(*args, **named, **keywords)
        return None

    def _gives_scalar(self, node: Node) -> bool:
        """Whether a result of rank 0 is a scalar and not an array."""
        is_reduced = node.operator.kind == "reduction" and not any(x.node is node for x in self.terms)
        is_reduced |= self._operation.name in ("std", "var")  # a trial could warn
        if is_reduced or (self._operation.arity and not self._operation.is_view):
            return True
        return type(self.tried(_sample)) is not np.ndarray

    def _strides(self, node: Node) -> Strides | None:
        """The strides of a result. Where no simple rule gives them, NumPy is tried on stand-ins."""
        shape, name = node.shape, self._operation.name
        if any(term.strides is None for term in self.terms) or not all(type(n) is int for n in shape):
            return None
        if name != "einsum" and len(shape) == 1 and not self._operation.is_view:
            return (node.dtype.itemsize,)
        base, order = view_base(node, self.terms), list(range(len(shape)))
        is_view = name in ("real", "imag") or any(term.node is base for term in self.terms)
        if is_view and (self._operation.is_view or name == "einsum") and name != "ravel":
            view = self.tried(_full_size, **({"copy": False} if name == "reshape" else {}))
            if isinstance(view, np.ndarray):
                return view.strides
            if name != "reshape" or node.op != "reshape":  # else it is a copy in C order
                return None
        elif len(shape) > 1 and not self._is_in_c_order(base):
            small = self.tried(_miniature)
            long_axes = [n not in (0, 1) for n in shape]
            if not isinstance(small, np.ndarray) or [n > 1 for n in small.shape] != long_axes:
                return None
            order = layouts.axis_order(small.shape, small.strides)
        return layouts.dense_strides(shape, node.dtype.itemsize, order)

    def _is_in_c_order(self, node: Node) -> bool:
        """Whether a new array is sure to be in C order."""
        if self._operation.name == "einsum":
            return False
        if is_grid(node):
            return True
        if node.op in _MATRIX_OPERATORS:
            return all(term.in_c_order for term in self.terms if len(term.node.shape) > 2)
        if not self._operation.arity and any(term.is_stretched for term in self.terms):
            return False
        constants = [x for x in self._args if type(x) is np.ndarray]
        are_in_order = all(x.in_c_order for x in self.terms) and all(x.flags.c_contiguous for x in constants)
        return are_in_order and node.operator.kind != "opaque"


def _full_size(leaf: object) -> object:
    """A stand-in for an operand, with its shape and strides."""
    if type(leaf) is Term and leaf.strides:
        return layouts.zeros(leaf.node.shape, leaf.node.dtype, leaf.strides)
    return _sample(leaf)


def _miniature(leaf: object) -> object:
    """A small stand-in for an operand, whose axes lie in the same order."""
    if type(leaf) is Term:
        node = leaf.node
        return layouts.miniature(node.shape, node.dtype, leaf.strides) if leaf.strides else leaf.sample
    return layouts.miniature(leaf.shape, leaf.dtype, leaf.strides) if type(leaf) is np.ndarray else leaf


def view_base(node: Node, operands: Sequence[Term]) -> Node:
    """What `node` is a view of, through any number of views, but no further than one of `operands`."""
    ends = {term.node for term in operands}
    while node.operator.view and node not in ends:
        node = node.args[0]
    return node


def frozen(value: object) -> Hashable:
    """A key that tells apart all the operands that may lower differently."""
    if type(value) is Term:
        return value
    if type(value) is dict:
        return tuple([(name, frozen(item)) for name, item in value.items()])
    if (items := trees.children(value)) is not None:
        return type(value), *map(frozen, items)
    return type(value), repr(value) if isinstance(value, float | complex | np.generic) else value
