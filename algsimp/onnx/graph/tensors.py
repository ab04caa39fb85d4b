"""Compact constants: an axis along which an array repeats has stride zero, and is stored once."""

from __future__ import annotations

import io
import math
import os

import numpy as np
import onnx_ir as ir

from algsimp.ir.node import Array

_BLOCK = 1 << 20
"""Elements that are rescaled at a time, which bounds the float64 temporary."""

Step = tuple[np.ufunc, Array]


def core(array: Array) -> Array:
    """The array with each axis of stride zero cut to length 1."""
    return array[(*[slice(None if stride else 1) for stride in array.strides], ...)]


def compacted(array: Array) -> Array:
    """The same values, with stride zero along every axis on which their bits repeat."""
    small = core(array)
    for axis, extent in enumerate(small.shape):
        first = small[(slice(None),) * axis + (slice(1),)]
        if extent > 1 and np.broadcast_to(first, small.shape).tobytes() == small.tobytes():
            small = first
    return np.broadcast_to(small.copy(), array.shape)


def trimmed(array: Array) -> Array:
    """The smallest array that broadcasts to the same values."""
    small = core(compacted(array))
    leading = next((axis for axis, extent in enumerate(small.shape) if extent != 1), small.ndim)
    return small.reshape(small.shape[leading:])


def is_readable(tensor: ir.TensorProtocol) -> bool:
    """False for the external data of a model that came from memory, which has no folder to read from."""
    return type(tensor) is not ir.ExternalTensor or bool(os.fspath(tensor.base_dir))


def read(tensor: ir.TensorProtocol) -> Array:
    """The tensor's values. External data is copied, since a mapping would last as long as the model."""
    if type(tensor) is not ir.ExternalTensor or tensor.dtype.bitwidth < 8:
        return tensor.numpy()
    buffer = io.BytesIO()
    tensor.tofile(buffer)
    return np.frombuffer(buffer.getbuffer(), tensor.dtype.numpy(), tensor.size).reshape(tensor.shape.numpy())


def stored_shape(tensor: ir.TensorProtocol) -> tuple[int, ...]:
    """The tensor's shape, with 1 for each axis along which it repeats."""
    if type(tensor) is Rescaled:  # isinstance is slow on protocols
        return tensor.stored_shape
    return core(tensor.raw).shape if type(tensor) is ir.Tensor else tuple(tensor.shape.numpy())


def stored_bytes(tensor: ir.TensorProtocol) -> int:
    if tensor.dtype == ir.DataType.STRING:
        return tensor.nbytes
    return math.ceil(math.prod(stored_shape(tensor)) * tensor.dtype.itemsize)


class Rescaled(ir.LazyTensor):
    """A tensor after scales and shifts. It is computed when read, so it rounds once and holds no memory."""

    def __init__(self, tensor: ir.TensorProtocol, ufunc: np.ufunc, operand: Array) -> None:
        self.base: ir.TensorProtocol = tensor.base if isinstance(tensor, Rescaled) else tensor
        self.steps: list[Step] = [*(tensor.steps if isinstance(tensor, Rescaled) else ()), (ufunc, operand)]
        self.stored_shape = np.broadcast_shapes(stored_shape(tensor), operand.shape)
        base, steps, shape = self.base, self.steps, np.broadcast_shapes(tensor.shape.numpy(), operand.shape)
        super().__init__(lambda: ir.Tensor(_rescale(base, steps, shape)), tensor.dtype, ir.Shape(shape))
        stored = tensor.raw.metadata_props if isinstance(tensor, ir.serde.TensorProtoTensor) else ()
        self.metadata_props.update({entry.key: entry.value for entry in stored}, **tensor.metadata_props)
        self.doc_string = tensor.doc_string


def _rescale(base: ir.TensorProtocol, steps: list[Step], shape: tuple[int, ...]) -> Array:
    source = core(read(base))
    arrays = [np.atleast_1d(x) for x in np.broadcast_arrays(source, *[operand for _, operand in steps])]
    is_own_copy = isinstance(base, ir.ExternalTensor) and source.shape == arrays[0].shape
    result = source if is_own_copy else np.empty(arrays[0].shape, source.dtype)
    rows = max(1, _BLOCK // max(1, math.prod(result.shape[1:])))
    with np.errstate(all="ignore"):
        for start in range(0, len(result), rows):
            block = arrays[0][start : start + rows].astype(np.float64)
            for (ufunc, _), operand in zip(steps, arrays[1:], strict=True):
                ufunc(block, operand[start : start + rows], out=block)
            result[start : start + rows] = block
    return np.broadcast_to(result, shape) if shape else result.reshape(())
