"""Decides, for each operation of a jitted function, whether a kernel, NumPy or Python itself will do it."""

from __future__ import annotations

import types
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from algsimp.calls.compiled import is_plain
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, make, walk
from algsimp.ir.operators import OPERATORS
from algsimp.lazy.real_tape import RealTape, actual, on_actuals
from algsimp.lazy.script import Script
from algsimp.read.trace import trees
from algsimp.read.trace.tape import VIEWS
from algsimp.read.trace.tracers import Operation, Traced

_LEFT_TO_NUMPY = {"broadcast_arrays", "float", "int"}
_JOINS = {"array", "asarray", "column_stack", "concatenate", "hstack", "stack", "vstack"}
_TAKEN_BY_NUMPY = VIEWS - {"broadcast_to", "squeeze"}
_INDEX_PARTS = (int, np.intp, types.NoneType, types.EllipsisType)
_ARITHMETIC = {"add", "divide", "multiply", "negative", "power", "subtract"}
_REAL_NUMBERS = (int, float, np.float32, np.float64)
_ABOUT_TYPES = {"can_cast", "dtype", "iscomplexobj", "isrealobj", "itemsize", "ndim", "result_type"}
_ABOUT_EXTENTS = {"nbytes", "shape", "size"}
_ELEMENTWISE = {name for name, op in OPERATORS.items() if op.kind == "elementwise"} - {"astype"}
_BLIND_TO_EXTENTS = {
    *OPERATORS, "T", "all", "amax", "amin", "any", "array", "asarray", "copy", "dot", "norm", "round", "sinc",
    "std", "var",
} - {"broadcast_to", "reshape"}  # fmt: skip
"""These lower to the same graph whatever the extents are."""
_VARIES = object()


class Recorder(RealTape):
    """`literals` holds the numbers in the function's earlier traces. One that changes becomes an input."""

    def __init__(self, script: Script, literals: dict[Any, Any]) -> None:
        super().__init__(script)
        self.traces_new_arrays = False
        self._literals = literals
        self._literals_met: Counter[str] = Counter()
        self._floats: dict[Any, str] = {}
        self._extents_read: set[int] = set()
        self._walked: set[Node] = set()

    def creates(self, args: Any) -> bool:
        return self.traces_new_arrays

    def apply(self, action: Operation, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        operands = trees.leaves((args, keywords))
        sources = [x for x in operands if isinstance(x, Traced)]
        if self.gave_up:
            for source in sources:
                source.tape.convert(source, _itself)  # one that outlived its call may meet another's
            return on_actuals(action.function, args, keywords)
        if action.name in _ABOUT_TYPES or action.name in _ABOUT_EXTENTS:
            return self._metadata(action, args, keywords, sources)
        if sources and _is_for_python(action, operands):
            is_arithmetic = action.is_operator and action.name in _ARITHMETIC
            if is_arithmetic and all(type(actual(x)) in _REAL_NUMBERS for x in args):
                return self._arithmetic(action, args)
            return self._call(action, args, keywords)
        if action.name in _TAKEN_BY_NUMPY and _is_basic_view(args, keywords):
            return self._view(action, args, keywords)
        if action.lowering and action.name not in _BLIND_TO_EXTENTS and type(action.function) is not np.ufunc:
            self._rely_on_extents(sources)
        return super().apply(action, args, keywords)

    def _arithmetic(self, action: Operation, args: Sequence[Any]) -> Any:
        """A float is computed both ways: by the kernels that use it, and by Python only where it must be.

        That is where a branch or NumPy reads it, or where Python might raise or go complex.
        """
        value = self._run(action, args, {})
        if not isinstance(value, float | np.floating) or any(
            isinstance(x, Traced) and x.lowered is None for x in args
        ):
            return self._call(action, args, {})
        lowered = self.lower(action, args, {})
        if lowered not in self._floats:
            is_safe = type(value) is not float or not _may_fail(action.name, args[-1])
            self._floats[lowered] = self._write(action, args, {}, is_optional=is_safe)
            if not is_safe:
                self.script.expect(self._floats[lowered], value)
        traced = self._real(
            self._floats[lowered], value, any(x.from_array for x in args if isinstance(x, Traced))
        )
        traced.lowered = lowered
        return traced

    def _metadata(self, action: Operation, args: Any, keywords: Any, sources: list[Traced]) -> Any:
        def hollow(x: Any) -> Any:
            if not isinstance(x, Traced) or x.register:
                return actual(x)
            node = self.value_of(x)
            return np.broadcast_to(np.zeros((), node.dtype), node.shape)

        args, keywords = trees.map_leaves(hollow, (tuple(args), dict(keywords)))
        result = action.function(*args, **keywords)
        if action.name in _ABOUT_EXTENTS:
            self._rely_on_extents(sources)
            self._extents_read.update(n for n in trees.leaves(result) if n > 2)
        return result

    def _rely_on_extents(self, sources: Iterable[Traced]) -> None:
        for source in sources:
            if source.register:
                self.script.exact_shapes.add(source.register)
            elif isinstance(source.lowered, Node):
                order = walk([source.lowered], self._walked)
                self._walked.update(order)
                self.script.exact_shapes.update(node.name for node in order if node.op == "input")

    def lower(self, action: Operation, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        is_join = action.name in _JOINS and any(type(x) in (list, tuple) for x in args)
        if self.gave_up or is_join or action.name in _LEFT_TO_NUMPY:
            raise AlgsimpError("left to NumPy")
        if action.name == "getitem":
            return super().lower(action, args, keywords)
        if action.name not in _ELEMENTWISE:  # an integer here is an axis or an extent
            return super().lower(action, *trees.map_leaves(self._fixed, (tuple(args), dict(keywords))))
        args = [self._literal(action, x) for x in args]
        integers = [x for x in (*args, *keywords.values()) if isinstance(x, Traced) and type(x.actual) is int]
        # Knowing an exponent turns a power into products, so it is taken as given until it changes.
        is_exponent = action.name == "power" and any(x is args[-1] for x in integers)
        if is_exponent and self._is_steady("exponent", args[-1].actual):
            args[-1] = self._fixed(args[-1])
        node = super().lower(action, args, keywords)
        if isinstance(node, Node) and node.dtype.kind in "iu":
            limits = np.iinfo(node.dtype)
            for integer in integers:
                self._require_within(integer, 0 if is_exponent else limits.min, min(limits.max, 2**63 - 1))
        is_between_scalars = action.is_operator and not any(isinstance(x, np.ndarray) for x in args)
        if is_between_scalars and isinstance(node, Node) and node.op == "power" and node.dtype.kind == "f":
            return make("power", node.args, (("scalar", True),))
        return node

    def _require_within(self, integer: Traced, low: int, high: int) -> None:
        if not low <= integer.actual <= high:
            raise AlgsimpError("NumPy decides what an integer out of range means")
        self._require(f"{low} <= {integer.register} <= {high}", integer)

    def _fixed(self, leaf: Any) -> Any:
        is_integer = isinstance(leaf, Traced) and isinstance(leaf.actual, int | np.integer)
        return self.convert(leaf, _itself) if is_integer and not leaf.from_array else leaf

    def _literal(self, action: Operation, value: Any) -> Any:
        if type(value) is bool or type(value) is np.ndarray or not is_plain(value):
            return value
        if self._is_steady(action.name, value) and value not in self._extents_read:
            return value
        return self._real(self.script.constant(value), value, False)

    def _is_steady(self, role: str, number: Any) -> bool:
        self._literals_met[role] += 1
        place = role, self._literals_met[role]
        if self._literals.setdefault(place, repr(number)) != repr(number):
            self._literals[place] = _VARIES
        return self._literals[place] is not _VARIES


def _itself(value: Any) -> Any:
    return value


def _is_for_python(action: Operation, operands: list[Any]) -> bool:
    """Python operates on the numbers that it has at hand, but for an array's elements, which are fused."""
    tracers = [x for x in operands if isinstance(x, Traced)]
    if any(isinstance(x, np.ndarray) for x in operands) or not all(x.register for x in tracers):
        return False
    if action.lowering is None or action.name in _LEFT_TO_NUMPY:
        return True
    return action.is_operator and not any(isinstance(x, np.generic) and x.from_array for x in tracers)


def _may_fail(name: str, right: Any) -> bool:
    """Whether Python's float arithmetic may raise or go complex for other arguments."""
    if name == "power":
        return type(right) is not int or right < 0
    return name == "divide" and isinstance(right, Traced)


def _is_basic_view(args: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether the first operand is a real array, and the others are integers or parts of a basic index."""
    if not args or not isinstance(args[0], Traced) or type(args[0].actual) is not np.ndarray:
        return False
    parts = trees.leaves((args[1:], keywords))
    is_at_hand = all(x.register for x in parts if isinstance(x, Traced))
    return is_at_hand and all(type(actual(x)) in _INDEX_PARTS for x in parts)
