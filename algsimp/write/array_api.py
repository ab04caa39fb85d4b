"""Runs a program in another array library, through the array API: on its device, and differentiably."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, TypeGuard

import array_api_compat
import numpy as np

from algsimp.ir import formulas, interpret, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Array, DType, Node
from algsimp.ir.ops import opaque
from algsimp.ir.program import Program

if TYPE_CHECKING:
    from typing_extensions import CapsuleType

_NAMESAKES = {
    "torch": {"scipy.special": "torch.special"},
    "jax": {"numpy": "jax.numpy", "scipy.special": "jax.scipy.special"},
    "cupy": {"numpy": "cupy", "scipy.special": "cupyx.scipy.special"},
}
"""Each library's modules whose functions mean what those of NumPy and SciPy with the same names mean."""
_HINTS = ("protected", "scalar", "infix", "optimize")
"""Attributes that only say how NumPy or the search should go about an operation."""
_EVERYWHERE = (np.float32, np.float64)
"""The dtypes that every library's functions take."""
_RETURN_VIEWS = ("keep", "real", "imag")
"""Elementwise operators whose result, as written here, may share memory with the operand."""


class ForeignArray(Protocol):
    """An array of the library in use, or a NumPy array that has not yet been combined with one."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> object: ...
    def __array__(self) -> Array: ...
    def __dlpack__(self, /, *, stream: None = None) -> CapsuleType: ...
    def __getitem__(self, index: tuple[int | slice | None, ...], /) -> ForeignArray: ...


ArrayFunction = Callable[..., ForeignArray]


class _Namespace(Protocol):
    """A library's array API module."""

    __name__: str

    @property
    def linalg(self) -> _Namespace: ...
    def broadcast_arrays(self, *arrays: ForeignArray) -> Sequence[ForeignArray]: ...
    def __getattr__(self, name: str) -> ArrayFunction: ...


def is_native(value: object) -> bool:
    """Whether the value is a NumPy array, a NumPy scalar or a Python number."""
    return isinstance(value, np.ndarray | np.generic | int | float | complex)


class Library:
    """Computes nodes in the library of some arrays, on their device.

    Work on constants and Python numbers alone stays in NumPy.
    """

    def __init__(self, arrays: Sequence[object]) -> None:
        try:
            self.xp: _Namespace = array_api_compat.array_namespace(*arrays)
        except TypeError:
            kinds = " and ".join(sorted({type(x).__module__.partition(".")[0] for x in arrays}))
            raise AlgsimpError(f"arrays from {kinds} cannot be mixed in one call") from None
        self.name = self.xp.__name__.removeprefix("array_api_compat.").partition(".")[0]
        # JAX moves constants to wherever they are needed, sharded arrays included.
        self.device = None if self.name == "jax" else array_api_compat.device(arrays[0])

    def dtype(self, dtype: DType) -> object:
        """The library's counterpart of a NumPy dtype."""
        if self.name == "jax":  # 64 bits may be switched off
            return importlib.import_module("jax.dtypes").canonicalize_dtype(dtype)
        if self.name == "dask":
            return dtype
        if not hasattr(self.xp, dtype.name):
            raise AlgsimpError(f"{self.name} has no {dtype}, which NumPy would compute this program in")
        return getattr(self.xp, dtype.name)

    def adopt(self, value: ForeignArray) -> ForeignArray:
        """The value as one of the library's arrays."""
        if not is_native(value):
            return value
        array = np.array(value)
        if array.ndim:
            return self.xp.asarray(array, dtype=self.dtype(array.dtype), device=self.device)
        return self.xp.full((), array.item(), dtype=self.dtype(array.dtype), device=self.device)

    def run(self, program: Program, arrays: Sequence[object]) -> list[ForeignArray]:
        """The program's outputs, which share no memory with the inputs or with each other."""
        inputs, extents = input_values(program, arrays)
        values = interpret.evaluate_nodes(
            program.outputs, functools.partial(self.compute, extents=extents), inputs
        )
        outputs = []
        for k, node in enumerate(program.outputs):
            output = self.adopt(values[node])
            is_new = node.operator.kind not in ("leaf", "layout") and node.op not in _RETURN_VIEWS
            outputs.append(output if is_new and program.outputs.index(node) == k else self._copy(output))
        return outputs

    def compute(
        self, node: Node, operands: Sequence[ForeignArray], extents: Mapping[str, int]
    ) -> ForeignArray:
        """One node's value: by the library's function, else by the operator's expansion, else by NumPy."""
        if all(map(is_native, operands)):
            with np.errstate(all="ignore"):
                value: Array = interpret.compute(node, operands, extents)
            return value
        args = list(map(self.adopt, operands))
        try:
            return self._in_library(node, args, extents)
        except (TypeError, ValueError, RuntimeError):  # it refuses the dtype, or an integer such as 0
            if all(arg.dtype in _EVERYWHERE for arg in node.args):
                raise
            return self._in_numpy(node, args)

    def _in_library(
        self, node: Node, args: Sequence[ForeignArray], extents: Mapping[str, int]
    ) -> ForeignArray:
        if node.operator.kind == "layout":
            return self._layout(node, args, extents)
        if self.name == "dask" and node.dtype == np.float16:  # or the total of one chunk could overflow
            args = [self.xp.astype(x, np.float32) for x in args]
        if (result := self._special_case(node, args)) is not None:
            return result
        if function := self._function(node):
            result = function(*args)
            is_widened = node.operator.kind != "elementwise" and result.dtype != self.dtype(node.dtype)
            return self.xp.astype(result, self.dtype(node.dtype)) if is_widened else result
        if formulas.can_expand(node):
            return self._expanded(node, args, extents)
        return self._in_numpy(node, args)

    def _copy(self, x: ForeignArray) -> ForeignArray:
        return self.xp.astype(x, x.dtype, copy=True)

    def _special_case(self, node: Node, args: Sequence[ForeignArray]) -> ForeignArray | None:
        """The value of a node whose function some library lacks or defines differently. None for others."""
        xp = self.xp
        match node.op:
            case "keep":
                return args[0]
            case "astype":
                return xp.astype(args[0], self.dtype(node.dtype))
            case "floor" | "ceil" | "trunc" if node.dtype.kind != "f":
                return self._copy(args[0])
            case "clip":
                return xp.minimum(xp.maximum(args[0], args[1]), args[2])
            case "heaviside":  # PyTorch's loses NaN and has no gradient
                return xp.where(
                    xp.equal(args[0], xp.zeros_like(args[0])),
                    args[1],
                    xp.divide(xp.add(xp.sign(args[0]), 1), 2),
                )
            case "cbrt" if not hasattr(xp, "cbrt"):
                return xp.copysign(xp.pow(xp.abs(args[0]), 1 / 3), args[0])
            case "power" if node.is_complex:  # PyTorch's 0**0 is NaN
                base, exponent = args
                are_zero = xp.equal(xp.add(xp.abs(base), xp.abs(exponent)), 0)
                return xp.pow(xp.where(are_zero, xp.ones_like(base), base), exponent)
            case "reciprocal" if node.dtype.kind in "biu":  # the libraries' is a float
                return self._in_numpy(node, args)
            case "spacing" if node.dtype == np.float16:  # NumPy's is never negative in this dtype alone
                return self._in_numpy(node, args)
            case "conjugate" if self.name == "torch":  # `conj` gives a view that NumPy cannot read
                return xp.conj_physical(args[0])
            case "vecdot":  # a compiler can fuse this form
                return xp.astype(xp.sum(xp.multiply(*args), axis=-1), self.dtype(node.dtype), copy=False)
        if node.attr("axis") == ():  # PyTorch would reduce every axis
            return xp.astype(args[0], self.dtype(node.dtype), copy=True)
        return None

    def _function(self, node: Node) -> ArrayFunction | None:
        """The library's function for a node, with the node's attributes bound."""
        record = node.operator
        keywords = {name: value for name, value in node.attrs if name not in _HINTS}
        if record.is_call:
            namesake = self._function_named(keywords["function"]) if self.name != "torch" else None
            return namesake and functools.partial(self._call_opaque, namesake, node)
        if record.special and record.arity > 1 and formulas.can_expand(node):
            return None  # the libraries differ from SciPy where one operand is NaN and the other at an edge
        if node.op == "ndtr" and self.name == "torch":
            return None  # it is 0 from -9 down
        if record.special:
            function = self._function_named(f"scipy.special.{record.special}")
        else:
            function = _found(self.xp, record.array_api or record.name)
        if function and node.op == "einsum":
            return functools.partial(function, keywords["subscripts"])
        return function and functools.partial(function, **keywords)

    def _function_named(self, path: str) -> ArrayFunction | None:
        for theirs, own in _NAMESAKES.get(self.name, {}).items():
            if path.startswith(f"{theirs}."):
                return _found(importlib.import_module(own), path.removeprefix(f"{theirs}."))
        return None

    def _call_opaque(self, function: ArrayFunction, node: Node, *operands: ForeignArray) -> ForeignArray:
        args, keywords = opaque.bind_arguments(node.attr("arguments"), operands)
        result = function(*args, **keywords)
        item = node.attr("item")
        return self.xp.astype(result if item is None else result[item], self.dtype(node.dtype))

    def _expanded(self, node: Node, args: Sequence[ForeignArray], extents: Mapping[str, int]) -> ForeignArray:
        root, compute = formulas.expanded(node), functools.partial(self.compute, extents=extents)
        return interpret.evaluate_nodes([root], compute, dict(zip(node.args, args, strict=True)))[root]

    def _in_numpy(self, node: Node, args: Sequence[ForeignArray]) -> ForeignArray:
        try:
            arrays: list[Array] = list(map(np.from_dlpack, args))
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            name = node.attr("function", node.op)
            raise AlgsimpError(
                f"{self.name} has no {name} for {node.args[0].dtype}, "
                "and NumPy cannot take arrays that have gradients or are on a GPU"
            ) from error
        return self.adopt(self.compute(node, arrays, {}))

    def _layout(self, node: Node, args: Sequence[ForeignArray], extents: Mapping[str, int]) -> ForeignArray:
        xp, x = self.xp, args[0]
        match node.op:
            case "broadcast_to":
                return xp.broadcast_to(x, tuple(extents.get(dim, dim) for dim in node.attr("shape")))
            case "reshape":
                shape = tuple(extents.get(dim, dim) for dim in node.attr("shape"))
                try:
                    return xp.reshape(x, shape)
                except NotImplementedError:  # Dask only merges axes or splits them
                    return xp.reshape(xp.reshape(x, (-1,)), shape)
            case "broadcast_like":
                return xp.broadcast_arrays(x, args[1])[0]
            case "transpose":
                return xp.permute_dims(x, node.attr("axes"))
            case "concatenate":
                return xp.concat(args, axis=node.attr("axis"))
            case "size":
                axis = node.attr("axis")
                return np.asarray(math.prod(x.shape) if axis is None else x.shape[axis], np.int64)
            case "getitem":
                return self._indexed(x, node.attr("index"))
            case "diagonal":
                return xp.diagonal(x, 0, -2, -1) if hasattr(xp, "diagonal") else xp.linalg.diagonal(x)
            case "diag" if hasattr(xp, "diag"):
                return xp.diag(x)
            case "diag":
                return xp.where(xp.eye(x.shape[0], dtype=xp.bool, device=self.device), x, xp.zeros_like(x))
        return self._in_numpy(node, args)

    def _indexed(self, x: ForeignArray, index: shapes.Index) -> ForeignArray:
        key: list[int | slice | None] = []
        axis = 0
        for entry in index:
            if entry == (None, None, None):  # its extent may be symbolic
                key.append(slice(None))
            elif isinstance(entry, tuple):
                taken = range(*slice(*entry).indices(x.shape[axis]))
                if taken.step < 0:  # PyTorch cannot step backwards
                    x, last = self.xp.flip(x, axis=axis), x.shape[axis] - 1
                    taken = range(last - taken.start, last - taken.stop, -taken.step)
                key.append(slice(taken.start, taken.stop, taken.step) if taken else slice(0, 0))
            elif not isinstance(entry, str):  # an ellipsis is spelled out once the rank is known
                key.append(entry)
            axis += entry is not None
        return x[tuple(key)]


def input_values(
    program: Program, values: Sequence[object]
) -> tuple[dict[Node, ForeignArray], dict[str, int]]:
    """The array of each input node, and the length of each named extent. Numbers become NumPy arrays."""
    arrays = {
        name: value if _is_in_a_library(value) else np.asarray(value, spec.dtype)
        for (name, spec), value in zip(program.inputs.items(), values, strict=True)
    }
    return {program.input_node(name): x for name, x in arrays.items()}, interpret.bind_extents(
        program, arrays
    )


def _is_in_a_library(value: object) -> TypeGuard[ForeignArray]:
    return not is_native(value)


def _found(module: object, path: str) -> ArrayFunction | None:
    """The function at a dotted path in a module, if there is one."""
    with contextlib.suppress(AttributeError):
        function: ArrayFunction = operator.attrgetter(path)(module)
        return function
    return None
