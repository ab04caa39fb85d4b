"""What happens when a tracer is used: the operation joins the graph, or is refused."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from algsimp.ir import build, shapes
from algsimp.ir.build import Weak
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import BOOL, Node
from algsimp.read.numpy import operands
from algsimp.read.numpy.operands import ShapeOf, UnknownExtentError
from algsimp.read.trace import trees
from algsimp.read.trace.tracers import Operation, Traced, TracedArray

ACTIVE: ContextVar[Tape | None] = ContextVar("tape", default=None)
"""The tape of the function that is being traced."""
BRANCHING = (
    "Python cannot branch on an array's values here: in place of `if`, `and`, `or` and the built-in "
    "`max` and `min`, write np.where(condition, a, b), &, |, np.maximum and np.minimum"
)
VIEWS = frozenset((
    "T", "broadcast_to", "expand_dims", "flip", "getitem", "mT", "matrix_transpose", "moveaxis", "ravel",
    "reshape", "squeeze", "swapaxes", "transpose", "atleast_1d", "atleast_2d",
))  # fmt: skip
_KEEP_LABELS = ("astype", "clip", "copy", "dtype", "round")
_PASS_THROUGH = ("asanyarray", "asarray", "atleast_1d", "real")
MAY_RETURN_OPERAND = frozenset(
    (
        "asanyarray",
        "asarray",
        "ascontiguousarray",
        "astype",
        "atleast_1d",
        "atleast_2d",
        "conj",
        "conjugate",
        "real",
    )
)


class Tape:
    """Traces with no data, so whatever the IR cannot express is an error."""

    asks_types = False
    """The function asked an array's type, and was told NumPy's."""
    goes_by_position = False
    """It did something to which labels mean nothing, such as `len` or `np.asarray`."""

    def tracer(self, value: Node | Weak, from_array: bool = True) -> Traced:
        return (Traced if isinstance(value, Weak) else TracedArray)(self, value, from_array)

    def run(self, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        token = ACTIVE.set(self)
        try:
            return function(*args, **keywords)
        finally:
            ACTIVE.reset(token)

    def input(self, name: str, value: Node | Weak) -> Traced:
        traced = self.tracer(value)
        traced.register = name
        return traced

    def apply(self, action: Operation, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if not (action.is_operator or isinstance(action.function, np.ufunc) or action.name in _KEEP_LABELS):
            self.goes_by_position = True
        try:
            result = self.lower(action, args, keywords)
        except AlgsimpError as error:
            return self.unsupported(action, args, keywords, error)
        sources = [leaf for leaf in trees.leaves((args, keywords)) if isinstance(leaf, Traced)]
        from_array = any(source.from_array for source in sources)
        if isinstance(result, ShapeOf) and not shapes.has_rank(result.like.shape):
            return result
        if isinstance(result, tuple | ShapeOf):
            items = [self.tracer(x, from_array) if isinstance(x, Node | Weak) else x for x in result]
            return tuple(items)
        if not isinstance(result, Node | Weak):
            return result
        if (
            action.name in _PASS_THROUGH
            and args
            and isinstance(args[0], np.ndarray)
            and result is self.value_of(args[0])
        ):
            return args[0]
        traced = self.tracer(result, from_array)
        if sources and isinstance(result, Node) and self._is_view(action, sources[0], result):
            traced.origin = action, args, keywords
            sources[0].views.append(weakref.ref(traced))
        return traced

    @staticmethod
    def _is_view(action: Operation, source: Traced, result: Node) -> bool:
        if action.name in MAY_RETURN_OPERAND:
            return result is source.lowered
        return action.name in VIEWS and bool(result.shape)

    def lower(self, action: Operation, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if action.lowering is None:
            raise AlgsimpError(f"{action.name} is not supported by simplify; algsimp.jit runs it in NumPy")
        given = {name: value for name, value in keywords.items() if name != "out" or value is not None}
        return action.lowering(*trees.map_leaves(self.value_of, (tuple(args), given)))

    def value_of(self, leaf: Any) -> Any:
        if not isinstance(leaf, Traced):
            return leaf
        if leaf.tape is not self:
            raise AlgsimpError("this array belongs to another traced call: pass it as an argument")
        return leaf.lowered

    def update(self, target: Any, action: Operation, args: Sequence[Any], real: tuple[Any, Any]) -> Any:
        """`target[...] = action(*args)`. `real` is the function that does that, and its keywords."""
        try:
            old = self._private(target)
            new = self.lower(action, args, {})
            if shapes.broadcast(old.shape, new.shape) != old.shape:
                raise AlgsimpError("the result does not have the shape of the array that it updates")
            if not np.can_cast(new.dtype, old.dtype, "same_kind"):
                raise AlgsimpError(f"a {new.dtype} result cannot update an array of {old.dtype}")
        except AlgsimpError as error:
            return self.unsupported(Operation(action.name, real[0]), args, real[1], error)
        self._replace(target, build.cast(new, old.dtype), args)
        return target

    def assign(self, target: Traced, key: Any, value: Any, real: Operation) -> None:
        """`target[key] = value`, for a mask or the whole array."""
        try:
            old, mask = self._private(target), self.value_of(key) if isinstance(key, Traced) else None
            is_whole = key is ... or (type(key) is slice and old.shape and key == slice(None))
            if not is_whole and not (
                isinstance(mask, Node) and (mask.dtype, mask.shape) == (BOOL, old.shape)
            ):
                raise AlgsimpError("only a mask or the whole array can be assigned to: use np.where")
            new = build.cast(operands.operand(trees.map_leaves(self.value_of, value)), old.dtype)
            if new.shape and (mask is not None or new.shape != old.shape):
                raise AlgsimpError("this assignment is not supported: use np.where")
        except AlgsimpError as error:
            self.unsupported(real, (target, key, value), {}, error)
        else:
            self._replace(target, new if mask is None else build.apply("where", mask, new, old), (key, value))

    def _private(self, target: Any) -> Node:
        """The value of an array that nothing else can see change."""
        if not isinstance(target, TracedArray) or target.register or target.origin:
            raise AlgsimpError("an argument, a view or a captured array cannot be updated in place")
        if any(view() is not None for view in target.views):
            raise AlgsimpError("an array cannot be updated in place while a view of it is in use")
        node: Node = self.value_of(target)
        return node

    def _replace(self, target: Traced, new: Node, sources: Any) -> None:
        target.lowered = build.broadcast_like(new, self.value_of(target))
        target.from_array |= any(x.from_array for x in trees.leaves(sources) if isinstance(x, Traced))

    def unsupported(
        self, action: Operation, args: Sequence[Any], keywords: Mapping[str, Any], error: AlgsimpError
    ) -> Any:
        raise error

    def convert(self, traced: Traced, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        """Python or NumPy wants the real value."""
        if isinstance(traced.lowered, Weak):
            raise UnknownExtentError("this extent is unknown until the call: declare the input's shape")
        if function is bool:
            raise AlgsimpError(BRANCHING)
        raise AlgsimpError(
            f"{function.__name__}() needs an array's values, which simplify does not have: "
            "use NumPy's functions and operators, or algsimp.jit"
        )

    def show(self, traced: Traced, function: Callable[..., Any], *args: Any) -> Any:
        return f"traced {traced.lowered!r}"

    def creates(self, args: Any) -> bool:
        """Whether a new array, such as `np.zeros(shape)`, is traced."""
        return any(isinstance(leaf, Traced | ShapeOf) for leaf in trees.leaves(args))
