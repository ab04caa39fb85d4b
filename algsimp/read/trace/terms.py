"""Recorded values: a node, with what the tape needs to know of the array that NumPy would have made."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from algsimp.ir import build, shapes
from algsimp.ir.build import Weak
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node
from algsimp.read.trace import trees
from algsimp.read.trace.operations import Operation

Layout = tuple[int, ...] | None
"""An array's axes, from the one with the longest step in memory to the shortest. None if unknown."""


class Term:
    """A recorded value. It is immutable, so one serves every call that records the same operations."""

    def __init__(self, value: Node | Weak, kind: type, inputs: int, layout: Layout) -> None:
        self.value = value
        self.node = value.node if isinstance(value, Weak) else value
        self.kind = kind
        """The type of the real value: `np.ndarray`, a NumPy scalar's or a Python number's."""
        self.inputs = inputs
        """One bit for each input that it reads, where the inputs are numbered."""
        self.layout = layout
        self.in_c_order = layout is not None and layout == tuple(sorted(layout))
        self.is_weak = isinstance(value, Weak)
        self.integer: int | None = None
        """For an input that is a Python integer, one that fits the same dtypes."""

    @functools.cached_property
    def sample(self) -> Any:
        """A real value of the same type, dtype and shape, which takes no memory."""
        if self.kind is not np.ndarray:
            return self.kind(self.integer or 0)
        shape = [dim if isinstance(dim, int) else shapes.nominal_size((dim,)) for dim in self.node.shape]
        return np.broadcast_to(np.zeros((), self.node.dtype), shape)


class Positions(Term):
    """One of the arrays that `np.nonzero` gives for a mask. Its node has only the right dtype."""

    def __init__(self, mask: Term, axis: int) -> None:
        super().__init__(build.cast(mask.node, np.dtype(np.intp)), np.ndarray, mask.inputs, (0,))
        self.axis = axis


def selected(term: Term, values: Any, mask: Any) -> Any:
    """The real value of `term[mask]`, from those of its node and of the mask."""
    return mask.nonzero()[term.axis] if isinstance(term, Positions) else values[mask]


def symbolic_term(value: Node | Weak, inputs: int = 0) -> Term:
    """The term of an array or a Python number of which nothing else is known."""
    if isinstance(value, Weak):
        return Term(value, type(value.node.dtype.type().item()), inputs, ())
    return Term(value, np.ndarray, inputs, None)


def input_term(node: Node, value: Any, inputs: int = 0) -> Term:
    """The term of an input, given an array or a number that it may stand for."""
    if type(value) in (int, float, complex):
        term = symbolic_term(Weak(node), inputs)
        term.integer = value if type(value) is int else None
        return term
    if not isinstance(value, np.ndarray):
        return (
            Term(node, type(value), inputs, ())
            if isinstance(value, np.generic)
            else symbolic_term(node, inputs)
        )
    return Term(node, np.ndarray, inputs, tuple(range(value.ndim)) if has_c_strides(value) else None)


def has_c_strides(array: Any) -> bool:
    """Whether its axes run from the longest step in memory to the shortest, with or without gaps."""
    steps = [abs(step) for step, n in zip(array.strides, array.shape, strict=True) if step and n > 1]
    return steps == sorted(steps, reverse=True)


def integer_class(number: int) -> int:
    """A key that is the same for integers that fit the same dtypes: the signed bit length."""
    return -(~number).bit_length() - 1 if number < 0 else number.bit_length()


def lower(operation: Operation, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """The operation's result, with a term for each array. Its operands are terms and constants."""
    if operation.lowering is None:
        if operation.is_python and isinstance(getattr(np, operation.name, None), np.ufunc):
            raise AlgsimpError(f"math.{operation.name} takes only a number: write np.{operation.name}")
        raise AlgsimpError(f"{operation.name} is not supported by simplify; algsimp.jit runs it in NumPy")
    given = tuple(args), dict(keywords)
    terms = [leaf for leaf in trees.leaves(given) if type(leaf) is Term]
    if any(term.integer is not None for term in terms):  # NumPy refuses an integer that does not fit
        operation.lowering(*trees.map_leaves(_literal, given))
    result = operation.lowering(*trees.map_leaves(lambda x: x.value if type(x) is Term else x, given))
    inputs = functools.reduce(int.__or__, [term.inputs for term in terms], 0)

    def as_term(value: Any) -> Any:
        if isinstance(value, Weak):
            return symbolic_term(value, inputs)
        if not isinstance(value, Node):
            return value
        is_scalar = not value.shape and _gives_scalar(operation, value, given)
        kind = value.dtype.type if is_scalar else np.ndarray
        return Term(value, kind, inputs, _layout(value, terms))

    if type(result) is tuple or trees.is_named_tuple(type(result)):
        return trees.rebuild(result, *map(as_term, result))
    return as_term(result)


def _literal(leaf: Any) -> Any:
    return leaf if type(leaf) is not Term else leaf.value if leaf.integer is None else leaf.integer


def _layout(node: Node, operands: Sequence[Term]) -> Layout:
    """The layout that NumPy gives a result, where that is certain."""
    *views, base = views_down_from(node, operands)
    if (same := [term for term in operands if term.node is base]) and views:
        order = same[0].layout
    else:
        is_product = base.operator.kind in ("contraction", "opaque") and base.op != "matmul"
        # A matrix product follows only the order of its operands' batch axes.
        deciding = [term for term in operands if base.op != "matmul" or len(term.node.shape) > 2]
        is_known = len(base.shape) < 2 or (all(term.in_c_order for term in deciding) and not is_product)
        order = tuple(range(len(base.shape))) if is_known else None
    for view in reversed(views):
        order = _viewed(order, view) if len(view.shape) > 1 else tuple(range(len(view.shape)))
    return order


def _viewed(order: Layout, view: Node) -> Layout:
    if order is None or not shapes.has_rank(view.args[0].shape):
        return None
    if view.op == "transpose":
        return tuple(map(view.attr("axes").index, order))
    if view.op == "getitem" and None not in (index := view.attr("index")):
        kept = [axis for axis, entry in enumerate(index) if type(entry) is tuple]
        return tuple(kept.index(axis) for axis in order if axis in kept)
    return tuple(range(len(view.shape))) if order == tuple(sorted(order)) else None


def views_down_from(node: Node, operands: Sequence[Term]) -> list[Node]:
    """`node`, the node that it is a view of, and so on, as far as one of `operands`."""
    chain, ends = [node], {term.node for term in operands}
    while chain[-1].operator.view and chain[-1] not in ends:
        chain.append(chain[-1].args[0])
    return chain


def _gives_scalar(operation: Operation, node: Node, given: Any) -> bool:
    """Whether a result of rank 0 is a scalar and not an array. Where no rule says, NumPy is asked."""
    if (operation.arity and not operation.is_view) or _is_reduced(node, given):
        return True
    args, keywords = trees.map_leaves(lambda x: x.sample if type(x) is Term else x, given)
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        return type(operation.function(*args, **keywords)) is not np.ndarray
    return True


def _is_reduced(node: Node, given: Any) -> bool:
    is_operand = any(type(leaf) is Term and leaf.node is node for leaf in trees.leaves(given))
    return node.operator.kind == "reduction" and not is_operand


def frozen(value: Any) -> object:
    """A key that tells apart all the operands that may lower differently."""
    kind = type(value)
    if kind is Term:
        return value
    if kind is dict:
        return tuple([(name, frozen(item)) for name, item in value.items()])
    if (items := trees.children(value)) is not None:
        return kind, *map(frozen, items)
    return kind, repr(value) if isinstance(value, float | complex | np.generic) else value
