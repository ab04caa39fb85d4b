"""What is known of a model's values before it runs: dtypes, shapes, constants, and the contents of shapes."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx_ir as ir

from algsimp.ir import shapes
from algsimp.ir.node import Array, DType
from algsimp.ir.shapes import Dim, Shape
from algsimp.onnx.graph import tensors

SMALL = 64
"""The most elements in a tensor whose contents are followed through the graph."""

_NUMERIC = {
    ir.DataType.from_numpy(dtype): dtype
    for dtype in map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
}
_LARGEST_CACHED = 1 << 14
"""Elements. Larger constants are read again when needed, so that a model's weights are not all in memory."""


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """An attribute's value, whose type depends on the operator."""
    found = node.attributes.get(name)
    return default if found is None else found.value


def operand(node: ir.Node, slot: int) -> ir.Value | None:
    return node.inputs[slot] if slot < len(node.inputs) else None


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def fill_of(node: ir.Node) -> Array:
    """The number with which a ConstantOfShape fills its result, as an array with no axes."""
    fill: Array = attribute(node, "value", ir.Tensor(np.zeros(1, np.float32))).numpy()
    return fill.reshape(())


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    graphs: list[ir.Graph] = []
    for found in node.attributes.values():
        if found.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
            graphs += [found.value] if found.type == ir.AttributeType.GRAPH else found.value
    return graphs


def attributes_key(node: ir.Node) -> Hashable:
    """Equal only where the attributes have the same bits."""
    if not node.attributes:
        return ()
    return tuple(
        (name, ir.serde.serialize_attribute(found).SerializeToString())
        if found.type in (ir.AttributeType.TENSOR, ir.AttributeType.TENSORS, ir.AttributeType.TYPE_PROTO)
        else (name, repr(tuple(found.value) if isinstance(found.value, list) else found.value))
        for name, found in sorted(node.attributes.items())
    )


class Facts:
    """The dtype, the shape and any known contents of each value.

    Shapes have the IR's form. An unknown extent is a derived one (`?3`), as it may turn out to be 1.
    """

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.types: dict[ir.Value, ir.DataType | None] = {}
        self.shapes: dict[ir.Value, Shape] = {}
        self.contents: dict[ir.Value, Array] = {}
        """Small integer or boolean tensors. An entry is a number, an extent's name, or None."""
        self.factors: dict[Dim, tuple[Dim, ...]] = {}
        """The extents that a reshape made by multiplying others."""
        self.understood: set[ir.Node] = set()
        """The standard operators that are well formed."""
        self._arrays: dict[ir.Value, Array] = {}
        self._origins: dict[Hashable, int] = {}

    def op(self, node: ir.Node | None) -> str:
        """The operator's name; empty for a node that no pass may touch."""
        return node.op_type if node is not None and node in self.understood else ""

    def dtype(self, value: ir.Value) -> DType | None:
        """The value's NumPy dtype; None if it is unknown or one that the IR lacks."""
        return _NUMERIC.get(self.types[value] or ir.DataType.UNDEFINED)

    def is_float(self, value: ir.Value) -> bool:
        return (dtype := self.dtype(value)) is not None and dtype.kind == "f"

    def rank(self, value: ir.Value) -> int | None:
        return len(self.shapes[value]) if shapes.has_rank(self.shapes[value]) else None

    def extent(self, *origin: Hashable) -> Dim:
        """An unknown extent, which is the same for the same origin."""
        return f"?{self._origins.setdefault(origin, len(self._origins))}"

    def unknown_shape(self, value: ir.Value) -> Shape:
        return (f"...{self._origins.setdefault(value, len(self._origins))}",)

    def tensor(self, value: ir.Value | None) -> ir.TensorProtocol | None:
        """A constant's data, unread. An initializer that is also an input can be overridden."""
        if value is None or (tensor := value.const_value) is None or value.is_graph_input():
            return None
        return tensor if tensors.is_readable(tensor) else None

    def array(self, value: ir.Value | None, most: float = _LARGEST_CACHED) -> Array | None:
        """A constant's value, if it stores at most `most` elements."""
        if value in self._arrays:
            array = self._arrays[value]
            return array if array.size <= most or tensors.core(array).size <= most else None
        if value is None or (tensor := self.tensor(value)) is None:
            return None
        if (size := math.prod(tensors.stored_shape(tensor))) > most:
            return None
        array = tensors.read(tensor)
        if size <= _LARGEST_CACHED:
            self._arrays[value] = array
        return array

    def number(self, value: ir.Value | None) -> float | None:
        """The number that every element of a constant equals; None for any other value."""
        array = self.array(value)
        if array is None or value is None or self.dtype(value) is None:
            return None
        small = tensors.trimmed(array)
        return small.item() if small.size == 1 else None

    def known(self, value: ir.Value | None) -> Array | None:
        """The contents of a tensor of a small, fixed shape."""
        if value is None:
            return None
        if value in self.contents:
            return self.contents[value]
        shape = self.shapes[value]
        if not shapes.is_concrete(shape) or shapes.nominal_size(shape) > SMALL:
            return None
        array = self.array(value)
        return np.full(tuple(map(int, shape)), None) if array is None else array.astype(object)

    def integers(
        self, node: ir.Node, name: str, slot: int, default: list[int] | None = None
    ) -> list[int] | None:
        """A list that is an attribute in old opsets and an operand in new ones; None unless constant."""
        if name in node.attributes:
            return list(attribute(node, name))
        if (value := operand(node, slot)) is None:
            return default
        array = self.array(value)
        return None if array is None else array.ravel().tolist()

    def slices(self, node: ir.Node) -> dict[int, slice | None] | None:
        """What a Slice takes from each axis that it names; None for whatever is unknown."""
        starts, ends = self.integers(node, "starts", 1), self.integers(node, "ends", 2)
        every = None if starts is None else list(range(len(starts)))
        axes, rank = self.integers(node, "axes", 3, every), self.rank(operands(node)[0])
        if axes is None or not rank:
            return None
        steps = self.integers(node, "steps", 4, [1] * len(axes))
        if starts is None or ends is None or steps is None:
            return {axis % rank: None for axis in axes}
        return {
            # Going backward to the largest integer, the standard takes nothing and ONNX Runtime takes all.
            axis % rank: None if step < 0 and end >= np.iinfo(np.int32).max else slice(start, end, step)
            for axis, start, end, step in zip(axes, starts, ends, steps, strict=False)
        }

    def permutation(self, node: ir.Node) -> tuple[int, ...] | None:
        if "perm" in node.attributes:
            return tuple(attribute(node, "perm"))
        rank = self.rank(operands(node)[0])
        return None if rank is None else tuple(reversed(range(rank)))
