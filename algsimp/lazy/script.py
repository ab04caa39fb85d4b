"""A recorded call as straight-line Python: checks, calls into NumPy, and fused segments between them.

The script is a function with the traced one's signature. Where a check fails, it hands the call to `miss`.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from algsimp.analysis.steps import pinned
from algsimp.calls.compiled import Compiled, compiled, with_named_extents
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node, make, substitute, variable, walk
from algsimp.ir.program import Program, Spec
from algsimp.options import Options
from algsimp.read.trace import trees
from algsimp.read.trace.tracers import Traced


@dataclass
class Line:
    text: str
    reads: Iterable[str] = ()
    writes: Iterable[str] = ()
    is_step: bool = False
    """It may jump on the last bit of what it reads."""
    mutates: bool = False
    is_optional: bool = False
    """It can go if nothing reads what it writes."""
    frees: Iterable[str] = ()
    """The registers that it is the last to read."""


@dataclass
class Expectation:
    """A register must hold the kind of value that it held when it was recorded."""

    register: str
    kind: type
    dtype: Any
    shape: tuple[int, ...]
    is_implied: bool
    """Earlier checks settle all but its extents."""


@dataclass
class Segment:
    writes: dict[str, Node]
    reads: list[str] = field(default_factory=list)
    frees: Iterable[str] = ()
    compiled: Compiled | None = None


class Script:
    def __init__(self, signature: inspect.Signature, options: Options) -> None:
        self.signature, self.options = signature, options
        self.prefix = "_"
        while any(name.startswith(self.prefix) for name in signature.parameters):
            self.prefix += "_"
        self.namespace: dict[str, Any] = {}
        self.steps: list[Line | Expectation | Segment] = []
        self.exact_shapes: set[str] = set()
        """The registers whose very extents the recording relied on."""
        self.point_of_no_return: int | None = None
        """The first step that changes the caller's arrays. Nothing after it may miss."""
        self._counter = itertools.count()
        self._bare = [x.replace(annotation=x.empty, default=x.empty) for x in signature.parameters.values()]
        self._passed = ", ".join(
            f"{x.name}={x.name}" if x.kind == x.KEYWORD_ONLY else str(x) for x in self._bare
        )

    def register(self) -> str:
        return f"{self.prefix}{next(self._counter)}"

    def constant(self, value: Any) -> str:
        self.namespace[name := self.register()] = value
        return name

    def expression(self, tree: Any) -> str:
        """Source that builds `tree` anew, with each tracer's real value and a copy of each other array."""
        if isinstance(tree, Traced):
            return tree.register
        if type(tree) is slice and not any(isinstance(x, Traced) for x in trees.leaves(tree)):
            return self.constant(tree)
        if (items := trees.children(tree)) is None:
            return self.constant(tree.copy("K") if isinstance(tree, np.ndarray) else tree)
        listed = "".join(f"{self.expression(item)}, " for item in items)
        if type(tree) in (tuple, list):
            return f"({listed})" if type(tree) is tuple else f"[{listed}]"
        outline = trees.rebuild(tree, *[None for _ in items])
        return f"{self.constant(trees.rebuild)}({self.constant(outline)}, {listed})"

    def require(self, condition: str, reads: Iterable[str] = ()) -> None:
        self.steps.append(Line(f"if not ({condition}): break", reads, is_step=True))

    def require_type(self, register: str, kind: type) -> None:
        self.require(self._has_type(register, kind))

    def _has_type(self, register: str, kind: type) -> str:
        return f"{self.prefix}type({register}) is {self.constant(kind)}"

    def expect(self, register: str, value: Any, is_implied: bool = False) -> None:
        dtype = getattr(value, "dtype", None)
        self.steps.append(Expectation(register, type(value), dtype, np.shape(value), is_implied))

    def unpack(self, register: str, container: Any) -> list[str]:
        """Registers for the items of a container, whose form is checked."""
        is_dict, items = type(container) is dict, list(trees.children(container) or ())
        self.require_type(register, type(container))
        if is_dict:
            self.require(f"[*{register}] == {self.constant(list(container))}")
        elif type(container) is not slice:
            self.require(f"{register}.__len__() == {len(items)}")
        names = [self.register() for _ in items]
        source = (
            register if type(container) in (tuple, list) else f"{self.constant(trees.children)}({register})"
        )
        self.steps.append(Line(f"[{', '.join(names)}] = {source}", [register], names))
        return names

    def call_through(self, function: Callable[..., Any], after: int, any_size: bool) -> None:
        """Keeps the first steps, and then leaves the whole call to `function`."""
        self.steps[after:] = [Line(f"return {self.constant(function)}({self._passed})")]
        self.exact_shapes = {x.register for x in self.steps if isinstance(x, Expectation) and not any_size}
        self.point_of_no_return = after

    @property
    def _must_not_miss(self) -> bool:
        """Whether there are steps between the point of no return and the `return`."""
        return self.point_of_no_return is not None and self.point_of_no_return < len(self.steps) - 1

    def link(self) -> list[Segment]:
        """Gives each segment its program, now that it is known which outputs are read, and by what."""
        live: set[str] = set()
        exact: set[str] = set()
        temporaries = {
            name for step in self.steps if not isinstance(step, Expectation) for name in step.writes
        }
        for step in reversed(self.steps):
            if isinstance(step, Line):
                if step.is_optional and live.isdisjoint(step.writes):
                    step.text, step.reads = "", ()
                if step.is_step or not exact.isdisjoint(step.writes) or (step.mutates and exact):
                    exact.update(step.reads)
            elif isinstance(step, Segment):
                step.writes = {
                    name: x for name, x in step.writes.items() if name in live or name in self.exact_shapes
                }
                roots = [make("keep", (x,)) if name in exact else x for name, x in step.writes.items()]
                order = walk(roots)
                inputs = sorted((x for x in order if x.op == "input"), key=self._place)
                step.reads = [node.name for node in inputs]
                step.compiled = self.compiled(inputs, roots) if roots else None
                exact.update(node.name for node in pinned(order) if node.op == "input")
            else:
                continue
            step.frees = sorted(temporaries.intersection(step.reads) - live)
            live.update(step.reads)
        return [step for step in self.steps if isinstance(step, Segment) and step.compiled]

    def _place(self, node: Node) -> tuple[int, str]:
        return len(node.name), node.name

    def compiled(self, inputs: list[Node], roots: list[Node]) -> Compiled:
        """Registers are renamed by position, so that a loop's segments share one program."""
        spare = (name for k in itertools.count() if (name := f"v{k}") not in self.signature.parameters)
        renamed = {
            x: variable(next(spare), x.dtype, x.shape) for x in inputs if x.name.startswith(self.prefix)
        }
        specs = {renamed.get(x, x).name: Spec(x.shape, x.dtype) for x in inputs}
        program = Program(specs, substitute(roots, renamed) if renamed else tuple(roots))
        return compiled(with_named_extents(program), self.options)

    def function(self) -> Callable[..., Any]:
        """Call `link` first."""
        p, cut = self.prefix, self.point_of_no_return
        first_reader = {
            name: x for x in self.steps[::-1] if not isinstance(x, Expectation) for name in x.reads
        }
        checked_by_segments = {name for name, step in first_reader.items() if isinstance(step, Segment)}
        safe, rest = (
            [line for step in steps for line in self._lines(step, checked_by_segments)]
            for steps in (self.steps[:cut], [] if cut is None else self.steps[cut:])
        )
        source = [
            f"def replay{inspect.Signature(self._bare)}:",
            " while True:",
            "  try:",
            *[f"   {line}" for line in safe or ["pass"]],
            f"  except {p}caught: break",
            *[f"  {line.replace(': break', f': raise {p}stuck')}" for line in rest],
            f" return {p}miss({self._passed})",
        ]
        self.namespace |= {f"{p}type": type, f"{p}declined": NotImplemented, f"{p}caught": ()}
        self.namespace[f"{p}stuck"] = AlgsimpError(
            "a number became huge or complex after an argument was updated"
        )
        exec(compile("\n".join(source), "<algsimp.jit>", "exec"), self.namespace)
        function: Callable[..., Any] = self.namespace.pop("replay")
        defaults = [x for x in self.signature.parameters.values() if x.default is not x.empty]
        function.__defaults__ = tuple(x.default for x in defaults if x.kind != x.KEYWORD_ONLY)
        function.__kwdefaults__ = {x.name: x.default for x in defaults if x.kind == x.KEYWORD_ONLY}
        return function

    def set_miss(self, miss: Callable[..., Any], caught: Any = Exception) -> None:
        """An exception is a miss too, since the function itself may handle it."""
        self.namespace |= {f"{self.prefix}miss": miss, f"{self.prefix}caught": caught}

    def _lines(self, step: Line | Expectation | Segment, checked: set[str]) -> list[str]:
        if isinstance(step, Expectation):
            return self._expectation(step, checked)
        frees = [f"del {name}" for name in step.frees]
        if isinstance(step, Line):
            return [step.text, *frees]
        if step.compiled is None:
            return []
        program, out, declined = self.constant(step.compiled), f"{self.prefix}out", f"{self.prefix}declined"
        arguments = ", ".join(step.reads)
        return [
            f"{out} = {program}.fast({arguments})",
            f"if {out} is {declined} and ({out} := {program}({arguments})) is {declined}: break",
            f"{', '.join(step.writes)} = {out}",
            *frees,
        ]

    def _expectation(self, step: Expectation, checked: set[str]) -> list[str]:
        name = step.register
        is_exact = name in self.exact_shapes or self._must_not_miss
        if (
            name not in self.exact_shapes
            if step.is_implied
            else step.shape and name in checked and not is_exact
        ):
            return []
        tests = [self._has_type(name, step.kind)]
        if issubclass(step.kind, np.ndarray):
            tests.append(f"{name}.dtype == {self.constant(step.dtype)}")
            tests.append(f"{name}.shape == {step.shape}" if is_exact else f"{name}.ndim == {len(step.shape)}")
        return [f"if not ({' and '.join(tests)}): break"]
