"""Operations on the arrays of PyTorch, JAX, CuPy and other array API libraries.

NumPy's functions are recorded with NumPy's meaning, so that they run on the device and have gradients. The
library's own operators and functions are recorded only where they give the same dtype and the same bits.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import array_api_compat
import numpy as np

from algsimp.ir.errors import AlgsimpTypeError
from algsimp.ir.node import DType
from algsimp.ir.operators import ELEMENTWISE
from algsimp.lazy.libraries import operands
from algsimp.lazy.libraries.operands import Function
from algsimp.read.trace import trees
from algsimp.read.trace.foreign import Foreign, Unwrapped

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_CONVERSIONS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)


@dataclasses.dataclass(frozen=True)
class Home:
    """The library and the device of an array."""

    library: str
    device: object
    kind: type = dataclasses.field(compare=False)
    is_timed = False  # the plain call may not even run, and a device works asynchronously

    def wrap(self, array: Any) -> object:
        return array


def owns(value: object) -> bool:
    """Whether it is an array API library's array, pending or not."""
    if operands.is_pending(value):
        return isinstance(value.wrapper, Home)
    if isinstance(value, np.ndarray | np.generic) or array_api_compat.is_dask_array(value):
        return False
    return bool(array_api_compat.is_array_api_obj(value))


def home_of(value: Any) -> Home:
    if isinstance(wrapper := operands.wrapper_of(value), Home):
        return wrapper
    if array_api_compat.is_jax_array(value):  # JAX places a result itself, and a tracer has no device
        return Home("jax", None, type(value))
    if array_api_compat.is_torch_array(value):
        return Home("torch", value.device, sys.modules["torch"].Tensor)
    return Home(type(value).__module__.partition(".")[0], str(array_api_compat.device(value)), type(value))


def own_functions() -> dict[Function, Function]:
    """NumPy's or SciPy's function for each function and method of PyTorch and JAX that is recorded."""
    return _own_functions(sys.modules.get("torch"), sys.modules.get("jax.numpy"))


@functools.cache
def _own_functions(torch: Any, jax_numpy: Any) -> dict[Function, Function]:
    table: dict[Function, Function] = {}
    for record in ELEMENTWISE:
        if record.arity == 1 and record.smooth and record.array_api and record.ufunc:
            homes = [
                (jax_numpy, record.name),
                *[(x, record.array_api) for x in (torch, torch and torch.Tensor)],
            ]
            table |= {getattr(home, name): record.ufunc for home, name in homes if hasattr(home, name)}
    return table


def unwrap(function: Function, args: Sequence[Any], keywords: Mapping[str, Any]) -> Unwrapped | None:
    arrays = list(filter(owns, trees.leaves((tuple(args), dict(keywords)))))
    home = home_of(arrays[0])
    if any(home_of(x) != home for x in arrays) or "out" in keywords:
        return None
    is_numpys = not (
        function in operands.OPERATORS or function is operator.matmul or function in own_functions()
    )
    if is_numpys and not _is_numpy_function(function, arrays):
        return None
    if not all(operands.is_pending(x) or _operand(x) for x in arrays):
        if is_numpys and any(str(getattr(x, "dtype", "")) == "torch.bfloat16" for x in arrays):
            raise AlgsimpTypeError("NumPy has no bfloat16: cast it to float32, or use PyTorch's function")
        return None
    data, named = trees.map_leaves(
        lambda x: _operand(x) if owns(x) and not operands.is_pending(x) else x, (tuple(args), dict(keywords))
    )
    if not is_numpys and (keywords or not _agrees(function, data, arrays, home)):
        return None
    return Unwrapped(own_functions().get(function, function), data, named, home)


def _is_numpy_function(function: Function, arrays: Sequence[Any]) -> bool:
    """Whether it is NumPy's, and is not there to make a NumPy array of one that allows it."""
    if function in _CONVERSIONS:
        return not any(map(_converts_to_numpy, arrays))
    return isinstance(function, np.ufunc) or str(getattr(function, "__module__", "")).startswith("numpy")


def _converts_to_numpy(array: Any) -> bool:
    if operands.is_pending(array):
        return False
    if array_api_compat.is_torch_array(array):
        return bool(array.is_cpu and not array.requires_grad)
    if array_api_compat.is_jax_array(array):
        return not isinstance(array, sys.modules["jax"].core.Tracer)
    return not array_api_compat.is_cupy_array(array)


def _operand(array: Any) -> Foreign | None:
    """The array as an operand for the tape.

    None for a sparse, nested or subclassed tensor, an unknown extent, or a dtype that NumPy lacks.
    """
    if array_api_compat.is_torch_array(array):
        torch = sys.modules["torch"]
        if type(array) not in (torch.Tensor, torch.nn.Parameter) or array.layout != torch.strided:
            return None
        if array.is_nested:
            return None
    dtype = _numpy_dtype(str(array.dtype))
    if dtype is None or not all(type(extent) is int for extent in array.shape):
        return None
    return Foreign(array, tuple(array.shape), dtype)


@functools.cache
def _numpy_dtype(spelling: str) -> DType | None:
    name = spelling.rpartition(".")[2]
    return np.dtype(name) if name in np.sctypeDict and operands.is_real(np.dtype(name)) else None


def _agrees(function: Function, data: Sequence[Any], arrays: Sequence[Any], home: Home) -> bool:
    """Whether the library's operator or function gives NumPy's dtype, and the bits of the recorded one."""
    typed = [x for x in data if not operands.is_number(x)]
    if not all(isinstance(x, Foreign) or owns(x) or operands.is_numpy(x) for x in typed):
        return False
    if home.library == "torch" and any(operands.is_numpy(x) and operands.shape_of(x) for x in typed):
        return True  # PyTorch leaves this operation to NumPy, which has no gradients
    dtypes = set(map(operands.dtype_of, typed))
    if function in operands.LOGIC:
        return dtypes == {np.dtype(bool)} and len(typed) == len(data)
    if len(dtypes) > 1 or dtypes.pop() not in _FLOATS or function in operands.ROUNDED_DIVISIONS:
        return False
    if any(getattr(x, "weak_type", False) for x in arrays if not operands.is_pending(x)):
        return False  # JAX promotes such an array as it would a Python number
    numbers = list(filter(operands.is_number, data))
    if any(type(x) is not float and not (type(x) is int and abs(x) < 2**24) for x in numbers):
        return False  # float32 holds smaller integers exactly, however a library converts them
    has_scalar = any(operands.is_number(x) or operands.is_numpy(x) for x in data)
    if function is operator.pow and has_scalar:  # each library has its own forms for constant powers
        return type(data[1]) is int and data[1] == 2
    if home.library == "torch":
        if function is operator.matmul:
            return not sys.modules["torch"].is_autocast_enabled(getattr(home.device, "type", None))
        if function is operator.truediv and has_scalar:  # PyTorch may multiply by a reciprocal
            return bool(numbers) and abs(math.frexp(numbers[0])[0]) == 0.5
    return True
