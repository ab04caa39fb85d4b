"""A program: declared inputs, and the nodes that it returns."""

from __future__ import annotations

import copyreg
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from algsimp.ir import shapes
from algsimp.ir.defined import DefinedOperator
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import DType, Node, checked_dtype, constant, make, variable, walk
from algsimp.ir.shapes import Dim, Shape
from algsimp.pickling import Reduced, reduced, reduced_record


@dataclass(frozen=True, init=False)
class Spec:
    """An input's shape and dtype, and optionally the closed range of its values.

    An extent may be a name, as in `("N", 3)`. A shape of None is the unknown one that undeclared
    inputs share.
    """

    shape: Shape
    dtype: DType
    range: tuple[float, float] | None

    def __init__(
        self,
        shape: Iterable[Dim] | Dim | None = None,
        dtype: DTypeLike = "float64",
        range: tuple[float | None, float | None] | None = None,
    ) -> None:
        object.__setattr__(self, "shape", _checked_shape(shape))
        object.__setattr__(self, "dtype", checked_dtype(dtype))
        object.__setattr__(self, "range", None if range is None else _checked_range(range))
        if range is not None and self.dtype.kind == "c":
            raise AlgsimpError("complex numbers have no order, so they cannot be given a range")
        if self.range and self.dtype.kind != "f" and not _holds_an_integer(*self.range):
            raise AlgsimpError(f"the range {range!r} holds no value of {self.dtype}")

    __reduce__ = reduced_record

    def __str__(self) -> str:
        bounds = f" in [{self.range[0]:g}, {self.range[1]:g}]" if self.range else ""
        return f"{self.dtype}{shapes.describe(self.shape)}{bounds}"


def _checked_shape(shape: Iterable[Dim] | Dim | None) -> Shape:
    if shape is None:
        return shapes.UNKNOWN
    try:
        given = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else (shape,)
        dims = tuple(dim if isinstance(dim, str) else operator.index(dim) for dim in given)
    except TypeError:
        raise AlgsimpError(f"{shape!r} is not a shape: its extents must be integers or names") from None
    if any(isinstance(dim, int) and dim < 0 for dim in dims):
        raise AlgsimpError(f"the shape {shape!r} has a negative extent; name an unknown one, as in ('N', 3)")
    shapes.check_size(dims)
    return dims


def _checked_range(bounds: tuple[float | None, float | None]) -> tuple[float, float]:
    try:
        low, high = bounds
        low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    except (TypeError, ValueError, OverflowError):
        raise AlgsimpError(f"the range {bounds!r} is not a pair of numbers") from None
    if not low <= high:
        raise AlgsimpError(f"the range {bounds!r} is empty")
    return low, high


def _holds_an_integer(low: float, high: float) -> bool:
    return high - low >= 1 or (math.isfinite(low) and math.ceil(low) <= high)


@dataclass(frozen=True, eq=False)
class Program:
    """Declared inputs, and the nodes that are computed from them."""

    inputs: Mapping[str, Spec]
    """In the order of the function's parameters. An input need not be used."""
    outputs: tuple[Node, ...]
    returns_tuple: bool = False
    output_names: tuple[str, ...] = ()
    """The keys, if it returns a dict."""

    def input_node(self, name: str) -> Node:
        spec = self.inputs[name]
        return variable(name, spec.dtype, spec.shape)

    def nodes(self) -> list[Node]:
        """Every node once, operands first."""
        return walk(self.outputs)

    def without_ranges(self) -> Program:
        inputs = {name: Spec(spec.shape, spec.dtype) for name, spec in self.inputs.items()}
        return Program(inputs, self.outputs, self.returns_tuple, self.output_names)

    def with_outputs(self, outputs: Iterable[Node]) -> Program:
        return Program(self.inputs, tuple(outputs), self.returns_tuple, self.output_names)

    def extent_source(self, name: str) -> tuple[str, int]:
        """The first input and axis that carry a named extent."""
        return next((key, spec.shape.index(name)) for key, spec in self.inputs.items() if name in spec.shape)

    def __reduce__(self) -> Reduced:
        # Flat, since pickle recurses and nodes must be interned again.
        place = {node: k for k, node in enumerate(self.nodes())}
        rows = [
            (
                node.operator if isinstance(node.operator, DefinedOperator) else node.op,
                node.value if node.op == "constant" else node.attrs,
                [place[arg] for arg in node.args],
            )
            for node in place
        ]
        outputs = [place[out] for out in self.outputs]
        return reduced(
            "Program",
            inputs=dict(self.inputs),
            rows=rows,
            outputs=outputs,
            returns_tuple=self.returns_tuple,
            output_names=self.output_names,
        )


def _unpickle(
    inputs: dict[str, Spec],
    rows: list[tuple[str | DefinedOperator, Any, list[int]]],
    outputs: list[int],
    returns_tuple: bool,
    output_names: tuple[str, ...] = (),
) -> Program:
    """A program from its rows: an operator, its attributes or value, and the rows of its operands."""
    empty = Program(inputs, (), returns_tuple, output_names)
    nodes: list[Node] = []
    for op, data, args in rows:
        if op == "constant":
            nodes.append(constant(data))
        elif op == "input":
            nodes.append(empty.input_node(data[0][1]))
        else:
            nodes.append(make(op, tuple(nodes[k] for k in args), data))
    return empty.with_outputs(nodes[k] for k in outputs)


def _reduce_node(node: Node) -> tuple[Callable[..., Node], tuple[object, ...]]:
    inputs = {leaf.name: Spec(leaf.shape, leaf.dtype) for leaf in walk([node]) if leaf.op == "input"}
    return reduced("Node", program=Program(inputs, (node,)))


def _only_output(program: Program) -> Node:
    return program.outputs[0]


copyreg.pickle(Node, _reduce_node)
