"""The handler that tries to prove a call a formula, by tracing it with no data and allowing no effect.

This is the other half of the whitelist: the function may do arithmetic on its stand-ins, and call functions
that do the same or are NumPy's pure ones. Anything else ends the attempt before it happens, so an attempt
leaves no mark.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NoReturn, TypeVar, cast

import numpy as np

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.interpret import interpret
from algsimp.ir.node import Node
from algsimp.ir.operators import OPERATORS
from algsimp.ir.program import Program
from algsimp.kernel.runtime.errstate import errors_are_trapped
from algsimp.lazy.float_errors import warnings_may_raise
from algsimp.lazy.formula.outside import Numeric, Outside, Scope
from algsimp.lazy.formula.scalars import Scalars
from algsimp.lazy.formula.script import Script
from algsimp.lazy.plans import smallest_recorded
from algsimp.options import Options
from algsimp.read.trace import kinds, operations, trees
from algsimp.read.trace.arrays import LazyArray, lazy_among
from algsimp.read.trace.handler import Environment, Handler, Record, Transparent
from algsimp.read.trace.hooks.callees import new_tape
from algsimp.read.trace.operations import GETITEM, Args, Function, Keywords, Operation
from algsimp.read.trace.terms import Term

T = TypeVar("T")

_LONGEST_LOOP = 256
"""The most operations that a loop may unroll to. A longer one is better served by one compiled body."""
_MOST_REPEATS, _MOST_CALLS = 2000, 1000
"""The most loop passes and calls in one attempt. With more it would take far longer than the call."""
_MOST_SCALAR_CALLS = 100
"""The most calls while all the arithmetic has been on scalars, which a kernel does little quicker."""
_ELEMENT_SHARE = 0.9
"""A loop counts as one over elements if this share of the operations gave scalars."""
_MOST_ASSUMPTIONS, _MOST_TESTING_PASSES = 12, 2
"""The most branches on the data, and the most passes of one loop that may branch on it.

This is enough to check a few inputs, while a loop that tests for convergence is not unrolled.
"""
_COMPARISONS = [operations.BINARY[symbol] for symbol in ("<", "<=", ">", ">=", "==", "!=")]
_MOST_ROWS = 256
"""The longest lazy array whose rows a loop may take one by one."""
_SCRIPT_VIEWS = {"flip": 1 << 14, "getitem": 1 << 14}
_SCRIPT_VIEWS |= dict.fromkeys(("T", "mT", "moveaxis", "swapaxes", "transpose"), 1 << 8)
"""Below this many elements, each view is quicker taken by the script than by the program.

Tensor algebra must see that a transpose is of the same matrix, so only the smallest is taken by the script.
"""
_LARGEST_CONSTANT = 16
"""A larger array that the function builds, such as a grid, is an input of the program."""
_ANY_EXTENTS = frozenset((
    *[op.name for op in OPERATORS.values() if op.kind in ("elementwise", "reduction")], "T", "all", "amax",
    "amin", "any", "asanyarray", "asarray", "atleast_1d", "dot", "float", "matmul", "ndim", "round", "sinc",
    "std", "var",
))  # fmt: skip
"""Besides the elementwise ones, the operations that lower to the same nodes whatever the extents are."""


class NotAFormula(BaseException):
    """Ends an attempt. It passes through the function's own `except Exception`."""


@dataclass
class _Loop:
    start: int
    """How many operations had been recorded after its first pass."""
    assumptions: int
    testing_passes: int = 0
    """How many of its passes tested the data."""


class Attempt(Handler):
    """Traces one call on stand-ins, and adds to a script the checks under which later calls do the same."""

    stands_in = True

    def __init__(
        self,
        function: Function,
        script: Script,
        options: Options,
        numbers: dict[str, object],
        largest: int,
        specializes: bool,
    ) -> None:
        """Starts an attempt that writes its checks to `script`.

        With `specializes`, the script requires exponents and the operands of slow scalar calls to keep their
        present values.
        """
        super().__init__(function)
        self.script, self.options = script, options
        self.smallest_created = smallest_recorded(largest)
        self.tape = new_tape(self)
        self.outside = Outside(script, self.tape, numbers, self.stop)
        self.failure = ""
        self.is_element_loop = False
        self.exact_shapes = 0
        """The inputs whose exact extents the trace relied on, one bit each."""
        self.mixes_layouts = False
        """Whether NumPy's result may not follow the inputs' memory order, as a kernel's does."""
        self.calls_jitted = False
        """Whether it calls another jitted function."""
        self.is_on_error_path = False
        """It ended on the way to an exception, which other arguments may not raise."""
        self.assumptions: list[tuple[Term, bool]] = []
        """Each test of the data that it branched on, with the outcome."""
        self.fallible: list[Node] = []
        """Results whose computation may raise, and so must not be dropped."""
        self.reductions: list[Term] = []
        """The results of reductions, which NumPy may refuse for an empty array."""
        self.joins: dict[Term, tuple[Args, Keywords]] = {}
        """The calls of `np.array` on scalars."""
        self._scalars, self._largest = Scalars(self.outside, specializes), largest
        self._recorded = self._on_elements = self._repeats = self._calls = 0
        self._loops: dict[object, _Loop] = {}
        self._created: dict[int, object] = {}
        self._views: dict[str, LazyArray] = {}
        self._constants: dict[Hashable, Term] = {}

    def stop(self, reason: str) -> NoReturn:
        """Ends the attempt."""
        self.failure = self.failure or reason
        raise NotAFormula

    # What is never part of a formula

    def expose(self, values: Args, reason: object) -> Args:
        self.is_on_error_path |= isinstance(reason, type) and issubclass(reason, Exception)
        self.stop(f"it uses {describe(reason)}")

    def stores_attribute(self, owner: object, name: str) -> None:
        if id(owner) not in self._created:
            self.stop(f"it assigns to {name}")

    def reports(self) -> None:
        self.is_on_error_path = True
        self.stop("it formats a value or raises an exception")

    def catches_exceptions(self) -> None:
        if warnings_may_raise():
            self.stop("it may catch a floating-point warning")
        self.script.require(f"not {self.script.constant(warnings_may_raise)}()")

    def enters(self, loop: object) -> None:
        self._loops.pop(loop, None)

    def repeats(self, loop: object) -> bool:
        self._repeats += 1
        state = self._loops.setdefault(loop, _Loop(self._recorded, len(self.assumptions)))
        state.testing_passes += len(self.assumptions) > state.assumptions
        state.assumptions = len(self.assumptions)
        if state.testing_passes > _MOST_TESTING_PASSES:
            self.stop("its data decides how long it loops")
        if self._recorded - state.start > _LONGEST_LOOP or self._repeats > _MOST_REPEATS:
            self.is_element_loop = self._on_elements >= _ELEMENT_SHARE * self._recorded > 0
            self.stop("it loops over elements" if self.is_element_loop else "it has a long loop")
        return False

    def unrolls(self, length: int) -> bool:
        return length <= _MOST_ROWS

    # Functions and objects

    def follows(self, function: types.FunctionType, args: Args) -> bool:
        self._calls += 1
        if self._calls > (_MOST_SCALAR_CALLS if self._on_elements == self._recorded > 0 else _MOST_CALLS):
            self.stop("it makes too many calls")
        if type(function.__globals__) is Scope:
            return True
        return self.outside.register_of(function) is not None and super().follows(function, args)

    def inlines(self, wrapper: Transparent) -> bool:
        self.calls_jitted = True
        return getattr(wrapper, "_options", None) == self.options

    def environment(self, function: types.FunctionType, writes_cells: bool) -> Environment:
        if self.outside.register_of(function) is None:  # made during the call, or one of the tape's own
            return super().environment(function, writes_cells)
        return self.outside.environment(function)

    def create(self, kind: type, args: Args) -> object | None:
        if self.outside.register_of(kind) is None:
            return None
        for name in ("__new__", "__init__"):
            self.script.require(
                f"{self.script.constant(kind)}.{name} is {self.script.constant(getattr(kind, name))}"
            )
        instance: object = object.__new__(kind)
        return self._created.setdefault(id(instance), instance)

    def _own_attribute(self, instance: object, name: str) -> object:
        """An attribute of an object that the function made."""
        member = kinds.class_attribute(type(instance), name)
        if name in getattr(instance, "__dict__", ()) or type(member) is types.MemberDescriptorType:
            return getattr(instance, name)
        if member is None or hasattr(type(member), "__set__"):
            self.stop(f"it reads the attribute {name}")
        value = self.attribute(type(instance), name)
        return (
            types.MethodType(value, instance)
            if isinstance(member, types.FunctionType | Transparent) and callable(value)
            else value
        )

    def attribute(self, owner: object, name: str) -> object:
        if id(owner) in self._created:
            return self._own_attribute(owner, name)
        register = self.outside.register_of(owner)
        is_fixed = kinds.is_data(owner) or type(owner) is np.ufunc or trees.is_named_tuple(type(owner))
        if (is_fixed or (register is None and owner is np)) and (
            not name.startswith("_") or name == "__name__"
        ):
            return getattr(owner, name)
        if register is None or not name.isidentifier():
            self.stop(f"it reads the attribute {name}")
        if type(owner) is types.ModuleType and name in vars(owner):
            return self.outside.admit(self.script.member(owner, name), vars(owner)[name])
        if not hasattr(owner, name):
            self.script.require(f"not {self.script.constant(hasattr)}({register}, {name!r})")
        return self.outside.admit(f"{register}.{name}", getattr(owner, name))

    def module(self, name: str) -> types.ModuleType:
        return self.outside.admit(f"{self.script.constant(sys.modules)}[{name!r}]", sys.modules[name])

    def cached_call(self, function: Function) -> Function | None:
        """Wraps a `functools.cache` function so that the script repeats the call and checks its result.

        The cache makes that quick and harmless.
        """

        def call(*args: object) -> object:
            if not all(type(x) in kinds.ATOMS or isinstance(x, type | types.ModuleType) for x in args):
                self.stop(f"it uses {describe(function)}")
            text = f"{self.script.constant(function)}({', '.join(map(self.script.constant, args))})"
            return self.outside.admit(text, function(*args))

        return call if vars(function)["cache_parameters"]()["maxsize"] != 0 else None

    def class_member(self, kind: type, name: str, member: Function) -> Function:
        return self.outside.admit(f"{self.script.constant(kind)}.{name}", member)

    def overrides(self, kind: type, name: str) -> bool:
        test = f"{self.script.constant(kinds.is_written_in_python)}({self.script.constant(kind)}, {name!r})"
        self.script.require(f"not {test}")
        return super().overrides(kind, name)

    def type_test(self, test: Function) -> Function:
        """Has the script repeat a test of an object from outside, whose class or attributes may change."""

        def checked(*args: object, **keywords: object) -> object:
            result, constant = test(*args, **keywords), self.script.constant
            register = self.outside.register_of(args[0]) if args and not keywords else None
            if register and type(result) is bool and type(args[0]).__module__ not in ("builtins", "numpy"):
                given = ", ".join([register, *map(constant, args[1:])])
                self.script.require(f"{constant(test)}({given}) is {result}")
            return result

        return checked

    def is_same(self, left: object, right: object) -> bool:
        if left is right:
            return True
        are_numbers = [id(x) in self.outside.known or type(x) in (int, float) for x in (left, right)]
        if all(are_numbers) and LazyArray in (type(left), type(right)):
            self.stop("it asks whether two arguments are one object")
        one, other = map(self.outside.register_of, (left, right))
        if one and other:
            self.script.require(f"{one} is not {other}")
        return False

    # Arithmetic

    def operand(self, value: object, operation: Operation) -> object:
        if type(value) is not np.ndarray or value.size <= _LARGEST_CONSTANT:
            return value
        key = value.shape, value.strides, value.dtype, value.tobytes()
        if key not in self._constants:
            copy = value.copy("K")
            self._constants[key] = self.outside.input(self.script.constant(copy), copy).term
        return self._constants[key]

    def run(
        self, operation: Operation, args: Args, keywords: Keywords, refusal: AlgsimpError | None
    ) -> object:
        if not operation.is_pure or errors_are_trapped():
            self.stop(f"it uses {operation.name}")
        if refusal is not None:
            if not all(map(self._scalars.is_known, _lazy_arrays(args, keywords))):
                self.stop(f"it leaves {operation.name} to NumPy: {refusal}")
            args, keywords = trees.map_arguments(self._scalars.fixed, args, keywords)
        result = operation.function(*args, **keywords)
        if type(result) is str and not operation.is_python:  # it may follow NumPy's print options
            self.stop(f"it uses {operation.name}")
        return result

    def convert(self, array: LazyArray, function: Callable[..., T]) -> T:
        is_test = cast(object, function) is bool
        if self._scalars.is_known(array):
            return function(self._scalars.truth(array) if is_test else self._scalars.fixed(array))
        if not is_test or array.term.node.shape or array.mask is not None:
            self.stop("it needs an array's values")
        return function(self._assume(array.term))

    def _assume(self, condition: Term) -> bool:
        """The outcome of a test of the data. The program computes it too, and the script checks it."""
        if len(self.assumptions) >= _MOST_ASSUMPTIONS:
            self.stop("it branches on its data again and again")
        values = {node.name: np.asarray(known.value) for node, known in self.outside.inputs.items()}
        outcome = bool(interpret(Program({}, (condition.node,)), values)[0])
        self.assumptions.append((condition, outcome))
        return outcome

    def record(self, record: Record, operation: Operation, args: Args, keywords: Keywords) -> object:
        if errors_are_trapped():
            self.stop("it traps floating-point errors")
        result = self._scalars.compute(record, operation, args, keywords)
        if result is NotImplemented:
            result = self._view_in_script(operation, args, keywords)
        if result is NotImplemented:
            args, keywords = self._scalars.with_fixed_integers(operation, args, keywords)
            result = self._in_program(record, operation, args, keywords)
        self._recorded += 1
        self._on_elements += type(result) is not LazyArray or not result.term.node.shape
        return result

    def _in_program(self, record: Record, operation: Operation, args: Args, keywords: Keywords) -> object:
        """Records an operation as part of the program, and notes what the script must check for it."""
        operands = _lazy_arrays(args, keywords)
        if operation in _COMPARISONS and all(map(_is_python_number, args)):  # Python would give a bool
            return self._assume(self.tape.term(operation, args, keywords))
        result = record(operation, args, keywords)
        is_elementwise = operation.is_elementwise or operation in operations.UPDATES
        if not (is_elementwise or operation.name in _ANY_EXTENTS or _adds_axes(operation, args)):
            for array in operands:
                self.exact_shapes |= array.term.inputs
        if type(result) is not LazyArray:
            self.mixes_layouts |= result is None  # an assignment keeps its target's layout
            return result
        if len(shape := result.term.node.shape) > 1:
            is_new = operation.is_elementwise and not any(result is x for x in operands)
            self.mixes_layouts |= not (is_new and any(x.term.node.shape == shape for x in operands))
        if result.term.node.operator.kind == "reduction":
            self.reductions.append(result.term)
        if operation.may_fail:
            self.fallible.append(result.term.node)
        if operation.function is np.array and all(x.term.kind is not np.ndarray for x in operands):
            self.joins[result.term] = args, keywords
        return result

    def _view_in_script(self, operation: Operation, args: Args, keywords: Keywords) -> object:
        """A view of a small input becomes one more input. NotImplemented for any other operation."""
        if not (self._largest < _SCRIPT_VIEWS.get(operation.name, 0) and id(args[0]) in self.outside.known):
            return NotImplemented
        others = trees.arguments(args[1:], keywords)
        known = [x for x in lazy_among(others) if id(x) in self.outside.known]
        indices = [x for x in known if operation is GETITEM and x.term.kind is int]
        is_basic = sum(type(x) is int or x is None or x is ... for x in others) + len(indices) == len(others)
        if _adds_axes(operation, args) or not is_basic:
            return NotImplemented
        named = trees.map_arguments(lambda x: f"#{id(x)}" if type(x) is LazyArray else x, args, keywords)
        key = repr((operation.name, named))
        if key not in self._views:
            value = cast(Numeric, self._scalars.on_values(operation, args, keywords))
            register = self.script.bind(*self._scalars.source(operation, args, keywords))
            self._views[key] = self.outside.input(register, value, is_checked=True)
        return self._views[key]


def describe(reason: object) -> str:
    """A callee's name for a message. A string is returned as it is."""
    if isinstance(reason, str):
        return reason
    return getattr(reason, "__qualname__", None) or f"a {type(reason).__name__}"


def _is_python_number(value: object) -> bool:
    """Whether it is a float, a count of elements, or an integer that a float holds exactly."""
    is_count = type(value) is LazyArray and value.term.is_count
    return is_count or value.__class__ is float or (type(value) is int and float(value) == value)


def _lazy_arrays(args: Args, keywords: Keywords) -> list[LazyArray]:
    return lazy_among(trees.arguments(args, keywords))


def _adds_axes(operation: Operation, args: Args) -> bool:
    """Whether it is indexing that keeps every element."""
    return operation is GETITEM and all(leaf is None or leaf is ... for leaf in trees.leaves(args[1]))
