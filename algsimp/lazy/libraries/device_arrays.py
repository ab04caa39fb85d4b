"""Operations on the arrays of PyTorch, JAX, CuPy and other array API libraries.

The library's own operators and functions are recorded only where they give the same dtype and the same bits.
NumPy's functions do what they do in a plain call. Where that would raise, as for an array that has gradients
or is on a GPU, they run in the library with NumPy's meaning.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

import array_api_compat
import numpy as np

from algsimp.ir.errors import AlgsimpTypeError
from algsimp.ir.node import DType
from algsimp.ir.operators import ELEMENTWISE
from algsimp.lazy.libraries import operands
from algsimp.read.trace import trees
from algsimp.read.trace.foreign import Foreign, Unwrapped
from algsimp.read.trace.operations import Args, Function, Keywords

if TYPE_CHECKING:
    import jax
    import torch

    DeviceArray: TypeAlias = torch.Tensor | jax.Array

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_REFUSED_BY_TORCH = (
    np.all,
    np.amax,
    np.amin,
    np.any,
    np.max,
    np.mean,
    np.min,
    np.prod,
    np.std,
    np.sum,
    np.var,
)
"""These call a tensor's own method, with keywords that it does not take."""
_EXACT_INTEGERS = 2**24
"""float32 holds smaller integers exactly, however a library converts them."""


@dataclasses.dataclass(frozen=True)
class Home:
    """The library and the device of an array."""

    library: str
    device: object
    kind: type = dataclasses.field(compare=False)
    is_readable: bool = dataclasses.field(compare=False)
    """Whether NumPy's functions can convert it to an array of their own."""
    is_timed = False  # the plain call may not even run, and a device works asynchronously

    def wrap(self, array: object) -> object:
        return array


def owns(value: object) -> bool:
    """Whether it is an array API library's array, pending or not."""
    if operands.is_pending(value):
        return isinstance(value.wrapper, Home)
    if isinstance(value, np.ndarray | np.generic) or array_api_compat.is_dask_array(value):
        return False
    return bool(array_api_compat.is_array_api_obj(value))


def home_of(value: DeviceArray) -> Home:
    if isinstance(wrapper := operands.wrapper_of(value), Home):
        return wrapper
    kind = type(value)
    if array_api_compat.is_jax_array(value):  # JAX places a result itself, and a tracer has no device
        return Home("jax", None, kind, not isinstance(value, sys.modules["jax"].core.Tracer))
    if array_api_compat.is_torch_array(value):
        library = sys.modules["torch"]
        has_gradient = value.requires_grad and library.is_grad_enabled()
        return Home("torch", value.device, library.Tensor, value.is_cpu and not has_gradient)
    # A library that has `__array_ufunc__` takes NumPy's calls itself, or refuses them.
    is_readable = not hasattr(kind, "__array_ufunc__")
    return Home(kind.__module__.partition(".")[0], str(array_api_compat.device(value)), kind, is_readable)


def own_functions() -> dict[Function, Function]:
    """NumPy's or SciPy's function for each function and method of PyTorch and JAX that is recorded."""
    return _own_functions(sys.modules.get("torch"), sys.modules.get("jax.numpy"))


@functools.cache
def _own_functions(torch: ModuleType | None, jax_numpy: ModuleType | None) -> dict[Function, Function]:
    table: dict[Function, Function] = {}
    for record in ELEMENTWISE:
        if record.arity == 1 and record.smooth and record.array_api and record.ufunc:
            homes = [
                (jax_numpy, record.name),
                *[(x, record.array_api) for x in (torch, torch and torch.Tensor)],
            ]
            table |= {getattr(home, name): record.ufunc for home, name in homes if hasattr(home, name)}
    return table


def unwrap(function: Function, args: Args, keywords: Keywords) -> Unwrapped | None:
    """The call in NumPy's terms, if recording it changes nothing that works in a plain call."""
    arrays = list(filter(owns, trees.arguments(args, keywords)))
    homes = list(map(home_of, arrays))
    if any(x != homes[0] for x in homes) or "out" in keywords:
        return None
    home = dataclasses.replace(homes[0], is_readable=all(x.is_readable for x in homes))
    is_own = function in operands.OPERATORS or function is operator.matmul or function in own_functions()
    if not is_own and not _runs_in_library(function, arrays, home):
        return _converted(function, args, keywords) if home.is_readable and home.library == "jax" else None
    if not all(operands.is_pending(x) or _operand(x) for x in arrays):
        if not is_own and any(str(getattr(x, "dtype", "")) == "torch.bfloat16" for x in arrays):
            raise AlgsimpTypeError("NumPy has no bfloat16: cast it to float32, or use PyTorch's function")
        return None
    data, named = trees.map_arguments(
        lambda x: _operand(x) if owns(x) and not operands.is_pending(x) else x, args, keywords
    )
    if is_own and (keywords or not _agrees(function, data, arrays, home)):
        return None
    if home.library == "torch" and function in operands.COMPARISONS:  # its result has no gradient
        home = dataclasses.replace(home, is_readable=getattr(home.device, "type", None) == "cpu")
    return Unwrapped(own_functions().get(function, function), data, named, home)


def _runs_in_library(function: Function, arrays: Sequence[DeviceArray], home: Home) -> bool:
    """Whether it is a NumPy function that would raise for these arrays, or give the library's own."""
    is_ufunc = isinstance(function, np.ufunc)
    if not is_ufunc and not str(getattr(function, "__module__", "")).startswith("numpy"):
        return False
    if not home.is_readable or home.library != "torch":
        return not home.is_readable
    # PyTorch makes a tensor of a ufunc's result, though of uint8 where that is boolean.
    gives_floats = not {"d->d", "dd->d"}.isdisjoint(getattr(function, "types", ()))
    are_floats = all("float" in str(operands.dtype_of(x)) for x in arrays)
    return (gives_floats and are_floats) or function in _REFUSED_BY_TORCH


def _converted(function: Function, args: Args, keywords: Keywords) -> Unwrapped | None:
    """A ufunc's call on the NumPy arrays that it would make of its operands."""
    if keywords or not isinstance(function, np.ufunc) or len(args) != function.nin:
        return None
    data = [np.asarray(x) if owns(x) and not operands.is_pending(x) else x for x in args]
    is_plain = all(operands.is_number(x) or operands.is_numpy(x) for x in data)
    return Unwrapped(function, data, {}, None) if is_plain else None


def _operand(array: DeviceArray) -> Foreign | None:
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
    return Foreign(array, tuple(array.shape), dtype, id(array))


@functools.cache
def _numpy_dtype(spelling: str) -> DType | None:
    name = spelling.rpartition(".")[2]
    return np.dtype(name) if name in np.sctypeDict and operands.is_real(np.dtype(name)) else None


def _agrees(function: Function, data: Args, arrays: Args, home: Home) -> bool:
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
    if any(type(x) is not float and not (type(x) is int and abs(x) < _EXACT_INTEGERS) for x in numbers):
        return False
    has_scalar = any(operands.is_number(x) or operands.is_numpy(x) for x in data)
    if function is operator.pow and has_scalar:  # each library has its own forms for constant powers
        return type(data[1]) is int and data[1] == 2
    if home.library == "torch":
        if function is operator.matmul:
            return not sys.modules["torch"].is_autocast_enabled(getattr(home.device, "type", None))
        if function is operator.truediv and has_scalar:  # PyTorch may multiply by a reciprocal
            return bool(numbers) and abs(math.frexp(numbers[0])[0]) == 0.5
    return True
