"""A tape with real data behind it. What the IR cannot express runs in NumPy, and joins the script."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from algsimp.calls.compiled import is_plain
from algsimp.ir import shapes
from algsimp.ir.build import Weak
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.interpret import interpret
from algsimp.ir.node import Node, checked_dtype, variable
from algsimp.ir.operators import OPERATORS
from algsimp.ir.program import Program
from algsimp.lazy.captures import is_inert
from algsimp.lazy.script import Line, Script, Segment
from algsimp.read.trace import trees
from algsimp.read.trace.tape import BRANCHING, MAY_RETURN_OPERAND, Tape
from algsimp.read.trace.tracers import Operation, Traced, TracedArray

MAX_SEGMENTS = 64
_STEPS = {name for name, op in OPERATORS.items() if op.step}
_STEPS |= {"angle", "around", "divmod", "fix", "frexp", "modf", "round", "round()", "unique", "unwrap"}


class RealTape(Tape):
    """A tracer is either pending, and only a node, or real: it has a value, and a register in the script."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.gave_up = ""
        """Why the rest of this call, and others like it, run in NumPy."""
        self.left_to_numpy: list[str] = []
        self.largest = 0
        """The most elements in any value that was computed."""
        self.inputs: dict[str, Any] = {}
        """The real value behind each input node."""
        self._holders: weakref.WeakValueDictionary[str, Traced] = weakref.WeakValueDictionary()
        self._pending: list[weakref.ref[Traced]] = []
        self._made: list[weakref.ref[Traced]] = []
        self._callers_arrays: list[Any] = []
        self._copies: dict[int, Traced] = {}
        self._views: dict[str, Traced] = {}
        self._segment_count = 0

    def tracer(self, value: Node | Weak, from_array: bool = True) -> Traced:
        traced = super().tracer(value, from_array)
        self.largest = max(self.largest, shapes.nominal_size(self.value_of(traced).shape))
        self._pending.append(weakref.ref(traced))
        self._made.append(weakref.ref(traced))
        return traced

    def argument(self, register: str, value: Any, from_array: bool = True) -> Traced:
        """A tracer for an array or number that the caller holds."""
        self.script.expect(register, value)
        if isinstance(value, np.ndarray):
            self._callers_arrays.append(value)
        return self._real(register, value, from_array and isinstance(value, np.ndarray))

    def _real(self, register: str, value: Any, from_array: bool, traced: Traced | None = None) -> Traced:
        is_number = type(value) in (int, float, complex)
        if traced is None:
            traced = (Traced if is_number else TracedArray)(self, None, from_array)
            self._made.append(weakref.ref(traced))
        traced.register, traced.actual, traced.origin = register, value, None
        try:
            node = variable(register, checked_dtype(np.result_type(value)), np.shape(value))
        except AlgsimpError:
            return traced
        if type(value) is not int or node.dtype.kind == "i":
            traced.lowered = Weak(node) if is_number else node
            self.inputs[register], self._holders[register] = value, traced
        return traced

    def value_of(self, leaf: Any) -> Any:
        if type(leaf) is np.ndarray:
            leaf = self._captured(leaf)
        if isinstance(leaf, Traced) and leaf.lowered is None:
            raise AlgsimpError("only real numbers are simplified")
        return super().value_of(leaf)

    def _captured(self, array: Any) -> Traced:
        """A copy, since the function may change the array before the kernel reads it."""
        known = self._copies.get(id(array))
        if known is None or known.actual.dtype != array.dtype or not _same_bits(known.actual, array):
            copy = array.copy("K")
            known = self._copies[id(array)] = self._real(self.script.constant(copy), copy, False)
        return known

    def unsupported(
        self, action: Operation, args: Sequence[Any], keywords: Mapping[str, Any], error: AlgsimpError
    ) -> Any:
        self.settle()
        self.left_to_numpy.append(action.name)
        return self._call(action, args, keywords)

    def settle(self) -> None:
        """Gives every live tracer its real value, since NumPy may now change any array."""
        live = [x for reference in self._pending if (x := reference()) is not None and not x.register]
        self._pending.clear()
        self._views.clear()
        if computed := [traced for traced in live if traced.origin is None]:
            nodes = [self.value_of(traced) for traced in computed]
            values = interpret(Program({}, tuple(nodes)), self.inputs)
            for traced, value in zip(computed, values, strict=True):
                self._real(self.script.register(), value.copy("K") if value.ndim else value[()], True, traced)
            registers = [traced.register for traced in computed]
            self.script.steps.append(Segment(dict(zip(registers, nodes, strict=True))))
            self._segment_count += 1
            self.inputs = {
                name: x for name, x in self.inputs.items() if name in self._holders or not np.ndim(x)
            }
        for traced in sorted(live, key=lambda x: x.origin is not None):
            if traced.origin is not None:
                action, args, keywords = traced.origin
                value = on_actuals(action.function, args, keywords)
                self._real(self._write(action, args, keywords), value, True, traced)
            self.script.expect(traced.register, traced.actual, is_implied=True)
        if self._segment_count > MAX_SEGMENTS:
            self.give_up(f"it returns to NumPy more than {MAX_SEGMENTS} times")

    def has_leaked(self) -> bool:
        """Whether a tracer is still held, once the call and its results have been let go."""
        self._copies.clear()
        self._views.clear()
        return any(reference() is not None for reference in self._made)

    def give_up(self, reason: str) -> None:
        self.gave_up = self.gave_up or reason
        if self._pending:
            self.settle()

    def _run(self, action: Operation, args: Any, keywords: Any) -> Any:
        try:
            return on_actuals(action.function, args, keywords)
        except Exception:
            self.give_up(f"it handles an exception from {action.name}")
            raise

    def _write(self, action: Operation, args: Any, keywords: Any, **traits: Any) -> str:
        script, target = self.script, self.script.register()
        listed = [script.expression(x) for x in args]
        listed += [f"{name}={script.expression(x)}" for name, x in keywords.items()]
        reads = [x.register for x in trees.leaves((args, keywords)) if isinstance(x, Traced)]
        text = action.spelling.format(*listed) or f"{script.constant(action.function)}({', '.join(listed)})"
        script.steps.append(Line(f"{target} = {text}", reads, [target], **traits))
        return target

    def _view(self, action: Operation, args: Any, keywords: Any) -> Traced:
        """A view of a real array costs NumPy almost nothing, and is one more input to the kernel."""
        key = repr(trees.map_leaves(lambda x: x.register if isinstance(x, Traced) else x, args))
        if action.name == "getitem" and key in self._views:
            return self._views[key]
        value, register = self._run(action, args, keywords), self._write(action, args, keywords)
        self.script.expect(register, value, is_implied=True)
        view = self._real(register, value, args[0].from_array)
        if action.name == "getitem":  # a reshape may be a copy, which must not be shared
            self._views[key] = view
        return view

    def _call(self, action: Operation, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        operands = trees.leaves((args, keywords))
        sources = [x for x in operands if isinstance(x, Traced)]
        if not all(isinstance(x, Traced) or is_plain(x) or is_inert(x) for x in operands):
            self.give_up(f"it passes {action.name} an object that is not a plain array")
        result = self._run(action, args, keywords)
        results = trees.leaves(result)
        arrays = [x for x in operands if isinstance(x, np.ndarray)]
        returned = set() if action.name in MAY_RETURN_OPERAND else set(map(id, results))
        changed = [x for x in arrays if id(actual(x)) in returned]
        changed += arrays[:1] if result is None else []
        if _overlap(arrays, results + changed):
            self.give_up(f"{action.name} writes to an array that is not traced, or returns a view of one")
        if not all(is_plain(x) or type(x) is complex or x is None for x in results):
            self.give_up(f"{action.name} returns an object that is not a plain array")
        if self.gave_up:
            return result
        if _overlap(changed := list(map(actual, changed)), self._callers_arrays):
            self.script.point_of_no_return = self.script.point_of_no_return or len(self.script.steps)
        kinds = {np.result_type(x).kind for x in results + changed if x is not None}
        is_step = action.name in _STEPS or not kinds <= {"f", "c"}
        register = self._write(action, args, keywords, is_step=is_step, mutates=bool(changed))
        from_array = any(x.from_array for x in sources)
        if action.is_operator and action.name != "power" and not arrays and type(result) in (int, float):
            return self._real(register, result, from_array)  # its type follows from the operands'
        return self._adopt(register, result, from_array, sources)

    def _adopt(self, register: str, value: Any, from_array: bool, sources: list[Traced]) -> Any:
        """Tracers for what NumPy returned, and checks that it returns the like again."""
        for source in sources:
            if value is source.actual and isinstance(value, np.ndarray):
                text = f"if {register} is not {source.register}: break"
                self.script.steps.append(Line(text, [register, source.register]))
                return source
        if value is None:
            return None
        if self.script.point_of_no_return is not None:
            self.give_up("it calls on NumPy after it has updated an argument in place")
            return value
        if type(value) is bool:
            self.script.require(f"{register} is {value}", [register])
            return value
        if (items := trees.children(value)) is None:
            self.script.expect(register, value)
            return self._real(register, value, from_array)
        pairs = zip(self.script.unpack(register, value), items, strict=True)
        return trees.rebuild(value, *[self._adopt(name, item, from_array, sources) for name, item in pairs])

    def _require(self, condition: str, traced: Traced) -> None:
        if self.script.point_of_no_return is not None:
            self.give_up("it depends on a number's value after it has updated an argument in place")
        self.script.require(condition, [traced.register])

    def convert(self, traced: Traced, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        if function is bool and traced.from_array and not self.gave_up:
            raise AlgsimpError(BRANCHING)
        if not traced.register:
            self.settle()
        if not self.gave_up:
            self._rely_on_value(traced, function)
        return function(traced.actual, *args, **keywords)

    def _rely_on_value(self, traced: Traced, function: Callable[..., Any]) -> None:
        if function is bool:
            self._require(f"{'' if traced.actual else 'not '}{traced.register}", traced)
        elif traced.from_array or isinstance(traced.actual, np.ndarray):
            self.give_up(f"it passes an array to {function.__name__}(), or to code that is not traced")
        else:
            # Unlike ==, repr tells -0.0 from 0.0 and finds NaN again.
            shown, seen = map(self.script.constant, (repr, repr(traced.actual)))
            self._require(f"{shown}({traced.register}) == {seen}", traced)

    show = convert


def actual(leaf: Any) -> Any:
    return leaf.actual if isinstance(leaf, Traced) else leaf


def on_actuals(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    args, keywords = trees.map_leaves(actual, (tuple(args), dict(keywords)))
    return function(*args, **keywords)


def _overlap(some: list[Any], others: list[Any]) -> bool:
    """Whether real arrays of the two lists may share memory."""
    some, others = ([x for x in arrays if issubclass(type(x), np.ndarray)] for arrays in (some, others))
    return any(np.may_share_memory(x, y) for x in some for y in others)


def _same_bits(first: Any, second: Any) -> bool:
    return bool(first.shape == second.shape and first.tobytes() == second.tobytes())
